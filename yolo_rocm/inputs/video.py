"""Decodes video with PyAV, which is slow to import, so only video sources import this module."""

import logging
import math
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, cast

import av
from av.container import InputContainer
from av.stream import Disposition

from yolo_rocm.errors import InputError
from yolo_rocm.inputs.clock import Clock
from yolo_rocm.inputs.credentials import address_hint
from yolo_rocm.inputs.gpu_decoder import GpuDecoder, obstacle, refuse
from yolo_rocm.inputs.groups import Coding
from yolo_rocm.inputs.interlace import Deinterlacer
from yolo_rocm.inputs.pictures import RAW_FORMATS, Decoded, Decoder, Geometry, Picture, pixel_aspect
from yolo_rocm.inputs.scout import StillGroup, scouted
from yolo_rocm.inputs.sparse_decoder import SparseDecoder, can_skip
from yolo_rocm.inputs.stillness import Skipping
from yolo_rocm.inputs.vaapi import node_for
from yolo_rocm.settings.reading import ReadingSettings
from yolo_rocm.system.memory import memory_error
from yolo_rocm.types import Source, is_url

log = logging.getLogger(__name__)

_NETWORK_PROTOCOLS = "http,https,httpproxy,tcp,tls,udp,rtp,srtp,rtmp,rtmps,crypto"
_TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf"}  # FFmpeg renders text files as video.
# Tags need not be UTF-8. PyAV 19 allows that by itself, and no longer takes the option.
_ANY_METADATA: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__ < "19" else {}
_NO_MEMORY = "memory ran out"
_FALLBACK_RATE = 25.0
_END_SLACK_SECONDS = 0.2
_GAPS_SHOWN = 3
_THINNED_SECONDS = 1.000001
_HEADERLESS_FORMATS = {"mpegts", "mpeg"}
"""FFmpeg guesses their length from their first and last times."""
_ONE_VIEW_FORMATS = {"hls", "dash"}
"""Their streams are the same footage at other bit rates."""
_NOT_FOOTAGE = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.dependent
_NOT_FOOTAGE_NAMES = re.compile(r"\b(depth|disparity|thumbnails?|cover|alpha|matte)\b", re.I)


class SoftwareDecoder:
    def __init__(self, stream: av.VideoStream) -> None:
        self._stream = stream

    def decode(self, packet: "av.Packet[av.VideoStream] | None") -> Iterator[Decoded]:
        for frame in self._stream.decode(packet):
            geometry = Geometry.of(frame, pixel_aspect(self._stream))
            yield Decoded(frame, geometry, frame.time, is_corrupt=frame.is_corrupt)
        if packet is None:
            self._stream.codec_context.flush_buffers()

    def close(self) -> None:
        """The container owns PyAV's decoder."""


def open_decoder(
    stream: av.VideoStream, source: Source, settings: ReadingSettings, input_side: int
) -> Decoder:
    if (node := node_for(settings.wanted_decoder)) is None:
        return SoftwareDecoder(stream)
    if cause := obstacle(stream):
        refuse(source.name, settings, cause)
        return SoftwareDecoder(stream)
    return GpuDecoder(stream, source.name, settings, input_side, node)


def open_video(source: Source, timeout_seconds: float) -> InputContainer:
    location, input_format, options, timeout = source.location, None, {}, None
    if is_url(location):
        timeout = timeout_seconds
        options = {"protocol_whitelist": _NETWORK_PROTOCOLS, "rtsp_transport": "tcp"}
        if source.kind == "live":
            options["analyzeduration"] = "500000"  # The default holds back the first 5 seconds.
    elif source.kind == "live":
        input_format = "v4l2"
    else:
        location = f"file:{location}"  # Or "12:30.mp4" would name a protocol.
        options = {"protocol_whitelist": "file"}
    try:
        container: InputContainer = av.open(
            location, "r", input_format, options, timeout=timeout, **_ANY_METADATA
        )
    except (av.FFmpegError, OSError, ValueError) as error:
        raise _cannot_open(source, error) from None  # The original error holds the whole URL.
    streams = container.streams.video
    if not streams or streams[0].codec_context is None or container.format.name in _TEXT_FORMATS:
        container.close()
        raise _cannot_open(source, None)
    return container


def footage_in(container: InputContainer) -> list[av.VideoStream]:
    """Its video streams, but for cover art, thumbnails and depth maps. There is at least one."""
    streams = [one for one in container.streams.video if one.codec_context is not None]
    footage = list(filter(_is_footage, streams)) or streams[:1]
    return footage[:1] if container.format.name in _ONE_VIEW_FORMATS else footage


def _is_footage(stream: av.VideoStream) -> bool:
    tags = {key.lower(): value for key, value in stream.metadata.items()}
    names = f"{tags.get('title', '')} {tags.get('handler_name', '')}"
    hours, minutes, seconds = re.findall(r"(\d+):(\d+):(\d+\.?\d*)|$", tags.get("duration", ""))[0]
    # Matroska gives no number of frames, but a tag with each track's length.
    length = int(hours) * 3600 + int(minutes) * 60 + float(seconds) if seconds else None
    is_still = stream.frames == 1 or (length is not None and length * frame_rate(stream) < 1.5)
    is_empty = not stream.width  # MPEG-TS may announce a stream that it does not carry.
    return not (
        stream.disposition & _NOT_FOOTAGE
        or _NOT_FOOTAGE_NAMES.search(names)
        or is_still
        or is_empty
    )


