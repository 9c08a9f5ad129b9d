"""What only the owner of the process may do: guard stdout, and make sure that it exits."""

import os
import signal
import sys
import time
from collections.abc import Callable
from threading import Thread

from yolo_rocm.cli.terminal import INTERRUPTED
from yolo_rocm.engines.watchdog import has_unfinished_calls
from yolo_rocm.pipeline import has_running_threads

_grace_seconds = 5.0


def allow_to_stop(seconds: float) -> None:
    """How long a clean exit may take, for a command that has work to drain."""
    global _grace_seconds
    _grace_seconds = seconds


def run_as_process(command: Callable[[], None]) -> None:
    _reserve_stdout_for_results()
    _stop_when_asked()
    try:
        command()
    except SystemExit as stop:
        # Every file is closed: do not wait for a read, a slow frame or a GPU that hangs.
        if has_running_threads() or has_unfinished_calls():
            os._exit(stop.code if isinstance(stop.code, int) else 1)
        raise


def _reserve_stdout_for_results() -> None:
    """Some MIGraphX releases print warnings on stdout. From here on, those go to stderr."""
    if sys.stdout is None or sys.stderr is None:
        return
    results = os.dup(1)
    os.dup2(2, 1)
    # A label may not fit the locale's encoding.
    sys.stdout = os.fdopen(results, "w", encoding=sys.stdout.encoding, errors="backslashreplace")


def _stop_when_asked() -> None:
    """Turns each way of being told to stop into a clean exit, or a forced one if that hangs.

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

    Thread(target=watch, daemon=True).start()
