import errno
import json
import subprocess
import sys
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from tests.support import scenes, videos
from tests.support.cli import records, run
from yolo_rocm.errors import DeviceError
from yolo_rocm.inputs import video
from yolo_rocm.outputs import drawings
from yolo_rocm.outputs.dataset import writer
from yolo_rocm.outputs.video import VideoWriter
from yolo_rocm.runtime import predictor

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")

CAPPED = """
import re, resource, sys, yolo_rocm
with yolo_rocm.Detector(sys.argv[1], device="cpu") as detector:
    list(detector.stream(["photo.png"] * 3))
    used = 1024 * int(re.search(r"VmSize:\\s*(\\d+)", open("/proc/self/status").read())[1])
    resource.setrlimit(resource.RLIMIT_AS, (used + 600_000_000,) * 2)
    for result in detector.stream(["photo.png", sys.argv[2], "photo.png"]):
        print(result.error.message if result.error else len(result.detections))
"""
SHORTAGES = {
    "numpy": lambda *_: np.empty(2**60, np.uint8),
    "opencv": lambda *_: cv2.resize(np.zeros((1, 1, 3)), (2**27, 2**27)),
    "pyav": lambda *_: av.error.err_check(-errno.ENOMEM),
}


def test_an_image_past_a_memory_cap_is_one_failure(model, photo):
    Image.new("1", (16_000, 15_000)).save(name := "large.png")
    command = [sys.executable, "-c", CAPPED, model, name]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert output.splitlines() == ["2", f'"{name}" needs more memory than is free.', "2"]


@pytest.mark.parametrize("library", SHORTAGES)
def test_a_shortage_while_drawing_is_one_failure(library, photo, monkeypatch):
    def draw(image, *rest, draw=drawings.draw, **style):
        return SHORTAGES[library]() if len(image) == 500 else draw(image, *rest, **style)

    monkeypatch.setattr(drawings, "draw", draw)
    large = scenes.save(scenes.squares(size=(500, 500)), "large.png")
    failed, after = records(large, photo, "--output", "out/", status=1)
    assert failed["error"].startswith('"large.png" needs more memory')
    assert len(after["detections"]) == 2


@pytest.mark.parametrize("step", ["Picture._frame", "_decoded"])
def test_a_shortage_while_reading_video_is_one_failure(step, photo, monkeypatch):
    class Decoder:
        decode = SHORTAGES["pyav"]

    def decoded(_, *rest, decoded=video._decoded):
        return decoded(Decoder(), *rest)

    failing = decoded if step == "_decoded" else SHORTAGES["pyav"]
    monkeypatch.setattr(f"yolo_rocm.inputs.video.{step}", failing)
    failed, after = records(videos.save(videos.moving_square(1), "a.mp4"), photo, status=1)
    assert failed["error"].startswith('"a.mp4" needs more memory')
    assert len(after["detections"]) == 2


@pytest.mark.parametrize("flags", [[], ["--batch", 4], ["--tile"]], ids=str)
def test_a_shortage_while_detecting_is_one_failure(flags, photo, monkeypatch):
    def letterbox(image, *rest, letterbox=predictor.letterbox):
        return SHORTAGES["opencv"]() if len(image) == 200 else letterbox(image, *rest)

    monkeypatch.setattr(predictor, "letterbox", letterbox)
    large = scenes.save(scenes.squares(size=(200, 200)), "large.png")
    before, failed, after = records(photo, large, photo, *flags, status=1)
    assert failed["error"].startswith('Cannot detect in "large.png". It needs more memory')
    assert len(before["detections"]) == len(after["detections"]) == 2


def test_a_device_that_runs_out_is_not_the_image_s_fault(detector, photo, monkeypatch):
    def fail(*_):
        raise DeviceError("HIP is out of memory.")

    monkeypatch.setattr("yolo_rocm.engines.onnxruntime.CpuSession.run", fail)
    with pytest.raises(DeviceError):
        detector(photo)


def test_a_shortage_while_adding_to_a_data_set_is_one_failure(photo, monkeypatch):
    def picture_file(result, picture_file=writer.picture_file):
        return SHORTAGES["numpy"]() if result.source == "large.png" else picture_file(result)

    monkeypatch.setattr(writer, "picture_file", picture_file)
    large = scenes.save(scenes.squares(), "large.png")
    failed, _ = records(large, photo, "--dataset", "set", status=1)
    assert failed["error"].startswith('"large.png" needs more memory')
    assert [path.name[:5] for path in Path("set").glob("images/*/*")] == ["photo"]


@pytest.mark.parametrize("library", SHORTAGES)
def test_a_shortage_while_encoding_fails_one_video_which_is_resumed(library, monkeypatch):
    def write(self, image, seconds, offset, write=VideoWriter.write):
        is_short = seconds and len(image) == 64
        return SHORTAGES[library]() if is_short else write(self, image, seconds, offset)

    def done(status):
        run("detect", "in", "--output", "out", "--results", "r.jsonl", "--resume", status=status)
        rows = map(json.loads, Path("r.jsonl").read_text().splitlines())
        lengths = [len(videos.read(f"out/{name}.mp4")) for name in "ab"]
        return "".join("!" if "error" in row else row["source"][3] for row in rows), lengths

    videos.save(videos.moving_square(3, (64, 128)), "in/a.mp4")
    videos.save(videos.moving_square(2), "in/b.mp4")
    with monkeypatch.context() as patch:
        patch.setattr(VideoWriter, "write", write)
        assert done(1) == ("aaa!bb", [1, 2])
    assert done(0) == ("bbaaa", [3, 2])


def test_a_frame_that_cannot_be_drawn_is_named_in_its_row(monkeypatch):
    monkeypatch.setattr(drawings, "draw", lambda *_, **__: SHORTAGES["numpy"]())
    rows = records(videos.save(videos.moving_square(2), "a.mp4"), "--output", "b.mp4", status=1)
    assert [(row["frame"], "memory" in row["error"]) for row in rows] == [(0, True), (1, True)]
