"""A stand-in MQTT 5 broker on loopback, which drops a client that breaks a limit it stated."""

import json
import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties, VariableByteIntegers

WILDCARDS, QOS, RETAIN, TOO_LARGE, TOO_MANY = 0xA2, 0x9B, 0x9A, 0x95, 0x93
BUSY, QUOTA = 0x89, 0x97
# Acknowledgements wait for this much silence, so a client that sends too many is caught.
_QUIET_SECONDS = 0.02


class Message(NamedTuple):
    topic: str
    payload: bytes
    qos: int
    retain: bool


class Drop(Exception):
    """A reason code, and perhaps a text, for a DISCONNECT."""


@dataclass
class Session:
    limits: dict
    will: tuple
    """Its QoS and whether it is retained."""
    messages: list = field(default_factory=list)
    signs_of_life: int = 0
    """Packets other than PUBLISH and SUBSCRIBE."""
    most_unacknowledged: int = 0


class StrictBroker(socketserver.ThreadingTCPServer):
    """`limits` are CONNACK's properties by paho's names, and apply from the next connection.

    `answer` gives each message's reason code, or raises `Drop`. `faults` has the code of each
    limit that a client broke. It forwards nothing.
    """

    daemon_threads = True

    def __init__(self, limits):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host, self.port = self.server_address
        self.limits, self.answer = limits, lambda message: 0
        self.sessions, self.faults = [], []

    def payloads(self, ending):
        messages = [message for session in self.sessions for message in session.messages]
        return [message.payload for message in messages if message.topic.endswith(ending)]

    def events(self):
        return [json.loads(payload) for payload in self.payloads("/events")]


@contextmanager
def strict_broker(**limits):
    with StrictBroker(limits) as broker:
        threading.Thread(target=broker.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield broker
        finally:
            broker.shutdown()


def _packet(kind, body=b""):
    return bytes([kind << 4]) + VariableByteIntegers.encode(len(body)) + body


def _properties(kind, **values):
    properties = Properties(kind)
    for name, value in values.items():
        setattr(properties, name, value)
    return properties.pack()


def _split_text(data):
    end = 2 + int.from_bytes(data[:2], "big")
    return data[2:end].decode(), data[end:]


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.acknowledgements = []
        with suppress(OSError):
            try:
                if self.accept():
                    while True:
                        self.serve()
            except Drop as drop:
                code, *text = drop.args
                why = _properties(PacketTypes.DISCONNECT, ReasonString=text[0]) if text else b""
                self.acknowledge()
                self.send(PacketTypes.DISCONNECT, bytes([code]) + why)

    def accept(self):
        limits, flags = dict(self.server.limits), self.read()[1][7]
        qos, retain, code = flags >> 3 & 3, bool(flags & 32), 0
        if qos > limits.get("MaximumQoS", 2):
            code = QOS
        elif retain > limits.get("RetainAvailable", 1):
            code = RETAIN
        else:
            self.session = Session(limits, (qos, retain))
            self.server.sessions.append(self.session)
        stated = _properties(PacketTypes.CONNACK, **({} if code else limits))
        self.send(PacketTypes.CONNACK, bytes([0, code]) + stated)
        return not code

    def serve(self):
        if self.acknowledgements and not select.select([self.request], [], [], _QUIET_SECONDS)[0]:
            self.acknowledge()
        head, body = self.read()
        self.enforce("MaximumPacketSize", len(head + body), TOO_LARGE)
        kind = head[0] >> 4
        if kind == PacketTypes.PUBLISH:
            self.take(head[0] >> 1 & 3, bool(head[0] & 1), *_split_text(body))
        elif kind == PacketTypes.SUBSCRIBE:
            rest, codes = body[3:], b""
            while rest:
                topic, rest = _split_text(rest)
                self.enforce("WildcardSubscriptionAvailable", "+" in topic, WILDCARDS)
                rest, codes = rest[1:], codes + b"\0"
            self.send(PacketTypes.SUBACK, body[:2] + b"\0" + codes)
        else:
            self.session.signs_of_life += 1
            if kind == PacketTypes.UNSUBSCRIBE:
                self.send(PacketTypes.UNSUBACK, body[:2] + b"\0\x11")
            elif kind == PacketTypes.PINGREQ:
                self.send(PacketTypes.PINGRESP)

    def take(self, qos, retain, topic, rest):
        session, unacknowledged = self.session, len(self.acknowledgements) + qos
        self.enforce("MaximumQoS", qos, QOS)
        self.enforce("RetainAvailable", retain, RETAIN)
        self.enforce("ReceiveMaximum", unacknowledged, TOO_MANY)
        session.most_unacknowledged = max(session.most_unacknowledged, unacknowledged)
        message = Message(topic, rest[3 if qos else 1 :], qos, retain)
        if not (code := self.server.answer(message)):
            session.messages.append(message)
        if qos:
            self.acknowledgements.append(rest[:2] + bytes([code]))

    def enforce(self, limit, value, code):
        if value > self.session.limits.get(limit, value):
            self.server.faults.append(code)
            self.acknowledgements.clear()
            raise Drop(code)

    def acknowledge(self):
        while self.acknowledgements:
            self.send(PacketTypes.PUBACK, self.acknowledgements.pop(0))

    def send(self, kind, body=b""):
        self.request.sendall(_packet(kind, body))

    def read(self):
        head = self.receive(2)
        while head[-1] & 128:
            head += self.receive(1)
        return head, self.receive(VariableByteIntegers.decode(head[1:])[0])

    def receive(self, count):
        data = self.request.recv(count, socket.MSG_WAITALL) if count else b""
        if len(data) < count:
            raise ConnectionError
        return data
