"""Turns tracks into events: objects appear and leave, enter and exit zones, and cross lines.

Boxes jitter, so an object changes sides only when it has stayed on the new side for a moment and
is clear of the border. The event carries the time at which it first got there.
"""

import logging
import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from yolo_rocm.errors import SettingError
from yolo_rocm.settings.regions import (
    Coordinates,
    Region,
    anchors,
    cross,
    offsets_from_area,
    parse_regions,
)
from yolo_rocm.types import Array, Attributes, Detections, Size, keeping
from yolo_rocm.vision.camera_motion import STILL, Similarity
from yolo_rocm.vision.track import (
    BLINK_SECONDS,
    LOST_SECONDS,
    STILL_DISTANCE,
    STILL_SECONDS,
    Tracked,
    Tracker,
)

log = logging.getLogger(__name__)

CONFIRM_SECONDS = 0.3
"""An object counts once it has been seen for this long without a break."""
_HOLD_SECONDS = 0.2
_LINGER_SECONDS = 1.0
"""After this long on the other side, an object need not be clear of the border."""
_BAND = np.array([0.3, 0.12])
"""How far from a border is clear of it, in box widths and heights."""
_RESTING_SECONDS = 10.0
_GONE_SECONDS = 0.5
"""How long an object is awaited that was last seen on its way out of the picture."""
_HEADING_SECONDS = 1.0
_EDGE = 0.01
_MAX_EXTENSION = 0.1
"""In picture sizes: how near the edge a box is cut off, and how far its path is then extended."""
_ROUNDING = 1e-6

EventType = Literal["appear", "leave", "enter", "exit", "cross"]


@dataclass(frozen=True)
class Event:
    """What one object did. `frame` and `time` say when it happened, not when it was confirmed.

    A field that does not apply is None.

    Attributes:
        type: "appear", "leave", "enter", "exit" or "cross".
        frame: The frame's number.
        time: The frame's seconds.
        track_id: The object's id.
        label: The object's class.
        line: The name of the line that it crossed.
        direction: "in" or "out", for a crossing.
        zone: The name of the zone that it entered or exited.
        dwell: Its seconds in the zone, for an exit.
        attributes: What second models have said so far of the object, and of what lies in it.
    """

    type: EventType
    frame: int
    time: float
    track_id: int
    label: str
    line: str | None = None
    direction: Literal["in", "out"] | None = None
    zone: str | None = None
    dwell: float | None = None
    attributes: Attributes | None = field(default=None, hash=False)

    def to_dict(self) -> dict[str, Any]:
        """Returns a dict of the fields that apply, ready for JSON."""
        fields = {name: value for name, value in vars(self).items() if value is not None}
        return {name: round(v, 6) if isinstance(v, float) else v for name, v in fields.items()}


class _Position(NamedTuple):
    frame: int
    time: float
    box: Array
    point: Array


@dataclass
class _Side:
    """Where one object is, relative to one line or zone."""

    is_in: bool
    is_armed: bool
    """Whether it has been clear of the border on this side. One that hovers has not."""
    change: _Position | None = None
    """Where it came to the other side, until that change is confirmed."""
    is_within_ends: bool = True
    is_clear: bool = False
    entry: Event | None = None


@dataclass
class _Object:
    track_id: int
    path: deque[_Position] = field(default_factory=deque)
    """Every position until the object is confirmed, and then those of the last second."""
    votes: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    is_confirmed: bool = False
    sides: list[_Side] = field(default_factory=list)
    point: Array | None = None
    rest: _Position | None = None
    """Where and when it last moved."""
    attributes: Attributes | None = None

    @property
    def is_parked(self) -> bool:
        return self.rest is not None and self.path[-1].time - self.rest.time >= STILL_SECONDS

    def vote(self, label: str, score: float, attributes: Attributes) -> None:
        self.votes[label] += score
        self.attributes = ((self.attributes or {}) | attributes) or None

    def move_to(self, at: _Position) -> None:
        self.path.append(at)
        rest = self.rest or at
        reach = STILL_DISTANCE * (rest.box[2:] - rest.box[:2])
        self.rest = rest if (np.abs(at.point - rest.point) <= reach).all() else at

    @property
    def label(self) -> str:
        return max(self.votes, key=self.votes.__getitem__)

    def event(self, kind: EventType, at: _Position, **details: Any) -> Event:
        details["attributes"] = self.attributes
        return Event(kind, at.frame, at.time, self.track_id, self.label, **details)


