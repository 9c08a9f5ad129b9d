"""Looks into a group of frames without decoding it.

A frame that is decoded alone has mid-grey in place of the frames that it refers to. It then shows
only its residual, which is what the encoder could not predict. So at any bit rate, the largest
frames of each half second tell whether anything moved, and where.
"""

from statistics import median_low
from typing import Any, NamedTuple

import av
import cv2
import numpy as np
from av.video.frame import PictureType

from yolo_rocm.inputs.groups import Coding, Group
from yolo_rocm.inputs.pictures import Geometry
from yolo_rocm.types import Array, Image, Size

LEAST_SAVING = 2
"""A group is probed only if it has so many times more frames than probes."""
_MOST_IN_WINDOW, _STANDS_OUT = 2, 2
_TRIES = 4
"""FFmpeg makes up no reference for an H.264 frame whose number has wrapped to 0, so one of so
many earlier packets must then go first."""
_SAMPLED_SIDE = 640
_LUMA_BITS = {"yuv420p": 8, "yuvj420p": 8, "yuv422p": 8, "yuvj422p": 8, "yuv420p10le": 10}
_OPTIONS = {
    "flags": "+output_corrupt",
    "flags2": "+showall",
    "err_detect": "explode",  # Or a slice that fails would be left grey, and seem still.
    "ec": "0",
    "skip_loop_filter": "all",
}


class Keyframe(NamedTuple):
    sample: Image
    size: Size
    form: tuple[object, ...]
    """If it changes, the stream's own decoder must see it."""


def worth_probing(group: Group, window: int) -> list[int]:
    """The numbers of those packets of a window that may show a movement.

    Sizes fall for a while after a large frame, so only those that rise are news. Whoever stays
    for a second is in a keyframe, or in the whole of a window that is not beside one.
    """
    sizes, numbers, last = group.sizes, group.windows[window], len(group.windows) - 1
    rising = [number for number in numbers if sizes[number] > sizes[number - 1]]
    largest = sorted(rising or numbers, key=sizes.__getitem__, reverse=True)[:_MOST_IN_WINDOW]
    least = _STANDS_OUT * median_low(sizes[1:])
    always = int(0 < window < last or window == last <= 1)
    return largest[:always] + [number for number in largest[always:] if sizes[number] > least]


class Prober:
    def __init__(self) -> None:
        self._coding: Coding | None = None
        self._context: av.VideoCodecContext

    def keyframe(self, group: Group) -> Keyframe | None:
        """None if decoding cannot start there, as with intra refresh, or if it has two fields."""
        if not group.is_closed:
            return None
        if group.coding != self._coding:
            self._coding, self._context = group.coding, group.coding.open(_OPTIONS)
        frame = self._alone(group.packets[:1])
        if not frame or frame.is_corrupt or frame.interlaced_frame:
            return None
        if frame.pict_type != PictureType.I or frame.format.name not in _LUMA_BITS:
            return None
        size, aspect = (frame.height, frame.width), self._context.sample_aspect_ratio
        return Keyframe(_sample(frame), size, (size, frame.format.name, aspect))

    def residual(self, group: Group, number: int) -> Image | None:
        """A sample of what a packet adds, or None if it fails. The keyframe comes first."""
        earlier = ([packet] for packet in reversed(group.packets[1:number][-_TRIES:]))
        for before in ([], *earlier):
            if frame := self._alone([*before, group.packets[number]]):
                return _sample(frame)
        return None

    def _alone(self, packets: "list[av.Packet[Any]]") -> av.VideoFrame | None:
        """The last packet's frame."""
        try:
            frames = [frame for one in [*packets, None] for frame in self._context.decode(one)]
        except av.FFmpegError:
            frames = []
        self._context.flush_buffers()
        return next((frame for frame in frames if frame.pts == packets[-1].pts), None)


def _sample(frame: av.VideoFrame) -> Image:
    """The luma as it is coded, in which mid-grey is 128."""
    plane: Any = frame.planes[0]
    extra_bits = _LUMA_BITS.get(frame.format.name, 8) - 8
    luma = np.frombuffer(plane, "<u2" if extra_bits else np.uint8).reshape(frame.height, -1)
    size = Geometry((frame.height, frame.width)).reduced_size(_SAMPLED_SIDE)
    small: Array = cv2.resize(luma[:, : frame.width], size[::-1], interpolation=cv2.INTER_NEAREST)
    return np.asarray(small >> extra_bits if extra_bits else small, np.uint8)
