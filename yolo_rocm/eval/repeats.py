"""Drops what a data set says twice. A model finds an object once, so a copy would be a miss."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from yolo_rocm.errors import InputError
from yolo_rocm.eval.dataset import Annotation, Dataset, Sample

log = logging.getLogger(__name__)


def without_repeats(dataset: Dataset) -> Dataset:
    by_path: dict[str, Sample] = {}
    for sample in dataset.samples:
        key = os.path.abspath(sample.path)  # noqa: PTH100 (links must stay as they are)
        by_path[key] = _joined(by_path[key], sample) if key in by_path else sample
    if again := len(dataset.samples) - len(by_path):
        log.info("Images that are listed again count once, with all their labels: %d.", again)
    samples, dropped = [], 0
    for sample in by_path.values():
        kept = _distinct(sample.annotations, dataset)
        dropped += len(sample.annotations) - len(kept)
        samples.append(replace(sample, annotations=kept))
    if dropped:
        log.info("Dropped labels that repeat another in the same image: %d.", dropped)
    return replace(dataset, samples=samples)


def _distinct(annotations: Sequence[Annotation], dataset: Dataset) -> list[Annotation]:
    boxes, tolerance = np.array([one.box for one in annotations]), dataset.tolerance

    def is_repeat(index: int, one: Annotation) -> bool:
        near = np.flatnonzero((np.abs(boxes[:index] - one.box) <= tolerance).all(axis=1))
        return any(
            dataset.name_of(one) == dataset.name_of(other) and one.lies_like(other, tolerance)
            for other in (annotations[earlier] for earlier in near.tolist())
        )

    return [one for index, one in enumerate(annotations) if not is_repeat(index, one)]


def _joined(first: Sample, second: Sample) -> Sample:
    if first.size and second.size and first.size != second.size:
        raise InputError(
            f'"{first.path}" is listed twice with different sizes, so two images share its name.',
            "Give each its own file name.",
        )
    if first.annotations is second.annotations:
        return first
    annotations = [*first.annotations, *second.annotations]
    return replace(first, annotations=annotations, size=first.size or second.size)
