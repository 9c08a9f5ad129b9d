"""The facts of this machine: its GPUs, libraries, settings and cache."""

import getpass
import grp
import os
import platform
import re
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from yolo_rocm import __version__
from yolo_rocm.cache import state_folder
from yolo_rocm.engines import gpus
from yolo_rocm.engines.gpus import ROOT, access, read_text
from yolo_rocm.engines.rocm import (
    Install,
    library_folders,
    migraphx_install,
    torch_install,
)
from yolo_rocm.engines.session import available_cores
from yolo_rocm.errors import reason
from yolo_rocm.extras import pip_command

_AMD = "0x1002"
_GPU_CLASSES = ("0x03", "0x12")
"""Display controllers, and the accelerators that Instincts count as."""
_VISIBILITY = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
_PASS_DEVICES = "Start the container with `--device /dev/kfd --device /dev/dri`."

_RIVALS = {
    "opencv-python-headless": r"opencv-(contrib-)?python(-headless)?",
    "onnxruntime": r"onnxruntime(-(gpu|rocm|migraphx|openvino|directml|webgpu|training))?",
}
"""Wheels that install the same files, under the one that we depend on."""
_REPORTED = "|".join(
    [*_RIVALS.values(), "onnx|numpy|av|torch|openvino|onnxruntime-ep-webgpu|migraphx.*|rocm.*"]
)
_SETTINGS = re.compile(
    r"(HSA|HIP|ROCR|ROCM|MIGRAPHX|MIOPEN|ROCBLAS|HIPBLASLT)_.*|CUDA_VISIBLE_DEVICES"
    r"|GPU_MAX_HW_QUEUES|LD_LIBRARY_PATH|YOLO_ROCM_(DEVICE|PRECISION|CACHE.*)"
)
_LOW_SPACE_MB = 500

SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|PASS$|KEY$|CREDENTIAL", re.IGNORECASE)
_SHORTEST_SECRET = 4
# They identify nobody, and are ordinary words in a report.
_COMMON_USERS = {"root", "user", "ubuntu", "debian", "amd", "rocm", "yolo", "gpu", "cpu", "torch"}
_PRIVATE = (
    (r"(://)\S*@", r"\1***@"),
    (r"(://[^\s?]*\?)[^\s\"]*", r"\1***"),
    (r"(?:/var|/mnt/[a-z])?/(?:home|Users)/[^/\s\"]+", "~"),
    (r"\bGPU-[0-9a-fA-F]+", "GPU-***"),
)


@dataclass(frozen=True)
class Finding:
    message: str
    fix: str
    is_problem: bool = True
    """Otherwise it is advice, and the machine is still healthy."""
    commands: list[str] = field(default_factory=list)
    """Those of the fix that are too long for its sentence."""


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
        amd_gpus_on_pci=sum(
            read_text(device / "vendor") == _AMD
            and read_text(device / "class").startswith(_GPU_CLASSES)
            for device in root.glob("sys/bus/pci/devices/*")
        ),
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
    )


def hardware_findings(hardware: Hardware) -> list[Finding]:
    """What keeps ROCm from a GPU that is there. Having none is no fault."""
    driver, *render_nodes = hardware.device_nodes
    if hardware.wsl and driver.access == "absent":
        fix = (
            "Start the container with `--device /dev/dxg "
            "-v /usr/lib/wsl/lib/libdxcore.so:/usr/lib/libdxcore.so "
            "-v /opt/rocm/lib/librocdxg.so:/usr/lib/librocdxg.so`."
            if hardware.container
            else "Install AMD's Windows driver, then run `wsl --update` in Windows."
        )
        return [Finding("/dev/dxg is absent, so WSL has no GPU.", fix, is_problem=False)]
    if not (hardware.gpus or hardware.amd_gpus_on_pci or hardware.wsl):
        return []
    if driver.access == "absent":
        fix = _PASS_DEVICES if hardware.container else "Run `sudo modprobe amdgpu`."
        return [Finding("There is an AMD GPU, but /dev/kfd is absent.", fix)]
    if denied := [node for node in hardware.device_nodes if node.access == "denied"]:
        return [
            _denied([node.path for node in denied if node.gid == gid], gid, hardware.container)
            for gid in dict.fromkeys(node.gid or 0 for node in denied)
        ]
    if hardware.wsl:
        return []
    if all(node.access == "absent" for node in render_nodes):
        fix = (
            _PASS_DEVICES if hardware.container else "Run `sudo dmesg | grep -i -e amdgpu -e kfd`."
        )
        return [Finding("The driver offers ROCm no GPU with a render node in /dev/dri.", fix)]
    if all(gpu.hip_index is None for gpu in hardware.gpus):
        names = [name for name in _VISIBILITY if name in os.environ]
        settings = " ".join(f"{name}={os.environ[name]}" for name in names)
        return [Finding(f"Every GPU is hidden by {settings}.", f"Run `unset {' '.join(names)}`.")]
    return []


