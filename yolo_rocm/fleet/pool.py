"""A pool whose sessions are in other processes. The parent never runs anything on a GPU."""

import functools
import os
import weakref
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image as Pillow

from yolo_rocm.engines.session import available_cores
from yolo_rocm.engines.watchdog import hang_seconds
from yolo_rocm.errors import InputError
from yolo_rocm.executor import Pool
from yolo_rocm.fleet.dispatch import Dispatcher
from yolo_rocm.fleet.messages import Files, Found, RemoteEngine, Request, Settings
from yolo_rocm.inputs.frames import Failure, ReadOptions, Shot
from yolo_rocm.inputs.images import read_image
from yolo_rocm.inputs.sources import Source
from yolo_rocm.models.options import LoadOptions
from yolo_rocm.pipeline import Pipeline
from yolo_rocm.predictor import RunOptions
from yolo_rocm.types import Detections, Frame, Image, Plan

_MIN_LANES, _MAX_LANES = 3, 12
"""A lane decodes its batch and then takes a session, so a GPU needs more lanes than sessions."""
_OUR_OWN_DESCRIPTORS = ("/dev/fd/", "/dev/stdin", "/proc/")
_LEFT_IN_THE_WORKER = np.empty((0, 0, 3), np.uint8)


class FleetPool(Pool):
    def __init__(
        self, path: Path, devices: Sequence[str], loading: LoadOptions, options: RunOptions
    ) -> None:
        lanes_each = min(max(available_cores() // len(devices), _MIN_LANES), _MAX_LANES)
        self.lanes = lanes_each * len(devices)
        settings = Settings(path, loading, Path.cwd(), hang_seconds(), Pillow.MAX_IMAGE_PIXELS)
        self._dispatcher = Dispatcher(devices, settings, lanes_each)
        weakref.finalize(self, self._dispatcher.close).atexit = False  # They die with us anyway.
        try:
            model = self._dispatcher.load()
            first = model.engine
            together = RemoteEngine(
                f"{', '.join(devices)} (a process each)",
                first.default_precision,
                first.cores,
                first.bulk_sessions * len(devices),
                first.bulk_batch,
            )
            super().__init__(replace(model, engine=together), options)
        except BaseException:
            self._dispatcher.close()
            raise

    def detect(self, plan: Plan, images: list[Image], threshold: float | None) -> list[Detections]:
        return list(self._dispatcher.ask(Request(images, plan, self.options, threshold)))

    def detect_one(self, image: Image) -> Detections:
        def detect(image: Image) -> Detections:
            return self.detect(self.plan(), [image], None)[0]

        # On another thread, as Ctrl-C in this one would leave half a message in a lane.
        with Pipeline() as pipeline:
            return pipeline.map(detect, [image], workers=1, capacity=1).take()[0]

    def detect_files(
        self, plan: Plan, sources: list[Source], reading: ReadOptions, threshold: float
    ) -> list[tuple[Shot, Detections] | Failure]:
        """Only paths and detections cross. A frame's image is read again if it is asked for."""
        folder = Path.cwd()
        paths = [os.path.join(folder, source.location) for source in sources]  # noqa: PTH118
        files = Files([(s.name, path) for s, path in zip(sources, paths, strict=True)], reading)
        answers = self._dispatcher.ask(Request(files, plan, self.options, threshold))

        def outcome(source: Source, path: str, found: Found) -> tuple[Shot, Detections] | Failure:
            if isinstance(found, InputError):
                return Failure(source, found)
            detections, (height, width) = found
            image = functools.partial(read_image, path, reading.max_pixels, source.name)
            frame = Frame(source.name, 0, None, width, height, 0, image)
            return Shot(source, frame, _LEFT_IN_THE_WORKER), detections

        return list(map(outcome, sources, paths, answers))

    def close(self) -> None:
        super().close()
        self._dispatcher.close()


def can_be_read_elsewhere(source: Source) -> bool:
    """Whether another process finds the same bytes, and finds them again after a failure."""
    return os.path.isfile(source.location) and not source.location.startswith(_OUR_OWN_DESCRIPTORS)
