"""The steps around one session: letterbox, run, decode, filter."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from yolo_rocm.engines.session import Session
from yolo_rocm.errors import ModelError, SettingError
from yolo_rocm.models.decode import Decoder
from yolo_rocm.models.families import FAMILIES
from yolo_rocm.models.labels import select_classes
from yolo_rocm.types import Array, Detections, Image, Labels, ModelSpec
from yolo_rocm.vision.boxes import corners_of, nms, rotated_nms, upright_boxes
from yolo_rocm.vision.letterbox import MODES, Placement, fill_plain_input, letterbox
from yolo_rocm.vision.masks import build_masks
from yolo_rocm.vision.tiles import merge_tiles, tile_windows

log = logging.getLogger(__name__)

DEFAULT_NMS_THRESHOLD = 0.4
MAX_TILE_OVERLAP = 0.75
_SAME_OBJECT_IOU = 0.7
"""A model that needs no NMS can still see one object as a car and a truck, which then merge."""


@dataclass(frozen=True)
class RunOptions:
    """The options that act on the host, and so need no compile."""

    letterbox: str | None = None
    score_threshold: float = 0.25
    nms_threshold: float | None = None
    agnostic_nms: bool = False
    classes: Sequence[str | int] | None = None
    max_detections: int = 300
    tile: bool = False
    tile_overlap: float = 0.2

    def __post_init__(self) -> None:
        if self.letterbox not in (None, *MODES):
            raise SettingError(
                f'There is no letterbox "{self.letterbox}".', f"Use {', '.join(MODES)}."
            )
        for name, value in (("score", self.score_threshold), ("NMS", self.nms_threshold)):
            if value is not None and not 0 <= value <= 1:
                raise SettingError(f"The {name} threshold is {value}.", "Give 0 to 1.")
        if self.max_detections < 1:
            raise SettingError(f"The detection limit is {self.max_detections}.", "Give 1 or more.")
        if not 0 <= self.tile_overlap <= MAX_TILE_OVERLAP:
            raise SettingError(
                f"The tile overlap is {self.tile_overlap}.", f"Give 0 to {MAX_TILE_OVERLAP}."
            )
        if self.classes is not None and not self.classes:
            raise SettingError("The list of classes is empty.", "Leave it out to keep them all.")

    def check_against(self, spec: ModelSpec) -> None:
        """A graph with NMS built in cannot give back what it has already dropped."""
        is_lower = self.score_threshold < spec.built_in_score
        if is_lower and self.score_threshold == RunOptions.score_threshold:
            log.warning("This graph reports only scores above %g.", spec.built_in_score)
        if is_lower and self.score_threshold != RunOptions.score_threshold:
            flag, limit = "--score-threshold below", spec.built_in_score
        elif (self.nms_threshold or 0) > spec.built_in_iou:
            flag, limit = "--nms-threshold above", spec.built_in_iou
        else:
            return
        raise ModelError(
            f"This graph has its thresholds built in, so a {flag} {limit:g} cannot apply.",
            f"Give {limit:g}, drop --no-rewrite if you passed it, or export without NMS.",
        )


class Predictor:
    def __init__(self, session: Session, spec: ModelSpec, labels: Labels, options: RunOptions):
        self.session = session
        self._options = options
        self._spec = spec
        self._names = labels.names
        self._family = family = FAMILIES[spec.family]
        self._decode = Decoder(spec, labels)
        self._letterbox = options.letterbox or family.letterbox
        self._wanted = select_classes(labels, options.classes) if options.classes else None
        # On the tuned path the session's own buffer is the canvas.
        self._canvas = None if spec.tuned else np.empty((*spec.size, 3), np.uint8)
        self._placements: dict[int, Placement] = {}
        self._iou_threshold = options.nms_threshold
        if self._iou_threshold is None and (family.needs_nms or options.agnostic_nms):
            self._iou_threshold = min(DEFAULT_NMS_THRESHOLD, spec.built_in_iou)
        elif self._iou_threshold is None and labels.groups and family.classes_per_box > 1:
            self._iou_threshold = _SAME_OBJECT_IOU

    def detect(self, images: Sequence[Image], threshold: float | None = None) -> list[Detections]:
        """`threshold` replaces the score threshold, for a tracker that wants weak boxes too."""
        if self._options.tile:
            return [self._detect_tiled(image, threshold) for image in images]
        return self._detect_in_batches(images, threshold)

    def _detect_in_batches(
        self, images: Sequence[Image], threshold: float | None
    ) -> list[Detections]:
        found = []
        batch = len(self.session.input)
        for start in range(0, len(images), batch):
            # Spare slots keep what they held, so a short batch needs no other program.
            slots = list(enumerate(images[start : start + batch]))
            placements = [self.preprocess(image, slot) for slot, image in slots]
            outputs = self.session.run()
            found += [self.postprocess(outputs, placements[s], s, threshold) for s, _ in slots]
        return found

    def _detect_tiled(self, image: Image, threshold: float | None) -> Detections:
        options = self._options
        windows = tile_windows(image.shape[:2], self._spec.size, options.tile_overlap)
        tiles = [image[top:bottom, left:right] for left, top, right, bottom in windows]
        found = self._detect_in_batches(tiles, threshold)
        if len(found) == 1:
            return found[0]
        iou = DEFAULT_NMS_THRESHOLD if self._iou_threshold is None else self._iou_threshold
        return merge_tiles(found, windows, iou, options.agnostic_nms)[: options.max_detections]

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
        self,
        outputs: list[Array],
        placement: Placement,
        slot: int = 0,
        threshold: float | None = None,
    ) -> Detections:
        options = self._options
        if threshold is None:
            threshold = options.score_threshold
        boxes, scores, class_ids, extras = self._decode(outputs, slot, threshold)
        polygons = corners_of(boxes, extras[:, 0]) if self._family.task == "obb" else None
        if polygons is not None:
            boxes = upright_boxes(polygons)
        source_boxes = placement.to_source(boxes)
        left, top, right, bottom = source_boxes.T
        usable = (right > left) & (bottom > top)  # Not all in the padding.
        if self._wanted is not None:
            usable &= self._wanted[class_ids]
        rows = usable.nonzero()[0]

        if self._iou_threshold is None:
            order = np.argsort(-scores[rows], kind="stable")
        else:
            classes = None if options.agnostic_nms else class_ids[rows]
            suppress, shapes = (nms, boxes) if polygons is None else (rotated_nms, polygons)
            order = suppress(shapes[rows], scores[rows], classes, self._iou_threshold)
        rows = rows[order[: options.max_detections]]
        # A group's sum can pass 1. It is capped only now, so that NMS keeps the true best.
        capped = np.minimum(scores[rows], 1)
        found = Detections(source_boxes[rows], capped, class_ids[rows], self._names)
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


def _source_keypoints(points: Array, placement: Placement) -> Array:
    """Clipped to the image, with a score of 1 where the model gives none."""
    keypoints = np.ones((*points.shape[:2], 3), np.float32)
    keypoints[..., : points.shape[2]] = points
    in_source = placement.points_to_source(points[..., :2])
    keypoints[..., :2] = in_source.clip(0, placement.source_size[::-1])
    return keypoints
