"""Engines in real child processes, the graph that they run, and `benchmark --compare`."""

import json
import os
import time
from functools import partial
from pathlib import Path

import onnx
import pytest

from tests.support import scenes
from tests.support.cli import error_of, run
from yolo_rocm.checks.benchmark import Report, Timing
from yolo_rocm.checks.engines import (
    Row,
    Trial,
    fastest_correct,
    tiny_graph,
    try_engine,
    try_in_child,
    try_tiny_graph,
)
from yolo_rocm.engines.onnxruntime import CpuEngine
from yolo_rocm.models.graph.inspect import examine
from yolo_rocm.models.graph.rewrite import Recipe, rewrite

# MIGraphX folds these away, or makes them views that need no kernel.
NO_KERNEL = {"Constant", "Shape", "Gather", "Slice", "Div", "Unsqueeze"}


def test_a_child_can_answer_fail_abort_or_hang():
    assert try_in_child("cpu", partial(divmod, 7, 2), 60) == (3, 1)
    assert try_in_child("cpu", partial(divmod, 7, 0), 60).detail.startswith("ZeroDivisionError")
    assert try_in_child("cpu", os.abort, 60) == Trial(
        "cpu", "aborted", "Its process died (Aborted)."
    )
    assert try_in_child("cpu", partial(time.sleep, 600), 0.5).status == "hung"


@pytest.mark.migraphx
def test_the_reference_target_gets_the_answer_right():
    trial = try_engine("ref", 120)
    assert trial.status == "ok", trial
    assert trial.migraphx_version.startswith("2.")
    assert any("libmigraphx_c.so" in library for library in trial.libraries)


@pytest.mark.migraphx
@pytest.mark.parametrize(
    ("fault", "seconds", "status", "detail"),
    [
        ("skip", 300, "wrong", "graph is wrong"),
        ("abort,call=hipSetDevice", 300, "aborted", "(Aborted)"),
        ("hang,call=hipSetDevice", 3, "hung", "no answer in 3 s"),
    ],
)
def test_a_bad_gpu_is_a_finding(fault, seconds, status, detail, monkeypatch):
    monkeypatch.setenv("EMU_FAULT", fault)
    trial = try_engine("rocm", seconds)
    assert trial.status == status, trial
    assert detail in trial.detail


def operators(model):
    return {node.op_type for node in model.graph.node}


@pytest.mark.parametrize("name", ["yolov8n", "yolo11n-320", "yolo26n-end2end"])
def test_the_tiny_graph_has_a_real_models_operators(data, name):
    path = data / f"models/{name}.onnx"
    info = examine(path)
    real = rewrite(onnx.load(path), info, Recipe(info.size, half="fp16"))
    assert operators(real) - NO_KERNEL - operators(tiny_graph(half=True)) == set()


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_correct_engine_passes(precision):
    engine = CpuEngine()
    engine.default_precision = precision
    assert try_tiny_graph(engine, Path()) == (None, None)


@pytest.mark.parametrize("operator", ["MaxPool", "Softmax", "Sigmoid"])
def test_an_engine_that_gets_one_operator_wrong_fails(operator):
    mistakes = {"MaxPool": "AveragePool", "Softmax": "Hardmax", "Sigmoid": "Tanh"}

    class Faulty(CpuEngine):
        def open(self, graph, threads=0):
            model = onnx.load(graph.path)
            node = next(node for node in model.graph.node if node.op_type == operator)
            node.op_type = mistakes[operator]
            onnx.save(model, graph.path)
            return super().open(graph, threads)

    assert "are off by" in try_tiny_graph(Faulty(), Path())[0]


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
    text = compared(model, photo, "--device", "auto", "--precision", "fp32")
    table, verdict = text.partition("\n\n")[0].splitlines(), text.splitlines()[-1]
    assert [row.split()[0] for row in table[1:]] == ["rocm", "torch", "vulkan", "openvino", "cpu"]
    assert table[-1].split()[:3] == ["cpu", "fp32", "ok"]
    assert verdict.startswith("Fastest with right results: --device ")


def test_a_wrong_row_is_never_the_best():
    def row(status, ms):
        stages = {"inference": Timing(ms, ms, 1000 / ms)}
        report = Report("m", "cpu", "fp32", "tuned", (64, 64), (64, 64), 1, stages, ms)
        return Row("cpu", "fp32", status, "", report)

    rows = [row("ok", 9), row("wrong", 1), row("ok", 5), Row("rocm", "fp16", "hung")]
    assert fastest_correct(rows) is rows[2]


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
