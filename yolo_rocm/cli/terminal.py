"""Notices, errors and exit statuses, the same for every command."""

import copy
import logging
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import click
from PIL import Image as Pillow

from yolo_rocm.cli.completion import description
from yolo_rocm.cli.help import WithHelp, first_sentence
from yolo_rocm.cli.hints import check_names
from yolo_rocm.engines.watchdog import has_unfinished_calls
from yolo_rocm.errors import SettingError, YoloRocmError, expected
from yolo_rocm.inputs.credentials import redact, untagged
from yolo_rocm.system import progress
from yolo_rocm.system.files import writing
from yolo_rocm.system.pipeline import has_running_threads
from yolo_rocm.system.signals import INTERRUPTED, stop_when_asked
from yolo_rocm.system.stdout import abandon_stdout, reserve_stdout_for_results
from yolo_rocm.system.text import printable

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

log = logging.getLogger(__name__)

FAILED = 1
WRONG_USAGE = 2
_ARGUMENTS = "yolo_rocm.arguments"
_DEBUG = "yolo_rocm.debug"
_REPEATS = "yolo_rocm.repeats"
_URL = re.compile(r"""[A-Za-z][A-Za-z0-9+.-]+://\S*[^\s"'.,:)>\]]""")
_SECRET_FLAGS = ("--api-key",)


def say(line: str) -> None:
    """Prints a result on stdout."""
    with writing("standard output"):
        click.echo(line, file=sys.stdout)


def show_error(error: YoloRocmError) -> None:
    context = click.get_current_context(silent=True)
    arguments = context.meta.get(_ARGUMENTS, []) if context else []
    for line in filter(None, (f"Error: {error.message}", error.hint)):
        click.echo(printable(_without_secrets(line, arguments)), file=sys.stderr)


def shown_arguments(arguments: list[str]) -> list[str]:
    """With no password or key, so that an error can quote them all."""
    shown = []
    for previous, argument in pairwise(["", *arguments]):
        flag, equals, _ = argument.partition("=")
        if previous in _SECRET_FLAGS:
            shown.append("KEY")
        elif equals and flag in _SECRET_FLAGS:
            shown.append(f"{flag}=KEY")
        else:
            shown.append(printable(_without_secrets(argument, [argument])))
    return shown


def _without_secrets(text: str, arguments: list[str]) -> str:
    """An error may quote a URL that was given in the place of a file, a number or a command."""
    for argument in sorted(arguments, key=len, reverse=True):  # One may be the start of another.
        given = argument.partition("=")[2] if argument.startswith("--") else argument
        for form in (str, PurePath):
            if (quoted := str(form(given))) in text:
                text = text.replace(quoted, str(form(redact(given))))
    return text


def _without_urls(text: str) -> str:
    """Another library's error may quote a URL from a list, a config file or a redirect."""
    return _URL.sub(lambda url: url[0] if untagged(url[0]) != url[0] else redact(url[0]), text)


def _debug_option() -> click.Option:
    def remember(context: click.Context, _: click.Parameter, value: bool) -> None:
        context.meta[_DEBUG] = value or context.meta.get(_DEBUG)

    text = "Show the traceback of an error."
    return click.Option(["--debug"], is_flag=True, expose_value=False, callback=remember, help=text)


class Command(WithHelp):
    """An option for one value that is repeated takes the last, with a warning."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.params.append(_debug_option())

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:  # The shell is completing an unfinished line.
            return super().parse_args(ctx, args)
        given = list(args)
        check_names(self, ctx, given)
        rest = super().parse_args(ctx, args)
        ctx.meta[_REPEATS] = _repeated_options(self, ctx, given)
        return rest

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        items = super().shell_complete(ctx, incomplete)
        for item in items:
            item.help = description(item.help or "")
        return items

    def _report_repeats(self, repeats: dict[click.Option, list[str]]) -> None:
        for option, values in repeats.items():
            flag = option.opts[0]
            problem = f"{flag} was given {len(values)} times"
            shown = "" if flag in _SECRET_FLAGS else f': "{redact(values[-1])}"'
            log.warning("%s, and only the last is used%s.", problem, shown)

    def invoke(self, ctx: click.Context) -> None:
        try:
            with _process_settings(quiet=ctx.params.get("quiet", False)):
                self._report_repeats(ctx.meta.get(_REPEATS, {}))
                super().invoke(ctx)
        except BrokenPipeError:
            abandon_stdout()
            ctx.exit(FAILED)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except Exception as error:
            if ctx.meta.get(_DEBUG):
                raise
            shown = expected(error, "Run again with --debug, and report the traceback.")
            if shown is not error:
                shown.message = _without_urls(shown.message)
            show_error(shown)
            ctx.exit(WRONG_USAGE if isinstance(error, SettingError) else FAILED)


def _repeated_options(
    command: click.Command, context: click.Context, arguments: list[str]
) -> dict[click.Option, list[str]]:
    """The options that take one value and got different ones.

    click keeps only the last, so this parses again with copies that keep them all.
    """
    parameters = [copy.copy(parameter) for parameter in command.params]
    options = [p for p in parameters if isinstance(p, click.Option)]
    single = [option for option in options if not (option.multiple or option.is_flag)]
    for option in single:
        option.multiple = True
    parser = click.Command(command.name, params=parameters).make_parser(context)
    parsed = parser.parse_args(arguments)[0]
    given = {
        # A bare --ray has a marker in the place of its value.
        option: [text if isinstance(text, str) else "" for text in parsed.get(option.name, ())]
        for option in single
    }
    return {option: values for option, values in given.items() if len(set(values)) > 1}


class Group(WithHelp, click.Group):
    command_class = Command

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.params.append(_debug_option())

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta.setdefault(_ARGUMENTS, [text for text in args if redact(text) != text])
        return super().parse_args(ctx, args)

    def summaries(self, ctx: click.Context) -> dict[str, str]:
        return {name: first_sentence(command.help or "") for name, command in self.commands.items()}

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        """From the summaries, as click would import every command."""
        from click.shell_completion import CompletionItem

        names = [
            CompletionItem(name, help=description(summary))
            for name, summary in self.summaries(ctx).items()
            if name.startswith(incomplete)
        ]
        return names + click.Command.shell_complete(self, ctx, incomplete)

    def invoke(self, ctx: click.Context) -> None:
        """Covers a command's parsing as well as its work."""
        try:
            super().invoke(ctx)
        except click.UsageError as error:
            message = error.format_message()
            if (shown := _without_secrets(message, ctx.meta[_ARGUMENTS])) != message:
                raise click.UsageError(shown, error.ctx) from None
            raise
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(INTERRUPTED)


class _Notices(logging.Handler):
    """Shows a record with `extra={"once": True}` once, though a command may load a model twice."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if text not in self._shown:
            with suppress(OSError):  # A full disk under the log must not stop the work.
                click.echo(printable(text), file=sys.stderr)
        if getattr(record, "once", False):
            self._shown.add(text)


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


def run_as_process(command: Callable[[], None]) -> None:
    reserve_stdout_for_results()
    stop_when_asked()
    try:
        command()
    except SystemExit as stop:
        # Our files are closed by now, so do not wait for a blocked read or a hung GPU.
        if has_running_threads() or has_unfinished_calls():
            os._exit(stop.code if isinstance(stop.code, int) else 1)
        raise
    except Exception:  # With --debug.
        sys.exit(_without_urls(_without_secrets(traceback.format_exc().rstrip(), sys.argv)))
