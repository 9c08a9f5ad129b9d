"""Finds the video files that are one recording: one camera's, each starting as the last ends.

A file continues another if `camera_of` gives both the same path, it starts within the limits below
of the other's end, and they have the same codec, size and scene.
"""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from difflib import SequenceMatcher
from functools import cached_property
from itertools import chain, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import cv2
import numpy as np

from yolo_rocm.errors import InputError
from yolo_rocm.inputs.capture_times import seconds_between, time_in_name
from yolo_rocm.inputs.frames import each_stream
from yolo_rocm.types import Array, Recording, Source

if TYPE_CHECKING:
    import av

log = logging.getLogger(__name__)

_NAMED_SECONDS = 1.0
"""How far off a start time can be that is given in whole seconds."""
_MOST_OVERLAP_SECONDS, _LONGEST_BREAK_SECONDS = 2.0, 3.0
_STREAM_CLOCK_SECONDS = 0.5
_SAMPLE_SIZE = (48, 27)
_SAME_LEVELS, _SAME_SHARE, _SAME_CORRELATION = 12, 0.7, 0.8
_LAST_SECONDS = (0, 12)
"""How far before the end to seek. MPEG-TS has no index, so a seek may pass the last keyframe."""
_RECORDINGS_SHOWN = 20
_MANY_FILES = 100

_DATED_FOLDER = re.compile(r"(19|20)\d\d([-_./]?\d\d){2}([-_/ T]?\d\d(?=/)|[AP]M)?|(?<=/dav/)\d\d")
_CHANNEL = r"(?P<channel>(?<![a-z])(?:cam|camera|ch|channel)[-_ ]?\d+)"
_AFTER_TIME = re.compile(
    rf"{_CHANNEL}|\d+[-_.:]\d\d[-_.:]\d\d|(?=[a-f]*\d)[0-9a-f]{{6,}}|\d{{3,}}|\[[A-Z]\]", re.I
)
"""An end time, a size, a counter, or Dahua's letter for what set it off."""
_SERIAL = re.compile(rf"{_CHANNEL}|[0-9a-f]{{8}}[-0-9a-f]*|\d+(?=\D*$)", re.I)


def camera_of(path: str) -> str:
    """The path, with # for whatever a recorder changes from one file to the next."""

    def masked(match: re.Match[str]) -> str:
        return match["channel"] or "#"

    file = Path(os.path.abspath(path))  # noqa: PTH100
    if named := time_in_name(path):
        stem = f"{named.before}#{_AFTER_TIME.sub(masked, named.after.removesuffix(file.suffix))}"
    else:
        stem = _SERIAL.sub(masked, file.stem)
    return _DATED_FOLDER.sub("#", f"{file.parent}/") + stem + file.suffix


def _is_video_file(source: Source) -> bool:
    return source.kind == "video" and not source.is_paged and os.path.isfile(source.location)


class Recordings:
    """Looks at all the videos first, so that each recording's files can be read in a row."""

    def __init__(self, sources: Iterable[Source]) -> None:
        cameras: defaultdict[str, dict[str, Source]] = defaultdict(dict)
        for video in filter(_is_video_file, sources):
            cameras[camera_of(video.location)][video.name] = video
        self._streams: dict[str, list[Source]] = {}
        """Of each file that was looked into."""
        found = []
        if (count := sum(len(one) for one in cameras.values() if len(one) > 1)) >= _MANY_FILES:
            log.info("Looking into %s videos, to find which are one recording.", f"{count:,}")
        for videos in (videos for videos in cameras.values() if len(videos) > 1):
            self._streams |= (streams := {name: each_stream(one) for name, one in videos.items()})
            for side_by_side in zip_longest(*streams.values()):
                found += _recordings_in(list(filter(None, side_by_side)))
        self._parts: dict[str, list[Source]] = {}
        """By the name of each."""
        for number, files in enumerate(found):
            parts = [file.source for file in files]
            self._parts |= dict.fromkeys((part.name for part in parts), parts)
            if number < _RECORDINGS_SHOWN:
                _announce(files[0], files[-1], len(files))
        if len(found) > _RECORDINGS_SHOWN:
            log.info("Joined %s more recordings.", f"{len(found) - _RECORDINGS_SHOWN:,}")

    def in_order(self, sources: Iterable[Source]) -> Iterator[Source]:
        """A recording takes the place of the first of its files to be listed."""
        begun: set[Recording | None] = set()
        streams = (self._streams.get(file.name) or each_stream(file) for file in sources)
        for source in chain.from_iterable(streams):
            if (parts := self._parts.get(source.name)) is None:
                yield source
            elif parts[0].recording not in begun:
                begun.add(parts[0].recording)
                yield from parts


