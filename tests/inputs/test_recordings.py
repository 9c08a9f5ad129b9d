from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

from tests.support import recorder, scenes
from tests.support.cli import records, run
from tests.support.recorder import DOOR, START, TWO_VISITS, events, ffmpeg, frames, record, rows
from yolo_rocm import Detector

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")
STAYS = frames("33333333")


def entries(*arguments, **settings):
    run("detect", *arguments, *DOOR, "--events", "events.jsonl", "--overwrite", **settings)
    return [event for event in events() if event["type"] == "enter"]


def test_a_folder_gives_the_events_of_the_same_footage_in_one_file():
    record(TWO_VISITS)
    recorder.save(TWO_VISITS, "20260301_080000.mp4")
    said = run("detect", "door", *DOOR, "--events", "parts.jsonl").stderr
    run("detect", "20260301_080000.mp4", *DOOR, "--events", "whole.jsonl")
    kept = "type", "track_id", "label", "wall_time", "dwell"
    parts, whole = ([[*map(e.get, kept)] for e in events(f"{n}.jsonl")] for n in ("parts", "whole"))
    assert parts == whole
    assert events("parts.jsonl")[2] == {
        **{"type": "exit", "source": "door/20260301_080012.mp4", "frame": 6, "time": 3},
        **{"track_id": 1, "label": "red", "zone": "door", "dwell": 7, "format": 1},
        **{"wall_time": "2026-03-01T08:00:15.000", "recording": "door/20260301_080000.mp4"},
    }
    assert 'Joined 10 files as one recording of 0:00:40, from "door/20260301_080000.mp4"' in said
    assert "Objects: red 1, blue 1.\n" in said
    assert "Detections" not in said
    assert "Nothing detected" not in said


@pytest.mark.parametrize(
    "pattern",
    [
        "in/%Y-%m-%d/%H/door/%M.%S.mp4",
        "in/%Y%m%d/%H-%M-%S.mkv",
        "in/RecM01_%Y%m%d_%H%M%S_%H%M59_6D2%S08.mp4",
        "in/%Y_%m%d_%H%M%S_0%SF.ts",
    ],
)
def test_files_join_across_midnight_however_they_are_named(pattern):
    record(STAYS, pattern, start=START + timedelta(hours=16, seconds=-4))
    assert len(entries("in")) == 1


def test_a_dahua_recording_goes_on_when_motion_starts_a_new_file():
    for second, cause in ((0, "R"), (4, "M")):
        name = f"in/2026-03-01/001/dav/08/08.00.0{second}-08.00.0{second + 4}[{cause}][0@0][0].mp4"
        recorder.save(STAYS[:8], name)
    assert len(entries("in")) == 1


def test_numbered_files_join_by_their_containers_times_in_any_order():
    for number, second in ((1, 4), (2, 0)):
        recorder.save(
            STAYS[:8], f"in/MOV00{number}.mp4", creation_time=f"2026-03-01T08:00:0{second}Z"
        )
    assert [event["source"] for event in entries("in")] == ["in/MOV002.mp4"]


@pytest.mark.parametrize("suffix", ["ts", "mkv"])
def test_segments_of_one_stream_join_by_its_clock_and_get_no_wall_time(suffix):
    Path("in").mkdir()
    whole = recorder.save(STAYS, "whole.mp4")
    ffmpeg("-i", whole, "-c", "copy", "-f", "segment", "-segment_time", 2, f"in/part%d.{suffix}")
    (entry,) = entries("in")
    assert "wall_time" not in entry
    entries("in", "--start-time", "2026-03-01 08:00")
    assert events()[-1]["wall_time"] == "2026-03-01T08:00:07.500"


@pytest.mark.parametrize("suffix", ["mkv", "flv", "mp4"])
def test_sound_that_outlasts_each_files_picture_adds_no_time(suffix):
    for name in record(STAYS, seconds=2):
        longer = "-f", "lavfi", "-i", "sine=d=2.7", "-c:v", "copy", "-c:a", "aac"
        ffmpeg("-i", name, *longer, Path(name).with_suffix(f".1.{suffix}"))
        Path(name).unlink()
    entries("door")
    assert [e["dwell"] for e in events() if "dwell" in e] == [pytest.approx(7.5, abs=0.05)]


