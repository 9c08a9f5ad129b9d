"""What a compile is told, going by the names that the GPU target holds."""

import json
from pathlib import Path

import pytest

from yolo_rocm.engines.migraphx import switches
from yolo_rocm.engines.migraphx.engine import MigraphxEngine
from yolo_rocm.settings.tuning import Tuning

NO_MLIR = ("ENABLE_NHWC", "DISABLE_MLIR", "PROBLEM_CACHE")
OLDER = (*NO_MLIR, "MLIR_USE_SPECIFIC_OPS")
NEWER = ("GPU_OPTIONS", "DISABLE_MLIR", "MLIR_USE_SPECIFIC_OPS", "BINARY_CACHE")
CACHES = Path("/a b/problems.json"), Path("/kernels")


@pytest.fixture
def having(monkeypatch):
    def install(names):
        known = {f"MIGRAPHX_{name}" for name in names}
        monkeypatch.setattr(switches, "gpu_target_reads", known.__contains__)

    return install


@pytest.mark.parametrize(
    ("names", "gfx", "choices"),
    [
        ((), "gfx1100", ()),
        (NO_MLIR, "gfx1100", ("channels_last",)),
        (OLDER, "gfx1201", ("channels_last", "off")),
        (NEWER, "gfx942:xnack-", ("channels_last", "channels_first", "off", "everywhere")),
    ],
)
def test_only_what_the_release_has_is_tried(having, names, gfx, choices):
    having(names)
    assert switches.layouts() + switches.mlir_modes(gfx) == choices


def test_an_older_release_takes_variables(having):
    having(OLDER)
    assert switches.variables_for(Tuning(layout="channels_last", mlir="off"), *CACHES) == {
        "MIGRAPHX_ENABLE_NHWC": "1",
        "MIGRAPHX_DISABLE_MLIR": "1",
        "MIGRAPHX_PROBLEM_CACHE": "/a b/problems.json",
    }


def test_a_newer_release_takes_backend_options(having):
    having(NEWER)
    variables = switches.variables_for(Tuning(layout="channels_first", mlir="everywhere"), *CACHES)
    assert json.loads(variables.pop("MIGRAPHX_GPU_OPTIONS")) == {
        "convolution_layout": "channels_first",
        "problem_cache_files": ["/a b/problems.json"],
    }
    assert variables == {
        "MIGRAPHX_MLIR_USE_SPECIFIC_OPS": "attention,convolution,dot,fused",
        "MIGRAPHX_BINARY_CACHE": "/kernels",
    }


@pytest.mark.parametrize("names", [OLDER, NEWER])
def test_the_users_own_variables_stand(having, names, monkeypatch):
    having(names)
    for name in set(names) - {"MLIR_USE_SPECIFIC_OPS"}:
        monkeypatch.setenv(f"MIGRAPHX_{name}", "0")
    assert switches.layouts() + switches.mlir_modes("gfx90a") == ()
    assert switches.variables_for(Tuning(), *CACHES) == {}


@pytest.mark.migraphx
def test_debians_build_has_a_layout_and_no_mlir(emulator):
    assert MigraphxEngine(0).compile_choices() == [("layout", "channels_last")]
    assert list(switches.variables_for(Tuning(), *CACHES)) == ["MIGRAPHX_PROBLEM_CACHE"]
