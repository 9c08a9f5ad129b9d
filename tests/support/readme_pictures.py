"""Has the product draw docs/pictures, from scikit-image's public-domain samples.

Run it as a module, with the paths of yolov8n and of YuNet. It needs Chromium.
"""

import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import cv2
import numpy as np
from PIL import Image
from skimage import data

from tests.support import browsers, videos
from tests.support.watching import Watch

PICTURES = Path(__file__).parents[2] / "docs/pictures"
WIDTH, HEIGHT, PRINT, STEP, FRAMES = 640, 360, 210, 10, 150


def bgr(image):
    return cv2.cvtColor(image, cv2.COLOR_RGB2BGR if image.ndim == 3 else cv2.COLOR_GRAY2BGR)


def square(image):
    side = min(image.shape[:2])
    left = (image.shape[1] - side) // 2
    return bgr(image[:side, left : left + side])


def conveyor(photos, ground, name):
    """A clip in which prints of the photos slide past, from left to right."""
    backdrop = bgr(cv2.resize(ground, (WIDTH, WIDTH))[:HEIGHT] // 3 + 60)
    prints = [
        cv2.resize(square(one), (PRINT, PRINT), interpolation=cv2.INTER_AREA) for one in photos
    ]
    length, top, frames = STEP * FRAMES, (HEIGHT - PRINT) // 2, []
    for frame in range(FRAMES):
        canvas = np.pad(backdrop, ((0, 0), (PRINT, length), (0, 0)))
        for number, one in enumerate(prints):
            left = (STEP * frame - number * length // len(prints)) % length
            canvas[top : top + PRINT, left : left + PRINT] = one
        frames.append(np.ascontiguousarray(canvas[:, PRINT : PRINT + WIDTH]))
    return str(videos.save(frames, name))


def keep(name, image, width):
    image = image.convert("RGB")
    image.thumbnail((width, width), Image.Resampling.LANCZOS)
    image.save(PICTURES / name, quality=82)


def detect(*arguments):
    subprocess.run([sys.executable, "-m", "yolo_rocm", "detect", *arguments], check=True)


def page(model, clips):
    classes = ["person", "cat", "cup"]
    cameras = {
        "door": {"url": clips[0], "classes": classes, "lines": {"gate": [0.5, 0, 0.5, 1]}},
        "yard": {"url": clips[1], "classes": classes, "zones": {"porch": [0.55, 0.4, 0.95, 0.95]}},
    }
    watch = Watch(model, {name: one | {"fps": 10} for name, one in cameras.items()}, imgsz=416)
    with watch.running(), browsers.chromium() as driver:
        watch.camera("yard")
        tab = browsers.Page(driver)
        tab.resize((1100, 950))
        time.sleep(20)
        tab.open(watch.log().partition("Open the page at ")[2].split()[0])
        time.sleep(6)
        return Image.open(io.BytesIO(driver.get_screenshot_as_png()))


def main(model, faces):
    photos = [data.astronaut(), data.chelsea(), data.camera(), data.coffee()]
    Path("photos").mkdir()
    for number, photo in enumerate(photos):
        cv2.imwrite(f"photos/{number}.png", cv2.resize(square(photo), (360, 360)))
    detect("photos", "--model", model, "--score-threshold=0.5", "--line-width=3", "--output=drawn")
    drawn = np.hstack([Image.open(f"drawn/{number}.png") for number in (0, 2, 3)])
    keep("result.jpg", Image.fromarray(drawn), 750)
    cv2.imwrite("photo.png", bgr(photos[0]))
    Path("models").mkdir()
    shutil.copy(faces, "models/yunet.onnx")
    detect("photo.png", "--model", model, "--blur", "face", "--no-boxes", "--output", "faces.png")
    keep("faces.jpg", Image.open("faces.png"), 280)
    clips = conveyor(photos, data.gravel(), "a.mp4"), conveyor(photos[::-1], data.grass(), "b.mp4")
    flags = (
        "--classes",
        "person,cat,cup",
        "--line-width",
        "2",
        "--line",
        "gate=0.5,0,0.5,1",
        "--output",
        "count.mp4",
    )
    detect(clips[0], "--model", model, "--quiet", *flags)
    with av.open("count.mp4") as drawn:
        keep("count.jpg", [frame.to_image() for frame in drawn.decode(video=0)][138], 500)
    keep("watch.jpg", page(model, clips), 720)


if __name__ == "__main__":
    models = [str(Path(path).resolve()) for path in sys.argv[1:]]
    PICTURES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main(*models)
