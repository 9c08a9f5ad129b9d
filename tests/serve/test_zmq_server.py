"""The ZeroMQ endpoint, and the real command called as Frigate calls it."""

import itertools
import json
import os
import random
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
import zmq

from tests.support import graphs, scenes
from tests.support.frigate import (
    DTYPES,
    FRIGATE_TIMEOUT_MS,
    LAYOUTS,
    PATIENT_MS,
    Frigate,
    header_of,
    serving_zmq,
    tensor_of,
)
from yolo_rocm import Detector
from yolo_rocm.errors import YoloRocmError
from yolo_rocm.serve.zmq_server import bind

pytestmark = pytest.mark.usefixtures("shared_cache")
SQUARES = tensor_of(scenes.two_squares())
ROWS = np.array([[0, 0.881, 0, 1 / 4, 1 / 3, 1 / 2], [2, 0.735, 2 / 3, 3 / 4, 1, 1]])


def are_the_squares(rows):
    return rows is not None and rows == pytest.approx(ROWS, abs=2e-3)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Shared by the tests that neither stop it nor fill its log."""
    folder = tmp_path_factory.mktemp("zmq")
    model = graphs.save(graphs.square_finder(), folder / "squares.onnx")
    options = ["--device", "cpu", "--max-body", 0.14]
    with serving_zmq(
        "--model", model, *options, env={"YOLO_ROCM_CACHE": folder / "cache"}
    ) as running:
        yield running


@pytest.fixture
def own_server(model):
    with serving_zmq("--model", model) as running:
        yield running


@pytest.fixture
def frigate(server):
    with Frigate(server.endpoint, "/config/squares.onnx") as client:
        yield client


def test_every_tensor_form_finds_what_the_library_finds(yolov8n, data):
    image = cv2.resize(cv2.imread(str(data / "photos/bus.jpg")), (480, 640))
    with Detector(yolov8n, device="cpu") as detector:
        found = detector(image)
    assert {"bus", "person"} <= set(found.labels)
    corners = found.boxes[:, [1, 0, 3, 2]] / [640, 480, 640, 480]
    expected = np.column_stack([found.class_ids, found.scores, corners])
    with serving_zmq("--model", yolov8n) as server, Frigate(server.endpoint, yolov8n) as frigate:
        for form in itertools.product(LAYOUTS, DTYPES):
            assert frigate.detect(tensor_of(image, *form)) == pytest.approx(expected, abs=1e-4)
    assert server.stderr.count("labelmap_path: /labelmap/coco-80.txt") == 1


def test_aggregated_ids_come_with_their_label_map(yolov8n, data):
    image = cv2.resize(cv2.imread(str(data / "photos/bus.jpg")), (480, 640))
    with (
        serving_zmq("--model", yolov8n, "--aggregate-labels") as server,
        Frigate(server.endpoint, yolov8n) as frigate,
    ):
        assert set(frigate.detect(tensor_of(image))[:, 0]) == {0, 1}
    assert 'labelmap: {0: "person", 1: "vehicle", ' in server.stderr
    assert '14: "animal"' in server.stderr


def test_each_of_several_clients_gets_its_own_answers(server):
    def watch(column):
        box = [32 * column, 0, 32 * column + 32, 32]
        tensor = tensor_of(scenes.squares((box, (0, 255, 0))))
        with Frigate(server.endpoint, "squares.onnx") as frigate:
            return {round(4 * float(frigate.detect(tensor)[0, 3])) for _ in range(20)}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(watch, range(4))) == [{0}, {1}, {2}, {3}]
    assert "no authentication" not in server.stderr


def test_the_handshake_chooses_the_model(model):
    blind = graphs.save(graphs.square_finder(bias=-30.0), "blind.onnx")
    with (
        serving_zmq("--model", blind, "--model", f"yard={model}") as server,
        Frigate(server.endpoint, "yard.onnx") as yard,
        Frigate(server.endpoint, "blind.onnx") as other,
    ):
        assert are_the_squares(yard.detect(SQUARES))
        assert len(other.detect(SQUARES)) == 0
        yard.reconnect()  # As after the server restarts: a guess could be the wrong model.
        yard.timeout_ms = FRIGATE_TIMEOUT_MS
        assert yard.detect(SQUARES) is None
        yard.timeout_ms = PATIENT_MS
        assert are_the_squares(yard.detect(SQUARES))


def test_a_lone_model_needs_no_handshake(frigate):
    frigate.reconnect()
    assert are_the_squares(frigate.detect(SQUARES))


def test_an_unknown_model_is_logged_and_never_opened(server, frigate, model):
    other = graphs.save(graphs.square_finder(), "other.onnx")
    for name in (str(other), str(model.resolve()), "../squares.onnx", "x\nforged\x1b[2J"):
        (reply,) = frigate.ask({"model_request": True, "model_name": name})
        assert json.loads(reply) == {"model_available": False, "model_loaded": False}
    assert frigate.detect(SQUARES) is None
    assert not frigate.upload(other.read_bytes(), "other.onnx")
    server.wait_until(lambda: "Uploads are off" in server.stderr)
    assert '"other.onnx", which is not served, so it will see nothing' in server.stderr
    assert r"x\nforged\x1b[2J" in server.stderr
    assert len(server.health()["models"]) == 1


def test_frigate_outlasts_a_hung_worker(model):
    with (
        serving_zmq("--model", model, "--deadline", 2) as server,
        Frigate(server.endpoint, model) as hasty,
        Frigate(server.endpoint, model) as patient,
    ):
        os.kill(server.health()["models"][0]["worker_pid"], signal.SIGSTOP)
        hasty.timeout_ms = FRIGATE_TIMEOUT_MS
        with ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(patient.detect, SQUARES)
            assert hasty.detect(SQUARES) is None
            assert waiting.result() is None
        assert hasty.timeouts == 1
        assert "yolo-rocm: The worker gave no answer in 2 s" in patient.errors[0]
        server.wait_until(lambda: are_the_squares(hasty.detect(SQUARES)))
        assert server.health()["models"][0]["restarts"] == 1


def test_requests_wait_together_and_are_answered_before_it_stops(own_server):
    worker = own_server.health()["models"][0]["worker_pid"]
    with ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        clients = [
            stack.enter_context(Frigate(own_server.endpoint, "squares.onnx")) for _ in range(4)
        ]
        os.kill(worker, signal.SIGSTOP)
        answers = pool.map(lambda client: client.detect(SQUARES), clients)
        own_server.wait_until(lambda: own_server.health()["models"][0]["queued"] == 2)
        own_server.process.terminate()
        os.kill(worker, signal.SIGCONT)
        assert all(map(are_the_squares, answers))
    assert own_server.process.wait(60) == 0


def test_it_listens_on_a_file_again_after_a_restart(model):
    with serving_zmq("--model", model, endpoint="ipc://detector") as server:
        frigate = Frigate(server.endpoint, model)
    with frigate, serving_zmq("--model", model, endpoint="ipc://detector"):
        assert Path("detector").is_socket()
        assert are_the_squares(frigate.detect(SQUARES))


def test_a_message_over_the_limit_is_cut_off(frigate):
    frigate.timeout_ms = FRIGATE_TIMEOUT_MS
    assert frigate.detect(tensor_of(scenes.two_squares(), dtype="float")) is None
    assert (frigate.timeouts, frigate.errors) == (1, [])
    frigate.timeout_ms = PATIENT_MS
    assert are_the_squares(frigate.detect(SQUARES))


def fuzz(frigate):
    rng = random.Random(7)
    oddities = [None, True, -1, 0, 3, 2**70, 1.5, "", "O", "\ud800", [], {}, [[1]], "a" * 300]
    oddities += [[1, 96, 128, -3], [1, 96.0, 128, 3], [1, 2**40, 2**40, 3], [3, 96, 128, 1]]
    valid = json.dumps(header_of(SQUARES)).encode()
    for _ in range(150):
        keys = rng.sample(["shape", "dtype", "model_name", "model_request", "model_data"], 2)
        odd = header_of(SQUARES) | {key: rng.choice(oddities) for key in keys}
        damaged = bytearray(valid)
        damaged[rng.randrange(len(valid))] = rng.randrange(256)
        for header in (odd, bytes(damaged), rng.randbytes(rng.randrange(40)), b"[" * 4000):
            data = [SQUARES.tobytes(), b"", rng.randbytes(50)]
            frames = frigate.ask(header, *rng.choices(data, k=rng.choice([0, 1, 1, 1, 2])))
            assert len(frames[0]) == 480 or "Unexpected" not in str(json.loads(frames[0]))
    assert frigate.handshake()
    for _ in range(30):
        shape = [1, 3, *rng.sample([rng.randint(8, 20), rng.choice([8, 333, 8192])], 2)]
        noise = np.frombuffer(rng.randbytes(int(np.prod(shape))), np.uint8).reshape(shape)
        assert frigate.detect(noise) is not None
        assert frigate.detect(np.resize(noise, 4 * 192).view("f4").reshape(1, 8, 8, 3)) is None
    with zmq.Context.instance().socket(zmq.DEALER) as stranger:
        stranger.connect(frigate.endpoint)
        for _ in range(100):
            stranger.send_multipart(rng.choices([b"x", b"{}", valid], k=rng.randint(1, 6)))
        stranger.send(b"")
        assert stranger.poll(PATIENT_MS)


def test_fuzzing_crashes_nothing_and_floods_no_log(own_server):
    with Frigate(own_server.endpoint, "squares.onnx") as frigate:
        fuzz(frigate)
        assert are_the_squares(frigate.detect(SQUARES))
    assert own_server.health()["models"][0]["restarts"] == 0
    assert "Traceback" not in own_server.stderr
    assert len(own_server.stderr.splitlines()) < 50


@pytest.fixture
def router():
    with zmq.Context() as context, context.socket(zmq.ROUTER) as opened:
        yield opened


@pytest.mark.parametrize("text", ["5555", "tcp://127.0.0.1", "tcp://127.0.0.1:70000", "inproc://a"])
def test_a_malformed_endpoint_is_explained(router, text):
    with pytest.raises(YoloRocmError, match="is not an endpoint"):
        bind(router, text)


def test_a_busy_port_is_explained(router):
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(YoloRocmError) as caught:
        bind(router, f"tcp://localhost:{other.getsockname()[1]}")
    assert "already in use" in caught.value.message


def test_a_file_is_never_replaced(router):
    Path("notes").write_text("mine")
    with pytest.raises(YoloRocmError, match="is not a socket"):
        bind(router, "ipc://notes")
    assert Path("notes").read_text() == "mine"


def test_a_socket_is_replaced_only_once_it_is_dead(router):
    with socket.socket(socket.AF_UNIX) as other:
        other.bind("detector")
        other.listen()
        with pytest.raises(YoloRocmError, match="is in use"):
            bind(router, "ipc://detector")
    assert bind(router, "ipc://detector") == "ipc://detector"


def test_listening_beyond_loopback_warns(caplog):
    bind(Mock(getsockopt_string=lambda _: "tcp://0.0.0.0:5555"), "tcp://*:5555")
    assert "no authentication" in caplog.text
