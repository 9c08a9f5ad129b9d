"""What --motion saves on a clip that is still for 90% of its length, with the same events."""

import json
import sys
import tempfile
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks.processes import measure

SECONDS, RATE, SIZE = 60, 25, (1280, 720)
STOPS = ((0, -200), (20, -200), (23, 800), (40, 800), (43, 1500))
"""Seconds and x: someone walks in, stands for 17 s, and walks out."""
LEAST_SAVING = 4
SLACK_SECONDS = 0.2


def write_clip(data: Path, path: Path) -> None:
    """A man from one photo in front of a room from a video, with a camera's noise."""
    room = cv2.VideoCapture(str(data / "video/one-by-one-person-detection.mp4")).read()[1]
    room, man = cv2.resize(room, SIZE), cv2.imread(str(data / "photos/bus.jpg"))[400:860, 220:346]
    noise = np.random.default_rng(0).integers(0, 5, (7, *room.shape), np.uint8)
    with av.open(path, "w") as output:
        stream = output.add_stream("libx264", RATE, {"preset": "veryfast", "g": "50"})
        stream.width, stream.height = SIZE
        for number in range(SECONDS * RATE):
            left = round(np.interp(number / RATE, *zip(*STOPS, strict=True))) + 200
            wide = cv2.copyMakeBorder(room, 0, 0, 200, 400, cv2.BORDER_CONSTANT)
            wide[200:660, left : left + man.shape[1]] = man
            image = cv2.add(wide[:, 200:-400], noise[number % len(noise)])
            output.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="bgr24")))
        output.mux(stream.encode(None))


def main(data: Path) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        clip, log = Path(scratch, "clip.mp4"), Path(scratch, "events.jsonl")
        write_clip(data, clip)
        command = [sys.executable, "-m", "yolo_rocm", "detect", clip, "--device", "cpu", "--quiet"]
        command += ["--model", data / "models/yolov8n.onnx", "--classes", "person", "--events", log]
        command += ["--line", "gate=0.4,0,0.4,1", "--zone", "porch=0.6,0.5,0.8,1"]
        measure([*command, "--every", "1000"])  # Fills the cache.
        seconds, events = [], []
        print("| Run | CPU seconds | Events |\n|---|---|---|")
        for flags in ([], ["--motion"]):
            seconds.append(measure([*command, *flags]).cpu_seconds)
            events.append([json.loads(line) for line in log.read_text().splitlines()])
            found = ", ".join(f"{event['type']} {event['time']:.2f}" for event in events[-1])
            print(f"| {''.join(flags) or 'Every frame'} | {seconds[-1]:.1f} | {found} |")
    print(f"\n--motion uses {seconds[0] / seconds[1]:.1f} times less CPU.")
    are_same = len(events[0]) == len(events[1]) > 0 and all(
        a["type"] == b["type"] and abs(a["time"] - b["time"]) <= SLACK_SECONDS
        for a, b in zip(*events, strict=True)
    )
    return are_same and seconds[0] >= LEAST_SAVING * seconds[1]


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1])))
