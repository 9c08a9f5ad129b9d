"""Detects in a process for each device, for several GPUs, `serve` and `watch`.

This process never touches a GPU. What follows a worker's end is decided here alone:

- A job has an end, so its work moves to the other GPUs, and fails with the last.
- A service has a `Workload`, and its worker is restarted, on the same GPU if it has run on one.
  Under `auto` a worker on the CPU stands in while that one compiles or keeps failing.

GPUs of one gfx target share a compile, and all use the first one's precision and batch.
"""

import copy
import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from yolo_rocm.engines.watchdog import OPENING_PATIENCE, hang_seconds
from yolo_rocm.errors import DeviceError, ModelError, SettingError, YoloRocmError
from yolo_rocm.inputs.frames import Item, unread_frame
from yolo_rocm.models.fetch.locate import locate_model
from yolo_rocm.models.model import Model, is_mxr
from yolo_rocm.models.spec import Plan
from yolo_rocm.runtime.executor import closed_error, in_order
from yolo_rocm.runtime.predictor import Predictor
from yolo_rocm.runtime.worker import DeviceWorker, Found, Reply, Request, Workload
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.settings.reading import FullSize, ReadingSettings
from yolo_rocm.system.host import available_cores
from yolo_rocm.system.pipeline import Pipeline
from yolo_rocm.system.workers import Lane, Worker, WorkerPool
from yolo_rocm.types import Frame, Result, Size, Source

log = logging.getLogger(__name__)

STAND_IN_NOTE = "Answering from the CPU until the GPU is ready."
_MIN_JOB_LANES, _MAX_JOB_LANES = 3, 12
"""A lane decodes its batch and then takes a session, so a GPU needs more lanes than sessions."""
_MAX_SERVICE_SESSIONS = 8


