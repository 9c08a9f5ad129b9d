"""What the model found in each finished input, which --resume plays through the stages again.

Tracks, events and counts are never stored half made. They follow from the same detections in the
same order, so they come out as in one unbroken run.
"""

import hashlib
import json
import logging
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import datetime
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yolo_rocm.errors import InputError, OutputError
from yolo_rocm.inputs.frames import as_paged
from yolo_rocm.outputs.ledger import START_OVER, Ledger, name_key
from yolo_rocm.outputs.stamps import stamp_record, status_of
from yolo_rocm.settings.outputs import OutputSettings
from yolo_rocm.stages.near_miss import NearMiss, near_miss, note_near_miss
from yolo_rocm.stages.stage import REPLAYED, ResultStage
from yolo_rocm.stages.then import ANSWERS
from yolo_rocm.stages.view import CameraView, note_view, tied_regions, view_of
from yolo_rocm.system.database import Database
from yolo_rocm.types import Detections, Frame, Result, Source, Stretch
from yolo_rocm.vision.camera_motion import Movement, Similarity

log = logging.getLogger(__name__)

_FILE = "journal.sqlite"
_FORMAT = 1
_TABLES = """
    CREATE TABLE IF NOT EXISTS inputs (
        key BLOB PRIMARY KEY, signature BLOB, has_rows INTEGER, is_paged INTEGER
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS frames (
        key BLOB, frame INTEGER, facts TEXT, detections BLOB, answers TEXT, PRIMARY KEY (key, frame)
    ) WITHOUT ROWID
"""
_ENTRY = "journal entry"
_FRAMES_AT_ONCE = 1000
_COMMIT_SECONDS = 1.0
_NO_PIXELS = np.empty((0, 0, 3), np.uint8)


class _Finished(NamedTuple):
    has_rows: bool
    is_paged: bool


class _ReplayError(InputError):
    """Keeps a finished input's place among the results, as a failure does, and is not read."""

    source: Source


