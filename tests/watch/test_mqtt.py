import json
import signal
from dataclasses import replace

import pytest

from tests.support.deliveries import delivering, event, events, problem, receiving
from tests.support.mosquitto import Mosquitto, wait_for, without_mqtt_5
from yolo_rocm.settings.regions import parse_regions
from yolo_rocm.watch.schema import MqttSettings, WebhookSettings
from yolo_rocm.watch.status import CameraStatus

DOOR = CameraStatus(
    "door",
    ("person",),
    parse_regions({"gate": "0,0,1,1"}, {"porch": "0,0,1,1"}),
    problem=None,
    occupancy={"": {"person": 2}, "porch": {"person": 1}},
    totals={("gate", "person", "in"): 4},
)
SERVICE = "yolo-rocm/availability"
CAMERA = "yolo-rocm/door/availability"
DOOR_CONFIG = "homeassistant/device/+/door/config"


@pytest.fixture
def broker():
    with Mosquitto("broker") as broker:
        yield broker


def settings(broker, **more):
    return MqttSettings.model_construct(host=broker.host, port=broker.port, **more)


def retained(broker):
    listener = broker.listen()
    listener.client.publish("end", "end")
    wait_for(lambda: listener.last("end"))
    return {message.topic: message.payload for message in listener.messages if message.retain}


def test_a_cameras_events_state_and_snapshot_are_where_discovery_says(broker):
    heard = broker.listen()
    with delivering(settings(broker), cameras=[DOOR]) as delivery:
        delivery.save_snapshot("door", "1.jpg", b"jpeg")
        sent = delivery.log(events(50))
    wait_for(lambda: heard.last(SERVICE) == b"offline")
    assert heard.events() == sent
    assert {message.qos for message in heard.messages} == {1}
    kept, config = retained(broker), json.loads(heard.last(DOOR_CONFIG))
    assert [kept[entry["topic"]] for entry in config["availability"]] == [b"offline", b"online"]
    assert config["availability_mode"] == "all"
    assert kept[config["components"].pop("snapshot")["image_topic"]] == b"jpeg"
    (topic,) = {fields["state_topic"] for fields in config["components"].values()}
    today = {"gate": {"in": {"person": 4}}}
    assert json.loads(kept[topic]) == {"occupancy": DOOR.occupancy, "today": today, "format": 1}
    assert len(kept) == 5


def test_a_camera_with_a_problem_is_unavailable_and_never_empty(broker):
    heard, cameras = broker.listen(), [DOOR]
    with delivering(settings(broker, discovery=None), cameras=cameras) as delivery:
        wait_for(lambda: heard.last(CAMERA) == b"online")
        cameras[0] = replace(DOOR, problem="It is down.", occupancy={})
        delivery.changed()
        wait_for(lambda: heard.last(CAMERA) == b"offline")
    assert len(heard.payloads("yolo-rocm/door/state")) == 1
    assert not heard.payloads("homeassistant/#")


def test_events_wait_in_order_through_a_broker_restart(broker):
    heard = broker.listen()
    with delivering(settings(broker), cameras=[DOOR]) as delivery:
        wait_for(lambda: heard.last(CAMERA) == b"online")
        broker.stop()
        sent = delivery.log(events(45))
        wait_for(lambda: "45 events wait" in problem(delivery))
        broker.start()
        wait_for(lambda: heard.events() == sent and not problem(delivery))
        wait_for(lambda: heard.last(SERVICE) == b"online")


def test_a_hanging_broker_holds_up_nothing(broker, monkeypatch):
    monkeypatch.setattr("yolo_rocm.watch.broker._SECONDS_TO_ANSWER", 0.5)
    heard = broker.listen()
    with (
        receiving() as hook,
        delivering(settings(broker), [WebhookSettings(url=hook.url)], [DOOR]) as delivery,
    ):
        wait_for(lambda: heard.last(CAMERA) == b"online")
        broker.process.send_signal(signal.SIGSTOP)
        sent = delivery.log(events(3))
        wait_for(lambda: hook.took == sent and "does not answer" in problem(delivery))
        broker.process.send_signal(signal.SIGCONT)
        wait_for(lambda: not problem(delivery) and sent[-1] in heard.events())
        assert list({record["id"]: record for record in heard.events()}.values()) == sent


def test_home_assistants_birth_and_a_late_will_are_answered(broker):
    heard = broker.listen()
    with delivering(settings(broker), cameras=[DOOR]):
        wait_for(lambda: heard.last(CAMERA) == b"online")
        heard.client.publish(SERVICE, "offline", retain=True)
        wait_for(lambda: heard.payloads(SERVICE) == [b"online", b"offline", b"online"])
        heard.client.publish("homeassistant/status", "online")
        wait_for(lambda: len(heard.payloads(DOOR_CONFIG)) == 3)


