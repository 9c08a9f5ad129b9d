import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from tests.support import graphs
from tests.support.checks import assert_same, rows
from tests.support.cli import detections, error_of, run
from tests.support.int8 import use_scope
from yolo_rocm import Detector
from yolo_rocm.engines import openvino
from yolo_rocm.engines.onnxruntime import open_on_cpu
from yolo_rocm.engines.session import Graph
from yolo_rocm.models.graph.builder import cut_at, floats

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
        ("yunet", {"imgsz": 416}),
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


@pytest.mark.parametrize("zero_point", [None, np.int8(0), np.int8(-100), np.uint8(20)], ids=repr)
@pytest.mark.parametrize("has_vnni", [True, False])
def test_a_quantised_concat_keeps_its_fractions(zero_point, has_vnni, monkeypatch):
    if not has_vnni:
        monkeypatch.setattr(openvino, "cpu_model", lambda: "flags : sse2 avx2")
    shape = (1, 16, 4, 4)
    network, builder = graphs.empty_model(shape)
    op, steps = builder.op, [floats(4 / 127), *([] if zero_point is None else [zero_point])]
    joined = op("Concat", "images", op("Neg", "images"), axis=1)
    joined = op("DequantizeLinear", op("QuantizeLinear", joined, *steps), *steps)
    weights = op("DequantizeLinear", np.eye(32, dtype=np.int8)[:, :, None, None], floats(1))
    cut_at(network.graph, [op("Conv", joined, weights)])
    graph = Graph(graphs.save(network, "concat.onnx"), "", "images", shape, "int8")
    ours, theirs = openvino.OpenVinoEngine().open(graph), open_on_cpu(graph.path, shape)
    ours.input[...] = theirs.input[...] = np.linspace(-3.9, 3.8, 256).reshape(shape)
    assert ours.run()[0] == pytest.approx(theirs.run()[0], abs=0.04)


def int8_arguments(data, name):
    model = ("--model", data / f"models/{name}.onnx", "--imgsz", 320, "--score-threshold", 0.5)
    int8 = ("--device", "openvino", "--precision", "int8", "--calibrate", data / "photos")
    return (data / "photos/zidane.jpg", *model), int8


@pytest.mark.parametrize("name", ["yolov8n", "yolo26n-end2end"])
def test_int8_gives_the_detections_of_fp32(data, name):
    exact, int8 = int8_arguments(data, name)
    expected = detections(*exact)
    assert len(expected) >= 2
    assert_same(detections(*exact, *int8), expected, min_iou=0.85, score_within=0.15)


@pytest.mark.parametrize("scope", ["backbone", "convolutions"])
def test_int8_does_not_overflow_without_vnni(data, scope, monkeypatch):
    exact, int8 = int8_arguments(data, "yolox-nano")
    program = (
        "import pytest, tests.support.int8, yolo_rocm.cli;"
        f"tests.support.int8.use_scope(pytest.MonkeyPatch(), {scope!r}); yolo_rocm.cli.run()"
    )
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")  # Read once, so this needs a new process.
    command = [sys.executable, "-c", program, "detect", *exact, *int8, "--format", "jsonl"]
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    output, notices = process.stdout, process.stderr
    assert process.returncode == 0, notices
    assert ("no VNNI" in notices) == (scope == "convolutions")  # The other keeps its int8 kernels.
    found = json.loads(output)["detections"]
    assert_same(found, detections(*exact), min_iou=0.8, score_within=0.2)


def test_the_check_catches_signed_activations(data, tmp_path, monkeypatch):
    monkeypatch.setenv("YOLO_ROCM_CACHE", str(tmp_path / "uncured"))
    monkeypatch.setattr(openvino, "_int8_sums_saturate", lambda: False)  # Keeps the int8 kernels.
    monkeypatch.setattr(openvino, "_make_activations_unsigned", lambda model: None)
    exact, int8 = int8_arguments(data, "yolov8n")
    use_scope(monkeypatch, "convolutions")
    assert "--device openvino in int8 gives wrong results" in error_of("detect", *exact, *int8)


def test_a_cached_verdict_needs_no_reference(model, photo):
    script = (
        f"import sys, yolo_rocm; yolo_rocm.Detector('{model}', device='openvino')('{photo}');"
        "print(sorted({'onnx', 'onnxruntime'} & set(sys.modules)))"
    )
    runs = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
    assert runs == ["['onnx', 'onnxruntime']\n", "[]\n"]


@pytest.mark.parametrize(
    ("cpu_flags", "flags", "device"),
    [
        ("avx2 avx512_bf16", [], "openvino"),
        ("avx2 avx512_bf16", ["--precision", "fp32"], "cpu"),
        ("avx2", [], "cpu"),
        ("avx2", ["--precision", "int8", "--calibrate", "."], "openvino"),
    ],
)
def test_auto_takes_it_where_it_is_faster_for_one_photo_as_for_a_folder(
    model, photo, monkeypatch, cpu_flags, flags, device
):
    monkeypatch.setattr("yolo_rocm.models.load.automatic_candidates", list)
    monkeypatch.setattr("yolo_rocm.models.load.cpu_model", lambda: cpu_flags)
    for source in (".", photo):
        options = ("--model", model, "--device", "auto", "--no-output", *flags)
        assert f"on {device}" in run("detect", source, *options).stderr


def test_its_telemetry_is_never_loaded(model, photo):
    assert find_spec("openvino_telemetry")
    script = (
        f"import sys, yolo_rocm; yolo_rocm.Detector('{model}', device='openvino')('{photo}');"
        "print([name for name in sys.modules if name.startswith('openvino_telemetry')])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
