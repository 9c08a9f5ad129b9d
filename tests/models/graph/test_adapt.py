"""Exports that differ from their family's standard form give the standard form's detections."""

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

from tests.support import graphs, scenes, variants
from tests.support.checks import assert_alike
from tests.support.cli import records, run
from yolo_rocm import Detector
from yolo_rocm.models.graph.builder import floats

SIZE = (640, 640)
VARIANTS = {
    "axes swapped": variants.transposed,
    "number 2 is used": variants.with_auxiliary_head,
    "as fractions": lambda model: variants.as_fractions(model, SIZE, 80),
    "as corners": lambda model: variants.as_corners(model, 80),
}


def detect(model, image, **settings):
    path = graphs.save(model, "variant.onnx") if isinstance(model, onnx.ModelProto) else model
    with Detector(path, device="cpu", **settings) as detector:
        return detector(image)


@pytest.fixture
def bus(data):
    return data / "photos/bus.jpg"


@pytest.mark.parametrize("finding", VARIANTS)
def test_a_variant_of_yolov8n_gives_its_detections_and_says_what_differs(
    yolov8n, bus, finding, caplog
):
    caplog.set_level("INFO")
    expected, variant = detect(yolov8n, bus), VARIANTS[finding](onnx.load(yolov8n))
    assert "This model" not in caplog.text
    assert_alike(detect(variant, bus), expected)
    assert finding in caplog.text
    assert "slower plain path" not in caplog.text


@pytest.mark.parametrize("settings", [{"family": "v8"}, {"rewrite": False}, {"batch": 2}], ids=str)
def test_variants_combine(settings):
    model = variants.as_corners(graphs.square_finder(), 3)
    model = variants.transposed(variants.as_fractions(model, graphs.SIZE, 3))
    found = detect(variants.with_auxiliary_head(model), scenes.two_squares(), **settings)
    assert found.labels.tolist() == ["red", "blue"]
    np.testing.assert_allclose(found.boxes, [scenes.RED_BOX, scenes.BLUE_BOX], atol=1e-3)


@pytest.mark.parametrize(("class_ids", "family"), [([0], None), ([0, 5], None), ([0, 5], "v8")])
def test_swapped_axes_are_not_taken_for_a_layout_with_objectness(yolov8n, bus, class_ids, family):
    expected = detect(yolov8n, bus, classes=class_ids, imgsz="640x640")
    model = variants.transposed(variants.with_classes(onnx.load(yolov8n), class_ids))
    found = detect(model, bus, family=family, imgsz="640x640")
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.05)
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)


@pytest.mark.parametrize("rewrite", [True, False])
def test_a_deepstream_export_gives_each_anchor_s_best_class(rewrite, caplog):
    model = variants.with_best_classes(graphs.square_finder(), 3)
    found = detect(model, scenes.two_squares(), rewrite=rewrite)
    assert found.labels.tolist() == ["red", "blue"]
    np.testing.assert_allclose(found.boxes, [scenes.RED_BOX, scenes.BLUE_BOX], atol=1e-3)
    assert "slower plain path" not in caplog.text


def test_swapped_axes_keep_objectness(data, bus):
    original = data / "models/yolov5n-fp16.onnx"
    model = variants.with_tail(onnx.load(original), lambda op, x: [op("Cast", x, to=1)])
    assert_alike(detect(variants.transposed(model), bus), detect(original, bus), 1.5, 0.005)


def test_keypoints_as_fractions_are_scaled_with_their_boxes(data, bus):
    original = data / "models/yolo11n-pose.onnx"
    size = onnxruntime.InferenceSession(original).get_inputs()[0].shape[2:]
    model = variants.as_fractions(onnx.load(original), size, classes=1, keypoints=17)
    assert_alike(detect(model, bus), detect(original, bus))


def test_mask_coefficients_are_not_taken_for_keypoints(data, bus):
    original = data / "models/yolov8n-seg-320.onnx"
    model = variants.as_fractions(onnx.load(original), (320, 320), classes=80 + 32)
    assert_alike(detect(model, bus), detect(original, bus))


def test_a_last_head_whose_boxes_cannot_be_right_is_passed_over():
    model = graphs.square_finder()
    model = variants.with_tail(model, lambda op, table: [table, op("Mul", table, floats(0.5))])
    found = detect(model, scenes.two_squares())
    np.testing.assert_allclose(found.boxes, [scenes.RED_BOX, scenes.BLUE_BOX], atol=1e-3)


def test_ranked_rows_as_fractions(data, bus):
    original = data / "models/yolo26n-end2end.onnx"
    height, width = onnxruntime.InferenceSession(original).get_inputs()[0].shape[2:]
    sides = floats([width, height, width, height, 1, 1])
    model = variants.with_tail(onnx.load(original), lambda op, rows: [op("Div", rows, sides)])
    assert_alike(detect(model, bus), detect(original, bus))


