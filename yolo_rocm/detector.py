"""The library's entry point, and the one way in for every command."""

import logging
import os
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Self, cast

import numpy as np
from PIL import Image as Pillow

from yolo_rocm.engines.devices import named_devices
from yolo_rocm.errors import InputError
from yolo_rocm.executor import Executor, ProcessExecutor, ThreadExecutor, closed_error
from yolo_rocm.inputs.credentials import redact
from yolo_rocm.inputs.images import load_pillow, read_reduced
from yolo_rocm.inputs.sources import expand, few_images
from yolo_rocm.models.labels import class_thresholds, select_classes
from yolo_rocm.models.load import load
from yolo_rocm.models.model import Model
from yolo_rocm.options import Options, PerChannel
from yolo_rocm.predictor import Predictor, check_thresholds
from yolo_rocm.stream import stream
from yolo_rocm.thresholds import GivenThresholds
from yolo_rocm.types import Detections, Frame, ImageLike, Result, Source

if TYPE_CHECKING:
    from yolo_rocm.outputs.drawings import DrawingWriter

log = logging.getLogger(__name__)

_SINGLE_SOURCES = (str, bytes, bytearray, memoryview, np.ndarray)


class Detector:
    """A model that is loaded on a device. Call it with an image, from any thread.

    >>> with Detector("yolov8n.onnx") as detector:
    ...     found = detector("photo.jpg")

    The model is compiled, if it needs to be, at its first use. Each argument is the
    command-line option of the same name; see docs/library.md.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        *,
        family: str | None = None,
        mean: PerChannel | None = None,
        std: PerChannel | None = None,
        channel_order: str | None = None,
        device: str = Options.device,
        precision: str | None = None,
        calibrate: str | os.PathLike[str] | None = None,
        quantise: str | None = None,
        verify: bool = True,
        imgsz: int | str | tuple[int, int] | None = None,
        batch: int | None = None,
        rewrite: bool = True,
        conserve_cpu: bool = False,
        labels: str | os.PathLike[str] | Sequence[str] | None = None,
        aggregate_labels: bool = False,
        groups: Mapping[str, Sequence[str]] | None = None,
        letterbox: str | None = None,
        score_threshold: float = Options.score_threshold,
        nms_threshold: float | None = None,
        agnostic_nms: bool = False,
        classes: Sequence[str | int] | None = None,
        max_detections: int = Options.max_detections,
        tile: bool = False,
        tile_overlap: float = Options.tile_overlap,
        max_pixels: int = Options.max_pixels,
        fast: bool = False,
        thresholds: GivenThresholds | None = None,
    ) -> None:
        arguments = {name: value for name, value in locals().items() if name != "self"}
        self._open(Options.parse(**arguments))

    @property
    def names(self) -> tuple[str, ...]:
        """The name of every class id."""
        return self.model.labels.names

    def __call__(self, image: ImageLike) -> Detections:
        """Detects in a path, an encoded file's bytes, a BGR array or a PIL image."""
        if isinstance(image, str | os.PathLike) and (name := redact(str(image))) != str(image):
            raise InputError(f'Cannot read "{name}": it is not a file.', "For a URL, use stream().")
        options = self.options
        least_side = max(self.model.spec.size) if options.reduces_jpegs else None
        pixels, (height, width) = read_reduced(image, least_side, options.max_pixels, "")
        frame = Frame("", 0, None, width, height, 0, pixels)
        with self._callers:
            plan = self._executor.plan(self.model.input_size(frame, options))
            return self._executor.detect(plan, [frame], options)[0].detections

    def stream(
        self,
        sources: ImageLike | Iterable[ImageLike],
        *,
        track: bool = False,
        every: int = 1,
        fast_decode: bool = False,
        timeout: float = Options.timeout,
        retry_for: float | None = None,
        decoder: str | None = None,
        motion: bool = False,
    ) -> Generator[Result, None, None]:
        """Yields a Result for every image and frame of files, folders, globs, URLs and cameras.

        Work runs ahead on threads, which stop when the generator is closed or dropped.
        """
        if self._is_closed:
            raise closed_error()
        options = replace(self.options, track=track, every=every, fast_decode=fast_decode)
        options = replace(options, timeout=timeout, retry_for=retry_for, decoder=decoder)
        options = replace(options, motion=motion)
        is_many = isinstance(sources, Iterable) and not isinstance(sources, _SINGLE_SOURCES)
        items = cast("Iterable[ImageLike]", sources if is_many else [sources])
        return self.run(expand(_copied(items)), options, few_images(items))

    def close(self) -> None:
        """Frees the device's memory."""
        self._is_closed = True
        self._executor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Detector {self.model.description}>"

    # The members below, and `options`, are for this package's commands and may change.

    @classmethod
    def from_options(cls, options: Options) -> Self:
        detector = cls.__new__(cls)
        detector._open(options)
        return detector

    @property
    def model(self) -> Model:
        return self._executor.model

    @property
    def may_fall_back(self) -> bool:
        """Whether `auto` may still change the engine, as it has not run anything yet."""
        return self._executor.may_fall_back

    def run(
        self,
        sources: Iterable[Source],
        options: Options,
        image_count: int | None = None,
        drawings: "DrawingWriter | None" = None,
        observe: Callable[[Result], Result] | None = None,
    ) -> Generator[Result, None, None]:
        """`stream`, for sources that are already expanded. See `yolo_rocm.stream.stream`."""
        yield from stream(self._executor, sources, options, image_count, drawings, observe)

    def predictor(self, batch: int | None = None) -> AbstractContextManager[Predictor]:
        """Lends one session, to time or check its steps, or to run a batch of a chosen size."""
        plan = self._executor.plan(self.model.spec.size)
        return self._executor.predictor(replace(plan, batch=batch or plan.batch))

    def _open(self, options: Options) -> None:
        self.options, self._is_closed = options, False
        self._executor: Executor
        if len(devices := named_devices(options.device)) > 1:
            self._executor = ProcessExecutor(options, devices)
            weakref.finalize(self, self._executor.close).atexit = False  # They die with us anyway.
        else:
            model, fall_back = load(replace(options, device=devices[0]))
            self._executor = ThreadExecutor(model, options, fall_back)
        # In one process callers take turns, so that many threads do not open a session each.
        self._callers = threading.Semaphore(self._executor.file_readers or 1)
        try:  # Before a slow compile.
            check_thresholds(options, self.model.spec)
            select_classes(self.model.labels, options.classes or ())
            class_thresholds(self.model.labels, options.score_threshold, options.thresholds)
        except BaseException:
            self.close()
            raise
        log.info("Model: %s.", self.model.description)


def _copied(items: Iterable[ImageLike]) -> Iterator[ImageLike]:
    """We read ahead, and a generator may reuse or close an image once it has yielded it."""
    for item in items:
        if isinstance(item, Pillow.Image):
            load_pillow(item)
        yield item.copy() if isinstance(item, np.ndarray | bytearray | Pillow.Image) else item
