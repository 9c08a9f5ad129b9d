"""One model on one session: letterbox, run, decode, filter."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from yolo_rocm.engines.session import Session
from yolo_rocm.errors import ModelError
from yolo_rocm.models.decode import Decoder
from yolo_rocm.models.families import FAMILIES
from yolo_rocm.models.labels import select_classes
from yolo_rocm.options import Options
from yolo_rocm.types import Array, Detections, Frame, Image, Labels, ModelSpec, Result
from yolo_rocm.vision.boxes import corners_of, nms, rotated_nms, upright_boxes
from yolo_rocm.vision.letterbox import Placement, fill_plain_input, letterbox
from yolo_rocm.vision.masks import build_masks
from yolo_rocm.vision.tiles import enlarge, merge_tiles, tile_windows

log = logging.getLogger(__name__)

DEFAULT_NMS_THRESHOLD = 0.4
_SAME_OBJECT_IOU = 0.7
"""Merged classes need NMS on any model: one object can be both a car and a truck."""


def check_thresholds(options: Options, spec: ModelSpec) -> None:
    """Refuses thresholds that are looser than those built into the graph."""
    is_lower = options.score_threshold < spec.built_in_score
    is_default = options.score_threshold == Options.score_threshold
    if is_lower and is_default:
        log.warning("This graph reports only scores above %g.", spec.built_in_score)
    if is_lower and not is_default:
        flag, limit = "--score-threshold below", spec.built_in_score
    elif (options.nms_threshold or 0) > spec.built_in_iou:
        flag, limit = "--nms-threshold above", spec.built_in_iou
    else:
        return
    raise ModelError(
        f"This graph has its thresholds built in, so a {flag} {limit:g} cannot apply.",
        f"Give {limit:g}, drop --no-rewrite if you passed it, or export without NMS.",
    )


class Predictor:
    def __init__(self, session: Session, spec: ModelSpec, labels: Labels, letterbox: str | None):
        self.session = session
        self._spec, self._labels = spec, labels
        self._family = FAMILIES[spec.family]
        self._decode = Decoder(spec, labels)
        self._letterbox = letterbox or spec.letterbox or self._family.letterbox
        self._class_mask = functools.cache(functools.partial(select_classes, labels))
        # On the tuned path the session's own buffer is the canvas.
        self._canvas = None if spec.tuned else np.empty((*spec.size, 3), np.uint8)
        self._placements: dict[int, Placement] = {}

    def detect_frames(self, frames: Sequence[Frame], options: Options) -> list[Result]:
        images = [frame.model_input for frame in frames]
        detections = self.detect(images, options)
        return [
            Result.of(frame, enlarge(found, image.shape[:2], (frame.height, frame.width)))
            for frame, image, found in zip(frames, images, detections, strict=True)
        ]

    def detect(self, images: Sequence[Image], options: Options) -> list[Detections]:
        if options.tile:
            return [self._detect_tiled(image, options) for image in images]
        return self._detect_in_batches(images, options)

    def _detect_in_batches(self, images: Sequence[Image], options: Options) -> list[Detections]:
        found = []
        batch = len(self.session.input)
        for start in range(0, len(images), batch):
            # A short batch runs at full size, and the unused slots' outputs are ignored.
            slots = list(enumerate(images[start : start + batch]))
            placements = [self.preprocess(image, slot) for slot, image in slots]
            outputs = self.session.run()
            found += [self.postprocess(outputs, placements[s], options, s) for s, _ in slots]
        return found

    def _detect_tiled(self, image: Image, options: Options) -> Detections:
        windows = tile_windows(image.shape[:2], self._spec.size, options.tile_overlap)
        tiles = [image[top:bottom, left:right] for left, top, right, bottom in windows]
        found = self._detect_in_batches(tiles, options)
        if len(found) == 1:
            return found[0]
        if (iou := self._nms_threshold(options)) is None:
            iou = DEFAULT_NMS_THRESHOLD
        merged = merge_tiles(found, windows, iou, options.agnostic_nms)[: options.max_detections]
        misses = [part._near_miss for part in found if part._near_miss]
        return replace(merged, _near_miss=max(misses)) if misses and not len(merged) else merged

    def preprocess(self, image: Image, slot: int = 0) -> Placement:
        if self._canvas is None:
            previous = self._placements.pop(slot, None)
            placement = self._fit(image, self.session.input[slot], previous)
            self._placements[slot] = placement
            return placement
        placement = self._fit(image, self._canvas)
        fill_plain_input(self.session.input[slot], self._canvas, self._spec.normalisation)
        return placement

    def _fit(self, image: Image, canvas: Image, previous: Placement | None = None) -> Placement:
        return letterbox(image, canvas, self._letterbox, previous, self._family.corner_padding)

    def postprocess(
        self, outputs: list[Array], placement: Placement, options: Options, slot: int = 0
    ) -> Detections:
        boxes, scores, class_ids, extras = self._decode(outputs, slot, options.score_threshold)
        polygons = corners_of(boxes, extras[:, 0]) if self._family.task == "obb" else None
        if polygons is not None:
            boxes = upright_boxes(polygons)
        source_boxes = placement.to_source(boxes)
        left, top, right, bottom = source_boxes.T
        usable = (right > left) & (bottom > top)  # False for a box that is all in the padding.
        if options.classes:
            usable &= self._class_mask(options.classes)[class_ids]
        rows = usable.nonzero()[0]

        if (iou := self._nms_threshold(options)) is None:
            order = np.argsort(-scores[rows], kind="stable")
        else:
            classes = None if options.agnostic_nms else class_ids[rows]
            suppress, shapes = (nms, boxes) if polygons is None else (rotated_nms, polygons)
            order = suppress(shapes[rows], scores[rows], classes, iou)
        rows = rows[order[: options.max_detections]]
        # A group's sum can pass 1. It is capped only now, so that NMS keeps the true best.
        capped = np.minimum(scores[rows], 1)
        found = Detections(source_boxes[rows], capped, class_ids[rows], self._labels.names)
        if options.finds_near_miss and not len(rows):
            wanted = self._class_mask(options.classes) if options.classes else None
            found = replace(found, _near_miss=self._decode.near_miss(placement.window, wanted))
        if polygons is not None:
            return replace(found, polygons=placement.points_to_source(polygons[rows]))
        if self._spec.keypoint_shape is not None:
            points = extras[rows].reshape(-1, *self._spec.keypoint_shape)
            return replace(found, keypoints=_source_keypoints(points, placement))
        if self._family.task == "segment":
            prototypes = np.asarray(outputs[1][slot], np.float32)
            masks = build_masks(extras[rows], prototypes, found.boxes, placement, self._spec.size)
            return replace(found, masks=masks)
        return found

    def _nms_threshold(self, options: Options) -> float | None:
        """None for no NMS."""
        if options.nms_threshold is not None:
            return options.nms_threshold
        if self._family.needs_nms or options.agnostic_nms:
            return min(DEFAULT_NMS_THRESHOLD, self._spec.built_in_iou)
        may_merge = self._labels.groups and self._family.classes_per_box > 1
        return _SAME_OBJECT_IOU if may_merge else None


def _source_keypoints(points: Array, placement: Placement) -> Array:
    """Clipped to the image, with a score of 1 where the model gives none."""
    keypoints = np.ones((*points.shape[:2], 3), np.float32)
    keypoints[..., : points.shape[2]] = points
    in_source = placement.points_to_source(points[..., :2])
    keypoints[..., :2] = in_source.clip(0, placement.source_size[::-1])
    return keypoints
