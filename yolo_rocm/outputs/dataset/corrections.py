"""Brings a labelling tool's corrections into a data set. All are checked before any is written."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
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


def import_corrections(folder: Path, export: Path, overwrite: bool) -> None:
    """An image that still has the model's labels in the export keeps what the data set has."""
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
    versions: dict[Row, list[ExportedImage]], labels: YoloLabels | CocoLabels, overwrite: bool
) -> dict[Row, list[Shape]]:
    changes, conflicts = {}, []
    for sample, images in versions.items():
        with _reading(name := f'"{sample["name"]}"'):
            now, original, classes = labels.read(sample), labels.original(sample), labels.classes
        known = [now] if original is None else [now, original]
        for image in images:
            if image.size not in (None, (sample["width"], sample["height"])):
                hint = f"Label the data set's own images, {_EXPORT_AGAIN}"
                raise InputError(f"{name} has another size in the export.", hint)
            shapes = keeping_stored([fitted(one, labels.schema.task) for one in image.shapes], now)
            if any(are_same(shapes, one) for one in known):
                continue
            if sample in changes:
                hint = f"Delete the wrong annotation or task, {_EXPORT_AGAIN}"
                raise InputError(f"The export has two different corrections of {name}.", hint)
            for shape in (one for one in shapes if one.stored is None):
                _check_new(shape, name, classes, labels)
            changes[sample] = shapes
            known.append(shapes)
            if original is None or not are_same(now, original):
                conflicts.append(sample["name"])
    if conflicts and not overwrite:
        raise InputError(
            f"The export would replace what may be earlier corrections: {_some(conflicts)}.",
            "Add --overwrite if the export's are the right ones. Nothing was changed.",
        )
    return changes


def _check_new(
    shape: Shape, image: str, classes: list[str], labels: YoloLabels | CocoLabels
) -> None:
    if shape.label not in classes:
        raise InputError(
            f'The data set has no class "{printable(shape.label)}", which {image} uses.',
            f"Add it at the end of {labels.where_to_add_classes}. Nothing was changed.",
        )
    if shape.is_box and labels.schema.task == "segment":
        hint = f"Draw it as a polygon, {_EXPORT_AGAIN}"
        raise InputError(f"{image} has a box, and this data set holds masks.", hint)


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
