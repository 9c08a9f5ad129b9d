"""The library's entry point, and the one way in for every command."""

import logging
import os
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from typing import Self, cast, overload

from PIL import Image as Pillow

from yolo_rocm.engines.devices import named_devices
from yolo_rocm.errors import InputError, SettingError
from yolo_rocm.inputs.frames import read_still
from yolo_rocm.inputs.given import checked, is_many, source_of
from yolo_rocm.inputs.recordings import joined_as_listed
from yolo_rocm.inputs.sources import expand, few_images
from yolo_rocm.models.load import load
from yolo_rocm.models.model import Model
from yolo_rocm.outputs.picture import picture_like
from yolo_rocm.runtime.executor import Executor, ThreadExecutor, closed_error
from yolo_rocm.runtime.hiding import hiding_stages
from yolo_rocm.runtime.predictor import Predictor, check_detection
from yolo_rocm.runtime.second import SecondModel
from yolo_rocm.runtime.stream import stream
from yolo_rocm.runtime.supervisor import SupervisedExecutor
from yolo_rocm.runtime.worker import Workload
from yolo_rocm.settings.classes import select_classes
from yolo_rocm.settings.detection import DetectionSettings
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.settings.model import ModelSettings, PerChannel, names_several
from yolo_rocm.settings.outputs import StageSettings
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
from yolo_rocm.types import (
    BinaryFile,
    Detections,
    Frame,
    GivenImage,
    Image,
    Labels,
    PathOrData,
    Result,
    Size,
    Source,
)

log = logging.getLogger(__name__)

_Classes = str | int | Sequence[str | int]


