"""The files that examples name, with small networks that take a coloured square for an object."""

from pathlib import Path

import numpy as np
from onnx import numpy_helper

from tests.support import graphs, recorder, scenes, second_models
from yolo_rocm.models import coco

COLOURS = {
    "person": (255, 0, 0),
    "car": (0, 255, 0),
    "bus": (0, 0, 255),
    "dog": (255, 255, 0),
    "cat": (255, 0, 255),
    "zebra": (0, 255, 255),
}
PHOTOS = {
    "photo.jpg": "person bus",
    "photos/street.jpg": "person car bus",
    "photos/pets.jpg": "dog cat person",
    "photos/wall.jpg": "",
    "trap/herd.jpg": "zebra zebra",
    "trap/ranger.jpg": "person",
    "trap/jeep.jpg": "car",
    "trap/wind.jpg": "",
    "images/val/street.jpg": "person car bus",
}
BOXES = (scenes.RED_BOX, scenes.BLUE_BOX, [0, 64, 32, 96])
WATCH = "cameras: {door: {url: clip.mp4, lines: {gate: [0.5, 0, 0.5, 1]}}}\n"


def write_example_files():
    """Into the working folder. `models/` holds each name that would otherwise be downloaded."""
    for name in ("best.onnx", "models/yolov8n.onnx", "models/yolo11n.onnx"):
        graphs.save(_coco_finder(), name)
    graphs.save(graphs.square_finder(classes=1, names=["face"]), "models/yunet.onnx")
    second_models.classifier("species.onnx", ("fox", "zebra"), **second_models.ULTRALYTICS)

    for name, labels in PHOTOS.items():
        colours = [COLOURS[label] for label in labels.split()]
        scenes.save(scenes.squares(*zip(BOXES, colours, strict=False)), name)
    # The bus is labelled as a car, so that `eval` has a mistake to show.
    Path("labels/val").mkdir(parents=True)
    Path("labels/val/street.txt").write_text(
        "0 0.375 0.167 0.25 0.333\n2 0.875 0.833 0.25 0.333\n2 0.125 0.833 0.25 0.333\n"
    )
    Path("data.yaml").write_text(f"val: images/val\nnames: [{', '.join(coco.NAMES)}]\n")

    recorder.save(recorder.frames("0123"), "clip.mp4")
    recorder.save(_car_turning(), "road.mp4", creation_time="2026-03-01T08:00:00Z")
    visits = recorder.frames("......01222333210........0123333321.....")
    recorder.record(visits, "recorder/%Y%m%d_%H%M%S.mp4", seconds=10)
    Path("watch.yaml").write_text(WATCH)


def _coco_finder():
    """The square finder with COCO's classes, of which those in COLOURS can fire."""
    model = graphs.square_finder(classes=len(coco.NAMES), names=coco.NAMES)
    gains = np.zeros((len(coco.NAMES), 3, 1, 1), np.float32)
    for label, colour in COLOURS.items():
        lit = np.array(colour) > 0
        gains[coco.NAMES.index(label), :, 0, 0] = np.where(lit, 10 / lit.sum(), -10)
    *_, coarsest = (one for one in model.graph.initializer if tuple(one.dims) == gains.shape)
    coarsest.CopyFrom(numpy_helper.from_array(gains, coarsest.name))
    return model


def _car_turning():
    """It drives across the middle of the picture, and then down."""
    cells = [(0, 32), (32, 32), (64, 32), (96, 32), (96, 32), (96, 64), (96, 64)]
    pictures = [scenes.squares(([x, y, x + 32, y + 32], COLOURS["car"])) for x, y in cells]
    return [picture for picture in pictures for _ in range(recorder.RATE)]
