"""Reads live sources through outages, and keeps only the newest frame of each."""

import functools
import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing

import av

from yolo_rocm.errors import InputError
from yolo_rocm.inputs.clock import LEAP_SECONDS, OUTAGE_SECONDS
from yolo_rocm.inputs.frames import Gate, Task
from yolo_rocm.inputs.groups import Coding
from yolo_rocm.inputs.interlace import Deinterlacer
from yolo_rocm.inputs.pictures import Decoded, Decoder, Picture, decode_without_delay
from yolo_rocm.inputs.resting_decoder import RestingDecoder
from yolo_rocm.inputs.stillness import Skipping
from yolo_rocm.inputs.video import (
    cause_of,
    frame_rate,
    open_decoder,
    open_video,
    video_stream,
)
from yolo_rocm.settings.reading import ReadingSettings
from yolo_rocm.system.pipeline import Pipeline
from yolo_rocm.types import Result, Source, Stretch

log = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 10.0
_MAX_LAG_SECONDS = 2.0
_HOPELESS_SECONDS = 6.0
"""Up to this lag, skipped packets are still probed, or an overload would never let it rest."""
_CAUGHT_UP_SECONDS = 0.01
_UNTIMED_FORMATS = {"mpjpeg", "mjpeg", "jpeg_pipe"}  # FFmpeg invents 25 fps for these.


