"""Contenders live in processes of their own, and take turns so that they share the same noise."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

Task = Callable[[str], float]
"""Takes an input's path, and returns seconds per frame."""

NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}


def serve(make_tasks: Callable[..., dict[str, Task]]) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    tasks = make_tasks(**json.loads(sys.argv[1]))
    for line in sys.stdin:
        name, path = json.loads(line)
        print(tasks[name](path), file=replies)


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

    def run(self, task: str, path: Path) -> float:
        assert self._process.stdin
        assert self._process.stdout
        print(json.dumps([task, str(path)]), file=self._process.stdin)
        return float(self._process.stdout.readline() or sys.exit(f"{self._process.args} failed"))

    def close(self) -> None:
        self._process.communicate()
