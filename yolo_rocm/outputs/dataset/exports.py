"""Reads what Label Studio or CVAT exported. Only formats that name images and classes are taken."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile, is_zipfile
from zlib import error as zlib_error

from yolo_rocm.errors import InputError, reason
from yolo_rocm.outputs.dataset.coco_file import MAX_MEGABYTES, entries_by_image
from yolo_rocm.outputs.dataset.formats import Schema
from yolo_rocm.outputs.dataset.label_studio import read_tasks
from yolo_rocm.outputs.dataset.labels import BAD_DATA, coco_shape
from yolo_rocm.outputs.dataset.shapes import ExportedImage
from yolo_rocm.system.text import printable, read_limited

_FORMATS = 'Export as "JSON" from Label Studio, or as "COCO 1.0" from CVAT.'
_GIVE_THE_FILE = "Give CVAT's zip itself, or Label Studio's JSON file."
_COCO_FILES = "annotations/instances_*.json"


def read_export(path: Path, schema: Schema) -> list[ExportedImage]:
    try:
        documents = _documents(path)
    except OSError as error:
        hint = _GIVE_THE_FILE if isinstance(error, IsADirectoryError) else "Check the path."
        raise InputError(f'Cannot read "{path}": {reason(error)}.', hint) from error
    except (*BAD_DATA, BadZipFile, RuntimeError, zlib_error) as error:
        raise InputError(f'Cannot read "{path}": {reason(error)}.', _FORMATS) from error
    images: list[ExportedImage] = []
    for document in documents:
        if isinstance(document, dict) and schema.keypoints:
            raise InputError(
                "Poses cannot come back from CVAT, which keeps no box for a skeleton.",
                'Correct them in Label Studio, and export as "JSON".',
            )
        try:
            is_tasks = isinstance(document, list)
            images += read_tasks(document, schema) if is_tasks else _read_coco(document)
        except BAD_DATA as error:
            hint = "Correct it in the labelling tool, and export again."
            raise InputError(f'Cannot use "{path}": {reason(error)}.', hint) from error
    if not images:
        hint = "In Label Studio, press Submit on each image that you correct, and export again."
        raise InputError(f'"{path}" holds no checked image.', hint)
    return images


def _documents(path: Path) -> list[Any]:
    if is_zipfile(path):
        with ZipFile(path) as archive:
            files = [one for one in archive.infolist() if Path(one.filename).match(_COCO_FILES)]
            if sum(file.file_size for file in files) > MAX_MEGABYTES * 1_000_000:
                raise ValueError(f"its labels are larger than {MAX_MEGABYTES:,} MB")
            documents = [json.loads(archive.read(file)) for file in files]
    else:
        documents = [json.loads(read_limited(path, MAX_MEGABYTES))]
    if not documents or not all(map(_is_known, documents)):
        raise ValueError("it is in another format")
    return documents


def _is_known(document: Any) -> bool:
    """Label Studio's COCO export lacks angles, and gives an unchecked image as an empty one."""
    if isinstance(document, list):
        return all(isinstance(task, dict) and "data" in task for task in document)
    is_coco = isinstance(document, dict) and {"images", "annotations"} <= document.keys()
    return is_coco and (document.get("info") or {}).get("contributor") != "Label Studio"


def _read_coco(document: dict[str, Any]) -> Iterator[ExportedImage]:
    name_of = {one["id"]: one["name"] for one in document["categories"]}
    entries = entries_by_image(document)
    for image in document["images"]:
        name = str(image["file_name"])
        try:
            shapes = [coco_shape(one, name_of[one["category_id"]]) for one in entries[image["id"]]]
        except BAD_DATA as error:
            raise ValueError(f'in "{printable(name)}", {reason(error)}') from error
        unstored = [replace(shape, stored=None) for shape in shapes]
        yield ExportedImage(name, (image["width"], image["height"]), unstored, is_checked=False)
