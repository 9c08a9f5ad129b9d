"""What a user gets from pip, outside the checkout and with no extras."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import scenes

pytestmark = pytest.mark.install
CHECKOUT = Path(__file__).parent.parent


def wheel():
    subprocess.run([sys.executable, "-m", "build", "--outdir", "dist", CHECKOUT], check=True)
    return next(Path("dist").glob("*.whl"))


def git_url():
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize("requirement", [wheel, git_url])
def test_an_install_detects(requirement, model, photo):
    subprocess.run([sys.executable, "-m", "venv", "venv"], check=True)
    subprocess.run(
        ["venv/bin/pip", "install", "--quiet", "--no-compile", requirement()], check=True
    )
    for command in (["venv/bin/yolo-rocm"], ["venv/bin/python", "-m", "yolo_rocm"]):
        output = subprocess.check_output([*command, "detect", photo, "--model", model], text=True)
        assert output.splitlines() == [*scenes.TWO_SQUARES_TEXT, 'Written "output.jpg"']
