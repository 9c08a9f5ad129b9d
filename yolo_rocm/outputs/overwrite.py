"""The one rule for which files a command may replace or delete, without --overwrite.

It is a file that we wrote, that has not changed since, and that came from the same inputs or from
a single image.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Protocol, Self

from yolo_rocm.errors import OutputError
from yolo_rocm.inputs.credentials import display_name, redact
from yolo_rocm.outputs.ledger import name_key
from yolo_rocm.outputs.marks import Mark, Origin, attach, is_unchanged, read_mark, with_mark
from yolo_rocm.settings.classes import split_names
from yolo_rocm.settings.outputs import OutputSettings
from yolo_rocm.system.files import replacing, writing
from yolo_rocm.types import Source, is_url

# What a mark has in place of its first input's hash.
DISPOSABLE = "any"
"""The file came from a single image, or holds no result."""
LIVE = "live"
"""It came from a camera or a pipe, which never gives the same input again."""
_MIXED = "mixed"
"""Runs on different inputs have added to it."""

_SAMPLE_BYTES = 16_384


class Guard:
    """Checks, writes and marks the files that are made from one input."""

    _kept_when_empty: tuple[str, ...] = (".txt",)
    """An empty label file says that a scene is empty, which someone may have decided."""

    def __init__(self, origin: Origin, overwrite: bool, is_one_image: bool = False) -> None:
        self._origin, self._overwrite, self._is_one_image = origin, overwrite, is_one_image
        self.unmarked_since_ns: int | None = None
        """For a resumed job whose files have no marks: those that are this new are its own."""

    @classmethod
    def of_names(cls, names: Iterable[object], overwrite: bool) -> Self:
        """For an input that is known by its paths, such as a model or a data set."""
        paths = (os.path.realpath(n) if os.path.exists(n) else n for n in map(str, names))
        return cls(Origin(_hash(*map(os.fsencode, paths))), overwrite)

    @property
    def origin(self) -> Origin:
        """What new files are marked with."""
        return self._origin._replace(first_input=DISPOSABLE) if self._is_one_image else self._origin

    def check(self, *paths: Path) -> None:
        """Refuses a file that may not be replaced."""
        self._refuse(paths, self._repeats)

    def is_ours(self, path: Path) -> bool:
        """Whether it may be replaced even without --overwrite."""
        return not self._objection(path, self._repeats)

    def write(self, path: Path, data: bytes, scratch: Path | None = None) -> None:
        """Writes the whole file or nothing."""
        self.check(path)
        marked = with_mark(data, path.suffix, self.origin)
        with writing(path), replacing(path, scratch) as new:
            new.write_bytes(marked or data)
            if not marked and new.is_file():
                attach(path, Mark(self.origin, hashlib.sha256(data).hexdigest()), new)

    def make_way(self, path: Path) -> None:
        """Call it before opening a file that is written in place."""
        self.check(path)
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.is_file() and path.stat().st_nlink > 1:  # Its other name must keep its bytes.
                path.resolve().unlink()

    def delete(self, paths: list[Path]) -> None:
        """Deletes files that a resumed job makes afresh: all of them, or none."""
        self._refuse(paths, lambda _: True)
        for path in paths:
            with writing(path):
                path.unlink(missing_ok=True)

    def _repeats(self, earlier: Origin) -> bool:
        return earlier.first_input == self._origin.first_input

    def _refuse(self, paths: Iterable[Path], repeats: Callable[[Origin], bool]) -> None:
        for path in () if self._overwrite else paths:
            if objection := self._objection(path, repeats):
                raise OutputError(
                    f'"{path}" would be replaced, but it {objection}.',
                    "Choose another path, or add --overwrite to replace it.",
                )

    def _objection(self, path: Path, repeats: Callable[[Origin], bool]) -> str | None:
        if not os.path.isfile(path):  # A pipe or a device keeps nothing.
            return None
        with writing(path):
            if not (status := path.stat()).st_size and path.suffix not in self._kept_when_empty:
                return None
            if (mark := read_mark(path)) is None:
                since = self.unmarked_since_ns
                is_ours = since is not None and status.st_mtime_ns >= since
                return None if is_ours else "is not marked as a file that yolo-rocm wrote"
            if mark.origin.first_input == LIVE:
                return "came from a camera or a pipe, and cannot be made again"
            if not is_unchanged(path, mark):
                return "has changed since yolo-rocm wrote it"
        if mark.origin.first_input == DISPOSABLE or repeats(mark.origin):
            return None
        return "came from other inputs"


class InputsAhead(Protocol):
    """A run's inputs, before it reads them."""

    def entries_ahead(self) -> Iterator[str]: ...

    def sources_in(self, entries: Iterable[str]) -> Iterator[Source]: ...

    def sources_ahead(self) -> Iterator[Source]: ...


