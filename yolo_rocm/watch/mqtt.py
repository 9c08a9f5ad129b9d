"""Publishes events, cameras' states and Home Assistant's discovery to a broker.

A connection starts with availability, before any event. A message that the broker refuses is tried
again: events wait behind a refused event, and behind nothing else. The entities of a removed
camera or region are known from the retained discovery message, so the broker must have kept it.
"""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import closing

import cv2
import numpy as np
from paho.mqtt.client import MQTTMessage, topic_matches_sub

from yolo_rocm.errors import OutputError
from yolo_rocm.watch.broker import Connection, Limits, Message, connect
from yolo_rocm.watch.discovery import Topics, device_config, state, with_removals
from yolo_rocm.watch.folder import encode
from yolo_rocm.watch.outbox import Outbox, Sender
from yolo_rocm.watch.schema import MqttSettings
from yolo_rocm.watch.status import CameraStatus

log = logging.getLogger(__name__)

ONLINE, OFFLINE = b"online", b"offline"
_SECONDS_BETWEEN_STATES = 0.2
_SECONDS_BETWEEN_REPEATS = 10
_SECONDS_TO_BE_STEADY = 30
"""A connection that ends sooner does not reset the pause between tries."""
_SMALLEST_SNAPSHOT_SIDE = 64


