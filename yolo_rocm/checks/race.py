"""Checks a tuning against the CPU, and times it in turns with another. It runs in a child."""

import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from yolo_rocm.detector import Detector
from yolo_rocm.models.onnx_model import OnnxModel
from yolo_rocm.runtime.predictor import Predictor
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.settings.model import MAX_BATCH
from yolo_rocm.settings.tuning import Tuning
from yolo_rocm.types import Frame
from yolo_rocm.vision.sample_image import sample_image

ROUNDS = 9
MARGIN = 1.03
"""A smaller ratio of speeds counts as noise."""


@dataclass(frozen=True)
class Race:
    ours: list[float]
    theirs: list[float]
    """Frames per second in each round."""

    @property
    def fps(self) -> float:
        return statistics.median(self.ours)

    @property
    def speedup(self) -> float:
        return statistics.median(self._ratios())

    @property
    def is_won(self) -> bool:
        """By the margin in all rounds but one. Of equals, fewer than 1 in 50 would do that."""
        return sorted(self._ratios())[1] > MARGIN

    @property
    def is_lost(self) -> bool:
        return self.speedup < 1 / MARGIN

    def _ratios(self) -> list[float]:
        return [ours / theirs for ours, theirs in zip(self.ours, self.theirs, strict=True)]


@dataclass(frozen=True)
class Runner:
    """The open sessions of one tuning."""

    detector: Detector
    predictors: list[Predictor]

    def problems(self) -> str:
        """How its results differ from the CPU's. No cached verdict stands in for this."""
        model, session = self.detector.model, self.predictors[-1].session
        assert isinstance(model, OnnxModel)
        plan = replace(model.plan(model.spec.size), batch=len(session.input))
        return "; ".join(model.problems(session, plan))

    def fps(self, seconds: float) -> float:
        """With the host's work before and after each run, which is what sessions overlap."""
        height, width = size = self.detector.model.spec.size
        frame = Frame("", 0, None, width, height, 0, sample_image(size))

        def work(predictor: Predictor) -> int:
            frames, count = [frame] * len(predictor.session.input), 0
            while not count or time.perf_counter() < start + seconds:
                results = predictor.detect(frames, self.detector.settings.detection)
                if error := results[0].error:
                    raise error
                count += len(results)
            return count

        with ThreadPoolExecutor(len(self.predictors)) as pool:
            start = time.perf_counter()
            return sum(pool.map(work, self.predictors)) / (time.perf_counter() - start)


@contextmanager
def opened(settings: DetectorSettings, tuning: Tuning, in_bulk: bool) -> Iterator[Runner]:
    """As for a folder if `in_bulk`, and otherwise as for one image."""
    with ExitStack() as stack:
        detector = stack.enter_context(Detector.open(settings.but(candidate=tuning, verify=False)))
        model = detector.model
        plan = model.plan(model.spec.size, MAX_BATCH if in_bulk else 1, in_bulk)
        lent = (detector.predictor(plan.batch) for _ in range(plan.sessions))
        yield Runner(detector, list(map(stack.enter_context, lent)))


def race(
    settings: DetectorSettings, ours: Tuning, theirs: Tuning, in_bulk: bool, round_seconds: float
) -> Race | str:
    """The times, or what is wrong with our results."""
    with opened(settings, ours, in_bulk) as challenger:
        if problems := challenger.problems():
            return problems
        with opened(settings, theirs, in_bulk) as holder:
            return in_turns(challenger.fps, holder.fps, round_seconds)


def in_turns(
    ours: Callable[[float], float], theirs: Callable[[float], float], seconds: float
) -> Race:
    """They swap places each round, so that a GPU which warms up or throttles favours neither."""
    times = Race([], [])
    sides = [(ours, times.ours), (theirs, times.theirs)]
    for measure, _ in sides:
        measure(seconds)
    for _ in range(ROUNDS):
        for measure, found in sides:
            found.append(measure(seconds))
        sides.reverse()
    return times
