"""Scans a recording with one visit: `detect --motion` beside ffmpeg's decoding and DVR-Scan.

It fails if the events differ from those of every frame.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.processes import Usage, measure
from benchmarks.recordings import QUIET_SECONDS, VISIT_SECONDS, ffmpeg, record

RECORDINGS = {"Ten minutes": (70, 75), "An hour": (420, 475)}
"""Quiet parts before and after the visit."""
SLACK_SECONDS = 0.5
PEER_SECONDS = 60
"""DVR-Scan does the same work on every frame, and would take most of an hour for the hour."""
OURS = "`detect --motion`"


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
        expected, peer = events(1), None
        print("| Recording | Program | Seconds | CPU seconds | Times as fast as ffmpeg |")
        print("|---|---|---|---|---|")
        for name, (before, after) in RECORDINGS.items():
            parts = ["quiet"] * before + ["visit"] + ["quiet"] * after
            path = record(arguments.data, Path(scratch, f"{before}.mp4"), parts)
            rows = {"ffmpeg": measure(ffmpeg("-i", path, "-f", "null", "-"))}
            rows[OURS] = measure([*detect(path), "--motion"])
            if arguments.dvr_scan:
                scan = [arguments.dvr_scan, "-i", path, "--scan-only", "--quiet"]
                peer = peer or measure([*scan, "--end-time", f"{PEER_SECONDS}s"])
                scale = ((before + after) * QUIET_SECONDS + VISIT_SECONDS) / PEER_SECONDS
                rows["DVR-Scan, scaled up"] = Usage(
                    scale * peer.seconds, 0, scale * peer.cpu_seconds
                )
            speeds = {one: rows["ffmpeg"].seconds / usage.seconds for one, usage in rows.items()}
            for one, usage in rows.items():
                figures = f"{usage.seconds:.1f} | {usage.cpu_seconds:.1f} | {speeds[one]:.2f}"
                print(f"| {name} | {one} | {figures} |", flush=True)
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
