import os
import time
from pathlib import Path

import pytest

from tests.support.deliveries import FOLDER, delivering, event, problem, receiving
from yolo_rocm.watch.schema import WebhookSettings

STORE = FOLDER / "snapshots"


def stored():
    return sorted(path.relative_to(STORE).as_posix() for path in STORE.rglob("*"))


def test_the_oldest_go_at_the_size_limit_and_a_replaced_one_counts_once():
    with delivering(snapshot_megabytes=0.003) as delivery:
        for name in ["old/1.jpg", "b/2.jpg", "b/3.jpg", "b/3.jpg"]:
            delivery.save_snapshot("door", name, bytes(1000))
        assert delivery.snapshot("old/1.jpg") == bytes(1000)
    with delivering(snapshot_megabytes=0.003) as delivery:
        delivery.save_snapshot("door", "b/2.jpg", b"2" * 1500)
        assert delivery.snapshot("b/2.jpg") == b"2" * 1500
        assert delivery.snapshot("old/1.jpg") is None
    assert stored() == ["b", "b/2.jpg", "b/3.jpg"]


def test_the_age_limit():
    with delivering() as delivery:
        for days in (6, 8):
            delivery.save_snapshot("door", f"{days}.jpg", b"jpeg")
            os.utime(STORE / f"{days}.jpg", (0, time.time() - days * 86400))
    with delivering():
        assert stored() == ["6.jpg"]


def test_only_stored_names_can_be_read():
    STORE.mkdir(parents=True)
    private = Path("private.jpg").absolute()
    private.write_bytes(b"private")
    (STORE / "link.jpg").symlink_to(private)
    with delivering() as delivery:
        delivery.save_snapshot("door", "a/1.jpg", b"jpeg")
        for name in ["../../private.jpg", str(private), "link.jpg", "", "a", "\0", "x" * 9999]:
            assert delivery.snapshot(name) is None
        with pytest.raises(ValueError, match="relative path"):
            delivery.save_snapshot("door", "../../private.jpg", b"")


def test_at_the_size_limit_those_of_undelivered_events_go_last():
    with (
        receiving(lambda _: 503) as hook,
        delivering(webhooks=[WebhookSettings(url=hook.url)], snapshot_megabytes=0.003) as delivery,
    ):
        delivery.log([event(snapshot="1.jpg")])
        for name in "1234":
            delivery.save_snapshot("door", f"{name}.jpg", bytes(1000))
    assert stored() == ["1.jpg", "3.jpg", "4.jpg"]


def test_a_failed_write_is_a_problem_until_one_works():
    with delivering() as delivery:
        (STORE / "a").touch()
        delivery.save_snapshot("door", "a/1.jpg", b"jpeg")
        assert "Cannot write" in delivery.problems()["Snapshots"]
        delivery.save_snapshot("door", "b/1.jpg", b"jpeg")
        assert not problem(delivery)
