"""How each kind of output is arranged, and how one image's part of it is read."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from yolo_rocm.types import Array, Size

Shape = tuple[int, ...]
_Width = Callable[[Sequence[Shape], Size], int | None]

_STRIDE_SETS = ((8, 16, 32), (4, 8, 16, 32), (8, 16, 32, 64), (16, 32))
YUNET_LANDMARKS = 5
_YUNET_CHANNELS = (1, 1, 4, 2 * YUNET_LANDMARKS)
"""Its class score, objectness, box and landmarks. Each has an output for each stride."""
_EVEN_SPREAD = 0.15
_ROW_SPREAD = 0.1
"""The standard deviation of rows' means: 0.26 for fractions, and under 0.05 for offsets."""
ANCHORS_PER_CELL = 3
"""In YOLOv5 and v7. Later models have one."""


class Predictions(NamedTuple):
    """A column for each anchor, query or reported row."""

    corners: Array
    """[4, N], in input pixels. An oriented box is given before its rotation."""
    scores: Array
    """[classes, N] probabilities, or [1, N] with `class_ids`."""
    extras: Array
    """[E, N]: mask coefficients, keypoints or an angle."""
    class_ids: Array | None = None


class RawOutputs(NamedTuple):
    """A run's outputs, and which image of the batch to read."""

    outputs: Sequence[Array]
    slot: int
    class_count: int
    size: Size


@dataclass(frozen=True)
class Layout:
    pattern: str
    """For messages."""
    width: _Width
    """How many class and extra channels these shapes hold. None if they do not fit."""
    read: Callable[[RawOutputs], Predictions]
    has_class_scores: bool = True
    """False if the graph reports one class id and score for each box."""


def anchor_counts(size: Size) -> list[int]:
    return [len(cells(size, strides)[1]) for strides in _STRIDE_SETS]


def grid_axis(shape: Shape, size: Size) -> int | None:
    """The axis of a [batch, A, B] output that has an entry for each anchor, if one does."""
    counts = [count * each for count in anchor_counts(size) for each in (1, ANCHORS_PER_CELL)]
    axes = (axis for axis in (1, 2) if shape[axis] in counts)
    return max(axes, key=shape.__getitem__, default=None)


def spans_unit_range(centres: Array) -> bool:
    """Whether [2, N] centres are spread evenly from 0 to 1, as a decoded grid's fractions are.

    Every anchor's box lies near its own cell, so this holds on any picture. Offsets within cells
    can be spread evenly too, but they average out along a row of the grid.
    """
    shares = np.linspace(0.05, 0.95, 19)
    is_even = np.abs(np.quantile(centres, shares, axis=1).T - shares).max() < _EVEN_SPREAD
    runs = np.array_split(centres, math.isqrt(centres.shape[1]), axis=1)
    return bool(is_even and np.std([run.mean(axis=1) for run in runs], axis=0).max() > _ROW_SPREAD)


