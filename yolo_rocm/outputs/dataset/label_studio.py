"""Writes a data set as Label Studio's tasks, and reads its JSON export.

Its YOLO converter finds no image in a split's folder and takes every line for a box. Its YOLO and
COCO exports rename images and number classes anew. Its own format names both.
"""

import json
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from sqlite3 import Row
from typing import Any
from urllib.parse import quote, unquote
from xml.etree import ElementTree

import numpy as np

from yolo_rocm.errors import ModelError, reason
from yolo_rocm.outputs.dataset.formats import Schema, keypoint_names
from yolo_rocm.outputs.dataset.labels import BAD_DATA, open_labels, split_holding
from yolo_rocm.outputs.dataset.shapes import ExportedImage, Shape, corners
from yolo_rocm.outputs.dataset.state import SAMPLES, State
from yolo_rocm.outputs.paths import first_unused
from yolo_rocm.system.files import own_scratch, replacing, sha256, writing
from yolo_rocm.system.text import printable
from yolo_rocm.types import Array

log = logging.getLogger(__name__)

_FOLDER = "label-studio"
_LOCAL_FILES = "/data/local-files/?d="
_BOX, _POLYGON, _KEYPOINT = "rectanglelabels", "polygonlabels", "keypointlabels"

_Entry = dict[str, Any]


def write_project(folder: Path, state: State) -> None:
    """The tasks hold the labels as they are now, with the least certain image first."""
    labels = open_labels(folder, state)
    try:
        config = _config(labels.schema, labels.classes)
    except (*BAD_DATA, ModelError) as error:
        problem = f"The classes cannot be read: {reason(error)}"
        log.warning('"%s" is not up to date. %s.', folder / _FOLDER, problem)
        return

    def tasks() -> Iterator[str]:
        separator = "["
        for sample in state.stream(f"SELECT * FROM {SAMPLES} ORDER BY doubt DESC, id"):
            if not (split := split_holding(folder, sample)):
                continue
            try:
                task = _task(sample, split, labels.read(sample), labels.schema)
            except BAD_DATA as error:
                log.warning('The tasks leave out "%s": %s.', sample["name"], reason(error))
                continue
            yield f"{separator}\n{json.dumps(task)}"
            separator = ","
        yield "[]\n" if separator == "[" else "\n]\n"

    _write_unless_edited(folder / _FOLDER / "config.xml", [config], state)
    _write_unless_edited(folder / _FOLDER / "tasks.json", tasks(), state)


def _write_unless_edited(usual: Path, parts: Iterable[str], state: State) -> None:
    fact = f"{_FOLDER}/{usual.name}"
    ours = state.get(fact) or []
    with writing(usual):
        path = first_unused(usual, lambda one: one.exists() and sha256(one) not in ours)
    with writing(path), replacing(path, own_scratch(path)) as new:
        with new.open("w", encoding="utf-8") as file:
            file.writelines(parts)
        # Recorded first, so that after a kill the file is not taken for an edited one.
        state.set(fact, sorted({*ours, sha256(new)}))
    if path != usual:
        log.info('"%s" was edited, so it stays. The new one is "%s".', usual, path)


def _config(schema: Schema, classes: list[str]) -> str:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image", zoomControl="true")

    def add(tag: str, names: Iterable[str], **settings: str) -> None:
        tool = ElementTree.SubElement(view, tag, name=tag.lower(), toName="image")
        tool.attrib |= settings
        for name in dict.fromkeys(names):
            ElementTree.SubElement(tool, "Label", value=name)

    if schema.task == "segment":
        add("PolygonLabels", classes, pointSize="small")
    else:
        add("RectangleLabels", classes, canRotate=json.dumps(schema.task == "obb"))
    if schema.keypoints:
        add("KeyPointLabels", keypoint_names(schema.keypoints))
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"


