import json
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support import graphs, scenes
from tests.support.cli import error_of, records, run
from tests.support.int8 import use_scope
from yolo_rocm import Detector
from yolo_rocm.engines.onnxruntime import import_runtime, open_on_cpu, session_options
from yolo_rocm.engines.session import Engine
from yolo_rocm.errors import ModelError
from yolo_rocm.models.calibration import int8_scope
from yolo_rocm.models.graph.builder import constant_value, copy_of, cut_at, floats, producers
from yolo_rocm.models.graph.quantise import activations, backbone_nodes, quantise_backbone
from yolo_rocm.models.spec import Plan
from yolo_rocm.settings.model import ModelSettings

SHAPE = (1, 8, 16, 16)
PIXELS = floats(np.random.default_rng(0).uniform(0, 1, SHAPE))


def network(block):
    """Two stem convolutions, one that `block` follows, and a last one that changes nothing."""
    model, builder = graphs.empty_model(SHAPE)
    random, op = np.random.default_rng(1), builder.op

    def convolve(x, inputs=8, group=1, gain=1.0):
        weights = floats(random.normal(0, gain / np.sqrt(inputs), (8, inputs // group, 1, 1)))
        return op("Conv", x, weights, floats(random.normal(0, 0.5, 8)), group=group)

    features = block(op, convolve, convolve(convolve(convolve("images"))))
    cut_at(model.graph, [op("Conv", features, floats(np.eye(8)[:, :, None, None]))])
    return model


def outputs_of(model):
    session = open_on_cpu(model.SerializeToString(), SHAPE)
    session.input[...] = PIXELS
    return session.run()


def quantised(original, fuses_activations=False):
    model, probed = copy_of(original), copy_of(original)
    nodes = backbone_nodes(model.graph, [])
    names = sorted({name for node in nodes for name in (*activations(node), *node.output)})
    cut_at(probed.graph, names)
    seen = dict(zip(names, outputs_of(probed), strict=True))
    ranges = {name: (float(value.min()), float(value.max())) for name, value in seen.items()}
    means = {name: value.mean(axis=(0, 2, 3)) for name, value in seen.items()}
    quantise_backbone(model, nodes, ranges, means, fuses_activations=fuses_activations)
    return model


def silu(op, x):
    return op("Mul", x, op("Sigmoid", x))


BLOCKS = {
    "silu": lambda op, conv, x: silu(op, conv(x)),
    "silu with a shortcut": lambda op, conv, x: op("Add", silu(op, y := conv(x, gain=8)), y),
    "relu": lambda op, conv, x: op("Relu", conv(x)),
    "leaky relu": lambda op, conv, x: op("LeakyRelu", conv(x), alpha=0.1),
    "an unknown activation": lambda op, conv, x: conv(op("HardSwish", x)),
    "depthwise": lambda op, conv, x: conv(x, group=8),
    "grouped": lambda op, conv, x: conv(x, group=2),
    "a bias and no weights": lambda op, conv, x: conv(x, gain=0),
    "a constant": lambda op, conv, x: conv(op("Add", x, floats(3))),
    "a gate": lambda op, conv, x: op("Mul", x, op("Sigmoid", conv(op("GlobalAveragePool", x)))),
    "a concat with a float": lambda op, conv, x: conv(op("Concat", x, op("Neg", x), axis=1), 16),
    "pooling": lambda op, conv, x: conv(op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4)),
}  # fmt: skip


@pytest.mark.parametrize("fuses_activations", [False, True])
@pytest.mark.parametrize("block", BLOCKS)
def test_each_kind_of_block_keeps_its_values(block, fuses_activations):
    model = network(BLOCKS[block])
    (expected,), (found,) = outputs_of(model), outputs_of(quantised(model, fuses_activations))
    assert np.abs(found - expected).max() < 0.03 * np.ptp(expected)


def test_no_pair_of_products_can_overflow_16_bits():
    graph = quantised(network(BLOCKS["silu"])).graph
    sources = (producers(graph).get(n.input[1]) for n in graph.node if n.op_type == "Conv")
    weights = [constant_value(graph, node.input[0]).astype(int) for node in sources if node]
    assert len(weights) == 2
    assert 2 * 255 * max(np.abs(one).max() for one in weights) < 2**15


def test_onnx_runtime_stays_in_integers_from_the_stem_to_the_head(data):
    settings = {"precision": "int8", "calibrate": data / "photos", "imgsz": 96, "device": "cpu"}
    options = session_options(1)
    options.optimized_model_filepath = "fused.onnx"
    with (
        Detector(data / "models/yolov8n.onnx", **settings) as detector,
        detector.model.graph(Plan((96, 96), 1)) as graph,
    ):
        import_runtime().InferenceSession(graph.path, options)
    counts = Counter(node.op_type for node in onnx.load("fused.onnx").graph.node)
    assert counts["QLinearConv"] == counts["QLinearSigmoid"] == counts["QLinearMul"] == 55
    assert (counts["QuantizeLinear"], counts["DequantizeLinear"]) == (1, 6)


def test_the_check_catches_ranges_from_blank_images(data):
    scenes.save(np.zeros((96, 96, 3), np.uint8), "blank/a.png")
    model = ("--model", data / "models/yolov8n.onnx", "--imgsz", 160, "--precision", "int8")
    error = error_of("detect", data / "photos/bus.jpg", *model, "--calibrate", "blank")
    assert "--device cpu in int8 gives wrong results" in error


def test_a_gpu_keeps_its_own_quantisation():
    gpu, options = Engine("rocm:0", "rocm:0", ("int8",)), {"precision": "int8", "calibrate": Path()}
    assert int8_scope(ModelSettings(**options), gpu) == "convolutions"
    with pytest.raises(ModelError, match="cannot run the int8 of the earlier results"):
        int8_scope(ModelSettings(**options, int8_scope="backbone"), gpu)


@pytest.mark.parametrize(
    ("scope", "other"), [("convolutions", "backbone"), ("backbone", "convolutions")]
)
def test_a_resumed_run_keeps_its_quantisation(model, scope, other, monkeypatch):
    def add_photo(name):
        scenes.save(scenes.squares((scenes.RED_BOX, (222, 0, 0))), f"in/{name}.png")

    scenes.save(scenes.two_squares(), "samples/a.png")
    int8 = ("in", "--model", model, "--precision", "int8", "--calibrate", "samples")
    resume = ("detect", *int8, "--format", "jsonl", "--results", "found.jsonl", "--resume")
    add_photo("a")
    with monkeypatch.context() as patch:
        use_scope(patch, scope)
        run(*resume)
    stored = json.loads(Path("found.jsonl.resume/settings.json").read_text())["settings"]
    assert stored["quantise"] == {"backbone": "backbone", "convolutions": None}[scope]
    add_photo("b")
    run(*resume)
    found = list(map(json.loads, Path("found.jsonl").read_text().splitlines()))
    for one in (scope, other):
        with monkeypatch.context() as patch:
            use_scope(patch, one)
            assert (found == records(*int8)) == (one == scope)
