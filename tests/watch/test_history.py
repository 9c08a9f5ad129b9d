"""Searching the log, through its routes."""

import csv
import io
import random
from contextlib import closing
from datetime import UTC, datetime, timedelta

import httpx2
import pytest

from tests.support.deliveries import delivering, event
from tests.support.mosquitto import wait_for
from yolo_rocm.settings.regions import parse_regions
from yolo_rocm.settings.server import ServerSettings
from yolo_rocm.watch.history_routes import history_routes
from yolo_rocm.watch.status import CameraStatus
from yolo_rocm.web.routing import RouteTable
from yolo_rocm.web.server import HttpServer

NOON = datetime(2026, 3, 28, 12, tzinfo=UTC)
GATE = {"line": "gate", "direction": "in"}


def at(minutes):
    return (NOON + timedelta(minutes=minutes)).isoformat()


def logged_at(minutes, *arguments, **fields):
    return event(*arguments, wall_time=at(minutes), **fields)


@pytest.fixture
def cameras():
    return []


@pytest.fixture
def delivery(cameras):
    with delivering(cameras=cameras) as delivery:
        yield delivery


@pytest.fixture
def get(delivery):
    routes = RouteTable(history_routes(delivery.history), "")
    with (
        closing(HttpServer(routes, ServerSettings(port=0, api_key="key"))) as server,
        httpx2.Client(base_url=f"http://127.0.0.1:{server.port}/v1", trust_env=False) as client,
    ):

        def get(path, key="key", status=200, **query):
            headers = {"Authorization": f"Bearer {key}"}
            reply = client.get(path, params=query or None, headers=headers)
            assert reply.status_code == status, reply.text
            return reply.content if query.get("format") == "csv" else reply.json()

        yield get


def every(get, name, **query):
    found, page = [], ""
    while page is not None:
        reply = get(name, limit=7, page=page, **query)
        found, page = found + reply[name], reply["next"]
    return found


@pytest.mark.parametrize("route", ["events", "objects", "counts", "filters"])
def test_it_needs_the_key(get, route):
    get(route, key="wrong", status=401)
    assert "error" not in get(route)


def test_any_search_gives_the_matching_events_newest_first_in_pages(get, delivery):
    choose, names = random.Random(1).choice, ["door", "Hof' OR 1=1 --"]
    kinds = [{"type": "appear"}, {"type": "cross", **GATE}, {"type": "enter", "zone": "%"}]
    logged = delivery.log(
        [
            logged_at(choose(range(20)), n, source=choose(names), label=choose(["a", "b"]))
            | choose(kinds)
            for n in range(100)
        ]
    )
    logged = sorted(logged, key=lambda one: one["wall_time"])[::-1]
    for _ in range(25):
        query = {
            "camera": choose(["", *names]),
            "label": choose(["", "", "a", "unknown"]),
            "type": choose(["", "", "cross"]),
            "region": choose(["", "", "gate", "%"]),
            "since": choose(["", at(5)]),
            "until": choose(["", at(15)]),
        }
        assert every(get, "events", **query) == [
            one
            for one in logged
            if query["camera"] in ("", one["source"])
            and query["label"] in ("", one["label"])
            and query["type"] in ("", one["type"])
            and query["region"] in ("", one.get("line"), one.get("zone"))
            and query["since"] <= one["wall_time"] < (query["until"] or "9")
        ]


@pytest.mark.parametrize(
    "since",
    [
        "2026-03-28T12:01:00Z",
        "2026-03-28T14:01+02:00",
        "2026-03-28 07:01:00.000-05:00",
        f"{NOON.timestamp() + 60:.0f}",
        "2026-03-28T13:01&timezone=Europe/Paris",
    ],
)
def test_a_time_is_read_as_people_write_it(get, delivery, since):
    logged = delivery.log([logged_at(0.99), logged_at(1)])
    assert get(f"events?since={since}")["events"] == logged[1:]


@pytest.mark.parametrize(
    "path",
    [
        "events?since=yesterday",
        "events?since=1774699260000",
        "events?until=0001-01-01",
        "events?since=2026-02-01&until=2026-01-01",
        "events?type=crossed",
        "events?limit=0",
        "events?limit=1001",
        "events?page=2",
        "objects?id=one",
        "counts?since=2001-01-01",
        "counts?timezone=../Mars",
        "counts?interval=week",
    ],
)
def test_a_bad_parameter_is_named(get, path):
    assert f'"{path.partition("?")[2].partition("=")[0]}"' in get(path, status=400)["error"]


