"""What a fresh clone runs first: the choice of Python, and .ci/run's choice of test data."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parent.parent
# Each is given `-c CODE` to check it, and `-m venv FOLDER` once it is chosen.
GOOD = '[ "$1" = -c ] || echo "${0##*/} $1 $2"'
OLD = "exit 1"
NO_VENV = 'case "$2" in *ensurepip*) exit 1;; esac'


def program(path, script):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(f"#!/bin/sh\n{script}\n")
    Path(path).chmod(0o755)


def make_venv(programs, **environment):
    for name, script in programs.items():
        program(f"bin/{name}", script)
    command = ["/bin/sh", CHECKOUT / "scripts/make-venv.sh", "env"]
    environment["PATH"] = Path("bin").resolve()
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("programs", "environment", "expected"),
    [
        ({"python3": GOOD, "python3.12": GOOD, "uv": GOOD}, {}, "python3 -m venv\n"),
        ({"python3": OLD, "python3.11": GOOD}, {}, "python3.11 -m venv\n"),
        ({"python3": NO_VENV, "uv": GOOD}, {}, "uv venv --quiet\n"),
        ({"python3": GOOD, "mine": GOOD}, {"PYTHON": "mine"}, "mine -m venv\n"),
    ],
)
def test_a_suitable_python_is_found(programs, environment, expected):
    result = make_venv(programs, **environment)
    assert (result.returncode, result.stdout) == (0, expected)


@pytest.mark.parametrize(
    ("programs", "environment", "fix"),
    [
        ({"python3": OLD}, {}, "Install it, or uv"),
        ({"python3": NO_VENV}, {}, "apt install python3-venv"),
        ({"python3": GOOD, "uv": GOOD, "mine": OLD}, {"PYTHON": "mine"}, "Name another"),
    ],
)
def test_without_one_the_fix_takes_a_line(programs, environment, fix):
    result = make_venv(programs, **environment)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert fix in line


@pytest.mark.parametrize(("script", "status"), [(GOOD, 0), (OLD, 1)])
def test_an_environment_that_exists_is_never_replaced(script, status):
    program("env/bin/python", script)
    result = make_venv({"python3": GOOD})
    assert (result.returncode, result.stdout) == (status, "")
    assert ("Delete env" in result.stderr) == bool(status)


@pytest.mark.parametrize("has_full_data", [True, False])
def test_ci_is_strict_and_downloads_only_without_the_full_data(has_full_data):
    shutil.copytree(CHECKOUT / ".ci", "clone/.ci")
    if has_full_data:
        Path("shared/data").mkdir(parents=True)
    program("bin/dpkg", "true")
    report = 'echo "$1 strict=$YOLO_ROCM_TEST_STRICT data=${YOLO_ROCM_TEST_DATA##*/}"'
    program("bin/make", f'{report}; [ "$1" != test-data ]')  # A download fails.
    environment = {"PATH": f"{Path('bin').resolve()}:{os.defpath}"}
    steps = subprocess.check_output(["bash", "clone/.ci/run"], env=environment, text=True)
    assert ("test-data " in steps) != has_full_data
    assert f"test strict=1 data={'data' if has_full_data else ''}" in steps.splitlines()
