"""The served models, each a bounded queue in front of a worker that is restarted when it fails."""

import logging
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from yolo_rocm.detector import Detector
from yolo_rocm.engines.session import Engine
from yolo_rocm.errors import DeviceError, InputError, SettingError, YoloRocmError
from yolo_rocm.runtime.supervisor import STAND_IN_NOTE
from yolo_rocm.runtime.worker import Ready, Workload
from yolo_rocm.serve.metrics import RECENT_SECONDS, Metrics
from yolo_rocm.serve.preview import after_second_models, as_requested, with_pixels
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.settings.server import ServerSettings
from yolo_rocm.system.workers import Lane, Worker
from yolo_rocm.types import Image, Result, Source

log = logging.getLogger(__name__)

_LANES = 2
"""Batches in flight per worker, so that one is decoded while the other runs."""
_GPU_BATCH = 4
_RECENT_REQUESTS = 4096


class UnavailableError(YoloRocmError):
    """A valid request could not be answered. It may work later."""

    outcome = "failed"
    """Its name in the metrics."""


class _NotReadyError(UnavailableError):
    outcome = "not_ready"


class _OverloadedError(UnavailableError):
    outcome = "overloaded"


@dataclass(frozen=True)
class Answer:
    result: Result
    inference_ms: float
    engine: Engine
    """What answered, which is the CPU while a GPU's program compiles."""


@dataclass(frozen=True)
class _Job:
    image: bytes | Image
    """An encoded file, or BGR pixels."""
    threshold: float
    wants_preview: bool
    future: "Future[Answer]" = field(default_factory=Future)
    arrived: float = field(default_factory=time.monotonic)


