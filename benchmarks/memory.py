"""Shows that peak memory does not grow with the input. Usage: memory.py DATA_FOLDER"""

import sys
import tempfile
from pathlib import Path

from benchmarks.inputs import link_images, repeat_video
from benchmarks.processes import measure

IMAGE_COUNTS = (2_000, 20_000)
VIDEO_REPEATS = (1, 10)
ALLOWED_GROWTH = 1.1


def main(data: Path, scratch: Path) -> bool:
    # A small input keeps the run short, and leaves any growth a larger share of the total.
    detect = [sys.executable, "-m", "yolo_rocm", "detect", "--device", "cpu", "--imgsz", "96"]
    detect += ["--model", data / "models/yolov8n.onnx", "--results", scratch / "results.jsonl"]
    detect += ["--overwrite"]
    photos = sorted((data / "coco/images").iterdir())

    folders = [link_images(photos, count, scratch / str(count)) for count in IMAGE_COUNTS]
    clips = [scratch / f"{repeats}.mp4" for repeats in VIDEO_REPEATS]
    for repeats, clip in zip(VIDEO_REPEATS, clips, strict=True):
        repeat_video(data / "video/Traffic.mp4", repeats, clip)
    cases = {
        "2,000 and 20,000 images": [[folder] for folder in folders],
        "A video, and one ten times as long, tracked and drawn": [
            [clip, "--track", "--output", scratch / "drawn.mp4"] for clip in clips
        ],
    }
    print("| Input | Peak, short | Peak, long | Ratio |\n|---|---|---|---|")
    is_flat = True
    for name, inputs in cases.items():
        measure([*detect, *inputs[0]])  # Fills the cache.
        short, long = (measure([*detect, *arguments]).peak_megabytes for arguments in inputs)
        print(f"| {name} | {short:.0f} MB | {long:.0f} MB | {long / short:.2f} |", flush=True)
        is_flat &= long / short <= ALLOWED_GROWTH
    return is_flat


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not main(Path(sys.argv[1]).resolve(), Path(folder)))
