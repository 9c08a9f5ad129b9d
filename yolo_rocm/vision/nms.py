"""Non-maximum suppression."""

import cv2
import numpy as np

from yolo_rocm.types import Array

_STRETCH = 1e7
"""Wider than any image, and small enough that doubles keep a box exact."""


def nms(boxes: Array, scores: Array, class_ids: Array | None, iou_threshold: float) -> Array:
    """The indices of the survivors, best first. With no `class_ids`, it crosses classes."""
    if len(boxes) == 0:
        return np.empty(0, np.intp)
    # Each class gets its own stretch of the x axis. OpenCV's NMSBoxesBatched does the same, but
    # lets the stretches overlap when a coordinate is negative.
    stretches = [0] * len(boxes) if class_ids is None else class_ids.tolist()
    rectangles = [
        (left + stretch * _STRETCH, top, right - left, bottom - top)  # OpenCV wants the size.
        for (left, top, right, bottom), stretch in zip(boxes.tolist(), stretches, strict=True)
    ]
    kept = cv2.dnn.NMSBoxes(rectangles, scores.tolist(), 0.0, iou_threshold)
    return np.asarray(kept, np.intp).reshape(-1)
