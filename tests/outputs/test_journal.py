"""--resume with tracks, events, counts, objects and clips."""

import random
import shutil
import sqlite3
import time
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.support import recorder
from tests.support.cameras import mjpeg
from tests.support.cli import error_of, run, start, wait_until
from tests.support.recorder import DOOR, GATE, START, TWO_VISITS, frames, photo, record
from tests.support.servers import serving
from yolo_rocm.system.files import own_scratch, write_file

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")


def command(results="r.jsonl", *more):
    paths = {"results": results, "events": "e.jsonl", "counts": "c.csv", "objects": "o.csv"}
    paths |= {"clips": "clips"}
    flags = [text for flag, path in paths.items() if path for text in (f"--{flag}", f"out/{path}")]
    return ["detect", "door", *DOOR, *GATE, "--interval", 10, "--resume", *flags, *more]


def outputs():
    """It takes them away."""
    files = (path for path in Path("out").rglob("*") if ".resume" not in str(path))
    found = {
        str(path): pq.read_table(path).to_pylist()
        if path.suffix == ".parquet"
        else path.read_bytes()
        for path in files
        if path.is_file()
    }
    shutil.rmtree("out")
    return found


def frames_read(arguments, **settings):
    return int(run(*arguments, **settings).stderr.split(" frames in ")[0].rsplit("\n")[-1])


