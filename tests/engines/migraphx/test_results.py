"""Real MIGraphX's results: on `ref`, the emulated GPU (`-m amd`) or a real one (`-m gpu`)."""

import json
from contextlib import closing
from pathlib import Path

import pytest
from onnx import TensorProto, helper

from tests.support import graphs, scenes
from tests.support.checks import assert_same
from tests.support.cli import detections, error_of, run
from yolo_rocm.engines.devices import open_engine
from yolo_rocm.engines.session import Graph
from yolo_rocm.models.graph.builder import ints
from yolo_rocm.models.graph.rewrite import normalise_graph

FP32 = {"min_iou": 0.999, "score_within": 1e-3}
FP16 = {"min_iou": 0.95, "score_within": 0.05}  # ref truncates to fp16 where a GPU rounds.


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", FP32), ("fp16", FP16)])
def test_yolov8n_gives_the_cpus_detections(data, yolov8n, unemulated_device, precision, tolerance):
    photo, size = data / "photos/zidane.jpg", ("--imgsz", "96x160")
    expected = detections(photo, "--model", yolov8n, *size)
    assert [row["label"] for row in expected] == ["person", "person"]

    settings = ("--device", unemulated_device, "--precision", precision, *size)
    assert_same(detections(photo, "--model", yolov8n, *settings), expected, **tolerance)
    run("compile", yolov8n, *settings)
    assert_same(detections(photo, "--device", "auto"), expected, **tolerance)  # ./yolov8n.mxr


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", FP32), ("fp16", FP16)])
@pytest.mark.parametrize("flags", [[], ["--no-rewrite"], ["--group", "cold=green,blue"]], ids=str)
def test_each_path_gives_the_cpus_detections(model, photo, device, flags, precision, tolerance):
    expected = detections(photo, "--model", model, *flags)
    found = detections(
        photo, "--model", model, "--device", device, "--precision", precision, *flags
    )
    assert_same(found, expected, **tolerance)


def test_the_sidecar_carries_labels_and_groups(model, photo, device):
    Path("labels.txt").write_text("other\nкіт\nкіт\n")
    flags = ("--labels", "labels.txt", "--aggregate-labels")
    run("compile", model, "--device", device, "--output", "out/a.mxr", *flags)
    model.unlink()
    arguments = (photo, "--model", "out/a.mxr", "--device", device)
    for repeated in ((), flags, ("--aggregate-labels",)):
        found = detections(*arguments, *repeated)
        assert [(row["label"], row["class_id"]) for row in found] == [("кіт", 1)]
    assert "other class groups" in error_of("detect", *arguments, "--labels", "labels.txt")
    facts = json.loads(run("models", "inspect", "out/a.mxr", "--json").stdout)
    assert (facts["aggregated"], facts["classes"], facts["input_size"]) == (True, 3, [96, 128])


@pytest.mark.parametrize(
    ("element", "layout"),
    [
        (TensorProto.FLOAT, {}),
        (TensorProto.FLOAT16, {"transposed_output": True}),
        (TensorProto.BFLOAT16, {}),
        (TensorProto.UINT8, {"channels_last": True}),
    ],
)
@pytest.mark.parametrize("flags", [[], ["--enable-offload-copy"]], ids=str)
def test_a_mxr_from_amds_driver(photo, device, driver, element, layout, flags):
    network = graphs.with_interface(graphs.square_finder(), element, **layout)
    mxr = driver(graphs.save(network, "model.onnx"), device, *flags)
    found = detections(photo, "--model", mxr, "--device", device, "--group", "cold=1,2")
    expected = [
        {"box": scenes.RED_BOX, "score": 0.88, "label": "0"},
        {"box": scenes.BLUE_BOX, "score": 0.735, "label": "cold"},
    ]
    assert_same(found, expected, min_iou=0.9, score_within=0.03)


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_transposed_input_does_not_corrupt_a_later_resize(photo, device, channels_last):
    network = graphs.square_finder(twist="detects through a resize")
    if channels_last:
        network = graphs.with_interface(network, TensorProto.FLOAT, channels_last=True)
    arguments = (photo, "--model", graphs.save(network, "model.onnx"), "--precision", "fp32")
    assert_same(detections(*arguments, "--device", device), detections(*arguments), **FP32)


def test_zeros_that_are_padded_before_a_max_pool_count(device):
    network, builder = graphs.empty_model((1, 3, 4, 4))
    padded = builder.op("Pad", "images", ints(0, 0, 0, 0, 0, 0, 1, 1))
    builder.op("MaxPool", padded, kernel_shape=[2, 2], name="output0")
    normalise_graph(network)
    graph = Graph(graphs.save(network, "pool.onnx"), "pool", "images", (1, 3, 4, 4))
    with closing(open_engine(device, conserve_cpu=False).open(graph)) as session:
        session.input[...] = -1
        assert session.run()[0][0, 0].tolist() == [[-1, -1, -1, 0]] * 3 + [[0] * 4]


def test_an_index_splits_into_its_query_and_class(device):
    count = 12 * 80
    network, builder = graphs.empty_model((1, count))
    top_k = helper.make_node("TopK", ["images", builder.constant(ints(count))], ["best", "index"])
    network.graph.node.append(top_k)
    start = builder.op("Mul", builder.op("Div", "index", ints(80)), ints(80))
    builder.op("Cast", builder.op("Sub", "index", start), name="output0", to=TensorProto.FLOAT)
    normalise_graph(network)
    graph = Graph(graphs.save(network, "split.onnx"), "split", "images", (1, count))
    with closing(open_engine(device, conserve_cpu=False).open(graph)) as session:
        session.input[0] = range(count, 0, -1)
        assert session.run()[0][0].tolist() == [*range(80)] * 12
