"""Reads a YOLO-format data set: its images, names and label files."""

import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from yolo_rocm.errors import InputError, reason
from yolo_rocm.eval.dataset import Annotation, Dataset, Sample, box_around, is_same_split
from yolo_rocm.inputs.sources import expand, read_path_list
from yolo_rocm.inputs.suffixes import IMAGE_SUFFIXES
from yolo_rocm.models.label_files import MAX_MEGABYTES, names_from, read_labels
from yolo_rocm.system.text import read_text
from yolo_rocm.types import Array

log = logging.getLogger(__name__)

_ROBOFLOW_NAMES = "_darknet.labels"
_NAME_FILES = ("classes.txt", "obj.names", _ROBOFLOW_NAMES)
_NOT_LABELS = ("classes", "labels", "train", "val", "valid", "validation", "test", "readme")
_NOT_SPLITS = ("path", "names", "nc", "kpt_shape", "flip_idx", "download", "channels")
_Pair = tuple[Path, Path]
"""An image, and where its labels are if it has any."""
_MAX_FRACTION = 1.5
"""A shape may overhang its image, but a number beyond this is in pixels."""


@dataclass(frozen=True)
class LineFormat:
    class_count: int | None = None
    keypoint_shape: tuple[int, int] | None = None
    """What the data set declares."""
    model_points: int | None = None
    """The model's keypoint count, which tells x y keypoints from a polygon if none is declared."""


def read_data_yaml(
    path: Path, images: Path | None, split: str, model_points: int | None
) -> Dataset:
    document, names, shape = _load_yaml(path)
    pairs: list[_Pair] = []
    files, label_folders = [path], []
    for place in [images] if images else _split_paths(path, document, split):
        if os.path.isdir(place):
            label_folders.append(_parallel_folder(place, "images", "labels"))
            pairs += _find_pairs(place, label_folders[-1])
            continue
        files.append(place)
        for image in _listed_images(place):
            pairs.append(
                (image, _label_path(image, _parallel_folder(image.parent, "images", "labels")))
            )
    form = LineFormat(len(names) if names else None, shape, model_points)
    return _read_pairs(names, pairs, label_folders, files, form)


def read_label_folder(folder: Path, images: Path | None, model_points: int | None) -> Dataset:
    if os.path.isdir(folder / "labels"):
        folder = folder / "labels"
    above = [folder, *folder.absolute().parents[:2]]
    described = (place / name for place in above for name in (*_NAME_FILES, "data.yaml"))
    source = next(filter(os.path.isfile, described), None)
    names, shape = None, None
    if source is not None:
        log.info('Taking the data set\'s class names from "%s".', source)
        if source.suffix == ".yaml":
            _, names, shape = _load_yaml(source)
        else:
            names = read_labels(source)
    if images is None:
        beside = _parallel_folder(folder, "labels", "images")
        images = beside if os.path.isdir(beside) else folder
    form = LineFormat(len(names) if names else None, shape, model_points)
    return _read_pairs(
        names, _find_pairs(images, folder), [folder], [source] if source else [], form
    )


def find_darknet_split(folder: Path, split: str) -> Path | None:
    """In Roboflow's Darknet export, which has a folder for each split. None for anything else."""
    splits = sorted(file.parent.name for file in folder.glob(f"*/{_ROBOFLOW_NAMES}"))
    matching = [name for name in splits if is_same_split(name, split)]
    if splits and not matching:
        hint = f"Choose one with --split: {', '.join(splits)}."
        raise InputError(f'"{folder}" has no "{split}" split.', hint)
    return folder / matching[0] if matching else None


def label_files(folder: Path) -> Iterator[Path]:
    files = folder.rglob("[!.]*.txt")
    return (file for file in files if file.name.lower().partition(".")[0] not in _NOT_LABELS)


def read_label_file(path: Path, form: LineFormat) -> list[Annotation]:
    try:
        text = read_text(path, 64)
    except (OSError, ValueError) as error:
        raise InputError(f'Cannot read "{path}": {reason(error)}.', "Check the file.") from error
    annotations = []
    for number, line in enumerate(text.splitlines(), start=1):
        try:
            if fields := line.partition("#")[0].split():
                annotations.append(_annotation(np.array(fields, float), form))
        except ValueError as error:
            raise InputError(
                f'Line {number} of "{path}" is not a YOLO label: {reason(error)}.',
                'Write "class x y width height", a polygon or a pose, in fractions of the image.',
            ) from error
    return annotations


