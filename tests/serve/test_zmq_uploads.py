"""Models that Frigate sends."""

import hashlib
import os
import random
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.support import graphs, scenes
from tests.support.frigate import Frigate, serving_zmq, tensor_of
from yolo_rocm.errors import ModelError
from yolo_rocm.serve.uploads import MOST_MODELS, check_self_contained

SQUARES = tensor_of(scenes.two_squares())


def variant(bias):
    return graphs.square_finder(bias=bias).SerializeToString()


def stored():
    return {path.name for path in Path(os.environ["YOLO_ROCM_CACHE"], "uploads").glob("*")}


def file_name(data):
    return f"{hashlib.sha256(data).hexdigest()}.onnx"


@pytest.fixture
def server(model):
    with serving_zmq("--model", model, "--zmq-uploads", 1) as running:
        yield running


def test_an_upload_is_served_and_stored_by_its_content(server):
    Path("mine.onnx").write_bytes(data := variant(-7.0))
    with Frigate(server.endpoint, "mine.onnx") as frigate:
        assert frigate.detect(SQUARES)[0, 1] == pytest.approx(1 / (1 + np.exp(-3)), abs=1e-3)
        assert frigate.upload(data, "../../escaped.onnx")
    with Frigate(server.endpoint, "mine.onnx") as again:
        assert (again.is_ready, again.upload_reply) == (True, None)
    assert stored() == {file_name(data)}
    server.wait_until(lambda: '"mine.onnx", which is not served' in server.stderr)
    assert len(server.health()["models"]) == 2


def test_refused_uploads_leave_nothing_behind(server, model):
    not_a_detector = graphs.constant_output(np.zeros((1, 7), np.float32)).SerializeToString()
    with Frigate(server.endpoint, model) as frigate:
        for name, data, cause in [
            ("squares.onnx", variant(-7.0), "belongs to a --model"),
            ("a.onnx", bytes(1_000_001), "over 1 MB"),
            ("a.mxr", b"compiled code", "not an ONNX model"),
            ("a.onnx", with_external_tensor("subgraph"), "external data"),
            ("a.onnx", not_a_detector, "cannot be loaded"),
        ]:
            assert not frigate.upload(data, name)
            assert cause in frigate.upload_reply["error"]
        assert frigate.handshake()
        assert frigate.detect(SQUARES)[0, 1] == pytest.approx(graphs.FULL_SCORE, abs=1e-3)
    assert stored() == set()
    assert [entry["name"] for entry in server.health()["models"]] == ["squares"]


def test_the_oldest_upload_makes_way(server, model):
    uploads = [variant(-7 + index / 10) for index in range(MOST_MODELS + 1)]
    with Frigate(server.endpoint, model) as frigate:
        for index, data in enumerate(uploads):
            assert frigate.upload(data, f"{index}.onnx")
    with Frigate(server.endpoint, "0.onnx") as first:
        assert not first.is_ready
    assert stored() == set(map(file_name, uploads[1:]))
    assert len(server.health()["models"]) == 1 + MOST_MODELS


def with_external_tensor(place):
    model = graphs.square_finder()
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="weights.bin")
    constant = helper.make_node("Constant", [], ["w"], value=tensor)
    branch = helper.make_graph([constant], "branch", [], [])
    match place:
        case "initializer":
            model.graph.initializer.append(tensor)
        case "sparse":
            model.graph.sparse_initializer.add(indices=tensor)
        case "attribute":
            model.graph.node.append(constant)
        case "subgraph":
            model.graph.node.append(helper.make_node("If", ["c"], ["o"], then_branch=branch))
        case "function":
            model.functions.add(node=[constant])
        case "function default":
            model.functions.add(attribute_proto=constant.attribute)
        case "training":
            model.training_info.add(algorithm=branch)
        case "compiled program":
            model.graph.node.append(helper.make_node("EPContext", [], [], ep_cache_context="a.so"))
    return model.SerializeToString()


@pytest.mark.parametrize(
    "place",
    [
        *("initializer", "sparse", "attribute", "subgraph"),
        *("function", "function default", "training", "compiled program"),
    ],
)
def test_external_data_is_found_anywhere(place):
    with pytest.raises(ModelError, match="external data"):
        check_self_contained(with_external_tensor(place))


def test_a_real_model_is_self_contained(yolov8n):
    check_self_contained(yolov8n.read_bytes())


def test_damaged_models_raise_only_our_error():
    chance, sound = random.Random(7), variant(-8.0)
    for _ in range(200):
        data = bytearray(sound)
        for _ in range(chance.randint(1, 4)):
            data[chance.randrange(len(data))] = chance.randrange(256)
        with suppress(ModelError):
            check_self_contained(bytes(data))
