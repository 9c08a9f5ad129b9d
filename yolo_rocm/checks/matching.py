"""Matches two runs' detections, and holds them to a tolerance."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from yolo_rocm.models.families import FAMILIES
from yolo_rocm.types import Array, Detections, ModelSpec
from yolo_rocm.vision.boxes import area, iou, polygon_iou, upright_boxes

_SAME_OBJECT_IOU = 0.5


@dataclass(frozen=True)
class Tolerance:
    min_iou: float
    max_score_difference: float
    outlier_share: float
    """Rounding can tip a near tie between two classes or two anchors."""


_TOLERANCES = {
    "fp32": Tolerance(0.99, 0.005, 0),
    "fp16": Tolerance(0.9, 0.05, 0.05),
    "bf16": Tolerance(0.7, 0.2, 0.1),
    "int8": Tolerance(0.6, 0.5, 0.15),
}


def tolerance_for(spec: ModelSpec) -> Tolerance:
    tolerance = _TOLERANCES.get(spec.precision, _TOLERANCES["fp16"])
    if spec.precision == "fp16" and not FAMILIES[spec.family].needs_nms:
        # Neighbouring anchors compete for an object, so rounding moves score between them.
        return replace(tolerance, max_score_difference=0.15)
    return tolerance


class Prediction(NamedTuple):
    """What one run saw in one image."""

    reported: Detections
    candidates: Detections
    """Before NMS and from below the threshold, so that a near miss at either is no difference."""
    blind_below: float
    """A graph that chooses its own detections hides the weaker ones."""


class Unmatched(NamedTuple):
    missed: Detections
    extra: Detections


@dataclass
class Tally:
    tolerance: Tolerance
    matched: int = 0
    missed: int = 0
    extra: int = 0
    inexact: int = 0
    """Matched, but past the tolerance."""
    worst_iou: float | None = None
    worst_score_difference: float | None = None
    nan: bool = False

    def add(self, ours: Prediction, reference: Prediction) -> Unmatched:
        is_missed, matched, inexact = self._match(reference.reported, ours)
        is_extra, _, inexact_of_ours = self._match(ours.reported, reference)
        self.matched += matched
        self.inexact += max(inexact, inexact_of_ours)
        self.missed += int(is_missed.sum())
        self.extra += int(is_extra.sum())
        return Unmatched(reference.reported[is_missed], ours.reported[is_extra])

    def problems(self) -> list[str]:
        found = ["its output holds NaN or infinity"] * self.nan
        allowed = self.tolerance.outlier_share * (self.matched + self.missed)
        if self.missed + self.extra + self.inexact > allowed:
            found.append(
                f"its detections differ ({self.missed} missed, {self.extra} extra, "
                f"{self.inexact} inexact)"
            )
        return found

    def _match(self, wanted: Detections, other: Prediction) -> tuple[Array, int, int]:
        """Which are unmatched, and how many are matched and inexact."""
        offered, tolerance = other.candidates, self.tolerance
        overlaps = iou(bounds(wanted)[:, None], bounds(offered))
        gaps = np.abs(wanted.scores[:, None] - offered.scores)
        is_same = (overlaps >= _SAME_OBJECT_IOU) & (wanted.class_ids[:, None] == offered.class_ids)
        may_be_hidden = wanted.scores < other.blind_below + tolerance.max_score_difference
        may_be_hidden &= other.blind_below > 0
        # With its true match hidden, a box must not be paired with a mere neighbour.
        is_same &= ~may_be_hidden[:, None] | (overlaps >= tolerance.min_iou)
        is_matched, inexact = is_same.any(axis=1), 0
        for row in np.flatnonzero(is_matched).tolist():
            best = int(np.where(is_same[row], overlaps[row] - gaps[row], -np.inf).argmax())
            overlap = min(float(overlaps[row, best]), _shape_overlap(wanted[row], offered[best]))
            gap = float(gaps[row, best])
            self.worst_iou = min(1 if self.worst_iou is None else self.worst_iou, overlap)
            self.worst_score_difference = max(self.worst_score_difference or 0, gap)
            inexact += overlap < tolerance.min_iou or gap > tolerance.max_score_difference
        return ~is_matched & ~may_be_hidden, int(np.count_nonzero(is_matched)), inexact


def bounds(found: Detections) -> Array:
    """Clipping can give different oriented boxes the same upright one, so it is undone."""
    return found.boxes if found.polygons is None else upright_boxes(found.polygons)


def _shape_overlap(a: Detections, b: Detections) -> float:
    """How alike one detection's mask, keypoints or polygon is to another's, as an IoU would say."""
    box_area = max(float(area(a.boxes)[0]), 1)
    if a.masks is not None and b.masks is not None:
        return max(0, 1 - int(np.count_nonzero(a.masks[0] ^ b.masks[0])) / box_area)
    if a.keypoints is not None and b.keypoints is not None:
        moves = np.linalg.norm(a.keypoints[..., :2] - b.keypoints[..., :2], axis=-1) / box_area**0.5
        doubts = np.abs(a.keypoints[..., 2] - b.keypoints[..., 2])
        return max(0, 1 - float((moves * a.keypoints[..., 2] + doubts).mean()))
    if a.polygons is not None and b.polygons is not None:
        return float(polygon_iou(a.polygons, b.polygons)[0])
    return 1
