"""Times a file's frames, and tells a clock that jumps from footage that is missing.

A clock has jumped if it goes back, or on by over a day. MPEG-TS and MPEG-PS have also jumped where
they announce a new recording, or go on by over `LEAP_SECONDS` with no sign of lost packets.
"""

import logging
import os
from collections import deque
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from statistics import median_high
from typing import Literal

import av

from yolo_rocm.types import Source, Stretch

log = logging.getLogger(__name__)

OUTAGE_SECONDS = 3.0
LEAP_SECONDS = 10.0
"""As in FFmpeg, a transport stream's clock that goes forward by more has been reset."""
_GAP_SECONDS = 0.5
_LIKELY_GAP_SECONDS = 1.5
"""With no sign of lost packets, a shorter hole is left to a variable frame rate."""
_ENCODERS_BANNER = b"x264 - core"
_STEPS_IN_GAP = 3
_STEADY_STEPS = 4
_LONGEST_PAUSE_SECONDS = 86_400

_SYNC, _PACKET_BYTES, _TIMED_PACKET_BYTES = 0x47, 188, 192
_SEARCHED_BYTES = 512 * _TIMED_PACKET_BYTES
_PADDING_TRACK = 0x1FFF
_Continuity = Literal["kept", "announced", "restarted", "broken"]


class Clock:
    """Its times start at 0 and never go back. A jump is closed up, and a gap keeps its length."""

    def __init__(self, source: Source, stream: av.VideoStream, rate: float, start: float) -> None:
        self._source, self._format, self._frame_seconds = source, stream.container.format, 1 / rate
        # AVI stores frames at a fixed rate, and FFmpeg's times for its B-frames are out of order.
        self._is_timed = not (self._format.name == "avi" and stream.codec_context.has_b_frames)
        self._tick_seconds = float(stream.time_base or 0)
        self._steps: deque[float] = deque(maxlen=_STEADY_STEPS)
        self._index, self._seconds = -1, 0.0
        self._last_packet_time: float | None = None
        self._leap: av.Packet[av.VideoStream] | None = None
        self._hole_index, self._was_likely = -2, False
        self.stretch = Stretch(0, -start)
        self.gaps: list[tuple[float, float]] = []
        """From when to when footage is missing."""

    def note(self, packet: "av.Packet[av.VideoStream]") -> None:
        """Remembers the packet at which the time last leapt, as a frame does not know its own."""
        if packet.dts is not None:
            time, last = packet.dts * self._tick_seconds, self._last_packet_time
            if last is not None and self._is_long(time - last):
                self._leap = packet
            self._last_packet_time = time

    def seconds(self, index: int, stored_time: float | None) -> float:
        """Call it for each frame in turn."""
        frames, last = index - self._index, self._seconds
        if stored_time is None or not self._is_timed:
            seconds = index * self._frame_seconds
        elif self._index < 0:
            seconds = stored_time + self.stretch.offset
        else:
            seconds = self._after(last + self._step * frames, stored_time)
            self._steps.append((seconds - last) / frames)
        self._index, self._seconds = index, seconds
        return seconds

    @property
    def _step(self) -> float:
        """The usual time from frame to frame, of late."""
        steps = [step for step in self._steps if step > 0]
        return sorted(steps)[(len(steps) - 1) // 2] if steps else self._frame_seconds

    def _is_long(self, step: float) -> bool:
        return step > _GAP_SECONDS and step > _STEPS_IN_GAP * self._step

    def _after(self, expected: float, stored_time: float) -> float:
        number, offset = self.stretch
        seconds = stored_time + offset
        if seconds >= self._seconds and not self._is_long(seconds - expected):
            return seconds
        late = seconds - expected
        kind = "jump" if late < 0 else self._kind_of_hole(late)
        if kind == "jump":
            if abs(late) > _GAP_SECONDS:
                notice = 'The clock of "%s" jumps, so its times carry on as if it did not.'
                log.info(notice, self._source.name, extra={"once": True})
            self.stretch = Stretch(number, expected - stored_time)
            return expected
        if self._hole_index == self._index - 1 and kind != "gap":  # It has only lowered its rate.
            del self.gaps[len(self.gaps) - self._was_likely :]
            kind = "pause"
        self._hole_index, self._was_likely = self._index, kind == "likely gap"
        if kind != "pause":
            self.gaps.append((expected, seconds))
        self.stretch = Stretch(number + (kind != "pause" or late > OUTAGE_SECONDS), offset)
        return seconds

    def _kind_of_hole(self, seconds: float) -> Literal["jump", "gap", "likely gap", "pause"]:
        """A pause is what a variable frame rate gives. MP4 and Matroska cannot show more."""
        if not av.format.Flags(self._format.flags) & av.format.Flags.ts_discont:
            return "jump" if seconds > _LONGEST_PAUSE_SECONDS else "pause"
        leap, continuity, steps = self._leap, self._continuity(), self._steps
        is_new = continuity == "announced" or (leap is not None and _ENCODERS_BANNER in bytes(leap))
        if is_new or seconds > _LONGEST_PAUSE_SECONDS / 2:  # Such times wrap after 26.5 hours.
            return "jump"
        if continuity == "broken":
            return "gap"
        if seconds > LEAP_SECONDS:  # A new recording starts with a keyframe.
            return (
                "gap"
                if continuity is None and leap is not None and not leap.is_keyframe
                else "jump"
            )
        is_steady = len(steps) == _STEADY_STEPS and max(steps) < _STEPS_IN_GAP * median_high(steps)
        if continuity == "restarted" or (is_steady and continuity is None):
            return "gap"  # Each segment of a recording may restart the count.
        return "likely gap" if is_steady and seconds > _LIKELY_GAP_SECONDS else "pause"

    def _continuity(self) -> _Continuity | None:
        position, path = None if self._leap is None else self._leap.pos, self._source.location
        if self._format.name == "mpegts" and position and os.path.isfile(path):
            with suppress(OSError), Path(path).open("rb") as file:
                before = position - file.seek(max(0, position - _SEARCHED_BYTES))
                return _continuity_at(file.read(before + _SEARCHED_BYTES), before)
        return None


def _continuity_at(data: bytes, position: int) -> _Continuity | None:
    """MPEG-TS counts each track's packets modulo 16 (ISO 13818-1, 2.4.3.3).

    FFmpeg's own mark for a broken count gets lost in its parser.
    """
    size = _PACKET_BYTES
    if data[position : position + 2 * size : size] != bytes([_SYNC] * 2):  # M2TS adds a time.
        position, size = position + _TIMED_PACKET_BYTES - size, _TIMED_PACKET_BYTES
    before = _first_counts(data, range(position - size, -1, -size))
    after = _first_counts(data, range(position, len(data) - size, size))
    if not after:
        return None
    flags, length, indicators = data[position + 3 : position + 6]
    if flags & 0x20 and length and indicators & 0x80:  # discontinuity_indicator
        return "announced"
    # A recording starts with the table of programmes, which is track 0.
    if flags % 16 == before.get(0) == 0:
        return "restarted"
    is_kept = all(after[track] == (before[track] + 1) % 16 for track in before.keys() & after)
    return "kept" if before and is_kept else "broken"


def _first_counts(data: bytes, starts: range) -> dict[int, int]:
    """Of each track, among the packets that count, which are those with a payload."""
    counts: dict[int, int] = {}
    for start in takewhile(lambda start: data[start] == _SYNC, starts):
        track, flags = int.from_bytes(data[start + 1 : start + 3]) & 0x1FFF, data[start + 3]
        if flags & 0x10 and track != _PADDING_TRACK:
            counts.setdefault(track, flags % 16)
    return counts
