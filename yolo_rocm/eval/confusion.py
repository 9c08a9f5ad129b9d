"""What each object was taken for at one threshold, and the confusion matrix that counts it."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from yolo_rocm.eval.dataset import box_corners
from yolo_rocm.eval.report import PLOT_SUFFIXES, Report, aligned, saved_figure, short_name
from yolo_rocm.eval.scores import EvalImage, oriented_box
from yolo_rocm.outputs.overwrite import Guard
from yolo_rocm.outputs.text import csv_text, safe_cell
from yolo_rocm.settings.detection import DetectionSettings
from yolo_rocm.system.text import printable
from yolo_rocm.types import Array
from yolo_rocm.vision.boxes import corners_of, polygon_areas, shared_areas, upright_boxes

IOU = 0.5
BACKGROUND = -1
MATRIX_SUFFIXES = (".csv", *PLOT_SUFFIXES)
_MISTAKES_LISTED = 10
_CLASSES_DRAWN = 100
_CELL_INCHES = 0.19

Kind = Literal["correct", "missed", "false", "confused"]


class Outcome(NamedTuple):
    """A labelled object, a detection, or a pair of them. A side that is absent is BACKGROUND."""

    labelled: int
    detected: int
    corners: Array
    """[4, 2]: the detection's, if there is one."""
    score: float | None = None

    @property
    def kind(self) -> Kind:
        return _kind(self.labelled, self.detected)


def _kind(labelled: int, detected: int) -> Kind:
    if BACKGROUND in (labelled, detected):
        return "false" if labelled == BACKGROUND else "missed"
    return "correct" if labelled == detected else "confused"


@dataclass(frozen=True, eq=False)
class Confusion:
    threshold: float
    names: tuple[str, ...]
    outcomes: dict[EvalImage, list[Outcome]]

    @cached_property
    def counts(self) -> Counter[tuple[int, int]]:
        """By the labelled class and the detected one."""
        return Counter(one[:2] for outcomes in self.outcomes.values() for one in outcomes)

    @property
    def conditions(self) -> str:
        return f"score above {self.threshold:g}, IoU {IOU:g}"

    def describe(self, labelled: int, detected: int) -> str:
        if _kind(labelled, detected) == "confused":
            return f"{self.names[labelled]} as {self.names[detected]}"
        return self.names[max(labelled, detected)]

    def as_json(self) -> dict[str, Any]:
        """Only the cells that are not 0, as a thousand classes have a million cells."""
        names = [*self.names, None]
        cells = [
            {"labelled": names[labelled], "detected": names[detected], "count": count}
            for (labelled, detected), count in self.counts.most_common()
        ]
        return {"score_threshold": self.threshold, "iou_threshold": IOU, "cells": cells}

    def as_text(self) -> str:
        totals, lines = [], []
        for kind in ("correct", "confused", "missed", "false"):
            cells = [(cell, n) for cell, n in self.counts.most_common() if _kind(*cell) == kind]
            totals.append(f"{sum(count for _, count in cells):,} {kind}")
            if cells and kind != "correct":
                rows = [[printable(self.describe(*cell)), f"{n:,}"] for cell, n in cells]
                lines += ["", *aligned([[kind, "times"], *rows[:_MISTAKES_LISTED]])]
        return "\n".join([f"With {self.conditions}: {', '.join(totals)}.", *lines])


def find_confusion(report: Report, threshold: float | None) -> Confusion:
    """By default at the best F1, or at `detect`'s threshold if nothing is ever found."""
    if threshold is None:
        best = report.box_scores.best_f1
        threshold = best.threshold if best else DetectionSettings.score_threshold
    threshold = max(threshold, report.settings.detection.score_threshold)
    is_oriented = report.box_shape == "oriented"
    outcomes = {image: _outcomes(image, threshold, is_oriented) for image in report.images}
    return Confusion(threshold, report.matching.names, outcomes)


def _outcomes(image: EvalImage, threshold: float, is_oriented: bool) -> list[Outcome]:
    """Matches each class by COCO's rules, so that the diagonal agrees with the reported recall.

    What is left over is then matched across classes.
    """
    rows = np.flatnonzero(image.scores > np.float32(threshold))
    classes, scores = image.classes[rows].tolist(), image.scores[rows].tolist()
    if is_oriented and image.polygons is not None:
        found = _rectangles(list(image.polygons[rows]))
        truth = _rectangles([annotation.outline for annotation in image.truth])
    else:
        found = box_corners(image.boxes[rows])
        truth = box_corners(np.reshape([annotation.box for annotation in image.truth], (-1, 4)))
    labelled = np.array([annotation.category for annotation in image.truth], int)
    is_crowd = np.array([annotation.is_crowd for annotation in image.truth], bool)
    overlaps = _overlaps(found, truth, is_crowd)
    is_free, outcomes = ~is_crowd, []

    def match(row: int, allowed: Array) -> bool:
        if not (candidates := allowed & is_free & (overlaps[row] >= IOU)).any():
            return False
        best = np.flatnonzero(candidates & (overlaps[row] == overlaps[row, candidates].max()))[-1]
        is_free[best] = False
        outcomes.append(Outcome(int(labelled[best]), classes[row], found[row], scores[row]))
        return True

    unmatched = [row for row in range(len(rows)) if not match(row, labelled == classes[row])]
    for row in unmatched:
        is_in_crowd = (is_crowd & (labelled == classes[row]) & (overlaps[row] >= IOU)).any()
        if not is_in_crowd and not match(row, labelled != classes[row]):
            outcomes.append(Outcome(BACKGROUND, classes[row], found[row], scores[row]))
    missed = np.flatnonzero(is_free)
    return outcomes + [Outcome(int(labelled[i]), BACKGROUND, truth[i]) for i in missed]


