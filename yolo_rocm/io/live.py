"""Reads a camera for as long as it is wanted, through outages and changes of size."""

import logging
import math
import threading
import time
from collections.abc import Iterator

import av

from yolo_rocm.errors import InputError
from yolo_rocm.io.sources import Source
from yolo_rocm.io.video import Picture, cause_of, frame_rate, open_video, video_stream

log = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 10.0
_STABLE_SECONDS = 10.0
_MAX_LAG_SECONDS = 2.0
_CAUGHT_UP_SECONDS = 0.01
_UNTIMED_FORMATS = {"mpjpeg", "mjpeg", "jpeg_pipe"}  # FFmpeg invents 25 fps for these.


class Camera:
    def __init__(
        self, source: Source, max_pixels: int, timeout_seconds: float, stopped: threading.Event
    ) -> None:
        self._source = source
        self._max_pixels = max_pixels
        self._timeout_seconds = timeout_seconds
        self._stopped = stopped
        self._is_recording = False
        self._next_index = 0
        self._first_arrival: float | None = None
        self._last_arrival = time.monotonic()
        self._last_seconds = -1.0

    def pictures(self, retry_seconds: float | None) -> Iterator[Picture]:
        """By default a camera that has worked is retried for ever, and one that has not, never."""
        pause = _FIRST_PAUSE_SECONDS
        while not self._stopped.is_set():
            connected = time.monotonic()
            try:
                yield from self._one_connection()
            except InputError as error:
                patience = retry_seconds
                if patience is None:
                    patience = 0 if self._first_arrival is None else math.inf
                if time.monotonic() - self._last_arrival >= patience or self._is_recording:
                    raise
                if self._last_arrival - connected > _STABLE_SECONDS:
                    pause = _FIRST_PAUSE_SECONDS
                if not self._stopped.is_set():
                    log.warning("%s Reconnecting in %g s.", error.message, pause)
                self._stopped.wait(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _one_connection(self) -> Iterator[Picture]:
        cause = "it ended"
        with open_video(self._source, self._timeout_seconds) as container:
            stream = video_stream(container, self._source, self._max_pixels)
            stream.thread_type = "SLICE"  # Frame threads would each hold a frame back.
            is_timed = container.format.name not in _UNTIMED_FORMATS
            offset = None
            try:
                for frame in self._decode(container.demux(stream), is_timed):
                    seconds = self._clock()
                    if is_timed and frame.time is not None:
                        # The camera's own spacing, continuing from our clock after a reconnect.
                        if offset is None or frame.time + offset <= self._last_seconds:
                            offset = max(seconds, self._last_seconds + 0.001) - frame.time
                        seconds = frame.time + offset
                    self._last_seconds = seconds
                    self._next_index += 1
                    yield Picture(frame, self._next_index - 1, seconds, frame_rate(stream))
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
        self, packets: "Iterator[av.Packet[av.VideoStream]]", is_timed: bool
    ) -> Iterator[av.VideoFrame]:
        """When decoding itself falls behind, it skips to the next keyframe."""
        delay_when_caught_up, is_skipping, asked = None, False, time.monotonic()
        for packet in packets:
            now = time.monotonic()
            if self._stopped.is_set():
                return
            is_behind = False
            if is_timed and packet.dts is not None and packet.time_base:
                delay = now - float(packet.dts * packet.time_base)
                if delay_when_caught_up is None or now - asked > _CAUGHT_UP_SECONDS:
                    delay_when_caught_up = delay  # We had to wait, so nothing is queued.
                is_behind = delay - delay_when_caught_up > _MAX_LAG_SECONDS
            is_skipping = not packet.is_keyframe and (is_skipping or is_behind)
            if is_skipping:
                self._next_index += 1
            else:
                try:
                    yield from packet.decode()
                except av.InvalidDataError:  # Normal after joining mid-stream or losing a packet.
                    self._next_index += self._first_arrival is not None
            asked = time.monotonic()
