"""Moves a log that an earlier release kept as JSON lines into SQLite.

A file is deleted only once the database holds all of it, and each step can be taken again. So a
migration that is killed carries on at the next start.
"""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from yolo_rocm.system.files import writing
from yolo_rocm.watch.event_log import Entry, EventLog, Kind, number, parse
from yolo_rocm.watch.folder import is_plain_file, is_state, make_private, reading_state
from yolo_rocm.watch.inventory import Inventory
from yolo_rocm.watch.status import Record

log = logging.getLogger(__name__)

_NAME = re.compile(r"(\d{4}-\d\d-\d\d)\.(\d{12})\+*\.jsonl")


class LogFile(NamedTuple):
    first: int
    size: int
    path: Path
    day: str
    midnight: float

    def records(self) -> Iterator[Record | None]:
        """None for a damaged line. A last line that a kill tore was never logged."""
        with self.path.open("rb") as file:
            for line in file:
                if (record := parse(line)) or (line.endswith(b"\n") and line.strip()):
                    yield record


def find_logs(inventory: Inventory) -> list[LogFile]:
    """In order. A name alone does not make a file ours: it must hold our events."""
    found = []
    for path in inventory.folder.glob("events/*.jsonl"):
        if (name := _NAME.fullmatch(path.name)) and is_plain_file(path):
            with suppress(ValueError, OverflowError, PermissionError):  # No date, or not ours.
                midnight = datetime.fromisoformat(name[1]).timestamp()
                file = LogFile(int(name[2]), path.stat().st_size, path, name[1], midnight)
                first = next((number(record) for record in file.records() if record), None)
                is_listed = path in inventory and (first is not None or not file.size)
                # After a damaged first line comes the next number.
                if is_listed or first in (file.first, file.first + 1):
                    found.append(file)
    return sorted(found)


def migrate(inventory: Inventory, events: EventLog) -> None:
    folder, files = inventory.folder, find_logs(inventory)
    summary, cursors = folder / "summary.json", folder / "cursors.json"
    state = [
        path for path in (summary, cursors) if is_state(path, "next") or (files and path.exists())
    ]
    if not (files or state):
        return
    log.info('Moving the log into "%s". A million events take about two minutes.', events.path)
    inventory.save()  # Without the files, it could not be made again.
    first_uncounted, left_open = _import_summary(summary, events) if summary in state else (0, [])
    if cursors in state:
        with reading_state(
            cursors, "The events that were waiting are then only in the log."
        ) as old:
            events.save_cursors({key: int(n) for key, n in dict(old["next"]).items()})

    def add_open(end: int) -> None:
        """Those whose files the limits have deleted."""
        start = events.next_number()
        events.add(Entry(one, None, 0) for one in left_open if start <= number(one) < end)

    with writing(folder / "events"):
        for file in files:
            add_open(file.first)
            _import_file(file, first_uncounted, inventory, events)
        add_open(first_uncounted)
        events.skip_to(first_uncounted)
        for path in state:
            path.unlink()
    with suppress(OSError):  # It holds other files.
        if folder / "events" in inventory:
            (folder / "events").rmdir()
            inventory.forget(folder / "events")


def _import_summary(path: Path, events: EventLog) -> tuple[int, list[Record]]:
    """Returns the first event number that its totals leave out, and the events open by then."""
    with reading_state(path, "It is made again from the log.") as old, events.transaction():
        totals: Counter[tuple[str, Kind]] = Counter()
        for day, rows in old["totals"].items() if not events.value("SELECT 1 FROM totals") else ():
            for camera, region, label, way, count in rows:
                kind, direction = ("cross", way) if way in ("in", "out") else (way, "")
                totals[day, Kind(camera, label, kind, (region,) * bool(region), direction)] = count
        events.count("totals", totals, 0)
        return int(old["next"]), sorted(old["open"], key=number)


def _import_file(
    file: LogFile, first_uncounted: int, inventory: Inventory, events: EventLog
) -> None:
    if file.path not in inventory:  # The disk was full when it was made.
        inventory.add_from_last_run(file.path)
    # As old as the end of its day.
    logged = inventory.now() - max(0, inventory.age(file.path, file.midnight) - 86400)
    end, entries, left = events.next_number(), [], 0
    for record in file.records():
        if record and (own := number(record)) >= end:
            entries.append(Entry(record, file.day if own >= first_uncounted else None, logged))
            end = own + 1
        elif not record or events.read(number(record), 1) != [record]:
            left += 1
    events.add(entries)
    if left:
        make_private(kept := file.path.rename(f"{file.path}.kept"))
        log.warning('%d lines are damaged or out of order, and stay in "%s".', left, kept)
    else:
        file.path.unlink()
    inventory.forget(file.path)
