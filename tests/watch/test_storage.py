"""What `watch` may delete, replace or show in its folder, and when."""

import json
import os
import time
from datetime import date, datetime

import cv2
import numpy as np
import pytest

from tests.support.deliveries import (
    FOLDER,
    delivering,
    event,
    logged,
    open_to_others,
    receiving,
)
from tests.support.mosquitto import wait_for
from yolo_rocm.errors import OutputError
from yolo_rocm.watch import delivery as delivery_module
from yolo_rocm.watch import journal
from yolo_rocm.watch.schema import WebhookSettings

DAY = 86400
TO_1970 = 1 - int(time.time() / DAY)
FOREIGN = [
    "snapshots/2024/break-in.jpg",
    "snapshots/door/2024-01-01/120000-1.jpg",
    "snapshots/.partial",
    "events/2024-01-01.000000000001.jsonl",
    "events/2024-13-45.000000000002.jsonl",
    f"events/{date.today()}.000000000001.jsonl",
    "check/door.jpg",
    "lock",
    "summary.partial",
    "cursors.json",
]


class Clock:
    def __init__(self):
        self.ahead = self.passed = 0

    def jump(self, days):
        self.ahead += days * DAY

    def pass_days(self, days):
        self.jump(days)
        self.passed += days * DAY


@pytest.fixture
def clock(monkeypatch):
    clock, wall, monotonic = Clock(), time.time, time.monotonic
    monkeypatch.setattr(time, "time", lambda: wall() + clock.ahead)
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + clock.passed)

    class Calendar(date):
        @classmethod
        def today(cls):
            return date.fromtimestamp(time.time())

    monkeypatch.setattr(journal, "date", Calendar)
    monkeypatch.setattr(delivery_module, "_SECONDS_BETWEEN_SNAPSHOT_CHECKS", 1)
    return clock


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def put(name, data, days_old=0):
    path = FOLDER / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    os.utime(path, (0, time.time() - days_old * DAY))
    return path


def picture(quality):
    image = np.zeros((16, 24, 3), np.uint8)
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def sight(delivery, name):
    delivery.save_snapshot("door", name, b"jpeg")
    return delivery.log([event(type="leave", snapshot=name)])


def pictures():
    """`os.walk` passes over a folder that is deleted meanwhile, where `glob` raises."""
    names = (name for *_, files in os.walk(FOLDER / "snapshots") for name in files)
    return sorted(name for name in names if name.endswith(".jpg"))


def wait_days(clock, days, **settings):
    """With a run each day."""
    for _ in range(days):
        clock.pass_days(1)
        with delivering(**settings):
            pass


def store_as_first_released(*days_old, first=1):
    """A folder as 1a50322 left it, with an event and a snapshot for each age."""
    records = []
    for number, days in enumerate(days_old, first):
        day = datetime.fromtimestamp(time.time() - days * DAY).date()
        records.append(event(number, "leave", snapshot=f"door/{day}/120000-{number}.jpg"))
        records[-1]["id"] = f"{number}-955aba1405d4"
        put(f"events/{day}.{number:012}.jsonl", json.dumps(records[-1]).encode() + b"\n", days)
        put(f"snapshots/{records[-1]['snapshot']}", picture(80), days)
    put("summary.json", b'{"format": 1, "next": %d, "totals": {}, "open": []}' % first, days)
    put("last-seen.json", b'{"format": 1, "objects": {}}', days)
    put("check/door.jpg", picture(95), days)
    put("lock", b"")
    return records


@pytest.mark.parametrize("data", [b"", b'{"id": "1-a"}\nmine', picture(80)], ids=len)
def test_a_users_files_survive_every_limit_and_are_not_served(clock, data):
    mine = [put(name, data, 400) for name in FOREIGN]
    mine.append(FOLDER / "snapshots/door/empty")
    mine[-1].mkdir()
    before = [(path.stat().st_mode, path.stat().st_mtime) for path in mine[:-1]]
    with delivering(snapshot_megabytes=1e-5, event_megabytes=1e-4) as delivery:
        for name in ("door/empty/1.jpg", "2024/break-in.jpg", "2.jpg", "3.jpg", "4.jpg"):
            sight(delivery, name)
        assert not any(delivery.snapshot(name.partition("/")[2]) for name in FOREIGN)
    wait_days(clock, 32)
    assert {*FOLDER.glob("[es]*/**/*.j*")} == {*mine[:2], *mine[3:6]}
    assert [path.read_bytes() for path in mine[:-1]] == [data] * len(FOREIGN)
    assert [(path.stat().st_mode, path.stat().st_mtime) for path in mine[:-1]] == before
    assert {".", "snapshots", "snapshots/door/empty"} <= open_to_others(FOLDER)


def test_a_snapshot_that_the_user_changed_or_copied_is_theirs(clock):
    with delivering() as delivery:
        sight(delivery, "a.jpg")
        sight(delivery, "b.jpg")
        mine = put("snapshots/a.jpg", b"mine"), put("snapshots/copy.jpg", b"jpeg")
        delivery.save_snapshot("door", "a.jpg", b"better")
        assert delivery.snapshot("a.jpg") is None
    wait_days(clock, 8)
    assert pictures() == ["a.jpg", "copy.jpg"]
    assert mine[0].read_bytes() == b"mine"