def _rectangles(outlines: list[Array]) -> Array:
    boxes = np.reshape([oriented_box(outline) for outline in outlines], (-1, 5))
    centres, halves = boxes[:, :2], boxes[:, 2:4] / 2
    return corners_of(np.hstack([centres - halves, centres + halves]), boxes[:, 4])


def _overlaps(found: Array, truth: Array, is_crowd: Array) -> Array:
    """[detections, labels]: the IoU, or for a crowd the share of the detection that is in it."""
    ours, theirs = upright_boxes(found)[:, None], upright_boxes(truth)
    are_near = (ours[..., :2] < theirs[:, 2:]) & (ours[..., 2:] > theirs[:, :2])
    rows, columns = np.nonzero(are_near[..., 0] & are_near[..., 1])
    shared, own = shared_areas(found[rows], truth[columns]), polygon_areas(found[rows])
    whole = np.where(is_crowd[columns], own, own + polygon_areas(truth[columns]) - shared)
    overlaps = np.zeros((len(found), len(truth)))
    overlaps[rows, columns] = shared / np.maximum(whole, 1e-9)
    return overlaps


def save_matrix(confusion: Confusion, path: Path, guard: Guard) -> None:
    """Rows are labels and columns are detections. Classes that have neither are left out."""
    matrix = np.zeros((len(confusion.names) + 1,) * 2, int)
    for cell, count in confusion.counts.items():
        matrix[cell] = count
    totals = (matrix.sum(axis=0) + matrix.sum(axis=1))[:BACKGROUND]
    used, names = np.flatnonzero(totals).tolist(), [*confusion.names, "(background)"]
    if path.suffix.lower() == ".csv":
        used.append(BACKGROUND)
        rows = [[f"labelled \\ detected ({confusion.conditions})"]]
        rows[0] += [safe_cell(names[index]) for index in used]
        rows += [[safe_cell(names[index]), *matrix[index, used].tolist()] for index in used]
        guard.write(path, csv_text(rows).encode(errors="backslashreplace"))
        return
    title = f"Objects with {confusion.conditions}"
    if len(used) > _CLASSES_DRAWN:
        title += f". The commonest {_CLASSES_DRAWN} of {len(used)} classes; a .csv has all"
        used = sorted(np.argsort(-totals, kind="stable")[:_CLASSES_DRAWN].tolist())
    used.append(BACKGROUND)
    side = max(6, 2.5 + _CELL_INCHES * len(used))
    with saved_figure(path, guard, (side, side)) as figure:
        axes = figure.subplots()
        axes.set(title=title, xlabel="Detected as", ylabel="Labelled as")
        _draw_matrix(axes, matrix[np.ix_(used, used)], [short_name(names[i]) for i in used])


def _draw_matrix(axes: Any, matrix: Array, names: list[str]) -> None:
    """Right answers are blue and mistakes red. Both darken with their share of the row."""
    shades = np.where(matrix, 0.2 + 0.8 * matrix / matrix.sum(axis=1, keepdims=True).clip(1), 0)
    signed = np.where(np.eye(len(matrix)), shades, -shades)
    axes.imshow(np.ma.masked_equal(signed, 0), cmap="RdBu", vmin=-1.2, vmax=1.2)
    points = 7 if len(names) > 12 else 10
    for row, column in zip(*matrix.nonzero(), strict=True):
        text, ink = str(matrix[row, column]), "white" if shades[row, column] > 0.65 else "black"
        size = points * min(1, 2.6 / len(text))
        axes.text(
            column, row, text, ha="center", va="center", color=ink, size=size, in_layout=False
        )
    places = np.arange(len(names))
    axes.set_xticks(places, names, rotation=90, size=points + 1)
    axes.set_yticks(places, names, size=points + 1)
    for draw_lines in (axes.hlines, axes.vlines):
        draw_lines(places[1:] - 0.5, -0.5, len(names) - 0.5, color="0.88", linewidth=0.5)