class Detector:
    """A model that is loaded on a device. Call it with an image, from any thread.

    >>> with Detector("yolov8n.onnx") as detector:
    ...     found = detector("photo.jpg")

    The model is compiled, if it needs to be, at its first use. Besides the call, the public
    members are `stream`, `blur`, `names` and `close`.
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
        """Loads a model. The options are those of `yolo-rocm detect --help`, which says more.

        The flags' YOLO_ROCM_* environment variables do not apply.

        Args:
            model: A .onnx, .pt or .mxr file, a name from `yolo-rocm models list`, or
                hf://owner/repo/file.onnx. The default is ./yolov8n.mxr, or else the default model.
            family: What the model is, such as "v8" or "yolox". The default is told from the file.
            mean: Subtracted from pixels in 0 to 1: one number, or one for each channel.
            std: What the pixels are then divided by.
            channel_order: "rgb" or "bgr", as the model takes them. Arrays are always given in BGR.
            device: "auto", "rocm[:N]", "torch[:N]", "vulkan", "openvino", "cpu", or several GPUs,
                as in "rocm:all". A named device never falls back to another.
            precision: "fp32", "fp16", "bf16" or "int8". The default suits the device.
            calibrate: A folder of sample images that set the ranges for int8.
            verify: False skips the first run's check of the engine against the CPU.
            imgsz: The long side of the model's input, or its exact (height, width).
            batch: Images for each run of the model. The default is 8 for a list or a stream on a
                GPU, and otherwise 1.
            rewrite: False runs the untouched graph, and decodes on the host.
            conserve_cpu: Waits for the device by blocking instead of spinning.
            labels: The class names, as a list or a file. The default is the model's own.
            aggregate_labels: Sums the scores of labels that have the same name, and drops "other".
            groups: Merges classes, as in {"vehicle": ["car", "bus"]}.
            letterbox: How an image is fitted into the input: "center", "top-left" or "stretch".
            score_threshold: Only scores above this are reported.
            nms_threshold: The IoU above which the weaker of two boxes is dropped. The default is
                0.4, or no NMS for a model that needs none.
            agnostic_nms: Lets NMS compare boxes of different classes.
            classes: The only names or ids to report.
            max_detections: The most to report for one image.
            tile: Also looks at overlapping tiles, to find small objects.
            tile_overlap: The share of a tile that its neighbour also covers.
            max_pixels: A larger image is refused before it is decoded.
            fast: Does not decode the frames that `stream` leaves out, and lets cameras wait up to
                0.1 s to share a batch.
            full_decode: Decodes at full size before resizing, to match another tool's numbers.
            thresholds: Score thresholds for some classes, as in {"person": 0.5}, or the file from
                `yolo-rocm eval --save-thresholds`.
            then: A second model for the crops of detections, or a list of them. Each is text like
                "animal=species.onnx", or a mapping with "model", and perhaps "classes" and the
                keys of --then-set.

        Raises:
            YoloRocmError: An option is wrong, or the model or the device cannot be used.
        """
        arguments = {name: value for name, value in locals().items() if name != "self"}
        self._open(DetectorSettings.parse(**arguments))

    @property
    def names(self) -> tuple[str, ...]:
        """The name of every class id. Those of second detectors come last."""
        return self.labels.names

    @overload
    def __call__(  # type: ignore[overload-overlap]  # A str is also a Sequence[str].
        self, image: GivenImage, *, score_threshold: float | None = ...
    ) -> Detections: ...
    @overload
    def __call__(
        self, image: Sequence[GivenImage], *, score_threshold: float | None = ...
    ) -> list[Detections]: ...
    def __call__(
        self, image: GivenImage | Sequence[GivenImage], *, score_threshold: float | None = None
    ) -> Detections | list[Detections]:
        """Detects in one image, or in a list of images.

        Args:
            image: A path, a file's bytes, a binary file object, a uint8 BGR array or a PIL image;
                or a list or tuple of those, which runs in batches. A file object is read from
                its position, and is put back there if it can seek. Do not open a 16-bit colour
                image with PIL, which keeps only 8 of its bits.
            score_threshold: Replaces the detector's for this call alone, and may be higher or
                lower. A class that is named in `thresholds` keeps its own.

        Returns:
            The image's `Detections`, or for a list, a list of them in the same order.

        Raises:
            InputError: An image cannot be read, has pages, is animated, or makes the model fail.
                For a list, the error gives the index of the first such image, and nothing is
                returned. `stream` goes on after a bad image, and reads every page.
        """
        settings = self.settings
        if score_threshold is not None:
            settings = settings.but(score_threshold=score_threshold)
            check_detection(settings.detection, self.model)
        if isinstance(image, Sequence) and is_many(image):
            return self._detect_each(cast("Sequence[GivenImage]", image), settings)
        frame = self.read(cast("GivenImage", image))
        with self._callers:
            plan = self._executor.plan(self.model.input_size(frame, settings.detection.tile))
            result = self._executor.detect(plan, [frame], settings)[0]
            return (ThenStage(self.chain).apply(result) if self.chain else result).detections

    @overload
    def blur(
        self, image: Pillow.Image, classes: _Classes, *, solid: bool = ...
    ) -> Pillow.Image: ...
    @overload
    def blur(
        self, image: PathOrData | BinaryFile, classes: _Classes, *, solid: bool = ...
    ) -> Image: ...
    def blur(
        self, image: GivenImage, classes: _Classes, *, solid: bool = False
    ) -> Image | Pillow.Image:
        """Hides objects in a copy of one image, exactly as `yolo-rocm detect --blur` does.

        It hides more than a call reports, whatever the thresholds are, and looks at a large image
        in tiles, so it takes many times as long. A model can still miss someone: see docs/blur.md.

        Args:
            image: One image, in any form that a call takes.
            classes: The name or id of a class to hide, or a list of them. "face" works with any
                model, through a small face detector that is downloaded at its first use.
            solid: Paints them black instead of blurring them.

        Returns:
            A PIL image for a PIL image, and otherwise a BGR array. A notebook shows either. It
            carries none of the original's metadata.

        Raises:
            InputError: The image cannot be read, has pages, is animated, or makes a model fail.
            YoloRocmError: A class is unknown, or is left out by the detector's own `classes`.
        """
        self._check_open()
        is_one = isinstance(classes, str) or not isinstance(classes, Iterable)
        if not (names := list(cast("Sequence[str | int]", [classes] if is_one else classes))):
            raise SettingError("There is no class to blur.", 'Name one, such as "face".')
        with self._loading:
            stages = list(hiding_stages(self, StageSettings(blur_classes=names, solid=solid)))
        with self._callers:
            (result,) = self._run_images([image], self.settings, stages)
        return picture_like(image, result.frame.image)

    def stream(
        self,
        sources: GivenImage | Iterable[GivenImage],
        *,
        track: bool = False,
        every: int = 1,
        timeout: float = ReadingSettings.timeout,
        retry_for: float | None = None,
        decoder: str | None = None,
        motion: bool = False,
    ) -> Generator[Result, None, None]:
        """Detects in every image and frame of its sources.

        Work runs ahead on threads, which stop when the generator is closed or dropped.

        Args:
            sources: A file, folder, glob, URL, webcam or image, or an iterable of them, which is
                read lazily on another thread.
            track: Follows objects from frame to frame, and gives them `track_ids`.
            every: Takes every Nth frame of a video or camera.
            timeout: The seconds for which a server or camera may stay silent.
            retry_for: The seconds for which to keep reconnecting to a camera. The default is for
                ever if it has worked, and not at all if it has not.
            decoder: What decodes video: "auto", "software" or "vaapi".
            motion: Runs the model only on the frames in which something moves.

        Returns:
            A generator with a `Result` for each image, page and frame: those of files in order,
            and then those of all the cameras together. A bad input gives one with an `error`.
        """
        self._check_open()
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
        items = cast("Iterable[GivenImage]", sources if is_many(sources) else [sources])
        listed = expand(items, max_pixels=settings.reading.max_pixels)
        return self.run(
            joined_as_listed(listed) if track else listed, stages, few_images(items), settings
        )

    def close(self) -> None:
        """Frees the device's memory, as leaving a `with` block does. Later calls are errors."""
        self._is_closed = True
        self._executor.close()
        for model in self._second_models:
            model.close()

    def __enter__(self) -> Self:
        """Returns the detector itself."""
        return self

    def __exit__(self, *exception: object) -> None:
        """Closes the detector, and lets any exception pass."""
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

    def read(self, image: GivenImage) -> Frame:
        source = Source("image", "", content=checked(image))
        item = read_still(source, self.settings.reading, self.model.least_side)
        return item.frame if isinstance(item, Result) else item  # A failure raises its error.

    def predictor(
        self, batch: int | None = None, size: Size | None = None
    ) -> AbstractContextManager[Predictor]:
        """Lends one session, to time or check its steps, or to run a batch of a chosen size."""
        plan = self._executor.plan(size or self.model.spec.size)
        return self._executor.predictor(replace(plan, batch=batch or plan.batch))

    def _detect_each(
        self, images: Sequence[GivenImage], settings: DetectorSettings
    ) -> list[Detections]:
        self._check_open()
        found = []
        with self._callers, closing(self._run_images(images, settings)) as results:
            for index, result in enumerate(results):
                if error := result.error:
                    raise InputError(f"At index {index} of the list: {error.message}", error.hint)
                found.append(result.detections)
        return found

    def _run_images(
        self,
        images: Sequence[GivenImage],
        settings: DetectorSettings,
        later_stages: Sequence[ResultStage] = (),
    ) -> Generator[Result, None, None]:
        """One result for each image. Lists of all lengths above one share a batch size."""
        sources = (source_of(image, "", settings.reading.max_pixels) for image in images)
        stages = [ThenStage(self.chain), *later_stages] if self.chain else later_stages
        count = None if len(images) > 1 else 1
        return stream(self._executor, sources, settings, stages, count, reads_pages=False)

    def _check_open(self) -> None:
        if self._is_closed:
            raise closed_error()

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
        self._loading = threading.Lock()  # So that two threads do not both load the face model.
