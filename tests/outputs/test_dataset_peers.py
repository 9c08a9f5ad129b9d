"""Data sets from real models, opened by other programs."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml
from pycocotools.coco import COCO

from tests.support import graphs, scenes
from tests.support.cli import run

VALIDATE = """
import json, sys
from ultralytics import YOLO
model, task, size = sys.argv[1:]
# With overlap_mask, Ultralytics cuts smaller masks out of the labels but not out of predictions.
scores = YOLO(model, task).val(
    data="../moved/data.yaml", imgsz=int(size), overlap_mask=False, plots=False, project="runs"
)
print(json.dumps({k: float(v) for k, v in scores.results_dict.items() if "mAP50(" in k}))
"""


def validated(model, task, size):
    """After the data set has moved, and from another folder."""
    yolo = shutil.which("yolo") or pytest.skip("needs Ultralytics: run `make test-ultralytics`")
    Path("set").rename("moved")
    Path("elsewhere").mkdir()
    command = [Path(yolo).with_name("python"), "-c", VALIDATE, model.absolute(), task, str(size)]
    settings = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": "."}
    output = subprocess.check_output(command, cwd="elsewhere", env=os.environ | settings, text=True)
    assert " 0 corrupt" in output
    print(scores := json.loads(output.splitlines()[-1]))
    return list(scores.values())


@pytest.mark.ultralytics
@pytest.mark.parametrize(
    ("name", "task", "size"),
    [
        ("yolov8n", "detect", 640),
        ("yolov8n-seg-320", "segment", 320),
        ("yolo11n-pose", "pose", 640),
    ],
)
def test_ultralytics_scores_the_model_on_its_own_labels(data, name, task, size):
    model = data / f"models/{name}.onnx"
    run("detect", data / "coco/images", "--model", model, "--dataset", "set")
    boxes, *shapes = validated(model, task, size)
    assert boxes > 0.9
    if task == "segment":
        assert shapes[0] > 0.9
    if task == "pose":  # A person with no visible point can match no pose.
        lines = "".join(map(Path.read_text, Path("moved/labels/val").iterdir())).splitlines()
        assert shapes[0] > 0.9 * np.mean(["2" in line.split()[5:] for line in lines]) > 0.7


@pytest.mark.ultralytics
def test_ultralytics_reads_oriented_boxes():
    model = graphs.oriented_square_finder(True)
    metadata = {"names": "{0: 'red'}", "task": "obb", "stride": "32", "imgsz": "[64, 64]"}
    onnx.helper.set_model_props(model, metadata | {"batch": "1"})
    for shade in range(245, 255):
        scenes.save(
            scenes.squares(((0, 0, 32, 32), (shade, 0, 0)), size=(64, 64)), f"in/{shade}.png"
        )
    run("detect", "in", "--model", path := graphs.save(model, "obb.onnx"), "--dataset", "set")
    assert min(validated(path, "obb", 64)) > 0.9


def annotations(data, name):
    arguments = data / "photos/bus.jpg", "--model", data / f"models/{name}.onnx"
    run("detect", *arguments, "--dataset", "set", "--dataset-format", "coco")
    return COCO("set/annotations/instances_train.json"), arguments


def test_coco_outlines_fill_their_masks(data):
    coco, _ = annotations(data, "yolov8n-seg-320")
    areas = [(coco.annToMask(one).sum(), one["area"]) for one in coco.anns.values()]
    assert len(areas) >= 4
    np.testing.assert_allclose(*zip(*areas, strict=True), rtol=0.1)


def test_flip_idx_swaps_left_and_right(data):
    coco, arguments = annotations(data, "yolo11n-pose")
    assert [len(one["keypoints"]) for one in coco.anns.values()] == [51] * 4
    theirs = COCO(data / "coco/person_keypoints.json").cats[1]["keypoints"]
    assert coco.cats[1]["keypoints"] == theirs
    run("detect", *arguments, "--dataset", "yolo")
    fields = yaml.safe_load(Path("yolo/data.yaml").read_text())
    assert fields["kpt_shape"] == [17, 3]
    mirrored = [
        n.replace("left", "right") if "left" in n else n.replace("right", "left") for n in theirs
    ]
    assert [theirs[index] for index in fields["flip_idx"]] == mirrored
