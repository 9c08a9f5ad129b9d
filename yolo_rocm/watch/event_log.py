"""The log of events in SQLite, with the objects and counts that follow from them.

Events are numbered, and are kept and delivered in the order of their numbers, so a clock that
steps back reorders nothing. Everything about an event is written in one transaction.
"""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, Self

from yolo_rocm.errors import OutputError
from yolo_rocm.system.database import Database
from yolo_rocm.system.files import check_format, writing
from yolo_rocm.system.posix_files import open_private
from yolo_rocm.watch.folder import MOVE_IT, encode
from yolo_rocm.watch.packing import (
    DamageError,
    damage_errors,
    json_lines,
    packed,
    readable,
    unpacked,
)
from yolo_rocm.watch.status import Record

FILE = "events.sqlite"
FORMAT = 1
IN_VIEW = 2**62
"""The end of an object that has not left."""
OBJECT, WATCHED = "object", "watched"
"""The types of the kinds that are not events."""
NOT_OPEN = "number NOT IN (SELECT number FROM open)"
"""An open `appear` or `enter` outlasts the limits, as a restart needs it."""

_APPLICATION_ID = int.from_bytes(b"yrwl")
_ID = re.compile(r"\d{1,18}-[0-9a-f]{12}")
_SETTINGS = ("journal_mode = WAL", "synchronous = FULL", "journal_size_limit = 5000000")
_HINT = "Free some space, and let this user write there."
_PERIOD_MS = 15 * 60 * 1000
"""Counts are kept by the quarter of an hour, as every time zone's hours start on one."""

# `time`, `start`, `end` and `period` are milliseconds since 1970. `logged` is seconds on the
# inventory's steady clock. An object has the number of its first event.
_TABLES = f"""
PRAGMA application_id = {_APPLICATION_ID};
CREATE TABLE facts (name TEXT PRIMARY KEY, value INT) WITHOUT ROWID;
CREATE TABLE kinds (id INTEGER PRIMARY KEY, json TEXT);
CREATE TABLE events (
    number INTEGER PRIMARY KEY, kind INT, time INT, object INT, logged INT, packed BLOB
);
CREATE INDEX events_by_kind ON events (kind, time);
CREATE INDEX events_by_object ON events (object);
CREATE TABLE objects (number INTEGER PRIMARY KEY, kind INT, start INT, end INT, track TEXT);
CREATE INDEX objects_by_kind ON objects (kind, start, number, end);
CREATE UNIQUE INDEX objects_by_track ON objects (track) WHERE track IS NOT NULL;
CREATE TABLE open (place TEXT PRIMARY KEY, number INT) WITHOUT ROWID;
CREATE TABLE counts (
    period INT, kind INT, count INT, logged INT, PRIMARY KEY (period, kind)
) WITHOUT ROWID;
CREATE INDEX counts_by_age ON counts (logged);
CREATE TABLE totals (
    day TEXT, kind INT, count INT, logged INT, PRIMARY KEY (day, kind)
) WITHOUT ROWID;
CREATE TABLE snapshots (name BLOB PRIMARY KEY, last_event INT) WITHOUT ROWID;
CREATE TABLE cursors (destination TEXT PRIMARY KEY, next INT) WITHOUT ROWID;
INSERT INTO facts VALUES ('next', 1), ('made', 1000 * strftime('%s'))
"""


class Kind(NamedTuple):
    """All that a search can ask for, but the time.

    Kinds are few. So a search picks its kinds first, and then needs only one index.
    """

    camera: str
    label: str
    type: str
    regions: tuple[str, ...] = ()
    direction: str = ""

    @classmethod
    def of(cls, record: Record) -> Self:
        regions = tuple(record[key] for key in ("line", "zone") if key in record)
        details = regions, record.get("direction", "")
        return cls(record["source"], record["label"], record["type"], *details)

    @property
    def counter(self) -> tuple[str, str, str]:
        """Its region, label and way, as in `CameraStatus.totals`."""
        return "".join(self.regions), self.label, self.direction or self.type


class Entry(NamedTuple):
    record: Record
    day: str | None
    """The date to whose totals it counts, unless they include it already."""
    logged: float


def number(record: Record) -> int:
    return int(record["id"].partition("-")[0])


def parse(line: bytes) -> Record | None:
    """None unless it is one of our events."""
    with suppress(ValueError, LookupError, TypeError):
        record: Record = json.loads(line.decode("utf-8-sig"))
        if _ID.fullmatch(record["id"]) and hash(Kind.of(record)) and _moment(record):
            return record
    return None


