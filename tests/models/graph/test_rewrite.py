from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from tests.support import graphs, scenes
from tests.support.checks import as_exported, assert_same, rows
from tests.support.cli import detections, error_of
from yolo_rocm import Detector
from yolo_rocm.errors import ModelError
from yolo_rocm.models.graph.builder import inferred_types
from yolo_rocm.models.graph.inspect import examine, run_rewritten
from yolo_rocm.models.graph.rewrite import Recipe, rewrite


def detect(path, image=None, **settings):
    with Detector(path, device="cpu", **settings) as detector:
        return rows(detector(scenes.two_squares() if image is None else image)), repr(detector)


@pytest.mark.parametrize(
    "variation",
    [
        {},
        {"classes": 1, "names": None},
        {"classes": 4, "names": None, "bins": 1},  # As many class channels as box channels.
        {"classes": 64, "names": None},
        {"classes": 601, "names": None},  # More classes than anchors.
        {"opset": 11},
        {"opset": 20},
        {"batch": 2},
        {"twist": "no first conv"},
        {"twist": "fixed reshape", "batch": 2},
    ],
    ids=str,
)
def test_the_tuned_and_plain_paths_agree(variation):
    path = graphs.save(graphs.square_finder(**variation), "model.onnx")
    tuned, description = detect(path)
    assert "tuned path" in description
    assert tuned[0]["box"] == pytest.approx(scenes.RED_BOX, abs=1e-3)
    assert_same(tuned, detect(path, rewrite=False)[0])


@pytest.mark.parametrize(
    ("twist", "left", "gain"), [("shifted boxes", 40, 1), ("scaled scores", 32, 0.5)]
)
def test_a_head_that_only_looks_like_v8_takes_the_plain_path(twist, left, gain, caplog):
    found, description = detect(graphs.save(graphs.square_finder(twist=twist), "model.onnx"))
    assert "plain path" in description
    assert "results differ" in caplog.text
    assert found[0]["box"][0] == pytest.approx(left, abs=1e-3)
    assert found[0]["score"] == pytest.approx(graphs.FULL_SCORE * gain, abs=1e-4)


def test_a_static_export_runs_at_another_size(model):
    image = scenes.squares(([160, 32, 192, 64], (0, 255, 0)), size=(64, 224))
    (found,), _ = detect(model, image, imgsz="64x224")
    assert (found["label"], found["box"]) == ("green", pytest.approx([160, 32, 192, 64], abs=1e-3))


@pytest.mark.parametrize(
    ("twist", "settings", "cause"),
    [("fixed reshape", {}, "tied to the exported size"), (None, {"rewrite": False}, "no-rewrite")],
)
def test_a_size_that_cannot_work_is_refused(twist, settings, cause):
    path = graphs.save(graphs.square_finder(twist=twist), "model.onnx")
    with pytest.raises(ModelError, match=f"only at 96x128, not 64x64.*{cause}"):
        detect(path, imgsz=64, **settings)


@pytest.mark.parametrize("rewritten", [True, False])
def test_fp16_keeps_boxes_exact_far_from_the_origin(rewritten):
    size, box = (32, 4160), [4128, 0, 4160, 32]  # fp16 steps by 4 here.
    path = graphs.save(graphs.square_finder(size), "model.onnx")
    image = scenes.squares((box, (255, 0, 0)), size=size)
    (found,), description = detect(path, image, precision="fp16", rewrite=rewritten)
    assert "fp16" in description
    assert found["box"] == pytest.approx(box, abs=0.02)
    assert found["score"] == pytest.approx(graphs.FULL_SCORE, abs=0.005)


def test_fp16_converts_the_network_and_not_the_decoding(model):
    rewritten = rewrite(onnx.load(model), examine(model), Recipe(graphs.SIZE, half="fp16"))
    onnx.checker.check_model(rewritten, full_check=True)
    types = inferred_types(rewritten)
    kinds = {(node.op_type, types[node.output[0]].elem_type) for node in rewritten.graph.node}
    assert {op for op, kind in kinds if kind == TensorProto.FLOAT16} >= {"Conv", "Resize"}
    assert not kinds & {("Conv", TensorProto.FLOAT), ("Softmax", TensorProto.FLOAT16)}


@pytest.mark.parametrize("name", ["yolov8n", "yolov8n-dynamic", "yolo11n-320"])
@pytest.mark.parametrize("aggregate", [False, True])
def test_the_paths_agree_on_real_weights(data, name, aggregate):
    arguments = (data / f"models/{name}.onnx", data / "photos/bus.jpg")
    settings = {"aggregate_labels": aggregate, "score_threshold": 0.05, **as_exported(name)}
    tuned, description = detect(*arguments, **settings)
    assert "tuned path" in description
    assert_same(tuned, detect(*arguments, rewrite=False, **settings)[0])


def test_a_resized_static_export_equals_the_dynamic_export(data, yolov8n):
    photo, dynamic = data / "photos/zidane.jpg", data / "models/yolov8n-dynamic.onnx"
    expected, _ = detect(dynamic, photo, imgsz="384x640", rewrite=False)
    assert_same(detect(yolov8n, photo, imgsz="384x640")[0], expected)


def test_attention_blocks_follow_a_new_size(data):
    path, photo = data / "models/yolo11n-320.onnx", data / "photos/zidane.jpg"
    at_export_size = detect(path, photo, classes=["person"], imgsz=(320, 320))[0]
    resized = detect(path, photo, classes=["person"], imgsz=(192, 320))[0]
    assert_same(resized, at_export_size, min_iou=0.8, score_within=0.1)
    assert not np.allclose(resized[0]["box"], at_export_size[0]["box"])


