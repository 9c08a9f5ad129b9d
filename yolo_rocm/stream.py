"""Sources in, results out: decode, detect, track and draw, with the stages overlapped."""

import logging
import signal
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count
from operator import call
from typing import TYPE_CHECKING

from yolo_rocm.engines.session import available_cores
from yolo_rocm.executor import Executor
from yolo_rocm.inputs.frames import Item, PerSequence, decoding_tasks, pixel_bytes
from yolo_rocm.models.labels import class_thresholds
from yolo_rocm.models.model import Model
from yolo_rocm.options import Options
from yolo_rocm.pipeline import Pipeline, Stage
from yolo_rocm.types import Array, Frame, NearMiss, Plan, Result, Size, Source
from yolo_rocm.vision.analytics import without_ignored
from yolo_rocm.vision.detail import closer_windows
from yolo_rocm.vision.motion import StillScene
from yolo_rocm.vision.track import LOW_SCORE, STILLS_PER_SECOND, Tracker

if TYPE_CHECKING:
    from yolo_rocm.outputs.drawings import DrawingWriter

log = logging.getLogger(__name__)

_MAX_DECODERS = 32
_BATCH_LINGER_SECONDS = 0.05
_MIXED_BATCHES = 8
_CAMERA_LINGER_SECONDS = 0.1
"""Half of the cameras give a frame in this time, at 5 frames a second."""


def stream(
    executor: Executor,
    sources: Iterable[Source],
    options: Options,
    image_count: int | None = None,
    drawings: "DrawingWriter | None" = None,
    observe: Callable[[Result], Result] | None = None,
) -> Generator[Result, None, None]:
    """Files first, in order, and then all the cameras together. The caller starts every stage.

    `image_count` says that the sources are a few images, which do not repay the compile of a
    program for batches. With `drawings`, each result's pictures are ready to be saved.
    `observe` sees each result in order, before it is drawn.
    """
    strong = class_thresholds(executor.model.labels, options.score_threshold, options.thresholds)
    track = partial(_track, PerSequence(), strong)
    fill_in = partial(_fill_in, PerSequence())
    if options.track:  # Weak detections are kept if they continue a track.
        options = options.detecting_down_to(LOW_SCORE)
    with Pipeline() as pipeline, ExitStack() as stack:
        run = _Run(pipeline, executor, options)
        cameras: list[Source] = []
        drawing = pipeline
        parts = chain(
            ((part, False) for part in run.files(sources, cameras, image_count)),
            ((part, True) for part in run.live(cameras)),
        )
        for detected, is_live in parts:
            results = map(fill_in, detected) if options.motion else detected
            results = map(partial(_ignore, options), results) if options.regions else results
            results = map(track, results) if options.track else results
            if drawings and drawings.look_ahead:
                if is_live and isinstance(detected, Stage):  # Its waiting frames cannot be redone.
                    drawing = stack.enter_context(Pipeline())
                    stack.enter_context(_interrupting_only(pipeline))
                results = _telling_of_closer_views(results, executor.model, options)
                results = drawings.look_ahead.through(results, isinstance(detected, Stage))
            results = map(observe, results) if observe else results
            if drawings is None or not drawings.threads:
                yield from results
            else:
                threads = drawings.threads if isinstance(detected, Stage) else 1
                yield from drawing.map(call, map(drawings.task, results), threads, threads)