def video_stream(container: InputContainer, source: Source, max_pixels: int) -> av.VideoStream:
    if (number := source.stream or 0) >= len(streams := footage_in(container)):
        raise InputError(f'"{source.name}" changed while it was read.', "Run it again.")
    stream = streams[number]
    height, width = Geometry((stream.height, stream.width), pixel_aspect(stream)).square_size
    if width * height > max_pixels:
        raise InputError(
            f'"{source.name}" is {width}x{height}, and the limit is {max_pixels:,} pixels.',
            "Raise --max-pixels if you trust it and have the memory.",
        )
    if (height, width) != (stream.height, stream.width):
        log.info(
            '"%s" has pixels that are not square, so its %dx%d frames are read as %dx%d.',
            *(source.name, stream.width, stream.height, width, height),
        )
    return stream


def frame_rate(stream: av.VideoStream) -> float:
    if stream.container.format.name in RAW_FORMATS:  # FFmpeg gives these a made-up average rate.
        return float(stream.guessed_rate or _FALLBACK_RATE)
    return float(stream.average_rate or stream.guessed_rate or _FALLBACK_RATE)


def start_seconds(container: InputContainer) -> float:
    return (container.start_time or 0) / av.time_base


def cause_of(error: BaseException) -> str:
    """FFmpeg's reason alone, since the whole message quotes the URL with its password."""
    if isinstance(error, av.error.ExitError):
        return "it timed out"
    if isinstance(error, MemoryError):
        return _NO_MEMORY
    return str(getattr(error, "strerror", None) or type(error).__name__)


def count_frames(source: Source) -> int:
    """From the header, or estimated from the duration."""
    with open_video(source, 0) as container:
        stream = footage_in(container)[source.stream or 0]
        return stream.frames or round((container.duration or 0) / av.time_base * frame_rate(stream))


def read_video(
    source: Source, settings: ReadingSettings, input_side: int, skipping: Skipping | None = None
) -> Iterator[Picture]:
    """Every good frame that is wanted, and then an error if any part was damaged or missing."""

    def is_wanted(index: int) -> bool:
        return index >= source.first_frame and index % settings.every == 0

    with open_video(source, settings.timeout) as container, ExitStack() as stack:
        stream = video_stream(container, source, settings.max_pixels)
        stream.thread_type = "AUTO"
        decoder = stack.enter_context(closing(open_decoder(stream, source, settings, input_side)))
        problems: list[str] = []
        packets = _good_packets(container, stream, problems)
        parts: Iterable[av.Packet[av.VideoStream] | StillGroup] = packets
        can_look_ahead = os.path.isfile(source.location) or is_url(source.location)
        skips = settings.fast and (settings.every > 1 or source.first_frame > 0)
        if skipping and can_look_ahead and (coding := Coding.of(stream, source.name)):
            parts = scouted(packets, stream, coding, skipping.new_stillness())
        elif skips and isinstance(decoder, SoftwareDecoder) and can_skip(stream):
            decoder = SparseDecoder(decoder, stream, is_wanted)
        decoder, rate, index = Deinterlacer(decoder, source.name), frame_rate(stream), 0
        clock = Clock(source, stream, rate, start_seconds(container))

        def pictures() -> Iterator[Picture]:
            nonlocal index
            for frame in _good_frames(parts, decoder, clock, problems):
                index += frame.skipped_before
                seconds = clock.seconds(index, frame.time)
                if is_wanted(index):
                    yield Picture(frame, index, seconds, rate, input_side, settings, clock.stretch)
                index += 1

        yield from _thinned(pictures()) if skipping and skipping.thins else pictures()
        if _NO_MEMORY in problems:
            raise memory_error(f'"{source.name}"')
        if clock.gaps:
            raise _gap_error(source, clock.gaps, index)
        if problems or index == 0:
            raise InputError(
                f'"{source.name}" is damaged or cut short: '
                f"{problems[0] if problems else 'it has no frames'}. {index} frames were read.",
                "Its server may not allow seeking: download it first."
                if is_url(source.location) and index == 0
                else "Copy or export it again.",
            )


def _thinned(pictures: Iterable[Picture]) -> Iterator[Picture]:
    """Of still frames, one a second, and those at the ends of the file and of its gaps."""
    given_at, held, stretch = -math.inf, None, None
    for picture in pictures:
        is_needed = not picture.decoded.is_still or picture.stretch != stretch
        if held and (is_needed or picture.seconds - given_at > _THINNED_SECONDS):
            yield held
            given_at = held.seconds
        held, stretch = picture, picture.stretch
        if is_needed or picture.seconds - given_at > _THINNED_SECONDS:
            yield picture
            given_at, held = picture.seconds, None
    if held:
        yield held


