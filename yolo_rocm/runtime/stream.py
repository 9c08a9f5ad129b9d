"""Sources in, results out: decodes and detects ahead on threads, and applies the stages."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count
from operator import call
from typing import TYPE_CHECKING

from yolo_rocm.inputs.frames import Gate, Item, as_paged, decoding_tasks, pixel_bytes
from yolo_rocm.inputs.pages import SeveralPicturesError
from yolo_rocm.inputs.stillness import Skipping
from yolo_rocm.models.spec import Plan
from yolo_rocm.runtime.executor import Executor
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.stages.stage import ResultStage, skipping_for, with_needs
from yolo_rocm.system.host import available_cores
from yolo_rocm.system.pipeline import Pipeline, Stage
from yolo_rocm.system.signals import on_first_interrupt
from yolo_rocm.types import Detections, Frame, Result, Size, Source

if TYPE_CHECKING:
    from yolo_rocm.inputs.pictures import Picture

_MAX_DECODERS = 32
_BATCH_LINGER_SECONDS = 0.05
_MIXED_BATCHES = 8
_CAMERA_LINGER_SECONDS = 0.1
"""Half of the cameras give a frame in this time, at 5 frames a second."""


def stream(
    executor: Executor,
    sources: Iterable[Source],
    settings: DetectorSettings,
    stages: Sequence[ResultStage] = (),
    image_count: int | None = None,
    reads_pages: bool = True,
) -> Generator[Result, None, None]:
    """Files first, in order, and then all the cameras together. The caller starts every thread.

    `image_count` says that the sources are a few images, which do not repay the compile of a
    program for batches. Without `reads_pages`, an image that has pages or is animated fails.
    """

    def gate(source: Source, picture: "Picture") -> Detections | None:
        answers = (stage.stand_in(source, picture) for stage in stages)
        return next((found for found in answers if found is not None), None)

    def through_stages(parts: Iterable[Iterable[Result]], drains: bool) -> Iterator[Result]:
        for results in parts:
            for stage in stages:
                results = stage(results)
            with on_first_interrupt(lambda: pipeline.stop(0)) if drains else nullcontext():
                yield from results
            if drains and pipeline.stopped.is_set():
                raise KeyboardInterrupt

    with Pipeline() as pipeline:
        needed = with_needs(settings, stages)
        run = _Run(pipeline, executor, needed, gate, skipping_for(stages), reads_pages)
        cameras: list[Source] = []
        yield from through_stages(run.files(sources, cameras, image_count), False)
        yield from through_stages(run.live(cameras), any(one.needs.holds_frames for one in stages))


@dataclass(frozen=True)
class _Run:
    """Its generators yield the results in parts: each failure before the first frame, then all."""

    pipeline: Pipeline
    executor: Executor
    settings: DetectorSettings
    gate: Gate
    skipping: Skipping | None
    reads_pages: bool

    def files(
        self, sources: Iterable[Source], cameras: list[Source], image_count: int | None
    ) -> Iterator[Iterable[Result]]:
        """Live sources are added to `cameras`."""
        executor, most, in_bulk = self.executor, image_count or _MAX_DECODERS, image_count is None
        size, reading = executor.model.spec.size, self.settings.reading
        tasks = decoding_tasks(
            sources,
            reading,
            executor.model.least_side,
            cameras,
            self.gate,
            executor.file_readers > 0,
            self.skipping,
        )
        decoders = min(max(2, available_cores()), most)
        capacity = decoders + executor.model.plan(size, most, in_bulk).batch
        decoded = self.pipeline.map(call, tasks, decoders, capacity, pixel_bytes)
        first = yield from self._settle(
            decoded.take, lambda: executor.model.plan(size, most, in_bulk)
        )
        if executor.may_fall_back:  # There was no frame.
            return
        plan = executor.plan(size, most, in_bulk)
        workers = max(plan.sessions, executor.file_readers)
        rest = Stage(
            self.pipeline,
            partial(self._next_items, decoded, plan.batch),
            lambda items: executor.detect(plan, items, self.settings),
            workers,
            capacity=2 * workers,
            weigh=pixel_bytes,
            most_with_pixels=plan.sessions + 1,
        )
        yield self._with_pages(chain(first, rest))

    def _with_pages(self, results: Iterable[Result]) -> Iterator[Result]:
        for result in results:
            for part in self._parts_for(result):
                yield from part

    def _parts_for(self, result: Result) -> Iterator[Iterable[Result]]:
        """Only the thread or process that reads an image learns that it holds more pictures."""
        if not (self.reads_pages and isinstance(result.error, SeveralPicturesError)):
            yield [result]
            return
        with Pipeline() as pipeline:
            source = as_paged(result.origin, result.error.data)
            yield from replace(self, pipeline=pipeline).files([source], [], 1)

    def live(self, sources: list[Source]) -> Iterator[Iterable[Result]]:
        if not sources or self.pipeline.stopped.is_set():
            return
        from yolo_rocm.inputs.cameras import Cameras

        executor, side = self.executor, self.executor.model.least_side
        cameras = Cameras(self.pipeline, sources, self.settings.reading, side, self.gate)
        plan_now = partial(self._camera_plan, len(sources))
        first = yield from self._settle(lambda: [task() for task in cameras.take(1)], plan_now)
        if executor.may_fall_back:
            return
        plan = plan_now()
        waits = self.settings.reading.fast and executor.model.engine.camera_batch > 1
        # No queue in between: a session takes the newest frame at the moment that it is free.
        rest = Stage(
            self.pipeline,
            partial(cameras.take, plan.batch, _CAMERA_LINGER_SECONDS if waits else 0),
            lambda tasks: executor.detect(plan, [task() for task in tasks], self.settings),
            plan.sessions,
            capacity=plan.sessions,
        )
        yield chain(first, rest)

    def _next_items(self, decoded: Stage[Item], batch: int) -> list[Item]:
        """One batch. Photos differ in shape, so it takes several to fill each one."""
        if batch == 1 or not self.executor.model.resizable:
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
        if model.fixed_batch or not self.settings.reading.fast:
            return plan
        most = max(1, min(cameras // 2, model.engine.camera_batch))
        return replace(plan, batch=2 ** (most.bit_length() - 1))

    def _settle(
        self, take: Callable[[], list[Item]], plan_now: Callable[[], Plan]
    ) -> Generator[Iterable[Result], None, Iterator[Result]]:
        """Under `auto` the first frame goes alone, because it decides the engine for the rest."""
        while self.executor.may_fall_back and (items := take()):
            if isinstance(first := items[0], Result):
                yield from self._parts_for(first)
            else:
                self.executor.settle(plan_now(), first, self.settings)
                return iter(self.executor.detect(plan_now(), items, self.settings))
        return iter(())

    def _input_size(self, item: Frame | Source) -> Size:
        model, is_tiled = self.executor.model, self.settings.detection.tile
        return model.input_size(item, is_tiled) if isinstance(item, Frame) else model.spec.size

    def _share_a_size(self, a: Item, b: Item) -> bool:
        if isinstance(a, Result) or isinstance(b, Result):
            return True
        return self._input_size(a) == self._input_size(b)
