"""The WebGPU plug-in on whichever Vulkan driver VK_DRIVER_FILES names, usually lavapipe."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest

from tests.support import graphs, scenes
from tests.support.checks import assert_same, rows
from tests.support.cli import start
from yolo_rocm import Detector
from yolo_rocm.engines.devices import open_engine
from yolo_rocm.engines.session import Graph
from yolo_rocm.errors import DeviceError

pytestmark = [
    pytest.mark.engines,
    pytest.mark.skipif(
        not find_spec("onnxruntime_ep_webgpu"), reason="onnxruntime-ep-webgpu is not installed"
    ),
]


@pytest.fixture
def driver():
    if not os.environ.get("VK_DRIVER_FILES"):
        pytest.skip("VK_DRIVER_FILES does not name a Vulkan driver")
    return os.environ["VK_DRIVER_FILES"]


@pytest.fixture
def lavapipe(driver):
    if "lvp" not in driver:
        pytest.skip("VK_DRIVER_FILES does not name lavapipe")


@pytest.mark.parametrize(
    ("name", "precision", "options"),
    [
        ("yolo11n-320", "fp32", {}),
        ("yolov8n", "fp32", {"aggregate_labels": True, "batch": 2}),
        ("yolov8n", "fp16", {"score_threshold": 0.5}),
        ("yunet", "fp32", {"imgsz": 320, "score_threshold": 0.7**2}),
    ],
    ids=str,
)
def test_real_weights_run_wholly_on_vulkan(driver, data, caplog, name, precision, options):
    caplog.set_level(logging.INFO, "yolo_rocm")
    model, photos = (
        data / f"models/{name}.onnx",
        [data / "photos/bus.jpg", data / "photos/zidane.jpg"],
    )
    tolerance = {"min_iou": 0.95, "score_within": 0.03} if precision == "fp16" else {}
    if precision == "fp16":  # At the bus's own shape two anchors tie, and rounding picks one.
        options = options | {"imgsz": "160x160", "full_decode": True}
    options = {"imgsz": 160} | options
    with (
        Detector(model, device="vulkan", precision=precision, **options) as ours,
        Detector(model, device="cpu", **options) as oracle,
    ):
        assert "tuned path) on vulkan" in repr(ours)
        for result, photo in zip(ours.stream(photos), photos, strict=True):
            assert_same(rows(result.detections), rows(oracle(photo)), **tolerance)
    assert "leaves some ops" not in caplog.text


def test_the_plain_path(driver, model, photo, detector):
    with Detector(model, device="vulkan", rewrite=False) as ours:
        assert_same(rows(ours(photo)), rows(detector(photo)))


def test_sessions_open_and_close_while_others_run(driver, model):
    def follow_a_square(worker):
        for _ in range(2):
            with Detector(model, device="vulkan") as detector:
                for frame in range(10 * (worker + 1)):
                    left = 32 * ((worker + frame) % 4)
                    box = [left, 0, left + 32, 32]
                    (found,) = detector(scenes.squares((box, (255, 0, 0)))).boxes
                    assert found.tolist() == pytest.approx(box, abs=0.1)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(follow_a_square, range(3)))


def test_a_model_whose_convolutions_would_run_on_the_cpu_is_refused(driver, data):
    graph = Graph(data / "models/yolov8n-int8.onnx", "", "images", (1, 3, 640, 640))
    with pytest.raises(DeviceError, match="ConvInteger to the CPU"):
        open_engine("vulkan", False).open(graph)


def test_a_light_op_on_the_cpu_is_reported(driver, caplog):
    caplog.set_level(logging.INFO, "yolo_rocm")
    model, builder = graphs.empty_model((1, 3, 3))
    builder.op("Det", builder.op("Relu", "images"), name="output0")
    graph = Graph(graphs.save(model, "det.onnx"), "", "images", (1, 3, 3))
    open_engine("vulkan", False).open(graph).close()
    assert "leaves some ops to the CPU: Det." in caplog.text


def test_software_is_used_only_when_asked_for_and_says_so(lavapipe, caplog):
    with pytest.raises(DeviceError, match="no GPU, only llvmpipe"):
        open_engine("vulkan", False, automatic=True)
    assert not caplog.records
    engine = open_engine("vulkan", False)
    assert not engine.is_gpu
    assert engine.default_precision == "fp32"
    assert "in software on the CPU: llvmpipe" in engine.description
    assert [record.levelname for record in caplog.records] == ["WARNING"]


def test_no_adapter_is_an_error_not_a_run_on_the_cpu(driver, model, photo):
    no_driver = os.environ | {"VK_DRIVER_FILES": os.devnull}
    process = start("detect", photo, "--model", model, "--device", "vulkan", env=no_driver)
    output, errors = process.communicate()
    assert (process.returncode, output) == (1, "")
    assert "Vulkan finds no adapter" in errors
    assert "mesa-vulkan-drivers" in errors
