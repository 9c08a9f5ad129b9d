"""Leads from what people type out of habit, or by mistake, to our commands and flags."""

import difflib
import glob
import os
import re
import shlex
from collections.abc import Collection

import click

_OUR_NAMES = {
    "conf confidence conf-thres threshold score": "--score-threshold",
    "iou iou-thres nms": "--nms-threshold",
    "weights model m": "--model or MODEL",
    "source input image video": "SOURCES or IMAGE or IMAGES",
    "data": "ANNOTATIONS",
    "config": "CONFIG_FILE",
    "save save-dir project name out o": "--output PATH",
    "save-txt": "--format yolo --results DIR",
    "save-json json": "--json or --format jsonl",
    "save-csv": "--format csv --results FILE",
    "save-crop": "--crops DIR",
    "nosave": "--no-output",
    "exist-ok force": "--overwrite",
    "img img-size size": "--imgsz",
    "batch-size": "--batch",
    "half fp16": "--precision fp16",
    "int8": "--precision int8",
    "cpu": "--device cpu",
    "gpu": "--device rocm",
    "max-det": "--max-detections",
    "vid-stride": "--every",
    "tracker": "--track",
    "line-thickness": "--line-width",
    "hide-conf show-conf": "--hide-scores",
    "show-labels": "--hide-labels",
    "q": "--quiet",
}
"""Other tools' names, and ours. Of several, a command takes the first that it has."""
_NOT_NEEDED = {
    "fast": "It is only for detect, where it speeds up video. Leave it out.",
    "fast-decode": "That is now the default. Leave it out.",
    "quantise": "The engine now chooses what to quantise. Leave it out.",
    "show view-img": "No window is opened. Write the picture or video with `detect --output`.",
}
_OUR_COMMANDS = {
    "predict": "detect",
    "track": "detect --track",
    "val": "eval",
    "help": "--help",
    "version": "--version",
}
_NO_TRAINING = (
    "yolo-rocm does not train. Train with a tool such as Ultralytics, and give its best.pt to "
    "--model. `yolo-rocm detect --dataset` makes a data set to train on."
)
_SETTING = re.compile(r"([a-z][a-z0-9_]*)=")
_WORD = re.compile(r"[a-z][a-z_-]*")


def check_names(command: click.Command, context: click.Context, words: list[str]) -> None:
    """Refuses another tool's flag, or its `name=value`, and says what to give instead."""
    try:
        parsed, surplus, _ = command.make_parser(context).parse_args(list(words))
    except click.NoSuchOption as error:
        if advice := _advice(command, error.option_name):
            raise click.UsageError(f"{error.message} {advice}", context) from None
        raise
    for argument in (one for one in command.params if isinstance(one, click.Argument)):
        given = parsed.get(argument.name or "")
        if isinstance(given, str | tuple):
            surplus += [given] if isinstance(given, str) else given
    for word in surplus:
        setting = _SETTING.match(word)
        if setting and (advice := _advice(command, setting[1])) and not _names_files(word):
            problem = f'"{setting[0]}..." is neither a file nor an option.'
            raise click.UsageError(f"{problem} {advice}", context)


def _names_files(word: str) -> bool:
    """A folder of a partitioned data set has a name like "source=door"."""
    return os.path.lexists(word) or any(glob.iglob(word, recursive=True))  # noqa: PTH207


def _advice(command: click.Command, given: str) -> str | None:
    name = given.lstrip("-").replace("_", "-")
    own = {one.opts[0] if one.opts[0][0] == "-" else one.opts[0].upper() for one in command.params}
    for ours in (f"--{name}", *_look_up(_OUR_NAMES, name).split(" or ")):
        if ours.partition(" ")[0] in own:
            return f"Use {ours}." if ours[0] == "-" else "Give the value alone, with no name."
    if command.name == "watch" and (key := name.replace("-", "_")) in _watch_keys():
        return f'Set "{key}" in the YAML file, which docs/watch.md describes.'
    return _look_up(_NOT_NEEDED, name) or None


def _watch_keys() -> set[str]:
    try:
        from yolo_rocm.watch.schema import CameraSection, ConfigFile, PageSection
    except ImportError:  # The extra is not installed.
        return set()
    return {*ConfigFile.model_fields, *CameraSection.model_fields, *PageSection.model_fields}


def _look_up(table: dict[str, str], name: str) -> str:
    return next((value for names, value in table.items() if name in names.split()), "")


def without_a_command(words: list[str], commands: Collection[str]) -> str:
    """The error for a command line whose first word is no command."""
    if words in (["-V"], ["-v"]):
        return f'There is no option "{words[0]}". Run: yolo-rocm --version'
    first, *rest = words
    is_word = _WORD.fullmatch(first) and not os.path.lexists(first)
    if is_word and first == "train":
        return _NO_TRAINING
    close = difflib.get_close_matches(first, commands if is_word else ["--version"], 1, 0.75)
    if meant := (is_word and _OUR_COMMANDS.get(first)) or next(iter(close), None):
        return f'There is no command "{first}". Run: yolo-rocm {meant} {shlex.join(rest)}'
    if is_word:
        return f'There is no command or file "{first}". The commands are {", ".join(commands)}.'
    command = next((w for w in rest if w in commands and not os.path.lexists(w)), "detect")
    others = [word for word in words if word != command]
    return f"A command must come first. Run: yolo-rocm {command} {shlex.join(others)}"
