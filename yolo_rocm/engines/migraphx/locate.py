"""Finds and loads MIGraphX in every kind of install."""

import ctypes
import logging
import mmap
import os
import re
import struct
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from yolo_rocm.engines.gpus import listed_gpus
from yolo_rocm.errors import DeviceError, pip_command

log = logging.getLogger(__name__)

SONAME = "libmigraphx_c.so.3"
PATH_VARIABLES = ("MIGRAPHX_PATH", "ROCM_PATH")
_HIP = "libamdhip64.so"
_WHEEL_FOLDER = "migraphx_libs"
_ROCM_SUBFOLDERS = ("", "rocm_sysdeps/lib", "llvm/lib", "host-math/lib")
_MISSING_DEPENDENCY = re.compile(r"^(\S+): cannot open shared object file")

_LITTLE_ENDIAN_ELF64 = b"\x7fELF\x02\x01"
_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_NEEDED, _DT_STRTAB = 1, 5

WHEEL_MIGRAPHX_VERSION = "2.19.0"
WHEEL_ROCM_VERSION = "10.2.0"
WHEEL_TARGETS = frozenset(
    {"gfx90a", "gfx942", "gfx950", "gfx1200", "gfx1201"}
    | {f"gfx11{family}{model}" for family in "05" for model in "0123"}
)
"""The gfx targets that AMD's install page lists for this MIGraphX."""
_ROCM_INDEX = "https://stable.repo.amd.com/rocm/whl-next/"
_MIGRAPHX_INDEX = "https://stable.repo.amd.com/rocm/migraphx/whl-next/"


def load_migraphx() -> ctypes.CDLL:
    tried = []
    for folder in install_folders():
        if os.path.exists(folder / SONAME):
            return load_with_dependencies(folder / SONAME)
        tried.append(str(folder))
    try:
        return ctypes.CDLL(SONAME)
    except OSError as error:
        if not str(error).startswith(SONAME):
            raise _broken_install(SONAME, error) from error
    raise DeviceError(
        f"MIGraphX is not installed: {SONAME} is not in {', '.join(tried)} "
        "or on the system's library path.",
        "Install AMD's wheels (`yolo-rocm doctor` prints the pip commands for this GPU), "
        "or set ROCM_PATH.",
    )


def load_with_dependencies(path: Path) -> ctypes.CDLL:
    """Loads a library, after each dependency that the loader would miss or take from elsewhere."""
    if is_wheel(path.parent):
        folders = own_folders(path.parent)
        _preload_dependencies(path, folders, path.parent, {path.name})
        if path.name == SONAME:  # It is loaded first, so this warns only once.
            _warn_of_another_hip(folders)
    return _load(path, path.parent)


def loaded_libraries(pattern: str) -> list[Path]:
    """The libraries in this process whose file names match."""
    lines = Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines()
    paths = {Path(line.split(maxsplit=5)[-1]) for line in lines}
    return sorted(path for path in paths if re.match(pattern, path.name) and path.is_file())


def install_folders(opt: Path = Path("/opt")) -> list[Path]:
    """Where to look, the user's own choice first. The system's library path comes after."""
    chosen = [
        Path(prefix, subfolder)
        for variable in PATH_VARIABLES
        if (prefix := os.environ.get(variable))
        for subfolder in ("lib", "")
    ]
    wheels = [folder for site in sys.path for folder in Path(site).glob(_WHEEL_FOLDER)]
    packages = []
    for root in _rocm_roots(opt):
        packages.append(root / "lib")
        packages += _newest_first([*root.glob("extras-*/lib"), *root.glob("core-*/lib")])
    return list(dict.fromkeys(chosen + wheels + packages))


def is_wheel(library_folder: Path) -> bool:
    return library_folder.name == _WHEEL_FOLDER


def wheel_folders() -> list[Path]:
    """The libraries of AMD's ROCm wheels."""
    return [folder for site in sys.path for folder in sorted(Path(site).glob("_rocm_sdk_*/lib"))]


def rocm_folders(library_folder: Path) -> list[Path]:
    """The libraries of the ROCm that goes with a MIGraphX that is installed apart from it."""
    if is_wheel(library_folder):
        return wheel_folders()
    prefix = library_folder.parent if library_folder.name == "lib" else library_folder
    is_extra = prefix.name.startswith("extras-")
    is_chosen = (chosen := os.environ.get("MIGRAPHX_PATH")) and Path(chosen) == prefix
    rocm = os.environ.get("ROCM_PATH")
    folders = [Path(rocm, "lib")] if rocm and (is_extra or is_chosen) else []
    if is_extra:  # AMD's packages put extras-N beside core-N, and its tarballs put it inside ROCm.
        folders += [*_newest_first(prefix.parent.glob("core-*/lib")), prefix.parent / "lib"]
    return folders


def own_folders(library_folder: Path) -> list[Path]:
    """The library folders of one MIGraphX install and its ROCm."""
    folders = [library_folder, library_folder / "migraphx" / "lib"]
    for rocm in rocm_folders(library_folder):
        folders += [rocm / part for part in _ROCM_SUBFOLDERS]
    return [folder for folder in folders if os.path.isdir(folder)]


