"""What runs in a worker process: it decodes requests and detects in them."""

import logging
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from yolo_rocm.detector import Detector
from yolo_rocm.errors import InputError, ModelError, YoloRocmError
from yolo_rocm.inputs.images import read_image
from yolo_rocm.options import Options
from yolo_rocm.serve.preview import preview
from yolo_rocm.types import Detections, Image, Size
from yolo_rocm.vision.sample_image import sample_image

log = logging.getLogger(__name__)

_GPU_BATCH = 4


@dataclass(frozen=True)
class Request:
    image: bytes | Image
    """An encoded file, or BGR pixels."""
    threshold: float | None = None
    wants_preview: bool = False


@dataclass(frozen=True)
class Answer:
    detections: Detections
    image_size: Size
    inference_ms: float
    device: str
    """The description of what answered, which is the CPU while a GPU's program compiles."""
    is_gpu: bool = False
    preview: dict[str, object] | None = None


@dataclass(frozen=True)
class Ready:
    """The worker's status. It is sent again when a batched program becomes available."""

    device: str
    precision: str
    input_size: Size
    max_batch: int
    gpu: str | None
    """Its name for --device, if it is on a GPU."""
    note: str | None


class RequestHandler:
    def __init__(self, options: Options) -> None:
        # A program's batch is fixed, so single requests get a program of their own.
        self._detector = detector = Detector.from_options(replace(options, batch=None))
        self._device_lock = threading.Lock()
        if (fixed := detector.model.fixed_batch) and options.batch not in (None, fixed):
            raise ModelError(f"This model runs only at batch {fixed}.", "Drop --batch.")
        first_choice = detector.model.engine
        self._single = self._batch = self._warmed_up(fixed or 1)
        engine, self._note = detector.model.engine, None
        if engine is not first_choice:
            self._note = f"On the CPU, because {first_choice.description} failed. See the log."
        self._wanted_batch = fixed or options.batch or min(engine.bulk_batch, _GPU_BATCH)

    def statuses(self) -> Iterator[Ready]:
        spec, engine = self._detector.model.spec, self._detector.model.engine
        gpu = engine.device if engine.is_gpu else None
        ready = Ready(engine.description, spec.precision, spec.size, self._batch, gpu, self._note)
        yield ready
        if self._wanted_batch != self._single:
            try:
                self._batch = self._warmed_up(self._wanted_batch)
            except YoloRocmError as error:
                log.error("Requests will not be batched. %s", error)
            yield replace(ready, max_batch=self._batch)

    def answer(self, requests: list[Request]) -> list[Answer | InputError]:
        options, engine = self._detector.options, self._detector.model.engine
        decoded = [self._decode(request) for request in requests]
        images = [item for item in decoded if not isinstance(item, InputError)]
        default = options.score_threshold
        thresholds = [default if r.threshold is None else r.threshold for r in requests]
        # Weaker boxes never suppress stronger ones, so each request can be filtered later.
        options = replace(options, score_threshold=min(thresholds))
        # A partly filled batch takes as long as a full one.
        batch = self._batch if 2 * len(images) > self._batch else self._single
        with self._device_lock, self._detector.predictor(batch) as predictor:
            start = time.perf_counter()
            found = iter(predictor.detect(images, options))
            milliseconds = 1000 * (time.perf_counter() - start)

        def answer_for(image: Image, threshold: float, request: Request) -> Answer | InputError:
            if isinstance(detections := next(found), InputError):
                return detections
            kept = detections[detections.scores > threshold]
            answer = Answer(kept, image.shape[:2], milliseconds, engine.description, engine.is_gpu)
            return (
                replace(answer, preview=preview(image, kept)) if request.wants_preview else answer
            )

        rows = zip(decoded, thresholds, requests, strict=True)
        return [one if isinstance(one, InputError) else answer_for(one, t, r) for one, t, r in rows]

    def _decode(self, request: Request) -> Image | InputError:
        try:
            return read_image(request.image, self._detector.options.max_pixels)
        except InputError as error:
            return error

    def _warmed_up(self, batch: int) -> int:
        with self._detector.predictor(batch) as predictor:
            predictor.detect([sample_image(self._detector.model.spec.size)], self._detector.options)
        return batch
