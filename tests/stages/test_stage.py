"""A feature is one new stage, which the core need not know."""

import numpy as np

from tests.support import scenes, videos
from yolo_rocm import Detector
from yolo_rocm.inputs.sources import expand
from yolo_rocm.settings.detection import DetectionSettings, Query
from yolo_rocm.settings.reading import FullSize
from yolo_rocm.stages.stage import Needs, ResultStage
from yolo_rocm.stages.track import Track
from yolo_rocm.vision.draw import crop


class SecondLook(ResultStage):
    """Runs a second model on each detection's crop."""

    needs = Needs(full_size=FullSize.OFTEN)

    def __init__(self, second):
        self._second = second

    def apply(self, result):
        if result.error is None:
            crops = (crop(result.frame.image, box) for box in result.detections.boxes)
            result.notes["second"] = [self._second(one).labels[0] for one in crops]
        return result


def test_a_second_model_is_one_stage(model, detector):
    clip = videos.save([scenes.two_squares()] * 3, "clip.mp4")
    with Detector(model, device="cpu", labels=["rot", "grün", "blau"]) as second:
        stages = [SecondLook(second), Track(np.full(3, 0.25))]
        *frames, failed = detector.run(expand([clip, "absent.png"]), stages)
    assert [one.notes["second"] for one in frames] == [["rot", "blau"]] * 3
    assert frames[-1].detections.track_ids.tolist() == [1, 2]
    assert failed.error


def test_a_query_is_answered_and_not_reported(model, photo):
    stage, blue = ResultStage(), DetectionSettings(classes=("blue",))
    half = Query("half", blue, lambda *_: [(64, 0, 128, 96)])
    stage.needs = Needs(queries=(Query("own", blue), half, Query("empty", blue, None, True)))
    with Detector(model, device="cpu", classes=["red"]) as detector:
        (result,) = detector.run(expand([photo]), [stage])
    assert result.detections.labels.tolist() == ["red"]
    ((window, found),) = result.notes["own"]
    assert (window, found.boxes.round().tolist()) == ((0, 0, 128, 96), [scenes.BLUE_BOX])
    ((window, found),) = result.notes["half"]
    assert (window, found.boxes.round().tolist()) == ((64, 0, 128, 96), [[32, 64, 64, 96]])
    assert result.notes["empty"] == []
