"""yolo-rocm detect"""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from yolo_rocm.benchmark import benchmark
from yolo_rocm.cli.options import detector_options, quiet_option
from yolo_rocm.cli.terminal import FAILED, Command, say, show_error
from yolo_rocm.detector import Detector
from yolo_rocm.errors import InputError, OutputError
from yolo_rocm.io.image_files import WRITABLE_SUFFIXES, check_image_suffix, write_image
from yolo_rocm.io.images import read_image
from yolo_rocm.io.records import json_record, printable, text_lines
from yolo_rocm.storage.files import check_writable
from yolo_rocm.types import Image
from yolo_rocm.vision.draw import draw


@click.command(cls=Command)
@click.argument("images", nargs=-1, required=True)
@detector_options
@click.option("--format", "form", type=click.Choice(["text", "jsonl"]), default="text")
@click.option("--output", metavar="PATH", help="The drawn image, or a folder for several.")
@click.option("--no-output", is_flag=True, help="Do not write output.jpg.")
@click.option("--benchmark", "timed", is_flag=True, help="Print timings before the detections.")
@quiet_option
def detect(
    images: tuple[str, ...],
    form: str,
    output: str | None,
    no_output: bool,
    timed: bool,
    quiet: bool,
    **settings: Any,
) -> None:
    """Detect objects in images."""
    if output is None and len(images) == 1 and form == "text":
        output = "output.jpg"
    targets = {} if no_output or output is None else _targets(images, Path(output))
    inputs = [Path(name) for name in (*images, settings["model"], settings["labels"]) if name]
    _check(targets.values(), inputs)
    prints_text = form == "text" and not quiet
    failed = False
    with Detector(**settings) as detector:
        for source in images:
            try:
                image = read_image(source, settings["max_pixels"])
            except InputError as error:
                failed = True
                show_error(error)
                if form == "jsonl":
                    say(json.dumps({"source": source, "error": str(error)}))
                continue
            found = detector(image)
            if timed:
                click.echo(_timing_line(detector, image), err=form != "text")
            lines = [f"{printable(source)}:"] * (len(images) > 1) + text_lines(found)
            if form == "jsonl":
                say(json.dumps(json_record(source, image.shape[:2], found)))
            elif prints_text and lines:
                say("\n".join(lines))
            if source in targets:
                write_image(targets[source], draw(image, found))
                if prints_text:
                    say(f'Written "{printable(str(targets[source]))}"')
    sys.exit(FAILED if failed else 0)


def _targets(images: tuple[str, ...], output: Path) -> dict[str, Path]:
    if len(images) == 1 and not output.is_dir():
        return {images[0]: output}
    targets = {}
    for source in images:
        target = output / Path(source).name
        is_writable = target.suffix.lower() in WRITABLE_SUFFIXES
        targets[source] = target if is_writable else target.with_name(f"{target.name}.jpg")
    if len(set(targets.values())) < len(targets):
        raise OutputError("Two inputs have the same file name.", "Run them separately.")
    return targets


def _check(targets: Iterable[Path], inputs: list[Path]) -> None:
    for target in targets:
        check_image_suffix(target)
        check_writable(target, inputs)


def _timing_line(detector: Detector, image: Image) -> str:
    stages = benchmark(detector, image, seconds=1).stages
    seconds = {name: timing.median_ms / 1000 for name, timing in stages.items()}
    return (
        f"Inference time: {seconds['inference']:.4f} s / {stages['inference'].fps:.1f} fps "
        f"(median), preprocess {seconds['preprocess']:.4f} s, "
        f"postprocess {seconds['postprocess']:.4f} s"
    )
