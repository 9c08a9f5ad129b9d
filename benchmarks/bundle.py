"""Gathers the wheels, the model and the inputs that the GPU rows need where there is no network.

    make bench-bundle ARGS="--python-version 3.12"   # writes build/bench-bundle, about 40 MB
    make bench ARGS="--gpu torch"                    # on the other machine, with that folder

In a checkout that has the bundle and no .venv, `make bench` runs offline.py, which lists the
packages that the machine needs. PYTHON= chooses its Python. The wheels are for Linux on x86-64. Do
not publish a bundle, because the model and the inputs belong to others.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.offline import BUNDLE

MAX_BYTES = 60_000_000
DATA = ("models/yolov8n.onnx", "video/TrafficHD_short.mp4", "coco/instances.json", "coco/images/*")
# Not PyAV: the GPU rows do not decode with it, and it would take half of the space.
WHEELS = ("click>=8.4.2", "platformdirs>=4", "hotcoco>=1.3,<2", "ultralytics-thop")
PLATFORMS = (
    "manylinux_2_28",
    "manylinux_2_27",
    "manylinux_2_24",
    "manylinux_2_17",
    "manylinux2014",
)


def copy_data(data: Path, target: Path) -> None:
    for pattern in DATA:
        if not (files := list(data.glob(pattern))):
            sys.exit(f'"{data}" has no {pattern}. Set YOLO_ROCM_TEST_DATA.')
        for file in files:
            copy = target / file.relative_to(data)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)


def download_wheels(more: list[str], python_version: str, target: Path) -> None:
    peers = Path(__file__).with_name("peers.txt").read_text().split()
    ultralytics = [line for line in peers if line.startswith("ultralytics==")]
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
    command += ["--only-binary=:all:", f"--python-version={python_version}", f"--dest={target}"]
    command += [f"--platform={platform}_x86_64" for platform in PLATFORMS]
    if subprocess.run([*command, *WHEELS, *ultralytics, *more], check=False).returncode:
        sys.exit(f"pip could not download the wheels for Python {python_version}.")


def publish(staged: Path, target: Path, max_bytes: int = MAX_BYTES) -> int:
    """Replaces `target` and returns the new size, unless it is too large."""
    size = sum(file.stat().st_size for file in staged.rglob("*") if file.is_file())
    if size >= max_bytes:
        sys.exit(
            f"The bundle would be {size / 1e6:.1f} MB, and must be under {max_bytes / 1e6:g} MB. "
            "Give fewer wheels."
        )
    if target.exists():
        shutil.rmtree(target)
    staged.rename(target)
    return size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--python-version", default="3.12", help="the other machine's")
    parser.add_argument(
        "--wheels", nargs="+", default=[], help="more packages, without their dependencies"
    )
    options = parser.parse_args()
    BUNDLE.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=BUNDLE.parent) as scratch:
        staged = Path(scratch) / BUNDLE.name
        copy_data(options.data, staged / "data")
        download_wheels(options.wheels, options.python_version, staged / "wheels")
        (staged / "python-version").write_text(options.python_version)
        size = publish(staged, BUNDLE)
    print(f'Written "{BUNDLE}": {size / 1e6:.1f} MB, for Python {options.python_version}.')


if __name__ == "__main__":
    main()
