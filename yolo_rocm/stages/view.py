"""Follows each camera's view, so that tracks and regions stay on the scene if it sways."""

from collections.abc import Sequence
from datetime import datetime
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

from yolo_rocm.inputs.capture_times import seconds_between
from yolo_rocm.settings.regions import Region
from yolo_rocm.stages.stage import PerSequence, ResultStage
from yolo_rocm.types import Array, Frame, Result, Size, Source
from yolo_rocm.vision.camera_motion import SAMPLED_SIDE, CameraMotion, Movement, sample_of
from yolo_rocm.vision.track import LOST_SECONDS, STILLS_PER_SECOND

if TYPE_CHECKING:
    from yolo_rocm.inputs.pictures import Picture

_VIEW = "view"


class CameraView(NamedTuple):
    regions: tuple[Region, ...] = ()
    """For the camera at rest. Those in pixels are tied to the size of its first frame."""
    movement: Movement = Movement()


def view_of(result: Result) -> CameraView:
    view: CameraView = result.notes.get(_VIEW, CameraView())
    return view


def note_view(result: Result, view: CameraView) -> None:
    result.notes[_VIEW] = view


def tied_regions(regions: Sequence[Region], first: Frame) -> tuple[Region, ...]:
    return tuple(region.tied_to(_video_size(first)) for region in regions)


def _video_size(frame: Frame) -> Size | None:
    """Photos have no common size to tie regions to."""
    return None if frame.time is None else (frame.height, frame.width)


class _Sequence:
    def __init__(self, frame: Frame) -> None:
        self.size = _video_size(frame)
        self.motion, self.numbers = CameraMotion(may_cut=frame.time is None), count()
        self._taken: datetime | None = None

    def is_later_photo(self, frame: Frame) -> bool:
        """Whether EXIF puts it so long after the previous image that no track could last."""
        before, self._taken = self._taken, frame._exif_time
        seconds = seconds_between(before, self._taken) if before and self._taken else 0
        return abs(seconds) > LOST_SECONDS


class FollowView(ResultStage):
    """It goes before any stage that uses regions or tracks, or that drops detections."""

    def __init__(
        self, regions: Sequence[Region] = (), measures: bool = True, in_images: bool = True
    ) -> None:
        """Where it does not measure, the camera is taken to be still."""
        self.regions = tuple(regions)
        """They may be replaced at any time."""
        self._measures, self._in_images = measures, in_images
        self._sequences: PerSequence[_Sequence] = PerSequence()
        self._samples: dict[tuple[Source, int], Array] = {}

    def stand_in(self, source: Source, picture: "Picture") -> None:
        """A sample costs least here, and the full-size picture may never be made."""
        if self._measures:
            self._samples[source, picture.index] = picture.grey(SAMPLED_SIDE)

    def apply(self, result: Result) -> Result:
        source = result.origin
        if result.error is not None:
            self._samples.pop((source, (result.failed_frame or [-1])[0]), None)
            return result
        frame, movement = result.frame, Movement()
        sequence = self._sequences.get(source, lambda: _Sequence(frame))
        sample = self._samples.pop((source, frame.index), None)
        is_still = source.kind == "image" or source.is_paged
        if self._measures and is_still and (self._in_images or frame.time is not None):
            sample = sample_of(frame.image)
        if sample is not None:
            time = next(sequence.numbers) / STILLS_PER_SECOND if frame.time is None else frame.time
            size = frame.height, frame.width
            movement = sequence.motion.update(sample, size, result.detections.boxes, time)
            if source.kind == "image" and sequence.is_later_photo(frame):
                movement = Movement(is_cut=True)
        elif self._measures:
            movement = sequence.motion.repeat()
        regions = tuple(region.tied_to(sequence.size) for region in self.regions)
        note_view(result, CameraView(regions, movement))
        return result
