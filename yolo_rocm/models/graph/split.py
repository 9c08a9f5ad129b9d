"""Splits a tuned graph, so that boxes, keypoints and masks are computed only where they are used.

| Part | Takes | Gives |
| trunk | Pixels | Features, as [batch, cells, channels]: each level's class logits come first |
| branches | One image's features, and some cells of each level | The tuned outputs at those |
| prototypes | Its features, joined into one row | The mask prototypes |

The branches' convolutions become matrix products over the cells that are asked for and their
neighbours. These are the same sums, so the results differ only by rounding.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

from yolo_rocm.models.graph.builder import (
    Builder,
    attributes_of,
    constant_value,
    copy_of,
    cut_at,
    floats,
    inferred_shapes,
    ints,
    producers,
    prune,
    replace_all,
)
from yolo_rocm.models.graph.memory_layout import convolve_parts_apart, keep_pixels_channels_last
from yolo_rocm.models.graph.rewrite import Recipe, append_decoding
from yolo_rocm.models.info import Head, ModelInfo
from yolo_rocm.models.layouts import Shape
from yolo_rocm.models.sparse import BRANCHES, CELLS, FEATURE, PROTOTYPES, TRUNK
from yolo_rocm.system.cache import Facts
from yolo_rocm.types import Array, Size

_ACTIVATIONS = {"Add", "HardSigmoid", "HardSwish", "LeakyRelu", "Mul", "Relu", "Sigmoid"}
_PROTOTYPES_INPUT = "features"


def write_parts(
    folder: Path, tuned: onnx.ModelProto, exact: onnx.ModelProto, info: ModelInfo, recipe: Recipe
) -> Facts:
    """Returns what a session needs to know of them, or nothing if the graph must stay whole.

    `exact` is the same graph as `tuned`, but not quantised. The branches are taken from it.
    """
    assert info.head is not None
    logits, shapes = info.head.tensors["class"], inferred_shapes(exact)
    if not all(name in shapes for names in info.head.tensors.values() for name in names):
        return {}
    in_trunk = {name for node in _nodes_for(exact, logits) for name in node.output}
    features = _Features(logits, shapes)
    parts = {BRANCHES: _branches(exact, info, info.head, recipe, in_trunk, features)}
    maps = []
    if info.family.task == "segment":
        output = tuned.graph.output[1].name
        own = [node for node in _nodes_for(exact, [output]) if node.output[0] not in in_trunk]
        read = {name for node in own for name in node.input if name in in_trunk}
        maps = sorted(name for name in read if len(shapes.get(name, ())) == 4)
        parts[PROTOTYPES] = _prototypes(tuned, output, maps, shapes)
    facts: Facts = {"levels": len(logits), "prototype_features": list(map(features.index, maps))}
    parts[TRUNK] = _trunk(tuned, features, recipe.batch)
    for name, part in parts.items():
        (folder / name).write_bytes(part.SerializeToString())
        first = part.graph.input[0]
        facts[name] = first.name, [side.dim_value for side in first.type.tensor_type.shape.dim]
    return facts


class _Features:
    """The tensors that leave the trunk. One is added when it is first asked for."""

    def __init__(self, first: Iterable[str], shapes: dict[str, Shape]) -> None:
        self.names, self.shapes = list(first), shapes

    def index(self, name: str) -> int:
        if name not in self.names:
            self.names.append(name)
        return self.names.index(name)

    def shape(self, name: str) -> Size:
        _, channels, height, width = self.shapes[name]
        return height * width, channels


def _trunk(tuned: onnx.ModelProto, features: _Features, batch: int) -> onnx.ModelProto:
    model = copy_of(tuned)
    builder, outputs = Builder(model, "trunk"), []
    for index, name in enumerate(features.names):
        shape = batch, *features.shape(name)
        channels_last = builder.op("Transpose", name, perm=[0, 2, 3, 1])
        output = builder.op("Reshape", channels_last, ints(*shape), name=FEATURE.format(index))
        outputs.append(_float_tensor(output, shape))
    replace_all(model.graph.output, outputs)
    prune(model.graph, [output.name for output in outputs])
    keep_pixels_channels_last(model)
    convolve_parts_apart(model, features.shapes)
    return model


def _branches(
    exact: onnx.ModelProto,
    info: ModelInfo,
    head: Head,
    recipe: Recipe,
    in_trunk: set[str],
    features: _Features,
) -> onnx.ModelProto:
    graph = helper.make_graph([], "branches", [], [])
    model = helper.make_model(graph, opset_imports=exact.opset_import, ir_version=exact.ir_version)
    builder, first_anchor = Builder(model, "branches"), 0
    anchors, rows = [], {role: list[str]() for role in head.tensors}
    for number, logits in enumerate(head.tensors["class"]):
        _, _, height, width = features.shapes[logits]
        cells = CELLS.format(number)
        model.graph.input.append(helper.make_tensor_value_info(cells, TensorProto.INT64, [None]))
        level = _Level(builder, exact.graph, in_trunk, features, (height, width), cells)
        for role, tensors in head.tensors.items():
            rows[role].append(level.rows(tensors[number]))
        anchors.append(builder.op("Add", cells, ints(first_anchor)))
        first_anchor += height * width
    model.graph.input.extend(
        _float_tensor(FEATURE.format(index), features.shape(name))
        for index, name in enumerate(features.names)
    )

    def as_one_image(levels: list[str]) -> Sequence[str]:
        columns = builder.op("Transpose", builder.op("Concat", *levels, axis=0), perm=[1, 0])
        return [builder.op("Unsqueeze", columns, ints(0))]

    decoded = {role: as_one_image(levels) for role, levels in rows.items()}
    chosen = builder.op("Concat", *anchors, axis=0)
    append_decoding(model, info, decoded, replace(recipe, batch=1), chosen)
    return model


class _Ring(NamedTuple):
    """The cells that a 3x3 convolution reads, to give those of the ring within."""

    cells: str
    positions: str
    """[inner cells, 9]: where each neighbour is in `cells`."""
    is_inside: str
    """[inner cells, 9, 1]: 0 for a neighbour that is padding."""


class _Level:
    """Appends the nodes that compute one grid's tensors at some cells, as [cells, channels]."""

    def __init__(
        self,
        builder: Builder,
        source: onnx.GraphProto,
        in_trunk: set[str],
        features: _Features,
        grid: Size,
        cells: str,
    ) -> None:
        self._builder, self._source, self._producer_of = builder, source, producers(source)
        self._in_trunk, self._features, self._grid = in_trunk, features, grid
        self._rings = [_Ring(cells, "", "")]
        self._made: dict[tuple[str, int], str] = {}

    def rows(self, tensor: str, depth: int = 0) -> str:
        """At the cells that are at most `depth` steps from a chosen one."""
        if (tensor, depth) not in self._made:
            self._made[tensor, depth] = self._compute(tensor, depth)
        return self._made[tensor, depth]

    def _compute(self, tensor: str, depth: int) -> str:
        """What cannot be computed cell by cell is left to the trunk."""
        node, builder = self._producer_of[tensor], self._builder
        if tensor not in self._in_trunk:
            shapes = [self._features.shapes.get(name) for name in (*node.input, tensor)]
            is_computed = all(name in self._producer_of for name in node.input)
            if node.op_type in _ACTIVATIONS and is_computed and len(set(shapes)) == 1:
                inputs = [self.rows(name, depth) for name in node.input]
                return builder.op(node.op_type, *inputs, **attributes_of(node))
            if node.op_type == "Conv" and (product := _as_product(self._source, node)):
                return self._convolve(node.input[0], depth, *product)
        feature = FEATURE.format(self._features.index(tensor))
        return builder.op("Gather", feature, self._ring(depth).cells)

    def _convolve(self, tensor: str, depth: int, matrix: Array, bias: Array, side: int) -> str:
        op = self._builder.op
        if side == 1:
            return op("Gemm", self.rows(tensor, depth), matrix, bias)
        if (key := (f"{tensor}/patches", depth)) not in self._made:  # Branches share their first.
            ring = self._ring(depth + 1)
            patches = op("Gather", self.rows(tensor, depth + 1), ring.positions)
            self._made[key] = op("Flatten", op("Mul", patches, ring.is_inside))
        return op("Gemm", self._made[key], matrix, bias)

    def _ring(self, depth: int) -> _Ring:
        while len(self._rings) <= depth:
            self._rings.append(self._widen(self._rings[-1].cells))
        return self._rings[depth]

    def _widen(self, inner: str) -> _Ring:
        op, (table, is_inside) = self._builder.op, _neighbours(self._grid)
        neighbours = op("Gather", table, inner)
        flat, zeros = self._builder.reshape(neighbours, -1), np.zeros(len(table), np.int64)
        is_read = op("ScatterElements", zeros, flat, op("Gather", zeros + 1, flat))
        position_of = op("CumSum", is_read, np.array(0, np.int64), exclusive=1)
        cells = self._builder.reshape(op("NonZero", is_read), -1)
        return _Ring(cells, op("Gather", position_of, neighbours), op("Gather", is_inside, inner))


