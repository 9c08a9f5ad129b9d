"""Expands files, folders, globs, URLs and lists into single sources, lazily and in order."""

import codecs
import glob
import io
import json
import os
import re
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import nullcontext, suppress
from functools import partial
from itertools import groupby
from pathlib import Path

from yolo_rocm.errors import InputError, reason
from yolo_rocm.inputs.credentials import UrlSource, display_name, escape_login, redact
from yolo_rocm.inputs.given import source_of
from yolo_rocm.inputs.images import SIGNATURE_BYTES, looks_like_image
from yolo_rocm.inputs.suffixes import IMAGE_SUFFIXES, VIDEO_SUFFIXES, suffix_of
from yolo_rocm.settings.reading import ReadingSettings
from yolo_rocm.types import GivenImage, Source, SourceKind, is_url

_LIVE_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps")
_FEW_IMAGES = 16
_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)*")
_WEBCAM = re.compile(r"[0-9]{1,2}|/dev/(video[0-9]+|v4l/.+)")

STDIN = "-"
_MAX_LINE = 16_384
_SEPARATOR = re.compile(r"[\r\n\0]")
_NOT_TEXT = re.compile(r"[\x01-\x08\x0e-\x19]|\x00{1024}")


def expand(
    items: Iterable[GivenImage],
    skipped_folders: Collection[Path] = (),
    ignored: Counter[str] | None = None,
    max_pixels: int = ReadingSettings.max_pixels,
) -> Iterator[Source]:
    """`skipped_folders` hold our own output, and are left out of folders and globs.

    `ignored` counts their hidden entries, and by suffix their files of other types.
    """
    ignored = Counter() if ignored is None else ignored
    skipped = {os.path.realpath(folder) for folder in skipped_folders}
    for number, item in enumerate(items):
        if isinstance(item, str | os.PathLike):
            yield from _expand_text(os.fspath(item), skipped, ignored)
        else:
            yield source_of(item, f"image {number}", max_pixels)


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Numbers count by their value, so 2.jpg comes before 10.jpg."""
    ordered = sorted(names)
    ordered.sort(key=partial(_NUMBER.sub, _sortable))
    return ordered


def _sortable(number: re.Match[str]) -> str:
    """One point starts a fraction, as in a time. More are in a date or a version."""
    parts = number[0].split(".")
    fraction = [parts.pop()] if len(parts) == 2 else []
    wholes = (part.lstrip("0") for part in parts)
    return ".".join([*(f"0{chr(len(digits))}{digits}" for digits in wholes), *fraction])


def as_frames(arguments: Iterable[str]) -> list[str]:
    """Puts numbered images in their order, where a shell's wildcard gave 1, 10, 100, 2."""
    frames: list[str] = []
    for _, group in groupby(arguments, partial(_NUMBER.sub, "0")):
        names = list(group)
        # Most locales ignore punctuation when they sort.
        is_sorted = names in (sorted(names), sorted(names, key=partial(re.sub, r"[\W_]", "")))
        is_shuffled = is_sorted and _kind_by_suffix(names[0]) == "image"
        frames += in_natural_order(names) if is_shuffled else names
    return frames


def is_pattern(text: str) -> bool:
    return glob.has_magic(text) and not is_url(text) and not os.path.lexists(text)


def single_source(text: str) -> Source | None:
    """None for a folder or a glob."""
    if is_url(text):
        return _url_source(text)
    if os.path.isdir(text) or is_pattern(text):
        return None
    if _WEBCAM.fullmatch(text) and not os.path.isfile(text):
        device = f"/dev/video{text}" if text.isdecimal() else text
        return Source("live", device, device)
    if redact(text) != text:
        return _mistyped_url(text)
    return Source(_kind_by_suffix(text) or _kind_by_content(text), text, text)


def few_images(items: object) -> int | None:
    """How many, if `items` is a short list of images."""
    if not isinstance(items, list | tuple) or len(items) > _FEW_IMAGES:
        return None
    sources = (single_source(os.fspath(i)) for i in items if isinstance(i, str | os.PathLike))
    return len(items) if all(source and source.kind == "image" for source in sources) else None


