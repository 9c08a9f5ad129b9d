"""yolo-rocm detect"""

import os
import re
import sys
from pathlib import Path
from typing import Any

import click

from yolo_rocm.cli.destination import Destination, precision_to_resume_in
from yolo_rocm.cli.inputs import Inputs
from yolo_rocm.cli.options import detector_options, output_options, quiet_option, source_options
from yolo_rocm.cli.run import Run
from yolo_rocm.cli.terminal import FAILED, Command
from yolo_rocm.detector import BriefDetector, Detector, pool_of
from yolo_rocm.engines.devices import require_one_device
from yolo_rocm.errors import SettingError
from yolo_rocm.executor import Pool
from yolo_rocm.inputs.frames import ReadOptions
from yolo_rocm.inputs.sources import Shard
from yolo_rocm.models.labels import select_classes
from yolo_rocm.outputs.drawings import ArtOptions, Artwork
from yolo_rocm.outputs.sinks import check_destination, format_for
from yolo_rocm.resume.state import check_resumable
from yolo_rocm.stream import Stream
from yolo_rocm.types import Array

_DEFAULT_OUTPUT = "output.jpg"
_RAY_ADDRESS = re.compile(r"auto|local|(ray://)?(\[[0-9a-f:]+\]|[\w.-]+):[0-9]+")


@click.command(cls=Command)
@click.argument("sources", nargs=-1)
@detector_options
@source_options
@output_options
@click.option("--resume", is_flag=True, help="Carry on in --results from where a run stopped.")
@click.option("--shard", metavar="I/N", help="Take only part I of N of the inputs, from 0/N.")
@click.option(
    "--ray",
    is_flag=False,
    flag_value="",
    metavar="[ADDRESS]",
    help="Run on Ray, and write a Parquet data set. The default is RAY_ADDRESS, or a private Ray.",
)
@click.option("--benchmark", "timed", is_flag=True, help="Print timings before the detections.")
@quiet_option
def detect(sources: tuple[str, ...], timed: bool, quiet: bool, **settings: Any) -> None:
    """Detect objects in images, videos and cameras.

    SOURCES are files, folders, globs, http(s) or rtsp URLs, webcams (0 or /dev/video0),
    or - for a list of them on stdin.
    """
    if timed:
        require_one_device(settings["device"], "--benchmark")
    given = settings.pop  # What is left at the end belongs to the Detector.
    own_files = [Path(settings[name]) for name in ("model", "labels") if settings[name]]
    shard, resume, ray = given("shard"), given("resume"), given("ray")
    if ray and not _RAY_ADDRESS.fullmatch(ray):  # A bare --ray, followed by a source.
        sources, ray = (ray, *sources), ""
    inputs = Inputs(
        sources, given("lists"), own_files, None if shard is None else Shard.parse(shard)
    )
    if ray is not None:
        sys.exit(FAILED if _on_ray(ray, inputs, resume, timed, quiet, settings) else 0)
    reading = ReadOptions(
        settings["max_pixels"],
        given("every"),
        given("fast_decode"),
        given("timeout"),
        given("retry_for"),
        takes_cameras=not resume,
    )
    results = _results_path(given("results"))
    form = given("form") or format_for(results)
    output = _output(given("output"), given("no_output"), inputs.is_one_image and form == "text")
    is_folder = inputs.only_source is None or _names_a_folder(output)
    art = ArtOptions(
        Path(output) if output else None, is_folder, given("crops"), given("boxes"), reading.every
    )
    blurred, track = given("blur"), given("track")
    check_destination(form, results, inputs.mirror)
    if resume:
        check_resumable(form, results)
    if resume and results and settings["device"] == "auto" and not settings["precision"]:
        settings["precision"] = precision_to_resume_in(form, results, inputs.shard)
    art.check(inputs.only_source, inputs.mirror)
    inputs.check_lists()

    with (Detector if inputs.image_count is None else BriefDetector)(**settings) as detector:
        pool = pool_of(detector)
        inputs.mirror.protect(pool.model.files)
        check_destination(form, results, inputs.mirror)
        destination = Destination(
            form, results, resume, reading, track, art, blurred, settings["precision"]
        )
        run = Run(pool, inputs, destination, timed, quiet)
        artwork = Artwork(art, inputs.mirror, _blurred_classes(pool, blurred, art), run.announce)
        run.execute(Stream(pool, reading, track), artwork)
    if run.tally.failures:
        sys.exit(FAILED)


def _on_ray(
    address: str, inputs: Inputs, resume: bool, timed: bool, quiet: bool, settings: dict[str, Any]
) -> int:
    """Returns how many inputs failed."""
    from yolo_rocm.cli.cluster import detect_on_ray

    given = settings.pop
    results, fast_decode = given("results"), given("fast_decode")
    refused = {f"--{name}": given(name) for name in ("output", "crops", "blur", "track")}
    refused |= {"--benchmark": timed, "--every": given("every") != 1}
    refused |= {"--format other than parquet": given("form") not in (None, "parquet")}
    if flags := [flag for flag, value in refused.items() if value]:
        raise SettingError(f"--ray cannot take {' or '.join(flags)}.", "Drop one or the other.")
    if not results:
        raise SettingError("--ray needs a place for its data set.", "Add --results FOLDER.")
    for without_effect in ("timeout", "retry_for", "no_output", "boxes"):
        given(without_effect)
    return detect_on_ray(
        address,
        inputs,
        results,
        resume=resume,
        shard=inputs.shard,
        fast_decode=fast_decode,
        quiet=quiet,
        settings=settings,
    )


def _results_path(text: str | None) -> Path | None:
    return None if text in (None, "-", "/dev/stdout") else Path(text or "")


def _output(chosen: str | None, no_output: bool, has_default: bool) -> str | None:
    return None if no_output else chosen or (_DEFAULT_OUTPUT if has_default else None)


def _names_a_folder(output: str | None) -> bool:
    return bool(
        output and (output.endswith("/") or os.path.isdir(output) or not Path(output).suffix)
    )


def _blurred_classes(pool: Pool, wanted: list[str] | None, art: ArtOptions) -> Array | None:
    if wanted is None:
        return None
    if not wanted or (art.output is None and art.crops is None):
        raise SettingError("--blur has nothing to act on.", "Name classes, and add --output.")
    labels, reported = pool.model.labels, pool.options.classes
    blurred = select_classes(labels, wanted, "--blur")
    if reported and (blurred & ~select_classes(labels, reported)).any():
        raise SettingError(
            "--classes leaves out a class in --blur, which would stay visible.",
            "Add it to --classes.",
        )
    return blurred
