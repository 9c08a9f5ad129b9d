"""Reads and replaces the labels that a data set holds now, which people may have edited.

Labels that cannot be read raise one of `BAD_DATA`.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from sqlite3 import Row
from typing import Any

import cv2
import numpy as np

from yolo_rocm.models.label_files import read_labels
from yolo_rocm.outputs.dataset.coco_file import MAX_MEGABYTES, CocoFile
from yolo_rocm.outputs.dataset.formats import Schema, cut_at_edges
from yolo_rocm.outputs.dataset.shapes import Shape, corners, rectangle_around
from yolo_rocm.outputs.dataset.staging import staging
from yolo_rocm.outputs.dataset.state import SAMPLES, SPLITS, State
from yolo_rocm.system.files import sha256, writing
from yolo_rocm.system.text import read_text
from yolo_rocm.types import Array

BAD_DATA = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError)

_Entry = dict[str, Any]


def open_labels(folder: Path, state: State) -> "YoloLabels | CocoLabels":
    schema = Schema(**state.get("schema"))
    return (YoloLabels if schema.format == "yolo" else CocoLabels)(folder, state, schema)


def split_holding(folder: Path, sample: Row) -> str | None:
    """None if its image has been deleted. People may have moved it to the other split."""
    splits = sorted(SPLITS, key=lambda split: split != sample["split"])
    return next(
        (one for one in splits if (folder / "images" / one / sample["name"]).exists()), None
    )


def fitted(shape: Shape, task: str) -> Shape:
    """As a label for the task."""
    if task == "segment":
        return shape
    points = rectangle_around(shape.points) if task == "obb" else corners(shape.box)
    return replace(shape, points=points, is_box=True)


def _clipped(shape: Shape, sample: Row, task: str) -> Shape:
    """Trainers reject a label with a point outside the image."""
    size = sample["width"], sample["height"]
    points = cut_at_edges(shape.points, *size) if task == "obb" else shape.points
    keypoints = None if shape.keypoints is None else shape.keypoints.clip(0, (*size, 2))
    return replace(shape, points=points.clip(0, size), keypoints=keypoints)


class YoloLabels:
    where_to_add_classes = "the names in data.yaml"

    def __init__(self, folder: Path, state: State, schema: Schema) -> None:
        self.folder, self.schema, self._state = folder, schema, state

    @cached_property
    def classes(self) -> list[str]:
        return list(read_labels(self.folder / "data.yaml"))

    def read(self, sample: Row) -> list[Shape]:
        path = self._path(sample)
        return self._parse(read_text(path, MAX_MEGABYTES) if path.exists() else "", sample)

    def original(self, sample: Row) -> list[Shape] | None:
        """The model's labels. None if they are from a release that kept no record of them."""
        text = self._state.value("SELECT text FROM yolo_labels WHERE name = ?", sample["name"])
        return None if text is None else self._parse(text, sample)

    def as_stored(self, shape: Shape, sample: Row) -> Shape:
        """A new shape as it would be read back."""
        size = np.array([sample["width"], sample["height"]])
        return self._shape(self._line(_clipped(shape, sample, self.schema.task), size), size)

    def write(self, changes: Mapping[Row, list[Shape]]) -> None:
        for sample, shapes in changes.items():
            path = self._path(sample)
            # Trainers keep the parsed labels there, and may not notice a file of the same size.
            with writing(cache := path.parent.with_suffix(".cache")):
                cache.unlink(missing_ok=True)
            with staging(self.folder, path) as new:
                new.write_bytes("".join(f"{shape.stored}\n" for shape in shapes).encode())

    def _path(self, sample: Row) -> Path:
        split = split_holding(self.folder, sample) or sample["split"]
        return Path(self.folder, "labels", split, sample["name"]).with_suffix(".txt")

    def _parse(self, text: str, sample: Row) -> list[Shape]:
        size = np.array([sample["width"], sample["height"]])
        return [self._shape(line, size) for line in text.splitlines() if line.strip()]

    def _shape(self, line: str, size: Array) -> Shape:
        number, *fields = line.split()
        if not number.isdecimal() or int(number) >= len(self.classes):
            raise ValueError(f"data.yaml has no class {number}")
        label, values = self.classes[int(number)], np.array(fields, float)
        if self.schema.task in ("segment", "obb") and len(values) > 4:
            polygon = Shape(label, values.reshape(-1, 2) * size, stored=line)
            return fitted(polygon, self.schema.task)
        if len(values) != (wanted := 4 + 3 * (self.schema.keypoints or 0)):
            raise ValueError(f"a line does not have {wanted + 1} numbers")
        centre, sides = values[:4].reshape(2, 2) * size
        keypoints = values[4:].reshape(-1, 3) * (*size, 1) if self.schema.keypoints else None
        return Shape(label, corners(np.hstack([centre - sides / 2, sides])), True, keypoints, line)

    def _line(self, shape: Shape, size: Array) -> str:
        points = shape.points / size
        if self.schema.task not in ("segment", "obb"):
            points = np.array([points.mean(axis=0), np.ptp(points, axis=0)])
        fields = [str(self.classes.index(shape.label)), *(f"{one:.6f}" for one in points.flat)]
        for *point, seen in () if shape.keypoints is None else shape.keypoints:
            fields += [*(f"{one:.6f}" for one in point / size), f"{seen:.0f}"]
        return " ".join(fields)