def joined_as_listed(sources: Iterable[Source]) -> Iterator[Source]:
    """For sources that cannot be listed ahead. A file can only follow the video before it."""
    first: _File | None = None
    last: _File | None = None
    count = 0
    for source in chain.from_iterable(map(each_stream, sources)):
        if not _is_video_file(source):
            last = None
            yield source
            continue
        file = _File(source)
        is_same = last and camera_of(last.source.location) == camera_of(source.location)
        if last and is_same and last.source.stream == source.stream and file.follows(last):
            file.join(last)
            count += 1
        else:
            if first and last and count > 1:
                _announce(first, last, count)
            first, count = file, 1
            file.source = replace(source, recording=Recording(source.name))
        last = file
        yield file.source
    if first and last and count > 1:
        _announce(first, last, count)


def starting_at(start_time: datetime, sources: Iterable[Source]) -> Iterator[Source]:
    """--start-time is the first video's. The other files of its camera move as far."""
    first = None
    for source in sources:
        if source.kind != "video" or source.is_paged:
            yield source
            continue
        first, seconds = first or source, None
        is_same = source.is_file and camera_of(source.location) == camera_of(first.location)
        if source.location == first.location:
            seconds = 0.0
        elif is_same and first.start_time and source.start_time:
            seconds = seconds_between(first.start_time, source.start_time)
        elif source.sequence is first.sequence:
            seconds = source.offset - first.offset
        if seconds is not None:
            yield replace(source, start_time=start_time + timedelta(seconds=seconds))
            continue
        notice = "--start-time is for the first video and what follows from it, not for all."
        log.warning(notice, extra={"once": True})
        yield source
    if first is None:
        log.warning("--start-time is for videos, and there are none.", extra={"once": True})


class _Header(NamedTuple):
    form: tuple[object, ...]
    """What a camera keeps the same."""
    clock: float
    """The time that is stored with its first frame."""
    lead: float
    """From the file's start to that frame."""
    seconds: float


class _File:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._stated = source.start_time

    @cached_property
    def header(self) -> _Header | None:
        """None if it cannot be read, which is reported when its turn comes."""
        import av

        from yolo_rocm.inputs.video import footage_in, frame_rate, open_video, start_seconds

        with suppress(InputError, av.FFmpegError), open_video(self.source, 0) as container:
            stream = footage_in(container)[self.source.stream or 0]
            tick, start = float(stream.time_base or 0), start_seconds(container)
            packets = (packet for packet in container.demux(stream) if packet.size)
            first = next((packet.pts for packet in packets), None)
            # Matroska stores only when its last track ends, and FFmpeg guesses the rest from that.
            is_matroska = container.format.name.startswith("matroska")
            has_start = stream.start_time is not None and not is_matroska
            clock = ((stream.start_time if has_start else first) or 0) * tick
            seconds, rate = 0 if is_matroska else (stream.duration or 0) * tick, frame_rate(stream)
            if seconds <= 0 and container.duration:
                end = container.duration / av.time_base + (0 if is_matroska else start)
                seconds = _end_of_picture(stream, clock, end, rate) - clock
            if seconds <= 0:
                seconds = (1 + sum(1 for _ in packets)) / rate
            form = stream.codec_context.name, stream.height, stream.width
            return _Header(form, clock, clock - start, seconds)
        return None

    def late_after(self, last: "_File") -> float | None:
        """Seconds from the end of `last` to its start. None if no clock tells."""
        if not (self.header and last.header):
            return None
        late = self.header.clock - last.header.clock - last.header.seconds
        # Segments that are cut from one stream keep its clock, which is the more exact.
        is_one_stream = abs(late) < min(_STREAM_CLOCK_SECONDS, last.header.seconds / 2)
        if not (self._stated and last._stated) or self._stated == last._stated:
            return late if is_one_stream else None
        stated_late = seconds_between(last._stated, self._stated) - last.header.seconds
        return late if is_one_stream and abs(stated_late) <= _NAMED_SECONDS else stated_late

    def follows(self, last: "_File") -> bool:
        if (late := self.late_after(last)) is None:
            return False
        assert self.header is not None
        assert last.header is not None
        return (
            -min(_MOST_OVERLAP_SECONDS, last.header.seconds / 2) <= late <= _LONGEST_BREAK_SECONDS
            and self.header.form == last.header.form
            and (_alike(last._first, self._first) or _alike(last._sample(True), self._first))
        )

    def fit(self, last: "_File") -> tuple[float, float]:
        """To choose among several that it follows: by their names, and then their pictures."""
        names = (time_in_name(one.source.location) for one in (self, last))
        ours, theirs = (named.after if named else "" for named in names)
        difference = np.abs(self._first - last._first).mean() if len(last._first) else np.inf
        return SequenceMatcher(None, ours, theirs).ratio(), -float(difference)

    def join(self, last: "_File") -> None:
        """Its frames run on from those of `last`, unless its clock shows that some are missing."""
        assert self.header is not None
        assert last.header is not None
        before, late = last.source, self.late_after(last) or 0
        step = last.header.lead + last.header.seconds - self.header.lead
        step += late if late > _NAMED_SECONDS else 0
        start, stated = before.time_at(step), self._stated
        is_off = start and stated and abs(seconds_between(start, stated)) > _NAMED_SECONDS
        if start is None or (is_off and stated != last._stated):
            start = stated
        offset = before.offset + step
        self.source = replace(
            self.source, start_time=start, recording=before.recording, offset=offset
        )

    @cached_property
    def _first(self) -> Array:
        return self._sample(False)

    def _sample(self, is_last: bool) -> Array:
        """Its first or last frame, small and grey. Empty if that cannot be decoded."""
        import av

        from yolo_rocm.inputs.video import footage_in, open_video

        assert self.header is not None
        end, frame = self.header.clock + self.header.seconds, None
        for seconds in _LAST_SECONDS if is_last else (0,):
            with suppress(InputError, av.FFmpegError), open_video(self.source, 0) as container:
                stream = footage_in(container)[self.source.stream or 0]
                if is_last:
                    container.seek(round((end - seconds) * av.time_base))
                for frame in container.decode(stream):  # noqa: B007
                    if not is_last:
                        break
            if frame is not None:
                grey = frame.to_ndarray(format="gray")
                return cv2.resize(grey, _SAMPLE_SIZE, interpolation=cv2.INTER_AREA).astype("f")
        return np.empty(0)


