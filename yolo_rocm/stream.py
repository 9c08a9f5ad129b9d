"""Sources in, results out: decode, detect and track, with the stages overlapped."""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from yolo_rocm.engines.session import available_cores
from yolo_rocm.executor import Executor
from yolo_rocm.inputs.frames import Item, PerSequence, decoding_tasks, pixel_bytes
from yolo_rocm.options import Options
from yolo_rocm.pipeline import Pipeline, Stage
from yolo_rocm.types import Frame, Result, Size, Source
from yolo_rocm.vision.track import LOW_SCORE, Tracker

_MAX_DECODERS = 32
_BATCH_LINGER_SECONDS = 0.05
_STILLS_PER_SECOND = 30.0


def stream(
    executor: Executor,
    sources: Iterable[Source],
    options: Options,
    image_count: int | None = None,
    most_at_once: int = 1,
) -> Generator[list[Result], None, None]:
    """Files first, in order, and then all the cameras together.

    Each list holds the next result, and any after it that are ready. `image_count` says that the
    sources are a few images, which do not repay the compile of a program for batches.
    """
    track = partial(_track, PerSequence(), options.score_threshold)
    if options.track:  # Weak detections are kept if they continue a track.
        options = replace(options, score_threshold=min(options.score_threshold, LOW_SCORE))
    with Pipeline() as pipeline:
        run = _Run(pipeline, executor, options, most_at_once)
        cameras: list[Source] = []
        for results in itertools.chain(run.files(sources, cameras, image_count), run.live(cameras)):
            yield list(map(track, results)) if options.track else results


@dataclass(frozen=True)
class _Run:
    pipeline: Pipeline
    executor: Executor
    options: Options
    most_at_once: int

    def files(
        self, sources: Iterable[Source], cameras: list[Source], image_count: int | None
    ) -> Iterator[list[Result]]:
        """Live sources are added to `cameras`."""
        executor, most, in_bulk = self.executor, image_count or _MAX_DECODERS, image_count is None
        size = executor.model.spec.size
        tasks = decoding_tasks(sources, self.options, max(size), cameras, executor.file_readers > 0)
        decoders = min(max(2, available_cores()), most)
        capacity = decoders + executor.model.plan(size, most, in_bulk).batch
        decoded = self.pipeline.map(lambda task: task(), tasks, decoders, capacity, pixel_bytes)
        yield from self._first_frame(decoded.take, most, in_bulk)
        if executor.may_fall_back:  # There was no frame.
            return
        plan = executor.plan(size, most, in_bulk)
        workers = max(plan.sessions, executor.file_readers)
        detected = Stage(
            self.pipeline,
            partial(decoded.take, plan.batch, self._share_a_size, _BATCH_LINGER_SECONDS),
            lambda items: executor.detect(plan, items, self.options),
            workers,
            capacity=2 * workers,
            weigh=pixel_bytes,
            most_with_pixels=plan.sessions + 1,
        )
        yield from iter(partial(detected.take, self.most_at_once), [])

    def live(self, sources: list[Source]) -> Iterator[list[Result]]:
        if not sources or self.pipeline.stopped.is_set():
            return
        from yolo_rocm.inputs.cameras import Cameras

        executor, cameras = self.executor, Cameras(self.pipeline, sources, self.options)
        yield from self._first_frame(lambda: [task() for task in cameras.take(1)], len(sources))
        if executor.may_fall_back:
            return
        plan = executor.plan(executor.model.spec.size, len(sources))
        # No queue in between: a session takes the newest frame at the moment that it is free.
        detected = Stage(
            self.pipeline,
            partial(cameras.take, plan.batch),
            lambda tasks: executor.detect(plan, [task() for task in tasks], self.options),
            plan.sessions,
            capacity=plan.sessions,
        )
        yield from iter(partial(detected.take, self.most_at_once), [])

    def _first_frame(
        self, take: Callable[[], list[Item]], most_sessions: int, in_bulk: bool = False
    ) -> Iterator[list[Result]]:
        """Under `auto` it goes alone, because it decides the engine that the rest run on."""
        while self.executor.may_fall_back and (items := take()):
            if isinstance(first := items[0], Result):
                yield [first]
            else:
                plan = self.executor.plan(self._input_size(first), most_sessions, in_bulk)
                yield self.executor.detect(plan, items, self.options)

    def _input_size(self, item: Frame | Source) -> Size:
        model = self.executor.model
        return model.input_size(item, self.options) if isinstance(item, Frame) else model.spec.size

    def _share_a_size(self, a: Item, b: Item) -> bool:
        if isinstance(a, Result) or isinstance(b, Result):
            return True
        return self._input_size(a) == self._input_size(b)


def _track(trackers: PerSequence[Tracker], score_threshold: float, result: Result) -> Result:
    if result.error is not None:
        return result
    frame = result.frame
    rate = frame.frames_per_second or _STILLS_PER_SECOND
    tracker = trackers.get(result.origin, lambda: Tracker(rate, score_threshold))
    return Result.of(frame, tracker.follow(result.detections, frame.time))