def test_another_service_on_the_topic_is_reported_and_its_damage_undone(broker, caplog):
    heard = broker.listen()
    with delivering(settings(broker), cameras=[DOOR]):
        wait_for(lambda: heard.last(CAMERA) == b"online")
        before = retained(broker)
        with delivering(settings(broker), cameras=[replace(DOOR, name="yard")], folder="other"):
            wait_for(lambda: heard.last(CAMERA) == b"")
            wait_for(lambda: caplog.text.count('watch uses the topic "yolo-rocm"') == 2)
        wait_for(lambda: retained(broker).items() >= before.items())


def test_removed_cameras_and_zones_go_away_and_another_services_stay(broker):
    yard = replace(DOOR, name="Hof + Tür/#1")
    for topic in ("shed", "yolo-rocm"):
        with delivering(settings(broker, topic=topic), cameras=[DOOR, yard]) as delivery:
            delivery.save_snapshot(yard.name, "1.jpg", b"jpeg")
    assert sum("Hof" in topic for topic in retained(broker)) == 8
    heard = broker.listen()
    with delivering(settings(broker), cameras=[replace(DOOR, regions=DOOR.regions[:1])]):
        wait_for(lambda: sum(not message.payload for message in heard.messages) == 4)
    assert next(m.topic for m in heard.messages if not m.payload).endswith("/config")
    kept = retained(broker)
    assert sum("Hof" in topic for topic in kept) == 4
    assert sum(topic.startswith("shed/Hof") for topic in kept) == 3
    *_, removal, final = [
        json.loads(config)["components"] for config in heard.payloads(DOOR_CONFIG)
    ]
    gone = [fields for key, fields in removal.items() if key not in final]
    assert gone == [{"platform": name} for name in ("binary_sensor", "sensor", "sensor")]


def test_the_latest_snapshot_outlasts_a_restart(broker):
    with delivering() as delivery:
        delivery.save_snapshot("door", "1.jpg", b"jpeg")
        delivery.log([event(snapshot="1.jpg"), event(snapshot=None)])
    heard = broker.listen()
    with delivering(settings(broker), cameras=[DOOR]):
        assert wait_for(lambda: heard.last("yolo-rocm/door/snapshot")) == b"jpeg"
    assert heard.events() == []


def test_tls_and_passwords(caplog):
    with Mosquitto("broker", login=("me", "s3cret é"), tls=True) as broker:
        heard, sent = broker.listen(), []
        good = settings(
            broker, username="me", password="s3cret é", tls=True, ca_file=broker.ca_file
        )
        for mistake, cause in [
            ({"password": "s3cret"}, "Not authorized"),
            ({"ca_file": None}, "certificate verify failed"),
            ({"ca_file": "missing.pem"}, 'Cannot read "missing.pem"'),
            ({"ca_file": None, "tls": False}, "TLS"),
        ]:
            with delivering(good.model_copy(update=mistake)) as delivery:
                sent += delivery.log(events(1))
                assert cause in wait_for(lambda: problem(delivery))
        with delivering(good):
            wait_for(lambda: heard.events() == sent)
    assert "s3cret" not in f"{good} {caplog.text}"


def test_events_that_the_access_rules_refuse_wait():
    with (
        Mosquitto("broker", acl="topic readwrite other/#\n") as broker,
        delivering(settings(broker), cameras=[DOOR]) as delivery,
    ):
        delivery.log(events(2))
        wait_for(lambda: 'door/events": Not authorized' in problem(delivery))
        assert "2 events wait" in problem(delivery)


@pytest.mark.parametrize("limit", ["max_packet_size 20000", "message_size_limit 19000"])
def test_a_snapshot_too_large_for_the_broker_is_named_and_holds_up_nothing(limit):
    with (
        Mosquitto("broker", settings=[limit]) as broker,
        delivering(settings(broker), cameras=[DOOR]) as delivery,
    ):
        heard = broker.listen()
        delivery.save_snapshot("door", "1.jpg", bytes(20000))
        wait_for(lambda: 'snapshot": Packet too large' in problem(delivery))
        sent = delivery.log(events(1))
        wait_for(lambda: heard.events() == sent)


def test_a_broker_without_mqtt_5_gets_everything_once(broker, caplog):
    heard = broker.listen()
    with (
        without_mqtt_5(broker) as port,
        delivering(MqttSettings(host=broker.host, port=port), cameras=[DOOR]) as delivery,
    ):
        sent = delivery.log(events(3))
        wait_for(lambda: heard.last(CAMERA) == b"online")
        assert not problem(delivery)
    wait_for(lambda: heard.last(SERVICE) == b"offline")
    assert heard.events() == sent
    assert heard.payloads(SERVICE).count(b"online") == len(heard.payloads(DOOR_CONFIG)) == 1
    assert caplog.text.count("3.1.1 is used") == 1
