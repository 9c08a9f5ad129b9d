"""Reads a YOLO-format data set: its images and names, and where its labels are."""

import logging
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from yolo_rocm.errors import InputError, reason
from yolo_rocm.eval.dataset import Dataset, Sample, is_same_split
from yolo_rocm.eval.image_lists import listed_images, stated_path
from yolo_rocm.eval.yolo_rows import LineFormat, holds_labels, read_label_files
from yolo_rocm.inputs.sources import expand
from yolo_rocm.inputs.suffixes import IMAGE_SUFFIXES
from yolo_rocm.models.label_files import MAX_MEGABYTES, names_from, read_labels
from yolo_rocm.system.text import read_text

log = logging.getLogger(__name__)

YAML_FILES = ("data.yaml", "dataset.yaml", "data.yml", "dataset.yml")
_ROBOFLOW_NAMES = "_darknet.labels"
_NAME_FILES = ("classes.txt", "obj.names", _ROBOFLOW_NAMES)
_NOT_LABELS = ("classes", "labels", "train", "val", "valid", "validation", "test", "readme")
_NOT_SPLITS = ("path", "names", "nc", "kpt_shape", "flip_idx", "download", "channels")
_Pair = tuple[Path, Path]
"""An image, and where its labels are if it has any."""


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
        pairs += _listed_pairs(place)
    form = LineFormat(len(names) if names else None, shape, model_points)
    return _read_pairs(names, pairs, label_folders, files, form)


def read_label_folder(folder: Path, images: Path | None, model_points: int | None) -> Dataset:
    if os.path.isdir(folder / "labels"):
        folder = folder / "labels"
    if images is None:
        beside = _parallel_folder(folder, "labels", "images")
        images = beside if os.path.isdir(beside) else folder
    pairs = _find_pairs(images, folder)
    source = _find_names(folder, pairs)
    names, form = _read_names(source, model_points)
    return _read_pairs(names, pairs, [folder], [source] if source else [], form)


def read_lists(lists: list[Path], source: Path | None, model_points: int | None) -> Dataset:
    """`source` holds the class names, if it is known."""
    log.info("Taking the images from %s.", " and ".join(f'"{path}"' for path in lists))
    pairs = [pair for path in lists for pair in _listed_pairs(path)]
    source = source or _find_names(lists[0].parent, pairs)
    names, form = _read_names(source, model_points)
    listed = {label for _, label in pairs}
    folders = {label.parent for label in listed}
    others = (file for folder in folders for file in _text_files(folder, "[!.]*.txt"))
    if unlisted := sum(file not in listed and holds_labels(file) for file in others):
        log.info("Ignoring label files whose images are not listed: %d.", unlisted)
    return _read_pairs(names, pairs, [], [*lists, source] if source else lists, form)


def _find_names(folder: Path, pairs: list[_Pair]) -> Path | None:
    near, usual = [folder, pairs[0][1].parent], (*_NAME_FILES, *YAML_FILES)
    tried = [place / name for place in near for name in usual]
    for place in near:  # Darknet's may have any name, so it counts only if it is the only one.
        tried += own if len(own := list(place.glob("*.names"))) == 1 else []
    tried += [place / name for place in folder.absolute().parents[:2] for name in usual]
    return next(filter(os.path.isfile, tried), None)


def _read_names(
    source: Path | None, model_points: int | None
) -> tuple[tuple[str, ...] | None, LineFormat]:
    names, shape = None, None
    if source is not None:
        log.info('Taking the data set\'s class names from "%s".', source)
        if source.name in YAML_FILES:
            _, names, shape = _load_yaml(source)
        else:
            names = read_labels(source)
    return names, LineFormat(len(names) if names else None, shape, model_points)


def find_darknet_split(folder: Path, split: str) -> Path | None:
    """In Roboflow's Darknet export, which has a folder for each split. None for anything else."""
    splits = sorted(file.parent.name for file in folder.glob(f"*/{_ROBOFLOW_NAMES}"))
    matching = [name for name in splits if is_same_split(name, split)]
    if splits and not matching:
        hint = f"Choose one with --split: {', '.join(splits)}."
        raise InputError(f'"{folder}" has no "{split}" split.', hint)
    return folder / matching[0] if matching else None


def has_label_files(folder: Path) -> bool:
    return any(map(holds_labels, _text_files(folder)))


def _text_files(folder: Path, pattern: str = "**/[!.]*.txt") -> Iterator[Path]:
    files = folder.glob(pattern)
    return (file for file in files if file.name.lower().partition(".")[0] not in _NOT_LABELS)


def _load_yaml(
    path: Path,
) -> tuple[dict[str, Any], tuple[str, ...] | None, tuple[int, int] | None]:
    import yaml

    try:
        text = read_text(path, MAX_MEGABYTES).replace("\xa0", " ").expandtabs(2)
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
    root = stated_path(document.get("path") or ".")
    roots = [path.parent / root, root] if document.get("path") else []
    roots += [path.parent / "datasets" / root, path.parent]
    places = []
    for entry in map(stated_path, entries if isinstance(entries, list) else [entries]):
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


def _listed_pairs(path: Path) -> list[_Pair]:
    @cache
    def labels_of(folder: Path) -> Path:
        parallel = (_parallel_folder(folder, name, "labels") for name in ("images", "JPEGImages"))
        return next((one for one in parallel if one != folder), folder)

    return [(image, _label_path(image, labels_of(image.parent))) for image in listed_images(path)]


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
    present = dict.fromkeys(label for _, label in pairs if os.path.lexists(label))
    if not present:
        raise InputError(
            f'None of the images has a label file, such as "{pairs[0][1]}".',
            "Give the labels folder as ANNOTATIONS, and the images with --images.",
        )
    found = read_label_files(present, form)
    samples = [Sample(image, found.get(label, []), label_file=label) for image, label in pairs]
    if unlabelled := len({image for image, label in pairs if label not in present}):
        log.info("Images with no label file count as background: %d.", unlabelled)
    suffixes = ", ".join(sorted(IMAGE_SUFFIXES & {image.suffix.lower() for image, _ in pairs}))
    unused = {file for folder in label_folders for file in _text_files(folder)} - {*present, *files}
    orphans = sorted(filter(holds_labels, unused))
    if others := sorted(unused.difference(orphans)):
        log.info('Ignoring text files with no labels, such as "%s": %d.', others[0], len(others))
    failures = [
        InputError(f'"{label}" has no image.', f"Add the image ({suffixes}), or remove the labels.")
        for label in orphans
    ]
    return Dataset(names, samples, [*files, *present], is_in_fractions=True, failures=failures)
