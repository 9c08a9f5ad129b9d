"""One labelled object, in the form that the data set's files and the labelling tools share."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from yolo_rocm.types import Array

_SAME_PIXELS = 0.1
"""How far a point may move when a tool saves it again with fewer decimals."""


@dataclass(frozen=True, eq=False)
class Shape:
    label: str
    points: Array
    """[points, 2] in pixels: a polygon, or the corners of a box."""
    is_box: bool = False
    keypoints: Array | None = None
    """[points, 3]: x, y and a visibility, which is 0 for a point with no label."""
    stored: Any = None
    """The line or the entry that holds it in the data set."""

    def __post_init__(self) -> None:
        if self.points.shape[1:] != (2,) or len(self.points) < 3:
            raise ValueError("a polygon has fewer than 3 points")
        if not np.isfinite(self.points).all() or not np.isfinite(self.seen_points).all():
            raise ValueError("a coordinate is not a number")

    @property
    def box(self) -> Array:
        """Left, top, width and height."""
        return np.hstack([self.points.min(axis=0), np.ptp(self.points, axis=0)])

    @property
    def has_area(self) -> bool:
        _, sides, _ = cv2.minAreaRect(self.points.astype(np.float32))
        return min(sides) > _SAME_PIXELS

    @property
    def seen_points(self) -> Array:
        """[points, 3]: the number, x and y of each keypoint that has a label."""
        if self.keypoints is None:
            return np.empty((0, 3))
        numbers = np.flatnonzero(self.keypoints[:, 2])
        return np.column_stack([numbers, self.keypoints[numbers, :2]])

    def is_like(self, other: "Shape") -> bool:
        """Whether they are the same, whichever point each starts at."""
        if self.label != other.label or not _are_close(self.box, other.box):
            return False
        if not _are_close(self.seen_points, other.seen_points):
            return False
        return _are_close(self.points, other.points) or all(
            np.abs(others - point).max(axis=1).min() <= _SAME_PIXELS
            for some, others in ((self.points, other.points), (other.points, self.points))
            for point in some
        )


class ExportedImage(NamedTuple):
    """One version of an image's labels, from a labelling tool."""

    name: str
    size: tuple[int, int] | None
    """Width and height, if the tool says."""
    shapes: list[Shape]
    is_checked: bool = True
    """False if the tool also exports the images that nobody opened."""


def _are_close(first: Array, second: Array) -> bool:
    return first.shape == second.shape and bool((np.abs(first - second) <= _SAME_PIXELS).all())


def keeping_stored(shapes: list[Shape], earlier: list[Shape]) -> list[Shape]:
    """`shapes`, with each that has not changed replaced by its match in `earlier`."""
    unmatched, kept = list(earlier), []
    for shape in shapes:
        if match := next(filter(shape.is_like, unmatched), None):
            unmatched.remove(match)
        kept.append(match or shape)
    return kept


def are_same(shapes: list[Shape], others: list[Shape]) -> bool:
    return set(keeping_stored(shapes, others)) == set(others) and len(shapes) == len(others)


def corners(box: Array, degrees: float = 0, pivot: float = 0) -> Array:
    """Of a box that is turned clockwise about its top left (`pivot` 0) or its centre (0.5)."""
    start, size = np.reshape(box, (2, 2))
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    offsets = (np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) - pivot) * size
    return np.asarray(start + pivot * size + offsets @ [(cos, sin), (-sin, cos)])


def rectangle_around(points: Array) -> Array:
    """The corners of the smallest one at any angle, which is how trainers read an oriented box."""
    centre, size, degrees = cv2.minAreaRect(points.astype(np.float32))
    return corners(np.hstack([np.subtract(centre, np.divide(size, 2)), size]), degrees, 0.5)
