"""What a file can do on POSIX alone: attributes, reserved space, advisory locks and sockets."""

import errno
import fcntl
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import IO


def set_attribute(path: Path, name: str, value: bytes) -> bool:
    """False on a file system that has none."""
    with suppress(OSError, AttributeError):  # Only Linux has setxattr.
        os.setxattr(path, name, value)
        return True
    return False


def get_attribute(path: Path, name: str) -> bytes | None:
    with suppress(OSError, AttributeError):
        return os.getxattr(path, name)
    return None


def allocate(file: IO[bytes], start: int, size: int) -> None:
    """Takes the space now, where the file system can."""
    try:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), start, size)
    except OSError as error:
        if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
            raise


def write_at(file: IO[bytes], offset: int, data: bytes) -> int:
    """Leaves the file's position alone. Returns how many bytes it wrote."""
    return os.pwrite(file.fileno(), data, offset)


def open_private(path: Path, mode: str) -> IO[bytes]:
    return open(path, mode, opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW, 0o600))


def try_lock(file: IO[bytes]) -> bool:
    """Held until the file is closed. `filelock` would empty a user's file of the same name."""
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def sync_folder(folder: Path) -> None:
    """Makes a rename in it durable."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def is_socket_abandoned(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(path) == errno.ECONNREFUSED
