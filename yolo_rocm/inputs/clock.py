"""Times a file's frames, and tells a clock that jumps from footage that is missing."""

import logging
import os
from collections import deque
from contextlib import suppress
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
_STEPS_IN_GAP = 3
_STEADY_STEPS = 4
_LONGEST_PAUSE_SECONDS = 86_400

_SYNC, _PACKET_BYTES, _TIMED_PACKET_BYTES = 0x47, 188, 192
_PACKETS_SEARCHED = 512
_Continuity = Literal["kept", "restarted", "broken"]


class Clock:
    """Its times start at 0 and never go back. A jump is closed up, and a gap keeps its length."""

    def __init__(self, source: Source, stream: av.VideoStream, rate: float, start: float) -> None:
        self._source, self._format, self._frame_seconds = source, stream.container.format, 1 / rate
        # AVI stores frames at a fixed rate, and FFmpeg's times for its B-frames are out of order.
        self._is_timed = not (self._format.name == "avi" and stream.codec_context.has_b_frames)
        self._steps: deque[float] = deque(maxlen=_STEADY_STEPS)
        self._index, self._seconds = -1, 0.0
        self._last_packet_time: float | None = None
        self._leap_position: int | None = None
        self.stretch = Stretch(0, -start)
        self.gaps: list[tuple[float, float]] = []
        """From when to when footage is missing."""

    def note(self, packet: "av.Packet[av.VideoStream]") -> None:
        """Remembers where in the file the time last leapt, as a frame does not know its place."""
        if packet.dts is not None and packet.time_base:
            time, last = float(packet.dts * packet.time_base), self._last_packet_time
            if last is not None and self._is_long(time - last):
                self._leap_position = packet.pos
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
        if kind == "gap":
            self.gaps.append((expected, seconds))
        self.stretch = Stretch(number + (kind == "gap" or late > OUTAGE_SECONDS), offset)
        return seconds

    def _kind_of_hole(self, seconds: float) -> Literal["jump", "gap", "pause"]:
        """A pause is what a variable frame rate gives. MP4 and Matroska cannot show more."""
        if not av.format.Flags(self._format.flags) & av.format.Flags.ts_discont:
            return "jump" if seconds > _LONGEST_PAUSE_SECONDS else "pause"
        continuity = self._continuity()
        if continuity == "restarted" or (seconds > LEAP_SECONDS and continuity != "broken"):
            return "jump"
        steps = self._steps
        is_steady = len(steps) == _STEADY_STEPS and max(steps) < _STEPS_IN_GAP * median_high(steps)
        return "gap" if is_steady or continuity == "broken" else "pause"

    def _continuity(self) -> _Continuity | None:
        position, path = self._leap_position, self._source.location
        if self._format.name == "mpegts" and position and os.path.isfile(path):
            with suppress(OSError), Path(path).open("rb") as file:
                start = file.seek(max(0, position - _PACKETS_SEARCHED * _TIMED_PACKET_BYTES))
                return _continuity_at(
                    file.read(position - start + 2 * _TIMED_PACKET_BYTES), position - start
                )
        return None


def _continuity_at(data: bytes, position: int) -> _Continuity:
    """MPEG-TS counts each track's packets modulo 16 (ISO 13818-1, 2.4.3.3).

    FFmpeg's own mark for a broken count gets lost in its parser.
    """
    size = _PACKET_BYTES
    if data[position : position + 2 * size : size] != bytes([_SYNC] * 2):  # M2TS adds a time.
        position, size = position + _TIMED_PACKET_BYTES - size, _TIMED_PACKET_BYTES
    first, *earlier = (data[start : start + 6] for start in range(position, -1, -size))
    counts: dict[int, int] = {}
    for header in earlier:
        if header[0] != _SYNC:
            break
        counts.setdefault(_track_of(header), header[3] % 16)
    is_announced = first[3] & 0x20 and first[4] and first[5] & 0x80  # discontinuity_indicator
    # A recording starts with the table of programmes, which is track 0.
    if is_announced or first[3] % 16 == counts.get(0) == 0:
        return "restarted"
    return "kept" if counts.get(_track_of(first)) == (first[3] - 1) % 16 else "broken"


def _track_of(header: bytes) -> int:
    return int.from_bytes(header[1:3]) & 0x1FFF
