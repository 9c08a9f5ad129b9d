"""Turns one image's output tensors into candidates above a threshold."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yolo_rocm.errors import DeviceError, ModelError
from yolo_rocm.model.families import FAMILIES
from yolo_rocm.model.labels import group_matrix
from yolo_rocm.types import Array, Labels, ModelSpec

_ROUNDING = 0.01


class Candidates(NamedTuple):
    boxes: Array
    """[N, 4] corners in input pixels."""
    scores: Array
    class_ids: Array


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

    def __call__(self, outputs: Sequence[Array], threshold: float) -> Candidates:
        floats = [np.asarray(output, np.float32) for output in outputs]
        # NaN fails every comparison, so it would pass for an empty scene.
        if not all(np.isfinite(output).all() for output in floats):
            raise DeviceError(
                "The model's output holds NaN or infinity.",
                "Try --precision fp32. If that fails too, the weights or the GPU are at fault.",
            )
        decode = self._tuned if self._spec.tuned else self._plain
        boxes, scores, rows = decode(floats, threshold)
        return Candidates(boxes, scores, self._reported_ids[rows])

    def _tuned(self, outputs: Sequence[Array], threshold: float) -> tuple[Array, Array, Array]:
        (table,) = outputs
        survivors = table.take((table[4] > threshold).nonzero()[0], axis=1)
        return survivors[:4].T, survivors[4], survivors[5].astype(np.intp)

    def _plain(self, outputs: Sequence[Array], threshold: float) -> tuple[Array, Array, Array]:
        boxes, scores = self._family.read(outputs, self._class_count, self._spec.size)
        _check_layout(boxes, scores)
        if self._matrix is not None:
            scores = self._matrix @ scores
        best = scores.max(axis=0)
        survivors = np.flatnonzero(best > threshold)
        centres, sizes = boxes[:2, survivors].T, boxes[2:, survivors].T
        corners = np.hstack([centres - sizes / 2, centres + sizes / 2])
        return corners, best[survivors], scores[:, survivors].argmax(axis=0)


def _check_layout(boxes: Array, scores: Array) -> None:
    """With no metadata, a pose or mask model has the same shape as a detector."""
    if scores.min() < -_ROUNDING or scores.max() > 1 + _ROUNDING:
        problem = "its class scores are not between 0 and 1"
    elif 0 < boxes[:2].max() <= 1 + _ROUNDING:
        problem = "its boxes are fractions of the image, not pixels"
    else:
        return
    raise ModelError(
        f"Unsupported model: {problem}.",
        "Use a YOLOv8-style detection model, not a pose, mask or oriented-box one.",
    )
