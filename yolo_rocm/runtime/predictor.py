"""One model on one session: letterbox, run, decode, filter."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from yolo_rocm.engines.session import Session
from yolo_rocm.errors import DeviceError, InputError, ModelError
from yolo_rocm.models.agreement import takes_nv12
from yolo_rocm.models.decode import FEWEST_ROWS, Decoder, Outputs
from yolo_rocm.models.families import FAMILIES
from yolo_rocm.models.model import Model, letterbox_mode
from yolo_rocm.models.sparse import SparseSession
from yolo_rocm.models.spec import ModelSpec
from yolo_rocm.models.split_scores import REPEAT_IOU, repeats_objects
from yolo_rocm.settings.classes import select_classes
from yolo_rocm.settings.detection import DEFAULT_NMS_THRESHOLD, DetectionSettings, View
from yolo_rocm.system.memory import attempt
from yolo_rocm.types import Array, Detections, Frame, Image, Labels, Nv12, Result, Size, Window
from yolo_rocm.vision.boxes import corners_of, nms, rotated_nms, upright_boxes
from yolo_rocm.vision.letterbox import (
    Placement,
    fill_plain_input,
    letterbox,
    letterbox_nv12,
    needs_no_resizing,
)
from yolo_rocm.vision.masks import build_masks
from yolo_rocm.vision.sample_image import sample_image
from yolo_rocm.vision.tiles import cut_out, merge_tiles, tile_windows
from yolo_rocm.vision.yuv import as_bgr, fill_nv12_slot, to_nv12

log = logging.getLogger(__name__)


_Picture = Image | Nv12
_Found = dict[str, Detections]
"""What one run found in one image: the reported detections, and those of each query by name."""
_REPORTED = ""
_BadOutput = DeviceError | ModelError
"""Why an output cannot be decoded: it holds NaN, or values that its family cannot give."""


class _Input(NamedTuple):
    picture: _Picture
    size: Size
    """What detections are measured in. `picture` may be a reduced copy."""


def check_detection(settings: DetectionSettings, model: Model) -> None:
    """Refuses unknown classes, and thresholds that are looser than those built into the graph."""
    select_classes(model.labels, settings.classes or ())
    settings.class_thresholds(model.labels)
    spec = model.spec
    is_lower = settings.lowest_threshold < spec.built_in_score
    is_default = settings.lowest_threshold == DetectionSettings.score_threshold
    if is_lower and is_default:
        log.warning("This graph reports only scores above %g.", spec.built_in_score)
    if is_lower and not is_default:
        is_own = settings.lowest_threshold < settings.score_threshold
        flag = "score in --thresholds below" if is_own else "--score-threshold below"
        limit = spec.built_in_score
    elif (settings.nms_threshold or 0) > spec.built_in_iou:
        flag, limit = "--nms-threshold above", spec.built_in_iou
    else:
        return
    raise ModelError(
        f"This graph has its thresholds built in, so a {flag} {limit:g} cannot apply.",
        f"Give {limit:g}, drop --no-rewrite if you passed it, or export without NMS.",
        setting="" if is_lower and not is_default else "nms_threshold",
    )


class Predictor:
    def __init__(self, session: Session, spec: ModelSpec, labels: Labels, letterbox: str | None):
        self.session = session
        self._spec, self._labels = spec, labels
        self._family = FAMILIES[spec.family]
        self._decode = Decoder(spec, labels)
        self._letterbox = letterbox_mode(spec, letterbox)
        self._class_mask = functools.cache(functools.partial(select_classes, labels))
        self._thresholds = functools.lru_cache(lambda settings: settings.class_thresholds(labels))
        # On the tuned path the session's own buffer is the canvas.
        self._canvas = None if spec.tuned else np.empty((*spec.size, 3), np.uint8)
        self._placements: dict[int, Placement] = {}
        self._has_told_limit = False

    def detect(self, frames: Sequence[Frame], settings: DetectionSettings) -> list[Result]:
        """A frame on which alone the model fails, or memory runs out, gets a failed result."""
        results = attempt(lambda: self._detect(frames, settings), "It")
        if not isinstance(results, InputError):
            return results
        if len(frames) == 1:
            return [Result.failed_on(frames[0], results)]
        return [self.detect([frame], settings)[0] for frame in frames]

    def _detect(self, frames: Sequence[Frame], settings: DetectionSettings) -> list[Result]:
        if settings.tile:
            return [self._detect_tiled(frame, settings) for frame in frames]
        images = [_Input(frame.model_input, (frame.height, frame.width)) for frame in frames]
        results = []
        for frame, one in zip(frames, self._detect_in_batches(images, settings), strict=True):
            if isinstance(one, InputError):
                results.append(Result.failed_on(frame, one))
                continue
            result = Result.of(frame, one[_REPORTED])
            results.append(self._answer(result, {(0, 0, frame.width, frame.height): one}, settings))
        return results

    def _detect_tiled(self, frame: Frame, settings: DetectionSettings) -> Result:
        image = as_bgr(frame.model_input)
        windows = tile_windows(image.shape[:2], self._spec.size, settings.tile_overlap)
        runs = self._detect_in_windows(image, windows, settings)
        found = runs[windows[0]][_REPORTED]
        if len(windows) > 1:
            if (iou := self._nms_threshold(settings)) is None:
                iou = DEFAULT_NMS_THRESHOLD
            parts = [runs[window][_REPORTED] for window in windows]
            found = merge_tiles(parts, windows, iou, settings.agnostic_nms)
        self._tell_of_limit(found.scores, settings)
        return self._answer(Result.of(frame, found[: settings.max_detections]), runs, settings)

    def _answer(
        self, result: Result, runs: dict[Window, _Found], settings: DetectionSettings
    ) -> Result:
        """Notes the answer to each query, from the frame's own `runs` or from more."""
        frame = result.frame
        for name, own_settings, windows_in, _ in settings.queries:
            views = [View(window, run[name]) for window, run in runs.items() if name in run]
            if windows_in and (windows := windows_in((frame.height, frame.width), self._spec.size)):
                more = self._detect_in_windows(frame.image, windows, own_settings)
                views = [View(window, run[_REPORTED]) for window, run in more.items()]
            result.notes[name] = views
        return result

    def _detect_in_windows(
        self, image: Image, windows: Sequence[Window], settings: DetectionSettings
    ) -> dict[Window, _Found]:
        runs, parts = {}, (cut_out(image, window) for window in windows)
        views = [_Input(part, part.shape[:2]) for part in parts]
        for window, found in zip(windows, self._detect_in_batches(views, settings), strict=True):
            if isinstance(found, InputError):
                raise found
            runs[window] = found
        return runs

    def _detect_in_batches(
        self, images: Sequence[_Input], settings: DetectionSettings
    ) -> list[_Found | InputError]:
        found = []
        size = len(self.session.input)
        for start in range(0, len(images), size):
            batch = images[start : start + size]
            found += self._blame_inputs(batch, self._run(batch, settings), settings)
        return found

    def _run(
        self, batch: Sequence[_Input], settings: DetectionSettings
    ) -> list[_Found | _BadOutput]:
        """A short batch runs at full size, and the unused slots' outputs are ignored."""
        placements = [
            self.preprocess(picture, slot).for_full_size(size)
            for slot, (picture, size) in enumerate(batch)
        ]
        outputs = self.infer()
        found: list[_Found | _BadOutput] = []
        for slot, placement in enumerate(placements):
            try:
                one = {_REPORTED: self.postprocess(outputs, placement, settings, slot)}
                for query in settings.queries:
                    if not (query.windows or query.best_if_empty):
                        one[query.name] = self.postprocess(outputs, placement, query.settings, slot)
                    elif query.best_if_empty and not one[_REPORTED]:
                        one[query.name] = self._best(placement, query.settings)
                found.append(one)
            except (DeviceError, ModelError) as error:
                found.append(error)
        return found

    def _blame_inputs(
        self,
        batch: Sequence[_Input],
        found: list[_Found | _BadOutput],
        settings: DetectionSettings,
    ) -> list[_Found | InputError]:
        """Raises a bad output's error, unless it recurs on its image and not on the sample."""

        def alone(image: _Input) -> _Found | _BadOutput:
            # A graph may mix the images of a batch, so this one fills every slot.
            return self._run([image] * len(self.session.input), settings)[0]

        if errors := [one for one in found if not isinstance(one, dict)]:
            pairs = zip(batch, found, strict=True)
            found = [one if isinstance(one, dict) else alone(image) for image, one in pairs]
            recurs = not all(isinstance(one, dict) for one in found)
            if not (recurs and isinstance(alone(self._sample()), dict)):
                raise errors[0]
        return [one if isinstance(one, dict) else self._input_error(one) for one in found]

    def _sample(self) -> _Input:
        image = sample_image(size := self._spec.size)
        return _Input(to_nv12(image, "bt709", False) if takes_nv12(self.session) else image, size)

    def _input_error(self, error: _BadOutput) -> InputError:
        is_half = self._spec.precision in ("fp16", "bf16")
        fix = "Try --precision fp32." if is_half else "Try another export of it."
        return InputError(error.message, f"The model works on other images. {fix}")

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
        # A query's window, on a session for NV12. One for BGR would be another compile.
        fitted = np.empty((*size, 3), np.uint8)
        placement = letterbox(as_bgr(image), fitted, mode, None, padding)
        fill_nv12_slot(canvas, to_nv12(fitted, "bt709", True))
        return placement

    def infer(self) -> Outputs:
        if not isinstance(self.session, SparseSession):
            return self.session.run()
        self.session.run_trunk()
        return self.session

    def postprocess(
        self, outputs: Outputs, placement: Placement, settings: DetectionSettings, slot: int = 0
    ) -> Detections:
        wanted = self._class_mask(settings.classes) if settings.classes else None
        candidates = self._decode(outputs, slot, settings.lowest_threshold, wanted)
        boxes, scores, class_ids, extras = candidates
        polygons = corners_of(boxes, extras[:, 0]) if self._family.task == "obb" else None
        if polygons is not None:
            boxes = upright_boxes(polygons)
        source_boxes = placement.to_source(boxes)
        left, top, right, bottom = source_boxes.T
        usable = (right > left) & (bottom > top)  # False for a box that is all in the padding.
        if wanted is not None:
            usable &= wanted[class_ids]
        if settings.thresholds:
            usable &= scores > self._thresholds(settings)[class_ids]
        rows = usable.nonzero()[0]

        if (iou := self._nms_threshold(settings)) is None:
            order = np.argsort(-scores[rows], kind="stable")
        else:
            classes = None if settings.agnostic_nms else class_ids[rows]
            suppress, shapes = (nms, boxes) if polygons is None else (rotated_nms, polygons)
            order = suppress(shapes[rows], scores[rows], classes, iou)
        if len(scores) >= FEWEST_ROWS or settings.max_detections:
            self._tell_of_limit(scores[rows[order]], settings)
        rows = rows[order[: settings.max_detections]]
        # A group's sum can pass 1. It is capped only now, so that NMS keeps the true best.
        capped = np.minimum(scores[rows], 1)
        found = Detections(source_boxes[rows], capped, class_ids[rows], self._labels.names)
        if settings.boxes_only:
            return found
        if polygons is not None:
            return replace(found, polygons=placement.points_to_source(polygons[rows]))
        if self._spec.keypoint_shape is not None:
            points = extras[rows].reshape(-1, *self._spec.keypoint_shape)
            return replace(found, keypoints=_source_keypoints(points, placement))
        if self._family.task == "segment":
            prototypes = self._decode.prototypes(outputs, slot, are_needed=len(rows) > 0)
            masks = build_masks(extras[rows], prototypes, found.boxes, placement, self._spec.size)
            return replace(found, masks=masks)
        return found

    def _tell_of_limit(self, scores: Array, settings: DetectionSettings) -> None:
        """Once, if a confident detection is left out. `scores` are the latest run's, best first."""
        usual, most = DetectionSettings.score_threshold, settings.max_detections
        if self._has_told_limit:
            return
        if most and len(scores) > most and scores[most] > usual:
            notice = (
                f"A picture has {len(scores):,} detections, and --max-detections keeps {most:,}."
            )
        elif rows := self._decode.full_rows(usual):
            notice = f"This model reports at most {rows:,} objects in a picture. --tile finds more."
        else:
            return
        self._has_told_limit = True
        log.warning(notice, extra={"once": True})

    def _best(self, placement: Placement, settings: DetectionSettings) -> Detections:
        """Of the output that was last decoded. Decoding all of it again would take much longer."""
        wanted = self._class_mask(settings.classes) if settings.classes else None
        boxes, scores, class_ids, _ = self._decode.best(placement.window, wanted)
        return Detections(placement.to_source(boxes), scores, class_ids, self._labels.names)

    def _nms_threshold(self, settings: DetectionSettings) -> float | None:
        """None for no NMS."""
        if settings.nms_threshold is not None:
            return settings.nms_threshold
        if self._family.needs_nms or settings.agnostic_nms:
            return min(DEFAULT_NMS_THRESHOLD, self._spec.built_in_iou)
        # With merged classes, one object can be both a car and a truck.
        may_merge = self._labels.groups and self._family.classes_per_box > 1
        return REPEAT_IOU if may_merge or repeats_objects(self._spec) else None


def _source_keypoints(points: Array, placement: Placement) -> Array:
    """Clipped to the image, with a score of 1 where the model gives none."""
    keypoints = np.ones((*points.shape[:2], 3), np.float32)
    keypoints[..., : points.shape[2]] = points
    in_source = placement.points_to_source(points[..., :2])
    keypoints[..., :2] = in_source.clip(0, placement.source_size[::-1])
    return keypoints
