"""Several devices, with real CPU processes in the place of GPUs."""

import gc
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.cli.test_eval import BLUE, RED, annotate
from tests.inputs.test_pages import save as save_pages
from tests.support import machines, scenes, videos
from tests.support.checks import assert_alike
from tests.support.cli import error_of, records, run, wait_until
from tests.support.workers import CPUS, is_running, workers_of
from yolo_rocm import Detector
from yolo_rocm.engines.devices import named_devices
from yolo_rocm.errors import DeviceError, ModelError, SettingError, YoloRocmError

pytestmark = pytest.mark.usefixtures("shared_cache")
SEVERAL = "rocm:all"


@pytest.fixture(autouse=True)
def cpus_for_gpus(monkeypatch):
    monkeypatch.setattr(
        "yolo_rocm.detector.named_devices",
        lambda name: CPUS if name == SEVERAL else named_devices(name),
    )


@pytest.fixture
def several(model):
    with Detector(model, device=SEVERAL) as opened:
        assert len(workers_of(os.getpid())) == 1
        yield opened
    assert workers_of(os.getpid()) == []


def frames(count):
    pictures = enumerate(videos.moving_square(count))
    return [str(scenes.save(image, f"in/{number:03}.png")) for number, image in pictures]


def columns(results):
    return [round(result.detections.boxes[0, 0] / 32) for result in results]


def test_mixed_sources_come_back_in_order(several):
    paths = frames(21)
    clip = videos.save(videos.moving_square(6), "clip.mp4")
    sources = ["in", clip, videos.moving_square(4)[3], Path(paths[1]).read_bytes()]
    results = list(several.stream(sources))
    assert columns(results) == [n % 4 for n in range(21)] + [0, 1, 2, 3, 0, 1, 3, 1]
    assert [result.source for result in results[:21]] == paths
    np.testing.assert_array_equal(results[2].frame.image, videos.moving_square(3)[2])
    assert len(workers_of(os.getpid())) == 2


def test_bad_inputs_fail_alone_and_a_pipe_is_read_once(several, photo):
    Path("cut.png").write_bytes(photo.read_bytes()[:60])
    reader, writer = os.pipe()
    os.write(writer, photo.read_bytes())
    os.close(writer)
    cut, missing, piped = several.stream(["cut.png", "missing.jpg", f"/dev/fd/{reader}"])
    os.close(reader)
    assert '"cut.png" is damaged' in cut.error.message
    assert 'Cannot read "missing.jpg"' in missing.error.message
    assert piped.detections.labels.tolist() == ["red", "blue"]
    np.testing.assert_array_equal(piped.frame.image, scenes.two_squares())


def test_calls_from_threads_get_their_own_answers(several):
    with ThreadPoolExecutor(8) as threads:
        found = list(threads.map(several, videos.moving_square(40)))
    assert [round(f.boxes[0, 0] / 32) for f in found] == [n % 4 for n in range(40)]


@pytest.mark.parametrize("flag", ["--tile", "--track", "--full-decode"])
def test_detect_equals_one_device(model, flag):
    for number, image in enumerate(videos.moving_square(5)):
        scenes.save(image.repeat(4, axis=0).repeat(4, axis=1), f"in/{number}.jpg")
    videos.save(videos.moving_square(5), "in/clip.mp4")
    arguments = ("in", "--model", model, "--batch", 2, flag)
    one = records(*arguments, "--output", "one")
    assert one[0]["detections"]
    assert records(*arguments, "--device", SEVERAL, "--output", "several") == one
    assert Path("several/3.jpg").read_bytes() == Path("one/3.jpg").read_bytes()


@pytest.mark.parametrize("name", ["yolov8n-seg-320.onnx", "yolo11n-pose.onnx"])
def test_masks_and_poses_come_back_whole(data, name):
    model, photo = data / "models" / name, data / "photos/zidane.jpg"
    with Detector(model, device="cpu") as one, Detector(model, device=SEVERAL) as several:
        (result,) = several.stream(photo)
        assert_alike(result.detections, one(photo))


