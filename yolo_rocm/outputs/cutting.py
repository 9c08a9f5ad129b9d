"""Copies a stretch of a recording into a new file, packet by packet, without decoding it."""

import heapq
import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC
from fractions import Fraction
from functools import lru_cache
from itertools import chain, dropwhile, islice
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import av
from av.container import InputContainer, OutputContainer

from yolo_rocm.errors import InputError
from yolo_rocm.inputs.clock import Clock
from yolo_rocm.inputs.video import footage_in, frame_rate, open_video, start_seconds
from yolo_rocm.outputs.audio import Audio
from yolo_rocm.outputs.marks import Mark
from yolo_rocm.outputs.video import MKV_OPTIONS, TIMEOUT_SECONDS
from yolo_rocm.types import Source

_TIME_BASE = Fraction(1, 90_000)
_LEAST_STEP = 90
"""In ticks: a millisecond, which is all that Matroska can tell apart."""
_FOR_MP4 = {"h264", "hevc", "mpeg4", "av1", "vp9"}
_LEAST_REORDERING = 2
_GAP_SECONDS = 1.5
"""With no frame for so long, footage is missing."""
_UNINDEXED = av.format.Flags.ts_discont | av.format.Flags.no_timestamps


class _Place(NamedTuple):
    """Of a packet in its file."""

    time: float
    number: int
    position: int | None
    stored_time: int | None
    offset: float
    """What `time` adds to the stored time, in seconds."""


def suffix_for(source: Source) -> str:
    """A file that its recorder has since deleted is reported when it is cut."""
    with suppress(InputError), _video_of(source) as (_, stream):
        if stream.codec_context.codec.canonical_name not in _FOR_MP4:
            return ".mkv"
    return ".mp4"


def cut(
    files: Sequence[Source], start: float, end: float, path: Path, mark: Mark, with_audio: bool
) -> None:
    """Times are the recording's. It begins at the last keyframe before `start`."""
    if len(files) > 1 and _keyframes(files[0])[1] < start - files[0].offset:  # Its end is lost.
        files = files[1:]
    keyframes, _ = _keyframes(first := files[0])
    if not keyframes:
        raise InputError(f'"{first.name}" has no keyframe to cut at.', "Export it again.")
    begun = bisect_right(keyframes, start - first.offset, key=itemgetter(0))
    _, keyframe = keyframes[max(0, begun - 1)]
    is_mp4 = suffix_for(first) == ".mp4"
    form, options = ("mp4", {"movflags": "+faststart"}) if is_mp4 else ("matroska", MKV_OPTIONS)
    with av.open(f"file:{path}", "w", form, options) as file:
        file.metadata["comment"] = str(mark)
        if (began := first.time_at(keyframe.time)) and began.tzinfo:
            file.metadata["creation_time"] = f"{began.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%f}Z"
        with _video_of(first) as (container, stream):
            video = _Video(stream, file, len(set(map(_parameters_of, files))) > 1)
            audio = Audio.of(container, first.name, file) if with_audio else None
        zero = first.offset + keyframe.time
        for source in files:
            place = keyframe if source is first else None
            _copy(source, place, source.offset - zero, end - zero, video, audio)
        if audio:
            audio.finish(complete=False)


def _copy(
    source: Source,
    keyframe: _Place | None,
    shift: float,
    end: float,
    video: "_Video",
    audio: Audio | None,
) -> None:
    """`shift` takes the file's times to those of the clip, which `end` is in."""
    with ExitStack() as stack:
        stream, packets = _packets_from(source, keyframe, stack)
        if audio:
            container, _ = stack.enter_context(_video_of(source))
            _seek(container, source, keyframe)
            offset = keyframe.offset if keyframe else -start_seconds(container)
            audio.take_from(container, offset + shift)
        video.take_from(stream)
        for packet, place in packets:
            if place.time + shift > max(end, video.latest):
                return
            if keyframe and place.time < keyframe.time:  # It needs frames from before the cut.
                continue
            video.add(packet, place.time + shift)
            if audio:
                audio.copy_until(video.end, place.offset + shift)


