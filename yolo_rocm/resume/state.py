"""Where a run's resume state is, and whether this run may take it up."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from yolo_rocm.cache import state_folder
from yolo_rocm.errors import OutputError, SettingError
from yolo_rocm.inputs.sources import Shard
from yolo_rocm.resume.settings import (
    START_OVER,
    Settings,
    check_same,
    read_settings,
    write_settings,
)
from yolo_rocm.storage import writing

FORMATS = ("jsonl", "parquet", "yolo")
_SETTINGS = "settings.json"
_IN_LABELS = ".resume"
_LOCK = "lock"
_OWN_FILES = ("videos.jsonl", "labels.jsonl", "[0-9]*.part", "*.partial", _SETTINGS)


def is_device_or_pipe(form: str, results: Path) -> bool:
    return form != "yolo" and os.path.exists(results) and not os.path.isfile(results)


def check_resumable(form: str, results: Path | None) -> None:
    if results is None or is_device_or_pipe(form, results):
        raise SettingError("--resume needs a file to carry on in.", "Add --results PATH.")
    if form not in FORMATS:
        raise SettingError(
            f"--resume cannot carry on in the {form} format.", f"Use {', '.join(FORMATS)}."
        )


@contextmanager
def resumed(form: str, results: Path, shard: Shard | None, settings: Settings) -> Iterator[Path]:
    """Yields the state's folder, which no other run can use until the block ends."""
    folder = _folder_for(form, results, shard)
    stored = read_settings(folder / _SETTINGS)
    is_new = not _holds_results(form, results, folder)
    if is_new:  # There are none yet, or they were deleted.
        stored = settings
    elif stored is None:
        stored = _settings_of_others(form, results, settings)
    check_same(stored, settings, results)
    with _locked(folder, results):
        if is_new:
            for other in set(_states_of(form, results)) - {folder}:
                with suppress(OutputError), _locked(other, results):  # Else it began just now.
                    _empty(other)
            _empty(folder)
        if not os.path.exists(folder / _SETTINGS):
            write_settings(folder / _SETTINGS, settings)
        yield folder


def earlier_precision(form: str, results: Path, shard: Shard | None) -> str | None:
    """That of the rows which a resumed run would add to, if there are any."""
    if not _holds_results(form, results, _folder_for(form, results, shard)):
        return None
    paths = [folder / _SETTINGS for folder in _states_of(form, results)] or [_note_for(results)]
    precisions = ((read_settings(path) or {}).get("precision") for path in paths)
    return next(filter(None, precisions), None)


def record_precision(form: str, results: Path, shard: Shard | None, precision: str) -> None:
    """For a resumable run, before its first detection is written. Earlier rows must match."""
    for folder in _states_of(form, results):
        earlier = (read_settings(folder / _SETTINGS) or {}).get("precision")
        check_same({"precision": earlier}, {"precision": precision}, results)
    _fill_in_precision(_folder_for(form, results, shard) / _SETTINGS, precision)


def note_precision(results: Path, precision: str) -> None:
    """The same, for a run that began with `starting_afresh`."""
    with suppress(OutputError):
        _fill_in_precision(_note_for(results), precision)


def _fill_in_precision(path: Path, precision: str) -> None:
    if (settings := read_settings(path)) and not settings.get("precision"):
        with writing(path):
            before = path.stat()
            write_settings(path, settings | {"precision": precision})
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # For `started_ns`.


def started_ns(folder: Path) -> int:
    """When the first of the runs that share this state began."""
    return (folder / _SETTINGS).stat().st_mtime_ns


@contextmanager
def starting_afresh(form: str, results: Path, settings: Settings) -> Iterator[None]:
    """Open the results inside this. It forgets earlier runs, and lets a later one take this up."""
    for folder in _states_of(form, results):
        with _locked(folder, results):
            _empty(folder)
        with suppress(OSError):  # It may hold something that is not ours.
            (folder / _LOCK).unlink()
            folder.rmdir()
    # This run needs no cache folder. Only a later one would.
    with suppress(OSError):
        _note_for(results).unlink()
    yield
    if form in ("jsonl", "parquet"):
        with suppress(OutputError):
            write_settings(_note_for(results), settings)


def _states_of(form: str, results: Path) -> list[Path]:
    """Every shard's, in a folder of labels."""
    with writing(results):
        shared = results.glob(f"{_IN_LABELS}*") if form == "yolo" else ()
        folders = {_folder_for(form, results, None), *shared}
    return sorted(folder for folder in folders if os.path.isfile(folder / _SETTINGS))


def _empty(folder: Path) -> None:
    with writing(folder):
        for file in [file for pattern in _OWN_FILES for file in folder.glob(pattern)]:
            file.unlink()


def _folder_for(form: str, results: Path, shard: Shard | None) -> Path:
    if form == "yolo":  # Shards may share a folder of labels.
        return results / (f"{_IN_LABELS}-{shard.index}-of-{shard.count}" if shard else _IN_LABELS)
    return results.with_name(f"{results.name}.resume")


def _note_for(results: Path) -> Path:
    """In the cache, so that a run that never resumes leaves nothing beside its results."""
    name = hashlib.sha256(os.fsencode(os.path.realpath(results))).hexdigest()[:32]
    return state_folder() / "runs" / f"{name}.json"


def _holds_results(form: str, results: Path, folder: Path) -> bool:
    with writing(results):
        if form == "yolo":
            return (results / "classes.txt").exists()
        return (results.exists() and results.stat().st_size > 0) or any(folder.glob("*.part"))


def _settings_of_others(form: str, results: Path, settings: Settings) -> Settings:
    """Those of another shard in the same folder, or of a run without --resume."""
    if form != "yolo":
        stored = read_settings(_note_for(results))
    else:
        siblings = (read_settings(other / _SETTINGS) for other in _states_of(form, results))
        stored = next(filter(None, siblings), None)
        counts = {str(one.get("shard")).partition("/")[2] for one in (stored or {}, settings)}
        if stored and len(counts) == 1:
            stored["shard"] = settings["shard"]
    if stored is None:
        raise OutputError(
            f'Cannot resume "{results}", as there is no record of the settings that made it.',
            f"Use --resume from the first run on. {START_OVER}",
        )
    return stored


@contextmanager
def _locked(folder: Path, results: Path) -> Iterator[None]:
    lock = FileLock(folder / _LOCK, timeout=0)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise OutputError(
                f'Another run is writing "{results}".',
                "Wait for it, or give each run its own --results.",
            ) from None
    try:
        yield
    finally:
        lock.release()
