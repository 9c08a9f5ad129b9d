"""Parquet, with a row for each jsonl object."""

import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from yolo_rocm.errors import OutputError, reason
from yolo_rocm.outputs.ledger import START_OVER, Ledger, Row
from yolo_rocm.outputs.marks import Mark, seal
from yolo_rocm.outputs.overwrite import Guard
from yolo_rocm.outputs.records import Fields, json_record
from yolo_rocm.system.files import replacing, writing
from yolo_rocm.system.posix_files import allocate, write_at
from yolo_rocm.types import Result

FORMAT = 1
_DETECTION_FIELDS = [
    ("box", pa.list_(pa.float32())),
    ("score", pa.float32()),
    ("class_id", pa.int32()),
    ("label", pa.string()),
    ("track_id", pa.int64()),
]
_POINTS = pa.list_(pa.list_(pa.float32()))
_ATTRIBUTE = pa.struct([("label", pa.string()), ("score", pa.float32())])
_TASK_FIELDS = {
    "detect": [],
    "segment": [("mask", pa.struct([("size", pa.list_(pa.int32())), ("counts", pa.string())]))],
    "pose": [("keypoints", _POINTS)],
    "obb": [("polygon", _POINTS)],
}

_VALUES_PER_GROUP = 20_000
"""Rows plus detections, which are held in memory until their row group is written."""
_FOOTER_BYTES_PER_GROUP = 4096
_POINTS_PER_VALUE = 3
_MASK_CHARACTERS_PER_VALUE = 500

_MARK_KEY = "yolo_rocm.mark"
_LAST_PART = b"yolo_rocm.last_part"
_PART_SECONDS = (0.5, 60)
_PART_SHARE = 0.05
"""A part lasts this share of the run's time so far, within `_PART_SECONDS`. A kill loses one."""
_ROWS_PER_GROUP = 8192


def schema_for(fields: Fields) -> pa.Schema:
    detection = _DETECTION_FIELDS + _TASK_FIELDS[fields.task]
    detection += [("parent", pa.int32())] * fields.has_parents
    if fields.attributes:
        detection += [("attributes", pa.struct([(name, _ATTRIBUTE) for name in fields.attributes]))]
    return pa.schema(
        [
            ("source", pa.string()),
            ("frame", pa.int64()),
            ("time", pa.float64()),
            ("width", pa.int32()),
            ("height", pa.int32()),
            ("detections", pa.list_(pa.struct(detection))),
            ("error", pa.string()),
            ("wall_time", pa.string()),
        ],
        metadata={"yolo_rocm.format": str(FORMAT)},
    )


def table_of(results: Iterable[Result], fields: Fields) -> pa.Table:
    return pa.Table.from_pylist([_row(result) for result in results], schema_for(fields))


class ParquetSink:
    """A Parquet file is unreadable without its footer, so room for that is always reserved."""

    def __init__(self, path: Path, guard: Guard, fields: Fields) -> None:
        self._path, self._guard = path, guard
        self._schema = schema_for(fields)
        self._rows: list[dict[str, Any]] = []
        self._values = 0
        self._groups = 0
        with writing(path):
            self._file = path.open("wb")
            self._is_regular = stat.S_ISREG(os.fstat(self._file.fileno()).st_mode)
            self._reserve(0)
            # Statistics would copy each group's longest paths into the footer.
            self._writer = pq.ParquetWriter(self._file, self._schema, write_statistics=False)

    def write(self, result: Result) -> None:
        record = _row(result)
        self._rows.append(record)
        self._values += 1 + sum(map(_values_in, record.get("detections", ())))
        if self._values >= _VALUES_PER_GROUP:
            self._flush()

    def close(self) -> None:
        with writing(self._path), self._file:
            try:
                self._flush()
            finally:
                self._writer.add_key_value_metadata({_MARK_KEY: str(Mark(self._guard.origin))})
                self._writer.close()
                if self._is_regular:
                    self._file.truncate()
                    seal(self._path)

    def _flush(self) -> None:
        if not self._rows:
            return
        table = pa.Table.from_pylist(self._rows, self._schema)
        self._rows, self._values = [], 0
        with writing(self._path):
            self._reserve(2 * table.nbytes)
            self._writer.write_table(table)
        self._groups += 1

    def _reserve(self, data_bytes: int) -> None:
        if not self._is_regular:
            return
        start, size = self._file.tell(), data_bytes + (self._groups + 2) * _FOOTER_BYTES_PER_GROUP
        allocate(self._file, start, size)
        # A kill leaves no footer, so until then the mark follows the reserved room.
        end = max(start + size, os.fstat(self._file.fileno()).st_size)
        write_at(self._file, end, str(Mark(self._guard.origin)).encode())


