"""One model on one session: letterbox, run, decode, filter."""

import functools
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from yolo_rocm.engines.session import Session
from yolo_rocm.errors import DeviceError, InputError, ModelError, YoloRocmError
from yolo_rocm.inputs.memory import is_out_of_memory, memory_error
from yolo_rocm.models.agreement import takes_nv12
from yolo_rocm.models.decode import Decoder
from yolo_rocm.models.families import FAMILIES
from yolo_rocm.models.labels import class_thresholds, select_classes
from yolo_rocm.models.model import letterbox_mode
from yolo_rocm.options import HIDING_SCORE, Options
from yolo_rocm.types import Array, Detections, Frame, Image, Labels, ModelSpec, Nv12, Result, Size
from yolo_rocm.vision.boxes import corners_of, nms, rotated_nms, upright_boxes
from yolo_rocm.vision.detail import closer_windows, view, with_more_to_hide
from yolo_rocm.vision.letterbox import (
    Placement,
    fill_plain_input,
    letterbox,
    letterbox_nv12,
    needs_no_resizing,
)
from yolo_rocm.vision.masks import build_masks
from yolo_rocm.vision.sample_image import sample_image
from yolo_rocm.vision.tiles import Window, enlarge, merge_tiles, tile_windows
from yolo_rocm.vision.yuv import as_bgr, fill_nv12_slot, to_nv12

log = logging.getLogger(__name__)

DEFAULT_NMS_THRESHOLD = 0.4
_SAME_OBJECT_IOU = 0.7
"""Merged classes need NMS on any model: one object can be both a car and a truck."""

_Input = TypeVar("_Input")
_Picture = Image | Nv12
_BadOutput = DeviceError | ModelError
"""Why an output cannot be decoded: it holds NaN, or values that its family cannot give."""


