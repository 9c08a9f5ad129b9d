"""Counts and matches that hold, whatever the footage is like."""

import csv
import io
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.support import scenes, videos
from tests.support.cli import records, run
from yolo_rocm import Analytics, Detections

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")
EMPTY = scenes.squares()


def square(column, colour=(255, 0, 0), scale=1):
    box = np.array([32 * column, 32, 32 * column + 32, 64]) * scale
    return scenes.squares((box, colour), size=np.multiply(scenes.SIZE, scale))


def counted(*arguments):
    rows = csv.DictReader(io.StringIO(run("detect", *arguments, "--counts", "-").stdout))
    return {(row["label"], int(row["in"])) for row in rows}


def sorted_files():
    return sorted(str(path.relative_to("sorted")) for path in Path("sorted").glob("*/*"))


def test_numbered_frames_are_read_in_order_of_their_numbers():
    numbers = [1, 2, 9, 10, 11, 100]
    names = [str(scenes.save(EMPTY, f"in/day 2/img{n}.png")) for n in numbers]
    later = str(scenes.save(EMPTY, "in/day 10/img0.png"))
    for source in ("in", "in/*/*.png"):
        assert [row["source"] for row in records(source)] == [*names, later]
    # As a shell expands a wildcard. Any other order is the user's own.
    assert [row["source"] for row in records(*sorted(names), "--track")] == names
    assert [row["source"] for row in records(*names[::-1], "--track")] == names[::-1]


def test_each_unrelated_photos_objects_are_counted_in_its_zones(data, yolov8n):
    Path("in").mkdir()
    for photo in sorted((data / "coco/images").iterdir())[:30]:
        Path("in", photo.name).symlink_to(photo)
    flags = "in", "--model", yolov8n, "--imgsz", 320, "--classes", "person"
    left = [
        (one["box"][0] + one["box"][2]) / 2 < row["width"] / 2
        for row in records(*flags)
        for one in row["detections"]
    ]
    assert 3 < sum(left) < len(left)
    assert counted(*flags, "--zone", "left=0,0,0.5,1") == {("person", sum(left))}


def test_a_zone_in_pixels_is_not_scaled_between_photos():
    scenes.save(square(0), "in/a.png"), scenes.save(square(1, scale=2), "in/b.png")
    scenes.save(square(1), "in/c.png")
    assert counted("in", "--zone", "left=0,0,64,200") == {("red", 2)}


