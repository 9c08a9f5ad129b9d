"""`doctor`: tries each engine, and turns the outcomes and the machine's facts into findings."""

import logging
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from yolo_rocm.checks.engines import Trial, is_installed
from yolo_rocm.checks.machine import (
    CONFLICTING_WHEELS,
    Cache,
    Hardware,
    Software,
    read_cache,
    read_hardware,
    read_software,
)
from yolo_rocm.checks.quirks import known_quirks
from yolo_rocm.engines.gpus import ROOT, VISIBILITY_VARIABLES, read_text
from yolo_rocm.engines.migraphx import locate
from yolo_rocm.engines.migraphx.hip import WSL_ADVICE
from yolo_rocm.engines.migraphx.locate import PATH_VARIABLES, is_wheel
from yolo_rocm.engines.rocm import (
    Choice,
    Install,
    assess_all,
    migraphx_install,
    system_release,
    torch_install,
    usable,
    use_vulkan,
)
from yolo_rocm.errors import pip_command
from yolo_rocm.inputs.vaapi import NodeTrial, render_nodes, try_node
from yolo_rocm.system.host import group_name

log = logging.getLogger(__name__)

_GPU_ENGINES = ("rocm", "torch", "vulkan")
_GPU_FAULT = (
    "Run `sudo dmesg | grep amdgpu` for the cause, and `yolo-rocm benchmark --compare` "
    "for a device and precision that work."
)
_PASS_DEVICES = "Start the container with `--device /dev/kfd --device /dev/dri`."
_LOW_SPACE_MB = 500

_LEGACY_TARGETS = re.compile(r"gfx103[0-6]|gfx908")
"""AMD's wheels lack these, but its system packages have them up to the release below."""
_LAST_LEGACY_ROCM = (7, 2)
_MANAGERS = {"debian": "apt", "ubuntu": "apt", "rhel": "dnf", "fedora": "dnf", "suse": "zypper"}


@dataclass(frozen=True)
class Finding:
    message: str
    fix: str
    is_problem: bool = True
    """Otherwise it is advice, and the machine is still healthy."""
    commands: list[str] = field(default_factory=list)
    """Commands of the fix that are too long to go inside its sentence."""


@dataclass(frozen=True)
class Diagnosis:
    healthy: bool
    findings: list[Finding]
    hardware: Hardware
    software: Software
    cache: Cache
    engines: list[Trial]
    video_decoders: list[NodeTrial]
    """For each render node. `--decoder` takes the first that has no problem."""


def examine(
    try_engine: Callable[[str], Trial],
    root: Path = ROOT,
    try_decoder: Callable[[str], NodeTrial] = try_node,
) -> Diagnosis:
    hardware, software, cache = read_hardware(root), read_software(root), read_cache()
    installs = {"rocm": migraphx_install(root), "torch": torch_install()}
    working = {kind: usable(install, os.environ, root) for kind, install in installs.items()}
    gpus = [f"rocm:{choice.index}" for choice in working["rocm"] if installs["rocm"]]
    trials = []
    for device in [*(gpus or ["rocm"]), "torch", "vulkan", "openvino", "cpu", "ref"]:
        log.info("Trying %s...", device)
        trials.append(try_engine(device))
    gpu_works = any(t.status == "ok" and t.device.startswith(_GPU_ENGINES) for t in trials)

    # ROCm's problems are only advice if some engine works on the GPU.
    rocm_findings = _hardware_findings(hardware)
    for kind, install in installs.items():
        if install:
            choices = assess_all(install, os.environ, root)
            rocm_findings += [
                found for choice in choices for found in _kernel_findings(kind, choice)
            ]
    has_migraphx = installs["rocm"] or any(trial.migraphx_version for trial in trials)
    targets = [gpu.gfx for gpu in hardware.gpus]
    if hardware.wsl:
        has_gpu = hardware.device_nodes[0].access != "absent"
        rocm_findings.append(Finding("MIGraphX is unsupported on WSL.", WSL_ADVICE, has_gpu))
    elif targets and not has_migraphx:
        rocm_findings.append(_missing_migraphx(targets, root))
    elif installs["rocm"]:
        rocm_findings += _missing_kernels(targets, installs["rocm"])
    findings = [replace(f, is_problem=f.is_problem and not gpu_works) for f in rocm_findings]
    # Only advice, since a version number does not show what a distribution has backported.
    releases = [_numbers(one.release) for one in installs.values() if one and one.release]
    findings += [Finding(*quirk, is_problem=False) for quirk in known_quirks(hardware, releases)]

    expected = {"cpu", "openvino"} | ({"ref"} if has_migraphx else set())
    if not _hardware_findings(hardware):
        installed = [kind for kind, install in installs.items() if install]
        with_gpu = {"torch"} if hardware.wsl else {kind for kind in working if working[kind]}
        expected |= with_gpu.intersection(installed)
    findings += [found for trial in trials for found in _trial_findings(trial, expected)]
    findings += _wheel_findings(software.packages) + _cache_findings(cache)
    decoders = [try_decoder(node) for node in render_nodes(root)]
    findings += _decoder_findings(decoders)
    healthy = not any(finding.is_problem for finding in findings)
    findings.sort(key=lambda finding: not finding.is_problem)
    return Diagnosis(healthy, findings, hardware, software, cache, trials, decoders)


