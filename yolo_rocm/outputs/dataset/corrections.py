"""Brings a labelling tool's corrections into a data set. All are checked before any is written."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from enum import Enum
from pathlib import Path
from sqlite3 import Row

from yolo_rocm.errors import InputError, reason
from yolo_rocm.outputs.dataset.exports import read_export
from yolo_rocm.outputs.dataset.formats import ensure_data_yaml
from yolo_rocm.outputs.dataset.label_studio import write_project
from yolo_rocm.outputs.dataset.labels import (
    BAD_DATA,
    CocoLabels,
    YoloLabels,
    fitted,
    open_labels,
    split_holding,
)
from yolo_rocm.outputs.dataset.shapes import ExportedImage, Shape, are_same, keeping_stored
from yolo_rocm.outputs.dataset.state import SAMPLES, State
from yolo_rocm.outputs.plan import DATASET_STATE
from yolo_rocm.system.text import printable

log = logging.getLogger(__name__)

_HASH_AND_FRAME = re.compile(r"-([0-9a-f]{16}(?:_\d{6,})?)\.\w+$")
"""The end of an image's name, which stays when a tool adds a prefix or respells an accent."""
_EXPORT_AGAIN = "and export again. Nothing was changed."

_Labels = YoloLabels | CocoLabels


class _Loss(Enum):
    EMPTIED = "removes every label of"
    REPLACED = "replaces what may be earlier corrections of"
    REVERTED = "puts the model's labels back in place of the corrections of"
    UNCHECKED = "puts the model's labels, checked or not, in place of the corrections of"


def import_corrections(folder: Path, export: Path, overwrite: bool) -> None:
    """Only with `overwrite` does an image lose an earlier correction, or all of its labels."""
    if not (folder / DATASET_STATE).is_file():
        raise InputError(
            f'"{folder}" is not a data set that --dataset made.',
            "Give the data set's folder first, and then the exported file.",
        )
    with closing(State(folder / DATASET_STATE)) as state:
        if not state.get("schema") or state.run("SELECT 1 FROM samples WHERE is_new LIMIT 1"):
            raise InputError(f'The last run on "{folder}" did not finish.', "Run it again first.")
        labels = open_labels(folder, state)
        if labels.schema.format == "yolo":
            ensure_data_yaml(folder / "data.yaml", labels.schema)
        versions, unknown = _by_sample(read_export(export, labels.schema), state)
        if not versions:
            raise InputError(
                f'None of the images in "{export}" is from "{folder}".',
                "Give the data set that you opened in the labelling tool.",
            )
        present = {one: images for one, images in versions.items() if split_holding(folder, one)}
        changes = _changes(present, labels, overwrite)
        with _reading(f'"{folder}"'):
            labels.write(changes)
        write_project(folder, state)
    counts = f"{len(changes):,} of the {len(present):,} exported images"
    log.info('Data set "%s": the labels of %s were changed.', folder, counts)
    if deleted := len(versions) - len(present):
        log.info("Images that you deleted from it stay deleted: %s.", f"{deleted:,}")
    if unknown:
        raise InputError(
            f"Images that --dataset did not add were left out: {_some(unknown)}.",
            "Add them with `detect --dataset`, and correct the copies that it makes.",
        )


def _by_sample(
    images: list[ExportedImage], state: State
) -> tuple[dict[Row, list[ExportedImage]], list[str]]:
    """Also gives the names of the images that are not the data set's."""

    def key(name: str) -> str:
        return found[1] if (found := _HASH_AND_FRAME.search(name)) else name

    by_key = defaultdict(list)
    for image in images:
        by_key[key(image.name)].append(image)
    samples = (
        one for one in state.stream(f"SELECT * FROM {SAMPLES}") if key(one["name"]) in by_key
    )
    versions = {sample: by_key.pop(key(sample["name"])) for sample in samples}
    return versions, [same[0].name for same in by_key.values()]


