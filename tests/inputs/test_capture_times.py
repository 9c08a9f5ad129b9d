import io

import pandas as pd
import pytest

from tests.support import recorder
from tests.support.cli import records, run
from tests.support.recorder import photo
from yolo_rocm import Detector
from yolo_rocm.inputs.capture_times import video_start

UTC = "2026-03-01T07:00:05.000000Z"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("20260301_080005.mp4", "08:00:05"),
        ("ch01_20260301080005.mp4", "08:00:05"),
        ("192.168.1.64_01_20260301080005123.mp4", "08:00:05.123000"),
        ("RecM01_20260301_080005_080104_6D28808_1A468F9.mp4", "08:00:05"),
        ("2026_0301_080005_001F.MP4", "08:00:05"),
        ("NO20260301-080005-000123.MP4", "08:00:05"),
        ("2026-03-01 08.00.05.mkv", "08:00:05"),
        ("2026-03-01_08-00-05-250000.mp4", "08:00:05.250000"),
        ("2026-03-01T08:00:05Z.ts", "08:00:05+00:00"),
        ("2026-03-01T08-00-05+0100.ts", "08:00:05+01:00"),
        ("2026-03-01 08:00:05-08:15:05.ts", "08:00:05"),
        ("Video 2026-03-01 at 8.00.05 PM.mov", "20:00:05"),
        ("Video 2026-03-01 at 12.00.05 AM.mov", "00:00:05"),
        ("2026-03-01/08-00-05.mp4", "08:00:05"),
        ("2026-03-05/2026-03-01/08-00-05.mp4", "08:00:05"),
        ("2026-03-01/260301_080005.mp4", "08:00:05"),
        ("2026-03-01/01-03-26_08-00-05.mp4", "08:00:05"),
        ("2026-03-01/030126_080005.mp4", "08:00:05"),
        ("2026-03-01/080005_081505.mp4", "08:00:05"),
        ("2026/03/01/080005.mp4", "08:00:05"),
        ("2026-03-01/08/door/00.05.mp4", "08:00:05"),
        ("2026-03-01/001/dav/08/08.00.05-08.15.00[R][0@0][0].dav", "08:00:05"),
    ],
)
def test_a_recorders_name_gives_the_time(name, expected):
    assert video_start(name, {}, 10).isoformat() == f"2026-03-01T{expected}"


@pytest.mark.parametrize(
    "name",
    [
        *("GX010123.MP4", "2026-03-01.mp4", "20260301_0800.mp4", "1772352005.mp4"),
        *("20260230_080005.mp4", "19700101_000005.mp4", "7320260301080005.mp4"),
        *("2026-03-01/clip_080005.mp4", "2026-03-01/000001.mp4"),
    ],
)
def test_no_time_is_invented(name):
    assert video_start(name, {"creation_time": "1970-01-01T00:00:00.000000Z"}, 10) is None


@pytest.mark.parametrize(
    ("name", "tags", "expected"),
    [
        ("a.mp4", {"creation_time": UTC}, "07:00:05+00:00"),
        ("a.avi", {"creation_time": "2026-03-01 08:00:05"}, "08:00:05"),
        ("a.mp4", {"creation_time": UTC, "com.android.version": "14"}, "06:59:55+00:00"),
        ("20260301_080005.mp4", {"creation_time": UTC}, "08:00:05+01:00"),
        ("20260301_070005.mp4", {"creation_time": UTC}, "07:00:05+00:00"),
        ("20260301_080705.mp4", {"creation_time": UTC}, "08:07:05"),
        (
            "a.mov",
            {"creation_time": UTC, "com.apple.quicktime.creationdate": "2026-03-01T06:30:00-0500"},
            "06:30:00-05:00",
        ),
    ],
)
def test_a_zone_comes_only_from_the_file(name, tags, expected):
    assert video_start(name, tags, 10).isoformat() == f"2026-03-01T{expected}"


@pytest.mark.parametrize(
    ("stored", "seconds"),
    [("08:15:05", 900), ("09:00:05", 3600), ("08:45:05", 9)],
)
def test_the_time_of_a_files_end_gives_no_zone(stored, seconds):
    tags = {"creation_time": f"2026-03-01T{stored}Z"}
    assert video_start("20260301_080005.mp4", tags, seconds).isoformat() == "2026-03-01T08:00:05"


@pytest.mark.usefixtures("default_to_the_small_model")
class TestResults:
    @pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".avif", ".tif"])
    def test_a_photo_has_its_exif_time(self, suffix):
        (record,) = records(photo(f"a{suffix}", DateTimeOriginal="2026:03:01 08:00:05"))
        assert record["wall_time"] == "2026-03-01T08:00:05.000"

    def test_exif_may_add_a_fraction_and_a_zone(self):
        tags = {"SubsecTimeOriginal": "25", "OffsetTimeOriginal": "-03:30"}
        with Detector() as detector:
            (result,) = detector.stream(
                photo("a.jpg", DateTimeOriginal="2026:03:01 08:00:05", **tags)
            )
        assert result.frame.capture_time.isoformat() == "2026-03-01T08:00:05.250000-03:30"

    @pytest.mark.parametrize("text", ["0000:00:00 00:00:00", "    :  :     :  :  ", "2026:03:01"])
    def test_a_clock_that_was_not_set_gives_none(self, text):
        assert "wall_time" not in records(photo("a.jpg", DateTimeOriginal=text))[0]

    def test_every_table_has_it(self):
        recorder.save(recorder.frames("0"), "a.mp4", creation_time=UTC)
        recorder.save(recorder.frames("0"), "b.mp4")
        run("detect", "a.mp4", "b.mp4", "--results", "r.parquet")
        text = run("detect", "a.mp4", "b.mp4", "--format", "csv").stdout
        expected = ["2026-03-01T07:00:05.000+00:00", "2026-03-01T07:00:05.500+00:00", "", ""]
        for table in (pd.read_parquet("r.parquet"), pd.read_csv(io.StringIO(text))):
            assert table["wall_time"].fillna("").tolist() == expected