def _row(result: Result) -> dict[str, Any]:
    record = json_record(result)
    for key in {"source", "error"} & record.keys():  # A file name need not be valid UTF-8.
        record[key] = record[key].encode(errors="backslashreplace").decode()
    return record


def _values_in(detection: dict[str, Any]) -> int:
    """Its memory, as a multiple of that of a detection with only a box."""
    characters = len(detection["mask"]["counts"]) if "mask" in detection else 0
    points = len(detection.get("keypoints", ()))
    return 1 + characters // _MASK_CHARACTERS_PER_VALUE + points // _POINTS_PER_VALUE


class ResumableParquetSink:
    """A file is unreadable until it is closed, so rows go into small parts first.

    The parts are merged into the results at the end of a run. The results name the last part that
    they hold, so a kill between the merge and the parts' removal doubles nothing.
    """

    def __init__(self, results: Path, guard: Guard, fields: Fields, ledger: Ledger) -> None:
        self._guard = guard
        self._results, self._state, self._fields = results, ledger.folder, fields
        self._part: ParquetSink | None = None
        self._open_part = ledger.folder / "part.partial"
        self._started = self._part_started = time.monotonic()
        try:
            self._last_part = self._remove_merged_parts()
            if ledger.read(row for file in self._files() for row in _rows_in(file)):
                self._merge(ledger.keeps)
        except pa.ArrowException as error:
            raise OutputError(f'Cannot resume "{results}": {reason(error)}.', START_OVER) from error

    def write(self, result: Result) -> None:
        now = time.monotonic()
        if self._part is None:
            self._part = ParquetSink(self._open_part, self._guard, self._fields)
            self._part_started = now
        self._part.write(result)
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
            path = self._state / f"{self._last_part + 1:09d}.part"
            with writing(path), replacing(path, self._open_part, durable=True):
                part.close()
                self._last_part += 1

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
        schema, scratch = schema_for(self._fields), self._state / "copy.partial"
        schema = schema.with_metadata({**schema.metadata, _LAST_PART: str(self._last_part)})
        with writing(self._results), replacing(self._results, scratch, durable=True):
            with pq.ParquetWriter(scratch, schema, write_statistics=False) as writer:
                for batch in chain.from_iterable(map(_batches, self._files())):
                    mask = [wanted(row) for row in _rows_of(batch)] if wanted else None
                    writer.write_batch(_with_wall_time(batch.filter(mask) if mask else batch))
                writer.add_key_value_metadata({_MARK_KEY: str(Mark(self._guard.origin))})
            seal(scratch)
        self._remove_merged_parts()


def _batches(file: Path, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    with writing(file), pq.ParquetFile(file) as reader:
        yield from reader.iter_batches(_ROWS_PER_GROUP, columns=columns)


def _with_wall_time(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The rows of a job that an earlier release began have no such column."""
    if "wall_time" in batch.schema.names:
        return batch
    return batch.append_column("wall_time", pa.nulls(len(batch), pa.string()))


def _rows_in(file: Path) -> Iterator[Row]:
    for batch in _batches(file, ["source", "frame", "time"]):
        yield from _rows_of(batch)


def _rows_of(batch: pa.RecordBatch) -> Iterator[Row]:
    columns = batch["source"], batch["frame"], batch["time"].is_valid()
    return map(Row, *(column.to_pylist() for column in columns))
