"""Turns common variants of an export into the standard form, by adding nodes to its graph.

The variants are a grey input, extra outputs, swapped axes, and boxes as fractions or as corners.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, helper

from yolo_rocm.models.families import Evidence, are_fractions
from yolo_rocm.models.graph.builder import (
    Builder,
    constant_value,
    floats,
    ints,
    producers,
    prune,
    replace_all,
)
from yolo_rocm.models.info import Adaptation
from yolo_rocm.models.layouts import grid_axis, spans_unit_range
from yolo_rocm.types import Array, Size
from yolo_rocm.vision.letterbox import STRETCH_NEAREST

_LUMA = (0.299, 0.587, 0.114)
"""Of R, G and B, as in OpenCV's conversion to grey."""
_SAME_COORDINATE = 0.8
"""The correlation above which two rows hold the same coordinate. Unrelated rows have about 0."""
_LARGEST_FRACTION = 2.0
"""A box can reach past the image."""


def takes_grey(image: onnx.ValueInfoProto) -> bool:
    return _grey_axis(image) is not None


def inner_resize(graph: onnx.GraphProto, image: onnx.ValueInfoProto) -> tuple[Size, str] | None:
    """The fixed size to which a graph first stretches its input, and the letterbox that does so.

    Its boxes may be in pixels of the input or of that size. Run at that size, the two agree.
    """
    readers = [node for node in graph.node if image.name in node.input and node.op_type != "Shape"]
    declared = [dim.dim_value for dim in image.type.tensor_type.shape.dim]
    if [node.op_type for node in readers] != ["Resize"] or len(readers[0].input) < 4:
        return None
    sizes = constant_value(graph, readers[0].input[3])
    if sizes is None and (join := producers(graph).get(readers[0].input[3])):
        sizes = constant_value(graph, join.input[-1])  # After the input's batch and channels.
    if sizes is None or sizes.size < 2 or len(declared) != 4 or max(declared[2:]) > 0:
        return None
    modes = {attribute.s for attribute in readers[0].attribute}
    is_nearest = {b"nearest", b"asymmetric", b"floor"} <= modes
    return (int(sizes[-2]), int(sizes[-1])), STRETCH_NEAREST if is_nearest else "stretch"


def find_adaptation(evidence: Evidence) -> Adaptation:
    """What the outputs' values show. Swapped axes are found with the family, in `recognise`."""
    kept = _main_output(evidence)
    output = evidence.outputs[kept or 0]
    if np.ndim(output) != 3 or not np.isfinite(output).all():
        return Adaptation(output=kept)
    axis = grid_axis(output.shape, evidence.size)
    if axis is None:
        return replace(_for_ranked_rows(evidence), output=kept)
    table = np.asarray(output[0] if axis == 2 else output[0].T, np.float32)
    if len(table) < 5:
        return Adaptation(output=kept)
    follows = np.stack([_correlations(table, table[row]) > _SAME_COORDINATE for row in (0, 1)])
    corners = bool(follows[0, 2] and follows[1, 3] and (table[2:4] >= table[:2]).mean() > 0.99)
    centres = (table[:2] + table[2:4]) / 2 if corners else table[:2]
    sides = np.array(evidence.size[::-1])[:, None]
    scales = np.ones(len(table))
    if spans_unit_range(centres) and table[:4].max() < _LARGEST_FRACTION:
        scales[:4] = np.tile(sides[:, 0], 2)
        is_keypoint = follows[:, 4:] & (table[4:].max(axis=1) < _LARGEST_FRACTION)
        has_masks = kept is None and len(evidence.outputs) > 1  # Coefficients can follow x or y.
        scales[4:] = np.where(is_keypoint & (not has_masks), sides, 1).max(axis=0)
    elif not spans_unit_range(centres / sides):
        corners = False
    corners &= not evidence.names_best_classes  # Such rows have corners as standard.
    has_fractions = bool(scales[0] > 1)
    return Adaptation(
        output=kept,
        channel_axis=3 - axis,
        scales=tuple(scales.tolist()) if has_fractions else None,
        corners=len(table) if corners else None,
    )


