import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.support import graphs, scenes
from tests.support.cli import error_of, run
from yolo_rocm.engines.onnxruntime import CpuEngine
from yolo_rocm.models import load
from yolo_rocm.models.graph import rewrite

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")


def verify(*arguments, status=0):
    return json.loads(run("verify", *arguments, "--json", status=status).stdout)


@pytest.fixture
def perturb(monkeypatch):
    """Makes the chosen device a real engine whose table of candidates is then changed."""

    def with_fault(fault, only_in=("fp32", "fp16")):
        class Perturbed(CpuEngine):
            def open(self, graph, threads=0):
                session = super().open(graph, threads)
                correct_run = session.run

                def run():
                    outputs = correct_run()
                    if graph.precision in only_in:
                        fault(outputs[0])
                    return outputs

                session.run = run
                return session

        monkeypatch.setattr(load, "open_engine", lambda *_: Perturbed())

    return with_fault


def shift_boxes(table):
    table[:, [0, 2]] += 4


def swap_classes(table):
    table[:, 5] = 2 - table[:, 5]


def lower_scores(table):
    table[:, 4] *= 0.9


def give_nan(table):
    table[0, 0, 0] = np.nan


def give_zeros(table):
    table[:] = 0


@pytest.mark.parametrize(
    "flags",
    [[], ["--no-rewrite"], ["--precision", "fp16"], ["--batch", 2], ["--group", "cold=1,2"]],
    ids=str,
)
def test_a_correct_set_up_passes(photo, flags):
    facts = verify(photo, *flags)
    assert [facts[key] for key in ("passed", "matched", "missed", "extra")] == [True, 2, 0, 0]
    assert "fp32, plain path" in facts["reference"]
    assert facts["worst_iou"] > 0.999


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (shift_boxes, {"missed": 0, "worst_iou": pytest.approx(28 / 36, abs=1e-4)}),
        (swap_classes, {"missed": 2, "extra": 2}),
        (lower_scores, {"worst_score_difference": pytest.approx(graphs.FULL_SCORE / 10, abs=1e-4)}),
        (give_nan, {"nan": True}),
        (give_zeros, {"missed": 2, "extra": 0}),
    ],
)
def test_a_perturbed_engine_fails(photo, perturb, fault, expected):
    perturb(fault)
    facts = verify(photo, status=1)
    assert {key: facts[key] for key in expected} == expected
    assert (facts["passed"], facts["blame"]) == (False, "device")


@pytest.mark.parametrize("fault", [shift_boxes, swap_classes, lower_scores, give_nan, give_zeros])
def test_an_empty_scene_does_not_pass_for_agreement(perturb, fault):
    blank = scenes.save(scenes.squares(), "blank.png")
    assert verify(blank)["matched"] == 0
    perturb(fault)
    assert verify(blank, status=1)["problems"]


@pytest.mark.parametrize(
    ("only_in", "blame"), [(["fp16"], "precision"), (["fp16", "fp32"], "device")]
)
def test_the_precision_is_told_from_the_device(photo, perturb, only_in, blame):
    perturb(shift_boxes, only_in)
    assert (
        f"The {blame} is to blame" in run("verify", photo, "--precision", "fp16", status=1).stdout
    )


def test_a_faulty_rewrite_is_blamed(photo, monkeypatch):
    """Groups are added after the rewrite's own check, so only verify can see this."""
    original = rewrite.group_matrix
    monkeypatch.setattr(rewrite, "group_matrix", lambda *arguments: original(*arguments) / 2)
    assert verify(photo, "--group", "cold=1,2", status=1)["blame"] == "rewrite"


def test_a_score_that_just_crosses_the_threshold_is_no_difference(photo, perturb):
    perturb(lambda table: np.subtract(table[:, 4], 0.002 * table[:, 4], out=table[:, 4]))
    assert verify(photo, "--score-threshold", graphs.FULL_SCORE - 0.001)["matched"] == 1


def test_differences_are_drawn(photo, perturb):
    scenes.save(scenes.two_squares(), "in/deep/a.png")
    scenes.save(scenes.two_squares(), "in/b.png")
    perturb(give_zeros)
    run("verify", photo, "--output", "one.png", status=1)
    left, top, _, bottom = scenes.BLUE_BOX
    assert cv2.imread("one.png")[(top + bottom) // 2, left].tolist() == [40, 40, 240]
    run("verify", "in", "--output", "out", status=1)
    assert sorted(map(str, Path("out").rglob("*.jpg"))) == ["out/b.png.jpg", "out/deep/a.png.jpg"]
    assert "overwrite an input" in error_of("verify", photo, "--output", photo)


def test_another_size_is_compared_with_the_rewritten_graph_and_says_so(photo):
    result = run("verify", photo, "--imgsz", 64)
    assert "untouched one cannot run" in result.stderr
    assert result.stdout.endswith("Passed.\n")


def test_a_bad_image_is_an_error():
    Path("bad.jpg").write_text("no")
    assert "bad.jpg" in error_of("verify", "bad.jpg")


def test_a_mxr_with_no_source_is_unverified():
    Path("other.mxr").write_bytes(b"program")
    result = run("verify", "--model", "other.mxr", "--json", status=1)
    assert json.loads(result.stdout) == {"passed": False, "status": "unverified"}
    assert "--source" in result.stderr


@pytest.mark.parametrize("name", ["yolov8n-seg-320", "yolo26n-end2end", "yolov8n-nms-320"])
def test_real_models_pass_on_the_built_in_picture(data, name):
    facts = verify("--model", data / f"models/{name}.onnx", "--precision", "fp16")
    assert facts["matched"] >= 2


def blank_keypoint_scores(table):
    table[:, 8::3] = 0


def blank_the_objects_masks(table):
    table[:, 6:] *= table[:, 4:5] < 0.25


@pytest.mark.parametrize(
    ("name", "fault"),
    [("yolo11n-pose", blank_keypoint_scores), ("yolov8n-seg-320", blank_the_objects_masks)],
)
def test_wrong_keypoints_and_masks_fail_both_checks(data, perturb, name, fault):
    perturb(fault)
    model = ("--model", data / f"models/{name}.onnx", "--precision", "fp16")
    facts = verify(data / "photos/zidane.jpg", *model, status=1)
    assert (facts["missed"], facts["inexact"]) == (0, 2)
    assert "keypoints, angles or masks" in facts["problems"][-1]


def test_rows_that_an_end_to_end_graph_cuts_off_are_no_difference(data):
    model = ("--model", data / "models/yolo26n-end2end.onnx")
    assert verify(data / "photos", *model, "--score-threshold", 0)["matched"] > 300