class Analytics:
    """Zones, lines and events for one video or camera.

    >>> analytics = Analytics(lines={"gate": (0.5, 0, 0.5, 1)})
    >>> events = analytics.update(detector(image), image.shape, seconds)

    Attributes:
        counts: A Counter whose keys are (line or zone, label, way). The way is "in", "out",
            "enter" or "exit".
    """

    def __init__(
        self,
        *,
        lines: Mapping[str, Coordinates] | None = None,
        zones: Mapping[str, Coordinates] | None = None,
        ignore: Iterable[Coordinates] | None = None,
    ) -> None:
        """Coordinates are numbers or (x, y) pairs, all in pixels or all in fractions from 0 to 1.

        Args:
            lines: The two ends of each line, by its name.
            zones: The corners of each zone, by its name. Two opposite corners make a rectangle.
            ignore: The corners of each area in which objects are ignored.
        """
        self.regions = parse_regions(lines, zones, ignore)
        self.counts: Counter[tuple[str, str, str]] = Counter()
        self._objects: dict[int, _Object] = {}
        self._tracker = Tracker()
        self._size: Size = (0, 0)
        self._borders: list[tuple[Region, Array]] = []
        self._frame, self._time = -1, -math.inf
        self._frame_seconds = 0.0

    def update(
        self, found: Detections, shape: tuple[int, ...], time: float, frame: int | None = None
    ) -> list[Event]:
        """Takes each frame's detections in turn.

        Args:
            found: The detections in the next frame. They are tracked if they have no `track_ids`.
            shape: The shape of its image, which starts with the height and the width.
            time: Its seconds, which must not go back.
            frame: Its number, for the events. The default counts the updates from 0.

        Returns:
            The events that this frame confirms, in order of time.
        """
        if time is None or not self._time <= time < math.inf:
            raise SettingError(
                f"A frame's time is {time}.", "Give seconds that grow from frame to frame."
            )
        events = self._set_size((shape[0], shape[1]))
        previous, self._frame_seconds = self._time, min(time - self._time, _GONE_SECONDS)
        self._frame, self._time = self._frame + 1 if frame is None else frame, float(time)
        sway = found.sway if isinstance(found, Tracked) else STILL
        found = found if found.parents is None else keeping(found, found.parents < 0)
        found = without_ignored(found, self.regions, self._size, sway)
        if found.track_ids is None:
            found = self._tracker.update(found, time)
        elif (found.track_ids < 0).any():  # Other trackers give -1 to all their unconfirmed tracks.
            found = found[found.track_ids >= 0]
        assert found.track_ids is not None
        track_ids, boxes = found.track_ids.tolist(), sway.inverse().boxes(found.boxes)
        points = _at_rest(found.boxes, self._size, sway)
        open_tracks = found.open_tracks if isinstance(found, Tracked) else None
        events += self._end_lost(open_tracks, set(track_ids))
        steps = []
        for row, (track_id, label) in enumerate(zip(track_ids, found.labels.tolist(), strict=True)):
            one = self._objects.setdefault(track_id, _Object(track_id))
            one.vote(
                label,
                float(found.scores[row]),
                {} if found.attributes is None else found.attributes[row],
            )
            if one.path and not one.is_confirmed and previous - one.path[-1].time > BLINK_SECONDS:
                one.path.clear()
            one.move_to(_Position(self._frame, self._time, boxes[row], points[row]))
            if one.is_confirmed:
                steps.append((one, one.path[-1]))
                while one.path[1].time < time - _HEADING_SECONDS:
                    one.path.popleft()
            elif time - one.path[0].time >= CONFIRM_SECONDS - _ROUNDING:
                events.append(one.event("appear", one.path[0]))
                steps += self._confirm(one)
        return sorted(events + self._follow(steps), key=lambda event: event.time)

    def close(self) -> list[Event]:
        """Ends every object, as at the end of a file.

        Returns:
            Their last events, in order of time.
        """
        events = []
        for one in self._objects.values():
            is_missed = self._time - one.path[-1].time > BLINK_SECONDS
            events += self._end(one, is_missed and not one.is_parked)
        self._objects.clear()
        self._tracker.forget()
        return sorted(events, key=lambda event: event.time)

    def occupancy(self, zone: str | None = None) -> Counter[str]:
        """Counts the objects that are present now.

        Args:
            zone: The name of a zone. The default is the whole picture.

        Returns:
            A Counter by label.
        """
        present = [one for one in self._objects.values() if one.is_confirmed]
        if zone is None:
            return Counter(one.label for one in present)
        if not any(region.kind == "zone" and region.name == zone for region in self.regions):
            raise SettingError(f'There is no zone "{zone}".', "Use a name from `zones`.")
        entries = (side.entry for one in present for side in one.sides)
        return Counter(entry.label for entry in entries if entry and entry.zone == zone)

    # The members below, and `regions`, are for this package's own use.

    @classmethod
    def of(cls, regions: tuple[Region, ...]) -> "Analytics":
        analytics = cls()
        analytics.regions = regions
        return analytics

    def set_regions(self, regions: tuple[Region, ...]) -> list[Event]:
        """Objects carry on. They exit a zone that has gone from under them, and end if ignored."""
        events = []
        for one in list(self._objects.values()):
            point = one.path[-1].point[None]
            ignored = (area.in_pixels(self._size) for area in regions if not area.is_counted)
            if any(offsets_from_area(corners, point)[0][0] for corners in ignored):
                events += self._end(self._objects.pop(one.track_id), False)
        earlier = [region for region, _ in self._borders]
        self._lay_out(regions)
        for one in self._objects.values():
            if one.is_confirmed:
                events += self._renew_sides(one, dict(zip(earlier, one.sides, strict=True)))
        return events

    def close_glimpse(self) -> list[Event]:
        """`close`, for a photo or a few frames: too short a time for any object to be confirmed."""
        events = []
        for one in [one for one in self._objects.values() if not one.is_confirmed]:
            events += [one.event("appear", one.path[0]), *self._follow(self._confirm(one))]
            for (region, _), side in zip(self._borders, one.sides, strict=True):
                if side.change and region.kind == "zone" and not side.is_in:
                    events += self._change_sides(one, region, side, side.change)
        return sorted(events + self.close(), key=lambda event: event.time)

    @property
    def settled_time(self) -> float:
        """No later event will be dated before this."""
        times = [self._time]
        for one in self._objects.values():
            times.append(one.path[-1 if one.is_confirmed else 0].time)
            times += [side.change.time for side in one.sides if side.change]
        return min(times)

    def _confirm(self, one: _Object) -> list[tuple[_Object, _Position]]:
        """Returns the steps that it has made so far."""
        one.is_confirmed = True
        return [(one, at) for at in (*self._to_edge(one.path[0], one.path[-1]), *one.path)]

    def _set_size(self, size: Size) -> list[Event]:
        """Positions in a picture of another size cannot be compared, so their objects end."""
        if size == self._size:
            return []
        events, self._size = self.close(), size
        self._lay_out(self.regions)
        for region in self.regions:
            if region.is_outside(size):
                log.warning(
                    "The %s lies outside the %dx%d picture. Fractions suit every size.",
                    region.description,
                    *size[::-1],
                )
        return events

    def _lay_out(self, regions: tuple[Region, ...]) -> None:
        self.regions = tuple(region.tied_to(self._size) for region in regions)
        counted = [region for region in self.regions if region.is_counted]
        self._borders = [(region, region.in_pixels(self._size)) for region in counted]

    def _renew_sides(self, one: _Object, earlier: dict[Region, _Side]) -> list[Event]:
        """It starts on its own side of a new line, and outside a new zone, which it then enters."""
        last = one.path[-1]
        one.point, one.sides = last.point, []
        for region, corners in self._borders:
            [[is_in, is_clear]] = _locate(region, corners, last.point[None], _bands(last.box[None]))
            is_line = region.kind == "line"
            moved = (old for old in earlier if (old.kind, old.name) == ("zone", region.name))
            same = next(moved, region) if is_in and not is_line else region
            one.sides.append(earlier.pop(same, _Side(is_in and is_line, is_clear or not is_line)))
        left = [(region, side) for region, side in earlier.items() if side.entry]
        return [event for zone in left for event in self._change_sides(one, *zone, last)]

    def _end_lost(self, open_tracks: frozenset[int] | None, seen: set[int]) -> list[Event]:
        events = []
        for one in [one for one in self._objects.values() if one.track_id not in seen]:
            unseen = self._time - one.path[-1].time
            # Without `open_tracks`, the ids are from another tracker.
            is_lost = (
                unseen > LOST_SECONDS if open_tracks is None else one.track_id not in open_tracks
            )
            # A passer-by who hides a parked car at the edge also shifts its box that way.
            may_be_gone = unseen > _GONE_SECONDS and not one.is_parked
            if is_lost or (may_be_gone and self._to_edge(one.path[-1], one.path[0])):
                events += self._end(self._objects.pop(one.track_id), True)
        return events

    def _end(self, one: _Object, is_lost: bool) -> list[Event]:
        if not one.is_confirmed:
            return []
        last = one.path[-1]
        beyond = self._to_edge(last, one.path[0]) if is_lost else []
        events = self._follow([(one, at) for at in beyond])
        # Ctrl-C can come before a new object has all its sides.
        for (region, _), side in zip(self._borders, one.sides, strict=False):
            # The track ended before the change was confirmed. Count it, unless it enters a zone.
            may_change = (side.is_armed or side.is_clear) and (side.is_in or region.kind == "line")
            if side.change and may_change:
                events += self._change_sides(one, region, side, side.change)
            if side.entry:
                events += self._change_sides(one, region, side, last)
        return [*events, one.event("leave", last)]

    def _to_edge(self, end: _Position, inner: _Position) -> list[_Position]:
        """The picture's edge, if a path ends on its way there in a box that the edge cuts off.

        An object is lost before its centre gets that far, so a line there would count nothing.
        """
        size, point = np.array(self._size[::-1]), end.point
        heading = (end.point - inner.point) / np.maximum(end.box[2:] - end.box[:2], 1)
        # Between two frames that are far apart, it can reach the edge unseen.
        seconds = max(abs(end.time - inner.time), self._frame_seconds, _ROUNDING)
        near = _EDGE * size + np.abs(end.point - inner.point) * self._frame_seconds / seconds
        is_low = (end.box[:2] <= near) & (heading < -_BAND / 2)
        is_high = (end.box[2:] >= size - near) & (heading > _BAND / 2)
        edge = anchors(np.tile(np.where(is_high, size, 0), 2)[None], self._size)[0]
        extends = (is_low | is_high) & (np.abs(edge - point) <= _MAX_EXTENSION * size)
        return [end._replace(point=np.where(extends, edge, point))] if extends.any() else []

    def _follow(self, steps: list[tuple[_Object, _Position]]) -> list[Event]:
        """Moves objects to their next positions, in order."""
        if not (steps and self._borders):
            return []
        points = np.array([at.point for _, at in steps])
        bands = _bands(np.array([at.box for _, at in steps]))
        places = [_locate(region, corners, points, bands) for region, corners in self._borders]
        events = []
        for row, (one, at) in enumerate(steps):
            for number in range(len(places)):
                events += self._step(one, at, number, *places[number][row])
            one.point = at.point
        return events

    def _step(
        self, one: _Object, at: _Position, number: int, is_in: bool, is_clear: bool
    ) -> list[Event]:
        region, corners = self._borders[number]
        is_line = region.kind == "line"
        if one.point is None:  # An object that appears in a zone enters it.
            one.sides.append(_Side(is_in and is_line, is_clear or not is_line))
        side = one.sides[number]
        if is_in == side.is_in:
            side.change = None
            side.is_armed |= is_clear
            return []
        if side.change is None and is_line and one.point is not None:
            ends = cross(at.point - one.point, corners - one.point)
            side.is_within_ends = bool(ends[0] * ends[1] <= 0)
        may_rest = not (is_clear or side.is_armed)  # On the border, where it can stay for hours.
        if side.change is None or (may_rest and at.time - side.change.time > _RESTING_SECONDS):
            side.change = at
        side.is_clear, held = is_clear, at.time - side.change.time + _ROUNDING
        is_entering = not (is_line or side.is_in)
        if is_entering and one.point is not None:
            held += self._frame_seconds  # On average, n frames in it mean a visit of n frames.
        least_held = _HOLD_SECONDS if is_entering else _LINGER_SECONDS
        if held >= _HOLD_SECONDS and (is_clear or (side.is_armed and held >= least_held)):
            return self._change_sides(one, region, side, side.change)
        return []

    def _change_sides(
        self, one: _Object, region: Region, side: _Side, at: _Position
    ) -> list[Event]:
        side.is_in, side.is_armed, side.change = not side.is_in, side.is_clear, None
        if region.kind == "line":
            if not side.is_within_ends:
                return []
            direction = "in" if side.is_in else "out"
            event = one.event("cross", at, line=region.name, direction=direction)
        elif entry := side.entry:  # With the entry's label, so that each label's counts balance.
            dwell, side.entry = at.time - entry.time, None
            event = replace(one.event("exit", at, zone=region.name, dwell=dwell), label=entry.label)
        else:
            event = side.entry = one.event("enter", at, zone=region.name)
        self.counts[region.name, event.label, event.direction or event.type] += 1
        return [event]


