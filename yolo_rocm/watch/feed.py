"""A camera's pictures, for ever. A video file is played in real time, over and over."""

import math
import threading
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace

from yolo_rocm.errors import InputError, expected
from yolo_rocm.inputs.cameras import Camera
from yolo_rocm.inputs.pictures import Picture
from yolo_rocm.inputs.stillness import Skipping
from yolo_rocm.inputs.vaapi import node_for
from yolo_rocm.inputs.video import read_video
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.settings.reading import ReadingSettings
from yolo_rocm.types import Source
from yolo_rocm.watch.config import CameraConfig

_RETRY_SECONDS = 10
_STILL_SECONDS = 0.99
_OUTAGE_HINT = 'Check the camera, the network, and its "url", password and "timeout".'
"""Replaces `detect`'s hints, which name flags and URL escapes that do not apply here."""


def with_decoder_chosen(settings: DetectorSettings) -> DetectorSettings:
    """Resolves `decoder: auto` now, so that the notice is not repeated at each connection."""
    return (
        settings if node_for(settings.reading.wanted_decoder) else settings.but(decoder="software")
    )


def pictures(
    camera: CameraConfig,
    settings: ReadingSettings,
    input_side: int,
    stopped: threading.Event,
    report: Callable[[str], None],
    skipping: Skipping | None = None,
) -> Generator[Picture, None, None]:
    """At most `camera.fps` a second, and one while it is still. `report` hears of each failure."""
    settings = replace(settings, timeout=camera.timeout)
    source, period = camera.source, 1 / camera.fps

    def note_outage(error: InputError) -> None:
        report(f"{error.message} {_OUTAGE_HINT}")

    while not stopped.is_set():
        if source.kind == "live":
            live = Camera(source, settings, input_side, stopped, skipping)
            every = live.pictures(math.inf, note_outage)
        else:
            every = _looping_video(source, settings, input_side, stopped, skipping)
        due = given_at = -math.inf
        try:
            for picture in every:
                is_idle = picture.decoded.is_still and picture.seconds < given_at + _STILL_SECONDS
                if picture.seconds >= due - period / 4 and not is_idle:
                    given_at = picture.seconds
                    due = max(due, picture.seconds - period / 2) + period
                    yield picture
        except Exception as error:  # One camera's failure must not stop the others.
            report(str(expected(error)))
            stopped.wait(_RETRY_SECONDS)


def _looping_video(
    source: Source,
    settings: ReadingSettings,
    input_side: int,
    stopped: threading.Event,
    skipping: Skipping | None,
) -> Iterator[Picture]:
    began, end, count = time.monotonic(), 0.0, 0
    while True:
        start = end
        for picture in read_video(source, settings, input_side, skipping):
            seconds = start + picture.seconds
            if stopped.wait(began + seconds - time.monotonic()):
                return
            yield replace(picture, index=count, seconds=seconds, wall_time=time.time())
            end, count = seconds + 1 / picture.frames_per_second, count + 1
