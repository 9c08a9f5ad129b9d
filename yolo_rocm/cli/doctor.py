"""yolo-rocm doctor"""

import json
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING

import click

from yolo_rocm.checks.machine import public
from yolo_rocm.cli.options import FloatRange, json_option, option, quiet_option
from yolo_rocm.cli.terminal import FAILED, Command, say
from yolo_rocm.system.text import printable

if TYPE_CHECKING:
    from yolo_rocm.checks.doctor import Diagnosis
    from yolo_rocm.checks.machine import GpuFacts, Rocm
    from yolo_rocm.inputs.vaapi import NodeTrial


@click.command(
    cls=Command,
    examples={
        "Check this machine.": "doctor",
        "Get the same facts for a bug report.": "doctor --json",
    },
    common=("--json", "--timeout"),
)
@option(
    "--timeout SECONDS",
    "Count a device as hung after this long.",
    type=FloatRange(min=0, min_open=True),
    default=120,
)
@json_option
@quiet_option
def doctor(timeout: float, as_json: bool, quiet: bool) -> None:
    """Check the GPUs, drivers and libraries, and say how to fix each problem."""
    # Late, so that other commands start sooner.
    from yolo_rocm.checks.doctor import examine
    from yolo_rocm.checks.engines import try_engine

    diagnosis = examine(partial(try_engine, seconds=timeout))
    say(json.dumps(public(asdict(diagnosis)), indent=2) if as_json else as_text(diagnosis))
    if not diagnosis.healthy:
        click.get_current_context().exit(FAILED)


def as_text(diagnosis: "Diagnosis") -> str:
    hardware, software, cache = diagnosis.hardware, diagnosis.software, diagnosis.cache
    place = ", in a container" * hardware.container + ", on WSL" * hardware.wsl
    tried = f"not in {', '.join(software.migraphx_folders_tried)}"
    versions = {"yolo-rocm": software.yolo_rocm, "Python": software.python, **software.packages}
    for trial in diagnosis.engines:
        if trial.migraphx_version:
            versions["MIGraphX"] = trial.migraphx_version
    loaded = sorted({library for trial in diagnosis.engines for library in trial.libraries})
    no_gpu = "not listed on WSL" if hardware.wsl else "no AMD GPU that ROCm can see"
    migraphx = [_rocm(software.migraphx)] if software.migraphx else [] if loaded else [tried]
    sections = {
        "System": [f"{hardware.system}, Linux {hardware.kernel}{place}"],
        "CPU": [f"{hardware.cpu}, {hardware.cores} cores"],
        "GPUs": [_gpu(gpu) for gpu in hardware.gpus] or [no_gpu],
        "Devices": [f"{node.path} is {node.access}" for node in hardware.device_nodes],
        "MIGraphX": migraphx,
        "PyTorch": [_rocm(software.torch_rocm)] if software.torch_rocm else [],
        "Loaded": loaded,
        "Versions": [f"{name} {version}" for name, version in versions.items()],
        "Settings": [f"{name}={value}" for name, value in software.environment.items()],
        "Cache": [f"{cache.folder}, {cache.used_mb} MB used"],
        "Engines": [f"{t.device:<10}{t.status:<13}{t.detail}" for t in diagnosis.engines],
        "Video": _decoders(diagnosis.video_decoders),
        "HIP graph": [f"{t.device:<10}{t.hip_graph}" for t in diagnosis.engines if t.hip_graph],
    }
    lines = [
        f"{'' if position else title:<10}{row}"
        for title, rows in sections.items()
        for position, row in enumerate(rows)
    ]
    for finding in diagnosis.findings:
        title = "Problem" if finding.is_problem else "Note"
        lines += ["", f"{title:<10}{finding.message}", f"{'':<10}{finding.fix}"]
        lines += [f"{'':<12}{command}" for command in finding.commands]
    if diagnosis.healthy:
        lines += ["", "No other problems found." if hardware.wsl else "No problems found."]
    return "\n".join(map(printable, lines))


def _decoders(trials: "list[NodeTrial]") -> list[str]:
    chosen = next((trial for trial in trials if trial.problem is None), None)
    return [
        f"{'vaapi':<10}{'failed' if trial.problem else 'ok':<13}{trial.path}"
        + (f": {trial.problem}" if trial.problem else ", which --decoder takes" * (trial is chosen))
        for trial in trials
    ] or [f"{'vaapi':<10}{'unavailable':<13}There is no render node in /dev/dri."]


def _gpu(gpu: "GpuFacts") -> str:
    index = "hidden" if gpu.hip_index is None else f"rocm:{gpu.hip_index}"
    kind = "integrated" if gpu.integrated else "discrete"
    return f"{index:<10}{gpu.name}, {gpu.gfx}, {gpu.memory_mib / 1024:.1f} GiB, {kind}"


def _rocm(install: "Rocm") -> str:
    release = f", ROCm {install.release}" if install.release else ""
    targets = " ".join(install.kernel_targets)
    kernels = f"kernels for {targets}" if targets else "rocBLAS's kernels not found"
    return f"{install.folder}{release}, {kernels}"
