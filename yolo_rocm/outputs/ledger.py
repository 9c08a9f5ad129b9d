"""Works out from a stopped run's rows what is finished, and what has to be done again."""

import copy
import hashlib
import json
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain, groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from yolo_rocm.errors import OutputError
from yolo_rocm.inputs.credentials import KEY_FILE, renamed_with, stored_key, untagged, user_key
from yolo_rocm.inputs.earlier_names import stored_names
from yolo_rocm.outputs.stamps import KEY_BYTES, Stamps
from yolo_rocm.system.files import replacing, write_file, writing
from yolo_rocm.types import Result, Source

log = logging.getLogger(__name__)

START_OVER = "To start over, run without --resume, or choose another --results."

_ROW_START = b'{"source":'
_USUAL_START = re.compile(rb'\{"source": "([^"\\]*)", "frame": (\d+), "time": (null)?')


class Row(NamedTuple):
    source: str
    frame: int | None
    """None if the input failed. A video's frame that failed counts as done."""
    is_video: bool


class Ledger:
    """What is finished. Rows do not show that a video has ended, so videos.jsonl records that.

    Each line there gives the frame of its last row, and counts only if the results hold that row.
    So after a kill, either of the two files may be ahead of the other.
    """

    def __init__(
        self,
        folder: Path,
        started_ns: int,
        restarts_videos: bool,
        restarts_images: bool,
        inputs: Callable[[], Iterable[Source]],
        may_drop_rows: bool,
        stamps: Stamps,
    ) -> None:
        """Good rows are removed only if `inputs` will make them again, or it `may_drop_rows`."""
        self._inputs, self._may_drop_rows = inputs, may_drop_rows
        self._stamps = stamps
        self._changed: set[bytes] = set()
        self.folder = folder
        """The resume state's folder, where a sink keeps its own files too."""
        self.started_ns = started_ns
        """When the first of the runs that share this state began."""
        self._path, self._working_folder = folder / "videos.jsonl", str(Path.cwd())
        self._restarts_videos, self._restarts_images = restarts_videos, restarts_images
        self._images = NameSet()
        self._last_frames: dict[bytes, int] = {}
        self._finished_videos: set[bytes] = set()
        self._video: tuple[Source, int] | None = None
        self.redone: Callable[[], Iterable[Source]] = tuple
        """Lists the inputs whose rows must go, even if they are all there."""

    def read(self, rows: Iterable[Row]) -> bool:
        """Returns whether any row must be removed."""
        images, failures = self._read_rows(rows)
        ends = {(self._key(name), frame) for name, frame in self._ends()}
        self._finished_videos = {key for key, _ in ends & self._last_frames.items()}
        unfinished = len(self._last_frames) - len(self._finished_videos)
        self._images = NameSet(images)
        videos = self._last_frames.keys() - self._finished_videos if self._restarts_videos else ()
        self._check_can_restart(b"".join([images if self._restarts_images else b"", *videos]))
        if images or self._last_frames or failures:
            counts = len(self._images), len(self._finished_videos), failures
            log.info(
                "Resuming. Images done: {:,}. Videos done: {:,}. To retry: {:,}.".format(*counts)
            )
        if images and self._restarts_images:
            log.warning("The images start over, as their tracks cannot be taken up again.")
            self._images = NameSet()
        restarts = (images and self._restarts_images) or (unfinished and self._restarts_videos)
        return bool(failures or restarts or self._changed)

    def _read_rows(self, rows: Iterable[Row]) -> tuple[bytes, int]:
        """Notes each video's last frame. Returns the keys of the images, and how many failed."""
        images, failed = bytearray(), []
        # A first page's row looks like an image's, so a file with pages is announced.
        paged = {self._key(name) for name, end in self._ends() if end < 0}
        for source, group in groupby(rows, attrgetter("source")):
            self._stamps.note_row(key := self._key(source), source, self._key)
            for _, frame, is_video in group:
                if frame is None:
                    failed.append(key)
                elif is_video or frame or key in paged:
                    self._last_frames[key] = frame
                else:
                    images += key
        changed = self._stamps.changed()
        files = {key: self._stamps.files.get(key, key) for key in changed}
        missing = self._not_among_inputs(set(files.values()))
        self._changed = {key for key in changed if files[key] not in missing}
        if self._changed:
            log.info("Files that have changed, and are done again: %s.", f"{len(self._changed):,}")
        if images or self._last_frames:
            redone = (renamed_with(one, lambda: self._url_key) for one in self.redone())
            keys = {self._key(source.name) for source in redone}
            self._changed |= keys.intersection(chain(self._last_frames, _split(images)))
        if failed:  # An image with a row and an error has pages, and the second failed.
            self._last_frames = (
                dict.fromkeys(set(failed).intersection(_split(images)), 0) | self._last_frames
            )
        if others := self._changed | self._last_frames.keys():
            images = bytearray().join(key for key in _split(images) if key not in others)
        if videos := self._changed & self._last_frames.keys():
            self._forget_videos(videos)
        return bytes(images), len(failed)

    def _key(self, name: str) -> bytes:
        return name_key(name, self._working_folder)

    def _not_among_inputs(self, keys: set[bytes]) -> set[bytes]:
        missing = set(keys)
        for listed in self._inputs() if missing else ():
            if listed.kind != "live" and (not listed.is_file or os.path.exists(listed.location)):
                source = renamed_with(listed, lambda: self._url_key)
                names = stored_names(source, lambda: self._url_key)
                missing.difference_update(self._key(name) for name in names)
            if not missing:
                break
        return missing

    def _check_can_restart(self, keys: bytes) -> None:
        if self._may_drop_rows or not (missing := self._not_among_inputs(set(_split(keys)))):
            return
        raise OutputError(
            "With --track, --output or --blur, --resume starts unfinished inputs over. "
            f"The results of {len(missing):,} would be lost, as this run cannot read them again.",
            "Give those inputs too, choose another --results, or add --overwrite to drop them.",
        )

    def keeps(self, row: Row) -> bool:
        key = self._key(row.source)
        if row.frame is None or key in self._changed:
            return False
        if key in self._last_frames:
            return key in self._finished_videos or not self._restarts_videos
        return not self._restarts_images

    def stamping(self, sources: Iterable[Source]) -> Iterator[Source]:
        """Notes how each file is before it is read, as a recorder may still be writing it."""
        with self._stamps.adding() as add:
            for source in sources:
                add(self._key(source.name), source.location)
                yield source

    def remaining(self, sources: Iterable[Source]) -> Iterator[Source]:
        return (source for source, is_done in self.progress(sources) if not is_done)

    def progress(self, sources: Iterable[Source]) -> Iterator[tuple[Source, bool]]:
        """Each with whether it is done. A video comes once, as its frames are known by number."""
        images, videos = self._images.unclaimed(), set[bytes]()
        owners: dict[bytes, bytes] = {}
        has_rows = bool(len(images) or self._last_frames)
        for listed in sources:
            source = renamed_with(listed, lambda: self._url_key)
            names = (
                stored_names(source, lambda: self._url_key) if has_rows else {source.name: False}
            )
            keys = {self._key(name): name for name in names}
            own = next(iter(keys))
            if own in videos:
                continue
            if any(map(images.claim, keys)):
                yield source, True
                continue
            if source.kind == "video" or own in self._last_frames:
                videos.add(own)
            # Rows under a name that URLs can share are taken for those of the first such URL.
            begun = [
                key
                for key, name in keys.items()
                if key in self._last_frames
                and (not names[name] or owners.setdefault(key, own) == own)
            ]
            if self._finished_videos.intersection(begun):
                yield source, True
                continue
            if begun and not self._restarts_videos:
                # The video keeps the name in its rows, unless that shows what is hidden now.
                is_safe = untagged(name := keys[begun[0]]) == untagged(source.name)
                first_frame = self._last_frames[begun[0]] + 1
                source = replace(
                    source, name=name if is_safe else source.name, first_frame=first_frame
                )
            yield source, False

    @cached_property
    def _url_key(self) -> bytes:
        """A copy stays with the state, so that tags are the same on another machine."""
        with writing(self.folder / KEY_FILE):
            return stored_key(self.folder / KEY_FILE, user_key())

    def note(self, result: Result, has_row: bool) -> None:
        """Call it for each result, in order, once any earlier video's drawn copy is complete."""
        source = result.origin
        if self._video and self._video[0] is not source:
            self.finish()
        if source.is_paged and not self._video and has_row and not source.first_frame:
            self._write_end(source, -1)
        if source.kind != "video" or (result.error and not result.failed_frame):
            self._video = None
        elif has_row:
            self._video = (
                source,
                result.failed_frame[0] if result.failed_frame else result.frame.index,
            )
        elif not self._video and source.first_frame:  # Its last row is an earlier run's.
            self._video = source, source.first_frame - 1

    def finish(self) -> None:
        """Call it when the last result has been noted."""
        if self._video:
            self._write_end(*self._video)
        self._video = None

    def _write_end(self, source: Source, frame: int) -> None:
        with writing(self._path), self._path.open("a", encoding="ascii") as file:
            # The line break comes first, in case a kill left the last line incomplete.
            file.write("\n" + json.dumps({"source": source.name, "last_frame": frame}))

    def _ends(self) -> Iterator[tuple[str, int]]:
        with writing(self._path):
            lines = self._path.read_bytes().splitlines() if self._path.exists() else []
        for line in lines:
            with suppress(ValueError):
                fields = json.loads(line)
                yield fields["source"], fields["last_frame"]

    def _forget_videos(self, keys: set[bytes]) -> None:
        """A video that has grown is not finished when it reaches its earlier end."""
        self._last_frames = {key: end for key, end in self._last_frames.items() if key not in keys}
        kept = (
            {"source": n, "last_frame": end} for n, end in self._ends() if self._key(n) not in keys
        )
        write_file(
            self._path, "\n".join(map(json.dumps, kept)).encode(), self.folder / "copy.partial"
        )


