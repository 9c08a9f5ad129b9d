import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.support.checks import assert_same, rows
from tests.support.cli import run
from yolo_rocm import Detector

pytestmark = pytest.mark.engines


@pytest.fixture(autouse=True)
def installed():
    if not find_spec("openvino"):
        pytest.skip("openvino is not installed")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("yolov8n", {"aggregate_labels": True}),
        ("yolov8n-dynamic", {"rewrite": False}),
        ("yolo11n-320", {"batch": 2}),
    ],
)
@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", (0.999, 1e-3)), (None, (0.95, 0.03))]
)
def test_it_gives_onnx_runtimes_detections(data, name, settings, precision, tolerance):
    model, photos = data / f"models/{name}.onnx", [data / "photos/zidane.jpg"] * 4
    settings = {**settings, "score_threshold": 0.5}
    with Detector(model, device="cpu", **settings) as reference:
        expected = rows(reference(photos[0]))
    with Detector(model, device="openvino", precision=precision, **settings) as detector:
        for result in detector.stream(photos):
            assert_same(rows(result.detections), expected, *tolerance)


def test_auto_takes_it_for_a_folder_and_not_for_one_photo(model, photo, monkeypatch):
    monkeypatch.setattr("yolo_rocm.models.load.automatic_candidates", list)
    options = ("--model", model, "--device", "auto", "--no-output")
    assert "on openvino" in run("detect", ".", *options).stderr
    assert "on cpu" in run("detect", photo, *options).stderr


def test_its_telemetry_is_never_loaded(model, photo):
    assert find_spec("openvino_telemetry")
    script = (
        f"import sys, yolo_rocm; yolo_rocm.Detector('{model}', device='openvino')('{photo}');"
        "print([name for name in sys.modules if name.startswith('openvino_telemetry')])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