def test_a_users_file_with_the_name_of_our_state_is_named_and_kept():
    name = "inventory.jsonl"
    with receiving() as hook, delivering(webhooks=[WebhookSettings(url=hook.url)]) as delivery:
        mine = put(name, b'{"format": 1, "mine": true}')
        sight(delivery, "a.jpg")
    with pytest.raises(OutputError, match=f"{name}.*your own file"):
        delivering()
    assert mine.read_bytes() == b'{"format": 1, "mine": true}'


@pytest.mark.parametrize("is_running", [True, False])
@pytest.mark.parametrize("jumps", [[40], [-40], [40, -40], [-40, 40], [TO_1970, -TO_1970]])
def test_a_jump_of_the_date_deletes_nothing_and_the_limits_still_apply(clock, jumps, is_running):
    sent = []
    for number, days in enumerate(jumps):
        with delivering() as delivery:
            sent += sight(delivery, f"{number}a.jpg")
            clock.jump(days * is_running)
            sent += sight(delivery, f"{number}b.jpg")
        clock.jump(days * (not is_running))
    wait_days(clock, 6)
    assert pictures() == [record["snapshot"] for record in sent]
    wait_days(clock, 2)
    assert pictures() == []
    wait_days(clock, 21)
    assert logged() == sent
    wait_days(clock, 3)
    assert logged() == []


def test_the_limits_apply_during_a_run(clock):
    with delivering(event_days=4, snapshot_days=4) as delivery:
        for day in range(8):
            clock.pass_days(1.001)
            sight(delivery, f"door/{day}/{day}.jpg")
        wait_for(lambda: pictures() == ["4.jpg", "5.jpg", "6.jpg", "7.jpg"])
        wait_for(lambda: [record["snapshot"][-5] for record in logged()] == list("4567"))
    assert len(list(FOLDER.glob("snapshots/door/*"))) == 4


def test_age_spares_undelivered_events_and_their_snapshots(clock):
    with receiving() as hook:
        webhooks = [WebhookSettings(url=hook.url)]
        with delivering(webhooks=webhooks) as delivery:
            delivered = sight(delivery, "delivered.jpg")
            wait_for(lambda: hook.took)
        hook.answer = lambda _: 503
        clock.pass_days(1)
        with delivering(webhooks=webhooks) as delivery:
            waiting = sight(delivery, "waiting.jpg")
        wait_days(clock, 40, webhooks=webhooks)
        assert (logged(), pictures()) == (waiting, ["waiting.jpg"])
        hook.answer = lambda _: 200
        with delivering(webhooks=webhooks):
            wait_for(lambda: hook.took == delivered + waiting)
            wait_for(lambda: not logged() and not pictures())


def test_what_the_first_release_stored_opens_becomes_private_and_ages_out(clock):
    records = store_as_first_released(40, 10, 3, 0)
    with delivering() as delivery:
        assert logged() == records[1:]
        assert delivery.recent()[:3] == records[:0:-1]
        shown = [delivery.snapshot(record["snapshot"]) for record in records]
        assert shown == [None, None, picture(80), picture(80)]
    assert open_to_others(FOLDER) == set()
    wait_days(clock, 32)
    assert [*logged(), *FOLDER.glob("events"), *FOLDER.glob("snapshots/*")] == []


@pytest.mark.parametrize("days", [40, TO_1970], ids=["ahead", "1970"])
def test_an_upgrade_under_a_wrong_date_deletes_nothing(clock, days):
    records = store_as_first_released(3, 0)
    for step in (days, -days):
        clock.jump(step)
        with delivering():
            assert (logged(), len(pictures())) == (records, 2)
    wait_days(clock, 8)
    assert pictures() == []


def test_older_snapshots_than_the_log_age_out_and_a_users_beside_them_do_not(clock):
    store_as_first_released(0, first=50)
    put("snapshots/door/2024-01-01/120000-7.jpg", picture(80), 3)
    mine = put("snapshots/door/2024-01-01/120000-8.jpg", picture(90), 3)
    wait_days(clock, 8)
    assert pictures() == [mine.name]
    name = mine.relative_to(FOLDER)
    assert open_to_others(FOLDER) == {str(one) for one in (name, *name.parents)}


def test_a_deleted_inventory_is_made_again_from_the_log(clock):
    with delivering() as delivery:
        sent = sight(delivery, "door/a.jpg")
    (FOLDER / "inventory.jsonl").unlink()
    clock.jump(40)
    with delivering() as delivery:
        assert (logged(), delivery.snapshot("door/a.jpg")) == (sent, b"jpeg")
    wait_days(clock, 32)
    assert (logged(), pictures()) == ([], [])


def test_a_new_folder_is_private():
    with receiving() as hook, delivering(webhooks=[WebhookSettings(url=hook.url)]) as delivery:
        sight(delivery, "door/today/1.jpg")
        assert open_to_others(FOLDER) == set()
    assert open_to_others(FOLDER) == set()
