"""Keeps MIGraphX's problem and kernel caches from one compile to the next.

The problem cache holds the fastest kernel for each operator and shape. MIGraphX rewrites that file
in place with no lock, so each compile gets a copy, which is merged back if it ends well. The kernel
cache is shared as it is, since MIGraphX adds to it by renaming, and rebuilds a damaged entry.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from yolo_rocm.system import cache
from yolo_rocm.system.child import scratch_folder
from yolo_rocm.system.files import write_file

_PROBLEMS = "problems.json"


class CompileCache:
    def __init__(self, key: cache.Facts) -> None:
        """`key` holds all that can change the fastest kernel, which MIGraphX does not record."""
        self._folder = cache.folder_for({"compiles": key}).absolute()

    @contextmanager
    def lent(self) -> Iterator[tuple[Path, Path]]:
        """A problem cache and a kernel cache for one compile, which must raise if it fails."""
        stored = self._folder / _PROBLEMS
        cache.hold(self._folder)
        try:
            with scratch_folder() as scratch:
                copy = Path(scratch, _PROBLEMS)
                if known := _solved(stored):
                    write_file(copy, json.dumps(known).encode())
                yield copy, self._folder / "kernels"
                if found := _solved(copy):
                    with cache.locked(f"{self._folder.name}-problems"):
                        merged = json.dumps(_merged(_solved(stored) + found)).encode()
                        write_file(stored, merged, stored.with_suffix(".partial"))
        finally:
            cache.release(self._folder)

    def discard(self) -> None:
        cache.discard(self._folder)


def _solved(path: Path) -> list[Any]:
    """Nothing for a file that is missing, damaged or of an unknown form."""
    with suppress(OSError, ValueError, TypeError):
        return _merged(json.loads(path.read_bytes()))
    return []


def _merged(pairs: list[Any]) -> list[Any]:
    """Each is a problem and its solution, or in later releases a GPU and its own pairs.

    A null marks a search that never ended, and would fail every compile that met it.
    """
    merged: dict[str, Any] = {}
    for key, value in pairs:
        if not isinstance(key, dict):
            raise TypeError("not a problem cache")
        name = json.dumps(key, sort_keys=True)
        if "problem" not in key:
            merged[name] = [key, _merged(merged.get(name, [key, []])[1] + value)]
        elif value is not None:
            merged[name] = [key, value]
    return list(merged.values())
