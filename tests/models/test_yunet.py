"""YuNet's real weights, against OpenCV's own code for them."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.support.cli import detections
from yolo_rocm import Detector
from yolo_rocm.models.fetch.catalogue import catalogue
from yolo_rocm.models.graph.builder import producers, read_onnx
from yolo_rocm.models.graph.rewrite import normalise_graph
from yolo_rocm.system.files import sha256

pytestmark = pytest.mark.usefixtures("yunet")


@pytest.mark.parametrize("rewrite", [True, False])
def test_opencv_finds_the_same_faces_and_landmarks(data, yunet, rewrite):
    image = cv2.resize(cv2.imread(data / "photos/bus.jpg"), (470, 640))  # Both pad it to 480.
    theirs = cv2.FaceDetectorYN.create(str(yunet), "", (470, 640), 0.5, 0.4).detect(image)[1]
    with Detector("yunet", imgsz=(640, 480), rewrite=rewrite) as detector:
        assert ("tuned" in repr(detector)) == rewrite
        found = detector(image)
    assert found.labels.tolist() == ["face", "face"]
    corners = np.hstack([theirs[:, :2], theirs[:, :2] + theirs[:, 2:4]])
    np.testing.assert_allclose(found.boxes, corners, atol=0.01)
    np.testing.assert_allclose(found.keypoints[..., :2].reshape(-1, 10), theirs[:, 4:14], atol=0.01)
    np.testing.assert_allclose(np.sqrt(found.scores), theirs[:, 14], atol=1e-4)


def test_the_default_threshold_suits_it(data):
    assert len(detections(data / "photos/bus.jpg", "--model", "yunet")) == 2


@pytest.mark.parametrize("flags", [[], ["--no-rewrite"]])
def test_fp16_passes_the_engines_check(data, flags):
    flags = "--model", "yunet", "--imgsz", 320, "--score-threshold", 0.8**2, *flags
    found = detections(data / "photos/zidane.jpg", *flags, "--precision", "fp16")
    assert [len(row["keypoints"]) for row in found] == [5, 5]


def test_as_a_second_model_it_finds_each_persons_face(data, yolov8n):
    with Detector(yolov8n, then="person=yunet") as detector:
        assert detector.second_models[0].model.spec.size == (256, 256)
        found = detector(data / "photos/bus.jpg")
    faces = found[(found.labels == "face") & (found.scores > 0.8**2)]
    expected = [[113, 416, 155, 470], [269, 422, 306, 473]]
    np.testing.assert_allclose(sorted(faces.boxes.tolist()), expected, atol=4)


def test_the_catalogue_pins_this_file():
    entry = catalogue()["yunet"]
    assert (entry.sha256, entry.task) == (sha256(Path("models/yunet.onnx")), "pose")


def test_each_resize_is_kept_apart_from_its_add(yunet):
    """MIGraphX aborts on the two together."""
    model = read_onnx(yunet)
    assert normalise_graph(model)
    made_by = producers(model.graph)
    adds = [node for node in model.graph.node if node.op_type == "Add"]
    assert [made_by[node.input[1]].op_type for node in adds] == ["MaxPool", "MaxPool"]
