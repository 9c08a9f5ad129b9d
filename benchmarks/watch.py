"""Holds 16 RTSP cameras under `watch`, through camera drops, dead outputs and a kill -9.

It fails unless memory is flat, every camera recovers, and each logged event reaches MQTT and the
webhook in order.
"""

import argparse
import itertools
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from datetime import datetime
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import av

from tests.support.cameras import rtsp_server
from tests.support.mosquitto import Mosquitto
from tests.support.workers import workers_of
from yolo_rocm.watch.event_log import export

Record = dict[str, Any]

FPS = 5
DROP_EVERY_SECONDS = 20
OUTAGE_SECONDS = 8
RECOVERY_SECONDS = 35
MOST_GROWTH = 0.03


def encode_clip(source: Path, path: Path) -> None:
    """Every third frame of the traffic, small, with a keyframe each second."""
    with av.open(source) as video, av.open(path, "w") as clip:
        stream = clip.add_stream("libx264", FPS, {"tune": "zerolatency", "g": str(FPS)})
        stream.width, stream.height = 320, 180
        for number, frame in enumerate(itertools.islice(video.decode(video=0), 0, None, 3)):
            small = frame.reformat(320, 180, "yuv420p")
            small.pts, small.time_base, small.pict_type = number, Fraction(1, FPS), 0
            clip.mux(stream.encode(small))
        clip.mux(stream.encode(None))


class Publisher(threading.Thread):
    """Sends the clip's packets round and round, while `is_on`."""

    def __init__(self, clip: Path, url: str, first_second: int) -> None:
        super().__init__(daemon=True)
        self._clip, self._url, self._first = clip, url, first_second * FPS
        self.is_on, self.is_over = True, False
        self.start()

    def run(self) -> None:
        while not self.is_over:
            if self.is_on:
                self._publish()
            time.sleep(0.1)

    def _publish(self) -> None:
        options = {"rtsp_transport": "tcp"}
        with av.open(self._clip) as clip, av.open(self._url, "w", "rtsp", options) as camera:
            stream = camera.add_stream_from_template(clip.streams.video[0])
            packets = [(bytes(p), p.is_keyframe) for p in clip.demux(video=0) if p.size]
            began, endless = time.monotonic(), itertools.cycle(packets)
            for number, (data, is_key) in enumerate(itertools.islice(endless, self._first, None)):
                time.sleep(max(0, began + number / FPS - time.monotonic()))
                if not self.is_on:
                    return
                packet = av.Packet(data)
                packet.stream, packet.time_base, packet.is_keyframe = (
                    stream,
                    Fraction(1, FPS),
                    is_key,
                )
                packet.pts = packet.dts = number
                camera.mux(packet)

    def close(self) -> None:
        self.is_on, self.is_over = False, True
        self.join()


class Webhook(HTTPServer):
    def __init__(self) -> None:
        self.arrivals: list[tuple[Record, float]] = []
        self.is_on = True
        super().__init__(("127.0.0.1", 0), _Handler)
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    server: Webhook

    def do_POST(self) -> None:
        record = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if is_on := self.server.is_on:
            self.server.arrivals.append((record, time.time()))
        self.send_response(204 if is_on else 503)
        self.end_headers()

    def log_message(self, *arguments: Any) -> None:
        pass


def megabytes(pid: int) -> float:
    """Resident, with its workers."""
    pages = [Path(f"/proc/{one}/statm").read_text().split()[1] for one in (pid, *workers_of(pid))]
    return sum(map(int, pages)) * 4096 / 1e6


