"""--counts: a CSV row for each interval, line or zone, and label. It also logs the totals."""

import logging
import math
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from yolo_rocm.outputs.records import iso_time
from yolo_rocm.outputs.tables import Tables
from yolo_rocm.outputs.text import csv_text, safe_cell
from yolo_rocm.settings.outputs import OutputSettings
from yolo_rocm.settings.regions import Region
from yolo_rocm.stages.count import Footage
from yolo_rocm.system.text import printable
from yolo_rocm.vision.analytics import Event

log = logging.getLogger(__name__)

_CAMERA_INTERVAL_SECONDS = 60
_MIDNIGHT = datetime(1970, 1, 5)
"""A Monday, from which intervals are counted."""
_CLOCK_JITTER = timedelta(seconds=3)
"""A clock may step back so far between files or frames, and its interval still goes on."""


@dataclass
class _Period:
    """An interval, or as much of one as was seen between two gaps."""

    source: str
    number: int
    start: float
    end: float
    wall_time: datetime | None
    first: float
    """The time of its first frame."""
    frames: int = 0
    seen_until: float = 0
    counts: Counter[Hashable] = field(default_factory=Counter)


class CountWriter:
    def __init__(self, tables: Tables, outputs: OutputSettings, classes: Iterable[str]) -> None:
        """Without `classes`, the rows of files wait for the end, when every label is known."""
        self._tables, self._outputs, self._labels = tables, outputs, set(classes)
        self._knows_labels = bool(self._labels)
        self._open: dict[Footage, _Timeline] = {}
        self._finished: list[_Period] = []
        self._totals: Counter[tuple[str, str, str]] = Counter()

    def add(self, footage: Footage, events: list[Event]) -> None:
        if footage.is_over:
            self._totals += footage.analytics.counts
        if self._outputs.counts is None:
            return
        if footage not in self._open:
            self._open[footage] = _Timeline(footage, self._outputs.interval)
        counted = [event for event in events if event.line or event.zone]
        self._labels.update(event.label for event in counted)
        self._finished += self._open[footage].add(counted)
        if footage.is_over:
            del self._open[footage]
        if self._knows_labels or footage.is_live:
            self._release()

    def close(self) -> None:
        self._release()
        for region in self._outputs.stages.counted:
            log.info("%s", _summary(region, self._totals))

    def _release(self) -> None:
        for period in self._finished:
            self._tables.add("counts", csv_text(list(self._rows(period))))
        self._finished = []

    def _rows(self, period: _Period) -> Iterator[list[object]]:
        wall_time = period.wall_time and iso_time(period.wall_time)
        when = [round(period.start, 3), round(period.end, 3), wall_time, period.frames]
        for region in self._outputs.stages.counted:
            for label in sorted(self._labels) or [""]:
                ways = (period.counts[region.name, label, way] for way in region.ways.values())
                names = region.kind, safe_cell(region.name), safe_cell(label)
                yield [safe_cell(period.source), *when, *names, *ways]


class _Timeline:
    """Counts one footage's events by interval: on the clock if it has one, else from its start."""

    def __init__(self, footage: Footage, interval: float | None) -> None:
        self._footage, self._gaps = footage, 0
        self._interval = timedelta(seconds=interval or _CAMERA_INTERVAL_SECONDS * footage.is_live)
        self._periods: deque[_Period] = deque()

    def add(self, events: list[Event]) -> Iterator[_Period]:
        """Yields those that are finished. None covers a gap, which was not an empty scene."""
        footage, periods = self._footage, self._periods
        if not footage.is_over:
            self._add_frame()
        for event in events:
            begun = (one for one in reversed(periods) if one.first <= event.time)
            counts = next(begun, periods[0]).counts
            counts[event.line or event.zone, event.label, event.direction or event.type] += 1
        while periods and (footage.is_over or self._is_settled()):
            period = periods.popleft()
            period.end = min(period.end, footage.end)
            yield period

    def _is_settled(self) -> bool:
        periods = self._periods
        return len(periods) > 1 and periods[1].first <= self._footage.analytics.settled_time

    def _add_frame(self) -> None:
        footage, periods, interval = self._footage, self._periods, self._interval
        last, wall_time = periods[-1] if periods else None, footage.at(footage.time).wall_time
        reading = timedelta(seconds=footage.time)
        if wall_time:
            reading = wall_time.replace(tzinfo=None) - _MIDNIGHT
        number = reading // interval if interval else 0
        if last and not footage.is_folder and number < last.number:
            number = last.number if last.number * interval - reading < _CLOCK_JITTER else number
        follows_gap, self._gaps = footage.gaps != self._gaps, footage.gaps
        if follows_gap or not last or last.number != number:
            into = (reading - number * interval).total_seconds() if interval else footage.time
            periods.append(self._begin(number, into, wall_time, follows_gap))
        periods[-1].frames, periods[-1].seen_until = periods[-1].frames + 1, footage.end

    def _begin(
        self, number: int, into: float, wall_time: datetime | None, follows_gap: bool
    ) -> _Period:
        """The latest frame is `into` seconds into its interval."""
        footage, last = self._footage, self._periods[-1] if self._periods else None
        start = footage.time - into
        end = start + (self._interval.total_seconds() or math.inf)
        if footage.is_folder and wall_time:  # Photos are far apart on the clock, but not in time.
            start, end, back = footage.time, math.inf, into if self._interval else 0
        else:
            start = footage.time if follows_gap else max(start, last.first if last else 0)
            back = footage.time - start
        if last:
            last.end = min(last.end, last.seen_until if follows_gap else start)
        wall_time = wall_time and wall_time - timedelta(seconds=back)
        return _Period(footage.name, number, start, end, wall_time, footage.time)


def _summary(region: Region, counts: Counter[tuple[str, str, str]]) -> str:
    parts = []
    for label in sorted({label for name, label, _ in counts if name == region.name}):
        entered, left = (counts[region.name, label, way] for way in region.ways.values())
        ways = f"{entered:,} in, {left:,} out" if region.kind == "line" else f"{entered:,} entered"
        parts.append(f"{label} {ways}")
    return printable(f'{region.kind.title()} "{region.name}": {"; ".join(parts) or "none"}.')
