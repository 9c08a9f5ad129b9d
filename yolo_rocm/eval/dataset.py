"""Labelled images, and the reader for COCO's annotation format.

An image whose size differs from the annotations' is left out. That catches labels which ignored
EXIF rotation, but not in YOLO labels, which state no size.
"""

import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from yolo_rocm.errors import InputError, reason
from yolo_rocm.system.text import read_limited
from yolo_rocm.types import Array, Size

log = logging.getLogger(__name__)

_IDENTITY = ("name", "file_name", "width", "height")
_SECTIONS = ("images", "annotations", "categories")
_IMAGES_TRIED = 50
_MAX_MEGABYTES = 2000
_ROBOFLOW_FILE = "_annotations.coco.json"
_Entry = dict[str, Any]


@dataclass(frozen=True, eq=False, slots=True)
class Annotation:
    category: int
    """An index into the data set's names."""
    box: Array
    """Left, top, width and height."""
    mask: list[Array] | dict[str, Any] | None = None
    """Polygons of [points, 2], or COCO's run lengths."""
    keypoints: Array | None = None
    """[points, 3]: x, y and a visibility, which is 0 for a point with no label."""
    area: float | None = None
    is_crowd: bool = False

    @property
    def outline(self) -> Array:
        """[points, 2]: those of its polygons, or else its box's corners."""
        if isinstance(self.mask, list):
            return np.vstack(self.mask)
        return box_corners(self.box)

    def lies_like(self, other: "Annotation", tolerance: float) -> bool:
        """Whether their shapes are the same, whichever point a polygon starts at."""
        if self.is_crowd != other.is_crowd or np.abs(self.box - other.box).max() > tolerance:
            return False
        if self.keypoints is not None or other.keypoints is not None:
            ours, theirs = np.asarray(self.keypoints), np.asarray(other.keypoints)
            if ours.shape != theirs.shape or np.abs(ours - theirs).max() > tolerance:
                return False
        if isinstance(self.mask, dict) or isinstance(other.mask, dict):
            return type(self.mask) is type(other.mask) and self.mask == other.mask
        ours, theirs = self.outline, other.outline
        if ours.shape == theirs.shape and np.abs(ours - theirs).max() <= tolerance:
            return True
        return all(
            np.abs(points - point).max(axis=1).min() <= tolerance
            for some, points in ((ours, theirs), (theirs, ours))
            for point in some
        )

    def in_pixels(self, size: Size) -> Self:
        """From fractions of the image."""
        scale = np.array(size[::-1], float)
        return replace(
            self,
            box=self.box * np.tile(scale, 2),
            mask=[part * scale for part in self.mask] if isinstance(self.mask, list) else None,
            keypoints=None if self.keypoints is None else self.keypoints * (*scale, 1),
        )


@dataclass(frozen=True, eq=False)
class Sample:
    path: Path
    annotations: list[Annotation] = field(default_factory=list)
    size: Size | None = None
    """According to the annotations."""
    label_file: Path | None = None


@dataclass(frozen=True, eq=False)
class Dataset:
    names: tuple[str, ...] | None
    """None if it has only class numbers."""
    samples: list[Sample]
    files: list[Path]
    """What was read, apart from the images."""
    is_in_fractions: bool = False
    failures: list[InputError] = field(default_factory=list)
    """Label files whose image is missing."""
    has_root_category: bool = False
    """The first name is only the parent of the others, as in Roboflow's COCO files."""

    @property
    def annotations(self) -> list[Annotation]:
        return [annotation for sample in self.samples for annotation in sample.annotations]

    @property
    def tolerance(self) -> float:
        """How far saving a label again, with fewer decimals, may move it."""
        return 1.1e-4 if self.is_in_fractions else 0.06

    def name_of(self, annotation: Annotation) -> str:
        return self.names[annotation.category] if self.names else str(annotation.category)


def box_corners(boxes: Array) -> Array:
    """[..., 4, 2], from boxes of left, top, width and height."""
    unit_square = [[0, 0], [1, 0], [1, 1], [0, 1]]
    return np.asarray(boxes[..., None, :2] + boxes[..., None, 2:] * unit_square)


def box_around(points: Array) -> Array:
    """Left, top, width and height."""
    return np.hstack([points.min(axis=0), np.ptp(points, axis=0)])


def is_same_split(first: str, second: str) -> bool:
    """Tools spell one split as "val", "valid", "Validation" and "val2017"."""
    pattern = r"(?:(val)(?:id|idation)?|(train|test)(?:ing)?)(?:20\d\d)?"
    return len({re.sub(f"^{pattern}$", r"\1\2", name.lower()) for name in (first, second)}) == 1


def find_coco_json(folder: Path, split: str | None) -> Path | None:
    """The annotations in an exported folder. None if it has no JSON file in the usual places."""
    for pattern in (_ROBOFLOW_FILE, f"*/{_ROBOFLOW_FILE}", "annotations/[!.]*.json", "[!.]*.json"):
        if files := sorted(folder.glob(pattern)):
            break
    else:
        return None
    if len(files) == 1 and split is None:
        return files[0]
    chosen = [file for file in files if is_same_split(_split_of(file), split or "val")]
    if len(chosen) != 1:
        names = ", ".join(str(file.relative_to(folder)) for file in (chosen or files)[:5])
        raise InputError(
            f'"{folder}" has {len(chosen) or "no"} JSON files for the "{split or "val"}" split.',
            f"Give the COCO annotations as a file. It holds {names}.",
        )
    return chosen[0]


def _split_of(path: Path) -> str:
    is_roboflow = path.name == _ROBOFLOW_FILE
    return path.absolute().parent.name if is_roboflow else path.stem.rpartition("_")[2]


