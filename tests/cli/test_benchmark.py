import json
import time
from types import SimpleNamespace

import pytest

from tests.support.cli import error_of, run
from yolo_rocm.engines.onnxruntime import CpuSession


def test_each_stage_is_timed_alone(model, photo, monkeypatch):
    """On a clock that moves 1 ms each time that it is read, and 19 ms more for a run."""
    now, real_run = [0.0], CpuSession.run

    def read_clock():
        now[0] += 0.001
        return now[0]

    def slow_run(session):
        now[0] += 0.019
        return real_run(session)

    clock = SimpleNamespace(perf_counter=read_clock, process_time=time.process_time)
    monkeypatch.setattr("yolo_rocm.checks.benchmark.time", clock)
    monkeypatch.setattr(CpuSession, "run", slow_run)
    report = json.loads(run("benchmark", photo, "--model", model, "--runs", 7, "--json").stdout)
    expected = {"decode": 1, "preprocess": 1, "inference": 20, "postprocess": 1, "end_to_end": 23}
    medians = {name: timing["median_ms"] for name, timing in report["stages"].items()}
    assert medians == pytest.approx(expected)
    inference = report["stages"]["inference"]
    assert (inference["p99_ms"], inference["fps"]) == pytest.approx((20, 50))
    assert (report["runs"], report["precision"], report["image_size"]) == (7, "fp32", [96, 128])
    assert report["device"].startswith("cpu")
    assert report["cpu_ms_per_frame"] > 0


def test_it_needs_no_image_but_refuses_a_bad_one(model):
    table = run("benchmark", "--model", model, "--runs", 2).stdout
    assert all(text in table for text in ("1080x1920", "end to end", "CPU time per frame"))
    assert "missing.jpg" in error_of("benchmark", "missing.jpg", "--model", model)
