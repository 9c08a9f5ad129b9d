import numpy as np
import pytest

from yolo_rocm.settings.regions import parse_regions
from yolo_rocm.vision.motion import MotionDetector, StillnessJudge


def looks(scene, seconds, **regions):
    """The frames, of 10 a second, that go to the network. Each has sensor noise."""
    motion, random = MotionDetector(parse_regions(**regions)), np.random.default_rng(0)
    noise = random.normal(100, 5, (3, 360, 640))

    def grey(frame):
        picture = noise[frame % 3].astype(np.uint8)
        scene(picture, frame)
        return picture

    return [n for n in range(10 * seconds) if motion.needs_network(grey(n), (1080, 1920), n / 10)]


def test_a_still_scene_is_looked_at_less_and_less_often():
    motion = MotionDetector(())
    times = [n / 4 for n in range(2000) if motion.needs_network(None, (1080, 1920), n / 4)]
    assert np.diff(times).tolist() == [0.25, 0.25, 5, 10, 20, 40, 80, 120, 120]
    assert looks(lambda *_: None, 9) == [0, 1, 2, 52]


def test_less_is_a_change_in_the_dark():
    def scene(picture, frame):
        picture //= 3
        picture[100:140, 100:120] += 9 * (frame >= 10)

    assert looks(scene, 2) == [0, 1, 2, 10, 11, 12]


@pytest.mark.parametrize(
    ("top", "height", "is_clock"), [(8, 12, True), (170, 12, False), (8, 36, False)]
)
def test_only_a_small_spot_near_an_edge_is_taken_for_a_clock(top, height, is_clock):
    judge, answers = StillnessJudge(()), []
    for number in range(6):
        keyframe = np.full((360, 640), 100, np.uint8)
        keyframe[top : top + height, 200:212] = 255 * (number % 2)
        answers.append(judge.is_same(keyframe, (1080, 1920)))
    assert answers == [False] * 3 + [is_clock] * 3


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
