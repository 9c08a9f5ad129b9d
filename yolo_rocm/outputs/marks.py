"""The mark by which we know our own files: what one was made from, and a digest of its bytes.

Pictures, video and Parquet hold their mark. Text has no room for one, so it gets an extended
attribute, or a row in the cache where the file system has none.

A mark is the text `yolo-rocm 1,FIRST,LISTING,HIDDEN,DIGEST`: the format's version, the fields of
`Origin`, and the digest. A video has it in its `comment` tag, and Parquet under `yolo_rocm.mark`.
"""

import hashlib
import os
import re
import struct
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from yolo_rocm.system.cache import state_folder
from yolo_rocm.system.posix_files import get_attribute, set_attribute

_DIGEST_LENGTH = 16
UNFINISHED = "0" * _DIGEST_LENGTH
"""The digest of a video or a Parquet file until it is closed."""
_MARK = re.compile(rb"yolo-rocm 1,(\w*),([\w-]*),(\w*),([0-9a-f]{16})")
_WINDOW_BYTES = 16_384
"""A file's own marks lie this near to its start or its end."""
_CHECKSUM_BYTES = 4
"""In a PNG a checksum follows the mark, so the digest leaves out these bytes too."""
_ATTRIBUTE = "user.yolo-rocm"
_TABLE = "marks.sqlite"


class Origin(NamedTuple):
    """What a file was made from. Every field is a hash or a fixed word, so it may be published."""

    first_input: str
    listing: str = ""
    """For a file that covers a whole run: how many inputs were named, and which."""
    hidden: str = ""
    """The classes that --blur hid in it."""


class Mark(NamedTuple):
    origin: Origin
    digest: str = UNFINISHED

    def __str__(self) -> str:
        return ",".join(("yolo-rocm 1", *self.origin, self.digest[:_DIGEST_LENGTH]))

    @classmethod
    def parse(cls, match: re.Match[bytes]) -> Self:
        *origin, digest = (field.decode() for field in match.groups())
        return cls(Origin(*origin), digest)


def read_mark(path: Path) -> Mark | None:
    with path.open("rb") as file:
        if inside := _marks_in(file):
            return inside[max(inside)]
    match = _MARK.fullmatch(_attached_mark(path))
    return Mark.parse(match) if match else None


def is_unchanged(path: Path, mark: Mark) -> bool:
    with path.open("rb") as file:
        return mark.digest == UNFINISHED or mark.digest == _digest(file)


def with_mark(data: bytes, suffix: str, origin: Origin) -> bytes | None:
    """An encoded picture with its mark. None if the format has no room for one."""
    if (embed := _EMBEDDERS.get(suffix.lower())) is None:
        return None
    digest = _digest(BytesIO(embed(data, str(Mark(origin)).encode())))
    return embed(data, str(Mark(origin, digest)).encode())


def seal(path: Path) -> None:
    """Fills in the digest of a closed file that holds an unfinished mark."""
    with path.open("r+b") as file:
        digest = _digest(file)
        for start, mark in _marks_in(file).items():
            file.seek(start)
            file.write(str(Mark(mark.origin, digest)).encode())


def attach(path: Path, mark: Mark, scratch: Path | None = None) -> bool:
    """Marks a file from outside. Returns False if that took the slow way, through the cache.

    `scratch` is the file that is about to take its place.
    """
    if set_attribute(scratch or path, _ATTRIBUTE, str(mark).encode()):
        return True
    _in_cache("REPLACE INTO marks VALUES (?, ?)", _key(path), str(mark).encode())
    return False


def _attached_mark(path: Path) -> bytes:
    mark = get_attribute(path, _ATTRIBUTE)
    return mark or _in_cache("SELECT mark FROM marks WHERE path = ?", _key(path))


def _in_cache(statement: str, *values: bytes) -> bytes:
    """The first value that it selects. An error only loses a mark, which keeps that file safe."""
    import sqlite3

    with suppress(OSError, sqlite3.Error):
        state_folder().mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(state_folder() / _TABLE, isolation_level=None)) as table:
            table.execute("PRAGMA synchronous = OFF")
            table.execute("CREATE TABLE IF NOT EXISTS marks (path PRIMARY KEY, mark) WITHOUT ROWID")
            for (value,) in table.execute(statement, values):
                return bytes(value)
    return b""


def _key(path: Path) -> bytes:
    return hashlib.blake2b(os.fsencode(os.path.realpath(path)), digest_size=12).digest()


def _marks_in(file: BinaryIO) -> dict[int, Mark]:
    """By their offsets. An MP4 has its tags at both ends."""
    marks = {}
    for start in {0, max(0, file.seek(0, os.SEEK_END) - _WINDOW_BYTES)}:
        file.seek(start)
        for match in _MARK.finditer(file.read(_WINDOW_BYTES)):
            marks[start + match.start()] = Mark.parse(match)
    return marks


def _digest(file: BinaryIO) -> str:
    """Of all but its marks."""
    digest, position = hashlib.sha256(), 0
    for start, mark in [*sorted(_marks_in(file).items()), (file.seek(0, os.SEEK_END), None)]:
        file.seek(position)
        while position < start and (chunk := file.read(min(start - position, 1 << 20))):
            digest.update(chunk)
            position += len(chunk)
        position += len(str(mark)) + _CHECKSUM_BYTES
    return digest.hexdigest()[:_DIGEST_LENGTH]


def _in_jpeg(data: bytes, mark: bytes) -> bytes:
    """An APP15 segment, after JFIF's. Galleries would show a comment as the caption."""
    end = 4 + int.from_bytes(data[4:6])
    return b"".join((data[:end], b"\xff\xef", (len(mark) + 2).to_bytes(2), mark, data[end:]))


def _in_png(data: bytes, mark: bytes) -> bytes:
    """A private chunk after the header."""
    chunk, end = b"yrMK" + mark, 33
    length, checksum = (len(chunk) - 4).to_bytes(4), zlib.crc32(chunk).to_bytes(4)
    return b"".join((data[:end], length, chunk, checksum, data[end:]))


def _in_webp(data: bytes, mark: bytes) -> bytes:
    """A last chunk, of a type that readers skip."""
    body = data[8:] + struct.pack("<4sI", b"MARK", len(mark)) + mark + b"\0" * (len(mark) % 2)
    return struct.pack("<4sI", b"RIFF", len(body)) + body


_EMBEDDERS: dict[str, Callable[[bytes, bytes], bytes]] = {
    ".jpg": _in_jpeg,
    ".jpeg": _in_jpeg,
    ".png": _in_png,
    ".webp": _in_webp,
    # These find their pixels by offset, so what follows is never read.
    **dict.fromkeys((".bmp", ".tif", ".tiff"), bytes.__add__),
}
