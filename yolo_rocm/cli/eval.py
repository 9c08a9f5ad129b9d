"""yolo-rocm eval"""

import json
import logging
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import click

from yolo_rocm.cli.help import Section
from yolo_rocm.cli.options import (
    NMS_HELP,
    PATH,
    FloatRange,
    full_decode_option,
    json_option,
    option,
    overwrite_option,
    quiet_option,
    shared_model_options,
    twinned,
    unsplit_text,
)
from yolo_rocm.cli.progress import Tally, progress_bar
from yolo_rocm.cli.terminal import FAILED, Command, say, show_error
from yolo_rocm.detector import Detector
from yolo_rocm.errors import SettingError, expected, require
from yolo_rocm.eval import misses
from yolo_rocm.eval.comparison import Entry, compare, measure_speed
from yolo_rocm.eval.confusion import MATRIX_SUFFIXES, find_confusion, save_matrix
from yolo_rocm.eval.dataset import Dataset
from yolo_rocm.eval.layouts import read_dataset
from yolo_rocm.eval.report import FEWEST_OBJECTS, Report, as_text, check_can_plot, save_plot
from yolo_rocm.eval.run import (
    NMS_THRESHOLD,
    SCORE_THRESHOLD,
    Evaluation,
    Observer,
    open_for_scoring,
    points_of,
)
from yolo_rocm.models.fetch.locate import named_files
from yolo_rocm.outputs.overwrite import Guard
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.system.files import check_writable
from yolo_rocm.types import Result

log = logging.getLogger(__name__)

_ERRORS_SHOWN = 10

_THRESHOLD_HELP = {
    "score_threshold": f"Score the detections above this. Default: {SCORE_THRESHOLD}.",
    "nms_threshold": f"{NMS_HELP} Default: {NMS_THRESHOLD}, or no NMS for a model that needs none.",
}


def _with_scoring_thresholds(command: click.Command) -> click.Command:
    """Neither `detect`'s defaults nor variables that were set for it may move a score."""
    for one in command.params:
        if isinstance(one, click.Option) and one.name in _THRESHOLD_HELP:
            one.help, one.default, one.envvar = _THRESHOLD_HELP[one.name], None, None
            one.show_default = one.show_envvar = False
    return command


@dataclass(frozen=True)
class _Outputs:
    """What is written besides the report. Each field is the flag of the same name."""

    plot: Path | None
    save_thresholds: Path | None
    confusions: bool
    confusion_matrix: Path | None
    misses: Path | None

    def check_formats(self, model_count: int) -> None:
        if model_count > 1 and (given := [name for name, value in vars(self).items() if value]):
            raise SettingError(
                f"--{given[0].replace('_', '-')} is for one model, and {model_count} were given.",
                "Compare them without it, and then run eval on the one that you choose.",
            )
        if self.plot:
            check_can_plot(self.plot)
        if self.confusion_matrix:
            check_can_plot(self.confusion_matrix, MATRIX_SUFFIXES)

    def check_paths(self, detector: Detector, dataset: Dataset, guard: Guard) -> None:
        settings = detector.settings
        inputs = [*dataset.files, *detector.model.files, *named_files(settings.model.model)]
        inputs += [sample.path for sample in dataset.samples]
        inputs += [settings.model.labels] if isinstance(settings.model.labels, Path) else []
        paths = [path for path in (self.plot, self.save_thresholds, self.confusion_matrix) if path]
        if self.misses:
            misses.check_folder(self.misses, dataset)
            paths += [self.misses, *misses.picture_paths(self.misses)]
        for number, path in enumerate(paths):
            if path.resolve() in [earlier.resolve() for earlier in paths[:number]]:
                raise SettingError(f'Two outputs are both "{path}".', "Give each its own name.")
            if path != self.misses:
                check_writable(path, inputs)
                guard.check(path)


