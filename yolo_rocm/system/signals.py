"""How a process is asked to stop, and what ended one.

Ctrl-C is not handled until this is imported, so it imports nothing slow.
"""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

INTERRUPTED = 130
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
KILLED = -signal.SIGKILL

_grace_seconds = 5.0


def cause_of_death(status: int) -> str:
    """`status` is an exit status, or minus a signal."""
    return str(signal.strsignal(-status)) if status < 0 else f"exit status {status}"


def allow_to_stop(seconds: float) -> None:
    """How long a clean exit may take, for a command that has work to drain."""
    global _grace_seconds
    _grace_seconds = seconds


def stop_when_asked() -> None:
    """Makes SIGTERM and SIGHUP act as Ctrl-C, and forces an exit if the clean one hangs.

    Python's handlers cannot run while the main thread is inside a library's long call.
    """
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, signal.default_int_handler)
    receiver, sender = os.pipe()
    os.set_blocking(sender, False)
    signal.set_wakeup_fd(sender)

    def watch() -> None:
        os.read(receiver, 1)
        time.sleep(_grace_seconds)
        os._exit(INTERRUPTED)

    threading.Thread(target=watch, daemon=True).start()


def ignore_stops() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def exit_within(seconds: int) -> None:
    """Ends the process even if Python has stopped running by then."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(seconds)


def termination_restorer() -> Callable[[], object]:
    """Call it before a library that takes SIGTERM over, and its result afterwards."""
    handler = signal.getsignal(signal.SIGTERM)
    return lambda: signal.signal(signal.SIGTERM, handler)


@contextmanager
def on_first_interrupt(action: Callable[[], object]) -> Iterator[None]:
    """In the block, the first Ctrl-C calls `action` and raises nothing."""

    def handle(*_: object) -> None:
        restore.close()
        action()

    with ExitStack() as restore:
        for number in STOP_SIGNALS:
            if signal.getsignal(number) is signal.default_int_handler:
                with suppress(ValueError):  # Only the main thread has signals.
                    restore.callback(signal.signal, number, signal.signal(number, handle))
        yield


def exit_as_interrupted() -> None:
    """For imports, where libraries swallow a KeyboardInterrupt or turn it into an ImportError."""
    with suppress(OSError):
        os.write(2, b"Interrupted.\n")
    os._exit(INTERRUPTED)
