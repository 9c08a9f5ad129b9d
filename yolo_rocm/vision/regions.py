"""Crops and blurs the regions inside boxes."""

import math

import cv2

from yolo_rocm.types import Array, Image

_BLUR_CELLS = 6


def crop(image: Image, box: Array) -> Image:
    """A view of every pixel that the box touches, and never fewer than one."""
    left, top, right, bottom = box.tolist()
    left, top = min(int(left), image.shape[1] - 1), min(int(top), image.shape[0] - 1)
    return image[top : max(math.ceil(bottom), top + 1), left : max(math.ceil(right), left + 1)]


def blur(image: Image, boxes: Array) -> Image:
    """A copy in which each box keeps only a few cells of colour, which cannot be sharpened back."""
    blurred = image.copy()
    for box in boxes:
        region = crop(blurred, box)
        height, width = region.shape[:2]
        cell = max(4.0, max(height, width) / _BLUR_CELLS)
        cells = (max(1, round(width / cell)), max(1, round(height / cell)))
        small = cv2.resize(region, cells, interpolation=cv2.INTER_AREA)
        region[...] = cv2.resize(small, (width, height), interpolation=cv2.INTER_LINEAR)
    return blurred
