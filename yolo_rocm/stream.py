"""Sources in, results out, with decoding and inference overlapped."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import cast

from yolo_rocm.engines.session import available_cores
from yolo_rocm.errors import SettingError
from yolo_rocm.executor import Pool
from yolo_rocm.fleet.pool import FleetPool, can_be_read_elsewhere
from yolo_rocm.inputs.frames import Failure, Job, ReadOptions, Shot, jobs
from yolo_rocm.inputs.sources import Source, single_source
from yolo_rocm.pipeline import Pipeline, Stage
from yolo_rocm.tracking import Tracking
from yolo_rocm.types import Detections, Plan, Result, Size
from yolo_rocm.vision.tiles import enlarge
from yolo_rocm.vision.track import LOW_SCORE

_MAX_DECODERS = 32
_BATCH_LINGER_SECONDS = 0.05
_FEW_IMAGES = 16


@dataclass(frozen=True)
class Detected:
    shot: Shot
    detections: Detections

    @property
    def source(self) -> Source:
        return self.shot.source


Outcome = Detected | Failure


def outcome_as_result(outcome: Outcome) -> Result:
    if isinstance(outcome, Failure):
        return Result(outcome.source.name, outcome.error)
    return Result(outcome.source.name, (outcome.shot.frame, outcome.detections))


def few_images(items: object) -> int | None:
    """How many, if `items` is a short list of images: too few to repay a compile for batches."""
    if not isinstance(items, list | tuple) or len(items) > _FEW_IMAGES:
        return None
    texts = [str(item) for item in items if isinstance(item, str) or hasattr(item, "__fspath__")]
    sources = map(single_source, texts)
    return len(items) if all(source and source.kind == "image" for source in sources) else None


class Stream:
    def __init__(self, pool: Pool, options: ReadOptions, track: bool) -> None:
        if options.fast_decode and pool.options.tile:
            raise SettingError(
                "--fast-decode throws away the detail that --tile looks for.", "Use one of them."
            )
        self._pool = pool
        self._options = options
        self._threshold = pool.options.score_threshold
        self._tracking = Tracking(self._threshold) if track else None
        if track:
            self._threshold = min(self._threshold, LOW_SCORE)

    def run(
        self, pipeline: Pipeline, sources: Iterable[Source], image_count: int | None = None
    ) -> Iterator[Outcome]:
        """Files first, in order, and then all the cameras together."""
        cameras: list[Source] = []
        yield from self._tracked(self._files(pipeline, sources, cameras, image_count))
        if cameras and not pipeline.stopped.is_set():
            yield from self._tracked(self._live(pipeline, cameras))

    def _files(
        self,
        pipeline: Pipeline,
        sources: Iterable[Source],
        cameras: list[Source],
        image_count: int | None,
    ) -> Iterator[Outcome]:
        most_sessions, in_bulk = image_count or _MAX_DECODERS, image_count is None
        _, plan = self._plan(most_sessions, in_bulk)
        if isinstance(self._pool, FleetPool):
            yield from self._files_on_fleet(pipeline, self._pool, plan, sources, cameras)
            return
        decoders = min(max(2, available_cores()), image_count or _MAX_DECODERS)
        work = jobs(sources, self._options, max(plan.size), cameras)
        shots = pipeline.map(_do, work, decoders, decoders + plan.batch, _shot_bytes)
        yield from self._until_settled(shots.take, most_sessions, in_bulk)
        sessions, plan = self._plan(most_sessions, in_bulk)

        def take_batch() -> list[Shot | Failure]:
            return shots.take(plan.batch, self._share_a_size, _BATCH_LINGER_SECONDS)

        detect = self._detector(plan)
        yield from Stage(pipeline, take_batch, detect, sessions, 2 * sessions, _outcome_bytes)

    def _files_on_fleet(
        self,
        pipeline: Pipeline,
        fleet: FleetPool,
        plan: Plan,
        sources: Iterable[Source],
        cameras: list[Source],
    ) -> Stage[Outcome]:
        """Each GPU's process decodes its own image files. Everything else is sent as pixels."""
        detect_pixels = self._detector(plan)
        # Pixels are large, so fewer batches of them are in flight than there are lanes.
        holding_pixels = threading.Semaphore(fleet.model.engine.bulk_sessions + 1)

        def jobs_of(source: Source) -> Iterator[Job]:
            return jobs([source], self._options, max(plan.size), cameras)

        def files_and_jobs() -> Iterator[Source | Job]:
            for source in sources:
                is_image_file = source.kind == "image" and source.is_file and not source.error
                yield from [source] if is_image_file else jobs_of(source)

        def kept_or_job(item: Source | Job) -> Source | Job:
            is_ours_to_read = isinstance(item, Source) and not can_be_read_elsewhere(item)
            return next(jobs_of(cast("Source", item))) if is_ours_to_read else item

        def detect(batch: list[Source | Job]) -> list[Outcome]:
            outcomes: list[Outcome] = []
            items = map(kept_or_job, batch)
            for are_files, group in itertools.groupby(items, lambda i: isinstance(i, Source)):
                if are_files:
                    files = cast("list[Source]", list(group))
                    found = fleet.detect_files(plan, files, self._options, self._threshold)
                    outcomes += [f if isinstance(f, Failure) else Detected(*f) for f in found]
                else:
                    with holding_pixels:
                        outcomes += detect_pixels([cast("Job", job)() for job in group])
            return outcomes

        queue = pipeline.map(lambda item: item, files_and_jobs(), 1, 4 * plan.batch)

        def take_batch() -> list[Source | Job]:
            return queue.take(plan.batch, linger_seconds=_BATCH_LINGER_SECONDS)

        return Stage(pipeline, take_batch, detect, fleet.lanes, 2 * fleet.lanes, _outcome_bytes)

    def _live(self, pipeline: Pipeline, sources: list[Source]) -> Iterator[Outcome]:
        from yolo_rocm.inputs.cameras import Cameras

        cameras = Cameras(pipeline, sources, self._options)
        yield from self._until_settled(lambda: [job() for job in cameras.take(1)], len(sources))
        sessions, plan = self._plan(len(sources))
        detect = self._detector(plan)
        # No queue in between: a session takes the newest frame at the moment that it is free.
        yield from Stage(
            pipeline,
            lambda: cameras.take(plan.batch),
            lambda batch: detect([job() for job in batch]),
            sessions,
            capacity=sessions,
        )

    def _plan(self, most_sessions: int, in_bulk: bool = False) -> tuple[int, Plan]:
        """How many sessions to run, and what each is opened for."""
        sessions = min(self._pool.model.engine.bulk_sessions, most_sessions)
        return sessions, self._pool.plan(sessions, in_bulk)

    def _until_settled(
        self, take: Callable[[], list[Shot | Failure]], most_sessions: int, in_bulk: bool = False
    ) -> Iterator[Outcome]:
        """The first frame goes alone: it decides the engine, for which the rest are planned."""
        while self._pool.may_fall_back and (batch := take()):
            if isinstance(first := batch[0], Shot):
                _, plan = self._plan(most_sessions, in_bulk)
                self._pool.settle(replace(plan, size=self._input_size(first)))
            _, plan = self._plan(most_sessions, in_bulk)
            yield from self._detector(plan)(batch)

    def _detector(self, plan: Plan) -> Callable[[list[Shot | Failure]], list[Outcome]]:
        def detect(batch: list[Shot | Failure]) -> list[Outcome]:
            found: list[Detections] = []
            shots = [item for item in batch if isinstance(item, Shot)]
            for size, group in itertools.groupby(shots, self._input_size):
                images = [shot.pixels for shot in group]
                found += self._pool.detect(replace(plan, size=size), images, self._threshold)
            return [
                Detected(item, _at_full_size(found.pop(0), item))
                if isinstance(item, Shot)
                else item
                for item in batch
            ]

        return detect

    def _input_size(self, shot: Shot) -> Size:
        if shot.source.kind == "image":
            return self._pool.model.spec.size
        return self._pool.video_size((shot.frame.height, shot.frame.width))

    def _share_a_size(self, a: Shot | Failure, b: Shot | Failure) -> bool:
        if isinstance(a, Failure) or isinstance(b, Failure):
            return True
        return self._input_size(a) == self._input_size(b)

    def _tracked(self, outcomes: Iterable[Outcome]) -> Iterator[Outcome]:
        for outcome in outcomes:
            if self._tracking is not None and isinstance(outcome, Detected):
                followed = self._tracking.follow(outcome.shot, outcome.detections)
                outcome = Detected(outcome.shot, followed)
            yield outcome


def _do(job: Job) -> Shot | Failure:
    return job()


def _shot_bytes(item: Shot | Failure) -> int:
    return item.pixels.nbytes if isinstance(item, Shot) else 0


def _outcome_bytes(outcome: Outcome) -> int:
    return _shot_bytes(outcome.shot if isinstance(outcome, Detected) else outcome)


def _at_full_size(found: Detections, shot: Shot) -> Detections:
    height, width = shot.pixels.shape[:2]
    return enlarge(found, (height, width), (shot.frame.height, shot.frame.width))
