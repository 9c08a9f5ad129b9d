"""The JPEGs of live pictures and snapshots."""

import re
from dataclasses import replace

import cv2
import numpy as np

from yolo_rocm.types import Detections, Frame, Image
from yolo_rocm.vision.draw import draw

LONGEST_SIDE = 1280
_FRAME_HEADER, _COMMENT = b"\xff\xc0", b"\xff\xfe"
_BOX_COMMENT = re.compile(_COMMENT + rb"..box=(\d+),(\d+),(\d+),(\d+);", re.DOTALL)
_CROP_RATIO = 1.4
"""A crop's side, to the longer side of its object."""
_LEAST_CROP = 96


def jpeg(frame: Frame, found: Detections, side: int = LONGEST_SIDE) -> bytes:
    """The frame with its boxes, shrunk if it is large."""
    scale = _scale(frame, side)
    boxes = Detections(found.boxes * np.float32(scale), found.scores, found.class_ids, found.names)
    boxes = replace(boxes, attributes=found.attributes)
    return _encoded(draw(_resized(frame.image, scale), boxes))


def snapshot_jpeg(frame: Frame, found: Detections) -> bytes:
    """`found` is the one object that it is of. A comment in the JPEG holds its box."""
    whole = jpeg(frame, found)
    box = (found.boxes[0] * _scale(frame, LONGEST_SIDE)).clip(0).round().astype(int)
    text = b"box=%d,%d,%d,%d;" % tuple(box)
    at = _comment_offset(whole)
    return whole[:at] + _COMMENT + (len(text) + 2).to_bytes(2, "big") + text + whole[at:]


def reduced(snapshot: bytes, side: int, is_cropped: bool) -> bytes | None:
    """At most `side` pixels long, and cropped to its object if it has a box. None if damaged."""
    image = cv2.imdecode(np.frombuffer(snapshot, np.uint8), cv2.IMREAD_COLOR)
    if image is None:
        return None
    if is_cropped and (box := _BOX_COMMENT.match(snapshot, _comment_offset(snapshot))):
        image = _around(np.asarray(image), *map(int, box.groups()))
    elif max(image.shape[:2]) <= side:
        return snapshot
    return _encoded(_resized(np.asarray(image), side / max(image.shape[:2])))


def _comment_offset(jpeg: bytes) -> int:
    """After the frame header, because `claim` knows our JPEGs by all that comes before it."""
    start = jpeg.find(_FRAME_HEADER) + len(_FRAME_HEADER)
    return start + int.from_bytes(jpeg[start : start + 2], "big")


def _around(image: Image, left: int, top: int, right: int, bottom: int) -> Image:
    """A square with the box in it, as far as the image allows."""
    side = max(_LEAST_CROP, round(_CROP_RATIO * max(right - left, bottom - top)))
    # The margin is given up before the square is.
    side = max(min(side, *image.shape[:2]), right - left, bottom - top)
    y = max(0, min((top + bottom - side) // 2, image.shape[0] - side))
    x = max(0, min((left + right - side) // 2, image.shape[1] - side))
    return image[y : y + side, x : x + side]


def _scale(frame: Frame, side: int) -> float:
    return min(1, side / max(frame.height, frame.width))


def _resized(image: Image, scale: float) -> Image:
    if scale >= 1:
        return image
    height, width = (max(1, round(length * scale)) for length in image.shape[:2])
    return np.asarray(cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA))


def _encoded(image: Image) -> bytes:
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()
