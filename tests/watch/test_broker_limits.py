"""MQTT keeps to what a broker states, against a strict stand-in and against Mosquitto."""

from contextlib import closing, suppress
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from tests.support.deliveries import delivering, event, events, problem
from tests.support.mosquitto import Mosquitto, wait_for
from tests.support.strict_broker import BUSY, QUOTA, Drop, strict_broker
from yolo_rocm.errors import OutputError
from yolo_rocm.watch import mqtt, outbox
from yolo_rocm.watch.broker import connect
from yolo_rocm.watch.schema import MqttSettings
from yolo_rocm.watch.status import CameraStatus

DOOR = CameraStatus("door", ("person",), (), None, occupancy={"": {"person": 2}})
SIX = [replace(DOOR, name=f"door{number}") for number in range(6)]
SERVICE = "yolo-rocm/availability"
WILL = (SERVICE, b"offline")


def settings(broker):
    return MqttSettings(host=broker.host, port=broker.port)


def connected(broker):
    return closing(connect(settings(broker), WILL, lambda: None))


def dropping(*why, when=lambda message: True):
    def answer(message):
        if when(message):
            raise Drop(*why)
        return 0

    return answer


def is_event(message):
    return message.topic.endswith("/events")


@pytest.fixture
def pauses(monkeypatch):
    """Records each pause between tries, and skips it."""
    asked, note_failure = [], outbox.Sender._note_failure

    def record(sender, failure):
        asked.append(note_failure(sender, failure))
        return 0.01

    monkeypatch.setattr(outbox.Sender, "_note_failure", record)
    return asked


@pytest.mark.parametrize(
    ("limits", "warning"),
    [
        ({"ReceiveMaximum": 10}, ""),
        ({"ReceiveMaximum": 1}, ""),
        ({"MaximumQoS": 0}, "only QoS 0"),
        ({"RetainAvailable": 0}, "retains no messages"),
        ({"WildcardSubscriptionAvailable": 0}, "no wildcards"),
        ({"MaximumQoS": 0, "RetainAvailable": 0, "ReceiveMaximum": 2}, "only QoS 0"),
    ],
    ids=str,
)
def test_six_cameras_get_everything_through_on_one_connection(limits, warning, caplog):
    with strict_broker(**limits) as broker, delivering(settings(broker), cameras=SIX) as delivery:
        sent = delivery.log(events(45))
        wait_for(lambda: broker.faults or (broker.payloads("5/state") and sent == broker.events()))
        assert not problem(delivery)
    assert broker.faults == []
    (session,) = broker.sessions
    qos, retain = limits.get("MaximumQoS", 1), limits.get("RetainAvailable", 1)
    assert session.will == (qos, retain)
    assert {(m.qos, m.retain) for m in session.messages if not is_event(m)} == {(qos, retain)}
    assert broker.payloads(SERVICE) == [b"online", b"offline"]
    assert len(broker.payloads("/config")) == len(broker.payloads("/state")) == 6
    assert caplog.text.count(warning) == 1 if warning else not caplog.text


def test_availability_goes_before_a_backlog_and_vouches_for_no_old_count():
    with strict_broker() as broker:
        broker.answer = dropping(BUSY)
        with delivering(settings(broker), cameras=[DOOR]) as delivery:
            sent = delivery.log(events(45))
            broker.answer = lambda _: 0
            wait_for(lambda: broker.events() == sent)
    order = [(m.topic.removeprefix("yolo-rocm/"), m.payload) for m in broker.sessions[-1].messages]
    assert order[:2] == [("door/availability", b"offline"), ("availability", b"online")]
    assert order[order.index(("door/availability", b"online")) - 1][0] == "door/state"


@pytest.mark.parametrize(
    "later", [{"ReceiveMaximum": 3}, {"MaximumQoS": 0, "RetainAvailable": 0}, {}], ids=str
)
@pytest.mark.parametrize("first", [{}, {"MaximumQoS": 0, "RetainAvailable": 0}], ids=str)
def test_unacknowledged_events_go_to_a_broker_that_returns_with_other_limits(first, later):
    def change(message):
        if is_event(message) and len(broker.events()) == 7 and len(broker.sessions) == 1:
            broker.limits = later
            raise Drop(BUSY)
        return 0

    with strict_broker(**first) as broker, delivering(settings(broker), cameras=SIX) as delivery:
        broker.answer = change
        sent = delivery.log(events(45))
        wait_for(lambda: broker.faults or sent[-1] in broker.events())
    assert broker.faults == []
    # At QoS 0, nothing confirmed the first seven.
    assert broker.events() == (sent[:7] if first else []) + sent
    _, session = broker.sessions
    assert session.will == (later.get("MaximumQoS", 1), later.get("RetainAvailable", 1))
    assert {message.qos for message in session.messages} == {session.will[0]}


@pytest.mark.parametrize("when", [lambda _: True, lambda m: m.topic.endswith("/state")])
def test_a_broker_that_accepts_and_drops_us_gets_growing_pauses_and_is_quoted(when, pauses, caplog):
    with strict_broker() as broker:
        broker.answer = dropping(QUOTA, "Free plan\nused up", when=when)
        with delivering(settings(broker), cameras=[DOOR]) as delivery:
            wait_for(lambda: len(pauses) >= 8)
            why = "The broker closed the connection: Quota exceeded (Free plan used up)."
            wait_for(lambda: why in problem(delivery))
    assert pauses[:8] == [0.25, 0.5, 1, 2, 4, 8, 10, 10]
    assert why in caplog.text


