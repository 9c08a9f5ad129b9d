"""Every path with yolov8n's real weights, on AMD's own kernels, against the CPU."""

import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import cv2
import pytest

from tests.support import videos
from tests.support.checks import assert_alike
from tests.support.cli import detections, records
from tests.support.emulated import (
    FP16,
    FP32,
    LIMITS,
    Limits,
    assert_gpu_agrees,
    assert_same_records,
    on_gpu,
)
from tests.support.frames import frame_detector, nv12_frame
from tests.support.int8 import use_scope
from tests.support.serving import serving
from yolo_rocm import Detector
from yolo_rocm.models.graph.builder import replace_all

pytestmark = [pytest.mark.amd, pytest.mark.usefixtures("emulator")]
SIZE = ("--imgsz", "96x160")
IN_FP32 = ("--precision", "fp32")


@pytest.fixture
def zidane(data):
    return data / "photos/zidane.jpg"


@pytest.fixture
def small(yolov8n):
    return ("--model", yolov8n, *SIZE)


@pytest.fixture
def static_export(data):
    """The untouched graph at 96x160, with its shapes folded as a static export has them."""
    import onnx
    import onnxruntime

    model = onnx.load(data / "models/yolov8n-dynamic.onnx")
    image = onnx.helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, (1, 3, 96, 160))
    replace_all(model.graph.input, [image])
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = "static.onnx"
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return Path("static.onnx")


@pytest.mark.migraphx
def test_a_first_run_with_the_defaults(zidane, small, tmp_path):
    notices = assert_gpu_agrees(FP16, zidane, *small, YOLO_ROCM_CACHE=tmp_path / "empty").stderr
    assert all(text in notices for text in ("fp16, tuned path", "Compiling", "Checking"))


@pytest.mark.parametrize("precision", LIMITS)
@pytest.mark.parametrize("gfx", ["gfx1100", "gfx1030", "gfx1103", "gfx90a"])
def test_a_photo(zidane, small, gfx, precision):
    flags = ("--precision", precision)
    result = assert_gpu_agrees(LIMITS[precision], zidane, *small, gpu_flags=flags, EMU_GFX=gfx)
    assert f"{precision}, tuned path) on rocm:0 (Emulated GPU, {gfx}" in result.stderr


@pytest.mark.parametrize("gfx", ["gfx1100", "gfx1030", "gfx90a"])
def test_int8(data, zidane, small, gfx, monkeypatch):
    """Against the same graph on the CPU, which moves as much if its scales change by one bit."""
    Path("samples").mkdir()
    for image in sorted((data / "coco/images").iterdir())[:16]:
        shutil.copy(image, "samples")
    flags = ("--precision", "int8", "--calibrate", "samples")
    use_scope(monkeypatch, "convolutions")
    assert_gpu_agrees(Limits(pixels=20, score=0.1), zidane, *small, *flags, EMU_GFX=gfx)


@pytest.mark.parametrize("precision", LIMITS)
def test_the_plain_path(zidane, static_export, precision):
    arguments = (zidane, "--model", static_export, "--no-rewrite")
    result = assert_gpu_agrees(LIMITS[precision], *arguments, gpu_flags=("--precision", precision))
    assert "plain path" in result.stderr


def test_a_dynamic_export_on_the_plain_path(data, zidane):
    model = ("--model", data / "models/yolov8n-dynamic.onnx")
    assert_gpu_agrees(FP32, zidane, *model, *SIZE, "--no-rewrite", *IN_FP32)


@pytest.mark.parametrize("precision", LIMITS)
def test_a_yuv_video_in_a_full_batch_and_a_part_filled_one(zidane, small, precision):
    picture = cv2.imread(str(zidane))
    videos.save([picture[:, shift : shift + 1120].copy() for shift in range(0, 160, 15)], "a.mp4")
    flags = ("--precision", precision)
    result = assert_gpu_agrees(LIMITS[precision], "a.mp4", *small, gpu_flags=flags)
    assert "11 frames" in result.stderr


@pytest.mark.parametrize("precision", LIMITS)
def test_aggregated_labels(data, small, precision):
    arguments = (data / "photos/bus.jpg", data / "photos/zidane.jpg", *small, "--aggregate-labels")
    flags = ("--precision", precision)
    assert '"vehicle"' in assert_gpu_agrees(LIMITS[precision], *arguments, gpu_flags=flags).stdout


def test_tiles(zidane, small):
    cv2.imwrite("a.png", cv2.repeat(cv2.resize(cv2.imread(str(zidane)), (160, 96)), 1, 3))
    assert len(detections("a.png", *small, "--tile")) > len(detections("a.png", *small))
    assert_gpu_agrees(FP32, "a.png", *small, "--tile", *IN_FP32)


