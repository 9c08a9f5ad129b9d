"""--blur: delays each frame until later ones are known, and then sets what to hide in it."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from yolo_rocm.errors import SettingError, YoloRocmError
from yolo_rocm.inputs.frames import PerSequence
from yolo_rocm.models.labels import select_classes
from yolo_rocm.options import Options
from yolo_rocm.types import Array, Labels, Result
from yolo_rocm.vision.blur import HOLD_SECONDS, Candidates, Timeline

log = logging.getLogger(__name__)

MAX_WAITING_BYTES = 800_000_000
"""For all cameras together. It holds a second of 4K at 30 frames a second."""
_STALLED_SECONDS = 3 * HOLD_SECONDS


def hidden_classes(options: Options, labels: Labels) -> Array | None:
    """A mask over class ids, or None without --blur."""
    if options.blur is None:
        if options.solid:
            raise SettingError("--solid has nothing to act on.", "Name classes with --blur.")
        return None
    if not options.blur or (options.output is None and options.crops is None):
        raise SettingError("--blur has nothing to act on.", "Name classes, and add --output.")
    if options.motion:
        raise SettingError(
            "--motion skips frames with little change, where --blur could leave someone visible.",
            "Drop --motion.",
        )
    hidden = select_classes(labels, options.blur, "--blur")
    if options.classes and (hidden & ~select_classes(labels, options.classes)).any():
        raise SettingError(
            "--classes leaves out a class in --blur, which would stay visible.",
            "Add it to --classes.",
        )
    return hidden


class _Waiting(NamedTuple):
    result: Result
    place: tuple[Timeline, Candidates] | None = None
    """None for an image or a failure, which is delayed only to keep the order."""
    nbytes: int = 0


class LookAhead:
    """Sets each result's `covers`, and keeps their order."""

    def __init__(self, classes: Array) -> None:
        self._classes = classes
        self._timelines: PerSequence[Timeline] = PerSequence()
        self._waiting: deque[_Waiting] = deque()
        self._bytes, self._has_warned = 0, False

    def through(self, results: Iterable[Result], is_last: bool = True) -> Iterator[Result]:
        """Unless `is_last`, the final frames wait for the next call."""
        try:
            for result in results:
                self._add(result)
                while self._waiting and (self._is_ready(result) or self._is_full()):
                    yield self._release()
        except YoloRocmError:  # The results from before the error come first.
            yield from self._release_all()
            raise
        if is_last:
            yield from self._release_all()

    def _add(self, result: Result) -> None:
        waiting = _Waiting(result)
        if result.error is None:
            frame = result.frame
            candidates = Candidates(result.detections, self._classes, (frame.height, frame.width))
            nbytes = frame.height * frame.width * 3
            if frame.time is None:
                result.covers = candidates.alone()
            else:
                timeline = self._timelines.get(result.origin, Timeline)
                timeline.add(candidates, frame.time)
                waiting = _Waiting(result, (timeline, candidates), nbytes)
        self._waiting.append(waiting)
        self._bytes += waiting.nbytes

    def _is_ready(self, newest: Result) -> bool:
        """Whether the oldest result has nothing more to wait for."""
        oldest, place, _ = self._waiting[0]
        if place is None or place[0].now - place[1].time >= HOLD_SECONDS:
            return True
        if newest.origin is oldest.origin:
            return False
        if oldest.origin.kind != "live":  # Its video has ended.
            return True
        # A camera that has stopped must not hold up the others.
        arrived, now = oldest.frame.wall_time, None if newest.error else newest.frame.wall_time
        return arrived is not None and now is not None and now - arrived > _STALLED_SECONDS

    def _is_full(self) -> bool:
        is_full = self._bytes > MAX_WAITING_BYTES
        if is_full and not self._has_warned:
            self._has_warned = True
            log.warning(
                "A second of frames takes more than %d MB, so --blur looks less far ahead. "
                "Check the moments at which someone comes into view.",
                MAX_WAITING_BYTES // 1_000_000,
            )
        return is_full

    def _release_all(self) -> Iterator[Result]:
        while self._waiting:
            yield self._release()

    def _release(self) -> Result:
        result, place, nbytes = self._waiting.popleft()
        self._bytes -= nbytes
        if place is not None:
            result.covers = place[0].covers(place[1])
        return result
