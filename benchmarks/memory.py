"""Shows that peak memory does not grow with the input. Usage: memory.py DATA_FOLDER"""

import itertools
import multiprocessing
import sys
import tempfile
from pathlib import Path

from benchmarks.processes import measure

IMAGE_COUNTS = (2_000, 20_000)
VIDEO_REPEATS = (1, 10)
ALLOWED_GROWTH = 1.1


def link_images(photos: list[Path], count: int, folder: Path) -> Path:
    folder.mkdir()
    for number, photo in zip(range(count), itertools.cycle(photos)):
        (folder / f"{number:06d}.jpg").symlink_to(photo)
    return folder


def repeat_video(source: Path, repeats: int, target: Path) -> None:
    import av

    with av.open(target, "w") as output:
        track = None
        for repeat in range(repeats):
            with av.open(source) as clip:
                stream = clip.streams.video[0]
                track = track or output.add_stream_from_template(stream)
                shift = repeat * stream.duration
                for packet in clip.demux(stream):
                    if packet.size:
                        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                        packet.stream = track
                        output.mux(packet)


def main(data: Path, scratch: Path) -> bool:
    # A small input keeps the run short, and leaves any growth a larger share of the total.
    detect = [sys.executable, "-m", "yolo_rocm", "detect", "--device", "cpu", "--imgsz", "96"]
    detect += ["--model", data / "models/yolov8n.onnx", "--results", scratch / "results.jsonl"]
    photos = sorted((data / "coco/images").iterdir())
    measure([*detect, photos[0]])  # Fills the cache.

    folders = [link_images(photos, count, scratch / str(count)) for count in IMAGE_COUNTS]
    clips = [scratch / f"{repeats}.mp4" for repeats in VIDEO_REPEATS]
    with multiprocessing.Pool(1) as helper:  # So that this process never loads PyAV.
        source = data / "video/Traffic.mp4"
        helper.starmap(repeat_video, zip([source] * 2, VIDEO_REPEATS, clips, strict=True))
    cases = {
        "2,000 and 20,000 images": [[folder] for folder in folders],
        "A video, and one ten times as long, tracked and drawn": [
            [clip, "--track", "--output", scratch / "drawn.mp4"] for clip in clips
        ],
    }
    print("| Input | Peak, short | Peak, long | Ratio |\n|---|---|---|---|")
    is_flat = True
    for name, inputs in cases.items():
        short, long = (measure([*detect, *arguments]).peak_megabytes for arguments in inputs)
        print(f"| {name} | {short:.0f} MB | {long:.0f} MB | {long / short:.2f} |", flush=True)
        is_flat &= long / short <= ALLOWED_GROWTH
    return is_flat


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not main(Path(sys.argv[1]).resolve(), Path(folder)))
