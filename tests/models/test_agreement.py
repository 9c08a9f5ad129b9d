"""The comparison of tensors that every new program must pass."""

from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.support import graphs
from tests.support.half import as_on_a_gpu
from yolo_rocm.engines.onnxruntime import open_on_cpu
from yolo_rocm.models.agreement import disagreements, problems
from yolo_rocm.models.load import load
from yolo_rocm.models.onnx_file import OnnxFile
from yolo_rocm.models.spec import ModelSpec, Plan
from yolo_rocm.runtime.predictor import Predictor
from yolo_rocm.settings.detection import DetectionSettings
from yolo_rocm.settings.model import ModelSettings
from yolo_rocm.types import Labels
from yolo_rocm.vision.letterbox import Placement
from yolo_rocm.vision.sample_image import sample_image

TOASTER = 70
"""It leads nowhere in the built-in picture."""


def with_class_bias_changed(source, class_id, change):
    """The same network, but for one class's logits on the coarsest grid."""
    model = onnx.load(source)
    biases = [item for item in model.graph.initializer if "cv3.2.2.bias" in item.name]
    (bias,) = biases
    values = numpy_helper.to_array(bias).copy()
    values[class_id] += change
    bias.CopyFrom(numpy_helper.from_array(values, bias.name))
    return graphs.save(model, "faulty.onnx")


@pytest.mark.parametrize(
    "settings",
    [{}, {"rewrite": False}, {"aggregate_labels": True}],
    ids=["tuned", "plain", "aggregated"],
)
def test_a_fault_in_a_class_that_never_ranks_first_is_seen(data, settings):
    sound = data / "models/yolov8n-dynamic.onnx"
    options = ModelSettings(model=sound, device="cpu", imgsz=(96, 160), **settings)
    faulty, _ = load(replace(options, model=with_class_bias_changed(sound, TOASTER, -2)))
    reference, _ = load(options)
    plan = Plan(options.imgsz)
    with closing(faulty.open(plan)) as ours, closing(reference.open(plan)) as theirs:
        found = problems(ours, theirs, reference.spec, reference.labels)
    assert found
    assert all("scores by class" in problem for problem in found)


def ranked_outputs():
    """A table of five ranks over 100 anchors and 20 classes, and a class summary."""
    scores = np.random.default_rng(0).uniform(0.01, 0.9, (20, 100))
    order = np.argsort(-scores, axis=0)[:5]
    table = np.zeros((14, 100))
    table[2:4], table[4::2], table[5::2] = 32, np.take_along_axis(scores, order, axis=0), order
    return [table[None], np.zeros((1, 20, 2))]


RANKED = ModelSpec("end2end", (64, 64), "fp32", tuned=True)


@pytest.mark.parametrize(("row", "noun"), [(8, "weak scores"), (11, "classes")])
def test_a_fault_below_the_best_class_is_seen(row, noun):
    faulty = ranked_outputs()
    faulty[0][0, row] *= 0.5
    assert disagreements(ranked_outputs(), ranked_outputs(), RANKED, 20) == []
    assert f"its {noun} are off" in disagreements(faulty, ranked_outputs(), RANKED, 20)[0]


def test_a_program_from_before_the_class_summary_is_still_compared():
    older = ranked_outputs()[:1]
    assert disagreements(older, ranked_outputs(), RANKED, 20) == []
    older[0][0, 2] += 8
    assert "boxes are off" in disagreements(older, ranked_outputs(), RANKED, 20)[0]


def test_a_class_with_huge_logits_does_not_widen_the_others_limits():
    expected, faulty = ranked_outputs(), ranked_outputs()
    expected[1][0, 0], faulty[1][0, 0] = -1e4, -1e4 + 1
    assert disagreements(faulty, expected, RANKED, 20) == []
    faulty[1][0, 1] += 1
    assert "mean scores by class" in disagreements(faulty, expected, RANKED, 20)[0]