def adapt(model: onnx.ModelProto, adaptation: Adaptation, prefix: str = "adapted") -> None:
    graph, builder = model.graph, Builder(model, prefix)
    if adaptation.grey:
        _prepend_luma(builder)
    if adaptation.output is not None:
        replace_all(graph.output, [graph.output[adaptation.output]])
        prune(graph, [graph.output[0].name])
    if not (adaptation.scales or adaptation.corners or adaptation.transposed):
        return
    op, axis = builder.op, adaptation.channel_axis

    def per_channel(values: Sequence[float]) -> Array:
        return floats(values)[:, None] if axis == 1 else floats(values)

    table = op("Cast", graph.output[0].name, to=TensorProto.FLOAT)
    if adaptation.scales:
        table = op("Mul", table, per_channel(adaptation.scales))
    if count := adaptation.corners:  # The centre is (near + far) / 2, and the size far - near.
        opposite = op("Gather", table, ints(2, 3, 0, 1, *range(4, count)), axis=axis)
        own = op("Mul", table, per_channel([0.5, 0.5] + [1] * (count - 2)))
        others = op("Mul", opposite, per_channel([0.5, 0.5, -1, -1] + [0] * (count - 4)))
        table = op("Add", own, others)
    if adaptation.transposed:
        table = op("Transpose", table, perm=[0, 2, 1])
    graph.output[0].CopyFrom(helper.make_tensor_value_info(table, TensorProto.FLOAT, [None] * 3))


def _grey_axis(image: onnx.ValueInfoProto) -> int | None:
    match [dim.dim_value for dim in image.type.tensor_type.shape.dim]:
        case [_, 1, _, width] if width not in (1, 3):
            return 1
        case [_, height, _, 1] if height not in (1, 3):
            return 3
    return None


def _prepend_luma(builder: Builder) -> None:
    """The input becomes RGB, under the same name."""
    graph, op = builder.graph, builder.op
    weights = {initializer.name for initializer in graph.initializer}
    image = next(value for value in graph.input if value.name not in weights)
    axis, element, grey = _grey_axis(image), image.type.tensor_type.elem_type, f"{image.name}/grey"
    network = list(graph.node)
    for node in network:
        node.input[:] = [grey if name == image.name else name for name in node.input]
    del graph.node[:]
    colour = image.name
    if element != TensorProto.FLOAT:
        colour = op("Cast", colour, to=TensorProto.FLOAT)
    if axis == 1:
        luma = op("Conv", colour, floats(_LUMA).reshape(1, 3, 1, 1), kernel_shape=[1, 1])
    else:
        luma = op("MatMul", colour, floats(_LUMA)[:, None])
    if element == TensorProto.UINT8:  # Cast rounds down.
        luma = op("Add", luma, floats(0.5))
    op("Cast", luma, name=grey, to=element)
    graph.node.extend(network)
    image.type.tensor_type.shape.dim[axis].dim_value = 3


def _main_output(evidence: Evidence) -> int | None:
    """The output to keep, if the others are auxiliary heads or raw feature maps.

    That is the last whose boxes cover the input, as YOLOv9 gives its main head last.
    """
    shapes = [np.shape(output) for output in evidence.outputs]
    tables = [index for index, shape in enumerate(shapes) if len(shape) == 3]
    if len(shapes) < 2 or len({shapes[index] for index in tables}) != 1:
        return None
    axis = grid_axis(shapes[tables[-1]], evidence.size)
    has_prototypes = len(shapes) == len(tables) + 1  # Feature maps come one for each stride.
    if axis is None or has_prototypes or any(len(shape) not in (3, 4) for shape in shapes):
        return None
    heads = [np.moveaxis(evidence.outputs[index][0], axis - 1, 1) for index in tables]
    # Any other values would be mask coefficients or keypoints, which may need the other outputs.
    if not all(len(head) > 4 and are_fractions(head[4:]) for head in heads):
        return None
    sides = np.array(evidence.size[::-1])[:, None]
    in_pixels = [spans_unit_range(head[:2] / sides) for head in heads]
    return max(zip(in_pixels, tables, strict=True))[1]


def _for_ranked_rows(evidence: Evidence) -> Adaptation:
    """For [batch, N, 6] of corners, score and class, where the corners may be fractions."""
    rows = evidence.table
    if rows.shape[1] != 6 or "GridSample" in evidence.ops:  # RT-DETR's fractions are its standard.
        return Adaptation()
    is_ranked = not evidence.ops.isdisjoint({"TopK", "NonMaxSuppression"})
    are_corners = (rows[:, 2:4] >= rows[:, :2]).all()
    if not (is_ranked and are_corners and 0 < rows[:, :4].max() < _LARGEST_FRACTION):
        return Adaptation()
    return Adaptation(channel_axis=2, scales=(*evidence.size[::-1] * 2, 1, 1))


def _correlations(table: Array, row: Array) -> Array:
    """Of each of the table's rows with `row`. 0 for one that is constant."""
    table, row = table - table.mean(axis=1, keepdims=True), row - row.mean()
    norms = np.linalg.norm(table, axis=1) * np.linalg.norm(row)
    return np.asarray(table @ row / np.maximum(norms, 1e-12))