def _neighbours(grid: Size) -> tuple[Array, Array]:
    """[cells, 9] cells in a kernel's order, and [cells, 9, 1] whether each is in the grid."""
    wanted = np.indices(grid).reshape(2, -1, 1) + np.indices((3, 3)).reshape(2, 1, 9) - 1
    nearest = wanted.clip(0, np.reshape(grid, (2, 1, 1)) - 1)
    is_inside = (nearest == wanted).all(axis=0)
    return (nearest[0] * grid[1] + nearest[1]).astype(np.int64), floats(is_inside[..., None])


def _as_product(
    graph: onnx.GraphProto, convolution: onnx.NodeProto
) -> tuple[Array, Array, int] | None:
    """The matrix, bias and side of a 1x1 or 3x3 convolution that keeps its grid."""
    weights, *given = (constant_value(graph, name) for name in filter(None, convolution.input[1:]))
    if weights is None or weights.shape[2:] not in ((1, 1), (3, 3)):
        return None
    outputs, inputs, _, side = weights.shape
    attributes = attributes_of(convolution)
    bias = given[0] if given else np.zeros(outputs, np.float32)
    steps = [attributes.get(name, [1, 1]) for name in ("strides", "dilations")]
    is_same = attributes.get("pads", [0] * 4) == [side // 2] * 4 and steps == [[1, 1]] * 2
    if bias is None or not is_same:
        return None
    groups = attributes.get("group", 1)
    blocks = weights.reshape(groups, outputs // groups, inputs, side * side)
    matrix = np.einsum("goik,gh->khigo", blocks, np.eye(groups, dtype=np.float32))
    return matrix.reshape(-1, outputs), bias, side


def _prototypes(
    tuned: onnx.ModelProto, output: str, maps: Sequence[str], shapes: dict[str, Shape]
) -> onnx.ModelProto:
    """Engines take one input, so this cuts its `maps` out of one row."""
    model = copy_of(tuned)
    rest = [node for node in model.graph.node if node.output[0] not in maps]
    del model.graph.node[:]
    builder, end = Builder(model, "prototypes"), 0
    for name in maps:
        _, channels, height, width = shapes[name]
        start, end = end, end + channels * height * width
        part = builder.reshape(builder.slice(_PROTOTYPES_INPUT, start, end), 1, height, width, -1)
        builder.op("Transpose", part, name=name, perm=[0, 3, 1, 2])
    model.graph.node.extend(rest)
    replace_all(model.graph.input, [_float_tensor(_PROTOTYPES_INPUT, (1, end))])
    replace_all(model.graph.output, [_float_tensor(output, (1, None, None, None))])
    prune(model.graph, [output])
    return model


def _nodes_for(model: onnx.ModelProto, tensors: Sequence[str]) -> list[onnx.NodeProto]:
    part = copy_of(model)
    cut_at(part.graph, tensors)
    return list(part.graph.node)


def _float_tensor(name: str, shape: Sequence[int | None]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
