"""review.csv, in which people keep notes. Once it is edited, rows are only added at its end."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from sqlite3 import Row

from yolo_rocm.outputs.text import csv_text, safe_cell
from yolo_rocm.storage import replacing, write_file, writing

_COLUMNS = ("image", "reason", "label", "score", "source")
_HEADER = codecs.BOM_UTF8 + csv_text([_COLUMNS]).encode()
_UTF16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def write_review(
    path: Path, samples: Callable[[], Iterable[Row]], exists: Callable[[Row], bool]
) -> None:
    """`samples` gives all that were ever added, in the list's order."""
    with writing(path):
        if path.exists() and not _is_unedited(path, samples(), exists):
            _append(path, (row for row in samples() if row["is_new"] and exists(row)))
            return
        with replacing(path) as new, new.open("wb") as file:
            file.write(_HEADER)
            file.writelines(map(_line, filter(exists, samples())))


def _cells(row: Row) -> tuple[object, ...]:
    image = f"images/{row['split']}/{row['name']}"
    return image, row["reason"], safe_cell(row["label"]), row["score"], safe_cell(row["source"])


def _line(row: Row) -> bytes:
    return csv_text([_cells(row)]).encode()


def _is_unedited(path: Path, samples: Iterable[Row], exists: Callable[[Row], bool]) -> bool:
    """Whether it holds our lines in our order, less only those of new or deleted images."""
    with path.open("rb") as file:
        if file.readline() != _HEADER:
            return False
        line = file.readline()
        for row in samples:
            if line == _line(row):
                line = file.readline()
            elif not row["is_new"] and exists(row):
                return False
        return not line


def _append(path: Path, samples: Iterable[Row]) -> None:
    """In the encoding, separator and columns that a spreadsheet may have saved it with."""
    data = path.read_bytes()
    encoding = _UTF16.get(data[:2], "utf-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode(encoding := "cp1252", errors="replace")
    heading = re.split("[\r\n]", text.lstrip("\ufeff"), maxsplit=1)[0]
    separator = max(",;\t", key=heading.count)
    columns = [name.strip(' "').lower() for name in heading.split(separator)]
    ending = "\r\n" if "\r\n" in text else "\n"
    added = io.StringIO()
    writer = csv.DictWriter(
        added,
        columns if "image" in columns else _COLUMNS,
        extrasaction="ignore",
        delimiter=separator,
        lineterminator=ending,
    )
    listed = set(re.findall(r"-[0-9a-f]{16}[_0-9]*\.", text))  # By a run that was killed later.
    for row in samples:
        if row["name"][row["name"].rindex("-") : -3] not in listed:
            writer.writerow(dict(zip(_COLUMNS, _cells(row), strict=True)))
    if rows := added.getvalue():
        start = ending if text and not text.endswith(("\n", "\r")) else ""
        write_file(path, data + (start + rows).encode(encoding, errors="replace"), durable=True)
