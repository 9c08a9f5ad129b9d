"""A log in JSON lines, as earlier releases kept it, moves into SQLite."""

import json
import os
import shutil
import signal
import time
from datetime import date
from itertools import count
from pathlib import Path

import pytest

from benchmarks.history import DAYS, events, write_json_lines
from tests.support.deliveries import FOLDER, delivering, event, logged, receiving
from tests.support.mosquitto import wait_for
from yolo_rocm.errors import OutputError
from yolo_rocm.system.database import Database
from yolo_rocm.watch.delivery import _webhook_keys
from yolo_rocm.watch.history import Search
from yolo_rocm.watch.schema import WebhookSettings

TODAY = date.today().isoformat()
GATE = {"line": "gate", "direction": "in"}
RECORDS = [
    record | {"id": f"{number}-955aba1405d4"}
    for number, record in enumerate(
        [
            event(1, label="car"),  # Its file was deleted, and the summary holds it.
            event(2, "cross", **GATE),
            event(2, "leave"),
            event(3, snapshot="door/3.jpg"),
            event(3, "enter", zone="Tür"),
            event(3, "cross", **GATE),
        ],
        1,
    )
]
TOTALS = {
    ("gate", "person", "in"): 41,
    ("", "person", "appear"): 1,
    ("Tür", "person", "enter"): 1,
}


def store(webhooks=(), line_end=b"\n"):
    def lines(records):
        return b"".join(json.dumps(one).encode() + line_end for one in records)

    for name in ("events", "snapshots/door"):
        (FOLDER / name).mkdir(parents=True)
    totals = {TODAY: [["door", "gate", "person", "in", 40]]}
    files = {
        f"events/{TODAY}.000000000002.jsonl": lines(RECORDS[1:4]),
        f"events/{TODAY}.000000000005.jsonl": lines(RECORDS[4:]) + b'{"type": "tor',
        "snapshots/door/3.jpg": b"jpeg",
        "summary.json": lines([{"format": 1, "next": 4, "totals": totals, "open": RECORDS[:1]}]),
        "cursors.json": lines([{"format": 1, "next": dict.fromkeys(_webhook_keys(webhooks), 3)}]),
    }
    for name, data in files.items():
        (FOLDER / name).write_bytes(data)


def assert_is_whole(delivery):
    assert logged() == RECORDS
    assert delivery.totals("door") == TOTALS
    assert delivery.open_objects() == [RECORDS[0], *RECORDS[3:5]]
    assert delivery.snapshot("door/3.jpg") == b"jpeg"
    assert sorted(one["id"] for one in delivery.history.objects(Search(), 9).items) == [1, 2, 4]
    assert not [*FOLDER.glob("events/*"), *FOLDER.glob("*.json")]


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\n\n"])
def test_it_opens_whole_and_what_waited_is_delivered(line_end):
    with receiving() as hook:
        store(webhooks := [WebhookSettings(url=hook.url)], line_end)
        with delivering(webhooks=webhooks) as delivery:
            assert_is_whole(delivery)
            new = delivery.log([event(4)])
            wait_for(lambda: hook.took == RECORDS[2:] + new)
    assert new[0]["id"].startswith("7-")


def test_a_log_at_its_size_limit_still_fits():
    write_json_lines(FOLDER, iter(records := [*events(3000, time.time() - DAYS * 86400)]))
    size = sum(path.stat().st_size for path in FOLDER.glob("events/*"))
    with delivering(event_megabytes=size / 1e6):
        assert logged() == records


def is_killed_at(step):
    """Opens the folder in a process that is killed before that statement, deletion or rename."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL
    steps = count(1)

    def fatal(function):
        def call(*arguments, **options):
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments, **options)

        return call

    Database.run, os.unlink, os.replace = map(fatal, (Database.run, os.unlink, os.replace))
    try:
        delivering()
    finally:
        os._exit(0)


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_a_kill_at_any_step_loses_nothing(caplog):
    for step in count(1):
        store()
        (FOLDER / "cursors.json").write_text('{"format": 1, "next": {"MQTT": 3}}')
        assert is_killed_at(step)
        was_done = not (FOLDER / "cursors.json").exists()
        caplog.clear()
        with delivering() as delivery:
            assert_is_whole(delivery)
        assert "MQTT was removed while 4 events waited" in caplog.text
        shutil.rmtree(FOLDER)
        if was_done:
            break
    assert step > 40


def test_a_file_with_a_damaged_line_is_kept_and_named(caplog):
    store()
    path = FOLDER / f"events/{TODAY}.000000000002.jsonl"
    path.write_bytes(data := path.read_bytes().replace(b"\n", b"\n\0\0damaged\n", 1))
    with delivering():
        assert logged() == RECORDS
    assert Path(f"{path}.kept").read_bytes() == data
    assert f"{path}.kept" in caplog.text


@pytest.mark.parametrize("name", ["summary.json", "cursors.json"])
@pytest.mark.parametrize(("text", "cause"), [("{", "damaged"), ('{"format": 2}', "Upgrade")])
def test_state_that_cannot_be_read_is_named_before_anything_is_deleted(name, text, cause):
    store()
    good = (FOLDER / name).read_bytes()
    (FOLDER / name).write_text(text)
    with pytest.raises(OutputError, match=f"{name}.*{cause}"):
        delivering()
    (FOLDER / name).write_bytes(good)
    with delivering() as delivery:
        assert_is_whole(delivery)
