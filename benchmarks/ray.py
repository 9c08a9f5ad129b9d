"""Compares --ray with the local pipeline on the same cores, and watches the driver's memory."""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pyarrow.dataset
from PIL import Image

from benchmarks.inputs import link_images
from benchmarks.processes import Usage
from yolo_rocm.system.host import available_cores

LEAST_SHARE = 0.8
ALLOWED_GROWTH = 1.1
IMAGES_PER_CORE = (64, 448)
MEMORY_INPUTS = (10_000, 100_000)


def detect(model: Path, folder: Path, on_ray: bool, *options: str) -> Usage:
    """The peak is the driver's own. `wait4` would give that of Ray's largest process."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as output:
        results = Path(scratch, "results.parquet")
        command = [sys.executable, "-m", "yolo_rocm", "detect", folder, "--model", model, *options]
        command += ["--device", "cpu", "--results", results, *["--ray", "local"] * on_ray]
        start, peak_kilobytes = time.perf_counter(), 0
        with subprocess.Popen(command, stdout=output, stderr=output) as process:
            while process.poll() is None:
                with suppress(OSError, TypeError):  # It has just ended.
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peak_kilobytes = int(re.search(r"VmHWM:\s*(\d+)", status)[1])
                time.sleep(0.05)
        seconds = time.perf_counter() - start
        if process.returncode:
            output.seek(0)
            raise SystemExit(f"{command} failed:\n{output.read().decode()[-2000:]}")
        if pyarrow.dataset.dataset(results).count_rows() != len(list(folder.iterdir())):
            raise SystemExit(f"{command} did not give one row for each input.")
    return Usage(seconds, peak_kilobytes * 1024 / 1e6)


def compare_rates(model: Path, photos: list[Path], scratch: Path, scale: float) -> bool:
    """The difference between a short run and a long one leaves out the start-up."""
    few, many = (max(1, round(count * available_cores() * scale)) for count in IMAGES_PER_CORE)
    folders = [link_images(photos, count, scratch / f"rate-{count}") for count in (few, many)]
    detect(model, folders[0], False)  # Fills the cache.
    print(f"| {available_cores()} cores | Steady rate | Start-up |\n|---|---|---|")
    rates = []
    for name, on_ray in (("Local pipeline", False), ("Ray", True)):
        short, long = (detect(model, folder, on_ray).seconds for folder in folders)
        rates.append(rate := (many - few) / (long - short))
        print(f"| {name} | {rate:.1f} images/s | {short - few / rate:.1f} s |", flush=True)
    print(f"\nRay reaches {rates[1] / rates[0]:.0%} of the local rate.\n")
    return rates[1] / rates[0] >= LEAST_SHARE


def compare_memory(model: Path, photo: Path, scratch: Path, scale: float) -> bool:
    # The driver never sees pixels, so a thumbnail only makes the run short.
    thumbnail = scratch / "thumbnail.jpg"
    Image.open(photo).convert("RGB").resize((32, 32)).save(thumbnail)
    print("| Inputs | Driver's peak | Time |\n|---|---|---|")
    peaks = []
    for count in (round(count * scale) for count in MEMORY_INPUTS):
        folder = link_images([thumbnail], count, scratch / f"memory-{count}")
        usage = detect(model, folder, True, "--imgsz", "32")
        peaks.append(usage.peak_megabytes)
        print(f"| {count:,} | {peaks[-1]:.0f} MB | {usage.seconds:.0f} s |", flush=True)
    print(f"\nThe ratio is {peaks[1] / peaks[0]:.2f}.")
    return peaks[1] / peaks[0] <= ALLOWED_GROWTH


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--scale", type=float, default=1.0, help="Multiplies every input count.")
    parser.add_argument("--only", choices=("rate", "memory"))
    arguments = parser.parse_args()
    data, scale = arguments.data.resolve(), arguments.scale
    model, photos = data / "models/yolov8n.onnx", sorted((data / "coco/images").iterdir())
    with tempfile.TemporaryDirectory() as folder:
        is_fast = arguments.only == "memory" or compare_rates(model, photos, Path(folder), scale)
        is_flat = arguments.only == "rate" or compare_memory(model, photos[0], Path(folder), scale)
    return is_fast and is_flat


if __name__ == "__main__":
    sys.exit(not main())
