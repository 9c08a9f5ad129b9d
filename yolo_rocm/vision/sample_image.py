"""A built-in image for checking a model's results."""

import cv2
import numpy as np

from yolo_rocm.types import Array, Image, Size

_SIDE = 640
_WHITE, _BLACK, _RED = (255, 255, 255), (20, 20, 20), (30, 20, 200)


def sample_image(size: Size, variant: int = 0) -> Image:
    """Random colours, which expose swapped channels or axes, with a stop sign and a clock."""
    blobs = np.random.default_rng(variant).integers(0, 256, (13, 17, 3), np.uint8)
    image = np.asarray(cv2.resize(blobs, (_SIDE, _SIDE), interpolation=cv2.INTER_CUBIC), np.uint8)
    _draw_stop_sign(image, (210, 200))
    _draw_clock(image, (480, 470))
    return np.asarray(cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA), np.uint8)


def _draw_stop_sign(image: Image, centre: tuple[int, int]) -> None:
    x, y = centre
    cv2.line(image, centre, (x, _SIDE), (130, 130, 130), 16)
    for radius, colour in ((160, _WHITE), (148, _RED)):
        cv2.fillConvexPoly(image, _ring(centre, radius, 8, start=0.5), colour, cv2.LINE_AA)
    s = [(40, 0), (0, 0), (0, 45), (40, 45), (40, 90), (0, 90)]
    t = [(60, 0), (100, 0), (80, 0), (80, 90)]
    o = [(120, 0), (160, 0), (160, 90), (120, 90), (120, 0)]
    p = [(185, 90), (185, 0), (225, 0), (225, 48), (185, 48)]
    strokes = [np.add(letter, (x - 112, y - 45)).astype(np.int32) for letter in (s, t, o, p)]
    cv2.polylines(image, strokes, False, _WHITE, 13, cv2.LINE_AA)


def _draw_clock(image: Image, centre: tuple[int, int]) -> None:
    for radius, colour in ((110, _BLACK), (100, _WHITE)):
        cv2.circle(image, centre, radius, colour, cv2.FILLED, cv2.LINE_AA)
    marks = np.stack([_ring(centre, radius, 12) for radius in (74, 92)], axis=1)
    hands = np.array([_ring(centre, 50, 12)[7], centre, _ring(centre, 80, 12)[11]], np.int32)
    cv2.polylines(image, [*marks, hands], False, _BLACK, 6, cv2.LINE_AA)


def _ring(centre: tuple[int, int], radius: int, count: int, start: float = 0) -> Array:
    angles = (np.arange(count) + start) * 2 * np.pi / count
    points: Array = centre + radius * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return points.round().astype(np.int32)