ROWS = ModelSpec("end2end", (640, 640), "fp16", tuned=False)


def best_rows(seed=0):
    """300 rows of corners, score and class. Two objects nearly tie, and the rest are weak."""
    random = np.random.default_rng(seed)
    origins, sizes = random.uniform(0, 560, (300, 2)), random.uniform(16, 80, (300, 2))
    scores = [0.86, 0.85, *np.linspace(0.01, 0.005, 298)]
    return np.column_stack([origins, origins + sizes, scores, np.arange(300) % 20])[None]


def test_rounding_may_reorder_the_leaders_and_swap_the_weakest_rows():
    ours = best_rows()
    ours[0, :2, 4] = 0.85, 0.86
    ours[0, -20:] = best_rows(seed=1)[0, -20:]
    assert disagreements([ours], [best_rows()], ROWS, 20) == []


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize(("columns", "noun"), [(slice(4), "boxes"), (5, "classes")])
def test_a_fault_in_sorted_rows_is_seen(columns, noun, precision):
    ours = best_rows()
    ours[0, :, columns] += 40
    (problem,) = disagreements([ours], [best_rows()], replace(ROWS, precision=precision), 20)
    assert f"its {noun} are off" in problem


CLEAR, BORDERLINE = (0, 0, 99, 99, 0.9, 1), (200, 200, 250, 250, 0.26, 2)


@pytest.mark.parametrize(
    ("ours", "theirs", "agree"),
    [
        ([], [], True),
        ([], [BORDERLINE], True),
        ([CLEAR, BORDERLINE], [CLEAR], True),
        ([CLEAR, (40, 0, 139, 99, 0.8, 1)], [CLEAR], True),
        ([], [CLEAR], False),
        ([CLEAR], [], False),
        ([(0, 0, 99, 99, 0.9, 2)], [CLEAR], False),
        ([(0, 0, 99, 99, 0.5, 1)], [CLEAR], False),
        ([(20, 0, 119, 99, 0.9, 1)], [CLEAR], False),
    ],
)
def test_after_nms_only_borderline_rows_may_differ(ours, theirs, agree):
    outputs = [[np.reshape(rows, (1, -1, 6))] for rows in (ours, theirs)]
    found = disagreements(*outputs, replace(ROWS, built_in_score=0.25), 20, has_nms=True)
    assert (not found) == agree


CLOCK, STOP_SIGN = (368, 356, 587, 590), (60, 48, 359, 361)


def split_outputs(spec, clock, stop_sign=0.9, peak=0):
    """The clock's anchors have these scores. `peak` is added to a weak class's peak log score."""
    rows = best_rows()[0]
    rows[:, 4] = 1e-4
    rows[0] = (*STOP_SIGN, stop_sign, 11)
    for index, score in enumerate(clock, 1):
        rows[index] = (*np.add(CLOCK, index / 10), score, 14)
    if spec.family == "end2end" and not spec.tuned:
        return [rows[np.argsort(-rows[:, 4], kind="stable")][None]]
    summary = np.full((1, 20, 2), -10.0)
    summary[0, 3, 1] += peak
    ranks = np.tile([[1e-6], [0]], (4 if spec.family == "end2end" else 0, len(rows)))
    return [np.vstack([rows.T, ranks])[None], summary]


TUNED = replace(ROWS, tuned=True)


