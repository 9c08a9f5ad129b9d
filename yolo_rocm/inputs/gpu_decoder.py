"""Decodes H.264 and HEVC on the GPU, and replaces an ffmpeg that fails.

The packets since the last keyframe are kept, so any decoder can take over at any point: it is
given them all, and the frames that were already delivered are dropped. The CPU takes a turn to
learn a stream's size and colours from a keyframe, and to get through damage.
"""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import av

from yolo_rocm.errors import InputError
from yolo_rocm.inputs.ffmpeg import PIPE_FORMATS, Ffmpeg, FfmpegError
from yolo_rocm.inputs.interlace import is_combed
from yolo_rocm.inputs.nal import nal_units
from yolo_rocm.inputs.pictures import Decoded, Geometry, decode_without_delay, pixel_aspect
from yolo_rocm.settings.reading import FullSize, ReadingSettings
from yolo_rocm.types import Size

log = logging.getLogger(__name__)

_SPS_HEADER = {"h264": rb"[\x27\x47\x67]", "hevc": rb"\x42\x01"}
"""How a sequence parameter set starts. It holds the size, the pixels' shape and the colours."""
_H264_SLICE = rb"[\x21\x41\x61\x25\x45\x65]"
_H264_P_SLICE = rb".[\x98-\x9b\xc0-\xff]"
"""The second byte holds where the slice starts, here at 0, and its type, here 5 or 0."""
_MAX_AHEAD = 48
"""Packets. A decoder may hold back 16 frames to reorder them, and each may be two fields."""
_MAX_KEPT_BYTES = 256_000_000
_MAX_RESTARTS = 2
"""Between two keyframes."""
_KEYFRAME_GAP_SECONDS = 60


@dataclass(frozen=True)
class _Coded:
    """A packet whose `pts` is a tag: unique, and growing in display order, as real ones may not."""

    packet: "av.Packet[Any]"
    tag: int
    number: int
    time: float | None
    is_shown: bool
    """An edit list hides some frames."""
    extradata: bytes | None


