"""How many faces and heads --blur face hides, and how much of the picture, beside deface.

- A COCO face has its nose and an eye marked visible by the COCO Consortium. It is hidden if those
  points are.
- A head in the street is the middle fifth of MOTChallenge's box, from 6% to 12% of the way down. It
  is hidden if 99% of that is.
- The corridor's heads are model-labelled by yolo11n-pose, so they do not test that model.
- deface runs at its defaults. Its boxes count whole, though it blurs an ellipse in each.
"""

import json
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, closing
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from tests.support import hidden
from yolo_rocm import Detector
from yolo_rocm.inputs.sources import expand
from yolo_rocm.runtime.hiding import hiding_stages
from yolo_rocm.settings.outputs import StageSettings
from yolo_rocm.stages.hide import COVERS
from yolo_rocm.types import Array
from yolo_rocm.vision.blur import Cover, covered

FRAMES = 250
"""Of a video. In the corridor, that is two visitors."""
Masks = Callable[[list[Path]], Iterator[Array]]
Scene = tuple[str, list[Path], Callable[[int, Array], list[bool]]]
"""A title, the inputs, and which faces the mask of an image or frame hides."""


def ours(data: Path, model: str, inputs: list[Path]) -> Iterator[Array]:
    with chdir(data), Detector(model, device="cpu") as detector:  # It finds ./models/yunet.onnx.
        stages = list(hiding_stages(detector, StageSettings(blur_classes=["face"])))
        with closing(detector.run(expand(inputs), stages)) as results:
            for one in islice(results, FRAMES):
                yield covered(one.notes[COVERS], (one.frame.height, one.frame.width))


def deface(python: Path, inputs: list[Path]) -> Iterator[Array]:
    command = [python, Path(__file__).with_name("run_deface.py"), str(FRAMES), *inputs]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    for row in (json.loads(line) for line in lines if line.startswith("{")):
        yield covered([Cover(box, 0) for box in row["boxes"]], row["size"])


def posed_heads(data: Path, video: Path) -> list[list[Array]]:
    """For each frame and person, the points of the head that a pose model sees."""
    model = data / "models/yolo11n-pose.onnx"
    with Detector(model, device="cpu", score_threshold=0.5) as detector:
        frames = [one.detections.keypoints for one in islice(detector.stream(video), FRAMES)]
    heads = [
        [] if frame is None else [one[:5][one[:5, 2] > 0.5] for one in frame] for frame in frames
    ]
    return [[(one[:, :2] - 0.5).astype(int) for one in frame if len(one)] for frame in heads]


def scenes(data: Path) -> Iterator[Scene]:
    faces, street = hidden.coco_faces(data), hidden.street_people(data)
    marked = list(faces.values())
    yield "COCO's faces", list(faces), lambda n, mask: hidden.faces(mask, marked[n])
    empty = [path for path, people in hidden.coco_people(data).values() if not len(people)]
    yield "25 photos with no people", empty[:25], lambda *_: []

    def in_street(number: int, mask: Array) -> list[bool]:
        return [] if number else hidden.face_places(mask, street)

    yield "MOT17-04, a 1080p photo", [data / "large/MOT17-04-000001.jpg"], in_street
    yield "The same street, 1080p video", [data / "video/mmtracking-demo.mp4"], in_street
    heads = posed_heads(data, video := data / "video/one-by-one-person-detection.mp4")
    yield "A corridor, 432p video", [video], lambda n, mask: hidden.faces(mask, heads[n])


def compare(data: Path, deface_python: Path) -> None:
    methods: dict[str, Masks] = {
        "deface": partial(deface, deface_python),
        "yolov8n": partial(ours, data, "yolov8n"),
        "yolo11n-pose": partial(ours, data, "yolo11n-pose"),
    }
    print("| Input | Tool or first model | Hidden | Picture hidden | Seconds |")
    print("|---|---|---|---|---|")
    for title, inputs, judge in scenes(data):
        for name, masks in methods.items():
            start, found, shares = time.perf_counter(), [], []
            for number, mask in enumerate(masks(inputs)):
                found += judge(number, mask)
                shares.append(mask.mean())
            count = f"{sum(found)} of {len(found)}" if found else ""
            cells = (
                title,
                name,
                count,
                f"{np.mean(shares):.1%}",
                f"{time.perf_counter() - start:.0f}",
            )
            print(f"| {' | '.join(cells)} |", flush=True)
