"""A classifier or a recogniser on one session: fit each picture, run, read the label."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image as Pillow

from yolo_rocm.engines.session import Session
from yolo_rocm.errors import InputError
from yolo_rocm.models.classifier import Classifier
from yolo_rocm.models.classifier_configs import Transform
from yolo_rocm.models.spec import RECOGNISER
from yolo_rocm.settings.detection import DetectionSettings
from yolo_rocm.types import Array, Detections, Frame, Image, Result, Size
from yolo_rocm.vision.letterbox import fill_plain_input, letterbox
from yolo_rocm.vision.yuv import as_bgr

_MIDDLE_GREY = 128
_MOST_ASPECT = 20


class Labeller:
    """Stands where a `Predictor` does. Each frame gets one detection, whose name is its label."""

    def __init__(self, session: Session, model: Classifier) -> None:
        self.session, self._model = session, model

    def detect(self, frames: Sequence[Frame], _: DetectionSettings) -> list[Result]:
        results: list[Result] = []
        slots = self.session.input
        for start in range(0, len(frames), len(slots)):
            batch = frames[start : start + len(slots)]
            for slot, frame in zip(slots, batch, strict=False):
                picture = self._fitted(as_bgr(frame.model_input))
                fill_plain_input(slot, picture, self._model.spec.normalisation)
            scores = self._model.scores(self.session.run()[0][: len(batch)])
            results += map(self._result, batch, scores)
        return results

    def _fitted(self, image: Image) -> Image:
        model, size = self._model, self._model.spec.size
        if mode := model.settings.letterbox:
            letterbox(image, canvas := np.empty((*size, 3), np.uint8), mode)
            return canvas
        if model.spec.family == RECOGNISER:
            return _as_line(image, size)
        return _centre_crop(image, size, model.transform)

    def _result(self, frame: Frame, scores: Array) -> Result:
        if not np.isfinite(scores).all():
            return Result.failed(frame._origin, InputError("Its output holds NaN or infinity."))
        names, best = self._model.labels.names, scores.argmax(axis=1)
        # CTC repeats a character until a blank or another one comes.
        steps = [n for n in np.flatnonzero(np.diff(best, prepend=-1)) if names[best[n]]]
        label = "".join(names[best[step]] for step in steps).strip()
        score = scores[steps, best[steps]].mean() if label else 0
        box = np.array([[0, 0, frame.width, frame.height]], np.float32)
        found = Detections(box, np.array([score], np.float32), np.zeros(1, np.int64), (label,))
        return Result.of(frame, found)


def _as_line(image: Image, size: Size) -> Image:
    """At the input's height, padded on the right. A longer line is squeezed."""
    canvas = np.full((*size, 3), _MIDDLE_GREY, np.uint8)
    width = min(size[1], math.ceil(size[0] * image.shape[1] / image.shape[0]))
    canvas[:, :width] = cv2.resize(image, (width, size[0]))
    return canvas


def _centre_crop(image: Image, size: Size, transform: Transform) -> Image:
    """With Pillow's filters, which classifiers are trained on."""
    longest = _MOST_ASPECT * min(image.shape[:2])  # A sliver would be enlarged past all memory.
    top, left = (max(0, side - longest) // 2 for side in image.shape[:2])
    image = image[top : top + longest, left : left + longest]
    sides, wanted, resized = np.array(image.shape[:2]), np.array(size), transform.resized
    if resized is None:
        resized = size[0] if size[0] == size[1] else size
    scaled = resized * sides // sides.min() if isinstance(resized, int) else np.array(resized)
    scaled = np.maximum(scaled, wanted)
    start = (scaled - wanted) // 2 if transform.rounds_down else np.round((scaled - wanted) / 2)
    top, left = start.astype(int)
    picture = Pillow.fromarray(image).resize((int(scaled[1]), int(scaled[0])), transform.resampling)
    return np.asarray(picture)[top : top + size[0], left : left + size[1]].copy()
