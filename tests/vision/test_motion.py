import numpy as np

from yolo_rocm.settings.regions import parse_regions
from yolo_rocm.vision.motion import MotionDetector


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
