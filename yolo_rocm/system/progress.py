"""Reports slow steps, so that a download or a compile is never taken for a hang."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

log = logging.getLogger(__name__)

Tick = Callable[[int], None]
"""Called often, with the bytes done so far (0 for a step that has no total)."""
Display = Callable[["Step"], AbstractContextManager[Tick]]

HEARTBEAT_SECONDS = 10.0


class Step(NamedTuple):
    description: str
    total_bytes: int | None
    is_long: bool
    """It may take minutes, as a compile does."""


@contextmanager
def log_lines(step: Step) -> Iterator[Tick]:
    """The default display: a log line at the start, at intervals and at the end."""
    description, total_bytes, _ = step
    start = last_line = time.monotonic()

    def tick(done_bytes: int) -> None:
        nonlocal last_line
        now = time.monotonic()
        if now - last_line >= HEARTBEAT_SECONDS:
            last_line = now
            share = f", {done_bytes / total_bytes:.0%}" if total_bytes else ""
            log.info("%s: %.0f s elapsed%s", description, now - start, share)

    log.info("%s...", description)
    yield tick
    log.info("%s: done in %.1f s", description, time.monotonic() - start)


_display: Display = log_lines


@contextmanager
def displayed_by(display: Display) -> Iterator[None]:
    global _display
    previous, _display = _display, display
    try:
        yield
    finally:
        _display = previous


def slow_step(
    description: str, total_bytes: int | None = None, is_long: bool = False
) -> AbstractContextManager[Tick]:
    return _display(Step(description, total_bytes, is_long))


class Preparation(NamedTuple):
    """When a model was compiled or loaded, on the monotonic clock, which processes share."""

    start: float
    end: float


_preparations: deque[Preparation] = deque(maxlen=1000)
note_preparation: Callable[[Preparation], None] = _preparations.append
"""A worker replaces this, to tell its parent."""


@contextmanager
def preparing() -> Iterator[None]:
    start = time.monotonic()
    try:
        yield
    finally:
        note_preparation(Preparation(start, time.monotonic()))


def working_seconds(since: float) -> float:
    """The time that has passed, less that in which a model was being prepared."""
    seconds = 0.0
    for start, end in sorted(_preparations.copy()):
        seconds += max(0, start - since)
        since = max(since, end)
    return seconds + time.monotonic() - since
