from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from PIL import Image

import yolo_rocm
from tests.support import scenes
from tests.support.checks import as_exported, assert_same, reference, rows
from yolo_rocm import Detector, InputError, YoloRocmError


def test_the_public_surface():
    assert yolo_rocm.__all__ == [
        *("Analytics", "BatchDetector", "Detections", "Detector", "Event", "Frame", "InputError"),
        *("Result", "Tracker", "YoloRocmError", "draw"),
    ]


def test_every_kind_of_image_gives_the_same_detections(detector, photo):
    array = cv2.imread(str(photo))
    strided = np.asfortranarray(array[..., ::-1])[..., ::-1]
    for image in (photo, str(photo), photo.read_bytes(), array, strided, Image.open(photo)):
        found = detector(image)
        assert found.labels.tolist() == ["red", "blue"]
        assert np.allclose(found.boxes, [scenes.RED_BOX, scenes.BLUE_BOX], atol=1e-3)


def test_a_portrait_image_maps_back_exactly(detector):
    box = [0, 96, 96, 192]  # A third of the size and 32 px from the left, it fills one cell.
    image = scenes.squares((box, (0, 255, 0)), size=(288, 192))
    assert np.allclose(detector(image).boxes, [box], atol=1e-2)


def test_detections_can_be_indexed(detector, photo):
    found = detector(photo)
    assert (
        found[found.scores < 0.8].labels.tolist()
        == found[1].labels.tolist()
        == found[-1:].labels.tolist()
        == ["blue"]
    )
    assert [one.labels.tolist() for one in found] == [["red"], ["blue"]]
    empty = detector(scenes.squares())
    assert (len(empty), empty.boxes.shape, empty.labels.tolist()) == (0, (0, 4), [])


def test_threads_can_share_a_detector(detector):
    images = [scenes.two_squares(), scenes.squares()] * 50
    with ThreadPoolExecutor(4) as pool:
        assert [len(found) for found in pool.map(detector, images)] == [2, 0] * 50


def test_it_outlives_a_bad_input_but_not_close(detector, photo):
    with pytest.raises(InputError):
        detector(b"not an image")
    assert len(detector(photo)) == 2
    detector.close()
    with pytest.raises(YoloRocmError, match="closed"):
        detector(photo)


@pytest.mark.parametrize(
    ("name", "recorded_as"),
    [("yolov8n", "yolov8n"), ("yolov8n-dynamic", "yolov8n"), ("yolov8n-int8", "yolov8n-int8")],
)
def test_it_matches_ultralytics(data, name, recorded_as):
    settings = {"device": "cpu", "nms_threshold": 0.45, **as_exported(name)}
    with Detector(data / f"models/{name}.onnx", **settings) as detector:
        for photo, expected in reference(data, "ultralytics")[recorded_as].items():
            assert_same(rows(detector(data / photo)), expected, min_iou=0.93, score_within=0.04)


def test_an_earlier_picture_does_not_stay_in_the_padding(detector):
    detector(np.full((96, 128, 3), 255, np.uint8))
    assert len(detector(np.zeros((32, 128, 3), np.uint8))) == 0
    assert len(detector(np.zeros((32, 128, 3), np.uint8))) == 0
    with detector.predictor() as predictor:
        assert predictor.session.input.max() == 114