def _load_yaml(
    path: Path,
) -> tuple[dict[str, Any], tuple[str, ...] | None, tuple[int, int] | None]:
    import yaml

    try:
        text = read_text(path, MAX_MEGABYTES).expandtabs(2)
        # BaseLoader builds only strings, so a class called "no" keeps its spelling.
        document = yaml.load(text, Loader=yaml.BaseLoader)
        if not isinstance(document, dict):
            raise ValueError("it has no keys")
        names = names_from(document["names"]) if "names" in document else None
        if names and isinstance(document["names"], dict) and min(document["names"]) == "1":
            names = ("0", *names)  # The keys are the numbers in the label files.
        shape = None
        if document.get("kpt_shape"):
            points, width = map(int, document["kpt_shape"])
            if points < 1 or width not in (2, 3):
                raise ValueError("its kpt_shape is not like [17, 3]")
            shape = points, width
    except (OSError, ValueError, TypeError, RecursionError, yaml.YAMLError) as error:
        raise InputError(
            f'Cannot read the data set "{path}": {reason(error)}.',
            'Give a UTF-8 YAML file with "val" and "names".',
        ) from error
    return document, names, shape


def _split_paths(path: Path, document: dict[str, Any], split: str) -> list[Path]:
    splits = [
        key
        for key, value in document.items()
        if value and not isinstance(value, dict) and key not in _NOT_SPLITS
    ]
    matching = [split] if split in splits else [key for key in splits if is_same_split(key, split)]
    if len(matching) != 1:
        hint = f"Choose one with --split: {', '.join(splits)}." if splits else 'Add "val: FOLDER".'
        raise InputError(f'"{path}" has no "{split}" split.', hint)
    entries = document[matching[0]]
    root = _path(document.get("path") or ".")
    roots = [path.parent / root, root] if document.get("path") else []
    roots += [path.parent / "datasets" / root, path.parent]
    places = []
    for entry in map(_path, entries if isinstance(entries, list) else [entries]):
        tried = [base / entry for base in roots]
        # Roboflow puts "..", or the folder that it downloaded to, before "valid/images".
        for depth in range(1, len(entry.parts)):
            # A bare "images" may hold every split.
            if entry.parts[depth:] != ("images",) or entry.parts[:depth] == ("..",):
                tried.append(path.parent.joinpath(*entry.parts[depth:]))
        place = next(filter(os.path.exists, tried), None)
        stated = path.parent / root / entry
        if place is None:
            raise InputError(
                f'The {split} images of "{path}" are not at "{stated}".',
                f'Correct its "path" or "{split}", or give their folder with --images.',
            )
        if place != stated:
            log.info('There is no "%s", so using "%s".', stated, place)
        places.append(place)
    return places


def _path(text: object) -> Path:
    return Path(os.path.expanduser(str(text).replace("\\", "/")))  # noqa: PTH111 (never raises)


def _listed_images(path: Path) -> list[Path]:
    entries = [_path(entry) for entry in read_path_list(str(path))]
    listed = [entry if os.path.isfile(entry) else path.parent / entry for entry in entries]
    if any(map(os.path.isfile, listed)):
        return listed
    # CVAT puts "data/" before each path. All drop as many folders, to avoid wrong matches.
    for depth in range(1, min(len(entry.parts) for entry in entries)):
        moved = [path.parent.joinpath(*entry.parts[depth:]) for entry in entries]
        if any(map(os.path.isfile, moved)):
            log.info('There is no "%s", so using "%s", and so on.', listed[0], moved[0])
            return moved
    raise InputError(
        f'None of the images in "{path}" exists, such as "{listed[0]}".',
        "Export the data set with its images, or give its labels folder and --images.",
    )


def _parallel_folder(folder: Path, old: str, new: str) -> Path:
    """`folder` with `old` replaced by `new` if that exists, else `folder` itself."""
    parts = Path(os.path.abspath(folder)).parts  # noqa: PTH100 (links must stay as they are)
    for index in reversed(range(len(parts))):
        parallel = Path(*parts[:index], new, *parts[index + 1 :])
        if parts[index] == old and os.path.isdir(parallel):
            return parallel
    return folder


