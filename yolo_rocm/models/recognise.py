"""Recognises a model's family. If several fit it asks for --family, as a wrong guess gives
plausible but wrong boxes.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from yolo_rocm.errors import ModelError
from yolo_rocm.models import layouts
from yolo_rocm.models.decode import misfit
from yolo_rocm.models.families import (
    FAMILIES,
    Evidence,
    Family,
    Metadata,
    are_fractions,
    families_called,
)
from yolo_rocm.models.layouts import (
    ANCHORS_PER_CELL,
    Predictions,
    RawOutputs,
    Shape,
    anchor_counts,
    grid_axis,
    spans_unit_range,
)

_COCO_KEYPOINTS = (17, 3)
_MOST_QUERIES = 1000
_UNSUPPORTED = "That layout is not supported. docs/models.md lists those that are."
_RAW_GRIDS = (
    "Raw grids lack their anchors, so they are not supported. "
    "If this is YOLOv7, export it with --grid."
)
_EXAMPLE_FAMILIES = ("v8", "v5", "yolox", "end2end", "nas", "detr")


class _NoFitError(ModelError):
    pass


class Recognised(NamedTuple):
    family: Family
    class_count: int
    """0 if the outputs do not show it."""
    keypoint_shape: tuple[int, int] | None
    names: tuple[str, ...] | None
    transposed: bool = False
    """The first output has its last two axes the other way round."""


def recognise(
    evidence: Evidence, wanted: str | None = None, may_transpose: bool = False
) -> Recognised:
    """`wanted` is --family. It overrules `Family.matches`, and metadata that fits no family.

    A family is taken or suggested only if both the shapes and the values of the outputs fit it.
    """
    allowed = families_called(wanted) if wanted else list(FAMILIES.values())
    shaped = list(_fits(evidence, allowed, may_transpose))
    possible = [(fit, view) for fit, view in shaped if not _misfit(fit, view)]
    likely = [fit for fit, view in possible if fit.family.matches(view)]
    if len(likely) == 1 or (wanted and possible):
        return likely[0] if likely else possible[0][0]
    if possible:
        names = dict.fromkeys(fit.family.name for fit in likely or [fit for fit, _ in possible])
        raise ModelError(
            f"Cannot tell this model's family: its output is {_shapes_text(evidence)}, which "
            f"could be {', '.join(names)}.",
            "Say which with --family. docs/models.md describes each.",
        )
    if evidence.metadata.text and not shaped:
        with suppress(_NoFitError):
            bare = recognise(replace(evidence, metadata=Metadata()), wanted, may_transpose)
            if wanted:
                return bare
            raise stale_metadata(evidence.metadata, bare.family, bare.class_count)
    hint = _hint_without(wanted, evidence, may_transpose) if wanted else _UNSUPPORTED
    for fit, view in shaped:
        if wanted or fit.family.matches(view):
            verdict = f"does not fit the family {fit.family.name}" if wanted else "cannot be read"
            message = f"This model's output, {_shapes_text(evidence)}, {verdict}"
            raise _NoFitError(f"{message}: {_misfit(fit, view)}.", hint)
    expected = allowed if wanted else [FAMILIES[name] for name in _EXAMPLE_FAMILIES]
    raise _no_fit_error(evidence, expected, hint)


def _hint_without(wanted: str, evidence: Evidence, may_transpose: bool) -> str:
    try:
        likeliest = recognise(evidence, None, may_transpose).family.name
    except _NoFitError:
        return _UNSUPPORTED
    except ModelError:
        return f"Drop --family {wanted} to see which families fit."
    return f"It looks like {likeliest}: drop --family {wanted}."


def stale_metadata(metadata: Metadata, family: Family, class_count: int) -> ModelError:
    return ModelError(
        f"This model's metadata gives the task {metadata.task} and {len(metadata.names or ())} "
        f"names, but its graph looks like {family.name} with {class_count} classes.",
        f"If the graph is right, --family {family.name} ignores the metadata.",
    )


def _fits(
    evidence: Evidence, families: list[Family], may_transpose: bool
) -> Iterator[tuple[Recognised, Evidence]]:
    """Each family whose shapes fit, with the evidence as it reads it."""
    yield from ((fit, evidence) for family in families if (fit := _fit(family, evidence)))
    first, *others = evidence.outputs
    may_transpose &= not evidence.names_best_classes
    if may_transpose and np.ndim(first) == 3 and grid_axis(first.shape, evidence.size):
        view = replace(evidence, outputs=[first.swapaxes(1, 2), *others])
        for family in families:
            # Almost any small numbers pass as raw offsets, so those are taken only as exported.
            is_decoded_grid = family.has_head and family.layout is not layouts.OFFSETS
            if is_decoded_grid and family.layout.has_class_scores and (fit := _fit(family, view)):
                yield fit._replace(transposed=True), view


def _misfit(fit: Recognised, evidence: Evidence) -> str | None:
    layout, outputs = fit.family.layout, [np.asarray(a, np.float32) for a in evidence.outputs]
    if not all(np.isfinite(output).all() for output in outputs):
        return None  # The first frame reports that.
    if evidence.names_best_classes and fit.family.name != "nms":
        return "it has a class id for each anchor"
    with np.errstate(all="ignore"):
        predictions = layout.read(RawOutputs(outputs, 0, fit.class_count, evidence.size))
        if problem := misfit(predictions, evidence.size, math.inf):
            return problem
    takes_corners = layout is layouts.CORNER_PAIR or not layout.has_class_scores
    # YOLO26 predicts unbounded distances, and its metadata vouches for its layout.
    if takes_corners and not evidence.metadata.value("end2end") and _are_inverted(predictions):
        return "its boxes end before they start"
    is_pair = layout in (layouts.SOFTMAX_PAIR, layouts.SIGMOID_PAIR)
    if (is_pair or layout is layouts.QUERIES) and predictions.scores.shape[1] > _MOST_QUERIES:
        return "it has too many rows to be a transformer's queries"
    if is_pair and all(output.min() >= 0 and output.max() <= 1 for output in outputs):
        return "its scores are probabilities, not logits"
    boxes = evidence.table.T[:4] if layout is layouts.OFFSETS else None
    if boxes is not None and spans_unit_range(boxes[:2]) and boxes[2:].min() >= 0:
        return "its boxes are fractions of the image, not offsets from their cells"
    return None


def _are_inverted(predictions: Predictions) -> bool:
    """As most centres and sizes are, if read as corners."""
    corners = predictions.corners[:, predictions.scores.max(axis=0) > 0]
    return bool(((corners[2:] - corners[:2]).min(axis=0) < -1).sum() > corners.shape[1] / 2)


def _fit(family: Family, evidence: Evidence) -> Recognised | None:
    if evidence.metadata.text.get("task", family.task) != family.task:
        return None
    shapes, mask_channels = _shapes(family, evidence)
    names = evidence.metadata.names or family.names
    width = family.layout.width(shapes, evidence.size) if shapes else None
    if width is None and names and family.name == "v8":  # Unusual strides, if the names fit.
        fits_names = [shape[1:-1] for shape in shapes] == [(4 + len(names),)]
        width = len(names) if fits_names else None
    if width is None or width < 0:
        return None

    keypoints = _keypoint_shape(family, evidence, width) if family.task == "pose" else None
    if family.task == "pose" and keypoints is None:
        return None
    extras = keypoints[0] * keypoints[1] if keypoints else mask_channels + (family.task == "obb")
    if not family.layout.has_class_scores:
        return Recognised(family, len(names or ()), keypoints, names) if width == extras else None
    class_count = width - extras
    if names and family.layout is layouts.SOFTMAX_PAIR:  # Spare slots may follow the classes.
        class_count = min(class_count, len(names))
    if class_count < 1 or (names and len(names) != class_count):
        return None
    return Recognised(family, class_count, keypoints, names)


def _shapes(family: Family, evidence: Evidence) -> tuple[list[Shape], int]:
    """The shapes that hold detections, and how many mask prototypes come after them."""
    shapes = [np.shape(output) for output in evidence.outputs]
    if family.task == "segment":
        has_prototypes = len(shapes) == 2 and len(shapes[1]) == 4
        return (shapes[:1], shapes[1][1]) if has_prototypes else ([], 0)
    if all(len(shape) == 5 for shape in shapes[1:]):  # Old v5 and v7 exports add their raw grids.
        return shapes[:1], 0
    return shapes, 0


def _keypoint_shape(family: Family, evidence: Evidence, width: int) -> tuple[int, int] | None:
    if stated := family.keypoint_shape or evidence.metadata.pair("kpt_shape"):
        return stated if stated[1] in (2, 3) else None
    if family.layout.has_class_scores:
        channels = evidence.table[4:]
        names = evidence.metadata.names
        in_pixels = (row for row, values in enumerate(channels) if not are_fractions(values))
        class_count = len(names) if names else next(in_pixels, None)
        if class_count is None:  # No row holds pixels, so the layout cannot be told.
            return _COCO_KEYPOINTS
        channels = channels[class_count:]
    else:
        channels = evidence.table.T[6:]
    if len(channels) and len(channels) % 3 == 0 and are_fractions(channels[2::3]):
        return len(channels) // 3, 3
    return (len(channels) // 2, 2) if len(channels) and len(channels) % 2 == 0 else None


def _shapes_text(evidence: Evidence) -> str:
    return " and ".join(str(list(np.shape(output))) for output in evidence.outputs)


def _no_fit_error(evidence: Evidence, expected: Iterable[Family], hint: str) -> ModelError:
    cells = anchor_counts(evidence.size)[0]
    counts = {"cells": cells, "anchors": cells * ANCHORS_PER_CELL}
    patterns = " or ".join(dict.fromkeys(f.layout.pattern.format(**counts) for f in expected))
    task, names = evidence.metadata.task, evidence.metadata.names
    details = f", for the task {task}" if task != "detect" else ""
    details += f", with {len(names)} class names" if names else ""
    if all(np.ndim(output) == 5 for output in evidence.outputs):
        hint = _RAW_GRIDS
    height, width = evidence.size
    return _NoFitError(
        f"Unsupported model: its output is {_shapes_text(evidence)}{details}; expected {patterns} "
        f"for a {height}x{width} input.",
        hint,
    )
