"""Finds a detection head's last convolutions, and builds its box decoding for any input size."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto

from yolo_rocm.models.graph.builder import (
    Builder,
    NotRewritableError,
    constant_value,
    floats,
    ints,
    producers,
)
from yolo_rocm.models.info import Head, ModelInfo
from yolo_rocm.models.layouts import ANCHORS_PER_CELL, YUNET_LANDMARKS, Shape, cells
from yolo_rocm.types import Array, Size


def find_head(
    model: onnx.ModelProto,
    info: ModelInfo,
    extra_count: int,
    shapes_of: Callable[[Sequence[str]], list[Shape]],
) -> Head:
    outputs = model.graph.output[: None if info.family.decoding == "landmarks" else 1]
    tensors, bin_values = _last_convolutions(model.graph, [output.name for output in outputs])
    by_grid: dict[Shape, dict[str, int]] = {}
    for tensor, shape in zip(tensors, shapes_of(tensors), strict=True):
        by_grid.setdefault(shape[2:], {})[tensor] = shape[1]
    if not by_grid or any(len(grid) != 2 for grid in by_grid):
        raise NotRewritableError("it does not end in convolutions over a grid")

    roles = _roles(info, extra_count, len(bin_values or [1]))
    levels = [_in_role_order(channels, roles) for channels in by_grid.values()]
    return Head(
        strides=tuple(round(info.size[0] / grid[0]) for grid in by_grid),
        tensors=dict(zip(roles, zip(*levels, strict=True), strict=True)),
        bin_values=bin_values,
    )


def _roles(info: ModelInfo, extra_count: int, bins: int) -> dict[str, int]:
    """The channel count of each role at one stride, in the order of `_last_convolutions`."""
    classes = info.class_count
    if info.family.decoding == "anchors":
        return {"all": ANCHORS_PER_CELL * (5 + classes + extra_count)}
    if info.family.decoding == "offsets":
        return {"box": 4, "objectness": 1, "class": classes}
    if info.family.decoding == "landmarks":
        return {"class": classes, "objectness": 1, "box": 4, "extra": extra_count}
    if info.family.task == "obb":  # The box depends on the angle, so the angle comes second.
        return {"box": 4 * bins, "extra": extra_count, "class": classes}
    return {"box": 4 * bins, "class": classes} | ({"extra": extra_count} if extra_count else {})


def _in_role_order(channels: dict[str, int], roles: dict[str, int]) -> tuple[str, ...]:
    """Where channel counts collide, as at 4 and 64 classes, the order of the Concats decides."""
    if len(channels) == len(roles):
        for tensors in itertools.permutations(channels):
            if [channels[tensor] for tensor in tensors] == list(roles.values()):
                return tensors
    raise NotRewritableError("it does not end in its family's convolutions at each scale")


def _last_convolutions(
    graph: onnx.GraphProto, outputs: list[str]
) -> tuple[list[str], tuple[float, ...] | None]:
    """Walks back from the outputs to the first Conv on each path, passing through DFL's."""
    producer_of = producers(graph)
    tensors, bin_values = [], None
    pending, seen = outputs[::-1], set()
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
            bin_values = tuple(weights.astype(np.float32).reshape(-1).tolist())
        pending.extend(reversed(node.input))
    return tensors, bin_values


def _follows_softmax(node: onnx.NodeProto, producer_of: dict[str, onnx.NodeProto]) -> bool:
    source = producer_of.get(node.input[0])
    while source is not None and source.op_type in ("Transpose", "Reshape", "Cast"):
        source = producer_of.get(source.input[0])
    return source is not None and source.op_type == "Softmax"


class Decoded(NamedTuple):
    """Tensors of [batch, channels, anchors]."""

    corners: str
    scores: str
    are_logits: bool = False
    objectness: str | None = None
    """A probability that multiplies every class's."""
    extras: str | None = None