def dependency_folders(library_folder: Path) -> list[Path]:
    """Where to look for a library that the loader misses, the install's own folders first."""
    wheels = [wheel / part for wheel in wheel_folders() for part in _ROCM_SUBFOLDERS]
    folders = dict.fromkeys(own_folders(library_folder) + wheels + install_folders())
    return [folder for folder in folders if os.path.isdir(folder)]


def wheel_commands(targets: Iterable[str]) -> list[str]:
    """Installs ROCm with kernels for each of these targets that is supported, then MIGraphX."""
    extras = [
        "libraries",
        *(f"device-{gfx}" for gfx in sorted(WHEEL_TARGETS.intersection(targets))),
    ]
    # --index-url leaves PyPI out, and PyPI cannot hold a version with a + in it.
    requirements = {
        _ROCM_INDEX: f"rocm[{','.join(extras)}]=={WHEEL_ROCM_VERSION}",
        _MIGRAPHX_INDEX: f"migraphx-libs=={WHEEL_MIGRAPHX_VERSION}+rocm{WHEEL_ROCM_VERSION}",
    }
    return [pip_command("install", "--index-url", *pair) for pair in requirements.items()]


def needed_libraries(path: Path) -> list[str]:
    """An ELF file's DT_NEEDED names. Empty if it is unreadable, which the loader then reports."""
    with (
        suppress(OSError, ValueError, struct.error, StopIteration),
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image,
    ):
        if image[: len(_LITTLE_ENDIAN_ELF64)] == _LITTLE_ENDIAN_ELF64:
            return _needed(image)
    return []


def _preload_dependencies(path: Path, folders: list[Path], install: Path, seen: set[str]) -> None:
    """The wheels' RUNPATH has /opt/rocm/lib and not ROCm's wheels, so a system ROCm would win.

    The loader reuses a loaded library of the right name, wherever it came from.
    """
    names = needed_libraries(path)
    if path.name.startswith(_HIP):  # HIP loads its compiler later, with dlopen.
        names += sorted(file.name for file in path.parent.glob("libamd_comgr.so.?"))
    for name in names:
        own = _find(name, folders)
        if own is None or name in seen:
            continue
        seen.add(name)
        if not _is_loaded(name):
            _preload_dependencies(own, folders, install, seen)
            _load(own, install)


def _warn_of_another_hip(folders: list[Path]) -> None:
    own = {file.resolve() for folder in folders for file in folder.glob(f"{_HIP}*")}
    loaded = loaded_libraries(_HIP)
    if own and loaded and own.isdisjoint(loaded):
        log.warning(
            "MIGraphX's wheel runs on %s, which was loaded first, and compiles on its own HIP. "
            "Load no other ROCm in this process, or use that ROCm's MIGraphX.",
            loaded[0],
        )


def _load(path: Path, install: Path, waiting: tuple[Path, ...] = ()) -> ctypes.CDLL:
    preloaded = {path, *waiting}
    while True:
        try:
            return ctypes.CDLL(str(path))
        except OSError as error:
            missing = _MISSING_DEPENDENCY.match(str(error))
            found = missing and _find(missing[1], dependency_folders(install))
            if not found or found in preloaded:
                raise _broken_install(str(path), error, is_wheel(install)) from error
            preloaded.add(found)
            _load(found, install, (path, *waiting))


def _find(name: str, folders: list[Path]) -> Path | None:
    return next((folder / name for folder in folders if os.path.exists(folder / name)), None)


def _is_loaded(name: str) -> bool:
    try:
        ctypes.CDLL(name, os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def _rocm_roots(opt: Path) -> list[Path]:
    chosen = [Path(root)] if (root := os.environ.get("ROCM_PATH")) else []
    return [*chosen, opt / "rocm", *_newest_first(opt.glob("rocm-*"))]


def _newest_first(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=lambda p: [int(n) for n in re.findall(r"\d+", str(p))], reverse=True)


def _broken_install(library: str, error: OSError, in_wheel: bool = False) -> DeviceError:
    hint = "Install the ROCm package that holds the missing part."
    if in_wheel:
        commands = wheel_commands(gpu.gfx for gpu in listed_gpus())
        hint = f"It needs AMD's ROCm wheels of the same release. Run `{' && '.join(commands)}`."
    return DeviceError(f"MIGraphX is installed, but {library} does not load: {error}.", hint)


def _needed(image: mmap.mmap) -> list[str]:
    table, entry_bytes, count = struct.unpack_from("<Q14xHH", image, 32)
    # Each is a type, an offset in the file, an address in memory and a size.
    segments = [
        struct.unpack_from("<I4xQQ8xQ", image, table + index * entry_bytes)
        for index in range(count)
    ]
    dynamic = next(image[at : at + size] for kind, at, _, size in segments if kind == _PT_DYNAMIC)
    entries = list(struct.iter_unpack("<qQ", dynamic))
    names_address = next(value for tag, value in entries if tag == _DT_STRTAB)
    names = next(
        at + names_address - address
        for kind, at, address, size in segments
        if kind == _PT_LOAD and address <= names_address < address + size
    )
    starts = [names + value for tag, value in entries if tag == _DT_NEEDED]
    return [image[start : image.find(b"\0", start)].decode() for start in starts]
