"""A model that runs on crops, on an executor of its own beside the first model's."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from yolo_rocm.engines.devices import named_devices
from yolo_rocm.errors import DeviceError, InputError, SettingError, YoloRocmError
from yolo_rocm.models.load import is_convertible, load, locate_second
from yolo_rocm.models.model import Model
from yolo_rocm.models.spec import LABELLING
from yolo_rocm.runtime.executor import Executor, ThreadExecutor
from yolo_rocm.runtime.predictor import check_detection
from yolo_rocm.runtime.supervisor import SupervisedExecutor
from yolo_rocm.runtime.worker import Workload
from yolo_rocm.settings.detection import DetectionSettings
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.settings.model import ModelSettings
from yolo_rocm.settings.then import Then
from yolo_rocm.types import Detections, Frame, Image, Labels, Result

log = logging.getLogger(__name__)


class SecondModel:
    """The cache, the engine's check, the watchdog and `auto`'s fall-back all apply to it.

    It runs on the first model's device at one size, so it compiles once. In `serve` and `watch`,
    and on several GPUs, it has a process of its own.
    """

    def __init__(self, then: Then, first: ModelSettings, workload: Workload | None = None) -> None:
        """With a service's `workload`, it loads in a process, and `model` waits for that."""
        self.then = then
        self._service: SupervisedExecutor | None = None
        own = {key: value for key, value in then.own if key != "name"}
        shared = {key: getattr(first, key) for key in ("device", "verify", "conserve_cpu")}
        with self._naming_errors():
            own |= {key: _number(key, own[key]) for key in own if key.endswith("threshold")}
            path = locate_second(then.model, own.get("family"))
            if first.precision not in (None, "int8") and is_convertible(path, own.get("family")):
                shared["precision"] = first.precision
            self._settings = settings = DetectorSettings.parse(
                **(shared | own), model=path, takes_crops=True, boxes_only=True
            )
            devices = named_devices(settings.model.device)
            self._executor: Executor
            if workload or len(devices) > 1:
                workload = workload and replace(
                    workload, batch=None, is_video=False, name=then.name
                )
                self._executor = SupervisedExecutor(settings, devices, workload)
                self._service = self._executor if workload else None
            else:
                self._executor = ThreadExecutor(*load(replace(settings.model, device=devices[0])))
                check_detection(settings.detection, self.model)
                log.info("Then: %s.", self.model.description)

    @property
    def model(self) -> Model:
        with self._naming_errors():
            return self._executor.model

    @property
    def labels(self) -> Labels | None:
        """A detector's. None for a model that gives an attribute."""
        return None if self.model.spec.family in LABELLING else self.model.labels

    @property
    def detection(self) -> DetectionSettings:
        return self._settings.detection

    @property
    def identity(self) -> str:
        """All that shapes its answers, but not the device, so that a run can move."""
        model, then = self.model, self.then
        spec = replace(model.spec, precision="")
        facts = model.digest, spec, model.labels.names, then.name, then.classes, then.own
        return hashlib.sha256(ascii(facts).encode()).hexdigest()

    @property
    def is_ready(self) -> bool:
        return self._service is None or bool(self._service.answering())

    def __call__(
        self, crops: Sequence[Image], detection: DetectionSettings | None = None, callers: int = 1
    ) -> list[Detections]:
        """In each crop's own pixels. A label is one detection. InputError means that it failed.

        `callers` is how many threads share the CPU's cores.
        """
        pictures = map(np.ascontiguousarray, crops)
        frames = [Frame("", 0, None, one.shape[1], one.shape[0], 0, one) for one in pictures]
        settings = replace(self._settings, detection=detection or self.detection)
        with self._naming_errors():
            return [one.detections for one in self._run(frames, settings, callers)]

    def close(self) -> None:
        self._executor.close()

    def _run(self, frames: list[Frame], settings: DetectorSettings, callers: int) -> list[Result]:
        executor, service = self._executor, self._service
        if not frames:
            return []
        if service is None:
            plan = executor.plan(executor.model.spec.size, callers)
            return executor.detect(plan, frames, settings)
        with service.condition:
            while not (lane := service.take_lane()):
                if not service.answering():
                    raise DeviceError("It is not ready.", "It is being restarted.")
                service.condition.wait()
        return service.run(lane, frames, settings)[0]

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except YoloRocmError as error:
            then, kind = self.then, InputError if isinstance(error, InputError) else type(error)
            message = f'The second model "{then.name}": {then.with_own_flags(error.message)}'
            raise kind(message, then.with_own_flags(error.hint), setting="then") from error


def _number(key: str, given: object) -> float:
    try:
        return float(str(given))
    except ValueError:
        flag = f"--{key.replace('_', '-')}"
        raise SettingError(f'{flag} is "{given}".', "Give a number from 0 to 1.") from None
