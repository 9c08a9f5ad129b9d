"""Searches the log for events, objects and counts."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import pairwise
from sqlite3 import Row
from typing import NamedTuple

from yolo_rocm.errors import SettingError
from yolo_rocm.outputs.records import iso_time
from yolo_rocm.watch.coverage import Coverage
from yolo_rocm.watch.event_log import IN_VIEW, WATCHED, EventLog, Kind, milliseconds
from yolo_rocm.watch.status import Record

MAX_INTERVALS = 2400
_HOUR = timedelta(hours=1)
_OF_KINDS = "kind IN (SELECT value FROM json_each(?))"

Position = tuple[int, int]
"""A time and a number, after which the next page starts."""


class Page(NamedTuple):
    items: list[Record]
    next: Position | None


@dataclass(frozen=True)
class Search:
    """An empty field matches all."""

    camera: str = ""
    label: str = ""
    region: str = ""
    type: str = ""
    since: datetime | None = None
    until: datetime | None = None
    object: int | None = None

    @property
    def span(self) -> tuple[int, int]:
        start = milliseconds(self.since) if self.since else -IN_VIEW
        return start, milliseconds(self.until) if self.until else IN_VIEW

    def matches(self, kind: Kind) -> bool:
        return (
            self.camera in ("", kind.camera)
            and self.region in ("", *kind.regions)
            and (self.label in ("", kind.label) or kind.type == WATCHED)
            and self.type in ("", kind.type)
        )


class History:
    """Any thread may use it."""

    def __init__(self, events: EventLog, coverage: Coverage) -> None:
        self._events, self._coverage = events, coverage

    def events(self, search: Search, limit: int, after: Position | None = None) -> Page:
        """Newest first, by when they happened."""
        since, until = search.span
        # The plus keeps SQLite from the index of kinds.
        narrowed = "" if search.object is None else f"object = {search.object:d} AND +"
        with self._events.lock:
            kinds = json.dumps([*self._matching(search)])
            found = self._events.run(
                f"SELECT time, number FROM events WHERE {narrowed}{_OF_KINDS} AND time >= ? "
                "AND (time, number) < (?, ?) ORDER BY time DESC, number DESC LIMIT ?",
                *(kinds, since, *min(after or (until, 0), (until, 0)), limit + 1),
            )
            return _page(
                [self._events.records("WHERE number = ?", n)[0] for _, n in found[:limit]], found
            )

    def objects(
        self, search: Search, limit: int, after: Position | None = None, oldest_first: bool = False
    ) -> Page:
        """Those that were in view at some moment of its span, by when they came."""
        since, until = search.span
        if oldest_first:
            low, high, order = after or (-IN_VIEW, 0), (until, 0), "ASC"
        else:
            low, high, order = (-IN_VIEW, 0), min(after or (until, 0), (until, 0)), "DESC"
        narrowed = "" if search.object is None else f"number = {search.object:d} AND +"
        outages = self._coverage.outages
        with self._events.lock:
            kinds = self._matching(search)
            # An outage ends no object, but nothing is in view during one.
            blind = [
                key
                for key, kind in kinds.items()
                if 1000 * outages.get(kind.camera, IN_VIEW) < since
            ]
            found = self._events.run(
                f"SELECT start, number, end, kind FROM objects WHERE {narrowed}{_OF_KINDS} "
                "AND end >= ? AND (start, number) > (?, ?) AND (start, number) < (?, ?) "
                f"AND NOT (end = {IN_VIEW} AND {_OF_KINDS}) "
                f"ORDER BY start {order}, number {order} LIMIT ?",
                *(json.dumps([*kinds]), since, *low, *high, json.dumps(blind), limit + 1),
            )
            own = [self._events.records("WHERE object = ?", row[1]) for row in found[:limit]]
        rows = zip(found, own, strict=False)
        return _page(
            [_object(row, kinds[row["kind"]], records, outages) for row, records in rows], found
        )

    def filters(self) -> Record:
        """The cameras, labels and regions that a search can find, and how far back."""
        labels: dict[str, set[str]] = defaultdict(set)
        regions: dict[str, set[str]] = defaultdict(set)
        starts = []
        for key, kind in self._events.kinds().items():
            if start := self._events.value("SELECT min(start) FROM objects WHERE kind = ?", key):
                labels[kind.camera].add(kind.label)
                regions[kind.camera].update(kind.regions)
                starts.append(start)
        cameras = [
            {"name": name, "labels": sorted(labels[name]), "regions": sorted(regions[name])}
            for name in sorted(labels)
        ]
        return {"cameras": cameras, "oldest": iso_time(min(starts) / 1000) if starts else None}

    def counts(self, search: Search, by_day: bool, zone: tzinfo | None) -> Record:
        """For each region, label and way. `zone` is this machine's if it is None."""
        self._coverage.save()
        edges = _edges(search, by_day, zone)
        spans = list(pairwise(map(milliseconds, edges)))
        kinds = self._matching(search)
        query = "SELECT kind, sum(count) FROM counts WHERE period >= ? AND period < ? GROUP BY kind"
        found: dict[Kind, list[int]] = defaultdict(lambda: [0] * len(spans))
        for column, span in enumerate(spans):
            for key, count in self._events.run(query, *span):
                if key in kinds:
                    found[kinds[key]][column] = count
        made = self._events.value("SELECT value FROM facts WHERE name = 'made'")
        oldest = self._events.value("SELECT min(period) FROM counts") or made
        is_recorded = [end > max(made, oldest) for _, end in spans]
        places: dict[tuple[str, str], dict[Kind, list[int]]] = defaultdict(dict)
        for kind, counts in sorted(found.items()):
            places[kind.camera, "".join(kind.regions)][kind] = counts
        times = [edge.isoformat() for edge in edges]
        regions = [_region(*place, places[place], is_recorded) for place in sorted(places)]
        return {"starts": times[:-1], "ends": times[1:], "regions": regions}

    def _matching(self, search: Search) -> dict[int, Kind]:
        return {key: kind for key, kind in self._events.kinds().items() if search.matches(kind)}


