"""Reads the HIP stand-in's counters."""

import ctypes

from yolo_rocm.backends.migraphx.locate import loaded_libraries


class StandIn:
    def __init__(self):
        library = ctypes.CDLL(str(loaded_libraries(r"libamdhip64")[0]))
        self._count = library.stand_in_count
        self._count.restype = ctypes.c_long

    def __getitem__(self, name):
        return self._count(name.encode())

    def during(self, action, *names):
        """How much each counter grows while `action` runs."""
        before = [self[name] for name in names]
        action()
        return {name: self[name] - count for name, count in zip(names, before, strict=True)}
