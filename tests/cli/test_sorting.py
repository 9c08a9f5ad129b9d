import os
from pathlib import Path

import cv2
import pytest

from tests.support import scenes, videos
from tests.support.cli import detections, error_of, records, run
from yolo_rocm import Detector

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")
ODD = "in/a 'b'\n\udcff.png"


@pytest.fixture
def folder():
    scenes.save(scenes.two_squares(), ODD)
    scenes.save(scenes.squares(), "in/none.png")
    scenes.save(videos.moving_square(1)[0], "in/sub/red.png")
    videos.save([scenes.squares(), *videos.moving_square(2), scenes.squares()], "in/red.mp4")
    videos.save([scenes.squares()] * 2, "in/none.mp4")
    return "in"


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in Path(folder).rglob("*.*")}


def test_only_matches_keeps_matches_and_failures(folder):
    Path("in/bad.jpg").write_bytes(b"")
    rows = records(folder, "--only-matches", "--output", "out/", status=1)
    assert [(row["source"], row.get("frame")) for row in rows] == [
        *[(ODD, 0), ("in/bad.jpg", None), ("in/red.mp4", 1), ("in/red.mp4", 2)],
        ("in/sub/red.png", 0),
    ]
    assert files_in("out").keys() == {ODD[3:], "red.mp4", "sub/red.png"}


def test_print0_gives_each_matching_path_once_and_nothing_else(folder):
    scenes.save(scenes.two_squares(), "-rf.png")
    output = run("detect", "--print0", "--", folder, "-rf.png").stdout_bytes
    paths = [ODD, "in/red.mp4", "in/sub/red.png", "./-rf.png", ""]
    assert output.split(b"\0") == list(map(os.fsencode, paths))


@pytest.mark.parametrize("link", [[], ["--link", "hard"], ["--link", "symbolic"]])
def test_sorting_twice_gives_one_tree_and_leaves_the_originals(folder, link):
    before = files_in(folder)
    for _ in range(2):
        run("detect", folder, "--sort", "in/sorted", *link)
    expected = {
        **{f"{label}/{ODD[3:]}": ODD[3:] for label in ("red", "blue")},
        **{f"red/{name}": name for name in ("red.mp4", "sub/red.png")},
        **{f"empty/{name}": name for name in ("none.mp4", "none.png")},
    }
    assert files_in("in/sorted") == {path: before[name] for path, name in expected.items()}
    assert before.items() <= files_in(folder).items()
    placed = Path("in/sorted/empty/none.png")
    assert (placed.samefile("in/none.png"), placed.is_symlink()) == (bool(link), "symbolic" in link)


def test_another_file_of_the_same_name_is_not_written_through_a_link():
    first = scenes.save(scenes.two_squares(), "a/1.png").read_bytes()
    second = scenes.save(videos.moving_square(1)[0], "b/1.png").read_bytes()
    run("detect", "a", "--sort", "out", "--link", "symbolic")
    run("detect", "b", "--sort", "out")
    assert files_in("out/red") == {"1.png": first, "1-2.png": second}


def test_what_failed_is_not_empty():
    whole = videos.save([scenes.squares()] * 30, "whole.mp4").read_bytes()
    Path("cut.mp4").write_bytes(whole[:-100])
    Path("bad.jpg").write_bytes(b"")
    run("detect", "cut.mp4", "bad.jpg", "whole.mp4", "--sort", "out", status=1)
    assert files_in("out").keys() == {"empty/whole.mp4"}


def test_sorting_into_the_input_itself_is_refused(folder):
    assert "would be read again" in error_of("detect", folder, "--sort", folder)


@pytest.mark.parametrize("flags", [[], ["--track"], ["--output", "drawn.mp4"]])
def test_a_finished_video_that_ends_with_no_match_is_not_resumed(flags):
    videos.save([scenes.two_squares()] * 2 + [scenes.squares()] * 2, "clip.mp4")
    arguments = "detect", "clip.mp4", "--only-matches", "--results", "r.jsonl", "--resume", *flags
    run(*arguments)
    rows = Path("r.jsonl").read_text()
    assert len(rows.splitlines()) == 2
    Path("r.jsonl.resume/videos.jsonl").unlink()  # As after a kill in the last frames.
    assert "Videos done: 0" in run(*arguments).stderr
    assert "Videos done: 1" in run(*arguments).stderr
    assert Path("r.jsonl").read_text() == rows


@pytest.mark.parametrize(("flag", "folder"), [("--output", "public"), ("--crops", "sorted")])
def test_a_run_that_blurs_copies_no_originals(photo, flag, folder):
    arguments = "detect", photo, "--blur", "red", flag, "public", "--sort", folder
    assert "--sort copies the originals" in error_of(*arguments, status=2)
    assert not Path("public").exists()


def test_drawing_flags_reach_the_picture(photo):
    run("detect", photo, "--hide-labels", "--line-width", "1", "--output", "out.png")
    assert (cv2.imread("out.png") != scenes.two_squares()).any(axis=2).sum() <= 2 * 4 * 31


@pytest.mark.parametrize("flags", [[], ["--track"], ["--no-rewrite"], ["--tile"]])
@pytest.mark.parametrize(
    ("thresholds", "default", "labels"),
    [
        ("red=0.9", "0.25", ["blue"]),
        ("blue=0.5", "0.9", ["blue"]),
        ("0=0.5, blue=.8", "1", ["red"]),
    ],
)
def test_each_class_has_its_own_threshold(photo, flags, thresholds, default, labels):
    found = detections(photo, "--thresholds", thresholds, "--score-threshold", default, *flags)
    assert [row["label"] for row in found] == labels


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_thresholds_come_from_a_file_or_a_mapping(model, photo, encoding):
    Path("a=b.json").write_text('{"format": 1, "thresholds": {"red": 0.9}}\r\n', encoding)
    for given in ("a=b.json", {"red": 0.9}):
        with Detector(model, device="cpu", thresholds=given) as detector:
            assert detector(photo).labels.tolist() == ["blue"]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("red=50", "from 0 to 1"),
        ("red=nan", "from 0 to 1"),
        ("red=0,5", "from 0 to 1"),
        ("red=0.5,red=0.6", "twice"),
        ("missing.json", "Cannot read"),
    ],
)
def test_bad_thresholds_are_refused(photo, given, cause):
    assert cause in error_of("detect", photo, "--thresholds", given, status=2)


def test_a_threshold_for_an_unknown_class_is_refused(photo):
    assert '"rde"' in run("detect", photo, "--thresholds", "rde=0.5", status=2).stderr


def test_what_is_not_a_file_fails_alone(photo):
    os.mkfifo("pipe.png")
    rows = records("pipe.png", "missing.png", photo, "--sort", "out", status=1)
    assert ["not a file" in row.get("error", "") for row in rows] == [True, False, False]
    assert files_in("out").keys() == {"red/photo.png", "blue/photo.png"}
