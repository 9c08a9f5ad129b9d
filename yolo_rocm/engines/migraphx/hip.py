"""One HIP device, through the same runtime that MIGraphX's GPU target uses."""

import ctypes
import os
import re
from collections.abc import Callable
from contextlib import ExitStack
from ctypes import byref, c_int, c_void_p
from pathlib import Path
from typing import Any

from yolo_rocm.engines.migraphx.library import HIP_SIGNATURES, migraphx
from yolo_rocm.engines.migraphx.locate import load_with_dependencies, loaded_libraries
from yolo_rocm.errors import DeviceError

HOST_TO_DEVICE = 1
DEVICE_TO_HOST = 2
WSL_ADVICE = (
    "On WSL, use --device torch with PyTorch's ROCm build, as AMD does not support MIGraphX there. "
    "ROCm needs AMD's librocdxg, also in a container, and before 7.13 HSA_ENABLE_DXG_DETECTION=1."
)
_BLOCKING_SYNC = 4
_NON_BLOCKING_STREAM = 1
_RELAXED_CAPTURE = 2
"""The default mode would fail allocations by the application's other threads."""
_PROPERTIES_BYTES = 16384


class HipDevice:
    def __init__(self, index: int, conserve_cpu: bool = False) -> None:
        self.index = index
        self._runtime = _load_runtime()
        if status := self._runtime.hipSetDevice(index):
            raise DeviceError(
                f"There is no usable AMD GPU at rocm:{index}: {self._describe(status)}.",
                no_gpu_hint(index),
            )
        if conserve_cpu:  # The flags apply to the device just selected.
            self._call("hipSetDeviceFlags", _BLOCKING_SYNC)
        self.name, self.gfx = self._identify()

    def runtime_release(self) -> tuple[int, int]:
        """HIP's major and minor version."""
        version = c_int()
        self._call("hipRuntimeGetVersion", byref(version))
        return divmod(version.value // 100_000, 100)

    def select(self) -> None:
        """The current device belongs to the thread, so each thread must select it."""
        self._call("hipSetDevice", self.index)

    def allocate(self, stack: ExitStack, size: int) -> int:
        return self._own(stack, "hipMalloc", "hipFree", size)

    def allocate_pinned(self, stack: ExitStack, size: int) -> int:
        return self._own(stack, "hipHostMalloc", "hipHostFree", size, 0)

    def create_stream(self, stack: ExitStack) -> int:
        return self._own(
            stack, "hipStreamCreateWithFlags", "hipStreamDestroy", _NON_BLOCKING_STREAM
        )

    def copy_async(self, target: int, source: int, size: int, direction: int, stream: int) -> None:
        self._call("hipMemcpyAsync", target, source, size, direction, stream)

    def fill_async(self, address: int, byte: int, size: int, stream: int) -> None:
        self._call("hipMemsetAsync", address, byte, size, stream)

    def capture(self, stack: ExitStack, stream: int, enqueue: Callable[[], None]) -> int:
        """A graph of the work that `enqueue` gives the stream, none of which runs now."""
        graph = c_void_p()
        self._call("hipStreamBeginCapture", stream, _RELAXED_CAPTURE)
        try:
            enqueue()
        except BaseException:
            if not self._runtime.hipStreamEndCapture(stream, byref(graph)):
                self._runtime.hipGraphDestroy(graph)
            raise
        self._call("hipStreamEndCapture", stream, byref(graph))
        stack.callback(self._runtime.hipGraphDestroy, graph)
        return self._own(stack, "hipGraphInstantiateWithFlags", "hipGraphExecDestroy", graph, 0)

    def launch(self, graph: int, stream: int) -> None:
        self._call("hipGraphLaunch", graph, stream)

    def clear_error(self) -> None:
        """HIP keeps a thread's last error, and the libraries would take it for their own."""
        self._runtime.hipGetLastError()

    def synchronize(self, stream: int) -> None:
        self._call("hipStreamSynchronize", stream)

    def _own(self, stack: ExitStack, create: str, destroy: str, *arguments: Any) -> int:
        handle = c_void_p()
        self._call(create, byref(handle), *arguments)
        # Unchecked: after a GPU fault every call fails, and the first error is the useful one.
        stack.callback(getattr(self._runtime, destroy), handle)
        return handle.value or 0

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._runtime, name)(*arguments):
            raise DeviceError(
                f"The GPU failed in {name}: {self._describe(status)}.",
                "Check its free memory and `dmesg`, or use --device cpu.",
            )

    def _describe(self, status: int) -> str:
        return f"{self._runtime.hipGetErrorString(status).decode()} (HIP error {status})"

    def _identify(self) -> tuple[str, str]:
        """The name, and the gfx target after any HSA_OVERRIDE_GFX_VERSION."""
        # The struct's layout changes between releases, so it is searched as plain bytes.
        properties = ctypes.create_string_buffer(_PROPERTIES_BYTES)
        self._call(_properties_call(self._runtime), properties, self.index)
        gfx = re.search(rb"gfx[0-9a-f]{3,4}(:\w+[+-])*", properties.raw[256:])
        if gfx is None:
            raise DeviceError("HIP does not report this GPU's gfx target.", "Use --device cpu.")
        return properties.value.decode(errors="replace") or "AMD GPU", gfx[0].decode()


def device_count() -> int:
    runtime, properties = _load_runtime(), ctypes.create_string_buffer(_PROPERTIES_BYTES)
    count = 0
    while getattr(runtime, _properties_call(runtime))(properties, count) == 0:
        count += 1
    return count


def no_gpu_hint(index: int, dev: Path = Path("/dev")) -> str:
    kfd = dev / "kfd"
    if not kfd.exists() and not (dev / "dxg").exists():
        return (
            f"{kfd} is absent: load the amdgpu driver, "
            "or give the container --device /dev/kfd --device /dev/dri."
        )
    if not kfd.exists():
        return WSL_ADVICE
    if not os.access(kfd, os.R_OK | os.W_OK):
        return f"{kfd} is denied: join its group (gid {kfd.stat().st_gid}) and log in again."
    if index > 0:
        return "GPUs are numbered from rocm:0."
    return "Check HIP_VISIBLE_DEVICES, and run `yolo-rocm doctor`."


def _properties_call(runtime: ctypes.CDLL) -> str:
    newer = "hipGetDevicePropertiesR0600"
    return newer if hasattr(runtime, newer) else "hipGetDeviceProperties"


def _load_runtime() -> ctypes.CDLL:
    """MIGraphX's GPU target. Symbols looked up through it come from the HIP that it links."""
    migraphx()
    cores = loaded_libraries(r"libmigraphx\.so")
    targets = [path for core in cores for path in sorted(core.parent.glob("libmigraphx_gpu.so*"))]
    if not targets:
        raise DeviceError(
            "This MIGraphX was built without its GPU target.",
            "Remove it, and install AMD's wheels with the commands that `yolo-rocm doctor` prints.",
        )
    runtime = load_with_dependencies(targets[-1])
    for name, argument_types in HIP_SIGNATURES.items():
        getattr(runtime, name).argtypes = argument_types
    runtime.hipGetErrorString.restype = ctypes.c_char_p
    return runtime
