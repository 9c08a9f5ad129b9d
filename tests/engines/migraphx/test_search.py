"""The search, on the emulated GPU with kernels that are slowed, wrong, fatal or endless."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support import graphs
from tests.support.cli import error_of, run
from tests.support.tuning import store, three_convolutions
from yolo_rocm import Detector
from yolo_rocm.checks import tuning
from yolo_rocm.settings.tuning import Tuning

pytestmark = pytest.mark.usefixtures("emulator")
FP16_KERNEL, FP32_KERNEL = "kernel=half_double_half", "kernel=float_double_float"
PLAIN = ("--no-rewrite", "--device", "rocm")
FP32 = ("precision", "fp32")


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch):
    monkeypatch.setattr(tuning, "_ROUND_SECONDS", 0.01)


@pytest.fixture
def network():
    return graphs.save(three_convolutions(), "three.onnx")


@pytest.fixture
def only(monkeypatch):
    """Narrows the search to some of its changes, in this order. Returns all that it would try."""
    surveyed, offered = tuning._surveyed, []

    def narrow(*changes):
        def narrowed(*arguments):
            survey = surveyed(*arguments)
            offered[:] = survey.changes
            return replace(survey, changes=[one for one in changes if one in offered])

        monkeypatch.setattr(tuning, "_surveyed", narrowed)
        return offered

    return narrow


def outcomes(text):
    rows = text.partition("\n\n")[0].splitlines()[2:]
    return dict(re.split(" {2,}", row)[:2] for row in rows)


def precision_of(network):
    with Detector(network, device="rocm", rewrite=False) as detector:
        return detector.model.spec.precision


@pytest.mark.migraphx
def test_the_winner_is_stored_and_used(network, photo, only, monkeypatch):
    offered = only(FP32)
    monkeypatch.setenv("EMU_FAULT", f"slow,{FP16_KERNEL},ms=20")
    text = run("compile", network, *PLAIN, "--tune").stdout
    assert outcomes(text) == {"fp16": "default", "fp32": "faster"}
    assert offered == [*(("sessions", n) for n in (1, 3, 4)), ("layout", "channels_last"), FP32]
    assert list(Path().glob("*.mxr")) == []

    notices = run("detect", photo, "--model", network, *PLAIN).stderr
    assert "Using what was fastest on this GPU: fp32." in notices
    assert ("32x32, fp32" in notices, "Compiling" in notices) == (True, False)


@pytest.mark.migraphx
def test_a_candidate_that_is_fast_by_skipping_work_loses(network, only, monkeypatch):
    only(FP32)
    monkeypatch.setenv("EMU_FAULT", f"skip,{FP32_KERNEL}")
    text = run("compile", network, *PLAIN, "--tune").stdout
    assert outcomes(text) == {"fp16": "default", "fp32": "wrong"}
    assert "Nothing beat the default" in text
    assert precision_of(network) == "fp16"


@pytest.mark.amd
@pytest.mark.parametrize(
    ("fault", "outcome"),
    [("wrong", "wrong"), ("abort", "aborted"), ("hang", "failed"), ("slow,ms=20", "no faster")],
)
def test_the_search_goes_on_after_a_bad_candidate(network, only, monkeypatch, fault, outcome):
    only(FP32, ("sessions", 1))
    store(network, Tuning("fp32"), rewrite=False)
    monkeypatch.setenv("EMU_FAULT", f"{fault},{FP32_KERNEL}")
    monkeypatch.setenv("YOLO_ROCM_GPU_TIMEOUT", "3")
    found = outcomes(run("compile", network, *PLAIN, "--tune").stdout)
    assert found["fp32"] == outcome
    assert found["fp16, 1 session"] in ("faster", "no faster")
    assert precision_of(network) == "fp16"


@pytest.mark.amd
def test_the_time_is_kept_and_an_earlier_winner_with_it(network, only, monkeypatch):
    only(FP32, FP32, ("sessions", 1))
    earlier = store(network, Tuning("fp16", sessions=4), rewrite=False)
    before = earlier.read_bytes()
    monkeypatch.setenv("EMU_FAULT", f"hang,{FP32_KERNEL}")
    monkeypatch.setenv("YOLO_ROCM_GPU_TIMEOUT", "600")
    text = run("compile", network, *PLAIN, "--tune", "--tune-for", 40).stdout
    assert re.findall("hung|out of time", text) == ["hung", "out of time", "out of time"]
    assert "Time ran out" in text
    assert earlier.read_bytes() == before


@pytest.mark.amd
def test_a_default_that_is_wrong_or_late_is_an_error(network, monkeypatch):
    command = ("compile", network, *PLAIN, "--tune")
    assert "Give --tune-for more seconds" in error_of(*command, "--tune-for", 0.1)
    monkeypatch.setenv("EMU_FAULT", "wrong")
    assert "The default program gives wrong results" in error_of(*command)


@pytest.mark.amd
def test_a_slow_wait_favours_large_batches_and_a_failed_compile_is_a_row(model, only, monkeypatch):
    only(("layout", "channels_last"), ("batch", 1), ("batch", 16))
    monkeypatch.setenv("EMU_FAULT", "slow,call=hipStreamSynchronize,ms=500")
    text = run("compile", model, "--device", "rocm", "--imgsz", 32, "--tune").stdout
    assert outcomes(text) == {
        "fp16": "default",
        "fp16, channels last": "failed",
        "fp16, batch 1": "no faster",
        "fp16, batch 16": "faster",
    }
    assert "Layouts do not match" in text


@pytest.mark.amd
def test_flags_narrow_the_search(model, only):
    offered = only()
    run("compile", model, "--device", "rocm", "--tune", "--batch", 1, "--precision", "fp16")
    assert {name for name, _ in offered} == {"sessions", "layout"}


@pytest.mark.amd
def test_the_winner_is_exported_with_output(network, only, monkeypatch):
    only(FP32)
    monkeypatch.setenv("EMU_FAULT", f"slow,{FP16_KERNEL},ms=20")
    run("compile", network, *PLAIN, "--tune", "--output", "a.mxr")
    assert json.loads(Path("a.mxr.json").read_text())["precision"] == "fp32"


@pytest.mark.amd
def test_compare_tunes_too(network, photo, only, monkeypatch):
    only(FP32)
    monkeypatch.setenv("EMU_FAULT", f"slow,{FP16_KERNEL},ms=20")
    command = ("benchmark", photo, "--model", network, *PLAIN, "--compare", "--runs", 2)
    assert json.loads(run(*command, "--json", "--tune-for", 0).stdout)["tuning"] is None
    assert precision_of(network) == "fp16"
    report = json.loads(run(*command, "--json").stdout)
    assert report["tuning"]["winner"]["precision"] == precision_of(network) == "fp32"
