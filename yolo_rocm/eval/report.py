"""An evaluation's results as JSON, a table and a plot."""

import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rich.cells import cell_len

from yolo_rocm.errors import InputError, SettingError, require
from yolo_rocm.eval.classes import Matching
from yolo_rocm.eval.provenance import ModelLabels
from yolo_rocm.eval.scores import RECALLS, ClassScore, EvalImage, Scores, Shape
from yolo_rocm.outputs.overwrite import Guard
from yolo_rocm.settings import thresholds
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.system.text import printable

log = logging.getLogger(__name__)

_HEADINGS = ("objects", "AP50-95", "AP50", "best F1", "threshold", "precision", "recall")
PLOT_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
FEWEST_OBJECTS = 10
"""With fewer, a class's best threshold is mostly chance."""
_CLASSES_NAMED = 8
_LONGEST_NAME = 28
# Names are the user's own text: "$5 to $10" is not a formula.
_STYLE = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none"}


@dataclass(frozen=True)
class Report:
    model: str
    settings: DetectorSettings
    images: list[EvalImage]
    """Those that were scored."""
    failures: list[InputError]
    matching: Matching
    scores: dict[Shape, Scores]
    """The boxes, upright or oriented, come first."""
    without_merging: dict[Shape, Scores] | None = None
    model_labels: ModelLabels | None = None
    on_changed: Scores | None = None
    """The boxes' scores on the images whose model-made labels were changed, if only some were."""

    @property
    def is_accuracy(self) -> bool:
        """Without a record, other settings can make a label seem changed, so that is not enough."""
        labels = self.model_labels
        return not (labels and (labels.unchanged or labels.unrecorded))

    @property
    def labels_used(self) -> str | None:
        """Only for a model-labelled data set."""
        if (labels := self.model_labels) is None:
            return None
        changed, count = len(self.images) - len(labels.unchanged), len(self.images)
        known = "apparently " * bool(labels.unrecorded)
        return (
            f"model-labelled by {labels.names}; {known}changed in {changed:,} of {count:,} images"
        )

    @property
    def thresholds_used(self) -> str:
        iou = self.settings.detection.nms_threshold
        nms = "" if iou is None else f", NMS at IoU {iou:g}"
        return f"score above {self.settings.detection.score_threshold:g}{nms}"

    @property
    def box_shape(self) -> Shape:
        return next(iter(self.scores))

    @property
    def box_scores(self) -> Scores:
        return self.scores[self.box_shape]

    @property
    def best_thresholds(self) -> dict[str, float]:
        """By the model's own labels, for the classes that have enough objects and a match."""
        label_of = dict(zip(self.matching.names, self.matching.labels, strict=True))
        return {
            label_of[score.name]: score.best_f1.threshold
            for score in self.box_scores.classes
            if score.best_f1 and score.objects >= FEWEST_OBJECTS
        }

    def as_thresholds_file(self) -> dict[str, Any]:
        """What `detect --thresholds` reads, and what it was measured with."""
        return {
            "model": self.model,
            "score_threshold": self.settings.detection.score_threshold,
            "nms_threshold": self.settings.detection.nms_threshold,
            "format": thresholds.FORMAT,
            "thresholds": self.best_thresholds,
        }

    def as_json(self) -> dict[str, Any]:
        document = {
            **self.as_thresholds_file(),
            "images": len(self.images),
            "failures": [failure.message for failure in self.failures],
            "unmatched_classes": list(self.matching.unmatched),
            "measures": "accuracy" if self.is_accuracy else "agreement",
            **by_shape(self.scores),
        }
        if labels := self.model_labels:
            document["model_labelled"] = {
                "by": list(labels.by.values()),
                "by_this_model": labels.is_own,
                "unchanged_images": len(labels.unchanged),
                "on_changed_images": self.on_changed and _headline(self.on_changed),
            }
        if self.without_merging is not None:
            document["without_merging"] = by_shape(self.without_merging)
        return document


