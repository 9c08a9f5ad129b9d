"""--blur: delays each frame until later ones are known, and then sets what to hide in it."""

import tempfile
import weakref
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import IO, NamedTuple

import numpy as np

from yolo_rocm.errors import SettingError, YoloRocmError
from yolo_rocm.inputs.frames import PerSequence
from yolo_rocm.models.labels import select_classes
from yolo_rocm.options import Options
from yolo_rocm.storage import writing
from yolo_rocm.types import Array, Image, Labels, Result, Source
from yolo_rocm.vision.blur import HOLD_SECONDS, Candidates, Timeline

MAX_WAITING_BYTES = 800_000_000
"""In memory, for all cameras together: a second of 4K at 30 frames a second. More go to disk."""
_NO_PIXELS: Image = np.empty((0, 0, 3), np.uint8)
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


class _FrameFile:
    """Keeps pixels in a file that has no name, so nothing of them outlasts the run."""

    def __init__(self) -> None:
        self._end = 0
        self._free_offsets: defaultdict[int, list[int]] = defaultdict(list)
        """By their length in bytes."""

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.raw.close)  # Not its buffer, which may fail to flush again.
        return file

    def put(self, image: Image) -> int:
        """Returns the offset."""
        free = self._free_offsets[image.nbytes]
        offset = free.pop() if free else self._end
        self._end = max(self._end, offset + image.nbytes)
        with writing(f"{tempfile.gettempdir()} ($TMPDIR)"):
            self._file.seek(offset)
            self._file.write(np.ascontiguousarray(image).data)
            self._file.flush()
        return offset

    def take(self, offset: int, height: int, width: int) -> Image:
        self._file.seek(offset)
        content = self._file.read(height * width * 3)
        self._free_offsets[len(content)].append(offset)
        return np.frombuffer(content, np.uint8).reshape(height, width, 3)


class _Waiting(NamedTuple):
    result: Result
    place: tuple[Timeline, Candidates] | None = None
    """None for an image or a failure, which is delayed only to keep the order."""
    nbytes: int = 0
    offset: int | None = None
    """Of its pixels, if they are on disk."""


class LookAhead:
    """Sets each result's `covers`, and keeps their order."""

    def __init__(self, classes: Array) -> None:
        self._classes = classes
        self._timelines: PerSequence[Timeline] = PerSequence()
        self._waiting: deque[_Waiting] = deque()
        self._bytes, self._on_disk = 0, _FrameFile()
        self._arrivals: defaultdict[Source, deque[float]] = defaultdict(lambda: deque(maxlen=2))
        """When each camera's last two frames came."""

    def through(self, results: Iterable[Result], is_last: bool = True) -> Iterator[Result]:
        """Unless `is_last`, the final frames wait for the next call."""
        try:
            for result in results:
                self._add(result)
                while self._waiting and self._is_ready(result):
                    yield self._release()
        except YoloRocmError:  # The results from before the error come first.
            yield from self._release_all()
            raise
        if is_last:
            yield from self._release_all()

    def _add(self, result: Result) -> None:
        if result.error is not None:
            self._waiting.append(_Waiting(result))
            return
        frame = result.frame
        candidates = Candidates(result.detections, self._classes, (frame.height, frame.width))
        if frame.time is None:
            result.covers = candidates.alone()
            self._waiting.append(_Waiting(result))
            return
        timeline = self._timelines.get(result.origin, Timeline)
        timeline.add(candidates, frame.time)
        if result.origin.kind == "live" and frame.wall_time is not None:
            self._arrivals[result.origin].append(frame.wall_time)
        if self._bytes + frame.nbytes <= MAX_WAITING_BYTES:
            self._bytes += frame.nbytes
            self._waiting.append(_Waiting(result, (timeline, candidates), frame.nbytes))
        else:
            offset = self._on_disk.put(frame.image)
            emptied = _with_pixels(result, _NO_PIXELS)
            self._waiting.append(_Waiting(emptied, (timeline, candidates), offset=offset))

    def _is_ready(self, newest: Result) -> bool:
        """Whether the oldest result has nothing more to wait for."""
        oldest, place, *_ = self._waiting[0]
        if place is None or place[0].now - place[1].time >= HOLD_SECONDS:
            return True
        if newest.origin is oldest.origin:
            return False
        if oldest.origin.kind != "live":  # Its video has ended.
            return True
        # A camera that has stopped must not hold up the others. Cameras take turns, and a turn may
        # be slow, so it has stopped only if another has had two turns since.
        own, others = self._arrivals.get(oldest.origin), self._arrivals.get(newest.origin)
        if not own or not others or len(others) < 2:
            return False
        return others[0] > own[-1] and others[1] - own[-1] > _STALLED_SECONDS

    def _release_all(self) -> Iterator[Result]:
        while self._waiting:
            yield self._release()

    def _release(self) -> Result:
        result, place, nbytes, offset = self._waiting.popleft()
        self._bytes -= nbytes
        if offset is not None:
            size = result.frame.height, result.frame.width
            result = _with_pixels(result, self._on_disk.take(offset, *size))
        if place is not None:
            result.covers = place[0].covers(place[1])
        return result


def _with_pixels(result: Result, image: Image) -> Result:
    return Result.of(replace(result.frame, _pixels=image), result.detections)