def _gap_error(source: Source, gaps: list[tuple[float, float]], frames: int) -> InputError:
    spans = [f"from {start:.1f} s to {end:.1f} s" for start, end in gaps[:_GAPS_SHOWN]]
    spans += [f"in {len(gaps) - _GAPS_SHOWN:,} more places"] * (len(gaps) > _GAPS_SHOWN)
    return InputError(
        f'"{source.name}" has a gap: {sum(end - start for start, end in gaps):.1f} s of footage '
        f"are missing, {' and '.join(spans)}. The other {frames} frames were read.",
        "Copy or export it again. If it was recorded so, check the camera's connection.",
    )


def _good_frames(
    parts: "Iterable[av.Packet[av.VideoStream] | StillGroup]",
    decoder: Decoder,
    clock: Clock,
    problems: list[str],
) -> Iterator[Decoded]:
    is_decoding = False
    for part in parts:
        if isinstance(part, StillGroup):
            if is_decoding:
                yield from _decoded(decoder, None, problems)
            group, geometry = part
            for packet, pts in zip(group.packets, sorted(group.times), strict=True):
                clock.note(packet)
                # The scene may have changed at the very keyframe from which it is still.
                picture = partial(group.picture, pts)
                yield Decoded(picture, geometry, group.seconds(pts), is_still=not is_decoding)
                is_decoding = False
        else:
            is_decoding = True
            clock.note(part)
            yield from _decoded(decoder, part, problems)
    yield from _decoded(decoder, None, problems)


def _good_packets(
    container: InputContainer, stream: av.VideoStream, problems: list[str]
) -> "Iterator[av.Packet[av.VideoStream]]":
    # MPEG-TS also marks the packet where two good recordings were joined.
    trusts_marks = container.format.name != "mpegts"
    packet_count, video_end, end = 0, 0.0, 0.0
    try:
        for packet in container.demux():
            if packet.size == 0:
                continue
            if (ticks := packet.dts if packet.pts is None else packet.pts) is not None:
                packet_end = (ticks + (packet.duration or 0)) * float(packet.time_base or 0)
                end = max(end, packet_end)
                video_end = max(video_end, packet_end) if packet.stream is stream else video_end
            if packet.stream is stream and packet.is_corrupt and trusts_marks:
                problems.append("a frame is incomplete")
            elif packet.stream is stream:
                packet_count += 1
                yield cast("av.Packet[av.VideoStream]", packet)
    except (av.FFmpegError, OSError, MemoryError) as error:
        # A server that sends no length ends with an error, and then the header's duration decides.
        if not (container.duration and (container.size or 0) <= 0):
            problems.append(cause_of(error))
    if _ends_early(container, stream, packet_count, video_end, end):
        problems.insert(0, "it ends before its header says")


def _decoded(
    decoder: Decoder, packet: "av.Packet[av.VideoStream] | None", problems: list[str]
) -> Iterator[Decoded]:
    try:
        for frame in decoder.decode(packet):
            if frame.is_corrupt:
                problems.append("a frame is damaged")
            yield frame
    except (av.FFmpegError, MemoryError) as error:
        problems.append(cause_of(error))
    del problems[1:]


def _ends_early(
    container: InputContainer, stream: av.VideoStream, packets: int, video_end: float, end: float
) -> bool:
    """A file that is cut between two frames reads with no error, so compare with its header."""
    if container.format.name in _HEADERLESS_FORMATS:
        return False
    if not stream.frames:
        slack = max(_END_SLACK_SECONDS, 2 / frame_rate(stream))
        # Times start below 0 in an MPEG-TS playlist whose clock is about to wrap.
        declared_end = (container.duration or 0) / av.time_base + min(0, start_seconds(container))
        return bool(end) and end < declared_end - slack
    # Fewer packets are normal where an edit list trims the clip, or an AVI skips frames.
    ticks = stream.frames if container.format.name == "avi" else stream.duration or 0
    declared_end = float(((stream.start_time or 0) + ticks) * (stream.time_base or 0))
    return packets < stream.frames and video_end < declared_end - 0.5 / frame_rate(stream)


def _cannot_open(source: Source, error: Exception | None) -> InputError:
    if isinstance(error, MemoryError):
        return memory_error(f'"{source.name}"')
    if source.kind == "live" and isinstance(error, av.InvalidDataError | av.EOFError | None):
        # FFmpeg reports a time-out during the RTSP handshake as invalid data.
        return InputError(
            f'Cannot open "{source.name}": it timed out or sent no video.',
            "Check the address, or raise --timeout.",
        )
    if error is None or isinstance(error, av.InvalidDataError | av.EOFError):
        return InputError(
            f'"{source.name}" is not an image or a video, or is cut short.',
            "Copy or export it again. For a list of paths, use --list.",
        )
    hint = address_hint(source.location) if is_url(source.location) else "Check the path."
    return InputError(f'Cannot open "{source.name}": {cause_of(error)}.', hint)
