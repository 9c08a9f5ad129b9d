"""Tells which frames of a video need the network."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from yolo_rocm.settings.regions import Region
from yolo_rocm.types import Array, Size

SAMPLED_SIDE = 640
_SAMPLES_PER_CELL = 4
"""Along each side. Averaging them removes sensor noise."""
_LEAST_CHANGE = 12
_LEAST_CELLS = 3
RUNS_AT_REST = 3
"""How many frames the network sees of a scene that has come to rest."""
_RECHECK_SECONDS = 5.0


class MotionDetector:
    """Compares each frame with the last that differed, so that a slow change adds up."""

    def __init__(self, regions: Sequence[Region]) -> None:
        self._ignored = [region for region in regions if not region.is_counted]
        self._reference: Array = np.empty(0)
        self._watched: Array = np.empty(0)
        self._runs, self._ran_at = 0, -math.inf

    def needs_network(self, grey: Array, size: Size, seconds: float) -> bool:
        """`grey` is an upright copy of a frame of `size`, with sides up to `SAMPLED_SIDE`."""
        shape = [max(1, side // _SAMPLES_PER_CELL) for side in grey.shape]
        cells = cv2.resize(grey, shape[::-1], interpolation=cv2.INTER_AREA)
        if cells.shape != self._reference.shape:
            self._ignored = [region.tied_to(size) for region in self._ignored]
            self._watched = self._outside_ignored(cells.shape, size)
            self._reference, self._runs = cells, 0
        changed = cv2.absdiff(cells, self._reference) > _LEAST_CHANGE
        if np.count_nonzero(changed & self._watched) >= _LEAST_CELLS:
            self._reference, self._runs = cells, 0
        if self._runs >= RUNS_AT_REST and seconds - self._ran_at < _RECHECK_SECONDS:
            return False
        self._runs, self._ran_at = self._runs + 1, seconds
        return True

    def _outside_ignored(self, shape: Size, size: Size) -> Array:
        watched = np.ones(shape, np.uint8)
        for region in self._ignored:
            corners = region.in_pixels(size) * np.divide(shape, size)[::-1]
            cv2.fillPoly(watched, [corners.round().astype(np.int32)], (0,))
        return watched.astype(bool)
