import json
from pathlib import Path

import pytest

from tests.support import scenes
from tests.support.cli import error_of, run
from yolo_rocm.checks.benchmark import Report, Timing
from yolo_rocm.checks.compare import Row, fastest_right


def compared(model, photo, *flags, status=0):
    arguments = ["benchmark", photo, "--model", model, "--compare", "--runs", 2, *flags]
    return run(*arguments, status=status).stdout


def outcomes(report):
    return [(row["device"], row["precision"], row["status"]) for row in report["rows"]]


def test_every_precision_is_a_row_and_int8_needs_samples(model, photo):
    Path("samples").mkdir()
    scenes.save(scenes.two_squares(), "samples/a.png")
    report = json.loads(compared(model, photo, "--calibrate", "samples", "--json"))
    assert outcomes(report) == [("cpu", precision, "ok") for precision in ("fp32", "fp16", "int8")]
    best = min(report["rows"], key=lambda row: row["report"]["stages"]["inference"]["median_ms"])
    assert report["flags"].startswith(f"--device cpu --precision {best['precision']}")
    assert report["hardware"]["cores"] >= 1
    assert "onnxruntime" in report["software"]["packages"]
    assert "int8" not in compared(model, photo)


def test_every_engine_is_a_row_and_the_flags_come_last(model, photo):
    *table, _, verdict = compared(
        model, photo, "--device", "auto", "--precision", "fp32"
    ).splitlines()
    assert [row.split()[0] for row in table[1:]] == ["rocm", "torch", "vulkan", "openvino", "cpu"]
    assert table[-1].split()[:3] == ["cpu", "fp32", "ok"]
    assert verdict.startswith("Fastest with right results: --device ")


def test_a_wrong_row_is_never_the_best():
    def row(status, ms):
        stages = {"inference": Timing(ms, ms, 1000 / ms)}
        report = Report("m", "cpu", "fp32", "tuned", (64, 64), (64, 64), 1, stages, ms)
        return Row("cpu", "fp32", status, "", report)

    rows = [row("ok", 9), row("wrong", 1), row("ok", 5), Row("rocm", "fp16", "hung")]
    assert fastest_right(rows) is rows[2]


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--device", "gpu"], 2, "There is no device"),
        (["--precision", "int8"], 2, "int8 needs sample images"),
        (["--calibrate", "nowhere"], 1, "is not a folder"),
        (["--model", "a.mxr"], 2, "Give --compare the ONNX file"),
    ],
)
def test_a_mistake_is_one_error(model, flags, status, message):
    Path("a.mxr").write_text("?")
    assert message in error_of("benchmark", "--compare", "--model", model, *flags, status=status)


@pytest.mark.migraphx
def test_a_gpu_that_is_wrong_or_aborts_is_a_row(model, photo, monkeypatch):
    flags = ["--device", "rocm", "--precision", "fp16", "--json"]
    monkeypatch.setenv("EMU_FAULT", "wrong,kernel=exp")
    report = json.loads(compared(model, photo, *flags, status=1))
    assert (outcomes(report), report["flags"]) == ([("rocm", "fp16", "wrong")], None)
    monkeypatch.setenv("EMU_FAULT", "abort")
    report = json.loads(compared(model, photo, *flags, status=1))
    assert outcomes(report) == [("rocm", "fp16", "aborted")]
