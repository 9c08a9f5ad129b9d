"""Builds, walks and repairs ONNX graphs."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from yolo_rocm.types import Array

_GIVE_STANDARD_STRIDES = {"Reshape", "Flatten", "MatMul", "Gemm", "Shape"}
_SIDE_INPUTS = ("pixel_mask", "orig_target_sizes")

_VARYING_OPS = {"NonMaxSuppression", "NonZero", "Compress", "Unique"}
_THRESHOLD_INPUTS = {"Greater": {1: "score"}, "NonMaxSuppression": {3: "iou", 4: "score"}}


class NotRewritableError(Exception):
    """Why a graph has to run on the plain path."""


class Builder:
    """Appends nodes to a graph, and names their outputs."""

    def __init__(self, model: onnx.ModelProto, prefix: str) -> None:
        self.graph = model.graph
        self.opset = opset_of(model)
        self._names = (f"{prefix}/{number}" for number in itertools.count())

    def op(self, op_type: str, *inputs: str | Array, name: str = "", **attributes: Any) -> str:
        """Adds a node and returns its output. Arrays among the inputs become constants."""
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        output = name or next(self._names)
        self.graph.node.append(helper.make_node(op_type, names, [output], **attributes))
        return output

    def constant(self, value: Array) -> str:
        name = next(self._names)
        self.graph.initializer.append(numpy_helper.from_array(np.array(value, order="C"), name))
        return name

    def reshape(self, tensor: str, *shape: int) -> str:
        return self.op("Reshape", tensor, ints(*shape))

    def reduce(self, op_type: Literal["ReduceMax", "ReduceMean"], tensor: str, axis: int) -> str:
        if self.opset >= 18:  # The axes moved from an attribute to an input.
            return self.op(op_type, tensor, ints(axis))
        return self.op(op_type, tensor, axes=[axis])


def ints(*values: int) -> Array:
    return np.array(values, np.int64)


def floats(values: Any) -> Array:
    return np.array(values, np.float32)


def opset_of(model: onnx.ModelProto) -> int:
    return int(max(o.version for o in model.opset_import if o.domain in ("", "ai.onnx")))


def producers(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    return {output: node for node in graph.node for output in node.output}


def constant_value(graph: onnx.GraphProto, name: str) -> Array | None:
    for initializer in graph.initializer:
        if initializer.name == name:
            return numpy_helper.to_array(initializer)
    node = producers(graph).get(name)
    if node is not None and node.op_type == "Constant" and node.attribute[0].name == "value":
        return numpy_helper.to_array(node.attribute[0].t)
    return None


def replace_all(field: Any, items: Iterable[Any]) -> None:
    """Sets the contents of a repeated protobuf field."""
    kept = list(items)
    del field[:]
    field.extend(kept)


def prune(graph: onnx.GraphProto, outputs: Iterable[str]) -> None:
    """Drops everything that `outputs` do not need, and all recorded shapes."""
    needed = set(outputs)
    nodes = []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            nodes.append(node)
            needed.update(filter(None, node.input))
    replace_all(graph.node, reversed(nodes))
    unused = {item.name for item in graph.initializer} - needed  # Old exporters list these too.
    replace_all(graph.input, (item for item in graph.input if item.name not in unused))
    replace_all(graph.initializer, (item for item in graph.initializer if item.name in needed))
    del graph.value_info[:]


def inferred_types(model: onnx.ModelProto) -> dict[str, onnx.TypeProto.Tensor]:
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    values = itertools.chain(graph.input, graph.value_info, graph.output)
    return {value.name: value.type.tensor_type for value in values}


def inferred_shapes(model: onnx.ModelProto) -> dict[str, tuple[int, ...]]:
    """The shapes that are fully known."""
    shapes = {
        name: tuple(dim.dim_value for dim in tensor.shape.dim)
        for name, tensor in inferred_types(model).items()
    }
    return {name: shape for name, shape in shapes.items() if shape and all(shape)}


def normalise_graph(model: onnx.ModelProto) -> bool:
    """Changes no result. Returns whether anything needed mending."""
    changed = pin_side_inputs(model) | _straighten_transposes(model) | _keep_pads(model)
    return changed | _floor_index_divisions(model) | _sort_nodes(model.graph)


def pin_side_inputs(model: onnx.ModelProto) -> bool:
    """Some DETR kin take a second input. Ones mean "no padding", or "give boxes from 0 to 1"."""
    graph = model.graph
    pinned = [value for value in graph.input if value.name in _SIDE_INPUTS]
    for value in pinned:
        tensor = value.type.tensor_type
        shape = [dim.dim_value or 1 for dim in tensor.shape.dim]
        ones = np.ones(shape, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
        graph.initializer.append(onnx.numpy_helper.from_array(ones, value.name))
        graph.input.remove(value)
    return bool(pinned)


def _straighten_transposes(model: onnx.ModelProto) -> bool:
    """MIGraphX carries a Transpose's strides through convolutions, which silently corrupts every
    later Resize. A Reshape to the same shape, right after the Transpose, stops that.
    """
    producer_of = producers(model.graph)
    pending = [n.input[0] for n in model.graph.node if n.op_type in ("Resize", "Upsample")]
    seen, builder, changed = set(), Builder(model, "normalised"), False
    while pending:
        tensor = pending.pop()
        node = producer_of.get(tensor)
        if tensor in seen or node is None or node.op_type in _GIVE_STANDARD_STRIDES:
            continue
        seen.add(tensor)
        if node.op_type == "Transpose" and node.attribute:
            node.output[0] = f"{tensor}/strided"
            same_shape = ints(*[0] * len(node.attribute[0].ints))
            builder.op("Reshape", node.output[0], same_shape, name=tensor)
            changed = True
        else:
            pending.extend(node.input)
    return changed


def _keep_pads(model: onnx.ModelProto) -> bool:
    """MIGraphX folds a Pad into the MaxPool after it, which then ignores the zeros, so negative
    values win at the border. A Max of the tensor with itself keeps the two apart.
    """
    padded = {node.output[0] for node in model.graph.node if node.op_type == "Pad"}
    pools = [n for n in model.graph.node if n.op_type == "MaxPool" and n.input[0] in padded]
    builder = Builder(model, "padded")
    for pool in pools:
        pool.input[0] = builder.op("Max", pool.input[0], pool.input[0])
    return bool(pools)


def _floor_index_divisions(model: onnx.ModelProto) -> bool:
    """DETR's kin split TopK's index into a query and a class. MIGraphX's GPU target divides int64
    as floats and keeps the fraction, so every class would be 0. Floats hold such indexes exactly.
    """
    graph = model.graph
    indexes = {node.output[1] for node in graph.node if node.op_type == "TopK"}
    divisions = [node for node in graph.node if node.op_type == "Div" and node.input[0] in indexes]
    builder = Builder(model, "floored")
    for node in divisions:
        node.input[:] = [builder.op("Cast", name, to=onnx.TensorProto.FLOAT) for name in node.input]
        quotient, node.output[0] = node.output[0], f"{node.output[0]}/fraction"
        whole = builder.op("Floor", node.output[0])
        builder.op("Cast", whole, name=quotient, to=onnx.TensorProto.INT64)
    return bool(divisions)


def _sort_nodes(graph: onnx.GraphProto) -> bool:
    """Puts each node after those it reads. fp16 converters append their Casts at the end."""
    nodes = list(graph.node)
    position_of = {name: i for i, node in enumerate(nodes) for name in node.output if name}
    waits_for = [{position_of[n] for n in node.input if n in position_of} for node in nodes]
    if all(earlier < position for position, needs in enumerate(waits_for) for earlier in needs):
        return False
    readers = defaultdict(list)
    for position, needs in enumerate(waits_for):
        for earlier in needs:
            readers[earlier].append(position)
    ready = [position for position, needs in enumerate(waits_for) if not needs]
    order = []
    while ready:
        order.append(position := heapq.heappop(ready))
        for reader in readers[position]:
            waits_for[reader].remove(position)
            if not waits_for[reader]:
                heapq.heappush(ready, reader)
    replace_all(graph.node, (nodes[position] for position in order))
    return True


class _Threshold(NamedTuple):
    node: onnx.NodeProto
    position: int
    constant: Array


def has_varying_shapes(graph: onnx.GraphProto) -> bool:
    return any(node.op_type in _VARYING_OPS for node in graph.node)


def built_in_thresholds(graph: onnx.GraphProto) -> tuple[float, float]:
    """The score and IoU thresholds, or 0 and 1 where there are none."""
    # Through str, which gives 0.7 where float() gives 0.699999988.
    found = {k: float(str(t.constant.ravel()[0])) for k, t in _thresholds(graph).items()}
    return found.get("score", 0.0), found.get("iou", 1.0)


def with_score_threshold(original: onnx.ModelProto, threshold: float) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(original)
    node, position, old = _thresholds(model.graph)["score"]
    node.input[position] = Builder(model, "threshold").constant(np.full_like(old, threshold))
    return model


def class_axis(graph: onnx.GraphProto) -> tuple[str, int] | None:
    """A tensor with an axis for the classes, in a graph whose output only names one of them."""
    for op_type in ("ArgMax", "ReduceMax"):
        for node in reversed(graph.node):
            if node.op_type == op_type and (axis := _reduced_axis(graph, node)) is not None:
                return node.input[0], axis
    suppressions = (node for node in graph.node if node.op_type == "NonMaxSuppression")
    return next(((node.input[1], 1) for node in suppressions), None)


def before_ranking(graph: onnx.GraphProto) -> tuple[str, str]:
    """The boxes and scores of all RT-DETR's queries, from before its last TopK."""
    producer_of = producers(graph)

    def source(tensor: str, wanted: str) -> str:
        while node := producer_of.get(tensor):
            tensor = node.input[0]
            if node.op_type == wanted:
                return tensor
            if node.op_type not in ("Cast", "Unsqueeze", "Reshape", "Concat"):
                break
        raise NotRewritableError("its last TopK is not where RT-DETR has it")

    rankings = [node for node in graph.node if node.op_type == "TopK"]
    flattening = producer_of.get(rankings[-1].input[0]) if rankings else None
    if flattening is None or flattening.op_type not in ("Flatten", "Reshape"):
        raise NotRewritableError("its last TopK is not where RT-DETR has it")
    return source(graph.output[0].name, "GatherElements"), flattening.input[0]


def _thresholds(graph: onnx.GraphProto) -> dict[str, _Threshold]:
    producer_of = producers(graph)
    found: dict[str, _Threshold] = {}
    for node in graph.node:
        for position, kind in _THRESHOLD_INPUTS.get(node.op_type, {}).items():
            name = node.input[position] if position < len(node.input) else ""
            value = constant_value(graph, name) if name else None
            if value is not None and value.size == 1 and 0 < value.item() < 1:
                # Oriented boxes get a hand-built NMS, which compares a triangle of overlaps.
                source = producer_of.get(node.input[0])
                is_overlap = source is not None and source.op_type == "Trilu"
                found.setdefault("iou" if is_overlap else kind, _Threshold(node, position, value))
    return found


def _reduced_axis(graph: onnx.GraphProto, node: onnx.NodeProto) -> int | None:
    for attribute in node.attribute:
        if attribute.name == "axis":
            return int(attribute.i)
        if attribute.name == "axes" and len(attribute.ints) == 1:
            return int(attribute.ints[0])
    axes = constant_value(graph, node.input[1]) if len(node.input) > 1 else None
    return int(axes.item()) if axes is not None and axes.size == 1 else None
