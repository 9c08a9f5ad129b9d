"""The files that describe a data set: data.yaml, YOLO's labels and COCO's annotations."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, combinations_with_replacement, count
from pathlib import Path
from sqlite3 import Row
from typing import Any

import cv2
import numpy as np

from yolo_rocm.errors import ModelError, OutputError, reason
from yolo_rocm.models.label_files import read_labels
from yolo_rocm.outputs.dataset.staging import staging
from yolo_rocm.outputs.dataset.state import SPLITS
from yolo_rocm.outputs.yolo import label_lines
from yolo_rocm.types import Array, Result
from yolo_rocm.vision.draw import are_seen
from yolo_rocm.vision.masks import outline

NOTICE = "Model-labelled: provenance.json names the model, and review.csv says what to check."
HOW_TO_CORRECT = "`yolo-rocm import-labels --help` gives the steps for Label Studio and CVAT."

_PAIRED_PARTS = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
_COCO_POINTS = ("nose", *(f"{side}_{part}" for part in _PAIRED_PARTS for side in ("left", "right")))
_COCO_FLIPPED = (0, *(index for left in range(1, 17, 2) for index in (left + 1, left)))

_Entry = dict[str, Any]


@dataclass(frozen=True)
class Schema:
    """What all of a data set's labels must share."""

    format: str
    task: str
    classes: list[str]
    keypoints: int | None


def ensure_data_yaml(path: Path, schema: Schema) -> None:
    """One that exists is kept, and must still give each of our ids its name."""
    if path.exists():
        try:
            names = read_labels(path)
        except ModelError as error:
            raise OutputError(error.message, "Correct it, or delete it for a new one.") from error
        if list(names[: len(schema.classes)]) != [name.strip() for name in schema.classes]:
            raise OutputError(
                f'The class names in "{path}" have been changed, so new labels may not match them.',
                "Put them back, or choose a new --dataset. Classes may be added at the end.",
            )
        return
    with staging(path.parent, path) as new:
        new.write_bytes(data_yaml(schema))


def data_yaml(schema: Schema) -> bytes:
    import yaml

    # With no "path", trainers start from this file's folder, so the data set can move.
    fields: _Entry = {split: f"images/{split}" for split in SPLITS}
    if schema.keypoints:
        fields["kpt_shape"] = [schema.keypoints, 3]
    if schema.keypoints == len(_COCO_POINTS):
        fields["flip_idx"] = list(_COCO_FLIPPED)
    fields["names"] = dict(enumerate(schema.classes))
    text = yaml.safe_dump(fields, sort_keys=False, allow_unicode=True)
    return f"# {NOTICE}\n{text}".encode()


def yolo_labels(result: Result, class_ids: Array) -> str:
    frame, found = result.frame, result.detections
    if found.polygons is not None:
        cut = [cut_at_edges(corners, frame.width, frame.height) for corners in found.polygons]
        result = Result.of(frame, replace(found, polygons=np.reshape(cut, (-1, 4, 2))))
    return "".join(f"{line}\n" for line in label_lines(result, class_ids))


def cut_at_edges(corners: Array, width: int, height: int) -> Array:
    """The four corners of its part in the image that enclose the most.

    Moving each corner straight to the edge would turn a long box off its object.
    """
    image = np.array([(0, 0), (width, 0), (width, height), (0, height)], np.float32)
    if (corners == corners.clip(0, (width, height))).all():
        return corners
    shared_area, part = cv2.intersectConvexConvex(corners.astype(np.float32), image)
    if shared_area <= 0:
        return corners
    choices = map(np.array, combinations_with_replacement(part.reshape(-1, 2), 4))
    return max(choices, key=cv2.contourArea)


def coco_annotations(result: Result) -> list[_Entry]:
    """Without ids, and with the class's name for its category."""
    found, size = result.detections, (result.frame.height, result.frame.width)
    entries = []
    for row, label in enumerate(found.labels.tolist()):
        left, top, right, bottom = found.boxes[row].tolist()
        box = [round(side, 2) for side in (left, top, right - left, bottom - top)]
        entry: _Entry = {"category_id": label, "bbox": box, "iscrowd": 0}
        area, polygon = box[2] * box[3], np.empty((0, 2))
        if found.masks is not None:
            area, polygon = int(found.masks.patches[row].sum()), outline(found.masks, row)
        if found.polygons is not None:
            area, polygon = cv2.contourArea(found.polygons[row]), found.polygons[row]
        if found.keypoints is not None:
            seen = are_seen(found.keypoints[row], size)
            points = zip(found.keypoints[row].astype(float).round(2).tolist(), seen, strict=True)
            triples = ((x, y, 2) if is_seen else (0, 0, 0) for (x, y, _), is_seen in points)
            entry |= {"keypoints": list(chain(*triples)), "num_keypoints": int(seen.sum())}
        outlines = [polygon.astype(float).round(2).ravel().tolist()] if len(polygon) else []
        entries.append(entry | {"area": round(area, 2), "segmentation": outlines})
    return entries


def write_coco(
    path: Path, schema: Schema, samples: Callable[[], Iterable[Row]], extends: bool
) -> None:
    """With `extends`, all that the file holds is kept, and samples that it lacks are added."""
    try:
        document = json.loads(path.read_bytes()) if extends else _empty_coco(schema)
        images, annotations = document.pop("images"), document.pop("annotations")
        id_of = {category["name"]: category["id"] for category in document["categories"]}
        category_ids = {name: id_of[name] for name in schema.classes}
        present = {image["file_name"] for image in images}
        last_image, last_annotation = (
            max((int(entry["id"]) for entry in entries), default=0)
            for entries in (images, annotations)
        )
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise OutputError(
            f'Cannot add to "{path}": {reason(error)}.',
            "Correct it and run again. The new labels are kept until then.",
        ) from error

    def added() -> Iterator[tuple[int, Row]]:
        return ((last_image + row["id"], row) for row in samples() if row["name"] not in present)

    new_images = (
        {"id": image, "file_name": row["name"], "width": row["width"], "height": row["height"]}
        for image, row in added()
    )
    numbers = count(last_annotation + 1)
    new_annotations = (
        {"id": next(numbers), "image_id": image}
        | entry
        | {"category_id": category_ids[entry["category_id"]]}
        for image, row in added()
        for entry in json.loads(row["coco"])
    )
    lists = {
        "images": chain(images, new_images),
        "annotations": chain(annotations, new_annotations),
    }
    with staging(path.parent.parent, path) as new, new.open("w") as file:
        file.write(json.dumps(document).removesuffix("}"))
        for key, entries in lists.items():
            file.write(f',\n"{key}": [')
            file.writelines("," * bool(n) + f"\n{json.dumps(one)}" for n, one in enumerate(entries))
            file.write("\n]")
        file.write("}\n")


def keypoint_names(points: int) -> list[str]:
    return list(_COCO_POINTS if points == len(_COCO_POINTS) else map(str, range(points)))


def _empty_coco(schema: Schema) -> _Entry:
    pose: _Entry = {}
    if points := schema.keypoints:
        pose = {"keypoints": keypoint_names(points), "skeleton": []}
    categories = [
        {"id": number, "name": name, "supercategory": "", **pose}
        for number, name in enumerate(schema.classes, start=1)
    ]
    header = {"info": {"description": NOTICE}, "licenses": [], "categories": categories}
    return header | {"images": [], "annotations": []}