class _Video:
    """Makes decoding times afresh, as Matroska stores none, and each file restarts them."""

    def __init__(self, stream: av.VideoStream, file: OutputContainer, differ: bool) -> None:
        """If the files' parameter sets `differ`, each keyframe carries its own."""
        self._file, self._codec = file, stream.codec_context.codec.canonical_name
        self._track = file.add_stream_from_template(stream, opaque=True)
        self._track.time_base = _TIME_BASE
        if self._codec == "hevc" and not differ:
            self._track.codec_context.codec_tag = "hvc1"  # Apple's players take no other.
        self._repeats_parameters = differ and self._codec in ("h264", "hevc")
        self._filter: av.BitStreamFilterContext | None = None
        self._step = round(1 / frame_rate(stream) / _TIME_BASE)
        context = stream.codec_context
        depth = max(_LEAST_REORDERING, context.reorder_depth) if context.has_b_frames else 0
        self._unused_times: list[float] = [self._step * number for number in range(-depth, 0)]
        self._last_dts = self._latest = self._earliest = -math.inf

    @property
    def latest(self) -> float:
        return float(self._latest * _TIME_BASE)

    @property
    def end(self) -> float:
        return float((self._latest + self._step) * _TIME_BASE)

    def take_from(self, stream: av.VideoStream) -> None:
        if self._repeats_parameters:
            track = self._track if self._filter is None else None
            self._filter = av.BitStreamFilterContext(f"{self._codec}_mp4toannexb", stream, track)
        self._earliest = self._latest + _LEAST_STEP

    def add(self, coded: Any, seconds: float) -> None:
        pts = max(round(seconds / _TIME_BASE), self._earliest)
        dts = max(heapq.heappushpop(self._unused_times, pts), self._last_dts + _LEAST_STEP)
        self._last_dts, self._latest = dts, max(self._latest, pts, dts)
        for packet in self._filter.filter(coded) if self._filter else [coded]:
            packet.stream, packet.time_base = self._track, _TIME_BASE
            packet.pts, packet.dts, packet.duration = max(pts, dts), dts, self._step
            self._file.mux(packet)


@contextmanager
def _video_of(source: Source) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    with open_video(source, TIMEOUT_SECONDS) as container:
        yield container, footage_in(container)[source.stream or 0]


def _parameters_of(source: Source) -> bytes | None:
    with _video_of(source) as (_, stream):
        return stream.codec_context.extradata


@lru_cache(4)
def _keyframes(source: Source) -> tuple[list[tuple[float, _Place]], float]:
    """Each with the time from which a clip begins at it, and the time from which none does.

    A clip that would begin in a gap begins after it.
    """
    keyframes, gap = [], -math.inf
    with ExitStack() as stack:
        for packet, place in _packets_from(source, None, stack)[1]:
            if packet.is_keyframe:
                keyframes.append((min(place.time, gap), place))
            gap = max(gap, place.time + _GAP_SECONDS)
    return keyframes, gap


def _packets_from(
    source: Source, keyframe: _Place | None, stack: ExitStack
) -> tuple[av.VideoStream, Iterator[tuple[Any, _Place]]]:
    """A seek that misses the keyframe is made good by reading from the start."""
    # In MPEG-PS, frames can share one packet's position, and then only the first has it.
    if keyframe and keyframe.position is not None:
        container, stream = stack.enter_context(_video_of(source))
        _seek(container, source, keyframe)
        wanted = keyframe.position, keyframe.stored_time
        packets = dropwhile(lambda one: (one.pos, one.pts) != wanted, _readable(container, stream))
        if (first := next(packets, None)) and first.is_keyframe:
            rest = chain([first], packets)
            return stream, _placed(source, stream, rest, keyframe.number, keyframe.offset)
    container, stream = stack.enter_context(_video_of(source))
    placed = _placed(source, stream, _readable(container, stream), 0, -start_seconds(container))
    return stream, islice(placed, keyframe.number if keyframe else 0, None)


def _seek(container: InputContainer, source: Source, keyframe: _Place | None) -> None:
    if keyframe is None or not keyframe.number:
        return
    with suppress(av.FFmpegError):
        if _is_unindexed(container):  # Its times may repeat.
            container.seek(keyframe.position or 0, unsupported_byte_offset=True)
        else:
            stream = footage_in(container)[source.stream or 0]
            container.seek(keyframe.stored_time or 0, stream=stream)


def _is_unindexed(container: InputContainer) -> bool:
    return bool(av.format.Flags(container.format.flags) & _UNINDEXED)


def _readable(container: InputContainer, stream: av.VideoStream) -> Iterator[Any]:
    """Stops at damage, which the scan has reported."""
    with suppress(av.FFmpegError):
        yield from (packet for packet in container.demux(stream) if packet.size)


def _placed(
    source: Source, stream: av.VideoStream, packets: Iterator[Any], first: int, offset: float
) -> Iterator[tuple[Any, _Place]]:
    """Each with the time that its frame has in the results."""
    container: Any = stream.container
    is_avi, tick = container.format.name == "avi", float(stream.time_base or 0)
    needs_clock = is_avi or _is_unindexed(container)
    clock = Clock(source, stream, frame_rate(stream), -offset)
    for number, packet in enumerate(packets, first):
        if needs_clock or packet.pts is None:
            clock.note(packet)
            time = clock.seconds(number, None if packet.dts is None else packet.dts * tick)
            if not (is_avi or packet.pts is None or packet.dts is None):
                time += (packet.pts - packet.dts) * tick
        else:
            time = packet.pts * tick + offset
        yield packet, _Place(time, number, packet.pos, packet.pts, clock.stretch.offset)
