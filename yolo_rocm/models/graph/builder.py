"""Reads, builds and walks ONNX graphs."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.external_data_helper import load_external_data_for_tensor, uses_external_data

from yolo_rocm.errors import ModelError, reason
from yolo_rocm.types import Array


class NotRewritableError(Exception):
    """Why a graph has to run on the plain path."""


def read_onnx(path: Path, *, with_weights: bool = True) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        if with_weights:
            _load_weights(model, path.parent)
        if not model.graph.node or not model.opset_import:
            raise ValueError("it holds no graph")
    except Exception as error:  # From protobuf, onnx's checker or the file system.
        raise ModelError(
            f'"{path}" is not an ONNX model, or is cut short: {reason(error)}.',
            "Export or download it again.",
        ) from error
    return model


def _load_weights(model: onnx.ModelProto, folder: Path) -> None:
    """onnx refuses a weights file that is a link, as each file in a Hugging Face cache is."""
    for tensor in filter(uses_external_data, model.graph.initializer):
        location = next(entry for entry in tensor.external_data if entry.key == "location")
        weights = folder / location.value
        if weights.is_symlink() and location.value == weights.name:
            location.value = weights.resolve().name
            load_external_data_for_tensor(tensor, str(weights.resolve().parent))
            tensor.data_location = onnx.TensorProto.DEFAULT
            del tensor.external_data[:]
    onnx.load_external_data_for_model(model, str(folder))


def weight_files(path: Path) -> list[str]:
    """The files beside the model that hold its weights."""
    graph = read_onnx(path, with_weights=False).graph
    constants = (attribute.t for node in graph.node for attribute in node.attribute)
    tensors = filter(uses_external_data, [*graph.initializer, *constants])
    return sorted({e.value for t in tensors for e in t.external_data if e.key == "location"})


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

    def slice(self, tensor: str, start: int, end: int, axis: int = 1) -> str:
        return self.op("Slice", tensor, ints(start), ints(end), ints(axis))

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


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {item.name: helper.get_attribute_value(item) for item in node.attribute}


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


def copy_of(original: onnx.ModelProto) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(original)
    return model


def cut_at(graph: onnx.GraphProto, tensors: Sequence[str]) -> None:
    """Makes `tensors` the graph's outputs, and drops what follows them."""
    replace_all(graph.output, map(helper.make_empty_tensor_value_info, tensors))
    prune(graph, tensors)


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