def seconds_of(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def spread(seconds: list[float]) -> str:
    cuts = statistics.quantiles(seconds, n=100)
    return f"{len(seconds)} | {1000 * cuts[49]:.0f} | {1000 * cuts[94]:.0f}"


class Soak:
    def __init__(self, arguments: argparse.Namespace, stack: ExitStack) -> None:
        self.folder = folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        encode_clip(arguments.data / "video/Traffic.mp4", folder / "clip.mp4")
        program = shutil.which("mediamtx") or sys.exit("No RTSP server: run `make mediamtx`.")
        server = stack.enter_context(rtsp_server(program, folder))
        self.broker = stack.enter_context(Mosquitto(folder / "broker"))
        self.listener, self.webhook = self.broker.listen("yolo-rocm/+/events"), Webhook()
        self.names = [f"camera{number}" for number in range(arguments.cameras)]
        self.publishers = [
            Publisher(folder / "clip.mp4", f"{server}/{name}", number)
            for number, name in enumerate(self.names)
        ]
        for publisher in self.publishers:
            stack.callback(publisher.close)
        camera = {"fps": FPS, "classes": ["car", "truck"], "lines": {"gate": [0, 0.6, 1, 0.6]}}
        camera["zones"] = {"near": [0, 0.5, 1, 1]}
        config = {
            "model": str((arguments.data / "models/yolov8n.onnx").resolve()),
            "device": arguments.device,
            "imgsz": arguments.imgsz,
            "cameras": {name: {"url": f"{server}/{name}", **camera} for name in self.names},
            "mqtt": {"host": self.broker.host, "port": self.broker.port},
            "webhooks": [f"http://127.0.0.1:{self.webhook.server_port}/"],
            "storage": {"folder": "data", "snapshot_megabytes": 20},
            "page": {"port": 0},
        }
        (folder / "watch.yaml").write_text(json.dumps(config))
        self.start()
        stack.callback(lambda: (self.service.kill(), self.service.wait()))
        self.memory: list[float] = []
        self.outages: list[float] = []

    def start(self) -> None:
        command = [sys.executable, "-m", "yolo_rocm", "watch", self.folder / "watch.yaml"]
        with (self.folder / "log").open("a") as log:
            self.service = subprocess.Popen(command, stderr=log)

    def run(self, seconds: int) -> None:
        """Memory is sampled in the second half, which one process serves."""
        began, outputs_die, kill = time.monotonic(), seconds // 6, seconds // 3
        for second in range(seconds):
            time.sleep(max(0, began + second - time.monotonic()))
            if self.service.poll() is not None:
                sys.exit(f"The service stopped:\n{(self.folder / 'log').read_text()[-2000:]}")
            turn, phase = divmod(second, DROP_EVERY_SECONDS)
            if second < seconds - RECOVERY_SECONDS or phase >= OUTAGE_SECONDS:
                self.publishers[turn % len(self.names)].is_on = phase >= OUTAGE_SECONDS
            if second == outputs_die:
                self.outages.append(time.time())
                self.broker.stop()
                self.webhook.is_on = False
            elif second == outputs_die + OUTAGE_SECONDS:
                self.broker.start()
                self.webhook.is_on = True
            elif second == kill:
                self.outages.append(time.time())
                self.service.kill()
                self.service.wait()
                self.start()
            elif second >= seconds // 2:
                self.memory.append(megabytes(self.service.pid))
        self.ended = time.time()
        self.service.terminate()
        self.service.wait()
        time.sleep(1)

    def report(self) -> list[str]:
        """Returns what failed."""
        logged = [json.loads(line) for line in export(self.folder / "data")]
        failures = ["SIGTERM did not stop it cleanly"] * bool(self.service.returncode)
        recent = {r["source"] for r in logged if seconds_of(r["known_at"]) > self.ended - 20}
        failures += [f"{name} was silent at the end" for name in self.names if name not in recent]
        failures += unbalanced(logged)
        closed = sum("interrupted" in record for record in logged)
        print(f"{len(logged):,} events were logged, {closed} of them closed after an outage.")

        third = len(self.memory) // 3
        before, after = map(statistics.median, (self.memory[:third], self.memory[-third:]))
        print(f"Memory went from {before:.0f} to {after:.0f} MB in the second half.")
        failures += ["memory grew"] * (after > before * (1 + MOST_GROWTH))

        offset = time.time() - time.monotonic()
        mqtt = [(json.loads(m.payload), m.timestamp + offset) for m in self.listener.messages]
        rows = []
        for name, arrivals in (("MQTT", mqtt), ("the webhook", self.webhook.arrivals)):
            first: dict[str, float] = {}
            for record, moment in arrivals:
                first.setdefault(record["id"], moment)
            print(f"{len(first):,} reached {name}, {len(arrivals) - len(first)} of them twice.")
            if list(first) != [record["id"] for record in logged]:
                failures.append(f"{name} did not get every event in order")
            known = [
                (first[r["id"]], seconds_of(r["known_at"])) for r in logged if r["id"] in first
            ]
            delays = [moment - frame for moment, frame in known if self._is_calm(frame)]
            rows.append(f"| From the deciding frame's arrival to {name} | {spread(delays)} |")
        for kind in ("appear", "enter", "cross", "exit", "leave"):
            events = [r for r in logged if r["type"] == kind and "interrupted" not in r]
            waits = [seconds_of(r["known_at"]) - seconds_of(r["wall_time"]) for r in events]
            rows.append(f"| The rules' wait for that frame: {kind} | {spread(waits)} |")
        print("\n| Milliseconds | Events | Median | 95% |\n|---|---|---|---|", *rows, sep="\n")
        return failures

    def _is_calm(self, moment: float) -> bool:
        return not any(-1 < moment - start < RECOVERY_SECONDS for start in self.outages)


def unbalanced(logged: list[Record]) -> list[str]:
    """Nothing may be opened twice, or closed when it is not open."""
    opened = set()
    for record in logged:
        key, kind = (record["source"], record["track_id"], record.get("zone")), record["type"]
        if (key in opened) == (kind in ("appear", "enter")):
            return [f"the {kind} {record['id']} is out of place"]
        if kind != "cross":
            opened ^= {key}
    return []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--cameras", type=int, default=16)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--imgsz", type=int, default=192)
    arguments = parser.parse_args()
    if arguments.minutes < 2:
        parser.error("the outages need 2 minutes or more")
    with ExitStack() as stack:
        soak = Soak(arguments, stack)
        soak.run(round(60 * arguments.minutes))
        failures = soak.report()
        if failures:
            print((soak.folder / "log").read_text()[-3000:], file=sys.stderr)
            sys.exit(f"Failed: {'; '.join(failures)}.")


if __name__ == "__main__":
    main()