class HeadDecoder:
    """Appends the nodes that decode boxes. `tensors` has the network's outputs, by role.

    If a head that gives distances ran at only some anchors, `anchors` is the tensor of those.
    """

    def __init__(
        self,
        builder: Builder,
        info: ModelInfo,
        size: Size,
        tensors: dict[str, Sequence[str]],
        anchors: str | None = None,
    ) -> None:
        self._anchors = anchors
        self._builder = builder
        self._op = builder.op
        self._slice = builder.slice
        self._info = info
        self._size = size
        self._tensors = tensors
        self._head = info.head or Head((1,), {})

    def build(self) -> Decoded:
        decodings: dict[str | None, Callable[[], Decoded]] = {
            "distances": self._from_distances,
            "offsets": self._from_offsets,
            "landmarks": self._with_landmarks,
            "anchors": self._from_anchors,
            "queries": self._from_queries,
            "ranked queries": lambda: self._from_pair(None),
            "sigmoid pair": lambda: self._from_pair(None)._replace(are_logits=True),
            "softmax pair": lambda: self._from_pair("Softmax"),
            "corner pair": lambda: Decoded(self._columns("box"), self._columns("class")),
        }
        return decodings[self._info.family.decoding]()

    def _from_distances(self) -> Decoded:
        op, bin_values = self._op, self._head.bin_values
        if bin_values is None:
            distances = self._concat_levels("box", 4)
        else:
            bins = op("Softmax", self._concat_levels("box", 4, len(bin_values)), axis=2)
            # Not a MatMul, which an engine that chooses its own precision would run in 16 bits.
            weighted = op("Mul", bins, floats(bin_values)[:, None])
            distances = op("ReduceSum", weighted, ints(2), keepdims=0)
        origins, strides = cells(self._size, self._head.strides)
        offsets = op("Mul", distances, self._by_anchor(np.outer([-1, -1, 1, 1], strides)))
        extras = self._extras(origins, strides)
        if extras and self._info.family.task == "obb":
            offsets = self._rotated(offsets, extras)
        corners = op("Add", offsets, self._by_anchor(np.tile((origins + 0.5) * strides, (2, 1))))
        return Decoded(
            corners, self._concat_levels("class", self._info.class_count), True, None, extras
        )

    def _extras(self, origins: Array, strides: Array) -> str | None:
        op, task, is_direct = self._op, self._info.family.task, self._head.direct_extras
        if task == "segment":
            return self._concat_levels("extra", 0)
        if task == "obb":
            raw = self._concat_levels("extra", 1)
            turns = op("Sub", op("Sigmoid", raw), floats(0.25))
            return raw if is_direct else op("Mul", turns, floats(math.pi))
        if self._info.keypoint_shape is None:
            return None
        count, values = self._info.keypoint_shape
        raw = self._concat_levels("extra", count, values)
        gain, start = (1, 0.5) if is_direct else (2, 0)
        points = op("Mul", self._slice(raw, 0, 2, axis=2), self._by_anchor(gain * strides))
        points = op("Add", points, self._by_anchor((origins + start) * strides))
        if values == 3:
            points = op("Concat", points, op("Sigmoid", self._slice(raw, 2, 3, axis=2)), axis=2)
        return self._builder.reshape(points, 0, count * values, -1)

    def _rotated(self, offsets: str, angle: str) -> str:
        """An oriented box's distances run along its own axes, so its centre turns with it."""
        op = self._op
        near, far = self._slice(offsets, 0, 2), self._slice(offsets, 2, 4)
        middle = op("Mul", op("Add", near, far), floats(0.5))
        x, y = self._slice(middle, 0, 1), self._slice(middle, 1, 2)
        cos, sin = op("Cos", angle), op("Sin", angle)
        rotated_x = op("Sub", op("Mul", x, cos), op("Mul", y, sin))
        rotated_y = op("Add", op("Mul", x, sin), op("Mul", y, cos))
        return self._corners(op("Concat", rotated_x, rotated_y, axis=1), op("Sub", far, middle))

    def _from_offsets(self) -> Decoded:
        op, raw = self._op, self._concat_levels("box", 4)
        origins, strides = cells(self._size, self._head.strides)
        centres = op("Mul", op("Add", self._slice(raw, 0, 2), origins), strides)
        halves = op("Mul", op("Exp", self._slice(raw, 2, 4)), strides / 2)
        scores = self._concat_levels("class", self._info.class_count)
        objectness = op("Sigmoid", self._concat_levels("objectness", 1))
        return Decoded(self._corners(centres, halves), scores, True, objectness)

    def _with_landmarks(self) -> Decoded:
        """YuNet's boxes and scores are YOLOX's."""
        op, decoded = self._op, self._from_offsets()
        assert decoded.objectness is not None
        origins, strides = cells(self._size, self._head.strides)
        starts = np.tile(origins, (YUNET_LANDMARKS, 1))
        points = op("Mul", op("Add", self._concat_levels("extra", 0), starts), strides)
        scores = op("Mul", op("Sigmoid", decoded.scores), decoded.objectness)
        return Decoded(decoded.corners, scores, extras=points)

    def _from_anchors(self) -> Decoded:
        op, head = self._op, self._head
        flat, origins, strides, sizes = [], [], [], []
        unit_sizes = [[1.0] * 2 * ANCHORS_PER_CELL] * len(head.strides)
        levels = self._tensors["all"], head.strides, head.anchor_sizes or unit_sizes
        for tensor, stride, anchor_sizes in zip(*levels, strict=True):
            origin, cell_strides = cells(self._size, [stride])
            count = len(cell_strides)
            by_anchor = self._builder.reshape(tensor, 0, ANCHORS_PER_CELL, -1, count)
            by_channel = op("Transpose", by_anchor, perm=[0, 2, 1, 3])
            flat.append(self._builder.reshape(by_channel, 0, 0, -1))
            origins.append(np.tile(origin, ANCHORS_PER_CELL))
            strides.append(np.tile(cell_strides, ANCHORS_PER_CELL))
            sizes.append(np.repeat(floats(anchor_sizes).reshape(-1, 2).T, count, axis=1))
        raw = self._as_float(op("Concat", *flat, axis=2))
        activated, steps = op("Sigmoid", self._slice(raw, 0, 5)), np.hstack(strides)
        centres = op("Mul", self._slice(activated, 0, 2), 2 * steps)
        centres = op("Add", centres, (np.hstack(origins) - 0.5) * steps)
        roots = self._slice(activated, 2, 4)
        halves = op("Mul", op("Mul", roots, roots), 2 * np.hstack(sizes))
        end = 5 + self._info.class_count
        return Decoded(
            self._corners(centres, halves),
            self._slice(raw, 5, end),
            are_logits=True,
            objectness=self._slice(activated, 4, 5),
            extras=self._slice(raw, end, 2**31) if self._info.family.task == "segment" else None,
        )

    def _from_queries(self) -> Decoded:
        table = self._columns("all")
        return Decoded(self._scaled(table), self._slice(table, 4, 4 + self._info.class_count))

    def _from_pair(self, activation: str | None) -> Decoded:
        scores = self._columns("class")
        if activation:
            scores = self._op(activation, scores, axis=1)
        scores = self._slice(scores, 0, self._info.class_count)
        return Decoded(self._scaled(self._columns("box")), scores)

    def _scaled(self, fractions: str) -> str:
        sides = floats(self._size[::-1])[:, None]
        centres = self._op("Mul", self._slice(fractions, 0, 2), sides)
        return self._corners(centres, self._op("Mul", self._slice(fractions, 2, 4), sides / 2))

    def _corners(self, centres: str, halves: str) -> str:
        near, far = self._op("Sub", centres, halves), self._op("Add", centres, halves)
        return self._op("Concat", near, far, axis=1)

    def _by_anchor(self, values: Array) -> str | Array:
        """`values` end in an axis of all anchors."""
        if self._anchors is None:
            return floats(values)
        return self._op("Gather", floats(values), self._anchors, axis=-1)

    def _concat_levels(self, role: str, *channels: int) -> str:
        flat = [self._builder.reshape(tensor, 0, *channels, -1) for tensor in self._tensors[role]]
        return self._as_float(self._op("Concat", *flat, axis=len(channels) + 1))

    def _columns(self, role: str) -> str:
        return self._as_float(self._op("Transpose", *self._tensors[role], perm=[0, 2, 1]))

    def _as_float(self, tensor: str) -> str:
        return self._op("Cast", tensor, to=TensorProto.FLOAT)
