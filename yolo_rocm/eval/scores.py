"""Matches detections to the truth by COCO's rules, and computes average precision.

hotcoco does the matching, and is tested to within 0.0001 of pycocotools' AP.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import cv2
import numpy as np

from yolo_rocm.errors import require
from yolo_rocm.eval.dataset import Annotation
from yolo_rocm.types import Array, Rle, Size

Shape = Literal["boxes", "oriented", "masks", "keypoints"]
COCO_POINTS = 17
MAX_DETECTIONS: dict[Shape, int] = {"boxes": 100, "oriented": 10_000, "masks": 100, "keypoints": 20}
"""COCO's limit for one class in one image. Aerial images, with oriented boxes, often hold more."""
_IOU_TYPES = {"boxes": "bbox", "oriented": "obb", "masks": "segm", "keypoints": "keypoints"}
_BODY_SHARE_OF_BOX = 0.53
"""The usual estimate of a person's area, which scales the keypoint tolerance."""

_THRESHOLDS = np.arange(1000) / 1000
RECALLS = np.linspace(0, 1, 101)
_IOU_75 = 5
"""The index of 0.75 among COCO's ten IoU thresholds."""


@dataclass(frozen=True, eq=False)
class EvalImage:
    """One image's truth and detections, in pixels and in the classes that are scored."""

    path: Path
    size: Size
    truth: list[Annotation]
    classes: Array
    scores: Array
    boxes: Array
    """Left, top, width and height."""
    masks: list[Rle] | None = None
    keypoints: Array | None = None
    polygons: Array | None = None

    def only(self, classes: Sequence[int]) -> Self:
        rows = np.flatnonzero(np.isin(self.classes, classes))
        arrays: dict[str, Any] = {
            name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        truth = [annotation for annotation in self.truth if annotation.category in classes]
        masks = self.masks and [self.masks[row] for row in rows]
        return replace(self, truth=truth, masks=masks, **arrays)


@dataclass(frozen=True)
class OperatingPoint:
    threshold: float
    f1: float
    precision: float
    recall: float


@dataclass(frozen=True, eq=False)
class Sweep:
    """What each score threshold gives, at IoU 0.5."""

    thresholds: Array
    precision: Array
    recall: Array
    f1: Array

    @property
    def best(self) -> OperatingPoint | None:
        """None if no threshold finds anything. Of tied thresholds, the middle one."""
        if not self.f1.any():
            return None
        tied = np.flatnonzero(self.f1 == self.f1.max())
        columns = (self.thresholds, self.f1, self.precision, self.recall)
        return OperatingPoint(*(float(column[tied[len(tied) // 2]]) for column in columns))


@dataclass(frozen=True, eq=False)
class ClassScore:
    name: str
    objects: int
    map50_95: float
    map50: float
    best_f1: OperatingPoint | None
    curve: Array
    """The precision at each of `RECALLS`, at IoU 0.5."""


@dataclass(frozen=True, eq=False)
class Scores:
    map50_95: float
    map50: float
    map75: float
    by_size: dict[str, float | None]
    sweep: Sweep
    classes: list[ClassScore]
    """Those that have labelled objects."""

    @property
    def objects(self) -> int:
        return sum(score.objects for score in self.classes)

    @property
    def best_f1(self) -> OperatingPoint | None:
        return self.sweep.best


@dataclass(frozen=True, eq=False)
class _Matches:
    precision: Array
    """[10 IoUs, 101 recalls, classes, sizes], and -1 where nothing is labelled."""
    sizes: list[str]
    objects: Array
    """How many of each class there are to find."""
    classes: Array
    scores: Array
    are_true_positives: Array
    """`classes`, `scores` and this have a row for each detection that counts at IoU 0.5."""


def score_images(
    images: Sequence[EvalImage], names: Sequence[str], shape: Shape, lowest_score: float
) -> Scores | None:
    """None if no object is labelled with this shape."""
    matches = _match(images, len(names), shape)
    if not matches.objects.any():
        return None
    thresholds = np.append(lowest_score, _THRESHOLDS[lowest_score < _THRESHOLDS])
    classes = []
    for index in np.flatnonzero(matches.objects).tolist():
        own, objects = matches.classes == index, int(matches.objects[index])
        best = _sweep(
            matches.scores[own], matches.are_true_positives[own], objects, thresholds
        ).best
        table = matches.precision[:, :, index, 0]
        ap, ap50 = float(table.mean()), float(table[0].mean())
        classes.append(ClassScore(names[index], objects, ap, ap50, best, table[0]))
    labelled = matches.precision[:, :, matches.objects > 0, 0]
    by_size = {size: _mean(matches.precision[..., i]) for i, size in enumerate(matches.sizes) if i}
    sweep = _sweep(
        matches.scores, matches.are_true_positives, int(matches.objects.sum()), thresholds
    )
    ap, ap50, ap75 = (float(part.mean()) for part in (labelled, labelled[0], labelled[_IOU_75]))
    return Scores(ap, ap50, ap75, by_size, sweep, classes)


def oriented_box(points: Array) -> list[float]:
    """The smallest rectangle around the points: its centre, width, height and clockwise radians."""
    centre, size, degrees = cv2.minAreaRect(points.astype(np.float32))
    return [*centre, *size, math.radians(degrees)]


def _match(images: Sequence[EvalImage], class_count: int, shape: Shape) -> _Matches:
    hotcoco = require("hotcoco")
    points = next((i.keypoints.shape[1] for i in images if i.keypoints is not None), 0)
    truth = hotcoco.COCO(_coco_truth(images, class_count, shape, points))
    found = truth.load_res(_coco_results(images, shape))

    def evaluated(**settings: Any) -> Any:
        evaluation = hotcoco.COCOeval(truth, found, _IOU_TYPES[shape])
        if shape == "keypoints" and points != COCO_POINTS:
            settings["kpt_oks_sigmas"] = [1 / points] * points
        if shape == "oriented":
            settings["max_dets"] = [MAX_DETECTIONS[shape]]
        for name, value in settings.items():
            setattr(evaluation.params, name, value)
        evaluation.evaluate()
        return evaluation

    full = evaluated()
    full.accumulate()
    # A second pass, because reading every IoU and size back into Python takes gigabytes.
    at_iou_50 = evaluated(iou_thrs=[0.5], area_rng=full.params.area_rng[:1], area_rng_lbl=["all"])
    objects = np.zeros(class_count, int)
    rows = [np.zeros((0, 3))]
    for cell in filter(None, at_iou_50.eval_imgs):
        category, scores = cell["category_id"] - 1, cell["dtScores"]
        objects[category] += len(cell["gtIgnore"]) - sum(cell["gtIgnore"])
        table = np.column_stack([np.full(len(scores), category), scores, cell["dtMatches"][0]])
        rows.append(table[~np.array(cell["dtIgnore"][0], bool)])
    classes, scores, matched_ids = np.vstack(rows).T
    precision = np.asarray(full.eval["precision"])[..., -1]
    sizes = list(full.params.area_rng_lbl)
    return _Matches(precision, sizes, objects, classes.astype(int), scores, matched_ids > 0)


def _coco_truth(
    images: Sequence[EvalImage], class_count: int, shape: Shape, points: int
) -> dict[str, Any]:
    sizes: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, image in enumerate(images, start=1):
        sizes.append({"id": image_id, "height": image.size[0], "width": image.size[1]})
        for annotation in image.truth:
            ids = {"id": len(annotations) + 1, "image_id": image_id}
            annotations.append(ids | _coco_annotation(annotation, image.size, shape, points))
    categories = [{"id": number, "name": str(number)} for number in range(1, class_count + 1)]
    return {"images": sizes, "annotations": annotations, "categories": categories}


def _coco_annotation(
    annotation: Annotation, size: Size, shape: Shape, points: int
) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "category_id": annotation.category + 1,
        "bbox": annotation.box.tolist(),
        "area": annotation.area or _area(annotation, size, shape),
        "iscrowd": int(annotation.is_crowd),
    }
    if shape == "masks":
        entry["segmentation"] = _rle(annotation, size)
    elif shape == "oriented":
        entry["obb"] = oriented_box(annotation.outline)
    elif shape == "keypoints":
        keypoints = np.zeros((points, 3)) if annotation.keypoints is None else annotation.keypoints
        entry["keypoints"] = keypoints.ravel().tolist()
        entry["num_keypoints"] = int((keypoints[:, 2] > 0).sum())
    return entry


def _area(annotation: Annotation, size: Size, shape: Shape) -> float:
    if annotation.mask is not None:
        return float(require("hotcoco").mask.area(_rle(annotation, size)))
    return float(annotation.box[2:].prod()) * (_BODY_SHARE_OF_BOX if shape == "keypoints" else 1)


def _rle(annotation: Annotation, size: Size) -> Any:
    masks, mask = require("hotcoco").mask, annotation.mask
    if isinstance(mask, dict):
        return masks.fr_py_objects(mask, *size) if isinstance(mask["counts"], list) else mask
    # Only a crowd comes here without a mask, and its box is then the region to ignore.
    polygons = [polygon.ravel().tolist() for polygon in mask or [annotation.outline]]
    return masks.merge(masks.fr_py_objects(polygons, *size))


def _coco_results(images: Sequence[EvalImage], shape: Shape) -> Array | list[dict[str, Any]]:
    if shape == "boxes":
        tables = [
            np.column_stack([np.full(len(i.scores), image_id), i.boxes, i.scores, i.classes + 1])
            for image_id, i in enumerate(images, start=1)
        ]
        return np.vstack(tables) if any(map(len, tables)) else []
    found = []
    for image_id, image in enumerate(images, start=1):
        for row, score in enumerate(image.scores.tolist()):
            entry = {"image_id": image_id, "category_id": int(image.classes[row]) + 1}
            if image.masks is not None:
                found.append({**entry, "score": score, "segmentation": image.masks[row]})
            elif image.polygons is not None:
                found.append({**entry, "score": score, "obb": oriented_box(image.polygons[row])})
            elif image.keypoints is not None:
                points = image.keypoints[row].ravel().tolist()
                found.append({**entry, "score": score, "keypoints": points})
    return found


def _mean(precision: Array) -> float | None:
    known = precision[precision >= 0]
    return float(known.mean()) if known.size else None


def _sweep(scores: Array, are_true_positives: Array, objects: int, thresholds: Array) -> Sweep:
    def count_above(values: Array) -> Array:
        # `detect` compares in float32, where a score of 0.3 is not above a threshold of 0.3.
        limits = thresholds.astype(np.float32)
        return len(values) - np.searchsorted(np.sort(values), limits, side="right")

    reported, true_positives = count_above(scores), count_above(scores[are_true_positives])
    precision = np.where(reported > 0, true_positives / reported.clip(min=1), np.nan)
    return Sweep(
        thresholds, precision, true_positives / objects, 2 * true_positives / (reported + objects)
    )
