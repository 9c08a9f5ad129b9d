"""One run of `detect` on this machine: lists its stages, and hands each result to the writers."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from yolo_rocm.checks.benchmark import benchmark
from yolo_rocm.cli.detect_settings import stored_settings
from yolo_rocm.cli.earlier_files import check_earlier_files
from yolo_rocm.cli.empty import EmptyInputs
from yolo_rocm.cli.inputs import Inputs
from yolo_rocm.cli.progress import Tally, progress_bar
from yolo_rocm.cli.terminal import say, show_error
from yolo_rocm.detector import Detector
from yolo_rocm.errors import InputError
from yolo_rocm.outputs.answers import Answers
from yolo_rocm.outputs.drawings import DrawingWriter, attempted
from yolo_rocm.outputs.ledger import Ledger
from yolo_rocm.outputs.records import Fields
from yolo_rocm.outputs.resume import ResumeState
from yolo_rocm.outputs.sinks import ResultsWriter, open_sink
from yolo_rocm.outputs.sorting import Sorter
from yolo_rocm.runtime.hiding import hiding_stages
from yolo_rocm.settings.outputs import STDOUT, OutputSettings
from yolo_rocm.stages.count import Count, Footage
from yolo_rocm.stages.ignore import Ignore
from yolo_rocm.stages.match import matches
from yolo_rocm.stages.motion import Motion
from yolo_rocm.stages.near_miss import NearMisses
from yolo_rocm.stages.stage import REPLAYED, ResultStage
from yolo_rocm.stages.then import ThenStage
from yolo_rocm.stages.track import Track
from yolo_rocm.stages.view import FollowView
from yolo_rocm.system.pipeline import Pipeline
from yolo_rocm.system.text import printable
from yolo_rocm.types import Image, Result, Source
from yolo_rocm.vision.analytics import Event

if TYPE_CHECKING:
    from yolo_rocm.outputs.dataset.writer import DatasetWriter
    from yolo_rocm.outputs.journal import Journal


_NEAR_MISS_SHARE = 0.6
"""A data set's near misses are sought down to this share of the threshold."""