class Journal(ResultStage):
    """It follows the stages that need pixels or the model, and goes before all others."""

    def __init__(self, outputs: OutputSettings, names: tuple[str, ...]) -> None:
        self._outputs, self._names = outputs, names
        self._committed = 0.0
        self._signatures: dict[str, bytes] = {}
        """Of the inputs that are being read, from before they were."""
        self._source: Source | None = None
        self._has_rows = self._has_failed = False

    @contextmanager
    def open(self, folder: Path, inputs: Iterable[Source]) -> Iterator[None]:
        hint = f"Check that its disk has free space. {START_OVER}"
        with closing(Database(folder / _FILE, hint)) as self._database:
            self._database.prepare(_TABLES, _FORMAT)
            self._check_nothing_is_lost(inputs)
            self._database.run("BEGIN")
            try:
                yield
            finally:
                self._database.commit()

    def lacking(self, sources: Iterable[Source]) -> Iterator[Source]:
        """Those that must be read again, whatever rows they have."""
        return (one for one, signature, done in self._looked_up(sources) if signature and not done)

    def remaining(self, sources: Iterable[Source], ledger: Ledger) -> Iterator[Source]:
        """A finished input that the stages need becomes a stand-in, which `__call__` expands."""
        latest: list[Any] = []

        def listed() -> Iterator[Source]:
            for source, *latest[:] in self._looked_up(sources):
                yield source

        for source, has_all_rows in ledger.progress(listed()):
            signature, finished = latest
            if finished and (has_all_rows or not finished.has_rows):
                error = _ReplayError("")
                error.source = as_paged(source) if finished.is_paged else source
                yield Source("failed", source.name, error=error)
            elif not has_all_rows:
                if signature:
                    self._signatures[source.name] = signature
                yield source

    def __call__(self, results: Iterable[Result]) -> Iterator[Result]:
        for result in results:
            if isinstance(result.error, _ReplayError):
                yield from self._replay(result.error.source)
                continue
            if result.error is None and result.source in self._signatures:
                result.notes[_ENTRY] = (
                    result.frame.index,
                    _facts(result),
                    _packed(result.detections),
                )
            yield result

    def note(self, result: Result | None, has_row: bool = False) -> None:
        """Call it for each result once all else is written, and then with None."""
        source, last = result.origin if result else None, self._source
        if source is not last:
            if (
                last
                and not self._has_failed
                and (signature := self._signatures.pop(last.name, b""))
            ):
                row = name_key(last.name), signature, self._has_rows, last.is_paged
                self._database.run("REPLACE INTO inputs VALUES (?, ?, ?, ?)", *row)
                self._commit(is_due=last.kind == "video")
            self._source, self._has_rows, self._has_failed = source, False, False
            if source and source.name in self._signatures:
                self._forget(name_key(source.name))
        if result is not None:
            self._has_rows |= has_row
            self._has_failed |= result.error is not None
            if entry := result.notes.get(_ENTRY):
                answers = json.dumps(result.notes[ANSWERS]) if result.notes.get(ANSWERS) else None
                key = name_key(result.source)
                self._database.run(
                    "REPLACE INTO frames VALUES (?, ?, ?, ?, ?)", key, *entry, answers
                )

    def _looked_up(
        self, sources: Iterable[Source]
    ) -> Iterator[tuple[Source, bytes, _Finished | None]]:
        """Each with its signature, which is empty if the stages have no use for it."""
        for _, files in groupby(sources, attrgetter("sequence")):
            found = self._in_recording(files)
            if self._outputs.stages.blur:  # Hiding needs the frames around each, with their pixels.
                whole = list(found)
                is_done = all(finished for *_, finished in whole)
                found = iter(whole if is_done else [(*one[:2], None) for one in whole])
            yield from found

    def _in_recording(
        self, files: Iterable[Source]
    ) -> Iterator[tuple[Source, bytes, _Finished | None]]:
        """A file's signature covers those before it, as its tracks come from theirs."""
        outputs, signature = self._outputs, b""
        for file in files:
            if file.kind in ("live", "failed") or not (outputs.has_answers or file.recording):
                yield file, b"", None
                continue
            key = name_key(file.name)
            stamp = stamp_record(key, status_of(file.location))
            signature = hashlib.blake2b(signature + key + stamp, digest_size=12).digest()
            query = "SELECT has_rows, is_paged FROM inputs WHERE key = ? AND signature = ?"
            finished = next(
                (_Finished(*row) for row in self._database.run(query, key, signature)), None
            )
            # Tracks in images depend on the pixels of those before, so they all start over.
            starts_over = file.kind == "image" and outputs.stages.track_images
            if finished and starts_over and not finished.is_paged:
                finished = None
            yield file, signature, finished

    def _check_nothing_is_lost(self, inputs: Iterable[Source]) -> None:
        """The tables are written afresh, from this run's inputs alone."""
        missing = {key for (key,) in self._database.run("SELECT key FROM inputs")}
        if missing:
            log.info("Inputs whose detections are kept from earlier runs: %s.", f"{len(missing):,}")
        for source in inputs if missing and self._outputs.tables else ():
            if not source.is_file or os.path.exists(source.location):
                missing.discard(name_key(source.name))
        if not (missing and self._outputs.tables):
            return
        if not self._outputs.overwrite:
            raise OutputError(
                f"Earlier runs read {len(missing):,} inputs that this one lacks, so --resume "
                "would lose their events, counts and objects.",
                "Give those inputs too, write to other paths, or add --overwrite to drop them.",
            )
        for key in missing:
            self._forget(key)

    def _replay(self, source: Source) -> Iterator[Result]:
        query = "SELECT frame, facts, detections, answers FROM frames WHERE key = ? AND frame > ? "
        query += "ORDER BY frame LIMIT ?"
        key, index, regions = name_key(source.name), -1, None
        while rows := self._database.run(query, key, index, _FRAMES_AT_ONCE):
            for index, facts, packed, answers in rows:
                seconds, width, height, rate, gaps, taken, miss, movement = json.loads(facts)
                frame = Frame(
                    source.name, index, seconds, width, height, 0, _NO_PIXELS, rate, source
                )
                taken = taken and datetime.fromisoformat(taken)
                frame = replace(frame, _stretch=Stretch(gaps), _exif_time=taken)
                result = Result.of(frame, _unpacked(packed, self._names))
                regions = regions or tied_regions(self._outputs.stages.regions, frame)
                note_view(result, CameraView(regions, _movement(movement)))
                note_near_miss(result, miss and NearMiss(*miss))
                result.notes |= {REPLAYED: True, ANSWERS: json.loads(answers or "{}")}
                yield result

    def _forget(self, key: bytes) -> None:
        for table in ("inputs", "frames"):
            self._database.run(f"DELETE FROM {table} WHERE key = ?", key)

    def _commit(self, is_due: bool) -> None:
        if is_due or time.monotonic() - self._committed > _COMMIT_SECONDS:
            self._database.commit()
            self._database.run("BEGIN")
            self._committed = time.monotonic()


def _facts(result: Result) -> str:
    frame, movement = result.frame, view_of(result).movement
    numbers = [part for z in (*movement.step, *movement.sway) for part in (z.real, z.imag)]
    flags = [bool(movement.is_shaking), bool(movement.is_cut)]
    return json.dumps(
        [
            *(frame.time, frame.width, frame.height, frame.frames_per_second),
            *(frame._stretch.gaps_before, frame._exif_time and frame._exif_time.isoformat()),
            *(near_miss(result), None if movement == Movement() else numbers + flags),
        ],
        separators=(",", ":"),
    )


def _movement(stored: list[Any] | None) -> Movement:
    if stored is None:
        return Movement()
    step_turn, step_shift, turn, shift = map(complex, stored[:8:2], stored[1:8:2])
    return Movement(Similarity(step_turn, step_shift), Similarity(turn, shift), *stored[8:])


def _packed(found: Detections) -> bytes:
    return np.column_stack([found.boxes, found.scores, found.class_ids]).astype("<f4").tobytes()


def _unpacked(packed: bytes, names: tuple[str, ...]) -> Detections:
    rows = np.frombuffer(packed, "<f4").reshape(-1, 6)
    return Detections(rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int64), names)