class MqttSender(Sender):
    def __init__(
        self,
        settings: MqttSettings,
        outbox: Outbox,
        cameras: Callable[[], list[CameraStatus]],
        snapshots: Mapping[str, bytes],
    ) -> None:
        super().__init__(outbox)
        self._settings, self._cameras, self._snapshots = settings, cameras, snapshots
        self._topics = Topics(settings.topic, settings.discovery)
        self._published: dict[str, bytes] = {}
        self._refused: dict[str, str] = {}
        self._configs: dict[str, tuple[object, bytes]] = {}
        self._warnings: set[str] = set()
        self._is_shared = False

    def problem(self) -> str | None:
        return super().problem() or next(iter(self._refused.copy().values()), None)

    def _send(self) -> None:
        self._published, self._refused = {}, {}
        will = self._topics.availability, OFFLINE
        with closing(connect(self._settings, will, self.wake)) as connection:
            self._warn_of(connection.limits)
            self._subscribe(connection)
            self._publish_availability(connection)
            self._serve(connection)
            self._retain(connection, [will])

    def _warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            log.warning("%s: %s", self.outbox.name, text)

    def _warn_of(self, limits: Limits) -> None:
        discards = "It cannot then report a message that its access rules discard."
        if not limits.is_v5:
            self._warn_once(f"It lacks MQTT 5, so 3.1.1 is used. {discards}")
        if not limits.qos:
            self._warn_once(f"It allows only QoS 0, so that is used. {discards}")
        if not limits.retains:
            self._warn_once(
                "It retains no messages, so availability and counts are repeated every "
                f"{_SECONDS_BETWEEN_REPEATS} s for new subscribers."
            )

    def _subscribe(self, connection: Connection) -> None:
        topics = self._topics
        wanted = [topics.availability, f"{topics.base}/+/availability"]
        if topics.discovery:
            # Discovery first, so that a removed camera's entities are deleted before its state is.
            wanted = [f"{topics.discovery}/status", topics.config(None), *wanted]
        if not connection.limits.has_wildcards:
            self._warn_once("It allows no wildcards, so a removed camera's messages stay on it.")
            wanted = [topic for topic in wanted if "+" not in topic]
            wanted += [topics.config(camera.name) for camera in self._cameras() if topics.discovery]
        for topic in wanted:
            if why := connection.subscribe(topic):
                self._warn_once(
                    f'The broker refuses a subscription to "{topic}": {why}. '
                    "Allow it, or retained messages may go out of date."
                )

    def _publish_availability(self, connection: Connection) -> None:
        """Cameras are offline until their counts are sent, as the retained ones may be old."""
        topics = self._topics
        cameras = [(topics.of(camera.name, "availability"), OFFLINE) for camera in self._cameras()]
        self._retain(connection, [*cameras, (topics.availability, ONLINE)])

    def _serve(self, connection: Connection) -> None:
        events_due = state_due = start = time.monotonic()
        repeat_due = start + _SECONDS_BETWEEN_REPEATS
        while not self._is_past_deadline:
            self._awake.clear()
            is_last = self._closing.is_set()
            pause, now = min(1, connection.keep_alive()), time.monotonic()
            if now >= events_due:
                if refusal := self._publish_events(connection):
                    events_due = time.monotonic() + self._note_failure(str(refusal))
                else:
                    self._note_success(is_steady=now - start >= _SECONDS_TO_BE_STEADY)
            if now >= repeat_due:
                self._mark_for_repeat(connection.limits)
                repeat_due = now + _SECONDS_BETWEEN_REPEATS
            if now >= state_due or is_last:
                self._publish_state(connection)
                state_due = time.monotonic() + _SECONDS_BETWEEN_STATES
            else:
                pause = min(pause, state_due - now)
            if self._failure or not self.outbox.waiting:
                if is_last:
                    return
                self._awake.wait(min(pause, events_due - now) if self._failure else pause)

    def _publish_events(self, connection: Connection) -> OutputError | None:
        """Stops at an event that the broker refuses, and returns why. The connection stays."""
        # After a failure, send one event. Those after a refused one would be resent at each try.
        records = self.outbox.peek()[: 1 if self._failure else None]
        events = [(self._topics.of(r["source"], "events"), encode(r)) for r in records]
        for (topic, _), why in zip(events, connection.publish(events, retain=False), strict=True):
            if why:
                return _refusal(topic, why)
            self.outbox.done()
        return None

    def _mark_for_repeat(self, limits: Limits) -> None:
        """What the broker refused is sent again, and so is the state that it cannot retain."""
        for topic in list(self._published):
            is_state = topic.endswith(("/state", "/availability"))
            if topic in self._refused or (is_state and not limits.retains):
                del self._published[topic]

    def _publish_state(self, connection: Connection) -> None:
        cameras = self._cameras()
        while cameras and connection.received:
            self._handle_message(connection, connection.received.popleft(), cameras)
        wanted: dict[str, bytes] = {}
        for camera in cameras:
            if self._topics.discovery:
                wanted[self._topics.config(camera.name)] = self._config(connection, camera)
            wanted |= self._retained(camera)
        wanted[self._topics.availability] = ONLINE
        self._retain(connection, [m for m in wanted.items() if self._published.get(m[0]) != m[1]])

    def _config(self, connection: Connection, camera: CameraStatus) -> bytes:
        """Its discovery message. When its regions change, the entities that go are removed now."""
        layout = camera.labels, camera.regions
        earlier_layout, earlier = self._configs.get(camera.name, (None, b""))
        if layout != earlier_layout:
            config = device_config(self._topics, camera)
            if removals := with_removals(config, earlier):
                self._retain(connection, [(self._topics.config(camera.name), encode(removals))])
            self._configs[camera.name] = layout, encode(config)
        return self._configs[camera.name][1]

    def _retained(self, camera: CameraStatus) -> dict[str, bytes]:
        topics, name, messages = self._topics, camera.name, {}
        if camera.problem is None:
            messages[topics.of(name, "state")] = encode(state(camera))
        messages[topics.of(name, "availability")] = ONLINE if camera.problem is None else OFFLINE
        if name in self._snapshots:
            messages[topics.of(name, "snapshot")] = self._snapshots[name]
        return messages

    def _handle_message(
        self, connection: Connection, message: MQTTMessage, cameras: list[CameraStatus]
    ) -> None:
        """Retained messages tell what an earlier run announced."""
        topics, topic = self._topics, message.topic
        if topic == topics.availability:
            self._handle_availability(message, connection.limits.is_v5)
        elif topic == f"{topics.discovery}/status":
            if message.payload == ONLINE and not message.retain:
                self._published.clear()
        elif not message.retain:
            return
        elif topic_matches_sub(topics.config(None), topic):
            camera = next((c for c in cameras if topics.config(c.name) == topic), None)
            if camera is None:
                self._retain(connection, [(topic, b"")])
            elif config := with_removals(device_config(topics, camera), message.payload):
                self._retain(connection, [(topic, encode(config))])
        elif all(topics.of(camera.name, "availability") != topic for camera in cameras):
            stem, leaves = topic.removesuffix("availability"), ("state", "snapshot", "availability")
            self._retain(connection, [(stem + leaf, b"") for leaf in leaves])

    def _handle_availability(self, message: MQTTMessage, is_v5: bool) -> None:
        if message.retain:
            return
        if message.payload != ONLINE:  # A late will, or the end of another service.
            self._published.clear()
        elif is_v5 and not self._is_shared:  # Under 3.1.1 our own messages come back.
            self._is_shared = True
            self._published.pop(message.topic, None)  # Publishing it again warns the other too.
            log.warning(
                '%s: Another yolo-rocm watch uses the topic "%s", and they overwrite each '
                'other\'s cameras. Give each a "topic" of its own.',
                self.outbox.name,
                self._topics.base,
            )

    def _retain(self, connection: Connection, messages: list[Message]) -> None:
        """Publishes retained messages. A refusal is reported, and does not hold up the events."""
        fitted = [self._fitted(*message, connection.limits) for message in messages]
        answers = connection.publish(fitted, retain=True)
        for (topic, payload), why in zip(messages, answers, strict=True):
            self._published[topic] = payload
            if why is None:
                self._refused.pop(topic, None)
                continue
            if not self._refused:
                log.warning("%s: %s", self.outbox.name, _refusal(topic, why))
            self._refused[topic] = str(_refusal(topic, why))

    def _fitted(self, topic: str, payload: bytes, limits: Limits) -> Message:
        """The message, or a smaller picture for a snapshot that is over the broker's limit."""
        if not topic.endswith("/snapshot") or limits.fits(topic, payload):
            return topic, payload
        image = cv2.imdecode(np.frombuffer(payload, np.uint8), cv2.IMREAD_COLOR)
        while image is not None and min(image.shape[:2]) > _SMALLEST_SNAPSHOT_SIDE:
            image = cv2.resize(image, None, fx=0.7, fy=0.7, interpolation=cv2.INTER_AREA)
            smaller = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()
            if limits.fits(topic, smaller):
                self._warn_once(f"Snapshots are shrunk to its limit, {limits.packet_bytes} bytes.")
                return topic, smaller
        return topic, payload


def _refusal(topic: str, why: str) -> OutputError:
    return OutputError(
        f'The broker refuses "{topic}": {why}.', "Check its access rules and limits."
    )