def _find_pairs(images: Path, labels: Path) -> list[_Pair]:
    sources = list(expand([images.absolute()])) if os.path.isdir(images) else []
    found = [Path(s.location).relative_to(images.absolute()) for s in sources if s.kind == "image"]
    if not found:
        raise InputError(f'There are no images in "{images}".', "Give their folder with --images.")
    for source in sources:
        if source.error is not None:
            raise source.error
    return [(images / name, _label_path(name, labels / name.parent)) for name in found]


def _label_path(image: Path, folder: Path) -> Path:
    """`detect` keeps the image's suffix where two images share a stem."""
    with_suffix = folder / f"{image.name}.txt"
    return with_suffix if os.path.isfile(with_suffix) else folder / f"{image.stem}.txt"


def _read_pairs(
    names: tuple[str, ...] | None,
    pairs: list[_Pair],
    label_folders: list[Path],
    files: list[Path],
    form: LineFormat,
) -> Dataset:
    label_of = dict(pairs)
    present = {label for label in label_of.values() if os.path.lexists(label)}
    if not present:
        raise InputError(
            f'None of the images has a label file, such as "{pairs[0][1]}".',
            "Give the labels folder as ANNOTATIONS, and the images with --images.",
        )
    samples = [
        Sample(image, read_label_file(label, form) if label in present else [])
        for image, label in label_of.items()
    ]
    if unlabelled := sum(label not in present for label in label_of.values()):
        log.info("Images with no label file count as background: %d.", unlabelled)
    suffixes = ", ".join(sorted(IMAGE_SUFFIXES & {image.suffix.lower() for image in label_of}))
    failures = [
        InputError(f'"{label}" has no image.', f"Add the image ({suffixes}), or remove the labels.")
        for folder in label_folders
        for label in sorted(label_files(folder))
        if label not in present
    ]
    return Dataset(names, samples, [*files, *present], is_in_fractions=True, failures=failures)


def _annotation(numbers: Array, form: LineFormat) -> Annotation:
    if not np.isfinite(numbers).all():
        raise ValueError("it holds NaN or infinity")
    category, values = int(numbers[0]), numbers[1:]
    if category != numbers[0] or category < 0:
        raise ValueError(f"its class is {numbers[0]:g}")
    if form.class_count is not None and category >= form.class_count:
        raise ValueError(f"its class is {category}, but the names end at {form.class_count - 1}")
    has_track_id = len(values) == 5 and values[4].is_integer()  # As CVAT exports a video.
    if len(values) == 4 or has_track_id:
        return Annotation(category, _box(values[:4]))
    if width := _numbers_per_keypoint(values[4:], form):
        points = values[4:].reshape(-1, width)
        if width == 2:
            is_labelled = (points >= 0).all(axis=1) & points.any(axis=1)
            points = np.column_stack([points, 2 * is_labelled])
        _fractions(points[points[:, 2] > 0, :2])
        return Annotation(category, _box(values[:4]), keypoints=points)
    if len(values) < 6 or len(values) % 2:
        raise ValueError(f"it has {len(numbers)} numbers")
    polygon = _fractions(values).reshape(-1, 2)
    return Annotation(category, box_around(polygon), [polygon])


def _numbers_per_keypoint(rest: Array, form: LineFormat) -> int | None:
    """None unless what follows the first four numbers is a pose."""
    if form.keypoint_shape is not None:
        points, width = form.keypoint_shape
        if len(rest) != points * width:
            raise ValueError(f"kpt_shape calls for {5 + points * width} numbers")
        return width
    if len(rest) and len(rest) % 3 == 0 and np.isin(rest[2::3], (0, 1, 2)).all():
        cannot_be_polygon = len(rest) % 2 or (rest[2::3] == 2).any()
        if cannot_be_polygon or len(rest) // 3 == form.model_points:
            return 3
    return 2 if form.model_points and len(rest) == 2 * form.model_points else None


def _box(values: Array) -> Array:
    centre, size = _fractions(values).reshape(2, 2)
    if (size < 0).any():
        raise ValueError("its width or height is negative")
    return np.hstack([centre - size / 2, size])


def _fractions(values: Array) -> Array:
    if (np.abs(values) > _MAX_FRACTION).any():
        raise ValueError(f"{np.abs(values).max():g} is not between 0 and 1")
    return values
