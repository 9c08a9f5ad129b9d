"""One evaluation, from a data set and a model to a report."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import numpy as np

from yolo_rocm.detector import Detector
from yolo_rocm.errors import InputError
from yolo_rocm.eval.classes import Matching, match_classes
from yolo_rocm.eval.dataset import Annotation, Dataset, Sample
from yolo_rocm.eval.layouts import read_dataset
from yolo_rocm.eval.provenance import find_model_labels
from yolo_rocm.eval.report import Report
from yolo_rocm.eval.scores import (
    COCO_POINTS,
    MAX_DETECTIONS,
    EvalImage,
    Scores,
    Shape,
    score_images,
)
from yolo_rocm.inputs.sources import single_source
from yolo_rocm.models import coco
from yolo_rocm.models.families import FAMILIES
from yolo_rocm.models.labels import class_names
from yolo_rocm.models.model import Model, is_mxr
from yolo_rocm.models.mxr_model import read_sidecar
from yolo_rocm.models.onnx_file import OnnxFile
from yolo_rocm.models.spec import ModelSpec
from yolo_rocm.outputs.dataset.formats import cut_at_edges
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.types import Array, Result, Size

log = logging.getLogger(__name__)

Observer = Callable[[Result], None]
"""Called with each image's result."""

SCORE_THRESHOLD = 0.001
NMS_THRESHOLD = 0.7
_USUAL_DETECTIONS = 300
_DETECTIONS_PER_OBJECT = 3


@contextmanager
def open_for_scoring(settings: DetectorSettings, score: float | None) -> Iterator[Detector]:
    """A detector whose unset thresholds are those that published figures use."""
    iou = settings.detection.nms_threshold
    # The defaults depend on the model, so it is loaded with a threshold that suits any.
    settings = settings.but(score_threshold=1 if score is None else score)
    with Detector.open(settings) as detector:
        spec = detector.model.spec
        if score is None:
            score = max(SCORE_THRESHOLD, spec.built_in_score)
            if score > SCORE_THRESHOLD:
                log.warning("Warning: this graph drops scores below %g, which lowers AP.", score)
        if iou is None and (FAMILIES[spec.family].needs_nms or settings.detection.agnostic_nms):
            iou = min(NMS_THRESHOLD, spec.built_in_iou)
        detector.settings = settings.but(score_threshold=score, nms_threshold=iou)
        yield detector


def points_of(model: Model) -> int | None:
    """How many keypoints it has, for `read_dataset`."""
    return model.spec.keypoint_shape[0] if model.spec.keypoint_shape else None