@pytest.mark.parametrize(
    "spec", [TUNED, ROWS, replace(TUNED, family="v8")], ids=["tuned", "rows", "with no TopK"]
)
@pytest.mark.parametrize(
    ("theirs", "ours", "changes", "agree"),
    [
        # Seen in simulations of correct fp16.
        ((0.444, 0.243), (0.081, 0.650), {}, True),
        ((0.293, 0.836), (0.455, 0.799), {}, True),
        ((0.471, 0.074), (0.189, 0.227), {"peak": 1.15}, True),
        # Faults.
        ((0.444, 0.243), (0.2, 0.1), {}, False),
        ((0.444, 0.243), (0.8, 0.4), {}, False),
        ((0.444, 0.243), (0.001, 0.7), {}, False),
        ((0.444, 0.243), (0.081, 0.650), {"stop_sign": 0.7}, False),
        ((0.7, 0.001), (0.35, 0.35), {}, False),
        ((0.5,) * 8, (0.7, 0.3) * 4, {}, False),
    ],
)
def test_rounding_may_move_a_split_score_but_no_other(spec, theirs, ours, changes, agree):
    outputs = split_outputs(spec, ours, **changes), split_outputs(spec, theirs)
    found = disagreements(*outputs, spec, 20)
    assert found == [] if agree else any("its scores are off" in problem for problem in found)


@pytest.mark.parametrize(
    ("theirs", "ours"), [((0.44, 0.24), (0.4, 0.2)), ((4e-4, 2e-4), (1e-4, 8e-4))]
)
def test_a_split_that_stays_put_or_is_in_the_background_excuses_no_peak(theirs, ours):
    outputs = split_outputs(TUNED, ours, peak=1.15), split_outputs(TUNED, theirs)
    (problem,) = disagreements(*outputs, TUNED, 20)
    assert "peak scores by class" in problem


@pytest.mark.parametrize(
    ("precision", "ours", "agree"),
    [("int8", (0.94, 0.84), True), ("int8", (0.2, 0.2), False), ("bf16", (0.94, 0.84), False)],
)
def test_only_int8_may_repeat_an_object_as_it_gets_nms(precision, ours, agree):
    spec = replace(TUNED, precision=precision)
    outputs = split_outputs(spec, ours, stop_sign=0.1), split_outputs(spec, (0.95,), stop_sign=0.1)
    assert (disagreements(*outputs, spec, 20) == []) == agree
    session = SimpleNamespace(input=np.zeros((1, *spec.size, 3), np.uint8))
    predictor = Predictor(session, spec, Labels(tuple("abcdefghijklmnopqrst")), None)
    placement = Placement((640, 640), 0, 0, 1, 1)
    found = predictor.postprocess(outputs[0], placement, DetectionSettings(score_threshold=0.15))
    assert len(found) == (1 if precision == "int8" else 2)


def test_fp32_may_not_move_a_split():
    spec = replace(TUNED, precision="fp32")
    outputs = split_outputs(spec, (0.081, 0.650)), split_outputs(spec, (0.444, 0.243))
    assert "its scores are off" in disagreements(*outputs, spec, 20)[0]


def test_correct_fp16_of_yolo26_passes_where_its_head_splits_a_score(data):
    file = OnnxFile(data / "models/yolo26n-end2end.onnx")

    def outputs(precision, seed=None, fault=1):
        with file.graph(replace(TUNED, precision=precision), 1, None) as graph:
            path = graph.path
            if seed is not None:
                model = as_on_a_gpu(path, seed)
                first = next(node for node in model.graph.node if node.op_type == "Conv")
                (item,) = (i for i in model.graph.initializer if i.name == first.input[1])
                weights = numpy_helper.to_array(item) * np.float32(fault)
                item.CopyFrom(numpy_helper.from_array(weights, item.name))
                path = graphs.save(model, "simulated.onnx")
            with closing(open_on_cpu(path, graph.input_shape)) as session:
                session.input[...] = sample_image(TUNED.size, variant=2)
                return [output.copy() for output in session.run()]

    expected = outputs("fp32")
    runs = [outputs("fp16", seed) for seed in (3, 8, 11, 13)]
    assert [disagreements(run, expected, TUNED, 80) for run in runs] == [[]] * len(runs)
    # The sums differ between CPUs, so this asks only that some run moved the split a long way.
    assert max(np.abs(run[0][0, 4] - expected[0][0, 4]).max() for run in runs) > 0.15
    assert disagreements(outputs("fp16", 3, fault=0.5), expected, TUNED, 80)
