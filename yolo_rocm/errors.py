"""Every expected failure: what went wrong, and what to do about it."""

import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType


class YoloRocmError(Exception):
    """The base of all errors that this package raises on purpose."""

    def __init__(self, message: str, hint: str = "", *, setting: str = "") -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint
        self.setting = setting
        """The name of the setting that caused it, where that is known."""

    def __str__(self) -> str:
        return f"{self.message} {self.hint}".strip()


class InputError(YoloRocmError):
    """One input cannot be read, or the model fails on it. The detector is good for the next one."""


class SettingError(YoloRocmError, ValueError):
    """An option has a value that can never work."""


class ModelError(YoloRocmError):
    """A model or its labels cannot be used."""


class UnreachableError(ModelError):
    """A server did not deliver a model."""


class DeviceError(YoloRocmError):
    """A device or its libraries are missing or have failed."""


class OutputError(YoloRocmError):
    """A file cannot be written."""


@contextmanager
def caused_by(setting: str) -> Iterator[None]:
    """Names the setting behind any error in the block that names none."""
    try:
        yield
    except YoloRocmError as error:
        error.setting = error.setting or setting
        raise


def reason(error: BaseException) -> str:
    """Another library's error as one clause, to quote in our own message."""
    if isinstance(error, KeyError) and error.args:
        return f'it has no "{error.args[0]}"'
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return " ".join(text.split())[:400].rstrip(".")


def expected(
    error: Exception, hint: str = "", kind: type[YoloRocmError] = YoloRocmError
) -> YoloRocmError:
    """The error itself if it is one of ours, and otherwise one that names it."""
    if isinstance(error, YoloRocmError):
        return error
    return kind(f"Unexpected {type(error).__name__}: {reason(error)}.", hint)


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


def require(
    name: str,
    need: str = "eval needs the extra yolo-rocm[eval]",
    packages: str = "hotcoco matplotlib",
) -> ModuleType:
    """Imports an optional module."""
    try:
        return import_module(name)
    except ImportError as error:
        hint = f"Install it with: {pip_command('install', *packages.split())}"
        raise YoloRocmError(f"{need}: {reason(error)}.", hint) from error
