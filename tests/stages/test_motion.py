import numpy as np
import pytest

from tests.support import scenes, videos
from tests.support.cli import records
from yolo_rocm.engines.onnxruntime import CpuSession
from yolo_rocm.errors import InputError
from yolo_rocm.stages.motion import _UNCHANGED, Motion
from yolo_rocm.types import Detections, Frame, Result

FRAME = Frame("door", 0, 0.0, 8, 8, 0, np.zeros((8, 8, 3), np.uint8))


@pytest.mark.parametrize(
    ("scores", "chosen"),
    [
        (([0.9], [0.9], [0.9, 0.9]), 1),
        (([0.9], [0.9], []), 1),
        (([], [0.9], [0.9]), 2),
        (([0.9], [0.9, 0.12], [0.12]), 0),
    ],
)
def test_a_flicker_in_the_last_look_is_not_repeated(scores, chosen):
    scene = Motion()
    found = [
        Detections(np.zeros((len(s), 4)), np.array(s), np.zeros(len(s), int), ("a",))
        for s in scores
    ]
    for one in found:
        scene.apply(Result.of(FRAME, one))
    assert scene.apply(Result.of(FRAME, _UNCHANGED)).detections is found[chosen]


def test_a_skipped_frame_after_a_failure_is_no_empty_scene():
    scene = Motion()
    found = Detections(np.ones((1, 4)), np.ones(1), np.zeros(1, int), ("a",))
    scene.apply(Result.of(FRAME, found))
    assert scene.apply(Result.of(FRAME, _UNCHANGED)).detections is found
    scene.apply(Result.failed_on(FRAME, InputError("No.")))
    assert "earlier frames, which failed" in scene.apply(Result.of(FRAME, _UNCHANGED)).error.message


@pytest.mark.parametrize("flags", [[], ["--full-decode", "--batch", "4", "--output", "out.mp4"]])
def test_skipped_frames_get_the_same_results(model, monkeypatch, flags):
    images = [scenes.squares()] * 20 + videos.moving_square(3) + [scenes.two_squares()] * 30
    arguments = videos.save(images, "clip.mp4"), "--model", model, "--track", *flags
    runs, run = [], CpuSession.run
    expected = records(*arguments)
    monkeypatch.setattr(CpuSession, "run", lambda session: runs.append(1) or run(session))
    skipping = records(*arguments, "--motion")

    def essence(rows):
        return [[(d["box"], d["label"], d["track_id"]) for d in row["detections"]] for row in rows]

    assert essence(skipping) == essence(expected)
    assert 0 < len(runs) <= 12
