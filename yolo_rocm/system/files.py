"""Files on disk: atomic writes, locks and versioned JSON."""

import hashlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from yolo_rocm.errors import OutputError, YoloRocmError, reason


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def writing(path: Path | str) -> Iterator[None]:
    """Turns a failure to write `path` into an error with the fix."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(
            f'Cannot write "{path}": {reason(error)}.',
            "Choose a place that you may write to and that has free space.",
        ) from error


@contextmanager
def replacing(path: Path, scratch: Path | None = None, durable: bool = False) -> Iterator[Path]:
    """Yields a scratch path, whose file or folder replaces `path` if the block ends well.

    A `scratch` of the caller's choice is one that it can find after a kill. A `durable` file also
    survives a power cut.
    """
    if path.exists() and not (path.is_file() or path.is_dir()):
        yield path  # A device or a pipe must be written to, not replaced.
        return
    target = path if scratch else path.resolve()  # A link is kept.
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = scratch or target.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        yield scratch
        if durable:
            with scratch.open("rb") as file:
                os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(target, scratch)
        scratch.replace(target)
    except BaseException:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.unlink(missing_ok=True)
        raise


def own_scratch(path: Path) -> Path:
    """The same each time, so that writing `path` again takes away what a kill left."""
    return path.with_name(f".{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:12]}.partial")


def write_file(path: Path, data: bytes, scratch: Path | None = None, durable: bool = False) -> None:
    """Writes the whole file or nothing."""
    with writing(path), replacing(path, scratch, durable) as new:
        new.write_bytes(data)


def check_format(name: str, stored: int, newest: int, kind: type[YoloRocmError]) -> None:
    if stored > newest:
        message = f"{name} has format {stored}, and this release reads up to {newest}."
        raise kind(message, "Upgrade yolo-rocm.")


@contextmanager
def versioned_json(
    read: Callable[[], bytes], name: str, newest: int, kind: type[YoloRocmError], hint: str
) -> Iterator[dict[str, Any]]:
    """Yields the fields, unless their "format" is too new. A bad field in the block is damage."""
    try:
        fields = json.loads(read())
        if not isinstance(fields, dict):
            raise ValueError("it is not a JSON object")
        if not re.fullmatch(r"\s*[0-9]{1,9}(\.0*)?\s*", str(fields["format"])):
            raise ValueError('its "format" is not a whole number')
        fields["format"] = int(float(fields["format"]))
        check_format(name, fields["format"], newest, kind)
        yield fields
    except OSError as error:
        raise kind(f"Cannot read {name}: {reason(error)}.", hint) from error
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
        raise kind(f"{name} is damaged: {reason(error)}.", hint) from error


def take_lock(path: Path, if_held: OutputError) -> FileLock:
    """Makes its folder, and does not wait. Any thread may release it."""
    lock = FileLock(path, timeout=0, thread_local=False)
    with writing(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise if_held from None
    return lock


def check_writable(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuses, before any slow work, an output that is an input or that cannot be written."""
    with writing(path):
        if path.is_dir():
            raise OutputError(f'Cannot write "{path}": it is a folder.', "Give a file name.")
        if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
            raise OutputError(
                f'Writing "{path}" would overwrite an input.', "Choose another output path."
            )
        _check_access(path)


def check_writable_folder(folder: Path) -> None:
    with writing(folder):
        _check_access(folder / "a file")


def _check_access(path: Path) -> None:
    nearest = next(p for p in (path, *path.absolute().parents) if p.exists())
    if nearest != path and not nearest.is_dir():
        raise NotADirectoryError(f'"{nearest}" is not a folder')
    if not os.access(nearest, os.W_OK):
        raise PermissionError("Permission denied")
