import errno
import subprocess
import sys

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from tests.support import scenes, videos
from tests.support.cli import records
from yolo_rocm.inputs import video
from yolo_rocm.outputs import drawings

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
