"""The formats that are a stream of text: text, jsonl, csv and COCO JSON."""

import csv
import io
import json
import logging
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from yolo_rocm.errors import OutputError, reason
from yolo_rocm.outputs.appender import Appender, open_appender
from yolo_rocm.outputs.ledger import Ledger, name_key, resume_lines
from yolo_rocm.outputs.overwrite import Guard
from yolo_rocm.outputs.records import Fields, attribute_cells, json_record, text_lines
from yolo_rocm.system.text import printable
from yolo_rocm.types import Detections, Result

log = logging.getLogger(__name__)

BYTE_ORDER_MARK = "\ufeff"
"""Without it, Excel reads a CSV file in the local code page."""
_FRAME_COLUMNS = ("frame", "time", "width", "height")
_DETECTION_COLUMNS = ("left", "top", "right", "bottom", "score", "class_id", "label", "track_id")
_TASK_COLUMNS = {
    "detect": (),
    "segment": ("mask_pixels",),
    "pose": ("keypoints",),
    "obb": ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4"),
}
"""These columns follow `error`, so that the others are in the same place for every model."""
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


class _AppendingSink:
    _file: Appender

    def close(self) -> None:
        self._file.close()


class TextSink(_AppendingSink):
    def __init__(self, path: Path | None, guard: Guard, names_sources: bool) -> None:
        self._file = open_appender(path, guard)
        self._names_sources = names_sources

    def write(self, result: Result) -> None:
        if result.error is not None:
            return
        frame, lines = result.frame, text_lines(result.detections)
        if frame.time is not None:
            lines.insert(0, f"{printable(frame.source)} frame {frame.index} at {frame.time:.3f} s:")
        elif result.origin.is_paged:
            lines.insert(0, f"{printable(frame.source)} frame {frame.index}:")
        elif self._names_sources:
            lines.insert(0, f"{printable(frame.source)}:")
        self._file.append("".join(f"{line}\n" for line in lines))


class JsonlSink(_AppendingSink):
    """Its rows are also the record that a resumed run starts from."""

    def __init__(self, path: Path | None, guard: Guard, ledger: Ledger | None) -> None:
        if path and ledger:
            resume_lines(path, ledger)
        self._file = open_appender(path, guard, appending=ledger is not None)

    def write(self, result: Result) -> None:
        self._file.append(json.dumps(json_record(result)) + "\n")


class CsvSink(_AppendingSink):
    """A row per detection. A frame with none, and an input that failed, get one row too."""

    def __init__(self, path: Path | None, guard: Guard, fields: Fields) -> None:
        self._task_columns = _TASK_COLUMNS[fields.task]
        self._then_columns = ["parent"] * fields.has_parents + fields.attribute_columns
        columns = ("source", *_FRAME_COLUMNS, *_DETECTION_COLUMNS, "error", *self._task_columns)
        header = csv_text([(*columns, "wall_time", *map(safe_cell, self._then_columns))])
        self._file = open_appender(
            path, guard, header if path is None else BYTE_ORDER_MARK + header
        )

    def write(self, result: Result) -> None:
        record = json_record(result, with_masks=False)
        error, then = safe_cell(record.get("error", "")), self._then_columns
        start = [safe_cell(record["source"]), *map(record.get, _FRAME_COLUMNS)]
        detections = [
            [
                *row["box"],
                row["score"],
                row["class_id"],
                safe_cell(row["label"]),
                row.get("track_id"),
                error,
                *_task_cells(result.detections, number, row),
                record.get("wall_time"),
                *map(as_cell, map((row | attribute_cells(row.get("attributes", {}))).get, then)),
            ]
            for number, row in enumerate(record.get("detections", ()))
        ]
        blank: list[object] = [
            *[None] * len(_DETECTION_COLUMNS),
            error,
            *[None] * len(self._task_columns),
        ]
        blank += [record.get("wall_time"), *[None] * len(then)]
        self._file.append(csv_text([(*start, *cells) for cells in detections or [blank]]))


