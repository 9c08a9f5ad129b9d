"""Encodes images in the format that a file name implies."""

from pathlib import Path

import cv2

from yolo_rocm.errors import OutputError
from yolo_rocm.types import Image

WRITABLE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")
_LONGEST_SIDE = {".jpg": 65500, ".jpeg": 65500, ".webp": 16383}


def check_image_suffix(path: Path) -> None:
    if path.suffix.lower() not in WRITABLE_SUFFIXES:
        raise OutputError(
            f'Cannot tell an image format from the name "{path}".',
            f"End it in one of {', '.join(WRITABLE_SUFFIXES)}.",
        )


def encode_image(path: Path, image: Image) -> bytes:
    suffix = path.suffix.lower()
    encoded, data = False, None
    if max(image.shape) <= _LONGEST_SIDE.get(suffix, max(image.shape)):
        encoded, data = cv2.imencode(suffix, image)
    if not encoded or data is None:
        raise OutputError(f'Cannot write "{path}": the image is too large.', "Use .png or .tif.")
    return data.tobytes()
