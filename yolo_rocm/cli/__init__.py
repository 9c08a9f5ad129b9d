"""The command line: the only code that prints or exits.

Ctrl-C is not handled until `run` starts, so this file imports nothing slow.
"""

import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

INTERRUPTED = 130


def run() -> None:
    with exiting_when_interrupted():
        from yolo_rocm.cli.commands import main
        from yolo_rocm.cli.terminal import run_as_process
    run_as_process(main)


@contextmanager
def exiting_when_interrupted() -> Iterator[None]:
    """For imports, where libraries swallow a KeyboardInterrupt or turn it into an ImportError."""

    def stop(*_: object) -> None:
        with suppress(OSError):
            os.write(2, b"Interrupted.\n")
        os._exit(INTERRUPTED)

    with ExitStack() as restore:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is signal.default_int_handler:
                with suppress(ValueError):  # Only the main thread has signals.
                    restore.callback(signal.signal, number, signal.signal(number, stop))
        yield


def __getattr__(name: str) -> object:
    if name != "main":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from yolo_rocm.cli.commands import main

    return main
