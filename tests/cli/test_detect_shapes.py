"""Real segmentation and pose models, from the command line to the files."""

import cv2
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from pycocotools import mask as coco_mask

from tests.support.cli import detections, run

SEGMENT, POSE = "models/yolov8n-seg-320.onnx", "models/yolo11n-pose.onnx"


@pytest.fixture
def large_photo(data):
    """Three people, large enough for tiles and for a reduced decode."""
    image = cv2.imread(str(data / "formats/same-photo/exif1.jpg"))
    cv2.imwrite("large.jpg", cv2.resize(image, None, fx=2, fy=2))
    return "large.jpg"


def people(*arguments):
    found = detections(*arguments, "--classes", "person", "--score-threshold", 0.6)
    return sorted(found, key=lambda person: person["box"])


@pytest.mark.parametrize("flag", ["--tile", "--full-decode", "--track"])
def test_masks_stay_on_their_people(data, large_photo, flag):
    usual, flagged = (people(large_photo, "--model", data / SEGMENT, *f) for f in ([], [flag]))
    overlaps = coco_mask.iou([p["mask"] for p in flagged], [p["mask"] for p in usual], [0] * 3)
    assert (overlaps.max(axis=0) > 0.75).all()


@pytest.mark.parametrize("flag", ["--tile", "--full-decode", "--track"])
def test_keypoints_stay_on_their_people(data, large_photo, flag):
    usual, flagged = (people(large_photo, "--model", data / POSE, *f) for f in ([], [flag]))
    points = np.array([[person["keypoints"] for person in found] for found in (usual, flagged)])
    assert points.shape == (2, 3, 17, 3)
    assert np.abs(points[0] - points[1])[..., :2].mean(axis=(1, 2)).max() < 10


def test_tables_get_the_columns_of_the_models_task(data, large_photo):
    run("detect", large_photo, "--model", data / POSE, "--results", "out.parquet")
    assert len(pq.read_table("out.parquet")["detections"][0][0]["keypoints"]) == 17
    run("detect", large_photo, "--model", data / SEGMENT, "--results", "out.csv")
    assert pd.read_csv("out.csv")["mask_pixels"].max() == pytest.approx(4 * 12073, rel=0.1)


@pytest.mark.parametrize("model", [SEGMENT, POSE])
def test_no_boxes_draws_no_shapes(data, large_photo, model):
    run("detect", large_photo, "--model", data / model, "--no-boxes", "--output", "out.png")
    np.testing.assert_array_equal(cv2.imread("out.png"), cv2.imread(large_photo))
