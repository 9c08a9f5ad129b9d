"""A stand-in for the engine of `watch`, behind its real page."""

import time
from contextlib import closing, contextmanager
from dataclasses import replace

import cv2
import numpy as np

from tests.support.serving import PATIENCE_SECONDS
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
        return None if self.statuses[camera].problem else self.pictures[camera]

    def recent_events(self):
        return list(self.events)

    def snapshot(self, name):
        self.asked.append(name)
        return self.snapshots.get(name)

    def outputs(self):
        return dict(self.problems)


@contextmanager
def shown(state, port=0, **options):
    """Yields the page's server, with its `url`."""
    with closing(HttpServer(Routes(state), ServerSettings(port=port, **options))) as server:
        server.url = f"http://127.0.0.1:{server.port}/"
        yield server