def _page(items: list[Record], found: list[Row]) -> Page:
    """`found` has one row more if there is a next page."""
    return Page(items, found[len(items) - 1][:2] if len(found) > len(items) else None)


def _object(row: Row, kind: Kind, events: Iterable[Record], outages: dict[str, float]) -> Record:
    start, number, end, _ = row
    unseen_since = outages.get(kind.camera) if end == IN_VIEW else None
    scores: dict[str, float] = {}
    dwells: dict[str, float] = defaultdict(float)
    inside: dict[str, bool] = {}
    lines: dict[str, dict[str, int]] = defaultdict(lambda: {"in": 0, "out": 0})
    attributes: Record = {}
    for event in events:
        if name := event.get("snapshot"):
            scores[name] = max(scores.get(name, 0), event.get("score", 0))
        attributes |= event.get("attributes", {})
        if "line" in event:
            lines[event["line"]][event["direction"]] += 1
        elif "zone" in event:
            dwells[event["zone"]] += event.get("dwell", 0)
            inside[event["zone"]] = event["type"] == "enter" and end == IN_VIEW
    return {
        "id": number,
        "camera": kind.camera,
        "label": kind.label,
        "first_seen": iso_time(start / 1000),
        "last_seen": None if end == IN_VIEW else iso_time(end / 1000),
        "unseen_since": unseen_since and iso_time(unseen_since),
        "snapshot": max(scores, key=scores.__getitem__, default=None),
        "snapshots": list(scores),
        "attributes": attributes,
        "zones": [
            {"name": name, "seconds": None if inside[name] else round(seconds, 3)}
            for name, seconds in dwells.items()
        ],
        "lines": [{"name": name, **ways} for name, ways in lines.items()],
    }


def _edges(search: Search, by_day: bool, zone: tzinfo | None) -> list[datetime]:
    """Of the intervals that its span touches. A day has 23 or 25 hours when the clocks change."""
    until = search.until or datetime.now(UTC)
    since = search.since or until - (timedelta(days=29) if by_day else 23 * _HOUR)
    if (until - since) / (24 * _HOUR if by_day else _HOUR) > MAX_INTERVALS:
        message = f"The span has over {MAX_INTERVALS:,} {'days' if by_day else 'hours'}."
        raise SettingError(message, 'Give a later "since", or count by day.')
    first = since.astimezone(zone).replace(minute=0, second=0, microsecond=0)
    day = datetime.combine(first, datetime.min.time(), zone)
    edges: list[datetime] = []
    while not edges or edges[-1].timestamp() < until.timestamp():
        step = len(edges)
        edge = day + timedelta(days=step) if by_day else first.astimezone(UTC) + step * _HOUR
        edges.append(edge.astimezone(zone))
    return edges


def _region(camera: str, name: str, rows: dict[Kind, list[int]], is_recorded: list[bool]) -> Record:
    """A count is None where the region was not watched, and nothing was counted."""
    is_known = [any(column) for column in zip(*rows.values(), strict=True)]
    watched = next((row for kind, row in rows.items() if kind.type == WATCHED), [0] * len(is_known))
    series = [
        {
            "label": kind.label,
            "way": kind.direction or kind.type,
            "counts": [n if known else None for n, known in zip(row, is_known, strict=True)],
        }
        for kind, row in rows.items()
        if kind.type != WATCHED
    ]
    seconds = [
        math.ceil(ms / 1000) if ms or (recorded and not known) else None
        for ms, recorded, known in zip(watched, is_recorded, is_known, strict=True)
    ]
    return {"camera": camera, "name": name, "watched": seconds, "series": series}
