"""Whole models on PyTorch give ONNX Runtime's detections."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from onnx import TensorProto

from tests.support import graphs, scenes
from tests.support.checks import assert_alike, assert_same, rows
from tests.support.cli import error_of
from yolo_rocm import Detector
from yolo_rocm.engines.devices import open_engine
from yolo_rocm.errors import DeviceError
from yolo_rocm.models.onnx_file import OnnxFile
from yolo_rocm.models.spec import ModelSpec

pytestmark = pytest.mark.engines

TOLERANCE = {"fp32": {}, "fp16": {"min_iou": 0.97, "score_within": 0.02}}


def assert_matches_the_cpu(model, images, device, precision="fp32", **options):
    with (
        Detector(model, device=device, precision=precision, **options) as ours,
        Detector(model, device="cpu", **options) as oracle,
    ):
        assert "on torch" in repr(ours)
        assert ("tuned" if options.get("rewrite", True) else "plain") in repr(ours)
        for result, image in zip(ours.stream(images), images, strict=True):
            expected = oracle(image)
            assert_same(rows(result.detections), rows(expected), **TOLERANCE[precision])
            if expected.masks is not None or expected.keypoints is not None:
                assert_alike(result.detections, expected)


@pytest.fixture
def photos(data):
    return [data / "photos/bus.jpg", data / "photos/zidane.jpg"]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("yolov8n", {}),
        ("yolov8n", {"rewrite": False}),
        ("yolov8n", {"aggregate_labels": True, "batch": 2, "imgsz": "256x320"}),
        ("yolov8n", {"precision": "fp16", "imgsz": 320, "score_threshold": 0.6}),
        ("yolov8n-dynamic", {"imgsz": 320, "batch": 3}),
        ("yolov8n-dynamic", {"imgsz": "256x320", "batch": 2, "rewrite": False}),
        ("yolo11n-320", {"batch": 2}),
        ("yolo11n-320", {"rewrite": False}),
        ("yolo11n-320", {"rewrite": False, "precision": "fp16", "score_threshold": 0.6}),
        ("yolo26n-end2end", {"rewrite": False}),
        ("yolo26n-end2end", {"imgsz": 320}),
        ("yolov5n-fp16", {"rewrite": False, "precision": "fp16", "score_threshold": 0.6}),
        ("yolox-nano", {"rewrite": False}),
        ("yolox-nano", {}),
        ("yolov8n-seg-320", {"rewrite": False}),
        ("yolov8n-seg-320", {}),
        ("yolo11n-pose", {"rewrite": False}),
        ("yolo11n-pose", {"imgsz": 320}),
        ("yolov8n-nms-320", {}),
        ("yunet", {}),
    ],
    ids=str,
)
def test_real_weights(data, photos, device, name, options):
    assert_matches_the_cpu(data / f"models/{name}.onnx", photos, device, **options)


@pytest.mark.parametrize("rewrite", [True, False])
def test_detr(device, detr, photos, rewrite):
    assert_matches_the_cpu(detr, photos, device, imgsz=320, batch=2, rewrite=rewrite)


@pytest.mark.parametrize("rewrite", [True, False])
@pytest.mark.parametrize("twist", [None, "no first conv", "detects through a resize"])
def test_small_graphs(device, photo, twist, rewrite):
    model = graphs.save(graphs.square_finder(twist=twist), "twisted.onnx")
    assert_matches_the_cpu(model, [photo], device, rewrite=rewrite)


@pytest.mark.parametrize("element", [TensorProto.UINT8, TensorProto.FLOAT16])
def test_other_input_types_and_strided_outputs(device, photo, element):
    model = graphs.with_interface(
        graphs.square_finder(), element, channels_last=True, transposed_output=True
    )
    assert_matches_the_cpu(graphs.save(model, "outer.onnx"), [photo], device, rewrite=False)


@pytest.mark.parametrize("conserve_cpu", [False, True])
def test_sessions_open_and_close_while_others_run(device, model, conserve_cpu):
    def follow_a_square(worker):
        for _ in range(3):
            with Detector(model, device=device, conserve_cpu=conserve_cpu) as detector:
                for frame in range(10 * (worker + 1)):
                    left = 32 * ((worker + frame) % 4)
                    box = [left, 0, left + 32, 32]
                    (found,) = detector(scenes.squares((box, (255, 0, 0)))).boxes
                    assert found.tolist() == pytest.approx(box, abs=0.1)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(follow_a_square, range(3)))


def test_a_quantised_model_is_refused_by_its_ops(data, device, photos):
    error = error_of(
        "detect", photos[0], "--device", device, "--model", data / "models/yolov8n-int8.onnx"
    )
    assert "ConvInteger, DynamicQuantizeLinear" in error


def test_the_cpu_build_says_that_it_uses_no_gpu(cpu_build, model, caplog):
    with Detector(model, device="torch") as detector:
        assert "fp32" in repr(detector)
        assert "on the CPU" in repr(detector)
    assert any(r.levelname == "WARNING" and "CPU-only" in r.message for r in caplog.records)


@pytest.mark.parametrize(("name", "automatic"), [("torch:0", False), ("torch", True)])
def test_the_cpu_build_does_not_pass_for_a_gpu(cpu_build, name, automatic):
    with pytest.raises(DeviceError, match=r"CPU-only build.*Install its ROCm or CUDA build"):
        open_engine(name, False, automatic)


@pytest.mark.gpu
def test_a_gpu_is_named_and_runs_in_fp16(torch, gpu, model):
    with Detector(model, device="torch") as detector:
        for part in (
            "fp16",
            torch.cuda.get_device_name(0),
            "ROCm" if torch.version.hip else "CUDA",
        ):
            assert part in repr(detector)
    with pytest.raises(DeviceError, match="numbered from torch:0"):
        open_engine(f"torch:{torch.cuda.device_count()}", False)


@pytest.mark.gpu
def test_a_gpu_build_with_its_gpu_hidden_is_an_error(gpu, model, photo):
    hidden = {"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1"}
    command = [sys.executable, "-m", "yolo_rocm", "detect", photo, "--model", model]
    done = subprocess.run(
        [*command, "--device", "torch"], env=os.environ | hidden, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "no usable GPU at torch:0" in done.stderr


@pytest.mark.gpu
def test_a_run_on_a_gpu_allocates_nothing(torch, gpu, model, photo):
    """So it is a replay, not the steps again."""
    with Detector(model, device="torch") as detector:
        with detector.predictor() as predictor:
            if (graph := predictor.session.hip_graph) and not graph.is_used:
                pytest.skip(f"a graph is {graph}")
        detector(photo)
        before = torch.cuda.memory_stats(0)["allocation.all.allocated"]
        assert len(detector(photo)) == 2
        assert torch.cuda.memory_stats(0)["allocation.all.allocated"] == before


@pytest.mark.parametrize("tuned", [True, False])
def test_a_run_needs_nothing_from_the_host(torch, data, tuned):
    """As a capture demands. Meta tensors have no values to read, and do not mix with the CPU's."""
    from yolo_rocm.engines.torch.program import Program

    file = OnnxFile(data / "models/yolov8n-dynamic.onnx")
    with file.graph(ModelSpec(file.info.family_name, (64, 96), "fp16", tuned), 2, None) as graph:
        program = Program(graph, torch.device("meta"))
    output, *_ = program(torch.empty(graph.input_shape, dtype=program.input_dtype, device="meta"))
    assert output.shape == (2, 6 if tuned else 84, 126)
    arguments = [argument for step in program.steps for argument in step.arguments]
    assert {a.device.type for a in arguments if isinstance(a, torch.Tensor)} == {"meta"}
