import csv
import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.cli.test_eval import BLUE, ELSEWHERE, RED, annotate, scored
from tests.support import scenes
from tests.support.cli import error_of, run

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")
HALF = ("--confusion-threshold", 0.5)


@pytest.fixture
def truth():
    """One of each: red is right, blue is labelled green, a red is missed and a green is false."""
    green = ([0, 0, 32, 32], (0, 255, 0))
    painted = (scenes.RED_BOX, (255, 0, 0)), (scenes.BLUE_BOX, (0, 0, 230)), green
    scenes.save(scenes.squares(*painted), "photo.png")
    return annotate(("red", RED), ("green", BLUE), ("red", ELSEWHERE))


def cells(*arguments):
    found = scored(*arguments)["confusion"]["cells"]
    return {(cell["labelled"], cell["detected"]): cell["count"] for cell in found}


def test_each_kind_is_counted_at_the_threshold(truth):
    common = {("red", "red"): 1, ("red", None): 1, (None, "green"): 1}
    assert cells(truth, *HALF) == {**common, ("green", "blue"): 1}
    assert cells(truth, "--confusion-threshold", 0.8) == {**common, ("green", None): 1}
    assert run("eval", truth, *HALF, "--confusions").stdout.splitlines()[-10:] == [
        "With score above 0.5, IoU 0.5: 1 correct, 1 confused, 1 missed, 1 false.",
        *("", "confused       times", "green as blue      1"),
        *("", "missed  times", "red         1"),
        *("", "false  times", "green      1"),
    ]


def test_a_crowd_is_never_missed_and_excuses_its_own_class(truth):
    document = json.loads(Path(truth).read_text())
    crowd = {"image_id": "photo.png", "category_id": "green", "bbox": [0, 0, 128, 96], "iscrowd": 1}
    document["annotations"][1:] = [crowd]
    Path(truth).write_text(json.dumps(document))
    assert cells(truth, *HALF) == {("red", "red"): 1, (None, "blue"): 1}


def test_the_matrix_keeps_names_as_text(truth):
    Path("names.txt").write_text("=1+1\n$a^ $b\nblue\n")
    annotate(("=1+1", RED), ("$a^ $b", BLUE))
    for name in ("matrix.csv", "matrix.svg"):
        run("eval", truth, *HALF, "--labels", "names.txt", "--confusion-matrix", name)
    assert list(csv.reader(Path("matrix.csv").read_text().splitlines())) == [
        [
            "labelled \\ detected (score above 0.5, IoU 0.5)",
            "'=1+1",
            "$a^ $b",
            "blue",
            "(background)",
        ],
        ["'=1+1", "1", "0", "0", "0"],
        ["$a^ $b", "0", "0", "1", "0"],
        ["blue", "0", "0", "0", "0"],
        ["(background)", "0", "1", "0", "0"],
    ]
    assert Path("matrix.svg").read_text().count(">$a^ $b<") == 2


def test_each_kind_of_mistake_has_its_colour_where_it_is(truth):
    run("eval", truth, *HALF, "--misses", "misses")
    (path,) = Path("misses").iterdir()
    picture = cv2.imread(str(path))[-768:].astype(int)  # The photo, 8 times as large.
    for (x, y), bgr in {
        (32, 80): (40, 40, 235),
        (96, 80): (0, 225, 255),
        (0, 16): (255, 130, 0),
    }.items():
        assert np.abs(picture[8 * y, max(0, 8 * x - 2) : 8 * x + 2] - bgr).max(axis=1).min() < 70


def test_a_better_run_leaves_no_stale_picture(truth):
    run("eval", truth, "--misses", "misses")
    Path("misses/mine.jpg").touch()
    result = run("eval", annotate(("red", RED)), "--classes", "red", "--misses", "misses")
    assert "no mistakes" in result.stderr
    assert [path.name for path in Path("misses").iterdir()] == ["mine.jpg"]


def test_no_output_replaces_an_input_or_another_output(photo):
    before = scenes.save(scenes.two_squares(), "worst-07.jpg").read_bytes()
    truth = annotate(("red", RED), files=["worst-07.jpg"])
    for flags in (
        ["--misses", "."],
        ["--confusion-matrix", "worst-07.jpg"],
        ["--save-thresholds", truth],
    ):
        assert "overwrite an input" in error_of("eval", truth, *flags)
    assert Path("worst-07.jpg").read_bytes() == before
    flags = ["--plot", "a.png", "--confusion-matrix", "./a.png"]
    assert "Two outputs" in error_of("eval", truth, *flags, status=2)


def test_pictures_do_not_join_a_yolo_data_set():
    scenes.save(scenes.two_squares(), "images/a.png")
    run("detect", "images", "--format", "yolo", "--results", "labels")
    assert "among the data set's images" in error_of("eval", "labels", "--misses", "images/worst")
