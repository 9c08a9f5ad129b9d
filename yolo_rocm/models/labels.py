"""Decides what each class is called, and which classes merge."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from yolo_rocm.errors import ModelError, SettingError, caused_by
from yolo_rocm.models import coco
from yolo_rocm.models.label_files import read_labels
from yolo_rocm.settings.classes import folded, ids_called, split_names
from yolo_rocm.settings.model import ModelSettings
from yolo_rocm.types import Array, Groups, Labels

log = logging.getLogger(__name__)

WORKING_FOLDER_LABELS = Path("coco-labels.txt")
_DROPPED = "other"


def resolve_labels(
    settings: ModelSettings, class_count: int, own_names: tuple[str, ...] | None
) -> Labels:
    with caused_by("labels"):
        names, origin = _names_and_origin(settings.labels, class_count, own_names)
    if settings.labels is None and own_names:
        report_unused_file(own_names)
    if settings.groups:
        with caused_by("groups"):
            names = _renamed(names, settings.groups)
    elif not settings.aggregate_labels:
        return Labels(names, origin=origin)
    elif settings.labels is None and (grouped := coco.grouped(names)):
        names = grouped
        log.info(
            "Grouping COCO's classes as person, vehicle and animal, and dropping the rest. "
            "Use --group or --labels for groups of your own."
        )
    groups = _groups_of(names)
    if not settings.groups and all(len(ids) == 1 for ids in groups):
        log.warning(
            "Nothing to merge: no two classes share a name. "
            "Repeat names in the label file, or use --group NAME=a,b."
        )
    return Labels(names, groups if len(groups) < len(names) else None, origin)


def class_names(
    source: Path | tuple[str, ...] | None, class_count: int, own_names: tuple[str, ...] | None
) -> tuple[str, ...]:
    return _names_and_origin(source, class_count, own_names)[0]


def _names_and_origin(
    source: Path | tuple[str, ...] | None, class_count: int, own_names: tuple[str, ...] | None
) -> tuple[tuple[str, ...], str]:
    origin = f"names from {source.name}" if isinstance(source, Path) else "the names given"
    if source is None:
        if own_names:
            return own_names, Labels.origin
        if not WORKING_FOLDER_LABELS.is_file():
            if not class_count:
                raise ModelError(
                    "This model does not show how many classes it has.", "Name them with --labels."
                )
            if class_count == len(coco.NAMES):
                return coco.NAMES, "the built-in COCO names"
            return tuple(map(str, range(class_count))), "numbers for names"
        source, origin = WORKING_FOLDER_LABELS, f"names from ./{WORKING_FOLDER_LABELS}"
    names = read_labels(source) if isinstance(source, Path) else source
    if class_count and len(names) != class_count:
        where = f'"{source}"' if isinstance(source, Path) else "The label list"
        raise ModelError(
            f"{where} has {len(names)} names, but the model has {class_count} classes.",
            "Pass --labels with one name for each class, in the model's order.",
        )
    return names, origin


def report_unused_file(own_names: tuple[str, ...], is_compiled_in: bool = False) -> None:
    """Says that the model's names won over coco-labels.txt, which the original script reads."""
    if not os.path.isfile(WORKING_FOLDER_LABELS):
        return
    try:
        count = len(read_labels(WORKING_FOLDER_LABELS))
    except ModelError as error:
        hint = error.message
    else:
        verb = "compile with" if is_compiled_in else "add"
        hint = f"To use the file, {verb} --labels {WORKING_FOLDER_LABELS}."
        if count != len(own_names):
            hint = f"It has {count} names for {len(own_names)} classes; --labels chooses another."
    log.warning(
        "Using the model's own labels (%s), not ./%s. %s",
        ", ".join(own_names[:3] + ("...",) * (len(own_names) > 3)),
        WORKING_FOLDER_LABELS,
        hint,
        extra={"once": True},
    )


def group_matrix(groups: Groups, class_count: int) -> Array:
    """[groups, classes] of 0 and 1: multiplying by it sums each group's probabilities."""
    matrix = np.zeros((len(groups), class_count), np.float32)
    for row, members in zip(matrix, groups, strict=True):
        row[list(members)] = 1
    return matrix


def _groups_of(names: tuple[str, ...]) -> Groups:
    members: dict[str, list[int]] = {}
    for class_id, name in enumerate(names):
        if folded(name) != _DROPPED:
            members.setdefault(name, []).append(class_id)
    if not members:
        raise ModelError(
            f'Every class is called "{_DROPPED}", so aggregation would drop them all.',
            "Give the classes that you want another name.",
        )
    return tuple(map(tuple, members.values()))


def _renamed(names: tuple[str, ...], groups: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    new_names: dict[int, str] = {}
    choices = dict(enumerate(names))
    for group, members in groups.items():
        for member in split_names([members] if isinstance(members, str) else members, names):
            for class_id in ids_called(member, choices, f"--group {group}"):
                if new_names.setdefault(class_id, group) != group:
                    raise SettingError(
                        f'"{member}" is in both the groups "{new_names[class_id]}" and "{group}".',
                        "Put each class in one group.",
                    )
    return tuple(new_names.get(class_id, name) for class_id, name in choices.items())
