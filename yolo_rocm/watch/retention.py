"""Keeps the log within its age and size limits."""

from itertools import takewhile
from sqlite3 import Row

from yolo_rocm.watch.event_log import NOT_OPEN, EventLog

_BATCH = 1000
"""Events wait to be logged meanwhile."""
_LEAST_KEPT = 100
_BYTES_PER_COUNT = 46
"""With its entry in the index."""
_DAYS_WITH_TOTALS = 3  # Correcting the clock can return to an earlier date.
_OLDEST = f"SELECT number, logged FROM events WHERE {NOT_OPEN} ORDER BY number LIMIT ?"


def prune(events: EventLog, expired: float, first_awaited: float, max_bytes: float) -> None:
    """Deletes one batch of the oldest events if they are past a limit. Only age deletes counts.

    `expired` is a time on the steady clock. It spares the events from number `first_awaited` on.
    """

    def is_expired(event: Row) -> bool:
        return bool(event["number"] < first_awaited and event["logged"] < expired)

    with events.transaction():
        size = events.value("PRAGMA page_count") * events.value("PRAGMA page_size")
        if size > max_bytes and size - _counts_bytes(events) > max_bytes:
            end = events.next_number()
            spare = end - (events.oldest_number() or end) - _LEAST_KEPT
            due = events.run(_OLDEST, max(0, min(spare // 20 + 1, _BATCH)))
        else:
            due = [*takewhile(is_expired, events.stream(_OLDEST, _BATCH))]
        if due:
            last = due[-1]["number"]
            events.skip_to(last + 1)
            events.run(f"DELETE FROM events WHERE number <= ? AND {NOT_OPEN}", last)
            has_events = "EXISTS (SELECT 1 FROM events WHERE object = objects.number)"
            events.run(f"DELETE FROM objects WHERE number <= ? AND NOT {has_events}", last)
        # Whole periods go, as a part of one would read as a low count.
        periods = "SELECT period FROM counts WHERE logged < ? LIMIT ?"
        events.run(f"DELETE FROM counts WHERE period IN ({periods})", expired - 3600, _BATCH)
        days = "SELECT day FROM totals GROUP BY day ORDER BY max(logged) DESC LIMIT -1 OFFSET ?"
        events.run(f"DELETE FROM totals WHERE day IN ({days})", _DAYS_WITH_TOTALS)


def _counts_bytes(events: EventLog) -> int:
    return int(_BYTES_PER_COUNT * events.value("SELECT count(*) FROM counts"))
