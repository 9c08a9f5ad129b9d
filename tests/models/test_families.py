"""Each layout on tensors whose answers are worked out by hand, for a 64 px input."""

import math

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from tests.support import graphs
from tests.support.cli import error_of
from yolo_rocm import Detector
from yolo_rocm.errors import ModelError, SettingError
from yolo_rocm.models.families import Evidence, families_called
from yolo_rocm.models.layouts import cells
from yolo_rocm.models.recognise import recognise
from yolo_rocm.types import Frame

CORNERS, CENTRED = [8, 16, 40, 32], [24, 24, 32, 16]
FRACTIONS = [n / 64 for n in CENTRED]
CELLS = 64 + 16 + 4
NAMES = ("cat", "dog", "bird")
BLANK = np.zeros((64, 64, 3), np.uint8)


def rows(count, row, fill=0.0, at=0):
    table = np.zeros((1, count, len(row)), np.float32) + np.float32(fill)
    table[0, at] = row
    return table


def columns(row):
    return rows(CELLS, row).transpose(0, 2, 1)


def logit(probability):
    return math.log(probability / (1 - probability))


def detect(outputs, *, ops=(), names=NAMES, metadata=None, takes=TensorProto.FLOAT, **settings):
    network = graphs.constant_outputs(outputs, ops, names=names, element=takes, **metadata or {})
    with Detector(graphs.save(network, "model.onnx"), device="cpu", **settings) as detector:
        return detector(BLANK)


# The stride 8 cell in column 2 and row 3 is number 26.
YOLOX_ROW = [1, 0, math.log(4), math.log(2), 0.9, 0.1, 0.8, 0]
SIGMOID_LOGITS = rows(5, [-9, logit(0.72), -9], fill=-9)
DOG_AT_72 = {
    "v5": ({"out": rows(3 * CELLS, [*CENTRED, 0.9, 0.1, 0.8, 0])}, {}),
    "v7 with raw grids": (
        {"out": rows(3 * CELLS, [*CENTRED, 0.9, 0.1, 0.8, 0]), "raw": np.zeros((1, 3, 8, 8, 8))},
        {},
    ),
    "v6": ({"out": rows(CELLS, [*CENTRED, 1, 0.1, 0.72, 0], fill=[0, 0, 0, 0, 1, 0, 0, 0])}, {}),
    "yolox": ({"out": rows(CELLS, YOLOX_ROW, at=26)}, {}),
    "yolox-decoded": ({"out": rows(CELLS, [*CENTRED, 0.9, 0, 0.8, 0])}, {"ops": ["Exp", "Slice"]}),
    "end2end": ({"out": rows(9, [*CORNERS, 0.72, 1], at=4)}, {"ops": ["TopK"]}),
    "nms": ({"out": rows(9, [*CORNERS, 0.72, 1])}, {"metadata": {"args": "{'nms': True}"}}),
    "v7-end2end": ({"output": [[0, *CORNERS, 1, 0.72]]}, {}),
    "nas": ({"out": [[0, *CORNERS, 0.72, 1]]}, {"takes": TensorProto.UINT8}),
    "nas-batch": (
        {"n": [[1]], "boxes": [[CORNERS] * 2], "scores": [[0.72, 0.9]], "classes": [[1, 0]]},
        {},
    ),
    "nas-raw": ({"boxes": rows(CELLS, CORNERS), "scores": rows(CELLS, [0, 0.72, 0])}, {}),
    "rtdetr": ({"out": rows(5, [*FRACTIONS, 0.1, 0.72, 0])}, {"ops": ["GridSample"]}),
    "rtdetr-topk": ({"out": rows(5, [*FRACTIONS, 0.72, 1])}, {"ops": ["GridSample"]}),
    "rfdetr": ({"dets": rows(5, FRACTIONS), "labels": SIGMOID_LOGITS}, {}),
    "dfine": ({"logits": SIGMOID_LOGITS, "boxes": rows(5, FRACTIONS)}, {"family": "D-FINE"}),
    "dfine-topk": ({"labels": [[1]], "boxes": [[np.divide(CORNERS, 64)]], "scores": [[0.72]]}, {}),
    "detr": (
        {"logits": rows(1, np.log([0.04, 0.72, 0.04, 0.2])), "boxes": rows(1, FRACTIONS)},
        {"family": "detr"},
    ),
}


