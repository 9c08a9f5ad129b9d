"""Any Vulkan GPU, through ONNX Runtime's WebGPU plug-in."""

import ctypes
import functools
import logging
import os
import platform
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_uint32, c_void_p
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from yolo_rocm.engines.onnxruntime import CpuSession, import_runtime, session_options
from yolo_rocm.engines.session import Engine, Graph, Session, as_device_error
from yolo_rocm.engines.verdicts import variables
from yolo_rocm.errors import DeviceError, pip_command, reason
from yolo_rocm.system.cache import Facts
from yolo_rocm.types import Array

log = logging.getLogger(__name__)

_INSTALL_DRIVER = (
    "Install the GPU's Vulkan driver (mesa-vulkan-drivers for a Radeon), "
    "and check that /dev/dri is there and open to you."
)
_HEAVY_OPS = ("Conv", "MatMul", "Gemm")
"""Parts of names, so that ConvInteger and FusedMatMul count too."""
_DISCRETE, _INTEGRATED, _VIRTUAL = 2, 1, 3
_HARDWARE_BEST_FIRST = (_DISCRETE, _INTEGRATED, _VIRTUAL)

# The plug-in's sessions all record into one command encoder, and crash if two run at once.
_plugin_lock = threading.RLock()


class VulkanEngine(Engine):
    def __init__(self, hardware_only: bool = False) -> None:
        with _plugin_lock:
            _plugin_devices()
            adapter = _best_adapter()
            is_hardware = adapter.kind in _HARDWARE_BEST_FIRST
            only_software = f"Vulkan offers no GPU, only {adapter.name}, which runs on the CPU."
            if hardware_only and not is_hardware:
                raise DeviceError(only_software, _INSTALL_DRIVER)
            _claim_adapter(is_hardware)
        where = adapter.name if is_hardware else f"in software on the CPU: {adapter.name}"
        super().__init__("vulkan", f"vulkan ({where}, WebGPU)", ("fp32", "fp16"))
        if is_hardware:
            self.use_gpu("fp32")
        else:
            log.warning("%s %s", only_software, _INSTALL_DRIVER)

    def _open(self, graph: Graph, threads: int) -> Session:
        with _plugin_lock:
            try:
                loaded = _load(graph.path)
            except Exception as error:  # ONNX Runtime's exceptions have no common base class.
                raise DeviceError(
                    f"The WebGPU plug-in cannot load the model: {_cause(error)}.",
                    "Use an fp32 export, or another --device.",
                ) from error
            left_out = _ops_on_cpu(loaded)
            if heavy := [op for op in left_out if any(part in op for part in _HEAVY_OPS)]:
                del loaded
                raise DeviceError(
                    f"The WebGPU plug-in would leave this model's {', '.join(heavy)} to the CPU.",
                    "Use an fp32 export, or another --device.",
                )
            if left_out:
                log.info("The WebGPU plug-in leaves some ops to the CPU: %s.", ", ".join(left_out))
            return _VulkanSession(loaded, graph.input_shape)

    def _fingerprint(self) -> Facts:
        import onnxruntime_ep_webgpu as plugin

        library = Path(plugin.get_library_path()).stat()
        return {
            "release": [import_runtime().__version__, library.st_size, library.st_mtime],
            "adapter": asdict(_best_adapter()),
            "kernel": platform.release(),
            "environment": variables("VK_|MESA_|RADV_|ACO_"),
        }


class _VulkanSession(CpuSession):
    def run(self) -> list[Array]:
        with _plugin_lock:
            try:
                return super().run()
            except DeviceError as error:
                raise DeviceError(
                    f"The WebGPU plug-in failed: {_cause(error.__cause__ or error)}.",
                    "Try --precision fp32, a smaller --batch, or another --device.",
                ) from error

    def close(self) -> None:
        with _plugin_lock:
            super().close()


def _ops_on_cpu(loaded: Any) -> list[str]:
    """ONNX Runtime gives its CPU provider every node that the plug-in turns down."""
    parts = loaded.get_provider_graph_assignment_info()
    on_cpu = [part for part in parts if part.ep_name == "CPUExecutionProvider"]
    return sorted({node.op_type for part in on_cpu for node in part.get_nodes()})


