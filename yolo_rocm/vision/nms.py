"""Non-maximum suppression."""

import cv2
import numpy as np

from yolo_rocm.types import Array


def nms(boxes: Array, scores: Array, class_ids: Array | None, iou_threshold: float) -> Array:
    """The indices of the survivors, best first. With no `class_ids`, it crosses classes."""
    if len(boxes) == 0:
        return np.empty(0, np.intp)
    rectangles = boxes.astype(np.float64)
    rectangles[:, 2:] -= rectangles[:, :2]  # OpenCV wants x, y, width, height.
    if class_ids is not None:
        # Each class gets its own stretch of the x axis. OpenCV's NMSBoxesBatched does the same,
        # but lets the stretches overlap when a coordinate is negative.
        rectangles[:, 0] += class_ids * (float(boxes.max()) - float(boxes.min()) + 1)
    kept = cv2.dnn.NMSBoxes(rectangles.tolist(), scores.tolist(), 0.0, iou_threshold)
    return np.asarray(kept, np.intp).reshape(-1)
