"""Leaves out the H.264 frames that nobody wants and no other frame refers to."""

from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace

import av

from yolo_rocm.inputs.pictures import Decoded, Decoder

_MOST_REORDERED = 16
_TIMED_FORMATS = ("mov", "matroska")


def can_skip(stream: av.VideoStream) -> bool:
    """These containers hold a frame in each packet. In HEVC, a skipped frame may be needed."""
    context, container = stream.codec_context, stream.container.format.name
    return context.name == "h264" and context.has_b_frames and container.startswith(_TIMED_FORMATS)


class SparseDecoder:
    """A packet's frame number is the rank of its time, which is known after reading ahead."""

    def __init__(
        self, decoder: Decoder, stream: av.VideoStream, is_wanted: Callable[[int], bool]
    ) -> None:
        self._decoder, self._stream, self._is_wanted = decoder, stream, is_wanted
        self._ahead: deque[av.Packet[av.VideoStream] | None] = deque()
        self._times: list[int] = []
        """Sorted, of the frames that are yet to come."""
        self._unwanted: set[int] = set()
        self._next_index = 0
        self._has_display_times = False
        """A raw stream that was copied into a container has times in decoding order."""

    def decode(self, packet: "av.Packet[av.VideoStream] | None") -> Iterator[Decoded]:
        self._ahead.append(packet)
        if packet is not None and packet.pts is not None and not packet.is_discard:
            self._has_display_times |= bool(self._times) and packet.pts < self._times[-1]
            insort(self._times, packet.pts)
        damage = None
        while len(self._ahead) > (0 if packet is None else _MOST_REORDERED):
            try:
                yield from self._decode(self._ahead.popleft())
            except av.FFmpegError as error:
                damage = error
        if damage:
            raise damage

    def close(self) -> None:
        self._decoder.close()

    def _decode(self, packet: "av.Packet[av.VideoStream] | None") -> Iterator[Decoded]:
        context = self._stream.codec_context
        context.skip_frame = "DEFAULT"
        # A file may start with packets that give no frame, so ranks count only after the first.
        has_rank = self._has_display_times and self._next_index > 0
        if has_rank and packet is not None and packet.pts is not None:
            index = self._next_index + bisect_left(self._times, packet.pts)
            if not self._is_wanted(index):
                context.skip_frame = "NONREF"
                self._unwanted.add(packet.pts)
        for frame in self._decoder.decode(packet):
            pts = round((frame.time or 0) / (self._stream.time_base or 1))
            position = bisect_left(self._times, pts)
            skipped = len(self._unwanted.intersection(self._times[:position]))
            self._unwanted.difference_update(self._times[: position + 1])
            del self._times[: position + 1]
            self._next_index += skipped + 1
            yield replace(frame, skipped_before=skipped)
