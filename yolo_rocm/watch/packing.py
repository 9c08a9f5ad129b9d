"""How the log's events are compressed, and read back past any damage."""

import shlex
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from yolo_rocm.errors import OutputError
from yolo_rocm.system.database import Database
from yolo_rocm.watch.folder import MOVE_IT, encode
from yolo_rocm.watch.status import Record

_EVENTS_AT_ONCE = 1000
_USUAL_TEXT = (
    b'"interrupted": true, "attributes": {"appear", "leave", "enter", "exit", "dwell": "zone": "'
    b'{"type": "cross", "source": "", "frame": , "time": , "track_id": , "label": "person", "car", '
    b'"line": "", "direction": "out", "in", "wall_time": "20+00:00", "format": 1, "score": 0., '
    b'"box": [], "snapshot": ".jpg", "known_at": "20", "id": "'
)
"""zlib's dictionary, which is part of the format. With it, the whole log is smaller than its JSON,
so an earlier release's log that was at its size limit still fits."""


class DamageError(OutputError):
    pass


def damage_errors(path: Path) -> dict[str, OutputError]:
    export = shlex.join(["yolo-rocm", "watch", "--events", str(path.parent)])
    hint = f"Save the events that are intact with `{export}`, and then move the file away."
    return {
        "corrupt": DamageError(f'"{path}" is damaged.', hint),
        "notadb": OutputError(f'"{path}" is not a database.', f"{MOVE_IT} If not, restore it."),
    }


def packed(record: Record) -> bytes:
    packer = zlib.compressobj(wbits=10, memLevel=4, zdict=_USUAL_TEXT)
    return packer.compress(encode(record)) + packer.flush()


def unpacked(data: bytes, path: Path) -> bytes:
    unpacker = zlib.decompressobj(zdict=_USUAL_TEXT)
    with suppress(zlib.error, TypeError):
        if (text := unpacker.decompress(data)) and unpacker.eof:
            return text
    raise damage_errors(path)["corrupt"]


def json_lines(log: Database, damage: list[DamageError]) -> Iterator[bytes]:
    """In the order logged. It reads in batches, as a long read makes the write-ahead log grow."""
    start = 0
    while rows := readable(log, start, _EVENTS_AT_ONCE, damage):
        yield from (text for _, text in rows)
        start = rows[-1][0] + 1


def readable(
    log: Database, start: int, most: int, damage: list[DamageError]
) -> list[tuple[int, bytes]]:
    """Numbers and JSON. If it passes over damaged events, it adds the error to `damage`."""

    def rows(clauses: str, *values: int) -> list[tuple[int, bytes]]:
        found = log.run(f"SELECT number, packed FROM events WHERE {clauses}", *values)
        return [(own, unpacked(data, log.path)) for own, data in found]

    try:
        return rows("number >= ? ORDER BY number LIMIT ?", start, most)
    except DamageError as error:
        damage.append(error)
    intact: list[tuple[int, bytes]] = []
    for own in range(start, log.value("SELECT max(number) FROM events") + 1):
        with suppress(DamageError):
            intact += rows("number = ?", own)
        if len(intact) == most:
            break
    return intact
