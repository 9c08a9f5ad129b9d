"""One watched camera: logs the events in its results, and keeps its status."""

import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from yolo_rocm.errors import InputError
from yolo_rocm.inputs.pictures import Picture
from yolo_rocm.inputs.stillness import Skipping
from yolo_rocm.settings.regions import Region
from yolo_rocm.stages.chain import Chain
from yolo_rocm.stages.motion import FollowingJudge, Motion
from yolo_rocm.stages.stage import ResultStage
from yolo_rocm.stages.view import FollowView
from yolo_rocm.types import Frame, Labels, Result, Size
from yolo_rocm.watch.config import CameraConfig
from yolo_rocm.watch.delivery import Delivery
from yolo_rocm.watch.jpegs import jpeg
from yolo_rocm.watch.scene import LastSeen, Scene
from yolo_rocm.watch.status import CameraStatus, Record

STARTING = "It is starting."
_GAP_SECONDS = 5.0
_GAP_FRAMES = 3
"""A longer gap than both of these is an outage."""


class WatchedCamera:
    def __init__(self, config: CameraConfig, labels: Labels, chain: Chain | None = None) -> None:
        self.config, self.thresholds, self._chain = config, config.thresholds(labels), chain
        self.labels = tuple(dict.fromkeys(labels.names[number] for number in self.thresholds))
        self._empty_status = CameraStatus(config.name, self.labels, (), STARTING)
        self._status = self._empty_status
        self._longest_gap = max(_GAP_SECONDS, _GAP_FRAMES / config.fps)
        self._lock = threading.Lock()
        self._failure: str | None = None
        self._offered_at = self._failed_at = 0.0
        self._is_slow = False
        self._result_at, self._worked_at = time.monotonic(), time.time()
        self._results_at: deque[float] = deque(maxlen=20)
        self._motion, self._view = Motion(config.regions), FollowView(config.regions)
        self._motion_regions = self._view.regions
        self._first_size: Size | None = None
        judge = partial(FollowingJudge, self._regions)
        self.skipping = Skipping(judge, thins=False) if config.motion else None
        self._is_closed = False

    def open(self, delivery: Delivery, left: list[Record], seen: Mapping[str, LastSeen]) -> None:
        """`left` holds the events that an earlier run left open, and `seen` where they were."""
        config, self._delivery, self._result_at = self.config, delivery, time.monotonic()
        save = partial(delivery.save_snapshot, config.name)
        self._scene = Scene(config.name, self.thresholds, self._longest_gap, save, self._chain)
        self._scene.restore(left, seen)

    @property
    def stages(self) -> list[ResultStage]:
        return [self._motion, self._view, *self._scene.stages]

    def set_regions(self, regions: tuple[Region, ...]) -> None:
        """They count from its next frame."""
        self._view.regions = regions

    def note_picture(self) -> None:
        before, self._offered_at = self._offered_at, time.monotonic()
        self._is_slow = before > self._failed_at and self._offered_at - before > self._longest_gap

    def fail(self, cause: str) -> None:
        self._failure, self._failed_at = cause, time.monotonic()

    def can_repeat(self, picture: Picture) -> bool:
        """Whether its last result also holds for this picture."""
        is_current = self._scene.latest and not (self._is_stale() or self._failure)
        return picture.decoded.is_still and bool(is_current)

    def prepare(self, picture: Picture, is_busy: bool = False) -> Frame | Result:
        if self._is_stale() or self._failure or self._motion_regions is not self._view.regions:
            self._motion_regions = self._view.regions
            self._motion = Motion(self._regions())
        source = self.config.source
        try:
            found = self._motion.stand_in(source, picture, is_busy) if self.config.motion else None
            if found is None:
                self._view.stand_in(source, picture)
        except InputError as error:  # A still picture is only now decoded.
            return Result.failed(source, error)
        return picture.to_frame(source, found)

    def receive(self, result: Result) -> None:
        if (result := self._view.apply(self._motion.apply(result))).error:
            return self.fail(str(result.error))
        frame = result.frame
        self._first_size = self._first_size or (frame.height, frame.width)
        if time.time() - (frame.wall_time or 0) > self._longest_gap:
            return  # It waited through an outage, and no longer shows the scene.
        with self._lock:
            if self._is_closed:
                return
            if self._is_stale():
                self._results_at.clear()
            records = self._delivery.log(self._scene.update(result))
            if self._scene.failure:
                return self.fail(self._scene.failure)
            before, occupancy = self._status, self._scene.occupancy()
            self._results_at.append(time.monotonic())
            seconds = self._results_at[-1] - self._results_at[0]
            self._status = replace(
                self._empty_status,
                problem=STARTING if occupancy is None else None,
                size=(frame.height, frame.width),
                frames_per_second=(len(self._results_at) - 1) / seconds if seconds > 0 else 0,
                occupancy=occupancy or {},
            )
            self._result_at = self._results_at[-1]
            if self._offered_at > self._failed_at:
                self._failure = None
            if occupancy is not None and not self._failure:
                self._worked_at = time.time()
        if records or before.occupancy != self._status.occupancy:
            self._delivery.changed()

    def status(self, detector_problem: str | None) -> CameraStatus:
        """Takes no lock, because `receive` holds it while it writes to disk."""
        status = self._status
        if problem := self._failure or detector_problem or self._silence():
            status = replace(self._empty_status, problem=problem, size=status.size)
        since = self._worked_at if status.problem else None
        return replace(status, regions=self._regions(), problem_since=since)

    def picture(self, side: int) -> bytes | None:
        latest = self._scene.latest
        with suppress(InputError):  # `image` decodes a GPU's frame again, which can fail.
            return jpeg(*latest, side) if latest else None
        return None

    def last_seen(self) -> dict[str, LastSeen]:
        with self._lock:
            return self._scene.last_seen()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._delivery.log(self._scene.interrupt())

    def _regions(self) -> tuple[Region, ...]:
        return tuple(region.tied_to(self._first_size) for region in self._view.regions)

    def _is_stale(self) -> bool:
        return time.monotonic() - self._result_at > self._longest_gap

    def _silence(self) -> str | None:
        if not self._is_stale():
            return None
        limit = f"{self._longest_gap:g} s"
        if time.monotonic() - self._offered_at > self._longest_gap / 2:
            if self._is_slow:
                return f'Its frames come over {limit} apart. If it is that slow, lower its "fps".'
            cause = "stopped sending frames" if self._offered_at else "sent no frame yet"
            return f"It has {cause}. Check the camera, its power and the network."
        return (
            f"The detector has not answered for {limit}. "
            "It hangs, is compiling, or has too many frames to look at."
        )
