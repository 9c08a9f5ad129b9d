"""Lines, zones and ignored areas, as they are given and as they lie in a picture."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from yolo_rocm.errors import SettingError
from yolo_rocm.types import Array, Size

Kind = Literal["line", "zone", "ignored area", "blurred area"]
Coordinates = str | Iterable[Any]
"""x1,y1,x2,y2,... as text, as numbers or as pairs."""

MAX_POINTS = 200
_MAX_COORDINATE = 1e6
_INSET = 1.25
"""How many pixels an object's position stays inside the picture."""


@dataclass(frozen=True)
class Region:
    kind: Kind
    name: str
    points: tuple[tuple[float, float], ...]
    """In pixels, or in fractions of the picture if none is above 1."""
    size: Size | None = None
    """Of the picture that its pixels refer to. In another, it is scaled."""

    @classmethod
    def parse(cls, kind: Kind, name: str, given: Coordinates) -> Self:
        """For an area, two points are opposite corners of a rectangle."""
        subject = f"The {_describe(kind, name)}"
        shape = "x1,y1,x2,y2" if kind == "line" else "x1,y1,x2,y2,x3,y3,..."
        if kind in ("line", "zone") and not name.strip():
            raise SettingError(f"A {kind} has no name.", f"Give it like NAME={shape}.")
        hint = f"Give {shape}, all in pixels or all in fractions from 0 to 1."
        try:
            items: Any = given.replace(",", " ").split() if isinstance(given, str) else given
            points = np.array(items, float).reshape(-1, 2)
        except (TypeError, ValueError):
            raise SettingError(f"{subject} is not a list of x,y pairs.", hint) from None
        most = 2 if kind == "line" else MAX_POINTS
        if not 2 <= len(points) <= most:
            limit = "2" if most == 2 else f"2 to {most}"
            raise SettingError(f"{subject} takes {limit} points, and has {len(points)}.", hint)
        if not (np.abs(points) <= _MAX_COORDINATE).all():
            raise SettingError(f"{subject} has a number that no picture reaches.", hint)
        has_fraction = ((points > 0) & (points < 1)).any()
        if points.max() > 1 and (points.max() < 2 or has_fraction):
            raise SettingError(f"{subject} mixes pixels and fractions.", hint)
        if kind != "line" and len(points) == 2:
            (left, top), (right, bottom) = points
            points = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
        if np.linalg.matrix_rank(points - points[0]) < (1 if kind == "line" else 2):
            raise SettingError(f"{subject} has no {'length' if kind == 'line' else 'area'}.", hint)
        if kind != "line" and _crosses_itself(points):
            raise SettingError(f"{subject} crosses itself.", "List its corners in order around it.")
        return cls(kind, name, tuple((x, y) for x, y in points.tolist()))

    @property
    def description(self) -> str:
        return _describe(self.kind, self.name)

    @property
    def is_counted(self) -> bool:
        return self.kind in ("line", "zone")

    @property
    def ways(self) -> dict[str, str]:
        """What going in and going out are called in its counts."""
        return {"in": "in", "out": "out"} if self.kind == "line" else {"in": "enter", "out": "exit"}

    def tied_to(self, size: Size | None) -> Self:
        return self if self.size else replace(self, size=size)

    def in_pixels(self, size: Size) -> Array:
        """A line along the picture's very edge moves in, so that an object can be beyond it."""
        points, sides = np.array(self.points), np.array(size[::-1])
        scale = sides if points.max() <= 1 else sides / (self.size or size)[::-1]
        points = np.asarray(points * scale)
        inner = points.clip(2 * _INSET, sides - 2 * _INSET)
        is_along_edge = (inner[0] == inner[1]) & ((points >= 0) & (points <= sides)).all(axis=0)
        return np.where(is_along_edge, inner, points) if self.kind == "line" else points

    def is_outside(self, size: Size) -> bool:
        """Whether it lies wholly beside the picture."""
        points = self.in_pixels(size)
        return bool(((points.min(axis=0) > size[::-1]) | (points.max(axis=0) < 0)).any())


def parse_regions(
    lines: Mapping[str, Coordinates] | None = None,
    zones: Mapping[str, Coordinates] | None = None,
    ignore: Iterable[Coordinates] | None = None,
) -> tuple[Region, ...]:
    if shared := {*(lines or {})} & {*(zones or {})}:
        raise SettingError(f'"{min(shared)}" names both a line and a zone.', "Rename one of them.")
    return (
        *(Region.parse("line", str(name), given) for name, given in (lines or {}).items()),
        *(Region.parse("zone", str(name), given) for name, given in (zones or {}).items()),
        *(Region.parse("ignored area", "", given) for given in (() if ignore is None else ignore)),
    )


def anchors(boxes: Array, size: Size) -> Array:
    """Where objects are: the bottom centres of their boxes.

    They stay just inside the picture, so that a zone drawn to its edge holds a box cut off there.
    """
    points = np.column_stack([boxes[:, ::2].mean(axis=1), boxes[:, 3]]).astype(float)
    return points.clip(_INSET, np.subtract(size[::-1], _INSET))


def offsets_from_area(corners: Array, points: Array) -> tuple[Array, Array]:
    """Whether each point is inside a polygon, and its offset from the nearest point of the edge."""
    start, along = corners, np.roll(corners, -1, axis=0) - corners
    offsets = points[:, None] - start
    is_level = (offsets[..., 1] < 0) != (offsets[..., 1] < along[:, 1])
    is_left = (cross(along, offsets) > 0) == (along[:, 1] > 0)
    shares = (offsets * along).sum(axis=2) / np.maximum((along**2).sum(axis=1), math.ulp(1))
    offsets = offsets - shares.clip(0, 1)[..., None] * along
    nearest = (offsets**2).sum(axis=2).argmin(axis=1)
    return (is_level & is_left).sum(axis=1) % 2 == 1, offsets[np.arange(len(points)), nearest]


def cross(a: Array, b: Array) -> Array:
    """Positive if `b` is clockwise of `a` on the screen."""
    return np.asarray(a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0])


def _describe(kind: Kind, name: str) -> str:
    return f'{kind} "{name}"' if name else kind


def _crosses_itself(corners: Array) -> bool:
    ends = np.roll(corners, -1, axis=0)
    along = (ends - corners)[:, None]
    sides = cross(along, corners - corners[:, None]) * cross(along, ends - corners[:, None])
    return bool(((sides < 0) & (sides.T < 0)).any())
