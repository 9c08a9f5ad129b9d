"""Reads YOLO label files, whose rows are boxes, oriented boxes, polygons or poses.

A row does not say which it is, so what one row leaves open is decided from all of them.
"""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolo_rocm.errors import InputError, reason
from yolo_rocm.eval.dataset import Annotation, box_around
from yolo_rocm.system.text import read_text
from yolo_rocm.types import Array

log = logging.getLogger(__name__)

_MAX_MEGABYTES = 64
_MAX_FRACTION = 1.5
"""A shape may overhang its image, but a number beyond this is in pixels."""
_ROWS_JUDGED = 200
_MOST_POINTS = 500
_SEPARATOR = re.compile(r"\s*;\s*|,?\s+")


@dataclass(frozen=True)
class LineFormat:
    class_count: int | None = None
    keypoint_shape: tuple[int, int] | None = None
    """What the data set declares."""
    model_points: int | None = None
    """The model's keypoint count, which tells x y keypoints from a polygon if none is declared."""


class _Row(NamedTuple):
    path: Path
    line: int
    category: int
    values: Array


def read_label_files(paths: Iterable[Path], form: LineFormat) -> dict[Path, list[Annotation]]:
    found: dict[Path, list[Annotation]] = {path: [] for path in paths}
    rows = [row for path in found for row in _rows(path, _text(path), form.class_count)]
    ignored: Counter[str] = Counter()
    if _end_in_track_ids(rows):
        rows = [row._replace(values=row.values[:-1]) for row in rows]
        ignored["track id"] = len(rows)
    _refuse_leading_scores([row for row in rows if len(row.values) == 5])
    shape = form.keypoint_shape or _shared_pose([row.values for row in rows], form.model_points)
    for row in rows:
        with _naming(row.path, row.line):
            annotation, rest = _annotation(row.category, row.values, shape)
            ignored.update(map(_last_column, rest))
        found[row.path].append(annotation)
    for column, count in ignored.items():
        log.info("Ignoring the %s that ends %d of the %d label rows.", column, count, len(rows))
    return found


def parse_labels(path: Path, text: str, shape: tuple[int, int] | None) -> list[Annotation]:
    """From text that we wrote."""
    return [_annotation(row.category, row.values, shape)[0] for row in _rows(path, text, None)]


def holds_labels(path: Path) -> bool:
    """False for a list of images or names, or for notes. An unreadable file may hold labels."""
    with suppress(InputError):
        lines = [fields for line in _text(path).splitlines()[:10] if (fields := _fields(line))]
        return not lines or any(sum(map(_is_number, fields)) >= 4 for fields in lines)
    return True


def _text(path: Path) -> str:
    try:
        return read_text(path, _MAX_MEGABYTES)
    except (OSError, ValueError) as error:
        raise InputError(f'Cannot read "{path}": {reason(error)}.', "Check the file.") from error


def _fields(line: str) -> list[str]:
    """Spreadsheets and other locales add quotes, commas, semicolons and decimal commas."""
    line = line.partition("#")[0].replace('"', "").replace("'", "").strip().rstrip(",; \t")
    if "," not in line and ";" not in line:
        return line.split()
    fields = _SEPARATOR.split(line)
    return line.split(",") if len(fields) == 1 else [field.replace(",", ".") for field in fields]


def _is_number(field: str) -> bool:
    with suppress(ValueError):
        float(field)
        return True
    return False


