"""Writes a run's events as JSON lines, and its counts as CSV."""

import heapq
import itertools
import json
import logging
import math
import os
from collections import Counter, deque
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from yolo_rocm.outputs.appender import Appender, open_appender
from yolo_rocm.outputs.marks import Origin
from yolo_rocm.outputs.overwrite import LIVE, Guard, RunGuard, has_content
from yolo_rocm.outputs.records import event_record, iso_time
from yolo_rocm.outputs.text import BYTE_ORDER_MARK, csv_text, safe_cell
from yolo_rocm.settings.outputs import STDOUT, OutputSettings
from yolo_rocm.settings.regions import Region
from yolo_rocm.stages.count import Footage
from yolo_rocm.system.files import writing
from yolo_rocm.system.text import printable
from yolo_rocm.vision.analytics import Event

log = logging.getLogger(__name__)

_COLUMNS = ("source", "start", "end", "wall_time", "frames", "type", "name", "label", "in", "out")
_HEADER = csv_text([_COLUMNS])
_EVENT_START = b'{"type": "'
_CAMERA_INTERVAL_SECONDS = 60


def replaced_event_files(outputs: OutputSettings) -> list[Path]:
    paths = (path for path in (outputs.events, outputs.counts) if path and path != STDOUT)
    return [path for path in paths if not _is_appended_to(path, outputs)]


class EventWriter:
    """`Count` reports to `add`, on any thread. Only the caller's thread writes files."""

    def __init__(self, outputs: OutputSettings, guard: RunGuard) -> None:
        self._outputs, self._guard = outputs, guard
        self._open: dict[Footage, _Timeline] = {}
        self._unwritten: deque[tuple[Path | None, str]] = deque()
        self._totals: Counter[tuple[str, str, str]] = Counter()
        self._appenders: dict[Path, Appender] = {}
        with ExitStack() as self._files:
            self._open_files()
            self._files = self._files.pop_all()

    def add(self, footage: Footage, events: list[Event]) -> None:
        if footage not in self._open:
            self._open[footage] = _Timeline(footage, self._outputs)
        timeline = self._open[footage]
        if records := timeline.add(events):
            lines = "".join(f"{json.dumps(record)}\n" for record in records)
            self._unwritten.append((self._outputs.events, lines))
        if self._outputs.counts and (rows := list(timeline.finished_rows())):
            self._unwritten.append((self._outputs.counts, csv_text(rows)))
        if footage.is_over:
            self._totals += footage.analytics.counts
            del self._open[footage]

    def write(self) -> None:
        if not self._guard.has_result:
            return
        self._open_files()
        while self._unwritten:
            path, text = self._unwritten.popleft()
            if path:
                self._appenders[path].append(text)

    def close(self) -> None:
        with self._files:
            self.write()
        for region in self._outputs.stages.counted:
            log.info("%s", _summary(region, self._totals))

    def _open_files(self) -> None:
        """An earlier run's file stays as it is until this run has a good result."""
        outputs, guard = self._outputs, self._guard
        for path, header in ((outputs.events, ""), (outputs.counts, _HEADER)):
            if path is None or path in self._appenders:
                continue
            if path == STDOUT:
                appender = open_appender(None, guard, header)
            elif _is_appended_to(path, outputs):
                appender = _appending(path)
            elif guard.has_result or not has_content(path):
                appender = open_appender(path, guard, header and BYTE_ORDER_MARK + header)
            else:
                continue
            self._appenders[path] = self._files.enter_context(closing(appender))


@dataclass
class _Period:
    """An interval, or as much of one as was seen between two gaps."""

    number: int
    start: float
    end: float
    first: float
    """The time of its first frame."""
    frames: int = 0
    seen_until: float = 0
    counts: Counter[Hashable] = field(default_factory=Counter)


