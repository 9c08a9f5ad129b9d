"""Compiles in a child process, because a compile takes minutes and can abort."""

import logging
import os
import re
from collections.abc import Callable
from contextlib import ExitStack
from ctypes import c_size_t
from dataclasses import replace
from functools import partial
from pathlib import Path

from yolo_rocm.engines.gpus import visible_name
from yolo_rocm.engines.migraphx.compile_cache import CompileCache
from yolo_rocm.engines.migraphx.hip import HipDevice
from yolo_rocm.engines.migraphx.library import migraphx
from yolo_rocm.engines.migraphx.locate import (
    dependency_folders,
    is_wheel,
    loaded_libraries,
    own_folders,
)
from yolo_rocm.engines.migraphx.switches import SKIP_SEARCH, gpu_target_reads, variables_for
from yolo_rocm.engines.session import Graph
from yolo_rocm.engines.watchdog import OPENING_PATIENCE, hang_seconds, no_answer
from yolo_rocm.errors import DeviceError, YoloRocmError
from yolo_rocm.settings.tuning import Tuning
from yolo_rocm.system import child
from yolo_rocm.system.progress import Tick, slow_step
from yolo_rocm.system.signals import KILLED, STOP_SIGNALS, cause_of_death
from yolo_rocm.system.work_meter import WorkMeter

log = logging.getLogger(__name__)

_IDLE_CPU_SHARE = 0.005
"""A compile that uses less of one core than this has hung. A blocked wait still uses a little."""
_UNTUNED = Tuning()


def compile_graph(
    graph: Graph,
    gpu_index: int | None,
    output: Path,
    description: str,
    tuning: Tuning = _UNTUNED,
    caches: CompileCache | None = None,
) -> None:
    effort = {SKIP_SEARCH: "1"} if graph.tune == "quick" else {}
    if effort and gpu_index is not None and not gpu_target_reads(SKIP_SEARCH):
        log.warning(
            "--tune quick does nothing with this MIGraphX, so the compile takes its usual time. "
            "It needs MIGraphX 2.16 (ROCm 7.13) or later."
        )
    job = partial(_compile, replace(graph, check=None), gpu_index is not None, output)
    environment = _child_environment() | _only_gpu(gpu_index) | effort
    with slow_step(description, is_long=True) as tick:

        def attempt(variables: dict[str, str]) -> None:
            outcome = child.call("compile", job, _hang_watch(tick), environment | variables)
            if not outcome.returned or outcome.value is not None:
                raise _failure(outcome)

        if caches is None:
            return attempt(variables_for(tuning))
        try:
            with caches.lent() as paths:
                attempt(variables_for(tuning, *paths))
        except _CompileError as error:
            # A kernel that suited one model may not compile inside another.
            log.info("%s Trying once more, without MIGraphX's own caches.", error.message)
            attempt(variables_for(tuning))
            caches.discard()


class _CompileError(DeviceError):
    """MIGraphX itself gave up. It did not hang, and nothing killed it."""


def _compile(graph: Graph, on_gpu: bool, output: Path) -> None:
    """Runs in the child."""
    library = migraphx()
    if on_gpu:
        HipDevice(0, conserve_cpu=True)  # A spinning wait would hide a hang from the parent.
    with ExitStack() as stack:
        parsing = library.own(stack, "onnx_options")
        lengths = (c_size_t * len(graph.input_shape))(*graph.input_shape)
        pin = "onnx_options_set_input_parameter_shape"
        library.call(pin, parsing, graph.input_name.encode(), lengths, len(lengths))
        program = library.own(stack, "program", "parse_onnx", os.fsencode(graph.path), parsing)
        target = library.own(stack, "target", "", b"gpu" if on_gpu else b"ref")
        options = library.own(stack, "compile_options")
        is_exhaustive = graph.tune == "exhaustive"
        library.call("compile_options_set_offload_copy", options, False)
        library.call("compile_options_set_exhaustive_tune_flag", options, is_exhaustive)
        library.call("program_compile", program, target, options)
        library.call("save", program, os.fsencode(output), library.own(stack, "file_options"))


def _hang_watch(tick: Tick) -> Callable[[int], None]:
    """Raises once the compile stops working. It benchmarks kernels, so the GPU can hang it.

    CPU time alone does not show that, as a thread of ROCm 7.14's runtime spins for ever.
    """
    seconds, polls, meter = OPENING_PATIENCE * hang_seconds(), 0, WorkMeter()

    def watch(pid: int) -> None:
        nonlocal polls
        tick(0)
        polls += 1  # Not the clock, so that time spent suspended (Ctrl-Z) is left out.
        is_due = polls % round(seconds / child.POLL_SECONDS) == 0
        if is_due and meter.read(pid) < _IDLE_CPU_SHARE * seconds:
            raise no_answer(seconds)

    return watch


def _only_gpu(index: int | None) -> dict[str, str]:
    """MIGraphX's compile threads load their kernels on GPU 0, which may have another target."""
    return {} if index is None else {"HIP_VISIBLE_DEVICES": visible_name(index, os.environ)}


def _child_environment() -> dict[str, str]:
    environment = {}
    # From 2.17 on, Winograd kernels can make a compile many times as long, for little or no gain
    # (ROCm/AMDMIGraphX#5234). MIGraphX reads 0 as false, and lets DISABLE overrule ENABLE.
    if "MIGRAPHX_ENABLE_WINOGRAD" not in os.environ:
        environment["MIGRAPHX_DISABLE_WINOGRAD"] = os.environ.get("MIGRAPHX_DISABLE_WINOGRAD", "1")
    for library in loaded_libraries(r"libmigraphx_c\.so"):
        if is_wheel(library.parent):
            # The kernel compiler in AMD's wheels is a program that cannot find its own libraries.
            folders = [
                *own_folders(library.parent),
                *(hip.parent for hip in loaded_libraries(r"libamdhip64\.so")),
                os.environ.get("LD_LIBRARY_PATH"),
                *dependency_folders(library.parent),
            ]
            unique = dict.fromkeys(map(str, filter(None, folders)))
            environment["LD_LIBRARY_PATH"] = os.pathsep.join(unique)
    return environment


def _failure(outcome: child.Outcome) -> YoloRocmError:
    status, message = outcome.status, outcome.last_error_line
    if outcome.value is not None and "error" not in message.lower():
        message = outcome.value.message
    message = re.sub(r"^.*Error: (\S+:\d+: \S+: )?", "", message)[:400]  # The C++ location.
    detail = f": {message.rstrip('.')}" if message else ""
    # Such as when a service stops. This is not a DeviceError, so it is not cached as a failure.
    if -status in STOP_SIGNALS:
        return YoloRocmError(
            f"The compile was stopped ({cause_of_death(status)}).", "Run it again."
        )
    if status == KILLED:
        return DeviceError(
            "The compile was killed, which usually means that memory ran out.",
            "Free some memory, or set MIGRAPHX_GPU_COMPILE_PARALLEL=1.",
        )
    if status < 0:
        return _CompileError(
            f"MIGraphX aborted while compiling ({cause_of_death(status)}){detail}.",
            "Try again with MIGRAPHX_DISABLE_MLIR=1 set, or with --precision fp32.",
        )
    return _CompileError(
        f"MIGraphX cannot compile this model{detail}.",
        "Try --precision fp32, a newer ROCm, or --device cpu.",
    )
