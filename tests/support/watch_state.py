"""A stand-in for the engine of `watch`, behind its real page."""

import threading
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from tests.support.deliveries import delivering, event
from tests.support.serving import PATIENCE_SECONDS
from yolo_rocm.outputs.records import iso_time
from yolo_rocm.settings.regions import parse_regions
from yolo_rocm.settings.server import ServerSettings
from yolo_rocm.watch.page import Routes
from yolo_rocm.watch.status import CameraStatus
from yolo_rocm.web.server import HttpServer

SIZE = (360, 640)
REGIONS = parse_regions(
    lines={"gate": [0.5, 0, 0.5, 1]}, zones={"porch": [64, 180, 256, 324]}, ignore=["0.8,0,1,0.2"]
)


def jpeg(rgb):
    return cv2.imencode(".jpg", np.full((*SIZE, 3), rgb[::-1], np.uint8))[1].tobytes()


def visit(track, start, camera="door", label="person", **more):
    """The six events of an object that crosses the gate and the porch in five seconds."""
    steps = [
        {"type": "appear"},
        {"type": "cross", "line": "gate", "direction": "in"},
        {"type": "enter", "zone": "porch"},
        {"type": "exit", "zone": "porch", "dwell": 1.0},
        {"type": "cross", "line": "gate", "direction": "out"},
        {"type": "leave"},
    ]
    common = {"source": camera, "label": label, "snapshot": f"{camera}/{track}.jpg", **more}
    return [
        event(track, **common, **step, wall_time=iso_time(start + second))
        for second, step in enumerate(steps)
    ]


def working_camera(name):
    totals = {
        ("", "person", "appear"): 12,
        ("gate", "person", "in"): 7,
        ("gate", "person", "out"): 4,
        ("porch", "person", "enter"): 3,
        ("porch", "person", "exit"): 2,
    }
    occupancy = {"": {"person": 2, "car": 0}, "porch": {"person": 1, "car": 0}}
    return CameraStatus(name, ("person", "car"), REGIONS, None, SIZE, 5.0, occupancy, totals)


class State:
    def __init__(self, *names):
        self.statuses = {name: working_camera(name) for name in names}
        self.pictures = dict.fromkeys(names, jpeg((0, 0, 200)))
        self.events, self.snapshots, self.problems = [], {}, {}
        self.asked = []
        """The names of the pictures and snapshots that were read."""
        self.sides = []
        """The sizes that live pictures were asked for in."""
        self._stalls = {}

    @contextmanager
    def stalling(self, kind):
        """Meanwhile, each "picture" or "snapshot" waits. Yields an event, set once one does."""
        reached, released = self._stalls[kind] = threading.Event(), threading.Event()
        try:
            yield reached
        finally:
            released.set()

    def _stall(self, kind):
        if stall := self._stalls.get(kind):
            stall[0].set()
            stall[1].wait()

    def change(self, name, **fields):
        self.statuses[name] = replace(self.statuses[name], **fields)

    def wait_until_asked(self, name, times=1):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.asked.count(name) < times:
            assert time.monotonic() < deadline, f"Asked only for {set(self.asked)}"
            time.sleep(0.02)

    def cameras(self):
        return list(self.statuses.values())

    def picture(self, camera, side):
        self.asked.append(camera)
        self.sides.append(side)
        self._stall("picture")
        return None if self.statuses[camera].problem else self.pictures[camera]

    def recent_events(self):
        return list(self.events)

    def snapshot(self, name):
        self.asked.append(name)
        self._stall("snapshot")
        return self.snapshots.get(name)

    def outputs(self):
        return dict(self.problems)


@contextmanager
def shown(state, port=0, cameras=(), **options):
    """Yields the page's server, with its `url`. `state.log(records)` adds to a real history.

    That history records the outages of `cameras`, a live view of statuses.
    """
    with TemporaryDirectory() as folder, delivering(cameras=cameras, folder=folder) as delivery:
        state.history, state.log = delivery.history, delivery.log
        with closing(HttpServer(Routes(state), ServerSettings(port=port, **options))) as server:
            server.url = f"http://127.0.0.1:{server.port}/"
            yield server