@_with_scoring_thresholds
@click.command(
    "eval",
    cls=Command,
    examples={
        "Score a model on a YOLO data set.": "eval data.yaml --model best.onnx",
        "Compare the accuracy and speed of two models.": (
            "eval data.yaml --model best.onnx --model yolov8n"
        ),
        "See what the model gets wrong.": (
            "eval data.yaml --model best.onnx --confusions --misses misses/"
        ),
        "Find each class's best threshold.": (
            "eval data.yaml --model best.onnx --save-thresholds thresholds.json"
        ),
    },
    common=(
        "--model", "--split", "--confusions", "--misses", "--plot", "--save-thresholds", "--imgsz",
        "--device", "--json",
    ),
)  # fmt: skip
@click.argument("annotations", type=click.Path(exists=True, path_type=Path))
@option(
    "--images DIR",
    "Read the images from this folder. Default: found from ANNOTATIONS.",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
)
@option("--split NAME", "Score this part of the data set. Default: val.")
@twinned(
    "--model MODEL",
    "Score this model, or repeat it to compare several. Give a file, or a name from `models list`.",
    "models",
    type=unsplit_text(),
    multiple=True,
    section=Section.MODEL,
)
@shared_model_options
@full_decode_option
@option(
    "--plot FILE", "Plot precision and recall. The file may be .png, .svg, .pdf or .jpg.", type=PATH
)
@option(
    "--save-thresholds FILE",
    "Write each class's best score threshold. `detect --thresholds` reads the file.",
    type=PATH,
)
@option("--confusions", "Also print the commonest mistakes.")
@option(
    "--confusion-matrix FILE",
    "Write the confusion matrix, as .csv, .png, .svg, .pdf or .jpg.",
    type=PATH,
)
@option("--misses DIR", f"Draw the {misses.PICTURES} images with the most mistakes.", type=PATH)
@option(
    "--confusion-threshold SCORE",
    "Count confusions and misses above this score. Default: the one with the best F1.",
    type=FloatRange(0, 1),
)
@option("--checked", "Score model-labelled images as the truth, as you have checked them all.")
@option("--no-baseline", "When classes are merged, skip the second run that scores them unmerged.")
@overwrite_option
@json_option
@quiet_option
def evaluate(
    annotations: Path,
    images: Path | None,
    split: str | None,
    models: tuple[str, ...],
    confusion_threshold: float | None,
    checked: bool,
    no_baseline: bool,
    overwrite: bool,
    as_json: bool,
    quiet: bool,
    **flags: Any,
) -> None:
    """Score a model on labelled images, or compare several.

    ANNOTATIONS is a COCO JSON file, a YOLO data.yaml, obj.data or list of images, a folder with
    one of those, or a folder of YOLO labels.
    """
    require("hotcoco")
    models = tuple(dict.fromkeys(models))
    outputs = _Outputs(**{name: flags.pop(name) for name in _Outputs.__annotations__})
    outputs.check_formats(len(models))
    threshold = flags.pop("score_threshold")
    settings = DetectorSettings.parse(model=models[0] if models else None, **flags)
    read = cache(partial(read_dataset, annotations, images, split))
    if len(models) > 1:
        read(None)  # So that a bad data set is one error, and not one for each model.
        entries = [
            _entry(settings.but(model=one), threshold, read, checked, quiet) for one in models
        ]
        comparison = compare(entries)
        document = comparison.as_json(confusion_threshold) if as_json else None
        say(json.dumps(document, indent=2) if as_json else comparison.as_text())
        sys.exit(FAILED if any(one.report is None or one.report.failures for one in entries) else 0)

    with open_for_scoring(settings, threshold) as detector:
        dataset = read(points_of(detector.model))
        guard = Guard.of_names((annotations, images, split or "val"), overwrite)
        outputs.check_paths(detector, dataset, guard)
        evaluation = Evaluation(detector, dataset, checked)
        report = _run(evaluation, dataset, quiet)
    if not no_baseline:
        with _watching(len(dataset.samples), quiet, show_errors=False) as observe:
            report = evaluation.with_baseline(report, observe)
    _write(report, outputs, guard, confusion_threshold, as_json)
    if len(report.failures) > _ERRORS_SHOWN:
        log.error("%d images failed in all. --json names each.", len(report.failures))
    if report.failures:
        sys.exit(FAILED)


def _run(evaluation: Evaluation, dataset: Dataset, quiet: bool) -> Report:
    for failure in dataset.failures[:_ERRORS_SHOWN]:
        show_error(failure)
    with _watching(len(dataset.samples), quiet, show_errors=True) as observe:
        return evaluation.run(observe)


def _entry(
    settings: DetectorSettings,
    threshold: float | None,
    read: Callable[[int | None], Dataset],
    is_checked: bool,
    quiet: bool,
) -> Entry:
    """Whatever goes wrong with one model, the others keep their rows."""
    name = str(settings.model.model)
    try:
        with open_for_scoring(settings, threshold) as detector:
            dataset = read(points_of(detector.model))
            report = _run(Evaluation(detector, dataset, is_checked), dataset, quiet)
            return Entry(name, report, measure_speed(detector, report))
    except Exception as failure:
        error = expected(failure, "Score it alone with --debug, and report the traceback.")
        show_error(type(error)(f"{name}: {error.message}", error.hint))
        return Entry(name, error=error)


def _write(
    report: Report, outputs: _Outputs, guard: Guard, threshold: float | None, as_json: bool
) -> None:
    confusion = cache(partial(find_confusion, report, threshold))
    if as_json:
        say(json.dumps({**report.as_json(), "confusion": confusion().as_json()}, indent=2))
    else:
        say(as_text(report))
        if outputs.confusions:
            say(f"\n{confusion().as_text()}")
    if outputs.save_thresholds:
        _save_thresholds(report, outputs.save_thresholds, guard)
    if outputs.plot:
        save_plot(report, outputs.plot, guard)
        log.info('Written "%s"', outputs.plot)
    if outputs.confusion_matrix:
        save_matrix(confusion(), outputs.confusion_matrix, guard)
        log.info('Written "%s"', outputs.confusion_matrix)
    if outputs.misses:
        max_pixels = report.settings.reading.max_pixels
        if count := misses.save_pictures(confusion(), outputs.misses, guard, max_pixels):
            log.info('Written the worst %d of the images to "%s"', count, outputs.misses)
        else:
            log.info("There are no mistakes to draw.")


def _save_thresholds(report: Report, path: Path, guard: Guard) -> None:
    guard.write(path, f"{json.dumps(report.as_thresholds_file(), indent=2)}\n".encode())
    classes = report.box_scores.classes
    few = sum(score.objects < FEWEST_OBJECTS for score in classes)
    saved = len(report.best_thresholds)
    log.info(
        'Written "%s", with thresholds for %d of the %d labelled classes.',
        path,
        saved,
        len(classes),
    )
    if saved < len(classes):
        log.warning(
            "The others keep detect's --score-threshold: %d with fewer than %d objects, "
            "and %d that the model never found.",
            few,
            FEWEST_OBJECTS,
            len(classes) - saved - few,
        )
    if report.settings.detection.agnostic_nms:
        log.warning("Warning: with --agnostic-nms, one class's threshold moves the others' recall.")
    if saved:
        log.info("Give detect the same model options, and --thresholds %s", shlex.quote(str(path)))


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
