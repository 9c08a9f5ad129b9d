"""--blur-area: hides the same part of every picture."""

import logging
from collections.abc import Sequence

from yolo_rocm.settings.reading import FullSize
from yolo_rocm.settings.regions import Region
from yolo_rocm.stages.hide import with_hidden
from yolo_rocm.stages.stage import REPLAYED, Needs, PerSequence, ResultStage
from yolo_rocm.stages.view import tied_regions
from yolo_rocm.types import Result
from yolo_rocm.vision.blur import polygon_cover

log = logging.getLogger(__name__)


class HideAreas(ResultStage):
    """It follows every stage that gives pixels to a model."""

    needs = Needs(full_size=FullSize.OFTEN)

    def __init__(self, areas: Sequence[Region], solid: bool) -> None:
        self._areas, self._solid = areas, solid
        self._tied: PerSequence[tuple[Region, ...]] = PerSequence(joins_files=True)

    def apply(self, result: Result) -> Result:
        if result.error is not None or REPLAYED in result.notes:
            return result
        frame = result.frame
        areas = self._tied.get(result.origin, lambda: tied_regions(self._areas, frame))
        size = frame.height, frame.width
        if any(area.is_outside(size) for area in areas):
            notice = "A --blur-area lies outside a %dx%d picture, so it hides nothing there."
            log.warning(notice, *size[::-1], extra={"once": True})
        covers = [polygon_cover(area.in_pixels(size)) for area in areas]
        return with_hidden(result, covers, self._solid)
