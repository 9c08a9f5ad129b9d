"""Finds the images whose labels are still those that `detect --dataset` wrote.

A score on them is agreement with the model that labelled them, and not accuracy.
"""

import json
import os
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from sqlite3 import Row
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np

from yolo_rocm.errors import InputError, OutputError, reason
from yolo_rocm.eval.dataset import Annotation, Dataset, Sample, coco_annotation
from yolo_rocm.eval.scores import EvalImage
from yolo_rocm.eval.yolo_rows import parse_labels
from yolo_rocm.models.model import Model, is_mxr
from yolo_rocm.models.mxr_model import read_sidecar
from yolo_rocm.outputs.dataset.formats import HOW_TO_CORRECT
from yolo_rocm.outputs.dataset.provenance import MAX_MEGABYTES
from yolo_rocm.outputs.dataset.state import State
from yolo_rocm.outputs.plan import DATASET_STATE
from yolo_rocm.system.files import sha256
from yolo_rocm.system.text import read_limited

_PROVENANCE = "provenance.json"
_FOLDERS_UP = 3
_SAME_BOX = 0.03
"""How far, as a share of its size, a box may move when the model sees the saved image."""


@dataclass
class ModelLabels:
    by: dict[str, str] = field(default_factory=dict)
    """The name of each model that labelled, by its SHA-256."""
    is_own: bool = False
    """The model that is scored is among them."""
    unchanged: set[Path] = field(default_factory=set)
    """The images whose labels are not known to have been changed."""
    unrecorded: set[Path] = field(default_factory=set)
    """The images with no record of what was written."""

    @property
    def names(self) -> str:
        return " and ".join(dict.fromkeys(self.by.values()))

    def given(self, images: Sequence[EvalImage]) -> Self:
        """For the images that were scored. The labeller's detections stand in for a lost record."""
        unchanged = {image.path for image in images} & self.unchanged
        if self._is_only_labeller:
            unrecorded = (image for image in images if image.path in self.unrecorded)
            unchanged -= {image.path for image in unrecorded if not _are_detections(image)}
        return replace(self, unchanged=unchanged)

    def refuse_own(self, images: int, ap: float | None = None) -> None:
        """Raises if the score could only say that the model agrees with itself."""
        is_certain = not self.unrecorded or (ap is not None and ap > 0.99)
        if self._is_only_labeller and len(self.unchanged) == images and is_certain:
            raise InputError(
                f"These labels are {self.names}'s own detections, and none has been corrected, "
                "so they cannot show its accuracy.",
                f"Correct them first: {HOW_TO_CORRECT} If you have checked every image, "
                "`eval --checked` scores them.",
            )

    @property
    def _is_only_labeller(self) -> bool:
        return self.is_own and len(self.by) == 1


def find_model_labels(dataset: Dataset, model: Model) -> ModelLabels | None:
    """None if no label comes from a data set that names a model."""
    root_of, found = cache(_root), ModelLabels()
    by_root: defaultdict[Path, list[Sample]] = defaultdict(list)
    for sample in dataset.samples:
        if sample.label_file and (root := root_of(sample.label_file.parent)):
            by_root[root].append(sample)
    for root, samples in by_root.items():
        with _reading(root), _copy_of_state(root) as state:
            labellers = [*_named_labellers(root), *((state and state.get("labellers")) or ())]
            found.by |= {str(one.get("sha256")): str(one.get("model")) for one in labellers}
            for sample in samples if labellers else ():
                is_same = _is_as_written(sample, dataset, state) if state else None
                if is_same is not False:
                    found.unchanged.add(sample.path)
                if is_same is None:
                    found.unrecorded.add(sample.path)
    if not found.by:
        return None
    sidecar = read_sidecar(model.files[0]) if is_mxr(model.files[0]) else None
    digests = {sha256(model.files[0]), sidecar.source_sha256 if sidecar else None}
    return replace(found, is_own=not digests.isdisjoint(found.by))


def _root(labels: Path) -> Path | None:
    folder = Path(os.path.abspath(labels))  # noqa: PTH100 (links must stay as they are)
    for root in [folder, *folder.parents][:_FOLDERS_UP]:
        if os.path.isfile(root / _PROVENANCE) or os.path.isfile(root / DATASET_STATE):
            return root
    return None


@contextmanager
def _reading(root: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RecursionError, OutputError) as error:
        raise InputError(
            f'Cannot tell from {_PROVENANCE} and {DATASET_STATE.parent} in "{root}" which labels '
            f"a model made: {reason(error)}.",
            "Restore them. If you have checked every image, `eval --checked` needs neither.",
        ) from error


def _named_labellers(root: Path) -> list[dict[str, Any]]:
    """Other tools write a provenance.json too, without our field."""
    path = root / _PROVENANCE
    if not os.path.isfile(path):
        return []
    fields = json.loads(read_limited(path, MAX_MEGABYTES))
    named = fields.get("labelled_by") if isinstance(fields, dict) else None
    listed = named if isinstance(named, list) else []
    return [one for one in listed if isinstance(one, dict) and "sha256" in one]


@contextmanager
def _copy_of_state(root: Path) -> Iterator[State | None]:
    """A copy, as opening it writes, and the data set may be read-only or in use."""
    path = root / DATASET_STATE
    if not os.path.isfile(path):
        yield None
        return
    with TemporaryDirectory() as scratch:
        for file in path.parent.glob(f"{path.name}*"):
            shutil.copyfile(file, Path(scratch, file.name))
        with closing(State(Path(scratch, path.name))) as state:
            yield state


def _is_as_written(sample: Sample, dataset: Dataset, state: State) -> bool | None:
    """None if it may be. Earlier releases kept only the number of an image's YOLO labels."""
    sql = "SELECT * FROM samples LEFT JOIN yolo_labels USING (name) WHERE name = ?"
    if not (rows := state.run(sql, sample.path.name)):
        return False
    if (written := _written(row := rows[0], dataset, state)) is None:
        return None if row["objects"] == len(sample.annotations) else False
    present = [(dataset.name_of(one), one) for one in sample.annotations]
    return all(
        any(name == other and one.lies_like(like, dataset.tolerance) for other, like in others)
        for some, others in ((present, written), (written, present))
        for name, one in some
    )


def _written(row: Row, dataset: Dataset, state: State) -> list[tuple[str, Annotation]] | None:
    """Each label with its class's name. None unless the record is in the data set's format."""
    if dataset.is_in_fractions and row["text"] is not None:
        points = state.get("schema")["keypoints"]
        labels = parse_labels(Path(row["name"]), row["text"], points and (points, 3))
        return [(dataset.name_of(one), one) for one in labels]
    if not dataset.is_in_fractions and row["coco"] is not None:
        return [(one["category_id"], coco_annotation(one, 0)) for one in json.loads(row["coco"])]
    return None


def _are_detections(image: EvalImage) -> bool:
    """Whether the model finds every label, in its class and in the same place."""
    for label in image.truth:
        offsets = np.abs(image.boxes[image.classes == label.category] - label.box)
        if not (offsets <= _SAME_BOX * np.tile(label.box[2:], 2) + 1).all(axis=1).any():
            return False
    return True