class Evaluation:
    def __init__(self, detector: Detector, dataset: Dataset, is_checked: bool = False) -> None:
        """`detector` comes from `open_for_scoring`. `is_checked` is the flag --checked."""
        self._detector, self._dataset, model = detector, dataset, detector.model
        unmerged_names = _unmerged_names(model, detector.settings)
        classes = detector.settings.detection.classes
        self._matching = match_classes(dataset, model.labels, unmerged_names, classes)
        self._shapes = _shapes(model.spec, dataset, self._matching)
        _limit_detections(detector, dataset)
        self._model_labels = None if is_checked else find_model_labels(dataset, model)
        if self._model_labels:
            self._model_labels.refuse_own(len(dataset.samples))

    def run(self, observe: Observer) -> Report:
        images, failures = self._detect(self._detector, observe)
        for shape in self._shapes:
            _warn_of_crowding(images, shape)
        report = Report(
            self._detector.model.description,
            self._detector.settings,
            images,
            [*self._dataset.failures, *failures],
            self._matching,
            self._score(images),
        )
        return self._with_model_labels(report)

    def _with_model_labels(self, report: Report) -> Report:
        if self._model_labels is None:
            return report
        labels, images = self._model_labels.given(report.images), report.images
        labels.refuse_own(len(images), report.box_scores.map50_95)
        changed, scores = [image for image in images if image.path not in labels.unchanged], None
        if labels.unchanged and any(image.truth for image in changed):
            lowest = report.settings.detection.score_threshold
            scores = score_images(changed, self._matching.names, report.box_shape, lowest)
        report = replace(report, model_labels=labels, on_changed=scores)
        if not report.is_accuracy:
            log.warning(
                "Warning: these scores are agreement with %s, not accuracy. Correct its labels, "
                "and add --checked to `eval` once you have checked every image.",
                labels.names,
                extra={"once": True},
            )
        return report

    def with_baseline(self, report: Report, observe: Observer) -> Report:
        """Adds what the same classes score if detections are only renamed, not merged."""
        model = self._detector.model
        if not model.labels.groups:
            return report
        if is_mxr(model.files[0]):
            log.info("To see what merging buys, score the ONNX file instead of the .mxr.")
            return report
        log.info("Running again without merging, to compare. --no-baseline skips this.")
        members = tuple(self._matching.of_class_id)
        settings = self._detector.settings.but(model=model.files[0], classes=members)
        settings = settings.but(aggregate_labels=False, groups=None)
        with Detector.open(settings) as detector:
            images, _ = self._detect(detector, observe)
        if len(images) != len(report.images):
            raise InputError("The images changed between the two runs.", "Run it again.")
        return replace(report, without_merging=self._score(images))

    def _detect(
        self, detector: Detector, observe: Observer
    ) -> tuple[list[EvalImage], list[InputError]]:
        images, failures, readable = [], [], []

        def fail(source: str, error: InputError) -> None:
            observe(Result(source, error))
            failures.append(error)

        for sample in self._dataset.samples:
            if error := _not_an_image(str(sample.path)):
                fail(str(sample.path), error)
            else:
                readable.append(sample)
        with closing(detector.stream([sample.path for sample in readable])) as results:
            # Labels are for a file's first picture, which is the one that trainers read.
            firsts = (next(group) for _, group in groupby(results, attrgetter("origin")))
            for sample, result in zip(readable, firsts, strict=True):
                if error := result.error or _size_conflict(sample, result):
                    fail(result.source, error)
                else:
                    images.append(
                        _eval_image(sample, result, self._matching, self._dataset.is_in_fractions)
                    )
                    observe(result)
        if all(annotation.is_crowd for image in images for annotation in image.truth):
            raise InputError(
                "There is nothing to score: no usable image has a labelled object.",
                "Check --images and the labels.",
            )
        return images, failures

    def _score(self, images: Sequence[EvalImage]) -> dict[Shape, Scores]:
        names, lowest = self._matching.names, self._detector.settings.detection.score_threshold
        scores = {}
        for shape in self._shapes:
            if found := score_images(images, names, shape, lowest):
                scores[shape] = found
            else:
                log.warning("Warning: no usable image has labelled %s.", shape)
        return scores


def _limit_detections(detector: Detector, dataset: Dataset) -> None:
    """To the usual number, unless that would cut off labelled objects or the user gave another."""
    if detector.settings.detection.max_detections:
        return
    most = max(len(sample.annotations) for sample in dataset.samples)
    if (limit := max(_USUAL_DETECTIONS, _DETECTIONS_PER_OBJECT * most)) > _USUAL_DETECTIONS:
        log.info("An image has %d objects, so up to %d detections are scored.", most, limit)
    detector.settings = detector.settings.but(max_detections=limit)


def box_ap(annotations: Path, settings: DetectorSettings) -> float:
    """The boxes' AP50-95 as `eval` gives it, but an image that cannot be scored is an error."""
    with open_for_scoring(settings, None) as detector:
        dataset = read_dataset(annotations, model_points=points_of(detector.model))
        report = Evaluation(detector, dataset).run(lambda _: None)
    if report.failures:
        raise report.failures[0]
    return report.box_scores.map50_95


def _not_an_image(path: str) -> InputError | None:
    """Checked first, because `stream` would take these for a folder, glob, camera or video."""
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


def _eval_image(
    sample: Sample, result: Result, matching: Matching, is_in_fractions: bool
) -> EvalImage:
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
    masks = None if found.masks is None else found.masks.to_rle()
    return EvalImage(
        sample.path,
        size,
        truth,
        classes,
        found.scores,
        boxes,
        masks,
        found.keypoints,
        None if found.polygons is None else _cut_like(found.polygons, truth, size),
    )


