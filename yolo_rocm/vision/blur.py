"""Decides what to hide in a picture or a video's frame, and hides it.

A detector misses an object now and then, and one sharp frame defeats the purpose. So each box is
linked to its best match in a later frame and in an earlier one, and is held where it has none.
Unlike in tracking, many boxes may link to one: identities do not matter.
"""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from yolo_rocm.types import Array, Detections, Image, Size
from yolo_rocm.vision.boxes import area, iou

HOLD_SECONDS = 1.0
"""How long a box is held after it was last seen, and before it was first seen."""

SURE_SCORE = 0.25
"""Only sure boxes are linked and held. A weaker box becomes sure when one links to it."""
_ALONE_SCORE = 0.1
"""Above this, a box is hidden in its own frame, with or without a link."""
SMALL_SHARE = 0.02
"""So is a box of any score that takes less of the picture. Small people score low, and a mistake
costs little."""
_NEAR_SECONDS = 0.21
"""A box may hold only part of its object, so it is also hidden in the frames this near."""
_LONGEST_STEP_SECONDS = 0.2
"""A longer step between frames counts as this, so that a box is held for several frames."""
_LINK_IOU = 0.4
_OTHER_CLASS_IOU = 0.7
# In sizes, where a box's size is the root of its area.
_MARGIN = 0.15
_GROWTH_PER_SECOND = 0.5
_PART_GROWTH_PER_SECOND = 1.5
"""A face or a plate is small, and moves as fast as what it is a part of."""
_FASTEST_GROWTH = 0.1
"""In picture heights a second. Beyond it, a held part grows only as other boxes do."""
_EDGE_REACH = 0.5
_LEAST_MARGIN_PIXELS = 4

_MOST_CELLS = 3
"""Across the shorter side of a box. Twice as many fit along the longer."""
_LEAST_CELL_PIXELS = 8
_LATER, _EARLIER = 0, 1


class Cover(NamedTuple):
    """What --blur hides, in pixels: a box, and a margin around it."""

    box: list[int]
    margin: int
    polygon: list[list[int]] | None = None
    """If only this part of the box is hidden."""


class Candidates:
    """One frame's boxes. They are in picture heights, as a camera's size may change."""

    def __init__(
        self,
        found: Detections,
        unreported: Detections,
        hidden_classes: Array,
        size: Size,
        part_classes: Array | None = None,
    ) -> None:
        parts = found, unreported
        self.size, self.time = size, 0.0
        self.boxes = np.concatenate([part.boxes for part in parts]).astype(float) / size[0]
        class_ids = np.concatenate([part.class_ids for part in parts])
        self.is_hidden_class = hidden_classes[class_ids]
        self.growths = np.full((len(class_ids), 1), _GROWTH_PER_SECOND)
        if part_classes is not None:
            self.growths[part_classes[class_ids]] = _PART_GROWTH_PER_SECOND
        self.scores = np.concatenate([part.scores for part in parts]) * self.is_hidden_class
        # What is reported is always sure.
        self.scores[: len(found)] = self.is_hidden_class[: len(found)]
        self.is_sure = self.scores > SURE_SCORE
        self.gaps = np.full((2, len(self.boxes)), math.inf)
        """The seconds to each box's later and earlier link."""
        self.links = np.stack([self.boxes, self.boxes])

    def alone(self) -> list[Cover]:
        """What to hide with no help from other frames."""
        is_small = area(self.boxes) < SMALL_SHARE * self.size[1] / self.size[0]
        is_likely = self.scores > np.where(is_small, 0, _ALONE_SCORE)
        return self.covers(self.is_sure | is_likely, self.size)

    def covers(self, chosen: Array, size: Size) -> list[Cover]:
        return _covers(self.boxes[chosen], size)

    def unlinked(self, way: int) -> Array:
        return np.flatnonzero(self.is_sure & np.isinf(self.gaps[way]))

    def link(self, other: "Candidates", way: int) -> bool:
        """Links what has no link that way. Returns whether any of the other's boxes became sure."""
        if not len(rows := self.unlinked(way)) or not len(other.boxes):
            return False
        gap = abs(other.time - self.time)
        ours = _grown(self.boxes[rows], self.growths[rows] * gap)
        fits = iou(ours[:, None], _grown(other.boxes, other.growths * gap))
        if not other.is_hidden_class.all():
            is_same = iou(self.boxes[rows, None], other.boxes) > _OTHER_CLASS_IOU
            fits *= other.is_hidden_class | is_same
        fits = np.where(fits > _LINK_IOU, fits + other.is_sure, 0)
        rows, columns = rows[fits.any(axis=1)], fits.argmax(axis=1)[fits.any(axis=1)]
        self.gaps[way, rows], self.links[way, rows] = gap, other.boxes[columns]
        is_new = ~other.is_sure[columns]
        rows, columns = rows[is_new], columns[is_new]
        other.gaps[1 - way, columns], other.links[1 - way, columns] = gap, self.boxes[rows]
        other.is_sure[columns] = True
        return bool(len(columns))

    def held(self, time: float, size: Size) -> list[Cover]:
        """Its boxes in a frame that lies before their links, or where they have none."""
        way, age = _LATER if time > self.time else _EARLIER, abs(time - self.time)
        if not (chosen := self.is_sure & (self.gaps[way] > age)).any():
            return []
        boxes, gaps = self.boxes[chosen], self.gaps[way, chosen, None]
        boxes = boxes + (self.links[way, chosen] - boxes) * age / gaps
        most = _FASTEST_GROWTH / np.maximum(_sizes(boxes), 1e-6)
        growths = most.clip(_GROWTH_PER_SECOND, self.growths[chosen])
        boxes = _grown(boxes, growths * np.minimum(age, gaps - age))
        # An object beside an edge may be coming in or going out.
        edges = np.array([0, 0, size[1] / size[0], 1])
        return _covers(
            np.where(abs(boxes - edges) < _EDGE_REACH * _sizes(boxes), edges, boxes), size
        )