def _expand_text(text: str, skipped: set[str], ignored: Counter[str]) -> Iterator[Source]:
    if source := single_source(text):
        yield source
        return
    is_empty = True
    for source in (_glob if is_pattern(text) else _walk)(text, skipped, ignored):
        is_empty = False
        yield source
    if is_empty and redact(text) != text:
        yield _mistyped_url(text)
    elif is_empty:
        problem = InputError(f'There are no images or videos in "{text}".', "Check the path.")
        yield Source("failed", text, error=problem)


def _mistyped_url(text: str) -> Source:
    name = redact(text)
    problem = InputError(
        f'"{name}" is neither a file nor a URL.',
        'Check the path, or start a URL with its scheme, such as "rtsp://" or "http://".',
    )
    return UrlSource("failed", name, error=problem, given=text)


def _glob(pattern: str, skipped: set[str], ignored: Counter[str]) -> Iterator[Source]:
    inside_skipped = tuple(folder + os.sep for folder in skipped)
    for path in in_natural_order(glob.iglob(pattern, recursive=True)):  # noqa: PTH207
        if skipped and (os.path.realpath(path) + os.sep).startswith(inside_skipped):
            continue
        if os.path.isdir(path):
            if not re.search(r"\*\*(/\*)?$", pattern):  # ** already lists a folder's contents.
                yield from _walk(path, skipped, ignored)
        elif kind := _kind_by_suffix(path):
            yield Source(kind, path, path)
        else:
            ignored[_file_type(path)] += 1


def _walk(
    folder: str, skipped: set[str], ignored: Counter[str], ancestors: tuple[str, ...] = ()
) -> Iterator[Source]:
    real = os.path.realpath(folder)
    if real in ancestors or real in skipped:  # An ancestor means a loop of links.
        return
    try:
        with os.scandir(folder) as entries:
            # Names alone, with "/" marking a folder, so that a million fit in little memory.
            names = in_natural_order(e.name + "/" * e.is_dir() for e in entries)
    except OSError as error:
        problem = InputError(f'Cannot list "{folder}": {reason(error)}.', "Check its permissions.")
        yield Source("failed", folder, error=problem)
        return
    prefix = os.path.join(folder, "")  # noqa: PTH118
    for name in names:
        path = prefix + name.rstrip("/")
        if name.startswith("."):
            ignored["hidden"] += 1
        elif name.endswith("/"):
            yield from _walk(path, skipped, ignored, (*ancestors, real))
        elif kind := _kind_by_suffix(name):
            yield Source(kind, path, path)
        else:
            ignored[_file_type(name)] += 1


def _file_type(path: str) -> str:
    suffix = re.search(r"\.[a-z][a-z0-9]{0,7}$", path.lower())
    return suffix[0] if suffix else "with another ending"


def _url_source(text: str) -> Source:
    name, scheme, url = display_name(text), text.partition(":")[0].lower(), escape_login(text)
    if scheme in _LIVE_SCHEMES:
        return UrlSource("live", name, url, given=text)
    if scheme not in ("http", "https"):
        problem = InputError(f'Cannot open "{name}".', "Use an http(s), rtsp(s) or rtmp(s) URL.")
        return UrlSource("failed", name, error=problem, given=text)
    is_image = _kind_by_suffix(url.partition("?")[0]) == "image"
    return UrlSource("image" if is_image else "web", name, url, given=text)


def _kind_by_suffix(path: str) -> SourceKind | None:
    suffix = suffix_of(path)
    return "image" if suffix in IMAGE_SUFFIXES else "video" if suffix in VIDEO_SUFFIXES else None


def _kind_by_content(path: str) -> SourceKind:
    if os.path.isfile(path):  # A pipe can be read only once.
        with suppress(OSError), Path(path).open("rb") as file:
            start = file.read(SIGNATURE_BYTES)
            return "video" if start and not looks_like_image(start) else "image"
    return "image"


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
    # Three bytes can show only a byte order mark. With more, NULs between names look like UTF-16.
    encoding = json.detect_encoding(chunk[:3].ljust(3))
    decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")  # Names are any bytes.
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
