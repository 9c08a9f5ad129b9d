"""The same detections, scored by us and by COCO's own code."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.support.cli import run
from yolo_rocm import Detector
from yolo_rocm.models import coco

GROUPED_IDS = {"person": 1, "vehicle": 2, "animal": 16}


def some_images(data, name, merged):
    document = json.loads((data / "coco" / name).read_text())
    # The busiest images hold the crowd regions, and the emptiest give only false positives.
    counts = Counter(a["image_id"] for a in document["annotations"])
    by_count = sorted((image["id"] for image in document["images"][:24]), key=counts.__getitem__)
    kept = {*by_count[:2], *by_count[-8:]}
    document["images"] = [image for image in document["images"] if image["id"] in kept]
    document["annotations"] = [a for a in document["annotations"] if a["image_id"] in kept]
    assert any(a["iscrowd"] for a in document["annotations"])
    Path("ours.json").write_text(json.dumps(document))
    if merged:
        group_of = dict(zip(coco.CATEGORY_IDS, coco.GROUPED_NAMES, strict=True))
        document["annotations"] = [
            {**a, "category_id": GROUPED_IDS[group]}
            for a in document["annotations"]
            if (group := group_of[a["category_id"]]) != "other"
        ]
    Path("theirs.json").write_text(json.dumps(document))
    return COCO("theirs.json")


def results(found, image_id, kind):
    for row, (left, top, right, bottom) in enumerate(found.boxes.tolist()):
        if kind == "segm":
            shape = {"segmentation": coco_mask.encode(np.asfortranarray(found.masks[row]))}
        elif kind == "keypoints":
            shape = {"keypoints": found.keypoints[row].ravel().tolist()}
        else:
            shape = {"bbox": [left, top, right - left, bottom - top]}
        ids = {"image_id": image_id, "category_id": coco.CATEGORY_IDS[found.class_ids[row]]}
        yield {**ids, **shape, "score": float(found.scores[row])}


@pytest.mark.parametrize(
    ("model", "annotations", "merged", "kinds"),
    [
        ("yolov8n-seg-320", "instances.json", False, {"bbox": None, "segm": "masks"}),
        ("yolo11n-pose", "person_keypoints.json", False, {"bbox": None, "keypoints": "keypoints"}),
        ("yolo11n-320", "instances.json", True, {"bbox": None}),
    ],
)
def test_scores_equal_pycocotools(data, model, annotations, merged, kinds):
    truth, model = some_images(data, annotations, merged), data / f"models/{model}.onnx"
    flags = ["--model", model, "--json", "--no-baseline", *["--aggregate-labels"] * merged]
    report = json.loads(run("eval", "ours.json", "--images", data / "coco/images", *flags).stdout)

    paths = [data / "coco/images" / image["file_name"] for image in truth.imgs.values()]
    settings = {"score_threshold": 0.001, "nms_threshold": 0.7, "aggregate_labels": merged}
    with Detector(model, device="cpu", max_detections=300, **settings) as detector:
        found = dict(zip(truth.imgs, (r.detections for r in detector.stream(paths)), strict=True))
    for kind, key in kinds.items():
        rows = [row for image_id in found for row in results(found[image_id], image_id, kind)]
        oracle = COCOeval(truth, truth.loadRes(rows), kind)
        oracle.evaluate(), oracle.accumulate(), oracle.summarize()
        ours = report[key] if key else report
        names = ["map50_95", "map50", "map75", "map_small", "map_medium", "map_large"]
        figures = [ours[name] for name in names if name in ours]
        assert figures == pytest.approx(oracle.stats[: len(figures)], abs=1e-4)
        assert ours["map50_95"] > 0.15
        per_class = oracle.eval["precision"][..., 0, -1].mean(axis=(0, 1))
        own = [entry["map50_95"] for entry in ours["classes"]]
        assert own == pytest.approx(per_class[per_class >= 0], abs=1e-4)


def test_the_square_gives_the_reference_figure(data):
    flags = ["--model", data / "models/yolo26n-end2end.onnx", "--imgsz", "640x640", "--json"]
    report = json.loads(run("eval", data / "coco/instances.json", *flags).stdout)
    assert report["map50_95"] == pytest.approx(0.433, abs=0.002)