def _load(model: Path) -> Any:
    options = session_options(threads=1)
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    # With no int64, the Cast of each anchor's class would be left to the CPU.
    settings = {"enableInt64": "1", "powerPreference": "high-performance"}
    options.add_provider_for_devices(_plugin_devices()[:1], settings)
    # By default, a failure in loading or in any run moves the whole model to the CPU.
    return import_runtime().InferenceSession(model, options, enable_fallback=False)


@functools.cache
def _plugin_devices() -> list[Any]:
    runtime = import_runtime()
    try:
        import onnxruntime_ep_webgpu as plugin
    except ImportError as error:
        raise DeviceError(
            "--device vulkan needs ONNX Runtime's WebGPU plug-in, which is not installed.",
            f"Run `{pip_command('install', 'onnxruntime-ep-webgpu')}`.",
        ) from error
    try:
        # Otherwise the plug-in offers a device only if the kernel lists a GPU.
        with _environment_variable("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1"):
            runtime.register_execution_provider_library("yolo_rocm", plugin.get_library_path())
        return [d for d in runtime.get_ep_devices() if d.ep_name == plugin.get_ep_name()]
    except Exception as error:
        upgrade = pip_command("install", "--upgrade", "onnxruntime", "onnxruntime-ep-webgpu")
        raise DeviceError(
            f"ONNX Runtime cannot load the WebGPU plug-in: {reason(error)}.", f"Run `{upgrade}`."
        ) from error


@functools.cache
def _claim_adapter(is_hardware: bool) -> Any:
    """Opens and keeps a session, because later sessions use the first one's adapter."""
    from onnxruntime.datasets import get_example

    name = "VK_LOADER_DRIVERS_DISABLE"
    # Hide the software drivers, or the plug-in falls back to them if the GPU lacks a feature.
    hidden = [os.environ.get(name), "*lvp*,*swiftshader*" if is_hardware else None]
    try:
        with _environment_variable(name, ",".join(filter(None, hidden))):
            return _load(Path(get_example("sigmoid.onnx")))
    except Exception as error:
        raise DeviceError(f"WebGPU cannot use Vulkan: {_cause(error)}.", _INSTALL_DRIVER) from error


def _cause(error: BaseException) -> str:
    """The error's reason, without the C++ signatures that the plug-in puts before it."""
    return reason(RuntimeError(str(error).rpartition(" was false. ")[2]))


@contextmanager
def _environment_variable(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


@dataclass(frozen=True)
class _Adapter:
    name: str
    kind: int
    driver_version: int = 0


class _InstanceCreateInfo(ctypes.Structure):
    _fields_ = (
        ("type", c_int),
        ("next", c_void_p),
        ("flags", c_uint32),
        ("application", c_void_p),
        ("layer_count", c_uint32),
        ("layers", c_char_p),
        ("extension_count", c_uint32),
        ("extensions", c_char_p),
    )


@functools.cache
def _best_adapter() -> _Adapter:
    """The plug-in does not say which adapter it took, so this follows its order of preference."""
    adapters = _list_adapters()
    if not adapters:
        raise DeviceError("Vulkan finds no adapter.", _INSTALL_DRIVER)
    hardware = (a for kind in _HARDWARE_BEST_FIRST for a in adapters if a.kind == kind)
    return next(hardware, adapters[0])


def _list_adapters() -> list[_Adapter]:
    hint = "Install its loader and the GPU's driver (libvulkan1 and mesa-vulkan-drivers)."
    with as_device_error("Cannot load Vulkan", hint, OSError):
        vulkan = ctypes.CDLL("libvulkan.so.1")
    instance = c_void_p()
    if vulkan.vkCreateInstance(byref(_InstanceCreateInfo(type=1)), None, byref(instance)):
        return []
    try:
        handles = (c_void_p * 64)()
        count = c_uint32(len(handles))
        if vulkan.vkEnumeratePhysicalDevices(instance, byref(count), handles) < 0:
            return []
        return [_identify(vulkan, handle) for handle in handles[: count.value]]
    finally:
        vulkan.vkDestroyInstance(instance, None)


def _identify(vulkan: ctypes.CDLL, handle: int | None) -> _Adapter:
    properties = ctypes.create_string_buffer(4096)
    vulkan.vkGetPhysicalDeviceProperties(c_void_p(handle), properties)
    # Skips the API's version, and the vendor's and device's ids.
    driver_version, kind, name = struct.unpack_from("4xI8xi256s", properties)
    return _Adapter(name.partition(b"\0")[0].decode(errors="replace"), kind, driver_version)
