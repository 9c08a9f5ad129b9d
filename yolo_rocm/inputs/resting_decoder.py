"""Stops decoding a camera while it is still, and catches up from its keyframe when it moves."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, cast

import av

from yolo_rocm.inputs.groups import MOST_GROUP_BYTES, WINDOW_SECONDS, Coding, Group
from yolo_rocm.inputs.pictures import Decoded, Decoder, Geometry
from yolo_rocm.inputs.probe import LEAST_SAVING, Prober, worth_probing
from yolo_rocm.inputs.stillness import Stillness

_DIGITS = 6
_MOST_PACKETS = 300
"""More would take too long to catch up with."""


class RestingDecoder:
    """It rests from a keyframe that ends a still group.

    At rest it gives frames up to a second late, so that a visit's start can still be looked at.
    Their picture is the keyframe's.
    """

    def __init__(self, decoder: Decoder, coding: Coding, stillness: Stillness) -> None:
        self._decoder, self._stillness, self._prober = decoder, stillness, Prober()
        self._group, self._is_still, self._probed = Group(coding), False, 0
        self._geometry: Geometry | None = None
        self._form: tuple[object, ...] = ()
        self._is_resting = False
        self._count = 0
        """Of the packets since the keyframe."""
        self._held: dict[float, float] = {}
        """When each frame that is yet to be given arrived, by its time."""
        self._given: set[float] = set()
        """The frames of this group that were given at rest, which a catch-up leaves out."""

    def decode(self, packet: "av.Packet[Any] | None") -> Iterator[Decoded]:
        if packet is None or not packet.size:
            yield from self._wake()
        elif packet.is_keyframe:
            yield from self._start_group(packet)
        elif self._is_still:
            yield from self._extend_group(packet)
        self._count += 1
        if packet is not None and self._is_resting:
            self._held[round(self._group.seconds(packet.pts or 0), _DIGITS)] = time.time()
        else:
            yield from self._decode(packet)

    def close(self) -> None:
        self._decoder.close()

    def _start_group(self, packet: "av.Packet[Any]") -> Iterator[Decoded]:
        was_still = self._is_still and self._is_blank(len(self._group.windows))
        group, geometry, is_same = Group(self._group.coding.at(packet)), self._geometry, False
        group.add(packet)
        windows = group.seconds(group.start - self._group.start) / WINDOW_SECONDS
        saves_work, self._count = self._count >= LEAST_SAVING * (1 + max(0, windows)), 0
        keyframe = self._prober.keyframe(group) if geometry and saves_work else None
        if keyframe and geometry:
            shape = replace(geometry, stored_size=keyframe.size)
            is_same = self._stillness.is_same(shape.upright(keyframe.sample), shape.upright_size)
            is_same, self._form = is_same and keyframe.form == self._form, keyframe.form
        if not (was_still and is_same):
            yield from self._wake()
        elif self._is_resting:
            yield from self._give_before(math.inf)
            self._given.clear()
        else:
            yield from self._decode(None)
            self._is_resting, self._held, self._given = True, {}, set()
        self._group, self._is_still, self._probed = group, keyframe is not None, 0

    def _extend_group(self, packet: "av.Packet[Any]") -> Iterator[Decoded]:
        group, probed = self._group, self._probed
        group.add(packet)
        is_short = len(group.packets) <= _MOST_PACKETS and group.nbytes <= MOST_GROUP_BYTES
        self._is_still = group.is_closed and is_short and self._is_blank(len(group.windows) - 1)
        if not self._is_still:
            yield from self._wake(but_last=True)
        elif self._is_resting and self._probed > probed:
            since = group.packets[group.windows[probed][0] :]
            yield from self._give_before(group.seconds(min(one.pts or 0 for one in since)))

    def _is_blank(self, windows: int) -> bool:
        """Probes the windows before that one."""
        group, geometry = self._group, self._geometry
        first, self._probed = self._probed, windows
        numbers = (one for window in range(first, windows) for one in worth_probing(group, window))
        for number in numbers:
            if (residual := self._prober.residual(group, number)) is None or not geometry:
                return False
            if not self._stillness.is_blank(geometry.upright(residual)):
                return False
        return True

    def _give_before(self, end: float) -> Iterator[Decoded]:
        group, geometry = self._group, cast("Geometry", self._geometry)
        picture = partial(group.picture, group.start)
        for seconds in sorted(one for one in self._held if one < round(end, _DIGITS)):
            self._given.add(seconds)
            yield Decoded(
                picture, geometry, seconds, is_still=True, arrival=self._held.pop(seconds)
            )

    def _wake(self, but_last: bool = False) -> Iterator[Decoded]:
        if self._is_resting:
            self._is_resting = False
            for packet in self._group.packets[: -1 if but_last else None]:
                with suppress(av.InvalidDataError):
                    yield from self._decode(packet)

    def _decode(self, packet: "av.Packet[Any] | None") -> Iterator[Decoded]:
        for frame in self._decoder.decode(packet):
            self._geometry, seconds = frame.geometry, round(frame.time or 0, _DIGITS)
            if seconds in self._given:
                self._given.remove(seconds)
            else:
                yield replace(frame, arrival=self._held.pop(seconds, None))
