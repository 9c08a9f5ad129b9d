"""The library's entry point, and the one way in for every command."""

import logging
import os
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Self, cast

import numpy as np
from PIL import Image as Pillow

from yolo_rocm.engines.devices import named_devices
from yolo_rocm.errors import InputError
from yolo_rocm.inputs.credentials import redact
from yolo_rocm.inputs.frames import read_still
from yolo_rocm.inputs.images import read_reduced
from yolo_rocm.inputs.recordings import joined_as_listed
from yolo_rocm.inputs.sources import expand, few_images
from yolo_rocm.inputs.stills import load_pillow
from yolo_rocm.models.load import load
from yolo_rocm.models.model import Model
from yolo_rocm.runtime.executor import Executor, ThreadExecutor, closed_error
from yolo_rocm.runtime.predictor import Predictor, check_detection
from yolo_rocm.runtime.second import SecondModel
from yolo_rocm.runtime.stream import stream
from yolo_rocm.runtime.supervisor import SupervisedExecutor
from yolo_rocm.runtime.worker import Workload
from yolo_rocm.settings.classes import select_classes
from yolo_rocm.settings.detection import DetectionSettings
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.settings.model import ModelSettings, PerChannel, names_several
from yolo_rocm.settings.reading import FullSize, ReadingSettings
from yolo_rocm.settings.then import GivenThen, Then
from yolo_rocm.settings.thresholds import GivenThresholds
from yolo_rocm.stages.chain import Chain
from yolo_rocm.stages.motion import Motion
from yolo_rocm.stages.stage import ResultStage
from yolo_rocm.stages.then import ThenStage
from yolo_rocm.stages.track import Track
from yolo_rocm.stages.view import FollowView
from yolo_rocm.system.workers import Worker
from yolo_rocm.types import Detections, Frame, ImageLike, Labels, Result, Size, Source

log = logging.getLogger(__name__)

_SINGLE_SOURCES = (str, bytes, bytearray, memoryview, np.ndarray)


