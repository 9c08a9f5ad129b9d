"""Chooses, checks and opens the sink for a results format."""

import importlib.util
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Protocol

from yolo_rocm.errors import OutputError, SettingError, pip_command
from yolo_rocm.models import coco
from yolo_rocm.models.model import Model
from yolo_rocm.options import Options
from yolo_rocm.outputs.ledger import Ledger
from yolo_rocm.outputs.paths import OutputPaths
from yolo_rocm.outputs.resume import ResumeState, Settings
from yolo_rocm.outputs.text import CocoSink, CsvSink, JsonlSink, TextSink
from yolo_rocm.outputs.yolo import YoloSink
from yolo_rocm.storage import check_writable_folder
from yolo_rocm.types import Result

_BY_SUFFIX = {".jsonl": "jsonl", ".csv": "csv", ".json": "coco", ".parquet": "parquet"}
_RESUMABLE = ("jsonl", "parquet", "yolo")


class Sink(Protocol):
    def write(self, result: Result) -> None: ...

    def close(self) -> None: ...


def format_for(path: Path | None) -> str:
    return _BY_SUFFIX.get(path.suffix.lower(), "text") if path else "text"


def check_sink(options: Options, paths: OutputPaths) -> None:
    """Refuses what cannot be written, before any slow work."""
    form, path = options.format, options.results
    if form == "parquet" and importlib.util.find_spec("pyarrow") is None:
        raise OutputError(
            "Parquet needs the extra yolo-rocm[parquet].",
            f"Install it with: {pip_command('install', 'pyarrow')}",
        )
    if path is None:
        if form in ("yolo", "parquet"):
            place = "FOLDER" if form == "yolo" else "FILE"
            raise SettingError(f"--format {form} cannot go to stdout.", f"Add --results {place}.")
    elif form == "yolo":
        check_writable_folder(path)
    else:
        paths.check_table("--results", path)
    if options.resume and not ResumeState.of(options):
        raise SettingError("--resume needs a file to carry on in.", "Add --results PATH.")
    if options.resume and form not in _RESUMABLE:
        raise SettingError(
            f"--resume cannot carry on in the {form} format.", f"Use {', '.join(_RESUMABLE)}."
        )


@contextmanager
def open_sink(
    options: Options, model: Model, paths: OutputPaths, settings: Settings, names_sources: bool
) -> Iterator[tuple[Sink, Ledger | None]]:
    """With --resume, the sink has read its earlier rows into the ledger."""
    state, path, ledger = ResumeState.of(options), options.results, None
    with ExitStack() as stack:
        with ExitStack() as opening:
            if state and options.resume:
                path, ledger = state.results, stack.enter_context(state.resumed(settings))
            elif state:
                opening.enter_context(state.starting_afresh(settings))
            sink = _sink(options, path, model, paths, ledger, names_sources)
            stack.enter_context(closing(sink))
        yield sink, ledger


def _sink(
    options: Options,
    path: Path | None,
    model: Model,
    paths: OutputPaths,
    ledger: Ledger | None,
    names_sources: bool,
) -> Sink:
    names, task = model.labels.names, model.spec.task
    match options.format, path:
        case "jsonl", _:
            return JsonlSink(path, ledger)
        case "csv", _:
            return CsvSink(path, task, options.has_camera)
        case "coco", _:
            return CocoSink(path, coco.category_ids(names))
        case "yolo", Path() as folder:
            return YoloSink(folder, paths, names, ledger)
        case "parquet", Path() as file:
            from yolo_rocm.outputs.parquet import ParquetSink, ResumableParquetSink

            if ledger:
                return ResumableParquetSink(file, task, ledger)
            return ParquetSink(file, task, options.has_camera)
        case _:
            return TextSink(path, names_sources)
