"""yolo-rocm compile"""

import logging
from pathlib import Path
from typing import Any

import click

from yolo_rocm.cli.options import PATH, option, overwrite_option, program_options, quiet_option
from yolo_rocm.cli.terminal import Command, say
from yolo_rocm.models.fetch.locate import locate_model, named_files
from yolo_rocm.models.load import export_mxr
from yolo_rocm.models.mxr_model import sidecar_path
from yolo_rocm.outputs.marks import Mark, attach
from yolo_rocm.outputs.overwrite import Guard
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.settings.model import TUNINGS
from yolo_rocm.system.files import check_writable, sha256
from yolo_rocm.system.text import printable

log = logging.getLogger(__name__)


@click.command("compile", cls=Command)
@click.argument("model")
@option(
    "--output", "The .mxr to write. Default: the model's name, in the working folder.", type=PATH
)
@program_options
@option(
    "--tune",
    "How long to search for fast kernels. quick does nothing up to ROCm 7.2.4.",
    type=click.Choice(TUNINGS),
    default="normal",
)
@overwrite_option
@quiet_option
def compile_model(
    model: str, output: Path | None, overwrite: bool, quiet: bool, **flags: Any
) -> None:
    """Compile MODEL to a .mxr for this GPU, with a sidecar for its labels and settings.

    `detect` does this by itself and caches the result, so this is for keeping or shipping a file.
    """
    settings = DetectorSettings.parse(**flags)
    settings.model.require_one_device("compile")
    source = locate_model(model)
    output = output or Path(f"{source.stem}.mxr")
    files, guard = (output, sidecar_path(output)), Guard.of_names([model], overwrite)
    for path in files:
        check_writable(path, named_files(model))
    guard.check(*files)
    log.info("Model: %s.", export_mxr(source, output, settings.model).description)
    for path in filter(Path.is_file, files):
        attach(path, Mark(guard.origin, sha256(path)))
    if not quiet:
        say(printable(f'Written "{output}" and "{sidecar_path(output)}"'))