def _changes(
    versions: dict[Row, list[ExportedImage]], labels: _Labels, overwrite: bool
) -> dict[Row, list[Shape]]:
    changes: dict[Row, list[Shape]] = {}
    losses: defaultdict[_Loss, list[Row]] = defaultdict(list)
    for sample, images in versions.items():
        with _reading(f'"{sample["name"]}"'):
            now, original = labels.read(sample), labels.original(sample)
        exported = [_shapes(image, sample, now + (original or []), labels) for image in images]
        shapes = _correction(exported, now if original is None else original, sample)
        if are_same(shapes, now):
            continue
        changes[sample] = shapes
        if original is not None and are_same(shapes, original):
            losses[_Loss.REVERTED if images[0].is_checked else _Loss.UNCHECKED].append(sample)
        elif not shapes:
            losses[_Loss.EMPTIED].append(sample)
        elif original is None or not are_same(now, original):
            losses[_Loss.REPLACED].append(sample)
    if losses.keys() == {_Loss.UNCHECKED} and not overwrite:
        log.warning(
            "These keep their earlier corrections, though the export has the model's labels: %s. "
            "Add --overwrite if the model's are the right ones.",
            _some([sample["name"] for sample in losses[_Loss.UNCHECKED]]),
        )
        for sample in losses[_Loss.UNCHECKED]:
            del changes[sample]
    elif losses:
        _confirm(losses, overwrite)
    return changes


def _confirm(losses: dict[_Loss, list[Row]], overwrite: bool) -> None:
    listed = "; and ".join(
        f"{loss.value} {_some([sample['name'] for sample in samples])}"
        for loss, samples in losses.items()
    )
    if not overwrite:
        hint = "Add --overwrite if the export is right. Nothing was changed."
        raise InputError(f"The export {listed}.", hint)
    log.info("The export %s.", listed)


def _correction(exported: list[list[Shape]], model: list[Shape], sample: Row) -> list[Shape]:
    """Of an image's versions in one export, a correction outranks the model's labels."""
    corrections = [shapes for shapes in exported if not are_same(shapes, model)]
    if not corrections:
        return model
    if not all(are_same(shapes, corrections[0]) for shapes in corrections[1:]):
        hint = f"Delete the wrong annotation or task, {_EXPORT_AGAIN}"
        raise InputError(f'The export has two different corrections of "{sample["name"]}".', hint)
    if len(corrections) < len(exported):
        problem = "is in the export both corrected and not"
        log.warning('"%s" %s. The correction counts.', sample["name"], problem)
    return corrections[0]


def _shapes(image: ExportedImage, sample: Row, known: list[Shape], labels: _Labels) -> list[Shape]:
    """As the data set would store them. One that it already knows is kept to the last digit."""
    if image.size not in (None, (sample["width"], sample["height"])):
        hint = f"Label the data set's own images, {_EXPORT_AGAIN}"
        raise InputError(f'"{sample["name"]}" has another size in the export.', hint)
    shapes = keeping_stored([fitted(one, labels.schema.task) for one in image.shapes], known)
    return [_new(one, sample, labels) if one.stored is None else one for one in shapes]


def _new(shape: Shape, sample: Row, labels: _Labels) -> Shape:
    image, label = f'"{sample["name"]}"', f'"{printable(shape.label)}"'
    with _reading(image):
        classes = labels.classes
    if shape.label not in classes:
        raise InputError(
            f"The data set has no class {label}, which {image} uses.",
            f"Add it at the end of {labels.where_to_add_classes}. Nothing was changed.",
        )
    if shape.is_box and labels.schema.task == "segment":
        hint = f"Draw it as a polygon, {_EXPORT_AGAIN}"
        raise InputError(f"{image} has a box, and this data set holds masks.", hint)
    if not (stored := labels.as_stored(shape, sample)).has_area:
        hint = f"Delete it or draw it anew, {_EXPORT_AGAIN}"
        raise InputError(f"A {label} in {image} has no area inside the image.", hint)
    return stored


@contextmanager
def _reading(subject: str) -> Iterator[None]:
    try:
        yield
    except BAD_DATA as error:
        raise InputError(
            f"Cannot read the data set's labels of {subject}: {reason(error)}.",
            "Correct or restore their file, and run this again.",
        ) from error


def _some(names: Sequence[str]) -> str:
    return printable(", ".join(names[:5]) + f" and {len(names) - 5:,} more" * (len(names) > 5))
