"""The doctor's real child processes."""

import json
import os
import time
from functools import partial
from pathlib import Path

import pytest

from tests.support.cli import run
from tests.support.emulated import on_gpu
from tests.support.machines import write
from yolo_rocm.checks.engines import Trial, try_engine, try_in_child


def test_a_child_can_answer_fail_abort_or_hang():
    assert try_in_child("cpu", partial(divmod, 7, 2), 60) == (3, 1)
    assert try_in_child("cpu", partial(divmod, 7, 0), 60).detail.startswith("ZeroDivisionError")
    assert try_in_child("cpu", os.abort, 60) == Trial(
        "cpu", "aborted", "Its process died (Aborted)."
    )
    assert try_in_child("cpu", partial(time.sleep, 600), 0.5).status == "hung"


def test_the_report_is_healthy_and_public(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("ROCM_REPO_TOKEN", "hunter22")
    output = run("doctor", "--json").stdout
    report = json.loads(output)
    assert report["healthy"]
    assert {t["device"]: t["status"] for t in report["engines"]}["cpu"] == "ok"
    assert report["cache"]["folder"] == "~/cache"
    assert "hunter22" not in output
    assert str(tmp_path) not in output


def test_a_broken_engine_is_a_problem(monkeypatch):
    for package in ("onnxruntime", "torch", "openvino"):
        write(Path(f"site/{package}/__init__.py"), "raise ImportError('half installed')")
    monkeypatch.syspath_prepend("site")
    text = run("doctor", status=1).stdout
    assert "Problem   cpu does not work. ImportError: half installed." in text
    assert "pip install --force-reinstall onnxruntime" in text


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


@pytest.mark.amd
@pytest.mark.parametrize("gfx", ["gfx1100", "gfx1103"])
def test_a_sound_gpu_is_healthy(emulator, gfx):
    report = json.loads(on_gpu("doctor", "--json", "--timeout", 600, EMU_GFX=gfx).stdout)
    (trial,) = (trial for trial in report["engines"] if trial["device"] == "rocm")
    assert (trial["status"], trial["precision"]) == ("ok", "fp16")
    assert gfx in trial["detail"]
