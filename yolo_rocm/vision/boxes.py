"""Upright and oriented boxes: overlap and non-maximum suppression.

An upright box is left, top, right and bottom in the last axis. The other axes broadcast.
"""

import cv2
import numpy as np

from yolo_rocm.settings.regions import cross
from yolo_rocm.types import Array

_CLASS_OFFSET = 1e7
"""Wider than any image, and small enough that doubles keep a box exact."""
_BLOCK = 128
"""Candidates for each step of rotated NMS: a balance of NumPy overhead and needless pairs."""
_TINY = 1e-9


def intersection(a: Array, b: Array) -> Array:
    corners = np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])
    return np.concatenate(corners, axis=-1)


def area(boxes: Array) -> Array:
    return np.asarray((boxes[..., 2:] - boxes[..., :2]).clip(0).prod(axis=-1))


def iou(a: Array, b: Array) -> Array:
    shared = area(intersection(a, b))
    return np.asarray(shared / np.maximum(area(a) + area(b) - shared, _TINY))


def nms(boxes: Array, scores: Array, class_ids: Array | None, iou_threshold: float) -> Array:
    """The indices of the survivors, best first. With no `class_ids`, it crosses classes."""
    if len(boxes) == 0:
        return np.empty(0, np.intp)
    # Shifting each class along x keeps classes apart. OpenCV's NMSBoxesBatched does the same, but
    # lets them overlap when a coordinate is negative.
    classes = [0] * len(boxes) if class_ids is None else class_ids.tolist()
    rectangles = [
        (left + class_id * _CLASS_OFFSET, top, right - left, bottom - top)  # OpenCV wants the size.
        for (left, top, right, bottom), class_id in zip(boxes.tolist(), classes, strict=True)
    ]
    kept = cv2.dnn.NMSBoxes(rectangles, scores.tolist(), 0.0, iou_threshold)
    return np.asarray(kept, np.intp).reshape(-1)


def corners_of(boxes: Array, angles: Array) -> Array:
    """[N, 4, 2]: each box turned clockwise about its centre, from what was its top left."""
    boxes = boxes.astype(np.float64).reshape(-1, 1, 4)
    centres, halves = (boxes[..., :2] + boxes[..., 2:]) / 2, (boxes[..., 2:] - boxes[..., :2]) / 2
    x, y = np.moveaxis(halves * [(-1, -1), (1, -1), (1, 1), (-1, 1)], -1, 0)
    radians = angles.astype(np.float64).reshape(-1, 1)
    cos, sin = np.cos(radians), np.sin(radians)
    corners: Array = centres + np.stack([x * cos - y * sin, x * sin + y * cos], axis=-1)
    return corners.astype(np.float32)


def upright_boxes(polygons: Array) -> Array:
    """[N, 4]: the box around each polygon, not clipped."""
    return np.concatenate([polygons.min(axis=1), polygons.max(axis=1)], axis=1)


def polygon_areas(polygons: Array) -> Array:
    return np.asarray(np.abs(cross(*_sides(polygons.astype(np.float64)))))


def shared_areas(first: Array, second: Array) -> Array:
    """The area that each row of `first` shares with the same row of `second`."""
    first, second = first.astype(np.float64), second.astype(np.float64)
    across, down = _sides(first)
    signed_areas = cross(across, down)
    scale = np.where(np.abs(signed_areas) > _TINY, signed_areas, 1)[:, None]
    # In coordinates where `first` is the unit square, clipping to it is only clamping. That has
    # no special cases for edges that touch or coincide.
    corners = second - first[:, :1]
    x, y = cross(corners, down[:, None]) / scale, cross(across[:, None], corners) / scale
    shared = _area_in_unit_square(x, y) * np.abs(signed_areas)
    return np.asarray(np.minimum(shared, np.minimum(np.abs(signed_areas), polygon_areas(second))))


def polygon_iou(first: Array, second: Array) -> Array:
    """Row by row. A polygon with no area overlaps nothing."""
    shared = shared_areas(first, second)
    union = polygon_areas(first) + polygon_areas(second) - shared
    return np.asarray(np.minimum(shared / np.maximum(union, _TINY), 1))


def rotated_nms(
    polygons: Array, scores: Array, class_ids: Array | None, iou_threshold: float
) -> Array:
    """The indices of the survivors, best first. With no `class_ids`, it crosses classes."""
    # OpenCV's NMSBoxesRotated lets a large box suppress any small one inside it.
    classes = np.zeros(len(scores), np.int64) if class_ids is None else class_ids
    left, top, right, bottom = upright_boxes(polygons).T.copy()

    def overlaps(rows: Array, columns: Array) -> Array:
        pairs: Array = classes[rows, None] == classes[columns]
        pairs &= (left[rows, None] < right[columns]) & (right[rows, None] > left[columns])
        pairs &= (top[rows, None] < bottom[columns]) & (bottom[rows, None] > top[columns])
        if rows is columns:
            pairs = np.triu(pairs, 1)
        a, b = np.nonzero(pairs)
        pairs[a, b] = polygon_iou(polygons[rows[a]], polygons[columns[b]]) > iou_threshold
        return pairs

    waiting = np.argsort(-scores, kind="stable")
    kept = [waiting[:0]]
    while len(waiting):
        block, waiting = waiting[:_BLOCK], waiting[_BLOCK:]
        is_suppressed = np.zeros(len(block), bool)
        for row, suppresses in enumerate(overlaps(block, block)):
            if not is_suppressed[row]:
                is_suppressed |= suppresses
        kept.append(block[~is_suppressed])
        waiting = waiting[~overlaps(kept[-1], waiting).any(axis=0)]
    return np.concatenate(kept)


def _sides(polygons: Array) -> tuple[Array, Array]:
    return polygons[:, 1] - polygons[:, 0], polygons[:, 3] - polygons[:, 0]


def _area_in_unit_square(x: Array, y: Array) -> Array:
    """Green's theorem: around the outline, the integral of clamped x over clamped y."""
    next_x, next_y = np.roll(x, -1, axis=1), np.roll(y, -1, axis=1)
    start_y, end_y = y.clip(0, 1), next_y.clip(0, 1)
    slope = (next_x - x) / np.where(start_y == end_y, 1, next_y - y)
    start_x, end_x = x + (start_y - y) * slope, x + (end_y - y) * slope
    is_upright = np.abs(end_x - start_x) < 1e-7
    integral = _integral_of_clamp(end_x) - _integral_of_clamp(start_x)
    run = np.where(is_upright, 1, end_x - start_x)
    mean_x = np.where(is_upright, start_x.clip(0, 1), integral / run)
    return np.asarray(np.abs((mean_x * (end_y - start_y)).sum(axis=1)))


def _integral_of_clamp(x: Array) -> Array:
    return np.asarray(x.clip(0, 1) ** 2 / 2 + np.maximum(x - 1, 0))