class GpuDecoder:
    def __init__(
        self,
        stream: av.VideoStream,
        name: str,
        settings: ReadingSettings,
        input_side: int,
        node: str,
    ) -> None:
        self._stream, self._name, self._settings, self._node = stream, name, settings, node
        self._input_side = input_side
        self._codec, self._extradata = stream.codec_context.name, stream.codec_context.extradata
        decode_without_delay(stream.codec_context)
        self._ffmpeg: Ffmpeg | None = None
        self._model: tuple[av.VideoFrame, Geometry]
        """The keyframe at which the GPU took over, as the CPU decoded it."""
        self._sizes: list[Size] = []
        self._kept: dict[int, _Coded] = {}
        self._delivered: set[int] = set()
        self._kept_bytes = self._count = self._count_done = self._restarts = 0
        self._highest_tag = self._delivered_tag = self._received_tag = self._tag_offset = 0
        self._gpu_from_tag = 0
        self._parameters: list[bytes] = []
        self._damage: av.FFmpegError | None = None
        self._has_given_up = self._is_announced = False

    def decode(self, packet: "av.Packet[Any] | None") -> Iterator[Decoded]:
        """None is the end. For a damaged packet, it raises PyAV's error after the frames."""
        if packet is None or not packet.size:
            yield from self._feed([None])
            self._start_over()
        elif cause := self._reason_to_leave(packet):
            self._give_up(cause)
            self._keep(packet)
            yield from self._feed(self._back_to_cpu())
        elif packet.is_keyframe and self._changes_parameters(packet):
            if self._ffmpeg:
                yield from self._feed([None])
            coded = self._keep(packet)
            self._gpu_from_tag = coded.tag
            yield from self._feed(self._back_to_cpu())
        else:
            yield from self._feed([self._keep(packet)])
        if damage := self._damage:
            self._damage = None
            raise damage

    def close(self) -> None:
        if self._ffmpeg:
            self._ffmpeg.close()
        self._ffmpeg = None

    def _start_over(self) -> None:
        self._back_to_cpu()
        self._kept, self._delivered, self._kept_bytes = {}, set(), 0
        self._count_done, self._gpu_from_tag = self._count, self._highest_tag + 1

    def _reason_to_leave(self, packet: "av.Packet[Any]") -> str | None:
        """Why no decoder could take over from the kept packets, once this one is among them."""
        if self._has_given_up:
            return None
        if packet.is_keyframe and self._codec == "h264":
            units = nal_units(bytes(packet), self._codec, self._extradata)
            first = next((unit for unit in units if re.match(_H264_SLICE, unit)), b"")
            if re.match(_H264_P_SLICE, first):  # A decoder that starts here drops some frames.
                return "it uses intra refresh in place of keyframes"
        return "its keyframes are too far apart" if self._kept_bytes > _MAX_KEPT_BYTES else None

    def _keep(self, packet: "av.Packet[Any]") -> _Coded:
        time_base, pts = self._stream.time_base or 1, packet.pts
        if packet.is_keyframe or not self._count:  # The gap is for frames that are shown before it.
            gap = round(_KEYFRAME_GAP_SECONDS / time_base)
            self._tag_offset = self._highest_tag + gap - (pts or 0)
        tag = self._tag_offset + (pts or 0)
        has_no_place = pts is None and not packet.is_keyframe
        if has_no_place or tag <= self._delivered_tag or tag in self._kept:  # Or time went back.
            tag = self._highest_tag + 1
        self._highest_tag = max(self._highest_tag, tag)
        copy: av.Packet[Any] = av.Packet(packet)
        copy.pts, copy.is_keyframe = tag, packet.is_keyframe
        if packet.has_sidedata("new_extradata"):
            copy.set_sidedata(packet.get_sidedata("new_extradata"))
        self._count += 1
        self._kept_bytes += packet.size
        time = None if pts is None else float(pts * time_base)
        coded = _Coded(copy, tag, self._count, time, not packet.is_discard, self._extradata)
        self._kept[tag] = coded
        return coded

    def _changes_parameters(self, keyframe: "av.Packet[Any]") -> bool:
        if self._has_given_up:
            return False
        before = self._parameters, self._extradata
        if keyframe.has_sidedata("new_extradata"):
            self._extradata = bytes(keyframe.get_sidedata("new_extradata"))
        units = nal_units(bytes(keyframe), self._codec, self._extradata)
        found = [unit for unit in units if re.match(_SPS_HEADER[self._codec], unit)]
        self._parameters = found or self._parameters
        return before != (self._parameters, self._extradata)

    def _feed(self, packets: list[_Coded | None]) -> Iterator[Decoded]:
        """A decoder that takes over starts with all the kept packets."""
        end: list[_Coded | None] = [None] if packets[-1] is None else []
        while packets:
            try:
                step = self._on_gpu if self._ffmpeg else self._on_cpu
                was = self._ffmpeg
                yield from step(packets)
                packets = [*self._kept.values(), *end] if self._ffmpeg is not was else []
            except FfmpegError as error:
                packets = [*self._recover(error), *end]

    def _on_cpu(self, packets: list[_Coded | None]) -> Iterator[Decoded]:
        for sent in packets:
            try:
                frames = self._stream.codec_context.decode(sent.packet if sent else None)
            except av.FFmpegError as error:
                self._damage = self._damage or error
                continue
            for frame in frames:
                if frame.pts is None or frame.pts in self._delivered or frame.pts not in self._kept:
                    continue
                coded, geometry = (
                    self._kept[frame.pts],
                    Geometry.of(frame, pixel_aspect(self._stream)),
                )
                if self._suits_gpu(coded, frame):
                    self._forget_before(coded)
                    self._model = frame, geometry
                    self._start()
                    return
                if self._delivers(coded):
                    yield Decoded(frame, geometry, coded.time, is_corrupt=frame.is_corrupt)

    def _suits_gpu(self, coded: _Coded, frame: av.VideoFrame) -> bool:
        is_start = coded.packet.is_keyframe and coded.tag >= self._gpu_from_tag
        if self._has_given_up or not is_start or frame.is_corrupt or self._damage:
            return False
        if frame.format.name not in PIPE_FORMATS:
            self._give_up(f"its pixel format is {frame.format.name}")
        elif frame.interlaced_frame or is_combed(frame):
            self._give_up("it is interlaced")
        return not self._has_given_up

    @property
    def _copies_full_size(self) -> bool:
        return self._settings.full_size >= FullSize.OFTEN or not self._settings.reduces_video

    def _start(self) -> None:
        frame, geometry = self._model
        sizes: list[Size | None] = []
        if self._settings.reduces_video:
            sizes.append(geometry.reduced_size(self._input_side))
        if self._copies_full_size:
            sizes.append(None)
        extradata = next(iter(self._kept.values())).extradata
        pixel_format = PIPE_FORMATS[frame.format.name]
        self._ffmpeg = Ffmpeg(self._node, self._stream, extradata, pixel_format, sizes)
        self._received_tag = 0
        self._sizes = [size or geometry.stored_size for size in sizes]

    def _on_gpu(self, packets: list[_Coded | None]) -> Iterator[Decoded]:
        ffmpeg, (model, geometry) = cast("Ffmpeg", self._ffmpeg), self._model
        for sent in packets:
            ffmpeg.send(sent.packet if sent else None)
        while (
            packets[-1] is None or ffmpeg.has_output or self._count - self._count_done > _MAX_AHEAD
        ):
            if (frames := ffmpeg.receive(self._settings.timeout)) is None:
                return
            tag = frames[0].pts or 0
            if tag <= self._received_tag:
                raise FfmpegError("its timestamps are not in the order of its frames")
            self._received_tag = tag
            if tag in self._delivered:
                continue
            got = [(frame.pts, frame.format.name, frame.height, frame.width) for frame in frames]
            asked = [(tag, PIPE_FORMATS[model.format.name], *size) for size in self._sizes]
            if tag not in self._kept or got != asked:
                raise FfmpegError("ffmpeg gave a frame that it was not asked for")
            for frame in frames:  # NUT does not carry these.
                frame.colorspace, frame.color_range = model.colorspace, model.color_range
                frame.color_trc, frame.color_primaries = model.color_trc, model.color_primaries
            if not self._is_announced:
                self._is_announced = True
                log.info('Decoding "%s" with VAAPI on %s.', self._name, self._node)
            if self._delivers(coded := self._kept[tag]):
                again = partial(_decode_again, self._codec, self._kept, tag)
                small = frames[0] if self._settings.reduces_video else None
                full = frames[-1] if self._copies_full_size else again
                yield Decoded(full, geometry, coded.time, small, is_from_gpu=True)

    def _delivers(self, coded: _Coded) -> bool:
        self._delivered_tag, self._count_done = coded.tag, max(self._count_done, coded.number)
        self._delivered.add(coded.tag)
        if coded.packet.is_keyframe:
            self._forget_before(coded)
            self._restarts = 0
        if self._has_given_up:  # No other decoder will take over.
            self._kept = {tag: other for tag, other in self._kept.items() if other is not coded}
            self._delivered.discard(coded.tag)
        return coded.is_shown

    def _forget_before(self, first: _Coded) -> None:
        """Makes a new dictionary, because frames that may be decoded again hold the old one."""
        self._kept = {
            tag: coded
            for tag, coded in self._kept.items()
            if coded.number >= first.number or tag > first.tag
        }
        self._delivered.intersection_update(self._kept)
        self._kept_bytes = sum(coded.packet.size for coded in self._kept.values())

    def _recover(self, error: FfmpegError) -> list[_Coded | None]:
        self.close()
        if _is_damaged(self._codec, self._kept.values()):  # Then ffmpeg is not to blame.
            self._gpu_from_tag = self._highest_tag + 1
            return self._back_to_cpu()
        while self._restarts < _MAX_RESTARTS:
            self._restarts += 1
            log.warning('Restarting the decoder of "%s": %s.', self._name, error)
            with suppress(FfmpegError):
                self._start()
                return [*self._kept.values()]
        self._give_up(str(error))
        return self._back_to_cpu()

    def _back_to_cpu(self) -> list[_Coded | None]:
        self.close()
        self._stream.codec_context.flush_buffers()
        return [*self._kept.values()]

    def _give_up(self, cause: str) -> None:
        refuse(self._name, self._settings, cause)
        self._has_given_up = True


