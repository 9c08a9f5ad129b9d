import cv2

from tests.support import scenes
from tests.support.checks import assert_same, clipped, reference, rows
from yolo_rocm import Detector


def test_it_matches_transformers(data, detr):
    photo = "photos/bus.jpg"
    height, width = cv2.imread(str(data / photo)).shape[:2]
    expected = [clipped(row, width, height) for row in reference(data, "detr-resnet-50")[photo]]
    with Detector(detr, device="cpu") as detector:
        assert "tuned path" in repr(detector)
        assert_same(rows(detector(data / photo)), expected, min_iou=0.97, score_within=0.005)


def test_it_aggregates_alike_on_both_paths_at_another_size(detr):
    settings = {"device": "cpu", "imgsz": "256x320", "aggregate_labels": True}
    with Detector(detr, **settings) as tuned, Detector(detr, rewrite=False, **settings) as plain:
        found = tuned(scenes.astronaut())
        assert (found.labels[0], found.class_ids[0]) == ("person", 0)
        assert found.scores[0] > 0.9
        assert_same(rows(found), rows(plain(scenes.astronaut())))
