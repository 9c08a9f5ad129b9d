"""Finds what is ours in a storage folder that has no inventory, and keeps ours private."""

import json
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date
from functools import cache
from itertools import chain
from pathlib import Path

import cv2
import numpy as np

from yolo_rocm.watch.event_log import EventLog, number
from yolo_rocm.watch.folder import is_plain_file, is_state, make_private
from yolo_rocm.watch.inventory import Inventory, is_inside
from yolo_rocm.watch.migration import find_logs
from yolo_rocm.watch.packing import json_lines
from yolo_rocm.watch.status import Record

_STATE = {
    "summary.json": "next",
    "cursors.json": "next",
    "last-seen.json": "objects",
    "key.json": "api_key",
    "inventory.jsonl": "steady_clock",
    ".yolo-rocm-reserve": "reserved_for",
}
"""Each file's first field."""
_SNAPSHOT = re.compile(r"[^/]+/\d{4}-\d\d-\d\d/\d{6}-\d+(-[0-9a-f]{6})?\.jpg")
_SNAPSHOT_QUALITY, _STILL_QUALITY = 80, 95


def claim(inventory: Inventory, events: EventLog, cameras: Iterable[str]) -> None:
    folder = inventory.folder
    state = [folder / name for name, field in _STATE.items() if is_state(folder / name, field)]
    if inventory.is_new:
        _adopt(inventory, events, state, set(cameras))
    for path in (*state, *events.files()):
        make_private(path)
    for path, entry in inventory.entries().items():
        if entry.size is None or path.lstat().st_size == entry.size:
            make_private(path)


def _adopt(inventory: Inventory, events: EventLog, state: list[Path], cameras: set[str]) -> None:
    folder, logs = inventory.folder, find_logs(inventory)
    records = chain(map(json.loads, json_lines(events, [])), *(file.records() for file in logs))
    is_used = folder / "summary.json" in state or events.next_number() > 1
    sources, named, pruned_until = _survey(filter(None, records), is_used)
    cameras |= sources
    snapshots = list(_snapshots(folder / "snapshots", named, pruned_until))
    written = {path: path.stat().st_mtime for path in (*state, *snapshots, *(x.path for x in logs))}
    # The last run ended about when it last wrote.
    now = time.time()
    ended = max((moment for moment in written.values() if moment <= now), default=now)
    end = now if inventory.is_plausible(now - ended) else ended
    if latest := events.value("SELECT logged FROM events ORDER BY number DESC LIMIT 1"):
        inventory.set_clock(latest + end - ended)
    for file in logs:
        inventory.add(file.path, file.midnight, age=max(0, end - file.midnight))
    for path in snapshots:
        with suppress(OSError):
            inventory.add(path, written[path], path.read_bytes(), max(0, end - written[path]))

    stills = [one for one in folder.glob("check/*.jpg") if one.stem in cameras]
    ours = {*written, *(one for one in stills if _is_our_jpeg(one, _STILL_QUALITY))}
    if not (ours or sources):
        return
    ours.update(events.files())
    if (folder / "lock").stat().st_size == 0:
        ours.add(folder / "lock")
    # A folder is ours if it holds our files and no others.
    above = {one for path in ours for one in path.parents if one.is_relative_to(folder)}
    for one in sorted({*above, folder / "events", folder / "snapshots"}, reverse=True):
        with suppress(OSError):
            if not one.is_symlink() and ours.issuperset(one.iterdir()):
                ours.add(one)
                inventory.add(one)
    for path in ours:
        make_private(path)


def _survey(records: Iterator[Record], is_used: bool) -> tuple[set[str], set[str], str]:
    """The cameras and snapshots that they name, and the date until which events were deleted."""
    if not (oldest := next(records, None)):
        return set(), set(), date.max.isoformat() if is_used else ""
    pairs = {(one["source"], one.get("snapshot")) for one in chain([oldest], records)}
    named = {name for _, name in pairs if isinstance(name, str) and is_inside(name)}
    pruned_until = oldest["wall_time"][:10] if number(oldest) > 1 else ""
    return {source for source, _ in pairs}, named, pruned_until


def _snapshots(folder: Path, named: set[str], pruned_until: str) -> Iterator[Path]:
    """Those that the log names, and those up to the date until which it was pruned."""
    yield from (folder / name for name in named if is_plain_file(folder / name))
    for path in folder.glob("*/*/*.jpg"):
        name = path.relative_to(folder).as_posix()
        predates_log = path.parent.name <= pruned_until
        is_candidate = predates_log and name not in named and _SNAPSHOT.fullmatch(name)
        if is_candidate and _is_our_jpeg(path, _SNAPSHOT_QUALITY):
            yield path


def _is_our_jpeg(path: Path, quality: int) -> bool:
    head = _jpeg_head(quality)
    if is_plain_file(path):
        with suppress(OSError), path.open("rb") as file:
            return file.read(len(head)) == head
    return False


@cache
def _jpeg_head(quality: int) -> bytes:
    """What OpenCV writes before the picture's size: no metadata, and the quality's tables."""
    jpeg = cv2.imencode(".jpg", np.zeros((8, 8, 3), np.uint8), [cv2.IMWRITE_JPEG_QUALITY, quality])
    return jpeg[1].tobytes().partition(b"\xff\xc0")[0]
