import numpy as np
import pytest

from tests.support import scenes, videos
from tests.support.cli import records
from yolo_rocm import Detections
from yolo_rocm.engines.onnxruntime import CpuSession
from yolo_rocm.errors import InputError
from yolo_rocm.regions import parse_regions
from yolo_rocm.types import Frame, Result
from yolo_rocm.vision.motion import MotionDetector, StillScene

FRAME = Frame("door", 0, 0.0, 8, 8, 0, np.zeros((8, 8, 3), np.uint8))


def looks(scene, seconds, **regions):
    """The frames, of 10 a second, that go to the network. Each has sensor noise."""
    motion, random = MotionDetector(parse_regions(**regions)), np.random.default_rng(0)
    noise = random.normal(100, 5, (3, 360, 640))

    def grey(frame):
        picture = noise[frame % 3].astype(np.uint8)
        scene(picture, frame)
        return picture

    return [n for n in range(10 * seconds) if motion.needs_network(grey(n), (1080, 1920), n / 10)]


def test_a_still_scene_is_looked_at_again_every_five_seconds():
    assert looks(lambda *_: None, 9) == [0, 1, 2, 52]


def test_a_distant_walker_wakes_it_unless_in_an_ignored_area():
    def scene(picture, frame):
        if 20 <= frame < 23:
            picture[100:116, 4 * frame : 4 * frame + 6] = 60

    assert looks(scene, 4) == [0, 1, 2, 20, 21, 22, 23, 24, 25]
    assert looks(scene, 4, ignore=[(200, 250, 400, 400)]) == [0, 1, 2]


def test_a_slow_change_adds_up():
    def scene(picture, frame):
        picture[100:140, 100:140] = 100 + frame

    assert looks(scene, 2) == [0, 1, 2, 13, 14, 15]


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
    scene = StillScene()
    found = [
        Detections(np.zeros((len(s), 4)), np.array(s), np.zeros(len(s), int), ("a",))
        for s in scores
    ]
    for one in found:
        scene.fill_in(Result.of(FRAME, one))
    assert scene.fill_in(Result.unchanged(FRAME)).detections is found[chosen]


def test_a_skipped_frame_after_a_failure_is_no_empty_scene():
    scene = StillScene()
    found = Detections(np.ones((1, 4)), np.ones(1), np.zeros(1, int), ("a",))
    scene.fill_in(Result.of(FRAME, found))
    assert scene.fill_in(Result.unchanged(FRAME)).detections is found
    scene.fill_in(Result.failed_on(FRAME, InputError("No.")))
    assert "earlier frames, which failed" in scene.fill_in(Result.unchanged(FRAME)).error.message


@pytest.mark.parametrize("flags", [[], ["--fast", "--batch", "4", "--output", "out.mp4"]])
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
    assert 0 < len(runs) <= 9
