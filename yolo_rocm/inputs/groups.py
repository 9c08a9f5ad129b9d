"""A keyframe with the frames that depend on it, which can be looked into without decoding them all.

A frame that is decoded alone has mid-grey in place of the frames that it refers to. It then shows
only its residual, which is what the encoder could not predict, at any bit rate. So the largest
frame of each half second tells whether anything moved, and where.
"""

import logging
import math
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, cast

import av
import cv2
import numpy as np
from av.video.frame import PictureType

from yolo_rocm.inputs.nal import slice_bytes
from yolo_rocm.inputs.pictures import Decoded, Geometry, decode_without_delay
from yolo_rocm.types import Array, Image, Size

log = logging.getLogger(__name__)

_CODECS = ("h264", "hevc")
_WINDOW_SECONDS = 0.5
"""Whoever is in view for a second is there for a whole window."""
_TRIES = 3
"""FFmpeg makes up no reference for an H.264 frame whose number has wrapped to 0."""
_SAMPLED_SIDE = 640
_LUMA_BITS = {"yuv420p": 8, "yuvj420p": 8, "yuv422p": 8, "yuvj422p": 8, "yuv420p10le": 10}
_ALONE = {
    "flags": "+output_corrupt",
    "flags2": "+showall",
    "err_detect": "explode",  # Or a slice that fails would be left grey, and seem still.
    "skip_loop_filter": "all",
    "ec": "0",
}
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


class Keyframe(NamedTuple):
    sample: Image
    size: Size
    form: tuple[object, ...]
    """If it changes, the stream's own decoder must see it."""


class Group:
    def __init__(self, coding: Coding) -> None:
        self.packets: list[av.Packet[Any]] = []
        self.windows: list[list[tuple[int, av.Packet[Any]]]] = []
        """The packets after the keyframe, each with the bytes of its slices."""
        self.times: dict[int, float] = {}
        """In seconds, by `pts`."""
        self.is_closed = True
        """It is whole, needs no other group, and has a frame and a time for each packet."""
        self.nbytes = 0
        self._coding, self._start, self._tick, self._window = coding, 0, 0.0, 0
        self._prober: av.VideoCodecContext | None = None
        self._lock = threading.Lock()
        self._frames: Iterator[av.VideoFrame] | None = None
        self._frame: av.VideoFrame | None = None

    def add(self, packet: "av.Packet[Any]") -> None:
        pts, coding, is_first = packet.pts, self._coding, not self.packets
        self.packets.append(packet)
        self.nbytes += packet.size
        if is_first:
            self._start, self._tick = pts or 0, float(packet.time_base or 0)
            self.is_closed = packet.is_keyframe and self._tick > 0
        is_odd = packet.is_corrupt or packet.is_discard or packet.has_sidedata("new_extradata")
        if not self.is_closed or is_odd or pts is None or pts < self._start or pts in self.times:
            self.is_closed = False
            return
        size = slice_bytes(bytes(packet), coding.codec, coding.extradata)
        self.times[pts], self.is_closed = pts * self._tick, size > 0
        if (window := math.ceil((pts - self._start) * self._tick / _WINDOW_SECONDS)) > self._window:
            self._window = window
            self.windows.append([])
        if not is_first:
            self.windows[-1].append((size, packet))

    def keyframe(self) -> Keyframe | None:
        """None if decoding cannot start there, as with intra refresh, or if it has two fields."""
        self._prober = prober = self._coding.open(_ALONE)
        frame = _alone(prober, self.packets[0])
        if not frame or frame.is_corrupt or frame.interlaced_frame:
            return None
        if frame.pict_type != PictureType.I or frame.format.name not in _LUMA_BITS:
            return None
        size = frame.height, frame.width
        return Keyframe(_sample(frame), size, (size, frame.format.name, prober.sample_aspect_ratio))

    def needs_probe(self, window: int) -> bool:
        """Whoever stays for a second is also in a keyframe, or in a whole window between two others.

        So the first and the last are looked into only if they have more to show than the next.
        """
        last = len(self.windows) - 1
        if 0 < window < last or not last:
            return True
        own, inner = (self.windows[one] for one in (window, window - 1 if window else 1))
        return max(size for size, _ in own) >= max(size for size, _ in inner)

    def residual(self, window: int) -> Image | None:
        """A sample of the window's largest frame, or None if it fails. `keyframe` comes first."""
        assert self._prober
        for _, packet in sorted(self.windows[window], key=lambda pair: -pair[0])[:_TRIES]:
            if frame := _alone(self._prober, packet):
                return _sample(frame)
        return None

    def end_probing(self) -> None:
        self._prober = None

    def still_frame(self, pts: int, geometry: Geometry) -> Decoded:
        return Decoded(partial(self.picture, pts), geometry, self.times[pts], is_still=True)

    def picture(self, pts: int) -> av.VideoFrame:
        """Any thread may ask. In order, each frame is decoded once."""
        with self._lock:
            frame = self._frame
            if frame and frame.pts == pts:
                return frame
            if not (frame and self._frames) or (frame.pts or 0) > pts:
                packets = self.packets[:1] if pts == self._start else self.packets
                self._frames = _decode(self._coding, packets)
                frame = next(self._frames)
            while (frame.pts or 0) < pts and (later := next(self._frames, None)):
                frame = later
            if frame.pts != pts or frame.is_corrupt:
                notice = 'A frame of "%s" is damaged where nothing moves, and so is its picture.'
                log.warning(notice, self._coding.name, extra={"once": True})
            if pts in (self._start, max(self.times)):
                self._frames = None  # Frees the decoder.
            self._frame = frame
            return frame


def _decode(coding: Coding, packets: "list[av.Packet[Any]]") -> Iterator[av.VideoFrame]:
    context = coding.open({})
    for packet in [*packets, None]:
        with suppress(av.InvalidDataError):
            yield from context.decode(packet)


def _alone(context: av.VideoCodecContext, packet: "av.Packet[Any]") -> av.VideoFrame | None:
    try:
        frames = [*context.decode(packet), *context.decode(None)]
    except av.FFmpegError:
        frames = []
    context.flush_buffers()
    return frames[0] if len(frames) == 1 else None


def _sample(frame: av.VideoFrame) -> Image:
    """The luma as it is coded, in which mid-grey is 128."""
    plane: Any = frame.planes[0]
    extra_bits = _LUMA_BITS.get(frame.format.name, 8) - 8
    luma = np.frombuffer(plane, "<u2" if extra_bits else np.uint8).reshape(frame.height, -1)
    size = Geometry((frame.height, frame.width)).reduced_size(_SAMPLED_SIDE)
    small: Array = cv2.resize(luma[:, : frame.width], size[::-1], interpolation=cv2.INTER_NEAREST)
    return np.asarray(small >> extra_bits if extra_bits else small, np.uint8)
