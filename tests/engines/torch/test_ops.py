"""Single ops and small graphs, with ONNX Runtime as the oracle."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from tests.support import graphs
from yolo_rocm.engines.devices import open_engine
from yolo_rocm.engines.onnxruntime import open_on_cpu
from yolo_rocm.engines.session import Graph
from yolo_rocm.errors import DeviceError
from yolo_rocm.models.graph.builder import floats, ints

pytestmark = pytest.mark.engines

SHAPE = (2, 4, 5, 6)
X = "images"


def noise(*shape):
    return floats(np.random.default_rng(0).normal(size=shape))


def case(op_type, *inputs, opset=17, **attributes):
    return pytest.param(op_type, inputs, attributes, opset, id=op_type)


def saved(model):
    return Graph(graphs.save(model, "graph.onnx"), "", X, SHAPE)


def one_op(op_type, inputs, attributes, opset):
    model, builder = graphs.empty_model(SHAPE, opset)
    result = builder.op(op_type, *inputs, **attributes)
    builder.op("Cast", result, to=TensorProto.FLOAT, name="output0")
    return saved(model)


def assert_matches_onnx_runtime(graph, device):
    ours, theirs = open_engine(device, False).open(graph), open_on_cpu(graph.path, SHAPE)
    ours.input[:] = theirs.input[:] = noise(*SHAPE)
    for found, expected in zip(ours.run(), theirs.run(), strict=True):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
    ours.close()


CASES = [
    case("ArgMax", X, axis=-2, keepdims=0),
    case("ArgMax", floats([[1, 3, 3]]), axis=1),
    case("AveragePool", X, kernel_shape=[3, 3], pads=[1] * 4),
    case("AveragePool", X, kernel_shape=[3, 2], pads=[1, 0, 1, 0], count_include_pad=1),
    case("Cast", X, to=TensorProto.INT32),
    case("Constant", value=onnx.numpy_helper.from_array(noise(2, 3))),
    case("ConstantOfShape", ints(2, 3)),
    case("ConstantOfShape", ints(2), value=onnx.numpy_helper.from_array(ints(7))),
    case("Conv", X, noise(6, 2, 3, 2), noise(6), group=2, pads=[0, 1, 2, 3], strides=[2, 1]),
    case("Conv", X, noise(3, 4, 2, 2), dilations=[2, 1], pads=[2, 1, 2, 1]),
    case("Div", ints(-7, 7), ints(2, 2)),
    case("Expand", X, ints(3, 1, 1, 5, 1)),
    case("Gather", X, np.array([[-1, 0], [2, -3]]), axis=-2),
    case("Gather", X, np.array(1), axis=1),
    case("LayerNormalization", X, noise(5, 6), axis=2, epsilon=0.1),
    case("LeakyRelu", X, alpha=0.2),
    case("MaxPool", X, kernel_shape=[2, 2], pads=[0, 0, 1, 1]),
    case("Pad", X, ints(0, 1, 2, 0, 0, 0, 1, 3), floats(1.5)),
    case("Pow", X, floats(2)),
    case("Range", floats(1), floats(4), floats(0.5)),
    case("ReduceMax", X, axes=[1, -1], keepdims=0),
    case("ReduceMax", X, ints(2), opset=18),
    case("ReduceSum", X, ints(2), keepdims=0),
    case("ReduceMean", X, keepdims=0),
    case("Reshape", X, ints(0, -1, 0)),
    case("Resize", X, "", floats([1, 1, 3, 2])),
    case("Resize", X, "", "", ints(2, 4, 10, 18)),
    case("Shape", X, start=1, end=-1),
    case("Slice", X, ints(-4, 1), ints(2**63 - 1, -1), ints(-1, 1), ints(2, 1)),
    case("Softmax", X),
    case("Softmax", X, opset=12),
    case("Softmax", X, axis=2, opset=12),
    case("Transpose", X),
    case("Unsqueeze", X, ints(-1, 1)),
    case("Unsqueeze", X, axes=[0], opset=12),
    *(case(name, X) for name in ("Abs", "Cos", "Erf", "Exp", "Floor", "Neg", "Sin", "Tanh")),
    *(case(name, X) for name in ("GlobalAveragePool", "HardSwish", "Reciprocal", "Softplus")),
    *(case(name, abs(noise(9))) for name in ("Log", "Sqrt")),
    *(case(name, X, noise(6)) for name in ("Equal", "Greater", "Less", "Sub")),
    *(case(name, X, noise(6)) for name in ("GreaterOrEqual", "LessOrEqual")),
    *(case(name, X, noise(6), noise(5, 1)) for name in ("Max", "Min", "Sum")),
    *(case(name, noise(6) > 0, noise(5, 1) > 0) for name in ("And", "Or", "Xor")),
    case("AveragePool", X, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
    case("BatchNormalization", X, noise(4), -noise(4), 2 * noise(4), abs(noise(4)), epsilon=0.1),
    case("Clip", X, floats(-0.5), floats(0.2)),
    case("Clip", X, "", floats(0.2)),
    case("Clip", X),
    case("ConvTranspose", X, noise(4, 3, 2, 2), noise(3), strides=[2, 2]),
    case("ConvTranspose", X, noise(4, 3, 3, 2), group=2, dilations=[1, 2], pads=[1, 0, 1, 0]),
    case("ConvTranspose", X, noise(4, 1, 3, 3), strides=[2, 3], output_padding=[1, 2]),
    case("Flatten", X, axis=-1),
    case("Flatten", X, axis=0),
    case("GatherElements", X, np.array([[[[-1, 0], [2, -3]]]], np.int32), axis=2),
    case("GatherND", X, np.array([[[1, -1], [0, 2]]])),
    case("Gelu", X, opset=20),
    case("Gelu", X, approximate="tanh", opset=20),
    case("Gemm", noise(3, 2), noise(4, 3), noise(4), alpha=2.0, beta=0.5, transA=1, transB=1),
    case("Gemm", noise(2, 3), noise(3, 4), alpha=2.0),
    case("GridSample", X, noise(2, 3, 7, 2), mode="bilinear"),
    case("GridSample", X, noise(2, 3, 7, 2), align_corners=1, padding_mode="border", opset=20),
    case("HardSigmoid", X, alpha=0.7),
    case("MaxPool", X, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
    case("Mod", ints(-7, 7, 7), ints(3, -3, 3)),
    case("Mod", X, floats(0.7), fmod=1),
    case("Not", noise(6) > 0),
    case("ReduceMin", X, axes=[1]),
    case("Slice", X, ints(1, 0), ints(2**63 - 1, 2**63 - 1), ints(2, 3), ints(2, 2)),
    case("Squeeze", noise(1, 3, 1)),
    case("Squeeze", noise(1, 3, 1), ints(-1)),
    case("Squeeze", noise(1, 3, 1), axes=[0], opset=12),
    case("Tile", X, ints(1, 2, 1, 3)),
    case("Where", noise(6) > 0, X, floats(3)),
]


@pytest.mark.parametrize(("op_type", "inputs", "attributes", "opset"), CASES)
def test_an_op_matches_onnx_runtime(device, op_type, inputs, attributes, opset):
    assert_matches_onnx_runtime(one_op(op_type, inputs, attributes, opset), device)


@pytest.mark.parametrize(("op_type", "inputs", "attributes", "opset"), CASES)
def test_an_op_needs_nothing_from_the_host(torch, op_type, inputs, attributes, opset):
    """As a capture demands. Meta tensors have no values to read."""
    from yolo_rocm.engines.torch.program import Program

    program = Program(one_op(op_type, inputs, attributes, opset), torch.device("meta"))
    (output,) = program(torch.empty(SHAPE, device="meta"))
    assert output.is_meta


@pytest.mark.parametrize("attributes", [{}, {"axis": 2, "largest": 0}])
def test_top_k_gives_ties_to_the_lower_index_in_two_outputs(device, attributes):
    model, builder = graphs.empty_model(SHAPE)
    tied, k = builder.op("Floor", X), builder.op("Identity", ints(3))
    model.graph.node.append(helper.make_node("TopK", [tied, k], ["output0", "at"], **attributes))
    model.graph.output.append(helper.make_tensor_value_info("at", TensorProto.INT64, None))
    assert_matches_onnx_runtime(saved(model), device)


def test_an_uneven_split_leaves_the_last_part_short(device):
    model, builder = graphs.empty_model(SHAPE, opset=18)
    model.graph.node.append(helper.make_node("Split", [X], ["a", "b"], axis=2, num_outputs=2))
    builder.op("Concat", "b", "a", axis=2, name="output0")
    assert_matches_onnx_runtime(saved(model), device)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "opset", "named"),
    [
        ("Sinh", [X], {}, 17, "Sinh"),
        ("NonZero", [X], {}, 17, "NonZero.*without NMS"),
        ("NonMaxSuppression", [X, X], {}, 17, "NonMaxSuppression.*without NMS"),
        ("ConvTranspose", [X, noise(4, 1, 2, 2)], {"pads": [0, 0, 1, 1]}, 17, "with pads="),
        ("GridSample", [X, noise(2, 1, 1, 2)], {"mode": "bicubic"}, 17, "mode=bicubic"),
        ("Relu", [X], {"domain": "com.example"}, 17, "com.example.Relu"),
        ("Relu", [X], {}, 10, "opset 10"),
        ("ArgMax", [X], {"select_last_index": 1}, 17, "ArgMax with select_last_index=1"),
        ("Conv", [X, noise(1, 4, 2, 2)], {"auto_pad": "SAME_UPPER"}, 17, "auto_pad=SAME_UPPER"),
        (
            "MaxPool",
            [X],
            {"kernel_shape": [2, 2], "ceil_mode": 1, "pads": [0, 0, 1, 1]},
            17,
            "pads",
        ),
        ("Pad", [X, ints(1, 1), "", ints(2)], {}, 18, "Pad with 4 inputs"),
        ("Resize", [X, "", floats([1, 1, 2, 2])], {"mode": "cubic"}, 17, "Resize with mode=cubic"),
        ("Resize", [X, "", floats([1, 1, 2, 2])], {"nearest_mode": "ceil"}, 17, "mode=ceil"),
        ("Resize", [X, "", floats([1, 1, 1.5, 2])], {}, 17, "Resize with scales="),
        ("Resize", [X, "", floats([2, 2])], {"axes": [2, 3]}, 18, "the attribute axes"),
        ("Reshape", [X, X], {}, 17, "Reshape with an input, .* depends on the image"),
        ("Range", [X, X, X], {}, 17, "Range with an input, .* depends on the image"),
        ("Slice", [X, ints(3), ints(0), ints(1), ints(-1)], {}, 17, "Slice with step=-1"),
    ],
)
def test_what_is_unsupported_is_named_at_load(device, op_type, inputs, attributes, opset, named):
    with pytest.raises(DeviceError, match=f"does not support .*{named}"):
        open_engine(device, False).open(one_op(op_type, inputs, attributes, opset))


def test_only_work_on_the_pixels_is_left_for_each_run(torch, device):
    from yolo_rocm.engines.torch.ops import SILU
    from yolo_rocm.engines.torch.program import Program

    model, builder = graphs.empty_model(SHAPE)
    op = builder.op
    silu = op("Mul", op("Sigmoid", X), X)
    gate = op("Sigmoid", silu)  # It has a second reader, so it must stay.
    mixed = op("Add", op("Mul", silu, gate), gate)
    shape = op("Concat", op("Gather", op("Shape", mixed), ints(1)), ints(-1), axis=0)
    op("Reshape", mixed, shape, name="output0")
    graph = saved(model)

    steps = Program(graph, torch.device("cpu")).steps
    assert [step.op_type for step in steps] == [SILU, "Sigmoid", "Mul", "Add", "Reshape"]
    values, alive = {X: torch.zeros(SHAPE)}, []
    for step in steps:
        step.run(values)
        alive.append(len(values))
    assert alive == [1, 2, 2, 1, 1]
    assert_matches_onnx_runtime(graph, device)
