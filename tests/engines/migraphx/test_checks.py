"""The check of a new program, and `verify`, on real MIGraphX."""

import json
from pathlib import Path

import msgpack
import pytest

from tests.support import graphs, scenes
from tests.support.checks import assert_same
from tests.support.cli import detections, error_of, run
from yolo_rocm.models.graph.builder import Builder

pytestmark = pytest.mark.migraphx
CHECKING = "Checking the compiled program"


@pytest.fixture
def without_the_cure(monkeypatch):
    """Leaves out the Reshape that stops a Transpose from corrupting MIGraphX's Resize."""
    reshape = Builder.reshape

    def all_but_the_inputs(builder, tensor, *shape):
        return tensor if tensor.startswith("input/") else reshape(builder, tensor, *shape)

    monkeypatch.setattr(Builder, "reshape", all_but_the_inputs)


def test_a_program_is_checked_once(ref, model, photo):
    arguments = ("detect", photo, "--model", model, "--device", ref)
    flags = (["--no-verify"], [], [])
    assert [CHECKING in run(*arguments, *f).stderr for f in flags] == [False, True, False]


def test_the_transpose_trap_is_caught_on_real_weights(
    ref, data, yolov8n, without_the_cure, tmp_path, monkeypatch
):
    monkeypatch.setenv("YOLO_ROCM_CACHE", str(tmp_path / "uncured"))
    arguments = (
        data / "photos/zidane.jpg",
        "--model",
        yolov8n,
        "--device",
        ref,
        "--imgsz",
        "64x96",
    )
    assert "compiled program gives wrong results" in error_of("detect", *arguments)
    facts = json.loads(
        run("verify", *arguments, "--score-threshold", 0.15, "--json", status=1).stdout
    )
    assert (facts["blame"], facts["missed"] > 0) == ("device", True)


def test_a_wrong_program_is_never_remembered_or_written(ref, photo, without_the_cure):
    model = graphs.save(graphs.square_finder(twist="detects through a resize"), "model.onnx")
    for _ in range(2):
        assert "wrong results" in error_of("compile", model, "--device", ref)
    assert not Path("model.mxr").exists()

    run("compile", model, "--device", ref, "--no-verify")
    arguments = (photo, "--model", "model.mxr", "--device", ref)
    assert "is unverified" in run("detect", *arguments).stderr
    assert "The program is to blame" in run("verify", *arguments, status=1).stdout


def test_a_gpu_that_does_nothing_is_not_an_empty_scene(emulator, model, photo, monkeypatch):
    monkeypatch.setenv("EMU_FAULT", "skip")
    assert "wrong results" in error_of("detect", photo, "--model", model, "--device", "rocm")
    result = run("detect", photo, "--model", model, "--device", "auto")
    assert "first choice failed. The compiled program gives wrong results" in result.stderr
    assert result.stdout.splitlines()[:2] == scenes.TWO_SQUARES_TEXT


def test_a_mxr_is_verified_against_its_source(ref, model, photo, driver):
    run("compile", model, "--device", ref, "--output", "out/a.mxr", "--group", "cold=1,2")
    ours = (photo, "--model", "out/a.mxr", "--device", ref)
    assert "unverified" not in run("detect", *ours).stderr
    assert "is unverified" in error_of("verify", *ours)
    assert "2 matched" in run("verify", *ours, "--source", model).stdout
    other = graphs.save(graphs.square_finder(bias=-7), "other.onnx")
    assert "was not compiled from" in error_of("verify", *ours, "--source", other)

    theirs = (photo, "--model", driver(model, ref), "--device", ref)
    assert "is unverified" in run("detect", *theirs).stderr
    assert "2 matched" in run("verify", *theirs, "--source", model).stdout
    run("verify", *theirs, "--source", other, status=1)


@pytest.mark.parametrize("flags", [["bf16"], ["int8", "--calibrate", "."]], ids=str)
def test_lower_precisions_compile_and_run(ref, model, photo, flags):
    run("compile", model, "--device", ref, "--precision", *flags)
    found = detections(photo, "--model", "squares.mxr", "--device", ref)
    assert_same(found, detections(photo, "--model", model), min_iou=0.95, score_within=0.08)


@pytest.mark.parametrize(
    ("flags", "kind"), [(["bf16"], b"bf16_type"), (["int8", "--calibrate", "."], b"int8_type")]
)
def test_lower_precisions_reach_the_gpu(emulator, model, photo, flags, kind):
    run("compile", model, "--device", "rocm", "--precision", *flags)
    assert msgpack.packb(kind.decode()) in Path("squares.mxr").read_bytes()
    found = detections(photo, "--model", "squares.mxr", "--device", "rocm")
    assert_same(found, detections(photo, "--model", model), min_iou=0.95, score_within=0.08)


def test_each_tuning_reaches_migraphx(emulator):
    model = graphs.save(graphs.constant_output(graphs.with_rows([])), "tiny.onnx")

    def compile_with(tune):
        stderr = run("compile", model, "--device", "rocm", "--no-verify", "--tune", tune).stderr
        return "Compiling" in stderr

    assert [compile_with(tune) for tune in ("quick", "exhaustive", "quick")] == [True, True, False]
