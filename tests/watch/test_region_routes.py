import json
import shlex
from pathlib import Path

import httpx2
import pytest

from tests.support import scenes, videos
from tests.support.cli import run
from tests.support.editing import CONFIG, PATH, editable, saved

KEY = {"Authorization": "Bearer key"}
ZONE = {"camera": "door", "kind": "zone", "name": "step", "points": "0,0,1,0.5"}


@pytest.fixture
def client():
    with (
        editable(api_key="key") as server,
        httpx2.Client(base_url=server.url, headers=KEY, trust_env=False) as client,
    ):
        yield client


def post(client, route, **fields):
    return client.post(f"regions/{route}", files={k: (None, v) for k, v in fields.items()})


def test_the_routes_need_the_key_and_only_a_small_post_writes(client):
    assert client.get("regions/save", params=ZONE).status_code == 405
    assert post(client, "save", **ZONE, more="x" * 30_000).status_code == 413
    assert post(client, "preview", **ZONE).status_code == 200
    del client.headers["Authorization"]
    assert client.get("regions?camera=door").status_code == 401
    assert [post(client, route, **ZONE).status_code for route in ("preview", "save")] == [401, 401]
    assert PATH.read_text() == CONFIG


@pytest.mark.parametrize(
    ("fields", "status", "message"),
    [
        *(
            ({"name": name}, 400, "cannot be a name")
            for name in ("", "a: b # c", "${HOME}", "a\nb")
        ),
        ({"name": "gate"}, 400, 'already a line "gate"'),
        ({"points": "0,0,0.5,0.5,1,1"}, 400, 'The zone "step" has no area.'),
        ({"points": "0,0,nan,1"}, 400, "no picture reaches"),
        ({"points": "0,0,1," + " " * 5000 + "1"}, 400, "too many points"),
        ({"kind": "area"}, 400, "line, zone, ignored area"),
        ({"camera": "shed"}, 404, 'No camera is called "shed"'),
        ({"id": "gone"}, 409, "from another page"),
        ({"delete": "true"}, 409, "from another page"),
    ],
)
def test_a_bad_change_is_refused_and_writes_nothing(client, fields, status, message):
    for route in ("preview", "save"):
        reply = post(client, route, **ZONE | fields)
        assert (reply.status_code, message in reply.json()["error"]) == (status, True)
    assert PATH.read_text() == CONFIG


def test_regions_pasted_since_the_start_are_not_overwritten_unawares(client):
    pasted = "    zones:\n      step: [0, 0, 1, 0.5]\n"
    PATH.write_text(CONFIG.replace("    zones:\n", pasted) + "      - [0, 0, 1, 0.5]\n")
    listing = client.get("regions?camera=door").json()
    assert listing["taken"] == ["gate", "porch", "step"]
    assert "--zone step=0,0,1,0.5" in listing["flags"]

    def preview(**fields):
        return post(client, "preview", **ZONE | fields).json()

    other, namesake = preview(name="path"), preview(points="0,0,1,1")
    assert (other["note"], other["flags"]) == ("", f"{listing['flags']} --zone path=0,0,1,0.5")
    assert namesake["note"] == 'This replaces the zone "step" in the file.'
    assert namesake["flags"] == listing["flags"].replace("step=0,0,1,0.5", "step=0,0,1,1")
    for again in (preview(), preview(kind="ignored area")):
        assert (again["steps"], again["flags"]) == ([], listing["flags"])
        assert again["note"].startswith("The file already has this.")
    porch = listing["regions"][1]["id"]
    assert preview(id=porch, delete="1")["note"] == 'This deletes the zone "porch" in the file.'
    for clash in (preview(kind="line"), preview(id=porch)):
        assert 'There is already a zone "step".' in clash["error"]


def test_a_renamed_region_stays_in_pixels(client):
    _, porch, _ = client.get("regions?camera=door").json()["regions"]
    assert porch["points"] == [[0.1, 0.5], [0.4, 0.5], [0.4, 0.9], [0.1, 0.9]]
    post(client, "save", camera="door", id=porch["id"], name="no")
    assert PATH.read_text() == CONFIG.replace("porch", '"no"')
    assert saved()["no"][:2] == [64, 180]


def test_detect_takes_the_flags(client, model):
    post(client, "save", **ZONE | {"kind": "ignored area", "points": "0,0.5,1,1"})
    flags = post(client, "preview", **ZONE | {"name": "vé 2"}).json()["flags"]
    assert flags == (
        "--line gate=0.5,0,0.5,1 --zone porch=64,180,256,324 --ignore 0.8,0,1,0.2 "
        "--ignore 0,0.5,1,1 --zone 'vé 2=0,0,1,0.5'"
    )
    clip = videos.save([scenes.two_squares()] * 20, "clip.mp4")
    run("detect", clip, "--model", model, "--events", "events.jsonl", *shlex.split(flags))
    events = list(map(json.loads, Path("events.jsonl").read_text().splitlines()))
    assert {event["label"] for event in events} == {"red"}
    assert "vé 2" in [event["zone"] for event in events if event["type"] == "enter"]
