"""yolo-rocm compile"""

import logging
from itertools import zip_longest
from pathlib import Path
from typing import Any

import click

from yolo_rocm.cli.completion import models
from yolo_rocm.cli.options import PATH, option, overwrite_option, program_options, quiet_option
from yolo_rocm.cli.terminal import Command, say
from yolo_rocm.cli.tuning import search_text, tune_for_option
from yolo_rocm.errors import SettingError
from yolo_rocm.models.fetch.locate import locate_model, named_files
from yolo_rocm.models.load import check_mxr_name, export_mxr
from yolo_rocm.models.mxr_model import sidecar_path
from yolo_rocm.outputs.marks import Mark, attach
from yolo_rocm.outputs.overwrite import Guard
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.settings.model import TUNINGS
from yolo_rocm.system.files import check_writable, sha256
from yolo_rocm.system.text import printable

log = logging.getLogger(__name__)

_SEARCH = "search"
_CHOICES = (*TUNINGS, _SEARCH)


class _Compile(Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Gives a bare --tune its value. click's own way would take a MODEL after it for one."""
        options = args[: args.index("--")] if "--" in args else args
        named = [
            f"--tune={_SEARCH}" if word == "--tune" and following not in _CHOICES else word
            for word, following in zip_longest(options, options[1:])
        ]
        return super().parse_args(ctx, named + args[len(options) :])


@click.command(
    "compile",
    cls=_Compile,
    examples={
        "Write best.mxr, and a file of its labels and settings beside it.": "compile best.onnx",
        "Compile for wide video.": "compile best.onnx --imgsz 384x640 --output wide.mxr",
        "Find this GPU's fastest settings, which later runs then use.": "compile best.onnx --tune",
    },
    common=("--output", "--tune", "--tune-for", "--imgsz", "--precision", "--batch"),
)
@click.argument("model", shell_complete=models)
@option(
    "--output PATH", "Write this .mxr. Default: the model's name, in the working folder.", type=PATH
)
@program_options
@option(
    "--tune [LEVEL]",
    "Search for this GPU's fastest settings. Later runs use them, and a .mxr is written only with "
    "--output. That is the level search. The levels quick, normal and exhaustive instead set how "
    "long MIGraphX looks for fast kernels in this compile. quick does nothing up to ROCm 7.2.4.",
    type=click.Choice(_CHOICES),
    default="normal",
)
@tune_for_option
@overwrite_option
@quiet_option
def compile_model(
    model: str,
    output: Path | None,
    tune: str,
    tune_for: float,
    overwrite: bool,
    quiet: bool,
    **flags: Any,
) -> None:
    """Compile MODEL to a .mxr file for this GPU, or tune it.

    A second file beside the .mxr holds its labels and settings.
    `detect` does this by itself and caches the result, so this is for keeping or shipping a file,
    or for tuning.
    """
    searches = tune == _SEARCH
    source_of_time = click.get_current_context().get_parameter_source("tune_for")
    if not searches and source_of_time is click.core.ParameterSource.COMMANDLINE:
        raise SettingError("--tune-for is only for a bare --tune.", "Add that, or drop it.")
    if searches and not (tune_for or output):
        raise SettingError("--tune-for 0 leaves nothing to do.", "Give more seconds, or --output.")
    settings = DetectorSettings.parse(**flags, tune="normal" if searches else tune)
    settings.model.require_one_device("compile")
    source = locate_model(model)
    # A .mxr in the working folder can become the default model, which would hide the winner.
    if searches and output is None:
        return _search(settings.but(model=source), tune_for, quiet)
    output = output or Path(f"{source.stem}.mxr")
    check_mxr_name(output)  # Before a long search.
    files, guard = (output, sidecar_path(output)), Guard.of_names([model], overwrite)
    for path in files:
        check_writable(path, named_files(model))
    guard.check(*files)
    if searches and tune_for:
        _search(settings.but(model=source), tune_for, quiet)
    log.info("Model: %s.", export_mxr(source, output, settings.model).description)
    for path in filter(Path.is_file, files):
        attach(path, Mark(guard.origin, sha256(path)))
    if not quiet:
        say(printable(f'Written "{output}" and "{sidecar_path(output)}"'))


def _search(settings: DetectorSettings, seconds: float, quiet: bool) -> None:
    from yolo_rocm.checks.tuning import search  # Late, so that others start sooner.

    found = search(settings, seconds)
    if not quiet:
        say(search_text(found))
