"""How many labelled people --blur hides, how much of the picture, and what its tiles cost.

The arguments are the test data, and a Python that has deface.

A person is hidden if 99% of their labelled box is covered, and a head is the top fifth of that box.
The MOT sequences use their public detections. The other rows run yolov8n with and without tiles,
and count a video's heads in its first frame. Their time covers decoding, detecting and choosing
what to hide. The tiles' thresholds were tuned on the street, the mosaics and the enlarged photos.
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np

from benchmarks import faces
from tests.support import hidden, mot
from yolo_rocm import Detector
from yolo_rocm.inputs.sources import expand
from yolo_rocm.runtime.hiding import hiding_stages
from yolo_rocm.settings.outputs import StageSettings
from yolo_rocm.stages.hide import COVERS
from yolo_rocm.types import Array, ImageLike
from yolo_rocm.vision.blur import covered

METHODS = {"Reported boxes": hidden.bare_boxes, "--blur": hidden.with_blur}


NOBODY = np.empty((0, 4))


def scenes(data: Path) -> Iterator[tuple[str, list[ImageLike], Array]]:
    """A title, the inputs, and the people in their first frame."""
    street, photos = hidden.street_people(data), hidden.coco_people(data).values()
    empty = [(path, people) for path, people in photos if not len(people)]
    yield "MOT17-04, a 1080p photo", [data / "large/MOT17-04-000001.jpg"], street
    yield "The same street, 1080p video", [data / "video/mmtracking-demo.mp4"], street
    image, people = hidden.panorama(data, (2880, 5760))
    yield "A 17 MP panorama", [image], people
    image, people = mosaic([(path, people) for path, people in photos if len(people)])
    yield "A 12 MP mosaic of photos", [image], people
    yield "... with no people", [mosaic(empty)[0]], NOBODY
    enlarged = [cv2.resize(read(path), None, fx=3, fy=3) for path, _ in empty[36:52]]
    yield "16 photos with no people, enlarged 3 times", list(enlarged), NOBODY
    yield "A motorway, 1080p video", [data / "video/TrafficHD_short.mp4"], NOBODY


def read(path: Path) -> Array:
    return np.asarray(cv2.imread(str(path)))


def mosaic(photos: list[tuple[Path, Array]]) -> tuple[Array, Array]:
    """The first 36 photos, in six rows."""
    image, boxes = np.full((3000, 4000, 3), 114, np.uint8), []
    for number, (path, people) in enumerate(photos[:36]):
        scale = min(1, 500 / len(photo := read(path)))
        photo = cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        left, top = number % 6 * 666, number // 6 * 500
        image[top : top + len(photo), left : left + photo.shape[1]] = photo
        boxes.append(people * scale + np.tile([left, top], 2))
    return image, np.vstack(boxes)


def measure(detector: Detector, inputs: list[ImageLike], people: Array) -> tuple[list[str], float]:
    """The shares of heads and of the picture that are hidden, and the seconds taken."""
    stages = list(hiding_stages(detector, StageSettings(blur_classes=["person"])))
    start = time.perf_counter()
    results = list(detector.run(expand(inputs), stages))
    seconds = time.perf_counter() - start
    masks = [covered(one.notes[COVERS], (one.frame.height, one.frame.width)) for one in results]
    heads = hidden.heads(masks[0], people)
    picture = np.mean([mask.mean() for mask in masks])
    return [f"{sum(heads)} of {len(heads)}" if heads else "", f"{picture:.1%}"], seconds


def closer_views(data: Path) -> None:
    print("| Input | Heads: whole view | Picture | Heads: with tiles | Picture | Time |")
    print("|---|---|---|---|---|---|")
    with Detector(data / "models/yolov8n.onnx", device="cpu") as detector:
        for title, inputs, people in scenes(data):
            with patch("yolo_rocm.stages.hide.closer_windows", return_value=[]):
                measure(detector, inputs, people)  # Opens the sessions.
                whole, short = measure(detector, inputs, people)
            tiled, long = measure(detector, inputs, people)
            print(f"| {title} | {' | '.join(whole + tiled)} | {long / short:.0f}x |", flush=True)


def sequences(data: Path) -> None:
    print("| Sequence | Method | People hidden | Heads hidden | Picture hidden |")
    print("|---|---|---|---|---|")
    for name in mot.FRAMES_PER_SECOND:
        for title, method in METHODS.items():
            cells = [f"{share:.1%}" for share in hidden.shares(data / "video/mot" / name, method)]
            print(f"| {name} | {title} | {' | '.join(cells)} |")


if __name__ == "__main__":
    sequences(Path(sys.argv[1]))
    print()
    closer_views(Path(sys.argv[1]))
    print()
    faces.compare(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).absolute())
