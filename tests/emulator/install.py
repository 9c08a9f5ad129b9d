"""Sets up an emulated AMD GPU. Usage: install.py FOLDER [--hip7]

Debian sid's HIP, MIOpen, MIGraphX and kernel compiler are unpacked into FOLDER, so the system's
packages stay untouched. The emulator is built there, and launchers are written beside this Python.
With --hip7, a further launcher has the HIP runtime of Debian experimental.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from filelock import FileLock

HERE = Path(__file__).resolve().parent
SYSTEM_LIBRARIES = Path("usr/lib/x86_64-linux-gnu")

WITH_DEPENDENCIES = [
    *("libamdhip64-6", "libhiprtc6", "libhiprtc-builtins6", "libamd-comgr3"),
    # What MIGraphX and MIOpen need, apart from the BLAS libraries.
    *("libsqlite3-0", "libprotobuf32t64", "libbz2-1.0"),
    *("libboost-atomic1.90.0", "libboost-filesystem1.90.0"),
]
WITHOUT_DEPENDENCIES = [
    *("libmigraphx-c3", "libmigraphx-c-dev", "migraphx-tools", "migraphx"),
    *("libmiopen1", "libroctx64-4", "libamdhip64-dev", "libhsa-runtime-dev"),
]

SETTINGS = {
    # The emulator has rocBLAS's GEMM, and of MIOpen's kernels only the naive convolutions.
    "MIGRAPHX_SET_GEMM_PROVIDER": "rocblas",
    "MIGRAPHX_DISABLE_MIOPEN_FUSION": "1",
    "MIGRAPHX_DISABLE_MIOPEN_POOLING": "1",
    "MIOPEN_DEBUG_GCN_ASM_KERNELS": "0",
    "MIOPEN_FIND_MODE": "FAST",
    "MIOPEN_DEBUG_FIND_ONLY_SOLVER": "ConvDirectNaiveConvFwd;ConvDirectNaiveConvBwd",
    "MIOPEN_DEBUG_CONV_GEMM": "0",
    # HIP would make small copies with a kernel, where their bytes are not counted.
    "GPU_FORCE_BLIT_COPY_SIZE": "0",
}


def run(*command, cwd=None):
    words = [str(word) for word in command]
    result = subprocess.run(words, cwd=cwd, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(f"{shlex.join(words)} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def debian_mirror():
    if mirror := os.environ.get("DEBIAN_MIRROR"):
        return mirror
    found = re.search(r"'(\S+/debian)/dists/", run("apt-get", "update", "--print-uris"))
    return found[1] if found else sys.exit("This is not Debian: set DEBIAN_MIRROR to a mirror.")


def download_packages(state, suite, with_dependencies, without_dependencies):
    for name in ("lists/partial", "archives/partial", "empty"):
        (state / name).mkdir(parents=True, exist_ok=True)
    keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (state / "list").write_text(f"deb [signed-by={keyring}] {debian_mirror()} {suite} main\n")
    (state / "status").write_text("")
    apt = [
        "apt-get",
        f"-oDir::Etc::SourceList={state}/list",
        f"-oDir::Etc::SourceParts={state}/empty",
        f"-oDir::State::Lists={state}/lists",
        f"-oDir::State::status={state}/status",
        f"-oDir::Cache={state}",
    ]
    run(*apt, "update")
    run(*apt, "install", "-y", "--no-install-recommends", "--download-only", *with_dependencies)
    run(*apt, "download", *without_dependencies, cwd=state / "archives")
    return sorted((state / "archives").glob("*.deb"))


def unpack_packages(folder):
    draft = folder / "root.new"
    for package in download_packages(
        folder / "apt", "sid", WITH_DEPENDENCIES, WITHOUT_DEPENDENCIES
    ):
        run("dpkg", "--extract", package, draft)
    # Debian's MIOpen runs its compiler through a shell, by a full path. Spaces in place of the
    # folder make this copy look on PATH, and keep the string's length.
    miopen = (draft / SYSTEM_LIBRARIES / "libMIOpen.so.1").resolve()
    compiler = b"/usr/bin/clang++-21"
    if compiler not in (original := miopen.read_bytes()):
        sys.exit(f"Debian's MIOpen no longer calls {compiler.decode()}: update {__file__}.")
    miopen.write_bytes(original.replace(compiler, b"clang++-21".rjust(len(compiler))))
    draft.rename(folder / "root")
    shutil.rmtree(folder / "apt")


def unpack_hip7(folder):
    """Under HIP 6's name, which is the one that sid's MIGraphX and MIOpen load."""
    draft = folder / "hip7.new"
    for package in download_packages(folder / "apt", "experimental", [], ["libamdhip64-7"]):
        run("dpkg", "--extract", package, draft)
    (draft / "libamdhip64.so.6").symlink_to(SYSTEM_LIBRARIES / "libamdhip64.so.7")
    (folder / "objects/missing_hsa.o").unlink(missing_ok=True)  # It imports more functions.
    draft.rename(folder / "hip7")
    shutil.rmtree(folder / "apt")


def build(folder):
    jobs = len(os.sched_getaffinity(0))
    command = ["make", "--silent", "--keep-going", f"--jobs={jobs}", "--file", HERE / "Makefile"]
    if subprocess.run(command, cwd=folder, check=False).returncode:
        sys.exit("The emulator does not build.")


def write_script(path, *lines):
    """A shell that is running the old script keeps it."""
    draft = path.with_name(f"{path.name}.new")
    draft.parent.mkdir(exist_ok=True)
    draft.write_text("\n".join(["#!/bin/sh", *lines, ""]))
    draft.chmod(0o755)
    draft.replace(path)


def exec_line(*command):
    return f'exec {shlex.join(map(str, command))} "$@"'


def write_launcher(folder, launcher, program, first=()):
    """Runs a program under sid's loader, with the emulator's libraries before the real ones."""
    rocm = folder / "root" / SYSTEM_LIBRARIES
    # This Python's own libpython must win over the system's.
    search = [folder / "lib", rocm, rocm / "migraphx/lib", sysconfig.get_config_var("LIBDIR")]
    write_script(
        launcher,
        *(f"export {name}={shlex.quote(value)}" for name, value in SETTINGS.items()),
        'export YOLO_ROCM_GPU_TIMEOUT="${YOLO_ROCM_GPU_TIMEOUT:-600}"',  # A frame can take minutes.
        f'export PATH={shlex.quote(str(folder / "bin"))}:"$PATH"',
        f'[ -n "$EMU_KERNELS" ] || EMU_KERNELS={shlex.quote(str(folder / "kernels"))}',
        '[ -d "$EMU_KERNELS" ] || mkdir -p "$EMU_KERNELS"',
        'export EMU_KERNELS AMD_COMGR_CACHE_DIR="$EMU_KERNELS/comgr"',
        'export MIOPEN_USER_DB_PATH="$EMU_KERNELS/miopen"',
        'export MIOPEN_CUSTOM_CACHE_DIR="$EMU_KERNELS/miopen"',
        exec_line(
            rocm / "ld-linux-x86-64.so.2",
            *("--library-path", ":".join(map(str, [*first, *search, "/" / SYSTEM_LIBRARIES]))),
            *("--preload", folder / "lib/preload.so"),
            # sys.executable is then the launcher, so child processes get the GPU too.
            *("--argv0", launcher),
            program,
        ),
    )


def write_launchers(folder):
    scripts = Path(sysconfig.get_path("scripts"))
    python = scripts / "python-emulated"
    write_launcher(folder, python, scripts / "python")
    if (hip7 := folder / "hip7").exists():
        write_launcher(folder, scripts / "python-emulated-hip7", scripts / "python", [hip7])
    write_launcher(folder, scripts / "migraphx-driver", folder / "root/usr/bin/migraphx-driver")
    write_script(scripts / "yolo-rocm-emulated", exec_line(python, scripts / "yolo-rocm"))
    write_script(folder / "bin/clang++-21", exec_line(python, HERE / "miopen_compiler.py"))


def main(folder, wants_hip7):
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "install.lock"):
        if not (folder / "root").exists():
            unpack_packages(folder)
        if wants_hip7 and not (folder / "hip7").exists():
            unpack_hip7(folder)
        build(folder)
        write_launchers(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), "--hip7" in sys.argv[2:])
