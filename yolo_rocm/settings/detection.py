"""Which of the network's candidates are reported. These may differ from call to call."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from yolo_rocm.errors import SettingError
from yolo_rocm.settings.checks import check_range
from yolo_rocm.settings.classes import ids_called, reported_classes
from yolo_rocm.settings.thresholds import Thresholds
from yolo_rocm.types import Array, Detections, Labels, Size, Window

DEFAULT_NMS_THRESHOLD = 0.4
MAX_TILE_OVERLAP = 0.75


@dataclass(frozen=True)
class DetectionSettings:
    """Up to `tile_overlap`, each field is the flag of the same name."""

    score_threshold: float = 0.25
    thresholds: Thresholds | None = None
    nms_threshold: float | None = None
    agnostic_nms: bool = False
    classes: tuple[str | int, ...] | None = None
    max_detections: int | None = None
    tile: bool = False
    tile_overlap: float = 0.2
    boxes_only: bool = False
    """Leaves out masks, keypoints and oriented corners."""
    queries: tuple["Query", ...] = ()

    def __post_init__(self) -> None:
        check_range("The score threshold", self.score_threshold, 0, 1)
        check_range("The NMS threshold", self.nms_threshold, 0, 1)
        check_range("The detection limit", self.max_detections, 1)
        check_range("The tile overlap", self.tile_overlap, 0, MAX_TILE_OVERLAP)
        if self.classes is not None and not self.classes:
            raise SettingError("The list of classes is empty.", "Leave it out to keep them all.")

    @property
    def lowest_threshold(self) -> float:
        return min([self.score_threshold, *(score for _, score in self.thresholds or ())])

    def class_thresholds(self, labels: Labels) -> Array:
        """The score threshold of every class id."""
        scores = np.full(len(labels.names), self.score_threshold, np.float32)
        for name, score in self.thresholds or ():
            scores[ids_called(name, reported_classes(labels), "--thresholds")] = score
        return scores

    def down_to(self, score: float) -> Self:
        """With no class's threshold above `score`."""
        own = self.thresholds and tuple((name, min(one, score)) for name, one in self.thresholds)
        return replace(self, score_threshold=min(self.score_threshold, score), thresholds=own)


class Query(NamedTuple):
    """What a stage wants found in each frame, besides what is reported.

    The answer is a list of `View`s, in the result's `notes` under the query's name.
    """

    name: str
    settings: DetectionSettings
    windows: Callable[[Size, Size], list[Window]] | None = None
    """More parts to run the network on, from the picture's size and the input's. With None, the
    answer comes from the frame's own runs."""
    best_if_empty: bool = False
    """Asks only for the best of its classes, however weak, from each run that reports nothing."""


class View(NamedTuple):
    window: Window
    found: Detections
    """In the window's own coordinates."""