def _cut_like(polygons: Array, truth: Sequence[Annotation], size: Size) -> Array:
    """Oriented boxes, cut at the image's edges unless its labels cross them."""
    height, width = size
    if any(((one.outline < -1) | (one.outline > (width + 1, height + 1))).any() for one in truth):
        return polygons
    return np.reshape([cut_at_edges(corners, width, height) for corners in polygons], (-1, 4, 2))


def _shapes(spec: ModelSpec, dataset: Dataset, matching: Matching) -> list[Shape]:
    """The shapes that both the model and the labels have."""
    truth = [a for a in dataset.annotations if a.category in matching.of_category]
    objects = [annotation for annotation in truth if not annotation.is_crowd]
    if spec.task == "obb":
        return ["oriented" if _have_polygons(objects) else "boxes"]
    if _look_oriented(objects):
        log.warning(
            "Warning: the labels look like oriented boxes, but this model's boxes are upright, "
            "so they are scored against the upright box around each label."
        )
    if spec.task == "segment" and _have_masks(objects):
        return ["boxes", "masks"]
    if spec.keypoint_shape is not None and _have_keypoints(truth, spec.keypoint_shape[0]):
        return ["boxes", "keypoints"]
    return ["boxes"]


def _have_polygons(truth: Sequence[Annotation]) -> bool:
    if lacking := sum(not isinstance(annotation.mask, list) for annotation in truth):
        log.warning(
            "Warning: this model's boxes are oriented, but %d of the %d labelled objects have no "
            "polygon. Angles are not scored, only the upright box around each detection.",
            lacking,
            len(truth),
        )
    return not lacking


def _look_oriented(truth: Sequence[Annotation]) -> bool:
    """Every label has four corners, and some are not those of an upright box."""
    return all(len(annotation.outline) == 4 for annotation in truth) and any(
        len(np.unique(annotation.outline)) > 4 for annotation in truth
    )


def _have_masks(truth: Sequence[Annotation]) -> bool:
    if lacking := sum(annotation.mask is None for annotation in truth):
        log.warning(
            "Warning: masks are not scored, as %d of the %d labelled objects have none.",
            lacking,
            len(truth),
        )
    return not lacking


def _have_keypoints(truth: Sequence[Annotation], points: int) -> bool:
    counts = {len(a.keypoints) for a in truth if a.keypoints is not None}
    if counts != {points}:
        log.warning(
            "Warning: keypoints are not scored, as the model has %d and the labels have %s.",
            points,
            " or ".join(map(str, sorted(counts))) or "none",
        )
    elif points != COCO_POINTS:
        log.info("These are not COCO's keypoints, so each gets the OKS sigma 1/%d.", points)
    return counts == {points}


def _warn_of_crowding(images: Sequence[EvalImage], shape: Shape) -> None:
    counts = (Counter(annotation.category for annotation in image.truth) for image in images)
    if crowded := sum(max(count.values(), default=0) > MAX_DETECTIONS[shape] for count in counts):
        log.warning(
            "Warning: COCO's rules score only the best %d %s of a class in an image. "
            "Images with more objects than that, which lower recall: %d.",
            MAX_DETECTIONS[shape],
            {"keypoints": "poses", "oriented": "boxes"}.get(shape, shape),
            crowded,
        )


def _unmerged_names(model: Model, settings: DetectorSettings) -> list[Sequence[str]]:
    """What the classes were called before they merged: in any label file, then in the model."""
    if not model.labels.groups:
        return []
    path, count = model.files[0], len(model.labels.names)
    if is_mxr(path):
        sidecar = read_sidecar(path)
        own, saved = None, sidecar.class_names if sidecar else None
    else:
        own = saved = OnnxFile(path, settings.model.family).info.names
    namings: list[Sequence[str]] = [class_names(settings.model.labels, count, saved)]
    if own := own or (coco.NAMES if count == len(coco.NAMES) else None):
        namings.append(own)
    return namings
