"""What an engine and a precision cost in accuracy, measured on the user's own images.

Agreement compares only boxes, and flatters int8 somewhat on the images that calibrated it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolo_rocm.detector import Detector
from yolo_rocm.models.calibration import evenly_spread
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.system.progress import slow_step
from yolo_rocm.types import Array
from yolo_rocm.vision.boxes import iou

LEAST_AGREEMENT = 0.95
LARGEST_AP_LOSS = 0.015
SAME_BOX_IOU = 0.7
SCORE_LEEWAY = 0.1
"""A match may be this far under the threshold, so that a borderline score is no difference."""
_MAX_IMAGES = 32

Scorer = Callable[[DetectorSettings], float]
"""Gives the AP of those settings on labelled images. It must be picklable."""


@dataclass(frozen=True)
class Accuracy:
    agreement: float | None
    """Of the objects that it or the reference reports, the share that the other also finds."""
    ap: float | None
    is_clearly_worse: bool
    """Than the reference: by AP if there are labels, else by agreement."""


@dataclass(frozen=True)
class Reference:
    """ONNX Runtime on the CPU, in the file's own precision."""

    precision: str
    images: int
    objects: int
    ap: float | None


class _Found(NamedTuple):
    boxes: Array
    class_ids: Array
    is_reported: Array
    """False for those just under the threshold."""


class Judge:
    """Runs the reference once. It can then be pickled, to measure others in their processes."""

    def __init__(
        self, settings: DetectorSettings, files: Sequence[Path], scorer: Scorer | None
    ) -> None:
        self._files, self._scorer = evenly_spread(files, _MAX_IMAGES), scorer
        settings = replace(settings, model=settings.model.on_cpu())
        with slow_step("Running the reference"), Detector.open(settings) as detector:
            self._expected, precision = self._detect(detector), detector.model.spec.precision
            ap = scorer(settings) if scorer else None
        objects = sum(int(found.is_reported.sum()) for found in self._expected)
        self.reference = Reference(precision, len(self._files), objects, ap)

    def measure(self, detector: Detector) -> Accuracy:
        pairs = zip(self._detect(detector), self._expected, strict=True)
        matched = [m for a, b in pairs for m in (*_are_matched(a, b), *_are_matched(b, a))]
        agreement = float(np.mean(matched)) if matched else None
        if self._scorer and self.reference.ap is not None:
            ap = self._scorer(detector.settings)
            return Accuracy(agreement, ap, self.reference.ap - ap > LARGEST_AP_LOSS)
        return Accuracy(agreement, None, agreement is not None and agreement < LEAST_AGREEMENT)

    def _detect(self, detector: Detector) -> list[_Found]:
        settings = detector.settings
        threshold = settings.detection.score_threshold
        detector.settings = settings.but(
            score_threshold=max(threshold - SCORE_LEEWAY, threshold / 2)
        )
        try:
            return [
                _Found(found.boxes, found.class_ids, found.scores >= threshold)
                for found in map(detector, self._files)
            ]
        finally:
            detector.settings = settings


def _are_matched(ours: _Found, theirs: _Found) -> Array:
    """Whether each box that we report is among theirs."""
    is_same = iou(ours.boxes[:, None], theirs.boxes) >= SAME_BOX_IOU
    is_same &= ours.class_ids[:, None] == theirs.class_ids
    return np.asarray(is_same.any(axis=1))[ours.is_reported]