def test_evals_thresholds_reach_the_processes(model, photo):
    arguments = ("eval", annotate(("red", RED), ("blue", BLUE)), "--model", model)
    scenes.save(scenes.two_squares() // 3 * 2, photo)  # It scores below detect's threshold.
    one, several = (run(*arguments, "--device", d).stdout for d in ("cpu", SEVERAL))
    assert several.splitlines()[1:] == one.splitlines()[1:]
    assert "red          1    1.000" in several


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_process_loses_no_input(model, number, caplog, monkeypatch):
    monkeypatch.setenv("YOLO_ROCM_GPU_TIMEOUT", "1")
    paths = frames(120)
    with Detector(model, device=SEVERAL) as several:
        stream = several.stream("in")
        results = list(itertools.islice(stream, 30))
        os.kill(workers_of(os.getpid())[0], number)
        results += stream
    assert [result.source for result in results] == paths
    assert columns(results) == [n % 4 for n in range(120)]
    assert caplog.text.count("Dropping cpu") == 1


def test_losing_every_process_is_an_error(several):
    frames(60)
    stream = several.stream("in")
    list(itertools.islice(stream, 30))
    for pid in workers_of(os.getpid()):
        os.kill(pid, signal.SIGKILL)
    with pytest.raises(DeviceError, match=r"Every GPU has failed.*died \(Killed\)"):
        list(stream)


def test_a_bad_setting_is_not_blamed_on_a_gpu(model, caplog):
    with pytest.raises(ModelError, match="cannot run bf16"):
        Detector(model, device=SEVERAL, precision="bf16")
    assert "Dropping" not in caplog.text
    assert workers_of(os.getpid()) == []


def test_closing_or_dropping_it_ends_the_processes(model, photo):
    closed, dropped = (Detector(model, device=SEVERAL) for _ in range(2))
    closed.close()
    with pytest.raises(YoloRocmError, match="closed"):
        closed(photo)
    assert len(workers_of(os.getpid())) == 1
    del dropped
    gc.collect()
    assert workers_of(os.getpid()) == []
    wait_until(lambda: "worker" not in [thread.name for thread in threading.enumerate()])


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_no_process_outlives_the_parent(model, number, status):
    Path("list.txt").write_text("\n".join(frames(4) * 50_000))
    program = (
        "import runpy, signal, yolo_rocm.detector as d;"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"
        f"d.named_devices = lambda _: {CPUS}; runpy.run_module('yolo_rocm', run_name='__main__')"
    )
    arguments = ["detect", "--list", "list.txt", "--model", model, "--format", "jsonl"]
    with subprocess.Popen([sys.executable, "-c", program, *arguments], stdout=-1) as parent:
        assert json.loads(parent.stdout.readline())["source"] == "in/000.png"
        workers = wait_until(lambda: len(found := workers_of(parent.pid)) == 2 and found)
        parent.send_signal(number)
        parent.communicate()
    assert parent.returncode == status
    wait_until(lambda: not any(map(is_running, workers)))


@pytest.mark.parametrize("device", [SEVERAL, "torch:0,1"])
def test_commands_for_one_device_refuse_several(model, device):
    for command in (["compile"], ["verify", "--model"], ["benchmark", "--compare", "--model"]):
        error = error_of(*command, model, "--device", device, status=2)
        assert f"{command[0]} works on one device at a time" in error


def test_detect_cannot_time_several(model, photo):
    flags = ("--model", model, "--device", SEVERAL, "--benchmark")
    assert "one device at a time" in error_of("detect", photo, *flags, status=2)


@pytest.mark.parametrize("device", ["rocm:0,", "rocm:0,00", "cpu:all", "rocm:all,1", "rocm:0,cpu"])
def test_malformed_lists_are_refused(model, device):
    with pytest.raises(SettingError):
        Detector(model, device=device)


def test_all_is_the_cards_and_a_list_may_name_any_gpu(monkeypatch):
    machines.clean_environment(monkeypatch)
    root = machines.machine(machines.R780M, machines.RX7900, machines.RX7900)
    assert named_devices("rocm:all", root) == ["rocm:1", "rocm:2"]
    assert named_devices("rocm:2,0", root) == ["rocm:2", "rocm:0"]
    with pytest.raises(DeviceError, match="no GPU at rocm:3: rocm sees 3"):
        named_devices("rocm:0,3", root)


def test_frames_keep_their_pictures_through_worker_processes(model):
    path = videos.save([scenes.two_squares().repeat(2, 0).repeat(2, 1)] * 2, "a.mp4")
    with Detector(model, device=SEVERAL, fast=True) as detector:
        _, last = detector.stream(path, decoder="software")
    assert last.detections.boxes[0].round().tolist() == [2 * side for side in scenes.RED_BOX]
    assert np.array_equal(last.frame.image, videos.read(path)[1][1])


def test_a_worker_that_finds_pages_has_them_all_read(model):
    save_pages("a.tif"), save_pages("a.gif")
    flags = "a.tif", *frames(2), "a.gif", "--model", model
    rows = records(*flags, "--device", SEVERAL)
    assert [row["frame"] for row in rows] == [0, 1, 2, 0, 0, 0, 1, 2]
    assert rows == records(*flags)