@pytest.mark.parametrize("rewrite", [True, False])
@pytest.mark.parametrize("name", DOG_AT_72)
def test_each_layout_decodes_to_the_same_detection(name, rewrite):
    outputs, settings = DOG_AT_72[name]
    found = detect(outputs, rewrite=rewrite, **settings)
    assert found.labels.tolist() == ["dog"]
    assert found.boxes[0] == pytest.approx(CORNERS, abs=1e-3)
    assert found.scores[0] == pytest.approx(0.72, abs=1e-4)


@pytest.mark.parametrize("name", ["nas-raw", "rtdetr", "rfdetr", "dfine", "detr"])
def test_families_with_no_head_still_take_the_tuned_path(name, caplog):
    outputs, settings = DOG_AT_72[name]
    assert detect(outputs, groups={"pet": ["cat", "dog"]}, **settings).labels.tolist() == ["pet"]
    assert "plain path" not in caplog.text


@pytest.mark.parametrize("rewrite", [True, False])
def test_a_family_that_ranks_pairs_reports_two_classes_for_one_box(rewrite):
    logits = rows(5, [logit(0.4), logit(0.7), -9], fill=-9)
    found = detect({"dets": rows(5, FRACTIONS), "labels": logits}, rewrite=rewrite)
    assert (found.labels.tolist(), found.scores.round(3).tolist()) == (
        ["dog", "cat"],
        pytest.approx([0.7, 0.4]),
    )


def test_merged_classes_do_not_leave_one_object_twice():
    logits = np.float32([[[logit(0.4), -9, -9], [-9, logit(0.7), -9]]])
    outputs = {"dets": [[FRACTIONS] * 2], "labels": logits}
    assert len(detect(outputs)) == 2
    assert detect(outputs, groups={"pet": ["cat", "dog"]}).labels.tolist() == ["pet"]


def test_91_unnamed_classes_are_cocos_own_numbers():
    logits = np.full((1, 1, 91), -9.0)
    logits[..., 18] = 2
    outputs = {"dets": rows(1, FRACTIONS), "labels": logits}
    assert detect(outputs, names=None).labels.tolist() == ["dog"]
    assert detect(outputs, names=None, aggregate_labels=True).labels.tolist() == ["animal"]


def test_flat_rows_go_to_their_own_image():
    flat = [[1, *CORNERS, 2, 0.5], [0, *CORNERS, 1, 0.72]]
    network = graphs.constant_outputs({"output": flat}, input_shape=(2, 3, 64, 64), names=NAMES)
    detector = Detector(graphs.save(network, "model.onnx"), device="cpu")
    with detector, detector.predictor() as predictor:
        frames = [Frame("", 0, None, *BLANK.shape[1::-1], 0, BLANK)] * 2
        found = [one.detections for one in predictor.detect(frames, detector.settings.detection)]
    assert [one.labels.tolist() for one in found] == [["dog"], ["bird"]]
    assert len(detect({"output": np.zeros((0, 7))})) == 0


@pytest.mark.parametrize(
    ("outputs", "settings"),
    [
        ({"out": columns([*CENTRED, 0, 0.9, 0, math.pi / 2])}, {"metadata": {"task": "obb"}}),
        ({"out": columns([*CENTRED, 0, 0.9, 0, math.pi / 2])}, {"ops": ["Sin", "Cos"]}),
        ({"out": rows(9, [*CENTRED, 0.9, 1, math.pi / 2])}, {"family": "end2end"}),
    ],
)
def test_an_oriented_box_turns_about_its_centre(outputs, settings):
    found = detect(outputs, **settings)
    assert found.boxes[0] == pytest.approx([16, 8, 32, 40], abs=1e-3)
    corners = sorted(found.polygons[0].round().tolist())
    assert corners == [[16, 8], [16, 40], [32, 8], [32, 40]]


@pytest.mark.parametrize(
    ("extras", "expected"),
    [
        ([10, 20, 0.5, 70, 30, 0.25], [[10, 20, 0.5], [64, 30, 0.25]]),
        ([10, 20, 30, 40, 50, 60], [[10, 20, 1], [30, 40, 1], [50, 60, 1]]),
    ],
)
def test_keypoints_are_told_from_classes_with_no_metadata(extras, expected):
    found = detect({"out": columns([*CENTRED, 0.1, 0.9, *extras])}, names=None)
    assert (found.labels, found.keypoints[0].tolist()) == (["1"], expected)


