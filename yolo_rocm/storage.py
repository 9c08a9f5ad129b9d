"""Writes files whole or not at all."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from yolo_rocm.errors import OutputError, reason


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
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path that replaces `path` when the block ends without an error."""
    with writing(path):
        if path.exists() and not path.is_file():
            yield path  # A device or a pipe must be written to, not replaced.
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = target.with_name(f".{secrets.token_hex(6)}.partial")
        try:
            yield scratch
            with suppress(FileNotFoundError):
                shutil.copymode(target, scratch)
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)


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
