"""Writes a run's events as JSON lines, and its counts as CSV."""

import heapq
import itertools
import json
import logging
import math
import os
import threading
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from yolo_rocm.errors import SettingError
from yolo_rocm.inputs.frames import PerSequence
from yolo_rocm.options import STDOUT, Options
from yolo_rocm.outputs.appender import Appender, open_appender
from yolo_rocm.outputs.marks import Origin
from yolo_rocm.outputs.overwrite import LIVE, Guard, RunGuard, has_content
from yolo_rocm.outputs.paths import OutputPaths
from yolo_rocm.outputs.records import event_record, iso_time, printable
from yolo_rocm.outputs.text import BYTE_ORDER_MARK, csv_text, safe_cell
from yolo_rocm.regions import Region
from yolo_rocm.storage import writing
from yolo_rocm.types import Result, Source
from yolo_rocm.vision.analytics import Analytics, Event
from yolo_rocm.vision.track import STILLS_PER_SECOND

log = logging.getLogger(__name__)

_COLUMNS = ("source", "start", "end", "wall_time", "frames", "type", "name", "label", "in", "out")
_HEADER = csv_text([_COLUMNS])
_EVENT_START = b'{"type": "'
_CAMERA_INTERVAL_SECONDS = 60


def check_events(options: Options, paths: OutputPaths) -> None:
    """Refuses what cannot be written, before any slow work."""
    if options.counts and not any(region.is_counted for region in options.regions):
        raise SettingError("--counts has nothing to count.", "Add a --line or a --zone.")
    if options.interval and not options.counts:
        raise SettingError("--interval is only for --counts.", "Add --counts PATH, or drop it.")
    if options.resume and options.finds_events:
        raise SettingError(
            "--resume cannot carry on events or counts, and would lose the earlier ones.",
            "Drop --resume, or run the remaining files with their own --events and --counts.",
        )
    for flag, path in (("--events", options.events), ("--counts", options.counts)):
        if path and path != STDOUT:
            paths.check_table(flag, path)


def replaced_event_files(options: Options) -> list[Path]:
    paths = (path for path in (options.events, options.counts) if path and path != STDOUT)
    return [path for path in paths if not _is_appended_to(path, options)]


class EventWriter:
    """`add` follows the results in order, on any thread. Only the caller's thread writes files."""

    def __init__(self, options: Options, guard: RunGuard) -> None:
        self._options, self._guard = options, guard
        self._current: PerSequence[_Sequence] = PerSequence()
        self._open: list[_Sequence] = []
        self._unwritten: deque[tuple[Path | None, str]] = deque()
        self._lock, self._is_closed = threading.Lock(), False
        self.totals: Counter[tuple[str, str, str]] = Counter()
        self._appenders: dict[Path, Appender] = {}
        with ExitStack() as self._files:
            self._open_files()
            self._files = self._files.pop_all()

    def add(self, result: Result) -> Result:
        with self._lock:
            if self._is_closed:  # After Ctrl-C, a drawing thread can outlast the run.
                return result
            source = result.origin
            if result.error is None:
                sequence = self._current.get(source, lambda: self._start(source))
                self._end(lambda one: one not in self._current)
                if sequence.is_live:  # Cameras come after all the files.
                    self._end(lambda one: not one.is_live)
                self._queue(sequence, sequence.update(result))
                if self._options.output:
                    result.captions = sequence.captions()
            elif source.kind == "live" and result.failed_frame is None:
                # The camera was given up, and the others may run for days.
                for sequence in (one for one in self._open if one.source is source):
                    self._queue(sequence, sequence.close())
        return result

    def write(self) -> None:
        if not self._guard.has_result:
            return
        self._open_files()
        while self._unwritten:
            path, text = self._unwritten.popleft()
            if path:
                self._appenders[path].append(text)

    def close(self) -> None:
        with self._files, self._lock:
            self._is_closed = True
            self._end(lambda _: True)
            self.write()
        for region in self._options.regions:
            if region.is_counted:
                log.info("%s", _summary(region, self.totals))

    def _open_files(self) -> None:
        """An earlier run's file stays as it is until this run has a good result."""
        options, guard = self._options, self._guard
        for path, header in ((options.events, ""), (options.counts, _HEADER)):
            if path is None or path in self._appenders:
                continue
            if path == STDOUT:
                appender = open_appender(None, guard, header)
            elif _is_appended_to(path, options):
                appender = _appending(path)
            elif guard.has_result or not has_content(path):
                appender = open_appender(path, guard, header and BYTE_ORDER_MARK + header)
            else:
                continue
            self._appenders[path] = self._files.enter_context(closing(appender))

    def _start(self, source: Source) -> "_Sequence":
        if source.kind == "image" and not self._open and not self.totals:
            log.info("Images in a folder are taken as frames, %g a second.", STILLS_PER_SECOND)
        self._open.append(sequence := _Sequence(source, self._options))
        return sequence

    def _end(self, is_over: Callable[["_Sequence"], bool]) -> None:
        for sequence in list(filter(is_over, self._open)):
            self._open.remove(sequence)
            self._queue(sequence, sequence.close())
            self.totals += sequence.analytics.counts

    def _queue(self, sequence: "_Sequence", records: list[dict[str, Any]]) -> None:
        if records:
            lines = "".join(f"{json.dumps(record)}\n" for record in records)
            self._unwritten.append((self._options.events, lines))
        if self._options.counts and (rows := list(sequence.finished_rows())):
            self._unwritten.append((self._options.counts, csv_text(rows)))