def by_shape(scores: dict[Shape, Scores]) -> dict[str, Any]:
    """Boxes are at the top level."""
    (shape, boxes), *rest = scores.items()
    others = {str(name): _details(own) for name, own in rest}
    return {"oriented": shape == "oriented", **_details(boxes), **others}


def _details(scores: Scores) -> dict[str, Any]:
    return {
        **_headline(scores),
        "map75": scores.map75,
        **{f"map_{size}": value for size, value in scores.by_size.items()},
        "classes": [{"name": score.name, **_headline(score)} for score in scores.classes],
    }


def _headline(score: Scores | ClassScore) -> dict[str, Any]:
    return {
        "objects": score.objects,
        "map50_95": score.map50_95,
        "map50": score.map50,
        "best_f1": asdict(score.best_f1) if score.best_f1 else None,
    }


def as_text(report: Report) -> str:
    iou = report.settings.detection.nms_threshold
    failed = f", and {len(report.failures):,} failed and left out" if report.failures else ""
    lines = [
        f"Model     {printable(report.model)}",
        f"Images    {len(report.images):,} scored{failed}",
        f"Settings  {report.thresholds_used}",
    ]
    if report.labels_used:
        lines.append(f"Labels    {printable(report.labels_used)}")
    if not report.is_accuracy:
        lines.append("Scores    agreement with the model that labelled, not accuracy")
    baselines = report.without_merging or {}
    for shape, scores in report.scores.items():
        lines += ["", *_table(shape, scores, baselines.get(shape))]
    lines.append("")
    for shape, scores in report.scores.items():
        title = _title(shape) + " (agreement, not accuracy)" * (not report.is_accuracy)
        lines += _summary(title, scores, baselines.get(shape), iou)
    if changed := report.on_changed:
        figures = f"AP50-95 {changed.map50_95:.3f}, AP50 {changed.map50:.3f}"
        lines.append(f"{_title(report.box_shape)} in the changed images alone: {figures}.")
    return "\n".join(lines)


