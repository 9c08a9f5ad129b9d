"""Recognises a model's family. If several fit it asks for --family, as a wrong guess gives
plausible but wrong boxes.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from yolo_rocm.errors import ModelError
from yolo_rocm.models import layouts
from yolo_rocm.models.families import (
    FAMILIES,
    Evidence,
    Family,
    Metadata,
    are_fractions,
    families_called,
)
from yolo_rocm.models.layouts import ANCHORS_PER_CELL, Shape, anchor_counts

_COCO_KEYPOINTS = (17, 3)
_EXAMPLE_FAMILIES = ("v8", "v5", "yolox", "end2end", "nas", "detr")


class _NoFitError(ModelError):
    pass


class Recognised(NamedTuple):
    family: Family
    class_count: int
    """0 if the outputs do not show it."""
    keypoint_shape: tuple[int, int] | None
    names: tuple[str, ...] | None


def recognise(evidence: Evidence, wanted: str | None = None) -> Recognised:
    """`wanted` is --family. It overrules `Family.matches`, and metadata that fits no family."""
    allowed = families_called(wanted) if wanted else FAMILIES.values()
    fitting = list(filter(None, (_fit(family, evidence) for family in allowed)))
    plausible = [fit for fit in fitting if fit.family.matches(evidence)]
    if len(plausible) == 1:
        return plausible[0]
    if wanted and fitting:
        return (plausible or fitting)[0]
    if not fitting and evidence.metadata.text:
        with suppress(_NoFitError):
            without_metadata = recognise(replace(evidence, metadata=Metadata()), wanted)
            if wanted:
                return without_metadata
            raise stale_metadata(
                evidence.metadata, without_metadata.family, without_metadata.class_count
            )
    if not fitting:
        expected = allowed if wanted else [FAMILIES[name] for name in _EXAMPLE_FAMILIES]
        raise _no_fit_error(evidence, expected, wanted)
    candidates = ", ".join(fit.family.name for fit in plausible or fitting)
    raise ModelError(
        f"Cannot tell this model's family: its output is {_shapes_text(evidence)}, which could be "
        f"{candidates}.",
        "Say which with --family. docs/models.md describes each.",
    )


def stale_metadata(metadata: Metadata, family: Family, class_count: int) -> ModelError:
    return ModelError(
        f"This model's metadata gives the task {metadata.task} and {len(metadata.names or ())} "
        f"names, but its graph looks like {family.name} with {class_count} classes.",
        f"If the graph is right, --family {family.name} ignores the metadata.",
    )


def _fit(family: Family, evidence: Evidence) -> Recognised | None:
    if evidence.metadata.text.get("task", family.task) != family.task:
        return None
    shapes, mask_channels = _shapes(family, evidence)
    names = evidence.metadata.names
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
    if stated := evidence.metadata.pair("kpt_shape"):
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


def _no_fit_error(evidence: Evidence, expected: Iterable[Family], wanted: str | None) -> ModelError:
    cells = anchor_counts(evidence.size)[0]
    first_with: dict[str, str] = {}
    for family in expected:
        pattern = family.layout.pattern.format(cells=cells, anchors=cells * ANCHORS_PER_CELL)
        first_with.setdefault(pattern, family.name)
    patterns = ", ".join(f"{pattern} ({name})" for pattern, name in first_with.items())
    task, names = evidence.metadata.task, evidence.metadata.names
    details = f", for the task {task}" if task != "detect" else ""
    details += f", with {len(names)} class names" if names else ""
    if wanted:
        hint = f"Drop --family {wanted}, or name another."
    elif all(np.ndim(output) == 5 for output in evidence.outputs):
        hint = "These look like raw YOLOv7 grids, which lack the anchors. Export with --grid."
    else:
        hint = "docs/models.md lists the families that are supported."
    height, width = evidence.size
    return _NoFitError(
        f"Unsupported model: its output is {_shapes_text(evidence)}{details}; expected {patterns} "
        f"for a {height}x{width} input.",
        hint,
    )
