"""Converts a video frame's YUV to BGR."""

import cv2
import numpy as np

from yolo_rocm.types import Array, Image, Nv12

_RED_AND_BLUE_IN_LUMA = {
    "bt601": (0.299, 0.114),
    "bt709": (0.2126, 0.0722),
    "bt2020": (0.2627, 0.0593),
}


def bgr_matrix(matrix: str, is_full_range: bool) -> Array:
    """[3, 4]: turns the bytes (Y, U, V, 1) into blue, green and red from 0 to 255."""
    red, blue = _RED_AND_BLUE_IN_LUMA[matrix]
    u, v, green = 2 * (1 - blue), 2 * (1 - red), 1 - red - blue
    weights = np.array([[1, u, 0], [1, -u * blue / green, -v * red / green], [1, 0, v]])
    if not is_full_range:
        weights *= 255 / np.array([219, 224, 224])
    offsets = -weights @ (0 if is_full_range else 16, 128, 128)
    return np.column_stack([weights, offsets]).astype(np.float32)


def as_bgr(picture: Image | Nv12) -> Image:
    if not isinstance(picture, Nv12):
        return picture
    height, width = picture.size
    chroma = picture.planes[height:].reshape(height // 2, width // 2, 2)
    chroma = cv2.resize(chroma, (width, height), interpolation=cv2.INTER_NEAREST)
    yuv = cv2.merge([picture.planes[:height], *cv2.split(chroma)])
    return np.asarray(cv2.transform(yuv, bgr_matrix(picture.matrix, picture.is_full_range)))