class Service:
    def __init__(
        self,
        name: str,
        path: Path,
        settings: DetectorSettings,
        server: ServerSettings,
        metrics: Metrics,
        changed: Callable[[], None],
    ) -> None:
        self.name, self.path = name, path
        # A program's batch is fixed, so single requests get a program of their own.
        self._settings, batch = settings.but(model=path, batch=None), settings.model.batch
        self._server, self._metrics, self._changed = server, metrics, changed
        self._restarts_counted = 0
        self._recent: deque[tuple[float, float]] = deque(maxlen=_RECENT_REQUESTS)
        """When each of the latest answers was given, and how many seconds it took."""
        self._jobs: deque[_Job] = deque()
        self._is_closing = False
        metrics.add_model(name)
        workload = Workload(
            server.deadline, _GPU_BATCH, batch, spare_lanes=_LANES - 1, may_idle=True, name=name
        )
        self.detector = Detector.for_service(self._settings, workload, self._note)
        self._executor = self.detector.supervisor
        self._condition, (self.worker,) = self._executor.condition, self._executor.workers
        metrics.ready.labels(name).set_function(lambda: self.answering() is not None)
        metrics.queued.labels(name).set_function(lambda: len(self._jobs))
        self._threads = [
            threading.Thread(target=self._dispatch, daemon=True) for _ in range(_LANES)
        ]
        for thread in self._threads:
            thread.start()

    @property
    def refusal(self) -> YoloRocmError | None:
        """Why the first start failed. The user has to fix that, so it is not retried."""
        return self.worker.error if self.worker.state == "failed" else None

    def submit(
        self, image: bytes | Image, threshold: float | None = None, wants_preview: bool = False
    ) -> "Future[Answer]":
        """Never blocks. It always ends: in an Answer, an InputError or an UnavailableError."""
        default = self._settings.detection.score_threshold
        job = _Job(image, default if threshold is None else threshold, wants_preview)
        job.future.set_running_or_notify_cancel()  # A client that leaves cannot cancel it.
        with self._condition:
            error: UnavailableError | None = self._not_ready()
            if self._is_closing:
                error = _NotReadyError("The server is stopping.")
            elif error is None and len(self._jobs) >= self._server.queue:
                error = self._overloaded()
            if error is None:
                self._jobs.append(job)
                self._condition.notify_all()
        if error is not None:
            self._finish(job, error)
        return job.future

    def answering(self) -> Worker | None:
        return next(iter(self._executor.answering()), None) if self._has_second_models else None

    @property
    def _has_second_models(self) -> bool:
        """Whether all that --then names can answer."""
        chain, models = self.detector.chain, self.detector.second_models
        return not self._settings.model.then or bool(chain and all(m.is_ready for m in models))

    def status(self) -> dict[str, object]:
        """Its entry in /healthz."""
        worker, stand_in, answering = self.worker, self._executor.stand_in, self.answering()
        ready: Ready | None = (answering or worker).status
        note = STAND_IN_NOTE if answering and answering is stand_in else ready and ready.note
        note = note if self._has_second_models else "Its second models are not ready."
        child = answering.child if answering else None
        error = worker.error or (stand_in.error if stand_in else None)
        rate, median_ms = self._rate_and_median_ms()
        return {
            "name": self.name,
            "file": self.path.name,
            "state": worker.state,
            "answering": answering is not None,
            "note": note or None,
            "device": ready.model.engine.description if ready else None,
            "precision": ready.model.spec.precision if ready else None,
            "input_size": ready.model.spec.size if ready else None,
            "max_batch": ready.plan.batch if ready else None,
            "restarts": worker.restarts,
            "last_error": str(error) if error else None,
            "queued": len(self._jobs),
            "max_queued": self._server.queue,
            "score_threshold": self._settings.detection.score_threshold,
            # Second models would run on every weak detection, and add detections of their own.
            "filterable": not self._settings.model.then,
            "requests_per_second": rate,
            "median_ms": median_ms,
            "worker_pid": child.process.pid if child else None,
        }

    def close(self) -> None:
        """Answers what is queued, and then stops the worker."""
        with self._condition:
            self._is_closing = True
            self._condition.notify_all()
        for thread in self._threads:
            thread.join()
        self.abandon()

    def abandon(self) -> None:
        """Stops the worker now."""
        self.detector.close()

    def _rate_and_median_ms(self) -> tuple[float, float | None]:
        answers, now = self._recent.copy(), time.monotonic()  # Other threads append to it.
        recent = [pair for pair in answers if now - pair[0] < RECENT_SECONDS]
        if not recent:
            return 0, None
        span = now - recent[0][0] if len(recent) == _RECENT_REQUESTS else RECENT_SECONDS
        return len(recent) / span, 1000 * statistics.median(seconds for _, seconds in recent)

    def _not_ready(self) -> _NotReadyError | None:
        """None if requests may be queued: they wait for a load, but not a compile or restart."""
        worker, loading = self.worker, (self.worker, self._executor.stand_in)
        if not self._has_second_models:
            message = f'The second models of "{self.name}" are not ready.'
            return _NotReadyError(message, "Try again later.")
        if self.answering() or any(one and one.state == "starting" for one in loading):
            return None
        state, error = worker.state, worker.error
        if state == "ready" and worker.child:  # It has just ended.
            state, error = "restarting", worker.child.error
        detail = str(error) if error and state != "compiling" else "Try again later."
        return _NotReadyError(f'The model "{self.name}" is not ready ({state}).', detail)

    def _overloaded(self) -> _OverloadedError:
        return _OverloadedError(
            f'The model "{self.name}" is overloaded.', "Send fewer images, or use a smaller model."
        )

    def _note(self, worker: Worker) -> None:
        self._metrics.restarts.labels(self.name).inc(worker.restarts - self._restarts_counted)
        self._restarts_counted = worker.restarts
        self._changed()

    def _dispatch(self) -> None:
        while work := self._take():
            self._run(*work)
            del work  # An idle lane should hold no images.

    def _run(self, lane: Lane, jobs: list[_Job]) -> None:
        self._metrics.batches.labels(self.name).observe(len(jobs))
        sources = [Source("image", "", content=job.image) for job in jobs]
        # Weaker boxes never suppress stronger ones, so each request can be filtered later.
        settings = self.detector.settings.but(score_threshold=min(job.threshold for job in jobs))
        requests, chain = [(job.threshold, job.wants_preview) for job in jobs], self.detector.chain
        finish = partial(with_pixels if chain else as_requested, requests)
        engine = lane.worker.status.model.engine
        try:
            results, seconds = self._executor.run(lane, sources, settings, finish=finish)
            results = after_second_models(chain, requests, results) if chain else results
        except DeviceError as error:
            for job in jobs:
                self._finish(
                    job, UnavailableError(error.message, "It is being restarted. Try again.")
                )
            return
        for job, result in zip(jobs, results, strict=True):
            self._finish(job, result.error or Answer(result, 1000 * seconds, engine))

    def _take(self) -> tuple[Lane, list[_Job]] | None:
        """Blocks until there is work. None once the service has closed and drained."""
        with self._condition:
            while self._jobs or not self._is_closing:
                worker = self.answering()
                seconds_left = self._refuse_stale_jobs(self._not_ready(), worker is not None)
                if self._jobs and (lane := self._executor.take_lane()):
                    count = min(len(self._jobs), lane.worker.status.plan.batch)
                    return lane, [self._jobs.popleft() for _ in range(count)]
                if self._jobs or not self._is_closing:
                    self._condition.wait(seconds_left)
        return None

    def _refuse_stale_jobs(self, error: _NotReadyError | None, is_ready: bool) -> float | None:
        """Fails the late jobs, or all with an `error`. Returns how long the next may wait."""
        while self._jobs:
            seconds_left = self._jobs[0].arrived + self._server.deadline - time.monotonic()
            if error is None and seconds_left > 0:
                return seconds_left
            loading = _NotReadyError(f'The model "{self.name}" is not ready (starting).')
            late = self._overloaded() if is_ready else loading
            self._finish(self._jobs.popleft(), error or late)
        return None

    def _finish(self, job: _Job, outcome: Answer | InputError | UnavailableError) -> None:
        if isinstance(outcome, Answer):
            seconds = time.monotonic() - job.arrived
            self._recent.append((time.monotonic(), seconds))
            self._metrics.seconds.labels(self.name).observe(seconds)
            self._metrics.count_outcome(self.name, "ok")
            job.future.set_result(outcome)
        else:
            kind = "bad_input" if isinstance(outcome, InputError) else outcome.outcome
            self._metrics.count_outcome(self.name, kind)
            job.future.set_exception(outcome)


