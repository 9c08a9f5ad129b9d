"""--events: JSON lines, in order of time."""

import heapq
import itertools
import json
import math
from collections import defaultdict
from dataclasses import replace

from yolo_rocm.outputs.records import event_record, iso_time
from yolo_rocm.outputs.tables import Tables
from yolo_rocm.stages.count import Footage
from yolo_rocm.vision.analytics import Event


class EventWriter:
    def __init__(self, tables: Tables) -> None:
        self._tables, self._order = tables, itertools.count()
        self._waiting: defaultdict[Footage, list[tuple[float, int, str]]] = defaultdict(list)

    def add(self, footage: Footage, events: list[Event]) -> None:
        """A camera's events go out at once. A file's wait until no earlier one can come."""
        waiting, lines = self._waiting[footage], []
        for event in events:
            heapq.heappush(waiting, (event.time, next(self._order), _line(footage, event)))
        goes_on = waiting and not (footage.is_live or footage.is_over)
        settled = footage.analytics.settled_time if goes_on else math.inf
        while waiting and waiting[0][0] < settled:
            lines.append(heapq.heappop(waiting)[2])
        self._tables.add("events", "".join(lines))
        if footage.is_over:
            del self._waiting[footage]


def _line(footage: Footage, event: Event) -> str:
    source, name, time, wall_time = footage.at(event.time)
    record = event_record(name, replace(event, time=time))
    if wall_time:
        record["wall_time"] = iso_time(wall_time)
    if source.recording:
        record["recording"] = source.recording.name
    return f"{json.dumps(record)}\n"
