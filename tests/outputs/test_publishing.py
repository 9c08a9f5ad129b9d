"""What --blur is asked to hide stays out of all that the run leaves behind."""

from pathlib import Path

import av
import cv2
import pytest

from tests.support import scenes, videos
from tests.support.cli import error_of, run

pytestmark = pytest.mark.usefixtures("default_to_the_small_model", "shared_cache")


def test_every_blur_flag_counts(photo):
    run(
        "detect",
        photo,
        "--blur",
        "red",
        "--blur",
        "blue",
        "--solid",
        "--no-boxes",
        "--output=o.png",
    )
    assert not cv2.imread("o.png").any()


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv"])
@pytest.mark.parametrize(
    ("flags", "tracks"), [([], 1), (["--blur", "red"], 0), (["--blur", "red", "--keep-audio"], 1)]
)
def test_blurred_video_has_sound_only_if_it_is_asked_for(name, flags, tracks):
    run(
        "detect",
        videos.save(videos.moving_square(5), "a.mp4", audio="aac"),
        "--output",
        name,
        *flags,
    )
    with av.open(name) as drawn:
        assert len(drawn.streams.audio) == tracks


@pytest.mark.parametrize("flag", ["--output", "--crops"])
@pytest.mark.parametrize("kind", ["a.png", "a.mp4"])
@pytest.mark.parametrize(
    ("earlier", "later"),
    [([], ["--blur", "red"]), (["--blur", "blue"], ["--blur", "red"]), (["--blur", "red"], [])],
    ids=["sharp", "another class", "sharp after hidden"],
)
def test_sharp_and_hidden_pictures_share_no_folder(flag, kind, earlier, later, photo):
    if kind == "a.mp4":
        videos.save([scenes.two_squares()] * 2, "in/deep/a.mp4")
    else:
        scenes.save(scenes.two_squares(), "in/deep/a.png")
    for _ in range(2):
        run("detect", "in", flag, "public/", *earlier)
    before = sorted(Path().rglob("*"))
    for source in ("in", photo):
        assert "among" in error_of("detect", source, flag, "public/", *later, "--overwrite")
    assert sorted(Path().rglob("*")) == before


def test_someone_elses_picture_counts_as_sharp(photo):
    run("detect", photo, "--blur", "red,blue", "--output", "public/")
    Path("public/credits.txt").write_text("not a picture")
    run("detect", photo, "--blur", "blue", "--blur", "red", "--output", "public/")
    scenes.save(scenes.two_squares(), "public/z/original.jpg")
    assert "original.jpg" in error_of("detect", photo, "--blur", "red,blue", "--output", "public/")


def test_originals_are_not_sorted_among_hidden_pictures_later(photo):
    run("detect", photo, "--blur", "red", "--crops", "public", "--no-output")
    assert "holds blurred pictures" in error_of("detect", photo, "--sort", "public")


def test_the_default_output_takes_either_kind(photo):
    for flags, is_sharp in (([], True), (["--blur", "red", "--solid"], False), ([], True)):
        run("detect", photo, "--no-boxes", *flags)
        assert (cv2.imread("output.jpg")[16, 48, 2] > 200) == is_sharp
