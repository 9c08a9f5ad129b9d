"""What a healthy GPU computes in fp16, simulated on the CPU."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_ROUNDED_OPS = {"Conv", "MatMul", "Mul", "Add", "Cast"}
_ORDER_OF_SUMMING = 2e-7


def as_on_a_gpu(path, seed):
    """An fp16 graph that sums in fp32, and rounds each result that a kernel would store.

    ONNX Runtime's own fp16 rounds far less often. Each seed moves the weights by about one bit of
    fp32, which stands for a kernel that sums in another order.
    """
    model, random = onnx.load(path), np.random.default_rng(seed)
    graph, halves = model.graph, set()
    for item in graph.initializer:
        if item.data_type == TensorProto.FLOAT16:
            weights = numpy_helper.to_array(item)
            noisy = weights * random.normal(1, _ORDER_OF_SUMMING, weights.shape)
            item.CopyFrom(numpy_helper.from_array(np.asarray(noisy, np.float32), item.name))
    nodes = list(graph.node)
    del graph.node[:], graph.value_info[:]
    for node in nodes:
        is_half = not halves.isdisjoint(node.input)
        if node.op_type == "Cast":
            (to,) = (attribute for attribute in node.attribute if attribute.name == "to")
            if is_half := to.i == TensorProto.FLOAT16:
                to.i = TensorProto.FLOAT
        halves.update(node.output if is_half else ())
        casts = []
        if is_half and node.op_type in _ROUNDED_OPS:
            name = node.output[0]
            node.output[0] = f"{name}/sum"
            casts = [
                helper.make_node("Cast", [f"{name}/sum"], [f"{name}/16"], to=TensorProto.FLOAT16),
                helper.make_node("Cast", [f"{name}/16"], [name], to=TensorProto.FLOAT),
            ]
        graph.node.extend([node, *casts])
    return model
