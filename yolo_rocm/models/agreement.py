"""Compares the output tensors of two runs, anchor by anchor, within limits for each precision.

Each class's mean and peak score are compared too, so a model that finds nothing in the picture is
still judged. An untouched graph with NMS built in shows only its detections, so it passes if
neither side finds any.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yolo_rocm.engines.session import Session
from yolo_rocm.models.families import FAMILIES
from yolo_rocm.models.layouts import RawOutputs
from yolo_rocm.models.spec import ModelSpec
from yolo_rocm.models.split_scores import (
    REPEAT_IOU,
    find_splits,
    is_still_split,
    on_box,
    repeats_objects,
    swing,
)
from yolo_rocm.types import Array, Image, Labels, Normalisation, Nv12
from yolo_rocm.vision.boxes import area, iou, nms
from yolo_rocm.vision.letterbox import fill_plain_input, input_size
from yolo_rocm.vision.sample_image import sample_image
from yolo_rocm.vision.yuv import COLOUR_SPACES, as_bgr, fill_nv12_slot, to_nv12

_PERCENTILE = 98
"""Ignores a few outliers from rounding, but not a fault in the coarsest grid (5% of anchors)."""
SMALLEST_SCORE = 1e-5
_SMALLEST_BOX_PIXELS = 16
_SMALLEST_SPREAD = 0.25
_STRONGEST = 16
_ROWS_TO_MATCH = 300
_MATCHED_PERCENTILE = 90
_TIED_SCORES = 0.1
_CLEAR_SCORE = 0.5
"""Below this, rounding can decide which class is best."""
_USUAL_LOGIT = 20
"""Rounding grows with the logits, so a class with larger ones is allowed more."""
_SAME_OBJECT_IOU = 0.3
"""Below NMS's usual thresholds, so that a box still matches the one that suppressed it."""
_SPLIT_ALLOWANCE = 2
"""A split object's total may move this many times as far as an anchor's score."""


class _Errors(NamedTuple):
    log_score: float
    """On a log scale, so that low scores count as much as high ones."""
    median_log_score: float
    """Rounding moves few anchors far, so this has a tighter limit."""
    score: float
    """The largest between sorted scores, since an object may move to a neighbouring anchor."""
    box: float
    """As a share of the box's size."""
    class_id: float
    """The share of anchors whose best classes differ."""
    extra: float
    """Of keypoints, angles and masks, as a share of their spread."""
    class_mean: float
    class_peak: float
    """The largest errors in the mean and the peak log score of any class."""


_LIMITS = {
    "fp32": _Errors(0.05, 0.05, 0.01, 0.01, 0.05, 0.01, 0.02, 0.05),
    "fp16": _Errors(0.7, 0.2, 0.15, 0.1, 0.3, 0.15, 0.5, 1),
    "bf16": _Errors(3, 1.5, 0.6, 0.6, 0.6, 0.75, 3, 6),
    "int8": _Errors(4, 1.5, 0.6, 0.6, 0.6, 0.75, 3, 6),
}
_NOUNS = (
    *("weak scores", "typical scores", "scores", "boxes", "classes", "keypoints, angles or masks"),
    *("mean scores by class", "peak scores by class"),
)


class _Anchors(NamedTuple):
    corners: Array
    scores: Array
    class_ids: Array
    """`scores` and `class_ids` are [ranks, anchors], the best class first."""
    extras: list[Array]
    class_summary: Array | None
    """[classes, 2]. None for a graph with post-processing built in, and for an older .mxr."""


def problems(
    session: Session, reference: Session, spec: ModelSpec, labels: Labels, has_nms: bool = False
) -> list[str]:
    """How two sessions differ on the sample image. They share `spec`, except for its precision,
    and a batch size.
    """
    class_count = len(labels.groups if spec.tuned and labels.groups else labels.names)
    images = [sample_image(spec.size, variant=number) for number in range(len(session.input))]
    pictures: Sequence[Image | Nv12] = images
    if takes_nv12(session):
        spaces = itertools.cycle(COLOUR_SPACES)
        pictures = [to_nv12(image, *next(spaces)) for image in images]
    ours, theirs = (_run(side, spec, pictures) for side in (session, reference))
    return disagreements(ours, theirs, spec, class_count, has_nms)


