"""The progress bar and the closing summary of `detect`."""

import logging
import math
import os
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from yolo_rocm.errors import InputError
from yolo_rocm.system import progress
from yolo_rocm.system.pipeline import Pipeline
from yolo_rocm.types import Result, Source

log = logging.getLogger(__name__)

_CLASSES_SHOWN = 12


class Tally:
    def __init__(self, every: int = 1) -> None:
        self._every = every
        self._last: tuple[Source | None, int] = None, 0
        self.frames = 0
        self.failures = 0
        self.total: int | None = None
        self._dropped = self._untracked = 0
        self._labels: Counter[str] = Counter()
        self._start = time.monotonic()

    def add(self, result: Result) -> None:
        if result.error is not None:
            self.failures, self._last = self.failures + 1, (None, 0)
            return
        (last, index), self._last = self._last, (result.origin, result.frame.index)
        goes_on = last is result.origin and result.origin.kind == "video"
        # --motion may leave out the results of still frames.
        self.frames += max(1, (result.frame.index - index) // self._every) if goes_on else 1
        self._dropped += result.frame.dropped
        found = result.detections
        if found.track_ids is None:
            self._untracked += 1
            self._labels.update(found.labels.tolist())
        elif found.parents is not None:  # What a second detector finds has no track.
            self._labels.update(found.labels[found.track_ids < 0].tolist())

    def add_counts(self, frames: int, failures: int, labels: Counter[str], seconds: float) -> None:
        """For a part done elsewhere in `seconds`. The time before the first part is start-up."""
        if not (self.frames or self.failures):
            self._start = max(self._start, time.monotonic() - seconds)
        self.frames += frames
        self._untracked += frames
        self.failures += failures
        self._labels += labels

    def count_ahead(self, pipeline: Pipeline, sources: Iterable[Source], every: int) -> None:
        """Finds the total on a thread of its own, so that the first result does not wait."""

        def count() -> None:
            total = 0
            for source in sources:
                if source.kind in ("live", "web") or pipeline.stopped.is_set():
                    return
                total += _frames_in(source, every)
            self.total = total

        pipeline.spawn(count)

    def summarise(self, objects: Counter[str] | None = None) -> None:
        """`objects` are those that were tracked."""
        seconds = progress.working_seconds(self._start)
        parts = [
            f"{self.frames:,} frames in {seconds:.1f} s ({self.frames / seconds:.1f} per second)"
        ]
        parts += [f"{self.failures:,} failed"] * bool(self.failures)
        parts += [f"{self._dropped:,} dropped to keep up"] * bool(self._dropped)
        log.info("%s.", ", ".join(parts))
        if objects or self.frames > self._untracked:
            log.info("Objects: %s.", _listed(objects or Counter()))
        if self._untracked or self._labels:
            log.info("Detections: %s.", _listed(self._labels))


def _listed(labels: Counter[str]) -> str:
    counts = [f"{label} {count:,}" for label, count in labels.most_common(_CLASSES_SHOWN)]
    if hidden := len(labels) - len(counts):
        counts.append(f"and {hidden} more classes")
    return ", ".join(counts) or "none"


def _frames_in(source: Source, every: int) -> int:
    if source.kind == "video" and os.path.isfile(source.location):
        from yolo_rocm.inputs.video import count_frames

        with suppress(InputError):
            return math.ceil(count_frames(source) / every)
    return 1


@contextmanager
def progress_bar(tally: Tally) -> Iterator[None]:
    from rich import progress as bars
    from rich.console import Console, RenderableType

    class Bar(bars.Progress):
        def get_renderables(self) -> Iterable[RenderableType]:
            """Reads the tally at each refresh, so that the bar costs a frame nothing."""
            done = tally.frames + tally.failures
            for task in self.tasks:
                self.update(task.id, completed=done, total=tally.total)
                task.fields["rate"] = f"{task.speed or 0:.1f} frames/s"
            return super().get_renderables()

    bar = Bar(
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TextColumn("{task.fields[rate]}"),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left"),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=sys.stdout.isatty(),
    )
    bar.add_task("", total=None, rate="")
    with progress.displayed_by(progress.log_lines), bar:
        yield
