"""Looks ahead in a file, on several threads, for the groups of frames that need no decoding."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import av

from yolo_rocm.inputs.groups import Coding, Group, Keyframe
from yolo_rocm.inputs.pictures import Geometry, pixel_aspect
from yolo_rocm.inputs.stillness import Stillness
from yolo_rocm.system.host import available_cores
from yolo_rocm.types import Image

_MOST_THREADS = 8
_MOST_GROUP_BYTES = 32_000_000
_MOST_BYTES_AHEAD = 64_000_000
_LEAST_SAVING = 2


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
        if group is None or packet.is_keyframe or group.nbytes > _MOST_GROUP_BYTES:
            yield from [group] if group else ()
            group = Group(coding)
        group.add(packet)
    yield from [group] if group else ()


def _sampled(groups: Iterable[Group]) -> Iterator[tuple[Group, _Samples | None]]:
    threads = min(available_cores(), _MOST_THREADS)
    ahead: deque[tuple[Group, Future[_Samples | None]]] = deque()
    with ThreadPoolExecutor(threads, "yolo-rocm") as pool:
        for group in groups:
            ahead.append((group, pool.submit(_samples, group)))
            while len(ahead) > 2 * threads or sum(g.nbytes for g, _ in ahead) > _MOST_BYTES_AHEAD:
                oldest, samples = ahead.popleft()
                yield oldest, samples.result()
        yield from ((group, samples.result()) for group, samples in ahead)


def _samples(group: Group) -> _Samples | None:
    """Each group has a decoder of its own, so that no answer depends on which thread took it."""
    windows, samples = list(filter(group.needs_probe, range(len(group.windows)))), None
    saves_work = len(group.packets) >= _LEAST_SAVING * (1 + len(windows))
    if group.is_closed and saves_work and (keyframe := group.keyframe()):
        samples = _Samples(keyframe, list(map(group.residual, windows)))
    group.end_probing()
    return samples