class Timeline:
    """The recent frames of one video or camera."""

    def __init__(self) -> None:
        self._recent: deque[Candidates] = deque()
        self._last_seconds = -math.inf
        self.now = 0.0

    def add(self, new: Candidates, seconds: float) -> None:
        new.time = self.now + min(max(seconds - self._last_seconds, 1e-3), _LONGEST_STEP_SECONDS)
        self.now, self._last_seconds = new.time, seconds
        reachable = [one for one in reversed(self._recent) if self.now - one.time <= HOLD_SECONDS]
        for earlier in reachable:
            earlier.link(new, _LATER)
        unlinked_frames = [new]
        for earlier in reachable:
            unlinked_frames = [later for later in unlinked_frames if len(later.unlinked(_EARLIER))]
            if sum(later.link(earlier, _EARLIER) for later in unlinked_frames):
                unlinked_frames.append(earlier)
        self._recent.append(new)

    def covers(self, frame: Candidates) -> list[Cover]:
        """Call it for each frame in order, best once `now` is `HOLD_SECONDS` past its `time`."""
        while frame.time - self._recent[0].time > HOLD_SECONDS:
            self._recent.popleft()
        covers = frame.alone()
        for other in self._recent:
            if 0 < (age := abs(other.time - frame.time)) <= _NEAR_SECONDS:
                covers += other.covers(other.is_sure, frame.size)
            if 0 < age <= HOLD_SECONDS:
                covers += other.held(frame.time, frame.size)
        return covers


def hide(image: Image, covers: Sequence[Cover], solid: bool = False) -> Image:
    """A copy with each cover black, or reduced to a few cells of colour."""
    hidden = image.copy()
    by_cell: dict[int, list[Cover]] = {}
    for cover in covers:
        by_cell.setdefault(1 if solid else _cell_pixels(cover), []).append(cover)
    for cell, group in sorted(by_cell.items()):  # The coarsest ends up on top.
        mask = covered(group, (image.shape[0], image.shape[1]))
        left, top, width, height = cv2.boundingRect(mask)
        if not width:
            continue
        # On a fixed grid, the cells do not flicker as boxes move.
        window = np.s_[_whole_cells(top, height, cell), _whole_cells(left, width, cell)]
        fill = np.zeros_like(image[window]) if solid else _in_cells(image[window], cell)
        cv2.copyTo(fill, mask[window], hidden[window])
    return hidden


def covered(covers: Sequence[Cover], size: Size) -> Array:
    """A uint8 mask, with 1 for each hidden pixel."""
    mask = np.zeros(size, np.uint8)
    for (left, top, right, bottom), margin, polygon in covers:
        if polygon:
            cv2.fillPoly(mask, [np.array(polygon, np.int32)], (1,))
        else:
            corners = (left - margin, top - margin), (right + margin - 1, bottom + margin - 1)
            cv2.rectangle(mask, *corners, (1,), cv2.FILLED)
    return mask


def polygon_cover(corners: Array) -> Cover:
    points = corners.round().astype(int)
    return Cover([*points.min(axis=0).tolist(), *points.max(axis=0).tolist()], 0, points.tolist())


def _covers(boxes: Array, size: Size) -> list[Cover]:
    boxes = boxes * size[0]
    margins = np.ceil(np.maximum(_MARGIN * _sizes(boxes)[:, 0], _LEAST_MARGIN_PIXELS))
    pairs = zip(boxes.round().astype(int).tolist(), margins.astype(int).tolist(), strict=True)
    return [Cover(box, margin) for box, margin in pairs]


def _sizes(boxes: Array) -> Array:
    return np.asarray(np.sqrt(area(boxes))[:, None])


def _grown(boxes: Array, sizes: float | Array) -> Array:
    return np.asarray(boxes + sizes * _sizes(boxes) * (-1, -1, 1, 1))


def _cell_pixels(cover: Cover) -> int:
    """A power of two, so that a crowd needs only a few passes."""
    left, top, right, bottom = cover.box
    shorter, longer = sorted((right - left, bottom - top))
    least = max(shorter / _MOST_CELLS, longer / _MOST_CELLS / 2, _LEAST_CELL_PIXELS)
    return 1 << math.ceil(math.log2(least))


def _whole_cells(start: int, length: int, cell: int) -> slice:
    return slice(start // cell * cell, math.ceil((start + length) / cell) * cell)


def _in_cells(image: Image, cell: int) -> Array:
    height, width = image.shape[:2]
    cells = max(1, round(width / cell)), max(1, round(height / cell))
    small = cv2.resize(image, cells, interpolation=cv2.INTER_AREA)
    return cv2.resize(small, (width, height), interpolation=cv2.INTER_LINEAR)
