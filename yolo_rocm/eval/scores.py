"""Matches detections to the truth by COCO's rules, and computes average precision."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from yolo_rocm.detector import Detector
from yolo_rocm.errors import InputError
from yolo_rocm.eval.classes import Matching
from yolo_rocm.eval.dataset import Annotation, Dataset, Sample
from yolo_rocm.extras import require
from yolo_rocm.inputs.sources import single_source
from yolo_rocm.types import Array, Result, Size
from yolo_rocm.vision.masks import Rle, encode_masks

Shape = Literal["boxes", "masks", "keypoints"]
COCO_POINTS = 17
MOST_SCORED: dict[Shape, int] = {"boxes": 100, "masks": 100, "keypoints": 20}
"""Detections of one class in one image."""
_IOU_TYPES = {"boxes": "bbox", "masks": "segm", "keypoints": "keypoints"}
_BODY_SHARE_OF_BOX = 0.53
"""The usual stand-in for a person's area, which sets the tolerance of keypoints."""

THRESHOLDS = np.arange(1000) / 1000
RECALLS = np.linspace(0, 1, 101)
_IOU_75 = 5


@dataclass(frozen=True, eq=False)
class Scene:
    """One image's truth and detections, in pixels and in the classes that are scored."""

    size: Size
    truth: list[Annotation]
    classes: Array
    scores: Array
    boxes: Array
    """Left, top, width and height."""
    masks: list[Rle] | None = None
    keypoints: Array | None = None


def detect_scenes(
    detector: Detector, dataset: Dataset, matching: Matching
) -> Iterator[tuple[Result, Scene | None]]:
    """A result for every sample, with a scene unless it failed."""
    readable = []
    for sample in dataset.samples:
        if error := _not_an_image(str(sample.path)):
            yield Result(str(sample.path), error), None
        else:
            readable.append(sample)
    with closing(detector.stream([sample.path for sample in readable])) as results:
        for sample, result in zip(readable, results, strict=True):
            if error := result.error or _size_conflict(sample, result):
                yield Result(result.source, error), None
            else:
                yield result, _scene(sample, result, matching, dataset.is_in_fractions)


def _not_an_image(path: str) -> InputError | None:
    """A stream would take these for a folder, a glob, a camera or a video."""
    if not os.path.isfile(path):
        return InputError(f'The image "{path}" is missing.', "Restore it, or check --images.")
    source = single_source(path)
    if source is None or source.kind != "image":
        return InputError(f'"{path}" is not an image.', "Remove it from the data set.")
    return None


def _size_conflict(sample: Sample, result: Result) -> InputError | None:
    height, width = size = result.frame.height, result.frame.width
    masks = [a.mask for a in sample.annotations if isinstance(a.mask, dict)]
    for claimed in [sample.size or size, *(tuple(mask["size"]) for mask in masks)]:
        if claimed != size:
            return InputError(
                f'"{sample.path}" is {width} wide and {height} high, but was labelled as '
                f"{claimed[-1]} wide and {claimed[0]} high.",
                "It was probably labelled without its EXIF rotation: remove that tag."
                if claimed == size[::-1]
                else "Use the images that were labelled, at their original size.",
            )
    return None


def _scene(sample: Sample, result: Result, matching: Matching, is_in_fractions: bool) -> Scene:
    size = result.frame.height, result.frame.width
    truth = [
        replace(a.in_pixels(size) if is_in_fractions else a, category=category)
        for a in sample.annotations
        if (category := matching.of_category.get(a.category)) is not None
    ]
    found = result.detections
    classes = np.array([matching.of_class_id.get(i, -1) for i in found.class_ids.tolist()], int)
    found, classes = found[classes >= 0], classes[classes >= 0]
    boxes = found.boxes.astype(float)
    boxes[:, 2:] -= boxes[:, :2]
    masks = None if found.masks is None else encode_masks(found.masks)
    return Scene(size, truth, classes, found.scores, boxes, masks, found.keypoints)


@dataclass(frozen=True, eq=False)
class Matches:
    precision: Array
    """[10 IoUs, 101 recalls, classes, sizes], and -1 where nothing is labelled."""
    sizes: list[str]
    objects: Array
    """How many of each class there are to find."""
    classes: Array
    scores: Array
    are_right: Array
    """These three have a row for each detection that counts at IoU 0.5."""


