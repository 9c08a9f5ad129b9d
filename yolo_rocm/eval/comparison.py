"""Several models' accuracy and speed, on what they have in common."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from yolo_rocm.detector import Detector
from yolo_rocm.errors import YoloRocmError
from yolo_rocm.eval.confusion import find_confusion
from yolo_rocm.eval.report import Report, aligned, by_shape
from yolo_rocm.eval.scores import Scores, Shape, score_images
from yolo_rocm.inputs.images import read_image
from yolo_rocm.settings.detection import DetectionSettings
from yolo_rocm.system.text import printable

_TIMED_RUNS = 20
_SPEED = (
    f"ms: the median of {_TIMED_RUNS} images, one at a time, from decoded pixels to detections "
    "at detect's\nthreshold. It leaves out loading, compiling, reading files and scoring."
)

_Class = frozenset[int]
"""A scored class, as the data set's categories in it. Models may name or merge them differently."""


@dataclass(frozen=True)
class Speed:
    median_ms: float
    score_threshold: float
    batch: int
    """A program with a fixed batch runs all of it for one image."""


@dataclass(frozen=True, eq=False)
class Entry:
    """One --model. It has either a report and a speed, or an error."""

    name: str
    report: Report | None = None
    speed: Speed | None = None
    error: YoloRocmError | None = None


