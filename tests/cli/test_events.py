import csv
import io
import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.support import scenes, videos
from tests.support.cameras import mjpeg
from tests.support.cli import error_of, records, run
from tests.support.servers import serving

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")
GATE = ("--line", "gate=64,0,64,96")
RIGHT = ("--zone", "right=0.5,0,1,1")


def walk(columns=(0, 1, 2, 3), frames_each=5):
    """A red square that steps along the middle row."""
    boxes = ([32 * column, 32, 32 * column + 32, 64] for column in columns)
    return [scenes.squares((box, (255, 0, 0))) for box in boxes for _ in range(frames_each)]


def save(images, name="clip.mp4"):
    """At two frames a second, where the tracker expects a step as large as the square."""
    return videos.save(images, name, times=[number / 2 for number in range(len(images))])


@pytest.fixture
def clip():
    return save(walk(frames_each=2))


def events_in(path="events.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_events_are_in_order_and_the_end_of_each_file_closes_them(clip):
    back = save(walk((3, 2, 1, 0), 2), "back.mp4")
    Path("events.jsonl").write_text("old\n")
    result = run("detect", clip, back, *GATE, *RIGHT, "--events", "events.jsonl", "--overwrite")
    events = events_in()
    assert [(e["source"][0], e["type"], e["time"]) for e in events] == [
        *[("c", "appear", 0), ("c", "enter", 2), ("c", "cross", 2)],
        *[("c", "exit", 3.5), ("c", "leave", 3.5)],
        *[("b", "appear", 0), ("b", "enter", 0), ("b", "cross", 2), ("b", "exit", 2)],
        ("b", "leave", 3.5),
    ]
    assert events[2] == {
        **{"type": "cross", "source": "clip.mp4", "frame": 4, "time": 2, "track_id": 1},
        **{"label": "red", "line": "gate", "direction": "in", "format": 1},
    }
    assert (events[3]["zone"], events[3]["dwell"]) == ("right", 1.5)
    assert 'Line "gate": red 1 in, 1 out.\nZone "right": red 2 entered.' in result.stderr
    assert "red 0.8" in result.stdout
    assert "#1" in result.stdout


def test_a_file_and_a_lost_camera_are_closed_while_another_camera_goes_on(clip):
    image = walk([1], 1)[0]
    with serving({"/cam1": mjpeg(image, 50), "/cam2": mjpeg(image, 150)}) as (url, _):
        sources = f"{url}/cam2", f"{url}/cam1", clip
        run("detect", *sources, "--retry-for", 0, "--events", "events.jsonl", status=1)
    order = [(Path(event["source"]).stem, event["type"]) for event in events_in()]
    assert order[:2] == [("clip", "appear"), ("clip", "leave")]
    assert order[4:] == [("cam1", "leave"), ("cam2", "leave")]


def test_counts_go_to_the_interval_in_which_they_happened(clip):
    output = run("detect", clip, *GATE, *RIGHT, "--counts", "-", "--interval", 1.5).stdout
    rows = list(csv.DictReader(io.StringIO(output)))
    assert [(r["start"], r["frames"], r["name"], r["in"], r["out"]) for r in rows] == [
        *[("0.0", "3", "gate", "0", "0"), ("0.0", "3", "right", "0", "0")],
        *[("1.5", "3", "gate", "1", "0"), ("1.5", "3", "right", "1", "0")],
        *[("3.0", "2", "gate", "0", "0"), ("3.0", "2", "right", "0", "1")],
    ]


def test_a_name_stays_text_in_a_spreadsheet(clip):
    run("detect", clip, "--line", "=1+1=64,0,64,96", "--counts", "counts.csv")
    (row,) = csv.DictReader(Path("counts.csv").read_text("utf-8-sig").splitlines())
    assert (row["name"], row["label"], row["in"]) == ("'=1+1", "red", "1")


def test_a_folder_of_frames_is_one_sequence():
    for number, image in enumerate(walk([1], 12)):
        scenes.save(image, f"in/{number:02d}.png")
    run("detect", "in", "--events", "events.jsonl")
    assert [(e["source"], e["type"], e["frame"]) for e in events_in()] == [
        ("in", "appear", 0),
        ("in", "leave", 11),
    ]


def test_ignore_drops_detections_from_photos_too(photo):
    (record,) = records(photo, "--ignore", "0.5,0.5,1,1")
    assert [row["label"] for row in record["detections"]] == ["red"]


def test_drawn_video_shows_the_line_and_a_total_that_changes(clip):
    run("detect", clip, "--line", "gate=64,0,64,96", "--output", "out.mp4")
    frames = [image.astype(int) for _, image in videos.read("out.mp4")]
    assert all(frame[90, 64, 1:].min() > 120 for frame in frames)
    changes = [np.abs(frame[:12] - frames[0][:12]).max() > 120 for frame in frames]
    assert (changes[1], changes[-1]) == (False, True)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--counts", "c.csv"], "nothing to count"),
        ([*GATE, "--interval", "5"], "only for --counts"),
        ([*GATE, "--line", "gate=1,2,3,4"], "given twice"),
        ([*GATE, "--zone", "gate=1,2,3,4"], "both a line and a zone"),
        (["--line", "1,2,3,4"], "has no name"),
        ([*GATE, "--events", "-", "--counts", "-"], "Two outputs"),
        (["--events", "a.jsonl", "--results", "./a.jsonl"], "Two outputs"),
        (["--events", "-", *GATE, "--counts", "/dev/stdout"], "Two outputs"),
        (["--events", "a", "--crops", "a/crops"], "Two outputs"),
        (["--results", "a", "--output", "a"], "Two outputs"),
        (["--events", "a/classes.txt", "--results", "a", "--format", "yolo"], "Two outputs"),
        (["--sort", "a", "--output", "a"], "Two outputs"),
        (["--events", "-", "--resume"], "needs a file to carry on in"),
        (["--events", "-", "--objects", "-"], "Two outputs"),
        (["--start-time", "08:00"], "is not like 2026-03-01T08:00"),
        (["--start-time", "2026-03-01"], "is not like 2026-03-01T08:00"),
        ([*GATE, "--counts", "-", "--interval", "15 minutes"], "is not like 90, 15m"),
    ],
)
def test_wrong_usage_is_refused(clip, flags, cause):
    assert cause in error_of("detect", clip, *flags, status=2)


@pytest.mark.parametrize("flag", ["--events", "--counts"])
def test_events_never_overwrite_an_input(clip, flag):
    before = clip.read_bytes()
    assert "overwrite an input" in error_of("detect", clip, *GATE, flag, clip)
    for inputs in (".", "*.mp4", "-"):
        assert "names a picture or a video" in error_of("detect", inputs, *GATE, flag, clip)
    assert clip.read_bytes() == before


def test_a_line_that_a_tiny_picture_leaves_no_length_is_drawn():
    dot = scenes.save(scenes.squares(size=(1, 1)), "dot.png")
    run("detect", dot, "--line", "a=0,0.7,1,0.7", "--output", "out.png")
    assert cv2.imread("out.png").shape == (1, 1, 3)
