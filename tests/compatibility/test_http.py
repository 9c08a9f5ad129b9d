"""A client or a dashboard written against a release keeps working. Fields may be added."""

import pytest

from tests.support import graphs, scenes
from tests.support.serving import serving

KEY = {"Authorization": "Bearer key"}
PREDICTIONS = (
    "success message count predictions moduleId command executionProvider canUseGPU "
    "inferenceMs processMs analysisRoundTripMs"
)
ROUTES = {
    "POST /v1/detect": "source frame time width height detections model device inference_ms",
    "POST /v1/vision/detection": PREDICTIONS,
    "POST /v1/vision/custom/squares": PREDICTIONS,
    "POST /v1/vision/custom/list": "success models",
    "GET /v1/vision/custom/list": "success models",
    "GET /v1/status/updateavailable": "updateAvailable",
    "GET /healthz": "ready models",
    "GET /metrics": "",
    "GET /": "",
}
OPEN = ("GET /v1/status/updateavailable", "GET /healthz", "GET /")
ITEMS = {
    "POST /v1/detect detections": "box score class_id label",
    "POST /v1/vision/detection predictions": "label confidence x_min y_min x_max y_max",
    "GET /healthz models": "name file state answering note device precision input_size restarts "
    "last_error worker_pid queued max_batch requests_per_second median_ms",
}
METRICS = {
    "yolo_rocm_requests_total": "counter",
    "yolo_rocm_request_seconds": "histogram",
    "yolo_rocm_batch_size": "histogram",
    "yolo_rocm_worker_restarts_total": "counter",
    "yolo_rocm_ready": "gauge",
    "yolo_rocm_queued": "gauge",
    "process_resident_memory_bytes": "gauge",
}


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    """The server takes its model and its key from their variables."""
    folder = tmp_path_factory.mktemp("server")
    model = graphs.save(graphs.square_finder(), folder / "squares.onnx")
    image = scenes.save(scenes.two_squares(), folder / "photo.png").read_bytes()
    form = b'--edge\r\nContent-Disposition: form-data; name="image"; filename="photo.png"\r\n\r\n'
    form += image + b"\r\n--edge--\r\n"
    variables = {"YOLO_ROCM_MODEL": model, "YOLO_ROCM_CACHE": folder / "cache"}
    with serving("--device", "cpu", api_key="key", env=variables) as server:

        def request(route, headers=KEY):
            method, path = route.split()
            if method == "GET":
                return server.request(method, path, headers=headers)
            kind = {"Content-Type": "multipart/form-data; boundary=edge"}
            return server.request(method, path, form, headers | kind)

        yield request


@pytest.mark.parametrize("route", ROUTES)
def test_a_route_gives_its_fields(ask, route):
    response = ask(route)
    assert response.status == 200
    assert [field for field in ROUTES[route].split() if field not in response.json()] == []
    assert ask(route, headers={}).status == (200 if route in OPEN else 401)


@pytest.mark.parametrize("place", ITEMS)
def test_the_items_of_a_list_have_their_fields(ask, place):
    route, _, field = place.rpartition(" ")
    assert set(ITEMS[place].split()) <= set(ask(route).json()[field][0])


def test_the_query_and_a_failure(ask):
    assert len(ask("POST /v1/detect?model=squares&min_confidence=0.8").json()["detections"]) == 1
    refusal = ask("POST /v1/detect?model=absent")
    assert (refusal.status, refusal.json()["success"]) == (404, False)
    assert refusal.json()["error"]


def test_metrics_keep_their_names_types_and_labels(ask):
    from prometheus_client.parser import text_string_to_metric_families

    ask("POST /v1/detect")
    text = ask("GET /metrics").body.decode()
    assert [name for name, kind in METRICS.items() if f"# TYPE {name} {kind}\n" not in text] == []
    samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
    ours = [s for s in samples if s.name.startswith(tuple(METRICS)) and "yolo_rocm" in s.name]
    assert {sample.labels.get("model") for sample in ours} == {"squares"}
    outcomes = {s.labels["outcome"] for s in ours if s.name == "yolo_rocm_requests_total"}
    assert outcomes >= {"ok", "bad_input", "overloaded", "not_ready", "failed"}
