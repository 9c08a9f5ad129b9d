import logging
import threading

import pytest

from tests.support.deliveries import (
    FOLDER,
    delivering,
    event,
    events,
    problem,
    receiving,
)
from tests.support.mosquitto import wait_for
from yolo_rocm.watch.schema import WebhookSettings


def test_it_gets_its_types_with_its_headers_and_login():
    with receiving() as hook:
        url = hook.url.replace("://", "://me:p#w@")
        with delivering(
            webhooks=[WebhookSettings(url=url, headers={"X-Key": "k"}, types=["leave"])]
        ) as delivery:
            sent = delivery.log([event(), event(type="leave", source="Tür"), event()])
    ((_, headers),) = hook.requests
    assert hook.took == [sent[1]]
    names = ["X-Key", "Content-Type", "Idempotency-Key", "Authorization"]
    values = ["k", "application/json", sent[1]["id"], "Basic bWU6cCN3"]
    assert [headers[name] for name in names] == values


def test_a_hanging_one_holds_up_nothing_and_catches_up():
    release = threading.Event()
    with receiving(lambda _: release.wait(30) and 200) as slow, receiving() as quick:
        webhooks = [WebhookSettings(url=slow.url, timeout=30), WebhookSettings(url=quick.url)]
        with delivering(webhooks=webhooks) as delivery:
            sent = delivery.log(events(30))
            wait_for(lambda: quick.took == sent)
            assert slow.took == []
            release.set()
            wait_for(lambda: slow.took == sent)


def test_a_timeout_is_a_problem():
    release = threading.Event()
    with receiving(lambda _: release.wait(30) and 200) as hook:
        with delivering(webhooks=[WebhookSettings(url=hook.url, timeout=0.1)]) as delivery:
            delivery.log(events(2))
            wait_for(lambda: "timed out" in problem(delivery))
        release.set()


@pytest.mark.parametrize("status", [302, 401, 404, 429, 500])
def test_events_wait_and_are_reported_while_the_server_is_wrong(status, caplog):
    with (
        receiving(lambda _: status) as hook,
        delivering(webhooks=[WebhookSettings(url=hook.url)]) as delivery,
    ):
        sent = delivery.log(events(3))
        wait_for(lambda: problem(delivery))
        assert f"HTTP {status}" in problem(delivery)
        assert f"HTTP {status}" in caplog.text
        assert "3 events wait" in problem(delivery)
        hook.answer = lambda _: 200
        wait_for(lambda: hook.took == sent and not problem(delivery))


def test_an_event_that_is_refused_is_dropped_and_reported_and_the_rest_follow():
    with (
        receiving(lambda record: 200 if record["track_id"] else 422) as hook,
        delivering(webhooks=[WebhookSettings(url=hook.url)]) as delivery,
    ):
        sent = delivery.log(events(3))
        wait_for(lambda: hook.took == sent[1:])
        assert f"refused {sent[0]['id']} with HTTP 422" in problem(delivery)


def test_what_the_size_limit_drops_is_counted():
    with (
        receiving(lambda _: 503) as hook,
        delivering(webhooks=[WebhookSettings(url=hook.url)], event_megabytes=0.003) as delivery,
    ):
        sent = [record for _ in range(30) for record in delivery.log(events(4))]
        wait_for(lambda: "dropped" in problem(delivery))
        hook.answer = lambda _: 200
        wait_for(lambda: sent[-1] in hook.took)
        dropped = len(sent) - len(hook.took)
        assert hook.took == sent[dropped:]
        assert f"{dropped} events were dropped" in problem(delivery)


def test_a_corrected_url_gets_what_waited():
    with receiving(lambda _: 404) as hook:
        with delivering(webhooks=[WebhookSettings(url=f"{hook.url}-typo")]) as delivery:
            sent = delivery.log(events(3))
        hook.answer = lambda _: 200
        with delivering(webhooks=[WebhookSettings(url=hook.url)]) as delivery:
            wait_for(lambda: hook.took == sent and not problem(delivery))


def test_a_new_one_gets_no_history_and_an_old_one_no_repeats():
    with receiving() as old, receiving() as new:
        with delivering(webhooks=[WebhookSettings(url=old.url)]) as delivery:
            before = delivery.log(events(2))
        with delivering(
            webhooks=[WebhookSettings(url=new.url), WebhookSettings(url=old.url)]
        ) as delivery:
            after = delivery.log(events(1))
    assert (old.took, new.took) == (before + after, after)


@pytest.mark.parametrize("header", ["s3cret", "s3cret\n", "s3creté"])
def test_no_secret_is_shown_or_stored(header, caplog):
    caplog.set_level(logging.DEBUG)
    with receiving(lambda _: 403) as hook:
        url = hook.url.replace("://", "://s3cret:s3cret/@") + "/s3cret?x=s3cret"
        settings = WebhookSettings.model_construct(url=url, headers={"X-Key": header})
        with delivering(webhooks=[settings]) as delivery:
            delivery.log(events(1))
            wait_for(lambda: problem(delivery))
    files = [(path, path.read_bytes()) for path in FOLDER.rglob("*") if path.is_file()]
    assert "s3cret" not in f"{settings} {delivery.problems()} {caplog.text} {files}"