def _task(sample: Row, split: str, shapes: list[Shape], schema: Schema) -> _Entry:
    """The labels are predictions, so that Label Studio counts a task as done once it is checked."""
    width, height = sample["width"], sample["height"]
    percent = 100 / np.array([width, height])

    def region(name: str, kind: str, label: str, **value: Array | float) -> _Entry:
        numbers = {key: np.round(one, 5).tolist() for key, one in value.items()}
        tool = {"id": name, "type": kind, "from_name": kind, "to_name": "image"}
        size = {"original_width": width, "original_height": height}
        return tool | size | {"value": numbers | {kind: [label]}}

    regions = []
    for number, shape in enumerate(shapes):
        name = f"object{number}"
        if schema.task == "segment":
            regions.append(region(name, _POLYGON, shape.label, points=shape.points * percent))
            continue
        across, down = shape.points[[1, 3]] - shape.points[0]
        (x, y), sides = shape.points[0] * percent, np.linalg.norm([across, down], axis=1) * percent
        degrees = np.degrees(np.arctan2(across[1], across[0])) % 360
        box = {"x": x, "y": y, "width": sides[0], "height": sides[1], "rotation": degrees}
        regions.append(region(name, _BOX, shape.label, **box))
        for point, *place in shape.seen_points:
            (x, y), part = place * percent, keypoint_names(schema.keypoints or 0)[int(point)]
            keypoint = region(f"{name}_{point:.0f}", _KEYPOINT, part, x=x, y=y, width=0.5)
            regions.append(keypoint | {"parentID": name})
    url = _LOCAL_FILES + quote(f"images/{split}/{sample['name']}")
    data = {"image": url, "reason": sample["reason"] or "", "label": sample["label"] or ""}
    return {"data": data, "predictions": [{"model_version": "yolo-rocm", "result": regions}]}


def read_tasks(tasks: list[_Entry], schema: Schema) -> Iterator[ExportedImage]:
    """One for each annotation that was submitted. A skipped task has none."""
    for task in tasks:
        name = unquote(task["data"]["image"]).rpartition("/")[2]
        if task.get("drafts"):
            log.warning('"%s" has changes that were not submitted. They are left out.', name)
        for annotation in task.get("annotations", ()):
            if annotation.get("was_cancelled"):
                continue
            try:
                yield _image(name, annotation["result"], schema)
            except BAD_DATA as error:
                raise ValueError(f'in "{printable(name)}", {reason(error)}') from error


def _image(name: str, results: list[_Entry], schema: Schema) -> ExportedImage:
    """Results with no size, such as a relation or a choice, are not regions of the image."""
    regions = [one for one in results if "original_width" in one and one["type"] != "choices"]
    if not regions:
        return ExportedImage(name, None, [])
    size = regions[0]["original_width"], regions[0]["original_height"]
    pixels = np.array(size) / 100
    shapes = [
        (region.get("id"), _shape(region, pixels, schema.keypoints))
        for region in regions
        if region["type"] != _KEYPOINT
    ]
    for region in (one for one in regions if one["type"] == _KEYPOINT):
        _add_keypoint(region, pixels, shapes, keypoint_names(schema.keypoints or 0))
    return ExportedImage(name, size, [shape for _, shape in shapes])


def _label(region: _Entry) -> str:
    if len(labels := region["value"].get(region["type"], ())) != 1:
        raise ValueError("a region does not have exactly one label")
    return str(labels[0])


def _shape(region: _Entry, pixels: Array, points: int | None) -> Shape:
    value, keypoints = region["value"], np.zeros((points, 3)) if points else None
    if region["type"] not in (_BOX, _POLYGON):
        raise ValueError(f"a region is of the type {region['type']}, and not a box or a polygon")
    if region["type"] == _POLYGON:
        return Shape(_label(region), np.array(value["points"], float) * pixels, False, keypoints)
    box = np.array([value[key] for key in ("x", "y", "width", "height")], float)
    outline = corners(box * np.tile(pixels, 2), float(value.get("rotation", 0)))
    return Shape(_label(region), outline, True, keypoints)


def _add_keypoint(
    region: _Entry, pixels: Array, shapes: list[tuple[Any, Shape]], names: list[str]
) -> None:
    """To the box that it is listed under. A new point has none, and joins the box around it."""
    part, point = _label(region), [float(region["value"][key]) for key in "xy"] * pixels
    if part not in names:
        raise ValueError(f'the keypoint "{part}" is not one of the data set\'s')
    owners = [shape for name, shape in shapes if name and name == region.get("parentID")] or [
        shape
        for _, shape in shapes
        if (shape.points.min(axis=0) <= point).all() and (point <= shape.points.max(axis=0)).all()
    ]
    if len(owners) != 1:
        raise ValueError(f'a "{part}" belongs to no one box, so drag it onto its box under Regions')
    keypoints = owners[0].keypoints
    assert keypoints is not None
    if keypoints[names.index(part), 2]:
        raise ValueError(f'one box has the keypoint "{part}" twice')
    keypoints[names.index(part)] = *point, 2
