"""Reads the machine's GPUs, libraries, settings and cache, and redacts reports of them."""

import getpass
import os
import platform
import re
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from yolo_rocm import __version__
from yolo_rocm.engines import gpus
from yolo_rocm.engines.gpus import ROOT, access, read_text
from yolo_rocm.engines.rocm import (
    Install,
    library_folders,
    migraphx_install,
    torch_install,
)
from yolo_rocm.errors import reason
from yolo_rocm.system.cache import state_folder
from yolo_rocm.system.host import available_cores

CONFLICTING_WHEELS = {
    "opencv-python-headless": r"opencv-(contrib-)?python(-headless)?",
    "onnxruntime": r"onnxruntime(-(gpu|rocm|migraphx|openvino|directml|webgpu|training))?",
}
"""For each of our dependencies, the wheels that install the same files."""
_OTHER_WHEELS = "onnx|numpy|av|torch|openvino|onnxruntime-ep-webgpu|migraphx.*|rocm.*"
_REPORTED_WHEELS = "|".join([*CONFLICTING_WHEELS.values(), _OTHER_WHEELS])
_SETTINGS = re.compile(
    r"(HSA|HIP|ROCR|ROCM|MIGRAPHX|MIOPEN|ROCBLAS|HIPBLASLT)_.*|CUDA_VISIBLE_DEVICES"
    r"|GPU_MAX_HW_QUEUES|LD_LIBRARY_PATH|LIBVA_.*"
    r"|YOLO_ROCM_(DEVICE|PRECISION|DECODER|RENDER_NODE|CACHE.*)"
)

_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|PASS$|KEY$|CREDENTIAL", re.IGNORECASE)
_SHORTEST_SECRET = 4
# These user names are not redacted: they identify nobody, and are ordinary words in a report.
_COMMON_USERS = {"root", "user", "ubuntu", "debian", "amd", "rocm", "yolo", "gpu", "cpu", "torch"}
_REDACTIONS = (
    (r"(://)\S*@", r"\1***@"),
    (r"(://[^\s?]*\?)[^\s\"]*", r"\1***"),
    (r"(?:/var|/mnt/[a-z])?/(?:home|Users)/[^/\s\"]+", "~"),
    (r"\bGPU-[0-9a-fA-F]+", "GPU-***"),
)


@dataclass(frozen=True)
class GpuFacts:
    name: str
    gfx: str
    memory_mib: int
    integrated: bool
    simd_count: int
    hip_index: int | None
    """None if HIP does not see it."""


@dataclass(frozen=True)
class DeviceNode:
    path: str
    access: str
    gid: int | None


@dataclass(frozen=True)
class Hardware:
    system: str
    kernel: str
    cpu: str
    cores: int
    container: bool
    wsl: bool
    amd_gpus_on_pci: int
    gpus: list[GpuFacts]
    device_nodes: list[DeviceNode]
    saves_waves: bool
    """False if amdgpu's cwsr_enable is 0, so that it never interrupts a kernel to resume it."""


@dataclass(frozen=True)
class Rocm:
    folder: str
    release: str | None
    kernel_targets: list[str]


@dataclass(frozen=True)
class Software:
    yolo_rocm: str
    python: str
    packages: dict[str, str]
    migraphx: Rocm | None
    migraphx_folders_tried: list[str]
    torch_rocm: Rocm | None
    environment: dict[str, str]


@dataclass(frozen=True)
class Cache:
    folder: str
    used_mb: int
    free_mb: int | None
    error: str | None


