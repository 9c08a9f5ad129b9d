"""How later runs use a stored winner, on the emulated GPU."""

import json
import shutil
from pathlib import Path

import pytest

from tests.serve.test_service import status
from tests.support import graphs, scenes
from tests.support.cli import run
from tests.support.emulated import on_gpu
from tests.support.serving import serving
from tests.support.tuning import store
from yolo_rocm import Detector
from yolo_rocm.settings.tuning import Tuning

pytestmark = pytest.mark.usefixtures("emulator")
WINNER = Tuning("fp32", batch=4, sessions=3)
USING = "Using what was fastest on this GPU: fp32, batch 4, 3 sessions."


def choices(model, **settings):
    with Detector(model, **{"device": "rocm"} | settings) as detector:
        plan = detector.model.plan(detector.model.spec.size, 100, in_bulk=True)
        return detector.model.spec.precision, plan.batch, plan.sessions


@pytest.mark.migraphx
def test_it_is_used_unless_a_flag_says_otherwise_or_it_is_stale(model, monkeypatch):
    store(model, Tuning("fp16", batch=16), WINNER)
    assert choices(model) == choices(model, device="auto") == ("fp32", 4, 3)
    assert choices(shutil.copy(model, "renamed.onnx"), imgsz="64x128") == ("fp32", 4, 3)
    assert choices(model, precision="fp16") == ("fp16", 16, 2)
    assert choices(model, batch=2) == ("fp32", 2, 3)

    untuned = ("fp16", 8, 2)
    assert choices(model, imgsz=256) == untuned
    assert choices(graphs.save(graphs.square_finder(bias=-7), "other.onnx")) == untuned
    monkeypatch.setenv("MIGRAPHX_DISABLE_MLIR", "1")
    assert choices(model) == untuned


@pytest.mark.migraphx
def test_no_stored_file_lowers_the_precision(model):
    store(model, Tuning("bf16"))
    assert choices(model)[0] == "fp16"


@pytest.mark.migraphx
def test_a_layout_that_fails_for_an_input_gives_way_loudly_and_once(model, photo):
    store(model, Tuning("fp16", "channels_last"))  # Without MLIR, this network does not compile so.
    first, second = (run("detect", photo, "--model", model, "--device", "rocm") for _ in range(2))
    expected = [line[:-1] for line in scenes.TWO_SQUARES_TEXT]  # fp16 moves the last digit.
    for result in (first, second):
        assert "The stored tuning (fp16, channels last) fails for this input" in result.stderr
        assert "Layouts do not match" in result.stderr
        assert [line[:-1] for line in result.stdout.splitlines()[:2]] == expected
    assert "Compiling" not in second.stderr


@pytest.mark.amd
def test_each_gpu_of_its_kind_uses_it(model, photo):
    store(model, WINNER)
    Path("many").mkdir()
    for number in range(60):
        shutil.copy(photo, f"many/{number}.png")
    command = ("detect", "many", "--model", model, "--device", "rocm:all", "--format", "jsonl")
    result = on_gpu(*command, EMU_GFX="gfx1100,gfx90a,gfx1100")
    assert [f"rocm:{n}: {USING}" in result.stderr for n in range(3)] == [True, False, True]
    assert [len(json.loads(line)["detections"]) for line in result.stdout.splitlines()] == [2] * 60


@pytest.mark.amd
def test_serve_uses_it(model, photo, default_to_the_small_model):
    store(model, WINNER)
    with serving("--device", "rocm") as server:
        assert server.request("POST", "/v1/detect", photo.read_bytes()).status == 200
        assert status(server)["precision"] == "fp32"


@pytest.mark.amd
def test_a_resumed_job_keeps_its_precision(model, photo):
    flags = ("--model", model, "--device", "rocm", "--results", "a.jsonl", "--resume")
    run("detect", photo, *flags)
    store(model, WINNER)
    notices = run("detect", photo, shutil.copy(photo, "new.png"), *flags).stderr
    assert "Carrying on in fp16" in notices
    assert len(Path("a.jsonl").read_text().splitlines()) == 2