def check_thresholds(options: Options, spec: ModelSpec) -> None:
    """Refuses thresholds that are looser than those built into the graph."""
    if options.blur and spec.built_in_score > HIDING_SCORE:
        raise ModelError(
            f"This graph drops scores below {spec.built_in_score:g}, so --blur would leave small "
            "and half-covered objects visible.",
            "Drop --no-rewrite if you passed it, or export without NMS.",
        )
    is_lower = options.lowest_threshold < spec.built_in_score
    is_default = options.lowest_threshold == Options.score_threshold
    if is_lower and is_default:
        log.warning("This graph reports only scores above %g.", spec.built_in_score)
    if is_lower and not is_default:
        is_own = options.lowest_threshold < options.score_threshold
        flag = "score in --thresholds below" if is_own else "--score-threshold below"
        limit = spec.built_in_score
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
        self._letterbox = letterbox_mode(spec, letterbox)
        self._class_mask = functools.cache(functools.partial(select_classes, labels))
        self._thresholds = functools.cache(functools.partial(class_thresholds, labels))
        # On the tuned path the session's own buffer is the canvas.
        self._canvas = None if spec.tuned else np.empty((*spec.size, 3), np.uint8)
        self._placements: dict[int, Placement] = {}

    def detect_frames(self, frames: Sequence[Frame], options: Options) -> list[Result]:
        answers = _within_memory(self._detect_at_full_size, frames, options)
        return [
            Result.failed_on(frame, one) if isinstance(one, InputError) else Result.of(frame, one)
            for frame, one in zip(frames, answers, strict=True)
        ]

    def detect(self, images: Sequence[_Picture], options: Options) -> list[Detections | InputError]:
        """An image on which alone the model fails gets an error in place of its detections."""
        return _within_memory(self._detect, images, options)

    def _detect_at_full_size(
        self, frames: Sequence[Frame], options: Options
    ) -> list[Detections | InputError]:
        images = [frame.model_input for frame in frames]
        return [
            one
            if isinstance(one, InputError)
            else self._look_closer(
                frame, enlarge(one, _size_of(image), (frame.height, frame.width)), options
            )
            for frame, image, one in zip(frames, images, self._detect(images, options), strict=True)
        ]

    def _look_closer(
        self, frame: Frame, found: Detections, options: Options
    ) -> Detections | InputError:
        """With --blur, adds to what is hidden."""
        size = frame.height, frame.width
        if not (options.blur and (windows := closer_windows(size, self._spec.size))):
            return found
        closer = self._detect_in_windows(frame.image, windows, options.for_hiding())
        if isinstance(closer, InputError):
            return closer
        return with_more_to_hide(found, closer, windows, frame.width)

    def _detect_in_windows(
        self, image: Image, windows: Sequence[Window], options: Options
    ) -> list[Detections] | InputError:
        found = []
        for part in self._detect_in_batches([view(image, one) for one in windows], options):
            if isinstance(part, InputError):
                return part
            found.append(part)
        return found

    def _detect(
        self, images: Sequence[_Picture], options: Options
    ) -> list[Detections | InputError]:
        if options.tile:
            return [self._detect_tiled(as_bgr(image), options) for image in images]
        return self._detect_in_batches(images, options)

    def _detect_in_batches(
        self, images: Sequence[_Picture], options: Options
    ) -> list[Detections | InputError]:
        found = []
        size = len(self.session.input)
        for start in range(0, len(images), size):
            batch = images[start : start + size]
            found += self._blame_inputs(batch, self._run(batch, options), options)
        return found

    def _run(self, batch: Sequence[_Picture], options: Options) -> list[Detections | _BadOutput]:
        """A short batch runs at full size, and the unused slots' outputs are ignored."""
        placements = [self.preprocess(image, slot) for slot, image in enumerate(batch)]
        outputs = self.session.run()
        found: list[Detections | _BadOutput] = []
        for slot, placement in enumerate(placements):
            try:
                found.append(self.postprocess(outputs, placement, options, slot))
            except (DeviceError, ModelError) as error:
                found.append(error)
        return found

    def _blame_inputs(
        self, batch: Sequence[_Picture], found: list[Detections | _BadOutput], options: Options
    ) -> list[Detections | InputError]:
        """Raises a bad output's error, unless it recurs on its image and not on the sample."""

        def alone(image: _Picture) -> Detections | _BadOutput:
            # A graph may mix the images of a batch, so this one fills every slot.
            return self._run([image] * len(self.session.input), options)[0]

        if errors := [one for one in found if not isinstance(one, Detections)]:
            pairs = zip(batch, found, strict=True)
            found = [one if isinstance(one, Detections) else alone(image) for image, one in pairs]
            recurs = not all(isinstance(one, Detections) for one in found)
            if not (recurs and isinstance(alone(self._sample()), Detections)):
                raise errors[0]
        return [one if isinstance(one, Detections) else self._input_error(one) for one in found]

    def _sample(self) -> _Picture:
        image = sample_image(self._spec.size)
        return to_nv12(image, "bt709", False) if takes_nv12(self.session) else image

    def _input_error(self, error: _BadOutput) -> InputError:
        is_half = self._spec.precision in ("fp16", "bf16")
        fix = "Try --precision fp32." if is_half else "Try another export of it."
        return InputError(error.message, f"The model works on other images. {fix}")

    def _detect_tiled(self, image: Image, options: Options) -> Detections | InputError:
        windows = tile_windows(image.shape[:2], self._spec.size, options.tile_overlap)
        if isinstance(found := self._detect_in_windows(image, windows, options), InputError):
            return found
        if len(found) == 1:
            return found[0]
        if (iou := self._nms_threshold(options)) is None:
            iou = DEFAULT_NMS_THRESHOLD
        merged = merge_tiles(found, windows, iou, options.agnostic_nms)[: options.max_detections]
        misses = [part._near_miss for part in found if part._near_miss]
        return replace(merged, _near_miss=max(misses)) if misses and not len(merged) else merged

    def preprocess(self, image: _Picture, slot: int = 0) -> Placement:
        if self._canvas is None:
            previous = self._placements.pop(slot, None)
            placement = self._fit(image, self.session.input[slot], previous)
            self._placements[slot] = placement
            return placement
        placement = self._fit(image, self._canvas)
        fill_plain_input(self.session.input[slot], self._canvas, self._spec.normalisation)
        return placement

    def _fit(self, image: _Picture, canvas: Array, previous: Placement | None = None) -> Placement:
        size, mode, padding = self._spec.size, self._letterbox, self._family.corner_padding
        if isinstance(image, Nv12) and needs_no_resizing(image.size, size, mode):
            return letterbox_nv12(image, canvas, size, mode, previous, padding)
        if canvas.ndim == 3:
            return letterbox(as_bgr(image), canvas, mode, previous, padding)
        # A closer view, on a session for NV12. One for BGR would be another compile.
        fitted = np.empty((*size, 3), np.uint8)
        placement = letterbox(as_bgr(image), fitted, mode, None, padding)
        fill_nv12_slot(canvas, to_nv12(fitted, "bt709", True))
        return placement

    def postprocess(
        self, outputs: list[Array], placement: Placement, options: Options, slot: int = 0
    ) -> Detections:
        found = self._select(outputs, placement, options, slot)
        if not options.blur:
            return found
        return replace(found, _to_hide=self._select(outputs, placement, options.for_hiding(), slot))

    def _select(
        self, outputs: list[Array], placement: Placement, options: Options, slot: int
    ) -> Detections:
        boxes, scores, class_ids, extras = self._decode(outputs, slot, options.lowest_threshold)
        polygons = corners_of(boxes, extras[:, 0]) if self._family.task == "obb" else None
        if polygons is not None:
            boxes = upright_boxes(polygons)
        source_boxes = placement.to_source(boxes)
        left, top, right, bottom = source_boxes.T
        usable = (right > left) & (bottom > top)  # False for a box that is all in the padding.
        if options.classes:
            usable &= self._class_mask(options.classes)[class_ids]
        if options.thresholds:
            usable &= (
                scores > self._thresholds(options.score_threshold, options.thresholds)[class_ids]
            )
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
        if options.boxes_only:
            return found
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


def _within_memory(
    detect: Callable[[Sequence[_Input], Options], list[Detections | InputError]],
    inputs: Sequence[_Input],
    options: Options,
) -> list[Detections | InputError]:
    """If the host runs out, each input is tried alone. A device that runs out is an error."""
    try:
        return detect(inputs, options)
    except Exception as error:
        if isinstance(error, YoloRocmError) or not is_out_of_memory(error):
            raise
    if len(inputs) == 1:
        return [memory_error("It")]
    return [_within_memory(detect, [one], options)[0] for one in inputs]


def _size_of(image: _Picture) -> Size:
    return image.size if isinstance(image, Nv12) else image.shape[:2]


def _source_keypoints(points: Array, placement: Placement) -> Array:
    """Clipped to the image, with a score of 1 where the model gives none."""
    keypoints = np.ones((*points.shape[:2], 3), np.float32)
    keypoints[..., : points.shape[2]] = points
    in_source = placement.points_to_source(points[..., :2])
    keypoints[..., :2] = in_source.clip(0, placement.source_size[::-1])
    return keypoints
