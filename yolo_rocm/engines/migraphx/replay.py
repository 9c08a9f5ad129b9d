"""Decides whether a captured HIP graph may stand in for MIGraphX's or PyTorch's own launches."""

import os
from collections.abc import Callable

import numpy as np

from yolo_rocm.errors import SettingError
from yolo_rocm.types import Array

_SWITCH = "YOLO_ROCM_HIP_GRAPH"
_KEEPS_PARTIAL_WORKGROUPS = (7, 1)
"""MIGraphX and MIOpen launch sizes that are no multiple of the workgroup, which a capture rounded
down. ROCm/clr#179 and #210 fixed that while 7.0 was being released, so 7.0 is not relied on."""
_CORRUPTS_REPLAYS = (7, 2)
"""Now and then, so a comparison can miss it (ROCm/clr#279)."""

Run = Callable[[], list[Array]]


def obstacle(release: tuple[int, int], pays: bool = True) -> str | None:
    """Why no graph is captured on this release of HIP, if none is."""
    if (switch := os.environ.get(_SWITCH) or "1") not in ("0", "1"):
        raise SettingError(f'{_SWITCH} is "{switch}".', "Give 0 or 1.")
    if switch == "0":
        return f"{_SWITCH} is 0"
    major, minor = release
    if release < _KEEPS_PARTIAL_WORKGROUPS:
        return f"HIP before 7.1 can drop work from a graph, and this is {major}.{minor}"
    if release == _CORRUPTS_REPLAYS:
        return f"HIP {major}.{minor} is reported to corrupt the results of graphs"
    if not (pays or is_chosen_by_user()):
        return "tuning found this model faster without one"
    return None


def is_chosen_by_user() -> bool:
    return bool(os.environ.get(_SWITCH))


def mismatch(buffer: Array, run: Run, replay: Run) -> str | None:
    """Why `replay` cannot be trusted to give what `run` gives for the input in `buffer`.

    Each replay follows a run on the other input, so work that it skips leaves wrong values.
    """

    def outputs(step: Run, seed: int) -> list[bytes]:
        # The second is darker, since a network's answers to equally strong noise are alike.
        noise = np.random.default_rng(seed).integers(0, 256 >> seed, buffer.shape, np.uint8)
        buffer[...] = noise if buffer.dtype == np.uint8 else noise / np.float32(255)
        return [output.tobytes() for output in step()]

    first, second = outputs(run, 0), outputs(run, 1)
    if first == second:
        return "the program gives one answer to both test inputs, so a replay cannot be checked"
    replayed = outputs(replay, 0)
    if outputs(run, 0) != first:
        return "the program's results vary from run to run, so a replay cannot be checked"
    if [replayed, outputs(replay, 1)] != [first, second]:
        return "its replay gave other results than the uncaptured run"
    return None
