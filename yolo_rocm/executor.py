"""The sessions of one model, opened when they are first needed and then reused."""

import logging
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from yolo_rocm.errors import DeviceError, YoloRocmError
from yolo_rocm.models.families import FAMILIES, STRIDE
from yolo_rocm.models.labels import select_classes
from yolo_rocm.models.load import Model, describe
from yolo_rocm.models.options import format_size
from yolo_rocm.predictor import Predictor, RunOptions
from yolo_rocm.types import Detections, Image, Plan, Size

log = logging.getLogger(__name__)

_VIDEO_ASPECTS = (9 / 16, 3 / 4)
"""Only a few, because each new input size is another compile."""


class Pool:
    def __init__(
        self, model: Model, options: RunOptions, fallback: Callable[[], Model] | None = None
    ) -> None:
        self.model = model
        self.options = options
        self._fallback = fallback
        self._idle: defaultdict[Plan, list[Predictor]] = defaultdict(list)
        self._sizes_seen = {model.spec.size}
        self._lock = threading.Lock()
        self._opening = threading.Lock()
        self._calling = threading.Lock()
        self._closed = False
        options.check_against(model.spec)
        if options.classes:
            select_classes(model.labels, options.classes)  # Fail before a slow compile.
        log.info("Model: %s.", describe(model))

    @property
    def may_fall_back(self) -> bool:
        """Until `settle` has run, the engine and its precision may still change."""
        return self._fallback is not None

    def settle(self, plan: Plan) -> bool:
        """Tries `auto`'s first choice on the first plan. False if the CPU then took its place.

        That happens only before the first result, so one run never mixes devices.
        """
        if not self.may_fall_back:
            return True
        with self._opening:
            if self._fallback is None:
                return True
            try:
                runner = self._open(plan)
            except DeviceError as error:
                log.error(
                    "Using ONNX Runtime on the CPU, because the first choice failed. %s", error
                )
                self.model, self._fallback = self._fallback(), None
                log.info("Model: %s.", describe(self.model))
                return False
            self._hand_back(plan, runner)
            self._fallback = None
            return True

    def plan(self, sessions: int = 1, in_bulk: bool = False) -> Plan:
        """How to run when `sessions` work side by side. Bulk work is batched if that gains."""
        model = self.model
        batch = model.fixed_batch or (model.engine.bulk_batch if in_bulk else 1)
        cores = model.engine.cores
        return Plan(model.spec.size, batch, threads=cores and max(1, cores // sessions))

    def video_size(self, frame_size: Size) -> Size:
        """The smallest input that holds a frame at full scale: 384x640 for 16:9."""
        spec = self.model.spec
        letterbox = self.options.letterbox or FAMILIES[spec.family].letterbox
        is_square = spec.size[0] == spec.size[1]
        if not (self.model.resizable and is_square) or letterbox == "stretch" or self.options.tile:
            return spec.size
        long_side = spec.size[0]
        for aspect in _VIDEO_ASPECTS:
            short_side = math.ceil(long_side * aspect / STRIDE) * STRIDE
            if round(long_side * min(frame_size) / max(frame_size)) <= short_side:
                is_wide = frame_size[1] > frame_size[0]
                return (short_side, long_side) if is_wide else (long_side, short_side)
        return spec.size

    def detect(self, plan: Plan, images: list[Image], threshold: float | None) -> list[Detections]:
        with self.borrow(plan) as runner:
            return runner.detect(images, threshold)

    def detect_one(self, image: Image) -> Detections:
        """Callers take turns, so that many threads do not open a session each."""
        with self._calling:
            return self.detect(self.plan(), [image], None)[0]

    @contextmanager
    def borrow(self, plan: Plan) -> Iterator[Predictor]:
        if not self.settle(plan):
            plan = replace(self.plan(), size=plan.size)
        with self._lock:
            self.check_open()
            runner = self._idle[plan].pop() if self._idle[plan] else None
        if runner is None:
            with self._opening:
                runner = self._open(plan)
        try:
            yield runner
        finally:
            self._hand_back(plan, runner)

    def check_open(self) -> None:
        if self._closed:
            raise YoloRocmError("This Detector is closed.", "Make a new one.")

    def close(self) -> None:
        """A session that is in use is closed when it is handed back."""
        with self._lock:
            self._closed = True
            runners = [runner for idle in self._idle.values() for runner in idle]
            self._idle.clear()
        for runner in runners:
            runner.session.close()
        self.model.close()

    def _hand_back(self, plan: Plan, runner: Predictor) -> None:
        with self._lock:
            self._idle[plan].append(runner)
        if self._closed:
            self.close()

    def _open(self, plan: Plan) -> Predictor:
        self.check_open()
        if plan.size not in self._sizes_seen:
            self._sizes_seen.add(plan.size)
            log.info("Running video at %s. --imgsz sets another size.", format_size(plan.size))
        spec = replace(self.model.spec, size=plan.size)
        return Predictor(self.model.open(plan), spec, self.model.labels, self.options)
