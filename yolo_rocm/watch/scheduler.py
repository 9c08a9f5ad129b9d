"""The queue in front of the detector, from which cameras' frames are taken in batches.

A camera's newest frame replaces the one that waits, except while it catches up after a rest.
"""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from yolo_rocm.detector import Detector
from yolo_rocm.engines.watchdog import hang_seconds
from yolo_rocm.errors import DeviceError
from yolo_rocm.inputs.pictures import Picture
from yolo_rocm.runtime.worker import Workload
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.system.workers import Lane
from yolo_rocm.watch.camera import WatchedCamera

_CATCH_UP_SECONDS = 1.5


class Scheduler:
    """A camera has one frame in detection at a time, so it gets its results in order."""

    def __init__(self, settings: DetectorSettings, camera_count: int) -> None:
        workload = Workload(hang_seconds(), camera_count, sessions=camera_count, is_video=True)
        self.detector = Detector.for_service(settings, workload)
        self._executor = self.detector.supervisor
        self._changed = self._executor.condition
        # A replaced picture keeps its place in the dictionary, so every camera gets its turn.
        self._waiting: dict[WatchedCamera, deque[Picture]] = {}
        self._busy: set[WatchedCamera] = set()
        self._stopped = threading.Event()

    def start(
        self, settings: DetectorSettings, spawn: Callable[[Callable[[], None]], None]
    ) -> None:
        for _ in range(self._executor.lane_count):
            spawn(partial(self._run_lane, settings))

    def offer(self, camera: WatchedCamera, picture: Picture) -> None:
        """Replaces the camera's picture that is waiting, unless that is part of a catch-up."""
        with self._changed:
            waiting = self._waiting.setdefault(camera, deque())
            if waiting and (waiting[-1].decoded.is_still or not waiting[-1].decoded.arrival):
                replaced = waiting.pop().decoded
                if picture.decoded.is_still and not replaced.is_still:  # It must be compared.
                    decoded = replace(picture.decoded, is_still=False, arrival=None)
                    picture = replace(picture, decoded=decoded)
            while waiting and picture.seconds - waiting[0].seconds > _CATCH_UP_SECONDS:
                waiting.popleft()
            waiting.append(picture)
            self._changed.notify_all()

    def problem(self) -> str | None:
        """None while any device works."""
        if self._executor.answering():
            return None
        workers = self._executor.workers
        causes = (f"{w.name}: {(w.child and w.child.error) or w.error}" for w in workers)
        return f"The detector is being restarted. {' '.join(causes)}"

    def refusals(self) -> dict[str, str]:
        """The devices that could never start, with the reasons. Raises if none could."""
        self._executor.check_running()
        return {one.name: str(one.error) for one in self._executor.workers if one.state == "failed"}

    def close(self) -> None:
        self._stopped.set()
        self.detector.close()

    def _run_lane(self, settings: DetectorSettings) -> None:
        while work := self._take():
            lane, taken = work
            is_busy = bool(self._waiting)
            items = [camera.prepare(picture, is_busy) for camera, picture in taken.items()]
            with suppress(DeviceError):  # The worker is restarted, and these frames are dropped.
                results, _ = self._executor.run(lane, items, settings)
                for camera, result in zip(taken, results, strict=True):
                    camera.receive(result)
            with self._changed:
                self._busy -= taken.keys()
                self._changed.notify_all()

    def _take(self) -> tuple[Lane, dict[WatchedCamera, Picture]] | None:
        """Waits for pictures and a free session, and takes up to a batch. None after `close`."""
        with self._changed:
            while not self._stopped.is_set():
                waiting = [camera for camera in self._waiting if camera not in self._busy]
                if waiting and (lane := self._executor.take_lane()):
                    # Repeats take no time, and a camera that waits for long seems to be down.
                    waiting.sort(key=lambda one: not one.can_repeat(self._waiting[one][0]))
                    self._busy.update(waiting := waiting[: lane.worker.status.plan.batch])
                    return lane, {camera: self._next_picture(camera) for camera in waiting}
                self._changed.wait()
        return None

    def _next_picture(self, camera: WatchedCamera) -> Picture:
        picture = (waiting := self._waiting.pop(camera)).popleft()
        if waiting:
            self._waiting[camera] = waiting
        return picture
