"""Remembers where each tracked object has been."""

from collections import deque

import numpy as np

from yolo_rocm.types import Array, Detections

_LENGTH = 45


class Trails:
    def __init__(self) -> None:
        self._recent: deque[dict[int, list[float]]] = deque(maxlen=_LENGTH)

    def extend(self, found: Detections) -> list[Array]:
        """Adds a frame, and returns each detection's recent path: the middles of its lower edge."""
        track_ids = [] if found.track_ids is None else found.track_ids.tolist()
        feet = np.column_stack([found.boxes[:, ::2].mean(axis=1), found.boxes[:, 3]]).tolist()
        self._recent.append(dict(zip(track_ids, feet, strict=False)))
        return [np.array([f[track] for f in self._recent if track in f]) for track in track_ids]
