"""--blur: delays each frame until later ones are known, and then hides its objects.

Later stages and writers get only the hidden picture.
"""

import logging
import tempfile
import weakref
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import IO, NamedTuple

import numpy as np

from yolo_rocm.errors import ModelError, YoloRocmError
from yolo_rocm.settings.detection import DetectionSettings, Query
from yolo_rocm.settings.reading import FullSize
from yolo_rocm.stages.stage import REPLAYED, Needs, PerSequence, ResultStage
from yolo_rocm.system.files import writing
from yolo_rocm.types import Array, Detections, Image, Result, Source
from yolo_rocm.vision.blur import HOLD_SECONDS, Candidates, Cover, Timeline, covered, hide
from yolo_rocm.vision.detail import HIDING_IOU, closer_windows, in_picture
from yolo_rocm.vision.draw import crop

log = logging.getLogger(__name__)

HIDING_SCORE = 0.05
OWN_VIEWS, CLOSER_VIEWS, COVERS = "to hide", "to hide, seen closer", "covers"
CANDIDATES = "to hide, from all models"
"""A note that takes the place of the two views, if an earlier stage has built on them."""
_PRIVATE = "attributes of what is hidden"
MAX_WAITING_BYTES = 800_000_000
"""In memory, for all cameras together: a second of 4K at 30 frames a second. More go to disk."""
_NO_PIXELS: Image = np.empty((0, 0, 3), np.uint8)
_STALLED_SECONDS = 3 * HOLD_SECONDS
_SLOW_NOTICE = (
    "--blur also looks at large pictures in tiles, to find what is small in them. "
    "That takes many times as long."
)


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


def everything(
    settings: DetectionSettings, classes: Array, built_in_score: float = 0, keypoints: bool = False
) -> DetectionSettings:
    """Asks a model for all of these classes that may need hiding, whatever it is to report."""
    if built_in_score > HIDING_SCORE:
        raise ModelError(
            f"This graph drops scores below {built_in_score:g}, so --blur would leave small "
            "and half-covered objects visible.",
            "Drop --no-rewrite if you passed it, or export without NMS.",
        )
    return DetectionSettings(
        min(settings.lowest_threshold, HIDING_SCORE),
        nms_threshold=HIDING_IOU,
        classes=tuple(np.flatnonzero(classes).tolist()),
        boxes_only=not keypoints,
    )


def with_hidden(result: Result, covers: list[Cover], solid: bool) -> Result:
    """The work is left to the thread that asks for the picture."""
    frame, result.notes[COVERS] = result.frame, [*result.notes.get(COVERS, ()), *covers]
    return result.but(replace(frame, _pixels=lambda: hide(frame.image, covers, solid)))


def to_draw(result: Result) -> Detections:
    """Without the attributes that could tell what is hidden, such as a plate's text."""
    found = result.detections
    if found.attributes is None or not (covers := result.notes.get(COVERS)):
        return found
    mask = covered(covers, (result.frame.height, result.frame.width))
    private = result.notes.get(_PRIVATE, ())
    shown = [
        {} if crop(mask, box).any() else {name: own[name] for name in own if name not in private}
        for box, own in zip(found.boxes, found.attributes, strict=True)
    ]
    return replace(found, attributes=np.array(shown, object))


class Hide(ResultStage):
    def __init__(
        self,
        classes: Array,
        solid: bool,
        sought: DetectionSettings | None,
        parts: Array | None = None,
        private: Collection[str] = (),
    ) -> None:
        """`classes` and `parts` are masks over class ids. `sought` is asked of the first model.

        `private` names the attributes that are read from those classes.
        """
        self._classes, self._solid, self._parts, self._private = classes, solid, parts, private
        queries: tuple[Query, ...] = ()
        if sought:
            queries = Query(OWN_VIEWS, sought), Query(CLOSER_VIEWS, sought, closer_windows)
        self.needs = Needs(queries=queries, full_size=FullSize.ALWAYS, holds_frames=True)
        self._timelines: PerSequence[Timeline] = PerSequence(joins_files=True)
        self._waiting: deque[_Waiting] = deque()
        self._bytes, self._on_disk = 0, _FrameFile()
        self._arrivals: defaultdict[Source, deque[float]] = defaultdict(lambda: deque(maxlen=2))
        """When each camera's last two frames came."""

    def __call__(self, results: Iterable[Result]) -> Iterator[Result]:
        try:
            for result in results:
                self._add(result)
                while self._waiting and self._is_ready(result):
                    yield self._release()
        except YoloRocmError:  # The results from before the error come first.
            yield from self._release_all()
            raise
        yield from self._release_all()

    def _add(self, result: Result) -> None:
        if result.error is not None or REPLAYED in result.notes:
            self._waiting.append(_Waiting(result))
            return
        frame, result.notes[_PRIVATE] = result.frame, self._private
        if closer := result.notes.get(CLOSER_VIEWS, []):
            log.info(_SLOW_NOTICE, extra={"once": True})
        if (unreported := result.notes.get(CANDIDATES)) is None:
            unreported = in_picture(result.notes[OWN_VIEWS], closer, frame.width)
        size = frame.height, frame.width
        candidates = Candidates(result.detections, unreported, self._classes, size, self._parts)
        if (time := frame.recording_time) is None:
            self._waiting.append(_Waiting(with_hidden(result, candidates.alone(), self._solid)))
            return
        timeline = self._timelines.get(result.origin, Timeline)
        timeline.add(candidates, time)
        if result.origin.kind == "live" and frame.wall_time is not None:
            self._arrivals[result.origin].append(frame.wall_time)
        if self._bytes + frame.nbytes <= MAX_WAITING_BYTES:
            self._bytes += frame.nbytes
            self._waiting.append(_Waiting(result, (timeline, candidates), frame.nbytes))
        else:
            offset = self._on_disk.put(frame.image)
            emptied = result.but(replace(frame, _pixels=_NO_PIXELS))
            self._waiting.append(_Waiting(emptied, (timeline, candidates), offset=offset))

    def _is_ready(self, newest: Result) -> bool:
        """Whether the oldest result has nothing more to wait for."""
        oldest, place, *_ = self._waiting[0]
        if place is None or place[0].now - place[1].time >= HOLD_SECONDS:
            return True
        if newest.origin.sequence is oldest.origin.sequence:
            return False
        if oldest.origin.kind != "live":  # Its recording has ended.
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
            result = result.but(replace(result.frame, _pixels=self._on_disk.take(offset, *size)))
        return with_hidden(result, place[0].covers(place[1]), self._solid) if place else result
