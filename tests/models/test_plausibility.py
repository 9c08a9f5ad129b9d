"""A model whose file does not say how to run it is run right, or refused with advice that works."""

import cv2
import numpy as np
import onnx
import pytest
from onnxruntime.quantization import CalibrationDataReader, quantize_static

from tests.support import graphs, variants
from tests.support.checks import assert_same, reference
from tests.support.cli import detections, error_of, run
from yolo_rocm.models.graph.builder import floats, ints

LOOSELY = {"min_iou": 0.7, "score_within": 0.3}


@pytest.fixture
def bus(data):
    return data / "photos/bus.jpg"


def quantised(source, photo, **settings):
    pixels = cv2.dnn.blobFromImage(cv2.imread(str(photo)), 1 / 255, (320, 320), swapRB=True)
    feeds = iter([{"images": pixels}])

    class Reader(CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    quantize_static(onnx.load(source), "quantised.onnx", Reader(), **settings)
    return "quantised.onnx"


def test_scores_quantised_with_the_boxes_are_refused_and_the_advice_works(data, bus):
    source = data / "models/yolo11n-320.onnx"
    error = error_of("detect", bus, "--model", quantised(source, bus))
    assert "they were quantised together with its boxes" in error
    assert "op_types_to_quantize=['Conv']" in error
    found = detections(bus, "--model", quantised(source, bus, op_types_to_quantize=["Conv"]))
    assert [row["label"] for row in found].count("person") >= 3


def test_scores_that_are_lost_before_the_graph_s_end_are_refused(data, bus):
    model = onnx.load(quantised(data / "models/yolo11n-320.onnx", bus))
    path = graphs.save(variants.as_fractions(model, (320, 320), 80), "fractions.onnx")
    assert "quantised together with its boxes" in error_of("detect", bus, "--model", path)


def test_a_published_model_whose_scores_are_all_zero_is_refused(data, bus):
    error = error_of("detect", bus, "--model", data / "third-party/road-int8.onnx")
    assert "scores cannot be above zero" in error


def test_a_model_that_finds_nothing_in_the_sample_picture_is_not_refused(yolov8n, bus):
    toaster = variants.with_classes(onnx.load(yolov8n), [70])
    assert detections(bus, "--model", graphs.save(toaster, "toaster.onnx")) == []


def test_early_yolox_gets_imagenet_pixels(data, bus):
    result = run("detect", bus, "--model", data / "third-party/yolox-nano-2021.onnx")
    assert "ImageNet's mean and std" in result.stderr
    found = detections(bus, "--model", data / "third-party/yolox-nano-2021.onnx")
    expected = reference(data, "ultralytics")["yolov8n"]["photos/bus.jpg"]
    assert_same(found, [row for row in expected if row["score"] > 0.5], **LOOSELY)


def test_later_yolox_keeps_its_raw_pixels(data, bus):
    assert "Going by" not in run("detect", bus, "--model", data / "models/yolox-nano.onnx").stderr


@pytest.mark.parametrize(
    ("front", "decision"),
    [
        (lambda op, x: op("Div", x, floats(255)), "RGB pixels from 0 to 255"),
        (lambda op, x: op("Gather", x, ints(2, 1, 0), axis=1), "takes BGR."),
        (
            lambda op, x: op("Mul", op("Gather", x, ints(2, 1, 0), axis=1), floats(1 / 255)),
            "BGR pixels from 0 to 255",
        ),
    ],
)
def test_preprocessing_inside_the_graph_is_not_done_twice(data, bus, front, decision):
    source = data / "models/yolo11n-320.onnx"
    model = graphs.save(variants.with_front(onnx.load(source), front), "inside.onnx")
    assert decision in run("detect", bus, "--model", model).stderr
    assert_same(detections(bus, "--model", model), detections(bus, "--model", source))


def test_an_unknown_channel_order_is_asked_for(data, bus):
    source = data / "models/yolo11n-320.onnx"
    model = onnx.load(source)
    name = next(node for node in model.graph.node if node.op_type == "Conv").input[1]
    weights = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    weights.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weights) / 255, name))
    path = graphs.save(model, "folded.onnx")
    assert "--channel-order rgb or bgr" in error_of("detect", bus, "--model", path)
    found = detections(bus, "--model", path, "--channel-order", "rgb")
    assert_same(found, detections(bus, "--model", source))


def test_an_unknown_scale_is_asked_for(data, bus):
    source = data / "models/yolox-nano.onnx"
    model = variants.with_front(onnx.load(source), lambda op, x: op("Mul", x, floats(255)))
    path = graphs.save(model, "unit.onnx")
    assert "--mean, --std and --channel-order" in error_of("detect", bus, "--model", path)
    found = detections(bus, "--model", path, "--mean", 0, "--std", 1, "--channel-order", "bgr")
    assert_same(found, detections(bus, "--model", source))


def test_a_layout_is_judged_on_more_rows_than_the_built_in_threshold_leaves(data, bus):
    to_centres = np.eye(6)
    to_centres[:4, :4] = [[0.5, 0, -1, 0], [0, 0.5, 0, -1], [0.5, 0, 1, 0], [0, 0.5, 0, 1]]
    model = onnx.load(data / "models/yolov8n-nms-320.onnx")
    model = variants.with_tail(model, lambda op, rows: [op("MatMul", rows, floats(to_centres))])
    error = error_of("detect", bus, "--model", graphs.save(model, "centres.onnx"))
    assert "cannot be read: its boxes end before they start" in error


def test_a_family_that_the_values_do_not_fit_is_refused(yolov8n, bus):
    path = graphs.save(variants.transposed(onnx.load(yolov8n)), "transposed.onnx")
    error = error_of("detect", bus, "--model", path, "--family", "rtdetr")
    assert "does not fit the family rtdetr" in error
    assert "It looks like v8" in error


@pytest.mark.parametrize("flags", [[], ["--family", "dfine"], ["--family", "nas-raw"]])
def test_an_unsupported_layout_is_sent_to_no_family(data, bus, flags):
    path = data / "third-party/ultraface-rfb-320.onnx"
    error = error_of("detect", bus, "--model", path, *flags)
    assert "[1, 4420, 2] and [1, 4420, 4]" in error
    assert "not supported" in error
    assert "--family" not in error
