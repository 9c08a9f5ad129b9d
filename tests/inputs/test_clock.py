import csv
import io
import json
from itertools import accumulate
from pathlib import Path

import av
import pytest

from tests.support import scenes, ts, videos
from tests.support.cli import records, run

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")
STANDING = [scenes.two_squares()] * 10
ZONE = ("--zone", "all=0,0,1,1", "--classes", "red")


def spans(output):
    return [(float(row["start"]), float(row["end"])) for row in csv.DictReader(io.StringIO(output))]


@pytest.mark.parametrize("audio", ["aac", "mp2"])
@pytest.mark.parametrize("starts", [(100, 0), (5, 0), (0, 0), (0, 4), (0, 100), (0, 40_000)])
def test_a_clock_that_jumps_gives_the_times_of_one_that_does_not(starts, audio, photo):
    Path("a.ts").write_bytes(b"".join(ts.recording(STANDING, at, audio=audio) for at in starts))
    *frames, after = records("a.ts", photo, "--output", "out", *ZONE, "--events", "events.jsonl")
    assert [row["time"] for row in frames] == pytest.approx([n / 10 for n in range(20)], abs=0.03)
    assert after["source"] == "photo.png"
    events = map(json.loads, Path("events.jsonl").read_text().splitlines())
    assert next(event["dwell"] for event in events if "dwell" in event) == pytest.approx(1.9)
    assert videos.read("out/a.ts.mp4")[-1][0] == pytest.approx(1.9, abs=0.03)
    assert videos.sound_of("out/a.ts.mp4")[0] == pytest.approx(2, abs=0.1)
    with av.open("out/a.ts.mp4") as drawn:
        assert drawn.duration / av.time_base == pytest.approx(2, abs=0.1)


def test_a_clock_that_is_set_forward_within_one_recording():
    times = [n / 10 + 3600 * (n >= 10) for n in range(20)]
    found = records(videos.save(STANDING * 2, "a.ts", times))
    assert [row["time"] for row in found] == pytest.approx([n / 10 for n in range(20)])


@pytest.mark.parametrize("name", ["gap.ts", "gap.m2ts"])
@pytest.mark.parametrize(("last", "end"), [(4, 2.0), (10, 5.0), (28, 14.0)])
def test_missing_packets_give_the_good_frames_and_then_an_error_that_names_them(name, last, end):
    clip = ts.without(ts.recording(STANDING * 15, 0, name=name), 2, last, name)
    *good, failed = records(clip, "--output", "out.mp4", status=1)
    times = [n / 10 for n in range(150) if not 1 <= n / 10 < end]
    assert [row["time"] for row in good] == pytest.approx(times)
    assert f"missing, from 1.0 s to {end} s" in failed["error"]
    counts = run("detect", clip, *ZONE, "--counts", "-", "--every", 2, status=1).stdout
    assert spans(counts) == [(0, 0.9), (end, 14.9)]


def test_no_interval_covers_a_gap():
    clip = ts.without(ts.recording(STANDING * 9, 0), 3, 9)
    counts = run("detect", clip, *ZONE, "--counts", "-", "--interval", 4, status=1).stdout
    assert spans(counts) == [(0, 1.5), (4.5, 8), (8, 9)]


def test_a_long_pause_in_matroska_keeps_its_time_and_is_drawn_but_not_counted():
    times = [n / 25 + 30_000 * (n >= 10) for n in range(20)]
    clip = videos.save(STANDING * 2, "a.mkv", times)
    counts = run("detect", clip, *ZONE, "--counts", "-", "--output", "out.mp4").stdout
    assert spans(counts) == [(0, 0.4), (30_000.4, 30_000.8)]
    assert videos.read("out.mp4")[-1][0] == pytest.approx(times[-1])


def test_missing_segments_are_a_gap_though_each_restarts_its_counts():
    options = {"segment_time": "0.5", "segment_format": "mpegts"}
    with av.open("%d.ts", "w", "segment", options) as container:
        video = videos.add_video_stream(container, STANDING[0], rate=20)
        for image in STANDING * 8:
            container.mux(video.encode(av.VideoFrame.from_ndarray(image, format="bgr24")))
    Path("a.ts").write_bytes(b"".join(Path(f"{n}.ts").read_bytes() for n in (0, 1, 6, 7)))
    assert "missing, from 1.0 s to 3.0 s" in records("a.ts", status=1)[-1]["error"]


@pytest.mark.parametrize("idle", [[1, 1, 1], [2, 2, 2], [1]])
def test_an_intact_stream_may_vary_its_rate(idle):
    times = list(accumulate([0, *[0.1] * 9, *idle, *[0.1] * 5]))
    found = records(videos.save(STANDING[:1] * len(times), "a.ts", times))
    assert [row["time"] for row in found] == pytest.approx(times)


def test_frames_that_a_recorder_never_got_are_a_gap():
    times = [n / 10 + 4 * (n >= 10) for n in range(20)]
    failed = records(videos.save(STANDING * 2, "a.ts", times), status=1)[-1]
    assert "missing, from 1.0 s to 5.0 s" in failed["error"]
