"""Each way that a saved .mxr can be the wrong one."""

import json
from pathlib import Path

import pytest

from tests.support.cli import error_of, run

pytestmark = pytest.mark.migraphx
MXR, SIDECAR = Path("squares.mxr"), Path("squares.mxr.json")


@pytest.fixture
def detect(ref, model, photo, shared_cache):
    run("compile", model, "--device", ref)
    return ("detect", photo, "--model", MXR, "--device", "auto")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--device", "cpu"], "compiled for --device ref"),
        (["--imgsz", "64"], "compiled at 96x128"),
        (["--precision", "fp16"], "compiled in fp32"),
        (["--no-rewrite"], "from a rewritten graph"),
        (["--group", "a=red,blue"], "no class groups"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(detect, flags, cause):
    assert cause in error_of(*detect, *flags)


def test_a_missing_damaged_or_newer_sidecar(detect):
    fields = json.loads(SIDECAR.read_text())
    for change, cause in (({"format": 99}, "Upgrade"), ({"groups": [[7]]}, "damaged")):
        SIDECAR.write_text(json.dumps(fields | change))
        assert cause in error_of(*detect)
    SIDECAR.write_text("{")
    assert "damaged" in error_of(*detect)
    SIDECAR.unlink()
    assert "needs its sidecar" in error_of(*detect)


def test_a_truncated_file_with_and_without_its_sidecar(detect, capfd):
    MXR.write_bytes(MXR.read_bytes()[:-500])
    assert "cut short or has changed" in error_of(*detect)
    SIDECAR.unlink()
    assert "or is cut short" in error_of(*detect)
    assert capfd.readouterr() == ("", "")


def test_another_release(ref, model, photo, driver):
    content = driver(model, ref).read_bytes()
    detect = ("detect", photo, "--model", MXR, "--device", ref)
    at = content.index(b"migraphx_version") + len("migraphx_version") + 1
    MXR.write_bytes(content[:at] + b"1" + content[at + 1 :])
    assert "was made by MIGraphX 1." in run(*detect).stderr
    MXR.write_bytes(content[:9] + b"\6" + content[10:])
    assert "(file format 6)" in error_of(*detect)


def test_compile_overwrites_no_input(ref, model):
    MXR.symlink_to(model)
    assert "would overwrite an input" in error_of("compile", model, "--device", ref)
