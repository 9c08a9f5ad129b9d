"""Parquet, with a row for each jsonl object."""

import errno
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from yolo_rocm.inputs.sources import Source
from yolo_rocm.outputs.records import json_record
from yolo_rocm.storage import writing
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


def schema_for(task: str) -> pa.Schema:
    return pa.schema(
        [
            ("source", pa.string()),
            ("frame", pa.int64()),
            ("time", pa.float64()),
            ("width", pa.int32()),
            ("height", pa.int32()),
            ("detections", pa.list_(pa.struct(_DETECTION_FIELDS + _TASK_FIELDS[task]))),
            ("error", pa.string()),
        ],
        metadata={"yolo_rocm.format": str(FORMAT)},
    )


def table_of(results: Iterable[Result], task: str) -> pa.Table:
    return pa.Table.from_pylist([_row(result) for result in results], schema_for(task))


class ParquetWriter:
    """A Parquet file is unreadable without its footer, so room for that is always reserved."""

    def __init__(self, path: Path, task: str) -> None:
        self._path = path
        self._schema = schema_for(task)
        self._rows: list[dict[str, Any]] = []
        self._values = 0
        self._groups = 0
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("wb")
            self._reserve(0)
            # Statistics would copy each group's longest paths into the footer.
            self._writer = pq.ParquetWriter(self._file, self._schema, write_statistics=False)

    def write(self, source: Source, result: Result) -> None:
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
                self._writer.close()
                with suppress(OSError):  # Not a regular file.
                    self._file.truncate()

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
        descriptor = self._file.fileno()
        if not hasattr(os, "posix_fallocate") or not stat.S_ISREG(os.fstat(descriptor).st_mode):
            return
        size = data_bytes + (self._groups + 2) * _FOOTER_BYTES_PER_GROUP
        try:
            os.posix_fallocate(descriptor, self._file.tell(), size)
        except OSError as error:
            if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
                raise


def _row(result: Result) -> dict[str, Any]:
    record = json_record(result)
    for key in {"source", "error"} & record.keys():  # A file name need not be valid UTF-8.
        record[key] = record[key].encode(errors="backslashreplace").decode()
    return record


def _values_in(detection: dict[str, Any]) -> int:
    """The memory that it takes, in plain detections."""
    characters = len(detection["mask"]["counts"]) if "mask" in detection else 0
    points = len(detection.get("keypoints", ()))
    return 1 + characters // _MASK_CHARACTERS_PER_VALUE + points // _POINTS_PER_VALUE
