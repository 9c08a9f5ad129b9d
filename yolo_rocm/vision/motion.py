"""Tells which frames of a video need the network, and which need not even be decoded."""

import math
from collections import deque
from collections.abc import Sequence

import cv2
import numpy as np

from yolo_rocm.settings.regions import Region
from yolo_rocm.types import Array, Size

SAMPLED_SIDE = 640
_LEAST_CHANGE, _LEAST_CHANGE_IN_DARK, _SHARE_OF_LEVEL = 12, 6, 1 / 8
_LEAST_CELLS = 3
"""A frame has changed if so many cells differ by the grey levels above."""
RUNS_AT_REST = 3
"""How many frames the network sees of a scene that has come to rest."""
_REST_STEP_SECONDS = 0.09
_RECHECK_SECONDS, _LONGEST_RECHECK_SECONDS = 5.0, 120.0
"""The network sees a still scene again after the first, and then twice as late each time."""

_MID_GREY = 128
_LEAST_RESIDUAL, _SHARE_OF_CONTRAST = 4, 1 / 4
_LEAST_RESIDUAL_CELLS = 2
_DETAIL = (5, 5)
_NEIGHBOURS = np.ones((9, 9), np.uint8)
_CLOCK_TICKS, _CLOCK_GROUPS = 3, 8
"""It changes in so many of so many groups."""
_CLOCK_MARGIN, _CLOCK_SIZE = 0.15, (7, 18)
_CLOCK_DIGITS = np.ones((3, 7), np.uint8)


class _Changes:
    """Compares each picture with the last that differed, so that a slow change adds up."""

    def __init__(self, regions: Sequence[Region]) -> None:
        self._ignored = [region for region in regions if not region.is_counted]
        self.reference: Array = np.empty(0)
        self.watched: Array = np.empty(0)
        self._least: Array = np.empty(0)

    def of(self, cells: Array, size: Size) -> Array:
        """Which cells have changed."""
        if cells.shape != self.reference.shape:
            self._ignored = [region.tied_to(size) for region in self._ignored]
            self.watched = self._outside_ignored(cells.shape, size)
            return np.ones(cells.shape, bool)
        return np.asarray((cv2.absdiff(cells, self.reference) > self._least) & self.watched)

    def start_from(self, cells: Array) -> None:
        least = np.clip(cells * _SHARE_OF_LEVEL, _LEAST_CHANGE_IN_DARK, _LEAST_CHANGE)
        self.reference, self._least = cells, least.astype(np.uint8)

    def _outside_ignored(self, shape: Size, size: Size) -> Array:
        watched = np.ones(shape, np.uint8)
        for region in self._ignored:
            corners = region.in_pixels(size) * np.divide(shape, size)[::-1]
            cv2.fillPoly(watched, [corners.round().astype(np.int32)], (0,))
        return watched.astype(bool)


class MotionDetector:
    def __init__(self, regions: Sequence[Region]) -> None:
        self._changes = _Changes(regions)
        self._runs, self._ran_at = 0, -math.inf

    @property
    def has_run(self) -> bool:
        return self._runs > 0

    @property
    def is_at_rest(self) -> bool:
        return self._runs >= RUNS_AT_REST

    def needs_network(self, grey: Array | None, size: Size, seconds: float) -> bool:
        """`grey` is an upright copy of a frame of `size`, with sides up to `SAMPLED_SIDE`.

        It is None for a frame that is known to be still.
        """
        wait = _REST_STEP_SECONDS
        if self.is_at_rest:
            doublings = min(self._runs - RUNS_AT_REST, 8)
            wait = min(_RECHECK_SECONDS * 2**doublings, _LONGEST_RECHECK_SECONDS)
        if grey is not None:
            cells = _cells(grey)
            if np.count_nonzero(self._changes.of(cells, size)) >= min(_LEAST_CELLS, cells.size):
                self._changes.start_from(cells)
                self._runs, wait = 0, -math.inf
        if seconds - self._ran_at < wait:
            return False
        self._runs, self._ran_at = self._runs + 1, seconds
        return True


class StillnessJudge:
    """Judges a stream by its keyframes, and by the residuals of a few frames between them.

    A residual holds one frame's share of a movement, so in a dark or dull picture less is enough.
    Noise then passes for movement, and the stream is decoded.
    """

    def __init__(self, regions: Sequence[Region]) -> None:
        self._changes = _Changes(regions)
        self._least: Array = np.empty(0)
        self._clock: Array = np.empty(0)
        self._changed: deque[Array] = deque(maxlen=_CLOCK_GROUPS)
        """The cells that changed in each of the latest groups."""

    def is_same(self, keyframe: Array, size: Size) -> bool:
        cells = _cells(keyframe)
        is_new = cells.shape != self._changes.reference.shape
        changed = self._changes.of(cells, size)
        if is_new:
            self._changed.clear()
        else:
            self._changed[-1] |= changed
        self._clock = _clock_in(self._changed, cells.shape)
        self._changed.append(np.zeros(cells.shape, bool))
        if not is_new and np.count_nonzero(changed & ~self._clock) < _LEAST_CELLS:
            self._changes.reference[self._clock] = cells[self._clock]
            return True
        self._changes.start_from(cells)
        # A block that is predicted from its neighbours leaves a trace of any edge near it.
        level = cv2.dilate(cells, _NEIGHBOURS)
        least = np.minimum(level * _SHARE_OF_LEVEL, cells.std() * _SHARE_OF_CONTRAST)
        self._least = np.clip(least, _LEAST_RESIDUAL, _LEAST_CHANGE).astype(np.uint8)
        return False

    def is_blank(self, residual: Array) -> bool:
        if (cells := _cells(residual)).shape != self._least.shape:
            return False
        detail = _cells(cv2.absdiff(residual, cv2.blur(residual, _DETAIL)))  # A mean hides it.
        changed = cv2.absdiff(cells, np.full_like(cells, _MID_GREY)) > self._least
        changed |= detail > self._least - self._least // 3
        changed &= self._changes.watched
        self._changed[-1] |= changed
        return bool(np.count_nonzero(changed & ~self._clock) < _LEAST_RESIDUAL_CELLS)


def _cells(grey: Array) -> Array:
    """Means of 4 by 4 samples, which removes sensor noise. OpenCV is quickest at halving."""
    for _ in range(2):
        shape = [max(1, side // 2) for side in grey.shape]
        grey = cv2.resize(grey, shape[::-1], interpolation=cv2.INTER_AREA)
    return grey


def _clock_in(changed: Sequence[Array], shape: Size) -> Array:
    """A burnt-in clock's seconds: one small spot near the top or bottom that keeps changing."""
    counts: Array = np.zeros(shape, np.uint8)
    for one in filter(np.any, changed):
        counts += cv2.dilate(one.view(np.uint8), _CLOCK_DIGITS)
    margin = round(_CLOCK_MARGIN * shape[0])
    counts[margin : shape[0] - margin] = 0
    spot = counts >= _CLOCK_TICKS
    height, width = (np.count_nonzero(spot.any(axis=axis)) for axis in (1, 0))
    return spot & (height <= _CLOCK_SIZE[0] and width <= _CLOCK_SIZE[1])