@pytest.mark.parametrize(
    "patterns",
    [
        ("in/cam1_%Y%m%d_%H%M%S.mp4", "in/cam2_%Y%m%d_%H%M%S.mp4"),
        ("in/%Y%m%d_%H%M%S_ch001.mp4", "in/%Y%m%d_%H%M%S_ch002.mp4"),
        ("in/front/%Y%m%d_%H%M%S.mp4", "in/back/%Y%m%d_%H%M%S.mp4"),
    ],
)
@pytest.mark.parametrize("later", [0, 8])
def test_two_cameras_stay_apart(patterns, later):
    record(STAYS, patterns[0])
    record(STAYS, patterns[1], start=START + timedelta(seconds=later))
    assert len({event["recording"] for event in entries("in")}) == len(entries("in")) == 2


def lit(images):
    """Another scene, in which the network finds the same."""
    return [np.maximum(image, np.uint8(40)) for image in map(with_stripes, images)]


def with_stripes(image):
    image = image.copy()
    image[:32, ::2] = image[64:, :48] = 120
    return image


def test_cameras_with_like_names_are_told_apart_by_their_pictures():
    record(STAYS, seconds=4)
    record(lit(STAYS), start=START + timedelta(seconds=1))
    run("detect", "door", "--track", "--events", "events.jsonl")
    last_files = {
        e["recording"][-6:-4]: e["source"][-6:-4] for e in events() if e["type"] == "leave"
    }
    assert last_files == {"00": "04", "01": "05"}


@pytest.mark.parametrize(
    ("second", "images"),
    [(10, STAYS), (1, STAYS), (4, lit(STAYS)), (4, [np.tile(one, (2, 2, 1)) for one in STAYS])],
    ids=["later", "overlapping", "another scene", "another size"],
)
def test_unrelated_clips_stay_apart(second, images):
    recorder.save(STAYS[:8], recorder.name_at(0))
    recorder.save(images, recorder.name_at(second))
    assert "Joined" not in run("detect", "door", "--track").stderr


def test_files_without_a_time_stay_apart():
    for number in (1, 2):
        recorder.save(STAYS, f"in/{number}.mp4")
    assert len(entries("in")) == 2


def test_snapshots_between_the_files_do_not_break_a_recording():
    record(STAYS)
    scenes.save(scenes.squares(), "door/20260301_080002.jpg")
    assert len(entries("door")) == 1


@pytest.mark.parametrize("order", [1, -1])
def test_an_empty_file_does_not_break_a_recording(order):
    Path(empty := recorder.name_at(3)).parent.mkdir()
    Path(empty).touch()
    assert len(entries(*sorted([*record(STAYS), empty])[::order], status=1)) == 1


def test_a_piped_list_and_the_library_join_files_as_they_come():
    names = record(STAYS)
    assert len(entries("-", stdin="\n".join(names))) == 1
    record(frames("00003333"), "other/%Y%m%d_%H%M%S.mp4")
    with Detector() as detector:
        ids = [int(one.detections.track_ids[0]) for one in detector.stream("other", track=True)]
    assert ids[0] != ids[-1]


def test_a_shard_takes_whole_recordings():
    record(STAYS, seconds=2)
    counts = [len(records("door", "--track", "--shard", f"{n}/3")) for n in range(3)]
    assert sorted(counts) == [0, 0, len(STAYS)]


def test_a_file_in_the_middle_of_a_visit_is_not_sorted_as_empty():
    record(frames("..333333333333......"))
    run("detect", "door", *DOOR, "--sort", "sorted")
    assert [path.name for path in Path("sorted/empty").iterdir()] == ["20260301_080016.mp4"]