@pytest.mark.parametrize(
    ("outputs", "candidates"),
    [
        ({"out": rows(300, [*CORNERS, 0.72, 1])}, "end2end, nms, rtdetr, rtdetr-topk"),
        ({"out": [[0, *CORNERS, 1, 1]]}, "v7-end2end, nas"),
        ({"logits": SIGMOID_LOGITS, "boxes": rows(5, FRACTIONS)}, "dfine, rfdetr, detr"),
    ],
)
def test_an_ambiguous_model_asks_for_its_family(outputs, candidates):
    with pytest.raises(ModelError, match=f"could be {candidates}\\. Say which with --family"):
        detect(outputs, names=None)


@pytest.mark.parametrize(
    ("row", "family", "problem"),
    [
        ([*FRACTIONS, 0.72, 1], "end2end", "not decoded to pixels"),
        ([*CENTRED, 0.72, 1], "rtdetr-topk", "far outside"),
        ([*CORNERS, 1, 0.72], "nms", "not whole numbers"),
        ([*CORNERS, 0.72, 3], "nms", "below 3"),
        ([*CORNERS, 2, 1], "nms", "not between 0 and 1"),
        ([*CORNERS, 0.72, 1], "v5", r"expected \[batch, 252, 5 \+ classes\].*Drop --family"),
    ],
)
def test_the_wrong_family_is_an_error(row, family, problem):
    with pytest.raises(ModelError, match=problem):
        detect({"out": rows(9, row)}, family=family)


def test_overruling_the_recognised_family_warns(caplog):
    detect(DOG_AT_72["v6"][0], family="yolox-decoded")
    assert "looks like v6" in caplog.text


def test_unknown_classes_need_labels():
    outputs = DOG_AT_72["v7-end2end"][0]
    with pytest.raises(ModelError, match="--labels"):
        detect(outputs, names=None)
    assert detect(outputs, names=None, labels=["a", "b"]).labels.tolist() == ["b"]


@pytest.mark.parametrize("per_cell", [1, 3])
@pytest.mark.parametrize("class_id", [0, 1, 2])
def test_a_class_id_for_each_anchor_is_not_read_as_a_score(per_cell, class_id):
    origins, strides = cells((64, 64), (8, 16, 32))
    table = np.vstack([origins * strides, (origins + 1) * strides, 0 * origins]).T
    table = np.tile(table, (1, per_cell, 1))
    table[0, 26:28] = [[*CORNERS, 0.72, class_id], [*CORNERS, 0.6, class_id]]
    found = detect({"output": table}, ops=["ArgMax"])
    assert (found.labels, found.boxes.tolist()) == ([NAMES[class_id]], [CORNERS])
    assert found.scores == pytest.approx([0.72])


def test_centres_with_a_class_id_and_objectness_are_sent_to_no_family():
    with pytest.raises(ModelError, match=r"class id for each anchor.*not supported"):
        detect({"output": rows(3 * CELLS, [*CENTRED, 0.8, 1, 0.9])}, ops=["ArgMax"], names=None)


@pytest.mark.parametrize(
    ("outputs", "settings"),
    [
        ({"boxes": rows(CELLS, CENTRED), "scores": rows(CELLS, [0, 0.72, 0])}, {}),
        ({"out": rows(9, [*CENTRED, 0.72, 1])}, {"ops": ["TopK"]}),
        ({"output": [[0, *CENTRED, 1, 0.72]]}, {}),
    ],
)
def test_centres_and_sizes_are_not_read_as_corners(outputs, settings):
    with pytest.raises(ModelError, match=r"end before they start.*not supported"):
        detect(outputs, **settings)


def test_an_end_to_end_model_may_have_inverted_boxes_on_the_sample_picture():
    table = rows(9, [*CORNERS, 0.72, 1], fill=[*CENTRED, 0.01, 0])
    found = detect({"out": table}, ops=["TopK"], metadata={"end2end": "True"})
    assert found.boxes.tolist() == [CORNERS]


