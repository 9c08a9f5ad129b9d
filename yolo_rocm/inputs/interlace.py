"""Deinterlaces video whose frames hold two moments, in alternate rows."""

import logging
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import av
import cv2
import numpy as np

from yolo_rocm.inputs.pictures import Decoded, Decoder

log = logging.getLogger(__name__)

_CAMERA_FORMATS = ("yuv", "yuyv", "uyvy", "nv", "gray")
_PLANAR_FORMATS = {"yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "yuv411p", "gray"}
_LOOK_EVERY = 8
_COLUMNS = 48
_COMB_ROWS = 8
_COMB_DEPTH = 12
_COMB_SHARE = 0.004


class Deinterlacer:
    """Gives one frame for each frame, a frame late. Other video passes through untouched."""

    def __init__(self, decoder: Decoder, name: str) -> None:
        self._decoder, self._name = decoder, name
        self._graph: av.filter.Graph | None = None
        self._form: tuple[object, ...] = ()
        self._waiting: deque[Decoded] = deque()
        self._count, self._is_unmarked = 0, False

    def decode(self, packet: "av.Packet[av.VideoStream] | None") -> Iterator[Decoded]:
        try:
            for decoded in self._decoder.decode(packet):
                yield from self._take(decoded)
        except av.FFmpegError:
            yield from self._flush()
            raise
        if packet is None or not packet.size:
            yield from self._flush()

    def close(self) -> None:
        self._decoder.close()

    def _take(self, decoded: Decoded) -> Iterator[Decoded]:
        frame = decoded.full
        if decoded.is_from_gpu or callable(frame):
            yield from (*self._flush(), decoded)
            return
        # Recorders for analogue cameras often encode both fields as one progressive picture.
        if not (self._is_unmarked or frame.interlaced_frame or self._count % _LOOK_EVERY):
            self._is_unmarked = is_combed(frame)
        self._count += 1
        if not (self._graph or self._is_unmarked or frame.interlaced_frame):
            yield decoded
            return
        form = frame.width, frame.height, frame.format.name, frame.colorspace, frame.color_range
        if self._form != (*form, self._is_unmarked):
            yield from self._flush()
        if self._graph is None:
            log.info('"%s" is interlaced, and is deinterlaced.', self._name, extra={"once": True})
            self._graph, self._form = _yadif(form, self._is_unmarked), (*form, self._is_unmarked)
        frame.pts = self._count  # The filter drops a frame whose time is missing.
        self._waiting.append(decoded)
        self._graph.vpush(frame)
        while len(self._waiting) > 1:
            yield replace(self._waiting.popleft(), full=self._graph.vpull())

    def _flush(self) -> Iterator[Decoded]:
        if graph := self._graph:
            self._graph = None
            graph.vpush(None)
            while self._waiting:
                yield replace(self._waiting.popleft(), full=graph.vpull())


def is_combed(frame: av.VideoFrame) -> bool:
    """Whether rows match the next but one and not the next, as moving edges do in two fields."""
    if not frame.format.name.startswith(_CAMERA_FORMATS) or frame.height < 4 * _COMB_ROWS:
        return False
    if frame.format.name not in _PLANAR_FORMATS:
        frame = frame.reformat(_COLUMNS, frame.height, "gray", interpolation="POINT", threads=1)
    plane: Any = frame.planes[0]
    luma = np.frombuffer(plane, np.uint8).reshape(frame.height, -1)[:, : frame.width]
    sample = np.ascontiguousarray(luma[:, :: max(1, frame.width // _COLUMNS)])
    to_next, to_second = (
        cv2.absdiff(sample[:-2], sample[1:-1]),
        cv2.absdiff(sample[:-2], sample[2:]),
    )
    is_tooth = (to_next > _COMB_DEPTH) & (to_second < to_next // 2)
    rows = len(is_tooth) // _COMB_ROWS * _COMB_ROWS
    return bool(
        is_tooth[:rows].reshape(-1, _COMB_ROWS, sample.shape[1]).all(1).mean() > _COMB_SHARE
    )


def _yadif(form: tuple[object, ...], every_frame: bool) -> av.filter.Graph:
    graph = av.filter.Graph()
    source = "video_size={}x{}:pix_fmt={}:colorspace={}:range={}:time_base=1/25".format(*form)
    graph.link_nodes(
        graph.add("buffer", source),
        graph.add("yadif", f"mode=send_frame:deint={'all' if every_frame else 'interlaced'}"),
        graph.add("buffersink"),
    ).configure()
    return graph
