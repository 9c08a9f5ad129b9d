"""Tells which kind of data set a path is, and reads it.

Without --images, the images are looked for:

- For COCO JSON: beside the file or one folder up, there, in `images`, or in the split that ends
  its name, such as `val2017`.
- For a data.yaml: in its split's entry, under `path`.
- For Darknet: in the split's list, or if there is none, in all the lists.
- For a folder of labels: in the parallel `images` folder, or beside the labels.
"""

import logging
import os
from pathlib import Path

from yolo_rocm.errors import InputError
from yolo_rocm.eval.dataset import Dataset, find_coco_json, read_coco_json
from yolo_rocm.eval.image_lists import find_lists, is_darknet_data, is_image_list, read_darknet_data
from yolo_rocm.eval.repeats import without_repeats
from yolo_rocm.eval.yolo import (
    YAML_FILES,
    find_darknet_split,
    has_label_files,
    read_data_yaml,
    read_label_folder,
    read_lists,
)

log = logging.getLogger(__name__)


def read_dataset(
    path: Path,
    images: Path | None = None,
    split: str | None = None,
    model_points: int | None = None,
) -> Dataset:
    return without_repeats(_read_layout(path, images, split, model_points))


def _read_layout(
    path: Path, images: Path | None, split: str | None, model_points: int | None
) -> Dataset:
    path = next(filter(os.path.isfile, (path / name for name in YAML_FILES)), path)
    if path.suffix.lower() in (".yaml", ".yml"):
        return read_data_yaml(path, images, split or "val", model_points)
    if labels := find_darknet_split(path, split or "val"):
        return read_label_folder(labels, images, model_points)
    may_be_coco = os.path.isdir(path) and (split is not None or not has_label_files(path))
    if may_be_coco and (annotations := find_coco_json(path, split)):
        log.info('Taking the annotations from "%s".', annotations)
        return read_coco_json(annotations, images)
    if listed := _find_listed(path, split):
        if images is None:
            return read_lists(*listed, model_points)
        if split is not None or not os.path.isdir(path):
            raise InputError(
                f'"{path}" lists its images, so --images cannot apply.',
                "Leave it out, or give only the labels folder and --images.",
            )
    if split is not None:
        raise InputError(f'"{path}" has no splits.', "Give a data.yaml, or leave out --split.")
    if os.path.isdir(path):
        return read_label_folder(path, images, model_points)
    return read_coco_json(path, images)


def _find_listed(path: Path, split: str | None) -> tuple[list[Path], Path | None] | None:
    """The lists of images that it is or leads to, and any file of names that comes with them."""
    if not os.path.isdir(path):
        if path.suffix.lower() == ".data":
            return read_darknet_data(path, split)
        return ([path], None) if split is None and is_image_list(path) else None
    if len(described := [*filter(is_darknet_data, path.glob("[!.]*.data"))]) == 1:
        return read_darknet_data(described[0], split)
    return (lists, None) if (lists := find_lists(path, split)) else None