def name_key(name: str, folder: str | None = None) -> bytes:
    """A hash that is the same for every spelling of a path. `folder` is the working folder."""
    if "://" not in name:
        start = "" if name.startswith("/") else f"{folder or Path.cwd()}".rstrip("/") + "/"
        name = os.path.normpath(start + name)
    # Parquet stores a name that is not valid UTF-8 in this form.
    data = name.encode(errors="backslashreplace")
    return hashlib.blake2b(data, digest_size=KEY_BYTES).digest()


def _split(keys: bytes | bytearray) -> Iterator[bytes]:
    return (bytes(keys[start : start + KEY_BYTES]) for start in range(0, len(keys), KEY_BYTES))


class NameSet:
    """The finished inputs, in 13 bytes each."""

    def __init__(self, keys: bytes | bytearray = b"") -> None:
        """`keys` are those of `name_key`, joined."""
        self._keys = np.sort(np.frombuffer(keys, f"S{KEY_BYTES}"))
        self._is_claimed = np.zeros(len(self._keys), bool)

    def __len__(self) -> int:
        return len(self._keys)

    def unclaimed(self) -> Self:
        """A copy with nothing claimed, for another pass over the inputs. It shares the keys."""
        other = copy.copy(self)
        other._is_claimed = np.zeros_like(self._is_claimed)
        return other

    def claim(self, key: bytes) -> bool:
        """True once for each time that it was stored, so an input listed twice is done twice."""
        index, stored = int(self._keys.searchsorted(key)), key.rstrip(b"\0")  # NumPy strips NULs.
        while index < len(self._keys) and self._keys[index] == stored:
            if not self._is_claimed[index]:
                self._is_claimed[index] = True
                return True
            index += 1
        return False


