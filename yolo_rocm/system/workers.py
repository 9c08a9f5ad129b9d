"""A pool of long-lived child processes, which are watched and may be restarted."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol

from PIL import Image as Pillow

from yolo_rocm.errors import DeviceError, YoloRocmError, expected, reason
from yolo_rocm.system import progress
from yolo_rocm.system.child import Channel, Child, spawn_vital
from yolo_rocm.system.signals import ignore_stops

log = logging.getLogger(__name__)

State = Literal["starting", "compiling", "ready", "restarting", "failed", "stopped"]

_HEARTBEAT_SECONDS = 0.5
_START_SILENCE_SECONDS = 120.0
_LONGEST_START_SECONDS = 3600
_FIRST_DELAY_SECONDS = 0.25
_LONGEST_DELAY_SECONDS = 30
_STABLE_SECONDS = 60
"""After this long in service, the delay before a restart starts over."""


class Handler(Protocol):
    """The part that lives in the child."""

    def statuses(self) -> Iterator[object]:
        """Each becomes the worker's `status`, and the first makes it ready."""

    def answer(self, request: Any, lift_deadline: Callable[[], None], /) -> object:
        """Called on each lane's thread. An error ends the worker, as its GPU may be broken."""


@dataclass(eq=False)
class Worker:
    """The parent's record of one worker. It changes only under the pool's condition."""

    name: str
    open_handler: Callable[[], Handler]
    """Called in the child, at each start."""
    state: State = "starting"
    status: Any = None
    """The last that its handler gave, even while it restarts."""
    error: YoloRocmError | None = None
    """Why it last ended."""
    restarts: int = 0
    failed_starts: int = 0
    """Since it was last ready."""
    child: Child | None = None
    free_lanes: list[Channel] = field(default_factory=list)
    last_reply: float = 0
    is_retired: bool = False

    @property
    def is_alive(self) -> bool:
        return (child := self.child) is not None and child.error is None

    @property
    def is_ready(self) -> bool:
        return self.state == "ready" and self.is_alive


class Lane(NamedTuple):
    """The right to send one request at a time to a worker's present child."""

    worker: Worker
    child: Child
    channel: Channel


class WorkerPool:
    """`changed(worker)` is called, with `condition` held, whenever a worker's state changes.

    With `restarts`, a worker that ends is started again, unless its first start was refused.
    With `silence_seconds`, workers send heartbeats. Without, an idle worker uses no CPU.
    """

    def __init__(
        self,
        lanes: int,
        changed: Callable[[Worker], None],
        restarts: bool = False,
        silence_seconds: float | None = None,
    ) -> None:
        self.condition = threading.Condition()
        self._workers: list[Worker] = []
        self._lanes, self._changed = lanes, changed
        self._restarts, self._silence_seconds = restarts, silence_seconds
        heartbeats = silence_seconds is not None
        self._main = partial(_work, Pillow.MAX_IMAGE_PIXELS, heartbeats)
        self._first_to_warn: dict[str, Worker] = {}

    def add(self, name: str, open_handler: Callable[[], Handler]) -> Worker:
        worker = Worker(name, open_handler)
        with self.condition:
            self._workers.append(worker)
            self._spawn(worker)
        threading.Thread(target=self._supervise, args=[worker], name="worker", daemon=True).start()
        return worker

    def take_lane(self, among: Iterable[Worker]) -> Lane | None:
        """From the least busy. Call it with `condition` held, and then `ask` or `release`."""
        free = [worker for worker in among if worker.is_alive and worker.free_lanes]
        worker = max(free, key=lambda worker: len(worker.free_lanes), default=None)
        if worker is None or worker.child is None:
            return None
        return Lane(worker, worker.child, worker.free_lanes.pop())

    def ask(self, lane: Lane, request: object, seconds: float | None = None) -> Any:
        """Gives the lane back. If the worker ends first, this raises the reason."""
        worker, child, channel = lane
        try:
            channel.send(request, seconds)
            limit = seconds
            if seconds and not channel.poll(seconds):  # Time behind another lane does not count.
                limit = max(worker.last_reply + seconds - time.monotonic(), 1e-3)
            while isinstance(answer := channel.receive(limit), _NoDeadline):
                limit = seconds = seconds and _LONGEST_START_SECONDS
        except TimeoutError:
            late = DeviceError(f"The worker gave no answer in {seconds:g} s, so it was stopped.")
            error = child.stop(late)
        except OSError:
            error = child.stop()
        else:
            worker.last_reply = time.monotonic()
            self.release(lane)
            return answer
        raise DeviceError(error.message, error.hint)

    def release(self, lane: Lane) -> None:
        with self.condition:
            if lane.worker.child is lane.child:
                lane.worker.free_lanes.append(lane.channel)
            self._stop_if_retired(lane.worker)
            self.condition.notify_all()

    def retire(self, worker: Worker) -> None:
        """Stops it once it has answered the requests that it has."""
        with self.condition:
            worker.is_retired = True
            self._stop_if_retired(worker)
            self.condition.notify_all()

    def close(self) -> None:
        """Stops every worker now."""
        with self.condition:
            for worker in self._workers:
                worker.is_retired = True
            children = [worker.child for worker in self._workers if worker.child]
            self.condition.notify_all()
        for child in children:
            child.stop(YoloRocmError("The worker is being shut down."))

    def _stop_if_retired(self, worker: Worker) -> None:
        if worker.is_retired and worker.child and len(worker.free_lanes) == self._lanes:
            error = YoloRocmError("The worker was retired.")  # Reaping it must not hold the lock.
            threading.Thread(target=worker.child.stop, args=[error], daemon=True).start()

    def _spawn(self, worker: Worker) -> None:
        try:
            worker.child = Child("worker", partial(self._main, worker.open_handler), self._lanes)
            worker.free_lanes = list(worker.child.lanes)
        except OSError as error:
            worker.error = DeviceError(f"The worker cannot be started: {reason(error)}.")

    def _supervise(self, worker: Worker) -> None:
        delay: float = _FIRST_DELAY_SECONDS
        while True:
            is_refusal, ready_at = self._listen(worker) if worker.child else (False, None)
            with self.condition:
                if worker.child:
                    worker.error, worker.child = worker.child.error, None
                never_worked = worker.status is None and not worker.restarts
                if worker.is_retired:
                    break
                if not self._restarts or (is_refusal and never_worked):
                    return self._become(worker, "failed")
                if ready_at and time.monotonic() - ready_at > _STABLE_SECONDS:
                    delay = _FIRST_DELAY_SECONDS
                worker.restarts += 1
                worker.failed_starts += not ready_at
                log.error("%s: %s Restarting it in %g s.", worker.name, worker.error, delay)
                self._become(worker, "restarting")
                if self.condition.wait_for(lambda: worker.is_retired, delay):
                    break
                delay = min(2 * delay, _LONGEST_DELAY_SECONDS)
                self._spawn(worker)
        with self.condition:
            self._workers.remove(worker)
            self._become(worker, "stopped")

    def _listen(self, worker: Worker) -> tuple[bool, float | None]:
        """Until the child ends. Returns whether it refused to work, and when it became ready."""
        child, started, ready_at = worker.child, time.monotonic(), None
        assert child is not None
        # Heartbeats begin only after the imports, which may come from slow storage.
        limit = None if self._silence_seconds else _START_SILENCE_SECONDS
        try:
            while not isinstance(message := child.control.receive(limit), _Failure):
                if isinstance(message, _Status):
                    ready_at = ready_at or time.monotonic()
                is_late = not ready_at and time.monotonic() - started > _LONGEST_START_SECONDS
                if is_late and not self._silence_seconds:
                    raise TimeoutError
                limit = self._silence_seconds or (None if ready_at else _START_SILENCE_SECONDS)
                self._hear(worker, message)
        except TimeoutError:
            hung = f"was silent for {limit:g} s" if ready_at else "hung while it was starting"
            child.stop(DeviceError(f"The worker {hung}.", "Check `dmesg`."))
        except OSError:
            child.stop()
        else:
            child.stop(message.error)
            return message.is_expected, ready_at
        return False, ready_at

    def _hear(self, worker: Worker, message: object) -> None:
        with self.condition:
            match message:
                case _Notice(level, text):
                    # Every worker gives the same warnings about the model.
                    is_warning = level >= logging.WARNING
                    if not is_warning or self._first_to_warn.setdefault(text, worker) is worker:
                        log.log(level, "%s: %s", worker.name, text)
                case progress.Step(is_long=True) if worker.state in ("starting", "restarting"):
                    self._become(worker, "compiling")
                case progress.Preparation():
                    progress.note_preparation(message)
                case _Status(status):
                    worker.status, worker.failed_starts = status, 0
                    self._become(worker, "ready")

    def _become(self, worker: Worker, state: State) -> None:
        worker.state = state
        self._changed(worker)
        self.condition.notify_all()


