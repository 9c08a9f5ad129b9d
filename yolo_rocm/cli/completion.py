"""What the shell offers for a value. click does the rest of completion."""

import glob
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from yolo_rocm.cli.help import first_sentence

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

Completer = Callable[[click.Context, click.Parameter, str], "list[CompletionItem] | list[str]"]

_DEVICES = ("auto", "rocm", "rocm:all", "torch", "vulkan", "openvino", "cpu", "ref")


def description(text: str) -> str:
    """What the shell shows beside a name. click's script for fish would cut it at a comma."""
    is_fish = os.environ.get("_YOLO_ROCM_COMPLETE") == "fish_complete"
    return re.sub(", ?", " ", first_sentence(text)) if is_fish else first_sentence(text)


def files(context: click.Context, parameter: click.Parameter, start: str) -> "list[CompletionItem]":
    return click.Path().shell_complete(context, parameter, start)


def folders(
    context: click.Context, parameter: click.Parameter, start: str
) -> "list[CompletionItem]":
    return click.Path(file_okay=False).shell_complete(context, parameter, start)


def devices(_: click.Context, __: click.Parameter, start: str) -> list[str]:
    return [name for name in _DEVICES if name.startswith(start)]


def model_names(_: click.Context, __: click.Parameter, start: str) -> list[str]:
    from yolo_rocm.models.fetch.catalogue import catalogue

    return [name for name in catalogue() if name.startswith(start)]


def models(
    context: click.Context, parameter: click.Parameter, start: str
) -> "list[CompletionItem] | list[str]":
    """bash cannot mix words with its own file names, so those are listed here beside a name."""
    if not (names := start and model_names(context, parameter, start)):
        return files(context, parameter, start)
    own = glob.glob(f"{glob.escape(start)}*")  # noqa: PTH207
    return sorted(path + "/" * os.path.isdir(path) for path in own) + names


def completer_for(metavar: str) -> Completer | None:
    """By the last word of what --help calls the value."""
    for ending, completer in (
        (("MODEL",), models),
        (("DEVICE",), devices),
        (("DIR",), folders),
        (("FILE", "PATH", "ONNX"), files),
    ):
        if metavar.endswith(ending):
            return completer
    return None