class CocoSink(_AppendingSink):
    """COCO's results format: the array that `pycocotools` loads with `loadRes`."""

    def __init__(self, path: Path | None, guard: Guard, category_ids: Sequence[int]) -> None:
        self._file = open_appender(path, guard, "[", "\n]\n")
        self._category_ids = category_ids
        self._separator = "\n"
        self._ids = _ImageIds()

    def close(self) -> None:
        self._ids.close()
        super().close()

    def write(self, result: Result) -> None:
        record, entries, image_id = json_record(result), [], self._ids.of(result)
        for row in record.get("detections", ()):
            left, top, right, bottom = row["box"]
            entry = {
                "image_id": image_id,
                "file_name": result.source,
                "category_id": self._category_ids[row["class_id"]],
                "bbox": [left, top, round(right - left, 2), round(bottom - top, 2)],
                "score": row["score"],
                **{key: row[key] for key in ("track_id", "parent", "attributes") if key in row},
                **({"wall_time": record["wall_time"]} if "wall_time" in record else {}),
            }
            if "mask" in row:
                entry["segmentation"] = row["mask"]
            if "polygon" in row:  # COCO has no oriented box, but scores any outline as a mask.
                entry["segmentation"] = [list(chain(*row["polygon"]))]
            if "keypoints" in row:
                entry["keypoints"] = list(chain(*row["keypoints"]))
            entries.append(json.dumps(entry))
        self._file.append(self._separator + ",\n".join(entries) if entries else "")
        if entries:
            self._separator = ",\n"


class _ImageIds:
    """The first file with a numeric name gets that number as its id. Others get their path."""

    def __init__(self) -> None:
        import sqlite3

        # SQLite moves a nameless database to a temporary file, so memory use does not grow.
        self._owners = sqlite3.connect("")
        self._owners.execute("CREATE TABLE owners (id TEXT PRIMARY KEY, path BLOB) WITHOUT ROWID")
        self._has_warned = False

    def of(self, result: Result) -> int | str:
        """An image that failed or shows nothing keeps its number too."""
        source, stem = result.source, Path(result.source).stem
        if result.origin.kind in ("video", "live"):
            return source if result.error else f"{source}#{result.frame.index}"
        if not stem.isdecimal():
            return source
        if self._claim(int(stem), name_key(source)):
            return int(stem)
        if not self._has_warned:
            log.warning(
                'The image_id %d is taken, so "%s" and others like it have their path as their id.',
                int(stem),
                source,
            )
        self._has_warned = True
        return source

    def close(self) -> None:
        self._owners.close()

    def _claim(self, number: int, path: bytes) -> bool:
        run, row = self._owners.execute, (str(number), path)
        try:
            run("INSERT OR IGNORE INTO owners VALUES (?, ?)", row)
            return bool(run("SELECT 1 FROM owners WHERE id = ? AND path = ?", row).fetchone())
        except self._owners.Error as error:
            raise OutputError(
                f"Cannot keep track of the image ids: {reason(error)}.",
                "Set TMPDIR to a folder that has free space.",
            ) from error


def _task_cells(found: Detections, number: int, row: dict[str, Any]) -> list[object]:
    if found.masks is not None:
        return [found.masks.patches[number].sum()]
    if "keypoints" in row:
        return [json.dumps(row["keypoints"], separators=(",", ":"))]
    return list(chain(*row.get("polygon", ())))


def csv_text(rows: Sequence[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def as_cell(value: object) -> object:
    return safe_cell(str(value)) if isinstance(value, str | Path) else value


def safe_cell(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula.

    Where the list separator is a semicolon, a cell also starts after each of those.
    """
    parts = printable(cell).split(";")
    is_formula = (part.lstrip(' "').startswith(_FORMULA_STARTS) for part in parts)
    return ";".join("'" * risky + part for risky, part in zip(is_formula, parts, strict=True))
