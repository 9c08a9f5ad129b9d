"""The routes of `watch`, without a browser."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from urllib.parse import urlencode

import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from tests.support.serving import PATIENCE_SECONDS, request
from tests.support.watch_state import State, jpeg, shown
from yolo_rocm.settings.regions import parse_regions

ODD_NAME = "../a b/é?&#%+"
WITH_KEY = {"Authorization": "Bearer s3cret"}


@pytest.fixture
def state():
    return State("door", ODD_NAME)


@pytest.fixture
def get(state):
    with shown(state, api_key="s3cret") as server:

        def get(path, headers=WITH_KEY, **query):
            return request(server.port, "GET", f"{path}?{urlencode(query)}", headers=headers)

        yield get


def test_data_needs_the_key_and_the_page_does_not(get, state):
    for path in ("/v1/status", "/v1/picture", "/v1/snapshot", "/metrics"):
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            assert get(path, headers, camera="door", api_key="s3cret").status == 401
    assert state.asked == []
    assert get("/healthz", {}).json() == {"ready": True}
    assert "default-src 'none'" in get("/", {}).headers["Content-Security-Policy"]
    assert get("/v1/status", WITH_KEY | {"Host": "example.com"}).status == 403
    assert "/v1/status" in get("/v1/detect").json()["error"]


def test_it_is_healthy_while_any_camera_works(get, state):
    state.problems = {"broker": "It refused."}
    state.change("door", problem="It is off.")
    assert get("/healthz").status == 200
    state.change(ODD_NAME, problem="The GPU hangs.")
    assert (reply := get("/healthz")).status == 503
    assert reply.json() == {
        "ready": False,
        "cameras": [
            {"name": "door", "problem": "It is off."},
            {"name": ODD_NAME, "problem": "The GPU hangs."},
        ],
        "outputs": [{"name": "broker", "problem": "It refused."}],
    }


def test_the_status_never_gives_a_failure_as_an_empty_scene(get, state):
    state.change(ODD_NAME, problem="It is off.", size=None, occupancy={})
    door, other = get("/v1/status").json()["cameras"]
    assert (door["width"], door["height"]) == (640, 360)
    gate = {"kind": "line", "name": "gate", "points": [[320, 0], [320, 360]], "is_outside": False}
    assert door["regions"][0] == gate
    assert door["regions"][1]["points"] == [[64, 180], [256, 180], [256, 324], [64, 324]]
    assert {"zone": "porch", "label": "person", "count": 1} in door["occupancy"]
    assert {"region": "gate", "label": "person", "way": "in", "count": 7} in other["totals"]
    assert [other["occupancy"], other["regions"][0]["points"]] == [None, None]


def test_pictures_and_snapshots(get, state):
    state.pictures[ODD_NAME], state.snapshots[ODD_NAME] = b"live", b"kept"
    assert get("/v1/picture", camera=ODD_NAME).body == b"live"
    assert get("/v1/snapshot", name=ODD_NAME).body == b"kept"
    assert get("/v1/snapshot", name="gone").status == 404
    assert get("/v1/picture", camera="yard").status == 404
    state.change("door", problem="It is off.")
    reply = get("/v1/picture", camera="door")
    assert (reply.status, reply.json()["error"]) == (503, "It is off.")


def test_the_status_says_since_when_and_what_is_outside_and_can_leave_out_events(get, state):
    state.events = [{"type": "appear"}]
    shed = parse_regions(zones={"shed": [700, 10, 800, 90]})
    state.change("door", problem="It is off.", problem_since=1748779387.25, regions=shed)
    door, other = get("/v1/status").json()["cameras"]
    assert datetime.fromisoformat(door["problem_since"]).timestamp() == 1748779387.25
    assert (door["regions"][0]["is_outside"], other["problem_since"]) == (True, None)
    assert get("/v1/status").json()["events"] == state.events
    assert "events" not in get("/v1/status", events=0).json()
    assert get("/v1/status", events="no").status == 400


def test_pictures_and_snapshots_come_in_the_size_asked_for(get, state):
    state.snapshots["a.jpg"] = jpeg((0, 200, 0))
    for side in ("", 320, 5000):
        get("/v1/picture", camera="door", side=side)
    assert state.sides == [1280, 320, 1280]
    small = get("/v1/snapshot", name="a.jpg", side=160, crop=1).body
    assert Image.open(io.BytesIO(small)).size == (160, 90)
    for side in ("0", "-20", "1e3", "big", "²²"):
        for path in ("/v1/picture", "/v1/snapshot"):
            reply = get(path, camera="door", name="a.jpg", side=side)
            assert (reply.status, f'"side" cannot be "{side}"' in reply.json()["error"]) == (
                400,
                True,
            )


def test_a_slow_picture_holds_up_no_other_route(get, state):
    started, released = threading.Event(), threading.Event()
    state.picture = lambda *_: started.set() or (released.wait(PATIENCE_SECONDS) and b"in time")
    with ThreadPoolExecutor() as pool:
        picture = pool.submit(get, "/v1/picture", camera="door")
        assert started.wait(PATIENCE_SECONDS)
        assert get("/v1/status").status == 200
        released.set()
        assert picture.result().body == b"in time"


def test_metrics(get, state):
    state.problems = {"broker": "It refused."}
    state.change(ODD_NAME, problem="It is off.", occupancy={})
    families = text_string_to_metric_families(get("/metrics").body.decode())
    values = {(one.name, *one.labels.values()): one.value for f in families for one in f.samples}
    assert values["yolo_rocm_camera_up", "door"] == 1
    assert values["yolo_rocm_camera_up", ODD_NAME] == 0
    assert values["yolo_rocm_occupancy", "door", "person", "porch"] == 1
    assert values["yolo_rocm_count_today", "door", "person", "gate", "in"] == 7
    assert values["yolo_rocm_output_up", "broker"] == 0
