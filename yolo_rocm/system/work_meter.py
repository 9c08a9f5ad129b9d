"""Measures a child's CPU time, without that of threads which only spin."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from yolo_rocm.system.host import session_cpu_seconds

_LEAST_FAULTS_PER_SECOND = 1
"""A compiler takes thousands. A loop that polls takes none, or a few from NUMA balancing."""


class _Use(NamedTuple):
    seconds: float
    page_faults: int


class WorkMeter:
    """A thread that uses the CPU but touches no new memory is taken to spin.

    The child's main thread, and the processes that it starts, always count as working.
    """

    def __init__(self) -> None:
        self._seconds = 0.0
        self._threads: dict[int, _Use] = {}

    def read(self, pid: int) -> float:
        """The CPU seconds of work since the last reading."""
        seconds, threads = session_cpu_seconds(pid), _threads_of(pid)
        worked = seconds - self._seconds
        if any(use.page_faults for use in threads.values()):  # A sandbox may report none at all.
            for thread in threads.keys() & self._threads.keys() - {pid}:
                now, before = threads[thread], self._threads[thread]
                used = now.seconds - before.seconds
                if now.page_faults - before.page_faults < _LEAST_FAULTS_PER_SECOND * used:
                    worked -= used
        self._seconds, self._threads = seconds, threads
        return worked


def _threads_of(pid: int) -> dict[int, _Use]:
    threads = {}
    for path in Path(f"/proc/{pid}/task").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            fields = (path / "stat").read_bytes().rpartition(b")")[2].split()
            minor, _, major, _, user, system = map(int, fields[7:13])
            seconds = (user + system) / os.sysconf("SC_CLK_TCK")
            threads[int(path.name)] = _Use(seconds, minor + major)
    return threads
