"""Every family with real weights gives on MIGraphX what it gives on ONNX Runtime."""

import pytest

from tests.support import graphs, scenes, variants
from tests.support.checks import assert_alike
from tests.support.cli import detections, error_of, run
from yolo_rocm import Detector

MODELS = [
    "yolov8n-dynamic",
    "yolov8n-nms-320",
    "yolo11n-320",
    "yolo26n-end2end",
    "yolov8n-seg-320",
    "yolo11n-pose",
    "yolox-nano",
]
CASES = [(name, precision) for name in MODELS for precision in ("fp32", "fp16")]
# ref truncates to fp16 where a GPU rounds. One input pixel is 13 of the photo's.
TOLERANCES = {
    "fp32": {"pixels": 0.5},
    "fp16": {"pixels": 13, "score_within": 0.04, "area_share": 0.1},
}


@pytest.mark.parametrize(("name", "precision"), [*CASES, ("yolov5n-fp16", "fp16")])
def test_real_weights(data, unemulated_device, name, precision):
    size = "96x160" if "pose" in name else "64x96"  # The least at which it finds anyone.

    def best(**settings):
        model = data / f"models/{name}.onnx"
        with Detector(model, imgsz=size, score_threshold=0.05, **settings) as detector:
            assert "tuned path" in repr(detector)
            return detector(data / "photos/zidane.jpg")

    expected, found = best(device="cpu"), best(device=unemulated_device, precision=precision)
    assert expected.labels[0] == "person"
    assert_alike(found, expected[:1], among_others=True, **TOLERANCES[precision])
    if precision == "fp32":
        assert_alike(found, expected, **TOLERANCES[precision])


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_an_oriented_head(device, precision):
    path = graphs.save(graphs.oriented_square_finder(direct_angle=False), "model.onnx")
    image = scenes.squares(([32, 0, 64, 32], (255, 0, 0)), size=(64, 64))
    with (
        Detector(path, device="cpu") as cpu,
        Detector(path, device=device, precision=precision) as ours,
    ):
        assert_alike(ours(image), cpu(image), pixels=0.2, score_within=0.01)


@pytest.mark.parametrize("rewrite", [True, False])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_an_adapted_model(device, precision, rewrite):
    model = variants.as_corners(variants.grey(graphs.square_finder(classes=1, names=["a"])), 1)
    model = variants.transposed(variants.as_fractions(model, graphs.SIZE, 1))
    path = graphs.save(variants.with_auxiliary_head(model), "model.onnx")
    image = scenes.squares((scenes.RED_BOX, (255, 240, 40)))
    with (
        Detector(path, device="cpu") as cpu,
        Detector(path, device=device, precision=precision, rewrite=rewrite) as ours,
    ):
        assert_alike(ours(image), cpu(image), pixels=0.3, score_within=0.01)


def test_nms_is_never_left_to_migraphx(data, device):
    arguments = (data / "photos/bus.jpg", "--model", data / "models/yolov8n-nms-320.onnx")
    assert "NMS built in" in error_of("detect", *arguments, "--device", device, "--no-rewrite")


def test_a_mxr_keeps_its_normalisation(model, photo, device):
    run("compile", model, "--device", device, "--channel-order", "bgr", "--output", "a.mxr")
    arguments = (photo, "--model", "a.mxr", "--device", device)
    for repeated in ((), ("--channel-order", "bgr", "--family", "v8")):
        assert detections(*arguments, *repeated)[0]["label"] == "blue"
    for flags in (("--channel-order", "rgb"), ("--mean", "0.5"), ("--family", "v5")):
        assert "cannot apply" in error_of("detect", *arguments, *flags)


def test_an_image_that_gives_nan_fails_alone(photo, device):
    path = graphs.save(graphs.nan_on_white(graphs.square_finder()), "model.onnx")
    white = scenes.squares(([0, 0, 128, 96], (255, 255, 255)))
    with Detector(path, device="cpu") as cpu, Detector(path, device=device) as ours:
        first, odd, last = ours.stream([photo, white, photo])
        assert "NaN" in odd.error.message
        for result in (first, last):
            assert_alike(result.detections, cpu(photo), pixels=0.3, score_within=0.01)
