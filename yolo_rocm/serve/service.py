"""The served models, each a bounded queue in front of a worker that is restarted when it fails."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Thread
from typing import Any

from yolo_rocm.errors import DeviceError, InputError, SettingError, YoloRocmError
from yolo_rocm.models.model import is_mxr
from yolo_rocm.options import Options
from yolo_rocm.serve.metrics import OUTCOMES, Metrics, Recent
from yolo_rocm.serve.options import ServerOptions
from yolo_rocm.serve.worker import Answer, Ready, Request, RequestHandler
from yolo_rocm.types import Image, Size
from yolo_rocm.workers import Lane, State, Worker, WorkerPool

log = logging.getLogger(__name__)

_LANES = 2
"""One decodes its images while the other has the device."""
_STANDING_IN = "Answering from the CPU until the GPU is ready."


class UnavailableError(YoloRocmError):
    """A sound request got no detections. The same one may work later."""

    outcome = "failed"
    """Its name in the metrics."""


class NotReadyError(UnavailableError):
    outcome = "not_ready"


class OverloadedError(UnavailableError):
    outcome = "overloaded"


@dataclass(frozen=True)
class Status:
    name: str
    file: str
    state: State
    answering: bool
    note: str | None
    device: str | None
    precision: str | None
    input_size: Size | None
    max_batch: int | None
    restarts: int
    last_error: str | None
    queued: int
    requests_per_second: float
    median_ms: float | None
    worker_pid: int | None


@dataclass(frozen=True)
class _Job:
    request: Request
    future: "Future[Answer]" = field(default_factory=Future)
    arrived: float = field(default_factory=time.monotonic)


class Service:
    def __init__(
        self,
        name: str,
        path: Path,
        options: Options,
        limits: ServerOptions,
        metrics: Metrics,
        changed: Callable[[], None],
    ) -> None:
        self.name, self.path = name, path
        self._options = replace(options, model=path)
        self._limits, self._metrics, self._changed = limits, metrics, changed
        self._recent, self._restarts_counted = Recent(), 0
        self._jobs: deque[_Job] = deque()
        self._is_closing = False
        self._pool = WorkerPool(RequestHandler, _LANES, self._worker_changed, restarts=True)
        self._condition = self._pool.condition
        self._stand_by: Worker | None = None
        for outcome in OUTCOMES:
            metrics.requests.labels(name, outcome)
        metrics.restarts.labels(name)
        with self._condition:
            self.worker = self._pool.add(name, self._options)
        metrics.ready.labels(name).set_function(lambda: self._answering() is not None)
        metrics.queued.labels(name).set_function(lambda: len(self._jobs))
        self._threads = [Thread(target=self._dispatch, daemon=True) for _ in range(_LANES)]
        for thread in self._threads:
            thread.start()

    @property
    def refusal(self) -> YoloRocmError | None:
        """Why it never started. That is for the user to fix, so it is not tried again."""
        return self.worker.error if self.worker.state == "failed" else None

    def submit(self, image: bytes | Image, threshold: float | None = None) -> "Future[Answer]":
        """Never blocks. It always ends: in an Answer, an InputError or an UnavailableError."""
        job = _Job(Request(image, threshold))
        job.future.set_running_or_notify_cancel()  # A client that leaves cannot cancel it.
        with self._condition:
            obstacle: UnavailableError | None = self._not_ready()
            if self._is_closing:
                obstacle = NotReadyError("The server is stopping.")
            elif obstacle is None and len(self._jobs) >= self._limits.queue:
                obstacle = self._overloaded()
            if obstacle is None:
                self._jobs.append(job)
                self._condition.notify_all()
        if obstacle is not None:
            self._finish(job, obstacle)
        return job.future

    def status(self) -> Status:
        worker, stand_by, answering = self.worker, self._stand_by, self._answering()
        is_standing_in = answering is not None and answering is stand_by
        ready: Ready | None = (answering or worker).status
        child = answering.child if answering else None
        error = worker.error or (stand_by.error if stand_by else None)
        rate, median_ms = self._recent.rate_and_median_ms()
        return Status(
            name=self.name,
            file=self.path.name,
            state=worker.state,
            answering=answering is not None,
            note=_STANDING_IN if is_standing_in else ready.note if ready else None,
            device=ready.device if ready else None,
            precision=ready.precision if ready else None,
            input_size=ready.input_size if ready else None,
            max_batch=ready.max_batch if ready else None,
            restarts=worker.restarts,
            last_error=str(error) if error else None,
            queued=len(self._jobs),
            requests_per_second=rate,
            median_ms=median_ms,
            worker_pid=child.process.pid if child else None,
        )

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
        self._pool.close()

    def _answering(self) -> Worker | None:
        return next((one for one in (self.worker, self._stand_by) if one and one.is_ready), None)

    def _not_ready(self) -> NotReadyError | None:
        """Loading takes a moment, which is worth waiting for. A compile or a restart is not."""
        worker, loading = self.worker, (self.worker, self._stand_by)
        if self._answering() or any(one and one.state == "starting" for one in loading):
            return None
        state, error = worker.state, worker.error
        if state == "ready" and worker.child:  # It has just ended.
            state, error = "restarting", worker.child.error
        detail = str(error) if error and state != "compiling" else "Try again later."
        message = f'The model "{self.name}" is not ready ({state}).'
        return NotReadyError(message, detail)

    def _overloaded(self) -> OverloadedError:
        return OverloadedError(
            f'The model "{self.name}" is overloaded.', "Send fewer images, or use a smaller model."
        )

    def _needs_stand_by(self) -> bool:
        """Whether `auto` should start a worker on the CPU, as the GPU's will be a while."""
        worker = self.worker
        is_automatic = self._options.device == "auto" and not is_mxr(self.path)
        may_be_on_gpu = worker.status is None or worker.status.gpu is not None
        keeps_failing = worker.state == "restarting" and worker.failed_starts > 0 and may_be_on_gpu
        is_needed = is_automatic and (worker.state == "compiling" or keeps_failing)
        return is_needed and self._stand_by is None and not self._is_closing

    def _worker_changed(self, worker: Worker) -> None:
        if worker is not self.worker or worker.is_retired:
            return
        self._metrics.restarts.labels(self.name).inc(worker.restarts - self._restarts_counted)
        self._restarts_counted = worker.restarts
        if self._needs_stand_by():
            log.warning("%s: %s", self.name, _STANDING_IN)
            plain = replace(self._options, precision=None, calibrate=None, batch=None)
            self._stand_by = self._pool.add(self.name, replace(plain, device="cpu"))
        if worker.state == "ready":
            if gpu := worker.status.gpu:  # Or `auto` would take the CPU while the GPU resets.
                worker.options = replace(worker.options, device=gpu)
            if self._stand_by is not None:
                self._pool.retire(self._stand_by)
                self._stand_by = None
        self._changed()

    def _dispatch(self) -> None:
        while work := self._take():
            self._run(*work)
            del work  # An idle lane should hold no images.

    def _run(self, lane: Lane, jobs: list[_Job]) -> None:
        self._metrics.batches.labels(self.name).observe(len(jobs))
        requests = [job.request for job in jobs]
        try:
            outcomes: list[Any] = self._pool.ask(lane, requests, self._limits.deadline)
        except DeviceError as error:
            failure = UnavailableError(error.message, "It is being restarted. Try again.")
            outcomes = [failure] * len(jobs)
        for job, outcome in zip(jobs, outcomes, strict=True):
            self._finish(job, outcome)

    def _take(self) -> tuple[Lane, list[_Job]] | None:
        """Blocks until there is work. None once the service has closed and drained."""
        with self._condition:
            while self._jobs or not self._is_closing:
                worker = self._answering()
                seconds_left = self._refuse_stale_jobs(self._not_ready(), worker is not None)
                if worker and self._jobs and (lane := self._pool.take_lane([worker])):
                    count = min(len(self._jobs), worker.status.max_batch)
                    return lane, [self._jobs.popleft() for _ in range(count)]
                if self._jobs or not self._is_closing:
                    self._condition.wait(seconds_left)
        return None

    def _refuse_stale_jobs(self, obstacle: NotReadyError | None, is_ready: bool) -> float | None:
        """Returns how long the oldest of the rest may still wait."""
        while self._jobs:
            seconds_left = self._jobs[0].arrived + self._limits.deadline - time.monotonic()
            if obstacle is None and seconds_left > 0:
                return seconds_left
            loading = NotReadyError(f'The model "{self.name}" is not ready (starting).')
            late = self._overloaded() if is_ready else loading
            self._finish(self._jobs.popleft(), obstacle or late)
        return None

    def _finish(self, job: _Job, outcome: Answer | InputError | UnavailableError) -> None:
        if isinstance(outcome, Answer):
            seconds = time.monotonic() - job.arrived
            self._recent.add(seconds)
            self._metrics.seconds.labels(self.name).observe(seconds)
            self._metrics.requests.labels(self.name, "ok").inc()
            job.future.set_result(outcome)
        else:
            kind = "bad_input" if isinstance(outcome, InputError) else outcome.outcome
            self._metrics.requests.labels(self.name, kind).inc()
            job.future.set_exception(outcome)


class Services:
    def __init__(self, options: Options, server: ServerOptions) -> None:
        self.metrics = Metrics()
        self._options, self.limits = options, server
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
            options = replace(self._options, conserve_cpu=True)
            service = Service(name, path, options, self.limits, self.metrics, self._changed.set)
            self._by_name = {**self._by_name, name: service}  # Readers take no lock.
        return service

    def remove(self, service: Service) -> None:
        with self._lock:
            self._by_name = {k: v for k, v in self._by_name.items() if v is not service}
        service.close()
        self.metrics.forget(service.name)

    def __iter__(self) -> Iterator[Service]:
        return iter(self._by_name.values())

    @property
    def default(self) -> Service:
        """The first that was added."""
        return next(iter(self))

    def get(self, name: str) -> Service | None:
        return self._by_name.get(name)

    def wait_for_refusal(self, among: list[Service]) -> None:
        """Blocks for as long as all is well, and raises if one of them cannot start."""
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
