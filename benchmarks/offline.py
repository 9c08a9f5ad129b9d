"""Runs the GPU rows from the bundle, in this Python, and installs nothing into it.

It takes the flags of `benchmarks.peers`, and imports only the standard library.
"""

import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
BUNDLE = CHECKOUT / "build/bench-bundle"
NEEDED = {
    "cv2": "opencv-python-headless",
    "filelock": "filelock",
    "matplotlib": "matplotlib",
    "msgpack": "msgpack",
    "numpy": "numpy",
    "onnx": "onnx",
    "onnxruntime": "onnxruntime",
    "PIL": "pillow",
    "psutil": "psutil",
    "requests": "requests",
    "rich": "rich",
    "torch": "torch",
    "torchvision": "torchvision",
    "yaml": "pyyaml",
}
"""The modules that the machine must have, and their packages."""


def missing_packages(needed: Mapping[str, str], unpacked: str) -> list[str]:
    return [
        package
        for module, package in needed.items()
        if not (PathFinder.find_spec(module, [unpacked]) or find_spec(module))
    ]


def main() -> int:
    if not BUNDLE.is_dir():
        sys.exit(f'There is no "{BUNDLE}". Build it with `make bench-bundle`, and copy it here.')
    ours = f"{sys.version_info.major}.{sys.version_info.minor}"
    built_for = (BUNDLE / "python-version").read_text()
    if built_for.split(".")[:2] != ours.split("."):
        sys.exit(
            f"The bundle is for Python {built_for}, and this is {ours}. "
            f'Build it with `make bench-bundle ARGS="--python-version {ours}"`.'
        )
    with tempfile.TemporaryDirectory() as unpacked:
        for wheel in BUNDLE.glob("wheels/*.whl"):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(unpacked)
        if missing := " ".join(missing_packages(NEEDED, unpacked)):
            sys.exit(
                f"{sys.executable} lacks {missing}. Name another with PYTHON=, "
                f'or add them with `make bench-bundle ARGS="--wheels {missing}"`.'
            )
        paths = filter(None, [str(CHECKOUT), unpacked, os.environ.get("PYTHONPATH")])
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
        command = [sys.executable, "-u", "-m", "benchmarks.peers", str(BUNDLE / "data")]
        command += ["--peer-python", sys.executable, *sys.argv[1:]]
        return subprocess.run(command, env=environment, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
