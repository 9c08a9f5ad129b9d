"""Gathers all that each tracked object did, and finds its visits."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from yolo_rocm.stages.count import Footage, Moment
from yolo_rocm.types import Array, Result
from yolo_rocm.vision.analytics import Event
from yolo_rocm.vision.track import STILL_DISTANCE, Tracked

Span = tuple[float, float]
"""From and to, in the times of the footage."""

_PARKED_SECONDS = 60.0
_SETTLING_SECONDS = 10.0


@dataclass
class TrackedObject:
    events: list[Event] = field(default_factory=list)
    """In order of time, from `appear` to `leave`."""
    first: Moment | None = None
    score: float = 0
    crop: Path | None = None
    """Of its best detection that has one."""
    _crop_score: float = 0
    _rests: list[Span] = field(default_factory=list)
    """When it was parked."""
    _rest: tuple[float, Array] | None = None
    """Since when it has been where."""

    @property
    def label(self) -> str:
        return self.events[-1].label

    def visits(self, in_regions: bool, least_absence: float) -> list[Span]:
        """When it was in view, or else in a zone or on a line. Being parked ends a visit."""
        events, spans = self.events, []
        if not in_regions:
            spans = [(events[0].time, events[-1].time)]
        spans += [(e.time - (e.dwell or 0), e.time) for e in events if e.type in ("exit", "cross")]
        merged: list[Span] = []
        for start, end in sorted(spans):
            if merged and start - merged[-1][1] < least_absence:
                start, end = merged[-1][0], max(end, merged.pop()[1])
            merged.append((start, end))
        return [part for span in merged for part in self._while_moving(*span)]

    def _while_moving(self, start: float, end: float) -> Iterator[Span]:
        for since, until in self._rests:
            settled = max(since, start) + _SETTLING_SECONDS
            if settled < min(until, end):
                yield start, settled
                if until >= end:
                    return
                start = until
        yield start, end

    def _move_to(self, box: Array, time: float) -> None:
        since, rest = self._rest or (time, box)
        shift = np.abs(box[:2] + box[2:] - rest[:2] - rest[2:]) / 2
        if (shift > STILL_DISTANCE * (rest[2:] - rest[:2])).any():
            since, rest = time, box
        if time - since >= _PARKED_SECONDS:
            if self._rests and self._rests[-1][0] == since:
                self._rests.pop()
            self._rests.append((since, time))
        self._rest = since, rest


class Objects:
    """`Count` reports to `add`."""

    def __init__(self, crop_path: Callable[[Result, int], Path | None]) -> None:
        self._crop_path = crop_path
        self._open: defaultdict[Footage, defaultdict[int, TrackedObject]] = defaultdict(
            lambda: defaultdict(TrackedObject)
        )

    def add(self, footage: Footage, events: list[Event]) -> list[TrackedObject]:
        """Returns those that have left."""
        objects, left = self._open[footage], []
        for event in events:
            (one := objects[event.track_id]).events.append(event)
            if event.type == "appear":
                one.first = footage.at(event.time)
            elif event.type == "leave":
                one.events.sort(key=lambda event: event.time)
                left.append(objects.pop(event.track_id))
        if footage.is_over:
            del self._open[footage]
        else:
            self._see(footage, objects)
        return left

    def _see(self, footage: Footage, objects: defaultdict[int, TrackedObject]) -> None:
        found = footage.latest.detections
        assert isinstance(found, Tracked)
        assert found.track_ids is not None
        for track_id in objects.keys() - found.open_tracks:
            if not objects[track_id].events:  # It was a flicker.
                del objects[track_id]
        boxes = found.sway.inverse().boxes(found.boxes)
        for row, track_id in enumerate(found.track_ids.tolist()):
            if track_id < 0:  # A second detector found it.
                continue
            one, score = objects[track_id], float(found.scores[row])
            one._move_to(boxes[row], footage.time)
            one.score = max(one.score, score)
            if score > one._crop_score and (path := self._crop_path(footage.latest, row)):
                one.crop, one._crop_score = path, score
