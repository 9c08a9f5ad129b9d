"""How many cores this process may really use."""

import math
import os
from contextlib import suppress
from pathlib import Path

MAX_CPU_SESSIONS = 16


def available_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The affinity mask, capped by a container's CPU limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, math.ceil(min(cores or 1, _quota(cgroup))))


def _quota(cgroup: Path) -> float:
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # No limit is written as "max" or -1.
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
            if quota > 0:
                return quota / period
    return math.inf
