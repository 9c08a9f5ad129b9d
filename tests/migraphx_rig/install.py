"""Sets up the real MIGraphX to run with no GPU. Usage: install.py FOLDER

Debian sid's MIGraphX and AMD's kernel compiler are unpacked into FOLDER, so the system's packages
stay untouched. The libraries that need a GPU are replaced by stand-ins. The result is a
`python-migraphx` beside this Python, which runs it under sid's loader.
"""

import os
import re
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

HERE = Path(__file__).resolve().parent
LEFT_OUT = re.compile(r"amdhip64|miopen|rocblas|hipblas|migraphx|python|-dev$")
SYSTEM_LIBRARIES = Path("usr/lib/x86_64-linux-gnu")

# MIGraphX asks MIOpen for a convolution's solution and workspace, and needs a plausible answer.
MATH_BODIES = {
    "miopenFindSolutions": "*(void**)d = &token; *(long*)e = 1;",
    "miopenGetSolutionSize": "*(long*)b = 1;",
    "miopenGetSolutionWorkspaceSize": "*(long*)b = 0;",
    "miopenConvolutionForwardGetWorkSpaceSize": "*(long*)f = 0;",
    r"miopenCreateOp[ABC].*": "*(void**)b = &token;",
    r".*[cC]reate.*|miopenLoadSolution": "*(void**)a = &token;",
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


def unpack_packages(folder):
    state = folder / "apt"
    for name in ("lists/partial", "archives/partial", "empty"):
        (state / name).mkdir(parents=True, exist_ok=True)
    keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (state / "sid.list").write_text(f"deb [signed-by={keyring}] {debian_mirror()} sid main\n")
    (state / "status").write_text("")
    options = [
        f"-oDir::Etc::SourceList={state}/sid.list",
        f"-oDir::Etc::SourceParts={state}/empty",
        f"-oDir::State::Lists={state}/lists",
        f"-oDir::State::status={state}/status",
        f"-oDir::Cache={state}",
    ]
    run("apt-get", *options, "update")

    migraphx = ["libmigraphx-c3", "migraphx-tools", "migraphx"]
    listing = run("apt-cache", *options, "depends", "--important", *migraphx)
    needed = [n for n in re.findall(r"Depends: ([\w.+-]+)", listing) if not LEFT_OUT.search(n)]
    hiprtc = next(name for name in needed if name.startswith("libhiprtc"))
    # hiprtc opens these two at run time.
    needed += [hiprtc.replace("hiprtc", "hiprtc-builtins"), "libamd-comgr3"]
    run("apt-get", *options, "install", "-y", "--no-install-recommends", "-d", *needed)
    run("apt-get", *options, "download", *migraphx, "libamdhip64-dev", cwd=state / "archives")
    for package in (state / "archives").glob("*.deb"):
        run("dpkg", "--extract", package, folder / "root")


def build_stand_ins(root, folder):
    folder.mkdir(exist_ok=True)
    targets = sorted((root / SYSTEM_LIBRARIES / "migraphx/lib").glob("libmigraphx_[gd]*.so.*.0"))
    sonames = set(re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "-d", *targets)))
    imports = set(re.findall(r" U (\w+)(?:@(\S+))?", run("nm", "-D", *targets)))

    def link(prefix, symbol_pattern, compiler, *sources):
        soname = next(name for name in sonames if name.startswith(prefix))
        versions = {}
        for name, version in imports:
            if version and re.match(symbol_pattern, name):
                versions.setdefault(version, []).append(name)
        script = folder / f"{prefix}.map"
        nodes = (f"{version} {{ {'; '.join(names)}; }};" for version, names in versions.items())
        script.write_text("\n".join(nodes) or "{ *; };")
        flags = ["-shared", "-fPIC", "-O1", f"-Wl,-soname,{soname},--version-script={script}"]
        run(compiler, *flags, *sources, "-o", folder / soname)

    hip_sources = ["-std=c++17", "-idirafter", root / "usr/include", HERE / "hip.cpp"]
    link("libamdhip64", r"_*hip[A-Z]|_Z\d+hipExt", "g++", *hip_sources)
    for prefix, pattern in (
        ("libMIOpen", "miopen"),
        ("librocblas", "rocblas"),
        ("libhipblaslt", "hipblasLt|.*hipblaslt_ext"),
    ):
        source = folder / f"{prefix}.c"
        functions = [math_function(name) for name, _ in imports if re.match(pattern, name)]
        source.write_text("\n".join(["static long token;", *functions]))
        link(prefix, pattern, "gcc", source)


def math_function(name):
    body = next((b for pattern, b in MATH_BODIES.items() if re.fullmatch(pattern, name)), "")
    return f"int {name}({', '.join(f'void* {p}' for p in 'abcdef')}) {{ {body} return 0; }}"


def write_launchers(folder):
    libraries = folder / "root" / SYSTEM_LIBRARIES
    search = [folder / "stand-ins", libraries, libraries / "migraphx/lib"]
    # This Python's own libpython must win over the system's.
    search += [sysconfig.get_config_var("LIBDIR"), "/" / SYSTEM_LIBRARIES]
    loader = [libraries / "ld-linux-x86-64.so.2", "--library-path", ":".join(map(str, search))]
    programs = {
        "python-migraphx": sys.executable,
        "migraphx-driver": folder / "root/usr/bin/migraphx-driver",
    }
    for name, program in programs.items():
        launcher = Path(sys.executable).with_name(name)
        # With --argv0, sys.executable is the launcher, so child processes get MIGraphX too.
        command = shlex.join(map(str, [*loader, "--argv0", launcher, program]))
        launcher.write_text(
            "#!/bin/sh\n"
            "export MIGRAPHX_SET_GEMM_PROVIDER=rocblas MIGRAPHX_DISABLE_MIOPEN_FUSION=1\n"
            f'exec {command} "$@"\n'
        )
        launcher.chmod(0o755)


def main(folder):
    if not (folder / "unpacked").exists():
        unpack_packages(folder)
        (folder / "unpacked").touch()
    build_stand_ins(folder / "root", folder / "stand-ins")
    write_launchers(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
