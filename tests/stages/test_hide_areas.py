"""--blur-area hides the same part of every picture, and counts as --blur does."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.support import scenes, videos
from tests.support.cli import error_of, records, run

pytestmark = pytest.mark.usefixtures("default_to_the_small_model", "shared_cache")

AREA = ("--blur-area", "32,0,64,32")
SOLID = ("--solid", "--no-boxes")


def test_polygons_and_fractions_are_hidden_and_nothing_else():
    grey = scenes.save(np.full((100, 200, 3), 90, np.uint8), "a.png")
    areas = "--blur-area", "0,0,40,0,0,40", "--blur-area", "0.5,0.5,1,1"
    run("detect", grey, *areas, *SOLID, "--output", "b.png")
    rows, columns = np.indices((100, 200))
    expected = (rows + columns <= 40) | ((rows >= 50) & (columns >= 100))
    assert np.array_equal(cv2.imread("b.png")[..., 0], np.where(expected, 0, 90))


def test_it_blurs_by_default():
    noise = np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8)
    run("detect", scenes.save(noise, "a.png"), *AREA, "--no-boxes", "--output", "b.png")
    image = cv2.imread("b.png")
    assert image[:32, 32:64].std() < 10
    assert np.array_equal(image[33:], noise[33:])


def test_it_adds_to_blur_reaches_crops_and_changes_no_result(photo):
    flags = *AREA, "--blur", "blue", *SOLID, "--output", "b.png", "--crops", "crops"
    assert records(photo, *flags) == records(photo)
    pictures = [Path("b.png"), *Path("crops").rglob("*.jpg")]
    assert [cv2.imread(path).max() for path in pictures] == [0, 0, 0]


def test_video_and_clips_are_hidden_and_have_no_sound():
    clip = videos.save([scenes.two_squares()] * 12, "a.mp4", audio="aac")
    notices = run("detect", clip, *AREA, *SOLID, "--output", "b.mp4", "--clips", "clips").stderr
    assert "no sound" in notices
    clips = list(Path("clips").rglob("*.mp4"))
    assert clips
    for path in ("b.mp4", *clips):
        images = np.array([image for _, image in videos.read(path)])
        assert images[..., 2].max() < 60
        assert images[:, 70:90, 100:124, 0].min() > 200


def test_folders_with_other_areas_or_none_are_kept_apart(photo):
    run("detect", photo, *AREA, "--output", "out/")
    run("detect", photo, *AREA, "--output", "out/")
    assert "holds blurred pictures" in error_of("detect", photo, "--output", "out/")
    other = "--blur-area", "0,0,9,9", "--output", "out/"
    assert "not made with this --blur-area" in error_of("detect", photo, *other)


def test_a_run_resumes_only_with_the_same_area(photo):
    flags = "--results", "a.jsonl", "--resume", "--output"
    run("detect", photo, *AREA, *flags, "one/")
    assert "blur area" in error_of("detect", photo, "--blur-area", "0,0,9,9", *flags, "two/")


def test_an_area_beside_the_picture_is_told_of(photo):
    assert "hides nothing" in run("detect", photo, "--blur-area", "500,0,600,50").stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--sort", "sorted"], "--sort copies the originals, in which --blur-area hides"),
        (["--motion"], "little change, where --blur-area could"),
        (["--dataset", "set"], "--dataset cannot take --blur-area"),
        (["--ray", "--results", "set"], "--ray cannot take --blur-area"),
        (["--no-output"], "--blur-area has nothing to act on"),
        (["--blur-area", "1,2,3"], "The blurred area is not a list of x,y pairs"),
    ],
)
def test_refusals(photo, flags, message):
    assert message in error_of("detect", photo, *AREA, *flags, status=2)


def test_a_silent_video_gets_no_notice_about_sound():
    clip = videos.save(videos.moving_square(2), "silent.mp4")
    notices = run("detect", clip, "--blur-area", "0,0,50,50", "--output", "hidden.mp4").stderr
    assert len(videos.read("hidden.mp4")) == 2
    assert "sound" not in notices