@pytest.mark.parametrize("lenses", [("....", "3333"), ("3333", "...."), ("3333", "3333")])
def test_joined_files_with_two_lenses_are_sorted_by_both(lenses):
    Path("door").mkdir()
    a, b = (recorder.save(frames(path), f"{n}.mp4") for n, path in enumerate(lenses))
    for second in (0, 4):
        ffmpeg("-i", a, "-i", b, "-map", 0, "-map", 1, "-c", "copy", recorder.name_at(second))
    done = run("detect", "door", *DOOR, "--sort", "sorted", "--print0")
    assert [path.parent.name for path in Path("sorted").rglob("*.mp4")] == ["red", "red"]
    assert 'Sorted into "sorted": red 2.' in done.stderr
    assert done.stdout.count("\0") == 2


def test_a_crossing_at_the_end_of_a_file_sorts_that_file():
    record(frames("111") + frames("1")[:1] + frames("22222222")[:9])
    run("detect", "door", *recorder.GATE, "--sort", "sorted")
    assert sorted(map(str, Path("sorted").rglob("*.mp4"))) == [
        "sorted/empty/20260301_080004.mp4",
        "sorted/red/20260301_080000.mp4",
    ]


def test_the_start_time_moves_the_first_cameras_files_and_no_others():
    record(STAYS[:8], "in/a_%Y%m%d_%H%M%S.mp4")
    record(STAYS[:8], "in/a_%Y%m%d_%H%M%S.mp4", start=START + timedelta(hours=1))
    recorder.save(STAYS[:8], "in/b.mp4")
    times = [e.get("wall_time") for e in entries("in", "--start-time", "2026-05-02T10:30+02:00")]
    assert times == ["2026-05-02T10:30:00.000+02:00", "2026-05-02T11:30:00.000+02:00", None]


class TestCounts:
    def counted(self, *flags):
        run("detect", "door", *DOOR, "--counts", "counts.csv", *flags)
        return [(r["wall_time"][11:19], r["label"], r["in"]) for r in rows("counts.csv")]

    def test_intervals_are_on_the_clock_and_every_label_is_in_each(self):
        record(TWO_VISITS, start=START + timedelta(minutes=14, seconds=40))
        assert self.counted("--interval", "15m") == [
            *[("08:14:40", "blue", "0"), ("08:14:40", "red", "1")],
            *[("08:15:00", "blue", "1"), ("08:15:00", "red", "0")],
        ]
        assert [(r["start"], r["end"]) for r in rows("counts.csv")[::2]] == [
            ("0", "20.0"),
            ("20.0", "40.0"),
        ]

    def test_an_hour_is_that_of_the_stated_zone(self):
        record(TWO_VISITS)
        flags = "--interval", "1h", "--start-time", "2026-03-01T08:59:50+05:30", "--classes", "red"
        assert self.counted(*flags) == [("08:59:50", "red", "1"), ("09:00:00", "red", "0")]

    def test_a_class_that_was_asked_for_has_its_zeros(self):
        record(STAYS)
        assert self.counted("--classes", "red,blue") == [
            ("08:00:00", "blue", "0"),
            ("08:00:00", "red", "1"),
        ]

    def test_no_row_covers_the_lost_end_of_a_file(self):
        first, _ = record(frames("3" * 20), "door/%Y%m%d_%H%M%S.mkv", seconds=10)
        Path(first).write_bytes(Path(first).read_bytes()[:-700])
        run("detect", "door", *DOOR, "--counts", "counts.csv", status=1)
        (_, end), (start, _) = ((float(r["start"]), float(r["end"])) for r in rows("counts.csv"))
        assert end < 9 < start == 10

    def test_photos_count_in_the_hour_of_their_exif(self):
        Path("door").mkdir()
        for number, time in enumerate(["08:10:00", "08:50:00", "11:05:00"]):
            recorder.photo(f"door/{number}.jpg", DateTimeOriginal=f"2026:03:01 {time}")
        counted = self.counted("--interval", "1h")
        assert counted == [("08:00:00", "blue", "2"), ("11:00:00", "blue", "1")]
