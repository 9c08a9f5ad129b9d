"""Stages of worker threads: bounded, ordered and cancellable, with errors passed to the reader."""

import atexit
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

In = TypeVar("In")
Out = TypeVar("Out")

MAX_WAITING_BYTES = 256_000_000
_STOP_SECONDS = 0.3
_EXIT_SECONDS = 5.0

_running: dict[threading.Thread, "Pipeline"] = {}


class Pipeline:
    """Threads that start and stop together."""

    def __init__(self) -> None:
        self.stopped = threading.Event()
        self._conditions: list[threading.Condition] = []

    def condition(self) -> threading.Condition:
        """A condition that is also notified when the pipeline stops."""
        self._conditions.append(condition := threading.Condition())
        return condition

    def spawn(self, work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                work()
            finally:
                del _running[thread]

        # A daemon, because a thread that waits for stdin or a camera cannot be interrupted.
        thread = threading.Thread(target=run, name="yolo-rocm", daemon=True)
        _running[thread] = self
        thread.start()

    def map(
        self,
        function: Callable[[In], Out],
        items: Iterable[In],
        workers: int,
        capacity: int,
        weigh: Callable[[Out], int] = lambda _: 0,
    ) -> "Stage[Out]":
        iterator = iter(items)

        def take() -> list[In]:
            for item in iterator:
                return [item]
            return []

        return Stage(self, take, lambda batch: [function(batch[0])], workers, capacity, weigh)

    def stop(self, seconds: float = _STOP_SECONDS) -> None:
        """Threads that are still inside a long call after `seconds` end when it returns."""
        self.stopped.set()
        for condition in self._conditions:
            with condition:
                condition.notify_all()
        deadline = time.monotonic() + seconds
        for thread, owner in _running.copy().items():
            if owner is self and thread.is_alive() and thread is not threading.current_thread():
                thread.join(max(0, deadline - time.monotonic()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


@dataclass
class _Slot(Generic[Out]):
    results: deque[Out] = field(default_factory=deque)
    error: BaseException | None = None
    done: bool = False


class Stage(Generic[Out]):
    """Workers take turns to `take` a batch, work on it at once, and deliver in the order taken.

    Nothing is taken until there is room for its results, so a live source is read as late as
    possible. An error is raised to the reader after all the results that came before it.

    `weigh` gives the bytes of an item or a result. At most `most_with_pixels` workers hold a
    batch that has any, which bounds the memory of a stage with many workers.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        take: Callable[[], list[In]],
        work: Callable[[list[In]], list[Out]],
        workers: int,
        capacity: int,
        weigh: Callable[[Any], int] = lambda _: 0,
        most_with_pixels: float = math.inf,
    ) -> None:
        self._stopped = pipeline.stopped
        self._changed = pipeline.condition()
        self._turn = threading.Lock()
        self._slots: deque[_Slot[Out]] = deque()
        self._capacity = capacity
        self._weigh = weigh
        self._waiting_bytes = 0
        self._with_pixels, self._most_with_pixels = 0, most_with_pixels
        self._ended = False
        for _ in range(workers):
            pipeline.spawn(lambda: self._serve(take, work))

    def __iter__(self) -> Iterator[Out]:
        while batch := self.take():
            yield batch.pop()

    def take(
        self,
        limit: int = 1,
        belong_together: Callable[[Out, Out], bool] = lambda _, __: True,
        linger_seconds: float = 0.0,
    ) -> list[Out]:
        """The next result, and up to `limit` that follow it promptly. Empty at the end."""
        batch: list[Out] = []
        batch_bytes = 0
        with self._changed:
            while len(batch) < limit and batch_bytes < MAX_WAITING_BYTES:
                ready = self._changed.wait_for(self._can_deliver, linger_seconds if batch else None)
                if not ready or self._stopped.is_set():
                    break
                slot = self._slots[0]
                if slot.error is not None and not batch:
                    raise slot.error
                if not slot.results or (batch and not belong_together(batch[0], slot.results[0])):
                    break
                batch.append(slot.results.popleft())
                batch_bytes += (size := self._weigh(batch[-1]))
                self._waiting_bytes -= size
                if not slot.results:
                    self._slots.popleft()
                    self._changed.notify_all()
        return batch

    def _can_deliver(self) -> bool:
        return self._stopped.is_set() or bool(self._slots and self._slots[0].done)

    def _can_take(self) -> bool:
        has_room = len(self._slots) < self._capacity and self._waiting_bytes < MAX_WAITING_BYTES
        has_room &= self._with_pixels < self._most_with_pixels
        return has_room or self._ended or self._stopped.is_set()

    def _serve(self, take: Callable[[], list[In]], work: Callable[[list[In]], list[Out]]) -> None:
        while True:
            slot: _Slot[Out] = _Slot()
            has_pixels = False
            try:
                with self._turn:
                    with self._changed:
                        self._changed.wait_for(self._can_take)
                        if self._ended or self._stopped.is_set():
                            return
                        self._slots.append(slot)
                    batch = take()
                    is_bounded = self._most_with_pixels < math.inf
                    if has_pixels := is_bounded and any(map(self._weigh, batch)):
                        with self._changed:
                            self._with_pixels += 1
                if batch and not self._stopped.is_set():
                    slot.results.extend(work(batch))
                del batch
            except BaseException as error:
                slot.error = error
            with self._changed:
                slot.done = True
                self._with_pixels -= has_pixels
                self._ended |= not slot.results  # An empty slot marks the end, or an error.
                self._waiting_bytes += sum(map(self._weigh, slot.results))
                self._changed.notify_all()


def has_running_threads() -> bool:
    return bool(_running)


@atexit.register
def _stop_all() -> None:
    """Stops the threads first: native code that runs while Python exits can abort the process."""
    for pipeline in set(_running.copy().values()):
        pipeline.stop(_EXIT_SECONDS)
