"""A real Mosquitto on loopback, and a client that records what it hears."""

import getpass
import json
import os
import select
import shutil
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from paho.mqtt.client import Client, topic_matches_sub
from paho.mqtt.enums import CallbackAPIVersion


def wait_for(condition, seconds=15):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.01)
    return value


class Mosquitto:
    """`with Mosquitto(folder) as broker`. It keeps its port and sessions over `stop` and `start`.

    `login` is a user and a password. With `tls`, `ca_file` is its certificate. `acl` is the text of
    its access rules, and `settings` and `listener` are more lines for its configuration.
    """

    host = "127.0.0.1"

    def __init__(self, folder, login=None, tls=False, acl=None, settings=(), listener=()):
        self.program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        if self.program is None:
            pytest.skip("Mosquitto is not installed")
        self.folder, self.login, self.ca_file = Path(folder).absolute(), login, None
        self.folder.mkdir(parents=True, exist_ok=True)
        self.process, self._listeners = None, []
        with socket.create_server((self.host, 0)) as free:
            self.port = free.getsockname()[1]
        lines = [
            f"user {getpass.getuser()}",
            f"allow_anonymous {'false' if login else 'true'}",
            "persistence true",
            f"persistence_location {self.folder}/",
            "max_queued_messages 100000",
            "set_tcp_nodelay true",
            *settings,
            f"listener {self.port} {self.host}",
            *listener,
        ]
        if login:
            self._run("mosquitto_passwd", "-b", "-c", "passwords", *login)
            lines.append(f"password_file {self.folder}/passwords")
        if acl:
            (self.folder / "acl").write_text(acl)
            lines.append(f"acl_file {self.folder}/acl")
        if tls:
            self._run(
                *("openssl", "req", "-x509", "-nodes", "-days", "2", "-subj", "/CN=broker"),
                *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"),
                *("-addext", f"subjectAltName=IP:{self.host}", "-keyout", "key", "-out", "ca.pem"),
            )
            self.ca_file = self.folder / "ca.pem"
            lines += [f"certfile {self.ca_file}", f"keyfile {self.folder}/key"]
        (self.folder / "mosquitto.conf").write_text("\n".join(lines) + "\n")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        for listener in self._listeners:
            listener.close()
        self.stop(kill=True)

    def start(self):
        with (self.folder / "log").open("ab") as log:
            command = [self.program, "-c", self.folder / "mosquitto.conf"]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_for(self._is_listening)

    def stop(self, kill=False):
        """Sessions and retained messages are saved, unless it is killed."""
        if kill:
            self.process.kill()
        else:
            self.process.terminate()
        self.process.wait()

    def listen(self, topic="#"):
        self._listeners.append(Listener(self, topic, f"listener-{len(self._listeners)}"))
        return self._listeners[-1]

    def _is_listening(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex((self.host, self.port)) == 0

    def _run(self, *command):
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)


@contextmanager
def without_mqtt_5(broker):
    """Yields a port that leads to `broker`, but refuses MQTT 5 as a 3.1.1 broker must."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            client, connect = self.request, self.request.recv(4096)
            if b"MQTT\x05" in connect:
                return client.sendall(b"\x20\x02\x00\x01")
            with suppress(OSError), socket.create_connection((broker.host, broker.port)) as server:
                other, sender, data = {client: server, server: client}, client, connect
                while data:
                    other[sender].sendall(data)
                    sender = select.select(other, [], [])[0][0]
                    data = sender.recv(4096)

    with socketserver.ThreadingTCPServer((broker.host, 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield proxy.server_address[1]
        finally:
            proxy.shutdown()


class Listener:
    """Its session lasts, so it misses nothing while the broker restarts."""

    def __init__(self, broker, topic, name):
        self.messages = []
        subscribed = threading.Event()
        client = Client(CallbackAPIVersion.VERSION2, name, clean_session=False)
        client.on_message = lambda _, __, message: self.messages.append(message)
        client.on_connect = lambda *_: client.subscribe(topic, qos=1)
        client.on_subscribe = lambda *_: subscribed.set()
        client.reconnect_delay_set(0.05, 0.2)
        if broker.login:
            client.username_pw_set(*broker.login)
        if broker.ca_file:
            client.tls_set(str(broker.ca_file))
        client.connect(broker.host, broker.port)
        client.loop_start()
        self.client = client
        assert subscribed.wait(15)

    def payloads(self, topic):
        return [m.payload for m in list(self.messages) if topic_matches_sub(topic, m.topic)]

    def last(self, topic):
        return next(reversed(self.payloads(topic)), None)

    def events(self, base="yolo-rocm"):
        return [json.loads(payload) for payload in self.payloads(f"{base}/+/events")]

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()