def takes_nv12(session: Session) -> bool:
    """Every other input has an axis for colour."""
    return session.input.ndim == 3


def run_on_sample(session: Session, normalisation: Normalisation) -> list[Array]:
    """A plain graph's outputs, with the sample image in every slot."""
    image = sample_image(input_size(session.input.shape, session.input.dtype))
    for slot in session.input:
        fill_plain_input(slot, image, normalisation)
    return session.run()


def _run(session: Session, spec: ModelSpec, pictures: Sequence[Image | Nv12]) -> list[Array]:
    for slot, picture in zip(session.input, pictures, strict=True):
        if isinstance(picture, Nv12) and takes_nv12(session):
            fill_nv12_slot(slot, picture)
        elif spec.tuned:
            slot[...] = as_bgr(picture)
        else:
            fill_plain_input(slot, as_bgr(picture), spec.normalisation)
    return session.run()


def disagreements(
    ours: Sequence[Array],
    theirs: Sequence[Array],
    spec: ModelSpec,
    class_count: int,
    has_nms: bool = False,
) -> list[str]:
    """How our batch's outputs differ from the reference's. Empty if they agree."""
    ours, theirs = ([np.asarray(a, np.float32) for a in outputs] for outputs in (ours, theirs))
    if not all(np.isfinite(output).all() for output in ours):
        return ["its output holds NaN or infinity"]
    slots = range(len(ours[0]) if ours[0].ndim > 2 else 1)
    if has_nms:
        errors = [_detection_errors(ours, theirs, spec, class_count, slot) for slot in slots]
        return _over_limits(errors, spec.precision)
    if not any(output.any() for output in ours) and any(output.any() for output in theirs):
        return ["its output is all zeros"]
    if spec.tuned and len(ours) == _summary_index(spec):  # Compiled before there was a summary.
        theirs = theirs[: len(ours)]
    if [a.shape[1:] for a in ours] != [a.shape[1:] for a in theirs]:
        return ["its output has another shape"]
    errors = [_errors(ours, theirs, spec, class_count, slot) for slot in slots]
    return _over_limits(errors, spec.precision)


def _over_limits(errors: Sequence[_Errors], precision: str) -> list[str]:
    worst = np.max(errors, axis=0)
    limits = _LIMITS.get(precision, _LIMITS["fp16"])  # Another tool's .mxr does not say.
    return [
        f"its {noun} are off by {error:.3g} (limit {limit:g})"
        for noun, error, limit in zip(_NOUNS, worst, limits, strict=True)
        if error > limit
    ]


def _errors(
    ours: Sequence[Array], theirs: Sequence[Array], spec: ModelSpec, class_count: int, slot: int
) -> _Errors:
    found, expected = (_anchors(outputs, spec, class_count, slot) for outputs in (ours, theirs))
    if found.scores.shape != expected.scores.shape or not found.scores.size:
        differ = float(found.scores.shape != expected.scores.shape)
        return _Errors(0, 0, differ, 0, 0, 0, 0, 0)
    splits = _shared_splits(found, expected)
    if _keeps_anchor_order(spec):
        errors = _anchor_errors(found, expected)
        # An anchor that wins or loses a contest takes all of its classes' scores with it.
        shifts = _log_ratios(found, expected)[0]
        moved = max((swing(shifts[rivals]) for rivals in splits), default=0)
        errors = errors._replace(class_peak=max(0, errors.class_peak - moved))
    else:
        errors = _unordered_errors(found, expected)
    score = min(errors.score, _pooled_score_error(found, expected, splits))
    if repeats_objects(spec):
        score = min(score, _sorted_error(_without_repeats(found), _without_repeats(expected)))
    return errors._replace(score=score)


def _without_repeats(anchors: _Anchors) -> Array:
    """The strongest scores, with 0 for those that the predictor's NMS would drop."""
    order = np.argsort(-anchors.scores[0])[:_ROWS_TO_MATCH]
    scores, class_ids = anchors.scores[0, order], anchors.class_ids[0, order]
    kept = nms(anchors.corners.T[order], scores, class_ids, REPEAT_IOU)
    return np.pad(scores[kept], (0, len(scores) - len(kept)))


