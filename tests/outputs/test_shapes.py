"""Masks, keypoints and polygons in each format."""

import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from yolo_rocm.errors import InputError
from yolo_rocm.inputs.sources import single_source
from yolo_rocm.outputs.overwrite import RunGuard
from yolo_rocm.outputs.paths import OutputPaths
from yolo_rocm.outputs.records import Fields
from yolo_rocm.outputs.sinks import open_sink
from yolo_rocm.settings.outputs import OutputSettings
from yolo_rocm.types import Detections, Frame, Masks, Result
from yolo_rocm.vision.track import Tracker

MASKS = Masks((100, 200), np.array([(20, 10)]), (np.ones((40, 60), bool),))
KEYPOINTS = [[30, 20, 0.75], [40, 30, 0.25], [-5, 30, 0.75], *[[50, 40, 0.5]] * 14]
POLYGON = [[50, -10], [80, 20], [50, 50], [20, 20]]
PLAIN = Detections(np.float32([(20, 10, 80, 50)]), np.float32([0.75]), np.array([0]), ("thing",))
FOUND = {
    "detect": PLAIN,
    "segment": replace(PLAIN, masks=MASKS),
    "pose": replace(PLAIN, keypoints=np.float32([KEYPOINTS])),
    "obb": replace(PLAIN, polygons=np.float32([POLYGON])),
}


def frame(name):
    return Frame(name, 0, None, 200, 100, 0, np.zeros((100, 200, 3), np.uint8))


def written(form, task, found=None):
    """A failure and an empty scene come first, so no writer can go by its first row."""
    found = FOUND[task] if found is None else found
    results = [
        Result("1.png", InputError("Broken.", "Mend it.")),
        Result("2.png", (frame("2.png"), found[:0])),
        Result("3.png", (frame("3.png"), found)),
    ]
    path = Path(f"out.{form}")
    options = OutputSettings(format=form, results=path)
    guard = RunGuard(options, None, has_one_source=False)
    sink = open_sink(
        options, found.names, Fields(task), OutputPaths([], False, []), guard, {}, True, None
    )
    with closing(sink):
        for result in results:
            result.origin = single_source(result.source)
            sink.write(result)
    return path


def jsonl_detection(task):
    return json.loads(written("jsonl", task).read_text().splitlines()[-1])["detections"][0]


def test_jsonl():
    assert list(jsonl_detection("detect")) == ["box", "score", "class_id", "label"]
    assert jsonl_detection("pose")["keypoints"] == KEYPOINTS
    assert jsonl_detection("obb")["polygon"] == POLYGON
    assert coco_mask.toBbox(jsonl_detection("segment")["mask"]).tolist() == [20, 10, 60, 40]
    assert coco_mask.area(jsonl_detection("segment")["mask"]) == 2400


@pytest.mark.parametrize("task", FOUND)
def test_parquet_holds_what_jsonl_does(task):
    column = pq.read_table(written("parquet", task))["detections"].to_pylist()
    assert column == [None, [], [jsonl_detection(task) | {"track_id": None}]]


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ("detect", {}),
        ("segment", {"mask_pixels": 2400}),
        ("pose", {"keypoints": KEYPOINTS}),
        ("obb", {"x1": 50, "y1": -10, "x2": 80, "y2": 20, "x3": 50, "y3": 50, "x4": 20, "y4": 20}),
    ],
)
def test_csv_adds_columns_at_the_end(task, expected):
    path = written("csv", task)
    table = pd.read_csv(path, converters={"keypoints": lambda cell: json.loads(cell or "null")})
    assert table["error"].notna().tolist() == [True, False, False]
    assert table.iloc[2, 14:-1].to_dict() == expected
    assert path.read_text().splitlines()[2].count(",") == 14 + len(expected)


@pytest.mark.parametrize(
    ("task", "kind", "shape"),
    [
        ("segment", "segm", {"segmentation": [[20, 10, 80, 10, 80, 50, 20, 50]]}),
        ("obb", "segm", {"segmentation": [[50, -10, 80, 20, 50, 50, 20, 20]]}),
        ("pose", "keypoints", {"keypoints": [n for x, y, _ in KEYPOINTS for n in (x, y, 2)]}),
    ],
)
def test_pycocotools_gives_a_perfect_score(task, kind, shape):
    truth = COCO()
    annotation = {"id": 1, "image_id": 3, "category_id": 0, "bbox": [20, 10, 60, 40], "area": 2400}
    truth.dataset = {
        "images": [{"id": 3, "width": 200, "height": 100}],
        "categories": [{"id": 0}],
        "annotations": [annotation | {"iscrowd": 0, "num_keypoints": 17} | shape],
    }
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(str(written("coco", task))), kind)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert evaluation.stats[0] == pytest.approx(1)


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ("segment", [0.1025, 0.105, 0.1025, 0.495, 0.3975, 0.495, 0.3975, 0.105]),
        ("pose", [0.25, 0.3, 0.3, 0.4, 0.15, 0.2, 2, *[0] * 6, *[0.25, 0.4, 2] * 14]),
        ("obb", [0.25, 0, 0.4, 0.2, 0.25, 0.5, 0.1, 0.2]),
    ],
)
def test_yolo_labels(task, expected):
    folder = written("yolo", task)
    assert (folder / "2.txt").read_text() == ""
    assert np.loadtxt(folder / "3.txt").tolist() == [0, *expected]


def test_yolo_labels_say_when_they_leave_out_an_empty_mask(caplog):
    empty = replace(PLAIN, masks=replace(MASKS, patches=(np.zeros((40, 60), bool),)))
    assert (written("yolo", "segment", empty) / "3.txt").read_text() == ""
    assert '"3.png" leave out 1 with an empty mask' in caplog.text


def test_shapes_follow_their_rows_through_tracking():
    found = Detections(
        np.float32([(0, 0, 9, 9), (20, 10, 80, 50)]),
        np.float32([0.15, 0.75]),
        np.array([0, 0]),
        ("thing",),
        masks=Masks((100, 200), np.array([(0, 0), (20, 10)]), (np.eye(9) > 0, *MASKS.patches)),
        keypoints=np.float32([np.zeros((17, 3)), KEYPOINTS]),
        polygons=np.float32([np.zeros((4, 2)), POLYGON]),
    )
    tracked = Tracker(30, 0.25).update(found, None)
    assert (tracked.track_ids.tolist(), tracked.masks.areas.tolist()) == ([1], [2400])
    assert (tracked.keypoints.tolist(), tracked.polygons.tolist()) == ([KEYPOINTS], [POLYGON])