def resume_lines(
    path: Path, ledger: Ledger, dropping: Callable[[list[bytes]], None] | None = None
) -> None:
    """Reads a file of JSON lines into the ledger, and removes the lines that must be done again.

    `dropping` is given those lines before they go.
    """
    if not ledger.read(row for row, _ in _read_lines(path)):
        return
    if dropping:
        dropping([line for row, line in _read_lines(path) if not ledger.keeps(row)])
    scratch = ledger.folder / "copy.partial"
    with writing(path), replacing(path, scratch, durable=True), scratch.open("wb") as kept:
        kept.writelines(line for row, line in _read_lines(path) if ledger.keeps(row))


def _read_lines(path: Path) -> Iterator[tuple[Row, bytes]]:
    """Also cuts off a last row that a kill left incomplete."""
    if not os.path.exists(path):
        return
    with writing(path), path.open("r+b", buffering=1 << 20) as file:
        for number, line in enumerate(file, start=1):
            # A power cut can leave NULs.
            if line[-1:] != b"\n" and _ROW_START.startswith(line.strip(b"\0")[: len(_ROW_START)]):
                file.truncate(file.tell() - len(line))
            # Parsing the detections too would take ten times as long.
            elif (match := _USUAL_START.match(line)) and line.endswith((b"]}\n", b'"}\n')):
                yield Row(match[1].decode(errors="replace"), int(match[2]), not match[3]), line
            elif line.strip():
                yield _parse_line(path, line, number), line


def _parse_line(path: Path, line: bytes, number: int) -> Row:
    try:
        record = json.loads(line)
        if "error" in record and "frame" not in record:
            return Row(str(record["source"]), None, False)
        return Row(str(record["source"]), int(record["frame"]), record["time"] is not None)
    except (ValueError, LookupError, TypeError) as error:
        raise OutputError(
            f'Cannot resume "{path}": line {number} is not a result.',
            f"Delete that line. {START_OVER}",
        ) from error