def _denied(paths: list[str], gid: int, in_container: bool) -> Finding:
    if gid == 0:  # Joining root's group would give away far too much.
        fix = f"On the host, run `sudo chgrp render {' '.join(paths)}` and `chmod g+rw` on them."
    elif in_container:  # The same group name has another number on the host.
        fix = f"Start the container with `--group-add {gid}`."
    else:
        fix = f"Run `sudo usermod -aG {_group_name(gid)} $USER`, and log in again."
    return Finding(f"You may not open {', '.join(paths)}.", fix)


def _group_name(gid: int) -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return str(gid)


def _device_node(root: Path, name: str) -> DeviceNode:
    state = access(root / name)
    return DeviceNode(f"/{name}", state, None if state == "absent" else (root / name).stat().st_gid)


def _field(path: Path, pattern: str) -> str | None:
    found = re.search(pattern, read_text(path))
    return found[1] if found else None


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


def read_software(root: Path = ROOT) -> Software:
    migraphx, folders = migraphx_install(root), library_folders(root)
    tried = folders[: folders.index(migraphx.folder) + 1] if migraphx else folders
    return Software(
        yolo_rocm=__version__,
        python=platform.python_version(),
        packages=_packages(),
        migraphx=_summary(migraphx),
        migraphx_folders_tried=[str(folder) for folder in tried],
        torch_rocm=_summary(torch_install()),
        environment={
            name: value
            for name, value in sorted(os.environ.items())
            if _SETTINGS.fullmatch(name) and not SECRET_NAME.search(name)
        },
    )


def wheel_findings(packages: Mapping[str, str]) -> list[Finding]:
    findings = []
    for wanted, pattern in _RIVALS.items():
        names = [name for name in packages if re.fullmatch(pattern, name)]
        if len(names) > 1:
            commands = pip_command("uninstall", *names), pip_command("install", wanted)
            findings.append(
                Finding(
                    f"These wheels overwrite each other's files: {', '.join(names)}.",
                    f"Run `{' && '.join(commands)}`.",
                )
            )
    return findings


def read_cache() -> Cache:
    folder = state_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as trial:
            trial.write(b"?")
        free_bytes = shutil.disk_usage(folder).free
    except OSError as error:
        return Cache(str(folder), 0, None, reason(error))
    used_bytes = 0
    for file in folder.glob("programs/*/*"):
        with suppress(OSError):  # Another process may be evicting it.
            used_bytes += file.stat().st_size
    return Cache(str(folder), used_bytes // 10**6, free_bytes // 10**6, None)


def cache_findings(cache: Cache) -> list[Finding]:
    move = "`export YOLO_ROCM_CACHE=FOLDER` with a folder that you may write to."
    if cache.error:
        message = f'Cannot use the cache folder "{cache.folder}": {cache.error}.'
        return [Finding(message, f"Run {move}")]
    if (cache.free_mb or 0) < _LOW_SPACE_MB:
        message = f"The cache's disk has only {cache.free_mb} MB free."
        return [Finding(message, f"Run `yolo-rocm models clean`, or {move}", is_problem=False)]
    return []


def _packages() -> dict[str, str]:
    versions: dict[str, str] = {}
    for wheel in metadata.distributions():
        name = "".join(wheel.metadata.get_all("Name", [])).lower().replace("_", "-")
        if re.fullmatch(_REPORTED, name):
            versions.setdefault(name, wheel.version)
    return dict(sorted(versions.items()))


def _summary(install: Install | None) -> Rocm | None:
    if install is None:
        return None
    return Rocm(str(install.folder), install.release, sorted(install.targets))


def public(value: Any) -> Any:
    """A copy of JSON-like data without user names, home folders, serial numbers or secrets."""
    if isinstance(value, dict):
        return {key: public(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [public(item) for item in value]
    return _public_text(value) if isinstance(value, str) else value


def _public_text(text: str) -> str:
    for name, secret in os.environ.items():
        if SECRET_NAME.search(name) and len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    home = os.path.expanduser("~").rstrip("/")  # noqa: PTH111 (Path.home can raise)
    if home.startswith("/"):
        for path in (home, os.path.realpath(home)):
            text = re.sub(rf"(?<![\w.-]){re.escape(path)}(?![\w-])", "~", text)
    for pattern, replacement in _PRIVATE:
        text = re.sub(pattern, replacement, text)
    with suppress(KeyError, OSError):  # A container's user may have no name.
        if (user := getpass.getuser()) not in _COMMON_USERS:
            text = re.sub(rf"(?<![^\W_]){re.escape(user)}(?![^\W_])", "USER", text)
    return text