class SupervisedExecutor:
    """A job calls `detect`. A service's own queue calls `take_lane`, and then `run`."""

    may_fall_back = False

    def __init__(
        self,
        settings: DetectorSettings,
        devices: Sequence[str],
        workload: Workload | None = None,
        changed: Callable[[Worker], None] = lambda _: None,
    ) -> None:
        """`changed` is called, with `condition` held, when one of `workers` changes its state."""
        self._settings = settings.but(model=(path := locate_model(settings.model.model)))
        self._workload, self._report_change = workload, changed
        # A library's caller may move before a GPU starts. A service's folder may be deleted.
        self._folder = None if workload else Path.cwd()
        self._is_mxr, self._is_loaded = is_mxr(path), False
        self._unstarted, self._device_count = list(devices), len(devices)
        self._description = f"{', '.join(devices)} (a process each)"
        self._error: YoloRocmError | None = None
        self.workers: list[Worker] = []
        self.stand_in: Worker | None = None
        if workload:
            lanes = min(workload.sessions, _MAX_SERVICE_SESSIONS) + workload.spare_lanes
        else:
            lanes = min(max(available_cores() // len(devices), _MIN_JOB_LANES), _MAX_JOB_LANES)
        self._lanes = lanes
        self.lane_count = self.file_readers = lanes * len(devices)
        # A worker's own watchdog catches a hung GPU. Heartbeats show a frozen process.
        silence = None if workload and workload.may_idle else OPENING_PATIENCE * hang_seconds()
        self._pool = WorkerPool(lanes, self._changed, bool(workload), silence)
        self.condition = self._pool.condition
        with self.condition:
            while workload and self._unstarted:  # A job's GPU starts when there is work for it.
                self._start_next()

    @cached_property
    def model(self) -> Model:
        """Waits for the first worker that can load it."""
        with self.condition:
            while not (ready := self.answering()):
                self.check_running()
                if self.workers:
                    self.condition.wait()
                else:
                    self._start_next()
            model: Model = ready[0].status.model
            self._is_loaded = True
        if self._workload:
            return model
        if not self._is_mxr:  # The other GPUs must match it.
            self._settings = self._settings.but(precision=model.spec.precision)
        sessions = model.engine.bulk_sessions * self._device_count
        engine = replace(model.engine, description=self._description, bulk_sessions=sessions)
        return replace(model, engine=engine)

    def plan(self, size: Size, most_sessions: int = 1, in_bulk: bool = False) -> Plan:
        return self.model.plan(size, most_sessions, in_bulk)

    def settle(self, plan: Plan, first: Item, settings: DetectorSettings) -> None:
        """Each worker does that for itself."""

    def detect(self, plan: Plan, items: Sequence[Item], settings: DetectorSettings) -> list[Result]:
        """On the least busy GPU, and on another if that one fails."""
        if threading.current_thread() is threading.main_thread():
            with Pipeline() as pipeline:  # Ctrl-C here would leave half a message in a lane.
                detect = partial(self.detect, plan, settings=settings)
                return pipeline.map(detect, [items], workers=1, capacity=1).take()[0]
        while not all(isinstance(item, Result) for item in items):
            with self.condition:
                while not (lane := self._take_or_start()):
                    self.condition.wait()
            with suppress(DeviceError):
                return self.run(lane, items, settings, plan)[0]
        return in_order(items, [])

    def predictor(self, plan: Plan) -> AbstractContextManager[Predictor]:
        raise SettingError(
            "This works on one device at a time, and --device names several.",
            "Name one, such as rocm:0.",
        )

    def close(self) -> None:
        self._error = closed_error()
        self._pool.close()

    def answering(self) -> list[Worker]:
        """The workers that are ready, or else the stand-in if it is."""
        ready = [worker for worker in self.workers if worker.is_ready]
        return ready or [one for one in [self.stand_in] if one and one.is_ready]

    def take_lane(self) -> Lane | None:
        """To a worker with a session free. Call it with `condition` held, and then `run`."""
        spare = self._workload.spare_lanes if self._workload else 0
        return self._pool.take_lane(
            worker
            for worker in self.answering()
            if self._lanes - len(worker.free_lanes) < worker.status.plan.sessions + spare
        )

    def run(
        self,
        lane: Lane,
        items: Sequence[Item],
        settings: DetectorSettings,
        plan: Plan | None = None,
        finish: Callable[[list[Result]], list[Result]] | None = None,
    ) -> tuple[list[Result], float]:
        """The results, and the seconds that detection took. DeviceError means the worker ended.

        For an image file, only its path and its detections pass between the processes.
        """
        if not (images := [item for item in items if not isinstance(item, Result)]):
            self._pool.release(lane)
            return in_order(items, []), 0
        images = list(map(_absolute, images))
        is_reduced = settings.reading.full_size < FullSize.ALWAYS
        sent = list(map(_without_full_size, images)) if is_reduced else images
        request = Request(sent, settings, plan, finish)
        deadline = self._workload.deadline if self._workload else None
        reply: Reply = self._pool.ask(lane, request, deadline)
        results = map(partial(_result, settings.reading), images, reply.answers)
        return in_order(items, list(results)), reply.seconds

    def _take_or_start(self) -> Lane | None:
        self.check_running()
        if self._unstarted and all(len(one.free_lanes) < self._lanes for one in self.workers):
            self._start_next()
        return self._pool.take_lane(self.workers)

    def _start_next(self) -> None:
        device = self._unstarted.pop(0)
        name = (self._workload and self._workload.name) or device
        self.workers.append(self._pool.add(name, self._opener(device)))

    def _opener(self, device: str) -> Callable[[], DeviceWorker]:
        return partial(
            DeviceWorker, self._folder, self._settings.but(device=device), self._workload
        )

    def check_running(self) -> None:
        """Raises the reason if no worker will ever answer."""
        if self._error:
            raise copy.copy(self._error)  # Several threads raise it.

    def _changed(self, worker: Worker) -> None:
        if worker not in self.workers or worker.is_retired:
            return
        if self._workload:
            self._keep_answering(worker, self._workload)
        elif worker.state == "failed" and worker.error and not self._error:
            self._drop(worker, worker.error)
        self._report_change(worker)

    def _keep_answering(self, worker: Worker, workload: Workload) -> None:
        engine = worker.status and worker.status.model.engine
        may_be_on_gpu = engine is None or engine.is_gpu
        keeps_failing = worker.state == "restarting" and worker.failed_starts and may_be_on_gpu
        if worker.state == "ready":
            if engine.is_gpu:  # Or `auto` would take the CPU while the GPU resets.
                worker.open_handler = self._opener(engine.device)
            if self.stand_in:
                self._pool.retire(self.stand_in)
                self.stand_in = None
        elif all(one.state == "failed" for one in self.workers):
            self._error = self.workers[0].error
        elif (worker.state == "compiling" or keeps_failing) and not self.stand_in:
            model = self._settings.model
            if model.device == "auto" and not self._is_mxr:
                log.warning("%s: %s", worker.name, STAND_IN_NOTE)
                on_cpu = replace(self._settings, model=replace(model.on_cpu(), batch=None))
                opener = partial(DeviceWorker, self._folder, on_cpu, replace(workload, batch=None))
                self.stand_in = self._pool.add(worker.name, opener)

    def _drop(self, worker: Worker, error: YoloRocmError) -> None:
        self.workers.remove(worker)
        # A .mxr that was compiled for one gfx target is a ModelError on the others.
        may_not_suit = isinstance(error, ModelError) and self._is_mxr
        if not (self._is_loaded or may_not_suit or isinstance(error, DeviceError)):
            self._error = error  # No other GPU would do better.
        elif others := [other.name for other in self.workers] + self._unstarted:
            names = ", ".join(others)
            log.error("Dropping %s, whose work moves to %s. %s", worker.name, names, error)
        else:
            message = f"Every GPU has failed. The last was {worker.name}: {error.message}"
            self._error = DeviceError(message, error.hint)


def _absolute(image: Frame | Source) -> Frame | Source:
    if isinstance(image, Frame) or not image.location or image.location.startswith("/"):
        return image
    return Source(image.kind, image.name, f"{Path.cwd()}/{image.location}")


def _without_full_size(image: Frame | Source) -> Frame | Source:
    if isinstance(image, Frame) and image._reduced is not None:
        return replace(image, _pixels=np.empty((0, 0, 3), np.uint8))
    return image


def _result(settings: ReadingSettings, image: Frame | Source, answer: Found | Result) -> Result:
    if isinstance(answer, Result):
        answer.origin = image if isinstance(image, Source) else image._origin
        return answer
    if isinstance(image, Source):
        image = unread_frame(image, answer.size, answer.capture_time, settings)
    result = Result.of(image, answer.detections)
    result.notes = answer.notes
    return result
