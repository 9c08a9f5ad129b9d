"""Chooses and opens the sink for a results format."""

import logging
import pickle
import tempfile
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import IO, Protocol

from yolo_rocm.models import coco
from yolo_rocm.outputs.ledger import Ledger
from yolo_rocm.outputs.overwrite import RunGuard, has_content
from yolo_rocm.outputs.paths import OutputPaths
from yolo_rocm.outputs.records import Fields
from yolo_rocm.outputs.resume import ResumeState
from yolo_rocm.outputs.run_settings import StoredSettings
from yolo_rocm.outputs.text import CocoSink, CsvSink, JsonlSink, TextSink
from yolo_rocm.outputs.yolo import YoloSink
from yolo_rocm.settings.outputs import OutputSettings
from yolo_rocm.system.files import writing
from yolo_rocm.types import Result

log = logging.getLogger(__name__)


class Sink(Protocol):
    def write(self, result: Result) -> None: ...

    def close(self) -> None: ...


class ResultsWriter:
    """Leaves an earlier run's results as they are until this run has a good one."""

    def __init__(self, start: Callable[[], Sink], replaced: Path | None) -> None:
        self._start, self._replaced = start, replaced
        self._sink = None if replaced else start()
        self._failures: IO[bytes] | None = None
        """Those that came before any good result. There may be millions, so they wait on disk."""

    @property
    def has_started(self) -> bool:
        return self._sink is not None

    def start(self) -> None:
        """Replaces the earlier results. Call it for a good result that gets no row too."""
        if self._sink is not None:
            return
        self._sink = self._start()
        if failures := self._failures:
            end = failures.tell()
            failures.seek(0)
            while failures.tell() < end:
                self._sink.write(pickle.load(failures))

    def write(self, result: Result) -> None:
        if result.error is None:
            self.start()
        if self._sink is not None:
            self._sink.write(result)
            return
        with writing(tempfile.gettempdir()):
            self._failures = self._failures or tempfile.TemporaryFile()  # noqa: SIM115
            pickle.dump(result, self._failures)

    def close(self) -> None:
        if self._failures:
            self._failures.close()
        if self._sink is None:
            log.warning('There is no result, so "%s" stays as it was.', self._replaced)
        else:
            self._sink.close()


def open_sink(
    outputs: OutputSettings,
    names: Sequence[str],
    fields: Fields,
    paths: OutputPaths,
    guard: RunGuard,
    settings: StoredSettings,
    names_sources: bool,
    ledger: Ledger | None,
) -> ResultsWriter:
    """With --resume, the sink reads its earlier rows into the ledger."""
    state, path, replaced = ResumeState.of(outputs), outputs.results, None
    state, ledger = (state, ledger) if path else (None, None)

    def start() -> Sink:
        with state.starting_afresh(settings) if state and not ledger else nullcontext():
            return _sink(outputs, path, names, fields, paths, guard, ledger, names_sources)

    if state and ledger:
        path = state.results
        guard.carry_on(state.files(), ledger.started_ns)
    elif state and any(map(has_content, state.files())):
        replaced = path
    return ResultsWriter(start, replaced)


def _sink(
    outputs: OutputSettings,
    path: Path | None,
    names: Sequence[str],
    fields: Fields,
    paths: OutputPaths,
    guard: RunGuard,
    ledger: Ledger | None,
    names_sources: bool,
) -> Sink:
    match outputs.format, path:
        case "jsonl", _:
            return JsonlSink(path, guard, ledger)
        case "csv", _:
            return CsvSink(path, guard, fields)
        case "coco", _:
            return CocoSink(path, guard, coco.category_ids(names, fields.second_classes))
        case "yolo", Path() as folder:
            return YoloSink(folder, paths, guard, names, ledger)
        case "parquet", Path() as file:
            from yolo_rocm.outputs.parquet import ParquetSink, ResumableParquetSink

            if ledger:
                return ResumableParquetSink(file, guard, fields, ledger)
            guard.make_way(file)
            return ParquetSink(file, guard, fields)
        case _:
            return TextSink(path, guard, names_sources)
