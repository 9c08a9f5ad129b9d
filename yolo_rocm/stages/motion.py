"""--motion: skips decoding and the network while nothing moves, and repeats what it found."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import median_high
from typing import TYPE_CHECKING

import numpy as np

from yolo_rocm.errors import InputError
from yolo_rocm.inputs.stillness import Skipping
from yolo_rocm.settings.regions import Region
from yolo_rocm.stages.stage import Needs, PerSequence, ResultStage
from yolo_rocm.types import Array, Detections, Result, Size, Source
from yolo_rocm.vision.motion import RUNS_AT_REST, SAMPLED_SIDE, MotionDetector, StillnessJudge

if TYPE_CHECKING:
    from yolo_rocm.inputs.pictures import Picture

_UNCHANGED = Detections(np.empty((0, 4), "f"), np.empty(0, "f"), np.empty(0, int), ())
_JUST_SEEN = replace(_UNCHANGED)
"""The scene has not come to rest, so only the latest run shows it."""


class Motion(ResultStage):
    """It goes first, so that later stages see a skipped frame as any other."""

    def __init__(self, regions: Sequence[Region] = (), thins: bool = False) -> None:
        """If it `thins`, the still stretches of a file have only one result a second."""
        self.needs = Needs(skipping=Skipping(partial(StillnessJudge, regions), thins))
        self._new_detector = partial(MotionDetector, regions)
        self._detectors: PerSequence[MotionDetector] = PerSequence()
        self._recent: PerSequence[deque[Detections]] = PerSequence()

    def stand_in(
        self, source: Source, picture: "Picture", is_busy: bool = False
    ) -> Detections | None:
        """While the detector `is_busy`, a still frame that is due for another look goes without."""
        detector = self._detectors.get(source, self._new_detector)
        grey = None if picture.decoded.is_still else picture.grey(SAMPLED_SIDE)
        size, can_wait = picture.decoded.geometry.upright_size, grey is None and detector.has_run
        if not (is_busy and can_wait) and detector.needs_network(grey, size, picture.seconds):
            return None
        return _UNCHANGED if detector.is_at_rest else _JUST_SEEN

    def apply(self, result: Result) -> Result:
        recent = self._recent.get(result.origin, lambda: deque(maxlen=RUNS_AT_REST))
        if result.error is not None:
            recent.clear()
        elif result.detections is not _UNCHANGED and result.detections is not _JUST_SEEN:
            recent.append(result.detections)
        elif recent and result.detections is _JUST_SEEN:
            return result.but(detections=recent[-1])
        elif recent:  # The latest run with the median total score, so no flicker is repeated.
            totals = [float(found.scores.sum()) for found in recent]
            return result.but(
                detections=dict(zip(totals, recent, strict=True))[median_high(totals)]
            )
        else:
            cause = "It shows the same as earlier frames, which failed."
            return Result.failed_on(result.frame, InputError(cause, "See their errors."))
        return result


class FollowingJudge:
    """A `StillnessJudge` that starts over when the ignored areas change."""

    def __init__(self, regions: Callable[[], Sequence[Region]]) -> None:
        self._regions, self._ignored = regions, _ignored(regions())
        self._judge = StillnessJudge(regions())

    def is_same(self, keyframe: Array, size: Size) -> bool:
        return self._current().is_same(keyframe, size)

    def is_blank(self, residual: Array) -> bool:
        return self._current().is_blank(residual)

    def _current(self) -> StillnessJudge:
        if (ignored := _ignored(regions := self._regions())) != self._ignored:
            self._judge, self._ignored = StillnessJudge(regions), ignored
        return self._judge


def _ignored(regions: Sequence[Region]) -> list[object]:
    return [region.points for region in regions if not region.is_counted]
