"""Clients that are large, slow, many, foreign or broken."""

import json
import logging
import random
import select
import socket
import struct
import threading
from collections import Counter
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPResponse
from pathlib import Path

import cv2
import pytest

from tests.support import graphs, scenes
from tests.support.serving import serving
from yolo_rocm.errors import InputError, YoloRocmError
from yolo_rocm.serve.routes import Routes
from yolo_rocm.serve.service import Services
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.settings.server import ServerSettings
from yolo_rocm.web import server as http_server
from yolo_rocm.web.server import HttpServer

PNG = cv2.imencode(".png", scenes.two_squares())[1].tobytes()
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
MULTIPART = "multipart/form-data; boundary=xyz"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    model = graphs.save(graphs.square_finder(), folder / "squares.onnx")
    options = ["--device", "cpu", "--max-body", 0.1, "--max-pixels", 10**6, "--client-timeout", 1]
    with serving("--model", model, *options, env={"YOLO_ROCM_CACHE": folder / "cache"}) as running:
        yield running
        assert running.health()["models"][0]["restarts"] == 0
    assert "Unexpected" not in running.stderr
    assert "Traceback" not in running.stderr
    assert "aiohttp" not in running.stderr
    assert "s3cret" not in running.stderr


@contextmanager
def without_models(**options):
    server = ServerSettings(**{"port": 0, "max_body": 0.001, "client_timeout": 60, **options})
    with closing(HttpServer(Routes(Services(DetectorSettings.parse(), server)), server)) as running:
        yield running


def connect(server, data=b""):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    connection.sendall(data)
    return connection


