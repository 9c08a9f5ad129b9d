import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from benchmarks.limit import convolution_chain, multiply_adds


def network(size, batch=1):
    """A 3x3 convolution from 3 to 8 channels at stride 2, and then a depthwise 5x5 one."""
    nodes = [
        helper.make_node("Conv", ["image", "stem"], ["half"], strides=[2, 2], pads=[1] * 4),
        helper.make_node("Sigmoid", ["half"], ["active"]),
        helper.make_node("Conv", ["active", "depthwise"], ["out"], group=8, pads=[2] * 4),
    ]
    weights = [
        numpy_helper.from_array(np.zeros(shape, np.float32), name)
        for name, shape in (("stem", (8, 3, 3, 3)), ("depthwise", (8, 1, 5, 5)))
    ]
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, (batch, 3, *size))
    out = helper.make_tensor_value_info("out", TensorProto.FLOAT, None)
    return helper.make_model(helper.make_graph(nodes, "network", [image], [out], weights))


@pytest.mark.parametrize(("exported", "batch"), [((32, 64), 1), ((64, 64), 1), ((96, 32), 4)])
def test_the_count_is_for_one_image_at_the_size_that_runs(exported, batch):
    outputs = 8 * 16 * 32
    assert multiply_adds(network(exported, batch), (32, 64)) == outputs * (3 * 3 * 3 + 5 * 5)


def test_a_graph_with_work_that_is_not_counted_is_refused():
    model = network((32, 32))
    model.graph.node.append(helper.make_node("MatMul", ["out", "out"], ["attention"]))
    with pytest.raises(ValueError, match="MatMul"):
        multiply_adds(model, (32, 32))


def test_the_chain_for_the_peak_keeps_its_values_in_range():
    chain = convolution_chain(16, 4, 64)
    assert multiply_adds(chain, (4, 4)) == 64 * 16 * 16 * 4 * 4
    values = np.ones((1, 16, 4, 4), np.float32)
    (result,) = onnxruntime.InferenceSession(chain.SerializeToString()).run(None, {"x0": values})
    assert np.linalg.norm(result) == pytest.approx(np.linalg.norm(values), rel=1e-3)
