"""Turns a file's bytes into text, and any text into one safe line."""

import json
import re
from pathlib import Path

_NOT_TEXT = re.compile(r"[\x00-\x08\x0e-\x1f\udc80-\udcff]")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def read_limited(path: Path, megabytes: int) -> bytes:
    """Raises ValueError for a larger file, without reading it."""
    limit = megabytes * 1_000_000
    if (size := path.stat().st_size) <= limit:
        with path.open("rb") as file:
            data = file.read(-1 if size else limit + 1)  # A pipe or a device shows no size.
        if len(data) <= limit:
            return data
    raise ValueError(f"it is larger than {megabytes:,} MB")


def read_text(path: Path, megabytes: int) -> str:
    return decode_text(read_limited(path, megabytes))


def decode_text(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, with "\\n" for every line end. Raises ValueError for all else."""
    text = data.decode(json.detect_encoding(data), "surrogateescape")
    # DOS ends a file with Ctrl-Z, and files that were joined have marks inside.
    text = re.sub("\r\n?", "\n", text.rstrip("\x1a").replace("\ufeff", ""))
    if found := _NOT_TEXT.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise ValueError(f"line {line} is not UTF-8 text, so save it as UTF-8")
    return text


def printable(text: str) -> str:
    """Escapes what would start a new line or drive the terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