def read_hardware(root: Path = ROOT) -> Hardware:
    listed, visible = gpus.listed_gpus(root), gpus.hip_gpus(os.environ, root)
    kernel = read_text(root / "proc/sys/kernel/osrelease")
    wsl = "microsoft" in kernel.lower() or os.path.exists(root / "dev/dxg")
    nodes = ["dev/dxg" if wsl else "dev/kfd", *dict.fromkeys(gpu.render_node for gpu in listed)]
    markers = (".dockerenv", "run/.containerenv", "run/secrets/kubernetes.io")
    return Hardware(
        system=_field(root / "etc/os-release", r'PRETTY_NAME="?([^"\n]+)') or platform.system(),
        kernel=kernel,
        cpu=_field(root / "proc/cpuinfo", r"model name\s*: (.+)") or platform.machine(),
        cores=available_cores(root / "sys/fs/cgroup"),
        container=any(os.path.exists(root / marker) for marker in markers),
        wsl=wsl,
        amd_gpus_on_pci=gpus.count_on_pci(root),
        gpus=[
            GpuFacts(
                gpus.product_name(gpu, root),
                gpu.gfx,
                gpu.memory_bytes >> 20,
                gpu.integrated,
                gpu.simd_count,
                visible.index(gpu) if gpu in visible else None,
            )
            for gpu in listed
        ],
        device_nodes=[_device_node(root, name) for name in nodes],
        saves_waves=read_text(root / "sys/module/amdgpu/parameters/cwsr_enable") != "0",
    )


def read_software(root: Path = ROOT) -> Software:
    migraphx, folders = migraphx_install(root), library_folders(root)
    tried = folders[: folders.index(migraphx.folder) + 1] if migraphx else folders
    return Software(
        yolo_rocm=__version__,
        python=platform.python_version(),
        packages=_packages(),
        migraphx=_rocm_facts(migraphx),
        migraphx_folders_tried=[str(folder) for folder in tried],
        torch_rocm=_rocm_facts(torch_install()),
        environment={
            name: value
            for name, value in sorted(os.environ.items())
            if _SETTINGS.fullmatch(name) and not _SECRET_NAME.search(name)
        },
    )


def read_cache() -> Cache:
    folder = state_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"?")
        free_bytes = shutil.disk_usage(folder).free
    except OSError as error:
        return Cache(str(folder), 0, None, reason(error))
    used_bytes = 0
    for file in folder.glob("programs/*/*"):
        with suppress(OSError):  # Another process may be evicting it.
            used_bytes += file.stat().st_size
    return Cache(str(folder), used_bytes // 10**6, free_bytes // 10**6, None)


def public(value: Any) -> Any:
    """A copy of JSON-like data without user names, home folders, serial numbers or secrets."""
    if isinstance(value, dict):
        return {key: public(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [public(item) for item in value]
    return _public_text(value) if isinstance(value, str) else value


def _device_node(root: Path, name: str) -> DeviceNode:
    state = access(root / name)
    return DeviceNode(f"/{name}", state, None if state == "absent" else (root / name).stat().st_gid)


def _field(path: Path, pattern: str) -> str | None:
    found = re.search(pattern, read_text(path))
    return found[1] if found else None


def _packages() -> dict[str, str]:
    versions: dict[str, str] = {}
    for wheel in metadata.distributions():
        name = "".join(wheel.metadata.get_all("Name", [])).lower().replace("_", "-")
        if re.fullmatch(_REPORTED_WHEELS, name):
            versions.setdefault(name, wheel.version)
    return dict(sorted(versions.items()))


def _rocm_facts(install: Install | None) -> Rocm | None:
    if install is None:
        return None
    return Rocm(str(install.folder), install.release, sorted(install.targets))


def _public_text(text: str) -> str:
    for name, secret in os.environ.items():
        if _SECRET_NAME.search(name) and len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    home = os.path.expanduser("~").rstrip("/")  # noqa: PTH111 (Path.home can raise)
    if home.startswith("/"):
        for path in (home, os.path.realpath(home)):
            text = re.sub(rf"(?<![\w.-]){re.escape(path)}(?![\w-])", "~", text)
    for pattern, replacement in _REDACTIONS:
        text = re.sub(pattern, replacement, text)
    with suppress(KeyError, OSError):  # A container's user may have no name.
        if (user := getpass.getuser()) not in _COMMON_USERS:
            text = re.sub(rf"(?<![^\W_]){re.escape(user)}(?![^\W_])", "USER", text)
    return text
