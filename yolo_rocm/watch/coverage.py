"""When each region was watched, so that an outage is not counted as quiet."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

from yolo_rocm.errors import OutputError
from yolo_rocm.watch.event_log import WATCHED, EventLog, Kind, period_of
from yolo_rocm.watch.status import CameraStatus

_LONGEST_STEP_SECONDS = 10
"""After a longer one, the machine was asleep."""
_SAVE_SECONDS = 60


class Coverage:
    """Any thread may use it. The log holds it as a count of milliseconds."""

    def __init__(self, events: EventLog, clock: Callable[[], float]) -> None:
        self._events, self._clock, self._lock = events, clock, threading.Lock()
        self._unsaved: Counter[tuple[int, Kind]] = Counter()
        self._noted_at = self._saved_at = clock()
        self.outages: dict[str, float] = {}
        """Since when each camera that is unavailable has been so."""

    def note(self, cameras: Sequence[CameraStatus]) -> None:
        """The cameras that work now have done so since the last call."""
        now, period = self._clock(), period_of(1000 * time.time())
        seconds, self._noted_at = min(now - self._noted_at, _LONGEST_STEP_SECONDS), now
        self.outages = {one.name: one.problem_since for one in cameras if one.problem_since}
        with self._lock:
            for camera in (one for one in cameras if one.problem is None):
                for regions in [(), *((one.name,) for one in camera.regions if one.is_counted)]:
                    kind = Kind(camera.name, "", WATCHED, regions)
                    self._unsaved[period, kind] += round(1000 * seconds)
        if now - self._saved_at >= _SAVE_SECONDS:
            self._saved_at = now
            self.save()

    def save(self) -> None:
        with self._lock, suppress(OutputError):  # It is kept for the next try.
            with self._events.transaction():
                self._events.count("counts", self._unsaved, self._clock())
            self._unsaved.clear()
