"""Matches the data set's classes to the model's."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from yolo_rocm.errors import InputError
from yolo_rocm.eval.dataset import Dataset
from yolo_rocm.models import coco
from yolo_rocm.settings.classes import select_classes
from yolo_rocm.types import Labels

log = logging.getLogger(__name__)

_NAMES_SHOWN = 8
_RENAME = "Pass --labels with the data set's names, in the model's order."


@dataclass(frozen=True)
class Matching:
    names: tuple[str, ...]
    """The classes that are scored. Both mappings give an index into them."""
    of_category: dict[int, int]
    of_class_id: dict[int, int]
    """Every member of a merged class is here, not only the id that it is reported as."""
    unmatched: tuple[str, ...]
    """Labelled classes that the model does not have."""
    labels: tuple[str, ...]
    """What the model calls each of `names`."""


def match_classes(
    dataset: Dataset,
    labels: Labels,
    unmerged_names: Sequence[Sequence[str]] = (),
    wanted: Sequence[str | int] | None = None,
) -> Matching:
    """`unmerged_names` are lists of the model's class names before merging, which also match."""
    counts = Counter(annotation.category for annotation in dataset.annotations)
    if not counts:
        raise InputError("The data set has no labelled objects.", "Choose a split with labels.")
    namings = [*unmerged_names, labels.names]
    names, first = dataset.names, 0
    if names and dataset.has_root_category and len(names) == len(namings[0]) + 1:
        names, first = names[1:], 1
    class_ids = {first + c: i for c, i in _class_ids(names, namings, max(counts)).items()}
    their_names = dataset.names or labels.names
    unmatched = tuple(their_names[index] for index in sorted(counts) if index not in class_ids)
    if len(unmatched) == len(counts):
        raise InputError(
            f"The data set's classes ({_short_list(unmatched)}) are not the model's "
            f"({_short_list(labels.names)}).",
            _RENAME,
        )

    name_of = _reported_names(labels, wanted)
    scored = {name_of[i] for category, i in class_ids.items() if i in name_of and counts[category]}
    if not scored:
        raise InputError(
            f"Nothing is labelled as {_short_list(name_of.values())}.", "Choose other classes."
        )
    if unmatched and not wanted:
        log.warning(
            "Warning: the model has no class for %s, so %d of the %d labelled objects are not "
            "scored. If only the names differ: %s",
            _short_list(unmatched),
            sum(count for category, count in counts.items() if category not in class_ids),
            counts.total(),
            _RENAME.replace("Pass", "pass"),
        )
    # A class that the data set knows but never labels has no AP, but can have false positives.
    known = {name_of[class_id] for class_id in class_ids.values() if class_id in name_of}
    if unknown := [name for name in name_of.values() if name not in known]:
        log.info("The data set has no class for %s, so those are not scored.", _short_list(unknown))
    names = own = tuple(dict.fromkeys(name for name in name_of.values() if name in known))
    index_of = {name: index for index, name in enumerate(names)}
    of_class_id = {i: index_of[name] for i, name in name_of.items() if name in known}
    of_category = {c: of_class_id[i] for c, i in class_ids.items() if i in of_class_id}
    if dataset.names and _are_numbers(labels.names):
        category_of = {index: category for category, index in of_category.items()}
        names = tuple(dataset.names[category_of[index]] for index in range(len(names)))
    return Matching(names, of_category, of_class_id, unmatched, own)


def _reported_names(labels: Labels, wanted: Sequence[str | int] | None) -> dict[int, str]:
    """Without the classes that merging drops or `--classes` leaves out."""
    groups = labels.groups or [(class_id,) for class_id in range(len(labels.names))]
    chosen = select_classes(labels, wanted) if wanted else None
    return {
        class_id: labels.names[group[0]]
        for group in groups
        if chosen is None or chosen[group[0]]
        for class_id in group
    }


def _class_ids(
    theirs: Sequence[str] | None, namings: Sequence[Sequence[str]], highest: int
) -> dict[int, int]:
    count = len(namings[0])
    if theirs is None:
        if highest >= count or tuple(namings[0]) == coco.NAMES_BY_CATEGORY_ID:
            raise InputError(
                f"The labels have no names, and their numbers (up to {highest}) may not mean "
                f"the model's {count} classes.",
                "Put their names in classes.txt, in the labels folder.",
            )
        log.warning("Warning: the labels have no names, so their numbers are taken as the model's.")
        return {index: index for index in range(count)}
    if len(theirs) == count and (_are_numbers(namings[0]) or _are_numbers(theirs)):
        log.warning(
            "Warning: the %s has only class numbers, so the %d classes are matched in order.",
            "model" if _are_numbers(namings[0]) else "data set",
            count,
        )
        return {index: index for index in range(count)}
    exact: dict[str, int] = {}
    loose: dict[str, int] = {}
    for naming in namings:
        for class_id, name in enumerate(naming):
            if not _is_placeholder(name, naming):
                exact.setdefault(name, class_id)
                loose.setdefault(_normalised(name), class_id)
    found = (exact.get(name, loose.get(_normalised(name))) for name in theirs)
    return {index: class_id for index, class_id in enumerate(found) if class_id is not None}


def _is_placeholder(name: str, naming: Sequence[str]) -> bool:
    """A bare index must not match a class that happens to be called "1"."""
    return name.isdecimal() and _are_numbers(naming)


def _are_numbers(names: Sequence[str]) -> bool:
    return all(
        _normalised(name) in (f"{index}", f"class{index}", f"label{index}")
        for index, name in enumerate(names)
    )


def _normalised(name: str) -> str:
    joined = re.sub(r"(?<=\S)[\s_-]+(?=\S)", "", unicodedata.normalize("NFKC", name).casefold())
    return coco.DARKNET_SPELLINGS.get(joined, joined)


def _short_list(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - _NAMES_SHOWN} more" if distinct[_NAMES_SHOWN:] else ""
    return ", ".join(distinct[:_NAMES_SHOWN]) + more
