import cv2
import numpy as np
import pytest

from tests.support import scenes
from yolo_rocm import Analytics, Detections, Tracker
from yolo_rocm.vision.camera_motion import STILL, CameraMotion, sample_of

SCENE = cv2.resize(cv2.imread(scenes.astronaut()), (1280, 1280))
SIZE, RATE = (360, 640), 15
STANDING = np.float32([[x, 150, x + 30, 250] for x in (180, 280, 330, 440)])
NO_BOXES = np.empty((0, 4))


def view(x=0.0, y=0.0, degrees=0.0, size=SIZE):
    """The picture, and where a point of the picture at rest is in it."""
    matrix = cv2.getRotationMatrix2D((320, 180), degrees, 1) + np.array([[0, 0, x], [0, 0, y]])
    whole = matrix @ np.array([[1, 0, -320], [0, 1, -300], [0, 0, 1]])
    return cv2.warpAffine(SCENE, whole, size[::-1], borderMode=cv2.BORDER_REFLECT), matrix


def seen(boxes, matrix):
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    boxes = boxes + np.tile(centres @ matrix[:, :2].T + matrix[:, 2] - centres, 2)
    count = len(boxes)
    return Detections(boxes.astype("f"), np.full(count, 0.9, "f"), np.zeros(count, int), ("a",))


def follow(poses, boxes_at, **regions):
    tracker, analytics, ids = Tracker(RATE), Analytics(**regions), set()
    for number, pose in enumerate(poses):
        image, matrix = view(*pose)
        found = tracker.update(seen(boxes_at(number), matrix), image=image)
        analytics.update(found, SIZE, number / RATE)
        ids.update(found.track_ids.tolist())
    analytics.close()
    return len(ids), dict(analytics.counts)


def swaying(swing, hertz, degrees=0, frames=45):
    waves = np.sin(2 * np.pi * hertz * np.arange(frames) / RATE)
    return [(swing * wave, swing * wave / 4, degrees * wave) for wave in waves]


@pytest.mark.parametrize("sway", [(30, 1.5), (100, 1), (80, 3), (40, 0.2), (40, 1, 4)])
def test_people_who_stand_before_a_swaying_camera_keep_their_ids_and_cross_nothing(sway):
    regions = {"lines": {"gate": (0.5, 0, 0.5, 1)}, "zones": {"bay": (430, 0, 480, 360)}}
    visit = {("bay", "a", "enter"): 1, ("bay", "a", "exit"): 1}
    assert follow(swaying(*sway), lambda _: STANDING, **regions) == (4, visit)


def test_someone_who_walks_before_a_swaying_camera_crosses_once():
    def walker(number):
        return STANDING[:1] + np.array([6, 0, 6, 0]) * number

    counts = follow(swaying(60, 1), walker, lines={"gate": (0.5, 0, 0.5, 1)})
    assert counts == (1, {("gate", "a", "in"): 1})


def test_in_a_pan_lines_go_with_the_picture():
    poses = [(8 * number, 0) for number in range(30)]
    counts = follow(poses, lambda _: STANDING[:1], lines={"gate": (0.5, 0, 0.5, 1)})
    assert counts == (1, {("gate", "a", "in"): 1})


def movements(images, may_cut=False):
    motion = CameraMotion(may_cut)
    return [
        motion.update(sample_of(image), image.shape[:2], NO_BOXES, number / RATE)
        for number, image in enumerate(images)
    ]


@pytest.mark.parametrize("change", ["noise", "light", "lorry", "lorry and noise"])
def test_a_still_camera_is_not_taken_to_move(change):
    random, still, images = np.random.default_rng(0), view()[0], []
    for number in range(45):
        image = still.copy()
        if "lorry" in change:  # It fills more than half of the picture, and is not detected.
            image[160:] = view(9 * number)[0][:200]
        if "noise" in change:
            image = (image + random.normal(0, 8, image.shape)).clip(0, 255).astype(np.uint8)
        if change == "light":
            image = cv2.convertScaleAbs(image, alpha=1 - 0.1 * (number % 7))
        images.append(image)
    assert {(one.step, one.sway) for one in movements(images)} == {(STILL, STILL)}


def test_errors_do_not_add_up():
    (*_, last) = movements(view(*pose)[0] for pose in [*swaying(50, 1.3, 2, 300), (0, 0)])
    assert last.sway.points(STANDING[:, :2]) == pytest.approx(STANDING[:, :2], abs=0.5)


def test_regions_return_to_the_picture_when_a_camera_has_come_to_rest_elsewhere():
    found = movements([view()[0]] + [view(20)[0]] * 11 * RATE)
    assert (round(found[RATE].sway.shift.real), found[-1].sway) == (20, STILL)


def test_only_another_scene_is_a_cut():
    images = [view()[0], view(40)[0], view()[0][::-1], view(size=(300, 640))[0], SCENE[:1, :1]]
    for dimmed in (images, [image // 8 for image in images[::2]]):
        cuts = [one.is_cut for one in movements(dimmed, True)]
        assert cuts == (
            [False, False, True, True, True] if dimmed is images else [False, True, True]
        )


def test_burnt_in_text_does_not_hide_the_sway():
    images = [view(*pose)[0] for pose in swaying(30, 1, frames=5)]
    for image in images:
        for top in (30, 340):
            cv2.putText(image, "2026-03-01 08:00:00 Front door", (10, top), 0, 1, (255,) * 3, 2)
        for top in range(80, 300, 30):
            cv2.putText(image, "ALT 120 m", (10, top), 0, 0.7, (255,) * 3, 2)
    shifts = [one.sway.shift.real for one in movements(images)]
    assert shifts == pytest.approx([x for x, _, _ in swaying(30, 1, frames=5)], abs=2)


@pytest.mark.parametrize(("swing", "ids"), [(0, 1), (30, 0)])
def test_a_score_that_only_just_passes_starts_no_track_while_the_camera_shakes(swing, ids):
    tracker, started = Tracker(RATE, 0.85), set()
    for number, pose in enumerate(swaying(swing, 1.5, frames=15)):
        image, matrix = view(*pose)
        found = seen(STANDING[: min(number, 1)], matrix)
        started.update(tracker.update(found, image=image).track_ids.tolist())
    assert len(started) == ids