class _Sequence:
    """One video, camera or folder of images."""

    def __init__(self, source: Source, options: Options) -> None:
        self.source, self.analytics = source, Analytics.of(options.regions)
        self.is_live, is_folder = source.kind == "live", source.kind == "image"
        self._name = (source.name.rpartition("/")[0] or ".") if is_folder else source.name
        self._regions = [region for region in options.regions if region.is_counted]
        self._interval = options.interval or (_CAMERA_INTERVAL_SECONDS if self.is_live else 0)
        self._stills, self._order = itertools.count(), itertools.count()
        self._waiting: list[tuple[float, int, Event]] = []
        self._frames: Counter[int] = Counter()
        self._counts: dict[int, Counter[Hashable]] = {}
        self._is_counting = options.counts is not None
        self._end = self._settled = 0.0
        self._wall_start: float | None = None
        """The wall-clock time of a camera's time 0, going by its latest frame."""

    def update(self, result: Result) -> list[dict[str, Any]]:
        frame = result.frame
        index = next(self._stills) if frame.time is None else frame.index
        time = index / STILLS_PER_SECOND if frame.time is None else frame.time
        self._end = time + 1 / (frame.frames_per_second or STILLS_PER_SECOND)
        if frame.wall_time is not None:
            self._wall_start = frame.wall_time - time
        if self._is_counting:
            self._frames[self._interval_of(time)] += 1
        events = self.analytics.update(result.detections, (frame.height, frame.width), time, index)
        return self._release(events, self.analytics.settled_time)

    def close(self) -> list[dict[str, Any]]:
        return self._release(self.analytics.close(), math.inf)

    def captions(self) -> list[str]:
        """The running totals of each line and zone."""
        counts = self.analytics.counts
        return [
            f"{region.name}: {_total(counts, region, 'in')} in, {_total(counts, region, 'out')} out"
            if region.kind == "line"
            else f"{region.name}: {self.analytics.occupancy(region.name).total()} now, "
            f"{_total(counts, region, 'in')} entered"
            for region in self._regions
        ]

    def finished_rows(self) -> Iterator[list[object]]:
        """An interval with no frames, as in an outage, has no rows: it was not an empty scene."""
        for number in list(self._frames):
            start = number * self._interval
            end = start + self._interval if self._interval else math.inf
            if end > self._settled:
                return
            frames, counts = self._frames.pop(number), self._counts.pop(number, Counter())
            wall_time = self._wall_start and iso_time(self._wall_start + start)
            when = [round(start, 3), round(min(end, self._end), 3), wall_time, frames]
            for region in self._regions:
                labels = {label for name, label, _ in self.analytics.counts if name == region.name}
                for label in sorted(labels) or [""]:
                    ways = (counts[region.name, label, way] for way in region.ways.values())
                    names = region.kind, safe_cell(region.name), safe_cell(label)
                    yield [safe_cell(self._name), *when, *names, *ways]

    def _interval_of(self, time: float) -> int:
        return int(round(time, 6) / self._interval + 1e-9) if self._interval else 0

    def _release(self, events: list[Event], settled: float) -> list[dict[str, Any]]:
        """A camera's events go out at once. A file's wait until they can go in order of time."""
        self._settled, released = settled, []
        for event in events:
            heapq.heappush(self._waiting, (event.time, next(self._order), event))
            if self._is_counting and (name := event.line or event.zone):
                counts = self._counts.setdefault(self._interval_of(event.time), Counter())
                counts[name, event.label, event.direction or event.type] += 1
        while self._waiting and (self.is_live or self._waiting[0][0] < settled):
            released.append(heapq.heappop(self._waiting)[2])
        return [event_record(self._name, event, self._wall_start) for event in released]


def _is_appended_to(path: Path, options: Options) -> bool:
    """A camera's events cannot be made again, so a run with one adds to a file of their kind."""
    if not (options.has_camera and has_content(path)):
        return False
    with writing(path), path.open("rb") as file:
        start = file.read(2 * len(_HEADER)).removeprefix(BYTE_ORDER_MARK.encode())
    return start.startswith(_EVENT_START if path == options.events else _HEADER.strip().encode())


def _appending(path: Path) -> Appender:
    with writing(path), path.open("rb") as file:  # A kill may have cut the last line short.
        file.seek(-1, os.SEEK_END)
        opening = "\n" * (file.read() != b"\n")
    return open_appender(path, Guard(Origin(LIVE), overwrite=False), opening, appending=True)


def _total(counts: Counter[tuple[str, str, str]], region: Region, way: str) -> int:
    wanted = region.name, region.ways[way]
    return sum(count for (name, _, kind), count in counts.items() if (name, kind) == wanted)


def _summary(region: Region, counts: Counter[tuple[str, str, str]]) -> str:
    parts = []
    for label in sorted({label for name, label, _ in counts if name == region.name}):
        entered, left = (counts[region.name, label, way] for way in region.ways.values())
        ways = f"{entered:,} in, {left:,} out" if region.kind == "line" else f"{entered:,} entered"
        parts.append(f"{label} {ways}")
    return printable(f'{region.kind.title()} "{region.name}": {"; ".join(parts) or "none"}.')
