"""Tells the reader of text output that an input had no detections, and how near it came."""

import logging
from dataclasses import dataclass

from yolo_rocm.detector import Detector
from yolo_rocm.stages.near_miss import NearMiss, near_miss
from yolo_rocm.types import Recording, Result, Source

log = logging.getLogger(__name__)

_INPUTS_SHOWN = 20


@dataclass
class _Input:
    name: str
    frames: int = 0
    """Of a video or camera. 0 for an image."""
    best: NearMiss | None = None
    has_detections: bool = False
    is_live: bool = False


class EmptyInputs:
    """A notice for each such image, and one at the end of each such recording or camera.

    They go to stderr, because programs take each line of stdout for a detection.
    """

    def __init__(self, detector: Detector, names_images: bool, ignores: bool) -> None:
        self._ignores = ignores
        self._detector, self._names_images = detector, names_images
        self._running: dict[Source | Recording, _Input] = {}
        self._count = 0
        self._best_hidden: NearMiss | None = None

    def finish_videos_before(self, origin: Source) -> None:
        """Files come one after another, but cameras take turns."""
        if origin.sequence not in self._running:
            for key in [key for key, one in self._running.items() if not one.is_live]:
                self._report(self._running.pop(key))

    def add(self, result: Result) -> None:
        if result.error is not None:
            return
        found = result.detections
        if result.origin.kind == "image":
            self._report(_Input(result.source, 0, near_miss(result), bool(len(found))))
            return
        new = _Input(result.source, is_live=result.origin.kind == "live")
        video = self._running.setdefault(result.origin.sequence, new)
        video.frames += 1
        video.best = _better(video.best, near_miss(result))
        video.has_detections |= bool(len(found))

    def close(self) -> None:
        for video in self._running.values():
            self._report(video)
        if (hidden := self._count - _INPUTS_SHOWN) > 0:
            self._say(f" in {_counted(hidden, 'more input')}", self._best_hidden)

    def _report(self, done: _Input) -> None:
        if done.has_detections:
            return
        self._count += 1
        if self._count > _INPUTS_SHOWN:
            self._best_hidden = _better(self._best_hidden, done.best)
        elif done.frames:
            self._say(f' in {_counted(done.frames, "frame")} of "{done.name}"', done.best)
        else:
            self._say(f' in "{done.name}"' * self._names_images, done.best)

    def _say(self, where: str, best: NearMiss | None) -> None:
        settings, model = self._detector.settings.detection, self._detector.model
        among = " among --classes" * bool(settings.classes)
        if self._ignores:
            # The best score may be that of an ignored object.
            log.info("Nothing detected%s outside --ignore.", where)
            return
        if (chain := self._detector.chain) and chain.finds_unreported:
            # The first model's scores may be of what was only looked into.
            advice = " For a second detector, try a lower --then-set NAME.score-threshold."
            log.info("Nothing detected%s among --classes.%s", where, advice * chain.has_children)
            return
        if best is not None:
            score = f"{best.score:.3f}" if best.score >= 0.001 else f"{best.score:.1g}"
            limits = settings.class_thresholds(model.labels)
            flag = "its threshold" if settings.thresholds else "--score-threshold"
            why = (
                f"The best score{among} was {score} ({model.labels.names[best.class_id]}), "
                f"and {flag} is {limits[best.class_id]:g}."
            )
        elif floor := model.spec.built_in_score:
            why = f"No score{among} passed the {floor:g} that is built into this graph."
        else:
            why = f"The model gave no box{among}, so a lower --score-threshold would find none."
        log.info("Nothing detected%s. %s", where, why)


def _better(a: NearMiss | None, b: NearMiss | None) -> NearMiss | None:
    return max(a, b) if a and b else a or b


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
