"""Which classes each second model looks into, which it adds, and which are reported."""

import logging
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from yolo_rocm.errors import SettingError
from yolo_rocm.settings.classes import reported_classes, select_classes
from yolo_rocm.settings.detection import DetectionSettings
from yolo_rocm.settings.then import Then
from yolo_rocm.types import (
    Array,
    Detections,
    Image,
    Labels,
)

log = logging.getLogger(__name__)


class CropModel(Protocol):
    then: Then

    @property
    def labels(self) -> Labels | None:
        """A detector's. None for a model that gives an attribute."""

    def __call__(
        self, crops: Sequence[Image], detection: DetectionSettings | None = None, callers: int = 1
    ) -> list[Detections]: ...


class Step(NamedTuple):
    model: CropModel
    takes: Array
    """A mask over all class ids."""
    first_class: int | None
    """For a detector: what its class ids begin at."""


class Chain:
    """The second models in order, and all the models' classes, numbered on from the first's."""

    def __init__(
        self, first: Labels, models: Sequence[CropModel], classes: Sequence[str | int] | None
    ) -> None:
        """`classes` is --classes."""
        self.labels, self._first_count, steps = first, len(first.names), []
        for model in models:
            _check_thresholds(model)
            named = model.then.classes
            takes = select_classes(self.labels, named, "--then") if named else None
            steps.append((model, takes, len(self.labels.names)))
            self.labels = joined_labels(self.labels, model.labels) if model.labels else self.labels
        count = len(self.labels.names)
        self.reported = select_classes(self.labels, classes) if classes else np.ones(count, bool)
        self.steps = []
        for model, takes, known in steps:
            if takes is None:
                takes = self.reported[:known] | (not self.reported[:known].any())
            start = known if model.labels else None
            self.steps.append(Step(model, np.pad(takes, (0, count - known)), start))
        self.attributes = tuple(dict.fromkeys(m.then.name for m in models if not m.labels))
        self.second_classes = count - self._first_count
        self.has_children = self.second_classes > 0
        self._used = np.any([self.reported, *(step.takes for step in self.steps)], axis=0)
        self._warn_if_unused()

    @property
    def first_classes(self) -> tuple[int, ...] | None:
        """What the first model must find: what is reported, and what a second model looks into."""
        ids = [one for one in reported_classes(self.labels) if one < self._first_count]
        return None if self._used[ids].all() else tuple(one for one in ids if self._used[one])

    @property
    def finds_unreported(self) -> bool:
        """Whether the first model finds a class only for a second one to look into."""
        return bool((self._used & ~self.reported)[: self._first_count].any())

    def check_countable(self) -> None:
        if not self.reported[: self._first_count].any():
            raise SettingError(
                "--classes leaves only a second model's classes, which are not tracked or counted.",
                "Add the class that they lie in.",
            )

    def _warn_if_unused(self) -> None:
        for model, _, start in self.steps:
            if model.labels and start and not self._used[start:][: len(model.labels.names)].any():
                notice = '--classes leaves out all that "%s" finds, such as "%s", from the results.'
                log.warning(notice, model.then.name, model.labels.names[0])


def joined_labels(first: Labels, second: Labels) -> Labels:
    start = len(first.names)
    added = tuple((start + number,) for number in range(len(second.names)))
    return Labels(first.names + second.names, first.groups and first.groups + added, first.origin)


def _check_thresholds(model: CropModel) -> None:
    if not model.labels and any(key.endswith("threshold") for key, _ in model.then.own):
        raise SettingError(
            f'"{model.then.name}" gives every crop a label, so it takes no threshold.',
            "Drop that setting, and filter the results by the attribute's score.",
            setting="then",
        )
