"""Holds quiet 1080p RTSP cameras under `watch` on one core, and then has someone visit one.

The network runs on another core, in place of a GPU, and its time is counted too. A second `watch`
looks at the visited camera without `motion`, to time the first event against.

With the core so full, the cameras can take 45 s to start, and are reported unavailable until then.
"""

import argparse
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path

import av

from benchmarks.processes import measure
from benchmarks.recordings import QUIET_SECONDS, RATE, VISIT_SECONDS, ffmpeg, record
from tests.support.cameras import rtsp_server
from tests.support.cli import wait_until
from tests.support.workers import workers_of

STREAMS = 6
"""The cameras share them, and they have their keyframes at different times."""
SETTLING_SECONDS, MEASURED_SECONDS = 45, 25
MOST_DELAY_SECONDS = 1


class Room(threading.Thread):
    """Publishes the empty room, and the visit when it is asked to."""

    def __init__(self, folder: Path, url: str) -> None:
        super().__init__(daemon=True)
        self._folder, self._url = folder, url
        self.next_part, self.is_over = "quiet", False
        self.start()

    def run(self) -> None:
        with av.open(self._url, "w", "rtsp", {"rtsp_transport": "tcp"}) as camera:
            with av.open(self._folder / "quiet.mp4") as clip:
                stream = camera.add_stream_from_template(clip.streams.video[0])
            began, numbers = time.monotonic(), itertools.count()
            while not self.is_over:
                part, self.next_part = self.next_part, "quiet"
                with av.open(self._folder / f"{part}.mp4") as clip:
                    for packet in filter(lambda packet: packet.size, clip.demux(video=0)):
                        packet.stream, packet.time_base = stream, Fraction(1, RATE)
                        packet.pts = packet.dts = number = next(numbers)
                        time.sleep(max(0, began + number / RATE - time.monotonic()))
                        camera.mux(packet)

    def close(self) -> None:
        self.is_over = True
        self.join()


class Watch:
    def __init__(self, folder: Path, model: Path, cameras: dict[str, object], core: int) -> None:
        self._folder = folder
        folder.mkdir()
        config = {"model": str(model.resolve()), "device": "cpu", "cameras": cameras, "page": False}
        (path := folder / "watch.yaml").write_text(json.dumps(config))
        command = ["taskset", "-c", str(core), sys.executable, "-m", "yolo_rocm", "watch", path]
        with (folder / "log").open("w") as log:
            self._process = subprocess.Popen(list(map(str, command)), stderr=log)

    def log(self) -> str:
        return (self._folder / "log").read_text()

    def working(self) -> int:
        return len(set(re.findall(r'Watching "(.*)"', self.log())))

    def move_detector(self, core: int) -> None:
        for pid in wait_until(lambda: workers_of(self._process.pid)):
            subprocess.run(
                ["taskset", "-apc", str(core), str(pid)], check=True, capture_output=True
            )

    def cpu_seconds(self) -> float:
        pids = self._process.pid, *workers_of(self._process.pid)
        stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
        return sum(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK")

    def appearances(self) -> int:
        logs = (self._folder / "watch-data/events").glob("*.jsonl")
        return sum(log.read_text().count('"appear"') for log in logs)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


def delay_of_a_visit(room: Room, watches: tuple[Watch, Watch]) -> float:
    """How much later the first of them logs it."""
    before, logged_at = [watch.appearances() for watch in watches], [0.0, 0.0]
    room.next_part, end = "visit", time.monotonic() + VISIT_SECONDS + 4 * QUIET_SECONDS
    while time.monotonic() < end:
        for number, watch in enumerate(watches):
            if not logged_at[number] and watch.appearances() > before[number]:
                logged_at[number] = time.monotonic()
        time.sleep(0.02)
    return logged_at[0] - logged_at[1] if all(logged_at) else sys.exit("A visit was missed.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cameras", type=int, default=60)
    parser.add_argument("--visits", type=int, default=3)
    arguments, cores = parser.parse_args(), sorted(os.sched_getaffinity(0))
    program = shutil.which("mediamtx") or sys.exit("No RTSP server: run `make mediamtx`.")
    model = arguments.data / "models/yolov8n-dynamic.onnx"
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        minute = record(arguments.data, folder / "minute.mp4", ["quiet"] * (60 // QUIET_SECONDS))
        decoding = measure(ffmpeg("-threads", 1, "-i", minute, "-f", "null", "-")).cpu_seconds / 60
        server, rooms = stack.enter_context(rtsp_server(program, folder)), []
        for number in range(STREAMS + 1):
            rooms.append(Room(folder, f"{server}/{number}"))
            stack.callback(rooms[-1].close)
            time.sleep(2 / STREAMS)
        door = {"url": f"{server}/{STREAMS}"}
        cameras: dict[str, object] = {
            f"camera{number}": {"url": f"{server}/{number % STREAMS}", "motion": True}
            for number in range(1, arguments.cameras)
        }
        cameras["door"] = door | {"motion": True}
        stack.callback((ours := Watch(folder / "quiet", model, cameras, cores[-1])).close)
        ours.move_detector(cores[0])
        time.sleep(SETTLING_SECONDS)
        if ours.working() < arguments.cameras:
            sys.exit(f"Failed: only {ours.working()} cameras are watched.\n{ours.log()[-2000:]}")
        outages, used = ours.log().count("unavailable"), ours.cpu_seconds()
        time.sleep(MEASURED_SECONDS)
        share = (ours.cpu_seconds() - used) / MEASURED_SECONDS
        stack.callback((plain := Watch(folder / "plain", model, {"door": door}, cores[0])).close)
        wait_until(plain.working)
        delays = [delay_of_a_visit(rooms[-1], (ours, plain)) for _ in range(arguments.visits)]
        outages_at_start, outages = outages, ours.log().count("unavailable") - outages
    each = share / arguments.cameras
    print(
        "| Quiet cameras | Share of a core | Cameras to a core | Times as many |\n|---|---|---|---|"
    )
    print(f"| ffmpeg, decoding one | {decoding:.1%} | {1 / decoding:.0f} | 1 |")
    print(
        f"| `watch`, {arguments.cameras} | {share:.0%} | {1 / each:.0f} | {decoding / each:.1f} |"
    )
    print(f"\nWith `motion`, `appear` came later by {', '.join(f'{s:.2f}' for s in delays)} s.")
    print(f"Cameras were unavailable {outages_at_start} times at the start, and {outages} later.")
    if outages or max(delays) > MOST_DELAY_SECONDS:
        sys.exit("Failed: a camera was unavailable, or an event was late.")


if __name__ == "__main__":
    main()
