"""Gives detections their track ids, with a tracker for each sequence of frames."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from yolo_rocm.inputs.frames import Shot
from yolo_rocm.inputs.sources import Source
from yolo_rocm.types import Detections
from yolo_rocm.vision.track import Tracker

State = TypeVar("State")

_STILLS_PER_SECOND = 30.0


class PerSequence(Generic[State]):
    """State for each camera, and for the video or folder of images that is being read."""

    def __init__(self) -> None:
        self._states: dict[Hashable, State] = {}

    def get(self, source: Source, make: Callable[[], State]) -> State:
        key = source.name.rpartition("/")[0] if source.kind == "image" else source
        if key not in self._states:
            if source.kind != "live":  # Only a folder that we are still inside can go on.
                self._states = {
                    folder: state
                    for folder, state in self._states.items()
                    if isinstance(folder, str)
                    and source.name.startswith(f"{folder}/" * bool(folder))
                }
            self._states[key] = make()
        return self._states[key]


@dataclass
class _Sequence:
    tracker: Tracker
    last_seconds: float | None = None


class Tracking:
    def __init__(self, score_threshold: float) -> None:
        self._score_threshold = score_threshold
        self._sequences: PerSequence[_Sequence] = PerSequence()

    def follow(self, shot: Shot, found: Detections) -> Detections:
        """Frames must come in order. Weak detections are kept only if they continue a track."""
        rate = shot.frames_per_second or _STILLS_PER_SECOND
        sequence = self._sequences.get(
            shot.source, lambda: _Sequence(Tracker(rate, self._score_threshold))
        )
        # By the clock, which also counts skipped frames, outages and a variable rate.
        seconds, elapsed_frames = shot.frame.time, 1
        if seconds is not None and sequence.last_seconds is not None:
            elapsed_frames = max(1, round((seconds - sequence.last_seconds) * rate))
        sequence.last_seconds = seconds
        ids = sequence.tracker.update(found.boxes, found.scores, found.class_ids, elapsed_frames)
        return replace(found, track_ids=ids)[ids >= 0]
