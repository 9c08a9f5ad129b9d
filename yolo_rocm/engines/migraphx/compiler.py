"""Compiles in a child process, because a compile takes minutes and can abort."""

import json
import logging
import mmap
import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from yolo_rocm.engines.gpus import visible_name
from yolo_rocm.engines.migraphx.locate import (
    dependency_folders,
    is_wheel,
    loaded_libraries,
    own_folders,
)
from yolo_rocm.engines.session import Graph
from yolo_rocm.engines.watchdog import OPENING_PATIENCE, hang_seconds, no_answer
from yolo_rocm.errors import DeviceError, YoloRocmError
from yolo_rocm.progress import Tick, slow_step

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
_IDLE_SHARE = 0.005
"""Of one core. A blocked wait still wakes now and then."""
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_SKIP_SEARCH = "MIGRAPHX_SKIP_BENCHMARKING"


def compile_graph(graph: Graph, gpu_index: int | None, output: Path, description: str) -> None:
    job = {
        "onnx": str(graph.path),
        "input_name": graph.input_name,
        "input_shape": graph.input_shape,
        "on_gpu": gpu_index is not None,
        "output": str(output),
        "exhaustive": graph.tune == "exhaustive",
    }
    tuning = {_SKIP_SEARCH: "1"} if graph.tune == "quick" else {}
    if tuning and gpu_index is not None and not _gpu_target_reads(_SKIP_SEARCH):
        log.warning(
            "--tune quick does nothing with this MIGraphX, so the compile takes its usual time. "
            "It needs MIGraphX 2.16 (ROCm 7.13) or later."
        )
    with (
        slow_step(description) as tick,
        tempfile.TemporaryDirectory(prefix="yolo-rocm-", ignore_cleanup_errors=True) as scratch,
        tempfile.TemporaryFile() as messages,
        subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.compile_child"],
            stdin=subprocess.PIPE,
            stdout=messages,
            stderr=messages,
            env=_child_environment() | _only_gpu(gpu_index) | tuning | {"TMPDIR": scratch},
            start_new_session=True,  # So that its kernel compilers can be stopped with it.
            bufsize=0,
        ) as child,
    ):
        try:
            assert child.stdin is not None
            with suppress(BrokenPipeError):
                child.stdin.write(json.dumps(job).encode() + b"\n")
            _wait(child, tick)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        if child.returncode:
            messages.seek(0)
            raise _failure(
                child.returncode, _last_message(messages.read().decode(errors="replace"))
            )


def _wait(child: subprocess.Popen[bytes], tick: Tick) -> None:
    """A compile may take any time while it uses CPU. It times kernels, so the GPU can hang it."""
    seconds, cpu_ticks = OPENING_PATIENCE * hang_seconds(), 0
    while True:
        for _ in range(round(seconds / _POLL_SECONDS)):
            tick(0)
            with suppress(subprocess.TimeoutExpired):
                child.wait(_POLL_SECONDS)
                return
        before, cpu_ticks = cpu_ticks, _cpu_ticks_of_session(child.pid)
        if cpu_ticks - before < _IDLE_SHARE * seconds * os.sysconf("SC_CLK_TCK"):
            raise no_answer(seconds)


def _cpu_ticks_of_session(leader: int) -> int:
    """Of the compiling child and its kernel compilers."""
    ticks = 0
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            fields = (path / "stat").read_bytes().rpartition(b")")[2].split()
            ticks += sum(map(int, fields[11:15])) if int(fields[3]) == leader else 0
    return ticks


def _only_gpu(index: int | None) -> dict[str, str]:
    """MIGraphX's compile threads load their kernels on GPU 0, which may have another target."""
    return {} if index is None else {"HIP_VISIBLE_DEVICES": visible_name(index, os.environ)}


def _child_environment() -> dict[str, str]:
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    # From 2.17 on, Winograd kernels can make a compile many times as long. MIGraphX reads 0 as
    # false, and lets DISABLE overrule ENABLE.
    if "MIGRAPHX_ENABLE_WINOGRAD" not in environment:
        environment.setdefault("MIGRAPHX_DISABLE_WINOGRAD", "1")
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


def _gpu_target_reads(variable: str) -> bool:
    """MIGraphX ignores a variable that it does not know, and has the others' names as text."""
    for library in loaded_libraries(r"libmigraphx_gpu\.so"):
        with (
            library.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image,
        ):
            if image.find(variable.encode()) >= 0:
                return True
    return False


def _last_message(output: str) -> str:
    """MIGraphX gives its reasons only on stderr. This drops their C++ source location."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    errors = [line for line in lines if "error" in line.lower()] or lines or [""]
    return re.sub(r"^.*Error: (\S+:\d+: \S+: )?", "", errors[-1])[:400]


def _failure(status: int, message: str) -> YoloRocmError:
    detail = f": {message.rstrip('.')}" if message else ""
    # As when a service stops. It is no DeviceError, so `auto` does not remember it.
    if -status in _STOP_SIGNALS:
        return YoloRocmError(
            f"The compile was stopped ({signal.strsignal(-status)}).", "Run it again."
        )
    if status == -signal.SIGKILL:
        return DeviceError(
            "The compile was killed, which usually means that memory ran out.",
            "Free some memory, or set MIGRAPHX_GPU_COMPILE_PARALLEL=1.",
        )
    if status < 0:
        return DeviceError(
            f"MIGraphX aborted while compiling ({signal.strsignal(-status)}){detail}.",
            "Try again with MIGRAPHX_DISABLE_MLIR=1 set, or with --precision fp32.",
        )
    return DeviceError(
        f"MIGraphX cannot compile this model{detail}.",
        "Try --precision fp32, a newer ROCm, or --device cpu.",
    )
