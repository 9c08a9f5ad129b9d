"""Reads a list of paths, one per line, as it arrives."""

import codecs
import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from yolo_rocm.errors import InputError, reason
from yolo_rocm.inputs.urls import redact
from yolo_rocm.storage import text_encoding
from yolo_rocm.types import is_url

STDIN = "-"
_MAX_LINE = 16_384
_SEPARATOR = re.compile(r"[\r\n\0]")
_NOT_TEXT = re.compile(r"[\x01-\x08\x0e-\x19]")


def read_path_list(name: str) -> Iterator[str]:
    is_empty = True
    try:
        with nullcontext(sys.stdin.buffer) if name == STDIN else Path(name).open("rb") as file:
            assert isinstance(file, io.BufferedIOBase)
            for line in _lines(file):
                entry = line.strip("\ufeff\x1a").strip()
                if len(entry) > 1 and entry[0] == entry[-1] == '"':  # Explorer's "Copy as path".
                    entry = entry[1:-1]
                if entry and not entry.startswith("# "):
                    is_empty = False
                    yield entry if name == STDIN else _beside_list(entry, name)
        if is_empty:
            raise ValueError("it is empty")
    except (OSError, ValueError) as error:
        raise InputError(
            f'Cannot read the list "{redact(name)}": {reason(error)}.',
            "Give one path or URL per line.",
        ) from error


def _lines(file: io.BufferedIOBase) -> Iterator[str]:
    chunk = file.read1(65536)
    # Only a byte order mark counts: NULs may separate names, which need not be valid UTF-8.
    encoding = text_encoding(chunk[:2], ("utf-16",), default=sys.getfilesystemencoding())
    errors = "replace" if encoding == "utf-16" else "surrogateescape"
    decoder = codecs.getincrementaldecoder(encoding)(errors)
    chunk = chunk.removeprefix(codecs.BOM_UTF8) or chunk
    rest = ""
    while chunk:
        text = rest + decoder.decode(chunk)
        *lines, rest = _SEPARATOR.split(text)
        if len(rest) > _MAX_LINE or _NOT_TEXT.search(text):
            raise ValueError("it is not a list of paths")
        yield from lines
        chunk = file.read1(65536)
    yield rest + decoder.decode(b"", final=True)


def _beside_list(entry: str, list_name: str) -> str:
    """Data sets often list their images relative to the list."""
    if is_url(entry) or os.path.lexists(entry):
        return entry
    beside = str(Path(list_name).parent / entry)
    return beside if os.path.lexists(beside) else entry
