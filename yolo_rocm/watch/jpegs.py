"""The JPEGs of live pictures and snapshots."""

from dataclasses import replace

import cv2
import numpy as np

from yolo_rocm.types import Detections, Frame
from yolo_rocm.vision.draw import draw

LONGEST_SIDE = 1280


def jpeg(frame: Frame, found: Detections, side: int = LONGEST_SIDE) -> bytes:
    """The frame with its boxes, shrunk if it is large."""
    image, scale = frame.image, min(1, side / max(frame.height, frame.width))
    if scale < 1:
        image = np.asarray(
            cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        )
    boxes = Detections(found.boxes * np.float32(scale), found.scores, found.class_ids, found.names)
    boxes = replace(boxes, attributes=found.attributes)
    return cv2.imencode(".jpg", draw(image, boxes), [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()


def snapshot_jpeg(frame: Frame, found: Detections) -> bytes:
    """`found` is the one object that it is of."""
    return jpeg(frame, found)
