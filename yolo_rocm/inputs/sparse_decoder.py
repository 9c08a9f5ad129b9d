"""Leaves out the H.264 frames that nobody wants and no other frame refers to."""

import math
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
        self._ahead: deque[tuple[av.Packet[av.VideoStream] | None, bool]] = deque()
        """With whether each is shown before a packet that precedes it. Only those are skipped,
        because a raw stream that was copied into a container has times in decoding order."""
        self._times: list[int] = []
        """Sorted, of the frames that are yet to come."""
        self._unwanted: set[int] = set()
        self._next_index, self._shown_time = 0, -math.inf
        self._has_ranks = True
        """False once a time has repeated or gone back, as where recordings were joined."""

    def decode(self, packet: "av.Packet[av.VideoStream] | None") -> Iterator[Decoded]:
        self._ahead.append((packet, packet is not None and self._note_time(packet)))
        damage = None
        while len(self._ahead) > (0 if packet is None else _MOST_REORDERED):
            try:
                yield from self._decode(*self._ahead.popleft())
            except av.FFmpegError as error:
                damage = error
        if damage:
            raise damage

    def close(self) -> None:
        self._decoder.close()

    def _note_time(self, packet: "av.Packet[av.VideoStream]") -> bool:
        """Returns whether it is shown before a packet that precedes it."""
        if packet.is_discard or not self._has_ranks:
            return False
        pts, latest = packet.pts, self._times[-1] if self._times else self._shown_time
        too_early = latest if packet.is_keyframe else self._shown_time
        if pts is None or pts <= too_early or pts in self._times:
            self._has_ranks = False
            return False
        insort(self._times, pts)
        return pts < latest

    def _decode(
        self, packet: "av.Packet[av.VideoStream] | None", is_reordered: bool
    ) -> Iterator[Decoded]:
        context = self._stream.codec_context
        context.skip_frame = "DEFAULT"
        # A file may start with packets that give no frame, so ranks count only after the first.
        has_rank = is_reordered and self._has_ranks and self._next_index > 0
        if has_rank and packet is not None and packet.pts is not None:
            index = self._next_index + bisect_left(self._times, packet.pts)
            if not self._is_wanted(index):
                context.skip_frame = "NONREF"
                self._unwanted.add(packet.pts)
        for frame in self._decoder.decode(packet):
            pts = round((frame.time or 0) / (self._stream.time_base or 1))
            self._has_ranks &= pts > self._shown_time
            position = bisect_left(self._times, pts)
            skipped = len(self._unwanted.intersection(self._times[:position]))
            self._unwanted.difference_update(self._times[: position + 1])
            del self._times[: position + 1]
            self._next_index, self._shown_time = self._next_index + skipped + 1, pts
            yield replace(frame, skipped_before=skipped)
