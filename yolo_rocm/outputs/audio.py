"""Carries a video's sound into a file that we write."""

import logging
import math
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any, Self

import av
from av.container import InputContainer, OutputContainer

from yolo_rocm.inputs.clock import LEAP_SECONDS

log = logging.getLogger(__name__)

_COPYABLE_AUDIO = {"aac", "mp3", "ac3", "eac3"}
_LOWEST_MP3_RATE = 16_000
_JOIN_SECONDS = 0.5
"""A clock that moves by more has jumped, as where recordings were joined."""
_AUDIO_LEAD_SECONDS = 2.0
"""Sound may end this long before the picture, where a recording ends."""
_LONGEST_SILENCE_SECONDS = 2**31 / 96_000
"""FFmpeg's MP4 writer aborts the process if a packet lasts 2**31 ticks."""
_PRIMING_SECONDS = 0.1
"""A decoder needs the packets that lie so far before the start."""


class Audio:
    """Copies the first audio track, or converts it to AAC if players would not take it."""

    def __init__(self, track: av.AudioStream, file: OutputContainer) -> None:
        self._file, self._codec, self._last_dts = file, _codec_of(track), -math.inf
        self._offset = self._video_offset = 0.0
        self._packets: Iterator[Any] = iter(())
        self._next: Any = None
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

    @classmethod
    def of(cls, original: InputContainer, name: str, file: OutputContainer) -> Self | None:
        if not original.streams.audio:
            return None
        if original.streams.audio[0].codec_context is None:
            log.warning('The audio of "%s" cannot be read, so it is left out.', name)
            return None
        return cls(original.streams.audio[0], file)

    def take_from(self, original: InputContainer, offset: float) -> None:
        """For each file in turn. `offset` is what to add to its stored times."""
        track = next(iter(original.streams.audio), None)
        self._packets, self._offset, self._video_offset = iter(()), offset, offset
        if track and track.codec_context and (not self._copies or _codec_of(track) == self._codec):
            self._packets = _readable(original.demux(track))
        elif track:
            log.warning("The sound changes its format between files, so part of it is left out.")
        self._next = next(self._packets, None)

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
        end = float((packet.pts + (packet.duration or 0)) * packet.time_base)
        if (dts := packet.dts * packet.time_base) <= self._last_dts or end < -_PRIMING_SECONDS:
            return
        self._last_dts, self._seconds = dts, end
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


def _codec_of(track: av.AudioStream) -> tuple[object, ...]:
    return track.codec_context.name, track.rate, track.channels


def _readable(packets: Iterator[Any]) -> Iterator[Any]:
    """Stops at damage, which the video's own reader reports."""
    with suppress(av.FFmpegError):
        yield from (one for one in packets if one.pts is not None and one.dts is not None)
