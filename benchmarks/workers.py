"""Contenders live in processes of their own, and take turns so that they share the same noise."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Task = Callable[..., object]
"""Takes any inputs' paths, and returns JSON. One that is timed returns seconds per frame."""

NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}


def median_seconds(action: Callable[[], object], seconds: float = 1, least_runs: int = 10) -> float:
    """Runs for a time, not a count, since an idle GPU needs a while to raise its clocks."""
    samples: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(samples) < least_runs:
        action()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def serve(make_tasks: Callable[..., dict[str, Task]]) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    tasks = make_tasks(**json.loads(sys.argv[1]))
    for line in sys.stdin:
        name, *paths = json.loads(line)
        print(json.dumps(tasks[name](*paths)), file=replies)


class Worker:
    def __init__(self, python: str, module: str, **settings: Any) -> None:
        self._process = subprocess.Popen(
            [python, "-m", f"benchmarks.{module}", json.dumps(settings, default=str)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            bufsize=1,
            cwd=Path(__file__).parent.parent,
        )

    def run(self, task: str, *paths: Path) -> float:
        return float(self.ask(task, *paths))

    def ask(self, task: str, *paths: Path) -> Any:
        assert self._process.stdin
        assert self._process.stdout
        print(json.dumps([task, *map(str, paths)]), file=self._process.stdin)
        return json.loads(
            self._process.stdout.readline() or sys.exit(f"{self._process.args!r} failed")
        )

    def close(self) -> None:
        self._process.communicate()
