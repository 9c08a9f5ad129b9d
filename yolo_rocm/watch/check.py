"""`watch --check`: tries the model and each camera, and draws its regions on a still."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import cv2

from yolo_rocm.detector import Detector
from yolo_rocm.errors import InputError, YoloRocmError
from yolo_rocm.outputs.marks import Origin
from yolo_rocm.outputs.overwrite import DISPOSABLE, Guard
from yolo_rocm.settings.reading import ReadingSettings
from yolo_rocm.system.files import writing
from yolo_rocm.types import Result
from yolo_rocm.vision.draw import draw_regions
from yolo_rocm.watch.config import CameraConfig, Config
from yolo_rocm.watch.feed import pictures, with_decoder_chosen
from yolo_rocm.watch.folder import make_folder, make_private


def check(config: Config, folder: Path, overwrite: bool) -> Iterator[str | YoloRocmError]:
    """Yields a line or an error for each camera. Raises for a bad model or an unknown class."""
    guard = Guard(Origin(DISPOSABLE), overwrite)
    guard.check(*(folder / f"{camera.name}.jpg" for camera in config.cameras))
    with config.locating_model_errors(), Detector.open(config.settings) as detector:
        model = detector.model
        for camera in config.cameras:
            camera.chain(detector)
    for camera in config.cameras:
        camera.thresholds(model.labels)
    settings = with_decoder_chosen(config.settings).reading
    with writing(folder):
        make_folder(folder)
    with ThreadPoolExecutor(len(config.cameras)) as pool:
        still = partial(_still, settings, model.least_side, folder, guard)
        yield from pool.map(still, config.cameras)


def _still(
    settings: ReadingSettings, side: int, folder: Path, guard: Guard, camera: CameraConfig
) -> str | YoloRocmError:
    stopped, causes = threading.Event(), []

    def give_up(cause: str) -> None:
        causes.append(cause)
        stopped.set()

    with closing(pictures(camera, settings, side, stopped, give_up)) as feed:
        if (picture := next(feed, None)) is None:
            return InputError(causes[0])
        if isinstance(frame := picture.to_frame(camera.source), Result):
            return InputError(str(frame.error))
        canvas, path = frame.image.copy(), folder / f"{camera.name}.jpg"
    draw_regions(canvas, camera.regions)
    guard.write(path, cv2.imencode(".jpg", canvas)[1].tobytes())
    make_private(path)
    size = f"{frame.width}x{frame.height}"
    for region in camera.regions:
        if region.is_outside((frame.height, frame.width)):
            return InputError(
                f'The {region.description} of "{camera.name}" lies outside its {size} picture.',
                f'Fractions suit every size. See "{path}".',
            )
    return f"{camera.name}: {size}, drawn in {path}"
