"""--motion: skips the network while nothing moves, and repeats what it last found."""

from collections import deque
from collections.abc import Sequence
from functools import partial
from statistics import median_high
from typing import TYPE_CHECKING

import numpy as np

from yolo_rocm.errors import InputError
from yolo_rocm.settings.regions import Region
from yolo_rocm.stages.stage import PerSequence, ResultStage
from yolo_rocm.types import Detections, Result, Source
from yolo_rocm.vision.motion import RUNS_AT_REST, SAMPLED_SIDE, MotionDetector

if TYPE_CHECKING:
    from yolo_rocm.inputs.pictures import Picture

_UNCHANGED = Detections(np.empty((0, 4), "f"), np.empty(0, "f"), np.empty(0, int), ())


class Motion(ResultStage):
    """It goes first, so that later stages see a skipped frame as any other."""

    def __init__(self, regions: Sequence[Region] = ()) -> None:
        self._new_detector = partial(MotionDetector, regions)
        self._detectors: PerSequence[MotionDetector] = PerSequence()
        self._recent: PerSequence[deque[Detections]] = PerSequence()

    def stand_in(self, source: Source, picture: "Picture") -> Detections | None:
        detector = self._detectors.get(source, self._new_detector)
        grey, size = picture.grey(SAMPLED_SIDE), picture.decoded.geometry.upright_size
        return None if detector.needs_network(grey, size, picture.seconds) else _UNCHANGED

    def apply(self, result: Result) -> Result:
        recent = self._recent.get(result.origin, lambda: deque(maxlen=RUNS_AT_REST))
        if result.error is not None:
            recent.clear()
        elif result.detections is not _UNCHANGED:
            recent.append(result.detections)
        elif recent:  # The latest run with the median total score, so no flicker is repeated.
            totals = [float(found.scores.sum()) for found in recent]
            return result.but(
                detections=dict(zip(totals, recent, strict=True))[median_high(totals)]
            )
        else:
            cause = "It shows the same as earlier frames, which failed."
            return Result.failed_on(result.frame, InputError(cause, "See their errors."))
        return result
