"""Frigate's tensors, replies and model names, without a server."""

import itertools
import json
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from tests.support.frigate import DTYPES, LAYOUTS, header_of, tensor_of
from yolo_rocm.errors import InputError
from yolo_rocm.serve import frigate
from yolo_rocm.serve.frigate import TensorReader
from yolo_rocm.settings.server import ServerSettings
from yolo_rocm.types import Detections, Frame, Result

NOISE = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)


def read(reader, tensor):
    return reader.read(header_of(tensor), tensor.tobytes())


@pytest.mark.parametrize("order", ["rgb", "bgr"])
@pytest.mark.parametrize("image", [NOISE, NOISE % 2, NOISE * 0], ids=["lit", "dark", "black"])
def test_every_form_gives_back_the_same_pixels(image, order):
    for form in itertools.product(LAYOUTS, DTYPES):
        reader = TensorReader(ServerSettings(zmq="ipc://unused", zmq_channel_order=order))
        assert np.array_equal(read(reader, tensor_of(image, *form, order)), image), form


@pytest.mark.parametrize("dtype", ["float", "float_denorm"])
def test_a_frame_that_fits_both_ranges_keeps_the_range(dtype):
    reader = TensorReader(ServerSettings(zmq="ipc://unused"))
    for image in (NOISE, NOISE % 2, NOISE % 2 * 255, NOISE * 0, NOISE % 2, NOISE):
        assert np.array_equal(read(reader, tensor_of(image, dtype=dtype)), image)


def test_a_given_range_is_obeyed():
    ones = np.ones((1, 8, 8, 3), np.float32)
    unit, full = (
        TensorReader(ServerSettings(zmq="ipc://unused", zmq_range=text)) for text in ("1", "255")
    )
    assert read(unit, ones).min() == 255
    assert read(full, ones * 0.9).max() == 1
    with pytest.raises(InputError, match="Drop --zmq-range 1"):
        read(unit, ones * 2)


@pytest.mark.parametrize("value", [np.nan, np.inf, -0.5, 256])
def test_values_that_are_not_pixels_are_refused(value):
    with pytest.raises(InputError, match="outside 0 to 255"):
        read(
            TensorReader(ServerSettings(zmq="ipc://unused")),
            np.full((1, 8, 8, 3), value, np.float32),
        )


def test_only_the_best_twenty_are_sent():
    scores = np.linspace(0.9, 0.5, 25, dtype=np.float32)
    found = Detections(np.tile(np.float32([10, 20, 30, 60]), (25, 1)), scores, np.arange(25), ())
    picture = Frame("", 0, None, 100, 50, 0, np.zeros((50, 100, 3), np.uint8))
    (frame,) = frigate.detections_reply(Result.of(picture, found))
    expected = [[index, scores[index], 0.4, 0.1, 1, 0.3] for index in range(20)]
    assert np.frombuffer(frame, np.float32).reshape(20, 6) == pytest.approx(np.array(expected))


def served(name, file):
    """It has no worker to consult, as a handshake must not wait for a compile."""
    service = Mock(["name", "path"], path=Path("/models", file))
    service.name = name
    return service


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ("a.onnx", "second"),
        ("a.mxr", "a"),
        ("b.onnx", "yard"),
        ("yard.onnx", "yard"),
        ("yard", "yard"),
        ("/models/a.onnx", None),
        ("c.onnx", None),
    ],
)
def test_names_find_models(asked, expected):
    given = [served("a", "a.mxr"), served("second", "a.onnx"), served("yard", "b.mxr")]
    assert getattr(frigate._match_name(asked, given), "name", None) == expected


def test_only_so_many_clients_are_remembered():
    answers = []
    request = [memoryview(b'{"model_request": true, "model_name": "a.onnx"}')]
    with closing(
        frigate.Protocol([served("a", "a.mxr")], ServerSettings(zmq="ipc://unused"))
    ) as handler:
        for number in range(2 * frigate.MAX_CLIENTS):
            handler.handle(b"%d" % number, request, answers.extend)
        assert len(handler._clients) == frigate.MAX_CLIENTS
    assert json.loads(answers[-1]) == {"model_available": True, "model_loaded": True}


def test_a_lasting_failure_is_logged_again_with_a_count(caplog, monkeypatch):
    log = frigate.RateLimitedLog()
    for _ in range(5):
        log.add("Broken.")
    monkeypatch.setattr(frigate, "_LOG_PERIOD_SECONDS", -1)
    log.add("Broken.")
    count = "zmq: Failed requests that were not logged: 4."
    assert caplog.messages == ["zmq: Broken.", count, "zmq: Broken."]
