"""Converts a video frame's YUV to BGR, or lays it out for a graph that converts it."""

import functools
import itertools

import cv2
import numpy as np

from yolo_rocm.types import Array, ColourMatrix, Image, Nv12, Size

_RED_AND_BLUE_IN_LUMA: dict[ColourMatrix, tuple[float, float]] = {
    "bt601": (0.299, 0.114),
    "bt709": (0.2126, 0.0722),
    "bt2020": (0.2627, 0.0593),
}
COLOUR_SPACES = tuple(itertools.product(_RED_AND_BLUE_IN_LUMA, (False, True)))
"""Each matrix, in limited and in full range."""


@functools.cache
def bgr_matrix(matrix: ColourMatrix, is_full_range: bool) -> Array:
    """[3, 4]: turns the bytes (Y, U, V, 1) into blue, green and red from 0 to 255."""
    red, blue = _RED_AND_BLUE_IN_LUMA[matrix]
    u, v, green = 2 * (1 - blue), 2 * (1 - red), 1 - red - blue
    weights = np.array([[1, u, 0], [1, -u * blue / green, -v * red / green], [1, 0, v]])
    if not is_full_range:
        weights *= 255 / np.array([219, 224, 224])
    # On this grid, OpenCV's 10-bit arithmetic and a graph's float32 are both exact and never
    # round a tie, so they give the same bytes.
    weights = np.round(weights * 512) / 512
    offsets = 1 / 1024 - weights @ (0 if is_full_range else 16, 128, 128)
    return np.column_stack([weights, offsets]).astype(np.float32)


def as_bgr(picture: Image | Nv12) -> Image:
    if not isinstance(picture, Nv12):
        return picture
    image = np.empty((*picture.size, 3), np.uint8)
    write_bgr(picture, image)
    return image


def write_bgr(picture: Nv12, target: Image) -> None:
    """Each U and V serves the four pixels of its block, with no interpolation."""
    height, width = picture.size
    chroma = picture.planes[height:].reshape(height // 2, width // 2, 2)
    # Merging is many times faster than cv2.resize, and OpenCV's own NV12 code knows only BT.601.
    u, v = (cv2.merge([plane, plane]).reshape(-1, width) for plane in cv2.split(chroma))
    yuv = np.empty((height, width, 3), np.uint8)
    for row in (0, 1):
        cv2.merge([picture.planes[row:height:2], u, v], dst=yuv[row::2])
    cv2.transform(yuv, bgr_matrix(picture.matrix, picture.is_full_range), dst=target)


def to_nv12(image: Image, matrix: ColourMatrix, is_full_range: bool) -> Nv12:
    """For an image with even sides."""
    height, width = image.shape[:2]
    inverse = np.linalg.inv(np.vstack([bgr_matrix(matrix, is_full_range), (0, 0, 0, 1)]))
    yuv = cv2.transform(image, inverse[:3])
    chroma = cv2.resize(yuv, (width // 2, height // 2), interpolation=cv2.INTER_AREA)[..., 1:]
    planes = np.vstack([yuv[..., 0], chroma.reshape(-1, width)])
    return Nv12(planes, matrix, is_full_range)


def nv12_slot_shape(size: Size) -> Size:
    """One frame of a graph's NV12 input: the planes, and a row that marks the colour space.

    That row starts with a byte for each of `COLOUR_SPACES`: 1 for the frame's own, and else 0.
    """
    return size[0] * 3 // 2 + 1, size[1]


def fill_nv12_slot(
    slot: Array, picture: Nv12, left: int = 0, top: int = 0, padding: int = 0
) -> None:
    """Puts the picture at an even `left` and `top`, amid the grey whose BGR is `padding`."""
    rows, (height, width) = (len(slot) - 1) * 2 // 3, picture.size
    grey = padding if picture.is_full_range else round(16 + padding * 219 / 255)
    for canvas, plane, start, value in (
        (slot[:rows], picture.planes[:height], top, grey),
        (slot[rows:-1], picture.planes[height:], top // 2, 128),
    ):
        end = start + len(plane)
        canvas[:start] = canvas[end:] = canvas[:, :left] = canvas[:, left + width :] = value
        canvas[start:end, left : left + width] = plane
    slot[-1] = 0
    slot[-1, COLOUR_SPACES.index((picture.matrix, picture.is_full_range))] = 1
