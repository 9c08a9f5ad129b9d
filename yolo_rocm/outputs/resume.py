"""The state that lets a stopped run carry on.

Its folder holds these files. Format 1 is read too.

    settings.json   `format`, and the `settings` that must stay the same. Their `precision` is
                    null until `auto` has chosen an engine.
    videos.jsonl    The `source` and `last_frame` of each video that ended, and -1 for a file with
                    pages that began.
    stamps.bin      For each file, 12 bytes of a hash of its path, and 8 of a hash of its size and
                    time. A row with no stamp is taken to be current.
    labels.jsonl    The `source`, `frame`, `time` and `file` of each YOLO label. A label that the
                    user deletes is not made again.
    journal.sqlite  With tracking, each finished input's signature and detections. See journal.py.
    tables.txt      The marks that the job gave its events, counts and objects.
    url.key         The key of the tags in URLs, if any has one. Only its owner can read it.
    NUMBER.part     Parquet rows that are not yet merged into the results.
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from yolo_rocm.errors import OutputError, YoloRocmError
from yolo_rocm.inputs.credentials import KEY_FILE
from yolo_rocm.outputs.ledger import START_OVER, Ledger
from yolo_rocm.outputs.marks import read_mark
from yolo_rocm.outputs.run_settings import StoredSettings, check_same, read_settings
from yolo_rocm.outputs.stamps import STAMPS_FILE, Stamps
from yolo_rocm.settings.outputs import STDOUT, OutputSettings
from yolo_rocm.system.cache import FINISHED_SUFFIX, state_folder, trim
from yolo_rocm.system.files import take_lock, versioned_json, write_file, writing
from yolo_rocm.types import Source

FORMAT = 2
"""Of the whole resume state. A setting that a later release adds must be None by default."""


_SETTINGS = "settings.json"
_IN_LABELS = ".resume"
_LOCK = "lock"
_TABLE_ORIGINS = "tables.txt"
_OWN_FILES = (
    "videos.jsonl",
    "journal.sqlite*",
    "labels.jsonl",
    "[0-9]*.part",
    "*.partial",
    _TABLE_ORIGINS,
    STAMPS_FILE,
    KEY_FILE,
    _SETTINGS,
)


class ResumeState:
    """A folder beside the results, or inside a folder of labels, which shards may share.

    A run without --resume leaves only a note of its settings, and leaves that in the cache. In a
    job with no results file, the first table or the folder of clips stands for it.
    """

    def __init__(self, outputs: OutputSettings, results: Path) -> None:
        is_clips = results == outputs.clips
        # A link is followed, so that replacing the results does not replace the link.
        self.results = results = _followed(results)
        self.has_rows = outputs.results is not None
        self._outputs, self._is_labels = outputs, outputs.format == "yolo" and self.has_rows
        # Tracks, drawn video and blurring cannot be continued from the middle.
        self._restarts_videos = bool(outputs.stages.track or outputs.output or outputs.stages.blur)
        if not self._is_labels and (self.has_rows or not is_clips):
            self._folder = results.with_name(f"{results.name}.resume")
        elif shard := outputs.shard:
            self._folder = results / f"{_IN_LABELS}-{shard.index}-of-{shard.count}"
        else:
            self._folder = results / _IN_LABELS
        name = hashlib.sha256(os.fsencode(os.path.realpath(results))).hexdigest()[:32]
        self._note = state_folder() / "runs" / f"{name}.json"
        self._finished_note = self._note.with_suffix(FINISHED_SUFFIX)

    @classmethod
    def of(cls, outputs: OutputSettings) -> Self | None:
        """None for results that go to stdout, a device or a pipe."""
        if (path := outputs.results) is None:
            tables = (table for table in outputs.tables.values() if table != STDOUT)
            files = (one for one in tables if os.path.isfile(one) or not os.path.exists(one))
            first = next(files, outputs.clips)
            return cls(outputs, first) if first else None
        is_special = outputs.format != "yolo" and os.path.exists(path) and not os.path.isfile(path)
        return None if is_special else cls(outputs, path)

    def files(self) -> list[Path]:
        """Where the rows are. Of a folder of labels, it is the one file that covers the run."""
        if not self.has_rows:
            return []
        if self._is_labels:
            return [self.results / "classes.txt"]
        return [self.results, *sorted(self._folder.glob("[0-9]*.part"))]

    @contextmanager
    def resumed(
        self, settings: StoredSettings, inputs: Callable[[], Iterable[Source]]
    ) -> Iterator[Ledger]:
        """No other run can use the state until the block ends."""
        folder, path, outputs = self._folder, self._folder / _SETTINGS, self._outputs
        stored = _read(path)
        if is_new := not self.holds_results():  # There are none yet, or they were deleted.
            stored = settings
        elif stored is None:
            stored = self._settings_of_others(settings)
        check_same(stored, settings, self.results)
        with self._locked(folder):
            if is_new:
                for other in set(self._all_folders()) - {folder}:
                    with suppress(OutputError), self._locked(other):  # A locked one is in use.
                        _remove_state(other)
                _remove_state(folder)
            if not os.path.exists(path):
                _write(path, settings)
                if not (is_new or self._is_labels):  # The job began with the run that left a note.
                    with suppress(OSError):
                        os.utime(path, ns=(self._latest_note().stat().st_mtime_ns,) * 2)
            yield Ledger(
                folder,
                path.stat().st_mtime_ns,
                self._restarts_videos,
                outputs.stages.track_images,
                inputs,
                outputs.overwrite,
                Stamps(folder, path.stat().st_mtime_ns if self._began_unstamped() else None),
            )

    @contextmanager
    def starting_afresh(self, settings: StoredSettings) -> Iterator[None]:
        """Open the results inside this. It forgets earlier runs, and lets a later one resume."""
        self.forget()
        yield
        if self._outputs.format in ("jsonl", "parquet"):
            with suppress(OutputError):
                _write(self._note, settings)

    def forget(self) -> None:
        for folder in self._all_folders():
            with self._locked(folder):
                _remove_state(folder)
            with suppress(OSError):  # It may hold something that is not ours.
                (folder / _LOCK).unlink()
                folder.rmdir()
        for note in (self._finished_note, self._note):
            with suppress(OSError):  # This run needs no cache folder. Only a later one would.
                note.unlink()

    def finish(self) -> None:
        """Marks the note as finished, which lets the cache delete it."""
        with suppress(OSError, YoloRocmError):
            self._note.replace(self._finished_note)
            trim()

    def earlier_settings(self) -> Iterator[StoredSettings]:
        """Of the rows that a resumed run would add to."""
        paths = [folder / _SETTINGS for folder in self._all_folders()] or [self._latest_note()]
        return filter(None, map(_read, paths if self.holds_results() else ()))

    def record_precision(self, precision: str) -> None:
        """Call it before the first detection is written. Earlier rows must match."""
        if not self._outputs.resume:
            with suppress(OutputError):
                _fill_in_precision(self._note, precision)
            return
        for folder in self._all_folders():
            earlier = _precision_in(folder / _SETTINGS)
            check_same({"precision": earlier}, {"precision": precision}, self.results)
        _fill_in_precision(self._folder / _SETTINGS, precision)

    def table_origins(self) -> list[str]:
        """The first inputs that this job has marked its tables with, which change as files do."""
        path = self._folder / _TABLE_ORIGINS
        with writing(path):
            return path.read_text().split() if self.holds_results() and path.exists() else []

    def note_table_origin(self, first_input: str) -> None:
        path = self._folder / _TABLE_ORIGINS
        with writing(path), path.open("a") as file:
            file.write(f"\n{first_input}")

    def protect_camera_rows(self) -> None:
        """Deletes the note if --resume would restart videos, as that would drop a camera's rows."""
        if self._restarts_videos:
            with suppress(OSError):
                self._note.unlink()

    def _began_unstamped(self) -> bool:
        """Results that have lost their mark were copied, and their files' times tell nothing."""
        if self._is_labels or not self.has_rows or os.path.exists(self._folder / STAMPS_FILE):
            return False
        with writing(self.results):
            return self.results.is_file() and read_mark(self.results) is not None

    def _latest_note(self) -> Path:
        return self._note if os.path.exists(self._note) else self._finished_note

    def _all_folders(self) -> list[Path]:
        """The state folders that exist. A folder of labels has one for each shard."""
        with writing(self.results):
            folders = self.results.glob(f"{_IN_LABELS}*") if self._is_labels else [self._folder]
            return sorted(folder for folder in folders if os.path.isfile(folder / _SETTINGS))

    def holds_results(self) -> bool:
        results = self.results
        with writing(results):
            if self._is_labels:
                return (results / "classes.txt").exists()
            if not self.has_rows:
                return results.exists() and (self._folder / _SETTINGS).exists()
            # With --only-matches, the tables may have rows when the results have none.
            has_tables = (self._folder / _TABLE_ORIGINS).exists()
            has_rows = results.exists() and (results.stat().st_size > 0 or has_tables)
            return has_rows or any(self._folder.glob("*.part"))

    def _settings_of_others(self, settings: StoredSettings) -> StoredSettings:
        """The settings of another shard in the same folder, or of a run without --resume."""
        if not self._is_labels:
            stored = _read(self._latest_note())
        else:
            siblings = (_read(other / _SETTINGS) for other in self._all_folders())
            stored = next(filter(None, siblings), None)
            counts = {str(one.get("shard")).partition("/")[2] for one in (stored or {}, settings)}
            if stored and len(counts) == 1:
                stored["shard"] = settings["shard"]
        if stored is None:
            raise OutputError(
                f'Cannot resume "{self.results}", as there is no record of the settings that made '
                "it.",
                f"Use --resume from the first run on. {START_OVER}",
            )
        return stored

    @contextmanager
    def _locked(self, folder: Path) -> Iterator[None]:
        held = OutputError(
            f'Another run is writing "{self.results}".',
            "Wait for it, or give each run its own --results.",
        )
        lock = take_lock(folder / _LOCK, held)
        try:
            yield
        finally:
            lock.release()


def _followed(path: Path) -> Path:
    return path.resolve() if path.is_symlink() else path


def _write(path: Path, settings: StoredSettings) -> None:
    write_file(
        path, json.dumps({"format": FORMAT, "settings": settings}, indent=1).encode() + b"\n"
    )


def _read(path: Path) -> StoredSettings | None:
    if not os.path.exists(path):
        return None
    with versioned_json(path.read_bytes, f'"{path}"', FORMAT, OutputError, START_OVER) as fields:
        return read_settings(fields)


def _precision_in(path: Path) -> str | None:
    return (_read(path) or {}).get("precision")


def _fill_in_precision(path: Path, precision: str) -> None:
    if (settings := _read(path)) and not settings.get("precision"):
        with writing(path):
            before = path.stat()  # The file's time is when the first run began.
            _write(path, settings | {"precision": precision})
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def _remove_state(folder: Path) -> None:
    with writing(folder):
        for file in [file for pattern in _OWN_FILES for file in folder.glob(pattern)]:
            file.unlink()
