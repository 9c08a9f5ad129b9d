"""The lists of images that Darknet, CVAT and FiftyOne put beside YOLO labels."""

import logging
import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from yolo_rocm.errors import InputError, reason
from yolo_rocm.eval.dataset import is_same_split
from yolo_rocm.inputs.sources import read_path_list
from yolo_rocm.inputs.suffixes import IMAGE_SUFFIXES
from yolo_rocm.system.text import read_text

log = logging.getLogger(__name__)

_DARKNET_ENTRY = re.compile(r"^[ \t]*(\w+)[ \t]*=(.*)$", re.MULTILINE)
_USUAL_LISTS = ("train", "val", "test", "images", "default")


def stated_path(text: object) -> Path:
    return Path(os.path.expanduser(str(text).replace("\\", "/")))  # noqa: PTH111 (never raises)


def is_image_list(path: Path) -> bool:
    with suppress(InputError):
        return stated_path(next(read_path_list(str(path)))).suffix.lower() in IMAGE_SUFFIXES
    return False


def is_darknet_data(path: Path) -> bool:
    """ONNX models keep their weights in .data files too."""
    with suppress(OSError, ValueError):
        return bool(_DARKNET_ENTRY.search(read_text(path, 1)))
    return False


def find_lists(folder: Path, split: str | None) -> list[Path]:
    """Those in the folder that hold the split. Empty if it has none with a usual name."""
    usual = [
        path
        for path in sorted(folder.glob("*.txt"))
        if any(is_same_split(path.stem, name) for name in (*_USUAL_LISTS, split or "val"))
    ]
    return _of_split(folder, {path.stem: path for path in usual if is_image_list(path)}, split)


def read_darknet_data(path: Path, split: str | None) -> tuple[list[Path], Path | None]:
    """The lists for the split, and the file of names, that an obj.data points to."""
    hint = 'Give a file with lines like "valid = valid.txt" and "names = obj.names".'
    try:
        pairs = _DARKNET_ENTRY.findall(read_text(path, 1))
    except (OSError, ValueError) as error:
        raise InputError(f'Cannot read "{path}": {reason(error)}.', hint) from error
    entries = {key.lower(): stated_path(value.strip(" \t\"'")) for key, value in pairs}
    lists = {key: entry for key, entry in entries.items() if entry.suffix == ".txt"}
    if not (lists := {key: lists[key] for key in lists if key not in ("names", "labels")}):
        raise InputError(f'"{path}" names no list of images.', hint)

    def located(entry: Path) -> Path:
        """Its paths start at Darknet's own folder, which may be on another computer."""
        tried = (path.parent.joinpath(*entry.parts[depth:]) for depth in range(len(entry.parts)))
        if (found := next(filter(os.path.isfile, [*tried, entry]), None)) is None:
            raise InputError(f'"{path}" names "{entry}", which is missing.', "Correct that line.")
        return found

    chosen = [located(entry) for entry in _of_split(path, lists, split)]
    return chosen, located(entries["names"]) if "names" in entries else None


def _of_split(where: Path, lists: dict[str, Path], split: str | None) -> list[Path]:
    """With no split asked for and none called val, all of them."""
    matching = [path for name, path in lists.items() if is_same_split(name, split or "val")]
    if lists and split and not matching:
        hint = f"Choose one with --split: {', '.join(lists)}."
        raise InputError(f'"{where}" has no "{split}" split.', hint)
    return matching or list(lists.values())


def listed_images(path: Path) -> list[Path]:
    entries = [stated_path(entry) for entry in read_path_list(str(path))]
    # Beside the list first, as the working folder may hold another data set with the same paths.
    listed = [
        entry if os.path.isfile(entry) and not os.path.isfile(beside) else beside
        for entry, beside in ((entry, path.parent / entry) for entry in entries)
    ]
    if any(map(os.path.isfile, listed)):
        return listed
    # CVAT puts "data/" before each path. All drop as many folders, to avoid wrong matches.
    for depth in range(1, min(len(entry.parts) for entry in entries)):
        moved = [path.parent.joinpath(*entry.parts[depth:]) for entry in entries]
        if any(map(os.path.isfile, moved)):
            break
    else:
        moved = _found_by_name(path.parent, listed)
    if not any(map(os.path.isfile, moved)):
        raise InputError(
            f'None of the images in "{path}" exists, such as "{listed[0]}".',
            "Export the data set with its images, or give its labels folder and --images.",
        )
    log.info('There is no "%s", so using "%s", and so on.', listed[0], moved[0])
    return moved


def _found_by_name(folder: Path, images: list[Path]) -> list[Path]:
    """In the only folder below that has any of their names. Otherwise as they are."""
    names = {image.name for image in images}
    held: defaultdict[Path, set[str]] = defaultdict(set)
    for file in folder.rglob("*"):
        if file.name in names:
            held[file.parent].add(file.name)
    if len(held) != 1 or len(names) != len(set(images)):
        return images
    return [next(iter(held)) / image.name for image in images]