class _Failure(NamedTuple):
    error: YoloRocmError
    is_expected: bool


class _Status(NamedTuple):
    value: object


class _NoDeadline:
    """Comes before an answer that needs a compile."""


class _Notice(NamedTuple):
    level: int
    text: str


def _work(
    pillow_pixel_limit: int | None,
    heartbeats: bool,
    open_handler: Callable[[], Handler],
    control: Channel,
    lanes: list[Channel],
) -> None:
    """The child's side. It never exits: the parent kills it, after reading any error."""
    # The parent stops us once it has drained, even if the signal went to every process.
    ignore_stops()
    Pillow.MAX_IMAGE_PIXELS = pillow_pixel_limit

    @contextmanager
    def for_ever() -> Iterator[None]:
        try:
            yield
        except Exception as error:
            ours = expected(error, kind=DeviceError)
            control.send(_Failure(ours, ours is error))
        threading.Event().wait()

    def serve(handler: Handler, lane: Channel) -> None:
        with for_ever():
            while True:
                lane.send(handler.answer(lane.receive(), lambda: lane.send(_NoDeadline())))

    if heartbeats:
        spawn_vital(partial(_send_heartbeats, control))
    with progress.displayed_by(_reporting_to(control)), for_ever():
        handler = open_handler()
        for lane in lanes:
            spawn_vital(partial(serve, handler, lane))
        for status in handler.statuses():
            control.send(_Status(status))


def _send_heartbeats(control: Channel) -> None:
    while True:
        control.send(None)
        time.sleep(_HEARTBEAT_SECONDS)


def _reporting_to(control: Channel) -> progress.Display:
    """Sends the log to the parent, and returns a display that sends it each slow step."""

    class Forwarder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            control.send(_Notice(record.levelno, record.getMessage()))

    logger = logging.getLogger("yolo_rocm")
    logger.setLevel(logging.INFO)
    logger.addHandler(Forwarder())
    progress.note_preparation = control.send

    @contextmanager
    def display(step: progress.Step) -> Iterator[progress.Tick]:
        last_sent = 0.0

        def report(done_bytes: int) -> None:
            nonlocal last_sent
            tick(done_bytes)
            if time.monotonic() - last_sent > _HEARTBEAT_SECONDS:
                last_sent = time.monotonic()
                control.send(step)

        with progress.log_lines(step) as tick:
            report(0)
            yield report

    return display
