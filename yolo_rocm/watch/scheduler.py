"""Detects in many cameras' newest frames, in batches, on a replaceable process for each device."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from yolo_rocm.engines.devices import named_devices
from yolo_rocm.engines.watchdog import OPENING_PATIENCE, hang_seconds
from yolo_rocm.errors import DeviceError, InputError
from yolo_rocm.executor import without_full_size
from yolo_rocm.inputs.pictures import Picture
from yolo_rocm.models.locate import locate_model
from yolo_rocm.models.model import Model
from yolo_rocm.options import Options
from yolo_rocm.types import Frame, Nv12, Result, Size
from yolo_rocm.watch.camera import WatchedCamera
from yolo_rocm.watch.worker import Answers, FrameHandler, Ready
from yolo_rocm.workers import Worker, WorkerPool

_MAX_LANES = 8
_LONGEST_COMPILE_SECONDS = 3600
_Shape = tuple[Size, Size | None]
"""What decides a frame's program: the input size, and its own size if it is NV12."""


class Scheduler:
    """A camera has one frame in detection at a time, so it gets its results in order."""

    def __init__(self, options: Options, camera_count: int) -> None:
        options = replace(options, model=locate_model(options.model))
        devices, self._seconds = named_devices(options.device), hang_seconds()
        self._lanes = min(camera_count, _MAX_LANES)
        self._pool = WorkerPool(
            partial(FrameHandler, camera_count),
            self._lanes,
            lambda _: None,
            restarts=True,
            silence_seconds=OPENING_PATIENCE * self._seconds,
        )
        self._changed = self._pool.condition
        # A replaced picture keeps its place in the dictionary, so every camera gets its turn.
        self._newest: dict[WatchedCamera, Picture] = {}
        self._busy: set[WatchedCamera] = set()
        self._compiled: set[tuple[Worker, int, _Shape]] = set()
        self._stopped = threading.Event()
        self._workers = [self._pool.add(name, replace(options, device=name)) for name in devices]

    def wait_for_model(self) -> Model:
        """Raises the reason if no device can run it."""
        with self._changed:
            while not (ready := [worker for worker in self._workers if worker.is_ready]):
                if all(worker.state == "failed" for worker in self._workers):
                    raise self._workers[0].error or DeviceError("The model did not load.")
                self._changed.wait(0.5)
            model: Model = ready[0].status.model
            return model

    def start(self, options: Options, spawn: Callable[[Callable[[], None]], None]) -> None:
        for worker in self._workers:
            for number in range(self._lanes):
                spawn(partial(self._run_lane, worker, number, replace(options, model=None)))

    def offer(self, camera: WatchedCamera, picture: Picture) -> None:
        """Replaces the camera's picture that is still waiting, if there is one."""
        with self._changed:
            self._newest[camera] = picture
            self._changed.notify_all()

    def problem(self) -> str | None:
        """None while any device works."""
        if any(worker.is_ready for worker in self._workers):
            return None
        causes = (f"{w.name}: {(w.child and w.child.error) or w.error}" for w in self._workers)
        return f"The detector is being restarted. {' '.join(causes)}"

    def refusals(self) -> dict[str, str]:
        """The devices that could never start, with the reasons."""
        return {one.name: str(one.error) for one in self._workers if one.state == "failed"}

    def close(self) -> None:
        self._stopped.set()
        self._pool.close()

    def _run_lane(self, worker: Worker, number: int, options: Options) -> None:
        while taken := self._take(worker, number):
            try:
                self._detect(worker, taken, options)
            except DeviceError:
                pass  # The pool reports it and restarts the worker. These frames are dropped.
            finally:
                with self._changed:
                    self._busy -= taken.keys()
                    self._changed.notify_all()

    def _take(self, worker: Worker, number: int) -> dict[WatchedCamera, Picture]:
        """Waits for pictures and takes up to a batch. Empty after `close`."""
        with self._changed:
            while not self._stopped.is_set():
                waiting = [camera for camera in self._newest if camera not in self._busy]
                if waiting and worker.is_ready and number < (plan := worker.status.plan).sessions:
                    self._busy.update(waiting := waiting[: plan.batch])
                    return {camera: self._newest.pop(camera) for camera in waiting}
                self._changed.wait()
        return {}

    def _detect(
        self, worker: Worker, taken: dict[WatchedCamera, Picture], options: Options
    ) -> None:
        ready: Ready = worker.status
        by_shape: dict[_Shape, dict[WatchedCamera, Frame]] = {}
        for camera, picture in taken.items():
            if isinstance(item := camera.prepare(picture), Result):
                camera.receive(item)
            else:
                nv12_size = item._reduced.size if isinstance(item._reduced, Nv12) else None
                shape = ready.model.input_size(item, options), nv12_size
                by_shape.setdefault(shape, {})[camera] = item
        for shape, frames in by_shape.items():
            is_new = (key := (worker, worker.restarts, shape)) not in self._compiled
            request = list(map(without_full_size, frames.values())), options, is_new
            answers = self._ask(
                worker, request, _LONGEST_COMPILE_SECONDS if is_new else self._seconds
            )
            self._compiled.add(key)
            for (camera, frame), found in zip(frames.items(), answers, strict=True):
                if isinstance(found, InputError):
                    camera.receive(Result.failed(frame._origin, found))
                else:
                    camera.receive(Result.of(frame, found))

    def _ask(self, worker: Worker, request: object, seconds: float) -> Answers:
        with self._changed:
            lane = self._pool.take_lane([worker]) if worker.is_ready else None
        if lane is None:
            raise DeviceError("The worker has ended.")
        answers: Answers = self._pool.ask(lane, request, seconds)
        return answers