def _end_of_picture(stream: "av.VideoStream", start: float, end: float, rate: float) -> float:
    """A container's `end` may be its sound's. It stands if the file is cut short."""
    import av

    container: Any = stream.container
    with suppress(av.FFmpegError, ValueError):
        if (earliest := end - _LONGEST_BREAK_SECONDS) > start + 1:
            container.seek(round(earliest * av.time_base))
        times = (one.pts * one.time_base for one in container.demux(stream) if one.pts is not None)
        seen = float(max(times)) + 1 / rate
        return seen if seen >= earliest else end
    return end


def _recordings_in(videos: list[Source]) -> list[list[_File]]:
    """Those of several files. Cameras that record side by side may have like names."""
    files = [file for file in map(_File, videos) if file.header]
    if files and (origin := files[0]._stated) and all(file._stated for file in files):
        files.sort(key=lambda file: seconds_between(origin, file._stated or origin))
    recordings: list[list[_File]] = []
    open_ones: list[list[_File]] = []
    for file in files:
        fitting = [one for one in open_ones if file.follows(one[-1])]
        open_ones = [one for one in open_ones if _may_go_on(one[-1], file)]
        if fitting:
            best = max(fitting, key=lambda one: file.fit(one[-1]))
            if len(best) == 1:
                best[0].source = replace(best[0].source, recording=Recording(best[0].source.name))
            file.join(best[-1])
            best.append(file)
        else:
            recordings.append(best := [file])
        open_ones = [*(one for one in open_ones if one is not best), best]
    return [one for one in recordings if len(one) > 1]


def _may_go_on(last: _File, newest: _File) -> bool:
    late = newest.late_after(last)
    return late is not None and late <= _LONGEST_BREAK_SECONDS


def _alike(a: Array, b: Array) -> bool:
    """Whether two samples show one scene. The second test allows for a change of exposure."""
    if not (len(a) and len(b)):
        return False
    if np.mean(np.abs(a - b) <= _SAME_LEVELS) >= _SAME_SHARE:
        return True
    return bool(a.std() * b.std() and np.corrcoef(a.ravel(), b.ravel())[0, 1] >= _SAME_CORRELATION)


def _announce(first: _File, last: _File, count: int) -> None:
    seconds = last.source.offset + (last.header.seconds if last.header else 0)
    log.info(
        'Joined %s files as one recording of %s, from "%s" to "%s".',
        *(f"{count:,}", timedelta(seconds=round(seconds)), first.source.name, last.source.name),
        extra={"once": True},
    )
