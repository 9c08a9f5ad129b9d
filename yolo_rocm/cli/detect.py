"""yolo-rocm detect"""

import logging
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import click

from yolo_rocm.cli.detect_ray import RAY_ADDRESS, detect_on_ray
from yolo_rocm.cli.detect_run import Run
from yolo_rocm.cli.inputs import Inputs
from yolo_rocm.cli.options import (
    detector_options,
    event_options,
    output_options,
    overwrite_option,
    quiet_option,
    source_options,
)
from yolo_rocm.cli.terminal import FAILED, Command, allow_to_stop
from yolo_rocm.detector import Detector
from yolo_rocm.errors import SettingError
from yolo_rocm.options import STDOUT, Options, Style
from yolo_rocm.outputs.dataset.checks import check_dataset
from yolo_rocm.outputs.drawing_paths import check_drawings
from yolo_rocm.outputs.events import check_events
from yolo_rocm.outputs.overwrite import has_content, is_live
from yolo_rocm.outputs.paths import check_apart, first_unused
from yolo_rocm.outputs.resume import ResumeState
from yolo_rocm.outputs.sinks import check_sink, format_for
from yolo_rocm.outputs.sorting import check_sorting
from yolo_rocm.regions import parse_regions

log = logging.getLogger(__name__)

_DEFAULT_OUTPUT = "output.jpg"
_DEV_STDOUT = Path("/dev/stdout")
_ENGINE_DEFAULTS = ("fp32", "fp16", "bf16")
_BLUR_STOP_SECONDS = 30
"""To hide and write the frames of a camera that are waiting when the run is stopped."""


@click.command(cls=Command)
@click.argument("sources", nargs=-1)
@detector_options
@source_options
@output_options
@event_options
@overwrite_option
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
def detect(
    sources: tuple[str, ...],
    lists: tuple[str, ...],
    results: str | None,
    output: str | None,
    no_output: bool,
    ray: str | None,
    timed: bool,
    quiet: bool,
    **settings: Any,
) -> None:
    """Detect objects in images, videos and cameras.

    SOURCES are files, folders, globs, http(s) or rtsp URLs, webcams (0 or /dev/video0),
    or - for a list of them on stdin.
    """
    if ray and not RAY_ADDRESS.fullmatch(ray):  # A bare --ray, followed by a source.
        sources, ray = (ray, *sources), ""
    path = None if results in (None, "-", str(_DEV_STDOUT)) else Path(results or "")
    wants_results = bool(results or settings["format"])
    settings["format"] = settings["format"] or (format_for(path) if ray is None else "parquet")
    settings |= {name: STDOUT for name in ("events", "counts") if settings[name] == _DEV_STDOUT}
    regions = parse_regions(*map(settings.pop, ("lines", "zones", "ignore")))
    labels, scores = (not settings.pop(name) for name in ("hide_labels", "hide_scores"))
    settings |= {"regions": regions, "style": Style(labels, scores, settings.pop("line_width"))}
    options = Options.parse(output=Path(output) if output else None, **settings)
    options = replace(options, track=options.track or options.finds_events)
    options = replace(options, results=path) if ray is None else options
    if timed:
        options.require_one_device("--benchmark")
    inputs = Inputs(sources, lists, options)
    options = check_dataset(options, inputs.paths, inputs.arguments, wants_results, ray is not None)
    if ray is not None:
        failures = detect_on_ray(ray, inputs, results, options, timed, quiet)
    else:
        options = _with_output(options, inputs, output, no_output)
        failures = _detect_here(inputs, options, timed, quiet)
    if failures:
        sys.exit(FAILED)


def _with_output(options: Options, inputs: Inputs, output: str | None, no_output: bool) -> Options:
    if (
        not output
        and inputs.is_one_image
        and options.format == "text"
        and not (options.print0 or options.sort or options.dataset)
    ):
        output = _DEFAULT_OUTPUT
    if no_output or not output:
        return replace(options, output=None)
    names_a_folder = output.endswith("/") or os.path.isdir(output) or not Path(output).suffix
    is_folder = inputs.only_source is None or names_a_folder
    return replace(options, output=Path(output), output_is_folder=is_folder)


def _detect_here(inputs: Inputs, options: Options, timed: bool, quiet: bool) -> int:
    """Returns how many inputs failed."""
    check_sink(options, inputs.paths)
    check_events(options, inputs.paths)
    check_sorting(options, inputs.paths, inputs.arguments)
    check_apart(options)
    if inputs.is_one_image and (options.events or options.counts):
        raise SettingError(
            "One image has no events.", "Give a video, a camera or a folder of frames."
        )
    state = ResumeState.of(options)
    # `auto` may take another engine than before, whose own default would not match the rows.
    is_free = options.resume and options.device == "auto" and not options.precision
    if state and is_free and (precision := state.earlier_precision()) in _ENGINE_DEFAULTS:
        log.info("Carrying on in %s, as the earlier results were made in it.", precision)
        options = replace(options, precision=precision)
    if state and options.resume and options.calibrate and not options.quantise:
        options = replace(options, quantise=state.earlier_int8_scope())
    check_drawings(options, inputs.paths, inputs.only_source)
    inputs.check_lists()
    if any(map(is_live, filter(None, (options.results, options.events, options.counts)))):
        inputs.read_pipes()  # The same camera may be anywhere on the list.
    may_have_camera = cache(partial(inputs.may_have_camera, options))  # It fetches URLs.
    options = _keeping_earlier_results(options, may_have_camera)
    if options.events or options.counts or options.format in ("csv", "parquet"):
        options = replace(options, has_camera=may_have_camera())
    options = replace(options, quick_start=inputs.image_count is not None)
    expects_empty = options.only_matches or options.print0 or options.sort or options.dataset
    tells_of_empty = options.format == "text" and not (quiet or expects_empty)
    options = replace(options, finds_near_miss=tells_of_empty)
    options = replace(options, needs_pictures=bool(options.output or options.crops))
    if options.blur:
        allow_to_stop(_BLUR_STOP_SECONDS)
    with Detector.from_options(options) as detector:
        inputs.paths.protect(detector.model.files)
        check_sink(options, inputs.paths)
        run = Run(detector, inputs, timed, quiet)
        run.execute()
    return run.tally.failures


def _keeping_earlier_results(options: Options, may_have_camera: Callable[[], bool]) -> Options:
    """A camera's results cannot be made again, so a run with one replaces no results."""
    path = options.results
    if path is None or options.resume or not has_content(path) or not may_have_camera():
        return options
    unused = first_unused(path, os.path.lexists)
    log.warning('"%s" may hold a camera\'s results, so these go to "%s".', path, unused)
    return replace(options, results=unused)
