"""--print0 and --sort: prints the inputs with detections, and files them by label."""

import filecmp
import logging
import math
import os
import shutil
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from yolo_rocm.errors import OutputError, reason
from yolo_rocm.outputs.paths import OutputPaths, first_unused, safe_name
from yolo_rocm.settings.outputs import OutputSettings
from yolo_rocm.stages.count import Footage
from yolo_rocm.stages.match import Evidence, matches, sorted_as
from yolo_rocm.stages.stage import REPLAYED
from yolo_rocm.system.files import own_scratch, replacing, writing
from yolo_rocm.system.text import printable
from yolo_rocm.types import Result, Source
from yolo_rocm.vision.analytics import Event

log = logging.getLogger(__name__)

_EMPTY = "empty"
_ROUNDING = 1e-6


@dataclass
class _Input:
    source: Source
    """Of its first video stream, if it has several."""
    videos: defaultdict[Source, Evidence] = field(default_factory=lambda: defaultdict(Evidence))
    labels: set[str] = field(default_factory=set)
    has_failed: bool = False


class Sorter:
    """A file goes under the labels of all its pages or cameras. Originals are only ever read."""

    def __init__(self, outputs: OutputSettings, paths: OutputPaths, every: int) -> None:
        self._outputs, self._paths, self._every = outputs, paths, every
        self._is_wanted = bool(outputs.sort or outputs.print0)
        self._file: _Input | None = None
        self._cameras: dict[Source, _Input] = {}
        self._arrivals: dict[Source, list[str]] = {}
        """The labels that have entered a zone or crossed a line."""
        self._waiting: list[_Input] = []
        """The earlier files of a recording, whose events may be known only in a later one."""
        self._labels: defaultdict[str, set[str]] = defaultdict(set)
        """Of joined files. Each camera in them is a recording, so they come once for each."""
        self._put_in_empty: dict[str, Path] = {}
        """By this run, before a later camera of the same file showed something."""
        self._sorted: Counter[str] = Counter()

    def note_events(self, footage: Footage, events: list[Event]) -> None:
        """Any thread may call it, ahead of the results."""
        for event in events if self._is_wanted and not footage.is_folder else ():
            if event.line or event.zone:
                start = min(event.time, event.time - (event.dwell or 0) + _ROUNDING)
                # An object has had its best looks by the time that it leaves a zone.
                is_early = event.type == "enter" and event.attributes
                labels = [] if is_early else sorted_as(event.label, event.attributes)
                for file in footage.files(start, event.time):
                    self._arrivals.setdefault(file, []).extend(labels)

    def add(self, result: Result) -> None:
        if not self._is_wanted:
            return
        if REPLAYED in result.notes and not self._waits(result.origin):
            return self.finish_files()
        one, source = self._input_of(result.origin), result.origin
        if result.error is not None:
            one.has_failed = True
            return
        if (time := result.frame.time) is None:
            labels = matches(result)
        elif self._outputs.stages.counted:  # Then a video matches exactly if it counts something.
            labels = self._take_arrivals(source, one)
        else:
            frame_seconds = self._every / (result.frame.frames_per_second or math.inf)
            labels = one.videos[source].add(result.detections, time, frame_seconds)
        self._file_under(one, labels)
        if source.kind == "image":
            self.finish_files()

    def finish_files(self) -> None:
        files, self._waiting, self._file = [*self._waiting, self._file], [], None
        for one in filter(None, files):
            self._finish(one)

    def summarise(self) -> None:
        if self._sorted:
            counts = ", ".join(f"{name} {count:,}" for name, count in self._sorted.most_common())
            log.info('Sorted into "%s": %s.', self._outputs.sort, printable(counts))

    def _input_of(self, source: Source) -> _Input:
        one = self._file
        is_same = one and (
            one.source is source or (source.stream and one.source.location == source.location)
        )
        if one and not is_same and self._waits(source) and one.source.sequence is source.sequence:
            self._waiting.append(one)
            self._file = None
        elif not is_same:
            self.finish_files()
        if source.kind == "live":
            return self._cameras.setdefault(source, _Input(source))
        labels = self._labels[source.location] if source.recording else set()
        self._file = self._file or _Input(source, labels=labels)
        return self._file

    def _take_arrivals(self, source: Source, one: _Input) -> set[str]:
        one.videos.setdefault(source, Evidence())
        waiting = self._arrivals.get(source, [])
        return {waiting.pop() for _ in range(len(waiting))}

    def _file_under(self, one: _Input, labels: set[str]) -> None:
        if labels and not one.labels and self._outputs.print0:
            self._print(one.source)
        if labels and not one.labels and one.source.stream:
            self._take_out_of_empty(one.source)
        for label in sorted(labels - one.labels):
            # A class that is itself called "empty" gets a folder of its own.
            self._place(one.source, safe_name(label) + "_class" * (label.lower() == _EMPTY))
        one.labels |= labels

    def _take_out_of_empty(self, source: Source) -> None:
        if path := self._put_in_empty.pop(source.location, None):
            with writing(path):
                path.unlink()
            self._sorted -= Counter([_EMPTY])

    def _waits(self, source: Source) -> bool:
        return bool(source.recording and self._outputs.stages.counted)

    def _finish(self, one: _Input) -> None:
        """Sorts a file with no labels into "empty", unless it failed or is already sorted."""
        folder = self._outputs.sort
        for video, evidence in one.videos.items():
            self._file_under(one, evidence.usual() | set(self._arrivals.pop(video, ())))
        self._arrivals.pop(source := one.source, None)
        if not folder or one.labels or one.has_failed:
            return
        if glimpsed := sorted(set().union(*(video.glimpsed() for video in one.videos.values()))):
            log.info('"%s" shows %s in too few frames to count.', source.name, ", ".join(glimpsed))
        relative, is_resumed = self._relative_path(source), source.first_frame or source.stream
        earlier = (label / relative for label in folder.glob("*/")) if is_resumed else ()
        if not (self._outputs.only_matches or any(map(os.path.lexists, earlier))):
            self._place(source, _EMPTY)

    def _relative_path(self, source: Source) -> Path:
        return self._paths.relative_path(replace(source, stream=None))

    def _print(self, source: Source) -> None:
        name = source.name.removesuffix(f"#{source.stream + 1}" if source.stream else "")
        # A leading dash would be taken for an option by the next command.
        name = f"./{name}" if name.startswith("-") else name
        with writing("standard output"):
            sys.stdout.buffer.write(os.fsencode(name) + b"\0")
            sys.stdout.buffer.flush()

    def _place(self, source: Source, label: str) -> None:
        if (folder := self._outputs.sort) is None:
            return
        original = Path(source.location)

        def holds_another(path: Path) -> bool:
            return os.path.lexists(path) and not _is_copy(path, original)

        wanted = folder / label / self._relative_path(source)
        with writing(wanted):
            # Nothing is replaced, as what is there may be a link to an original.
            if not (target := first_unused(wanted, holds_another)).exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                _copy_or_link(original, target, self._outputs.link)
                if label == _EMPTY and source.recording:
                    self._put_in_empty[source.location] = target
        self._sorted[label] += 1


def _is_copy(path: Path, original: Path) -> bool:
    return path.is_file() and (path.samefile(original) or filecmp.cmp(path, original, False))


def _copy_or_link(original: Path, target: Path, link: str | None) -> None:
    if link is None:
        with replacing(target, own_scratch(target)) as new:
            shutil.copy2(original, new)
        return
    try:
        (target.symlink_to if link == "symbolic" else target.hardlink_to)(original.resolve())
    except OSError as error:
        raise OutputError(
            f'Cannot make "{target}" a {link} link: {reason(error)}.',
            "A hard link must be on the original's file system, and some have no links at all. "
            "Drop --link to copy.",
        ) from error
