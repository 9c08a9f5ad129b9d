"""The library's entry point."""

import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self, cast

import numpy as np
from PIL import Image as Pillow

from yolo_rocm.engines.devices import named_devices
from yolo_rocm.executor import Pool
from yolo_rocm.fleet.pool import FleetPool
from yolo_rocm.inputs.frames import ReadOptions
from yolo_rocm.inputs.images import DEFAULT_MAX_PIXELS, ImageLike, read_image
from yolo_rocm.inputs.sources import expand
from yolo_rocm.models.labels import label_options
from yolo_rocm.models.load import describe, load
from yolo_rocm.models.locate import locate_model
from yolo_rocm.models.normalisation import PerChannel, pixel_options
from yolo_rocm.models.options import LoadOptions, parse_size
from yolo_rocm.pipeline import Pipeline
from yolo_rocm.predictor import RunOptions
from yolo_rocm.stream import Stream, few_images, outcome_as_result
from yolo_rocm.types import Detections, Result

_SINGLE_SOURCES = (str, bytes, bytearray, memoryview, np.ndarray)


class Detector:
    """A model that is loaded on a device. Call it with an image, from any thread.

    >>> with Detector("yolov8n.onnx") as detector:
    ...     found = detector("photo.jpg")

    The model is compiled, if it needs to be, at its first use. Each argument is the
    command-line option of the same name; see docs/library.md.
    """

    _quick_start = False

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        *,
        family: str | None = None,
        mean: PerChannel | None = None,
        std: PerChannel | None = None,
        channel_order: str | None = None,
        device: str = "auto",
        precision: str | None = None,
        calibrate: str | os.PathLike[str] | None = None,
        verify: bool = True,
        imgsz: int | str | tuple[int, int] | None = None,
        batch: int | None = None,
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
        tile: bool = False,
        tile_overlap: float = RunOptions.tile_overlap,
        max_pixels: int = DEFAULT_MAX_PIXELS,
    ) -> None:
        naming = label_options(labels, aggregate_labels, groups)
        loading = LoadOptions(
            device,
            precision,
            parse_size(imgsz),
            rewrite,
            conserve_cpu,
            naming,
            batch,
            self._quick_start,
            family,
            pixel_options(mean, std, channel_order),
            None if calibrate is None else Path(calibrate),
            verify,
        )
        if classes is not None:
            classes = [classes] if isinstance(classes, str | int) else list(classes)
        running = RunOptions(
            letterbox,
            score_threshold,
            nms_threshold,
            agnostic_nms,
            classes,
            max_detections,
            tile,
            tile_overlap,
        )
        self._max_pixels = max_pixels
        self._pool = _open_pool(model, loading, running)

    @property
    def names(self) -> tuple[str, ...]:
        """The name of every class id."""
        return self._pool.model.labels.names

    def __call__(self, image: ImageLike) -> Detections:
        """Detects in a path, an encoded file's bytes, a BGR array or a PIL image."""
        return self._pool.detect_one(read_image(image, self._max_pixels))

    def stream(
        self,
        sources: ImageLike | Iterable[ImageLike],
        *,
        track: bool = False,
        every: int = 1,
        fast_decode: bool = False,
        timeout: float = ReadOptions.timeout_seconds,
        retry_for: float | None = None,
    ) -> Generator[Result, None, None]:
        """Yields a Result for every image and frame of files, folders, globs, URLs and cameras.

        Work runs ahead on threads, which stop when the generator is closed or dropped.
        """
        self._pool.check_open()
        options = ReadOptions(self._max_pixels, every, fast_decode, timeout, retry_for)
        is_many = isinstance(sources, Iterable) and not isinstance(sources, _SINGLE_SOURCES)
        items = cast("Iterable[ImageLike]", sources if is_many else [sources])
        return _results(Stream(self._pool, options, track), items)

    def close(self) -> None:
        """Frees the device's memory."""
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Detector {describe(self._pool.model)}>"


class BriefDetector(Detector):
    """For a process that ends after a few images."""

    _quick_start = True


def pool_of(detector: Detector) -> Pool:
    """For the layers above, which need more than the public interface."""
    return detector._pool


def _open_pool(
    model: str | os.PathLike[str] | None, loading: LoadOptions, running: RunOptions
) -> Pool:
    devices = named_devices(loading.device)
    if len(devices) > 1:
        return FleetPool(locate_model(model), devices, loading, running)
    loaded, fallback = load(model, replace(loading, device=devices[0]))
    try:
        return Pool(loaded, running, fallback)
    except BaseException:
        loaded.close()
        raise


def _results(stream: Stream, items: Iterable[ImageLike]) -> Generator[Result, None, None]:
    with Pipeline() as pipeline:
        for outcome in stream.run(pipeline, expand(_copied(items)), few_images(items)):
            yield outcome_as_result(outcome)


def _copied(items: Iterable[ImageLike]) -> Iterator[ImageLike]:
    """We read ahead, and a generator may reuse or close an image once it has yielded it."""
    for item in items:
        yield item.copy() if isinstance(item, np.ndarray | bytearray | Pillow.Image) else item