def _hardware_findings(hardware: Hardware) -> list[Finding]:
    """Why ROCm cannot reach a GPU that is present. A machine with no GPU has no findings."""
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
        names = [name for name in VISIBILITY_VARIABLES if name in os.environ]
        settings = " ".join(f"{name}={os.environ[name]}" for name in names)
        return [Finding(f"Every GPU is hidden by {settings}.", f"Run `unset {' '.join(names)}`.")]
    return []


def _denied(paths: list[str], gid: int, in_container: bool) -> Finding:
    if gid == 0:  # Joining root's group would give away far too much.
        fix = f"On the host, run `sudo chgrp render {' '.join(paths)}` and `chmod g+rw` on them."
    elif in_container:  # Group names map to other numbers on the host.
        fix = f"Start the container with `--group-add {gid}`."
    else:
        fix = f"Run `sudo usermod -aG {group_name(gid)} $USER`, and log in again."
    return Finding(f"You may not open {', '.join(paths)}.", fix)


def _kernel_findings(kind: str, choice: Choice) -> list[Finding]:
    device = f"{kind}:{choice.index}"
    if choice.problem:
        return [Finding(f"{device}: {choice.problem.message}", choice.problem.hint)]
    if not (choice.variables and choice.gpu):
        return []
    message = f"{device}: This ROCm has no kernels for {choice.gpu.gfx}."
    return [Finding(message, f"yolo-rocm sets {choice.assignments} for you.", is_problem=False)]


def _trial_findings(trial: Trial, expected: set[str]) -> list[Finding]:
    """An engine that does not open is a problem only if all that it needs seems to be there."""
    kind = trial.device.partition(":")[0]
    is_optional = trial.status == "unavailable" and not (kind in expected and is_installed(kind))
    if trial.status == "ok" or is_optional:
        return []
    package = {"cpu": "onnxruntime", "openvino": "openvino"}.get(kind)
    reinstall = package and pip_command("install", "--force-reinstall", package)
    usual_fix = f"Run `{reinstall}`." if reinstall else _GPU_FAULT
    return [Finding(f"{trial.device} does not work. {trial.detail}", trial.hint or usual_fix)]


