"""What runs in a device's process, which is replaced if its GPU hangs or aborts."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from yolo_rocm.errors import InputError
from yolo_rocm.executor import ThreadExecutor
from yolo_rocm.models.load import load
from yolo_rocm.models.model import Model
from yolo_rocm.options import Options
from yolo_rocm.predictor import check_thresholds
from yolo_rocm.types import Detections, Frame, Plan, Size
from yolo_rocm.vision.sample_image import sample_image

log = logging.getLogger(__name__)

Answers = list[Detections | InputError]


class Ready(NamedTuple):
    model: Model
    plan: Plan


class FrameHandler:
    """A request is frames of one input size, or a size to prepare, which may mean a compile."""

    def __init__(self, cameras: int, options: Options) -> None:
        model, fall_back = load(options)
        check_thresholds(options, model.spec)
        self._options, self._executor = options, ThreadExecutor(model, options, fall_back)
        usual = Frame("", 0, 0.0, 1920, 1080, 0, partial(sample_image, (1080, 1920)))
        size = model.input_size(usual, options)
        self._executor.plan(size, cameras)  # Under `auto`, this decides the engine.
        model = self._executor.model
        plan = model.plan(size, cameras, in_bulk=True)
        self._plan = replace(plan, batch=model.fixed_batch or min(plan.batch, cameras))
        self._least_batch = model.fixed_batch or 1
        log.info("Model: %s.", model.description)
        self._prepare(size)

    def statuses(self) -> Iterator[Ready]:
        yield Ready(self._executor.model.facts(), self._plan)

    def answer(self, request: tuple[Size, list[Frame], Options]) -> Answers:
        size, frames, options = request
        if not frames:
            self._prepare(size)
        # A partly filled batch takes as long as a full one.
        batch = self._plan.batch if 2 * len(frames) > self._plan.batch else self._least_batch
        results = self._executor.detect(replace(self._plan, batch=batch), frames, options)
        return [result.error or result.detections for result in results]

    def _prepare(self, size: Size) -> None:
        for batch in {self._least_batch, self._plan.batch}:
            with self._executor.predictor(replace(self._plan, size=size, batch=batch)) as predictor:
                predictor.detect([sample_image(size)], self._options)


def for_sending(frame: Frame) -> Frame:
    """Without the pixels that the model does not see."""
    if frame._reduced is None:
        return frame
    return replace(frame, _pixels=np.empty((0, 0, 3), np.uint8))