def _unordered_errors(found: _Anchors, expected: _Anchors) -> _Errors:
    errors = _anchor_errors(_unordered(found), _unordered(expected))
    return errors._replace(
        # Rounding swaps weak rows for others, which can move the sorted corners far.
        box=min(errors.box, _nearest_box_error(found, expected)),
        class_id=_leading_class_error(found, expected),
    )


def _anchor_errors(found: _Anchors, expected: _Anchors) -> _Errors:
    ratios = _log_ratios(found, expected)
    shifts = np.abs(found.corners - expected.corners).max(axis=0)
    class_mean, class_peak = _summary_errors(found.class_summary, expected.class_summary)
    return _Errors(
        log_score=max(_high_percentile(ratios[0]), _high_percentile(ratios)),
        median_log_score=float(np.median(np.abs(ratios[0]))),
        score=_sorted_error(found.scores, expected.scores),
        box=_high_percentile(shifts / _box_sizes(expected.corners)),
        class_id=_class_error(found, expected),
        extra=_extra_error(found, expected),
        class_mean=class_mean,
        class_peak=class_peak,
    )


def _log_ratios(found: _Anchors, expected: _Anchors) -> Array:
    ours, theirs = (np.log(np.maximum(side.scores, SMALLEST_SCORE)) for side in (found, expected))
    return np.asarray(ours - theirs)


def _sorted_error(ours: Array, theirs: Array) -> float:
    return float(np.abs(np.sort(ours) - np.sort(theirs)).max())


def _shared_splits(found: _Anchors, expected: _Anchors) -> list[Array]:
    """The reference's split objects that are split for us too, perhaps in other shares."""
    ours, theirs = found.scores[0], expected.scores[0]
    return [
        rivals
        for rivals in find_splits(expected.corners, theirs, expected.class_ids[0])
        if is_still_split(
            ours[on_box(found.corners, expected.corners[:, rivals[0]])], theirs[rivals[1]]
        )
    ]


def _pooled_score_error(found: _Anchors, expected: _Anchors, splits: Sequence[Array]) -> float:
    """Compares each split object by its anchors' total, and all other anchors one by one."""
    worst, ours, theirs = 0.0, found.scores.copy(), expected.scores.copy()
    for rivals in splits:
        box = expected.corners[:, rivals[0]]
        in_ours, in_theirs = on_box(found.corners, box), on_box(expected.corners, box)
        difference = ours[0, in_ours].sum() - theirs[0, in_theirs].sum()
        worst = max(worst, abs(float(difference)) / _SPLIT_ALLOWANCE)
        ours[:, in_ours] = theirs[:, in_theirs] = 0
    return max(worst, _sorted_error(ours, theirs))


def _detection_errors(
    ours: Sequence[Array], theirs: Sequence[Array], spec: ModelSpec, class_count: int, slot: int
) -> _Errors:
    """After NMS, rounding changes which rows there are, so they are matched by class and overlap.

    A row with no match counts by how far its score is above the graph's threshold.
    """
    found, expected = (_anchors(outputs, spec, class_count, slot) for outputs in (ours, theirs))
    overlaps = iou(found.corners.T[:, None], expected.corners.T[None])
    matches = (overlaps > _SAME_OBJECT_IOU) & (expected.class_ids == found.class_ids.T)
    score = 0.0
    for side, other, pairs in ((found, expected, matches), (expected, found, matches.T)):
        matched = (pairs * other.scores).max(axis=1, initial=spec.built_in_score)
        has_area = area(side.corners.T) > 0  # Padding has none.
        score = max(score, float((side.scores[0] - matched)[has_area].max(initial=0)))
    best = (overlaps * matches).max(axis=0, initial=0)
    box = 1 - float(np.median(best[best > 0])) if best.any() else 0
    return _Errors(0, 0, score, box, 0, 0, 0, 0)