def without_ignored(
    found: Detections, regions: Iterable[Region], size: Size, sway: Similarity
) -> Detections:
    for region in regions:
        if not region.is_counted and len(found):
            found = found[~are_in(region, found.boxes, size, sway)]
    return found


def are_in(area: Region, boxes: Array, size: Size, sway: Similarity) -> Array:
    return offsets_from_area(area.in_pixels(size), _at_rest(boxes, size, sway))[0]


def _at_rest(boxes: Array, size: Size, sway: Similarity) -> Array:
    """Where objects are in the picture of the camera at rest, and kept inside it."""
    if sway == STILL:
        return anchors(boxes, size)
    return anchors(np.tile(sway.inverse().points(anchors(boxes, size)), 2), size)


def _bands(boxes: Array) -> Array:
    return np.asarray(np.maximum(boxes[:, 2:] - boxes[:, :2], 1) * _BAND)


def _locate(region: Region, corners: Array, points: Array, bands: Array) -> list[list[bool]]:
    """For each point: whether it is on the inner side, and whether it is clear of the border."""
    if region.kind == "line":
        along = corners[1] - corners[0]
        depths = cross(points - corners[0], along)
        is_in, is_clear = depths > 0, np.abs(depths) > np.hypot(*(bands * along[::-1]).T)
    else:
        is_in, offsets = offsets_from_area(corners, points)
        is_clear = np.hypot(*(offsets / bands).T) > 1
    places: list[list[bool]] = np.column_stack([is_in, is_clear]).tolist()
    return places
