"""Changes a file that is the user's, and keeps its encoding, line ends, owner, mode and links."""

import errno
import json
import os
import re
import shutil
from difflib import SequenceMatcher
from pathlib import Path

from yolo_rocm.system.files import replacing
from yolo_rocm.system.posix_files import sync_folder

_CANNOT_REPLACE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY, errno.EXDEV)
_LINE_END = re.compile(r"(\r\n?|\n)")


def encoded_like(data: bytes, old: str, new: str) -> bytes:
    """`old` is `data` as text, line for line. The lines that `new` keeps also keep their bytes."""
    encoding = json.detect_encoding(data).removesuffix("-sig")
    if encoding in ("utf-16", "utf-32"):
        encoding += "-le" if data.startswith(b"\xff") else "-be"
    stored = data.decode(encoding)
    mark, body = "\ufeff" * stored.startswith("\ufeff"), stored.rstrip("\x1a")
    parts = _LINE_END.split(body.removeprefix(mark))
    usual = parts[1] if parts[1:] else "\n"
    stored_lines = list(zip(parts[::2], [*parts[1::2], usual], strict=True))
    lines = [(line, usual) for line in new.split("\n")]
    matcher = SequenceMatcher(None, old.split("\n"), new.split("\n"), autojunk=False)
    for source, target, size in matcher.get_matching_blocks():
        lines[target : target + size] = stored_lines[source : source + size]
    text = "".join(line + end for line, end in lines).removesuffix(lines[-1][1])
    return (mark + text + stored[len(body) :]).encode(encoding)


def is_read_only(path: Path) -> bool:
    """Root could write a file that has no write bit, but whoever cleared them meant it."""
    return not (path.is_file() and path.stat().st_mode & 0o222 and os.access(path, os.W_OK))


def rewrite(path: Path, data: bytes, spare: Path) -> None:
    """Atomic and durable, where the file can be replaced by another that is like it.

    One that is a mount point, is in a read-only folder, is another user's or has hard links is
    written in place. Until that is done, `spare` holds a copy of the old one.
    """
    path = path.resolve()
    if path.stat().st_nlink == 1:
        try:
            return _replace(path, data)
        except OSError as error:
            if error.errno not in _CANNOT_REPLACE:
                raise
    old = path.read_bytes()
    with replacing(spare, durable=True) as copy:
        copy.touch(0o600)
        copy.write_bytes(old)
    sync_folder(spare.parent)
    try:
        _overwrite(path, data)
    except OSError:
        _overwrite(path, old)
        spare.unlink()
        raise
    spare.unlink()


def _replace(path: Path, data: bytes) -> None:
    status = path.stat()
    with replacing(path, durable=True) as new:
        new.touch(0o600)
        if hasattr(os, "chown"):
            os.chown(new, status.st_uid, status.st_gid)
        shutil.copystat(path, new)  # Also its access control list.
        new.write_bytes(data)
    sync_folder(path.parent)


def _overwrite(path: Path, data: bytes) -> None:
    with path.open("r+b") as file:
        file.write(data)
        file.truncate()
        os.fsync(file.fileno())