def obstacle(stream: av.VideoStream) -> str | None:
    """Why a stream cannot go to the GPU, as far as its header tells."""
    context = stream.codec_context
    if context.name not in _SPS_HEADER:
        return f"it is {context.codec.canonical_name}, and not H.264 or HEVC"
    if context.has_b_frames and stream.container.format.name in ("avi", *_SPS_HEADER):
        return "it has B-frames, and no timestamps to order them by"
    return None


def refuse(name: str, settings: ReadingSettings, cause: str) -> None:
    """Only `auto` goes on, in software."""
    if settings.wanted_decoder != "auto":
        raise InputError(f'VAAPI cannot decode "{name}": {cause}.', "Use --decoder software.")
    log.warning('Decoding "%s" in software: %s.', name, cause)


def _frames(codec: str, kept: Iterable[_Coded]) -> Iterator[av.VideoFrame]:
    """Decodes on the CPU, with a decoder of its own."""
    packets = list(kept)
    context = cast("av.VideoCodecContext", av.CodecContext.create(codec, "r"))
    context.extradata = packets[0].extradata
    decode_without_delay(context)
    for packet in [*(coded.packet for coded in packets), None]:
        yield from context.decode(packet)


def _is_damaged(codec: str, kept: Iterable[_Coded]) -> bool:
    try:
        return any(frame.is_corrupt for frame in _frames(codec, kept))
    except av.FFmpegError:
        return True


def _decode_again(codec: str, kept: dict[int, _Coded], tag: int) -> av.VideoFrame:
    with suppress(av.FFmpegError):
        for frame in _frames(codec, kept.copy().values()):
            if frame.pts == tag:
                return frame
    raise InputError("This frame is damaged, and has no full-size picture.", "Take a later one.")
