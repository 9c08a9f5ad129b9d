import json
import resource
import shutil
import sqlite3
from contextlib import ExitStack, closing, contextmanager
from datetime import date, timedelta
from pathlib import Path

import pytest

from tests.support.cli import error_of, run
from tests.support.deliveries import (
    FOLDER,
    delivering,
    event,
    events,
    logged,
    problem,
    receiving,
)
from tests.support.mosquitto import wait_for
from yolo_rocm.errors import OutputError
from yolo_rocm.watch import journal
from yolo_rocm.watch.history import Search
from yolo_rocm.watch.schema import WebhookSettings

GATE = ("gate", "person", "in")
LOG, WAL = FOLDER / "events.sqlite", FOLDER / "events.sqlite-wal"
ROOM = 4000
"""Bytes: enough for a few events in the reserve, and too few for a page of the log."""


@pytest.fixture
def calendar(monkeypatch):
    class Calendar(date):
        now = date(2026, 3, 1)

        @classmethod
        def today(cls):
            return cls.now

    monkeypatch.setattr(journal, "date", Calendar)
    return Calendar


@contextmanager
def files_limited_to(size):
    """As on a full disk, a write stops part of the way and then fails."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_restart_keeps_totals_recent_events_and_open_objects():
    with delivering() as delivery:
        first = delivery.log([event(1), event(1, "enter", zone="Tür"), event(2)])
        rest = delivery.log([event(2, "leave"), event(1, source="yard"), *events(2)])
        assert logged() == first + rest
        assert delivery.open_objects() == []
    with delivering() as delivery:
        totals = {("", "person", "appear"): 2, ("Tür", "person", "enter"): 1, GATE: 2}
        assert delivery.totals("door") == totals
        assert delivery.recent() == (first + rest)[::-1]
        assert delivery.open_objects() == [*first[:2], rest[1]]
        delivery.log([event(1, "exit", zone="Tür"), event(1, "leave")])
    with delivering() as delivery:
        assert delivery.open_objects() == [rest[1]]


def test_midnight_and_a_clock_that_steps_back_keep_the_order_and_each_days_totals(calendar):
    with receiving(lambda _: 503) as hook:
        webhooks, sent = [WebhookSettings(url=hook.url)], []
        with delivering(webhooks=webhooks) as delivery:
            for step, before in [(0, {}), (1, {}), (-1, {GATE: 2})]:
                calendar.now += timedelta(step)
                assert delivery.totals("door") == before
                sent += delivery.log(events(2))
        assert logged() == sent
        hook.answer = lambda _: 200
        with delivering(webhooks=webhooks) as delivery:
            assert delivery.totals("door") == {GATE: 4}
        assert hook.took == sent


def test_a_write_that_a_power_cut_tore_loses_no_earlier_event():
    with delivering() as delivery:
        kept = delivery.log(events(1))
        whole = WAL.stat().st_size
        delivery.log(events(1))
        files = {path: path.read_bytes() for path in (LOG, WAL)}
    for length in range(whole, len(files[WAL]), 4099):
        LOG.write_bytes(files[LOG])
        WAL.write_bytes(files[WAL][:length])
        with delivering() as delivery:
            added = delivery.log(events(1))
            assert logged() == kept + added
            assert delivery.totals("door") == {GATE: 2}


def test_the_size_limit_keeps_totals_and_open_objects():
    with delivering(event_megabytes=0.3) as delivery:
        parked = delivery.log([event(source="yard")])
    for _ in range(60):
        with delivering(event_megabytes=0.3) as delivery:
            latest = delivery.log(events(30))
        assert LOG.stat().st_size < 330_000
    assert 500 < len(logged()) < 1800
    assert logged()[-30:] == latest
    with delivering(event_megabytes=0.3) as delivery:
        assert delivery.totals("door") == {GATE: 1800}
        assert delivery.open_objects() == parked
        gate = delivery.history.counts(Search(region="gate"), True, None)["regions"][0]
        assert sum(filter(None, gate["series"][0]["counts"])) == 1800


def test_a_full_disk_is_a_problem_and_events_still_go_out_and_are_logged_later():
    with receiving() as hook, delivering(webhooks=[WebhookSettings(url=hook.url)]) as delivery:
        sent = delivery.log(events(2))
        with files_limited_to(ROOM):
            sent += delivery.log(events(2)) + delivery.log(events(1))
            assert "Free some space" in delivery.problems()["Event log"]
            wait_for(lambda: hook.took == sent)
        sent += delivery.log(events(1))
        assert logged() == sent
        wait_for(lambda: hook.took == sent and not problem(delivery))


def test_a_stop_on_a_full_disk_loses_no_event():
    with receiving(lambda _: 503) as hook:
        webhooks = [WebhookSettings(url=hook.url)]
        with ExitStack() as disk, delivering(webhooks=webhooks) as delivery:
            sent = delivery.log(events(100))
            disk.enter_context(files_limited_to(ROOM))
            sent += delivery.log(events(10))
        assert logged() == sent[:100]
        with files_limited_to(ROOM), delivering(webhooks=webhooks) as full:
            sent += full.log(events(2))
        hook.answer = lambda _: 200
        for _ in range(2):
            with delivering(webhooks=webhooks) as delivery:
                wait_for(lambda: hook.took == sent)
                assert logged() == sent
                assert delivery.totals("door") == {GATE: 112}


def test_a_kill_on_a_full_disk_loses_no_event():
    with delivering() as delivery:
        sent = delivery.log(events(100))
        with files_limited_to(ROOM):
            sent += delivery.log(events(10))
            killed = {path: path.read_bytes() for path in FOLDER.rglob("*") if path.is_file()}
    for path, data in killed.items():
        path.write_bytes(data)
    with delivering():
        assert logged() == sent


@pytest.mark.parametrize("room", [0, 500])
def test_what_a_stop_loses_is_an_error_and_the_next_run_knows_it(room, caplog):
    with delivering() as delivery:
        sent = delivery.log(events(10))
        with files_limited_to(room):
            sent += delivery.log(events(10))
            with pytest.raises(OutputError, match="events are lost") as raised:
                delivery.close()
    with delivering() as delivery:
        kept = logged()
        assert delivery.log(events(1))[0]["id"].startswith("21-")
    assert kept == sent[: len(kept)]
    assert len(kept) == (12 if room else 10)
    assert str(raised.value).startswith(f"{20 - len(kept)} events are lost")
    assert f"The log lacks {20 - len(kept)} events" in caplog.text
    caplog.clear()
    with delivering():
        assert "lacks" not in caplog.text


def test_what_a_full_disk_loses_during_a_run_is_counted(monkeypatch):
    monkeypatch.setattr(journal, "MAX_UNWRITTEN", 3)
    with delivering() as delivery:
        with files_limited_to(10):
            sent = delivery.log(events(5))
            assert "2 were not logged" in problem(delivery)
        last = delivery.log(events(1))
        assert logged() == sent[2:] + last
        with pytest.raises(OutputError, match="2 events are lost"):
            delivery.close()


@pytest.mark.parametrize("is_running", [True, False])
def test_deleting_the_log_loses_no_later_event(is_running):
    with receiving() as hook:
        webhooks = [WebhookSettings(url=hook.url)]
        with delivering(webhooks=webhooks) as delivery:
            sent = delivery.log(events(3))
            wait_for(lambda: hook.took == sent)
            for path in FOLDER.glob("events.sqlite*"):
                path.unlink()
            sent += delivery.log(events(2 * is_running))
            wait_for(LOG.exists)
        with delivering(webhooks=webhooks) as delivery:
            sent += delivery.log(events(1))
        assert hook.took == sent


def test_ids_do_not_repeat_after_the_folder_is_lost():
    ids = set()
    for _ in range(2):
        with delivering() as delivery:
            ids |= {record["id"] for record in delivery.log(events(3))}
        shutil.rmtree(FOLDER)
    assert len(ids) == 6


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("", "not a database.*restore it"),
        ("CREATE TABLE mine (a)", "not the log of watch.*your own file"),
        ("PRAGMA user_version = 2", "format 2.*Upgrade"),
    ],
)
def test_a_log_that_cannot_be_used_is_named_and_left_alone(statement, cause):
    with delivering() as delivery:
        delivery.log(events(3))
    if "PRAGMA" not in statement:
        LOG.write_bytes(b"" if statement else b"notes " * 100)
    if statement:
        with closing(sqlite3.connect(LOG)) as database:
            database.execute(statement)
    before = LOG.read_bytes()
    with pytest.raises(OutputError, match=f"events.sqlite.*{cause}"):
        delivering()
    assert LOG.read_bytes() == before


def test_damage_costs_only_its_own_events_and_is_reported():
    with receiving(lambda _: 503) as hook:
        with delivering(webhooks=[WebhookSettings(url=hook.url, types=["appear"])]) as delivery:
            sent = delivery.log([event(), *events(3000), event(2)])
        with LOG.open("r+b") as file:
            file.seek(20 * 4096)
            file.write(bytes(10 * 4096))
        result = run("watch", "--events", FOLDER, status=1)
        printed = [json.loads(line) for line in result.stdout.splitlines()]
        assert "some events are missing" in result.stderr
        assert (printed[0], printed[-1]) == (sent[0], sent[-1])
        assert 2500 < len(printed) < 3000
        hook.answer = lambda _: 200
        with delivering(webhooks=[WebhookSettings(url=hook.url, types=["appear"])]) as delivery:
            wait_for(lambda: hook.took == [sent[0], sent[-1]])
            assert f"{len(sent) - len(printed)} events were dropped" in problem(delivery)
    with delivering(event_megabytes=0.1) as delivery:
        wait_for(lambda: "Old events cannot be deleted" in problem(delivery))
        new = delivery.log([event(source="yard")])
        assert delivery.history.events(Search(camera="yard"), 5).items == new


def test_the_log_is_printed_as_json_lines_while_watch_runs_and_after():
    def printed(given):
        return [json.loads(line) for line in run("watch", "--events", given).stdout.splitlines()]

    Path("watch.yaml").write_text(
        f"cameras: {{a: {{url: /dev/video0}}}}\nstorage: {{folder: {FOLDER}}}"
    )
    assert "There is no log" in error_of("watch", "--events", "watch.yaml")
    with delivering() as delivery:
        sent = delivery.log([event(label="Käfer"), *events(1500)])
        assert printed("watch.yaml") == sent
    assert printed(FOLDER) == sent
