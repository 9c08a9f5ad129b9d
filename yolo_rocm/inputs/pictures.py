"""Turns a decoded video frame into upright pixels: at full size, or at the model's size."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from yolo_rocm.errors import InputError
from yolo_rocm.inputs.depth import to_eight_bits
from yolo_rocm.inputs.hdr import HDR_TRANSFERS, tone_map
from yolo_rocm.settings.reading import FullSize, ReadingSettings
from yolo_rocm.system.memory import attempt
from yolo_rocm.types import (
    ColourMatrix,
    Detections,
    Frame,
    Image,
    Nv12,
    Result,
    Size,
    Source,
    Stretch,
)

_QUARTER_TURNS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}
_MATRICES: dict[int, ColourMatrix] = {
    1: "bt709", 2: "bt601", 5: "bt601", 6: "bt601", 9: "bt2020",
}  # fmt: skip
"""By H.273's numbers. 2 is unspecified, which FFmpeg converts as BT.601."""
_FULL_RANGE = 2
RAW_FORMATS = {"h264", "hevc"}
_BROADCAST_FORMATS = {*RAW_FORMATS, "mpegts", "mpeg", "rtsp", "hls"}
"""Only their codec states the pixels' shape, and it may change at any keyframe."""
_SQUARE_TOLERANCE = 0.01
_per_thread = threading.local()


def pixel_aspect(stream: av.VideoStream) -> float:
    """A stored pixel's width over its height. As in players, the container overrides the codec."""
    stated = (
        None if stream.container.format.name in _BROADCAST_FORMATS else stream.sample_aspect_ratio
    )
    aspect = float(stated or stream.codec_context.sample_aspect_ratio or 1)
    return aspect if aspect > 0 and abs(aspect - 1) > _SQUARE_TOLERANCE else 1.0