def test_photos_of_one_scene_that_count_nothing_have_the_cause_named():
    for number in range(16):
        scenes.save(EMPTY if number % 8 else square(number // 3), f"in/{number}.png")
    notices = run("detect", "in", "--zone", "all=0,0,1,1").stderr
    assert 'Only 0 of the 2 objects in "in" were counted. Its images show one scene' in notices


@pytest.mark.parametrize(
    ("region", "matches"),
    [
        (("--zone", "z=0,0.8,1,1"), False),
        (("--line", "l=0,0.5,1,0.5"), False),
        (("--zone", "z=0.75,0,1,1"), True),
        (("--line", "l=0.5,0,0.5,1"), True),
    ],
)
def test_a_video_matches_only_if_it_counts_something(region, matches):
    images = [square(column) for column in (0, 0, 1, 1, 2, 2, 3, 3)]
    clips = [videos.save(images, f"{name}.mp4", [n / 2 for n in range(8)]) for name in "ab"]
    rows = records(*clips, *region, "--only-matches", "--output", "out")
    assert (bool(rows), Path("out/b.mp4").exists()) == (matches, matches)
    printed = run("detect", *clips, *region, "--sort", "sorted", "--print0").stdout
    assert printed == "a.mp4\0b.mp4\0" * matches
    assert sorted_files() == [f"{'red' if matches else 'empty'}/{clip}" for clip in clips]


def test_a_photo_matches_only_by_what_is_in_a_zone(photo):
    run("detect", photo, "--zone", "z=0.5,0.5,1,1", "--sort", "sorted")
    assert sorted_files() == ["blue/photo.png"]
    assert records(photo, "--zone", "z=0,0.5,0.5,1", "--only-matches") == []


@pytest.mark.parametrize(
    ("seen", "length", "every", "folder"),
    [
        ([4, 5], 30, 1, "empty"),
        ([4, 20], 30, 1, "empty"),
        ([0, 100, 200, 299], 300, 1, "empty"),
        ([4, 5, 6, 7], 300, 1, "red"),
        ([50], 100, 25, "red"),
        ([1], 2, 1, "red"),
    ],
)
def test_a_flicker_does_not_sort_a_clip_but_a_short_visit_does(seen, length, every, folder):
    clip = videos.save([square(1) if n in seen else EMPTY for n in range(length)], "a.mp4")
    notices = run("detect", clip, "--sort", "sorted", "--every", every).stderr
    assert sorted_files() == [f"{folder}/a.mp4"]
    assert ('"a.mp4" shows red in too few frames' in notices) == (folder == "empty")


def test_regions_in_pixels_scale_with_a_picture_that_changes_size():
    parts = [
        videos.save(
            [square(n // 2, scale=scale) for n in range(8)], "a.ts", [n / 2 for n in range(8)]
        ).read_bytes()
        for scale in (2, 1)
    ]
    Path("a.ts").write_bytes(b"".join(parts))
    assert counted("a.ts", "--line", "gate=128,0,128,192", "--output", "out.mp4") == {("red", 2)}
    assert videos.read("out.mp4")[-1][1][170, 128, 1:].min() > 100
    rows = records("a.ts", "--ignore", "128,0,256,192")
    assert [len(row["detections"]) for row in rows] == [1, 1, 1, 1, 0, 0, 0, 0] * 2


def test_the_librarys_lines_scale_too():
    analytics = Analytics(lines={"gate": (500, 0, 500, 1000)})
    for number in range(40):
        scale, x = (1, 0.4)[number // 20], 300 + 20 * (number % 20)
        box = np.float32([[x, 400, x + 100, 600]]) * scale
        found = Detections(box, np.float32([0.9]), np.int64([0]), ("car",))
        analytics.update(found, (round(1000 * scale),) * 2, number / 10)
    assert analytics.counts == {("gate", "car", "in"): 2}


def test_real_people_before_a_swaying_camera(data, yolov8n):
    photo = cv2.imread(data / "coco/images/000000252219.jpg")
    shifts = [round(50 * np.sin(number * 0.6)) for number in range(25)]
    clip = videos.save(
        [
            np.pad(photo, [(0, 0), (60, 60), (0, 0)], "edge")[:, 60 + x :][:, :640].copy()
            for x in shifts
        ],
        "sway.mp4",
        [number / 15 for number in range(25)],
    )
    flags = clip, "--model", yolov8n, "--classes", "person", "--score-threshold", 0.6
    lines = [f"--line={x}={x},0,{x},1" for x in (0.15, 0.5, 0.6, 0.85)]
    rows = records(*flags, *lines, "--events", "events.jsonl")
    assert len({one["track_id"] for row in rows for one in row["detections"]}) == 3
    assert '"cross"' not in Path("events.jsonl").read_text()


def test_a_crowd_is_reported_whole_and_a_limit_that_cuts_it_is_named():
    crowd = np.tile(square(0)[32:64, :32], (15, 22, 1))
    flags = scenes.save(crowd, "crowd.png"), "--imgsz", "480x704", "--no-output"
    assert run("detect", *flags).stdout.count("red") == 330
    limited = run("detect", *flags, "--max-detections", 300)
    assert limited.stdout.count("red") == 300
    assert "has 330 detections, and --max-detections keeps 300" in limited.stderr


def test_frames_that_are_named_by_their_time_keep_its_order():
    names = [f"in/{time}.png" for time in (9.0, 9.033, 9.1, 9.133, 9.9, 10.0)]
    for name in names:
        scenes.save(EMPTY, name)
    assert [row["source"] for row in records("in")] == names


def test_a_camera_traps_bursts_each_count_once():
    Path("in").mkdir()
    for number in range(12):
        exif = Image.Exif()
        exif.get_ifd(0x8769)[0x9003] = f"2026:03:01 08:{number // 3:02d}:{number % 3:02d}"
        Image.fromarray(square(1)[..., ::-1]).save(f"in/{number}.jpg", exif=exif)
    assert counted("in", "--zone", "all=0,0,1,1") == {("red", 4)}