def _table(shape: Shape, scores: Scores, baseline: Scores | None) -> list[str]:
    rows = [[shape, *_HEADINGS], *(_row(score.name, score) for score in scores.classes)]
    rows.append(_row("all", scores))
    if baseline is not None:
        before = [score.map50_95 for score in baseline.classes] + [baseline.map50_95]
        for row, cell in zip(rows, ["unmerged AP", *(f"{ap:.3f}" for ap in before)], strict=True):
            row.append(cell)
    return aligned(rows)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column to the left, and the others to the right."""
    first, *widths = (max(map(cell_len, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join([name + " " * (first - cell_len(name)), *map(str.rjust, cells, widths)])
        for name, *cells in rows
    ]


def _row(name: str, score: Scores | ClassScore) -> list[str]:
    best = score.best_f1
    point = (best.f1, best.threshold, best.precision, best.recall) if best else (None,) * 4
    figures = ("-" if x is None else f"{x:.3f}" for x in (score.map50_95, score.map50, *point))
    return [printable(name), f"{score.objects:,}", *figures]


def _summary(title: str, scores: Scores, baseline: Scores | None, iou: float | None) -> list[str]:
    line = f"{title}: AP50-95 {scores.map50_95:.3f}, AP50 {scores.map50:.3f}."
    if best := scores.best_f1:
        # `detect` has another default for NMS, so the threshold alone would not give this F1.
        nms = "" if iou is None else f" --nms-threshold {iou:g}"
        line += f"\nF1 is best, {best.f1:.3f}, with --score-threshold {best.threshold:g}{nms}."
    if baseline is None:
        return [line]
    return [
        line,
        f"Merging changes AP50-95 by {scores.map50_95 - baseline.map50_95:+.3f} "
        f"and AP50 by {scores.map50 - baseline.map50:+.3f}, against only renaming detections.",
    ]


def _title(shape: Shape) -> str:
    return "Oriented boxes" if shape == "oriented" else shape.capitalize()


def check_can_plot(path: Path, suffixes: Sequence[str] = PLOT_SUFFIXES) -> None:
    if path.suffix.lower() not in suffixes:
        raise SettingError(
            f'Cannot tell a plot format from the name "{path}".',
            f"End it in one of {', '.join(suffixes)}.",
        )
    if path.suffix.lower() in PLOT_SUFFIXES:
        require("matplotlib")


@contextmanager
def saved_figure(path: Path, guard: Guard, inches: tuple[float, float]) -> Iterator[Any]:
    content = io.BytesIO()
    with require("matplotlib").rc_context(_STYLE), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure = require("matplotlib.figure").Figure(inches, layout="constrained")
        yield figure
        figure.savefig(content, format=path.suffix.lower()[1:], dpi=120)
    if path.suffix.lower() != ".svg" and any("Glyph" in str(w.message) for w in caught):
        log.warning("The plot's font lacks letters of some class names. An .svg plot has them.")
    guard.write(path, content.getvalue())


def short_name(name: str) -> str:
    name = printable(name)
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "..."


def save_plot(report: Report, path: Path, guard: Guard) -> None:
    rows = len(report.scores)
    with saved_figure(path, guard, (13, 5 * rows)) as figure:
        title = f"{report.model}, {len(report.images):,} images"
        if not report.is_accuracy:
            title += f". Agreement, not accuracy: {report.labels_used}"
        figure.suptitle(printable(title), wrap=True)
        panels = figure.subplots(rows, 2, squeeze=False)
        for (shape, scores), (left, right) in zip(report.scores.items(), panels, strict=True):
            overlap = "OKS" if shape == "keypoints" else "IoU"
            left.set_title(f"{_title(shape)} at {overlap} 0.5, with each AP50")
            _draw_curves(left, scores, (report.without_merging or {}).get(shape))
            _draw_sweep(right, scores)


def _draw_curves(axes: Any, scores: Scores, baseline: Scores | None) -> None:
    lines, labels = [], []

    def draw(label: str, curve: Any, **style: Any) -> None:
        lines.extend(axes.plot(RECALLS, curve, **style))
        labels.append(f"{label} {curve.mean():.3f}")

    draw("all classes", _mean_curve(scores), color="black", linewidth=2.5, zorder=4)
    if baseline is not None:
        draw("all, unmerged", _mean_curve(baseline), color="black", linestyle="--", zorder=4)
    commonest = sorted(scores.classes, key=lambda score: -score.objects)
    for score in commonest[:_CLASSES_NAMED]:
        draw(short_name(score.name), score.curve, linewidth=1.3, zorder=3)
    if rest := commonest[_CLASSES_NAMED:]:
        curves = np.transpose([score.curve for score in rest])
        lines.append(axes.plot(RECALLS, curves, color="0.88", linewidth=0.6, zorder=1)[0])
        labels.append(f"{len(rest)} rarer classes")
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02))
    legend = axes.legend(lines, ["name"] * len(lines), loc="upper left", bbox_to_anchor=(1, 1))
    # Set afterwards, because a legend may drop a label that starts with an underscore.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)


def _mean_curve(scores: Scores) -> Any:
    return np.mean([score.curve for score in scores.classes], axis=0)


def _draw_sweep(axes: Any, scores: Scores) -> None:
    sweep, best = scores.sweep, scores.best_f1
    axes.plot(sweep.thresholds, sweep.precision, label="Precision")
    axes.plot(sweep.thresholds, sweep.recall, label="Recall")
    axes.plot(sweep.thresholds, sweep.f1, label="F1", color="black", linewidth=2.5)
    if best is not None:
        axes.axvline(best.threshold, color="0.5", linestyle=":")
        axes.set_title(f"Best F1 {best.f1:.3f}, at threshold {best.threshold:g}")
    axes.set(xlabel="Score threshold", ylabel="Over all objects", xlim=(0, 1), ylim=(0, 1.02))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
