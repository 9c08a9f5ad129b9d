"""yolo-rocm compile"""

import logging
from pathlib import Path
from typing import Any

import click

from yolo_rocm.cli.options import overwrite_option, program_options, quiet_option
from yolo_rocm.cli.terminal import Command, say
from yolo_rocm.models.load import export_mxr
from yolo_rocm.models.locate import locate_model, named_files
from yolo_rocm.models.mxr_model import sidecar_path
from yolo_rocm.options import TUNINGS, Options
from yolo_rocm.outputs.marks import Mark, attach
from yolo_rocm.outputs.overwrite import Guard
from yolo_rocm.outputs.records import printable
from yolo_rocm.storage import check_writable, sha256

log = logging.getLogger(__name__)


@click.command("compile", cls=Command)
@click.argument("model")
@click.option(
    "--output",
    type=click.Path(path_type=Path),
    help="The .mxr to write. Default: the model's name, in the working folder.",
)
@program_options
@click.option(
    "--tune",
    type=click.Choice(TUNINGS),
    default="normal",
    show_default=True,
    help="How long to search for fast kernels. quick does nothing up to ROCm 7.2.4.",
)
@overwrite_option
@quiet_option
def compile_model(model: str, output: Path | None, quiet: bool, **settings: Any) -> None:
    """Compile MODEL to a .mxr for this GPU, with a sidecar for its labels and settings.

    `detect` does this by itself and caches the result, so this is for keeping or shipping a file.
    """
    options = Options.parse(**settings)
    options.require_one_device("compile")
    source = locate_model(model)
    output = output or Path(f"{source.stem}.mxr")
    files, guard = (output, sidecar_path(output)), Guard.of_names([model], options.overwrite)
    for path in files:
        check_writable(path, named_files(model))
    guard.check(*files)
    log.info("Model: %s.", export_mxr(source, output, options).description)
    for path in filter(Path.is_file, files):
        attach(path, Mark(guard.origin, sha256(path)))
    if not quiet:
        say(printable(f'Written "{output}" and "{sidecar_path(output)}"'))
