"""Searches for the fastest way to run a model on this GPU, and stores it.

It changes one choice at a time, and keeps each change that wins. Every candidate runs in a child,
which may hang or abort.
"""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeVar

from yolo_rocm.checks.engines import Status, Trial, try_in_child
from yolo_rocm.checks.race import Race, opened, race
from yolo_rocm.engines.migraphx import replay
from yolo_rocm.engines.migraphx.engine import MigraphxEngine
from yolo_rocm.engines.migraphx.tuning_file import TuningFile
from yolo_rocm.engines.session import hip_graph_of
from yolo_rocm.errors import DeviceError, SettingError
from yolo_rocm.models.fetch.locate import locate_model
from yolo_rocm.models.model import is_mxr
from yolo_rocm.models.onnx_file import OnnxFile
from yolo_rocm.models.tuning import tuning_file
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.settings.tuning import BATCHES, SESSIONS, Tuning
from yolo_rocm.system.progress import slow_step

log = logging.getLogger(__name__)

Value = TypeVar("Value")
Change = tuple[str, Any]
"""A field of `Tuning`, and a value for it."""
Outcome = Status | Literal["default", "faster", "no faster", "slower alone", "out of time"]
"""A candidate is "slower alone" if it won in bulk, but lost to the default on single images."""

_ROUND_SECONDS = 0.5
_ONLY_IN_BULK = ("batch", "sessions")
_MOST_FOR_ONE = 0.5
"""Of the whole time, so that a candidate which never ends leaves some for the others."""


@dataclass(frozen=True)
class Candidate:
    tuning: Tuning
    outcome: Outcome
    detail: str = ""
    fps: float | None = None
    speedup: float | None = None
    """Over the best before it."""


@dataclass(frozen=True)
class Search:
    device: str
    candidates: list[Candidate]
    """The default comes first."""
    winner: Tuning
    speedup: float
    """Over the default."""
    is_complete: bool
    file: str | None
    """None if nothing was stored."""


@dataclass(frozen=True)
class _Survey:
    """What the run of the default shows."""

    device: str
    default: Tuning
    fps: float
    changes: list[Change]
    file: TuningFile


def search(settings: DetectorSettings, seconds: float) -> Search:
    """A `precision` or `batch` in the settings is not searched. It ends within `seconds`."""
    settings = _on_rocm(settings)
    log.info("Tuning for up to %g s. --tune-for sets another time.", seconds)
    deadline = time.monotonic() + seconds
    survey = _surveyed(settings, seconds)

    def attempt(tuning: Tuning, rival: Tuning, in_bulk: bool) -> Race | Candidate:
        work = partial(race, settings, tuning, rival, in_bulk, _ROUND_SECONDS)
        task = f"Trying {tuning}{'' if in_bulk else ' on single images'}"
        limit = min(deadline - time.monotonic(), _MOST_FOR_ONE * seconds)
        found = _isolated(task, work, limit) if limit > 0 else None
        if isinstance(found, Race):
            return found
        if isinstance(found, str):
            return Candidate(tuning, "wrong", found)
        if found is None or (found.status == "hung" and time.monotonic() >= deadline):
            return Candidate(tuning, "out of time")
        return Candidate(tuning, found.status, found.detail)

    wins, speedup = [survey.default], 1.0
    candidates = [Candidate(survey.default, "default", fps=survey.fps)]
    for change in survey.changes:
        candidates.append(candidate := _judge(change, wins[-1], survey.default, attempt))
        if candidate.outcome == "faster" and candidate.speedup:
            wins.append(candidate.tuning)
            speedup *= candidate.speedup
    is_complete = all(one.outcome != "out of time" for one in candidates)
    file = None
    if is_complete or len(wins) > 1:  # Otherwise an earlier search's winner stays.
        survey.file.store(wins, chose_precision=settings.model.precision is None)
        file = str(survey.file.path)
    return Search(survey.device, candidates, wins[-1], speedup, is_complete, file)


def _judge(
    change: Change,
    best: Tuning,
    default: Tuning,
    attempt: Callable[[Tuning, Tuning, bool], Race | Candidate],
) -> Candidate:
    """A winner is faster than the best in bulk, and no slower than the default on one image."""
    name, value = change
    tuning = replace(best, **{name: value})
    if isinstance(bulk := attempt(tuning, best, True), Candidate):
        return bulk
    timed = partial(Candidate, tuning, fps=bulk.fps, speedup=bulk.speedup)
    if not bulk.is_won:
        return timed("no faster")
    if name in _ONLY_IN_BULK:
        return timed("faster")
    if isinstance(alone := attempt(tuning, default, False), Candidate):
        return alone
    if alone.is_lost:
        return timed("slower alone", f"One image takes {1 / alone.speedup:.2f} times as long.")
    return timed("faster")


def _on_rocm(settings: DetectorSettings) -> DetectorSettings:
    device, path = settings.model.device.replace("auto", "rocm"), locate_model(settings.model.model)
    if not device.startswith("rocm"):
        raise SettingError(f"--device {device} has nothing to tune.", "Use --device rocm.")
    if is_mxr(path):
        raise SettingError(f'"{path}" is already compiled.', "Give the ONNX file.")
    return settings.but(model=path, device=device, tune="normal")


def _isolated(task: str, work: Callable[[], Value], seconds: float) -> Value | Trial:
    with slow_step(task, is_long=True) as tick:
        return try_in_child("rocm", work, seconds, tick)


def _surveyed(settings: DetectorSettings, seconds: float) -> _Survey:
    found = _isolated("Trying the default", partial(_survey, settings, _ROUND_SECONDS), seconds)
    if isinstance(found, _Survey):
        return found
    if found.status == "hung":
        raise DeviceError(
            f"The default was not compiled and timed within {seconds:g} s.",
            "Give --tune-for more seconds.",
        )
    raise DeviceError(f"Cannot tune. {found.detail}", found.hint or "Run `yolo-rocm doctor`.")


def _survey(settings: DetectorSettings, round_seconds: float) -> _Survey:
    """Runs in the child. The changes that need no compile come first, in case time is short."""
    with opened(settings, Tuning(), in_bulk=True) as runner:
        if problems := runner.problems():
            raise DeviceError(
                f"The default program gives wrong results: {problems}.",
                "`yolo-rocm verify` finds the cause.",
            )
        model, engine = runner.detector.model, runner.detector.model.engine
        assert isinstance(engine, MigraphxEngine)
        file = OnnxFile(model.files[0], settings.model.family)
        changes: list[Change] = [("sessions", n) for n in SESSIONS if n != engine.bulk_sessions]
        hip_graph = hip_graph_of(runner.predictors[0].session)
        if hip_graph and hip_graph.is_used and not replay.is_chosen_by_user():
            changes.append(("hip_graph", False))
        changes += engine.compile_choices()
        if model.fixed_batch is None:
            changes += [("batch", n) for n in BATCHES if n != engine.bulk_batch]
        # Only towards more bits, so that no winner costs accuracy.
        if file.info.precision == "fp32" != model.spec.precision and not settings.model.precision:
            changes.append(("precision", "fp32"))
        runner.fps(round_seconds)
        default, fps = Tuning(model.spec.precision), runner.fps(2 * round_seconds)
        stored = tuning_file(engine, file, settings.model)
        return _Survey(engine.description, default, fps, changes, stored)
