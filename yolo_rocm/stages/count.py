"""--line and --zone: follows each video, camera or folder of frames, and reports its events."""

import logging
import threading
from collections import Counter
from collections.abc import Callable

from yolo_rocm.settings.regions import Region
from yolo_rocm.stages.stage import PerSequence, ResultStage
from yolo_rocm.stages.view import view_of
from yolo_rocm.types import Result, Source
from yolo_rocm.vision.analytics import CONFIRM_SECONDS, Analytics, Event
from yolo_rocm.vision.track import STILLS_PER_SECOND

log = logging.getLogger(__name__)

_STILLS_TO_CONFIRM = round(CONFIRM_SECONDS * STILLS_PER_SECOND) + 1
_CAPTIONS, _CROSSINGS = "captions", "crossings"


def crossings(result: Result) -> set[str]:
    """The labels whose crossing of a line this frame has confirmed."""
    return set(result.notes.get(_CROSSINGS, ()))


def captions(result: Result) -> list[str]:
    """The running totals of each line and zone."""
    return list(result.notes.get(_CAPTIONS, ()))


class Footage:
    """One video, camera or folder of frames, as far as it has been counted."""

    def __init__(self, source: Source, regions: tuple[Region, ...]) -> None:
        self.source, self.analytics, self._regions = source, Analytics.of(regions), regions
        self.is_live, is_folder = source.kind == "live", source.kind == "image"
        self.name = (source.name.rpartition("/")[0] or ".") if is_folder else source.name
        self.time = self.end = 0.0
        """When its latest frame starts and ends."""
        self.gaps = 0
        """How often footage has been missing."""
        self.wall_start: float | None = None
        """The wall-clock time of a camera's time 0, going by its latest frame."""
        self.is_over = False
        self._stills = self._stills_in_scene = self._tracks = self._objects = 0

    def update(self, result: Result) -> list[Event]:
        frame, found, events = result.frame, result.detections, []
        index, time = frame.index, frame.time
        if time is None:
            if view_of(result).movement.is_cut:
                events = self._end_scene()
            index, time = self._stills, self._stills / STILLS_PER_SECOND
            self._stills, self._stills_in_scene = index + 1, self._stills_in_scene + 1
            self._tracks = max(
                [self._tracks, *(() if found.track_ids is None else found.track_ids)]
            )
        self.time, self.gaps = time, frame._stretch.gaps_before
        self.end = time + 1 / (frame.frames_per_second or STILLS_PER_SECOND)
        if frame.wall_time is not None:
            self.wall_start = frame.wall_time - time
        return events + self._noting(
            self.analytics.update(found, (frame.height, frame.width), time, index)
        )

    def close(self) -> list[Event]:
        self.is_over, events = True, self._end_scene()
        if self._tracks >= max(1, 2 * self._objects):
            log.warning(
                'Only %d of the %d objects in "%s" were counted. Its images show one scene, so '
                "they were taken as frames, in which an object must stay for %d. If they are "
                "separate photos, use their detections in --results.",
                *(self._objects, self._tracks, self.name, _STILLS_TO_CONFIRM),
            )
        return events

    def _end_scene(self) -> list[Event]:
        """A photo is a scene of its own, whose objects all count."""
        analytics, is_glimpse = self.analytics, 0 < self._stills_in_scene < _STILLS_TO_CONFIRM
        events = self._noting(analytics.close_glimpse() if is_glimpse else analytics.close())
        analytics.regions, self._stills_in_scene = self._regions, 0
        return events

    def _noting(self, events: list[Event]) -> list[Event]:
        self._objects += sum(event.type == "appear" for event in events)
        return events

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
        report: Callable[[Footage, list[Event]], None],
        adds_captions: bool = False,
    ) -> None:
        """`report` is called for each frame, and once more when its footage is over."""
        self._report, self._adds_captions = report, adds_captions
        self._current: PerSequence[Footage] = PerSequence()
        self._open: list[Footage] = []
        self._lock, self._is_closed = threading.Lock(), False

    def apply(self, result: Result) -> Result:
        with self._lock:
            if self._is_closed:  # After Ctrl-C, a drawing thread can outlast the run.
                return result
            source = result.origin
            if result.error is None:
                regions = view_of(result).regions
                footage = self._current.get(source, lambda: self._start(source, regions))
                # Cameras come after all the files.
                self._end(lambda one: one not in self._current or footage.is_live > one.is_live)
                self._report(footage, events := footage.update(result))
                result.notes[_CROSSINGS] = [event.label for event in events if event.line]
                captioned = (one for one in regions if one.is_counted and self._adds_captions)
                result.notes[_CAPTIONS] = list(map(footage.caption, captioned))
            elif source.kind == "live" and result.failed_frame is None:
                # The camera was given up, and the others may run for days.
                self._end(lambda one: one.source is source)
            else:
                self._end(lambda one: one.source.kind == "video" and one.source is not source)
        return result

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._end(lambda _: True)

    def _start(self, source: Source, regions: tuple[Region, ...]) -> Footage:
        if source.kind == "image":
            notice = "Images of one scene are taken as frames, %g a second, and others as photos."
            log.info(notice, STILLS_PER_SECOND, extra={"once": True})
        self._open.append(footage := Footage(source, regions))
        return footage

    def _end(self, is_over: Callable[[Footage], bool]) -> None:
        for footage in list(filter(is_over, self._open)):
            self._open.remove(footage)
            self._report(footage, footage.close())
