"""Which GPU each installed ROCm can run on, with what override and in what precision.

Nothing here loads HIP.
"""

import logging
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from yolo_rocm.engines.gpus import ROOT, Gpu, hip_gpus, read_text, runtime_gpus, runtime_node
from yolo_rocm.engines.migraphx.locate import (
    SONAME,
    WHEEL_TARGETS,
    install_folders,
    rocm_folders,
    wheel_folders,
)
from yolo_rocm.errors import DeviceError, pip_command

log = logging.getLogger(__name__)

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
_SYSTEM_FOLDERS = ("usr/local/lib", "usr/lib/x86_64-linux-gnu", "usr/lib64", "usr/lib")
_TARGET = re.compile(r"gfx(?:\d+(?:-\d+)?-generic|[0-9a-f]{3,4})")
_GENERIC_TARGETS = {
    "gfx9-generic": "gfx90[02469c]",
    "gfx9-4-generic": "gfx9(42|50)",
    "gfx10-1-generic": "gfx101.",
    "gfx10-3-generic": "gfx103.",
    "gfx11-generic": "gfx11[05].",
    "gfx12-generic": "gfx120.",
}


@dataclass(frozen=True)
class Install:
    folder: Path
    release: str | None
    """ROCm's release, if the install records it."""
    targets: frozenset[str]
    """The gfx targets that rocBLAS has kernels for. Empty if its kernel folder was not found."""

    def has_kernels(self, gfx: str) -> bool | None:
        """None if unknown."""
        if not self.targets or gfx == "unknown":
            return None
        return any(re.fullmatch(_GENERIC_TARGETS.get(t, t), gfx) for t in self.targets)


@dataclass(frozen=True)
class Choice:
    """One GPU, and how an install can run on it."""

    index: int
    """HIP's index of the GPU."""
    gpu: Gpu | None = None
    """None where sysfs does not list it, as on WSL."""
    variables: dict[str, str] = field(default_factory=dict)
    """To set before HIP starts."""
    precision: str = "fp16"
    problem: DeviceError | None = None
    """Why it is not expected to work."""

    @property
    def assignments(self) -> str:
        """`variables`, as a shell would set them."""
        return " ".join(f"{name}={value}" for name, value in self.variables.items())


def choose(
    index: int | None, install: Install | None, environ: Mapping[str, str], root: Path = ROOT
) -> Choice:
    """The GPU at a HIP index, or the best one."""
    choices = assess_all(install, environ, root)
    if index is None and choices:
        best = min(choices, key=_rank)
        for other in choices:
            if other.problem and not best.problem and _rank(other)[1:] < _rank(best)[1:]:
                log.warning("Passing over GPU %d. %s", other.index, other.problem)
        return best
    return next((choice for choice in choices if choice.index == index), Choice(index or 0))


def usable(install: Install | None, environ: Mapping[str, str], root: Path = ROOT) -> list[Choice]:
    """Best first. Integrated GPUs count only with no discrete one, which they would slow down."""
    working = sorted((c for c in assess_all(install, environ, root) if not c.problem), key=_rank)
    return [c for c in working if c.gpu and not c.gpu.integrated] or working


def assess_all(
    install: Install | None, environ: Mapping[str, str], root: Path = ROOT
) -> list[Choice]:
    gpus = hip_gpus(environ, root)
    return [_assess(index, gpus, install, environ, root) for index in range(len(gpus))]


def apply(choice: Choice, automatic: bool = False, root: Path = ROOT) -> None:
    """Sets the GPU's variables. A problem is an error if `automatic`, and otherwise a warning."""
    problem, settings = choice.problem, choice.assignments
    if settings and _has_hip_started(root):
        problem = DeviceError(
            f"This GPU needs {settings}, but HIP has already started without it.",
            "Set it before your program starts.",
        )
    if problem and automatic:
        raise problem
    if problem:
        log.warning("%s", problem)
    elif settings and choice.gpu:
        os.environ.update(choice.variables)
        log.info("Setting %s, because this ROCm has no kernels for %s.", settings, choice.gpu.gfx)
    if choice.precision == "fp32":
        log.info("The default is fp32, because fp16 can hang gfx1103 under an override.")


def use_vulkan() -> str:
    """Advice for a GPU that ROCm does not support, to go inside a sentence."""
    return f"run `{pip_command('install', 'onnxruntime-ep-webgpu')}` and use --device vulkan"


