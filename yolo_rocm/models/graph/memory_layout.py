"""Changes that compute the same, and let a CPU engine keep tensors in its own memory layout."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate

import onnx

from yolo_rocm.models.graph.builder import Builder, attributes_of, constant_value, producers, prune
from yolo_rocm.models.layouts import Shape


def keep_pixels_channels_last(model: onnx.ModelProto) -> None:
    """OpenVINO moves the first Cast behind the Transpose, and must then transpose back for its
    first convolution. A Relu between them changes no pixel, and lets it drop both transposes.
    """
    cast, *rest = model.graph.node
    pixels, cast.output[0] = cast.output[0], f"{cast.output[0]}/cast"
    del model.graph.node[1:]
    Builder(model, "pixels").op("Relu", cast.output[0], name=pixels)
    model.graph.node.extend(rest)


def convolve_parts_apart(model: onnx.ModelProto, shapes: Mapping[str, Shape]) -> None:
    """Where a convolution and its SiLU are only cut up by channel, gives each part its own.

    ONNX Runtime has to leave its blocked layout for a cut, and to return to it afterwards.
    """
    graph, builder = model.graph, Builder(model, "apart")
    nodes, producer_of = list(graph.node), producers(graph)
    readers = defaultdict(list)
    for node in nodes:
        for name in node.input:
            readers[name].append(node)
    del graph.node[:]
    for node in nodes:
        whole = node.input[0] if node.input else ""
        convolution = _convolution_before_silu(whole, producer_of)
        if not (convolution and all(_parts(graph, one, shapes) for one in readers[whole])):
            graph.node.append(node)
            continue
        parameters = [constant_value(graph, name) for name in convolution.input[1:]]
        attributes = attributes_of(convolution)
        if attributes.get("group", 1) != 1 or any(values is None for values in parameters):
            graph.node.append(node)
            continue
        for name, channels in zip(node.output, _parts(graph, node, shapes), strict=True):
            own = [values[channels] for values in parameters if values is not None]
            part = builder.op("Conv", convolution.input[0], *own, **attributes)
            builder.op("Mul", part, builder.op("Sigmoid", part), name=name)
    prune(graph, [output.name for output in graph.output])


def _convolution_before_silu(
    tensor: str, producer_of: Mapping[str, onnx.NodeProto]
) -> onnx.NodeProto | None:
    product = producer_of.get(tensor)
    if product is None or product.op_type != "Mul":
        return None
    convolution, gate = map(producer_of.get, product.input)
    if convolution is None or gate is None or gate.input != convolution.output:
        return None
    return convolution if (convolution.op_type, gate.op_type) == ("Conv", "Sigmoid") else None


def _parts(
    graph: onnx.GraphProto, node: onnx.NodeProto, shapes: Mapping[str, Shape]
) -> Sequence[slice]:
    """The channels of each output, if all that the node does is to cut by channel."""
    if node.op_type == "Slice" and len(node.input) == 4:
        start, end, axes = (constant_value(graph, name) for name in node.input[1:])
        if start is not None and end is not None and axes is not None and axes.tolist() == [1]:
            return [slice(start.item(), end.item())]
    is_by_channel = attributes_of(node).get("axis") == 1
    if node.op_type != "Split" or not is_by_channel or not shapes.keys() >= set(node.output):
        return []
    ends = list(accumulate(shapes[name][1] for name in node.output))
    return list(map(slice, [0, *ends], ends))