@dataclass(frozen=True)
class Geometry:
    """How a stored frame is shown."""

    stored_size: Size
    pixel_aspect: float = 1.0
    quarter_turns: int = 0

    @classmethod
    def of(cls, frame: av.VideoFrame, pixel_aspect: float) -> Self:
        return cls((frame.height, frame.width), pixel_aspect, round(frame.rotation / 90) % 4)

    @property
    def square_size(self) -> Size:
        """With square pixels, and not yet turned. One side grows, so that no detail is lost."""
        (height, width), aspect = self.stored_size, self.pixel_aspect
        return round(height / min(aspect, 1)), round(width * max(aspect, 1))

    @property
    def upright_size(self) -> Size:
        height, width = self.square_size
        return (width, height) if self.quarter_turns % 2 else (height, width)

    def reduced_size(self, long_side: int) -> Size:
        """`square_size`, shrunk to fit, with the even sides that NV12 needs."""
        scale = min(1, long_side / max(self.square_size))
        height, width = (max(2, round(side * scale) // 2 * 2) for side in self.square_size)
        return height, width

    def upright(self, pixels: Image) -> Image:
        turns = self.quarter_turns
        return np.asarray(cv2.rotate(pixels, _QUARTER_TURNS[turns]) if turns else pixels)


@dataclass(frozen=True)
class Decoded:
    """What a decoder gives."""

    full: av.VideoFrame | Callable[[], av.VideoFrame]
    """A function, if the frame stayed on the GPU or was skipped, and must be decoded for it."""
    geometry: Geometry
    time: float | None
    small: av.VideoFrame | None = None
    """As the GPU scaled it."""
    is_from_gpu: bool = False
    is_corrupt: bool = False
    skipped_before: int = 0
    """Frames that were left out on purpose."""
    is_still: bool = False
    """It was not decoded, as its stream shows that nothing moved."""
    arrival: float | None = None
    """When a camera's frame came, if it was held back. In seconds since 1970."""


class Decoder(Protocol):
    def decode(self, packet: "av.Packet[av.VideoStream] | None") -> Iterable[Decoded]:
        """It raises PyAV's error for a damaged packet, and can then go on.

        None gives the frames that it holds. Only a keyframe may follow.
        """

    def close(self) -> None: ...


def decode_without_delay(context: av.VideoCodecContext) -> None:
    """Frame threads each delay output by a frame. Slice threads overlook damage in H.264."""
    context.thread_type = "SLICE"
    if context.name == "h264":
        context.thread_count = 1


@dataclass(frozen=True)
class Picture:
    """A decoded frame, not yet converted: most frames of a stream may never be looked at."""

    decoded: Decoded
    index: int
    seconds: float
    frames_per_second: float
    input_side: int
    settings: ReadingSettings
    stretch: Stretch
    wall_time: float | None = None

    def grey(self, long_side: int) -> Image:
        """A quick, upright sample."""
        geometry, frame = self.decoded.geometry, self.decoded.small or self.decoded.full
        frame, size = frame() if callable(frame) else frame, geometry.reduced_size(long_side)
        return geometry.upright(_to_grey(frame, _reformatter("grey"), size, "POINT"))

    def to_frame(
        self, source: Source, found: Detections | None = None, dropped: int = 0
    ) -> Frame | Result:
        """A result if it fails, or if `found` stands in for the network's detections."""
        made = attempt(lambda: self._frame(source, found, dropped), f'"{source.name}"')
        return Result.failed(source, made) if isinstance(made, InputError) else made

    def _frame(self, source: Source, found: Detections | None, dropped: int) -> Frame | Result:
        decoded, geometry, settings = self.decoded, self.decoded.geometry, self.settings
        height, width = geometry.upright_size
        full_size = _FullSize(decoded.full, geometry, decoded.is_from_gpu)
        head = source.name, self.index, self.seconds, width, height, dropped
        when = self.wall_time, self.stretch
        frame = Frame(*head, full_size, self.frames_per_second, source, None, *when)
        if found is not None:
            return Result.of(frame, found)
        is_small = max(width, height) <= self.input_side and not decoded.small
        if is_small or not settings.reduces_video:
            return replace(frame, _pixels=full_size())
        size = geometry.reduced_size(self.input_side)
        reduced = _reduced(decoded.small or full_size.frame(), geometry, size)
        pixels = full_size() if settings.full_size >= FullSize.ALWAYS else full_size
        return replace(frame, _pixels=pixels, _reduced=reduced)


@dataclass(frozen=True)
class _FullSize:
    """Converts a frame when its `image` is asked for."""

    full: av.VideoFrame | Callable[[], av.VideoFrame]
    geometry: Geometry
    is_from_gpu: bool

    def __call__(self) -> Image:
        frame = self.frame()
        if self.is_from_gpu and frame.format.name == "nv12":
            # FFmpeg converts a GPU's layout more slowly, and to other numbers than the CPU's.
            frame = _reformatter("planar").reformat(frame, format="yuv420p", threads=1)
        return _to_bgr(frame, self.geometry, self.geometry.square_size)

    def frame(self) -> av.VideoFrame:
        return self.full() if callable(self.full) else self.full

    @property
    def nbytes(self) -> int:
        return 0 if callable(self.full) else sum(plane.buffer_size for plane in self.full.planes)

    def __reduce__(self) -> tuple[Any, ...]:
        """PyAV's frames cannot be pickled, so a pickle holds the pixels."""
        return np.asarray, (self(),)


def _reformatter(purpose: str) -> VideoReformatter:
    """Setting one up costs more than a frame, and it is set up again for each new conversion."""
    reformatters: dict[str, VideoReformatter] = vars(_per_thread)
    if purpose not in reformatters:
        reformatters[purpose] = VideoReformatter()
    return reformatters[purpose]


def _is_deep_grey(frame: av.VideoFrame) -> bool:
    """As thermal cameras record."""
    return frame.format.name.startswith("gray") and frame.format.bits_per_pixel > 8


def _to_grey(
    frame: av.VideoFrame, reformatter: VideoReformatter, size: Size, interpolation: str
) -> Image:
    (height, width), is_deep = size, _is_deep_grey(frame)
    converted = reformatter.reformat(
        frame,
        width,
        height,
        "gray16le" if is_deep else "gray",
        interpolation=interpolation,
        threads=1,
    )
    samples = converted.to_ndarray()
    return np.asarray(to_eight_bits(samples, "") if is_deep else samples, np.uint8)


def _to_bgr(frame: av.VideoFrame, geometry: Geometry, size: Size) -> Image:
    height, width = size
    reformatter = _reformatter("full" if size == geometry.square_size else "small")
    if _is_deep_grey(frame):
        grey = _to_grey(frame, reformatter, size, "BILINEAR")
        return geometry.upright(np.asarray(cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)))
    if frame.color_trc in HDR_TRANSFERS:
        return geometry.upright(tone_map(frame, reformatter, width, height))
    converted = reformatter.reformat(frame, width, height, "bgr24", threads=1)
    return geometry.upright(np.asarray(converted.to_ndarray(), np.uint8))


def _reduced(frame: av.VideoFrame, geometry: Geometry, size: Size) -> Image | Nv12:
    """BGR for the colours that `Nv12` cannot describe."""
    name, matrix = frame.format.name, _MATRICES.get(frame.colorspace)
    is_yuv = name.startswith(("yuv", "nv12"))
    if not (is_yuv and matrix) or frame.color_trc in HDR_TRANSFERS:
        return _to_bgr(frame, geometry, size)
    height, width = size
    small = _reformatter("nv12").reformat(
        frame, width, height, "nv12", interpolation="AREA", threads=1
    )
    planes = np.asarray(small.to_ndarray(), np.uint8)
    if geometry.quarter_turns:
        luma = geometry.upright(planes[:height])
        chroma = geometry.upright(planes[height:].reshape(height // 2, width // 2, 2))
        planes = np.vstack([luma, chroma.reshape(-1, luma.shape[1])])
    return Nv12(np.ascontiguousarray(planes), matrix, small.color_range == _FULL_RANGE)
