"""The Parquet data set, which is its own record of what is finished.

Each batch of inputs becomes one file, written whole, under a name that is fixed before the work
starts. A retried task therefore replaces its file and never adds one.

The files are `part-RUN-NUMBER.parquet`. Beside them, `_yolo_rocm.json` holds the format's version,
the settings, and which run may write. Format 1 is read too.
"""

import itertools
import json
import logging
import re
import secrets
from collections.abc import Container, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from yolo_rocm.errors import OutputError, SettingError, reason
from yolo_rocm.inputs.credentials import KEY_FILE, redact, stored_key, tagged, user_key
from yolo_rocm.outputs.ledger import NameSet, name_key
from yolo_rocm.outputs.run_settings import StoredSettings, check_same, read_settings
from yolo_rocm.outputs.stamps import changed_keys, latest_records, stamp_record, status_of
from yolo_rocm.ray import s3
from yolo_rocm.system.cache import state_folder
from yolo_rocm.system.files import versioned_json, write_file, writing
from yolo_rocm.types import S3, is_url

log = logging.getLogger(__name__)

_FORMAT = 2
STATE = "_yolo_rocm.json"
"""Parquet readers skip names that start with "_" or "."."""
_KEY, _KEY_CHECK = "_url.key", "_url.check"
_PART = re.compile(r"part-[0-9a-f]+-[0-9]+\.parquet")
_SCRATCH = re.compile(r"\.[0-9a-f]+\.partial")
_STAMPS = b"yolo_rocm.stamps"
_READERS = 16
_START_OVER = "To start over, delete it or choose another --results."


class DataSet:
    def __init__(self, address: str) -> None:
        self._folder = _Folder(address)
        self._run = secrets.token_hex(6)
        self._changed: dict[bytes, str] = {}
        """The part that holds the rows of each file that has changed since."""
        self._redone: dict[bytes, str] = {}
        self._columns: list[str] | None = None
        """Of its earlier parts. Readers need all parts to have the same."""

    def check(self, resume: bool) -> None:
        """Refuses a folder that holds anything but results to resume."""
        names = [name for name in self._folder.names() if not _SCRATCH.fullmatch(name)]
        if names and STATE not in names:
            raise OutputError(
                f'"{self._folder.name}" holds files that --ray did not write.',
                "Give a new or empty folder as --results.",
            )
        if not resume and set(names) - {STATE, _KEY, _KEY_CHECK}:
            raise OutputError(
                f'"{self._folder.name}" already holds results.',
                f"Add --resume to carry on. {_START_OVER}",
            )
        self._state()

    def earlier_settings(self) -> list[StoredSettings]:
        return [state["settings"]] if self._parts() and (state := self._state()) else []

    def take_over(self, settings: StoredSettings) -> NameSet:
        """Stops earlier runs from writing, drops error rows, and returns the finished inputs."""
        if self._parts() and (state := self._state()):
            check_same(state["settings"], settings, self._folder.name, _START_OVER)
        state = {"format": _FORMAT, "run": self._run, "settings": settings}
        self._folder.write(STATE, json.dumps(state, indent=1).encode() + b"\n")
        self.remove_scratch()
        keys, parts = bytearray(), iter(self._parts())
        with ThreadPoolExecutor(_READERS) as readers:
            while some := list(itertools.islice(parts, 4 * _READERS)):
                keys += b"".join(readers.map(self._keep_successes, some))
        return NameSet(keys)

    def url_key(self) -> bytes:
        """The key of the tags in its rows, which a resumed run needs to find its URLs there."""
        if folder := self._folder.local_path:
            with writing(folder / _KEY):
                return stored_key(folder / _KEY, user_key())
        # An object has no owner, and with the key any reader could test guesses at a secret.
        check = tagged("", _KEY_CHECK, user_key()).encode()
        stored = self._folder.read(_KEY_CHECK)
        if stored not in (None, check) and self._parts():
            raise OutputError(
                f'The URLs in "{self._folder.name}" were tagged with another key, so this run '
                "cannot tell which are finished.",
                f'Copy {KEY_FILE} from the first run\'s cache to "{state_folder()}". {_START_OVER}',
            )
        if stored != check:
            self._folder.write(_KEY_CHECK, check)
        return user_key()

    def redoes(self, key: bytes) -> bool:
        """Whether an input's file has changed since its rows were made. Ask once it is listed."""
        if key in self._changed:
            self._redone[key] = self._changed[key]
        return key in self._changed

    def drop_redone(self) -> None:
        redone, self._redone = self._redone, {}
        if redone:
            log.info("Files that have changed, and are done again: %s.", f"{len(redone):,}")
        for name in set(redone.values()):
            self._keep_successes(name, redone)

    def write_part(self, number: int, table: Any, stamps: bytes = b"") -> None:
        """`stamps` are of its local files, from before they were read."""
        table = table.select(self._columns or table.column_names)
        if stamps:
            table = table.replace_schema_metadata(table.schema.metadata | {_STAMPS: stamps.hex()})
        data = _encoded(table)
        self.check_ours()
        self._folder.write(f"part-{self._run}-{number:07d}.parquet", data)

    def check_ours(self) -> None:
        state = self._state()
        if state is None:
            raise OutputError(
                f'A worker cannot see "{self._folder.name}".',
                "Give --results a folder that every node shares, or an s3:// address.",
            )
        if state["run"] != self._run:
            raise OutputError(
                f'Another run has taken over "{self._folder.name}".',
                "Run one at a time, or give each its own --results.",
            )

    def remove_scratch(self) -> None:
        """Deletes the partial files of writers that were killed."""
        for name in filter(_SCRATCH.fullmatch, self._folder.names()):
            self._folder.delete(name)

    def _parts(self) -> list[str]:
        return list(filter(_PART.fullmatch, self._folder.names()))

    def _state(self) -> dict[str, Any] | None:
        if (data := self._folder.read(STATE)) is None:
            return None
        subject = f'{STATE} in "{self._folder.name}"'
        with versioned_json(lambda: data, subject, _FORMAT, OutputError, _START_OVER) as state:
            return {"run": state["run"], "settings": read_settings(state)}

    def _keep_successes(self, name: str, unwanted: Container[bytes] = ()) -> bytes:
        """Drops the rows of inputs that failed, and returns the keys of those that are left."""
        data, here = self._folder.read(name) or b"", str(Path.cwd())
        try:
            file = pq.ParquetFile(pa.BufferReader(data))
            rows = file.read(["source", "frame", "error"], use_threads=False).to_pydict()
            keys = [name_key(source, here) for source in rows["source"]]
            is_kept = [
                is_whole and key not in unwanted
                for key, is_whole in zip(keys, _are_whole(rows), strict=True)
            ]
            table = None if all(is_kept) else file.read(use_threads=False).filter(is_kept)
        except (OSError, pa.ArrowInvalid):
            log.warning('"%s" is damaged, so its inputs are done again.', name)
            self._folder.delete(name)
            return b""
        if any(is_kept):
            self._columns = file.schema_arrow.names
        if not any(is_kept):
            self._folder.delete(name)
        elif table is not None:
            self._folder.write(name, _encoded(table))
        kept = itertools.compress(zip(keys, rows["source"], rows["frame"], strict=True), is_kept)
        inputs = [(key, source) for key, source, frame in kept if not frame]
        if stored := bytes.fromhex((file.schema_arrow.metadata or {}).get(_STAMPS, b"").decode()):
            now = b"".join(stamp_record(key, status_of(source)) for key, source in inputs)
            self._changed |= dict.fromkeys(changed_keys(latest_records(stored), now), name)
        return b"".join(key for key, _ in inputs)


