import resource
import threading
import time
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from tests.support import scenes, videos
from tests.support.cli import error_of, records, run, start, wait_until
from yolo_rocm import Detections
from yolo_rocm.engines.onnxruntime import CpuSession
from yolo_rocm.vision.draw import Trails, class_colour, draw

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")


def files_in(folder):
    return sorted(str(p.relative_to(folder)) for p in Path(folder).rglob("*") if p.is_file())


def test_the_output_mirrors_the_input_and_keeps_same_names_apart():
    for name in ("day1/a.png", "day2/a.png", "day2/deep/a.jpg"):
        scenes.save(scenes.two_squares(), f"in/{name}")
    Image.new("RGB", (8, 8)).save("in/day2/deep/a.gif")
    videos.save(videos.moving_square(2), "in/day1/clip.mp4")
    expected = [
        "day1/a.png",
        "day1/clip.mp4",
        "day2/a.png",
        "day2/deep/a.gif.jpg",
        "day2/deep/a.jpg",
    ]
    for number, arguments in enumerate((["in"], ["in/day1", "in/day2"], ["in/**/*.*"])):
        run("detect", *arguments, "--output", f"out{number}")
        assert files_in(f"out{number}") == expected


def test_a_listed_path_cannot_escape_the_output_folder(tmp_path):
    scenes.save(scenes.squares(), "../outside.png")
    run("detect", "-", "--output", "out", stdin="../outside.png\n")
    assert files_in("out") == [f"_absolute{tmp_path}/outside.png"]


def test_output_inside_the_input_is_not_read_back(photo):
    for _ in range(2):
        assert len(records(".", "--output", "drawn", "--crops", "crops")) == 1


@pytest.mark.parametrize("arguments", [["in", "--output", "in"], ["in", "--output", "."]])
def test_no_input_in_a_tree_is_overwritten(arguments):
    inputs = [scenes.save(scenes.two_squares(), name) for name in ("in/in/z.png", "in/z.png")]
    before = [path.read_bytes() for path in inputs]
    assert "would overwrite an input" in error_of("detect", *arguments, "--quiet")
    assert [path.read_bytes() for path in inputs] == before


def test_results_overwrite_no_input(photo, model):
    Path("list.txt").write_text("photo.png")
    for target in (photo, model, "list.txt"):
        arguments = (photo, "--list", "list.txt", "--results", target)
        assert "would overwrite an input" in error_of("detect", *arguments)


def test_crops_are_the_boxes_and_labels_stay_inside_the_folder(photo):
    Path("labels.txt").write_text("../../red\ngreen\nblue sky\n")
    run("detect", photo, "--crops", "crops", "--labels", "labels.txt")
    red, blue = files_in("crops")
    assert (red[:9], blue) == ("_._.._red", "blue sky/photo.png_1.jpg")
    assert cv2.imread(f"crops/{blue}")[4:28, 4:28].mean(axis=(0, 1)) == pytest.approx(
        [230, 0, 0], abs=4
    )


def test_drawing_never_changes_the_detections_of_a_reduced_photo():
    large = scenes.save(scenes.two_squares().repeat(8, 0).repeat(8, 1), "large.jpg")
    assert records(large) == records(large, "--output", "out.png")
    assert cv2.imread("out.png").shape == (768, 1024, 3)


def test_a_trail_follows_its_track():
    trails = Trails()
    for left in (0, 40, 80):
        boxes = np.array([[left, 50, left + 20, 90]], np.float32)
        found = Detections(boxes, np.ones(1), np.array([0]), ("car",), np.array([7]))
        paths = trails.extend(found)
    assert paths[0].tolist() == [[10, 90], [50, 90], [90, 90]]
    assert tuple(draw(scenes.squares(), found, paths)[90, 30]) == class_colour(0)


def test_a_video_that_fills_the_disk_still_plays(photo):
    random = np.random.default_rng(0)
    clip = videos.save(list(random.integers(0, 99, (150, 96, 128, 3), np.uint8)), "a.mp4")
    run("detect", clip, "--output", "whole.mp4")
    limit = Path("whole.mp4").stat().st_size * 2 // 3

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    process = start("detect", clip, "--output", "cut.mp4", preexec_fn=fill_the_disk)
    assert process.communicate()[1].count('Error: Cannot write "cut.mp4"') == 1
    assert len(records("cut.mp4", status=1)) > 50


@pytest.mark.parametrize("output", ["sub", "."])
def test_a_listed_file_is_not_overwritten_before_its_turn(output):
    scenes.save(scenes.two_squares(), "a.png")
    before = scenes.save(scenes.squares(), "sub/a.png").read_bytes()
    result = run("detect", "-", "--output", output, stdin="a.png\nsub/a.png\n", status=1)
    assert "would overwrite an input" in result.stderr
    assert Path("sub/a.png").read_bytes() == before


