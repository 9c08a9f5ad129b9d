"""A GPU that gives wrong numbers, hangs or cannot compile. Small graphs, so CI runs these."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.support import scenes
from tests.support.cli import run, start, wait_until
from tests.support.emulated import on_gpu
from yolo_rocm import Detector
from yolo_rocm.engines.watchdog import has_unfinished_calls
from yolo_rocm.errors import DeviceError

pytestmark = [
    pytest.mark.migraphx,
    pytest.mark.usefixtures("emulator", "default_to_the_small_model"),
]
FALLS_BACK = "on the CPU, because the first choice failed"
REMEMBERED = "`auto` waits a day"


def detect(photo, device, *flags, **settings):
    return on_gpu("detect", photo, "--device", device, *flags, **settings)


@pytest.mark.parametrize(
    "fault",
    [
        "skip",
        "nan",
        "wrong",
        "wrong,kernel=naive_conv",
        "wrong,kernel=reduce_max",
        "wrong,kernel=exp",
        "wrong,kernel=sigmoid",
    ],
)
def test_wrong_numbers_are_caught_before_any_result(photo, fault, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("YOLO_ROCM_CACHE", str(tmp_path_factory.getbasetemp() / "never-passes"))
    result = detect(photo, "rocm", "--results", "out.jsonl", status=1, EMU_FAULT=fault)
    assert "The compiled program gives wrong results" in result.stderr
    assert Path("out.jsonl").read_text() == ""
    assert not Path("output.jpg").exists()


def test_nan_in_the_scores_alone_is_not_an_empty_scene(model, photo):
    run("compile", model, "--device", "rocm", "--precision", "fp32", "--output", "a.mxr")
    biases, faulty = (np.float32([first, -8, -8]).tobytes() for first in (-8, np.nan))
    program = Path("a.mxr").read_bytes()
    assert biases in program
    damaged = program.replace(biases, faulty)
    sidecar = json.loads(Path("a.mxr.json").read_text())
    Path("a.mxr").write_bytes(damaged)
    sidecar["mxr_sha256"] = hashlib.sha256(damaged).hexdigest()
    Path("a.mxr.json").write_text(json.dumps(sidecar))
    assert "holds NaN" in detect(photo, "rocm", "--model", "a.mxr", status=1).stderr


def test_after_wrong_numbers_auto_takes_the_cpu_and_records_it(photo):
    for results, notice in (("first.jsonl", "wrong results"), ("second.jsonl", REMEMBERED)):
        notices = detect(photo, "auto", "--results", results, "--resume", EMU_FAULT="wrong").stderr
        assert FALLS_BACK in notices
        assert notice in notices
        state = json.loads(Path(f"{results}.resume/settings.json").read_text())
        assert state["settings"]["precision"] == "fp32"
        found = json.loads(Path(results).read_text())["detections"]
        assert [row["label"] for row in found] == ["red", "blue"]


@pytest.mark.usefixtures("shared_cache")
@pytest.mark.parametrize("flags", [[], ["--conserve-cpu"]], ids=str)
def test_a_kernel_that_never_ends_is_an_error(photo, flags):
    detect(photo, "rocm")
    result = detect(photo, "rocm", *flags, status=1, EMU_FAULT="hang", YOLO_ROCM_GPU_TIMEOUT=2)
    assert "Error: The GPU gave no answer in 2 s" in result.stderr
    assert result.stdout == ""


@pytest.mark.usefixtures("shared_cache")
def test_a_hang_in_the_middle_of_a_job_keeps_what_was_done(photo):
    detect(photo, "rocm")
    for number in range(40):
        scenes.save(scenes.two_squares(), f"in/{number:02}.png")
    flags = ("--batch", 1, "--results", "out.parquet", "--resume")
    faulty = {"EMU_FAULT": "hang,from=400", "YOLO_ROCM_GPU_TIMEOUT": 5}
    assert "gave no answer" in detect("in", "rocm", *flags, status=1, **faulty).stderr
    assert "Images done: 0." not in (notices := detect("in", "rocm", *flags).stderr)
    assert "Resuming" in notices
    assert pq.read_table("out.parquet")["source"].to_pylist() == sorted(
        map(str, Path("in").iterdir())
    )


@pytest.mark.usefixtures("shared_cache")
def test_auto_leaves_a_gpu_that_hangs_at_the_start(photo):
    detect(photo, "rocm")
    result = detect(photo, "auto", EMU_FAULT="hang", YOLO_ROCM_GPU_TIMEOUT=2)
    assert f"{FALLS_BACK}. The GPU gave no answer" in result.stderr
    assert result.stdout.splitlines()[:2] == scenes.TWO_SQUARES_TEXT


@pytest.mark.usefixtures("shared_cache")
def test_the_library_raises_on_a_hang_and_can_be_closed(model, photo, monkeypatch):
    Detector(model, device="rocm")(photo)
    monkeypatch.setenv("YOLO_ROCM_GPU_TIMEOUT", "3")
    with Detector(model, device="rocm") as detector:
        assert detector(photo).labels.tolist() == ["red", "blue"]
        monkeypatch.setenv("EMU_FAULT", "hang")
        for _ in range(2):
            with pytest.raises(DeviceError, match="gave no answer"):
                detector(photo)
    monkeypatch.delenv("EMU_FAULT")
    wait_until(lambda: not has_unfinished_calls())


@pytest.mark.usefixtures("shared_cache")
def test_a_program_can_exit_after_a_hang(model, photo):
    Detector(model, device="rocm")(photo)
    program = f"import yolo_rocm; yolo_rocm.Detector('{model}', device='rocm')('{photo}')"
    hanging = os.environ | {"EMU_FAULT": "hang", "YOLO_ROCM_GPU_TIMEOUT": "1"}
    ended = subprocess.run(
        [sys.executable, "-c", program], env=hanging, capture_output=True, text=True, timeout=120
    )
    assert "DeviceError: The GPU gave no answer" in ended.stderr
    assert ended.returncode in (1, -signal.SIGALRM)


def test_a_kernel_that_hangs_a_compile_is_an_error(photo):
    result = detect(photo, "rocm", status=1, EMU_FAULT="hang,in=compile", YOLO_ROCM_GPU_TIMEOUT=1)
    assert "Error: The GPU gave no answer in 10 s" in result.stderr


def test_auto_does_not_repeat_a_failed_compile_but_a_named_device_does(photo, monkeypatch):
    def notices(device):
        return run("detect", photo, "--device", device).stderr

    monkeypatch.setenv("EMU_FAULT", "abort,in=compile")
    assert f"{FALLS_BACK}. MIGraphX aborted" in notices("auto")
    second = notices("auto")
    assert all(text in second for text in (f"{FALLS_BACK}. MIGraphX aborted", REMEMBERED))
    assert "Compiling" not in second
    with monkeypatch.context() as later:
        later.setattr(time, "time", lambda now=time.time: now() + 25 * 3600)
        assert "Compiling" in notices("auto")

    with monkeypatch.context() as following_the_hint:
        following_the_hint.setenv("MIGRAPHX_GPU_COMPILE_PARALLEL", "1")
        assert "Compiling" in notices("auto")

    monkeypatch.delenv("EMU_FAULT")
    assert "Compiling" in notices("rocm")
    assert FALLS_BACK not in notices("auto")


def test_a_compile_that_was_told_to_stop_is_no_failure(photo, monkeypatch):
    hanging = os.environ | {"EMU_FAULT": "hang,in=compile"}
    with start("detect", photo, "--device", "auto", env=hanging) as process:
        tasks = Path(f"/proc/{process.pid}/task")

        def children():
            return " ".join(path.read_text() for path in tasks.glob("*/children")).split()

        next(line for line in process.stderr if "Compiling" in line)
        os.kill(int(wait_until(children)[0]), signal.SIGTERM)
        assert "The compile was stopped" in process.communicate()[1]
    assert FALLS_BACK not in run("detect", photo, "--device", "auto").stderr
