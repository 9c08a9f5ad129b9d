"""One image in, Detections out."""

import logging
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Self

from yolo_rocm.errors import YoloRocmError
from yolo_rocm.io.images import DEFAULT_MAX_PIXELS, ImageLike, read_image
from yolo_rocm.loading.load import describe, load
from yolo_rocm.loading.options import LoadOptions, parse_size
from yolo_rocm.model.labels import label_options
from yolo_rocm.runner import Runner, RunOptions
from yolo_rocm.types import Detections

log = logging.getLogger(__name__)


class Detector:
    """A model that is loaded on a device. Call it with an image, from any thread.

    >>> with Detector("yolov8n.onnx") as detector:
    ...     found = detector("photo.jpg")

    Each argument is the command-line option of the same name; see docs/library.md.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        *,
        device: str = "auto",
        precision: str | None = None,
        imgsz: int | str | tuple[int, int] | None = None,
        rewrite: bool = True,
        conserve_cpu: bool = False,
        labels: str | os.PathLike[str] | Sequence[str] | None = None,
        aggregate_labels: bool = False,
        groups: Mapping[str, Sequence[str]] | None = None,
        letterbox: str | None = None,
        score_threshold: float = RunOptions.score_threshold,
        nms_threshold: float | None = None,
        agnostic_nms: bool = False,
        classes: Sequence[str | int] | None = None,
        max_detections: int = RunOptions.max_detections,
        max_pixels: int = DEFAULT_MAX_PIXELS,
    ) -> None:
        naming = label_options(labels, aggregate_labels, groups)
        loading = LoadOptions(device, precision, parse_size(imgsz), rewrite, conserve_cpu, naming)
        if classes is not None:
            classes = [classes] if isinstance(classes, str | int) else list(classes)
        running = RunOptions(
            letterbox, score_threshold, nms_threshold, agnostic_nms, classes, max_detections
        )
        self._max_pixels = max_pixels
        self._lock = threading.Lock()
        self._model, session = load(model, loading)
        try:
            self._runner: Runner | None = Runner(
                session, self._model.spec, self._model.labels, running
            )
        except BaseException:
            session.close()
            raise
        log.info("Model: %s.", describe(self._model))

    @property
    def names(self) -> tuple[str, ...]:
        """The name of every class id."""
        return self._model.labels.names

    def __call__(self, image: ImageLike) -> Detections:
        """Detects in a path, an encoded file's bytes, a BGR array or a PIL image."""
        pixels = read_image(image, self._max_pixels)
        with self._lock:
            return self._open_runner().detect(pixels)

    def close(self) -> None:
        """Frees the device's memory."""
        with self._lock:
            runner, self._runner = self._runner, None
            if runner is not None:
                runner.session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Detector {describe(self._model)}>"

    def _open_runner(self) -> Runner:
        if self._runner is None:
            raise YoloRocmError("This Detector is closed.", "Make a new one.")
        return self._runner
