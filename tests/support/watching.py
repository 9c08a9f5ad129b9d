"""`watch` as a process."""

import json
import os
import re
from contextlib import contextmanager
from pathlib import Path

import httpx2

from tests.support.cameras import free_port
from tests.support.cli import start, wait_until
from tests.support.deliveries import logged


class Watch:
    def __init__(self, model, cameras, **settings):
        self.port = free_port()
        config = {"model": str(model), "cameras": cameras, "page": {"port": self.port}}
        Path("watch.yaml").write_text(json.dumps(config | settings))

    @contextmanager
    def running(self, **variables):
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        with (
            Path("log").open("a") as log,
            start("watch", "watch.yaml", stderr=log, env=environment) as process,
        ):
            try:
                yield process
            finally:
                process.kill()
                print(self.log())

    def log(self):
        return Path("log").read_text()

    def get(self, path, with_key=True):
        """With the key from the link that it printed."""
        keys = re.findall(rf"http://127.0.0.1:{self.port}/#key=(\w+)", self.log())
        headers = {"Authorization": f"Bearer {keys[-1]}"} if keys and with_key else {}
        url = f"http://127.0.0.1:{self.port}{path}"
        return httpx2.get(url, headers=headers, trust_env=False, verify=False)

    def camera(self, name, problem=None):
        """Waits until it works, or has this problem."""

        def look():
            try:
                cameras = self.get("/v1/status").json()["cameras"]
            except (httpx2.TransportError, KeyError):  # The link may not be printed yet.
                return None
            (one,) = (camera for camera in cameras if camera["name"] == name)
            return (problem in (one["problem"] or "") if problem else not one["problem"]) and one

        return wait_until(look, 120)

    def events(self):
        return logged("watch-data")

    def happenings(self):
        return sorted((e["source"], e["type"], e["label"]) for e in self.events())
