"""The environment variables that steer a compile, and which of them this MIGraphX reads."""

import functools
import json
import mmap
import os
from pathlib import Path

from yolo_rocm.engines.migraphx.locate import loaded_libraries
from yolo_rocm.settings.tuning import (
    CHANNELS_FIRST,
    CHANNELS_LAST,
    MLIR_EVERYWHERE,
    MLIR_OFF,
    Tuning,
)

SKIP_SEARCH = "MIGRAPHX_SKIP_BENCHMARKING"
_OPTIONS = "MIGRAPHX_GPU_OPTIONS"
"""A JSON object, which later releases take in place of the next two."""
_NHWC = "MIGRAPHX_ENABLE_NHWC"
_PROBLEM_CACHE = "MIGRAPHX_PROBLEM_CACHE"
_KERNEL_CACHE = "MIGRAPHX_BINARY_CACHE"
_NO_MLIR = "MIGRAPHX_DISABLE_MLIR"
_MLIR_OPS = "MIGRAPHX_MLIR_USE_SPECIFIC_OPS"
_ALL_MLIR_OPS = "attention,convolution,dot,fused"
_USE_MLIR_FOR_ALL = ("gfx11", "gfx12")
"""By default, so asking for it would only repeat a compile."""


@functools.cache
def gpu_target_reads(variable: str) -> bool:
    """Searches the library for the name, because MIGraphX silently ignores unknown variables."""
    for library in loaded_libraries(r"libmigraphx_gpu\.so"):
        with (
            library.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image,
        ):
            if image.find(variable.encode()) >= 0:
                return True
    return False


def layouts() -> tuple[str, ...]:
    """Those that can be asked for. A release with the backend option chooses one by default."""
    if _is_ours_to_set(_NHWC):
        return (CHANNELS_LAST,)
    return (CHANNELS_LAST, CHANNELS_FIRST) if _is_ours_to_set(_OPTIONS) else ()


def mlir_modes(gfx: str) -> tuple[str, ...]:
    """Those that can be asked for. A build without MLIR has `_NO_MLIR` too, but not `_MLIR_OPS`."""
    if not (_is_ours_to_set(_MLIR_OPS) and _is_ours_to_set(_NO_MLIR)):
        return ()
    return (MLIR_OFF,) if gfx.startswith(_USE_MLIR_FOR_ALL) else (MLIR_OFF, MLIR_EVERYWHERE)


def variables_for(
    tuning: Tuning, problem_cache: Path | None = None, kernel_cache: Path | None = None
) -> dict[str, str]:
    """A cache is left out if this release has none, or if the user has named one."""
    variables: dict[str, str] = {}
    options: dict[str, object] = {}
    if tuning.layout and gpu_target_reads(_NHWC):
        variables[_NHWC] = str(int(tuning.layout == CHANNELS_LAST))
    elif tuning.layout:
        options["convolution_layout"] = tuning.layout
    if tuning.mlir:
        variables |= {_NO_MLIR: "1"} if tuning.mlir == MLIR_OFF else {_MLIR_OPS: _ALL_MLIR_OPS}
    if problem_cache and gpu_target_reads(_PROBLEM_CACHE):
        variables[_PROBLEM_CACHE] = str(problem_cache)
    elif problem_cache:
        options["problem_cache_files"] = [str(problem_cache)]
    if kernel_cache:
        variables[_KERNEL_CACHE] = str(kernel_cache)
    if options:
        variables[_OPTIONS] = json.dumps(options)
    return {name: value for name, value in variables.items() if _is_ours_to_set(name)}


def _is_ours_to_set(variable: str) -> bool:
    return variable not in os.environ and gpu_target_reads(variable)