def measure_speed(detector: Detector, report: Report) -> Speed:
    """Not at the scoring threshold, whose thousands of weak boxes would slow NMS and masks."""
    threshold = max(DetectionSettings.score_threshold, report.settings.detection.score_threshold)
    detector.settings = report.settings.but(score_threshold=threshold)
    seconds = []
    for run in range(_TIMED_RUNS):
        path = report.images[run * len(report.images) // _TIMED_RUNS].path
        pixels = read_image(path, report.settings.reading.max_pixels)
        detector(pixels)  # An image of a new shape may open a session.
        start = time.perf_counter()
        detector(pixels)
        seconds.append(time.perf_counter() - start)
    return Speed(1000 * statistics.median(seconds), threshold, detector.model.fixed_batch or 1)


@dataclass(frozen=True, eq=False)
class Comparison:
    entries: Sequence[Entry]
    shared: dict[Entry, dict[Shape, Scores]]
    """On the images, classes and shapes that all have. Empty if they have none in common."""
    notes: list[str]
    is_fair: bool = False

    def as_json(self, confusion_threshold: float | None) -> dict[str, Any]:
        models = []
        for entry in self.entries:
            model: dict[str, Any] = {"name": entry.name, "error": entry.error and str(entry.error)}
            if entry.report and entry.speed:
                model["speed"] = asdict(entry.speed)
                model["shared"] = by_shape(self.shared[entry]) if self.shared else None
                model |= entry.report.as_json()
                model["confusion"] = find_confusion(entry.report, confusion_threshold).as_json()
            models.append(model)
        return {"comparable": self.is_fair, "notes": self.notes, "models": models}

    def as_text(self) -> str:
        rows = [self._cells(entry) for entry in self.entries]
        headings = [*max(rows, key=len)]
        table = aligned([headings, *([row.get(name, "-") for name in headings] for row in rows)])
        details = [
            f"{entry.name} failed: {entry.error}"
            if entry.report is None
            else f"{entry.report.model}, {entry.report.thresholds_used}"
            for entry in self.entries
        ]
        speed = [_SPEED] * any(entry.speed for entry in self.entries)
        return "\n".join(
            [*table, "", *map(printable, self.notes), *speed, "", *map(printable, details)]
        )

    def _cells(self, entry: Entry) -> dict[str, str]:
        cells = {"model": printable(entry.name)}
        if entry.report is None or entry.speed is None:
            return cells | {"AP50-95": "failed"}
        own = entry.report.box_scores
        (_, boxes), *others = self.shared.get(entry, {"boxes": own}).items()
        best = boxes.best_f1
        cells |= {"AP50-95": f"{boxes.map50_95:.3f}", "AP50": f"{boxes.map50:.3f}"}
        cells["best F1"] = f"{best.f1:.3f}" if best else "-"
        cells["threshold"] = f"{best.threshold:.3f}" if best else "-"
        cells |= {f"{shape} AP": f"{scores.map50_95:.3f}" for shape, scores in others}
        cells["ms"] = f"{entry.speed.median_ms:.1f}"
        if len({frozenset(_classes(one.report)) for one in self.entries if one.report}) > 1:
            cells |= {"own classes": str(len(own.classes)), "own AP": f"{own.map50_95:.3f}"}
        return cells


def compare(entries: Sequence[Entry]) -> Comparison:
    reports = {entry: entry.report for entry in entries if entry.report}
    if not reports:
        return Comparison(entries, {}, ["No model could be scored."])
    every = list(reports.values())
    paths = set.intersection(*({image.path for image in report.images} for report in every))
    classes = set.intersection(*(set(_classes(report)) for report in every))
    shapes = [shape for shape in every[0].scores if all(shape in one.scores for one in every)]
    shapes = shapes or ["boxes"]
    shared = {entry: _rescored(one, paths, classes, shapes) for entry, one in reports.items()}
    if all(shared.values()):
        notes = _notes_on_scope(every, next(iter(shared.values())), len(paths))
    else:
        shared = {}
        notes = [
            "These rows cannot be compared: the models share no labelled class in images that "
            "all of them scored. Each is scored on its own."
        ]
    if len(lowest := {report.settings.detection.score_threshold for report in every}) > 1:
        notes.append(
            "AP is not comparable, as a graph drops its own low scores. To make it so, give "
            f"--score-threshold {max(lowest):g}."
        )
    notes += [
        f"{entry.name} runs a batch of {entry.speed.batch} for each image, which raises its ms."
        for entry in entries
        if entry.speed and entry.speed.batch > 1
    ]
    if agreeing := [report for report in every if not report.is_accuracy]:
        notes.insert(
            0,
            f"These scores are agreement, not accuracy ({agreeing[0].labels_used}). They favour "
            "the model that labelled, and those like it.",
        )
    return Comparison(entries, shared, notes, bool(shared) and len(lowest) == 1 and not agreeing)


def _notes_on_scope(
    reports: Sequence[Report], shared: dict[Shape, Scores], images: int
) -> list[str]:
    shape, boxes = next(iter(shared.items()))
    count = len(boxes.classes)
    classes = f"the class {boxes.classes[0].name}" if count == 1 else f"{count} classes"
    kind = "oriented" if shape == "oriented" else "upright"
    notes = [
        f"Scored on {kind} boxes of {classes}. Images: {images:,}. Objects: {boxes.objects:,}."
    ]
    if any(len(report.box_scores.classes) > count for report in reports):
        notes.append('Only classes that every model has count. "own AP" is over all of its own.')
    if any(report.failures for report in reports):
        notes.append("An image that failed for any model is left out for all.")
    if any(report.box_shape != shape for report in reports):
        notes.append("Not every model is oriented, so the upright box around each object counts.")
    elif any(len(report.scores) > len(shared) for report in reports):
        notes.append("Masks and keypoints are left out, as not every model has them.")
    return notes


def _classes(report: Report) -> dict[_Class, int]:
    """The index of each class that has labelled objects."""
    matching, labelled = report.matching, {score.name for score in report.box_scores.classes}
    return {
        frozenset(category for category, own in matching.of_category.items() if own == index): index
        for index, name in enumerate(matching.names)
        if name in labelled
    }


def _rescored(
    report: Report, paths: set[Path], classes: set[_Class], shapes: Sequence[Shape]
) -> dict[Shape, Scores]:
    """Empty if nothing is left to score."""
    own = _classes(report)
    images = [image for image in report.images if image.path in paths]
    if set(own) == classes and len(images) == len(report.images) and shapes[0] in report.scores:
        return {shape: report.scores[shape] for shape in shapes}
    wanted = [own[one] for one in classes]
    images = [image.only(wanted) for image in images]
    if not any(image.truth for image in images):
        return {}
    names, lowest = report.matching.names, report.settings.detection.score_threshold
    scores = {shape: score_images(images, names, shape, lowest) for shape in shapes}
    return {shape: found for shape, found in scores.items() if found}
