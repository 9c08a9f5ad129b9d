"""Scans a recording with one visit: `detect --motion` beside ffmpeg's decoding and DVR-Scan.

It fails if the events differ from those of every frame, or if a target is missed.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.processes import measure
from benchmarks.recordings import QUIET_SECONDS, ffmpeg, record

RECORDINGS = {"Ten minutes": (70, 75, 2), "An hour": (420, 475, 5)}
"""Quiet parts before and after the visit, and how many times as fast as ffmpeg is the target."""
SLACK_SECONDS = 0.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--dvr-scan", type=Path, help="its program; without it, it has no rows")
    arguments, failures = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "events.jsonl")

        def detect(path: Path) -> list[object]:
            model = arguments.data / "models/yolov8n-dynamic.onnx"
            command: list[object] = [sys.executable, "-m", "yolo_rocm", "detect", path]
            return [*command, "--model", model, "--events", log, "--overwrite"]

        def events(quiet_parts: int) -> list[tuple[str, float]]:
            """Timed from the visit's part."""
            rows = map(json.loads, log.read_text().splitlines())
            return [(row["type"], row["time"] - quiet_parts * QUIET_SECONDS) for row in rows]

        short = record(arguments.data, Path(scratch, "short.mp4"), ["quiet", "visit", "quiet"])
        measure(detect(short))  # It also fills the cache.
        expected = events(1)
        print("| Recording | Program | Seconds | CPU seconds | Times as fast as ffmpeg |")
        print("|---|---|---|---|---|")
        for name, (before, after, target) in RECORDINGS.items():
            parts = ["quiet"] * before + ["visit"] + ["quiet"] * after
            path = record(arguments.data, Path(scratch, f"{before}.mp4"), parts)
            commands = {"ffmpeg": [*ffmpeg("-i", path, "-f", "null", "-")]}
            commands["`detect --motion`"] = [*map(str, detect(path)), "--motion"]
            if arguments.dvr_scan:
                commands["DVR-Scan"] = [arguments.dvr_scan, "-i", str(path), "--scan-only", "-q"]
            seconds: list[float] = []
            for program, command in commands.items():
                seconds.append((usage := measure(command)).seconds)
                figures = usage.seconds, usage.cpu_seconds
                print(f"| {name} | {program} | {figures[0]:.1f} | {figures[1]:.1f} | ", end="")
                print(f"{seconds[0] / usage.seconds:.2f} |", flush=True)
            failures += [f"{name} missed {target} times"] * (seconds[0] < target * seconds[1])
            if not are_same(found := events(before), expected):
                failures.append(f"{name} gave {found}, and not {expected}")
    if failures:
        sys.exit(f"Failed: {'; '.join(failures)}.")
    print(f"\nThe {len(expected)} events are those of every frame, to {SLACK_SECONDS} s.")


def are_same(found: list[tuple[str, float]], expected: list[tuple[str, float]]) -> bool:
    return len(found) == len(expected) > 0 and all(
        a[0] == b[0] and abs(a[1] - b[1]) <= SLACK_SECONDS
        for a, b in zip(found, expected, strict=True)
    )


if __name__ == "__main__":
    main()
