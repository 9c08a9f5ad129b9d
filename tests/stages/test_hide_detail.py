"""--blur finds what is small in a large picture, and reports none of it."""

import shutil

import cv2
import numpy as np
import pytest

from tests.support import ffmpeg, hidden, scenes, videos
from tests.support.cameras import mjpeg
from tests.support.cli import records, run
from tests.support.servers import serving
from tests.support.workers import CPUS

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")

SOLID = ("--blur", "red", "--solid", "--no-boxes")
PEOPLE = ("--blur", "person", "--solid", "--no-boxes")


@pytest.mark.parametrize("flags", [[], ["--full-decode"], ["--batch", "4"], ["--tile"]])
def test_a_small_object_in_a_large_photo_is_hidden(flags):
    photo = scenes.save(hidden.large_scene(), "a.jpg")
    rows = records(photo, *flags, *SOLID, "--output", "b.png")
    assert rows == records(photo, *flags)
    assert hidden.shows_only_blue(cv2.imread("b.png"))


@pytest.mark.parametrize("flags", [[], ["--full-decode"], ["--track"], ["--batch", "4"]])
def test_a_small_object_in_a_large_video_is_hidden(flags):
    clip = videos.save([hidden.large_scene()] * 3, "a.mp4")
    rows = records(clip, *flags, *SOLID, "--output", "b.mp4")
    assert rows == records(clip, *flags)
    assert [hidden.shows_only_blue(image) for _, image in videos.read("b.mp4")] == [True] * 3


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="no ffmpeg")
def test_a_small_object_is_hidden_where_a_gpu_decodes_and_scales(tmp_path_factory, monkeypatch):
    ffmpeg.install(tmp_path_factory.mktemp("ffmpeg"), monkeypatch, shutil.which("ffmpeg"))
    arguments = videos.save([hidden.large_scene()] * 3, "a.mp4"), "--decoder", "vaapi"
    assert records(*arguments, *SOLID, "--output", "b.mp4") == records(*arguments)
    assert [hidden.shows_only_blue(image) for _, image in videos.read("b.mp4")] == [True] * 3


def test_a_small_object_before_a_camera_is_hidden():
    with serving({"/live": mjpeg(hidden.large_scene(), 50)}) as (url, _):
        run("detect", f"{url}/live", *SOLID, "--output", "b.mp4", "--retry-for", "0", status=1)
    assert {hidden.shows_only_blue(image) for _, image in videos.read("b.mp4")} == {True}


@pytest.mark.usefixtures("shared_cache")
def test_the_process_of_each_gpu_gets_the_full_size(monkeypatch):
    monkeypatch.setattr("yolo_rocm.detector.named_devices", lambda _: CPUS)
    image = hidden.large_scene()
    sources = scenes.save(image, "in/a.jpg"), videos.save([image], "in/b.mp4")
    notices = run("detect", *sources, *SOLID, "--output", "out").stderr
    assert hidden.shows_only_blue(cv2.imread("out/a.jpg"))
    assert hidden.shows_only_blue(videos.read("out/b.mp4")[0][1])
    assert notices.count("in tiles") == 1


def test_the_cost_is_told_once_and_only_where_there_is_one(photo):
    large = [scenes.save(hidden.large_scene(), name) for name in ("a.png", "b.png")]
    assert run("detect", photo, *large, *SOLID, "--output", "one").stderr.count("in tiles") == 1
    assert "in tiles" not in run("detect", photo, *SOLID, "--output", "two").stderr
    assert "in tiles" not in run("detect", *large, "--output", "three").stderr


def test_an_object_across_the_seam_is_hidden_at_both_edges():
    halves = [((left, 0, left + 24, 32), (255, 0, 0)) for left in (0, 168)]
    photo = scenes.save(scenes.squares(*halves, size=(96, 192)), "a.png")
    run("detect", photo, *SOLID, "--output", "b.png")
    assert not cv2.imread("b.png").any()


def test_the_heads_in_a_crowded_street_are_hidden_and_most_of_it_is_not(data, yolov8n):
    photo = data / "large/MOT17-04-000001.jpg"
    run("detect", photo, "--model", yolov8n, *PEOPLE, "--output", "b.png")
    mask = ~cv2.imread("b.png").any(axis=2)
    assert np.mean(hidden.heads(mask, hidden.street_people(data))) >= 0.95
    assert mask.mean() < 0.4


def test_the_heads_in_a_video_of_that_street_are_hidden(data, yolov8n):
    clip, flags = data / "video/mmtracking-demo.mp4", ("--model", yolov8n, "--every", "8")
    run("detect", clip, *flags, *PEOPLE, "--output", "b.mp4")
    mask = videos.read("b.mp4")[0][1].max(axis=2) < 24
    assert np.mean(hidden.heads(mask, hidden.street_people(data))) >= 0.95


def test_everyone_in_a_panorama_is_hidden_also_across_its_seam(data, yolov8n):
    image, people = hidden.panorama(data, (448, 5760))
    run("detect", scenes.save(image, "a.png"), "--model", yolov8n, *PEOPLE, "--output", "b.png")
    mask = ~cv2.imread("b.png").any(axis=2)
    assert hidden.heads(mask, people) == [True] * 10  # One of the nine is in two halves.
    assert mask.mean() < 0.3
