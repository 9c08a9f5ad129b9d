import json
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.cli.test_eval import scored
from tests.support import graphs, scenes
from tests.support.cli import run
from yolo_rocm.eval.dataset import Annotation
from yolo_rocm.eval.scores import EvalImage, score_images
from yolo_rocm.vision.boxes import corners_of

SIDE = 64
FOUND = np.array([[32, 16], [32, 80], [0, 80], [0, 16]]) + np.array([32, 0])
"""What the model finds in a red cell at the top right."""


@pytest.fixture
def oriented():
    scenes.save(
        scenes.squares(([32, 0, 64, 32], (255, 0, 0)), size=(SIDE, SIDE)), "images/val/a.png"
    )
    return ["--model", graphs.save(graphs.oriented_square_finder(direct_angle=False), "obb.onnx")]


def yolo_set(*numbers):
    Path("labels/val").mkdir(parents=True, exist_ok=True)
    Path("labels/val/a.txt").write_text(
        " ".join(["0", *(str(n / SIDE) for n in np.ravel(numbers))])
    )
    Path("data.yaml").write_text("val: images/val\nnames: [red]")
    return "data.yaml"


def test_the_angle_counts_where_the_upright_boxes_are_equal(oriented):
    report = scored(yolo_set(FOUND), *oriented)
    assert (report["oriented"], report["map50_95"]) == (True, pytest.approx(1))
    assert report["confusion"]["cells"] == [{"labelled": "red", "detected": "red", "count": 1}]
    diagonal = yolo_set([[32, 18], [36, 16], [64, 78], [60, 80]])
    report = scored(diagonal, *oriented)
    assert (report["map50"], len(report["confusion"]["cells"])) == (0, 2)
    assert "Oriented boxes: AP50-95 0.000" in run("eval", diagonal, *oriented).stdout


def test_a_label_that_was_cut_at_the_edge_matches_the_whole_box(oriented):
    assert scored(yolo_set(FOUND.clip(0, SIDE)), *oriented)["map50_95"] == pytest.approx(1)


def test_a_coco_polygon_is_the_smallest_rectangle_around_it(oriented):
    outline = [*FOUND.ravel().tolist(), 50, 20]
    document = {
        "images": [{"id": 1, "file_name": "images/val/a.png"}],
        "categories": [{"id": 1, "name": "red"}],
        "annotations": [{"image_id": 1, "category_id": 1, "segmentation": [outline]}],
    }
    Path("truth.json").write_text(json.dumps(document))
    report = scored("truth.json", *oriented)
    assert (report["oriented"], report["map50_95"]) == (True, pytest.approx(1))


def test_upright_labels_say_that_angles_are_not_scored(oriented):
    result = run("eval", yolo_set(48, 40, 32, 48), *oriented, "--json")
    report = json.loads(result.stdout)
    assert (report["oriented"], report["map50_95"]) == (False, pytest.approx(1))
    assert "1 of the 1 labelled objects have no polygon" in result.stderr


def test_an_upright_model_is_told_of_oriented_labels_and_compared_upright(oriented, model):
    warning = "look like oriented boxes"
    assert warning not in run("eval", yolo_set(FOUND), "--model", model).stderr
    diagonal = yolo_set([[32, 18], [36, 16], [64, 62], [60, 64]])
    assert warning in run("eval", diagonal, "--model", model).stderr
    comparison = scored(diagonal, *oriented, "--model", model)
    first = comparison["models"][0]
    assert (first["map50"], first["shared"]["map50"]) == (0, pytest.approx(1))
    assert "Not every model is oriented" in comparison["notes"][-1]


def test_scores_equal_pycocotools_on_rasterised_polygons():
    random, count, side = np.random.default_rng(0), 120, 8000
    centres, halves = (
        random.uniform(900, side - 900, (count, 2)),
        random.uniform(80, 500, (count, 2)),
    )
    boxes, angles = np.hstack([centres - halves, centres + halves]), random.uniform(-3, 3, count)
    truth = corners_of(boxes, angles).astype(float)
    found = corners_of(
        boxes + random.normal(0, 25, boxes.shape), angles + random.normal(0, 0.15, count)
    )
    scores, ones = random.random(count).astype("f"), np.ones(4)
    labels = [Annotation(0, ones, [polygon], area=1) for polygon in truth]
    classes = np.zeros(count, int)
    image = EvalImage(Path(), (side, side), labels, classes, scores, boxes, polygons=found)
    ours = score_images([image], ["a"], "oriented", 0)

    def as_coco(polygons):
        common = {"image_id": 1, "category_id": 1, "area": 1, "iscrowd": 0}
        annotations = [
            {
                **common,
                "id": row + 1,
                "score": scores[row],
                "segmentation": [polygon.ravel().tolist()],
            }
            for row, polygon in enumerate(polygons)
        ]
        document = COCO()
        images = [{"id": 1, "width": side, "height": side}]
        document.dataset = {"images": images, "categories": [{"id": 1}], "annotations": annotations}
        document.createIndex()
        return document

    oracle = COCOeval(as_coco(truth), as_coco(found), "segm")
    oracle.params.maxDets = [count]  # More than COCO's 100.
    oracle.evaluate(), oracle.accumulate()
    theirs = oracle.eval["precision"][:, :, 0, 0, 0]
    assert (ours.map50_95, ours.map50) == pytest.approx(
        (theirs.mean(), theirs[0].mean()), abs=0.003
    )
    assert 0.2 < ours.map50_95 < 0.8
