from pathlib import Path

import pytest

from tests.cli.test_eval import BLUE, ELSEWHERE, RED, annotate, scored
from tests.support import graphs, scenes
from tests.support.cli import error_of, run

pytestmark = pytest.mark.usefixtures("shared_cache", "photo")


def named(path, *names):
    return ["--model", graphs.save(graphs.square_finder(names=names), path)]


def test_each_row_is_what_the_model_scores_alone(model):
    truth = annotate(("red", RED), ("blue", BLUE))
    swapped = named("swapped.onnx", "red", "blue", "green")
    comparison = scored(truth, "--model", model, *swapped)
    assert comparison["comparable"]
    for row, flags in zip(comparison["models"], (["--model", model], swapped), strict=True):
        assert scored(truth, *flags).items() <= row.items()
        assert row["shared"]["map50_95"] == row["map50_95"]
        assert row["speed"]["median_ms"] > 0
    assert [row["map50"] for row in comparison["models"]] == pytest.approx([1, 0.5])


def test_only_shared_classes_count_and_a_failure_keeps_the_other_rows():
    Path("broken.onnx").write_text("no")
    models = [*named("a.onnx", *graphs.NAMES), "--model", "broken.onnx"]
    models += named("b.onnx", "RED", "x", "y")
    result = run("eval", annotate(("red", RED), ("blue", ELSEWHERE)), *models, status=1)
    headings, first, broken, last = (line.split() for line in result.stdout.splitlines()[:4])
    assert headings[-5:] == ["ms", "own", "classes", "own", "AP"]
    assert (first[1], first[-2:]) == ("1.000", ["2", "0.500"])
    assert (last[1], last[-2:]) == ("1.000", ["1", "1.000"])
    assert broken[:2] == ["broken.onnx", "failed"]
    assert "upright boxes of the class red" in result.stdout
    assert "Error: broken.onnx: " in result.stderr


def test_models_with_no_class_in_common_are_not_comparable():
    models = named("a.onnx", "red", "x", "y") + named("b.onnx", "x", "y", "blue")
    comparison = scored(annotate(("red", RED), ("blue", BLUE)), *models)
    assert not comparison["comparable"]
    assert "cannot be compared" in comparison["notes"][0]
    assert [(row["shared"], row["objects"]) for row in comparison["models"]] == [(None, 1)] * 2


def test_an_image_that_fails_for_one_model_is_left_out_for_all(model):
    scenes.save(scenes.squares(([0, 0, 128, 96], (255, 255, 255))), "white.png")
    fragile = graphs.save(graphs.nan_on_white(graphs.square_finder()), "fragile.onnx")
    truth = annotate(("red", RED), files=["photo.png", "white.png"])
    rows = scored(truth, "--model", model, "--model", fragile, status=1)["models"]
    assert [(row["objects"], row["shared"]["objects"]) for row in rows] == [(2, 1), (1, 1)]


def test_one_model_may_be_repeated_or_come_from_the_variable(monkeypatch):
    truth, flags = annotate(("red", RED)), named("my model.onnx", *graphs.NAMES)
    monkeypatch.setenv("YOLO_ROCM_MODEL", "my model.onnx")
    assert scored(truth)["model"].startswith("my model.onnx")
    assert scored(truth, *flags, *flags) == scored(truth)


def test_what_would_fail_for_every_model_is_one_error():
    models = ["--model", "a.onnx", "--model", "b.onnx"]
    Path("bad.json").write_text("{")
    assert "as JSON" in error_of("eval", "bad.json", *models)
    assert "for one model" in error_of("eval", "bad.json", *models, "--misses", "out", status=2)


def test_a_graph_that_drops_low_scores_is_comparable_only_at_its_threshold(data):
    truth = annotate(("person", RED))
    flags = ["--no-rewrite", "--model", data / "models/yolov8n-nms-320.onnx"]
    flags += named("a.onnx", "person", "x", "y")
    comparison = scored(truth, *flags)
    assert not comparison["comparable"]
    assert comparison["notes"][-1].endswith("give --score-threshold 0.25.")
    assert scored(truth, *flags, "--score-threshold", 0.25)["comparable"]
