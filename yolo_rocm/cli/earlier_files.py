"""Finds the files that a run of `detect` would replace, and checks them before any detection."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from yolo_rocm.cli.inputs import Inputs
from yolo_rocm.errors import InputError, OutputError
from yolo_rocm.inputs.frames import probed, with_true_kind
from yolo_rocm.outputs.drawing_paths import DrawingPaths, check_hidden_apart
from yolo_rocm.outputs.ledger import Ledger
from yolo_rocm.outputs.overwrite import RunGuard
from yolo_rocm.outputs.records import Fields
from yolo_rocm.outputs.resume import ResumeState
from yolo_rocm.outputs.tables import replaced_tables
from yolo_rocm.outputs.yolo import EarlierLabels, check_classes
from yolo_rocm.settings.outputs import OutputSettings
from yolo_rocm.settings.reading import ReadingSettings
from yolo_rocm.types import Source, SourceKind


def check_earlier_files(
    outputs: OutputSettings,
    reading: ReadingSettings,
    inputs: Inputs,
    names: Sequence[str],
    fields: Fields,
    ledger: Ledger | None,
) -> None:
    """With a `ledger`, the results are added to, and what is done is not looked at."""
    if inputs.are_all_missing:  # Nothing will be written, and that error is the one to show.
        return
    guard, labels = inputs.guard, outputs.results if outputs.format == "yolo" else None
    guard.check(*replaced_tables(outputs, fields))
    if labels and not ledger:
        check_classes(labels, guard, names)
    elif not ledger and (state := ResumeState.of(outputs)):
        guard.check(*state.files())
    check_hidden_apart(outputs, guard)

    finders: list[Callable[[Source], list[Path]]] = []
    if any(map(_holds_anything, (outputs.output, outputs.crops))):
        finders.append(DrawingPaths(outputs, inputs.paths).earlier_files)
    if labels and _holds_anything(labels):
        finders.append(EarlierLabels(labels, inputs.paths, ledger))
    if finders and not outputs.overwrite:
        sources = inputs.sources_in(inputs.entries_ahead())
        for source in ledger.remaining(sources) if ledger else sources:
            for finder in finders:
                _check_files_of(with_true_kind(source), finder, guard, reading)


def _holds_anything(path: Path | None) -> bool:
    return path is not None and (any(path.iterdir()) if path.is_dir() else path.exists())


def _check_files_of(
    source: Source,
    finder: Callable[[Source], list[Path]],
    guard: RunGuard,
    reading: ReadingSettings,
) -> None:
    """A URL is asked what it serves only if that matters. A camera takes unused names."""
    kinds: tuple[SourceKind, ...] = ("image", "video")
    for kind in kinds:
        try:
            if source.kind in (kind, "web") and (
                files := finder(one := replace(source, kind=kind))
            ):
                guard.of(one).check(*files)
        except OutputError:
            with suppress(InputError):  # Reported when its turn comes.
                if source.kind == kind or probed(source, reading).kind == kind:
                    raise
