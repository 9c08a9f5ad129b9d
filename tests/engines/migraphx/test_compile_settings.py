"""What the compile is told, and what the user is told about it."""

import pytest

from tests.support.cli import run
from yolo_rocm.engines.migraphx import compiler, switches
from yolo_rocm.engines.migraphx.engine import installed_release

DISABLE, ENABLE = "MIGRAPHX_DISABLE_WINOGRAD", "MIGRAPHX_ENABLE_WINOGRAD"


@pytest.mark.parametrize(
    ("own", "expected"),
    [({}, "1"), ({DISABLE: "0"}, "0"), ({DISABLE: ""}, ""), ({ENABLE: "1"}, None)],
)
def test_winograd_is_off_unless_the_user_chose(own, expected, monkeypatch):
    for name in (DISABLE, ENABLE):
        monkeypatch.delenv(name, raising=False)
    for name, value in own.items():
        monkeypatch.setenv(name, value)
    assert compiler._child_environment().get(DISABLE) == expected


@pytest.mark.migraphx
@pytest.mark.parametrize("tune", ["quick", "normal"])
def test_quick_tuning_says_when_it_does_nothing(model, tune):
    stderr = run("compile", model, "--device", "rocm", "--no-verify", "--tune", tune).stderr
    release = [int(part) for part in installed_release().migraphx_version.split(".")]
    assert ("--tune quick does nothing" in stderr) == (tune == "quick" and release < [2, 16])
    assert switches.gpu_target_reads("MIGRAPHX_TRACE_BENCHMARKING")
