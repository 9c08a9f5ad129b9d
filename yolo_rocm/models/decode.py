"""Turns one image's output tensors into candidates above a threshold."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yolo_rocm.errors import DeviceError, ModelError
from yolo_rocm.models.families import FAMILIES, ROUNDING
from yolo_rocm.models.labels import group_matrix
from yolo_rocm.models.layouts import Predictions, RawOutputs
from yolo_rocm.models.sparse import SparseSession
from yolo_rocm.models.spec import ModelSpec
from yolo_rocm.types import Array, Labels, Size

FEWEST_ROWS = 100
"""Of a model with no NMS, or with its own. Most have 300."""
_FARTHEST_CENTRE = 16
"""As a multiple of the input's longer side."""
_WEAKEST_GUESS = 1e-7

Outputs = Sequence[Array] | SparseSession
"""Of one run: its tensors, or the session that computes those that are asked for."""


class Candidates(NamedTuple):
    boxes: Array
    """[N, 4] corners in input pixels."""
    scores: Array
    class_ids: Array
    extras: Array
    """[N, E]: mask coefficients, keypoints or an angle."""


def check_groups(spec: ModelSpec, labels: Labels) -> None:
    if labels.groups and not (spec.tuned or FAMILIES[spec.family].layout.has_class_scores):
        raise ModelError(
            "This graph reports one class for each box, so there are no scores to sum.",
            "Use an ONNX file without --no-rewrite, export it without NMS, "
            "or filter with --classes.",
        )


def misfit(predictions: Predictions, size: Size, class_count: float) -> str | None:
    """Why values cannot be what a layout read them as. Shapes alone also fit wrong families."""
    corners, scores, _, class_ids = predictions
    if not scores.size:
        return None
    farthest_centre = (corners[:2] + corners[2:]).max() / 2
    if scores.min() < -ROUNDING or scores.max() > 1 + ROUNDING:
        return "its class scores are not between 0 and 1"
    if 0 < farthest_centre <= 1 + ROUNDING:
        return "its boxes are all between 0 and 1, so they are not decoded to pixels"
    if not farthest_centre <= _FARTHEST_CENTRE * max(size):
        return "its boxes lie far outside the image"
    if class_ids is not None:
        ids = class_ids[scores[0] > 0]
        if not ((ids == ids.round()) & (ids >= 0) & (ids < class_count)).all():
            limit = "" if class_count == math.inf else f" below {class_count}"
            return f"its class ids are not whole numbers{limit}"
    return None


def _finite(output: Array) -> Array:
    """NaN fails every comparison, so it would look like an image with no objects."""
    if not np.isfinite(floats := np.asarray(output, np.float32)).all():
        raise DeviceError(
            "The model's output holds NaN or infinity.",
            "Try --precision fp32. If that fails too, the weights or the GPU are at fault.",
        )
    return floats


