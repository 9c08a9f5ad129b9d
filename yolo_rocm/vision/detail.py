"""Closer views of a large picture, in which --blur finds what the whole view is too coarse for.

The views form a pyramid of tiles, down to one pixel of the picture for each pixel of the input.
Whoever is too small for one level and too large for another fits a level in between.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from yolo_rocm.settings.detection import View
from yolo_rocm.types import Detections, Size, Window
from yolo_rocm.vision.blur import SURE_SCORE
from yolo_rocm.vision.boxes import area, intersection, nms
from yolo_rocm.vision.tiles import tile_windows

HIDING_IOU = 0.7
_HARMLESS_SHRINK = 1.25
"""A picture that shrinks by no more than this, to fit the input, gets no tiles."""
_LARGEST_STEP = 2.5
"""In scale, from one level to the next."""
_OVERLAP = 0.2
_LEAST_WRAPPING_ASPECT = 1.98
"""A 360-degree picture is at least twice as wide as high, give or take a crop."""
_EDGE_SHARE = 0.01
_PIECE_SHARE = 0.7
_LARGE_SHARE = 0.5
_LARGE_SCORE = 0.5
"""A box over that share of its tile needs this score. A coarser level sees such an object well,
and a model readily takes a close-up of fur or cloth for a person."""


def closer_windows(image_size: Size, input_size: Size) -> list[Window]:
    """The views besides the whole picture. One that passes the right edge goes on at the left."""
    height, width = image_size
    shrink = max(height / input_size[0], width / input_size[1])
    levels = math.ceil(math.log(shrink, _LARGEST_STEP)) if shrink > _HARMLESS_SHRINK else 0
    may_wrap = width >= _LEAST_WRAPPING_ASPECT * height
    windows = [_across_the_seam((0, 0, width, height), width)] if may_wrap else []
    for level in reversed(range(levels)):
        scale = shrink ** (level / levels)
        tile_size = round(input_size[0] * scale), round(input_size[1] * scale)
        tiles = tile_windows(image_size, tile_size, _OVERLAP)[1:]
        windows += tiles
        if may_wrap:
            windows += [_across_the_seam(tile, width) for tile in tiles if tile[0] == 0]
    return windows


def in_picture(own: Sequence[View], closer: Sequence[View], width: int) -> Detections:
    """All that the frame's `own` runs and the `closer` ones found, in the picture's coordinates."""
    parts = [_moved(found, *window[:2]) for window, found in own]
    if closer:
        placed = [_moved(_credible(found, window), *window[:2]) for window, found in closer]
        more = joined([*placed, *(_moved(part, -width, 0) for part in placed)])
        # A box across the seam is now at both edges. Each stays whole, to keep its margin.
        parts.append(distinct(more[(more.boxes[:, 0] < width) & (more.boxes[:, 2] > 0)]))
    return joined(parts)


def distinct(found: Detections) -> Detections:
    """Best first, without those that repeat another."""
    return found[nms(found.boxes, found.scores, found.class_ids, HIDING_IOU)]


def without_pieces(own: Sequence[View], closer: Sequence[View], size: Size) -> Detections:
    """Each object once, and with its top. What a tile cuts counts only if no view has it whole."""

    def uncut_at(sides: slice) -> Detections:
        kept = ([_uncut(view, size, sides) for view in views] for views in (own, closer))
        return in_picture(next(kept), next(kept), size[1])

    whole, pieces = uncut_at(np.s_[:]), uncut_at(np.s_[1:2])
    shared = area(intersection(pieces.boxes[:, None], whole.boxes[whole.scores > SURE_SCORE]))
    is_new = shared.max(axis=1, initial=0) < _PIECE_SHARE * area(pieces.boxes)
    return distinct(joined([whole, pieces[is_new]]))


def joined(parts: Sequence[Detections]) -> Detections:
    """Their boxes, and their keypoints if all have them."""
    if not parts:
        return Detections(np.empty((0, 4), np.float32), np.empty(0, "f"), np.empty(0, int), ())
    fields = ["boxes", "scores", "class_ids"]
    fields += ["keypoints"] * all(part.keypoints is not None for part in parts)
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts]) for name in fields
    }
    return Detections(names=parts[0].names, **arrays)


def _uncut(view: View, size: Size, sides: slice) -> View:
    """Without the boxes that touch those of its sides that are not the picture's."""
    (left, top, right, bottom), found = view
    is_seam = np.array(view.window) != (0, 0, size[1], size[0])
    touches = np.abs(found.boxes - (0, 0, right - left, bottom - top)) < _EDGE_SHARE * (
        right - left
    )
    return View(view.window, found[~(touches & is_seam)[:, sides].any(axis=1)])


def _credible(part: Detections, window: Window) -> Detections:
    left, top, right, bottom = window
    longer_sides = (part.boxes[:, 2:] - part.boxes[:, :2]).max(axis=1)
    is_small = longer_sides <= _LARGE_SHARE * max(right - left, bottom - top)
    return part[is_small | (part.scores > _LARGE_SCORE)]


def _across_the_seam(window: Window, width: int) -> Window:
    """Moves a window from the left edge to be centred where the two edges meet."""
    _, top, side, bottom = window
    left = width - side // 2
    return left, top, left + side, bottom


def _moved(part: Detections, x: int, y: int) -> Detections:
    points = None if part.keypoints is None else part.keypoints + np.array([x, y, 0], np.float32)
    return replace(part, boxes=part.boxes + np.array([x, y, x, y], np.float32), keypoints=points)
