"""Chooses the models and the stages for --blur and --blur-area."""

import logging
import re
from collections.abc import Iterator, Sequence
from typing import Protocol, cast

import numpy as np

from yolo_rocm.errors import SettingError
from yolo_rocm.models.model import Model
from yolo_rocm.models.spec import YUNET
from yolo_rocm.runtime.second import SecondModel
from yolo_rocm.settings.classes import folded, reported_classes, select_classes, split_names
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.settings.outputs import StageSettings
from yolo_rocm.settings.then import Then
from yolo_rocm.stages.chain import Chain, joined_labels
from yolo_rocm.stages.hide import Hide, everything
from yolo_rocm.stages.hide_areas import HideAreas
from yolo_rocm.stages.parts import Classes, Finder, FindParts
from yolo_rocm.stages.stage import ResultStage
from yolo_rocm.types import Array, Labels
from yolo_rocm.vision.heads import COCO_KEYPOINTS

log = logging.getLogger(__name__)

_FACE = "face"
_PEOPLE = ("person", "people", "pedestrian", "human", "man", "woman", "boy", "girl", "child")
_PLATE = re.compile(r"(\b|_|licen[cs]e|number)plates?$")


class Models(Protocol):
    """What hiding needs of a `Detector`."""

    settings: DetectorSettings
    chain: Chain | None

    @property
    def model(self) -> Model: ...

    @property
    def labels(self) -> Labels: ...

    def second(self, then: Then) -> SecondModel: ...


def hiding_stages(detector: Models, wanted: StageSettings) -> Iterator[ResultStage]:
    """They follow --then, which needs the sharp picture."""
    if wanted.blur_classes:
        yield from _for_classes(detector, wanted.blur_classes, wanted.solid)
    if wanted.blur_area:
        yield HideAreas(wanted.blur_area, wanted.solid)


def _for_classes(
    detector: Models, names: Sequence[str | int], solid: bool
) -> Iterator[ResultStage]:
    first, detection, labels = detector.model, detector.settings.detection, detector.labels
    count = len(first.labels.names)
    asked = [folded(str(name)) for name in split_names(names, labels.names)]
    if adds_faces := _FACE in asked and not _called(labels, [_FACE]).any():
        labels = joined_labels(labels, Labels((_FACE,)))
    _check_known(asked, labels)
    hidden = select_classes(labels, names, "--blur")
    if detection.classes and (hidden & ~select_classes(labels, detection.classes))[:count].any():
        raise SettingError(
            "--classes leaves out a class in --blur, which would stay visible.",
            "Add it to --classes.",
        )

    faces, is_first = hidden & _called(labels, [_FACE]), np.arange(len(hidden)) < count
    people = _called(labels, _PEOPLE) & is_first & faces.any()
    if faces.any() and not people.any():
        log.warning('The model has no class "person", so a head whose face is missed stays sharp.')
    steps = [
        (cast("SecondModel", model), np.pad(takes, (0, int(adds_faces))), start)
        for model, takes, start in (detector.chain.steps if detector.chain else ())
    ]
    private = {model.then.name for model, takes, _ in steps if (takes & hidden).any()}
    steps = [  # --classes must not narrow the search of a model that takes every class.
        (model, takes if model.then.classes else np.arange(len(hidden)) < (start or 0), start)
        for model, takes, start in steps
    ]
    if adds_faces:
        steps.append((detector.second(Then(YUNET)), people, len(hidden) - 1))

    sought = hidden | people
    finders: list[Finder] = []
    for model, takes, start in reversed(steps):  # A parent may be an earlier step's class.
        own = _own_classes(model, start, len(hidden))
        if start is not None and (own & sought).any():
            spec, finds_faces = model.model.spec, (own & faces).any()
            settings = everything(model.detection, (own & sought)[start:], spec.built_in_score)
            parents = takes | (people & finds_faces)
            tile_size = spec.size if finds_faces else None
            finders.insert(0, Finder(model, settings, parents, start, tile_size))
            sought = sought | parents
    if finders or faces.any():
        yield FindParts(finders, Classes(hidden, faces, people & ~hidden))

    has_pose = people.any() and (first.spec.keypoint_shape or (0,))[0] == COCO_KEYPOINTS
    query = None
    if (asked_of_first := sought[:count] & _called(first.labels)).any():
        query = everything(detection, asked_of_first, first.spec.built_in_score, bool(has_pose))
    yield Hide(hidden, solid, query, faces | ~is_first, private)


def _called(labels: Labels, names: Sequence[str] = ()) -> Array:
    """With no `names`, all that are left after merging."""
    ids = [n for n, name in reported_classes(labels).items() if not names or folded(name) in names]
    return select_classes(labels, ids)


def _own_classes(model: SecondModel, start: int | None, count: int) -> Array:
    own = np.zeros(count, bool)
    if model.labels and start is not None:
        own[start : start + len(model.labels.names)] = True
    return own


def _check_known(asked: Sequence[str], labels: Labels) -> None:
    """Explains the two names that people try most. `select_classes` refuses the rest."""
    plates = [name for name in labels.names if _PLATE.search(folded(name))]
    for name in (name for name in asked if not _called(labels, [name]).any()):
        if name == f"{_FACE}s" or (_PLATE.search(name) and plates):
            hint = f'Did you mean "{plates[0] if _PLATE.search(name) else _FACE}"?'
        elif _PLATE.search(name):
            hint = (
                "Give a plate detector, and its name for the class: --then car,truck,bus,"
                "motorcycle=plates.onnx --blur plate. Or hide whole vehicles: --blur car,truck."
            )
        else:
            continue
        raise SettingError(f'--blur: there is no class "{name}".', hint)
