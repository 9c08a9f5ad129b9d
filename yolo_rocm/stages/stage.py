"""What a stage is, and how it tells the detector what it needs."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from operator import call
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from yolo_rocm.inputs.stillness import Skipping
from yolo_rocm.inputs.url_parts import HIDDEN
from yolo_rocm.settings.detection import Query
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.settings.reading import FullSize
from yolo_rocm.system.host import available_cores
from yolo_rocm.system.pipeline import Pipeline
from yolo_rocm.types import Detections, Result, Source, is_url

if TYPE_CHECKING:
    from yolo_rocm.inputs.pictures import Picture

State = TypeVar("State")
_MOST_THREADS = 8
REPLAYED = "replayed"
"""A note on a result that an earlier run made. It has no pixels, and its files are written."""


class Needs(NamedTuple):
    lowest_score: float = 1
    """Detections are wanted down to this score. The stage drops those that are too weak."""
    queries: tuple[Query, ...] = ()
    full_size: FullSize = FullSize.RARELY
    holds_frames: bool = False
    """Ctrl-C then first stops the cameras, as the frames that it holds cannot be had again."""
    skipping: Skipping | None = None
    """It stands in for the frames in which nothing moves, so they need not be decoded."""


class ResultStage:
    """Most stages override only `apply`. Each sees the results in order, failures too."""

    needs = Needs()

    def apply(self, result: Result) -> Result:
        return result

    def __call__(self, results: Iterable[Result]) -> Iterator[Result]:
        """For a stage that looks ahead or uses threads. It gets the files, and then the cameras."""
        return map(self.apply, results)

    def stand_in(self, source: Source, picture: "Picture") -> Detections | None:
        """Sees each video frame before the network, which does not run if it gives detections."""
        return None


def stage_threads() -> int:
    return min(available_cores(), _MOST_THREADS)


def on_threads(tasks: Iterable[Callable[[], Result]]) -> Iterator[Result]:
    """The tasks are made in order, and their results keep it."""
    with Pipeline() as pipeline:
        yield from pipeline.map(call, tasks, stage_threads(), stage_threads())


def with_needs(settings: DetectorSettings, stages: Iterable[ResultStage]) -> DetectorSettings:
    detection, reading = settings.detection, settings.reading
    for needs in (stage.needs for stage in stages):
        queries = detection.queries + needs.queries
        detection = replace(detection.down_to(needs.lowest_score), queries=queries)
        reading = replace(reading, full_size=max(reading.full_size, needs.full_size))
    return replace(settings, detection=detection, reading=reading)


def skipping_for(stages: Iterable[ResultStage]) -> Skipping | None:
    """None if a stage uses the pictures, as they cost least when all are decoded in order."""
    needs = [stage.needs for stage in stages]
    if any(one.full_size > FullSize.RARELY for one in needs):
        return None
    return next((one.skipping for one in needs if one.skipping), None)


class PerSequence(Generic[State]):
    """State for each camera, and for the video or folder of images that is being read."""

    def __init__(self, joins_files: bool = False) -> None:
        """With `joins_files`, the files of a recording share their state."""
        self._joins_files = joins_files
        self._states: dict[Hashable, State] = {}

    def get(self, source: Source, make: Callable[[], State]) -> State:
        is_hidden = HIDDEN in source.name.partition("?")[0] and is_url(source.location)
        path = source.location.partition("?")[0] if is_hidden else source.name
        video = source.sequence if self._joins_files else source
        key = path.rpartition("/")[0] if source.kind == "image" else video
        if key not in self._states:
            if source.kind != "live":  # Only a folder that we are still inside can go on.
                self._states = {
                    folder: state
                    for folder, state in self._states.items()
                    if isinstance(folder, str) and path.startswith(f"{folder}/" * bool(folder))
                }
            self._states[key] = make()
        return self._states[key]

    def __contains__(self, state: State) -> bool:
        return state in self._states.values()
