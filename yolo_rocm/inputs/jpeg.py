"""Decodes JPEG with OpenCV, and notices a picture that is incomplete."""

import io

import cv2
import numpy as np
from PIL.JpegImagePlugin import JpegImageFile

from yolo_rocm.types import Array

_END = b"\xff\xd9"
_START_OF_SCAN = b"\xff\xda"
_INCOMPLETE = "its JPEG data is incomplete"
_FILLER_GREY = 128
_REDUCTIONS = {
    8: cv2.IMREAD_REDUCED_COLOR_8,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    2: cv2.IMREAD_REDUCED_COLOR_2,
}


def decode_jpeg(data: bytes, max_reduction: int = 1) -> Array:
    """Decodes straight to BGR, without EXIF rotation. Raises ValueError for a partial picture."""
    fitting = (flag for factor, flag in _REDUCTIONS.items() if factor <= max_reduction)
    flags = next(fitting, cv2.IMREAD_COLOR) | cv2.IMREAD_IGNORE_ORIENTATION
    # Some cameras leave the end marker out, and OpenCV's releases differ in what they do then.
    if not data.endswith(_END) and data.find(_END, max(0, data.rfind(_START_OF_SCAN))) < 0:
        if not _holds_every_block(data):
            raise ValueError(_INCOMPLETE)
        data += _END
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    # When the marker comes early, the decoder fills the rest with grey.
    if pixels is None or (
        (pixels[-1, -1] == _FILLER_GREY).all() and not _holds_every_block(data.removesuffix(_END))
    ):
        raise ValueError(_INCOMPLETE)
    return pixels


def _holds_every_block(data: bytes) -> bool:
    """Decodes it with two paddings. They give the same picture only if no block is missing."""

    def decoded(padding: bytes) -> bytes:
        return JpegImageFile(io.BytesIO(data + padding * 256 + _END)).tobytes()

    try:
        return decoded(b"\x00") == decoded(b"\xaa")
    except (OSError, SyntaxError):
        return False