def match(scenes: Sequence[Scene], class_count: int, shape: Shape) -> Matches:
    hotcoco = require("hotcoco")
    points = next((s.keypoints.shape[1] for s in scenes if s.keypoints is not None), 0)
    truth = hotcoco.COCO(_truth(scenes, class_count, shape, points))
    found = truth.load_res(_found(scenes, shape))

    def evaluated(**settings: Any) -> Any:
        evaluation = hotcoco.COCOeval(truth, found, _IOU_TYPES[shape])
        if shape == "keypoints" and points != COCO_POINTS:
            settings["kpt_oks_sigmas"] = [1 / points] * points
        for name, value in settings.items():
            setattr(evaluation.params, name, value)
        evaluation.evaluate()
        return evaluation

    full = evaluated()
    full.accumulate()
    # A second pass, because reading every IoU and size back into Python takes gigabytes.
    loose = evaluated(iou_thrs=[0.5], area_rng=full.params.area_rng[:1], area_rng_lbl=["all"])
    objects = np.zeros(class_count, int)
    rows = [np.zeros((0, 3))]
    for cell in filter(None, loose.eval_imgs):
        category, scores = cell["category_id"] - 1, cell["dtScores"]
        objects[category] += len(cell["gtIgnore"]) - sum(cell["gtIgnore"])
        table = np.column_stack([np.full(len(scores), category), scores, cell["dtMatches"][0]])
        rows.append(table[~np.array(cell["dtIgnore"][0], bool)])
    classes, scores, partners = np.vstack(rows).T
    precision = np.asarray(full.eval["precision"])[..., -1]
    sizes = list(full.params.area_rng_lbl)
    return Matches(precision, sizes, objects, classes.astype(int), scores, partners > 0)


def _truth(scenes: Sequence[Scene], class_count: int, shape: Shape, points: int) -> dict[str, Any]:
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, scene in enumerate(scenes, start=1):
        images.append({"id": image_id, "height": scene.size[0], "width": scene.size[1]})
        for annotation in scene.truth:
            ids = {"id": len(annotations) + 1, "image_id": image_id}
            annotations.append(ids | _entry(annotation, scene.size, shape, points))
    categories = [{"id": number, "name": str(number)} for number in range(1, class_count + 1)]
    return {"images": images, "annotations": annotations, "categories": categories}


def _entry(annotation: Annotation, size: Size, shape: Shape, points: int) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "category_id": annotation.category + 1,
        "bbox": annotation.box.tolist(),
        "area": annotation.area or _area(annotation, size, shape),
        "iscrowd": int(annotation.is_crowd),
    }
    if shape == "masks":
        entry["segmentation"] = _rle(annotation, size)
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
    corners = annotation.box[:2] + annotation.box[2:] * np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    polygons = [polygon.ravel().tolist() for polygon in mask or [corners]]
    return masks.merge(masks.fr_py_objects(polygons, *size))


def _found(scenes: Sequence[Scene], shape: Shape) -> Array | list[dict[str, Any]]:
    if shape == "boxes":
        tables = [
            np.column_stack([np.full(len(s.scores), image_id), s.boxes, s.scores, s.classes + 1])
            for image_id, s in enumerate(scenes, start=1)
        ]
        return np.vstack(tables) if any(map(len, tables)) else []
    found = []
    for image_id, scene in enumerate(scenes, start=1):
        for row, score in enumerate(scene.scores.tolist()):
            entry = {"image_id": image_id, "category_id": int(scene.classes[row]) + 1}
            if scene.masks is not None:
                found.append({**entry, "score": score, "segmentation": scene.masks[row]})
            elif scene.keypoints is not None:
                points = scene.keypoints[row].ravel().tolist()
                found.append({**entry, "score": score, "keypoints": points})
    return found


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
    def best(self) -> OperatingPoint:
        """Of equally good thresholds, the middle one has the most margin."""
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
    """None if no threshold finds anything."""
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
        return _best(self.sweep)


def summarise(matches: Matches, names: Sequence[str], lowest_score: float) -> Scores:
    thresholds = np.append(lowest_score, THRESHOLDS[lowest_score < THRESHOLDS])
    classes = []
    for index in np.flatnonzero(matches.objects).tolist():
        own, objects = matches.classes == index, int(matches.objects[index])
        best = _best(_sweep(matches.scores[own], matches.are_right[own], objects, thresholds))
        table = matches.precision[:, :, index, 0]
        ap, ap50 = float(table.mean()), float(table[0].mean())
        classes.append(ClassScore(names[index], objects, ap, ap50, best, table[0]))
    labelled = matches.precision[:, :, matches.objects > 0, 0]
    by_size = {size: _mean(matches.precision[..., i]) for i, size in enumerate(matches.sizes) if i}
    sweep = _sweep(matches.scores, matches.are_right, int(matches.objects.sum()), thresholds)
    ap, ap50, ap75 = (float(part.mean()) for part in (labelled, labelled[0], labelled[_IOU_75]))
    return Scores(ap, ap50, ap75, by_size, sweep, classes)


def _best(sweep: Sweep) -> OperatingPoint | None:
    return sweep.best if sweep.f1.any() else None


def _mean(precision: Array) -> float | None:
    known = precision[precision >= 0]
    return float(known.mean()) if known.size else None


def _sweep(scores: Array, are_right: Array, objects: int, thresholds: Array) -> Sweep:
    def count_above(values: Array) -> Array:
        return len(values) - np.searchsorted(np.sort(values), thresholds, side="right")

    reported, right = count_above(scores), count_above(scores[are_right])
    precision = np.where(reported > 0, right / reported.clip(min=1), np.nan)
    return Sweep(thresholds, precision, right / objects, 2 * right / (reported + objects))