def _missing_migraphx(targets: list[str], root: Path) -> Finding:
    message = "MIGraphX is not installed."
    installed = _numbers(system_release(root) or "")
    if locate.WHEEL_TARGETS.intersection(targets):
        package = _system_package(root, installed or _numbers(locate.WHEEL_ROCM_VERSION))
        other_way = f" Or run {package}." if package else ""
        fix = f"Install AMD's wheels with the commands below.{other_way}"
        return Finding(message, fix, commands=locate.wheel_commands(targets))
    message += f" AMD's wheels do not support {' or '.join(dict.fromkeys(targets))}."
    rocm = min(installed or _LAST_LEGACY_ROCM, _LAST_LEGACY_ROCM)
    is_packaged = any(map(_LEGACY_TARGETS.fullmatch, targets))
    if is_packaged and (package := _system_package(root, rocm)):
        return Finding(message, f"Run {package}. Or {use_vulkan()}.")
    return Finding(message, f"Instead, {use_vulkan()}.")


def _missing_kernels(targets: list[str], install: Install) -> list[Finding]:
    """Offers AMD's wheels if they support a GPU that the installed MIGraphX has no kernels for."""
    lacks_device_wheel = is_wheel(install.folder) and not install.targets
    supported = sorted(locate.WHEEL_TARGETS.intersection(targets))
    lacking = [gfx for gfx in supported if lacks_device_wheel or install.has_kernels(gfx) is False]
    if not lacking:
        return []
    commands = locate.wheel_commands(targets)
    if chosen := [name for name in PATH_VARIABLES if os.environ.get(name)]:
        commands.append(f"unset {' '.join(chosen)}")  # They come before the wheels.
    message = f"AMD's wheels have the kernels for {' and '.join(lacking)} that this MIGraphX lacks."
    return [Finding(message, "To use them, run:", is_problem=False, commands=commands)]


def _system_package(root: Path, rocm: tuple[int, ...]) -> str | None:
    """The command, and the repository that it needs. AMD names the package by ROCm's release."""
    text = read_text(root / "etc/os-release")
    system = dict(re.findall(r"""^(\w+)=["']?([^"'\n]*)""", text, re.MULTILINE))
    name, version = system.get("ID", ""), _numbers(system.get("VERSION_ID", ""))
    family = [name, *system.get("ID_LIKE", "").split()]
    if "arch" in family:
        return "`sudo pacman -S migraphx`"
    if name == "fedora":
        return "`sudo dnf install migraphx`" if version >= (44,) else None
    is_sid = name == "debian" and not version
    if (is_sid or (name == "ubuntu" and version >= (26, 10))) and not system_release(root):
        return "`sudo apt install libmigraphx-c3`"
    manager = next((_MANAGERS[member] for member in family if member in _MANAGERS), None)
    if manager is None:
        return None
    if rocm >= (10, 1):
        package, repository = f"amdrocm{rocm[0]}-migraphx", "ROCm and MIGraphX repositories"
    elif rocm >= (10, 0):
        package, repository = "amdrocm-migraphx", "ROCm and MIGraphX repositories"
    elif rocm > _LAST_LEGACY_ROCM:  # 7.14's is a file to download, and only for Instinct GPUs.
        return None
    else:
        package, repository = "migraphx", f"repository for ROCm {'.'.join(map(str, rocm))}"
    return f"`sudo {manager} install {package}` with AMD's {repository}"


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall("[0-9]+", version)[:2])


def _wheel_findings(packages: Mapping[str, str]) -> list[Finding]:
    findings = []
    for wanted, pattern in CONFLICTING_WHEELS.items():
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


def _decoder_findings(trials: list[NodeTrial]) -> list[Finding]:
    if not trials or any(trial.problem is None for trial in trials):
        return []
    message = f"Video is decoded on the CPU, because VAAPI fails on {trials[0].path}."
    return [Finding(message, trials[0].fix or "", is_problem=False)]


def _cache_findings(cache: Cache) -> list[Finding]:
    move = "`export YOLO_ROCM_CACHE=FOLDER` with a folder that you may write to."
    if cache.error:
        message = f'Cannot use the cache folder "{cache.folder}": {cache.error}.'
        return [Finding(message, f"Run {move}")]
    if (cache.free_mb or 0) < _LOW_SPACE_MB:
        message = f"The cache's disk has only {cache.free_mb} MB free."
        return [Finding(message, f"Run `yolo-rocm models clean`, or {move}", is_problem=False)]
    return []
