"""How long resuming takes to catch up, and what the host spends on each image."""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import cv2
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.inputs import TWELVE_MEGAPIXELS
from benchmarks.processes import measure
from yolo_rocm import Detector
from yolo_rocm.checks.benchmark import benchmark
from yolo_rocm.outputs.records import json_record

FOLDERS, FILES_PER_FOLDER = 1000, 1000


def catch_up(model: Path, photo: Path, scratch: Path) -> None:
    """The rows are copies of a real one. The inputs are empty, so doing one again would fail."""
    first = scratch / "first"
    first.mkdir()
    names = [f"{number:04d}.jpg" for number in range(FILES_PER_FOLDER)]
    for name in names:
        (first / name).touch()
    folders = [scratch / "in" / f"{number:04d}" for number in range(FOLDERS)]
    folders[0].parent.mkdir()
    for folder in folders:
        folder.symlink_to(first)

    print("| Format | Finished rows | Catching up | Peak memory |\n|---|---|---|---|")
    for results in (scratch / "found.jsonl", scratch / "found.parquet"):
        command = [sys.executable, "-m", "yolo_rocm", "detect", "--model", model, "--device", "cpu"]
        command += ["--results", results, "--resume"]
        measure([*command, photo])
        multiply(results, [[f"{folder}/{name}" for name in names] for folder in folders])
        usage = measure([*command, scratch / "in"])
        rows = FOLDERS * FILES_PER_FOLDER
        seconds, megabytes = usage.seconds, usage.peak_megabytes
        print(f"| {results.suffix} | {rows:,} | {seconds:.1f} s | {megabytes:.0f} MB |")


def multiply(results: Path, groups: list[list[str]]) -> None:
    if results.suffix == ".jsonl":
        rest = results.read_text().partition(', "frame"')[2]
        with results.open("w") as file:
            for sources in groups:
                file.writelines(f'{{"source": "{source}", "frame"{rest}' for source in sources)
        return
    table = pq.read_table(results).take([0] * FILES_PER_FOLDER)
    with pq.ParquetWriter(results, table.schema) as writer:
        for sources in groups:
            writer.write_table(table.set_column(0, "source", pa.array(sources)))


def host_costs(model: Path, photos: list[Path]) -> None:
    small = [photo.read_bytes() for photo in photos]
    enlarged = (cv2.resize(cv2.imread(str(photo)), TWELVE_MEGAPIXELS) for photo in photos[:4])
    large = [cv2.imencode(".jpg", image)[1].tobytes() for image in enlarged]
    cv2.setNumThreads(1)
    print("\n| JPEG | Size | Decode | Resize and NMS | jsonl row | Row size |")
    print("|---|---|---|---|---|---|")
    with Detector(model, device="cpu") as detector:
        for name, files in (("COCO, about 640x480", small), ("12 megapixels", large)):
            stages = [benchmark(detector, file, runs=3).stages for file in files]
            decode, around = (
                statistics.mean(sum(one[key].median_ms for key in keys) for one in stages)
                for keys in (["decode"], ["preprocess", "postprocess"])
            )
            results = list(detector.stream(files))
            start = time.perf_counter()
            lines = [json.dumps(json_record(result)) for result in results * 100]
            row_ms = 1000 * (time.perf_counter() - start) / len(lines)
            print(
                f"| {name} | {statistics.mean(map(len, files)) / 1000:.0f} kB | {decode:.1f} ms "
                f"| {around:.1f} ms | {row_ms:.3f} ms | {statistics.mean(map(len, lines)):.0f} B |"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data.resolve()
    model = data / "models/yolov8n.onnx"
    with tempfile.TemporaryDirectory() as scratch:
        catch_up(model, data / "photos/bus.jpg", Path(scratch))
    host_costs(model, sorted(data.glob("coco/images/*"))[:24])


if __name__ == "__main__":
    main()