def test_results_cannot_replace_a_picture(photo):
    assert "Use --output" in error_of("detect", ".", "--results", photo)


def test_the_longest_file_name_gets_its_crops(photo):
    run("detect", photo.rename("x" * 251 + ".png"), "--crops", "crops")
    assert len(files_in("crops")) == 2


def test_a_drawing_does_not_wait_for_the_next_input(photo):
    with start("detect", "-", "--output", "out", stdin=-1) as process:
        process.stdin.write(f"{photo}\n")
        process.stdin.flush()
        wait_until(Path("out/photo.png").exists)
        process.stdin.close()
        assert process.wait(30) == 0


def test_pictures_are_drawn_side_by_side(monkeypatch):
    """Even when they are detected one at a time."""
    together, real_run = threading.Barrier(3, timeout=30), CpuSession.run
    monkeypatch.setattr(CpuSession, "run", lambda session: time.sleep(0.02) or real_run(session))
    monkeypatch.setattr("yolo_rocm.stages.stage.available_cores", lambda: 3)
    monkeypatch.setattr(
        "yolo_rocm.outputs.drawings.draw", lambda i, *_, **__: (together.wait(), i)[1]
    )
    for number in range(6):
        scenes.save(scenes.two_squares(), f"in/{number}.png")
    run("detect", "in", "--output", "out")
    assert len(files_in("out")) == 6


def test_the_longest_video_name_gets_its_labels():
    clip = videos.save(videos.moving_square(2), f"{'a' * 251}.mp4")
    run("detect", clip, "--format", "yolo", "--results", "labels")
    assert sorted(path.name[-11:] for path in Path("labels").glob("a*")) == [
        *("_000000.txt", "_000001.txt")
    ]


def test_a_drawn_video_does_not_write_through_a_hard_link():
    original = videos.save(videos.moving_square(2), "original.mp4")
    before = original.read_bytes()
    Path("out.mp4").hardlink_to(original)
    clip = videos.save(videos.moving_square(3), "a.mp4")
    run("detect", clip, "--output", "out.mp4", "--overwrite")
    assert (original.read_bytes(), len(videos.read("out.mp4"))) == (before, 3)


def test_what_is_too_wide_to_encode_is_one_failure(photo):
    scenes.save(scenes.squares(size=(2, 66_000)), "wide.png").rename("wide.jpg")
    videos.save([scenes.squares(size=(16, 16_400))], "wide.mkv", codec="ffv1")
    image, _, video, after = records("wide.jpg", "wide.mkv", photo, "--output", "out", status=1)
    assert "too large for .jpg" in image["error"]
    assert "up to 16,384 pixels" in video["error"]
    assert len(after["detections"]) == 2
    assert [path.name for path in Path("out").iterdir()] == ["photo.png"]


@pytest.mark.parametrize(
    ("codec", "second_part"),
    [
        *((codec, (2, 44_100, "mono")) for codec in ("aac", "mp2")),
        *((codec, (1, 48_000, "stereo")) for codec in ("aac", "ac3")),
    ],
    ids=str,
)
def test_sound_is_kept_where_its_form_changes_or_its_clock_restarts(codec, second_part):
    with Path("tv.ts").open("wb") as file:
        for second, rate, layout in [(1, 48_000, "stereo"), second_part]:
            with av.open(file, "w", "mpegts", {"output_ts_offset": str(second)}) as part:
                video = videos.add_video_stream(part, scenes.squares())
                sound = part.add_stream(codec, rate, layout=layout)
                for image in videos.moving_square(25):
                    part.mux(video.encode(av.VideoFrame.from_ndarray(image, format="bgr24")))
                tone = np.sin(np.arange(rate, dtype=np.float32) / 20)[None] / 2
                frame = av.AudioFrame.from_ndarray(tone, format="flt", layout="mono")
                frame.sample_rate, frame.pts = rate, 0
                part.mux([*sound.encode(frame), *sound.encode(None), *video.encode(None)])
    run("detect", "tv.ts", "--output", "out.mp4")
    assert len(videos.read("out.mp4")) == 50
    assert videos.sound_of("out.mp4") == (pytest.approx(2, abs=0.1), pytest.approx(0.25, abs=0.03))


def test_an_added_suffix_does_not_take_the_name_of_another_input():
    Image.new("RGB", (40, 30)).save("a.gif")
    Image.new("RGB", (20, 10)).save("a.gif.jpg")
    run("detect", ".", "--output", "out")
    sizes = {path.name: cv2.imread(path).shape[:2] for path in Path("out").iterdir()}
    assert sizes == {"a.gif.jpg.jpg": (30, 40), "a.gif.jpg": (10, 20)}
