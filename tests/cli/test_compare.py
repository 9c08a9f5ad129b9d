"""The accuracy beside each row of `benchmark --compare`, and what it does to the advice."""

import json
from functools import partial
from pathlib import Path

import pytest

from tests.support import scenes
from tests.support.cli import error_of, run
from yolo_rocm.checks import engines
from yolo_rocm.checks.benchmark import Report, Timing, benchmark

MILLISECONDS = {"fp32": 8, "fp16": 9, "int8": 4}


@pytest.fixture
def compare(model, monkeypatch):
    """In this process, with made-up times and real accuracy."""

    def timed(detector, image, runs):
        ms = MILLISECONDS[precision := detector.model.spec.precision]
        stages = dict.fromkeys(("inference", "end_to_end"), Timing(ms, ms, 1000 / ms))
        return Report("m", "cpu", precision, "tuned", (96, 128), (96, 128), 1, stages, ms)

    monkeypatch.setattr(engines, "try_in_child", lambda device, work, *_: work())
    monkeypatch.setattr(engines, "benchmark", timed)
    scenes.save(scenes.squares((scenes.RED_BOX, (255, 0, 0))), "images/a.png")
    scenes.save(scenes.squares((scenes.RED_BOX, (0, 255, 0))), "images/b.png")
    # Calibrating on this clips every score to 0.6, which the engine check allows.
    scenes.save(scenes.squares((scenes.RED_BOX, (215, 0, 0))), "dim/a.png")
    return lambda *flags: run("benchmark", "--model", model, "--compare", *flags).stdout


def test_a_folder_is_calibrated_on_and_measured_on(compare):
    report = json.loads(compare("images", "--json"))
    assert [row["accuracy"]["agreement"] for row in report["rows"]] == [1, 1, 1]
    assert report["reference"] == {"precision": "fp32", "images": 2, "objects": 2, "ap": None}
    assert report["flags"] == "--device cpu --precision int8 --calibrate images"


def test_the_check_leaves_nothing_in_the_padding_of_the_images(compare, monkeypatch):
    monkeypatch.setattr(engines, "benchmark", partial(benchmark, seconds=0))
    monkeypatch.setattr("yolo_rocm.checks.benchmark._WARM_UP_SECONDS", 0)
    scenes.save(scenes.squares(([0, 0, 32, 32], (255, 0, 0)), size=(32, 128)), "wide.png")
    report = json.loads(compare("wide.png", "--precision", "fp32", "--json"))
    assert report["rows"][0]["accuracy"]["agreement"] == 1


def test_a_faster_row_that_loses_objects_is_named_but_not_recommended(compare):
    flags = ("images", "--calibrate", "dim", "--score-threshold", 0.8)
    lines = compare(*flags).splitlines()
    assert lines[3].endswith(" 0.0%  less accurate")
    assert lines[-3:] == [
        "That is too few to judge accuracy by. Give a folder with more of your images.",
        "2.00 times as fast, but clearly less accurate: "
        "--device cpu --precision int8 --calibrate dim",
        "Fastest with right results: --device cpu --precision fp32",
    ]
    assert "Every row is clearly less accurate" in compare(*flags, "--precision", "int8")


def test_a_score_just_under_the_threshold_is_no_difference(compare):
    report = json.loads(
        compare("images", "--calibrate", "dim", "--score-threshold", 0.65, "--json")
    )
    assert report["rows"][2]["accuracy"]["agreement"] == 1


def test_images_with_no_objects_give_no_agreement(compare):
    scenes.save(scenes.squares(), "empty.png")
    report = json.loads(compare("empty.png", "--json"))
    assert [row["accuracy"]["agreement"] for row in report["rows"]] == [None, None]


def test_labels_give_the_ap_of_eval(compare, model):
    left, top, right, bottom = scenes.RED_BOX
    box = [(left + right) / 256, (top + bottom) / 192, (right - left) / 128, (bottom - top) / 96]
    Path("labels").mkdir()
    for name, class_id in (("a", 0), ("b", 2)):  # The model gets the second wrong.
        Path(f"labels/{name}.txt").write_text(" ".join(map(str, [class_id, *box])))
    ap = json.loads(run("eval", "labels", "--model", model, "--json").stdout)["map50_95"]
    report = json.loads(compare("--annotations", "labels", "--precision", "fp16", "--json"))
    assert 0 < ap < 1
    assert report["reference"]["ap"] == report["rows"][0]["accuracy"]["ap"] == pytest.approx(ap)


def test_a_folder_leaves_out_int8_where_it_cannot_run(compare):
    assert "int8" not in compare("images", "--no-rewrite")


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["broken"], 1, "add --compare"),
        (["--annotations", "broken"], 2, "only for --compare"),
        (["empty", "--compare"], 1, "holds no images"),
        (["broken", "--compare"], 1, "b.jpg"),
    ],
)
def test_a_mistake_is_one_error(model, flags, status, message):
    Path("empty").mkdir()
    scenes.save(scenes.two_squares(), "broken/a.png")
    Path("broken/b.jpg").write_text("?")
    assert message in error_of("benchmark", "--model", model, *flags, status=status)