@pytest.mark.parametrize(
    ("seed", "arguments"),
    [
        (0, command("r.jsonl", "--crops", "out/crops")),
        (1, command(None, "--motion")),
        (2, command("r.parquet", "--sort", "out/sorted")),
    ],
)
def test_a_scan_that_is_killed_at_random_moments_gives_what_an_unbroken_one_gives(seed, arguments):
    record(TWO_VISITS * 5, sound="aac")
    record(TWO_VISITS, start=START + timedelta(hours=1))
    run(*arguments)
    unbroken, chance, events = outputs(), random.Random(seed), Path("out/e.jsonl")
    assert sum(name.startswith("out/clips") for name in unbroken) == 12
    whole = len(unbroken[str(events)])
    for size in sorted(chance.sample(range(whole * 3 // 4), 3)):
        with start(*arguments, stdout=None) as process:
            wait_until(lambda: events.exists() and events.stat().st_size > size)  # noqa: B023
            time.sleep(chance.uniform(0, 0.02))
            process.kill()
    run(*arguments)
    assert outputs() == unbroken


@pytest.mark.parametrize("results", ["r.jsonl", "r.parquet", None])
def test_a_folder_that_grows_in_the_middle_of_a_visit_is_read_once(results):
    record(TWO_VISITS)
    run(*command(results))
    unbroken = outputs()
    for name in (later := sorted(Path("door").iterdir())[3:]):
        name.rename(name.name)
    assert frames_read(command(results)) == 24
    for name in later:
        Path(name.name).rename(name)
    assert frames_read(command(results)) == 56
    written = {path: path.stat().st_mtime_ns for path in Path("out/clips").glob("*.mp4")}
    assert frames_read(command(results)) == 0
    assert written == {path: path.stat().st_mtime_ns for path in written}
    assert outputs() == unbroken


def test_a_changed_file_is_read_again_with_those_whose_tracks_come_from_it():
    names = record(TWO_VISITS)
    run(*command())
    recorder.save(frames("...."), names[7])
    assert frames_read(command()) == 24
    resumed = outputs()
    run(*command())
    assert outputs() == resumed


@pytest.mark.parametrize("results", ["r.jsonl", None])
def test_the_first_file_may_grow_and_a_glob_may_gain_files_anywhere(results):
    _, _, *flags = command(results)
    recorder.save(TWO_VISITS[:24], first := recorder.name_at(0))
    others = record(TWO_VISITS, "yard/%Y%m%d_%H%M%S.mp4", seconds=20)
    run("detect", first, others[0], *flags)
    names = record(TWO_VISITS, seconds=20)
    assert frames_read(["detect", names[0], others[0], *flags]) == 40
    assert frames_read(["detect", *names, *others, *flags]) == 80
    resumed = outputs()
    run("detect", *names, *others, *flags)
    unbroken = outputs()
    for found in (resumed, unbroken):  # New rows come last.
        found["rows"] = sorted(found.pop("out/r.jsonl", b"").splitlines())
    assert resumed == unbroken


def test_a_table_that_was_edited_or_is_another_jobs_is_not_replaced():
    record(frames("33"))
    run(*command())
    Path("out/o.csv").write_text("edited")
    assert "has changed" in error_of(*command())
    run("detect", recorder.save(frames("3"), "a.mp4"), "--objects", "out/o.csv", "--overwrite")
    assert "other inputs" in error_of(*command())


def test_a_camera_among_the_inputs_does_not_double_the_rows():
    record(frames("3333"))
    with serving({"/live": mjpeg(frames("3")[0], 5)}) as (url, _):
        for _ in range(2):
            run(*command(None, f"{url}/live"), status=1)
    assert [row["status"] for row in recorder.rows("out/o.csv")] == ["found", "error"]


def test_a_job_that_has_matched_nothing_yet_carries_on():
    record(frames("........"))
    assert [frames_read(command("r.jsonl", "--only-matches")) for _ in range(2)] == [16, 0]


def test_a_file_that_a_kill_left_half_written_is_taken_away():
    record(frames("3333"))
    arguments = command(None, "--crops", "out/crops", "--sort", "out/sorted")
    run(*arguments)
    unbroken = outputs()
    for name in (name for name in unbroken if name.startswith(("out/crops", "out/sorted"))):
        write_file(own_scratch(Path(name)), b"half")
    run(*arguments)
    assert outputs() == unbroken


def test_track_ids_run_on_in_results_alone():
    names, arguments = record(TWO_VISITS), ["--track", "--results", "out/r.jsonl", "--resume"]
    run("detect", *names, *arguments)
    unbroken = outputs()
    run("detect", *names[:7], *arguments)
    assert frames_read(["detect", *names, *arguments]) == 24
    assert outputs() == unbroken


def test_with_blur_a_recording_is_done_whole_or_again():
    names, arguments = record(TWO_VISITS), command(None, "--blur", "red")
    record(frames("3333"), "door/a_%Y%m%d_%H%M%S.mp4")
    run(*arguments)
    unbroken = outputs()
    Path(names[-1]).rename("last.mp4")
    run(*arguments)
    Path("last.mp4").rename(names[-1])
    assert frames_read(arguments) == 80
    assert frames_read(arguments) == 0
    assert outputs() == unbroken


def test_a_survey_of_photos_carries_on():
    Path("trap").mkdir()
    arguments = ["detect", "trap", "--objects", "o.csv", "--resume"]
    for number in range(3):
        photo(f"trap/{number}.jpg", DateTimeOriginal=f"2026:03:01 08:00:0{number}")
        assert frames_read(arguments) == 1
    resumed = Path("o.csv").read_text()
    assert frames_read(arguments[:-1]) == 3
    assert (Path("o.csv").read_text(), resumed.count("08:00:0")) == (resumed, 6)
    assert not Path("o.csv.resume").exists()


def test_a_run_that_began_without_resume_loses_nothing():
    record(TWO_VISITS)
    run(*(text for text in command() if text != "--resume"))
    first = {name: Path("out", name).read_bytes() for name in ("r.jsonl", "e.jsonl", "c.csv")}
    run(*command())
    assert first == {name: Path("out", name).read_bytes() for name in first}


def test_it_is_refused_if_earlier_events_would_be_lost_or_mean_something_else():
    names = record(TWO_VISITS)
    run(*command(None))
    before = Path("out/e.jsonl").read_bytes()
    assert "lines and zones" in error_of(*command(None, "--zone", "other=0,0,1,1"))
    Path(names[-1]).unlink()
    assert "would lose their events" in error_of(*command(None))
    assert Path("out/e.jsonl").read_bytes() == before
    assert frames_read(command(None, "--overwrite")) == 0


def test_a_journal_from_a_later_release_is_refused():
    record(frames("33"))
    run(*command())
    with closing(sqlite3.connect("out/r.jsonl.resume/journal.sqlite")) as journal:
        journal.execute("PRAGMA user_version = 2")
    assert "has format 2, and this release reads up to 1" in error_of(*command())