def test_offsets_within_cells_are_not_scaled_as_fractions_of_the_input():
    table = np.random.default_rng(0).random((1, 6300, 8))
    network = graphs.constant_output(table, (1, 3, 320, 320))
    with pytest.raises(ModelError, match="not decoded to pixels"):
        Detector(graphs.save(network, "model.onnx"), device="cpu")


def test_raw_grids_get_the_export_flag_that_only_v7_has():
    with pytest.raises(ModelError, match=r"not supported\. If this is YOLOv7, .*--grid"):
        detect({str(side): np.zeros((1, 3, side, side, 8)) for side in (8, 4, 2)})


def test_a_second_input_for_the_image_size_is_filled_in():
    network = graphs.constant_outputs(DOG_AT_72["dfine-topk"][0], names=NAMES)
    sizes = helper.make_tensor_value_info("orig_target_sizes", TensorProto.INT64, ("N", 2))
    network.graph.input.append(sizes)
    next(node for node in network.graph.node if "boxes" in node.output).output[0] = "unit"
    network.graph.node.extend(
        [
            helper.make_node("Cast", [sizes.name], ["sides"], to=TensorProto.FLOAT),
            helper.make_node("Concat", ["sides", "sides"], ["scale"], axis=1),
            helper.make_node("Mul", ["unit", "scale"], ["boxes"]),
        ]
    )
    onnx.save(network, "model.onnx")
    with Detector("model.onnx", device="cpu") as detector:
        assert detector(np.zeros((128, 64, 3), np.uint8)).boxes.tolist() == [[8, 32, 40, 64]]


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("YOLOv8", "v8"),
        ("yolo11-pose", "v8-pose"),
        ("v10", "end2end"),
        ("26-end2end", "end2end"),
        ("v7", "v5"),
        ("v7-end2end", "v7-end2end"),
        ("yolo-nas", "nas"),
        ("RT-DETR", "rtdetr"),
        ("yolox", "yolox"),
    ],
)
def test_families_go_by_their_usual_names(name, first):
    assert families_called(name)[0].name == first


def test_an_unknown_family_is_wrong_usage(model, photo):
    with pytest.raises(SettingError, match="v8, v8-seg"):
        Detector(model, family="ssd")
    assert "no family" in error_of("detect", photo, "--model", model, "--family", "", status=2)


def test_v5_masks_follow_the_classes():
    prototypes = np.full((1, 2, 16, 16), -1.0)
    prototypes[0, 1, :, :6] = 1  # Up to x = 24, which is half of the box.
    table = rows(3 * CELLS, [*CENTRED, 0.9, 0.1, 0.8, 0, 0, 1])
    found = detect({"out": table, "prototypes": prototypes})
    assert (found.labels, found.masks.areas.tolist()) == (["dog"], [16 * 16])


@pytest.mark.parametrize("settings", [{"names": ["a"] * 5}, {"metadata": {"task": "detection"}}])
def test_metadata_that_cannot_be_true_is_named_and_can_be_overruled(settings):
    outputs = {"out": columns([*CENTRED, 0, 0.9, 0])}
    with pytest.raises(ModelError, match=r"looks like v8 with 3 classes\. .*--family v8 ignores"):
        detect(outputs, **settings)
    assert detect(outputs, family="v8", **settings).labels.tolist() == ["1"]


def test_an_angle_is_not_taken_for_a_class_when_there_is_no_graph_to_read():
    table = np.zeros((1, 6, CELLS), np.float32)
    table[0, :4], table[0, 5] = 20, 0.6
    with pytest.raises(ModelError, match=r"could be v8, .*v8-obb"):
        recognise(Evidence((64, 64), takes_bytes=False, outputs=[table]))


def test_a_transformer_keeps_its_dynamic_batch():
    outputs = {
        "dets": np.tile(rows(5, FRACTIONS), (2, 1, 1)),
        "labels": np.tile(SIGMOID_LOGITS, (2, 1, 1)),
    }
    network = graphs.constant_outputs(outputs, input_shape=("batch", 3, 64, 64), names=NAMES)
    with Detector(graphs.save(network, "model.onnx"), device="cpu", batch=2) as detector:
        assert (detector(BLANK).labels.tolist(), "tuned" in repr(detector)) == (["dog"], True)