class Run:
    """From the inputs to the results and the pictures."""

    def __init__(
        self, detector: Detector, inputs: Inputs, outputs: OutputSettings, timed: bool, quiet: bool
    ) -> None:
        self._detector, self._inputs, self._outputs = detector, inputs, outputs
        self._timed, self._quiet, self._guard = timed, quiet, inputs.guard
        is_stdout_taken = outputs.print0 or STDOUT in outputs.tables.values()
        is_text = outputs.format in ("text", None)
        self._is_text_on_stdout = is_text and not (is_stdout_taken or outputs.results)
        self._is_silent = not outputs.format or (
            not outputs.results and (is_stdout_taken or (is_text and quiet))
        )
        self._state = ResumeState.of(outputs)
        self._fields = Fields.of(detector.model.spec.task, detector.chain)
        every = detector.settings.reading.every
        self._drawings = DrawingWriter(outputs, inputs.paths, self._guard, every, self._announce)
        expects_empty = outputs.only_matches or outputs.print0 or outputs.sort or outputs.dataset
        self._tells_of_empty = is_text and not (quiet or expects_empty)
        ignores = len(outputs.stages.counted) < len(outputs.stages.regions)
        self._empty = EmptyInputs(detector, not inputs.is_one_image, ignores)
        self._sorter = Sorter(outputs, inputs.paths, every)
        self._answers = Answers(
            outputs,
            detector.settings,
            detector.model.labels,
            inputs.paths,
            self._guard,
            self._drawings,
            detector.chain,
        )
        self._count = Count(self._report, bool(outputs.output))
        self._journal: Journal | None = None
        if outputs.resume and outputs.stages.track:
            from yolo_rocm.outputs import journal

            self._journal = journal.Journal(outputs, detector.model.labels.names)
        self._stages = [*self._looking_stages(), *self._later_stages()]
        self._dataset: DatasetWriter | None = None
        self._has_camera = False
        self.tally = Tally(every)

    def _looking_stages(self) -> Iterator[ResultStage]:
        """Those that look at pixels or ask the model. A resumed run has their answers."""
        outputs, wanted, model = self._outputs, self._outputs.stages, self._detector.model
        detection, labels = self._detector.settings.detection, model.labels
        if wanted.motion:
            yield Motion(wanted.regions, thins=outputs.format == "text" and not outputs.results)
        if wanted.regions or wanted.track:
            yield FollowView(wanted.regions, wanted.track, wanted.track_images)
        if outputs.dataset or outputs.objects or self._tells_of_empty:
            yield NearMisses(detection, labels, _NEAR_MISS_SHARE if outputs.dataset else 1)
        if self._journal:
            yield self._journal

    def _later_stages(self) -> Iterator[ResultStage]:
        outputs, wanted, model = self._outputs, self._outputs.stages, self._detector.model
        detection, labels = self._detector.settings.detection, model.labels
        if wanted.regions:
            yield Ignore()
        if wanted.track:
            yield Track(detection.class_thresholds(labels), wanted.track_images)
        if chain := self._detector.chain:
            if outputs.has_answers:
                chain.check_countable()
            yield ThenStage(chain, wanted.track)
        yield from hiding_stages(self._detector, wanted)
        if wanted.track and not self._inputs.is_one_image:
            yield self._count
        if outputs.objects:
            yield self._answers.object_writer
        if outputs.output or outputs.crops:
            yield self._drawings

    def execute(self) -> None:
        detector, inputs, outputs, state = self._detector, self._inputs, self._outputs, self._state
        stored = stored_settings(detector, inputs, outputs, state) if state else {}
        sink = ledger = None
        check = partial(
            check_earlier_files,
            outputs,
            detector.settings.reading,
            inputs,
            detector.names,
            self._fields,
        )
        if not (carries_on := outputs.resume and state and state.holds_results()):
            check(None)
        with self._adding_to_dataset(), ExitStack() as stack:
            if state and outputs.resume:
                ledger = stack.enter_context(state.resumed(stored, inputs.sources_ahead))
            elif state and not state.has_rows:  # Otherwise the sink does, when it has a result.
                state.forget()
            if ledger and (journal := self._journal):
                stack.enter_context(journal.open(ledger.folder, inputs.sources_ahead()))
                ledger.redone = lambda: journal.lacking(inputs.sources_ahead())
            if not self._is_silent:
                several, paths = inputs.only_source is None, inputs.paths
                sink = open_sink(
                    outputs,
                    detector.names,
                    self._fields,
                    paths,
                    self._guard,
                    stored,
                    several,
                    ledger,
                )
                stack.callback(sink.close)
            if carries_on:
                check(ledger)
            self._write_all(sink, ledger)
            if ledger:
                ledger.finish()
        if state and sink and sink.has_started:
            state.finish()

    def _write_all(self, sink: ResultsWriter | None, ledger: Ledger | None) -> None:
        inputs, drawings, answers = self._inputs, self._drawings, self._answers
        with ExitStack() as stack:
            if not inputs.is_one_image or self._outputs.objects:
                stack.callback(answers.close)
                answers.open()
            if not inputs.is_one_image:
                stack.callback(self.tally.summarise, answers.totals)
            stack.callback(self._count.close)
            stack.callback(self._empty.close)
            stack.callback(self._sorter.summarise)
            stack.callback(drawings.close)
            self._show_progress(stack, ledger)
            sources: Iterator[Source] = map(self._checked, self._sources(ledger))
            sources = ledger.stamping(sources) if ledger else sources
            run = self._detector.run(sources, self._stages, inputs.image_count)
            for result in drawings.finishing_videos(stack.enter_context(closing(run))):
                self._deliver(result, sink, ledger)
            self._count.close()
            self._sorter.finish_files()
            self._write_answers(None)

    def _checked(self, source: Source) -> Source:
        """A failure in place of a pipe or a URL, for what must read an input again."""
        outputs, path = self._outputs, source.location
        is_cut = outputs.clips and source.kind != "image"
        if not (outputs.sort or is_cut) or source.error:
            return source
        if source.is_file and (os.path.isfile(path) or not os.path.exists(path)):
            return source  # Reading a missing file reports it.
        action = "sort" if outputs.sort else "cut clips from"
        error = InputError(f'Cannot {action} "{source.name}": it is not a file.', "Save it first.")
        return Source("failed", source.name, error=error)

    def _report(self, footage: Footage, events: list[Event]) -> None:
        self._answers.add(footage, events)
        self._sorter.note_events(footage, events)

    @contextmanager
    def _adding_to_dataset(self) -> Iterator[None]:
        if self._outputs.dataset is None:
            yield
            return
        from yolo_rocm.outputs.dataset.writer import open_dataset

        settings, model = self._detector.settings, self._detector.model
        with open_dataset(self._outputs, settings, model, self._inputs.paths) as self._dataset:
            yield

    def _sources(self, ledger: Ledger | None) -> Iterator[Source]:
        if self._dataset:
            return self._dataset.remaining(self._inputs.sources())
        sources = self._inputs.sources()
        if ledger and self._journal:
            return self._journal.remaining(sources, ledger)
        return ledger.remaining(sources) if ledger else sources

    def _show_progress(self, stack: ExitStack, ledger: Ledger | None) -> None:
        if sys.stderr.isatty() and not self._quiet and not self._inputs.is_one_image:
            stack.enter_context(progress_bar(self.tally))
            if self._inputs.can_be_read_twice:
                every = self._detector.settings.reading.every
                self.tally.count_ahead(
                    stack.enter_context(Pipeline()), self._sources(ledger), every
                )

    def _deliver(self, result: Result, sink: ResultsWriter | None, ledger: Ledger | None) -> None:
        if REPLAYED in result.notes:
            self._guard.note(result.origin)
            self._sorter.add(result)
            self._write_answers(result)
            return
        if result.error is None:
            self._prepare_for(result, sink, ledger)
        drawn, result = result, attempted(self._dataset.add, result) if self._dataset else result
        self._empty.finish_videos_before(result.origin)
        if result.error is not None:
            show_error(result.error)
        self._sorter.add(result)
        has_row = bool(result.error or not self._outputs.only_matches or matches(result))
        if ledger:  # A row means that the input is done, so its pictures come first.
            ledger.note(result, has_row)
            self._drawings.save(drawn)
        if sink and has_row:
            sink.write(result)
        if self._tells_of_empty:
            self._empty.add(result)
        self.tally.add(result)
        if not ledger:
            self._drawings.save(drawn)
        self._write_answers(result, has_row and self._outputs.results is not None)

    def _write_answers(self, result: Result | None, has_row: bool = False) -> None:
        for failure in self._answers.write(result):
            assert failure.error is not None
            show_error(failure.error)
            self.tally.add(failure)
        if self._journal:
            self._journal.note(result, has_row)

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


def _timing_line(detector: Detector, image: Image) -> str:
    stages = benchmark(detector, image, seconds=1).stages
    seconds = {name: timing.median_ms / 1000 for name, timing in stages.items()}
    return (
        f"Inference time: {seconds['inference']:.4f} s / {stages['inference'].fps:.1f} fps "
        f"(median), preprocess {seconds['preprocess']:.4f} s, "
        f"postprocess {seconds['postprocess']:.4f} s"
    )
