"""A keyframe and the frames that depend on it, held as packets until a picture is wanted."""

import logging
import math
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import av

from yolo_rocm.errors import InputError
from yolo_rocm.inputs.nal import slice_bytes
from yolo_rocm.inputs.pictures import decode_without_delay

log = logging.getLogger(__name__)

MOST_GROUP_BYTES = 32_000_000
_CODECS = ("h264", "hevc")
WINDOW_SECONDS = 0.5
"""Whoever is in view for a second is there for a whole window."""
_COLOURS = ("colorspace", "color_range", "color_trc", "color_primaries")


class Coding(NamedTuple):
    """What a decoder is told of a stream before its first packet."""

    name: str
    """The source's."""
    codec: str
    extradata: bytes | None
    colours: tuple[int, ...]

    @classmethod
    def of(cls, stream: av.VideoStream, name: str) -> "Coding | None":
        """None for a codec whose frames cannot be decoded alone."""
        context = stream.codec_context
        colours = tuple(getattr(context, field) for field in _COLOURS)
        is_known = context.name in _CODECS
        return cls(name, context.name, context.extradata, colours) if is_known else None

    def at(self, packet: "av.Packet[Any]") -> "Coding":
        if not packet.has_sidedata("new_extradata"):
            return self
        return self._replace(extradata=bytes(packet.get_sidedata("new_extradata")))

    def open(self, options: dict[str, str]) -> av.VideoCodecContext:
        context = cast("av.VideoCodecContext", av.CodecContext.create(self.codec, "r"))
        context.extradata, context.options = self.extradata, dict(options)
        for field, value in zip(_COLOURS, self.colours, strict=True):
            setattr(context, field, value)
        decode_without_delay(context)
        context.thread_count = 1
        return context


class Group:
    def __init__(self, coding: Coding) -> None:
        self.packets: list[av.Packet[Any]] = []
        self.windows: list[list[int]] = []
        """The numbers of the packets after the keyframe, by half seconds."""
        self.sizes: list[int] = []
        """Of each packet's slices."""
        self.times: set[int] = set()
        self.is_closed = True
        """It is whole, needs no other group, and has a frame and a time for each packet."""
        self.nbytes = 0
        self.coding, self.start, self._window = coding, 0, 0
        self._time_base = 0, 1
        self._lock = threading.Lock()
        self._frames: Iterator[av.VideoFrame] | None = None
        self._frame: av.VideoFrame | None = None

    def add(self, packet: "av.Packet[Any]") -> None:
        pts, coding, is_first = packet.pts, self.coding, not self.packets
        self.packets.append(packet)
        self.nbytes += packet.size
        if is_first:
            self.start, self._time_base = pts or 0, (packet.time_base or 0).as_integer_ratio()
            self.is_closed = packet.is_keyframe and bool(packet.time_base)
        is_odd = packet.is_corrupt or packet.is_discard or packet.has_sidedata("new_extradata")
        if not self.is_closed or is_odd or pts is None or pts < self.start or pts in self.times:
            self.is_closed = False
            return
        size = slice_bytes(bytes(packet), coding.codec, coding.extradata)
        self.times.add(pts)
        self.is_closed = size > 0
        if (window := math.ceil(self.seconds(pts - self.start) / WINDOW_SECONDS)) > self._window:
            self._window = window
            self.windows.append([])
        if not is_first:
            self.windows[-1].append(len(self.sizes))
        self.sizes.append(size)

    def seconds(self, ticks: int) -> float:
        """To the last bit as PyAV times a frame."""
        return float(ticks) * self._time_base[0] / self._time_base[1]

    def picture(self, pts: int) -> av.VideoFrame:
        """Any thread may ask. In order, each frame is decoded once."""
        with self._lock:
            frame = self._frame
            if frame and frame.pts == pts:
                return frame
            if not (frame and self._frames) or (frame.pts or 0) > pts:
                packets = self.packets[:1] if pts == self.start else self.packets
                self._frames = _decode(self.coding, packets)
                if (frame := next(self._frames, None)) is None:
                    raise InputError(
                        f'A keyframe of "{self.coding.name}" cannot be decoded on its own.',
                        "Read it without skipping what is still.",
                    )
            while (frame.pts or 0) < pts and (later := next(self._frames, None)):
                frame = later
            if frame.pts != pts or frame.is_corrupt:
                notice = 'A frame of "%s" is damaged where nothing moves, and so is its picture.'
                log.warning(notice, self.coding.name, extra={"once": True})
            if pts in (self.start, max(self.times)):
                self._frames = None  # Frees the decoder.
            self._frame = frame
            return frame


def _decode(coding: Coding, packets: "list[av.Packet[Any]]") -> Iterator[av.VideoFrame]:
    context = coding.open({})
    for packet in [*packets, None]:
        try:
            yield from context.decode(packet)
        except av.FFmpegError as error:
            if isinstance(error, MemoryError):
                raise
