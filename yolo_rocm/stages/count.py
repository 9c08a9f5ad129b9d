"""--line and --zone: follows each recording, camera or folder of frames, and reports its events."""

import logging
import threading
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from operator import itemgetter
from typing import NamedTuple

from yolo_rocm.settings.regions import Region
from yolo_rocm.stages.stage import PerSequence, ResultStage
from yolo_rocm.stages.view import view_of
from yolo_rocm.types import Result, Source
from yolo_rocm.vision.analytics import CONFIRM_SECONDS, Analytics, Event
from yolo_rocm.vision.track import STILLS_PER_SECOND

log = logging.getLogger(__name__)

_STILLS_TO_CONFIRM = round(CONFIRM_SECONDS * STILLS_PER_SECOND) + 1
_SEAMLESS_SECONDS = 0.5
_CAPTIONS, _CROSSINGS = "captions", "crossings"


def crossings(result: Result) -> set[str]:
    """The labels whose crossing of a line this frame has confirmed."""
    return set(result.notes.get(_CROSSINGS, ()))


def captions(result: Result) -> list[str]:
    """The running totals of each line and zone."""
    return list(result.notes.get(_CAPTIONS, ()))


class Moment(NamedTuple):
    """A time in some footage, as its own file has it."""

    source: Source
    name: str
    """The file's or the camera's. For images it is their folder's."""
    time: float
    wall_time: datetime | None


class Footage:
    """One recording, camera or folder of frames, as far as it has been counted.

    Its times, and those of its events, run on from file to file. `at` gives a file's own.
    """

    def __init__(self, first: Result) -> None:
        self.latest, self._regions = first, view_of(first).regions
        self.analytics, source = Analytics.of(self._regions), first.origin
        self.is_live, self.is_folder = source.kind == "live", source.kind == "image"
        self.name = (source.name.rpartition("/")[0] or ".") if self.is_folder else source.name
        self.time = self.end = 0.0
        """When its latest frame starts and ends."""
        self.gaps = 0
        """How often footage has been missing."""
        self.is_over = False
        self._files: list[tuple[float, Source, datetime | None]] = []
        """Each with the time of its first frame, and that of its EXIF."""
        self._lacks_end = False
        self._stills = self._stills_in_scene = self._tracks = self._objects = 0

    @property
    def source(self) -> Source:
        """Of its latest frame."""
        return self.latest.origin

    def at(self, time: float) -> Moment:
        _, source, exif_time = self._files[self._file_at(time)]
        if self.is_folder:
            return Moment(source, self.name, time, exif_time)
        if self.is_live and (latest := self.latest.frame.wall_time) is not None:
            wall_time = datetime.fromtimestamp(latest - self.time + time).astimezone()
            return Moment(source, self.name, time, wall_time)
        time -= source.offset
        return Moment(source, source.name, time, source.time_at(time))

    def files(self, start: float, end: float) -> list[Source]:
        """Those that hold a stretch of a recording."""
        return [one[1] for one in self._files[self._file_at(start) : self._file_at(end) + 1]]

    def note_failure(self) -> None:
        """One of its files could not be read to the end."""
        self._lacks_end = True

    def update(self, result: Result) -> list[Event]:
        frame, found, events = result.frame, result.detections, []
        index, time = frame.index, frame.recording_time
        if time is None:
            del self._files[: self._file_at(self.analytics.settled_time)]
            if view_of(result).movement.is_cut:
                events = self._end_scene()
            index, time = self._stills, self._stills / STILLS_PER_SECOND
            self._stills, self._stills_in_scene = index + 1, self._stills_in_scene + 1
            self._tracks = max(
                [self._tracks, *(() if found.track_ids is None else found.track_ids)]
            )
        time = max(time, self.time)  # A file can be longer than its header says.
        if self._files and result.origin is self.source:
            self.gaps += frame._stretch.gaps_before != self.latest.frame._stretch.gaps_before
        else:
            self.gaps += self._lacks_end and time - self.end > _SEAMLESS_SECONDS
            self._files.append((time, result.origin, frame._exif_time))
            self._lacks_end = False
        self.latest, self.time = result, time
        self.end = time + 1 / (frame.frames_per_second or STILLS_PER_SECOND)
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

    def _file_at(self, time: float) -> int:
        return max(0, bisect_right(self._files, time, key=itemgetter(0)) - 1)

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
        self._current: PerSequence[Footage] = PerSequence(joins_files=True)
        self._open: list[Footage] = []
        self._lock, self._is_closed = threading.Lock(), False

    def apply(self, result: Result) -> Result:
        with self._lock:
            if self._is_closed:  # After Ctrl-C, a drawing thread can outlast the run.
                return result
            source = result.origin
            self._end(lambda one: _is_other_video(one.source, source))
            if result.error is None and result.detections.track_ids is not None:
                regions = view_of(result).regions
                footage = self._current.get(source, lambda: self._start(result))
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
                for footage in self._open:
                    if footage.source.sequence is source.sequence and not result.failed_frame:
                        footage.note_failure()
        return result

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._end(lambda _: True)

    def _start(self, first: Result) -> Footage:
        if first.origin.kind == "image":
            notice = "Images of one scene are taken as frames, %g a second, and others as photos."
            log.info(notice, STILLS_PER_SECOND, extra={"once": True})
        self._open.append(footage := Footage(first))
        return footage

    def _end(self, is_over: Callable[[Footage], bool]) -> None:
        for footage in list(filter(is_over, self._open)):
            self._open.remove(footage)
            self._report(footage, footage.close())


def _is_other_video(source: Source, newest: Source) -> bool:
    return source.kind == "video" and source.sequence is not newest.sequence
