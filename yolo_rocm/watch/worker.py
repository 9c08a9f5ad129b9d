"""What runs in a device's process, which is replaced if its GPU hangs or aborts."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from yolo_rocm.errors import InputError
from yolo_rocm.executor import ThreadExecutor
from yolo_rocm.models.load import load
from yolo_rocm.models.model import Model
from yolo_rocm.options import Options
from yolo_rocm.predictor import check_thresholds
from yolo_rocm.types import Detections, Frame, Plan
from yolo_rocm.vision.sample_image import sample_image
from yolo_rocm.vision.yuv import to_nv12

log = logging.getLogger(__name__)

Answers = list[Detections | InputError]


class Ready(NamedTuple):
    model: Model
    plan: Plan


class FrameHandler:
    """A request holds frames of one shape. The first request of a shape may need a compile."""

    def __init__(self, cameras: int, options: Options) -> None:
        model, fall_back = load(options)
        check_thresholds(options, model.spec)
        self._executor = ThreadExecutor(model, options, fall_back)
        usual = _usual_frame(max(model.spec.size), options)
        size = model.input_size(usual, options)
        self._executor.settle(model.plan(size, cameras), usual, options)
        model = self._executor.model
        plan = model.plan(size, cameras, in_bulk=True)
        self._plan = replace(plan, batch=model.fixed_batch or min(plan.batch, cameras))
        self._least_batch = model.fixed_batch or 1
        log.info("Model: %s.", model.description)
        self.answer(([usual], options, True))

    def statuses(self) -> Iterator[Ready]:
        yield Ready(self._executor.model.facts(), self._plan)

    def answer(self, request: tuple[list[Frame], Options, bool]) -> Answers:
        """For a new shape, it first opens the programs of both batch sizes."""
        frames, options, is_new_shape = request
        for batch in {self._least_batch, self._plan.batch} if is_new_shape else ():
            self._executor.detect(replace(self._plan, batch=batch), frames[:1], options)
        # A partly filled batch takes as long as a full one.
        batch = self._plan.batch if 2 * len(frames) > self._plan.batch else self._least_batch
        results = self._executor.detect(replace(self._plan, batch=batch), frames, options)
        return [result.error or result.detections for result in results]


def _usual_frame(side: int, options: Options) -> Frame:
    """A 16:9 frame as the decoder would give it."""
    image = sample_image((side * 9 // 32 * 2, side))
    is_nv12 = (options.fast or options.wanted_decoder != "software") and not options.tile
    reduced = to_nv12(image, "bt709", False) if is_nv12 else None
    return Frame("", 0, 0.0, side, len(image), 0, image, _reduced=reduced)
