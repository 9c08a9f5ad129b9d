"""Numbers events and logs them. While the log cannot be written, it holds them back."""

import logging
import secrets
import threading
from collections import Counter, deque
from collections.abc import Iterator
from datetime import date
from itertools import chain, islice

from yolo_rocm.errors import OutputError
from yolo_rocm.system.files import writing
from yolo_rocm.watch.event_log import Entry, EventLog, Kind, number, parse, place
from yolo_rocm.watch.folder import encode
from yolo_rocm.watch.inventory import Inventory
from yolo_rocm.watch.reserve import Reserve
from yolo_rocm.watch.status import Record

log = logging.getLogger(__name__)

MAX_UNWRITTEN = 10_000
_RECENT = 100
_RECORDS_PER_WRITE = 200  # Keeps each try at a full disk short.


class Journal:
    """Any thread may use it. What it gives includes the events that wait to be written.

    Those wait in the reserve, and once that is full, in memory alone.
    """

    def __init__(self, events: EventLog, inventory: Inventory) -> None:
        self.problem: str | None = None
        self._events, self._now = events, inventory.now
        self._lock = threading.Lock()
        self._unwritten: deque[Entry] = deque()
        self._lost = 0
        end = events.next_number()
        with writing(inventory.folder):
            self._reserve = Reserve(inventory.folder)
            kept = [one for one in map(parse, self._reserve.load()) if one and number(one) >= end]
        days = (one.get("known_at", date.today().isoformat())[:10] for one in kept)
        self._reserved = deque(Entry(*one, self._now()) for one in zip(kept, days, strict=True))
        self._lost_before, after_loss = self._reserve.loss()
        if self._lost_before:
            lost = self._lost_before
            log.error("The log lacks %d events, which the last run could not write.", lost)
        after_kept = (number(record) + 1 for record in kept)
        self.next_number = max(end, after_loss, *after_kept, *events.cursors().values())
        latest = events.records("ORDER BY number DESC LIMIT ?", _RECENT)
        self._recent = deque([*reversed(latest), *kept], _RECENT)
        self._left_open = {place(record): record for record in events.open_records()}
        for record in kept:
            if record["type"] in ("appear", "enter"):
                self._left_open[place(record)] = record
            elif record["type"] != "cross":
                self._left_open.pop(place(record), None)
        self._day = ""
        self._totals: Counter[Kind] = Counter()
        self.flush()

    def append(self, records: list[Record]) -> list[Record]:
        with self._lock:
            today, logged = self._today(), []
            for record in records:
                # The random part keeps ids distinct after the folder is lost or restored.
                logged.append({**record, "id": f"{self.next_number}-{secrets.token_hex(6)}"})
                self._unwritten.append(Entry(logged[-1], today, self._now()))
                self.next_number += 1
            self._totals.update(map(Kind.of, records))
            self._recent.extend(logged)
            self._write()
            return [dict(record) for record in logged]

    def read(self, start: int, most: int) -> list[Record]:
        """The records from number `start` on."""
        with self._lock:
            waiting = (one.record for one in self._waiting() if number(one.record) >= start)
            return [*islice(chain(self._events.read(start, most), waiting), most)]

    def snapshots(self, start: float) -> dict[str, int]:
        """Those that events name from number `start` on, each with the last to name it."""
        with self._lock:
            waiting = {one.get("snapshot", ""): number(one) for one, *_ in self._waiting()}
            return self._events.snapshots(start) | waiting

    def oldest_number(self) -> int:
        with self._lock:
            first_waiting = next((number(one.record) for one in self._waiting()), None)
            return self._events.oldest_number() or first_waiting or self.next_number

    def totals(self, camera: str) -> dict[tuple[str, str, str], int]:
        with self._lock:
            self._today()
            counts = self._totals.items()
            return {k.counter: n for k, n in counts if k.camera == camera and k.type != "leave"}

    def left_open(self) -> list[Record]:
        """The `appear` and `enter` events that had no `leave` or `exit` when this run began."""
        return [dict(record) for record in self._left_open.values()]

    def recent(self) -> list[Record]:
        with self._lock:
            return [dict(record) for record in reversed(self._recent)]

    def flush(self) -> None:
        """Tries a full disk again."""
        with self._lock:
            self._write()

    def close(self) -> None:
        """Raises if this run has lost events."""
        self.flush()
        if self._reserved:
            log.warning("%d events are kept, for the next run to log.", len(self._reserved))
        if lost := self._lost + len(self._unwritten):
            raise OutputError(
                f'{lost} events are lost, as "{self._events.path}" could not be written.',
                "Free some space, or let this user write there.",
            )

    def _waiting(self) -> Iterator[Entry]:
        return chain(self._reserved, self._unwritten)

    def _today(self) -> str:
        """Also makes the totals today's."""
        if (today := date.today().isoformat()) != self._day:
            self._day = today
            self._totals = Counter(Kind.of(r) for r, day, _ in self._waiting() if day == today)
            try:
                self._totals += self._events.totals(today)
            except OutputError as error:
                log.error("Today's totals start over. %s", error)
        return today

    def _write(self) -> None:
        try:
            self._events.reopen_if_deleted()
            for waiting in (self._reserved, self._unwritten):
                while entries := list(islice(waiting, _RECORDS_PER_WRITE)):
                    self._events.add(entries)
                    for _ in entries:
                        waiting.popleft()
            self._reserve.renew()
        except OutputError as error:
            self._hold_back()
            problem = f"{error} Until then, events wait to be logged."
            if self.problem is None:
                log.warning("%s", problem)
            self.problem = problem + f" {self._lost} were not logged." * bool(self._lost)
        else:
            if self.problem:
                lost = self._lost_before + self._lost
                log.warning("The log is written again. It lacks %d events.", lost)
            self.problem = None
        # As if the run ended now, since a kill gives no notice.
        self._reserve.note_loss(self._lost + len(self._unwritten), self.next_number)

    def _hold_back(self) -> None:
        unwritten = self._unwritten
        while kept := self._reserve.keep([*map(_line, islice(unwritten, _RECORDS_PER_WRITE))]):
            self._reserved.extend(unwritten.popleft() for _ in range(kept))
        while len(unwritten) > MAX_UNWRITTEN:
            unwritten.popleft()
            self._lost += 1


def _line(entry: Entry) -> bytes:
    return encode(entry.record) + b"\n"
