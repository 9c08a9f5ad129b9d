"""Notices, progress, errors and exit statuses, the same for every command."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click
from PIL import Image as Pillow

from yolo_rocm import progress
from yolo_rocm.errors import SettingError, YoloRocmError, reason
from yolo_rocm.outputs.records import printable
from yolo_rocm.storage import writing

FAILED = 1
WRONG_USAGE = 2
INTERRUPTED = 130
_DEBUG = "yolo_rocm.debug"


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
            surprise = YoloRocmError(
                f"Unexpected {type(error).__name__}: {reason(error)}.",
                "Run again with --debug, and report the traceback.",
            )
            show_error(error if isinstance(error, YoloRocmError) else surprise)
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
def _live_progress(description: str, total_bytes: int | None) -> Iterator[progress.Tick]:
    from rich import progress as bars
    from rich.console import Console

    columns: list[bars.ProgressColumn] = [bars.TextColumn("{task.description}", markup=False)]
    if total_bytes:
        columns += [bars.BarColumn(), bars.DownloadColumn(), bars.TransferSpeedColumn()]
    columns.append(bars.TimeElapsedColumn())
    with bars.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as display:
        task = display.add_task(description, total=total_bytes)
        yield lambda done_bytes: display.update(task, completed=done_bytes)
