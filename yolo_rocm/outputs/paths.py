"""Chooses each source's output path, and refuses one that would overwrite an input."""

import functools
import glob
import hashlib
import itertools
import logging
import os
import re
import urllib.parse
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from yolo_rocm.errors import OutputError
from yolo_rocm.inputs.credentials import redact, untagged
from yolo_rocm.inputs.sources import is_pattern, single_source
from yolo_rocm.inputs.suffixes import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from yolo_rocm.system.files import check_writable
from yolo_rocm.types import Source, is_url

log = logging.getLogger(__name__)

ABSOLUTE_FOLDER = "_absolute"
"""Holds the outputs of inputs that lie outside the root, under their absolute paths."""
_LONGEST_NAME_BYTES = 200
_LONGEST_FILE_NAME_BYTES = 255
_LISTED_FOLDERS = 1024


class OutputPaths:
    def __init__(self, arguments: Sequence[str], has_list: bool, other_inputs: Sequence[Path]):
        """Paths are relative to the folder that all `arguments` share.

        A list is read as it goes, so with one they are relative to the working folder.
        """
        sources = {text: single_source(text) for text in arguments}
        files = [_absolute(text) for text, source in sources.items() if source and source.is_file]
        folders = [_fixed_part(text) for text, source in sources.items() if source is None]
        roots = [*folders, *(file.parent for file in files)]
        self._root = Path.cwd() if has_list or not roots else Path(os.path.commonpath(roots))
        self.inputs = [*files, *folders]
        """The files and folders that were named."""
        self._files: set[tuple[int, int] | None] = set()
        self.protect([*files, *other_inputs])
        self._input_folders = [f.resolve() for f in folders]
        self._output_folders: list[Path] = []
        self.skipped_folders: list[Path] = []
        """Output folders inside an input folder. Their files are not taken as inputs."""

    @property
    def root(self) -> str:
        """Relative to the working folder, so that it stays the same when a whole tree moves."""
        return os.path.relpath(self._root)

    def protect(self, inputs: Sequence[Path]) -> None:
        self._files.update(map(_identity, inputs))

    def add_output_folder(self, folder: Path) -> None:
        real = folder.resolve()
        holds_inputs = self.holds_input_folder(folder)
        self._output_folders.append(real)
        if not holds_inputs and any(map(real.is_relative_to, self._input_folders)):
            self.skipped_folders.append(real)
            if real.exists():
                log.info('What is in the output folder "%s" is not taken as input.', folder)

    def holds_input_folder(self, folder: Path) -> bool:
        return any(inputs.is_relative_to(folder.resolve()) for inputs in self._input_folders)

    def check_listed(self, entry: str) -> None:
        """A list is read as it goes, so one of its files could be overwritten before its turn."""
        if not self._output_folders or is_url(entry):
            return
        real = Path(os.path.realpath(entry))
        for folder in self._output_folders:
            if real.is_relative_to(folder) or (folder.is_relative_to(real) and real.is_dir()):
                raise OutputError(
                    f'Writing to "{folder}" would overwrite an input: '
                    f'the list has "{redact(entry)}".',
                    "Choose an output folder that holds no inputs.",
                )

    def has_earlier_output(self) -> bool:
        return any(folder.is_dir() and any(folder.iterdir()) for folder in self._output_folders)

    def relative_path(self, source: Source) -> Path:
        if not source.is_file:
            return _path_for_address(source.name)
        path = _absolute(source.location)
        if source.stream:
            path = renamed(path, path.stem, f"#{source.stream + 1}{path.suffix}")
        if path.is_relative_to(self._root):
            return path.relative_to(self._root)
        return Path(ABSOLUTE_FOLDER, *path.parts[1:])

    def check_not_input(self, target: Path, source: Source | None = None) -> None:
        """With a `source`, the target is a picture, so any file in an input folder is an input."""
        identity = _identity(target)
        if identity is None:
            return
        is_input = identity in self._files
        if source is not None:
            real = target.resolve()
            is_input |= source.is_file and identity == _identity(Path(source.location))
            is_skipped = any(map(real.is_relative_to, self.skipped_folders))
            is_input |= any(map(real.is_relative_to, self._input_folders)) and not is_skipped
        if is_input:
            raise OutputError(
                f'Writing "{target}" would overwrite an input.', "Choose another output path."
            )

    def check_table(self, flag: str, path: Path) -> None:
        """Refuses any image or video name, as it may be an input in a folder, glob or list."""
        self.check_not_input(path)
        if path.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
            raise OutputError(
                f'{flag} is for text or a table, and "{path}" names a picture or a video.',
                f"Put the file to write after {flag}. Use --output for drawn files.",
            )
        check_writable(path)


class NumberedFiles:
    """Finds the frames' labels or the crops of one input, among those of many in one folder."""

    def __init__(self, pattern: str) -> None:
        """Its first group is the start of a file's name, which is the input's."""
        self._pattern = re.compile(pattern, re.DOTALL)
        self._listed = functools.lru_cache(_LISTED_FOLDERS)(self._list)

    def of(self, start: Path) -> list[Path]:
        return [start.parent / name for name in self._listed(start.parent).get(start.name, ())]

    def _list(self, folder: Path) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        with suppress(OSError), os.scandir(folder) as entries:
            for name in sorted(entry.name for entry in entries):
                if match := self._pattern.fullmatch(name):
                    names.setdefault(match[1], []).append(name)
        return names


def renamed(path: Path, start: str, ending: str) -> Path:
    """`path` with the name `start + ending`. `start` is shortened if the name is too long."""
    fits = len(os.fsencode(start + ending)) <= _LONGEST_FILE_NAME_BYTES
    return path.with_name((start if fits else safe_name(start)) + ending)


def first_unused(path: Path, is_used: Callable[[Path], bool]) -> Path:
    """`path`, or else a-2.mp4, a-3.mp4 and so on."""
    others = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(itertools.filterfalse(is_used, itertools.chain([path], others)))


def is_inside(path: str | Path, folder: Path) -> bool:
    """True for the folder itself too. Links are followed, and neither need exist."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def has_frame_files(folder: Path, name: str) -> bool:
    """Whether `folder` holds the crops or labels of a frame of `name`."""
    return any(folder.glob(f"{glob.escape(name)}_{'[0-9]' * 6}*"))


def safe_name(text: str) -> str:
    """Any text as one harmless file name. Different texts give different names."""
    name = (
        re.sub(r"[^\w .()+-]|^\.", "_", text).encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore")
    )
    return name if name == text and name else f"{name}-{_short_hash(text)}"


def _path_for_address(name: str) -> Path:
    """A URL or a camera's device. `name` has no password in it."""
    shown = untagged(name)
    address, _, query = (shown.partition("://")[2] if is_url(name) else shown).partition("?")
    query += name.removeprefix(shown)
    host, *rest = address.split("/")
    parts = [host.rpartition("@")[2].replace(":", "_"), *map(urllib.parse.unquote, rest)]
    path = Path(*([safe_name(part) for part in parts if part] or ["stream"]))
    return path.with_stem(f"{path.stem}-{_short_hash(query)}") if query else path


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:10]


def _absolute(text: str | Path) -> Path:
    return Path(os.path.normpath(Path(text).absolute()))


def _fixed_part(text: str) -> Path:
    """A folder, or the part of a glob before its first wildcard."""
    if not is_pattern(text):
        return _absolute(text)
    return _absolute(Path(*itertools.takewhile(lambda p: not glob.has_magic(p), Path(text).parts)))


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino
