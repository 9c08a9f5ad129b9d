"""The routes, through real clients."""

import re
from base64 import b64decode
from pathlib import Path

import cv2
import pytest
import requests
from deepstack.core import DeepstackException, DeepstackObject
from prometheus_client.parser import text_string_to_metric_families

from tests.support import graphs, scenes, second_models
from tests.support.cli import detections
from tests.support.serving import serving
from yolo_rocm import Detector
from yolo_rocm.inputs.images import read_image
from yolo_rocm.outputs.records import json_record

KEY = "s3cret-ключ"
BEARER = {"Authorization": f"Bearer {KEY}".encode()}
RED = {"label": "red", "confidence": 0.8808, "x_min": 32, "y_min": 0, "x_max": 64, "y_max": 32}
DETECTING = ["/v1/detect", "/v1/vision/detection", "/v1/vision/custom/squares"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("http")
    small = graphs.save(graphs.square_finder(), folder / "squares.onnx")
    large = graphs.save(graphs.square_finder((160, 160), names="abc"), folder / "large.onnx")
    models = ["--model", small, "--model", f"ipcam-general={large}", "--device", "cpu"]
    with serving(*models, api_key=KEY, env={"YOLO_ROCM_CACHE": folder / "cache"}) as running:
        yield running
    assert "s3cret" not in running.stderr
    assert "Unexpected" not in running.stderr


@pytest.fixture
def crowd():
    """25 red squares for the large model, each weaker than the one before."""
    cells = [(32 * (n % 5), 32 * (n // 5)) for n in range(25)]
    painted = [((x, y, x + 32, y + 32), (255 - n, 0, 0)) for n, (x, y) in enumerate(cells)]
    return scenes.save(scenes.squares(*painted, size=(160, 160)), "crowd.png").read_bytes()


def post(server, path, image, **fields):
    fields = {"api_key": KEY, **fields}
    return requests.post(server.url + path, fields, files={"image": image}, timeout=60)


def client(server, **settings):
    return DeepstackObject("127.0.0.1", server.port, **{"api_key": KEY, "timeout": 60, **settings})


def test_deepstack_python_gets_predictions_best_first(server, photo):
    red, blue = client(server).detect(photo.read_bytes())
    assert red == RED
    assert (blue["label"], blue["x_min"], blue["y_max"]) == ("blue", 96, 96)
    assert client(server, min_confidence=0.8).detect(photo.read_bytes()) == [RED]
    assert client(server, min_confidence=0.9).detect(photo.read_bytes()) == []


def test_deepstack_python_names_a_model(server, crowd):
    found = client(server, custom_model="ipcam-general").detect(crowd)
    assert [one["label"] for one in found] == ["a"] * 25


@pytest.mark.parametrize(
    ("settings", "image", "status"),
    [({}, b"text", 400), ({"api_key": ""}, None, 401), ({"custom_model": "other"}, None, 404)],
)
def test_deepstack_python_raises_on_failure(server, photo, settings, image, status):
    with pytest.raises(DeepstackException, match=str(status)):
        client(server, **settings).detect(image or photo.read_bytes())


def test_a_request_like_frigates_gets_only_the_twenty_best(server, crowd):
    reply = post(server, "/v1/vision/custom/ipcam-general", crowd).json()
    corners = [(one["x_min"], one["y_min"]) for one in reply["predictions"]]
    assert corners == [(32 * (n % 5), 32 * (n // 5)) for n in range(20)]
    assert reply["count"] == 20


def test_the_reply_has_what_codeproject_clients_read(server, photo):
    reply = post(server, "/v1/vision/detection", photo.read_bytes(), min_confidence="0,8").json()
    assert {type(reply.pop(name)) for name in list(reply) if name.endswith("Ms")} == {int}
    assert reply == {
        "success": True,
        "message": "Found red",
        "count": 1,
        "predictions": [RED],
        "command": "detect",
        "moduleId": "yolo-rocm",
        "executionProvider": server.health()["models"][0]["device"],
        "canUseGPU": False,
    }


def test_a_form_as_dotnet_writes_it(server, photo):
    body = (
        b"--a-b\r\nContent-Disposition: form-data; name=image; filename*=utf-8''caf%C3%A9.png\r\n"
        b"\r\n" + photo.read_bytes() + b"\r\n--a-b\r\nContent-Type: text/plain; charset=utf-8\r\n"
        b"Content-Disposition: form-data; name=min_confidence\r\n\r\n0.8\r\n--a-b--\r\n"
    )
    headers = {"Content-Type": 'multipart/form-data; boundary="a-b"', **BEARER}
    record = server.request("POST", "/v1/detect", body, headers).json()
    assert (record["source"], len(record["detections"])) == ("café.png", 1)


def test_a_large_upload_opens_no_file(server):
    def files():
        found = Path(f"/proc/{server.process.pid}/fd").iterdir()
        return {one.name for one in found if one.is_file()}

    start = b'--a\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n'
    before = files()

    def body():
        yield start + bytes(20_000_000)  # More than the socket buffers hold.
        assert files() <= before
        yield b"\r\n--a--\r\n"

    headers = {"Content-Type": "multipart/form-data; boundary=a", **BEARER}
    assert server.request("POST", "/v1/vision/custom/list", body(), headers).status == 200


def test_the_routes_that_clients_probe(server):
    listed = requests.post(f"{server.url}/v1/vision/custom/list", {"api_key": KEY}, timeout=60)
    assert listed.json()["models"] == ["squares", "ipcam-general"]
    assert server.request("GET", "/v1/status/updateavailable").json()["updateAvailable"] is False
    assert server.request("HEAD", "/").status == 200


@pytest.mark.parametrize("kind", ["image/png", "application/x-www-form-urlencoded", None])
def test_detect_gives_the_jsonl_object_for_a_raw_body(server, detector, photo, kind):
    headers = BEARER | ({"Content-Type": kind} if kind else {})
    record = server.request("POST", "/v1/detect", photo.read_bytes(), headers).json()
    assert record.pop("inference_ms") > 0
    assert record.pop("device") == server.health()["models"][0]["device"]
    (expected,) = map(json_record, detector.stream(photo))
    assert record == expected | {"source": "upload", "model": "squares"}


def test_detect_takes_its_settings_from_the_query(server, crowd):
    path = "/v1/detect?model=ipcam-general&min_confidence=0.874"
    record = server.request("POST", path, crowd, BEARER).json()
    assert [one["box"][0] for one in record["detections"]] == [0, 32]


@pytest.mark.parametrize("path", DETECTING)
@pytest.mark.parametrize(
    ("image", "fields", "status", "words"),
    [
        (b"", {}, 400, "no image"),
        (b"not a picture", {}, 400, "image"),
        (None, {"min_confidence": "40"}, 400, "from 0 to 1"),
        (None, {"min_confidence": "nan"}, 400, "from 0 to 1"),
        (None, {"api_key": "s3cret"}, 401, "key is wrong"),
        (None, {"api_key": ""}, 401, "needs an API key"),
    ],
)
def test_a_failure_is_an_error_and_not_an_empty_list(
    server, photo, path, image, fields, status, words
):
    response = post(server, path, photo.read_bytes() if image is None else image, **fields)
    assert response.status_code == status
    assert response.json() == {"success": False, "error": response.json()["error"]}
    assert words in response.json()["error"]
    server.wait_until(lambda: server.stderr.count(f"Refused a request ({status})"))


def test_a_path_or_url_is_never_opened(server, photo):
    for name in (photo.resolve(), photo.resolve().as_uri(), f"{server.url}/"):
        assert post(server, "/v1/detect", str(name).encode()).status_code == 400
    model = graphs.save(graphs.square_finder(), "other.onnx").resolve()
    assert post(server, "/v1/detect", photo.read_bytes(), model=model).status_code == 404
    assert server.request("GET", "/static/../routes.py").status == 404


def test_what_is_open_without_the_key(server):
    assert server.request("GET", "/healthz").json() == {"ready": True}
    assert server.request("GET", "/healthz", headers={"Authorization": "Bearer x"}).status == 401
    assert server.request("GET", "/metrics").status == 401
    assert server.request("POST", "/v1/vision/custom/list").status == 401
    assert server.request("POST", "/v1/vision/custom/list?api_key=s3cret").status == 401


def test_a_preview_is_sent_only_when_asked_for_and_a_large_one_is_reduced(server):
    large = cv2.resize(scenes.two_squares(), None, fx=25, fy=25, interpolation=cv2.INTER_NEAREST)
    image = scenes.save(large, "large.png").read_bytes()
    plain = post(server, "/v1/detect", image).json()
    record = post(server, "/v1/detect", image, preview="true").json()
    assert ("preview" in plain, record["detections"]) == (False, plain["detections"])
    picture = read_image(b64decode(record["preview"]["image"].partition(",")[2]))
    assert (picture.shape, record["width"]) == ((1200, 1600, 3), 3200)
    assert picture[200, 600].tolist() == pytest.approx([0, 0, 255], abs=4)


def test_wrong_routes_are_json_too(server):
    wrong = server.request("GET", "/v1/vision/detection")
    assert (wrong.status, wrong.headers["Allow"], wrong.json()["success"]) == (405, "POST", False)
    missing = server.request("POST", "/v1/vision/face")
    assert (missing.status, missing.json()["success"]) == (404, False)


def test_metrics_count_requests_and_hold_no_clients_text(server, photo):
    def counts():
        text = server.request("GET", "/metrics", headers=BEARER).body.decode()
        assert "intruder" not in text
        return {
            sample.labels["outcome"]: sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name == "yolo_rocm_requests_total" and sample.labels["model"] == "squares"
        }

    before = counts()
    post(server, "/v1/detect", ("intruder.png", photo.read_bytes()))
    post(server, "/v1/detect", b"intruder")
    post(server, "/v1/vision/custom/intruder", photo.read_bytes())
    changes = {name: count - before[name] for name, count in counts().items()}
    assert changes == {"ok": 1, "bad_input": 1, "overloaded": 0, "not_ready": 0, "failed": 0}


def test_the_reference_names_every_metric_and_status_field(server):
    reference = (Path(__file__).parents[2] / "docs/api.md").read_text()
    metrics = server.request("GET", "/metrics", headers=BEARER).body.decode()
    names = re.findall(r"# TYPE (yolo_rocm_\w+)(?<!_created) ", metrics)
    assert len(names) >= 6
    assert [name for name in [*names, *server.health()["models"][0]] if name not in reference] == []


def test_full_decode_reaches_the_worker(data, yolov8n):
    photo = data / "photos/bus.jpg"
    with serving("--model", yolov8n, "--imgsz", 160, "--full-decode") as real:
        score = client(real).detect(photo.read_bytes())[0]["confidence"]
    for full_decode in (True, False):
        with Detector(yolov8n, device="cpu", imgsz=160, full_decode=full_decode) as local:
            assert (abs(local(photo).scores[0] - score) < 0.001) == full_decode


def test_every_format_of_a_real_photo(data, yolov8n):
    files = sorted((data / "formats/same-photo").iterdir())
    assert len(files) > 20
    with (
        serving("--model", yolov8n, "--imgsz", 320) as real,
        Detector(yolov8n, imgsz=320, score_threshold=0.45) as local,
    ):
        upright = local(data / "formats/same-photo/exif1.jpg")
        for file in files:
            found = client(real).detect(file.read_bytes())
            boxes = [[one[name] for name in ("x_min", "y_min", "x_max", "y_max")] for one in found]
            assert any(box == pytest.approx(upright.boxes[0], abs=12) for box in boxes), file.name
            assert [one["label"] for one in found] == local(file.read_bytes()).labels.tolist(), (
                file.name
            )


def test_second_models_add_to_each_answer(model, photo):
    shade = second_models.classifier(**second_models.ULTRALYTICS)
    then = "--then", f"blue={second_models.part_finder()}", "--then", shade
    with serving("--model", model, *then, "--classes", "blue,b") as server:
        found = post(server, "/v1/detect", photo.read_bytes(), preview="true").json()
        predictions = post(server, "/v1/vision/detection", photo.read_bytes()).json()["predictions"]
    expected = detections(photo, "--model", model, *then, "--classes", "blue,b")
    assert (found["detections"], len(found["preview"]["shapes"])) == (expected, 5)
    assert [(one.get("parent"), one["attributes"]["shade"]["label"]) for one in predictions] == [
        (None, "dark"),
        *[(0, "dark")] * 4,
    ]
