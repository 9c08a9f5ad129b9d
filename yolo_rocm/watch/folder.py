"""Writes in the storage folder, for its owner alone and never over someone else's file."""

import json
import os
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from yolo_rocm.errors import OutputError
from yolo_rocm.system.files import replacing, versioned_json, writing
from yolo_rocm.system.posix_files import open_private, try_lock

STATE_FORMAT = 1
MOVE_IT = 'If it is your own file, move it, or set another "folder" under "storage".'


def encode(fields: Any) -> bytes:
    return json.dumps(fields, ensure_ascii=False).encode(errors="backslashreplace")


def is_plain_file(path: Path) -> bool:
    return os.path.isfile(path) and not path.is_symlink()


def make_folder(folder: Path) -> list[Path]:
    """Returns the folders that it had to make."""
    missing = [one for one in (*reversed(folder.parents), folder) if not os.path.isdir(one)]
    for one in missing:
        one.mkdir(0o700, exist_ok=True)
    return missing


def make_private(path: Path) -> None:
    with suppress(OSError):  # It may be gone, or on a file system that has no modes.
        mode = path.lstat().st_mode
        if mode & 0o077 and not stat.S_ISLNK(mode):
            path.chmod(mode & 0o700)


@contextmanager
def replacing_privately(path: Path, scratch: Path, durable: bool = False) -> Iterator[Path]:
    make_private(path)  # The new file takes the old one's mode.
    with writing(path), replacing(path, scratch, durable):
        open_private(scratch, "wb").close()
        yield scratch


def lock(folder: Path) -> IO[bytes]:
    """Held until it is closed."""
    with writing(folder / "lock"):
        if try_lock(file := open_private(folder / "lock", "ab")):
            return file
    file.close()
    raise OutputError(
        f'Another yolo-rocm watch is using "{folder}".',
        "Stop it, or give this one a folder of its own.",
    )


def reading_state(path: Path, hint: str) -> AbstractContextManager[dict[str, Any]]:
    hint = f"{MOVE_IT} If not, delete it. {hint}"
    return versioned_json(path.read_bytes, f'"{path}"', STATE_FORMAT, OutputError, hint)


def is_state(path: Path, first_field: str) -> bool:
    """Whether it begins as `save_state` writes it, but for white space."""
    head = f'{{"format":{STATE_FORMAT},"{first_field}":'.encode()
    if is_plain_file(path):
        with suppress(OSError), path.open("rb") as file:
            return b"".join(file.read(100).split()).startswith(head)
    return False


def save_state(path: Path, fields: dict[str, Any], tail: bytes = b"") -> None:
    if os.path.lexists(path) and not is_state(path, next(iter(fields))):
        raise OutputError(f'"{path}" is not as watch wrote it, so it is left alone.', MOVE_IT)
    scratch = path.with_name(f".yolo-rocm-{path.stem}.partial")
    with replacing_privately(path, scratch, durable=True):
        scratch.write_bytes(encode({"format": STATE_FORMAT, **fields}) + tail)
