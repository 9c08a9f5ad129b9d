"""--line and --zone: follows each video, camera or folder of frames, and reports its events."""

import itertools
import logging
import threading
from collections import Counter
from collections.abc import Callable

from yolo_rocm.settings.regions import Region
from yolo_rocm.stages.stage import PerSequence, ResultStage
from yolo_rocm.types import Result, Source
from yolo_rocm.vision.analytics import Analytics, Event
from yolo_rocm.vision.track import STILLS_PER_SECOND

log = logging.getLogger(__name__)

_CAPTIONS = "captions"


def captions(result: Result) -> list[str]:
    """The running totals of each line and zone."""
    return list(result.notes.get(_CAPTIONS, ()))


class Footage:
    """One video, camera or folder of frames, as far as it has been counted."""

    def __init__(self, source: Source, regions: tuple[Region, ...]) -> None:
        self.source, self.analytics = source, Analytics.of(regions)
        self.is_live, is_folder = source.kind == "live", source.kind == "image"
        self.name = (source.name.rpartition("/")[0] or ".") if is_folder else source.name
        self.time = self.end = 0.0
        """When its latest frame starts and ends."""
        self.wall_start: float | None = None
        """The wall-clock time of a camera's time 0, going by its latest frame."""
        self.is_over = False
        self._stills = itertools.count()

    def update(self, result: Result) -> list[Event]:
        frame = result.frame
        index = next(self._stills) if frame.time is None else frame.index
        self.time = time = index / STILLS_PER_SECOND if frame.time is None else frame.time
        self.end = time + 1 / (frame.frames_per_second or STILLS_PER_SECOND)
        if frame.wall_time is not None:
            self.wall_start = frame.wall_time - time
        return self.analytics.update(result.detections, (frame.height, frame.width), time, index)

    def caption(self, region: Region) -> str:
        totals: Counter[str] = Counter()
        for (name, _, way), count in self.analytics.counts.items():
            totals[way] += count * (name == region.name)
        if region.kind == "line":
            return f"{region.name}: {totals['in']} in, {totals['out']} out"
        now = self.analytics.occupancy(region.name).total()
        return f"{region.name}: {now} now, {totals['enter']} entered"


class Count(ResultStage):
    """It follows `Track`. Any thread may close it."""

    def __init__(
        self,
        regions: tuple[Region, ...],
        report: Callable[[Footage, list[Event]], None],
        adds_captions: bool = False,
    ) -> None:
        """`report` is called for each frame, and once more when its footage is over."""
        self._regions, self._report = regions, report
        self._captioned = [one for one in regions if one.is_counted and adds_captions]
        self._current: PerSequence[Footage] = PerSequence()
        self._open: list[Footage] = []
        self._lock, self._is_closed = threading.Lock(), False

    def apply(self, result: Result) -> Result:
        with self._lock:
            if self._is_closed:  # After Ctrl-C, a drawing thread can outlast the run.
                return result
            source = result.origin
            if result.error is None:
                footage = self._current.get(source, lambda: self._start(source))
                # Cameras come after all the files.
                self._end(lambda one: one not in self._current or footage.is_live > one.is_live)
                self._report(footage, footage.update(result))
                result.notes[_CAPTIONS] = list(map(footage.caption, self._captioned))
            elif source.kind == "live" and result.failed_frame is None:
                # The camera was given up, and the others may run for days.
                self._end(lambda one: one.source is source)
        return result

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._end(lambda _: True)

    def _start(self, source: Source) -> Footage:
        if source.kind == "image":
            notice = "Images in a folder are taken as frames, %g a second."
            log.info(notice, STILLS_PER_SECOND, extra={"once": True})
        self._open.append(footage := Footage(source, self._regions))
        return footage

    def _end(self, is_over: Callable[[Footage], bool]) -> None:
        for footage in list(filter(is_over, self._open)):
            self._open.remove(footage)
            footage.is_over = True
            self._report(footage, footage.analytics.close())