def test_nodes_out_of_order_still_take_the_tuned_path():
    network = graphs.square_finder()
    network.graph.node.append(network.graph.node.pop(0))
    found, description = detect(graphs.save(network, "model.onnx"))
    assert "tuned path" in description
    assert found[0]["box"] == pytest.approx(scenes.RED_BOX, abs=1e-3)


@pytest.mark.parametrize("direct_angle", [False, True])
def test_an_oriented_head_turns_its_centre_with_its_angle(direct_angle):
    path = graphs.save(graphs.oriented_square_finder(direct_angle), "model.onnx")
    with Detector(path, device="cpu", imgsz=128) as detector:
        found = detector(scenes.squares(([32, 0, 64, 32], (255, 0, 0)), size=(128, 128)))
        assert "tuned path" in repr(detector)
    assert sorted(found.polygons[0].round(2).tolist()) == [[32, 16], [32, 80], [64, 16], [64, 80]]


@pytest.mark.parametrize("groups", [None, ((0,), (1, 2))], ids=["classes", "groups"])
def test_the_best_class_needs_no_operator_that_migraphx_ships_precompiled(model, groups):
    rewritten = rewrite(onnx.load(model), examine(model), Recipe(graphs.SIZE, groups=groups))
    assert not {node.op_type for node in rewritten.graph.node} & {"ArgMax", "TopK"}


@pytest.mark.parametrize(("rgb", "label"), [((255, 255, 255), "red"), ((0, 255, 255), "green")])
def test_the_first_class_wins_a_tie(model, rgb, label):
    (found,), _ = detect(model, scenes.squares((scenes.RED_BOX, rgb)))
    assert found["label"] == label


def test_classes_are_ranked_as_a_stable_sort_ranks_them():
    scores = np.random.default_rng(0).integers(0, 6, (1, 50, 9)).astype(np.float32) / 8
    boxes = np.full((1, 50, 4), 0.5, np.float32)
    network = graphs.constant_outputs({"boxes": boxes, "scores": scores})
    info = replace(examine(graphs.save(graphs.square_finder((64, 64)), "model.onnx")), head=None)
    info = replace(info, family_name="dfine", class_count=9)
    table, summary = run_rewritten(network, info, Recipe(info.size))
    order = np.argsort(-scores[0], axis=1, kind="stable")[:, :5]
    np.testing.assert_array_equal(table[5::2].T, order)
    np.testing.assert_allclose(summary.T, [scores[0].mean(axis=0), scores[0].max(axis=0)], 1e-5)


@pytest.mark.parametrize(("bias", "precision"), [(-np.inf, "fp32"), (-1e9, "fp16")])
@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
def test_a_class_may_be_switched_off_by_its_bias(bias, precision):
    network = graphs.square_finder()
    for item in network.graph.initializer:
        if item.raw_data == np.float32([-8] * 3).tobytes():
            item.raw_data = np.float32([-8, bias, -8]).tobytes()
    found, description = detect(graphs.save(network, "model.onnx"), precision=precision)
    assert "tuned path" in description
    assert [row["label"] for row in found] == ["red", "blue"]


RED = 200


@pytest.mark.parametrize("twist", [None, "no first conv"])
@pytest.mark.parametrize("path", [[], ["--no-rewrite"], ["--precision", "fp16"]], ids=str)
@pytest.mark.parametrize(
    ("flags", "label", "value"),
    [
        ([], "red", RED / 255),
        (["--channel-order", "BGR"], "blue", RED / 255),
        (["--std", "0.9"], "red", RED / 255 / 0.9),
        (["--mean", "0.3,0,0.1", "--std", "0.6,1,0.8"], "red", (RED / 255 - 0.3) / 0.6),
        (
            ["--mean", "0.3,0,0.1", "--std", "0.6,1,0.8", "--channel-order", "bgr"],
            "blue",
            (RED / 255 - 0.1) / 0.8,
        ),
    ],
    ids=str,
)
def test_each_normalisation_option_reaches_the_network(flags, label, value, path, twist):
    model = graphs.save(graphs.square_finder(twist=twist), "model.onnx")
    photo = scenes.save(scenes.squares((scenes.RED_BOX, (RED, 0, 0))), "photo.png")
    (found,) = detections(photo, "--model", model, *flags, *path)
    assert found["label"] == label
    assert found["score"] == pytest.approx(1 / (1 + np.exp(8 - 10 * value)), abs=0.005)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--mean", "123.675,116.28,103.53"], "--mean 0.485,0.456,0.406"),
        (["--mean", "0.1,0.2"], "one or three numbers"),
        (["--mean", "nan"], "one or three numbers"),
        (["--mean", ""], "one or three numbers"),
        (["--std", "1,0,1"], "divided by it"),
    ],
)
def test_a_bad_mean_or_std_is_wrong_usage(model, photo, flags, message):
    assert message in error_of("detect", photo, "--model", model, *flags, status=2)


def test_a_graph_that_scales_for_itself_refuses_a_mean_but_takes_an_order(photo):
    model = graphs.save(graphs.with_interface(graphs.square_finder(), TensorProto.UINT8), "m.onnx")
    assert "cannot apply" in error_of("detect", photo, "--model", model, "--mean", "0")
    assert detections(photo, "--model", model, "--channel-order", "bgr")[0]["label"] == "blue"
