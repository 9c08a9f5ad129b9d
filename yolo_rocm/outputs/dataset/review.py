"""review.csv, in which people keep notes. An edited list stays, and the new one goes beside it."""

import codecs
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from sqlite3 import Row

from yolo_rocm.outputs.dataset.staging import staging
from yolo_rocm.outputs.paths import first_unused
from yolo_rocm.outputs.text import csv_text, safe_cell
from yolo_rocm.system.files import writing

log = logging.getLogger(__name__)

_HEADER = codecs.BOM_UTF8 + csv_text([("image", "reason", "label", "score", "source")]).encode()


def write_review(
    usual: Path, samples: Callable[[], Iterable[Row]], exists: Callable[[Row], bool]
) -> None:
    """`samples` gives all that were ever added, in the list's order."""

    def is_edited(path: Path) -> bool:
        return path.exists() and not _is_unedited(path, samples(), exists)

    with writing(usual):
        path = first_unused(usual, is_edited)
    with staging(path.parent, path) as new, new.open("wb") as file:
        file.write(_HEADER)
        file.writelines(map(_line, filter(exists, samples())))
    if path != usual:
        log.info('"%s" was edited, so it stays. The new list is "%s".', usual, path)


def _line(row: Row) -> bytes:
    image = f"images/{row['split']}/{row['name']}"
    cells = image, row["reason"], safe_cell(row["label"]), row["score"], safe_cell(row["source"])
    return csv_text([cells]).encode()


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
