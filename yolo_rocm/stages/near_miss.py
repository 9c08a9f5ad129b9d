"""Notes the detection that a lower threshold would report first."""

from typing import NamedTuple

from yolo_rocm.settings.detection import DetectionSettings, Query
from yolo_rocm.stages.stage import Needs, ResultStage
from yolo_rocm.types import Labels, Result

_BEST, _NEAR_MISS = "best candidate", "near miss"


class NearMiss(NamedTuple):
    score: float
    class_id: int


def near_miss(result: Result) -> NearMiss | None:
    return result.notes.get(_NEAR_MISS)


def note_near_miss(result: Result, miss: NearMiss | None) -> None:
    result.notes[_NEAR_MISS] = miss


class NearMisses(ResultStage):
    """It goes before any stage that drops weak detections."""

    def __init__(self, settings: DetectionSettings, labels: Labels, share: float = 1) -> None:
        """With a `share` of the threshold, it looks down to that in frames with detections too."""
        self._thresholds = settings.class_thresholds(labels)
        # With tiles or class thresholds, a lower threshold would change what is reported.
        self._looks_lower = share < 1 and not (settings.tile or settings.thresholds)
        lowest = settings.score_threshold * share if self._looks_lower else 1
        self.needs = Needs(lowest, (Query(_BEST, settings, best_if_empty=True),))

    def apply(self, result: Result) -> Result:
        if result.error is not None:
            return result
        found = result.detections
        is_strong = found.scores > self._thresholds[found.class_ids]
        if not len(found):
            weak = [view.found for view in result.notes.get(_BEST, ()) if view.found]
        else:
            weak = [] if is_strong.all() else [found[~is_strong]]
        misses = (NearMiss(float(one.scores[0]), int(one.class_ids[0])) for one in weak)
        note_near_miss(result, max(misses, default=None))
        return result.but(detections=found[is_strong]) if self._looks_lower else result