@contextmanager
def _naming(path: Path, line: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(
            f'Line {line} of "{path}" is not a YOLO label: {reason(error)}.',
            'Write "class x y width height", a polygon or a pose, in fractions of the image.',
        ) from error


def _rows(path: Path, text: str, class_count: int | None) -> Iterator[_Row]:
    for line, fields in enumerate(map(_fields, text.splitlines()), start=1):
        if not fields:
            continue
        with _naming(path, line):
            try:
                numbers = np.array(fields, float)
            except ValueError:
                word = next((field for field in fields if not _is_number(field)), "")
                raise ValueError(f'"{word[:40]}" is not a number') from None
            if not np.isfinite(numbers).all():
                raise ValueError("it holds NaN or infinity")
            if (category := int(numbers[0])) != numbers[0] or category < 0:
                raise ValueError(f"its class is {numbers[0]:g}")
            if class_count is not None and category >= class_count:
                raise ValueError(f"its class is {category}, but the names end at {class_count - 1}")
        yield _Row(path, line, category, numbers[1:])


def _end_in_track_ids(rows: Sequence[_Row]) -> bool:
    """A tracker puts the id after the score, which makes a box as long as a triangle."""
    if not rows or not all(len(row.values) > 5 and row.values[-1].is_integer() for row in rows):
        return False
    last = [row.values[-1] for row in rows]
    are_boxes = len(rows) > 1 and all(len(row.values) == 6 for row in rows)
    return bool(max(last) > 2 or (are_boxes and min(last) >= 1))  # Up to 2, it is a visibility.


def _refuse_leading_scores(rows: Sequence[_Row]) -> None:
    """Some tools write "class score x y width height", which only the boxes' places give away."""
    values = np.reshape([row.values for row in rows], (-1, 5))
    outside = _overhang(values[:, :4])
    if 5 * outside.sum() > len(rows) and not _overhang(values[:, 1:]).any():
        row = rows[int(outside.argmax())]
        raise InputError(
            f'Line {row.line} of "{row.path}" has 6 numbers, and may hold a score before or after '
            "its box: only with the score first do the boxes lie inside their images.",
            'Remove the scores, to leave "class x y width height".',
        )


def _overhang(boxes: Array) -> Array:
    return np.asarray((np.abs(boxes[:, :2] - 0.5) + boxes[:, 2:] / 2 > 0.52).any(axis=1))


def _shared_pose(rows: Sequence[Array], model_points: int | None) -> tuple[int, int] | None:
    """The kpt_shape of a data set that declares none, if all but its plain boxes are poses."""
    rows = [values for values in rows if len(values) > 5]
    lengths = {len(values) - 4 for values in rows}
    shapes = [
        (length // width, width)
        for width in (3, 2)
        for length in (min(lengths, default=0), min(lengths, default=0) - 1)
        if 0 < length <= _MOST_POINTS * width
        and length % width == 0
        and lengths <= {length, length + 1}
    ]
    for points, width in shapes:
        if points == model_points:
            return points, width
    judged = rows[:: len(rows) // _ROWS_JUDGED + 1]
    for points, width in shapes:
        rests = [values[4 : 4 + points * width].reshape(-1, width) for values in judged]
        if width == 3 and (flags := np.array(rests)[..., 2]).max() == 2 and flags.min() >= 0:
            return points, width
        poses = sum(map(_looks_like_pose, judged, rests))
        if 2 * poses > len(judged):
            log.info("The labels lie like poses, so taking kpt_shape as [%d, %d].", points, width)
            return points, width
    return None


def _looks_like_pose(values: Array, keypoints: Array) -> bool:
    """Its points spread over its box and stay in it, and as a polygon it would cross itself."""
    centre, size = values[:4].reshape(2, 2)
    labelled = _with_visibility(keypoints)
    points = labelled[labelled[:, 2] > 0, :2]
    if not len(points) or (np.abs(points - centre) > 0.6 * size).any(axis=1).mean() > 0.25:
        return False
    outline = values[: len(values) // 2 * 2].reshape(-1, 2)
    return bool((np.ptp(points, axis=0) > size / 3).any()) and _crosses_itself(outline)


def _crosses_itself(polygon: Array) -> bool:
    starts = polygon[:, 0] + 1j * polygon[:, 1]
    edges = np.roll(starts, -1) - starts
    # The side of each edge on which each corner lies.
    sides = (edges.conj()[:, None] * (starts - starts[:, None])).imag
    straddles = sides * np.roll(sides, -1, axis=1) < -1e-15
    return bool((straddles & straddles.T).any())


def _annotation(
    category: int, values: Array, shape: tuple[int, int] | None
) -> tuple[Annotation, Array]:
    """Also gives the number that follows the shape, if there is one."""
    if len(values) in (4, 5):
        return Annotation(category, _box(values[:4])), values[4:]
    if shape := shape or _evident_pose(values[4:]):
        end = 4 + shape[0] * shape[1]
        if len(values) not in (end, end + 1):
            raise ValueError(f"kpt_shape calls for {end + 1} numbers")
        points = _with_visibility(values[4:end].reshape(shape))
        _fractions(points[points[:, 2] > 0, :2])
        return Annotation(category, _box(values[:4]), keypoints=points), values[end:]
    if len(values) < 6:
        raise ValueError(f"it has {len(values) + 1} numbers")
    end = len(values) // 2 * 2
    polygon = _fractions(values[:end]).reshape(-1, 2)
    return Annotation(category, box_around(polygon), [polygon]), values[end:]


def _evident_pose(rest: Array) -> tuple[int, int] | None:
    """Its kpt_shape, if every third number after the box is a visibility."""
    flags = rest[2::3]
    if not len(flags) or len(rest) % 3 == 2 or not np.isin(flags, (0, 1, 2)).all():
        return None
    return (len(flags), 3) if (flags == 2).any() or len(rest) % 6 == 3 else None


def _with_visibility(points: Array) -> Array:
    if points.shape[1] == 3:
        return points
    return np.column_stack([points, 2 * ((points >= 0).all(axis=1) & points.any(axis=1))])


def _last_column(value: float) -> str:
    if 0 < value < 1:
        return "score"
    if float(value).is_integer():
        return "track id" if value > 1 else "score or track id"
    raise ValueError(f"it ends in {value:g}, which is neither a score from 0 to 1 nor a track id")


def _box(values: Array) -> Array:
    centre, size = _fractions(values).reshape(2, 2)
    if (size < 0).any():
        raise ValueError("its width or height is negative")
    return np.hstack([centre - size / 2, size])


def _fractions(values: Array) -> Array:
    if (np.abs(values) > _MAX_FRACTION).any():
        raise ValueError(f"{np.abs(values).max():g} is not between 0 and 1")
    return values