def head(*headers, path="/v1/detect"):
    return "\r\n".join([f"POST {path} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode()


def reply(connection):
    with HTTPResponse(connection) as response:
        response.begin()
        return response.status, json.loads(response.read())


def status(server, data):
    with connect(server, data) as connection:
        return reply(connection)[0]


def form(**fields):
    parts = [
        f'--xyz\r\nContent-Disposition: form-data; name="{name}"; filename="a"\r\n\r\n'.encode()
        + value
        for name, value in fields.items()
    ]
    return b"\r\n".join([*parts, b"--xyz--\r\n"])


def start_upload(server, length):
    """Returns once the server is reading the body."""
    headers = head(
        f"Content-Length: {length}", "Expect: 100-continue", path="/v1/vision/custom/list"
    )
    connection = connect(server, headers)
    assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    return connection


def test_one_connection_carries_plain_and_chunked_requests(server):
    plain = head(f"Content-Length: {len(PNG)}") + PNG
    chunked = head("Transfer-Encoding: chunked") + b"%x\r\n%s\r\n0\r\n\r\n" % (len(PNG), PNG)
    upgrading = head(f"Content-Length: {len(PNG)}", "Connection: Upgrade", "Upgrade: h2c") + PNG
    with connect(server) as connection:
        for request in (plain, chunked, upgrading, plain):
            connection.sendall(request)
            assert [one["label"] for one in reply(connection)[1]["detections"]] == ["red", "blue"]


def test_a_large_body_is_refused(server):
    assert status(server, head("Content-Length: 100001", "Expect: 100-continue")) == 413
    endless = head("Transfer-Encoding: chunked") + (b"1000\r\n" + bytes(4096) + b"\r\n") * 25
    assert status(server, endless) == 413
    eager = server.request("POST", "/v1/detect", bytes(8_000_000))
    assert (eager.status, "--max-body" in eager.json()["error"]) == (413, True)
    assert status(server, b"GET / HTTP/1.1\r\nA: " + b"a" * 200_000) == 431


def test_a_large_chunked_form_is_refused(server):
    body = form(image=bytes(100_000))
    start = head(f"Content-Type: {MULTIPART}", "Transfer-Encoding: chunked")
    assert status(server, start + b"%x\r\n%s\r\n" % (len(body), body)) == 413


def test_a_wrong_key_is_refused_before_the_body_is_asked_for():
    start = head("Content-Length: 9", "Expect: 100-continue", "Authorization: Bearer wrong")
    with without_models(api_key="key") as running, connect(running, start) as connection:
        assert connection.recv(12) == b"HTTP/1.1 401"


def test_a_bad_request_is_not_quoted(server):
    """The fixture checks the log."""
    body = form(image=PNG).replace(b'filename="a"', b"s3cret")
    for request in (
        b"s3cret / HTTP/1.1\r\n\r\n",
        head("Authorization : Bearer s3cret"),
        head("Transfer-Encoding: chunked") + b"s3cret\r\n",
        head(f"Content-Type: {MULTIPART}", f"Content-Length: {len(body)}") + body,
    ):
        with connect(server, request) as connection:
            code, content = reply(connection)
        assert (code, content["success"], "s3cret" in content["error"]) == (400, False, False)


def test_an_unexpected_error_is_not_quoted(caplog, monkeypatch):
    def fail(self, name):
        raise KeyError(name)

    monkeypatch.setattr(logging.getLogger("yolo_rocm"), "propagate", True)
    monkeypatch.setattr(Services, "get", fail)
    request = head(path="/v1/detect?model=s3cret")
    with without_models() as running, connect(running, request) as connection:
        code, content = reply(connection)
    assert (code, content["error"].startswith("Unexpected KeyError")) == (500, True)
    assert "/v1/detect: Unexpected KeyError" in caplog.text
    assert "s3cret" not in caplog.text + content["error"]


@pytest.mark.parametrize(("missing", "expected"), [(0, 200), (1, 400), (len(PNG) + 9, 400)])
def test_a_client_that_stops_sending_gets_its_reply_and_then_the_end(missing, expected):
    request = head(f"Content-Length: {len(PNG)}", path="/v1/vision/custom/list") + PNG
    with without_models() as running, connect(running, request[: len(request) - missing]) as one:
        one.shutdown(socket.SHUT_WR)
        assert reply(one)[0] == expected
        one.settimeout(10)
        assert one.recv(1) == b""


def test_a_reset_during_an_upload_is_not_an_error(server):
    """The fixture checks the log."""
    for start in (start_upload, lambda *_: connect(server, head("Content-Length: 9"))) * 10:
        with start(server, 9) as upload:
            upload.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    assert status(server, HEALTH) == 200


def test_too_many_pixels_are_refused(server):
    bomb = cv2.imencode(".png", scenes.squares(size=(1001, 1000)))[1].tobytes()
    response = server.request("POST", "/v1/detect", bomb)
    assert (response.status, "pixels" in response.json()["error"]) == (400, True)


def test_slow_clients_are_cut_off(server):
    starts = [b"", b"GET /hea", head("Content-Length: 5") + b"a"]
    reused = connect(server, HEALTH)
    assert reply(reused)[0] == 200
    reused.sendall(b"GET /hea")
    for connection in [reused, *(connect(server, start) for start in starts)]:
        with connection:
            assert reply(connection)[0] == 408


@pytest.mark.parametrize("start", [b"GET /", head("Content-Length: 90000")], ids=["head", "body"])
def test_a_trickle_does_not_extend_the_time(server, start):
    answered = threading.Event()

    def trickle():
        with suppress(ConnectionError):
            while not answered.wait(0.05):
                connection.send(b"a")

    with connect(server, start) as connection:
        (thread := threading.Thread(target=trickle)).start()
        try:
            assert reply(connection)[0] == 408
        finally:
            answered.set()
            thread.join()


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"Host": "LOCALHOST:1"}, 200),
        ({"Host": "[::1]:32168"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.example:32168"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_other_sites_are_refused(server, headers, expected):
    assert server.request("POST", "/v1/detect", PNG, headers).status == expected


@pytest.mark.parametrize(("key", "warns"), [(None, True), ("key", False)])
def test_beyond_loopback_any_host_works_and_no_key_is_warned_of(caplog, monkeypatch, key, warns):
    monkeypatch.setattr(logging.getLogger("yolo_rocm"), "propagate", True)
    with without_models(host="0.0.0.0", api_key=key) as running:
        assert status(running, HEALTH.replace(b"localhost", b"nvr.example")) == 200
    assert ("Anyone who can reach" in caplog.text) == warns


@pytest.mark.parametrize(
    ("host", "address", "shown"),
    [
        ("0.0.0.0", "192.168.1.10", "192.168.1.10"),
        ("0.0.0.0", None, "127.0.0.1"),
        ("127.0.0.1", "192.168.1.10", "127.0.0.1"),
    ],
)
def test_the_link_has_an_address_that_a_phone_can_use(caplog, monkeypatch, host, address, shown):
    monkeypatch.setattr(logging.getLogger("yolo_rocm"), "propagate", True)
    monkeypatch.setattr(http_server, "network_address", lambda: address)
    with caplog.at_level(logging.INFO, "yolo_rocm"), without_models(host=host) as running:
        assert running.local_url == f"http://{shown}:{running.port}"
    assert ("http://192.168.1.10:" in caplog.text) == (shown == address)


def test_a_port_in_use_is_a_clear_error():
    with without_models() as first, pytest.raises(YoloRocmError, match=r"already in use\..*--port"):
        HttpServer(
            Routes(Services(DetectorSettings.parse(), ServerSettings())),
            ServerSettings(port=first.port),
        )


def test_the_longest_silent_client_is_dropped_at_the_cap(monkeypatch):
    monkeypatch.setattr(http_server, "MAX_CONNECTIONS", 2)
    with without_models() as running, ExitStack() as stack:
        silent = stack.enter_context(connect(running))
        older, newer = (stack.enter_context(start_upload(running, 1)) for _ in range(2))
        assert silent.recv(1) == b""
        assert status(running, HEALTH) == 200
        code, content = reply(older)
        assert (code, "too many connections" in content["error"]) == (503, True)
        newer.send(b"a")
        assert reply(newer)[0] == 200


def test_a_request_that_waits_for_its_model_is_not_dropped(monkeypatch, model):
    monkeypatch.setattr(http_server, "MAX_CONNECTIONS", 1)
    submitted, answer = threading.Event(), Future()
    options = ServerSettings(port=0)
    with closing(Services(DetectorSettings.parse(device="cpu"), options)) as services:
        service = services.add("squares", model)
        monkeypatch.setattr(service, "submit", lambda *_: submitted.set() or answer)
        request = head("Content-Length: 1") + b"a"
        with (
            closing(HttpServer(Routes(services), options)) as running,
            connect(running, request) as first,
        ):
            assert submitted.wait(60)
            assert status(running, b"") == 503
            answer.set_exception(InputError("It is no image."))
            assert reply(first) == (400, {"success": False, "error": "It is no image."})


@pytest.mark.parametrize(
    "start",
    [b"", b"GET /hea", head("Content-Length: 9", path="/v1/vision/custom/list") + b"a"],
    ids=["silent", "head", "body"],
)
def test_many_slow_clients_lock_nobody_out(start):
    whole = head("Content-Length: 1", path="/v1/vision/custom/list") + b"a"
    with without_models() as running, ExitStack() as stack:
        for _ in range(2):
            for _ in range(200):
                stack.enter_context(connect(running, start))
            assert [status(running, request) for request in (HEALTH, whole)] == [200, 200]


def test_refusals_are_counted_once_by_cause(server):
    before = Counter(server.health()["refused"])
    requests = [
        head("Content-Length: 1") + b"a",
        head("Content-Length: 0"),
        b"nonsense\r\n\r\n",
        head("Content-Length: 100001"),
        head(path="/v1/detect?model=other"),
        head("Origin: null"),
        b"GET /hea",
        head(f"Content-Length: {len(PNG)}") + PNG,
    ]
    assert [status(server, one) for one in requests] == [400, 400, 400, 413, 404, 403, 408, 200]
    once = dict.fromkeys(["bad_input", "too_large", "not_found", "other_site", "too_slow"], 1)
    assert Counter(server.health()["refused"]) - before == {"bad_request": 2, **once}


def test_buffered_bytes_are_capped_and_given_back(monkeypatch):
    monkeypatch.setattr("yolo_rocm.web.request.BUFFERED_BODIES", 1.5)
    with without_models() as running, ExitStack() as stack:
        uploads = [stack.enter_context(start_upload(running, 1000)) for _ in range(2)]
        for upload in uploads:
            upload.sendall(bytes(999))
        (refused,), _, _ = select.select(uploads, [], [], 60)
        assert reply(refused)[0] == 503
        uploads.remove(refused)
        uploads[0].send(b"a")
        assert reply(uploads[0])[0] == 200
        whole = head("Content-Length: 1000", path="/v1/vision/custom/list") + bytes(1000)
        assert [status(running, whole) for _ in range(3)] == [200] * 3


def test_closing_drops_idle_connections_and_finishes_an_upload():
    with without_models() as running, connect(running, HEALTH) as idle:
        assert reply(idle) == (200, {"ready": True, "models": [], "refused": {}, "recent": {}})
        with start_upload(running, 1) as upload:
            (closer := threading.Thread(target=running.close)).start()
            assert idle.recv(1) == b""
            upload.send(b"a")
            assert reply(upload)[0] == 200
        closer.join()


def test_health_and_detection_say_when_a_model_is_not_ready():
    with closing(Services(DetectorSettings.parse(device="cpu"), ServerSettings())) as services:
        Path("bad.onnx").write_bytes(b"\x08\x07 is no graph")
        service = services.add("bad", Path("bad.onnx"))
        with pytest.raises(YoloRocmError):
            services.wait_for_refusal([service])
        with closing(HttpServer(Routes(services), ServerSettings(port=0))) as running:
            assert status(running, HEALTH) == 503
            for path in ("/v1/detect", "/v1/vision/detection"):
                assert status(running, head("Content-Length: 1", path=path) + b"a") == 503


def damaged(data, rng):
    data = bytearray(data)
    scraps = [b"", b"\r\n", b"\0", b"\xff", b'"', b";", b"*=", b"*0*=", b"%", b"--xyz", b"9" * 30]
    for _ in range(rng.randint(1, 4)):
        start = rng.randrange(min(len(data), rng.choice([150, len(data)])) + 1)
        scrap = rng.choice([*scraps, rng.randbytes(1), rng.randbytes(4)])
        data[start : start + rng.choice([0, 1, 1, 4, 4, 50, 10**6])] = scrap
    return bytes(data)


def outcomes(server, bodies, content_type=MULTIPART):
    found = set()
    for body in bodies:
        response = server.request(
            "POST", "/v1/vision/detection", body, {"Content-Type": content_type}
        )
        assert ("predictions" in response.json()) == (response.status == 200), body
        found.add(response.status)
    return found


def test_fuzzed_multipart(server):
    rng, valid = random.Random(1), form(min_confidence=b"0.5", api_key=b"", image=PNG)
    assert outcomes(server, (damaged(valid, rng) for _ in range(400))) == {200, 400}
    assert outcomes(server, [form(**{f"f{n}": b"" for n in range(99)}, image=PNG)]) == {400}
    for ending in ("", "; boundary=", "; boundary*=a; boundary*0=b", "; boundary*=''%ff"):
        assert outcomes(server, [valid], f"multipart/form-data{ending}") == {400}


def test_fuzzed_fields(server):
    rng = random.Random(2)
    values = [b"inf", b"-1", b"1e999", *(damaged(b"0.45", rng) for _ in range(150))]
    assert outcomes(server, (form(image=PNG, min_confidence=one) for one in values)) == {200, 400}
    encoded = (damaged(b"image=%FF%D8&min_confidence=0.5", rng) for _ in range(100))
    assert outcomes(server, encoded, "application/x-www-form-urlencoded") == {400}


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".bmp", ".tiff"])
def test_fuzzed_images(server, suffix):
    rng, valid = random.Random(3), cv2.imencode(suffix, scenes.two_squares())[1].tobytes()
    images = [valid, *(damaged(valid, rng) for _ in range(80))]
    assert outcomes(server, (form(image=image) for image in images)) == {200, 400}


def test_fuzzed_http(server):
    rng, body, found = random.Random(4), form(image=PNG), set()
    kind = f"Content-Type: {MULTIPART}"
    requests = [
        head(kind, f"Content-Length: {len(body)}", path="/v1/detect?model=squares") + body,
        head(kind, "Transfer-Encoding: chunked") + b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body),
        HEALTH * 2,
    ]
    for _ in range(600):
        with connect(server, damaged(rng.choice(requests), rng) or b"?") as connection:
            connection.shutdown(socket.SHUT_WR)
            found.add(reply(connection)[0])
    assert {200, 400, 403, 404} <= found <= {200, 400, 403, 404, 405, 413}
