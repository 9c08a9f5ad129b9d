"""Writes H.264 video with its source's timing and audio."""

import logging
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
from av.container import InputContainer, OutputContainer
from av.video.reformatter import ColorRange, Colorspace

from yolo_rocm.errors import InputError
from yolo_rocm.inputs.clock import LEAP_SECONDS
from yolo_rocm.inputs.video import cause_of, open_video, start_seconds
from yolo_rocm.outputs.marks import Mark, seal
from yolo_rocm.outputs.overwrite import LIVE, Guard
from yolo_rocm.system.files import writing
from yolo_rocm.types import Image, Source

log = logging.getLogger(__name__)

_TIME_BASE = Fraction(1, 90_000)
_BT709 = 1
# With no look-ahead the encoder holds no frames, so Ctrl-C has nothing to wait for.
_ENCODING = {"preset": "veryfast", "tune": "zerolatency", "crf": "22"}
# Fragments keep the file playable after a crash or a full disk. Closing makes it a plain MP4.
_MP4_OPTIONS = {"movflags": "+hybrid_fragmented+delay_moov", "frag_duration": "1000000"}
_MKV_OPTIONS = {"write_crc32": "0"}  # Sealing the mark would break a checksum.
_COPYABLE_AUDIO = {"aac", "mp3", "ac3", "eac3"}
_LOWEST_MP3_RATE = 16_000
_JOIN_SECONDS = 0.5
"""A clock that moves by more has jumped, as where recordings were joined."""
_AUDIO_LEAD_SECONDS = 2.0
"""Sound may end this long before the picture, where a recording ends."""
_LONGEST_FRAME = round(3600 / _TIME_BASE)
"""FFmpeg's MP4 writer aborts the process if a frame lasts 2**31 ticks, which is 6.6 hours."""
_LONGEST_SILENCE_SECONDS = 2**31 / 96_000
"""The same limit, for sound."""
_TIMEOUT_SECONDS = 10
_LONGEST_SIDE = 16_384


class VideoWriter:
    def __init__(
        self, path: Path, guard: Guard, first: Image, frames_per_second: float, audio: Source | None
    ) -> None:
        self._path = path
        # A camera's recording is never replaced, and may be too long to read again.
        self._is_sealed = guard.origin.first_input != LIVE
        self._frame_seconds = 1 / frames_per_second
        self._last: av.VideoFrame | None = None
        self._last_pts = -1
        if max(first.shape) > _LONGEST_SIDE:
            raise InputError(
                f'Cannot write "{path}": H.264 takes sides of up to {_LONGEST_SIDE:,} pixels.',
                "Scale the video down.",
            )
        with self._reporting(), ExitStack() as stack:
            guard.make_way(path)
            options = _MKV_OPTIONS if path.suffix.lower() == ".mkv" else _MP4_OPTIONS
            options = options | {"flush_packets": "1"}
            self._file = stack.enter_context(av.open(f"file:{path}", "w", options=options))
            self._file.metadata["comment"] = str(Mark(guard.origin))
            rate = Fraction(frames_per_second).limit_denominator(1001)
            self._video = video = self._file.add_stream("libx264", rate, _ENCODING)
            assert isinstance(video, av.VideoStream)
            video.height, video.width = (side + side % 2 for side in first.shape[:2])
            video.pix_fmt = "yuv420p"
            video.time_base = video.codec_context.time_base = _TIME_BASE
            codec = video.codec_context
            codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
            codec.color_range = ColorRange.MPEG
            self._audio = None
            if audio is not None:
                original = stack.enter_context(open_video(audio, _TIMEOUT_SECONDS))
                if original.streams.audio and original.streams.audio[0].codec_context is None:
                    log.warning('The audio of "%s" cannot be read, so it is left out.', audio.name)
                elif original.streams.audio:
                    self._audio = _Audio(original, self._file)
            self._resources = stack.pop_all()

    def write(self, image: Image, seconds: float, offset: float = 0) -> None:
        """`offset` is what `seconds` adds to the time that the source stores for this frame."""
        video: Any = self._video
        height, width = image.shape[:2]
        if (height + height % 2, width + width % 2) != (video.height, video.width):
            image = cv2.resize(image, (video.width, video.height))  # type: ignore[assignment]
        elif height % 2 or width % 2:  # H.264's colour planes need even sides.
            image = cv2.copyMakeBorder(image, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)  # type: ignore[assignment]
        frame = av.VideoFrame.from_ndarray(image, format="bgr24").reformat(
            format="yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG
        )
        pts = max(self._last_pts + 1, round(seconds / _TIME_BASE))
        with self._reporting():
            while pts - self._last_pts > _LONGEST_FRAME:
                self._encode(self._last or frame, self._last_pts + _LONGEST_FRAME)
            self._encode(frame, pts)
            if self._audio:
                self._audio.copy_until(seconds + self._frame_seconds, offset)

    def close(self, complete: bool) -> None:
        """A `complete` video also gets any audio that outlasts its last frame."""
        with self._reporting(), self._resources:
            self._mux(self._video.encode(None))
            if self._audio:
                self._audio.finish(complete)
        if self._is_sealed and self._path.is_file():
            with writing(self._path):
                seal(self._path)

    def _encode(self, frame: av.VideoFrame, pts: int) -> None:
        frame.pts, frame.time_base = pts, _TIME_BASE
        self._last, self._last_pts = frame, pts
        self._mux(self._video.encode(frame))

    def _mux(self, packets: list[Any]) -> None:
        for packet in packets:
            packet.duration = round(self._frame_seconds / packet.time_base)
            self._file.mux(packet)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """A disk error ends the job. An encoder error fails only this input."""
        try:
            with writing(self._path):
                yield
        except av.FFmpegError as error:
            raise InputError(
                f'Cannot write "{self._path}": {cause_of(error)}.',
                "Allow the job more memory, or try a name that ends in .mkv.",
            ) from error