class Decoder:
    def __init__(self, spec: ModelSpec, labels: Labels) -> None:
        self._spec = spec
        self._family = FAMILIES[spec.family]
        self._class_count = len(labels.names)
        groups = labels.groups
        self._matrix = group_matrix(groups, self._class_count) if groups else None
        self._reported_ids = np.array(
            [group[0] for group in groups] if groups else range(self._class_count), np.int64
        )
        self._ranks = min(self._family.classes_per_box, len(self._reported_ids))
        self._groups = groups or ()
        self._sparse: tuple[SparseSession, int] | None = None

    def __call__(
        self, outputs: Outputs, slot: int, threshold: float, wanted: Array | None = None
    ) -> Candidates:
        """Classes that are not in `wanted`, a mask over class ids, may be left out."""
        self._sparse = (outputs, slot) if isinstance(outputs, SparseSession) else None
        if isinstance(outputs, SparseSession):
            outputs, slot = outputs.above(self._floors(threshold, wanted), slot), 0
        # One output can hold the rows of every image, so only those with a batch axis are cut.
        batched = all(np.ndim(output) > 2 for output in outputs)
        parts = [output[slot : slot + 1] for output in outputs] if batched else outputs
        floats = list(map(_finite, parts))
        if self._spec.tuned:
            found = self._tuned(floats[0][0], threshold)
        else:
            raw = RawOutputs(floats, 0 if batched else slot, self._class_count, self._spec.size)
            found = self._plain(self._family.layout.read(raw), threshold)
        return found._replace(class_ids=self._reported_ids[found.class_ids.astype(np.intp)])

    def prototypes(self, outputs: Outputs, slot: int, are_needed: bool) -> Array:
        """[channels, height, width], for masks. They are computed now, if that can be left."""
        if not isinstance(outputs, SparseSession):
            return np.asarray(outputs[1][slot], np.float32)
        return _finite(outputs.prototypes(slot)) if are_needed else np.zeros((1, 1, 1), np.float32)

    def full_rows(self, threshold: float) -> int:
        """How many objects the output has room for, if the latest call filled it. Otherwise 0."""
        scores = self._latest.scores
        is_full = scores.shape[1] >= FEWEST_ROWS and scores.max(axis=0).min() > threshold
        return int(scores.shape[1]) if is_full else 0

    def best(self, window: Sequence[float], wanted: Array | None) -> Candidates:
        """The best candidate, if any, that the latest call would have given with no threshold.

        Its box must reach into `window`, and its class be in `wanted`, a mask over class ids.
        """
        if self._sparse is None:
            return self._best_of_latest(window, wanted)
        # Every anchor above a threshold is computed, so a best one above it is the best of all.
        session, slot = self._sparse
        threshold = float(session.peaks(slot)[self._floors(0, wanted) < 1].max(initial=0)) / 2
        while True:
            threshold *= threshold > _WEAKEST_GUESS
            self(session, slot, threshold, wanted)
            found = self._best_of_latest(window, wanted)
            if not threshold or (found.scores > threshold).any():
                return found
            threshold /= 16

    def _floors(self, threshold: float, wanted: Array | None) -> Array:
        """The score that some class must pass at an anchor, for it to hold a candidate."""
        floors = np.full(self._class_count, threshold, np.float64)
        if wanted is not None:
            floors[~wanted] = 1
        for group in self._groups:  # If a sum passes, one of its terms passes an equal share.
            is_wanted = wanted is None or wanted[group[0]]
            floors[list(group)] = threshold / len(group) if is_wanted else 1
        return floors

    def _best_of_latest(self, window: Sequence[float], wanted: Array | None) -> Candidates:
        corners, scores, extras, class_ids = self._latest
        allowed = None if wanted is None else wanted[self._reported_ids]
        if class_ids is not None:
            ids = np.atleast_2d(class_ids)
            if allowed is not None:
                scores = scores * allowed.take(ids.astype(np.intp), mode="clip")
            best = scores.max(axis=0)
        elif allowed is None:
            best = scores.max(axis=0)
        else:  # A box is reported only under its best classes, and the first wins a tie.
            best, first = scores[allowed].max(axis=0), allowed.argmax()
            is_ahead = np.vstack([scores[:first] >= best, scores[first:] > best])
            best *= is_ahead.sum(axis=0, dtype=np.uint16) < self._ranks
        is_inside = np.minimum(corners[2], window[2]) > np.maximum(corners[0], window[0])
        is_inside &= np.minimum(corners[3], window[3]) > np.maximum(corners[1], window[1])
        best *= is_inside
        if not best.size or best[column := best.argmax()] <= 0:
            return Candidates(corners.T[:0], best[:0], self._reported_ids[:0], extras.T[:0])
        is_best = scores[:, column] == best[column]
        if class_ids is not None:
            row = int(ids[is_best.argmax(), column])
        else:
            row = int((is_best if allowed is None else is_best & allowed).argmax())
        one = [column]
        return Candidates(corners.T[one], best[one], self._reported_ids[[row]], extras.T[one])

    def _tuned(self, table: Array, threshold: float) -> Candidates:
        end = 4 + 2 * self._ranks
        self._latest = Predictions(table[:4], table[4:end:2], table[end:], table[5:end:2])
        survivors = table.take((table[4] > threshold).nonzero()[0], axis=1)
        if self._ranks == 1:
            return Candidates(survivors[:4].T, survivors[4], survivors[5], survivors[6:].T)
        ranks, columns = (survivors[4:end:2] > threshold).nonzero()
        scores, class_ids = survivors[4 + 2 * ranks, columns], survivors[5 + 2 * ranks, columns]
        return Candidates(survivors[:4, columns].T, scores, class_ids, survivors[end:, columns].T)

    def _plain(self, predictions: Predictions, threshold: float) -> Candidates:
        if problem := misfit(predictions, self._spec.size, self._class_count):
            raise ModelError(
                f"This model's output does not fit the family {self._family.name}: {problem}.",
                "docs/models.md lists the layouts that are supported.",
            )
        corners, scores, extras, named_ids = predictions
        if self._matrix is not None:
            scores = self._matrix @ scores
        self._latest = predictions._replace(scores=scores)
        columns = np.flatnonzero(scores.max(axis=0) > threshold)
        best_first = np.argsort(-scores[:, columns], axis=0, kind="stable")[: self._ranks]
        ranks, places = (scores[best_first, columns] > threshold).nonzero()
        rows, columns = best_first[ranks, places], columns[places]
        class_ids = rows if named_ids is None else named_ids[columns]
        return Candidates(
            corners[:, columns].T, scores[rows, columns], class_ids, extras[:, columns].T
        )
