"""A connection to an MQTT broker, which keeps to the limits that the broker states."""

import math
import secrets
import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from paho.mqtt.client import Client, MQTTMessage, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from yolo_rocm.errors import OutputError, reason
from yolo_rocm.watch.schema import MqttSettings

Message = tuple[str, bytes]
"""A topic and a payload."""

_KEEPALIVE = 15
_SECONDS_TO_ANSWER = 15
_MOST_UNACKNOWLEDGED = 20  # paho queues any more.
_LONGEST_BODY = 2**28 - 1
_BAD_LOGIN = (134, 135)
_UNSUPPORTED_VERSION, _NO_RETAIN, _UNSUPPORTED_QOS = 132, 154, 155

# Mosquitto refuses a payload over its message_size_limit with this code. MQTT 5 has no such
# answer to a message, so paho would take it as malformed and drop the connection.
ReasonCode.names[149]["Packet too large"].append(PacketTypes.PUBACK)


@dataclass(frozen=True)
class Limits:
    """What a broker allows. The defaults hold unless it says otherwise."""

    is_v5: bool = True
    qos: int = 1
    retains: bool = True
    has_wildcards: bool = True
    unacknowledged: int = _MOST_UNACKNOWLEDGED
    packet_bytes: int = _LONGEST_BODY
    keepalive: float = math.inf
    """In seconds. If the broker states none, paho's pings are enough."""

    def stated(self, connack: Any) -> "Limits":
        """These, narrowed by the properties of a CONNACK packet."""
        keepalive = getattr(connack, "ServerKeepAlive", None)
        return Limits(
            self.is_v5,
            min(self.qos, getattr(connack, "MaximumQoS", 1)),
            self.retains and bool(getattr(connack, "RetainAvailable", True)),
            bool(getattr(connack, "WildcardSubscriptionAvailable", True)),
            min(self.unacknowledged, getattr(connack, "ReceiveMaximum", self.unacknowledged)),
            min(self.packet_bytes, getattr(connack, "MaximumPacketSize", self.packet_bytes)),
            math.inf if keepalive is None else min(keepalive or _KEEPALIVE, _KEEPALIVE),
        )

    def after_refusal(self, code: int | None) -> "Limits":
        """What to ask for next. A broker refuses a will that is beyond its limits."""
        return replace(
            self,
            is_v5=self.is_v5 and code != _UNSUPPORTED_VERSION,
            qos=0 if code == _UNSUPPORTED_QOS else self.qos,
            retains=self.retains and code != _NO_RETAIN,
        )

    def fits(self, topic: str, payload: bytes) -> bool:
        # The topic's length, the packet's id at QoS 1, and the length of MQTT 5's properties.
        body = 2 + len(topic.encode()) + 2 * self.qos + self.is_v5 + len(payload)
        length_bytes = math.ceil(body.bit_length() / 7)
        return 1 + length_bytes + body <= self.packet_bytes


class _Client(Client):
    def _sock_send(self, buf: bytes | bytearray) -> int:
        """paho closes when a write fails, with the broker's reason unread. Let the read fail."""
        try:
            return super()._sock_send(buf)
        except (BrokenPipeError, ConnectionResetError, ssl.SSLEOFError) as error:
            raise BlockingIOError from error


