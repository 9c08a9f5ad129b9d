"""Publishes events, cameras' states and Home Assistant's discovery to a broker."""

import logging
import secrets
import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from paho.mqtt.client import Client, MQTTMessage, MQTTv5, MQTTv311, topic_matches_sub
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.subscribeoptions import SubscribeOptions

from yolo_rocm.errors import OutputError, reason
from yolo_rocm.watch.discovery import Topics, device_config, state, with_removals
from yolo_rocm.watch.folder import encode
from yolo_rocm.watch.outbox import Outbox, Sender
from yolo_rocm.watch.schema import MqttSettings
from yolo_rocm.watch.status import CameraStatus

log = logging.getLogger(__name__)

ONLINE, OFFLINE = b"online", b"offline"
_KEEPALIVE = 15
_SECONDS_TO_ANSWER = 15
_SECONDS_BETWEEN_STATES = 0.2
_HEADER_BYTES = 16
_UNSUPPORTED_VERSION = 132
_BAD_LOGIN = (134, 135)


class _VersionError(OutputError):
    """The broker does not speak this version of MQTT."""


class _Connection:
    """One MQTT session. Each attempt gets a new one, so that paho resends nothing itself."""

    def __init__(
        self, settings: MqttSettings, is_v5: bool, will: str, wake: Callable[[], None]
    ) -> None:
        self.received: deque[MQTTMessage] = deque()
        self._is_v5, self._wake = is_v5, wake
        self._changed = threading.Condition()
        self._answers: dict[int, str | None] = {}
        self._failure: OutputError | None = None
        self._is_accepted = False
        self._max_bytes = 2**28
        client = Client(
            CallbackAPIVersion.VERSION2,
            # A 3.1.1 broker need not assign an id, and amqtt hangs if MQTT 5 brings one.
            "" if is_v5 else f"yolorocm{secrets.token_hex(6)}",
            protocol=MQTTv5 if is_v5 else MQTTv311,
            reconnect_on_failure=False,
        )
        client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
        client.on_publish, client.on_message = self._on_publish, self._on_message
        client.on_socket_open = _disable_nagle
        client.will_set(will, OFFLINE, qos=1, retain=True)
        if settings.username is not None:
            client.username_pw_set(settings.username, settings.password)
        if settings.tls or settings.ca_file:
            client.tls_set_context(_tls_context(settings))
        try:
            client.connect(settings.host, settings.port, _KEEPALIVE)
        except (OSError, ValueError) as error:
            hint = "Check the host, the port and the TLS settings."
            raise OutputError(f"Cannot connect: {reason(error)}.", hint) from None
        self._client = client
        client.loop_start()

    def wait_until_accepted(self) -> None:
        self._wait(lambda: self._is_accepted)

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def subscribe(self, topics: list[str]) -> None:
        options: Any = SubscribeOptions(0, noLocal=True) if self._is_v5 else 0
        self._client.subscribe([(topic, options) for topic in topics])

    def publish(self, messages: list[tuple[str, bytes]], retain: bool) -> list[str | None]:
        """Waits for the broker. For each message, why it was refused, or None."""
        ids = [
            self._client.publish(topic, payload, qos=1, retain=retain).mid
            if len(topic.encode()) + len(payload) + _HEADER_BYTES <= self._max_bytes
            else None
            for topic, payload in messages
        ]
        return ["Packet too large" if mid is None else self._answer(mid) for mid in ids]

    def close(self) -> None:
        """Sends no DISCONNECT packet, so the broker publishes the will and this cannot block."""
        if isinstance(stream := self._client.socket(), socket.socket):
            with suppress(OSError):
                socket.socket.shutdown(stream, socket.SHUT_RDWR)  # TLS's own is not thread-safe.
        with suppress(AttributeError):  # paho's thread may clear its own reference meanwhile.
            self._client.loop_stop()
        # paho closes its last sockets when it is freed, and the callbacks would form a cycle.
        del self._client

    def _answer(self, mid: int) -> str | None:
        self._wait(lambda: mid in self._answers)
        return self._answers.pop(mid)

    def _wait(self, is_done: Callable[[], bool]) -> None:
        with self._changed:
            self._changed.wait_for(lambda: is_done() or self._failure, _SECONDS_TO_ANSWER)
            if not is_done():
                self._fail("The broker does not answer.", "Check it and the network.")
                self.check()

    def _fail(self, message: str, hint: str, kind: type[OutputError] = OutputError) -> None:
        with self._changed:
            self._failure = self._failure or kind(message, hint)
            self._changed.notify_all()
        self._wake()

    def _on_connect(self, _: Client, __: Any, flags: Any, code: Any, properties: Any) -> None:
        if code.is_failure:
            hint = "the username and the password" if code.value in _BAD_LOGIN else "its settings"
            kind = _VersionError if code.value == _UNSUPPORTED_VERSION else OutputError
            self._fail(f"The broker refuses the connection: {code}.", f"Check {hint}.", kind)
            return
        with self._changed:
            self._max_bytes = getattr(properties, "MaximumPacketSize", self._max_bytes)
            self._is_accepted = True
            self._changed.notify_all()

    def _on_disconnect(self, *_: Any) -> None:
        hint = "" if self._is_accepted else "Check whether this port needs TLS."
        self._fail("The connection to the broker was lost.", hint)

    def _on_publish(self, _: Client, __: Any, mid: int, code: Any, properties: Any) -> None:
        with self._changed:
            self._answers[mid] = str(code) if code.is_failure else None
            self._changed.notify_all()

    def _on_message(self, _: Client, __: Any, message: MQTTMessage) -> None:
        self.received.append(message)
        self._wake()


