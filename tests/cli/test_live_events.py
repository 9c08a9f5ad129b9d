"""`detect` on a camera: wall-clock times, and files that are appended to."""

import csv
import json
import time
from datetime import datetime
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.support import scenes
from tests.support.cameras import mjpeg
from tests.support.cli import run
from tests.support.servers import serving
from yolo_rocm.outputs.video import VideoWriter

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")


def detect(*flags):
    """The camera hangs up after a second, which ends the run with an error."""
    with serving({"/live": mjpeg(scenes.two_squares(), 50)}) as (url, _):
        run("detect", f"{url}/live", "--retry-for", 0, *flags, status=1)


def json_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def csv_rows(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def assert_since(began, rows):
    moments = [row["wall_time"] for row in rows if not row.get("error")]
    assert moments
    for moment in moments:
        moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
        assert moment.tzinfo
        assert began - 0.1 < moment.timestamp() < time.time()


@pytest.mark.parametrize(
    ("suffix", "read"),
    [("jsonl", json_lines), ("csv", csv_rows), ("parquet", lambda p: pq.read_table(p).to_pylist())],
)
def test_results_have_the_wall_clock_time(suffix, read):
    began = time.time()
    detect("--results", f"found.{suffix}")
    assert_since(began, read(f"found.{suffix}"))


def test_events_and_counts_have_it_too_and_are_appended():
    began = time.time()
    for _ in range(2):
        detect(
            "--classes", "red", "--zone", "a=0,0,1,1", "--events", "e.jsonl", "--counts", "c.csv"
        )
    events, counts = json_lines("e.jsonl"), csv_rows("c.csv")
    assert [event["type"] for event in events] == ["appear", "enter", "exit", "leave"] * 2
    assert [(row["label"], row["in"]) for row in counts] == [("red", "1")] * 2
    assert_since(began, events + counts)


def test_a_camera_whose_recording_fails_says_so_once_and_goes_on(monkeypatch):
    def write(*_):
        raise MemoryError

    monkeypatch.setattr(VideoWriter, "write", write)
    detect("--results", "found.jsonl", "--output", "door.mp4")
    rows = json_lines("found.jsonl")
    assert [number for number, row in enumerate(rows) if "memory" in row.get("error", "")] == [1]
    assert len(rows[2]["detections"]) == 2