def place(record: Record) -> str:
    """An `appear` shares it with its `leave`, and an `enter` with its `exit`."""
    return json.dumps([record["source"], record.get("track_id"), record.get("zone")])


def milliseconds(moment: datetime) -> int:
    return round(1000 * moment.timestamp())


class EventLog(Database):
    """Any thread may use it, and other processes may read it meanwhile."""

    def __init__(self, folder: Path) -> None:
        super().__init__(_created(folder / FILE), _HINT, 1, **damage_errors(folder / FILE))
        self._kinds: dict[Kind, int] = {}
        self._is_open = False
        self._open()

    def files(self) -> list[Path]:
        paths = (Path(f"{self.path}{end}") for end in ("", "-wal", "-shm"))
        return [path for path in paths if path.exists()]

    def kinds(self) -> dict[int, Kind]:
        with self.lock:
            return dict(self._kinds_by_id)

    def next_number(self) -> int:
        last = self.value("SELECT max(number) FROM events") or 0
        return int(max(last + 1, self.value("SELECT value FROM facts WHERE name = 'next'")))

    def skip_to(self, next_number: int) -> None:
        self.run("UPDATE facts SET value = ?1 WHERE name = 'next' AND value < ?1", next_number)

    def oldest_number(self) -> int | None:
        oldest: int | None = self.value(f"SELECT number FROM events WHERE {NOT_OPEN} LIMIT 1")
        return oldest

    def records(self, clauses: str, *values: object) -> list[Record]:
        rows = self.run(f"SELECT packed FROM events {clauses}", *values)
        return [json.loads(unpacked(data, self.path)) for (data,) in rows]

    def read(self, start: int, most: int) -> list[Record]:
        """From number `start` on. Damage leaves a gap in the numbers."""
        return [json.loads(text) for _, text in readable(self, start, most, [])]

    def open_records(self) -> list[Record]:
        """The `appear` and `enter` events that have no `leave` or `exit` yet."""
        return self.records("WHERE number IN (SELECT number FROM open) ORDER BY number")

    def snapshots(self, start: float) -> dict[str, int]:
        """Those that events name from number `start` on, each with the last to name it."""
        rows = self.run("SELECT * FROM snapshots WHERE last_event >= ?", start)
        return {json.loads(name): last for name, last in rows}

    def forget_snapshots(self, end: float) -> None:
        """Only those of events that wait for delivery need to be known."""
        self.run("DELETE FROM snapshots WHERE last_event < ?", end)

    def totals(self, day: str) -> Counter[Kind]:
        counts = dict(self.run("SELECT kind, count FROM totals WHERE day = ?", day))
        return Counter({kind: counts[key] for key, kind in self.kinds().items() if key in counts})

    def cursors(self) -> dict[str, int]:
        return dict(self.run("SELECT destination, next FROM cursors"))

    def save_cursors(self, cursors: Mapping[str, int]) -> None:
        with self.transaction():
            self.run("DELETE FROM cursors")
            self.run_many("INSERT INTO cursors VALUES (?, ?)", cursors.items())

    def add(self, entries: Iterable[Entry]) -> None:
        counts: Counter[tuple[int, Kind]] = Counter()
        totals: Counter[tuple[str, Kind]] = Counter()
        with self.transaction():
            logged = 0.0
            for record, day, logged in entries:
                kind, at = Kind.of(record), milliseconds(_moment(record))
                owner = self._add_to_object(record, kind, at)
                row = number(record), self._id(kind), at, owner, int(logged), packed(record)
                self.run("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", *row)
                if name := record.get("snapshot"):
                    self.run("REPLACE INTO snapshots VALUES (?, ?)", encode(name), number(record))
                if kind.type in ("appear", "enter"):
                    self.run("REPLACE INTO open VALUES (?, ?)", place(record), number(record))
                elif kind.type != "cross":
                    self.run("DELETE FROM open WHERE place = ?", place(record))
                if kind.type != "leave":
                    counts[period_of(at), kind] += 1
                    totals.update([(day, kind)] if day else [])
            self.count("counts", counts, logged)
            self.count("totals", totals, logged)

    def count(self, table: str, counts: Mapping[tuple[Any, Kind], int], logged: float) -> None:
        """Adds to `counts`, by period, or to `totals`, by day. Call it in a transaction."""
        self.run_many(
            f"INSERT INTO {table} VALUES (?, ?, ?, ?) "
            "ON CONFLICT DO UPDATE SET count = count + excluded.count",
            [(when, self._id(kind), n, int(logged)) for (when, kind), n in counts.items()],
        )

    def reopen_if_deleted(self) -> None:
        """SQLite would go on writing to a file that has no name."""
        with self.lock:
            if not (self._is_open and os.path.lexists(self.path)):
                self._is_open = False
                self.close()
                _created(self.path)
                self._connect()
                self._open()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.lock:
            known = len(self._kinds)
            try:
                with super().transaction():
                    yield
            except BaseException:
                while len(self._kinds) > known:  # They were rolled back.
                    del self._kinds_by_id[self._kinds.popitem()[1]]
                raise

    def _open(self) -> None:
        try:
            try:
                is_empty = not self.value("PRAGMA schema_version")
            except OutputError:
                # A full disk has no room for the index that readers share. This mode needs none,
                # and locks other processes out until the next start.
                self.close()
                self._connect()
                self.run("PRAGMA locking_mode = EXCLUSIVE")
                is_empty = not self.value("PRAGMA schema_version")
            if is_empty:
                self.run("PRAGMA auto_vacuum = FULL")
            elif self.value("PRAGMA application_id") != _APPLICATION_ID:
                raise OutputError(f'"{self.path}" is not the log of watch.', MOVE_IT)
            self.prepare(_TABLES, FORMAT)
            for setting in _SETTINGS:
                self.run(f"PRAGMA {setting}")
            rows = ((key, json.loads(text)) for key, text in self.run("SELECT * FROM kinds"))
            self._kinds_by_id = {key: Kind(*one)._replace(regions=(*one[3],)) for key, one in rows}
            self._kinds = {kind: key for key, kind in self._kinds_by_id.items()}
            self._is_open = True
        except BaseException:
            self.close()
            raise

    def _id(self, kind: Kind) -> int:
        if kind not in self._kinds:
            self.run("INSERT INTO kinds VALUES (?, ?)", key := len(self._kinds), json.dumps(kind))
            self._kinds[kind], self._kinds_by_id[key] = key, kind
        return self._kinds[kind]

    def _add_to_object(self, record: Record, kind: Kind, at: int) -> int:
        """Returns the object's number. A track's id is used again once it has left."""
        track = place({**record, "zone": None})
        rows = self.run("SELECT number, kind, start, end FROM objects WHERE track = ?", track)
        if rows and kind.type == "appear":  # Its `leave` was lost.
            self.run("UPDATE objects SET track = NULL, end = start WHERE track = ?", track)
        if rows and kind.type != "appear":
            owner, key, start, end = rows[0]
            before = self._kinds_by_id[key]
        else:
            owner, before, start = number(record), kind, at
            end = IN_VIEW if kind.type == "appear" else at
        # An `exit` repeats the label of its `enter`, which later frames may have corrected.
        label = before.label if kind.type == "exit" else kind.label
        after = Kind(kind.camera, label, OBJECT, tuple(sorted({*before.regions, *kind.regions})))
        has_left = kind.type == "leave"
        span = min(start, at), at if has_left else max(end, at)
        row = owner, self._id(after), *span, None if has_left else track
        self.run("REPLACE INTO objects VALUES (?, ?, ?, ?, ?)", *row)
        return int(owner)


def export(folder: Path) -> Iterator[bytes]:
    """Every event, as JSON. `watch` may be running."""
    if not os.path.isfile(path := folder / FILE):
        hint = "Give the folder of a watch that this release has run, as the user that ran it."
        raise OutputError(f'There is no log "{path}".', hint)
    busy = OutputError(f'"{path}" is locked, as watch began on a full disk.', "Restart watch.")
    hint = "Read it as the user that runs watch."
    with closing(Database(path, hint, 5, busy=busy, **damage_errors(path))) as log:
        check_format(f'"{path}"', log.value("PRAGMA user_version"), FORMAT, OutputError)
        damage: list[DamageError] = []
        yield from json_lines(log, damage)
    if damage:
        raise DamageError(
            f'"{path}" is damaged, so some events are missing.', "These are the rest."
        )


def period_of(milliseconds: float) -> int:
    return int(milliseconds // _PERIOD_MS * _PERIOD_MS)


def _moment(record: Record) -> datetime:
    return datetime.fromisoformat(record["wall_time"])


def _created(path: Path) -> Path:
    """SQLite would let others read a new file. Its other files take this one's mode."""
    if not os.path.lexists(path):
        with writing(path):
            open_private(path, "xb").close()
    return path
