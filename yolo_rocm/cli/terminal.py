"""Notices, errors, signals and exit statuses, the same for every command."""

import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from threading import Thread
from typing import Any

import click
from PIL import Image as Pillow

from yolo_rocm import progress
from yolo_rocm.engines.watchdog import has_unfinished_calls
from yolo_rocm.errors import SettingError, YoloRocmError, expected
from yolo_rocm.outputs.records import printable
from yolo_rocm.pipeline import has_running_threads
from yolo_rocm.storage import writing

FAILED = 1
WRONG_USAGE = 2
INTERRUPTED = 130
_DEBUG = "yolo_rocm.debug"

_grace_seconds = 5.0


def say(line: str) -> None:
    """Prints a result on stdout."""
    with writing("standard output"):
        click.echo(line, file=sys.stdout)


def show_error(error: YoloRocmError) -> None:
    click.echo(f"Error: {printable(error.message)}", file=sys.stderr)
    if error.hint:
        click.echo(printable(error.hint), file=sys.stderr)


def _debug_option() -> click.Option:
    def remember(context: click.Context, _: click.Parameter, value: bool) -> None:
        context.meta[_DEBUG] = value or context.meta.get(_DEBUG)

    text = "Show the traceback of an error."
    return click.Option(["--debug"], is_flag=True, expose_value=False, callback=remember, help=text)


class Command(click.Command):
    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.params.append(_debug_option())

    def invoke(self, ctx: click.Context) -> None:
        try:
            with _process_settings(quiet=ctx.params.get("quiet", False)):
                super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(INTERRUPTED)
        except BrokenPipeError:
            # The reader has gone. Python would complain again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(FAILED)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except Exception as error:
            if ctx.meta.get(_DEBUG):
                raise
            show_error(expected(error, "Run again with --debug, and report the traceback."))
            ctx.exit(WRONG_USAGE if isinstance(error, SettingError) else FAILED)


class Group(click.Group):
    command_class = Command

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.params.append(_debug_option())


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(printable(record.getMessage()), file=sys.stderr)


@contextmanager
def _process_settings(quiet: bool) -> Iterator[None]:
    """The process-wide choices that a library must leave to the program."""
    logger, handler = logging.getLogger("yolo_rocm"), _Notices()
    with ExitStack() as restore:
        restore.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR if quiet else logging.INFO)
        restore.callback(logger.removeHandler, handler)
        logger.addHandler(handler)
        restore.callback(setattr, Pillow, "MAX_IMAGE_PIXELS", Pillow.MAX_IMAGE_PIXELS)
        Pillow.MAX_IMAGE_PIXELS = None  # --max-pixels is the limit.
        if sys.stderr.isatty() and not quiet:
            restore.enter_context(progress.displayed_by(_live_progress))
        yield


@contextmanager
def _live_progress(step: progress.Step) -> Iterator[progress.Tick]:
    from rich import progress as bars
    from rich.console import Console

    description, total_bytes, _ = step
    columns: list[bars.ProgressColumn] = [bars.TextColumn("{task.description}", markup=False)]
    if total_bytes:
        columns += [bars.BarColumn(), bars.DownloadColumn(), bars.TransferSpeedColumn()]
    columns.append(bars.TimeElapsedColumn())
    with bars.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as display:
        task = display.add_task(description, total=total_bytes)
        yield lambda done_bytes: display.update(task, completed=done_bytes)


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
        # Our files are closed by now, so do not wait for a blocked read or a hung GPU.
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

    Thread(target=watch, daemon=True).start()