def _are_whole(rows: dict[str, list[Any]]) -> list[bool]:
    """For each row: whether neither it nor another page of its file has failed."""
    cells = list(zip(rows["source"], rows["frame"], rows["error"], strict=True))
    failed = {source for source, _, error in cells if error}
    paged = {source for source, frame, _ in cells if frame}
    paged |= {a[0] for a, b in itertools.pairwise(cells) if a[0] == b[0] and b[2] and not a[2]}
    return [not (error or (source in failed and source in paged)) for source, _, error in cells]


class _Folder:
    """A local folder or an S3 prefix."""

    def __init__(self, address: str) -> None:
        self.name = redact(address)
        self._is_remote = address.startswith(S3)
        if (is_url(address) and not self._is_remote) or address in ("-", "/dev/stdout"):
            raise SettingError(
                f'--ray cannot write to "{self.name}".', "Give a folder or s3://bucket/prefix."
            )
        # Absolute, because workers have another working folder.
        self._address = address if self._is_remote else str(Path(address).absolute())

    @property
    def local_path(self) -> Path | None:
        return None if self._is_remote else Path(self._address)

    def names(self) -> list[str]:
        with self._using("list") as (system, root):
            if system.get_file_info(root).is_file:
                raise OutputError(f'"{self.name}" is a file.', "--ray needs a folder.")
            entries = system.get_file_info(fs.FileSelector(root, allow_not_found=True))
            return sorted(entry.base_name for entry in entries)

    def read(self, name: str) -> bytes | None:
        with (
            self._using("read") as (system, root),
            suppress(FileNotFoundError),
            system.open_input_file(f"{root}/{name}") as file,
        ):
            return bytes(file.read())
        return None

    def write(self, name: str, data: bytes) -> None:
        with self._using("write to") as (system, root):
            if self._is_remote:  # An object appears when its upload is complete.
                with system.open_output_stream(f"{root}/{name}", compression=None) as stream:
                    stream.write(data)
            else:
                write_file(Path(root, name), data, durable=True)

    def delete(self, name: str) -> None:
        with self._using("delete from") as (system, root), suppress(FileNotFoundError):
            system.delete_file(f"{root}/{name}")

    @contextmanager
    def _using(self, verb: str) -> Iterator[tuple[Any, str]]:
        try:
            if self._is_remote:
                yield s3.locate(self._address)
            else:
                yield fs.LocalFileSystem(), self._address
        except (OSError, ValueError) as error:
            hint = s3.HINT if self._is_remote else "Check its permissions and free space."
            raise OutputError(f'Cannot {verb} "{self.name}": {reason(error)}.', hint) from error


def _encoded(table: Any) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    return bytes(sink.getvalue())
