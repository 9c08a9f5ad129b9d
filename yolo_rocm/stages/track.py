"""--track: gives each object an id, in each recording, camera or folder of frames."""

from yolo_rocm.stages.stage import Needs, PerSequence, ResultStage
from yolo_rocm.stages.view import view_of
from yolo_rocm.types import Array, Result
from yolo_rocm.vision.track import LOW_SCORE, STILLS_PER_SECOND, Tracker


class Track(ResultStage):
    """It follows `FollowView`."""

    needs = Needs(lowest_score=LOW_SCORE)

    def __init__(self, thresholds: Array, in_images: bool = True) -> None:
        """A detection that is not above its class's threshold can only continue a track."""
        self._thresholds, self._in_images = thresholds, in_images
        self._trackers: PerSequence[Tracker] = PerSequence(joins_files=True)

    def apply(self, result: Result) -> Result:
        if result.error is not None:
            return result
        found, time = result.detections, result.frame.recording_time
        if time is None and not self._in_images:
            return result.but(detections=found[found.scores > self._thresholds[found.class_ids]])
        rate = result.frame.frames_per_second or STILLS_PER_SECOND
        tracker = self._trackers.get(result.origin, lambda: Tracker(rate, self._thresholds))
        return result.but(detections=tracker.follow(found, time, view_of(result).movement))
