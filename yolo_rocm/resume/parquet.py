"""Resumable Parquet. A file is unreadable until it is closed, so rows go into small parts first.

The parts are merged into the results at the end of a run. The results name the last part that they
hold, so a kill between the merge and the parts' removal doubles nothing.
"""

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from yolo_rocm.errors import OutputError, reason
from yolo_rocm.inputs.sources import Source
from yolo_rocm.outputs.parquet import ParquetWriter, schema_for
from yolo_rocm.resume.ledger import Ledger, Row
from yolo_rocm.resume.settings import START_OVER
from yolo_rocm.storage import writing
from yolo_rocm.types import Result

_LAST_PART = b"yolo_rocm.last_part"
_PART_SECONDS = (0.5, 60)
_PART_SHARE = 0.05
"""A part covers this share of the run so far, within those limits: the most that a kill loses."""
_ROWS_PER_GROUP = 8192


class ResumedParquetWriter:
    def __init__(self, results: Path, state: Path, ledger: Ledger, task: str) -> None:
        self._results, self._state, self._task = results, state, task
        self._part: ParquetWriter | None = None
        self._open_part = state / "part.partial"
        self._started = self._part_started = time.monotonic()
        try:
            self._last_part = self._remove_merged_parts()
            if ledger.read(row for file in self._files() for row in _rows_in(file)):
                self._merge(ledger.keeps)
        except pa.ArrowException as error:
            raise OutputError(f'Cannot resume "{results}": {reason(error)}.', START_OVER) from error

    def write(self, source: Source, result: Result) -> None:
        now = time.monotonic()
        if self._part is None:
            self._part, self._part_started = ParquetWriter(self._open_part, self._task), now
        self._part.write(source, result)
        shortest, longest = _PART_SECONDS
        if now - self._part_started > min(
            max(shortest, (now - self._started) * _PART_SHARE), longest
        ):
            self._finish_part()

    def close(self) -> None:
        self._finish_part()
        if self._files() != [self._results]:
            self._merge()

    def _finish_part(self) -> None:
        if self._part is not None:
            part, self._part = self._part, None
            part.close()
            self._last_part += 1
            _put_in_place(self._open_part, self._state / f"{self._last_part:09d}.part")

    def _parts(self) -> list[Path]:
        return sorted(self._state.glob("[0-9]*.part"))

    def _files(self) -> list[Path]:
        return [self._results] * os.path.exists(self._results) + self._parts()

    def _remove_merged_parts(self) -> int:
        """Returns the last part's number."""
        with writing(self._results):
            metadata = pq.read_schema(self._results).metadata if self._results.exists() else None
            merged = int((metadata or {}).get(_LAST_PART, 0))
            for part in self._parts():
                if int(part.stem) <= merged:
                    part.unlink()
        return max([merged, *(int(part.stem) for part in self._parts())])

    def _merge(self, wanted: Callable[[Row], bool] | None = None) -> None:
        schema, scratch = schema_for(self._task), self._state / "copy.partial"
        schema = schema.with_metadata({**schema.metadata, _LAST_PART: str(self._last_part)})
        with writing(self._results):
            with pq.ParquetWriter(scratch, schema, write_statistics=False) as writer:
                for file in self._files():
                    for batch in _batches(file):
                        mask = [wanted(row) for row in _rows_of(batch)] if wanted else None
                        writer.write_batch(batch.filter(mask) if mask else batch)
            _put_in_place(scratch, self._results)
        self._remove_merged_parts()


def _put_in_place(scratch: Path, target: Path) -> None:
    with writing(target):
        with scratch.open("rb") as file:
            os.fsync(file.fileno())
        scratch.replace(target)


def _batches(file: Path, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    with writing(file), pq.ParquetFile(file) as reader:
        yield from reader.iter_batches(_ROWS_PER_GROUP, columns=columns)


def _rows_in(file: Path) -> Iterator[Row]:
    for batch in _batches(file, ["source", "frame", "time"]):
        yield from _rows_of(batch)


def _rows_of(batch: pa.RecordBatch) -> Iterator[Row]:
    columns = batch["source"], batch["frame"], batch["time"].is_valid()
    return map(Row, *(column.to_pylist() for column in columns))