def _anchors(outputs: Sequence[Array], spec: ModelSpec, class_count: int, slot: int) -> _Anchors:
    family = FAMILIES[spec.family]
    prototypes = [outputs[1][slot]] if family.task == "segment" else []
    if spec.tuned:
        table, end = outputs[0][slot], 4 + 2 * min(family.classes_per_box, class_count)
        summary = outputs[-1][slot] if len(outputs) > _summary_index(spec) else None
        extras = [table[end:], *prototypes]
        return _Anchors(table[:4], table[4:end:2], table[5:end:2], extras, summary)
    sample = RawOutputs(outputs, slot, class_count, spec.size)
    corners, scores, rows, class_ids = family.layout.read(sample)
    summary = None
    if class_ids is None:
        class_ids, logs = scores.argmax(axis=0), np.log(np.abs(scores) + SMALLEST_SCORE)
        summary = np.stack([logs.mean(axis=1), logs.max(axis=1)], axis=1)
    best = scores.max(axis=0, keepdims=True)
    return _Anchors(corners, best, class_ids[None], [rows, *prototypes], summary)


def _summary_index(spec: ModelSpec) -> int:
    return 2 if spec.task == "segment" else 1


def _keeps_anchor_order(spec: ModelSpec) -> bool:
    """False if a TopK sorts the anchors, since any rounding changes that order."""
    family = FAMILIES[spec.family]
    return family.has_head and (spec.tuned or family.layout.has_class_scores)


def _unordered(anchors: _Anchors) -> _Anchors:
    """What does not depend on the order: sorted scores and corners, with no classes."""
    corners, scores = np.sort(anchors.corners, axis=1), np.sort(anchors.scores)
    no_classes = np.zeros_like(anchors.class_ids)
    return _Anchors(corners, scores, no_classes, anchors.extras[1:], anchors.class_summary)


def _nearest_box_error(found: _Anchors, expected: _Anchors) -> float:
    """How far the reference's best boxes are from the nearest of ours."""
    corners = expected.corners[:, np.argsort(expected.scores[0])[-_ROWS_TO_MATCH:]]
    shifts = np.abs(found.corners[:, :, None] - corners[:, None]).max(axis=0).min(axis=0)
    return float(np.percentile(shifts / _box_sizes(corners), _MATCHED_PERCENTILE))


def _leading_class_error(found: _Anchors, expected: _Anchors) -> float:
    """1 if no class leads, or nearly leads, on both sides."""
    if expected.scores.max() < _CLEAR_SCORE:
        return 0
    ours, theirs = (
        side.class_ids[side.scores >= side.scores.max() - _TIED_SCORES]
        for side in (found, expected)
    )
    return float(not np.isin(ours, theirs).any())


def _box_sizes(corners: Array) -> Array:
    sides: Array = np.abs(corners[2:] - corners[:2]).max(axis=0)
    return np.maximum(sides, _SMALLEST_BOX_PIXELS)


def _high_percentile(differences: Array) -> float:
    return float(np.percentile(np.abs(differences), _PERCENTILE))


def _class_error(found: _Anchors, expected: _Anchors) -> float:
    """Below the best class, rounding swaps neighbours, so any rank counts as a match."""
    counts = expected.scores >= min(SMALLEST_SCORE, expected.scores.max())
    other_best = found.class_ids[0] != expected.class_ids[0]
    unlisted = (found.class_ids[:, None] != expected.class_ids).all(axis=1)
    return float(max(other_best[counts[0]].mean(), unlisted[counts].mean()))


def _summary_errors(ours: Array | None, theirs: Array | None) -> list[float]:
    if ours is None or theirs is None:
        return [0, 0]
    scales = np.maximum(1, np.abs(theirs).max(axis=1, keepdims=True) / _USUAL_LOGIT)
    return [float(error) for error in (np.abs(ours - theirs) / scales).max(axis=0)]


def _extra_error(found: _Anchors, expected: _Anchors) -> float:
    """RMS error relative to each row's spread, over all anchors and over the strongest alone."""
    worst, best = 0.0, expected.scores[0]
    for ours, theirs in zip(found.extras, expected.extras, strict=True):
        if ours.size:
            ours, theirs = (array.reshape(len(array), -1) for array in (ours, theirs))
            spreads = np.maximum(theirs.std(axis=1, keepdims=True), _SMALLEST_SPREAD)
            squares = np.square((ours - theirs) / spreads).mean(axis=0)
            is_per_anchor = len(squares) == len(best)
            strongest = np.argsort(best)[-_STRONGEST:] if is_per_anchor else slice(None)
            worst = max(worst, squares.mean(), squares[strongest].mean())
    return float(np.sqrt(worst))
