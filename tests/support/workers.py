"""Finds worker processes."""

from contextlib import suppress
from pathlib import Path

from yolo_rocm.system import child

CPUS = ["cpu", "cpu"]
"""No --device stands for these."""


def workers_of(parent):
    """In the order in which they started."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_child = f"\nPPid:\t{parent}\n" in (folder / "status").read_text()
            if is_child and child.__name__.encode() in (folder / "cmdline").read_bytes():
                found.append(int(folder.name))
    return sorted(found)


def is_running(pid):
    with suppress(OSError):
        return "\nState:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    return False