@dataclass(frozen=True)
class _Run:
    """Its generators yield a stage of results, after a list for any that were detected alone."""

    pipeline: Pipeline
    executor: Executor
    options: Options

    def files(
        self, sources: Iterable[Source], cameras: list[Source], image_count: int | None
    ) -> Iterator[Iterable[Result]]:
        """Live sources are added to `cameras`."""
        executor, most, in_bulk = self.executor, image_count or _MAX_DECODERS, image_count is None
        size = executor.model.spec.size
        tasks = decoding_tasks(sources, self.options, max(size), cameras, executor.file_readers > 0)
        decoders = min(max(2, available_cores()), most)
        capacity = decoders + executor.model.plan(size, most, in_bulk).batch
        decoded = self.pipeline.map(call, tasks, decoders, capacity, pixel_bytes)
        yield from self._first_frame(decoded.take, lambda: executor.model.plan(size, most, in_bulk))
        if executor.may_fall_back:  # There was no frame.
            return
        plan = executor.plan(size, most, in_bulk)
        workers = max(plan.sessions, executor.file_readers)
        yield Stage(
            self.pipeline,
            partial(self._next_items, decoded, plan.batch),
            lambda items: executor.detect(plan, items, self.options),
            workers,
            capacity=2 * workers,
            weigh=pixel_bytes,
            most_with_pixels=plan.sessions + 1,
        )

    def live(self, sources: list[Source]) -> Iterator[Iterable[Result]]:
        if not sources or self.pipeline.stopped.is_set():
            return
        from yolo_rocm.inputs.cameras import Cameras

        executor = self.executor
        cameras = Cameras(self.pipeline, sources, self.options, max(executor.model.spec.size))
        plan_now = partial(self._camera_plan, len(sources))
        yield from self._first_frame(lambda: [task() for task in cameras.take(1)], plan_now)
        if executor.may_fall_back:
            return
        plan = plan_now()
        waits = self.options.fast and executor.model.engine.camera_batch > 1
        # No queue in between: a session takes the newest frame at the moment that it is free.
        yield Stage(
            self.pipeline,
            partial(cameras.take, plan.batch, _CAMERA_LINGER_SECONDS if waits else 0),
            lambda tasks: executor.detect(plan, [task() for task in tasks], self.options),
            plan.sessions,
            capacity=plan.sessions,
        )

    def _next_items(self, decoded: Stage[Item], batch: int) -> list[Item]:
        """One batch. With --fast, photos differ in shape, so it takes several to fill each one."""
        if not self.options.fast or batch == 1:
            return decoded.take(batch, self._share_a_size, _BATCH_LINGER_SECONDS)
        taken = count(1)

        def belong_together(a: Item, b: Item) -> bool:
            are_photos = all(isinstance(one, Frame) and one.time is None for one in (a, b))
            return (next(taken) < batch and self._share_a_size(a, b)) or are_photos

        return decoded.take(_MIXED_BATCHES * batch, belong_together, _BATCH_LINGER_SECONDS)

    def _camera_plan(self, cameras: int) -> Plan:
        """With --fast, batches up to half the cameras, so that the late ones hold none up.

        A batch is a power of two, because each size is another compile.
        """
        model = self.executor.model
        plan = model.plan(model.spec.size, cameras)
        if model.fixed_batch or not self.options.fast:
            return plan
        most = max(1, min(cameras // 2, model.engine.camera_batch))
        return replace(plan, batch=2 ** (most.bit_length() - 1))

    def _first_frame(
        self, take: Callable[[], list[Item]], plan_now: Callable[[], Plan]
    ) -> Iterator[Iterable[Result]]:
        """Under `auto` it goes alone, because it decides the engine that the rest run on."""
        while self.executor.may_fall_back and (items := take()):
            if isinstance(first := items[0], Result):
                yield [first]
            else:
                self.executor.settle(plan_now(), first, self.options)
                yield self.executor.detect(plan_now(), items, self.options)

    def _input_size(self, item: Frame | Source) -> Size:
        model = self.executor.model
        return model.input_size(item, self.options) if isinstance(item, Frame) else model.spec.size

    def _share_a_size(self, a: Item, b: Item) -> bool:
        if isinstance(a, Result) or isinstance(b, Result):
            return True
        return self._input_size(a) == self._input_size(b)


@contextmanager
def _interrupting_only(pipeline: Pipeline) -> Iterator[None]:
    """The first Ctrl-C ends the pipeline's results, and is raised once the block has used them."""
    is_main = threading.current_thread() is threading.main_thread()
    usual = signal.default_int_handler
    numbers = [one for one in signal.valid_signals() if is_main and signal.getsignal(one) is usual]

    def handle_with(handler: Callable[..., object]) -> None:
        for number in numbers:
            signal.signal(number, handler)

    def stop(*_: object) -> None:
        handle_with(usual)
        pipeline.stop(0)

    handle_with(stop)
    try:
        yield
    finally:
        handle_with(usual)
    if pipeline.stopped.is_set():
        raise KeyboardInterrupt


def _telling_of_closer_views(
    results: Iterable[Result], model: Model, options: Options
) -> Iterator[Result]:
    has_told = False
    for result in results:
        if not (has_told or result.error):
            frame = result.frame
            if closer_windows((frame.height, frame.width), model.input_size(frame, options)):
                has_told = True
                log.info(
                    "--blur also looks at large pictures in tiles, to find what is small in them. "
                    "That takes many times as long.",
                    extra={"once": True},
                )
        yield result


def _fill_in(scenes: PerSequence[StillScene], result: Result) -> Result:
    return scenes.get(result.origin, StillScene).fill_in(result)


def _ignore(options: Options, result: Result) -> Result:
    if result.error is not None:
        return result
    frame, size = result.frame, (result.frame.height, result.frame.width)
    return Result.of(frame, without_ignored(result.detections, options.regions, size))


def _track(trackers: PerSequence[Tracker], thresholds: Array, result: Result) -> Result:
    if result.error is not None:
        return result
    frame = result.frame
    rate = frame.frames_per_second or STILLS_PER_SECOND
    tracker = trackers.get(result.origin, lambda: Tracker(rate, thresholds))
    found = result.detections
    followed = tracker.update(found, frame.time)
    if len(found) and not len(followed):  # All were too weak to start a track.
        miss = NearMiss(float(found.scores[0]), int(found.class_ids[0]))
        followed = replace(followed, _near_miss=miss)
    return Result.of(frame, followed)
