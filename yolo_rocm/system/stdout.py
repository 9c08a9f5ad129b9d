"""Standard output as a descriptor, whose reader may be slow or gone."""

import os
import select
import stat
import sys
from contextlib import suppress


def reserve_stdout_for_results() -> None:
    """Some MIGraphX releases print warnings on stdout. From here on, those go to stderr."""
    if sys.stdout is None or sys.stderr is None:
        return
    results = os.dup(1)
    os.dup2(2, 1)
    # A label may not fit the locale's encoding.
    sys.stdout = os.fdopen(results, "w", encoding=sys.stdout.encoding, errors="backslashreplace")


def check_for_a_reader() -> None:
    events = select.poll()
    with suppress(OSError, ValueError):  # Not a real file.
        events.register(sys.stdout, select.POLLERR)
    if events.poll(0):
        raise BrokenPipeError


def is_blocked() -> bool:
    """Whether stdout is a full pipe, on which writing the rest would hang."""
    with suppress(OSError, ValueError):
        return not select.select([], [sys.stdout], [], 0.1)[1]
    return False


def redirected_size() -> int | None:
    """The size of the file that stdout is redirected to, if it is."""
    with suppress(OSError, ValueError):
        status = os.fstat(sys.stdout.fileno())
        return status.st_size if stat.S_ISREG(status.st_mode) else None
    return None


def abandon_stdout(whole_size: int | None = None) -> None:
    """Removes an incomplete record, and keeps Python from trying to flush the rest at exit."""
    with suppress(OSError, ValueError):
        if whole_size is not None:
            os.ftruncate(sys.stdout.fileno(), whole_size)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
