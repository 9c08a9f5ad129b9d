"""Finds the last convolutions of a v8-style head by structure, whatever the nodes are called."""

from dataclasses import dataclass

import numpy as np
import onnx

from yolo_rocm.model.graph import NotRewritableError, constant_value, inferred_shapes, producers
from yolo_rocm.types import Array, Size


@dataclass(frozen=True)
class Level:
    stride: int
    box_tensor: str
    class_tensor: str


@dataclass(frozen=True)
class Head:
    levels: tuple[Level, ...]
    bin_values: Array | None
    """The distance that each DFL bin stands for. None if the head gives distances directly."""


def find_head(model: onnx.ModelProto, size: Size, class_count: int) -> Head:
    """The model's input must be pinned to `size`."""
    tensors, bin_values = _last_convolutions(model.graph)
    shapes = inferred_shapes(model)
    by_grid: dict[tuple[int, ...], list[str]] = {}
    for tensor in tensors:
        if len(shapes.get(tensor, ())) != 4:
            raise NotRewritableError("the shapes in its head cannot be worked out")
        by_grid.setdefault(shapes[tensor][2:], []).append(tensor)

    # Roles come from the order of the Concats, as channel counts collide at 4 and 64 classes.
    channels = [4 * (1 if bin_values is None else len(bin_values)), class_count]
    if not by_grid or any([shapes[t][1] for t in pair] != channels for pair in by_grid.values()):
        raise NotRewritableError("it does not end in a box and a class convolution per scale")
    levels = (Level(size[0] // grid[0], *pair) for grid, pair in by_grid.items())
    return Head(tuple(levels), bin_values)


def _last_convolutions(graph: onnx.GraphProto) -> tuple[list[str], Array | None]:
    """Walks back from the output to the first Conv on each path, passing through DFL's."""
    producer_of = producers(graph)
    tensors, bin_values = [], None
    pending, seen = [graph.output[0].name], set()
    while pending:
        tensor = pending.pop()
        node = producer_of.get(tensor)
        if tensor in seen or node is None or node.op_type == "Shape":
            continue
        seen.add(tensor)
        if node.op_type == "Conv":
            if not _follows_softmax(node, producer_of):
                tensors.append(tensor)
                continue
            # Not always exactly 0 to 15, so the file's own values are used.
            weights = constant_value(graph, node.input[1])
            if weights is None:
                raise NotRewritableError("its DFL weights are not constants")
            bin_values = weights.astype(np.float32).reshape(-1)
        pending.extend(reversed(node.input))
    return tensors, bin_values


def _follows_softmax(node: onnx.NodeProto, producer_of: dict[str, onnx.NodeProto]) -> bool:
    source = producer_of.get(node.input[0])
    while source is not None and source.op_type in ("Transpose", "Reshape", "Cast"):
        source = producer_of.get(source.input[0])
    return source is not None and source.op_type == "Softmax"