class RunGuard(Guard):
    """For the files that cover a whole run of `detect`: its results, events and counts.

    A run repeats an earlier one if it starts with the same entries, in any order, and the first
    file that the earlier one read is still among them, unchanged. So a list or a folder may grow,
    but another memory card at the same path is other inputs.
    """

    def __init__(self, outputs: OutputSettings, inputs: InputsAhead, has_one_source: bool) -> None:
        classes = split_names(outputs.stages.blur_classes or ())
        names = sorted({str(name).casefold() for name in classes})
        names += map(str, outputs.stages.blur_corners)
        self.hidden = _hash(*map(os.fsencode, names)) if names else ""
        super().__init__(Origin(DISPOSABLE), outputs.overwrite)
        if outputs.format != "yolo":
            self._kept_when_empty = ()
        self.has_result = False
        self.inputs, self._has_one_source = inputs, has_one_source
        self._nothing_listed = self._listed = 0, _number(f"/{outputs.shard}")
        self._first_name = ""
        self._verdicts: dict[Origin, bool] = {}
        self._latest: tuple[Source, Guard] | None = None

    @property
    def origin(self) -> Origin:
        count, total = self._listed
        return self._origin._replace(listing=f"{count}-{total:x}-{self._first_name}")

    def of(self, source: Source) -> Guard:
        """For the files of one source: its drawing, crops and labels."""
        if self._latest is None or self._latest[0] is not source:
            origin = Origin(fingerprint(source), hidden=self.hidden)
            is_one_image = self._has_one_source and source.kind == "image"
            self._latest = source, Guard(origin, self._overwrite, is_one_image)
        self._latest[1].unmarked_since_ns = self.unmarked_since_ns
        return self._latest[1]

    def listing(self, entries: Iterable[str | Source]) -> Iterator[str | Source]:
        """Passes the run's entries through, and notes how far it has come."""
        listed = self._nothing_listed
        for entry in entries:
            listed = _with_entry(listed, entry) if isinstance(entry, str) else listed
            self._listed = max(self._listed, listed)  # The progress bar reads them too.
            yield entry

    def note(self, source: Source) -> None:
        """Call it for each good result, before any of it is written."""
        self.has_result = True
        if source.kind != "image" and self.of(source).origin.first_input == LIVE:
            self._origin = Origin(LIVE)
        elif self._origin.first_input == DISPOSABLE:
            self._origin = Origin(self.of(source).origin.first_input)
            self._first_name = _name_hash(source)

    def carry_on(self, paths: list[Path], started_ns: int) -> None:
        """For --resume, which adds to these files. They must not become easier to replace."""
        for path in filter(has_content, paths):
            with writing(path):
                mark = read_mark(path)
            if mark is None or not self.is_ours(path):
                self._origin = Origin(_MIXED)
                self.unmarked_since_ns = started_ns if mark is None else None
                return
            if mark.origin.first_input != DISPOSABLE:
                self._origin = Origin(mark.origin.first_input)
                self._first_name = mark.origin.listing.rpartition("-")[2]
                self._listed = max(self._listed, _listed_in(mark.origin))

    def _repeats(self, earlier: Origin) -> bool:
        if earlier not in self._verdicts:  # Once results come, another thread reads the inputs.
            self._verdicts[earlier] = not self.has_result and self._compare(earlier)
        return self._verdicts[earlier]

    def _compare(self, earlier: Origin) -> bool:
        (count, total), listed = _listed_in(earlier), self._nothing_listed
        for entry in islice(self.inputs.entries_ahead(), count):
            listed = _with_entry(listed, entry)
        if listed != (count, total) or earlier.first_input == _MIXED:
            return False
        sources = self.inputs.sources_in(islice(self.inputs.entries_ahead(), count))
        first = next((one for one in sources if earlier.listing.endswith(_name_hash(one))), None)
        return first is not None and fingerprint(first) == earlier.first_input


def fingerprint(source: Source) -> str:
    """A URL is known by its name, and a file by its path, its size and three samples."""
    is_pipe = os.path.exists(source.location) and not os.path.isfile(source.location)
    if source.kind == "live" or is_pipe:
        return LIVE
    parts = [name_key(source.name)]
    if source.is_file:
        with suppress(OSError, ValueError), Path(source.location).open("rb", buffering=0) as file:
            last = file.seek(0, os.SEEK_END) - _SAMPLE_BYTES
            parts.append(b"%d" % last)
            for start in (0, last // 2, last) if last > 0 else (0,):
                file.seek(start)
                parts.append(file.read(_SAMPLE_BYTES))
    return _hash(*parts)


def has_content(path: Path) -> bool:
    return os.path.isfile(path) and path.stat().st_size > 0


def is_live(path: Path) -> bool:
    """Whether a camera's results are in it."""
    with suppress(OSError):
        mark = read_mark(path) if os.path.isfile(path) else None
        return mark is not None and mark.origin.first_input == LIVE
    return False


def _with_entry(listed: tuple[int, int], entry: str) -> tuple[int, int]:
    """A count and a sum of hashes. No secret is hashed, as a mark may be published."""
    name = display_name(entry) if is_url(entry) else redact(entry)
    return listed[0] + 1, (listed[1] + _number(name)) % 2**48


def _listed_in(origin: Origin) -> tuple[int, int]:
    with suppress(ValueError):
        count, total, _ = origin.listing.split("-")
        return int(count), int(total, 16)
    return 0, -1


def _number(name: str) -> int:
    return int.from_bytes(name_key(name)[:6])


def _name_hash(source: Source) -> str:
    return f"{_number(source.name):012x}"


def _hash(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:12]
