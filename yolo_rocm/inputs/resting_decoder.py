"""Stops decoding a camera while it is still, and catches up from its keyframe when it moves."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import av

from yolo_rocm.inputs.groups import MOST_GROUP_BYTES, WINDOW_SECONDS, Coding, Group
from yolo_rocm.inputs.pictures import Decoded, Decoder, Geometry
from yolo_rocm.inputs.probe import LEAST_SAVING, Prober, worth_probing
from yolo_rocm.inputs.stillness import Stillness

_MOST_PACKETS = 300
"""More would take too long to catch up with."""
_DIGITS = 6


class RestingDecoder:
    """It rests from the first keyframe, and from each that ends a still group.

    At rest it gives frames up to a second late, so that a visit's start can still be looked at.
    Their picture is the keyframe's.
    """

    def __init__(self, decoder: Decoder, coding: Coding, stillness: Stillness) -> None:
        self._decoder, self._stillness, self._prober = decoder, stillness, Prober()
        self._group, self._is_still, self._probed = Group(coding), False, 0
        self._geometry: Geometry | None = None
        self._form: tuple[object, ...] = ()
        self.is_resting = False
        self._held: dict[float, float] = {}
        """When each frame that is yet to be given arrived, by its time."""
        self._given: set[float] = set()
        """The frames of this group that a catch-up leaves out."""

    def decode(self, packet: "av.Packet[Any] | None") -> Iterator[Decoded]:
        if packet is None or not packet.size:
            yield from self._wake(self._group.packets)
        else:
            yield from self.probe(packet)
        if packet is None or not self.is_resting:
            yield from self._decode(packet)

    def probe(self, packet: "av.Packet[Any]") -> Iterator[Decoded]:
        """Alone, it is for a packet that there is no time to decode: rest may come of it."""
        if packet.is_keyframe:
            yield from self._start_group(packet)
        elif self._is_still:
            yield from self._extend_group(packet)
        if self.is_resting and (seconds := self._seconds(packet)) not in self._given:
            self._held[seconds] = time.time()

    def close(self) -> None:
        self._decoder.close()

    def _start_group(self, packet: "av.Packet[Any]") -> Iterator[Decoded]:
        was_still = self._is_still and self._is_blank(len(self._group.windows))
        group, is_same = Group(self._group.coding.at(packet)), False
        group.add(packet)
        keyframe = self._prober.keyframe(group)
        if is_first := keyframe is not None and self._geometry is None:
            yield from (*self._decode(packet), *self._decode(None))
        if keyframe and self._geometry:
            shape = replace(self._geometry, stored_size=keyframe.size)
            is_same = self._stillness.is_same(shape.upright(keyframe.sample), shape.upright_size)
            is_same, self._form = is_same and keyframe.form == self._form, keyframe.form
        if is_first and self._geometry:
            self.is_resting, self._given = True, {round(group.seconds(group.start), _DIGITS)}
        elif was_still and is_same:
            yield from self._give_before(math.inf) if self.is_resting else self._decode(None)
            self.is_resting, self._held, self._given = True, {}, set()
        else:
            yield from self._wake(self._group.packets)
        self._group, self._is_still, self._probed = group, keyframe is not None, 0

    def _extend_group(self, packet: "av.Packet[Any]") -> Iterator[Decoded]:
        group, probed = self._group, self._probed
        group.add(packet)
        least = LEAST_SAVING * group.seconds((packet.pts or 0) - group.start) / WINDOW_SECONDS
        suits = least <= len(group.packets) <= _MOST_PACKETS and group.nbytes <= MOST_GROUP_BYTES
        self._is_still = suits and group.is_closed and self._is_blank(len(group.windows) - 1)
        if not self._is_still:
            yield from self._wake(group.packets[:-1])
        elif self.is_resting and self._probed > probed:
            since = group.packets[group.windows[probed][0] :]
            yield from self._give_before(min(map(self._seconds, since)))

    def _is_blank(self, end: int) -> bool:
        """Probes the windows before that one."""
        group, geometry = self._group, self._geometry
        first, self._probed = self._probed, end
        for number in (one for window in range(first, end) for one in worth_probing(group, window)):
            if (residual := self._prober.residual(group, number)) is None or not geometry:
                return False
            if not self._stillness.is_blank(geometry.upright(residual)):
                return False
        return True

    def _give_before(self, end: float) -> Iterator[Decoded]:
        picture, geometry = partial(self._group.picture, self._group.start), self._geometry
        assert geometry
        for seconds in sorted(one for one in self._held if one < end):
            self._given.add(seconds)
            yield Decoded(
                picture, geometry, seconds, is_still=True, arrival=self._held.pop(seconds)
            )

    def _wake(self, packets: "list[av.Packet[Any]]") -> Iterator[Decoded]:
        if self.is_resting:
            self.is_resting = False
            for packet in packets:
                with suppress(av.InvalidDataError):
                    yield from self._decode(packet)

    def _decode(self, packet: "av.Packet[Any] | None") -> Iterator[Decoded]:
        for frame in self._decoder.decode(packet):
            self._geometry, seconds = frame.geometry, round(frame.time or 0, _DIGITS)
            if seconds in self._given:
                self._given.remove(seconds)
            else:
                yield replace(frame, arrival=self._held.pop(seconds, None))

    def _seconds(self, packet: "av.Packet[Any]") -> float:
        return round(self._group.seconds(packet.pts or 0), _DIGITS)
