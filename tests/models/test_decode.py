import numpy as np
import pytest

from tests.support import graphs, scenes
from tests.support.checks import rows
from yolo_rocm import Detector
from yolo_rocm.errors import DeviceError, ModelError

BOX, NEAR_BOX, FAR_BOX = (10, 10, 30, 30), (11, 10, 31, 30), (40, 40, 60, 60)


def detect(output, **settings):
    path = graphs.save(graphs.constant_output(output), "model.onnx")
    with Detector(path, device="cpu", **settings) as detector:
        found = rows(detector(np.zeros((64, 64, 3), np.uint8)))
    return [(tuple(row["box"]), row["class_id"], round(row["score"], 3)) for row in found]


SCENE = graphs.with_rows([(BOX, {0: 0.6}), (NEAR_BOX, {1: 0.9}), (FAR_BOX, {0: 0.3, 2: 0.28})])
ALL = [(NEAR_BOX, 1, 0.9), (BOX, 0, 0.6), (FAR_BOX, 0, 0.3)]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ALL),
        ({"agnostic_nms": True}, [ALL[0], ALL[2]]),
        ({"agnostic_nms": True, "nms_threshold": 0.95}, ALL),
        ({"agnostic_nms": True, "classes": [0]}, ALL[1:]),
        ({"score_threshold": 0.5}, ALL[:2]),
        ({"max_detections": 1}, ALL[:1]),
        ({"classes": [2]}, []),
    ],
    ids=str,
)
def test_filters(settings, expected):
    assert detect(SCENE, **settings) == expected


def test_boxes_are_clipped_and_those_outside_are_dropped():
    output = graphs.with_rows([((-8, 50, 20, 90), {0: 0.9}), ((70, 0, 90, 20), {0: 0.8})])
    assert detect(output) == [((0, 50, 20, 64), 0, 0.9)]


def test_nms_ranks_by_the_sum_before_it_is_capped():
    output = graphs.with_rows([(BOX, {1: 0.6, 2: 0.6}), (NEAR_BOX, {1: 0.9, 2: 0.9})])
    assert detect(output, labels=["a", "b", "b"], aggregate_labels=True) == [(NEAR_BOX, 1, 1.0)]


@pytest.mark.parametrize("rewrite", [True, False])
def test_aggregation_sums_before_the_threshold(model, rewrite):
    faint = 169  # Scores 0.2 in each of its channels.
    image = scenes.squares((scenes.RED_BOX, (255, 0, 0)), (scenes.BLUE_BOX, (0, faint, faint)))
    settings = {"device": "cpu", "rewrite": rewrite, "labels": ["other", "cold", "cold"]}
    with Detector(model, **settings) as detector:
        assert detector(image).labels.tolist() == ["other"]
    with Detector(model, aggregate_labels=True, **settings) as detector:
        (found,) = rows(detector(image))
    assert (found["label"], found["class_id"]) == ("cold", 1)
    assert found["score"] == pytest.approx(2 / (1 + np.exp(8 - 10 * faint / 255)), abs=1e-4)


@pytest.mark.parametrize(
    ("output", "error", "message"),
    [
        (SCENE * np.nan, DeviceError, "NaN"),
        (graphs.with_rows([(BOX, {0: 0.9, 1: 37.0})]), ModelError, "could be v8-pose.*--family"),
        (graphs.with_rows([((0.1, 0.1, 0.5, 0.5), {0: 0.9})]), ModelError, "not decoded"),
        (np.zeros((1, 84, 3)), ModelError, r"\[1, 84, 3\]; expected \[batch, 4 \+ classes, 84\]"),
    ],
)
def test_invalid_output_is_an_error_and_not_an_empty_result(output, error, message):
    with pytest.raises(error, match=message):
        detect(output)
