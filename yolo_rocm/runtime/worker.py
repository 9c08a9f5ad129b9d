"""What runs in a device's process, which is replaced or dropped if its GPU hangs or aborts."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from yolo_rocm.errors import ModelError, YoloRocmError
from yolo_rocm.inputs.frames import Item, pixel_bytes, read_still
from yolo_rocm.models.load import load
from yolo_rocm.models.model import Model
from yolo_rocm.models.spec import Plan
from yolo_rocm.runtime.executor import ThreadExecutor
from yolo_rocm.runtime.predictor import check_detection
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.settings.reading import ReadingSettings
from yolo_rocm.system.pipeline import MAX_WAITING_BYTES
from yolo_rocm.types import Detections, Frame, Result, Size, Source
from yolo_rocm.vision.sample_image import sample_image
from yolo_rocm.vision.yuv import to_nv12

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Workload:
    """What a service will ask of its workers, which prepare for it before they are ready."""

    deadline: float
    """Seconds for an answer. Time spent opening a program does not count."""
    most_batch: int
    batch: int | None = None
    """In place of the engine's own choice."""
    sessions: int = 1
    """The most that can be kept busy."""
    spare_lanes: int = 0
    """Requests that are decoded while others run."""
    is_video: bool = False
    may_idle: bool = False
    """Its workers then send no heartbeats, so that they use no CPU between requests."""
    name: str = ""
    """For messages, in place of the device's."""


class Ready(NamedTuple):
    """A worker's status."""

    model: Model
    plan: Plan
    note: str | None


class Request(NamedTuple):
    images: list[Frame | Source]
    settings: DetectorSettings
    plan: Plan | None
    """None is the worker's own."""
    finish: Callable[[list[Result]], list[Result]] | None
    """For work that needs the pixels, which stay in the worker."""


class Found(NamedTuple):
    detections: Detections
    size: Size
    capture_time: datetime | None
    notes: dict[str, Any]


class Reply(NamedTuple):
    answers: list[Found | Result]
    """A Result is a failure."""
    seconds: float
    """In detection alone."""


class DeviceWorker:
    def __init__(
        self, folder: Path | None, settings: DetectorSettings, workload: Workload | None
    ) -> None:
        if folder:
            os.chdir(folder)
        model, fall_back = load(settings.model)
        self._executor, self._settings = ThreadExecutor(model, fall_back), settings
        self._plan = self._wanted = model.plan(model.spec.size, model.engine.bulk_sessions)
        if workload:
            check_detection(settings.detection, model)
            self._prepare_for(workload)
        self._note = None
        if self._executor.model is not model:
            self._note = f"On the CPU, because {model.engine.description} failed. See the log."
        else:
            log.info("Model: %s.", model.description)
        self._sessions = threading.Semaphore(self._wanted.sessions)

    def statuses(self) -> Iterator[Ready]:
        """It is ready as soon as it can run single frames at one size, and then compiles more."""
        facts = self._executor.model.facts()
        if self._wanted.batch != self._plan.batch or self._plan.keeps_size:
            yield Ready(facts, replace(self._plan, sessions=1), self._note)
            try:
                for plan in (replace(self._plan, keeps_size=False), self._wanted):
                    for sample in self._samples:
                        self._executor.detect(plan, [sample] * plan.batch, self._settings)
                    self._plan = plan
            except YoloRocmError as error:
                shape = ", and will all run at one size" * self._plan.keeps_size
                log.error("Requests will not be batched%s. %s", shape, error)
        yield Ready(facts, self._plan, self._note)

    def answer(self, request: Request, before_opening: Callable[[], None]) -> Reply:
        images, settings, plan = request.images, request.settings, request.plan or self._plan
        side = self._executor.model.least_side
        read = partial(read_still, settings=settings.reading, input_side=side)
        answers: list[Found | Result] = []
        part: list[Item] = []
        seconds = 0.0
        for count, image in enumerate(images, start=1):
            part.append(image if isinstance(image, Frame) else read(image))
            # `finish` gets all the results at once.
            is_large = sum(map(pixel_bytes, part)) > MAX_WAITING_BYTES and not request.finish
            if count == len(images) or is_large:
                with self._sessions:
                    start = time.perf_counter()
                    results, part = self._executor.detect(plan, part, settings, before_opening), []
                    seconds += time.perf_counter() - start
                answers += map(_without_pixels, (request.finish or list)(results))
        return Reply(answers, seconds)

    def _prepare_for(self, workload: Workload) -> None:
        executor, settings = self._executor, self._settings
        if (fixed := executor.model.fixed_batch) and workload.batch not in (None, fixed):
            raise ModelError(f"This model runs only at batch {fixed}.", "Drop --batch.")
        sample = _sample_frame(executor.model.spec.size, settings.reading, workload)
        size = executor.model.input_size(sample, settings.detection.tile)
        executor.settle(executor.model.plan(size, workload.sessions), sample, settings)
        self._plan = plan = executor.model.plan(size, workload.sessions)
        executor.detect(plan, [sample], settings)
        self._samples = [sample]
        if executor.model.engine.compiles and not workload.is_video:
            # A client would give up long before a new shape had compiled.
            sizes = executor.model.input_sizes(is_photo=True, is_tiled=settings.detection.tile)
            self._samples = [_sample_frame(one, settings.reading, workload) for one in sizes]
            self._plan = replace(plan, keeps_size=len(sizes) > 1)
        usual = min(executor.model.engine.bulk_batch, workload.most_batch)
        self._wanted = replace(plan, batch=fixed or workload.batch or usual, least_batch=plan.batch)


def _sample_frame(size: Size, settings: ReadingSettings, workload: Workload) -> Frame:
    """A photo, or a 16:9 frame as the decoder would give it."""
    if not workload.is_video:
        return Frame("", 0, None, size[1], size[0], 0, sample_image(size))
    image = sample_image((max(size) * 9 // 32 * 2, max(size)))
    reduced = to_nv12(image, "bt709", False) if settings.reduces_video else None
    return Frame("", 0, 0.0, max(size), len(image), 0, image, _reduced=reduced)


def _without_pixels(result: Result) -> Found | Result:
    if result.error is not None:
        return result
    frame = result.frame
    return Found(result.detections, (frame.height, frame.width), frame.capture_time, result.notes)
