"""Turns `--device` into an engine."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from yolo_rocm.engines.gpus import ROOT, count_on_pci, hip_gpus, listed_gpus
from yolo_rocm.engines.migraphx.engine import MigraphxEngine
from yolo_rocm.engines.migraphx.hip import device_count, no_gpu_hint
from yolo_rocm.engines.migraphx.library import migraphx
from yolo_rocm.engines.onnxruntime import CpuEngine
from yolo_rocm.engines.rocm import (
    Choice,
    apply,
    choose,
    migraphx_install,
    torch_build,
    torch_install,
    usable,
)
from yolo_rocm.engines.session import Engine, as_device_error
from yolo_rocm.errors import DeviceError, SettingError
from yolo_rocm.settings.model import listed_indexes, names_several

if TYPE_CHECKING:
    from yolo_rocm.engines.torch.engine import TorchEngine

# dxg is WSL's node, for every make of GPU.
_NODES_FOR_TORCH = {"hip": ("kfd", "dxg"), "cuda": ("nvidiactl", "dxg")}
_NODES_FOR_VULKAN = ("dri/renderD*", "nvidiactl", "dxg")


def named_devices(name: str, root: Path = ROOT) -> list[str]:
    """The single devices that `name` stands for. Each GPU in a list must exist."""
    if not names_several(name):
        return [name]
    kind = name.partition(":")[0]
    if indexes := listed_indexes(name):
        count = _gpu_count(kind, root)
        if missing := [index for index in indexes if index >= count]:
            raise DeviceError(
                f"There is no GPU at {kind}:{missing[0]}: {kind} sees {count}.",
                f"GPUs are numbered from {kind}:0." if count else "Run `yolo-rocm doctor`.",
            )
    elif not (indexes := _usable_indexes(kind, root)):
        raise DeviceError(
            f"There is no usable GPU for --device {name}.",
            no_gpu_hint(0) if kind == "rocm" else "Check that PyTorch is a ROCm or CUDA build.",
        )
    return [f"{kind}:{index}" for index in indexes]


def automatic_candidates(dev: Path = Path("/dev")) -> list[str]:
    """The GPU devices that `auto` should try, best first. This imports none of their engines."""

    def any_node(patterns: tuple[str, ...]) -> bool:
        return any(any(dev.glob(pattern)) for pattern in patterns)

    candidates = ["rocm"]
    if any(any_node(nodes) and torch_build(build) for build, nodes in _NODES_FOR_TORCH.items()):
        candidates.append("torch")
    if any_node(_NODES_FOR_VULKAN) and find_spec("onnxruntime_ep_webgpu"):
        candidates.append("vulkan")
    return candidates


def open_engine(name: str, conserve_cpu: bool, automatic: bool = False) -> Engine:
    """The named device or an error, never another device.

    An `automatic` choice refuses a GPU engine that would only run on the CPU, or that has no
    kernels for the GPU.
    """
    kind, _, index = name.partition(":")
    if kind == "cpu":
        return CpuEngine(conserve_cpu)
    if kind == "openvino":
        from yolo_rocm.engines.openvino import OpenVinoEngine

        return OpenVinoEngine()
    if kind == "torch":
        return _open_torch(int(index) if index else None, conserve_cpu, automatic)
    if kind == "vulkan":
        from yolo_rocm.engines.vulkan import VulkanEngine

        return VulkanEngine(hardware_only=automatic)
    return open_migraphx(name, conserve_cpu, automatic)


def open_migraphx(
    name: str, conserve_cpu: bool, automatic: bool = False, root: Path = ROOT
) -> MigraphxEngine:
    kind, _, index = name.partition(":")
    if kind not in ("rocm", "ref"):
        raise SettingError(f"--device {name} has no .mxr files.", "Use --device rocm or ref.")
    if kind == "ref":
        return MigraphxEngine(None, conserve_cpu)
    install = migraphx_install(root) if listed_gpus(root) else None
    choice = choose(int(index) if index else None, install, os.environ, root)
    apply(choice, automatic, root)
    _load_migraphx(root, automatic)
    return MigraphxEngine(choice.index, conserve_cpu, choice.precision)


def _load_migraphx(root: Path, automatic: bool = False) -> None:
    """Installing MIGraphX is no fix on a machine with no AMD GPU."""
    try:
        migraphx()
    except DeviceError as error:
        has_node = any(os.path.exists(root / "dev" / node) for node in _NODES_FOR_TORCH["hip"])
        if has_node or count_on_pci(root) or migraphx_install(root):
            raise
        hint = "" if automatic else "An ONNX model runs without one, with --device auto."
        raise DeviceError("This machine has no AMD GPU.", hint) from error


def _open_torch(index: int | None, conserve_cpu: bool, automatic: bool) -> Engine:
    choice = Choice(index or 0)
    if install := torch_install():
        choice = choose(index, install, os.environ)
        apply(choice, automatic)
    if install or automatic:
        index = choice.index
    return _torch_engine()(index, conserve_cpu, choice.precision)


def _torch_engine() -> "type[TorchEngine]":
    hint = "Install the build for your GPU, ROCm or CUDA, from pytorch.org."
    with as_device_error("Cannot load PyTorch", hint, ImportError, OSError):
        from yolo_rocm.engines.torch.engine import TorchEngine
    return TorchEngine


def _gpu_count(kind: str, root: Path) -> int:
    if _is_in_sysfs(kind, root):
        return len(hip_gpus(os.environ, root))
    if kind != "rocm":
        return _torch_engine().gpu_count()
    _load_migraphx(root)
    return device_count()


def _usable_indexes(kind: str, root: Path) -> list[int]:
    """Each N for which `kind:N` is worth using, best first."""
    if not _is_in_sysfs(kind, root):
        return list(range(_gpu_count(kind, root)))
    install = migraphx_install(root) if kind == "rocm" else torch_install()
    return [choice.index for choice in usable(install, os.environ, root)]


def _is_in_sysfs(kind: str, root: Path) -> bool:
    """False on WSL and for PyTorch's CUDA build, where the engine has to be asked for its GPUs."""
    return bool(listed_gpus(root) and (kind == "rocm" or torch_install()))
