"""Quantises a whole backbone, so that a CPU stays in 8 bits from one convolution to the next.

Activations are uint8 with a zero point. The graph keeps its operators, and gains the pairs of
QuantizeLinear and DequantizeLinear that ONNX Runtime and OpenVINO fuse into integer kernels.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx

from yolo_rocm.engines.onnxruntime import SAFE_WEIGHT
from yolo_rocm.models.graph.builder import Builder, constant_value, floats, prune
from yolo_rocm.types import Array

Range = tuple[float, float]

_COPYING_OPS = {"Concat", "MaxPool", "Resize", "Slice", "Split"}
_JOINING_OPS = {"Add", "Concat"}
_ELEMENTWISE_OPS = {"Add", "LeakyRelu", "Mul", "Relu", "Sigmoid"}
_STEPS = 255
_LARGEST_BIAS = 2**30
_NARROWEST_RANGE = 1e-6
_SILU_FLOOR = -7.0
"""Below this, SiLU is within 0.007 of zero, so its input needs no steps there."""


def backbone_nodes(graph: onnx.GraphProto, head_tensors: Iterable[str]) -> list[onnx.NodeProto]:
    """The convolutions to run in int8, and the light operators between them.

    Left out are the first two convolutions, whose channels differ too much in range to share a
    scale, and the last ones with all that follows them, which give the boxes.
    """
    feeds_a_convolution: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type == "Conv" or feeds_a_convolution.intersection(node.output):
            feeds_a_convolution.update(node.input)
    feeds_a_convolution.difference_update(head_tensors)
    stem = [node.output[0] for node in graph.node if node.op_type == "Conv"][:2]

    nodes = []
    computed, in_int8 = {value.name for value in graph.input}, set[str]()
    for node in graph.node:
        data = activations(node)
        if computed.intersection(node.input):
            computed.update(node.output)
        if not (feeds_a_convolution.intersection(node.output) and computed.issuperset(data)):
            continue
        if node.op_type == "Conv":
            is_chosen = node.output[0] not in stem and _parameters(graph, node) is not None
        elif node.op_type in _JOINING_OPS:
            is_chosen = not in_int8.isdisjoint(data)
        else:
            is_chosen = node.op_type in _COPYING_OPS | _ELEMENTWISE_OPS and in_int8.issuperset(data)
        if is_chosen:
            nodes.append(node)
            in_int8.update(node.output)
    return nodes


def activations(node: onnx.NodeProto) -> list[str]:
    """Its inputs, without weights, sizes and axes."""
    return list(node.input if node.op_type in ("Add", "Concat", "Mul") else node.input[:1])


def quantise_backbone(
    model: onnx.ModelProto,
    nodes: Sequence[onnx.NodeProto],
    measured: Mapping[str, Range],
    means: Mapping[str, Array],
    *,
    fuses_activations: bool,
) -> None:
    """`measured` covers the activations and outputs of `nodes`. `means` has the mean of each
    channel of each convolution's input.

    An engine that `fuses_activations` applies them to a convolution's sums before it rounds.
    ONNX Runtime does so only for Relu, and has no integer convolution with a float output.
    """
    graph, builder = model.graph, Builder(model, "int8")
    ranges = _share_ranges(nodes, _fit_activations(graph, nodes, measured, fuses_activations))
    parameters = {n.output[0]: _parameters(graph, n) for n in nodes if n.op_type == "Conv"}
    outputs = {name for node in nodes for name in node.output}
    steps: dict[str, str] = {}

    def rounded(tensor: str) -> str:
        """Each reader gets its own DequantizeLinear, which is then fused into it."""
        if tensor not in ranges:
            return tensor
        if tensor not in steps:
            steps[tensor] = builder.op("QuantizeLinear", tensor, *_scale_and_zero(ranges[tensor]))
        return builder.op("DequantizeLinear", steps[tensor], *_scale_and_zero(ranges[tensor]))

    everything = list(graph.node)
    del graph.node[:]
    for node in everything:
        if node.output[0] in outputs:
            data = activations(node)
            if (own := parameters.get(node.output[0])) is not None:
                input_scale, _ = _scale_and_zero(ranges[data[0]])
                node.input[1:] = _quantised_parameters(builder, *own, input_scale, means[data[0]])
            node.input[: len(data)] = [rounded(name) for name in data]
        elif not fuses_activations:
            node.input[:] = [rounded(name) if name in outputs else name for name in node.input]
        graph.node.append(node)
    prune(graph, [output.name for output in graph.output])


def _parameters(graph: onnx.GraphProto, convolution: onnx.NodeProto) -> tuple[Array, Array] | None:
    """Its weights and bias. None unless they are constants, and it is two-dimensional."""
    weights, *given = (constant_value(graph, name) for name in convolution.input[1:] if name)
    if weights is None or weights.ndim != 4:
        return None
    bias = given[0] if given else np.zeros(len(weights), np.float32)
    return None if bias is None else (weights, bias)


def _fit_activations(
    graph: onnx.GraphProto,
    nodes: Sequence[onnx.NodeProto],
    measured: Mapping[str, Range],
    fuses_activations: bool,
) -> dict[str, Range]:
    """Drops the tensors inside a fused activation, and narrows those inside any other SiLU."""
    ranges = dict(measured)
    readers = Counter(name for node in graph.node for name in node.input)
    sums = {node.output[0] for node in nodes if node.op_type in ("Add", "Conv")}
    fused_ops = ("Relu", "LeakyRelu") if fuses_activations else ("Relu",)
    products = [set(node.input) for node in nodes if node.op_type == "Mul"]
    for node in nodes:
        before, after = node.input[0], node.output[0]
        if node.op_type == "Sigmoid":
            ranges[after] = (0, 1)
            is_silu = {before, after} in products and (readers[before], readers[after]) == (2, 1)
            if is_silu and before in sums and fuses_activations:
                del ranges[before], ranges[after]
            elif is_silu and before in sums:
                ranges[before] = (max(ranges[before][0], _SILU_FLOOR), ranges[before][1])
        elif node.op_type in fused_ops and before in sums and readers[before] == 1:
            del ranges[before]
    return ranges


def _share_ranges(nodes: Sequence[onnx.NodeProto], ranges: Mapping[str, Range]) -> dict[str, Range]:
    """Gives one range to the tensors around an operator that only copies, so that it need not
    round again.
    """
    groups = {name: {name} for name in ranges}
    for node in nodes:
        if node.op_type in _COPYING_OPS:
            merged = {name for own in (*activations(node), *node.output) for name in groups[own]}
            groups.update(dict.fromkeys(merged, merged))
    return {
        name: (min(ranges[other][0] for other in group), max(ranges[other][1] for other in group))
        for name, group in groups.items()
    }


def _scale_and_zero(span: Range) -> tuple[Array, Array]:
    """Zero is always a step, because convolutions pad with it."""
    low, high = min(span[0], 0), max(span[1], _NARROWEST_RANGE)
    scale = (high - low) / _STEPS
    return floats(scale), np.array(round(-low / scale), np.uint8)


def _quantised_parameters(
    builder: Builder, weights: Array, bias: Array, input_scale: Array, input_means: Array
) -> list[str]:
    """A scale for each output channel. The bias cancels the mean error of the rounded weights."""
    scales = np.maximum(np.abs(weights).max(axis=(1, 2, 3)), _NARROWEST_RANGE) / SAFE_WEIGHT
    scales = floats(np.maximum(scales, np.abs(bias) / input_scale / _LARGEST_BIAS))
    steps = np.round(weights / scales[:, None, None, None])
    errors = (steps * scales[:, None, None, None] - weights).sum(axis=(2, 3))
    by_group = input_means.reshape(-1, weights.shape[1])
    shifts = (errors * by_group.repeat(len(weights) // len(by_group), axis=0)).sum(axis=1)
    bias_scales = floats(scales * input_scale)
    bias_steps = np.round((bias - shifts) / bias_scales).astype(np.int32)
    zeros = np.zeros(len(scales), np.int8)
    return [
        builder.op("DequantizeLinear", steps.astype(np.int8), scales, zeros, axis=0),
        builder.op("DequantizeLinear", bias_steps, bias_scales, axis=0),
    ]