def read_coco_json(path: Path, images: Path | None) -> Dataset:
    document = _load(path)
    categories, image_entries = (_by_id(path, document, key) for key in ("categories", "images"))
    if all(key.isdecimal() for key in categories):
        categories = dict(sorted(categories.items(), key=lambda item: int(item[0])))
    index_of = {key: index for index, key in enumerate(categories)}
    names = tuple(_name(entry) or key for key, entry in categories.items())

    files, sizes = {}, {}
    for key, entry in image_entries.items():
        with _reading(path, f"image {key}"):
            files[key], sizes[key] = Path(entry["file_name"].replace("\\", "/")), _size(entry)
    paths = _locate(path, images, list(files.values()))
    samples = {
        key: Sample(file, [], sizes[key], path) for key, file in zip(files, paths, strict=True)
    }

    for number, entry in enumerate(document["annotations"], start=1):
        with _reading(path, f"annotation number {number}"):
            image, category = _key(entry["image_id"]), _key(entry["category_id"])
            if image not in samples:
                raise ValueError(f'its image {image} is not in "images"')
            if category not in index_of:
                raise ValueError(f'its category {category} is not in "categories"')
            samples[image].annotations.append(coco_annotation(entry, index_of[category]))
    # COCO ranks equal scores by image id.
    order = sorted(samples, key=lambda key: (len(key), key))
    parents = {entry.get("supercategory") == names[0] for entry in list(categories.values())[1:]}
    dataset = Dataset(names, [samples[key] for key in order], [path])
    has_root = parents == {True} and all(found.category for found in dataset.annotations)
    return replace(dataset, has_root_category=has_root)


def _load(path: Path) -> _Entry:
    hint = "Give COCO JSON, a data.yaml, or a folder of YOLO labels."
    try:
        document = json.loads(read_limited(path, _MAX_MEGABYTES))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f'Cannot read "{path}" as JSON: {reason(error)}.', hint) from error
    for key in _SECTIONS:
        if not isinstance(document, dict) or not isinstance(document.get(key), list):
            raise InputError(f'"{path}" is not COCO annotations: it has no "{key}" list.', hint)
    return dict(document)


@contextmanager
def _reading(path: Path, subject: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(
            f'In "{path}", {subject} cannot be used: {reason(error)}.',
            "Correct it, or export it again.",
        ) from error


def _key(identifier: object) -> str:
    """Exporters write the same id as 7, 7.0 and "7"."""
    is_whole = isinstance(identifier, float) and identifier.is_integer()
    return f"{identifier:.0f}" if is_whole else str(identifier)


def _by_id(path: Path, document: _Entry, section: str) -> dict[str, _Entry]:
    entries: dict[str, _Entry] = {}
    for number, entry in enumerate(document[section], start=1):
        with _reading(path, f'entry {number} of "{section}"'):
            first = entries.setdefault(_key(entry["id"]), entry)
            if any(first.get(key) != entry.get(key) for key in _IDENTITY):
                raise ValueError(f"another has its id, {entry['id']}")
    if again := len(document[section]) - len(entries):
        log.info('Entries of "%s" that are listed again count once: %d.', section, again)
    return entries


def _name(entry: _Entry) -> str:
    return "" if entry.get("name") is None else " ".join(str(entry["name"]).split())


def _size(entry: _Entry) -> Size | None:
    height, width = (int(float(entry.get(side) or 0)) for side in ("height", "width"))
    return (height, width) if height > 0 and width > 0 else None


def _locate(path: Path, images: Path | None, files: list[Path]) -> list[Path]:
    here, above, split = path.parent, path.absolute().parent.parent, path.stem.rpartition("_")[2]
    usual = [here / split, here / "images", here / "data", here]
    usual += [above / split, above / "images" / split, above / "images", above]
    # A file name may include folders from the computer on which it was labelled.
    bare = [Path(file.name) for file in files]
    spellings = [files, bare] if len(set(bare)) == len(set(files)) else [files]
    step = max(1, len(files) // _IMAGES_TRIED)
    for names in spellings:
        for folder in [images] if images else usual:
            if any(os.path.isfile(folder / name) for name in names[::step]):
                return [folder / name for name in names]
    if not files:
        raise InputError(f'"{path}" lists no images.', "Export it again.")
    where = f'in "{images}"' if images else "near it"
    raise InputError(
        f'The images of "{path}", such as "{files[0]}", are not {where}.',
        "Give their folder with --images.",
    )


def coco_annotation(entry: _Entry, category: int) -> Annotation:
    mask = _mask(entry.get("segmentation"))
    if entry.get("bbox") or not isinstance(mask, list):
        box = _numbers(entry["bbox"])
    else:
        box = box_around(np.vstack(mask))
    if box.shape != (4,) or (box[2:] < 0).any():
        raise ValueError('its "bbox" is not [left, top, width, height]')
    keypoints = _numbers(entry["keypoints"]).reshape(-1, 3) if entry.get("keypoints") else None
    area = float(entry.get("area") or 0)
    is_crowd = str(entry.get("iscrowd")).lower() in ("1", "1.0", "true")
    return Annotation(category, box, mask, keypoints, area if area > 0 else None, is_crowd)


def _mask(segmentation: Any) -> list[Array] | _Entry | None:
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        return {"size": [int(n) for n in segmentation["size"]], "counts": segmentation["counts"]}
    parts = segmentation if isinstance(segmentation[0], list) else [segmentation]
    polygons = [_numbers(part).reshape(-1, 2) for part in parts]
    return [polygon for polygon in polygons if len(polygon) >= 3] or None


def _numbers(values: Any) -> Array:
    numbers = np.array(values, float)
    if not np.isfinite(numbers).all():
        raise ValueError("a coordinate is not a number")
    return numbers