def library_folders(root: Path = ROOT) -> list[Path]:
    """Everywhere that MIGraphX may be, in the order that it is looked for."""
    own = [Path(folder) for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    system = [root / folder for folder in _SYSTEM_FOLDERS]
    return list(dict.fromkeys(install_folders(root / "opt") + own + system))


def migraphx_install(root: Path = ROOT) -> Install | None:
    folder = next((f for f in library_folders(root) if os.path.exists(f / SONAME)), None)
    if folder is None:
        return None
    folders = [folder, *rocm_folders(folder)]
    return Install(folder, _release(folders), _kernel_targets(folders))


def system_release(root: Path = ROOT) -> str | None:
    """The release of the ROCm in /opt or at ROCM_PATH, whether it has MIGraphX or not."""
    return _release(install_folders(root / "opt"))


def torch_install() -> Install | None:
    """PyTorch's ROCm wheels bring a ROCm of their own. A distribution's build uses the system's."""
    package, release = _torch_package(), torch_build("hip")
    if package is None or release is None:
        return None
    return Install(package / "lib", release, _kernel_targets([package / "lib", *wheel_folders()]))


def torch_build(kind: str) -> str | None:
    """`torch.version.hip` or `.cuda`, read as text because importing PyTorch takes seconds."""
    package = _torch_package()
    source = read_text(package / "version.py") if package else ""
    found = re.search(rf"""^{kind}\b[^=\n]*= *["'](\d[\d.]*)""", source, re.MULTILINE)
    return found[1] if found else None


def _assess(
    index: int, gpus: list[Gpu], install: Install | None, environ: Mapping[str, str], root: Path
) -> Choice:
    gpu = gpus[index]
    if own := _user_override(gpu, environ, root):
        target = _target_of(own)
        problem = _override_problem(own, gpu, install)
        return Choice(index, gpu, {}, _precision(gpu, target), problem)
    if install is None or install.has_kernels(gpu.gfx) is not False:
        return Choice(index, gpu)

    lack = f"This ROCm has no kernels for {gpu.gfx}"
    version = _known_override(gpu.gfx, install)
    if version is None or OVERRIDE in environ:
        return Choice(index, gpu, problem=DeviceError(f"{lack}.", _missing_kernels_hint(gpu.gfx)))
    target = _target_of(version)
    for other in gpus:
        is_compatible = other.gfx == target or _known_override(other.gfx, install) == version
        if not is_compatible:
            problem = DeviceError(
                f"{lack}, and {OVERRIDE}={version} would break the {other.gfx} beside it.",
                f"Set ROCR_VISIBLE_DEVICES={runtime_gpus(root).index(gpu)} to use this GPU alone.",
            )
            return Choice(index, gpu, problem=problem)
    variables = {OVERRIDE: version}
    if target == "gfx900" and "HSA_ENABLE_SDMA" not in environ:
        variables["HSA_ENABLE_SDMA"] = "0"
    return Choice(index, gpu, variables, _precision(gpu, target))


def _missing_kernels_hint(gfx: str) -> str:
    if gfx in WHEEL_TARGETS:
        way = "Install AMD's wheels for it (`yolo-rocm doctor` prints the commands for MIGraphX)"
    else:
        way = "Install a ROCm release that supports it"
    return f"{way}, or {use_vulkan()}."


def _user_override(gpu: Gpu, environ: Mapping[str, str], root: Path) -> str | None:
    has_per_node = any(name.startswith(f"{OVERRIDE}_") for name in environ)
    per_node = environ.get(f"{OVERRIDE}_{runtime_node(gpu, root)}") if has_per_node else None
    return per_node or environ.get(OVERRIDE)


def _override_problem(version: str, gpu: Gpu, install: Install | None) -> DeviceError | None:
    target = _target_of(version)
    if target is None:
        fault = "is not a version such as 10.3.0"
    elif gpu.gfx != "unknown" and target[:-2] != gpu.gfx[:-2]:
        fault = f"is for another generation than {gpu.gfx}"
    elif install and install.has_kernels(target) is False:
        fault = f"names {target}, which this ROCm has no kernels for"
    else:
        return None
    return DeviceError(f"Your {OVERRIDE}={version} {fault}.", f"Run `unset {OVERRIDE}`.")


def _known_override(gfx: str, install: Install) -> str | None:
    """The values come from owners' public reports."""
    if re.fullmatch("gfx103[1-6]", gfx):
        version = "10.3.0"
    elif gfx == "gfx1103":
        version = "11.0.0"
    elif re.fullmatch("gfx90[29c]", gfx) and (install.release or "").startswith("5."):
        version = "9.0.0"
    else:
        return None
    return version if install.has_kernels(_target_of(version) or "") else None


def _target_of(version: str) -> str | None:
    parts = re.fullmatch(r"([0-9]{1,2})\.([0-9]{1,2})\.([0-9]{1,2})", version)
    return f"gfx{int(parts[1])}{int(parts[2]):x}{int(parts[3]):x}" if parts else None


def _precision(gpu: Gpu, target: str | None) -> str:
    return "fp32" if gpu.gfx == "gfx1103" and target != gpu.gfx else "fp16"


def _rank(choice: Choice) -> tuple[bool, bool, int, int]:
    assert choice.gpu is not None
    return bool(choice.problem), choice.gpu.integrated, -choice.gpu.simd_count, choice.index


def _has_hip_started(root: Path) -> bool:
    """ROCm reads its variables once, when it opens the driver."""
    kfd = os.path.realpath(root / "dev/kfd")
    return any(os.path.realpath(file) == kfd for file in (root / "proc/self/fd").glob("*"))


def _release(library_folders: Iterable[Path]) -> str | None:
    records = (read_text(folder.parent / ".info/version") for folder in library_folders)
    return next((text.partition("-")[0] for text in records if text), None)


def _torch_package() -> Path | None:
    spec = find_spec("torch")
    return Path(spec.origin).parent if spec and spec.origin else None


def _kernel_targets(folders: Iterable[Path]) -> frozenset[str]:
    """Kernels are files, or in newer releases folders, with the target in their name."""
    if chosen := os.environ.get("ROCBLAS_TENSILE_LIBPATH"):
        return _targets_in([Path(chosen)])
    for folder in folders:
        # Debian puts rocBLAS's version in the path.
        if targets := _targets_in([folder / "rocblas/library", *folder.glob("rocblas/*/library")]):
            return targets
    return frozenset()


def _targets_in(libraries: Iterable[Path]) -> frozenset[str]:
    names = (entry.name for library in libraries for entry in library.glob("*gfx*"))
    return frozenset(target for name in names for target in _TARGET.findall(name))
