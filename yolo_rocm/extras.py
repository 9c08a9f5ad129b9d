"""The optional dependencies, and the commands that install them."""

import shlex
import shutil
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from yolo_rocm.errors import YoloRocmError, reason


def pip_command(action: str, *arguments: str) -> str:
    """A bare `pip` may belong to another Python, and uv's environments have no pip at all."""
    python = sys.executable
    confirmed = ["-y"] if action == "uninstall" else []
    with_pip = shlex.join([python, "-m", "pip", action, *confirmed, *arguments])
    if find_spec("pip"):
        return with_pip
    settings = Path(sys.prefix, "pyvenv.cfg")
    if shutil.which("uv") or (settings.is_file() and b"\nuv = " in settings.read_bytes()):
        return shlex.join(["uv", "pip", action, "--python", python, *arguments])
    return f"{shlex.quote(python)} -m ensurepip && {with_pip}"


def require(name: str) -> ModuleType:
    """Imports a module of the `eval` extra."""
    try:
        return import_module(name)
    except ImportError as error:
        raise YoloRocmError(
            f"eval needs the extra yolo-rocm[eval]: {reason(error)}.",
            f"Install it with: {pip_command('install', 'hotcoco', 'matplotlib')}",
        ) from error
