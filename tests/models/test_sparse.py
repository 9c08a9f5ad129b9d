"""A split graph gives what the whole one gives, with less work."""

import numpy as np
import pytest

from tests.support import graphs, scenes
from tests.support.checks import assert_same, rows
from tests.support.cli import run
from yolo_rocm import Detector, InputError
from yolo_rocm.engines.onnxruntime import CpuSession
from yolo_rocm.models import sparse
from yolo_rocm.models.graph.builder import floats
from yolo_rocm.models.sparse import SparseSession

SIZE = (192, 320)


@pytest.fixture
def both_ways(monkeypatch):
    """Calls a function with split graphs, and again with whole ones."""

    def call(function):
        runs, run_trunk = [], SparseSession.run_trunk
        with monkeypatch.context() as patch:
            patch.setattr(SparseSession, "run_trunk", lambda s: runs.append(s) or run_trunk(s))
            split = function()
            assert runs
            runs.clear()
            patch.setattr(sparse, "FEWEST_PIXELS", 10**9)
            whole = function()
            assert not runs
        return split, whole

    return call


@pytest.fixture
def anchor_counts(monkeypatch):
    """How many anchors each call of the branches computes."""
    counts, above = [], SparseSession.above

    def counted(*arguments):
        outputs = above(*arguments)
        counts.append(outputs[0].shape[2])
        return outputs

    monkeypatch.setattr(SparseSession, "above", counted)
    return counts


def detect(model, images, **settings):
    with Detector(model, device="cpu", **settings) as detector:
        return [result.detections for result in detector.stream(images)]


