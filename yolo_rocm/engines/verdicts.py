"""Remembers which checks passed and which checks or compiles failed, so that each runs once."""

import functools
import hashlib
import itertools
import os
import platform
import re
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from yolo_rocm.errors import DeviceError
from yolo_rocm.system import cache

_FAILURE_SECONDS = 24 * 3600
_RETRY_VARIABLES = ("YOLO_ROCM_GPU_TIMEOUT", "MIGRAPHX_GPU_COMPILE_PARALLEL")
"""Changing one of these may fix a failure, so it is then tried again at once."""
_CPU_FIELDS = ("model name", "flags", "CPU implementer", "CPU part", "Features")  # x86, then Arm.


class RememberedError(DeviceError):
    """A recent failure that was not tried again."""

    first: str
    """Its message at the time."""


def check_once(key: cache.Facts, check: Callable[[], None], device: str, retries: bool) -> None:
    """Calls `check`, unless it has passed before under `key`."""

    def build(_: Path) -> cache.Facts:
        check()
        return {}

    with entry_or_failure(key, build, device, retries):
        pass


def entry_or_failure(
    key: cache.Facts, build: Callable[[Path], cache.Facts], device: str, retries: bool
) -> AbstractContextManager[cache.Entry]:
    """Also caches a failure to build, and unless `retries`, raises that instead of building.

    A failure expires after a day, because its cause, such as a lack of memory, may have passed.
    """
    failure_key = {"failure of": key, "with": list(map(os.environ.get, _RETRY_VARIABLES))}

    def build_or_recall(folder: Path) -> cache.Facts:
        failure = None if retries else cache.recall(failure_key)
        if failure and 0 <= time.time() - failure["time"] < _FAILURE_SECONDS:
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(failure["time"]))
            remembered = RememberedError(
                f"{failure['message']} That was on {when}, and `auto` waits a day to try again.",
                f"{failure['hint']} --device {device.partition(':')[0]} tries again now.",
            )
            remembered.first = failure["message"]
            raise remembered
        cache.forget(failure_key)
        try:
            return build(folder)
        except DeviceError as error:
            facts = {"message": error.message, "hint": error.hint, "time": time.time()}
            with cache.entry(failure_key, lambda _: facts):
                raise

    return cache.entry(key, build_or_recall)


def variables(pattern: str) -> dict[str, str]:
    """The environment variables whose names start with a match."""
    return {name: value for name, value in os.environ.items() if re.match(pattern, name)}


@functools.cache
def cpu_model() -> str:
    """With its instruction sets, by which the libraries choose their kernels."""
    with suppress(OSError), Path("/proc/cpuinfo").open() as file:
        first_core = itertools.takewhile(str.strip, file)
        return "".join(line for line in first_core if line.startswith(_CPU_FIELDS))
    return f"{platform.machine()} {platform.processor()}"


@functools.cache
def source_digest(*subpackages: str) -> str:
    """Of our own code, for a cache key."""
    package = Path(__file__).parent.parent
    paths = sorted(path for name in subpackages for path in (package / name).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