def cells(size: Size, strides: Sequence[int]) -> tuple[Array, Array]:
    """[2, N] columns and rows of every grid cell, and [N] their strides."""
    grids = [np.indices([-(-side // s) for side in size]).reshape(2, -1)[::-1] for s in strides]
    lengths = [grid.shape[1] for grid in grids]
    return np.hstack(grids).astype(np.float32), np.repeat(strides, lengths).astype(np.float32)


def box_output(pair: Sequence[Array]) -> int:
    """Which of two outputs holds the boxes. With four classes, the logits are the negative one."""
    return min((0, 1), key=lambda index: (pair[index].shape[-1] != 4, pair[index].min() < 0))


def _corners(centres_and_sizes: Array) -> Array:
    centres, halves = centres_and_sizes[:2], centres_and_sizes[2:4] / 2
    return np.vstack([centres - halves, centres + halves])


def _in_pixels(fractions: Array, size: Size) -> Array:
    return fractions * np.array(size[::-1] * 2, np.float32)[:, None]


def _single_shape(shapes: Sequence[Shape], rank: int = 3) -> Shape | None:
    return shapes[0] if len(shapes) == 1 and len(shapes[0]) == rank else None


def _columns_width(shapes: Sequence[Shape], size: Size) -> int | None:
    shape = _single_shape(shapes)
    return shape[1] - 4 if shape and shape[2] in anchor_counts(size) else None


def _read_columns(raw: RawOutputs) -> Predictions:
    table, end = raw.outputs[0][raw.slot], 4 + raw.class_count
    return Predictions(_corners(table), table[4:end], table[end:])


def _cells_width(per_cell: int) -> _Width:
    def width(shapes: Sequence[Shape], size: Size) -> int | None:
        shape = _single_shape(shapes)
        return shape[2] - 5 if shape and shape[1] / per_cell in anchor_counts(size) else None

    return width


def _read_objectness(raw: RawOutputs) -> Predictions:
    table, end = raw.outputs[0][raw.slot].T, 5 + raw.class_count
    return Predictions(_corners(table), table[4] * table[5:end], table[end:])


def _read_offsets(raw: RawOutputs) -> Predictions:
    table = raw.outputs[0][raw.slot].T
    stride_set = _STRIDE_SETS[anchor_counts(raw.size).index(table.shape[1])]
    origins, strides = cells(raw.size, stride_set)
    return _read_objectness(raw)._replace(corners=_offset_corners(table, origins, strides))


def _offset_corners(offsets: Array, origins: Array, strides: Array) -> Array:
    return _corners(np.vstack([offsets[:2] + origins, np.exp(offsets[2:4])]) * strides)


def _yunet_width(shapes: Sequence[Shape], size: Size) -> int | None:
    counts = [len(cells(size, [stride])[1]) for stride in _STRIDE_SETS[0]]
    expected = [(count, channels) for channels in _YUNET_CHANNELS for count in counts]
    return 1 + _YUNET_CHANNELS[-1] if [shape[1:] for shape in shapes] == expected else None


def _read_yunet(raw: RawOutputs) -> Predictions:
    levels = [output[raw.slot].T for output in raw.outputs]
    scores, objectness, boxes, points = (np.hstack(levels[n : n + 3]) for n in (0, 3, 6, 9))
    origins, strides = cells(raw.size, _STRIDE_SETS[0])
    points = (points + np.tile(origins, (YUNET_LANDMARKS, 1))) * strides
    # OpenCV reports this product's root, which no threshold made for other models would suit.
    return Predictions(_offset_corners(boxes, origins, strides), scores * objectness, points)


def _rows_width(leading: int) -> _Width:
    def width(shapes: Sequence[Shape], size: Size) -> int | None:
        shape = _single_shape(shapes)
        return shape[2] - leading if shape and shape[2] not in anchor_counts(size) else None

    return width


def _read_rows(raw: RawOutputs) -> Predictions:
    table = raw.outputs[0][raw.slot].T
    return Predictions(table[:4], table[4:5], table[6:], table[5])


def _read_centred_rows(raw: RawOutputs) -> Predictions:
    rows = _read_rows(raw)
    return rows._replace(corners=_corners(rows.corners))


def _read_fraction_rows(raw: RawOutputs) -> Predictions:
    rows = _read_centred_rows(raw)
    return rows._replace(corners=_in_pixels(rows.corners, raw.size))


def _read_queries(raw: RawOutputs) -> Predictions:
    table = raw.outputs[0][raw.slot].T
    return Predictions(_in_pixels(_corners(table), raw.size), table[4:], table[:0])


def _flat_width(shapes: Sequence[Shape], size: Size) -> int | None:
    shape = _single_shape(shapes, rank=2)
    return 0 if shape and shape[1] == 7 else None


def _flat_reader(
    score: int, class_id: int, corners: Shape = (1, 2, 3, 4)
) -> Callable[[RawOutputs], Predictions]:
    def read(raw: RawOutputs) -> Predictions:
        (rows,) = raw.outputs
        table = rows[rows[:, 0] == raw.slot].T
        return Predictions(table[list(corners)], table[score][None], table[:0], table[class_id])

    return read


def _pair_width(spare: int) -> _Width:
    def width(shapes: Sequence[Shape], size: Size) -> int | None:
        match sorted(shapes, key=lambda shape: shape[-1:] != (4,)):
            case [(_, boxes, 4), (_, rows, slots)] if boxes == rows:
                return slots - spare
        return None

    return width


def _pair_reader(activate: Callable[[Array], Array]) -> Callable[[RawOutputs], Predictions]:
    def read(raw: RawOutputs) -> Predictions:
        index = box_output(raw.outputs)
        boxes, logits = (raw.outputs[i][raw.slot].T for i in (index, 1 - index))
        scores = activate(logits)[: raw.class_count]
        return Predictions(_in_pixels(_corners(boxes), raw.size), scores, scores[:0])

    return read


def _softmax(logits: Array) -> Array:
    odds = np.exp(logits - logits.max(axis=0))
    return np.asarray(odds / odds.sum(axis=0))


def _sigmoid(logits: Array) -> Array:
    return np.exp(-np.logaddexp(0, -logits))


def _corner_pair_width(shapes: Sequence[Shape], size: Size) -> int | None:
    match shapes:
        case [(_, boxes, 4), (_, rows, classes)] if boxes == rows and rows in anchor_counts(size):
            return classes
    return None


def _read_corner_pair(raw: RawOutputs) -> Predictions:
    corners, scores = (output[raw.slot].T for output in raw.outputs)
    return Predictions(corners, scores, scores[:0])


def _counted_width(shapes: Sequence[Shape], size: Size) -> int | None:
    match shapes:
        case [(_, 1), (_, _, 4), (_, _), (_, _)]:
            return 0
    return None


def _read_counted(raw: RawOutputs) -> Predictions:
    (count,), *columns = (output[raw.slot] for output in raw.outputs)
    corners, scores, class_ids = (column[: int(count)].T for column in columns)
    return Predictions(corners, scores[None], corners[:0], class_ids)


def _triple_width(shapes: Sequence[Shape], size: Size) -> int | None:
    match shapes:
        case [(_, _), (_, _, 4), (_, _)]:
            return 0
    return None


def _read_triple(raw: RawOutputs) -> Predictions:
    class_ids, corners, scores = (output[raw.slot].T for output in raw.outputs)
    return Predictions(_in_pixels(corners, raw.size), scores[None], corners[:0], class_ids)


COLUMNS = Layout("[batch, 4 + classes, {cells}]", _columns_width, _read_columns)
ANCHORED = Layout(
    "[batch, {anchors}, 5 + classes]", _cells_width(ANCHORS_PER_CELL), _read_objectness
)
CELLS = Layout("[batch, {cells}, 5 + classes]", _cells_width(1), _read_objectness)
OFFSETS = Layout(CELLS.pattern, _cells_width(1), _read_offsets)
LEVELS = Layout("twelve outputs, four for each stride", _yunet_width, _read_yunet)
ROWS = Layout("[batch, N, 6]", _rows_width(6), _read_rows, False)
CENTRED_ROWS = Layout("[batch, N, 7]", _rows_width(6), _read_centred_rows, False)
FRACTION_ROWS = Layout(ROWS.pattern, _rows_width(6), _read_fraction_rows, False)
QUERIES = Layout("[batch, N, 4 + classes]", _rows_width(4), _read_queries)
FLAT_CLASS_FIRST = Layout("[N, 7]", _flat_width, _flat_reader(score=6, class_id=5), False)
FLAT_SCORE_FIRST = Layout("[N, 7]", _flat_width, _flat_reader(score=5, class_id=6), False)
FLAT_BOX_LAST = Layout("[N, 7]", _flat_width, _flat_reader(2, 1, corners=(3, 4, 5, 6)), False)
FLAT_Y_FIRST = Layout("[N, 7]", _flat_width, _flat_reader(2, 1, corners=(4, 3, 6, 5)), False)
# The slots after the classes all mean "no object".
SOFTMAX_PAIR = Layout("logits and boxes", _pair_width(spare=1), _pair_reader(_softmax))
SIGMOID_PAIR = Layout("logits and boxes", _pair_width(spare=0), _pair_reader(_sigmoid))
CORNER_PAIR = Layout("boxes and scores", _corner_pair_width, _read_corner_pair)
COUNTED = Layout("a count, boxes, scores and classes", _counted_width, _read_counted, False)
TRIPLE = Layout("labels, boxes and scores", _triple_width, _read_triple, False)
