"""--ignore: drops what stands in an ignored area."""

from collections.abc import Sequence

from yolo_rocm.settings.regions import Region
from yolo_rocm.stages.stage import ResultStage
from yolo_rocm.types import Result
from yolo_rocm.vision.analytics import without_ignored


class Ignore(ResultStage):
    def __init__(self, regions: Sequence[Region]) -> None:
        self._regions = regions

    def apply(self, result: Result) -> Result:
        if result.error is not None:
            return result
        size = result.frame.height, result.frame.width
        return result.but(detections=without_ignored(result.detections, self._regions, size))
