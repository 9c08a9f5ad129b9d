"""The GPUs that the kernel's compute driver (KFD) lists, and the indexes that HIP gives them."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path("/")
VISIBILITY_VARIABLES = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
# KFD lists most APUs just like discrete GPUs, so only the gfx target tells them apart.
_APU_TARGET = re.compile(r"gfx(801|90[29c]|1013|103[3567]|1103|115.)")
_MI300A = 0x74A0
_AMD = "0x1002"
_GPU_CLASSES = ("0x03", "0x12")
"""PCI classes: display controllers, and processing accelerators such as Instinct GPUs."""
_VIDEO_MEMORY_HEAPS = (1, 2)
_NAME_LISTS = ("opt/amdgpu/share/libdrm/amdgpu.ids", "usr/share/libdrm/amdgpu.ids")


@dataclass(frozen=True)
class Gpu:
    node: int
    """KFD's number for it. CPUs have numbers too."""
    gfx: str
    """The real target, regardless of HSA_OVERRIDE_GFX_VERSION."""
    integrated: bool
    simd_count: int
    memory_bytes: int
    device_id: int
    unique_id: int
    render_node: str


def listed_gpus(root: Path = ROOT) -> list[Gpu]:
    """In the kernel's order, without those that a container's device rules make unreadable."""
    gpus = []
    for node in _nodes(root):
        facts = _properties(node)
        if not facts.get("simd_count"):
            continue
        gfx, device_id = _gfx_name(facts.get("gfx_target_version", 0)), facts.get("device_id", 0)
        shares_a_node_with_cpu = facts.get("cpu_cores_count", 0) > 0
        is_apu = shares_a_node_with_cpu or device_id == _MI300A or bool(_APU_TARGET.fullmatch(gfx))
        gpus.append(
            Gpu(
                node=int(node.name),
                gfx=gfx,
                integrated=is_apu,
                simd_count=facts["simd_count"],
                memory_bytes=_memory_bytes(node),
                device_id=device_id,
                unique_id=facts.get("unique_id", 0),
                render_node=f"dev/dri/renderD{facts.get('drm_render_minor', 0)}",
            )
        )
    return gpus


def count_on_pci(root: Path = ROOT) -> int:
    """AMD GPUs, also those with no driver and those that a container was not given."""
    return sum(
        read_text(device / "vendor") == _AMD
        and read_text(device / "class").startswith(_GPU_CLASSES)
        for device in root.glob("sys/bus/pci/devices/*")
    )


def runtime_gpus(root: Path = ROOT) -> list[Gpu]:
    """As ROCR_VISIBLE_DEVICES numbers them: ROCm skips a GPU whose render node is absent."""
    return [gpu for gpu in listed_gpus(root) if os.path.exists(root / gpu.render_node)]


def hip_gpus(environ: Mapping[str, str], root: Path = ROOT) -> list[Gpu]:
    """In HIP's order. HIP_VISIBLE_DEVICES selects from what ROCR_VISIBLE_DEVICES leaves."""
    gpus = runtime_gpus(root)
    if "ROCR_VISIBLE_DEVICES" in environ:  # Only this one hides everything when it is empty.
        gpus = _picked(gpus, environ["ROCR_VISIBLE_DEVICES"])
    chosen = hip_listing(environ)
    return _picked(gpus, chosen) if chosen else gpus


def hip_listing(environ: Mapping[str, str]) -> str | None:
    """The list of visible GPUs that HIP reads, if one is set."""
    return environ.get("HIP_VISIBLE_DEVICES") or environ.get("CUDA_VISIBLE_DEVICES")


def visible_name(index: int, environ: Mapping[str, str]) -> str:
    """What HIP_VISIBLE_DEVICES must hold for a child process to see only the GPU at this index."""
    if not (chosen := hip_listing(environ)):
        return str(index)
    return list(dict.fromkeys(item.strip() for item in chosen.split(",")))[index]


def runtime_node(gpu: Gpu, root: Path = ROOT) -> int:
    """The N of HSA_OVERRIDE_GFX_VERSION_N, which counts CPUs but not the skipped GPUs."""
    reachable = {other.node for other in runtime_gpus(root)}
    return sum(
        int(node.name) in reachable or _properties(node).get("simd_count") == 0
        for node in _nodes(root)
        if int(node.name) < gpu.node
    )


def product_name(gpu: Gpu, root: Path = ROOT) -> str:
    """From sysfs, which has it only for Instinct GPUs, or else from libdrm's list."""
    device = root / "sys/class/drm" / Path(gpu.render_node).name / "device"
    if name := read_text(device / "product_name"):
        return name
    revision = read_text(device / "revision").removeprefix("0x")
    entry = rf"^{gpu.device_id:04x},\s*{re.escape(revision)},\s*(.+)$"
    for names in _NAME_LISTS:
        if found := re.search(entry, read_text(root / names), re.IGNORECASE | re.MULTILINE):
            return found[1]
    return f"AMD GPU 1002:{gpu.device_id:04x}"


def read_text(path: Path) -> str:
    """Empty if the file cannot be read."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def access(device: Path) -> str:
    """Whether a device node is "open" to this user, "denied" or "absent"."""
    if not os.path.exists(device):
        return "absent"
    return "open" if os.access(device, os.R_OK | os.W_OK) else "denied"


def _nodes(root: Path) -> list[Path]:
    nodes = (root / "sys/class/kfd/kfd/topology/nodes").glob("*")
    return sorted((node for node in nodes if node.name.isdecimal()), key=lambda n: int(n.name))


def _properties(folder: Path) -> dict[str, int]:
    pairs = re.findall(r"^(\w+) (\d+)$", read_text(folder / "properties"), re.MULTILINE)
    return {name: int(value) for name, value in pairs}


def _gfx_name(version: int) -> str:
    if not version:  # Older kernels do not report it.
        return "unknown"
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"


def _memory_bytes(node: Path) -> int:
    """From the banks, because the kernel reports `local_mem_size` as 0."""
    banks = [_properties(bank) for bank in node.glob("mem_banks/*")]
    return sum(
        bank.get("size_in_bytes", 0)
        for bank in banks
        if bank.get("heap_type") in _VIDEO_MEMORY_HEAPS
    )


def _picked(gpus: Sequence[Gpu], listing: str) -> list[Gpu]:
    """Indexes or UUIDs, in the order given. The first that names no GPU ends the list."""
    picked: list[Gpu] = []
    for item in listing.lower().split(","):
        item = item.strip()
        matches = [
            gpu
            for index, gpu in enumerate(gpus)
            if item == str(index)
            or (gpu.unique_id and len(item) > 4 and f"gpu-{gpu.unique_id:016x}".startswith(item))
        ]
        if len(matches) != 1:
            break
        if matches[0] not in picked:
            picked.append(matches[0])
    return picked
