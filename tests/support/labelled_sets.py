"""Small data sets of each task, whose labels are known."""

import json
from pathlib import Path

import numpy as np

from tests.support import graphs, scenes
from tests.support.cli import run

TASKS = ("detect", "segment", "pose", "obb")
NAMES = ["zebra", "cat & <dog>", "ant"]
"""Not in alphabetical order, which is how Label Studio would number them."""
WIDTH, HEIGHT = 256, 128
BOXES = {"zebra": (16, 16, 80, 48), "ant": (192, 8, 56, 24)}
"""Left, top, width and height. Oriented boxes are turned about their centres."""
DEGREES = {"zebra": 20, "ant": 60}
"""The ant then crosses the image's edge."""


def model(task):
    rows = [((x, y, x + w, y + h), {NAMES.index(n): 0.9}) for n, (x, y, w, h) in BOXES.items()]
    anchors = WIDTH * HEIGHT * 21 // 1024
    extra = np.zeros((1, {"detect": 0, "segment": 32, "pose": 6, "obb": 1}[task], anchors))
    outputs, metadata = {}, {"kpt_shape": "[2, 3]"} if task == "pose" else {}
    if task == "segment":
        extra[0, 0] = 1
        outputs["output1"] = np.ones((1, 32, HEIGHT // 4, WIDTH // 4))
    if task == "pose":
        extra[0, :, :2] = np.transpose([(30, 20, 1, 60, 50, 1), (200, 10, 0, 240, 30, 1)])
    if task == "obb":
        extra[0, 0, :2] = np.radians(list(DEGREES.values()))
    outputs = {"output0": np.hstack([graphs.with_rows(rows, 3, anchors), extra]), **outputs}
    shape = (1, 3, HEIGHT, WIDTH)
    built = graphs.constant_outputs(outputs, (), shape, names=NAMES, task=task, **metadata)
    return graphs.save(built, f"{task}.onnx")


def label(task="detect", form="yolo", photos=3):
    """Makes "set", or adds to it."""
    for number in range(photos):
        scenes.save(np.full((HEIGHT, WIDTH, 3), 200 + number, np.uint8), f"in/é {number}.png")
    return run("detect", "in", "--model", model(task), "--dataset", "set", "--dataset-format", form)


def stored(folder="set"):
    """Each image's lines or COCO entries, by its stem."""
    found = {one.stem: one.read_text().splitlines() for one in Path(folder).glob("labels/*/*")}
    for file in Path(folder).glob("annotations/*"):
        document = json.loads(file.read_text())
        for image in document["images"]:
            entries = [one for one in document["annotations"] if one["image_id"] == image["id"]]
            found[Path(image["file_name"]).stem] = entries
    return dict(sorted(found.items()))
