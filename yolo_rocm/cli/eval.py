"""yolo-rocm eval"""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import click

from yolo_rocm.cli.options import detector_options, fast_option, json_option, quiet_option
from yolo_rocm.cli.progress import Tally, progress_bar
from yolo_rocm.cli.terminal import FAILED, Command, say, show_error
from yolo_rocm.errors import require
from yolo_rocm.eval.report import as_text, check_can_plot, save_plot
from yolo_rocm.eval.run import (
    NMS_THRESHOLD,
    SCORE_THRESHOLD,
    Evaluation,
    Observer,
    open_for_scoring,
    read_dataset,
)
from yolo_rocm.models.locate import named_files
from yolo_rocm.options import Options
from yolo_rocm.storage import check_writable
from yolo_rocm.types import Result

log = logging.getLogger(__name__)

_ERRORS_SHOWN = 10

_THRESHOLD_HELP = {
    "score_threshold": f"Score the detections above this. Default: {SCORE_THRESHOLD}.",
    "nms_threshold": "The IoU above which the weaker of two boxes is dropped. "
    f"Default: {NMS_THRESHOLD}, or no NMS for a model that needs none.",
}


def _with_scoring_thresholds(command: click.Command) -> click.Command:
    """Neither `detect`'s defaults nor variables that were set for it may move a score."""
    for option in command.params:
        if isinstance(option, click.Option) and option.name in _THRESHOLD_HELP:
            option.help = _THRESHOLD_HELP[option.name]
            option.default = option.envvar = None
            option.show_default = option.show_envvar = False
    return command


@_with_scoring_thresholds
@click.command("eval", cls=Command, refuses_repeats=["--model"])
@click.argument("annotations", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--images",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="The folder of images. Default: found from ANNOTATIONS.",
)
@click.option("--split", metavar="NAME", help="The part of the data set to score. Default: val.")
@detector_options
@fast_option
@click.option(
    "--plot",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Draw precision and recall, as .png, .svg, .pdf or .jpg.",
)
@click.option(
    "--no-baseline", is_flag=True, help="When merging classes, skip the unmerged run to compare."
)
@json_option
@quiet_option
def evaluate(
    annotations: Path,
    images: Path | None,
    split: str | None,
    plot: Path | None,
    no_baseline: bool,
    as_json: bool,
    quiet: bool,
    **settings: Any,
) -> None:
    """Score a model on labelled images.

    ANNOTATIONS is a COCO JSON file, a YOLO data.yaml, a folder with either, or one of YOLO labels.
    """
    require("hotcoco")
    if plot is not None:
        check_can_plot(plot)
    threshold = settings.pop("score_threshold")
    with open_for_scoring(Options.parse(**settings), threshold) as detector:
        model = detector.model
        points = model.spec.keypoint_shape[0] if model.spec.keypoint_shape else None
        dataset = read_dataset(annotations, images, split, points)
        if plot is not None:
            inputs = [*dataset.files, *model.files, *(sample.path for sample in dataset.samples)]
            check_writable(plot, inputs + named_files(detector.options.model))
        evaluation = Evaluation(detector, dataset)
        for failure in dataset.failures[:_ERRORS_SHOWN]:
            show_error(failure)
        with _watching(len(dataset.samples), quiet, show_errors=True) as observe:
            report = evaluation.run(observe)
    if not no_baseline:
        with _watching(len(dataset.samples), quiet, show_errors=False) as observe:
            report = evaluation.with_baseline(report, observe)
    say(json.dumps(report.as_json(), indent=2) if as_json else as_text(report))
    if plot is not None:
        save_plot(report, plot)
        log.info('Written "%s"', plot)
    if len(report.failures) > _ERRORS_SHOWN:
        log.error("%d images failed in all. --json names each.", len(report.failures))
    if report.failures:
        sys.exit(FAILED)


@contextmanager
def _watching(total: int, quiet: bool, show_errors: bool) -> Iterator[Observer]:
    tally = Tally()
    tally.total = total

    def observe(result: Result) -> None:
        tally.add(result)
        if show_errors and result.error is not None and tally.failures <= _ERRORS_SHOWN:
            show_error(result.error)

    with progress_bar(tally) if sys.stderr.isatty() and not quiet else nullcontext():
        yield observe
