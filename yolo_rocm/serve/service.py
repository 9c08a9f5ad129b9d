"""One served model: a bounded queue in front of a supervised worker."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from yolo_rocm.errors import InputError
from yolo_rocm.models.load import is_mxr
from yolo_rocm.serve.child import LANES, Child
from yolo_rocm.serve.failures import NotReadyError, OverloadedError, UnavailableError
from yolo_rocm.serve.messages import Answer, Request
from yolo_rocm.serve.metrics import OUTCOMES, Metrics, Recent
from yolo_rocm.serve.options import Limits
from yolo_rocm.serve.supervisor import State, Supervisor
from yolo_rocm.types import Image, Size

log = logging.getLogger(__name__)

_STANDING_IN = "Answering from the CPU until the GPU is ready."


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
        settings: Mapping[str, Any],
        limits: Limits,
        metrics: Metrics,
        changed: Callable[[], None],
    ) -> None:
        """`settings` are `Detector`'s arguments."""
        self.name, self.path = name, path
        self._settings = {**settings, "model": path, "conserve_cpu": True}
        self._limits, self._metrics, self._changed = limits, metrics, changed
        self._recent, self._restarts_counted = Recent(), 0
        self._jobs: deque[_Job] = deque()
        self._condition = threading.Condition()
        self._is_closing = False
        self._in_use: dict[int, Child] = {}
        self.worker = Supervisor(name, self._settings, self._worker_changed)
        self._stand_by: Supervisor | None = None
        self._lanes = [
            threading.Thread(target=self._dispatch, args=[lane], name="lane", daemon=True)
            for lane in range(LANES)
        ]
        for outcome in OUTCOMES:
            metrics.requests.labels(name, outcome)
        metrics.restarts.labels(name)
        metrics.ready.labels(name).set_function(lambda: self._child() is not None)
        metrics.queued.labels(name).set_function(lambda: len(self._jobs))
        self.worker.start()
        for lane in self._lanes:
            lane.start()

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
                self._condition.notify()
        if obstacle is not None:
            self._finish(job, obstacle)
        return job.future

    def status(self) -> Status:
        worker, stand_by, child = self.worker, self._stand_by, self._child()
        is_standing_in = bool(stand_by and child and child is stand_by.child)
        ready = stand_by.ready if stand_by and is_standing_in else worker.ready
        rate, median_ms = self._recent.rate_and_median_ms()
        return Status(
            name=self.name,
            file=self.path.name,
            state=worker.state,
            answering=child is not None,
            note=_STANDING_IN if is_standing_in else ready.note if ready else None,
            device=ready.device if ready else None,
            precision=ready.precision if ready else None,
            input_size=ready.input_size if ready else None,
            max_batch=ready.max_batch if ready else None,
            restarts=worker.restarts,
            last_error=worker.last_error or (stand_by.last_error if stand_by else None),
            queued=len(self._jobs),
            requests_per_second=rate,
            median_ms=median_ms,
            worker_pid=child.pid if child else None,
        )

    def close(self) -> None:
        """Answers what is queued, and then stops the worker."""
        with self._condition:
            self._is_closing = True
            self._condition.notify_all()
        for lane in self._lanes:
            lane.join()
        self.abandon()

    def abandon(self) -> None:
        """Stops the worker now."""
        self.worker.stop()
        if stand_by := self._stand_by:
            stand_by.stop()

    def _child(self) -> Child | None:
        children = (one.child for one in (self.worker, self._stand_by) if one)
        return next((child for child in children if child and not child.cause_of_end), None)

    def _not_ready(self) -> NotReadyError | None:
        """Loading takes a moment, which is worth waiting for. A compile or a restart is not."""
        worker, loading = self.worker, (self.worker, self._stand_by)
        if self._child() or any(one and one.state == "starting" for one in loading):
            return None
        if self._needs_stand_by():
            return None
        state, detail = worker.state, worker.last_error
        if just_ended := worker.child:  # The supervisor has yet to hear of it.
            state, detail = "restarting", just_ended.cause_of_end
        message = f'The model "{self.name}" is not ready ({state}).'
        return NotReadyError(message, (state != "compiling" and detail) or "Try again later.")

    def _overloaded(self) -> OverloadedError:
        return OverloadedError(
            f'The model "{self.name}" is overloaded.', "Send fewer images, or use a smaller model."
        )

    def _needs_stand_by(self) -> bool:
        """Whether `auto` should start a worker on the CPU, as the GPU's will be a while."""
        worker = self.worker
        is_automatic = self._settings.get("device", "auto") == "auto" and not is_mxr(self.path)
        may_be_on_gpu = worker.ready is None or worker.ready.gpu is not None
        keeps_failing = worker.state == "restarting" and worker.failed_starts > 0 and may_be_on_gpu
        is_needed = is_automatic and (worker.state == "compiling" or keeps_failing)
        return is_needed and self._stand_by is None and not self._is_closing

    def _worker_changed(self) -> None:
        worker = self.worker
        self._metrics.restarts.labels(self.name).inc(worker.restarts - self._restarts_counted)
        self._restarts_counted = worker.restarts
        if self._needs_stand_by():
            log.warning("%s: %s", self.name, _STANDING_IN)
            on_cpu = {"device": "cpu", "precision": None, "calibrate": None, "batch": None}
            self._stand_by = Supervisor(self.name, self._settings | on_cpu, self._wake)
            self._stand_by.start()
        self._wake()
        self._changed()
        if worker.state == "ready" and self._stand_by is not None:
            self._retire(self._stand_by)

    def _retire(self, stand_by: Supervisor) -> None:
        with self._condition:
            self._stand_by = None
            self._condition.wait_for(lambda: stand_by.child not in self._in_use.values())
        stand_by.stop()

    def _wake(self) -> None:
        with self._condition:
            self._condition.notify_all()

    def _dispatch(self, lane: int) -> None:
        while work := self._take(lane):
            self._run(lane, *work)
            del work  # An idle lane should hold no images.

    def _run(self, lane: int, child: Child, jobs: list[_Job]) -> None:
        self._metrics.batches.labels(self.name).observe(len(jobs))
        requests = [job.request for job in jobs]
        try:
            outcomes: list[Any] = child.ask(lane, requests, self._limits.deadline_seconds)
        except UnavailableError as error:
            outcomes = [error.with_traceback(None)] * len(jobs)
        for job, outcome in zip(jobs, outcomes, strict=True):
            self._finish(job, outcome)

    def _take(self, lane: int) -> tuple[Child, list[_Job]] | None:
        """Blocks until there is work. None once the service has closed and drained."""
        with self._condition:
            if self._in_use.pop(lane, None) is not self.worker.child:
                self._condition.notify_all()
            while self._jobs or not self._is_closing:
                child, obstacle = self._child(), self._not_ready()
                seconds_left = self._refuse_stale_jobs(obstacle, child is not None)
                if child is not None and self._jobs:
                    self._in_use[lane] = child
                    count = min(len(self._jobs), child.max_batch)
                    return child, [self._jobs.popleft() for _ in range(count)]
                if self._jobs or not self._is_closing:
                    self._condition.wait(seconds_left)
        return None

    def _refuse_stale_jobs(self, obstacle: NotReadyError | None, is_ready: bool) -> float | None:
        """Returns how long the oldest of the rest may still wait."""
        while self._jobs:
            seconds_left = self._jobs[0].arrived + self._limits.deadline_seconds - time.monotonic()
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
