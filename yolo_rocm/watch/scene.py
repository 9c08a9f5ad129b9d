"""One camera's objects: their events, their best snapshots, and what an outage does to them.

An outage or a restart ends no object, as nothing was seen during it. When frames are back, an
object that is still in its place carries on. The others are closed, marked as interrupted.

What comes back to a place may be someone else. So each unbroken sighting has its own snapshot.
"""

import logging
import math
import secrets
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import numpy as np

from yolo_rocm.errors import YoloRocmError
from yolo_rocm.outputs.records import event_record, iso_time
from yolo_rocm.stages.chain import Chain
from yolo_rocm.stages.count import Count, Footage
from yolo_rocm.stages.ignore import Ignore
from yolo_rocm.stages.then import ThenStage
from yolo_rocm.stages.track import Track
from yolo_rocm.stages.view import view_of
from yolo_rocm.types import Attributes, Detections, Frame, Result, Size
from yolo_rocm.vision.analytics import Event
from yolo_rocm.vision.boxes import iou
from yolo_rocm.watch.jpegs import snapshot_jpeg
from yolo_rocm.watch.status import Record

log = logging.getLogger(__name__)

_SETTLING_SECONDS = 1.0
"""Objects take a moment to be confirmed, and until then the scene would seem empty."""
_RETURN_SECONDS = 10.0
"""How long objects are looked for after an outage."""
_LONGEST_ABSENCE_SECONDS = 3600
_SAME_PLACE_IOU = 0.6
_SNAPSHOT_SECONDS = 2.0
_UNNAMED_SNAPSHOT_SECONDS = 60.0
"""For one that no event names yet, as each flicker of a parked car begins a sighting."""
_SIGHTING_GAP_SECONDS = 1.0
_BETTER_SNAPSHOT_RATIO = 1.05


@dataclass
class LastSeen:
    frame: int
    time: float
    wall_time: float
    score: float
    box: list[float]
    size: Size
    snapshot: str = ""


@dataclass(eq=False)
class _Object:
    track_id: int
    label: str
    first_snapshot: str
    """Its `appear` names this, so it identifies the object after a restart."""
    snapshot: str
    last: LastSeen
    is_named: bool = True
    """Whether an event may have named `snapshot`."""
    entries: dict[str, Record] = field(default_factory=dict)
    """The `enter` of each zone that it is in."""
    unconfirmed_zones: set[str] = field(default_factory=set)
    """The zones that it was in before an outage, and has not been seen in since."""
    is_carried_over: bool = False
    attributes: Attributes | None = None
    missing_seconds: float = 0
    quality: float = 0
    unsaved: tuple[Frame, Detections] | None = None
    saved_at: float = -math.inf