def test_a_mxr_from_compile(zidane, yolov8n, small):
    on_gpu("compile", yolov8n, *SIZE, "--device", "rocm", "--output", "ours.mxr")
    result = assert_gpu_agrees(FP16, zidane, *small, gpu_flags=("--model", "ours.mxr"))
    assert "unverified" not in result.stderr
    flags = ("--model", "ours.mxr", "--source", yolov8n, "--device", "rocm")
    assert "2 matched" in on_gpu("verify", zidane, *flags).stdout


@pytest.mark.parametrize(
    ("flags", "limits"),
    [
        ([], FP32),
        (["--enable-offload-copy"], FP32),
        (["--enable-offload-copy", "--fp16"], FP16._replace(pixels=4)),  # Its boxes are fp16 too.
    ],
    ids=["device buffers", "offload copy", "offload copy, fp16"],
)
def test_a_mxr_from_amds_driver(zidane, static_export, driver, flags, limits):
    mxr = driver(static_export, "rocm", "--optimize", *flags)
    arguments = (zidane, "--model", static_export)
    assert_gpu_agrees(limits, *arguments, gpu_flags=("--model", mxr))


def test_a_second_run_neither_compiles_nor_checks(zidane, small):
    on_gpu("detect", zidane, *small, "--device", "rocm")
    notices = assert_gpu_agrees(FP16, zidane, *small).stderr
    assert "Compiling" not in notices
    assert "Checking" not in notices


def test_two_gpus_with_two_sessions_each(zidane, small):
    Path("in").mkdir()
    picture = cv2.imread(str(zidane))
    for shift in range(0, 160, 16):
        cv2.imwrite(f"in/{shift:03}.png", picture[:, shift:])
    arguments, flags = ("in", *small, "--batch", 1, *IN_FP32), ("--device", "rocm:all")
    notices = assert_gpu_agrees(FP32, *arguments, gpu_flags=flags, EMU_GPUS=2).stderr
    assert all(f"on rocm:{index} (Emulated GPU" in notices for index in (0, 1))
    assert "Dropping" not in notices


def test_the_library_takes_a_bgr_array(zidane, yolov8n):
    def detect(**settings):
        with Detector(yolov8n, imgsz=(96, 160), precision="fp32", **settings) as detector:
            return detector(cv2.imread(str(zidane)))

    found, expected = detect(device="rocm"), detect(device="cpu")
    assert found.labels.tolist() == expected.labels.tolist() == ["person", "person"]
    assert found.boxes == pytest.approx(expected.boxes, abs=FP32.pixels)


@pytest.mark.parametrize("precision", LIMITS)
def test_verify(zidane, small, precision):
    flags = ("--device", "rocm", "--precision", precision, "--json")
    facts = json.loads(on_gpu("verify", zidane, *small, *flags).stdout)
    assert [facts[key] for key in ("passed", "matched", "missed", "extra")] == [True, 2, 0, 0]


def test_benchmark(small):
    flags = ("--device", "rocm", "--runs", 2, "--json")
    facts = json.loads(on_gpu("benchmark", *small, *flags).stdout)
    assert (facts["runs"], facts["path"], facts["precision"]) == (2, "tuned", "fp16")
    assert "Emulated GPU" in facts["device"]


def test_serve(zidane, small):
    on_gpu("detect", zidane, *small, "--device", "rocm")  # A compile outlasts the test's wait.
    with serving(*small, "--device", "rocm", "--batch", 1, "--deadline", 60) as server:
        answer = server.request("POST", "/v1/detect", zidane.read_bytes()).json()
        assert "Emulated GPU" in server.health()["models"][0]["device"]
    (expected,) = records(zidane, *small)
    assert_same_records([expected | {"detections": answer["detections"]}], [expected], FP16)


@pytest.mark.parametrize("precision", LIMITS)
def test_nv12_is_converted_on_the_gpu(yolov8n, zidane, precision):
    image = cv2.resize(cv2.imread(str(zidane)), (160, 90), interpolation=cv2.INTER_AREA)
    frames = [nv12_frame(image), nv12_frame(image[:, ::-1], "bt601", is_full_range=True)]
    with ExitStack() as stack:
        ours, theirs = (
            frame_detector(Detector(yolov8n, imgsz=(96, 160), **settings), stack, batch=2)(frames)
            for settings in ({"device": "rocm", "precision": precision}, {"device": "cpu"})
        )
    for found, expected in zip(ours, theirs, strict=True):
        assert_alike(found, expected, *LIMITS[precision][:2])


def test_photos_of_two_shapes_and_a_video(data, yolov8n, zidane):
    frame = cv2.resize(cv2.imread(str(zidane)), (640, 360))
    sources = zidane, data / "photos/bus.jpg", zidane, videos.save([frame] * 3, "clip.mp4")
    flags = "--model", yolov8n, "--imgsz", "160", "--batch", "2", *IN_FP32
    assert_gpu_agrees(FP32, *sources, *flags)