class CocoLabels:
    """The files follow the images that people delete, put back or move to the other split."""

    where_to_add_classes = "the categories in both files in annotations/"

    def __init__(self, folder: Path, state: State, schema: Schema) -> None:
        self.folder, self.schema, self._state = folder, schema, state
        self._unlisted: dict[str, _Entry] = state.get("unlisted") or {}
        """The entries of each image that ever left its file, kept because it may come back."""

    @cached_property
    def classes(self) -> list[str]:
        """Those that both splits have."""
        train, val = (
            list(self._edited[split].id_of) if split in self._edited else self.schema.classes
            for split in SPLITS
        )
        return [name.strip() for name in train if name in val]

    def read(self, sample: Row) -> list[Shape]:
        if not (file := self._edited.get(self._split(sample))):
            return self.original(sample)
        return self._parse(file.labels(sample["name"]))

    def original(self, sample: Row) -> list[Shape]:
        """The model's labels."""
        return self._parse(json.loads(sample["coco"]))

    def as_stored(self, shape: Shape, sample: Row) -> Shape:
        """A new shape as it would be read back."""
        return self._parse([self._entry(_clipped(shape, sample, self.schema.task))])[0]

    def write(self, changes: Mapping[Row, list[Shape]]) -> None:
        for sample, shapes in changes.items():
            if (split := self._split(sample)) not in self._edited:
                self._edited[split] = CocoFile(self._path(split))
            self._edited[split].set_labels(sample["name"], (shape.stored for shape in shapes))
        self._save()

    def follow_images(self) -> None:
        if self._displaced:
            self._save()

    def _save(self) -> None:
        changed = [file for file in self._edited.values() if file.is_changed]
        # Recorded first, so that a kill between the two files loses no moved image's labels.
        self._state.set("unlisted", self._unlisted)
        for file in changed:
            with staging(self.folder, file.path) as new:
                new.write_text(file.to_json())

    @cached_property
    def _displaced(self) -> dict[str, str | None]:
        """The split that now holds each image that the files may list wrongly."""
        displaced = {}
        for sample in self._state.stream(f"SELECT * FROM {SAMPLES} WHERE NOT is_new"):
            name, split = sample["name"], split_holding(self.folder, sample)
            if split != sample["split"] or name in self._unlisted:
                displaced[name] = split
        return displaced

    @cached_property
    def _edited(self) -> dict[str, CocoFile]:
        """An unedited file holds what the state does, so it need not be read into memory."""
        files = {
            split: CocoFile(path)
            for split, path in {split: self._path(split) for split in SPLITS}.items()
            if self._displaced or sha256(path) != self._state.get(path.name)
        }
        for name, split in self._displaced.items():
            for other in (one for one in SPLITS if one != split and name in files[one]):
                self._unlisted[name] = files[other].remove(name)
            if split and name in self._unlisted and name not in files[split]:
                files[split].add(**self._unlisted[name])
        return files

    def _split(self, sample: Row) -> str:
        return split_holding(self.folder, sample) or sample["split"]

    def _path(self, split: str) -> Path:
        return self.folder / "annotations" / f"instances_{split}.json"

    def _parse(self, entries: Iterable[_Entry]) -> list[Shape]:
        shapes = (coco_shape(entry, entry["category_id"]) for entry in entries)
        return [fitted(shape, self.schema.task) for shape in shapes]

    def _entry(self, shape: Shape) -> _Entry:
        is_polygon = self.schema.task in ("segment", "obb")
        entry = {
            "category_id": shape.label,
            "bbox": shape.box.round(2).tolist(),
            "iscrowd": 0,
            "area": round(cv2.contourArea(shape.points.astype(np.float32)), 2),
            "segmentation": [shape.points.round(2).ravel().tolist()] if is_polygon else [],
        }
        if shape.keypoints is not None:
            triples = ((x, y, int(seen)) for x, y, seen in shape.keypoints.round(2).tolist())
            entry["keypoints"] = [number for triple in triples for number in triple]
            entry["num_keypoints"] = len(shape.seen_points)
        return entry


def coco_shape(entry: _Entry, label: str) -> Shape:
    """CVAT gives a turned box upright, with its angle as an attribute."""
    outlines = entry.get("segmentation") or [[]]
    if isinstance(outlines, dict) or entry.get("iscrowd"):
        raise ValueError(f'a "{label}" is a painted mask or a crowd, and not a polygon')
    if len(outlines) > 1:
        raise ValueError(f'a "{label}" is a group of polygons, and not one')
    points = np.array(entry["keypoints"], float).reshape(-1, 3) if entry.get("keypoints") else None
    if outlines[0]:
        return Shape(
            label.strip(), np.array(outlines[0], float).reshape(-1, 2), False, points, entry
        )
    degrees = float(entry.get("attributes", {}).get("rotation", 0))
    box = corners(np.array(entry["bbox"], float), degrees, 0.5)
    return Shape(label.strip(), box, True, points, entry)
