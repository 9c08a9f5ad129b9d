"""Finds the classes that a setting names."""

import unicodedata
from collections.abc import Iterable

import numpy as np

from yolo_rocm.errors import SettingError
from yolo_rocm.settings.class_words import meant_classes
from yolo_rocm.types import Array, Labels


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
    known = list(dict.fromkeys(choices.values()))
    longer = [name for name in known if text in map(folded, name.split(","))]
    if meant := longer[:1] or meant_classes(text, known):
        hint = f'Did you mean "{",".join(meant)}"?'
    else:
        hint = f"The classes are: {', '.join(known[:12])}{', ...' if known[12:] else '.'}"
    raise SettingError(f'{option}: there is no class "{item}".', hint)


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip()).casefold()
