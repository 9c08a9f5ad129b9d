"""Looks ahead in a file, on several threads, for the groups of frames that need no decoding."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, cycle
from typing import Any, NamedTuple

import av

from yolo_rocm.inputs.groups import MOST_GROUP_BYTES, Coding, Group
from yolo_rocm.inputs.pictures import Geometry, pixel_aspect
from yolo_rocm.inputs.probe import LEAST_SAVING, Keyframe, Prober, worth_probing
from yolo_rocm.inputs.stillness import Stillness
from yolo_rocm.system.host import available_cores
from yolo_rocm.types import Image

_MOST_THREADS = 6
_MOST_BYTES_AHEAD = 64_000_000


class StillGroup(NamedTuple):
    group: Group
    geometry: Geometry


class _Samples(NamedTuple):
    keyframe: Keyframe
    residuals: list[Image | None]


def scouted(
    packets: "Iterator[av.Packet[Any]]",
    stream: av.VideoStream,
    coding: Coding,
    stillness: Stillness,
) -> "Iterator[av.Packet[Any] | StillGroup]":
    """A group is still if its residuals are blank and the next keyframe is the same.

    So the last is always decoded.
    """
    if (first := next(packets, None)) is None:
        return
    turns, held, form = _quarter_turns(stream, first), None, None
    for group, samples in _sampled(_groups(chain([first], packets), coding)):
        still, is_same = None, False
        if samples:
            keyframe, residuals = samples
            geometry = Geometry(keyframe.size, pixel_aspect(stream), turns)
            is_same = stillness.is_same(geometry.upright(keyframe.sample), geometry.upright_size)
            is_blank = all(
                one is not None and stillness.is_blank(geometry.upright(one)) for one in residuals
            )
            if is_blank and form in (None, keyframe.form):
                still = StillGroup(group, geometry)
            form = keyframe.form
        if held:
            yield from [held] if is_same else held.group.packets
        if not (held := still):
            yield from group.packets
    if held:
        yield from held.group.packets


def _quarter_turns(stream: av.VideoStream, first: "av.Packet[Any]") -> int:
    """PyAV tells a container's rotation only on the frames of the stream's own decoder."""
    frames = []
    with suppress(av.FFmpegError):
        frames = [*stream.decode(first), *stream.decode(None)]
    stream.codec_context.flush_buffers()
    return Geometry.of(frames[0], 1).quarter_turns if frames else 0


def _groups(packets: "Iterable[av.Packet[Any]]", coding: Coding) -> Iterator[Group]:
    group = None
    for packet in packets:
        coding = coding.at(packet)
        if group is None or packet.is_keyframe or group.nbytes > MOST_GROUP_BYTES:
            yield from [group] if group else ()
            group = Group(coding)
        group.add(packet)
    yield from [group] if group else ()


def _sampled(groups: Iterable[Group]) -> Iterator[tuple[Group, _Samples | None]]:
    threads = min(2 * available_cores(), _MOST_THREADS)  # They often wait for the GIL.
    ahead: deque[tuple[Group, Future[_Samples | None]]] = deque()
    # They take turns, so that what one has seen before never depends on the threads' timing.
    probers = [Prober() for _ in range(2 * threads)]
    with ThreadPoolExecutor(threads, "yolo-rocm") as pool:
        for group, prober in zip(groups, cycle(probers)):
            ahead.append((group, pool.submit(_samples, group, prober)))
            while len(ahead) == len(probers) or sum(g.nbytes for g, _ in ahead) > _MOST_BYTES_AHEAD:
                oldest, samples = ahead.popleft()
                yield oldest, samples.result()
        yield from ((group, samples.result()) for group, samples in ahead)


def _samples(group: Group, prober: Prober) -> _Samples | None:
    numbers = [one for window in range(len(group.windows)) for one in worth_probing(group, window)]
    saves_work = len(group.packets) >= LEAST_SAVING * (1 + len(numbers))
    keyframe = prober.keyframe(group) if saves_work else None
    return keyframe and _Samples(keyframe, [prober.residual(group, one) for one in numbers])