class Connection:
    """One MQTT session. Each attempt gets a new one, so that paho resends nothing itself."""

    def __init__(
        self, settings: MqttSettings, limits: Limits, will: Message, wake: Callable[[], None]
    ) -> None:
        self.limits = limits
        self.received: deque[MQTTMessage] = deque()
        self.refusal: int | None = None
        """The reason code, if the broker refused the connection."""
        self._wake, self._unused_topic = wake, f"{will[0]}/none"
        self._changed = threading.Condition()
        self._answers: dict[int | None, str | None] = {}
        self._failure: OutputError | None = None
        self._is_accepted = False
        self._asked_at = time.monotonic()
        client = _Client(
            CallbackAPIVersion.VERSION2,
            # A 3.1.1 broker need not assign an id, and amqtt hangs if MQTT 5 brings one.
            "" if limits.is_v5 else f"yolorocm{secrets.token_hex(6)}",
            protocol=MQTTv5 if limits.is_v5 else MQTTv311,
            reconnect_on_failure=False,
        )
        client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
        client.on_publish, client.on_message = self._on_publish, self._on_message
        client.on_subscribe = client.on_unsubscribe = self._on_subscription
        client.on_socket_open = _disable_nagle
        client.will_set(*will, qos=limits.qos, retain=limits.retains)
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

    def keep_alive(self) -> float:
        """Raises if the connection has failed. Returns the seconds until it needs another call.

        paho pings up to a second late, which a broker with a short limit does not forgive.
        """
        if self._failure:
            raise self._failure
        interval = self.limits.keepalive / 2
        if time.monotonic() - self._asked_at >= interval:
            self._round_trip()
        return max(0, self._asked_at + interval - time.monotonic())

    def subscribe(self, topic: str) -> str | None:
        """Waits for the broker. Returns why it refused, or None."""
        options: Any = SubscribeOptions(0, noLocal=True) if self.limits.is_v5 else 0
        if not self.limits.fits(topic, bytes(3)):  # For the id and the options.
            return self._too_large()
        return self._answer(self._client.subscribe([(topic, options)])[1])

    def publish(self, messages: list[Message], retain: bool) -> Iterator[str | None]:
        """For each message in turn, once the broker has answered, why it was refused, or None.

        A caller may stop at any answer, and no further group of messages is then sent.
        """
        limits, group = self.limits, list[Message]()
        for message in messages:
            fits = limits.fits(*message)
            if not fits or len(group) == limits.unacknowledged:
                yield from self._publish_group(group, retain)
                group = []
            if fits:
                group.append(message)
            else:
                yield self._too_large()
        yield from self._publish_group(group, retain)

    def close(self) -> None:
        """Sends no DISCONNECT packet, so the broker publishes the will and this cannot block."""
        if isinstance(stream := self._client.socket(), socket.socket):
            with suppress(OSError):
                socket.socket.shutdown(stream, socket.SHUT_RDWR)  # TLS's own is not thread-safe.
        with suppress(AttributeError):  # paho's thread may clear its own reference meanwhile.
            self._client.loop_stop()
        # paho closes its last sockets when it is freed, and the callbacks would form a cycle.
        del self._client

    def _publish_group(self, messages: list[Message], retain: bool) -> Iterator[str | None]:
        """Yields nothing while a message is in flight, unless the connection has failed."""
        qos, retain = self.limits.qos, retain and self.limits.retains
        ids = [self._client.publish(*message, qos=qos, retain=retain).mid for message in messages]
        answers: list[str | None] = []
        if ids and not qos:
            self._round_trip()  # QoS 0 has no answer, but a broker reads its packets in order.
        try:
            for mid in ids:
                answers.append(self._answer(mid) if qos else None)
        except OutputError:
            yield from answers
            raise
        yield from answers

    def _round_trip(self) -> None:
        """paho has no call to ping, so this ends a subscription that does not exist."""
        self._answer(self._client.unsubscribe(self._unused_topic)[1])

    def _too_large(self) -> str:
        return f"Packet too large (its limit is {self.limits.packet_bytes} bytes)"

    def _answer(self, mid: int | None) -> str | None:
        self._asked_at = time.monotonic()
        self._wait(lambda: mid in self._answers)
        return self._answers.pop(mid)

    def _wait(self, is_done: Callable[[], bool]) -> None:
        with self._changed:
            self._changed.wait_for(lambda: is_done() or self._failure, _SECONDS_TO_ANSWER)
            if not is_done():
                raise self._fail("The broker does not answer.", "Check it and the network.")

    def _fail(self, message: str, hint: str) -> OutputError:
        """Returns the first failure."""
        with self._changed:
            self._failure = failure = self._failure or OutputError(message, hint)
            self._changed.notify_all()
        self._wake()
        return failure

    def _note_answer(self, mid: int, code: Any, properties: Any) -> None:
        with self._changed:
            self._answers[mid] = _why(code, properties) if code and code.is_failure else None
            self._changed.notify_all()

    def _on_connect(self, _: Client, __: Any, flags: Any, code: Any, properties: Any) -> None:
        if code.is_failure:
            self.refusal, why = code.value, _why(code, properties)
            hint = "the username and the password" if code.value in _BAD_LOGIN else "its settings"
            self._fail(f"The broker refuses the connection: {why}.", f"Check {hint}.")
            return
        with self._changed:
            self.limits, self._is_accepted = self.limits.stated(properties), True
            self._changed.notify_all()

    def _on_disconnect(self, _: Client, __: Any, flags: Any, code: Any, properties: Any) -> None:
        if flags.is_disconnect_packet_from_server:
            why = _why(code, properties)
            self._fail(f"The broker closed the connection: {why}.", "Check its log and limits.")
        else:
            hint = "its log and the network" if self._is_accepted else "whether this port needs TLS"
            self._fail("The connection to the broker was lost.", f"Check {hint}.")

    def _on_publish(self, _: Client, __: Any, mid: int, code: Any, properties: Any) -> None:
        if self.limits.qos:  # At QoS 0 this only means that it was written.
            self._note_answer(mid, code, properties)

    def _on_subscription(self, _: Client, __: Any, mid: int, codes: Any, properties: Any) -> None:
        self._note_answer(mid, codes[0] if codes else None, properties)

    def _on_message(self, _: Client, __: Any, message: MQTTMessage) -> None:
        self.received.append(message)
        self._wake()


def connect(settings: MqttSettings, will: Message, wake: Callable[[], None]) -> Connection:
    """Asks for everything at first, as the broker may have changed since the last connection."""
    limits = Limits()
    while True:
        connection = Connection(settings, limits, will, wake)
        try:
            connection.wait_until_accepted()
            return connection
        except OutputError:
            connection.close()
            if (narrower := limits.after_refusal(connection.refusal)) == limits:
                raise
            limits = narrower


def _why(code: Any, properties: Any) -> str:
    """A reason code's name, with whatever the broker adds in its own words."""
    words = (getattr(properties, name, "") for name in ("ReasonString", "ServerReference"))
    details = "; ".join(" ".join(text.split())[:200] for text in words if text)
    return f"{code} ({details})" if details else str(code)


def _disable_nagle(_: Client, __: Any, stream: Any) -> None:
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _tls_context(settings: MqttSettings) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=settings.ca_file)
    except OSError as error:
        raise OutputError(
            f'Cannot read "{settings.ca_file}": {reason(error)}.', "Give a PEM file as ca_file."
        ) from None
