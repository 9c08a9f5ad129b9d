"""A running camera: its regions change, and it hangs."""

import json
import os
import re
import shutil
import signal
import time
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import httpx2
import numpy as np
import pytest

from tests.support import scenes
from tests.support.cameras import publishing, rtsp_server
from tests.support.cli import wait_until
from tests.support.editing import CONFIG, PATH
from tests.support.mosquitto import Mosquitto
from tests.support.watching import Watch
from yolo_rocm.settings.regions import parse_regions
from yolo_rocm.types import Labels
from yolo_rocm.watch import camera as camera_module
from yolo_rocm.watch.camera import WatchedCamera
from yolo_rocm.watch.config import read_config


def watched(text=CONFIG):
    PATH.write_text(text)
    return WatchedCamera(read_config(PATH).cameras[0], Labels(("person",)))


@pytest.mark.parametrize(
    ("arrivals", "problem"),
    [
        ((), "It has sent no frame yet. Check the camera"),
        ((1, 1.2, 1.4), "It has stopped sending frames. Check the camera"),
        ((1, 9, 9.2), "It has stopped sending frames. Check the camera"),
        ((1, 9, 17), 'Its frames come over 5 s apart. If it is that slow, lower its "fps".'),
    ],
)
def test_only_a_slow_camera_is_told_to_lower_its_fps(monkeypatch, arrivals, problem):
    clock = SimpleNamespace(monotonic=lambda: 100, time=lambda: 1234)
    monkeypatch.setattr(camera_module, "time", clock)
    camera = watched()
    for seconds in arrivals:
        clock.monotonic = lambda now=100 + seconds: now
        camera.note_picture()
    clock.monotonic, clock.time = lambda: 130, lambda: 1264
    assert camera.status(None).problem.startswith(problem)
    assert camera.status(None).problem_since == 1234


def test_movement_wakes_a_resting_camera_once_its_place_is_no_longer_ignored():
    camera = watched(CONFIG + "    motion: true\n")
    judge, size = camera.skipping.new_stillness(), (360, 640)

    def is_still(*levels):
        frames = [np.full(size, 128, np.uint8) for _ in levels]
        for frame, level in zip(frames, levels, strict=True):
            frame[10:60, 540:620] = level
        return [judge.is_same(frame, size) for frame in frames]

    assert is_still(0, 255, 0) == [False, True, True]
    camera.set_regions(parse_regions(zones={"all": "0,0,1,1"}))
    assert not judge.is_blank(np.full(size, 128, np.uint8))
    assert is_still(255, 0, 0) == [False, False, True]


def server_pid():
    children = (path.read_text().split() for path in Path("/proc/self/task").glob("*/children"))
    pids = [int(pid) for pids in children for pid in pids]
    return next(pid for pid in pids if "mediamtx" in Path(f"/proc/{pid}/comm").read_text())


@pytest.mark.services
def test_a_zone_saved_on_a_still_camera_counts_and_reaches_mqtt_until_it_hangs(model, tmp_path):
    program = shutil.which("mediamtx") or pytest.skip("no RTSP server: run `make mediamtx`")
    with (
        rtsp_server(program, tmp_path) as server,
        Mosquitto("broker") as broker,
        publishing(f"{server}/door", [scenes.two_squares()]),
    ):
        heard = broker.listen()
        camera = {"url": f"{server}/door", "motion": True, "classes": "red", "timeout": 600}
        watch = Watch(model, {"door": camera}, mqtt={"host": broker.host, "port": broker.port})

        def save(**fields):
            url, key = re.search(r"(http\S+)#key=(\w+)", watch.log()).groups()
            form, headers = {"camera": "door", **fields}, {"Authorization": f"Bearer {key}"}
            reply = httpx2.post(f"{url}regions/save", data=form, headers=headers, trust_env=False)
            return reply.json()["regions"]

        def entities():
            """Of each discovery message: the names, with None for each entity that it removes."""
            messages = map(json.loads, heard.payloads("homeassistant/device/+/door/config"))
            return [[one.get("name") for one in each["components"].values()] for each in messages]

        with watch.running():
            watch.camera("door")
            wait_until(lambda: 'Watching "door" for red.' in watch.log() and entities())
            (zone,) = save(kind="zone", name="top", points="0,0,1,0.5")
            wait_until(lambda: len(watch.events()) == 2 and "Top occupancy" in entities()[-1])
            save(id=zone["id"], name="upper")
            wait_until(lambda: len(watch.events()) == 4 and len(entities()) >= 4)
            assert [(e["type"], e["track_id"], e.get("zone")) for e in watch.events()] == [
                ("appear", 1, None),
                ("enter", 1, "top"),
                ("exit", 1, "top"),
                ("enter", 1, "upper"),
            ]
            assert [names.count(None) for names in entities()] == [0, 0, 3, 0]
            assert (tmp_path / "mediamtx.log").read_text().count("is reading from") == 1

            os.kill(pid := server_pid(), signal.SIGSTOP)
            try:
                problem = watch.camera("door", "It has stopped sending frames.")
            finally:
                os.kill(pid, signal.SIGCONT)
            assert time.time() - datetime.fromisoformat(problem["problem_since"]).timestamp() > 4
            assert watch.camera("door")["problem_since"] is None