class Services:
    def __init__(self, settings: DetectorSettings, server: ServerSettings) -> None:
        self.metrics = Metrics()
        self._settings, self._server = settings.but(conserve_cpu=True), server
        self._by_name: dict[str, Service] = {}
        self._lock, self._changed = threading.Lock(), threading.Event()

    def add(self, name: str, path: Path) -> Service:
        with self._lock:
            if name == "list":  # /v1/vision/custom/list is taken.
                raise SettingError('No model can be called "list".', "Use --model NAME=FILE.")
            if name in self._by_name:
                raise SettingError(
                    f'Two models are called "{name}".', "Name them: --model NAME=FILE."
                )
            settings = self._settings.but(then=()) if self._by_name else self._settings
            service = Service(name, path, settings, self._server, self.metrics, self._changed.set)
            self._by_name = {**self._by_name, name: service}  # Readers take no lock.
        return service

    def remove(self, service: Service) -> None:
        with self._lock:
            self._by_name = {k: v for k, v in self._by_name.items() if v is not service}
        service.close()
        self.metrics.remove_model(service.name)

    def __iter__(self) -> Iterator[Service]:
        return iter(self._by_name.values())

    @property
    def default(self) -> Service:
        """The first that was added."""
        return next(iter(self))

    def get(self, name: str) -> Service | None:
        return self._by_name.get(name)

    def wait_for_refusal(self, among: list[Service]) -> None:
        """Blocks until one of them fails to start, and raises its error."""
        while self._changed.wait():
            self._changed.clear()
            for service in among:
                if service.refusal is not None:
                    raise service.refusal

    def close(self) -> None:
        try:
            for service in self:
                service.close()
        finally:  # Another Ctrl-C cuts the draining short.
            for service in self:
                service.abandon()