def test_a_tflite_export_gives_its_own_boxes_in_pixels(data, bus):
    path = data / "third-party/worker-int8.onnx"
    image = cv2.resize(cv2.imread(str(bus)), SIZE)
    session = onnxruntime.InferenceSession(path)
    (given,) = session.get_inputs()
    pixels = image[None, :, :, ::-1].astype(np.float32) / 255
    pixels = pixels if given.shape[3] == 3 else pixels.transpose(0, 3, 1, 2)
    table = session.run(None, {given.name: pixels})[0][0]
    best = table[4:].max(axis=0)
    centres, sizes = table[:2, best == best.max()] * 640, table[2:4, best == best.max()] * 640
    corners = np.vstack([centres - sizes / 2, centres + sizes / 2]).T.clip(0, 640)
    found = detect(path, image, score_threshold=float(best.max()) - 0.001)
    assert np.abs(corners - found.boxes[0]).max(axis=1).min() < 0.05


def test_a_grey_model_sees_the_picture_in_grey(yolov8n, bus):
    luma = cv2.cvtColor(cv2.imread(str(bus), cv2.IMREAD_GRAYSCALE), cv2.COLOR_GRAY2BGR)
    settings = {"score_threshold": 0.5, "imgsz": "640x640"}
    found = detect(variants.grey(onnx.load(yolov8n)), bus, **settings)
    assert found.labels.tolist().count("person") >= 3
    assert_alike(found, detect(yolov8n, luma, **settings), pixels=2, score_within=0.02)


def test_a_grey_model_runs_on_video(data, yolov8n):
    model = graphs.save(variants.grey(onnx.load(yolov8n)), "grey.onnx")
    frames = records(data / "video/Traffic.mp4", "--model", model, "--every", 150, "--imgsz", 320)
    assert any(row["label"] == "car" for frame in frames for row in frame["detections"])


@pytest.mark.parametrize("element", [TensorProto.FLOAT, TensorProto.UINT8])
@pytest.mark.parametrize("channels_last", [False, True])
def test_grey_weighs_each_colour_as_opencv_does(element, channels_last):
    model = variants.grey(graphs.square_finder(classes=1, names=["bright"]))
    model = graphs.with_interface(model, element, channels_last=channels_last)
    model.graph.input[0].type.tensor_type.shape.dim[3 if channels_last else 1].dim_value = 1
    image = scenes.squares((scenes.RED_BOX, (255, 240, 40)))
    luma = int(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY).max())
    found = detect(model, image)
    np.testing.assert_allclose(found.boxes, [scenes.RED_BOX], atol=1e-3)
    assert found.scores == pytest.approx([1 / (1 + np.exp(8 - 10 * luma / 255))], abs=0.004)


def test_rows_of_batch_class_score_and_corners(data):
    path, photo = data / "third-party/yolov9n-wholebody25-post.onnx", data / "photos/zidane.jpg"
    image = cv2.imread(str(photo))
    session = onnxruntime.InferenceSession(path)
    pixels = image.transpose(2, 0, 1)[None].astype(np.float32)
    (rows,) = session.run(None, {session.get_inputs()[0].name: pixels})
    rows = rows[np.argsort(-rows[:, 2])]
    found = detect(path, photo, labels=[str(number) for number in range(25)])
    assert len(found) == len(rows) == 28
    assert found.class_ids.tolist() == rows[:, 1].tolist()
    # The graph stretches any input to 480x640, and its boxes are in those pixels.
    scale, limits = [1280 / 640, 720 / 480] * 2, [1280, 720] * 2
    np.testing.assert_allclose(found.boxes, (rows[:, 3:] * scale).clip(0, limits), atol=0.1)


@pytest.mark.parametrize(
    ("name", "corners"),
    [
        ("batchno_classid_score_x1y1x2y2", [8, 16, 40, 56]),
        ("batchno_classid_score_y1x1y2x2", [16, 8, 56, 40]),
    ],
)
def test_the_output_s_name_gives_the_order_of_the_corners(name, corners):
    model = graphs.constant_outputs({name: [[0, 1, 0.72, *corners]]}, names=["cat", "dog"])
    found = detect(model, np.zeros((64, 64, 3), np.uint8))
    assert (found.labels, found.boxes.tolist()) == (["dog"], [[8, 16, 40, 56]])


def test_inspect_shows_what_is_adapted():
    model = variants.transposed(graphs.square_finder())
    helper.set_model_props(model, {})
    assert "axes swapped" in run("models", "inspect", graphs.save(model, "m.onnx")).stdout
