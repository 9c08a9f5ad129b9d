"""Cuts a large image into overlapping tiles, and merges what was found in them."""

import math
from collections.abc import Sequence

import numpy as np

from yolo_rocm.types import Array, Detections, Size
from yolo_rocm.vision.nms import nms

Window = tuple[int, int, int, int]
"""Left, top, right, bottom."""

_EDGE_SHARE = 0.008
"""A box this close to a seam, as a share of the tile's side, may be cut by it."""
_SAME_OBJECT_IOU = 0.5
_CONTAINED_SHARE = 0.7


def tile_windows(image_size: Size, tile_size: Size, overlap: float) -> list[Window]:
    """The whole image first, then evenly spread tiles that overlap by at least `overlap`."""

    def spans(length: int, side: int) -> list[tuple[int, int]]:
        side = min(side, length)
        count = 1 + math.ceil((length - side) / max(1, int(side * (1 - overlap))))
        starts = np.linspace(0, length - side, count).round().astype(int).tolist()
        return [(start, start + side) for start in starts]

    height, width = image_size
    tiles = [
        (left, top, right, bottom)
        for top, bottom in spans(height, tile_size[0])
        for left, right in spans(width, tile_size[1])
    ]
    return [(0, 0, width, height), *tiles] if len(tiles) > 1 else tiles


def merge_tiles(
    found: Sequence[Detections], windows: Sequence[Window], iou_threshold: float, agnostic: bool
) -> Detections:
    """One detection per object, from what was `found` in each window's own coordinates.

    Complete boxes go through NMS. A box that a seam cuts is dropped if a complete one explains it,
    and otherwise joined with its other pieces.
    """
    views = np.repeat(np.array(windows, np.float32), [len(part) for part in found], axis=0)
    boxes = np.concatenate([part.boxes for part in found]) + np.tile(views[:, :2], 2)
    scores = np.concatenate([part.scores for part in found])
    class_ids = np.concatenate([part.class_ids for part in found])
    kinds = np.zeros_like(class_ids) if agnostic else class_ids

    margins = np.tile(views[:, 2:] - views[:, :2], 2) * _EDGE_SHARE
    is_cut = ((np.abs(boxes - views) <= margins) & (views != windows[0])).any(axis=1)
    complete = np.flatnonzero(~is_cut)
    complete = complete[nms(boxes[complete], scores[complete], kinds[complete], iou_threshold)]

    pieces = []
    for piece in np.flatnonzero(is_cut):
        rivals = boxes[complete[kinds[complete] == kinds[piece]]]
        if not _explained(boxes[piece], views[piece], rivals):
            pieces.append(piece)
    joined = _join(np.array(pieces, np.intp), boxes, views, scores, kinds)

    rows = np.concatenate([complete, joined])
    rows = rows[nms(boxes[rows], scores[rows], kinds[rows], iou_threshold)]
    return Detections(boxes[rows], scores[rows], class_ids[rows], found[0].names)


def _explained(piece: Array, view: Array, complete: Array) -> bool:
    is_inside = _area(_common(complete, piece)) > _CONTAINED_SHARE * _area(piece)
    return bool((is_inside | (_iou(_common(complete, view), piece) > _SAME_OBJECT_IOU)).any())


def _join(pieces: Array, boxes: Array, views: Array, scores: Array, kinds: Array) -> Array:
    """Grows the best piece of each object to span them all, and returns those pieces."""
    remaining = pieces[np.argsort(-scores[pieces], kind="stable")]
    leaders = []
    while len(remaining):
        members, remaining = [remaining[0]], remaining[1:]
        for member in members:  # The list grows as neighbours are found.
            # Two pieces are one object if they agree where both tiles can see.
            here, there = boxes[member], boxes[remaining]
            agreement = _iou(_common(here, views[remaining]), _common(there, views[member]))
            is_same = (agreement > _SAME_OBJECT_IOU) & (kinds[remaining] == kinds[member])
            is_same &= (views[remaining] != views[member]).any(axis=1)
            members.extend(remaining[is_same])
            remaining = remaining[~is_same]
        boxes[members[0]] = *boxes[members, :2].min(axis=0), *boxes[members, 2:].max(axis=0)
        leaders.append(members[0])
    return np.array(leaders, np.intp)


def _common(a: Array, b: Array) -> Array:
    corners = np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])
    return np.concatenate(corners, axis=-1)


def _area(boxes: Array) -> Array:
    return np.asarray((boxes[..., 2:] - boxes[..., :2]).clip(0).prod(axis=-1))


def _iou(a: Array, b: Array) -> Array:
    shared = _area(_common(a, b))
    return np.asarray(shared / np.maximum(_area(a) + _area(b) - shared, 1e-9))
