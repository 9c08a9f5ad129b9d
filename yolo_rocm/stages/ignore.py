"""--ignore: drops what stands in an ignored area."""

from yolo_rocm.stages.stage import ResultStage
from yolo_rocm.stages.view import view_of
from yolo_rocm.types import Result
from yolo_rocm.vision.analytics import without_ignored


class Ignore(ResultStage):
    """It follows `FollowView`, which holds the regions."""

    def apply(self, result: Result) -> Result:
        if result.error is not None:
            return result
        size, (regions, movement) = (result.frame.height, result.frame.width), view_of(result)
        found = without_ignored(result.detections, regions, size, movement.sway)
        return result.but(detections=found)
