"""Models that Frigate sends."""

import hashlib
import os
import random
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.support import graphs, scenes
from tests.support.frigate import Frigate, serving_zmq, tensor_of
from yolo_rocm.errors import ModelError
from yolo_rocm.serve.service import Services
from yolo_rocm.serve.uploads import Uploads, check_self_contained
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.settings.server import ServerSettings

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


def test_the_oldest_upload_is_dropped_at_the_limit(monkeypatch):
    monkeypatch.setattr("yolo_rocm.serve.uploads.MAX_UPLOADS", 2)
    models = {"a.onnx": variant(-7.0), "b.onnx": variant(-6.9), "c.onnx": variant(-6.8)}
    with closing(Services(DetectorSettings.parse(device="cpu"), ServerSettings())) as services:
        uploads = Uploads(services, threading.Event())
        for name, data in models.items():
            uploads.add(name, data, time.monotonic())
        assert uploads.find("a.onnx") is None
        assert list(services) == [uploads.find("b.onnx"), uploads.find("c.onnx")]
    assert stored() == {file_name(models["b.onnx"]), file_name(models["c.onnx"])}


def test_a_users_own_models_in_the_uploads_folder_are_kept():
    folder = Path(os.environ["YOLO_ROCM_CACHE"], "uploads")
    folder.mkdir(parents=True)
    mine = {f"mine-{number}.onnx" for number in range(10)}
    for name in mine:
        (folder / name).write_bytes(b"mine")
    with closing(Services(DetectorSettings.parse(device="cpu"), ServerSettings())) as services:
        Uploads(services, threading.Event()).add("a.onnx", variant(-7.0), time.monotonic())
    assert stored() > mine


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


def verdict(data):
    try:
        check_self_contained(data)
    except ModelError as error:
        return error.message
    return "accepted"


def test_a_real_model_is_accepted_unless_it_is_cut_short(yolov8n):
    data = yolov8n.read_bytes()
    assert verdict(data) == "accepted"
    assert verdict(data[: len(data) // 2]) == "It is not an ONNX model."


def test_a_damaged_model_is_accepted_or_refused_but_never_crashes_the_check():
    rng, valid, verdicts = random.Random(7), variant(-8.0), set()
    for _ in range(200):
        data = bytearray(valid)
        for _ in range(rng.randint(1, 4)):
            # Most of the file is weights, where damage cannot be seen.
            data[rng.randrange(rng.choice([200, len(data)]))] = rng.randrange(256)
        verdicts.add(verdict(bytes(data)))
    assert verdicts == {"accepted", "It is not an ONNX model."}
