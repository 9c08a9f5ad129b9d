"""Finds the classes that a setting names."""

import difflib
import unicodedata
from collections.abc import Iterable

import numpy as np

from yolo_rocm.errors import SettingError
from yolo_rocm.types import Array, Labels


def select_classes(labels: Labels, wanted: Iterable[str | int], option: str = "--classes") -> Array:
    """A mask over class ids, from names or ids."""
    reported = [group[0] for group in labels.groups] if labels.groups else range(len(labels.names))
    choices = {class_id: labels.names[class_id] for class_id in reported}
    mask = np.zeros(len(labels.names), bool)
    for item in wanted:
        mask[ids_called(item, choices, option)] = True
    return mask


def ids_called(item: str | int, choices: dict[int, str], option: str) -> list[int]:
    text = folded(str(item))
    named = [class_id for class_id, name in choices.items() if folded(name) == text]
    if named and isinstance(item, str):
        return [class_id for class_id in named if choices[class_id] == item] or named
    if text.isdecimal() and int(text) in choices:
        return [int(text)]
    known = list(dict.fromkeys(choices.values()))
    if close := difflib.get_close_matches(text, known, n=1):
        hint = f'Did you mean "{close[0]}"?'
    else:
        hint = f"The classes are: {', '.join(known[:12])}{', ...' if known[12:] else '.'}"
    raise SettingError(f'{option}: there is no class "{item}".', hint)


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip()).casefold()