class Detector:
    """A model that is loaded on a device. Call it with an image, from any thread.

    >>> with Detector("yolov8n.onnx") as detector:
    ...     found = detector("photo.jpg")

    The model is compiled, if it needs to be, at its first use. Each argument is the
    command-line option of the same name; see docs/library.md.
    """

    settings: DetectorSettings
    _executor: Executor
    _second_models: list[SecondModel]
    _workload: Workload | None = None
    chain: Chain | None

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        *,
        family: str | None = None,
        mean: PerChannel | None = None,
        std: PerChannel | None = None,
        channel_order: str | None = None,
        device: str = ModelSettings.device,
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
        score_threshold: float = DetectionSettings.score_threshold,
        nms_threshold: float | None = None,
        agnostic_nms: bool = False,
        classes: Sequence[str | int] | None = None,
        max_detections: int | None = None,
        tile: bool = False,
        tile_overlap: float = DetectionSettings.tile_overlap,
        max_pixels: int = ReadingSettings.max_pixels,
        fast: bool = False,
        full_decode: bool = False,
        thresholds: GivenThresholds | None = None,
        then: GivenThen | Sequence[GivenThen] | None = None,
    ) -> None:
        arguments = {name: value for name, value in locals().items() if name != "self"}
        self._open(DetectorSettings.parse(**arguments))

    @property
    def names(self) -> tuple[str, ...]:
        """The name of every class id. Those of second detectors come last."""
        return self.labels.names

    def __call__(self, image: ImageLike) -> Detections:
        """Detects in a path, an encoded file's bytes, a BGR array or a PIL image."""
        if isinstance(image, str | os.PathLike) and (name := redact(str(image))) != str(image):
            raise InputError(f'Cannot read "{name}": it is not a file.', "For a URL, use stream().")
        settings, model, frame = self.settings, self.model, self.read(image)
        with self._callers:
            plan = self._executor.plan(model.input_size(frame, settings.detection.tile))
            result = self._executor.detect(plan, [frame], settings)[0]
            return (ThenStage(self.chain).apply(result) if self.chain else result).detections

    def stream(
        self,
        sources: ImageLike | Iterable[ImageLike],
        *,
        track: bool = False,
        every: int = 1,
        timeout: float = ReadingSettings.timeout,
        retry_for: float | None = None,
        decoder: str | None = None,
        motion: bool = False,
    ) -> Generator[Result, None, None]:
        """Yields a Result for every image and frame of files, folders, globs, URLs and cameras.

        Work runs ahead on threads, which stop when the generator is closed or dropped.
        """
        if self._is_closed:
            raise closed_error()
        settings = self.settings.but(
            every=every,
            timeout=timeout,
            retry_for=retry_for,
            decoder=decoder,
            full_size=FullSize.OFTEN,
        )
        stages: list[ResultStage] = [Motion()] if motion else []
        if track:
            stages += FollowView(), Track(settings.detection.class_thresholds(self.model.labels))
        stages += [ThenStage(self.chain, track)] if self.chain else []
        is_many = isinstance(sources, Iterable) and not isinstance(sources, _SINGLE_SOURCES)
        items = cast("Iterable[ImageLike]", sources if is_many else [sources])
        listed = expand(_copied(items))
        return self.run(
            joined_as_listed(listed) if track else listed, stages, few_images(items), settings
        )

    def close(self) -> None:
        """Frees the device's memory."""
        self._is_closed = True
        self._executor.close()
        for model in self._second_models:
            model.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Detector {self.model.description}>"

    # The members below, and `settings`, are for this package's commands and may change.

    @classmethod
    def open(cls, settings: DetectorSettings) -> Self:
        detector = cls.__new__(cls)
        detector._open(settings)
        return detector

    @classmethod
    def for_service(
        cls,
        settings: DetectorSettings,
        workload: Workload,
        changed: Callable[[Worker], None] = lambda _: None,
    ) -> Self:
        """Returns at once. The model loads in processes that are restarted if they fail."""
        detector, devices = cls.__new__(cls), named_devices(settings.model.device)
        own = settings.but(classes=None) if settings.model.then else settings
        detector._adopt(settings, SupervisedExecutor(own, devices, workload, changed))
        detector._workload = workload
        return detector

    @property
    def supervisor(self) -> SupervisedExecutor:
        """Of a service, whose queue chooses what runs next."""
        assert isinstance(self._executor, SupervisedExecutor)
        return self._executor

    @property
    def model(self) -> Model:
        return self._executor.model

    @property
    def labels(self) -> Labels:
        """Of all its models."""
        return self.chain.labels if self.chain else self.model.labels

    @property
    def second_models(self) -> tuple[SecondModel, ...]:
        return tuple(self._second_models)

    def second(self, then: Then) -> SecondModel:
        """Loads a model for crops on the same device, once. It is closed with this one."""
        settings, workload = self.settings.model, self._workload
        if loaded := next((one for one in self._second_models if one.then == then), None):
            return loaded
        if not (workload or (engine := self.model.engine).is_gpu or names_several(settings.device)):
            # A thread that spins would take a core from the first model.
            settings = replace(settings, device=engine.device, conserve_cpu=True)
        self._second_models.append(model := SecondModel(then, settings, workload))
        return model

    def load_chain(self) -> None:
        """Loads --then's models. A service calls it, and it waits until they have started."""
        if then := self.settings.model.then:
            models = [self.second(one) for one in then]
            chain = Chain(self.model.labels, models, self.settings.detection.classes)
            self.settings, self.chain = self.settings.but(classes=chain.first_classes), chain

    @property
    def may_fall_back(self) -> bool:
        """Whether `auto` may still change the engine, as it has not run anything yet."""
        return self._executor.may_fall_back

    def run(
        self,
        sources: Iterable[Source],
        stages: Sequence[ResultStage] = (),
        image_count: int | None = None,
        settings: DetectorSettings | None = None,
    ) -> Generator[Result, None, None]:
        """`stream`, for sources that are already expanded, through the caller's stages."""
        yield from stream(self._executor, sources, settings or self.settings, stages, image_count)

    def read(self, image: ImageLike) -> Frame:
        """For the model alone: its pixels may be fewer than its width and height say."""
        reading = self.settings.reading
        if self.chain:
            source = Source("image", "", content=image)
            item = read_still(source, reading, self.model.least_side)
            return item.frame if isinstance(item, Result) else item
        least_side = self.model.least_side if reading.reduces_jpegs else None
        still = read_reduced(image, least_side, reading.max_pixels, "")
        return Frame("", 0, None, *still.size[::-1], 0, still.pixels)

    def predictor(
        self, batch: int | None = None, size: Size | None = None
    ) -> AbstractContextManager[Predictor]:
        """Lends one session, to time or check its steps, or to run a batch of a chosen size."""
        plan = self._executor.plan(size or self.model.spec.size)
        return self._executor.predictor(replace(plan, batch=batch or plan.batch))

    def _open(self, settings: DetectorSettings) -> None:
        if len(devices := named_devices(settings.model.device)) > 1:
            self._adopt(settings, SupervisedExecutor(settings, devices))
            weakref.finalize(self, self._executor.close).atexit = False  # They die with us anyway.
        else:
            loaded = load(replace(settings.model, device=devices[0]))
            self._adopt(settings, ThreadExecutor(*loaded))
        try:  # Before a slow compile.
            check_detection(replace(settings.detection, classes=None), self.model)
            log.info("Model: %s.", self.model.description)
            self.load_chain()
            select_classes(self.labels, settings.detection.classes or ())
        except BaseException:
            self.close()
            raise

    def _adopt(self, settings: DetectorSettings, executor: Executor) -> None:
        self.settings, self._executor, self._is_closed = settings, executor, False
        self._second_models, self.chain = [], None
        # In one process callers take turns, so that many threads do not open a session each.
        self._callers = threading.Semaphore(executor.file_readers or 1)


def _copied(items: Iterable[ImageLike]) -> Iterator[ImageLike]:
    """We read ahead, and a generator may reuse or close an image once it has yielded it."""
    for item in items:
        if isinstance(item, Pillow.Image):
            load_pillow(item)
        yield item.copy() if isinstance(item, np.ndarray | bytearray | Pillow.Image) else item
