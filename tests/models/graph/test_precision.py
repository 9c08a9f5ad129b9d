from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from tests.support import graphs, scenes
from tests.support.checks import assert_same
from tests.support.cli import detections, error_of
from tests.support.int8 import use_scope
from yolo_rocm.models.graph.builder import producers
from yolo_rocm.models.graph.inspect import examine
from yolo_rocm.models.graph.rewrite import Recipe, rewrite
from yolo_rocm.system.cache import state_folder

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")
INT8 = ("--precision", "int8", "--calibrate")


def samples(folder, level):
    scenes.save(scenes.squares((scenes.RED_BOX, (level, 0, 0))), f"{folder}/a.png")
    return folder


@pytest.mark.parametrize("scope", ["backbone", "convolutions"])
def test_int8_takes_its_ranges_from_the_images(photo, scope, monkeypatch):
    use_scope(monkeypatch, scope)
    assert_same(
        detections(photo, *INT8, samples("bright", 255)), detections(photo), score_within=0.01
    )
    clipped = detections(photo, *INT8, samples("dim", 204))[0]
    assert clipped["score"] == pytest.approx(0.5, abs=0.01)  # sigmoid(10 x 204 / 255 - 8)
    samples("dim", 255)
    assert detections(photo, *INT8, "dim")[0]["score"] == pytest.approx(graphs.FULL_SCORE, abs=0.01)


def test_int8_leaves_the_head_and_the_decoding_in_fp32(data, monkeypatch):
    monkeypatch.setenv("YOLO_ROCM_CACHE", "own")  # The shared one has other quantised graphs.
    model, photo = data / "models/yolo11n-320.onnx", data / "photos/bus.jpg"
    arguments = (photo, "--model", model, "--score-threshold", 0.5)
    found = detections(*arguments, *INT8, data / "photos")
    assert_same(found, detections(*arguments), min_iou=0.85, score_within=0.15)

    graph = onnx.load(max(state_folder().glob("*/*/graph.onnx"), key=is_quantised)).graph
    head = examine(model).head.tensors
    dequantised = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    quantised = {
        node.output[0]
        for node in graph.node
        if node.op_type == "Conv" and node.input[1] in dequantised
    }
    assert len(quantised) > 60
    assert not quantised & {*head["box"], *head["class"]}


def is_quantised(path):
    return b"QuantizeLinear" in path.read_bytes()


def test_bf16_converts_the_network_and_not_the_decoding(model):
    graph = rewrite(onnx.load(model), examine(model), Recipe(graphs.SIZE, half="bf16")).graph
    types = {item.name: item.data_type for item in graph.initializer}
    weights = {types[node.input[1]] for node in graph.node if node.op_type == "Conv"}
    assert weights == {TensorProto.BFLOAT16}
    softmax = next(node for node in graph.node if node.op_type == "Softmax")
    assert producers(graph)[softmax.input[0]].attribute[0].i == TensorProto.FLOAT


@pytest.mark.parametrize(
    ("flags", "message", "status"),
    [
        (["--precision", "int8"], "Add --calibrate", 2),
        (["--calibrate", "good"], "only for int8", 2),
        ([*INT8, "missing"], "is not a folder", 1),
        ([*INT8, "empty"], "holds no images", 1),
        ([*INT8, "broken"], "bad.jpg", 1),
        ([*INT8, "good", "--no-rewrite"], "needs the tuned path", 1),
        (["--precision", "bf16"], "cannot run bf16", 1),
    ],
)
def test_what_cannot_work_is_refused(photo, flags, message, status):
    Path("empty").mkdir()
    Path(samples("broken", 255), "bad.jpg").write_bytes(np.zeros(9).tobytes())
    samples("good", 255)
    assert message in error_of("detect", photo, *flags, status=status)
