"""Gathers the facts, tries the engines, and decides what is a problem."""

import logging
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from yolo_rocm.checks.engines import Trial, is_installed
from yolo_rocm.checks.machine import (
    Cache,
    Finding,
    Hardware,
    Software,
    cache_findings,
    hardware_findings,
    read_cache,
    read_hardware,
    read_software,
    wheel_findings,
)
from yolo_rocm.engines.gpus import ROOT, read_text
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
from yolo_rocm.extras import pip_command

log = logging.getLogger(__name__)

_GPU_ENGINES = ("rocm", "torch", "vulkan")
_GPU_FAULT = (
    "Run `sudo dmesg | grep amdgpu` for the cause, and `yolo-rocm benchmark --compare` "
    "for a device and precision that work."
)

_ONLY_IN_SYSTEM_PACKAGES = re.compile(r"gfx103[0-6]|gfx908")
_LAST_ROCM_FOR_THEM = (7, 2)
_MANAGERS = {"debian": "apt", "ubuntu": "apt", "rhel": "dnf", "fedora": "dnf", "suse": "zypper"}


@dataclass(frozen=True)
class Diagnosis:
    healthy: bool
    findings: list[Finding]
    hardware: Hardware
    software: Software
    cache: Cache
    engines: list[Trial]


def examine(try_engine: Callable[[str], Trial], root: Path = ROOT) -> Diagnosis:
    hardware, software, cache = read_hardware(root), read_software(root), read_cache()
    installs = {"rocm": migraphx_install(root), "torch": torch_install()}
    working = {kind: usable(install, os.environ, root) for kind, install in installs.items()}
    gpus = [f"rocm:{choice.index}" for choice in working["rocm"] if installs["rocm"]]
    trials = []
    for device in [*(gpus or ["rocm"]), "torch", "vulkan", "openvino", "cpu", "ref"]:
        log.info("Trying %s...", device)
        trials.append(try_engine(device))
    gpu_works = any(t.status == "ok" and t.device.startswith(_GPU_ENGINES) for t in trials)

    # What stands in ROCm's way is only advice once another engine has the GPU working.
    obstacles = hardware_findings(hardware)
    for kind, install in installs.items():
        if install:
            choices = assess_all(install, os.environ, root)
            obstacles += [found for choice in choices for found in _kernel_findings(kind, choice)]
    has_migraphx = installs["rocm"] or any(trial.migraphx_version for trial in trials)
    targets = [gpu.gfx for gpu in hardware.gpus]
    if hardware.wsl:
        has_gpu = hardware.device_nodes[0].access != "absent"
        obstacles.append(Finding("MIGraphX is unsupported on WSL.", WSL_ADVICE, has_gpu))
    elif targets and not has_migraphx:
        obstacles.append(missing_migraphx(targets, root))
    elif installs["rocm"]:
        obstacles += missing_kernels(targets, installs["rocm"])
    findings = [replace(f, is_problem=f.is_problem and not gpu_works) for f in obstacles]

    expected = {"cpu", "openvino"} | ({"ref"} if has_migraphx else set())
    if not hardware_findings(hardware):
        installed = [kind for kind, install in installs.items() if install]
        with_gpu = {"torch"} if hardware.wsl else {kind for kind in working if working[kind]}
        expected |= with_gpu.intersection(installed)
    findings += [found for trial in trials for found in _trial_findings(trial, expected)]
    findings += wheel_findings(software.packages) + cache_findings(cache)
    healthy = not any(finding.is_problem for finding in findings)
    findings.sort(key=lambda finding: not finding.is_problem)
    return Diagnosis(healthy, findings, hardware, software, cache, trials)


def _kernel_findings(kind: str, choice: Choice) -> list[Finding]:
    device = f"{kind}:{choice.index}"
    if choice.obstacle:
        return [Finding(f"{device}: {choice.obstacle.message}", choice.obstacle.hint)]
    if not (choice.variables and choice.gpu):
        return []
    settings = " ".join(f"{name}={value}" for name, value in choice.variables.items())
    message = f"{device}: This ROCm has no kernels for {choice.gpu.gfx}."
    return [Finding(message, f"yolo-rocm sets {settings} for you.", is_problem=False)]


def _trial_findings(trial: Trial, expected: set[str]) -> list[Finding]:
    """An engine that does not open is a problem only if all that it needs seems to be there."""
    kind = trial.device.partition(":")[0]
    is_excused = trial.status == "unavailable" and not (kind in expected and is_installed(kind))
    if trial.status == "ok" or is_excused:
        return []
    package = {"cpu": "onnxruntime", "openvino": "openvino"}.get(kind)
    reinstall = package and pip_command("install", "--force-reinstall", package)
    usual_fix = f"Run `{reinstall}`." if reinstall else _GPU_FAULT
    return [Finding(f"{trial.device} does not work. {trial.detail}", trial.hint or usual_fix)]


def missing_migraphx(targets: list[str], root: Path) -> Finding:
    message = "MIGraphX is not installed."
    installed = _numbers(system_release(root) or "")
    if locate.WHEEL_TARGETS.intersection(targets):
        package = _system_package(root, installed or _numbers(locate.WHEEL_ROCM_VERSION))
        other_way = f" Or run {package}." if package else ""
        fix = f"Install AMD's wheels with the commands below.{other_way}"
        return Finding(message, fix, commands=locate.wheel_commands(targets))
    message += f" AMD's wheels do not support {' or '.join(dict.fromkeys(targets))}."
    rocm = min(installed or _LAST_ROCM_FOR_THEM, _LAST_ROCM_FOR_THEM)
    is_packaged = any(map(_ONLY_IN_SYSTEM_PACKAGES.fullmatch, targets))
    if is_packaged and (package := _system_package(root, rocm)):
        return Finding(message, f"Run {package}. Or {use_vulkan()}.")
    return Finding(message, f"Instead, {use_vulkan()}.")


def missing_kernels(targets: list[str], install: Install) -> list[Finding]:
    """Where the wheels support a GPU that the installed MIGraphX has no kernels for."""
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
    elif rocm > _LAST_ROCM_FOR_THEM:
        package, repository = "amdrocm-migraphx", "ROCm and MIGraphX repositories"
    else:
        package, repository = "migraphx", f"repository for ROCm {'.'.join(map(str, rocm))}"
    return f"`sudo {manager} install {package}` with AMD's {repository}"


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall("[0-9]+", version)[:2])
