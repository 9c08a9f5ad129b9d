"""Chooses and opens the writer for a format."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from yolo_rocm.errors import OutputError, SettingError
from yolo_rocm.inputs.sources import IMAGE_SUFFIXES, VIDEO_SUFFIXES, Source
from yolo_rocm.outputs.paths import OutputPaths
from yolo_rocm.outputs.text import CocoWriter, CsvWriter, JsonlWriter, TextWriter
from yolo_rocm.outputs.yolo import YoloWriter
from yolo_rocm.storage import check_writable, check_writable_folder
from yolo_rocm.types import Result

FORMATS = ("text", "jsonl", "csv", "coco", "yolo", "parquet")
_BY_SUFFIX = {".jsonl": "jsonl", ".csv": "csv", ".json": "coco", ".parquet": "parquet"}


class Writer(Protocol):
    def write(self, source: Source, result: Result) -> None: ...

    def close(self) -> None: ...


def format_for(path: Path | None) -> str:
    return _BY_SUFFIX.get(path.suffix.lower(), "text") if path else "text"


def check_destination(form: str, path: Path | None, mirror: OutputPaths) -> None:
    if form == "parquet" and importlib.util.find_spec("pyarrow") is None:
        raise OutputError(
            "Parquet needs the extra yolo-rocm[parquet].", "Install it with: pip install pyarrow"
        )
    if path is None:
        if form in ("yolo", "parquet"):
            place = "FOLDER" if form == "yolo" else "FILE"
            raise SettingError(f"--format {form} cannot go to stdout.", f"Add --results {place}.")
    elif form == "yolo":
        check_writable_folder(path)
    else:
        mirror.check_not_input(path)
        if path.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
            raise OutputError(
                f'--results is for detections, and "{path}" names a picture or a video.',
                "Use --output for drawn files.",
            )
        check_writable(path)


def open_writer(
    form: str,
    path: Path | None,
    mirror: OutputPaths,
    names: Sequence[str],
    category_ids: Sequence[int],
    names_sources: bool,
    task: str,
) -> Writer:
    match form, path:
        case "jsonl", _:
            return JsonlWriter(path)
        case "csv", _:
            return CsvWriter(path, task)
        case "coco", _:
            return CocoWriter(path, category_ids)
        case "yolo", Path() as folder:
            return YoloWriter(folder, mirror, names)
        case "parquet", Path() as file:
            from yolo_rocm.outputs.parquet import ParquetWriter

            return ParquetWriter(file, task)
        case _:
            return TextWriter(path, names_sources)
