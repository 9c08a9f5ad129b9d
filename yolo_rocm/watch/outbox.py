"""Each destination's place in the log, and the thread that sends from there."""

import logging
import math
import threading
import time
from abc import ABC, abstractmethod
from collections import deque

from yolo_rocm.errors import OutputError, YoloRocmError
from yolo_rocm.watch.event_log import EventLog, number
from yolo_rocm.watch.journal import Journal
from yolo_rocm.watch.status import Record

log = logging.getLogger(__name__)

_BATCH = 20
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 10.0
_FAR_BEHIND = 1000
_SECONDS_TO_SHOW_A_DROP = 3600


class Cursors:
    """The number of each destination's next event. Stale ones repeat events and lose none."""

    def __init__(self, events: EventLog) -> None:
        self.problem: str | None = None
        self.numbers, self._events = events.cursors(), events

    @property
    def first_awaited(self) -> float:
        return min(self.numbers.values(), default=math.inf)

    def assign(self, keys: list[str], end: int) -> None:
        """A new key starts at `end`, unless it replaces one that is the same up to its "#"."""
        gone = {key: value for key, value in self.numbers.items() if key not in keys}
        kept = {key: value for key, value in self.numbers.items() if key in keys}
        new = [key for key in keys if key not in kept]
        for key in new:
            kept[key] = min(
                (n for old, n in gone.items() if _destination(old) == _destination(key)),
                default=end,
            )
        for old, value in gone.items():
            if value < end and _destination(old) not in map(_destination, new):
                log.warning(
                    "%s was removed while %d events waited for it.", _destination(old), end - value
                )
        self.numbers = kept
        self.save()

    def save(self) -> None:
        numbers = dict(self.numbers)
        try:
            if numbers != self._events.cursors():
                self._events.save_cursors(numbers)
            self.problem = None
        except OutputError as error:
            if self.problem is None:
                log.warning("%s", error)
            self.problem = str(error)


def _destination(key: str) -> str:
    return key.partition("#")[0]


class Outbox:
    """The events that wait for one destination."""

    def __init__(self, name: str, key: str, journal: Journal, cursors: Cursors) -> None:
        self.name = name
        self._key, self._journal, self._numbers = key, journal, cursors.numbers
        self._batch: deque[Record] = deque()
        self._dropped, self._drop_cause, self._drop_time = 0, "", 0.0

    @property
    def waiting(self) -> int:
        return self._journal.next_number - self._numbers[self._key]

    def peek(self) -> list[Record]:
        """The next batch of events. Each is returned again until `done` is called for it."""
        start, end = self._numbers[self._key], self._journal.next_number
        if start < self._journal.oldest_number():
            self._batch.clear()
        if not self._batch and start < end:
            self._batch.extend(self._journal.read(start, _BATCH))
            if not self._batch:
                self._skip_to(end)
        if self._batch:
            self._skip_to(number(self._batch[0]))
        return list(self._batch)

    def done(self) -> None:
        """Marks the first event from `peek` as sent."""
        sent = number(self._batch.popleft())
        self._skip_to(sent)
        self._numbers[self._key] = sent + 1

    def note_drop(self, count: int, cause: str) -> None:
        log.warning("%s: %d events were dropped: %s.", self.name, count, cause)
        self._dropped += count
        self._drop_cause, self._drop_time = cause, time.monotonic()

    def drops(self) -> str | None:
        if self._dropped and time.monotonic() - self._drop_time < _SECONDS_TO_SHOW_A_DROP:
            return f"{self._dropped} events were dropped: {self._drop_cause}."
        return None

    def _skip_to(self, first: int) -> None:
        if (missing := first - self._numbers[self._key]) > 0:
            self.note_drop(missing, "they were no longer in the log when their turn came")
            self._numbers[self._key] = first


class Sender(ABC):
    """A thread that sends an outbox's events, and retries with exponential backoff."""

    def __init__(self, outbox: Outbox) -> None:
        self.outbox = outbox
        self._failure: str | None = None
        self._pause = _FIRST_PAUSE
        self._is_past_deadline = False
        self._awake, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name=outbox.name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._awake.set()

    def stop(self) -> None:
        self._closing.set()
        self.wake()

    def join(self, seconds: float) -> None:
        """Waits up to `seconds` for the thread. After that, it starts no further sending."""
        if self._thread.is_alive():
            self._thread.join(max(0, seconds))
        self._is_past_deadline = True

    def problem(self) -> str | None:
        waiting = self.outbox.waiting
        is_late = waiting >= (1 if self._failure else _FAR_BEHIND)
        parts = [self._failure, is_late and f"{waiting} events wait.", self.outbox.drops()]
        return " ".join(part for part in parts if part) or None

    @abstractmethod
    def _send(self) -> None:
        """Sends until it is closing and nothing waits, or raises an error that is safe to show."""

    def _note_success(self, is_steady: bool = True) -> None:
        """Until the destination is steady, the pause after a failure keeps growing."""
        if self._failure:
            log.info("%s works again.", self.outbox.name)
        self._failure = None
        if is_steady:
            self._pause = _FIRST_PAUSE

    def _note_failure(self, failure: str) -> float:
        """Returns the seconds to wait before the next try."""
        if failure != self._failure:
            log.warning("%s: %s", self.outbox.name, failure)
        self._failure, pause = failure, self._pause
        self._pause = min(2 * pause, _LONGEST_PAUSE)
        return pause

    def _run(self) -> None:
        while True:
            try:
                self.outbox.peek()  # Reports what the log's limits drop during an outage.
                self._send()
                return
            except YoloRocmError as error:
                failure = str(error)
            except Exception as error:  # Its text could hold a secret.
                failure = f"Unexpected {type(error).__name__}."
            if self._closing.wait(self._note_failure(failure)):
                return