class Scene:
    """Not thread-safe."""

    def __init__(
        self,
        name: str,
        thresholds: Mapping[int, float],
        longest_gap: float,
        save_snapshot: Callable[[str, bytes], object],
        chain: Chain | None = None,
    ) -> None:
        self._chain = chain
        self.failure: str | None = None
        """Why a second model failed on the latest frame, which then does not count."""
        self._name, self._classes = name, list(thresholds)
        self._thresholds = np.zeros(max(thresholds, default=0) + 1, np.float32)
        self._thresholds[self._classes] = list(thresholds.values())
        self._longest_gap, self._save_snapshot = longest_gap, save_snapshot
        self._objects: dict[int, _Object] = {}
        """By the tracker's id, which starts over after an outage."""
        self._missing: list[_Object] = []
        self._last_id = 0
        self._start_tracking()
        self._resumed, self._known_at = 0.0, time.time()
        self.latest: tuple[Frame, Detections] | None = None

    def restore(self, records: Iterable[Record], last_seen: Mapping[str, LastSeen]) -> None:
        """Takes the `appear` and `enter` events that an earlier run left open."""
        objects: dict[int, _Object] = {}
        for record in records:
            number, snapshot = record["track_id"], record.get("snapshot", "")
            place = record["frame"], record["time"], _wall_time(record)
            logged = LastSeen(*place, record.get("score", 0), record.get("box", [0] * 4), (0, 0))
            last = last_seen.get(snapshot, logged)
            new = _Object(number, record["label"], snapshot, last.snapshot or snapshot, last)
            one = objects.setdefault(number, new)
            if logged.wall_time > one.last.wall_time:
                one.last, one.snapshot = replace(logged, size=one.last.size), snapshot
            one.attributes = record.get("attributes", one.attributes)
            if record["type"] == "enter":
                one.entries[record["zone"]] = record
        self._missing, self._last_id = list(objects.values()), max(objects, default=0)

    def last_seen(self) -> dict[str, LastSeen]:
        """Where each open object was last seen, for `restore`."""
        objects = *self._objects.values(), *self._missing
        return {one.first_snapshot: replace(one.last, snapshot=one.snapshot) for one in objects}

    def occupancy(self) -> dict[str, dict[str, int]] | None:
        """None while it is too early to tell."""
        if not self.latest or _seconds(self.latest[0]) - self._resumed < _SETTLING_SECONDS:
            return None
        zones = [region.name for region in self._analytics.regions if region.kind == "zone"]
        return {zone: dict(self._analytics.occupancy(zone or None)) for zone in ("", *zones)}

    def update(self, result: Result) -> list[Record]:
        frame = result.frame
        seconds = _seconds(frame)
        self._known_at = frame.wall_time or 0
        records = [] if self._continues(frame) else self.interrupt()
        if self.latest is None:
            self._resumed = seconds
        elif (regions := view_of(result).regions) != self._analytics.regions:
            for event in self._analytics.set_regions(regions):
                records += self._records(event, self.latest[0])
        elapsed = seconds - _seconds(self.latest[0]) if self.latest else 0
        try:
            (found, events), self.failure = self._follow(result), None
        except YoloRocmError as error:
            self.failure = str(error)
            return records
        self.latest = frame, found
        self._see(frame, found, events)
        for one in self._objects.values():
            pause = _SNAPSHOT_SECONDS if one.is_named else _UNNAMED_SNAPSHOT_SECONDS
            if abs(seconds - one.saved_at) >= pause:
                self._save(one, seconds)
        # An object's `appear` goes first, even if its path was extended to an earlier time.
        for event in sorted(events, key=lambda event: event.type != "appear"):
            records += self._records(event, frame)
        records += self.close_missing(elapsed)
        return records

    def interrupt(self) -> list[Record]:
        """Frames have stopped. Returns the crossings that were waiting to be confirmed."""
        if self.latest is None:
            return []
        self._count.close()
        crossings = [event for event in self._events if event.type == "cross"]
        records = [one for event in crossings for one in self._records(event, self.latest[0])]
        for one in self._objects.values():
            self._save(one, -math.inf)
            one.missing_seconds = 0
        self._missing += self._objects.values()
        self._objects, self.latest = {}, None
        self._start_tracking()
        return records

    def close_missing(self, seconds: float = math.inf) -> list[Record]:
        """After `seconds` more of looking, closes what has not been seen since an outage."""
        records = []
        for one in (
            *self._missing,
            *(one for one in self._objects.values() if one.unconfirmed_zones),
        ):
            one.missing_seconds += seconds
            if one.missing_seconds < _RETURN_SECONDS:
                continue
            if one in self._missing:
                self._missing.remove(one)
                records += self._exits(one, one.entries)
                records.append(self._interrupted(one, "leave", one.label))
            else:
                records += self._exits(one, one.unconfirmed_zones)
        return records

    def _see(self, frame: Frame, found: Detections, events: list[Event]) -> None:
        seconds, size = _seconds(frame), (frame.height, frame.width)
        assert found.track_ids is not None
        appearing = {event.track_id: event for event in events if event.type == "appear"}
        for row, number in enumerate(found.track_ids.tolist()):
            box = found.boxes[row].astype(float).round(2).tolist()
            score = round(float(found.scores[row]), 5)
            seen = LastSeen(frame.index, seconds, frame.wall_time or 0, score, box, size)
            if number in appearing:
                self._objects[number] = self._identify(appearing[number], seen)
            if one := self._objects.get(number):
                if seconds - one.last.time > _SIGHTING_GAP_SECONDS:
                    self._begin_sighting(one, seen)
                one.last = seen
                if (quality := _quality(seen)) > one.quality * _BETTER_SNAPSHOT_RATIO:
                    one.quality, one.unsaved = quality, (frame, found[row])

    def _continues(self, frame: Frame) -> bool:
        last = self.latest[0] if self.latest else frame
        is_next = 0 <= _seconds(frame) - _seconds(last) <= self._longest_gap
        return is_next and (frame.height, frame.width) == (last.height, last.width)

    def _start_tracking(self) -> None:
        self._count = Count(self._take_events)
        then = [ThenStage(self._chain, is_tracked=True)] if self._chain else []
        self.stages = [Ignore(), Track(self._thresholds), *then, self._count]

    def _follow(self, result: Result) -> tuple[Detections, list[Event]]:
        found = result.detections
        result = result.but(detections=found[np.isin(found.class_ids, self._classes)])
        for stage in self.stages:
            result = stage.apply(result)
        return result.detections, self._events

    def _take_events(self, footage: Footage, events: list[Event]) -> None:
        self._analytics, self._events = footage.analytics, events

    def _identify(self, event: Event, seen: LastSeen) -> _Object:
        def overlap(one: _Object) -> float:
            is_recent = seen.wall_time - one.last.wall_time <= _LONGEST_ABSENCE_SECONDS
            return _iou(one.last, seen) * (is_recent and one.label == event.label)

        if (one := max(self._missing, key=overlap, default=None)) and (
            overlap(one) >= _SAME_PLACE_IOU
        ):
            self._missing.remove(one)
            one.is_carried_over, one.unconfirmed_zones = True, set(one.entries)
            one.is_named = True  # Keeps the picture from before the outage in any case.
            self._begin_sighting(one, seen)
            return one
        self._last_id += 1
        snapshot = self._snapshot_name(self._last_id, seen)
        return _Object(self._last_id, event.label, snapshot, snapshot, seen)

    def _begin_sighting(self, one: _Object, seen: LastSeen) -> None:
        if one.is_named:
            self._save(one, -math.inf)
            one.snapshot, one.is_named = self._snapshot_name(one.track_id, seen), False
            one.saved_at = -math.inf
        one.quality = 0

    def _snapshot_name(self, track_id: int, seen: LastSeen) -> str:
        # The random part keeps names distinct when the clock and the ids both start over.
        moment, unique = datetime.fromtimestamp(seen.wall_time), secrets.token_hex(3)
        return f"{self._name}/{moment:%Y-%m-%d/%H%M%S}-{track_id}-{unique}.jpg"

    def _records(self, event: Event, frame: Frame) -> list[Record]:
        one, zone = self._objects[event.track_id], event.zone or ""
        one.attributes = event.attributes
        if event.type == "appear" and one.is_carried_over:
            return []
        if event.type == "enter" and zone in one.unconfirmed_zones:
            one.unconfirmed_zones.remove(zone)
            return []
        record = self._record(one, event, (frame.wall_time or 0) - _seconds(frame))
        if event.type == "enter":
            one.entries[zone] = record
        elif event.type == "exit":
            entry = one.entries.pop(zone)
            if one.is_carried_over:
                record |= {"label": entry["label"], "dwell": _dwell(entry, _wall_time(record))}
        elif event.type == "leave":
            self._save(self._objects.pop(event.track_id), 0)
            return [*self._exits(one, one.entries), record]
        one.label = event.label
        return [record]

    def _record(self, one: _Object, event: Event, wall_start: float) -> Record:
        if not one.is_named:
            self._save(one, one.last.time)
            one.is_named = True
        record = event_record(self._name, replace(event, track_id=one.track_id), wall_start)
        record |= {"score": one.last.score, "box": one.last.box, "snapshot": one.snapshot}
        return record | {"known_at": iso_time(self._known_at)}

    def _exits(self, one: _Object, zones: Iterable[str]) -> list[Record]:
        records = []
        for zone in sorted(zones):
            entry = one.entries.pop(zone)
            dwell = _dwell(entry, one.last.wall_time)
            records.append(self._interrupted(one, "exit", entry["label"], zone=zone, dwell=dwell))
        one.unconfirmed_zones = set()
        return records

    def _interrupted(self, one: _Object, kind: Any, label: str, **details: Any) -> Record:
        last = one.last
        place = last.frame, last.time
        event = Event(kind, *place, one.track_id, label, attributes=one.attributes, **details)
        return self._record(one, event, last.wall_time - last.time) | {"interrupted": True}

    def _save(self, one: _Object, seconds: float) -> None:
        if one.unsaved:
            frame, found = one.unsaved
            one.unsaved, one.saved_at = None, seconds
            try:
                self._save_snapshot(one.snapshot, snapshot_jpeg(frame, found))
            except YoloRocmError as error:  # `image` decodes a GPU's frame again, which can fail.
                log.warning('There is no snapshot "%s". %s', one.snapshot, error)


def _seconds(frame: Frame) -> float:
    return frame.time or 0.0


def _wall_time(record: Record) -> float:
    return datetime.fromisoformat(record["wall_time"]).timestamp()


def _dwell(entry: Record, wall_time: float) -> float:
    return round(max(wall_time - _wall_time(entry), 0.0), 3)


def _quality(seen: LastSeen) -> float:
    """The score, halved for an object that the picture's edge cuts off."""
    (left, top, right, bottom), (height, width) = seen.box, seen.size
    is_whole = min(left, top, width - right, height - bottom) > 2
    return seen.score if is_whole else seen.score / 2


def _iou(before: LastSeen, now: LastSeen) -> float:
    """`before.size` is (0, 0) if it came from the log, whose events hold no picture size."""
    scale = np.divide(now.size, before.size)[::-1] if all(before.size) else 1
    return float(iou((np.reshape(before.box, (2, 2)) * scale).ravel(), np.array(now.box)))
