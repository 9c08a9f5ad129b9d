"""One run of `detect` on this machine: hands each result to the writers that were asked for."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

from yolo_rocm.checks.benchmark import benchmark
from yolo_rocm.cli.earlier_files import check_earlier_files
from yolo_rocm.cli.empty import EmptyInputs
from yolo_rocm.cli.inputs import Inputs
from yolo_rocm.cli.progress import Tally, progress_bar
from yolo_rocm.cli.terminal import say, show_error
from yolo_rocm.detector import Detector
from yolo_rocm.options import STDOUT
from yolo_rocm.outputs.drawings import DrawingWriter, attempted
from yolo_rocm.outputs.events import EventWriter
from yolo_rocm.outputs.ledger import Ledger
from yolo_rocm.outputs.records import printable
from yolo_rocm.outputs.resume import ResumeState, Settings, run_settings
from yolo_rocm.outputs.sinks import ResultsWriter, open_sink
from yolo_rocm.outputs.sorting import Sorter
from yolo_rocm.pipeline import Pipeline
from yolo_rocm.types import Image, Result, Source, is_url

if TYPE_CHECKING:
    from yolo_rocm.outputs.dataset.writer import DatasetWriter

_SHAPING_OPTIONS = ("format", "every", "track", "shard", "output", "crops", "blur")


class Run:
    """From the inputs to the results and the pictures."""

    def __init__(self, detector: Detector, inputs: Inputs, timed: bool, quiet: bool) -> None:
        self._detector, self._inputs, self._timed, self._quiet = detector, inputs, timed, quiet
        self._options = options = detector.options
        self._is_stdout_taken = options.print0 or STDOUT in (options.events, options.counts)
        is_text = options.format == "text" and not self._is_stdout_taken
        self._is_text_on_stdout = is_text and not options.results
        self._state = ResumeState.of(options)
        self._guard, labels = inputs.guard, detector.model.labels
        self._drawings = DrawingWriter(options, inputs.paths, self._guard, labels, self._announce)
        self._empty = EmptyInputs(detector, names_images=not inputs.is_one_image)
        self._sorter = Sorter(options, inputs.paths)
        self._dataset: DatasetWriter | None = None
        self._has_camera = False
        self.tally = Tally()

    def execute(self) -> None:
        detector, inputs, drawings = self._detector, self._inputs, self._drawings
        settings = _settings(detector, inputs, self._state) if self._state else {}
        several, is_complete = inputs.only_source is None, False
        guard = self._guard
        opened = open_sink(self._options, detector.model, inputs.paths, guard, settings, several)
        is_silent = self._is_text_on_stdout and self._quiet
        is_silent |= self._is_stdout_taken and not self._options.results
        is_silent |= not self._options.has_results
        carries_on = self._options.resume and self._state and self._state.holds_results()
        if not carries_on:
            check_earlier_files(self._options, inputs, detector.names, None)
        with (
            self._adding_to_dataset(),
            nullcontext((None, None)) if is_silent else opened as (sink, ledger),
        ):
            if carries_on:
                check_earlier_files(self._options, inputs, detector.names, ledger)
            with ExitStack() as stack:
                events = None
                if self._options.finds_events and not inputs.is_one_image:
                    events = stack.enter_context(closing(EventWriter(self._options, guard)))
                if not inputs.is_one_image:
                    stack.callback(self.tally.summarise)
                stack.callback(self._empty.close)
                stack.callback(lambda: self._sorter.close(is_complete))
                stack.callback(drawings.close)
                self._show_progress(stack, ledger)
                sources = map(self._sorter.checked, self._sources(ledger))
                observe = events.add if events else None
                options = self._options
                if self._dataset:
                    options, observe = self._dataset.detection_options, self._dataset.without_weak
                run = detector.run(sources, options, inputs.image_count, drawings, observe)
                for result in drawings.finishing_videos(stack.enter_context(closing(run))):
                    self._deliver(result, sink, ledger)
                    if events:
                        events.write()
                is_complete = True
            if ledger:
                ledger.finish()
        if self._state and sink and sink.has_started:
            self._state.finish()

    @contextmanager
    def _adding_to_dataset(self) -> Iterator[None]:
        if self._options.dataset is None:
            yield
            return
        from yolo_rocm.outputs.dataset.writer import open_dataset

        with open_dataset(self._options, self._detector.model, self._inputs.paths) as self._dataset:
            yield

    def _sources(self, ledger: Ledger | None) -> Iterator[Source]:
        if self._dataset:
            return self._dataset.remaining(self._inputs.sources())
        return ledger.remaining(self._inputs.sources()) if ledger else self._inputs.sources()

    def _show_progress(self, stack: ExitStack, ledger: Ledger | None) -> None:
        if sys.stderr.isatty() and not self._quiet and not self._inputs.is_one_image:
            stack.enter_context(progress_bar(self.tally))
            if self._inputs.can_be_read_twice:
                pipeline = stack.enter_context(Pipeline())
                self.tally.count_ahead(pipeline, self._sources(ledger), self._options.every)

    def _deliver(self, result: Result, sink: ResultsWriter | None, ledger: Ledger | None) -> None:
        if result.error is None:
            self._prepare_for(result, sink, ledger)
        drawn, result = result, attempted(self._dataset.add, result) if self._dataset else result
        self._empty.finish_videos_before(result.origin)
        if result.error is not None:
            show_error(result.error)
        self._sorter.add(result)
        has_row = bool(result.error or result.detections or not self._options.only_matches)
        if ledger:  # A row means that the input is done, so its pictures come first.
            ledger.note(result, has_row)
            self._drawings.save(drawn)
        if sink and has_row:
            sink.write(result)
        if self._options.finds_near_miss:
            self._empty.add(result)
        self.tally.add(result)
        if not ledger:
            self._drawings.save(drawn)

    def _prepare_for(
        self, result: Result, sink: ResultsWriter | None, ledger: Ledger | None
    ) -> None:
        """What must happen before a good result is written."""
        self._guard.note(result.origin)
        if sink:
            sink.start()
        if not self.tally.frames:  # At the first detection, the engine can no longer change.
            if self._state:
                self._state.record_precision(self._detector.model.spec.precision)
            if self._timed:
                line = _timing_line(self._detector, result.frame.image)
                click.echo(line, err=not self._is_text_on_stdout)
        if self._state and result.origin.kind == "live" and not (ledger or self._has_camera):
            self._has_camera = True
            self._state.protect_camera_rows()

    def _announce(self, path: Path) -> None:
        if self._is_text_on_stdout and not self._quiet:
            say(f'Written "{printable(str(path))}"')


def _settings(detector: Detector, inputs: Inputs, state: ResumeState) -> Settings:
    options = detector.options
    are_relative = any(not (os.path.isabs(text) or is_url(text)) for text in inputs.arguments)  # noqa: PTH117
    working_folder = os.path.relpath(Path.cwd(), state.results.resolve().parent)
    settings = run_settings(
        detector.model,
        options,
        **{name: getattr(options, name) for name in _SHAPING_OPTIONS},
        video_at_its_own_aspect=detector.model.resizable,
        decoder=None if options.wanted_decoder == "software" else options.wanted_decoder,
        solid=options.solid or None,
        keep_audio=options.keep_audio or None,
        no_boxes=None if options.boxes else True,
        # Rows name their inputs as they were given, so the names must keep their meaning.
        start_of_relative_paths=working_folder if are_relative else None,
        input_root=inputs.paths.root if options.format == "yolo" else None,
    )
    return settings | {"precision": options.precision} if detector.may_fall_back else settings


def _timing_line(detector: Detector, image: Image) -> str:
    stages = benchmark(detector, image, seconds=1).stages
    seconds = {name: timing.median_ms / 1000 for name, timing in stages.items()}
    return (
        f"Inference time: {seconds['inference']:.4f} s / {stages['inference'].fps:.1f} fps "
        f"(median), preprocess {seconds['preprocess']:.4f} s, "
        f"postprocess {seconds['postprocess']:.4f} s"
    )