class _Timeline:
    """Puts one footage's events in order, and counts them by interval."""

    def __init__(self, footage: Footage, outputs: OutputSettings) -> None:
        self._footage, self._regions = footage, outputs.stages.counted
        self._interval = outputs.interval or (_CAMERA_INTERVAL_SECONDS if footage.is_live else 0)
        self._order = itertools.count()
        self._waiting: list[tuple[float, int, Event]] = []
        self._periods: deque[_Period] = deque()
        self._gaps = 0
        self._is_counting = outputs.counts is not None
        self._settled = 0.0

    def add(self, events: list[Event]) -> list[dict[str, Any]]:
        """A camera's events go out at once. A file's wait until they can go in order of time."""
        footage, released = self._footage, []
        self._settled = math.inf if footage.is_over else footage.analytics.settled_time
        if self._is_counting and not footage.is_over:
            self._add_frame()
        for event in events:
            heapq.heappush(self._waiting, (event.time, next(self._order), event))
            if self._is_counting and (name := event.line or event.zone):
                begun = (one for one in reversed(self._periods) if one.first <= event.time)
                counts = next(begun, self._periods[0]).counts
                counts[name, event.label, event.direction or event.type] += 1
        while self._waiting and (footage.is_live or self._waiting[0][0] < self._settled):
            released.append(heapq.heappop(self._waiting)[2])
        return [event_record(footage.name, event, footage.wall_start) for event in released]

    def finished_rows(self) -> Iterator[list[object]]:
        """No row covers a gap or an outage, which was not an empty scene."""
        footage, periods = self._footage, self._periods
        while periods and periods[0].end <= self._settled and (len(periods) > 1 or footage.is_over):
            period = periods.popleft()
            start, end, counts = period.start, min(period.end, footage.end), period.counts
            wall_time = footage.wall_start and iso_time(footage.wall_start + start)
            when = [round(start, 3), round(end, 3), wall_time, period.frames]
            for region in self._regions:
                labels = {
                    label for name, label, _ in footage.analytics.counts if name == region.name
                }
                for label in sorted(labels) or [""]:
                    ways = (counts[region.name, label, way] for way in region.ways.values())
                    names = region.kind, safe_cell(region.name), safe_cell(label)
                    yield [safe_cell(footage.name), *when, *names, *ways]

    def _add_frame(self) -> None:
        footage, periods, interval = self._footage, self._periods, self._interval
        number = int(round(footage.time, 6) / interval + 1e-9) if interval else 0
        follows_gap, self._gaps = bool(periods) and footage.gaps != self._gaps, footage.gaps
        if follows_gap:
            periods[-1].end = min(periods[-1].end, periods[-1].seen_until)
        if follows_gap or not periods or periods[-1].number != number:
            start = footage.time if follows_gap else number * interval
            periods.append(
                _Period(number, start, (number + 1) * interval or math.inf, footage.time)
            )
        periods[-1].frames, periods[-1].seen_until = periods[-1].frames + 1, footage.end


def _is_appended_to(path: Path, outputs: OutputSettings) -> bool:
    """A camera's events cannot be made again, so a run with one adds to a file of their kind."""
    if not (outputs.has_camera and has_content(path)):
        return False
    with writing(path), path.open("rb") as file:
        start = file.read(2 * len(_HEADER)).removeprefix(BYTE_ORDER_MARK.encode())
    return start.startswith(_EVENT_START if path == outputs.events else _HEADER.strip().encode())


def _appending(path: Path) -> Appender:
    with writing(path), path.open("rb") as file:  # A kill may have cut the last line short.
        file.seek(-1, os.SEEK_END)
        opening = "\n" * (file.read() != b"\n")
    return open_appender(path, Guard(Origin(LIVE), overwrite=False), opening, appending=True)


def _summary(region: Region, counts: Counter[tuple[str, str, str]]) -> str:
    parts = []
    for label in sorted({label for name, label, _ in counts if name == region.name}):
        entered, left = (counts[region.name, label, way] for way in region.ways.values())
        ways = f"{entered:,} in, {left:,} out" if region.kind == "line" else f"{entered:,} entered"
        parts.append(f"{label} {ways}")
    return printable(f'{region.kind.title()} "{region.name}": {"; ".join(parts) or "none"}.')
