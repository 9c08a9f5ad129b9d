"""Converts a graph to fp16, bf16 or int8, node by node."""

from collections.abc import Iterable, Mapping

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from yolo_rocm.models.graph.builder import (
    Builder,
    constant_value,
    floats,
    inferred_types,
    producers,
    prune,
)
from yolo_rocm.types import Array

_HALF_TYPES = {
    "fp16": (TensorProto.FLOAT16, np.dtype(np.float16)),
    "bf16": (TensorProto.BFLOAT16, np.dtype(ml_dtypes.bfloat16)),
}
_HEAVY_OPS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
_LIGHT_OPS = {
    "Add", "AveragePool", "Concat", "HardSigmoid", "HardSwish", "LeakyRelu", "MaxPool", "Mul",
    "Relu", "Reshape", "Resize", "Sigmoid", "Slice", "Split", "Transpose",
}  # fmt: skip
_QUANTISED_OPS = {"ConvInteger", "QLinearConv", "DequantizeLinear"}
_INT8_MAX = 127


def stored_precision(model: onnx.ModelProto) -> str:
    if any(node.op_type in _QUANTISED_OPS for node in model.graph.node):
        return "int8"
    is_half = any(item.data_type == TensorProto.FLOAT16 for item in model.graph.initializer)
    return "fp16" if is_half else "fp32"


def convert_to_half(model: onnx.ModelProto, precision: str, *, decodes_boxes: bool) -> None:
    """Runs convolutions and matrix products in 16 bits. Inputs and outputs stay as they are.

    The light ops between them are converted too, unless the graph `decodes_boxes` with such ops.
    """
    graph, (element, dtype) = model.graph, _HALF_TYPES[precision]
    weights = {item.name: item for item in graph.initializer if item.data_type == TensorProto.FLOAT}
    types = inferred_types(model)
    float_tensors = {name for name in types if types[name].elem_type == TensorProto.FLOAT}
    float_tensors.update(weights)
    builder = Builder(model, "half")
    halves: dict[str, str] = {}

    def half_of(name: str) -> str:
        if name in weights and name not in halves:
            halves[name] = builder.constant(numpy_helper.to_array(weights[name]).astype(dtype))
        elif name not in halves:
            halves[name] = builder.op("Cast", name, to=element)
        return halves[name]

    nodes = list(graph.node)
    del graph.node[:]
    for node in nodes:
        follows = not decodes_boxes and node.op_type in _LIGHT_OPS
        data = node.input[:1] if node.op_type == "Resize" else node.input[:]  # Scales stay fp32.
        wanted = node.op_type in _HEAVY_OPS or (follows and any(name in halves for name in data))
        if not (wanted and float_tensors.issuperset(node.output)):
            graph.node.append(node)
            continue
        outputs = list(node.output)
        node.input[: len(data)] = [half_of(n) if n in float_tensors else n for n in data]
        node.output[:] = [halves.setdefault(name, f"{name}/half") for name in outputs]
        graph.node.append(node)
        for name in outputs:  # For consumers in fp32. The unused ones are pruned.
            builder.op("Cast", halves[name], name=name, to=TensorProto.FLOAT)
    prune(graph, [output.name for output in graph.output])
    for index in reversed(range(len(graph.input))):
        if graph.input[index].name in weights:  # Old exporters list weights as inputs.
            del graph.input[index]


def quantised_inputs(graph: onnx.GraphProto, head_tensors: Iterable[str]) -> dict[str, str]:
    """The input of each convolution to quantise, by its output.

    Left out are the first two, whose inputs have too wide a range; the head's last ones, which
    give the boxes; and depthwise ones, which lose much accuracy for little speed.
    """
    producer_of, kept = producers(graph), set(head_tensors)
    convolutions = [node for node in graph.node if node.op_type == "Conv"]
    return {
        node.output[0]: node.input[0]
        for node in convolutions[2:]
        if node.output[0] not in kept
        and node.input[0] in producer_of
        and (weights := constant_value(graph, node.input[1])) is not None
        and weights.shape[1] > 1
    }


def quantise(model: onnx.ModelProto, ranges: Mapping[str, float]) -> None:
    """`ranges` has the largest input to expect for each convolution, by its output."""
    graph, builder = model.graph, Builder(model, "int8")
    nodes = list(graph.node)
    weights_of = {
        n.output[0]: constant_value(graph, n.input[1]) for n in nodes if n.output[0] in ranges
    }
    quantised: dict[str, str] = {}
    del graph.node[:]
    for node in nodes:
        if (weights := weights_of.get(node.output[0])) is not None:
            if node.input[0] not in quantised:
                quantised[node.input[0]] = _quantised(
                    builder, node.input[0], ranges[node.output[0]]
                )
            node.input[:2] = quantised[node.input[0]], _quantised_weights(builder, weights)
        graph.node.append(node)
    prune(graph, [output.name for output in graph.output])


def _quantised(builder: Builder, tensor: str, largest: float) -> str:
    scale = builder.constant(floats(max(largest, 1e-6) / _INT8_MAX))
    zero = builder.constant(np.zeros((), np.int8))
    steps = builder.op("QuantizeLinear", tensor, scale, zero)
    return builder.op("DequantizeLinear", steps, scale, zero)


def _quantised_weights(builder: Builder, weights: Array) -> str:
    """A scale for each output channel."""
    scales = np.maximum(np.abs(weights).max(axis=(1, 2, 3)), 1e-9) / _INT8_MAX
    steps = np.round(weights / scales[:, None, None, None]).astype(np.int8)
    zeros = np.zeros(len(scales), np.int8)
    return builder.op("DequantizeLinear", steps, floats(scales), zeros, axis=0)
