"""Finds the classes that a setting names."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from yolo_rocm.errors import SettingError
from yolo_rocm.settings.class_words import meant_classes
from yolo_rocm.types import Array, Labels

_NAMES_SHOWN = 12
_PARTS = {
    ("person", "faces?"): "For faces, use --model yunet, or --then person=yunet.",
    ("car", "((licen[cs]e|number).?)?plates?"): (
        "Number plates need a detector of your own: --model plates.onnx, or --then car=plates.onnx."
    ),
}
"""What people ask of a model that knows only the whole object."""


def select_classes(labels: Labels, wanted: Iterable[str | int], option: str = "--classes") -> Array:
    """A mask over class ids, from names, ids, or lists of them with commas between."""
    choices = reported_classes(labels)
    mask = np.zeros(len(labels.names), bool)
    for item in split_names(wanted, choices.values()):
        mask[ids_called(item, choices, option)] = True
    return mask


def reported_classes(labels: Labels) -> dict[int, str]:
    """The names by id, after any merging."""
    reported = [group[0] for group in labels.groups] if labels.groups else range(len(labels.names))
    return {class_id: labels.names[class_id] for class_id in reported}


def split_names(lists: Iterable[str | int], names: Iterable[str] = ()) -> list[str | int]:
    """Each item once. A comma separates items, unless it is inside one of `names`."""
    whole = {folded(name) for name in names if "," in name}
    most = 1 + max((name.count(",") for name in whole), default=0)
    items: list[str | int] = []
    for given in lists:
        if not isinstance(given, str):
            items.append(given)
            continue
        parts, found = given.split(","), []
        while parts:
            fitting = (n for n in range(most, 1, -1) if folded(",".join(parts[:n])) in whole)
            count = next(fitting, 1)
            found.append(",".join(parts[:count]).strip())
            del parts[:count]
        items += list(filter(None, found)) or [given]
    return list(dict.fromkeys(items))


def ids_called(item: str | int, choices: dict[int, str], option: str) -> list[int]:
    text = folded(str(item))
    named = [class_id for class_id, name in choices.items() if folded(name) == text]
    if named and isinstance(item, str):
        return [class_id for class_id in named if choices[class_id] == item] or named
    if text.isdecimal() and int(text) in choices:
        return [int(text)]
    hint = _advice(text, list(dict.fromkeys(choices.values())), option)
    raise SettingError(f'{option}: there is no class "{item}".', hint)


def _advice(text: str, known: list[str], option: str) -> str:
    longer = [name for name in known if text in map(folded, name.split(","))]
    if meant := longer[:1] or meant_classes(text, known):
        return f'Did you mean "{",".join(meant)}"?'
    for (whole, part), advice in _PARTS.items():
        if option == "--classes" and whole in known and re.fullmatch(part, text):
            return advice
    shown = f"The classes are: {', '.join(known[:_NAMES_SHOWN])}"
    if len(known) <= _NAMES_SHOWN:
        return f"{shown}."
    return f"{shown}, ... `yolo-rocm models inspect MODEL --json` lists all of a model's classes."


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip()).casefold()
