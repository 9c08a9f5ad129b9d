"""`yolo-rocm serve` as a real process."""

import json
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage
from pathlib import Path

ROOT = Path(__file__).parents[2]
PATIENCE_SECONDS = 60


@dataclass
class Response:
    status: int
    headers: HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)


def request(port, method, path, body=None, headers=None):
    connection = HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)
    try:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return Response(response.status, response.headers, response.read())
    finally:
        connection.close()


class Server:
    def __init__(self, process, api_key):
        self.process, self.api_key = process, api_key
        self.url = self.port = None
        self._lines = []
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def stderr(self):
        """All of it so far."""
        if self.process.poll() is not None:
            self._reader.join(5)
        return "".join(self._lines)

    def request(self, method, path, body=None, headers=None):
        """On a new connection, and without the key."""
        return request(self.port, method, path, body, headers)

    def health(self):
        """`{"ready": bool, "models": [each Status as a dict]}`, whatever the HTTP status."""
        headers = {"Authorization": f"Bearer {self.api_key}".encode()} if self.api_key else {}
        return self.request("GET", "/healthz", headers=headers).json()

    def wait_until(self, condition):
        """Returns the first true value of `condition()`."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (value := condition()):
            assert self.process.poll() is None, f"The server stopped:\n{self.stderr}"
            assert time.monotonic() < deadline, f"Waited in vain:\n{self.stderr}"
            time.sleep(0.02)
        return value

    def _read(self):
        with self.process.stderr as lines:
            for line in lines:
                self._lines.append(line)


@contextmanager
def serving(*arguments, api_key=None, env=None, ready=True):
    """Yields a Server once it listens and, with `ready`, once its models can answer."""
    environment = {**os.environ, **({"YOLO_ROCM_API_KEY": api_key} if api_key else {})}
    environment |= {name: str(value) for name, value in (env or {}).items()}
    paths = [environment.get("PYTHONPATH"), str(ROOT)]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    process = subprocess.Popen(
        [sys.executable, "-m", "yolo_rocm", "serve", "--port", "0", *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env=environment,
        errors="replace",
    )
    server = Server(process, api_key)
    try:
        found = server.wait_until(
            lambda: re.search(r"Listening on (http://\S+:(\d+))", server.stderr)
        )
        server.url, server.port = found[1], int(found[2])
        if ready:
            server.wait_until(lambda: server.health()["ready"])
        yield server
    finally:
        process.terminate()
        try:
            process.wait(PATIENCE_SECONDS)
        finally:
            process.kill()