def test_a_steady_connection_resets_the_pause(pauses, monkeypatch):
    monkeypatch.setattr(mqtt, "_SECONDS_TO_BE_STEADY", 0)
    with strict_broker() as broker:
        broker.answer = dropping(BUSY, when=lambda message: message.topic.endswith("/state"))
        with delivering(settings(broker), cameras=[DOOR]):
            wait_for(lambda: len(pauses) >= 3)
    assert pauses[:3] == [0.25] * 3


def test_the_reason_is_read_though_the_broker_left_in_the_middle_of_a_write():
    with strict_broker() as broker:
        broker.answer = dropping(BUSY)
        for _ in range(20):
            with connected(broker) as connection, pytest.raises(OutputError, match="Server busy"):
                list(connection.publish([("a", b"")] + [("b", bytes(500_000))] * 9, retain=False))


def test_refused_messages_are_tried_again_on_the_same_connection(pauses, monkeypatch):
    monkeypatch.setattr(mqtt, "_SECONDS_BETWEEN_REPEATS", 0)
    with strict_broker(ReceiveMaximum=3) as broker:
        broker.answer = lambda _: QUOTA
        with delivering(settings(broker), cameras=[DOOR]) as delivery:
            sent = delivery.log(events(9))
            wait_for(lambda: len(pauses) >= 3)
            assert 'events": Quota exceeded' in problem(delivery)
            broker.answer = lambda _: 0
            wait_for(lambda: broker.events() == sent and not problem(delivery))
    assert pauses[:3] == [0.25, 0.5, 1]
    assert (len(broker.sessions), broker.faults) == (1, [])
    assert broker.payloads(SERVICE) == [b"online", b"offline"]


def test_an_event_over_the_size_limit_waits_in_its_place_until_that_is_raised():
    with (
        strict_broker(MaximumPacketSize=5000) as broker,
        delivering(settings(broker), cameras=[DOOR]) as delivery,
    ):
        sent = delivery.log([event(1), event(2, label="x" * 5000), event(3)])
        wait_for(lambda: "its limit is 5000 bytes" in problem(delivery))
        assert broker.events() == sent[:1]
        broker.limits = {}
        broker.answer = dropping(BUSY, when=lambda _: len(broker.sessions) == 1)
        delivery.save_snapshot("door", "1.jpg", b"jpeg")
        wait_for(lambda: broker.events() == sent)
    assert broker.faults == []


@pytest.mark.parametrize("qos", [0, 1])
@pytest.mark.parametrize("limit", [129, 131, 16386, 16388])
def test_the_size_limit_is_kept_to_the_byte(limit, qos):
    sizes = range(limit - 14, limit)
    with strict_broker(MaximumPacketSize=limit, MaximumQoS=qos) as broker:
        with connected(broker) as connection:
            answers = list(connection.publish([("é", bytes(n)) for n in sizes], retain=False))
            assert broker.faults == []
            connection.limits = replace(connection.limits, packet_bytes=2 * limit)
            with suppress(OutputError):
                list(connection.publish([("é", bytes(sizes[answers.count(None)]))], retain=False))
        assert len(broker.faults) == 1
        assert len(broker.payloads("é")) == answers.count(None) > 0


@pytest.mark.parametrize(("stated", "seconds"), [(1, 0.5), (4, 2), (0, 7.5), (3600, 7.5)])
def test_an_idle_connection_speaks_within_half_the_keep_alive(stated, seconds, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr("yolo_rocm.watch.broker.time", clock)
    with strict_broker(ServerKeepAlive=stated) as broker, connected(broker) as connection:
        assert connection.keep_alive() == seconds
        clock.monotonic = lambda: seconds
        assert connection.keep_alive() == seconds
        assert broker.sessions[0].signs_of_life >= 1


def test_mosquitto_without_qos_or_retain_reaches_a_late_subscriber(monkeypatch, caplog):
    monkeypatch.setattr(mqtt, "_SECONDS_BETWEEN_REPEATS", 0)
    with Mosquitto("broker", settings=["retain_available false"], listener=["max_qos 0"]) as broker:
        early = broker.listen()
        with delivering(settings(broker), cameras=[DOOR]) as delivery:
            sent = delivery.log(events(45))
            wait_for(lambda: early.events() == sent and early.last("+/door/state"))
            late = broker.listen()
            wait_for(lambda: late.last(SERVICE) == late.last("+/door/availability") == b"online")
            wait_for(lambda: late.last("+/door/state") == early.last("+/door/state"))
            assert not problem(delivery)
    assert "only QoS 0" in caplog.text


def test_mosquitto_with_tight_limits_gets_a_smaller_snapshot(caplog):
    noise = np.random.default_rng(0).integers(0, 256, (360, 640, 3), np.uint8)
    limits = ["max_inflight_messages 2", "max_packet_size 20000"]
    with Mosquitto("broker", settings=limits) as broker:
        heard = broker.listen()
        with delivering(settings(broker), cameras=SIX) as delivery:
            delivery.save_snapshot("door0", "1.jpg", cv2.imencode(".jpg", noise)[1].tobytes())
            sent = delivery.log(events(45))
            wait_for(lambda: heard.events() == sent)
            jpeg = wait_for(lambda: heard.last("+/door0/snapshot"))
            assert not problem(delivery)
    height, width, _ = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR).shape
    assert width / height == pytest.approx(640 / 360, rel=0.02)
    assert heard.payloads(SERVICE).count(b"online") == 1
    assert "Snapshots are shrunk" in caplog.text
