"""Reports slow steps, so that a download or a compile is never taken for a hang."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

log = logging.getLogger(__name__)

Tick = Callable[[int], None]
"""Called often, with the bytes done so far (0 for a step that has no total)."""
Display = Callable[[str, int | None], AbstractContextManager[Tick]]

HEARTBEAT_SECONDS = 10.0


@contextmanager
def log_lines(description: str, total_bytes: int | None) -> Iterator[Tick]:
    """The default display: a log line at the start, at intervals and at the end."""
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


def slow_step(description: str, total_bytes: int | None = None) -> AbstractContextManager[Tick]:
    return _display(description, total_bytes)