class _Audio:
    """Copies the first audio track, or converts it to AAC if players would not take it."""

    def __init__(self, original: InputContainer, file: OutputContainer) -> None:
        track = original.streams.audio[0]
        self._file = file
        self._offset = self._video_offset = -start_seconds(original)
        self._packets = _readable(original.demux(track))
        self._next, self._last_dts = next(self._packets, None), -math.inf
        self._seconds, self._encoded_seconds = 0.0, -math.inf
        self._resampler, self._form = av.AudioResampler(), ("", "", 0)
        # MPEG-TS keeps AAC's set-up in each packet, where MP4 cannot use it.
        self._copies = track.codec_context.codec.canonical_name in _COPYABLE_AUDIO and bool(
            track.codec_context.extradata or track.codec_context.name != "aac"
        )
        self._copies &= track.codec_context.name == "aac" or track.rate >= _LOWEST_MP3_RATE
        self._track: Any = (
            file.add_stream_from_template(track)
            if self._copies
            else file.add_stream("aac", 48_000, layout="mono" if track.channels == 1 else "stereo")
        )

    def copy_until(self, seconds: float, video_offset: float) -> None:
        """Where its clock jumps, it waits for the video's to jump, and then moves as that did."""
        while packet := self._next:
            jump = self._start_of(packet) - self._seconds
            if abs(jump) > _JOIN_SECONDS and video_offset != self._video_offset:
                self._offset = self._video_offset = video_offset
            elif jump < -_JOIN_SECONDS and self._last_dts > -math.inf:
                if seconds < self._seconds + _AUDIO_LEAD_SECONDS:
                    return
                self._offset -= jump
                self._copy(packet)
            elif self._start_of(packet) < seconds and jump < _LONGEST_SILENCE_SECONDS:
                self._copy(packet)
            else:
                return

    def _start_of(self, packet: Any) -> float:
        return float(packet.pts * packet.time_base) + self._offset

    def _copy(self, packet: Any) -> None:
        self._next, shift = next(self._packets, None), round(self._offset / packet.time_base)
        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
        if packet.dts <= self._last_dts:
            return
        self._last_dts = packet.dts
        self._seconds = float((packet.pts + (packet.duration or 0)) * packet.time_base)
        if self._copies:
            packet.stream = self._track
            self._file.mux(packet)
            return
        with suppress(av.InvalidDataError):  # A damaged packet is skipped.
            for frame in packet.decode():
                self._encode(frame)

    def finish(self, complete: bool) -> None:
        if complete:
            while self._next and abs(self._start_of(self._next) - self._seconds) < LEAP_SECONDS:
                self._copy(self._next)
        if not self._copies:
            self._resample(None)
            self._file.mux(self._track.encode(None))

    def _encode(self, frame: av.AudioFrame) -> None:
        """A broadcast's channels and rate can change, and a resampler takes only one form."""
        form, track = (frame.format.name, frame.layout.name, frame.sample_rate), self._track
        if form != self._form:
            self._resample(None)
            self._resampler = av.AudioResampler(track.format, track.layout, track.rate)
            self._form = form
        self._resample(frame)

    def _resample(self, frame: av.AudioFrame | None) -> None:
        for converted in self._resampler.resample(frame):
            # Times can overlap where the form changes, which no container takes.
            start = round(max(converted.time or 0, self._encoded_seconds) * converted.rate)
            converted.pts, converted.time_base = start, Fraction(1, converted.rate)
            self._encoded_seconds = (start + converted.samples) / converted.rate
            self._file.mux(self._track.encode(converted))


def _readable(packets: Iterator[Any]) -> Iterator[Any]:
    """Stops at damage, which the video's own reader reports."""
    with suppress(av.FFmpegError):
        yield from (one for one in packets if one.pts is not None and one.dts is not None)