class Camera:
    def __init__(
        self,
        source: Source,
        settings: ReadingSettings,
        input_side: int,
        stopped: threading.Event,
        skipping: Skipping | None = None,
    ) -> None:
        self._skipping = skipping
        self._source = source
        self._settings = settings
        self._input_side = input_side
        self._stopped = stopped
        self._is_recording = False
        self._next_index = 0
        self._first_arrival: float | None = None
        self._last_arrival = time.monotonic()
        self._last_seconds, self._last_step, self._outages = -1.0, math.inf, 0

    def pictures(
        self, retry_seconds: float | None, report: Callable[[InputError], None] | None = None
    ) -> Iterator[Picture]:
        """With no `retry_seconds`, it reconnects for ever, but only if it has had a frame.

        `report` hears of each outage, in place of the log.
        """
        pause = _FIRST_PAUSE_SECONDS
        while not self._stopped.is_set():
            try:
                for picture in self._one_connection():
                    pause = _FIRST_PAUSE_SECONDS
                    yield picture
            except InputError as error:
                patience = retry_seconds
                if patience is None:
                    patience = 0 if self._first_arrival is None else math.inf
                if time.monotonic() - self._last_arrival >= patience or self._is_recording:
                    raise
                if self._stopped.is_set():
                    return
                if report:
                    report(error)
                else:
                    log.warning("%s Reconnecting in %g s.", error.message, pause)
                self._stopped.wait(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _one_connection(self) -> Iterator[Picture]:
        cause, settings, side = "it ended", self._settings, self._input_side
        with open_video(self._source, settings.timeout) as container, ExitStack() as stack:
            stream = video_stream(container, self._source, settings.max_pixels)
            decode_without_delay(stream.codec_context)
            decoder: Decoder = Deinterlacer(
                open_decoder(stream, self._source, settings, side), self._source.name
            )
            stack.enter_context(closing(decoder))
            if self._skipping and (coding := Coding.of(stream, self._source.name)):
                decoder = RestingDecoder(decoder, coding, self._skipping.new_stillness())
            is_timed = container.format.name not in _UNTIMED_FORMATS
            offset = None
            try:
                for frame in self._decode(decoder, container.demux(stream), is_timed):
                    before, seconds = self._last_arrival, self._clock()
                    if is_timed and frame.time is not None:
                        # Use the camera's timestamps, shifted over a reconnect or a jump.
                        step = frame.time + (offset or 0) - self._last_seconds
                        waited = self._last_arrival - before
                        if offset is None or not 0 < step <= waited + LEAP_SECONDS:
                            offset = max(seconds, self._last_seconds + 0.001) - frame.time
                        seconds = frame.time + offset
                    step, self._last_seconds = seconds - self._last_seconds, seconds
                    self._outages += step > max(OUTAGE_SECONDS, 3 * self._last_step)
                    self._last_step = step
                    self._next_index += 1
                    rate, arrival = frame_rate(stream), frame.arrival or time.time()
                    index, stretch = self._next_index - 1, Stretch(self._outages)
                    yield Picture(frame, index, seconds, rate, side, settings, stretch, arrival)
            except (av.FFmpegError, OSError) as error:
                cause = cause_of(error)
            if (
                cause == "it ended" and container.duration and container.format.name != "rtsp"
            ):  # A recording: do not replay it.
                self._is_recording = True
        raise InputError(f'Lost "{self._source.name}": {cause}.', "Check the camera and network.")

    def _clock(self) -> float:
        self._last_arrival = time.monotonic()
        if self._first_arrival is None:
            self._first_arrival = self._last_arrival
        return self._last_arrival - self._first_arrival

    def _decode(
        self, decoder: Decoder, packets: "Iterator[av.Packet[av.VideoStream]]", is_timed: bool
    ) -> Iterator[Decoded]:
        """When decoding itself falls behind, it skips to the next keyframe."""
        delay_when_caught_up, is_skipping, asked = None, False, time.monotonic()
        for packet in packets:
            now = time.monotonic()
            if self._stopped.is_set():
                return
            lag = 0.0
            if is_timed and packet.dts is not None and packet.time_base:
                delay = now - float(packet.dts * packet.time_base)
                if delay_when_caught_up is None or now - asked > _CAUGHT_UP_SECONDS:
                    delay_when_caught_up = delay  # We had to wait, so nothing is queued.
                lag = delay - delay_when_caught_up
            is_skipping = not packet.is_keyframe and (is_skipping or lag > _MAX_LAG_SECONDS)
            if is_skipping and isinstance(decoder, RestingDecoder) and lag < _HOPELESS_SECONDS:
                yield from decoder.probe(packet)
                self._next_index += not decoder.is_resting
            elif is_skipping:
                self._next_index += 1
            else:
                try:
                    yield from decoder.decode(packet)
                except av.InvalidDataError:  # Normal after joining mid-stream or losing a packet.
                    self._next_index += self._first_arrival is not None
            asked = time.monotonic()


class Cameras:
    def __init__(
        self,
        pipeline: Pipeline,
        sources: Sequence[Source],
        settings: ReadingSettings,
        input_side: int,
        gate: Gate,
    ) -> None:
        self._settings, self._input_side = settings, input_side
        self._stopped = pipeline.stopped
        self._changed = pipeline.condition()
        # A replaced frame keeps its place in the dictionary, so every camera gets its turn.
        self._newest: dict[Source, Picture] = {}
        self._endings: list[tuple[Source, BaseException]] = []
        self._accounted: Counter[Source] = Counter()
        self._gate = gate
        self._watching = len(sources)
        for source in sources:
            pipeline.spawn(functools.partial(self._watch, source))

    def take(self, limit: int, linger_seconds: float = 0) -> list[Task]:
        """Waits for a frame, then briefly for more. Empty when every camera has been given up."""
        with self._changed:
            self._changed.wait_for(
                lambda: (
                    self._newest or self._endings or not self._watching or self._stopped.is_set()
                )
            )
            self._changed.wait_for(
                lambda: len(self._newest) >= min(limit, self._watching) or self._stopped.is_set(),
                linger_seconds,
            )
            for ending in self._endings:
                source, error = ending
                if source not in self._newest:  # Its last frame goes first.
                    self._endings.remove(ending)
                    if not isinstance(error, InputError):
                        raise error
                    return [functools.partial(Result.failed, source, error)]
            return [self._task(source) for source in list(self._newest)[:limit]]

    def _task(self, source: Source) -> Task:
        picture = self._newest.pop(source)
        number = picture.index // self._settings.every
        dropped = number - self._accounted[source]
        self._accounted[source] = number + 1
        return functools.partial(picture.to_frame, source, self._gate(source, picture), dropped)

    def _watch(self, source: Source) -> None:
        settings = self._settings
        camera = Camera(source, settings, self._input_side, self._stopped)
        try:
            for picture in camera.pictures(settings.retry_for):
                if picture.index % settings.every == 0:
                    with self._changed:
                        self._newest[source] = picture
                        self._changed.notify_all()
        except BaseException as error:
            with self._changed:
                self._endings.append((source, error))
        finally:
            with self._changed:
                self._watching -= 1
                self._changed.notify_all()
