"""Runs the cameras, the detector, the outputs and the page together."""

import logging
import queue
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from functools import partial

from yolo_rocm.errors import OutputError, YoloRocmError
from yolo_rocm.settings.regions import Region
from yolo_rocm.stages.stage import with_needs
from yolo_rocm.system.pipeline import Pipeline
from yolo_rocm.watch.camera import STARTING, WatchedCamera
from yolo_rocm.watch.config import Config
from yolo_rocm.watch.delivery import Delivery
from yolo_rocm.watch.feed import pictures, with_decoder_chosen
from yolo_rocm.watch.folder import reading_state, save_state
from yolo_rocm.watch.history import History
from yolo_rocm.watch.region_store import RegionStore
from yolo_rocm.watch.scene import LastSeen, Scene
from yolo_rocm.watch.scheduler import Scheduler
from yolo_rocm.watch.status import CameraStatus, Record

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25
_LAST_SEEN_SECONDS = 10.0


class Service:
    """Also implements `WatchState`, for the page."""

    def __init__(self, config: Config) -> None:
        self._config = replace(config, settings=with_decoder_chosen(config.settings))
        self._cameras: dict[str, WatchedCamera] = {}
        self.region_store = RegionStore(config, self._set_regions)
        self._crashes: queue.SimpleQueue[Exception] = queue.SimpleQueue()
        self._last_seen_file = config.storage.folder / "last-seen.json"
        self._saved_last_seen: dict[str, object] | None = None

    def run(self) -> None:
        """Runs until KeyboardInterrupt, a failure to start, or an unexpected error in a thread."""
        config = self._config
        with ExitStack() as stack:
            # The folder is locked before the model loads, as a compile can take minutes.
            names = [camera.name for camera in config.cameras]
            delivery = Delivery(config.storage, config.mqtt, config.webhooks, self.cameras, names)
            self._delivery = stack.enter_context(closing(delivery))
            with config.locating_model_errors():
                scheduler = Scheduler(config.settings, len(config.cameras))
                self._scheduler = stack.enter_context(closing(scheduler))
                model = scheduler.detector.model
            cameras = [
                WatchedCamera(camera, model.labels, camera.chain(scheduler.detector))
                for camera in config.cameras
            ]
            self._cameras = {camera.config.name: camera for camera in cameras}
            self._restore(delivery)
            stack.callback(self._save_last_seen)
            for camera in cameras:
                stack.callback(camera.close)
            if config.page:
                from yolo_rocm.watch.page import start_page

                stack.callback(start_page(self, config.page, config.storage.folder).close)
            delivery.start()  # Last, so that a start that fails leaves the broker as it was.
            self._pipeline = stack.enter_context(Pipeline())
            wanted = tuple(sorted({number for camera in cameras for number in camera.thresholds}))
            stages = [stage for camera in cameras for stage in camera.stages]
            scheduler.start(with_needs(config.settings.but(classes=wanted), stages), self._spawn)
            for camera in cameras:
                self._spawn(partial(self._read, camera, model.least_side))
            log.info('Events and snapshots go to "%s".', config.storage.folder)
            self._supervise(delivery)

    @property
    def history(self) -> History:
        return self._delivery.history

    def cameras(self) -> list[CameraStatus]:
        problem, delivery = self._scheduler.problem(), self._delivery
        return [
            replace(camera.status(problem), totals=delivery.totals(name))
            for name, camera in self._cameras.items()
        ]

    def picture(self, camera: str, side: int) -> bytes | None:
        one = self._cameras.get(camera)
        is_working = one and not one.status(self._scheduler.problem()).problem
        return one.picture(side) if one and is_working else None

    def recent_events(self) -> list[Record]:
        return self._delivery.recent()

    def snapshot(self, name: str) -> bytes | None:
        return self._delivery.snapshot(name)

    def outputs(self) -> dict[str, str | None]:
        return self._delivery.problems()

    def _set_regions(self, camera: str, regions: tuple[Region, ...]) -> None:
        self._cameras[camera].set_regions(regions)
        self._delivery.changed()

    def _spawn(self, work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                work()
            except Exception as error:
                self._crashes.put(error)

        self._pipeline.spawn(run)

    def _read(self, camera: WatchedCamera, input_side: int) -> None:
        settings, stopped = self._config.settings.reading, self._pipeline.stopped
        config, skipping = camera.config, camera.skipping
        for picture in pictures(config, settings, input_side, stopped, camera.fail, skipping):
            camera.note_picture()
            self._scheduler.offer(camera, picture)

    def _supervise(self, delivery: Delivery) -> None:
        """Polls each camera's problem and reports changes, as a silent camera raises nothing."""
        known: dict[str, str | None] = dict.fromkeys(self._cameras, STARTING)
        refusals: dict[str, str] = {}
        saved_at = time.monotonic()
        delivery.changed()
        while self._crashes.empty():
            time.sleep(_TICK_SECONDS)
            for device, cause in (now := self._scheduler.refusals()).items() - refusals.items():
                log.error("Working without %s. %s", device, cause)
            refusals, detector_problem = now, self._scheduler.problem()
            for name, camera in self._cameras.items():
                if (problem := camera.status(detector_problem).problem) == known[name]:
                    continue
                known[name] = problem
                delivery.changed()
                if problem is None:
                    log.info('Watching "%s" for %s.', name, ", ".join(camera.labels))
                elif problem != STARTING:
                    log.error('"%s" is unavailable. %s', name, problem)
            if time.monotonic() - saved_at > _LAST_SEEN_SECONDS:
                saved_at = time.monotonic()
                self._save_last_seen()
        raise self._crashes.get()

    def _restore(self, delivery: Delivery) -> None:
        left: dict[str, list[Record]] = {}
        for record in delivery.open_objects():
            left.setdefault(record["source"], []).append(record)
        last_seen = self._read_last_seen()
        for name, camera in self._cameras.items():
            camera.open(delivery, left.pop(name, []), last_seen)
        for name, records in left.items():  # These cameras were removed from the file.
            scene = Scene(name, {}, 0, partial(delivery.save_snapshot, name))
            scene.restore(records, last_seen)
            delivery.log(scene.close_missing())

    def _read_last_seen(self) -> dict[str, LastSeen]:
        path, hint = self._last_seen_file, "Objects that stayed may be announced again."
        try:
            if path.exists():
                with reading_state(path, hint) as fields:
                    return {key: LastSeen(**one) for key, one in dict(fields["objects"]).items()}
        except YoloRocmError as error:
            log.warning("%s", error)
        return {}

    def _save_last_seen(self) -> None:
        objects: dict[str, object] = {
            key: asdict(one)
            for camera in self._cameras.values()
            for key, one in camera.last_seen().items()
        }
        if objects != self._saved_last_seen:
            try:
                save_state(self._last_seen_file, {"objects": objects})
                self._saved_last_seen = objects
            except OutputError as error:
                log.error("%s", error, extra={"once": True})