def branch(side=3, group=1, activation="Relu", has_bias=True, **others):
    rng = np.random.default_rng(0)

    def build(op, features):
        def convolve(tensor, inputs, outputs, side, group=1, **attributes):
            weights = floats(rng.normal(0, 1 / side, (outputs, inputs // group, side, side)))
            bias = [floats(rng.normal(0, 1, outputs))] * has_bias
            attributes = {"pads": [side // 2] * 4, "group": group} | attributes
            return op("Conv", tensor, weights, *bias, **attributes)

        first = op(activation, convolve(features, 3, 8, 3))
        second = convolve(first, 8, 8, side, group, **others)
        return convolve(op("Add", first, op("Mul", second, op("Sigmoid", second))), 8, 64, 1)

    return build


@pytest.mark.parametrize(
    "kind",
    [
        {},
        {"group": 4},
        {"group": 8, "has_bias": False, "activation": "LeakyRelu"},
        {"activation": "Tanh"},
        {"side": 5},
        {"dilations": [2, 2], "pads": [2] * 4},
        {"pads": [0, 0, 2, 2]},
    ],
)
def test_any_branch_gives_the_same_boxes_also_at_the_edges(both_ways, kind):
    model = graphs.save(graphs.square_finder(SIZE, box_branch=branch(**kind)), "deep.onnx")
    cells = np.random.default_rng(1).integers(0, 256, (6, 10, 3), np.uint8)
    cells[[0, 0, -1, -1], [0, -1, 0, -1]] = (0, 0, 255)
    image = cells.repeat(32, 0).repeat(32, 1)
    (split,), (whole,) = both_ways(lambda: detect(model, [image], nms_threshold=1))
    assert len(whole) > 10
    np.testing.assert_allclose(split.boxes, whole.boxes, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("yolov8n", {"score_threshold": 0.001}),
        ("yolov8n", {"aggregate_labels": True, "classes": ["vehicle"], "score_threshold": 0.01}),
        ("yolov8n-dynamic", {"thresholds": {"tie": 0.02}, "batch": 2}),
        ("yolo26n-end2end", {"score_threshold": 0.01}),
        ("yolo11n-pose", {}),
        ("yolov8n-seg-320", {"batch": 2}),
    ],
)
def test_real_models(data, both_ways, name, settings):
    photos = [
        data / "photos/bus.jpg",
        data / "large/small-vehicles1.jpeg",
        data / "photos/zidane.jpg",
    ]
    model = data / f"models/{name}.onnx"
    found = both_ways(lambda: detect(model, photos, imgsz="256x320", **settings))
    assert sum(map(len, found[1])) > 3
    for split, whole in zip(*found, strict=True):
        # Rounding may swap two rows of nearly the same score.
        split, whole = (
            one[np.lexsort((one.boxes @ [1, 2, 3, 5], one.class_ids))] for one in (split, whole)
        )
        assert split.class_ids.tolist() == whole.class_ids.tolist()
        np.testing.assert_allclose(split.boxes, whole.boxes, atol=0.01)
        np.testing.assert_allclose(split.scores, whole.scores, atol=1e-5)
        if whole.keypoints is not None:
            np.testing.assert_allclose(split.keypoints, whole.keypoints, atol=0.01)
        if whole.masks is not None:
            assert (np.asarray(split.masks) != np.asarray(whole.masks)).sum() < 20


def test_a_group_is_found_when_no_member_passes_alone(both_ways):
    model = graphs.save(graphs.square_finder(SIZE), "squares.onnx")
    image = scenes.squares((scenes.RED_BOX, (165, 165, 0)), size=SIZE)
    assert not detect(model, [image])[0]
    (split,), (whole,) = both_ways(lambda: detect(model, [image], groups={"warm": [0, 1]}))
    assert_same(rows(split), rows(whole))


@pytest.mark.parametrize("flags", [[], ["--classes", "toaster"], ["--aggregate-labels"]])
def test_an_empty_result_names_the_same_best_score(data, yolov8n, both_ways, flags):
    flags = "--model", yolov8n, "--imgsz", "256x320", "--score-threshold", 0.99, *flags
    split, whole = both_ways(lambda: run("detect", data / "large/boats.jpg", *flags).stderr)
    assert "Nothing detected" in whole
    assert split == whole


def test_only_anchors_of_wanted_classes_are_computed(anchor_counts):
    model = graphs.save(graphs.square_finder(SIZE), "squares.onnx")
    image = np.zeros((*SIZE, 3), np.uint8)
    image[32:64, 32:96], image[96:128, 96:128] = (0, 0, 255), (255, 0, 0)
    detect(model, [image])
    detect(model, [image], classes=["blue"])
    always = 3
    assert anchor_counts == [always + 3, always + 1]


def test_a_very_low_threshold_runs_the_whole_graph(anchor_counts):
    model = graphs.save(graphs.square_finder(SIZE), "squares.onnx")
    (found,) = detect(model, [scenes.squares(size=SIZE)], score_threshold=0, nms_threshold=1)
    assert (len(found), anchor_counts) == (1260, [])


def test_prototypes_are_computed_only_where_something_is_found(data, monkeypatch):
    runs, run_session = [], CpuSession.run
    with Detector(data / "models/yolov8n-seg-320.onnx", device="cpu", imgsz="256x320") as detector:
        monkeypatch.setattr(CpuSession, "run", lambda s: runs.append(s) or run_session(s))
        empty = detector(np.zeros((100, 200, 3), np.uint8))
        assert (np.asarray(empty.masks).shape, len(runs)) == ((0, 100, 200), 1)
        assert detector(data / "photos/bus.jpg").masks.areas.all()
        assert len(runs) == 3


def test_nan_is_an_error_and_not_an_empty_scene():
    model = graphs.save(graphs.nan_on_white(graphs.square_finder(SIZE)), "nan.onnx")
    white = np.full((*SIZE, 3), 255, np.uint8)
    with Detector(model, device="cpu", classes=["blue"]) as detector:
        with detector.predictor() as predictor:
            assert isinstance(predictor.session, SparseSession)
        with pytest.raises(InputError, match="NaN"):
            detector(white)