def test_an_object_gathers_its_events(get, delivery):
    plate = {"plate": {"label": "AB 123", "score": 0.9}}
    own = delivery.log(
        [
            logged_at(0, label="dog", snapshot="a.jpg", score=0.4),
            logged_at(1, 1, "enter", label="dog", zone="porch", snapshot="b.jpg", score=0.8),
            logged_at(2, 1, "cross", **GATE, attributes=plate, snapshot="c.jpg", score=0.5),
        ]
    )
    (one,) = get("objects")["objects"]
    assert (one["last_seen"], one["zones"]) == (None, [{"name": "porch", "seconds": None}])
    own += delivery.log([logged_at(3, 1, "exit", label="dog", zone="porch", dwell=120)])
    own += delivery.log([logged_at(4, 1, "leave")])
    delivery.log([logged_at(5), logged_at(6, source="yard")])  # Two others with its track id.
    (one,) = get("objects", id=1)["objects"]
    seen = [datetime.fromisoformat(one.pop(f"{end}_seen")) for end in ("first", "last")]
    assert seen == [NOON, NOON + timedelta(minutes=4)]
    assert one == {
        "id": 1,
        "camera": "door",
        "label": "person",
        "unseen_since": None,
        "snapshot": "b.jpg",
        "snapshots": ["a.jpg", "b.jpg", "c.jpg"],
        "attributes": plate,
        "zones": [{"name": "porch", "seconds": 120}],
        "lines": [{"name": "gate", "in": 1, "out": 0}],
    }
    assert get("events", object=1)["events"] == own[::-1]
    for query, ids in [
        ({}, [7, 6, 1]),
        ({"order": "oldest", "camera": "door"}, [1, 6]),
        ({"region": "gate"}, [1]),
        ({"label": "dog"}, []),
        ({"since": at(2), "until": at(3)}, [1]),
        ({"since": at(60)}, [7, 6]),
    ]:
        assert [one["id"] for one in get("objects", **query)["objects"]] == ids
    assert get("filters")["cameras"] == [
        {"name": "door", "labels": ["person"], "regions": ["gate", "porch"]},
        {"name": "yard", "labels": ["person"], "regions": []},
    ]


@pytest.mark.parametrize("order", ["oldest", "newest"])
def test_pages_of_objects_skip_and_repeat_none(get, delivery, order):
    delivery.log([logged_at(track // 5, track) for track in range(21)])
    ids = [one["id"] for one in every(get, "objects", order=order)]
    assert ids == sorted(range(1, 22), reverse=order == "newest")


def test_counts_follow_the_clock_of_a_time_zone_through_its_change(get, delivery):
    # In Paris, 29 March begins at 23:00 UTC and lasts 23 hours.
    delivery.log([logged_at(60 * hours, 1, "cross", **GATE) for hours in (10.9, 11, 33.9, 34, 34)])
    query = {"since": "2026-03-28", "until": "2026-03-31", "timezone": "Europe/Paris"}
    days = get("counts", interval="day", **query)
    assert [start[8:] for start in days["starts"]] == [
        "28T00:00:00+01:00",
        "29T00:00:00+01:00",
        "30T00:00:00+02:00",
    ]
    series = [{"label": "person", "way": "in", "counts": [1, 2, 2]}]
    assert days["regions"] == [
        {"camera": "door", "name": "gate", "watched": [None] * 3, "series": series}
    ]
    counts = get("counts", **query)["regions"][0]["series"][0]["counts"]
    assert (len(counts), counts[22:26]) == (71, [None, 1, 1, None])


@pytest.mark.parametrize(
    ("zone", "hour"), [("Asia/Kolkata", "18:00:00+05:30"), ("Asia/Kathmandu", "18:00:00+05:45")]
)
def test_counts_fall_in_the_hours_of_a_zone_that_is_off_the_hour(get, delivery, zone, hour):
    delivery.log([logged_at(37)])
    hours = get("counts", since=at(-120), until=at(120), timezone=zone)
    assert hours["starts"][hours["regions"][0]["series"][0]["counts"].index(1)].endswith(hour)


def test_nothing_is_in_view_during_an_outage(get, delivery, cameras):
    delivery.log([logged_at(0)])
    cameras.append(CameraStatus("door", (), (), "Down.", problem_since=NOON.timestamp() + 600))
    wait_for(lambda: not get("objects", since=at(11))["objects"])
    (one,) = get("objects", since=at(9))["objects"]
    assert datetime.fromisoformat(one["unseen_since"]) == NOON + timedelta(minutes=10)


def test_an_hour_that_was_not_watched_is_no_zero(get, delivery, cameras):
    regions = parse_regions(zones={"porch": [0, 0, 1, 1]})
    cameras += [CameraStatus("door", (), regions, None), CameraStatus("yard", (), (), "Down.")]
    delivery.log([event(label="=1+1")])
    found = wait_for(lambda: len(found := get("counts")["regions"]) == 2 and found)
    assert [(one["camera"], one["name"]) for one in found] == [("door", ""), ("door", "porch")]
    rows = [*csv.DictReader(io.StringIO(get("counts", format="csv").decode("utf-8-sig")))]
    assert len(rows) == 48
    assert {(row["region"], row["label"], row["in"], row["out"]) for row in rows} >= {
        ("", "'=1+1", "", ""),
        ("", "'=1+1", "1", ""),
        ("porch", "", "", ""),
        ("porch", "", "0", "0"),
    }
    assert sum(row["in"] == "" for row in rows) >= 44
