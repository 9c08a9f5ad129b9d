"""yolo-rocm benchmark --compare"""

import logging
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from yolo_rocm.checks.accuracy import Judge, Reference, Scorer
from yolo_rocm.checks.engines import (
    Ranking,
    Row,
    compare,
    fastest_correct,
    flags_of,
    is_clearly_worse,
)
from yolo_rocm.checks.tuning import Search, search
from yolo_rocm.cli.tuning import search_text
from yolo_rocm.errors import DeviceError, require
from yolo_rocm.models.fetch.locate import locate_model
from yolo_rocm.models.model import is_mxr
from yolo_rocm.models.onnx_file import OnnxFile
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.system.text import printable

log = logging.getLogger(__name__)

_FEW_OBJECTS = 50


def run_comparison(
    settings: DetectorSettings,
    calibrate: Path | None,
    folder: Path | None,
    files: list[Path],
    annotations: Path | None,
    image: bytes,
    runs: int | None,
    timeout: float,
    tune_for: float,
) -> tuple[dict[str, Any], str]:
    """The report, and its text. Accuracy is measured on `files` and `annotations`."""
    scorer: Scorer | None = None
    if annotations:
        require("hotcoco")
        from yolo_rocm.eval.run import box_ap

        scorer = partial(box_ap, annotations)
    settings = settings.but(model=(model := locate_model(settings.model.model)))
    if folder and not calibrate and _can_try_int8(model, settings):
        calibrate = folder
    judge = partial(Judge, files=files, scorer=scorer) if files or scorer else None
    found = compare(settings, calibrate, image, runs, timeout, judge)
    if not judge:
        log.info("To measure accuracy and try int8, give a folder of your own images.")
    text = "\n".join(map(printable, _lines(found, calibrate)))
    if not (tuned := tune_for and _tune(settings, calibrate, found, tune_for)):
        return asdict(found) | {"tuning": None}, text
    return asdict(found) | {"tuning": asdict(tuned)}, f"{search_text(tuned)}\n\n{text}"


def _tune(
    settings: DetectorSettings, calibrate: Path | None, found: Ranking, seconds: float
) -> Search | None:
    """If MIGraphX works on a GPU here. A search that fails does not cost the user the table."""
    if not any(row.device.startswith("rocm") and row.status == "ok" for row in found.rows):
        return None
    if settings.model.precision == "int8":
        settings = settings.but(calibrate=calibrate)
    try:
        return search(settings, seconds)
    except DeviceError as error:
        log.error("%s", error)
        return None


def _can_try_int8(model: Path, settings: DetectorSettings) -> bool:
    if (
        is_mxr(model)
        or settings.model.precision not in (None, "int8")
        or not settings.model.rewrite
    ):
        return False
    info = OnnxFile(model, settings.model.family).info
    return info.precision == "fp32" and not info.rewrite_obstacle


def _lines(found: Ranking, calibrate: Path | None) -> Iterator[str]:
    reference = found.reference
    titles = f"{'inference ms':>13}{'end to end ms':>15}{'fps':>9}{'CPU ms':>9}"
    if reference:
        titles += f"{'agreement':>11}" * bool(reference.images)
        titles += f"{'AP':>8}" * (reference.ap is not None)
    yield f"{'device':<10}{'precision':<11}{'result':<12}{titles}"
    yield from (_row(row, reference) for row in found.rows)
    yield ""
    if (best := fastest_correct(found.rows)) is None:
        yield "No engine gave right results. Run `yolo-rocm doctor`."
        return
    if reference:
        yield from _legend(reference)
        fastest = min((row for row in found.rows if row.status == "ok"), key=_milliseconds)
        if is_clearly_worse(best):
            yield f"Every row is clearly less accurate than {reference.precision} on cpu."
        elif fastest is not best:
            ratio = _milliseconds(best) / _milliseconds(fastest)
            flags = flags_of(fastest, calibrate)
            yield f"{ratio:.2f} times as fast, but clearly less accurate: {flags}"
    yield f"Fastest with right results: {found.flags}"


def _milliseconds(row: Row) -> float:
    assert row.report
    return row.report.stages["inference"].median_ms


def _row(row: Row, reference: Reference | None) -> str:
    line = f"{row.device:<10}{row.precision or '':<11}{row.status:<12}"
    if row.report:
        inference, whole = row.report.stages["inference"], row.report.stages["end_to_end"]
        line += f"{inference.median_ms:>13.2f}{whole.median_ms:>15.2f}{whole.fps:>9.1f}"
        line += f"{row.report.cpu_ms_per_frame:>9.1f}"
        if reference and (accuracy := row.accuracy):
            agreement = "-" if accuracy.agreement is None else f"{accuracy.agreement:.1%}"
            line += f"{agreement:>11}" * bool(reference.images)
            line += "" if accuracy.ap is None else f"{accuracy.ap:>8.3f}"
            line += "  less accurate" * accuracy.is_clearly_worse
        line += " "
    return f"{line} {row.detail}".rstrip()


def _legend(reference: Reference) -> Iterator[str]:
    name = f"cpu in {reference.precision}"
    if reference.images:
        images = f"{reference.images} image{'s' * (reference.images != 1)}"
        objects = f"{reference.objects} object{'s' * (reference.objects != 1)}"
        yield f"Agreement: how many of the boxes match those of {name} ({objects} in {images})."
        if reference.objects < _FEW_OBJECTS and reference.ap is None:
            yield "That is too few to judge accuracy by. Give a folder with more of your images."
    if reference.ap is not None:
        yield f"AP: AP50-95 of boxes against your labels. It is {reference.ap:.3f} for {name}."
