"""What has been added to a data set, and to which split.

It is kept in SQLite, so memory use does not grow and a kill corrupts nothing.
"""

import json
import sqlite3
from pathlib import Path
from typing import Any

from yolo_rocm.errors import OutputError
from yolo_rocm.system.database import Database

FORMAT = 1
SPLITS = ("train", "val")
_VAL_ONE_IN = 5
SAMPLES = "samples JOIN sources USING (digest)"
_TABLES = """
CREATE TABLE facts (name TEXT PRIMARY KEY, json TEXT);
CREATE TABLE digests (stamp TEXT PRIMARY KEY, digest TEXT) WITHOUT ROWID;
CREATE TABLE sources (
    digest TEXT PRIMARY KEY, split TEXT, last_frame INT DEFAULT -1, is_done INT DEFAULT 0,
    last_saved BLOB
);
CREATE TABLE samples (
    id INTEGER PRIMARY KEY, name TEXT UNIQUE, digest TEXT, source TEXT, width INT, height INT,
    objects INT, coco TEXT, doubt REAL, reason TEXT, score REAL, label TEXT, is_new INT DEFAULT 1
);
CREATE INDEX samples_of_source ON samples (digest)
"""
"""A source is a file, known by its content. A sample is a saved image. It is new until a run
ends well, and only until then may its split change."""


class State(Database):
    """Any thread may use it. Other runs are locked out until it is closed."""

    def __init__(self, path: Path) -> None:
        hint = "Check the free space. If the file is damaged, restore it or start a new data set."
        busy = OutputError(f'Another run is writing "{path.parent.parent}".', "Wait for it.")
        super().__init__(path, hint, busy=busy)
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def get(self, name: str) -> Any:
        rows = self.run("SELECT json FROM facts WHERE name = ?", name)
        return json.loads(rows[0]["json"]) if rows else None

    def set(self, name: str, value: object) -> None:
        self.run("REPLACE INTO facts VALUES (?, ?)", name, json.dumps(value))

    def _prepare(self) -> None:
        # With an exclusive lock the log needs no shared memory, which network disks lack.
        for setting in ("locking_mode = EXCLUSIVE", "journal_mode = WAL", "synchronous = NORMAL"):
            self.run(f"PRAGMA {setting}")
        self.prepare(_TABLES, FORMAT)
        # As written, so that `eval` can tell which were corrected.
        self.run("CREATE TABLE IF NOT EXISTS yolo_labels (name TEXT PRIMARY KEY, text TEXT)")


def split_of(digest: str) -> str:
    return "val" if int(digest, 16) % _VAL_ONE_IN == 0 else "train"


def rebalance(state: State) -> list[str]:
    """With few sources, the hashes may leave a split with no objects, or val the larger.

    Only new sources change split. Returns their digests.
    """
    moved = []

    def move(source: sqlite3.Row, split: str) -> None:
        state.run("UPDATE sources SET split = ? WHERE digest = ?", split, source["digest"])
        moved.append(source["digest"])

    def count(split: str, what: str = "*") -> int:
        return int(state.run(f"SELECT count({what}) FROM {SAMPLES} WHERE split = ?", split)[0][0])

    def labelled(split: str) -> int:
        return count(split, "DISTINCT CASE WHEN objects THEN digest END")

    def new_sources(split: str, order: str, limit: int) -> list[sqlite3.Row]:
        return state.run(
            f"SELECT digest, count(*) AS size FROM {SAMPLES} WHERE split = ? GROUP BY digest "
            f"HAVING min(is_new) AND max(objects) ORDER BY size {order}, digest LIMIT ?",
            *(split, limit),
        )

    excess = max(count("val") - count("train"), int(not labelled("train")))
    for source in new_sources("val", "DESC", excess):
        if excess > 0:
            move(source, "train")
            excess -= 2 * source["size"]
    if not labelled("val") and labelled("train") > 1:
        for source in new_sources("train", "ASC", 1):
            move(source, "val")
    return moved