def _disable_nagle(_: Client, __: Any, stream: Any) -> None:
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _tls_context(settings: MqttSettings) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=settings.ca_file)
    except OSError as error:
        raise OutputError(
            f'Cannot read "{settings.ca_file}": {reason(error)}.', "Give a PEM file as ca_file."
        ) from None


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
        self._is_v5, self._is_shared = True, False

    def problem(self) -> str | None:
        return super().problem() or next(iter(self._refused.copy().values()), None)

    def _send(self) -> None:
        try:
            self._connect_and_serve()
        except _VersionError:
            self._is_v5 = False
            log.warning(
                "%s: It lacks MQTT 5, so 3.1.1 is used. "
                "It cannot then report a message that its access rules discard.",
                self.outbox.name,
            )
            self._connect_and_serve()

    def _connect_and_serve(self) -> None:
        self._published, self._refused = {}, {}
        connection = _Connection(self._settings, self._is_v5, self._topics.availability, self.wake)
        try:
            connection.wait_until_accepted()
            self._serve(connection)
            connection.publish([(self._topics.availability, OFFLINE)], retain=True)
        finally:
            connection.close()

    def _serve(self, connection: _Connection) -> None:
        topics = self._topics
        home_assistant = [f"{topics.discovery}/status", topics.config(None)]
        own = [topics.availability, f"{topics.base}/+/availability"]
        # Discovery first, so that a removed camera's entities are deleted before its state is.
        connection.subscribe(home_assistant + own if topics.discovery else own)
        state_due = 0.0
        while not self._is_past_deadline:
            self._awake.clear()
            is_last = self._closing.is_set()
            connection.check()
            self._publish_events(connection)
            self._note_success()
            pause = state_due - time.monotonic()
            if pause <= 0 or is_last:
                self._publish_state(connection)
                state_due, pause = time.monotonic() + _SECONDS_BETWEEN_STATES, 1.0
            if not self.outbox.waiting:
                if is_last:
                    return
                self._awake.wait(pause)

    def _publish_events(self, connection: _Connection) -> None:
        # After a failure, send one event. Those after a refused one would be resent at each try.
        records = self.outbox.peek()[: 1 if self._failure else None]
        events = [(self._topics.of(r["source"], "events"), encode(r)) for r in records]
        for (topic, _), why in zip(events, connection.publish(events, retain=False), strict=True):
            if why:
                raise _refusal(topic, why)
            self.outbox.done()

    def _publish_state(self, connection: _Connection) -> None:
        cameras = self._cameras()
        while cameras and connection.received:
            self._handle_message(connection, connection.received.popleft(), cameras)
        wanted: dict[str, bytes] = {}
        for camera in cameras:
            wanted |= self._retained(camera)
        wanted[self._topics.availability] = ONLINE  # Last, so the rest is current by then.
        self._retain(connection, [m for m in wanted.items() if self._published.get(m[0]) != m[1]])

    def _retained(self, camera: CameraStatus) -> dict[str, bytes]:
        topics, name, messages = self._topics, camera.name, {}
        if topics.discovery:
            layout = camera.labels, camera.regions
            if name not in self._configs or self._configs[name][0] != layout:
                self._configs[name] = layout, encode(device_config(topics, camera))
            messages[topics.config(name)] = self._configs[name][1]
        if camera.problem is None:
            messages[topics.of(name, "state")] = encode(state(camera))
        messages[topics.of(name, "availability")] = ONLINE if camera.problem is None else OFFLINE
        if name in self._snapshots:
            messages[topics.of(name, "snapshot")] = self._snapshots[name]
        return messages

    def _handle_message(
        self, connection: _Connection, message: MQTTMessage, cameras: list[CameraStatus]
    ) -> None:
        """Retained messages tell what an earlier run announced."""
        topics, topic = self._topics, message.topic
        if topic == topics.availability:
            self._handle_availability(message)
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

    def _handle_availability(self, message: MQTTMessage) -> None:
        if message.retain:
            return
        if message.payload != ONLINE:  # A late will, or the end of another service.
            self._published.clear()
        elif self._is_v5 and not self._is_shared:  # Under 3.1.1 our own messages come back.
            self._is_shared = True
            self._published.pop(message.topic, None)  # Publishing it again warns the other too.
            log.warning(
                '%s: Another yolo-rocm watch uses the topic "%s", and they overwrite each '
                'other\'s cameras. Give each a "topic" of its own.',
                self.outbox.name,
                self._topics.base,
            )

    def _retain(self, connection: _Connection, messages: list[tuple[str, bytes]]) -> None:
        """Publishes retained messages. A refusal is reported, and does not hold up the events."""
        answers = connection.publish(messages, retain=True)
        for (topic, payload), why in zip(messages, answers, strict=True):
            self._published[topic] = payload
            if why is None:
                self._refused.pop(topic, None)
                continue
            if not self._refused:
                log.warning("%s: %s", self.outbox.name, _refusal(topic, why))
            self._refused[topic] = str(_refusal(topic, why))


def _refusal(topic: str, why: str) -> OutputError:
    return OutputError(
        f'The broker refuses "{topic}": {why}.', "Check its access rules and limits."
    )
