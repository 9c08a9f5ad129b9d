"""One run of `detect` on this machine: lists its stages, and hands each result to the writers."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import partial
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
from yolo_rocm.outputs.drawings import DrawingWriter, attempted
from yolo_rocm.outputs.events import EventWriter
from yolo_rocm.outputs.ledger import Ledger
from yolo_rocm.outputs.resume import ResumeState
from yolo_rocm.outputs.run_settings import StoredSettings, run_settings
from yolo_rocm.outputs.sinks import ResultsWriter, open_sink
from yolo_rocm.outputs.sorting import Sorter
from yolo_rocm.settings.classes import split_names
from yolo_rocm.settings.outputs import STDOUT, OutputSettings
from yolo_rocm.stages.count import Count, Footage
from yolo_rocm.stages.hide import Hide
from yolo_rocm.stages.ignore import Ignore
from yolo_rocm.stages.match import matches
from yolo_rocm.stages.motion import Motion
from yolo_rocm.stages.near_miss import NearMisses
from yolo_rocm.stages.stage import ResultStage
from yolo_rocm.stages.track import Track
from yolo_rocm.stages.view import FollowView
from yolo_rocm.system.pipeline import Pipeline
from yolo_rocm.system.text import printable
from yolo_rocm.types import Image, Result, Source, is_url
from yolo_rocm.vision.analytics import Event

if TYPE_CHECKING:
    from yolo_rocm.outputs.dataset.writer import DatasetWriter


_NEAR_MISS_SHARE = 0.6
"""A data set's near misses are sought down to this share of the threshold."""


class Run:
    """From the inputs to the results and the pictures."""

    def __init__(
        self, detector: Detector, inputs: Inputs, outputs: OutputSettings, timed: bool, quiet: bool
    ) -> None:
        self._detector, self._inputs, self._outputs = detector, inputs, outputs
        self._timed, self._quiet, self._guard = timed, quiet, inputs.guard
        is_stdout_taken = outputs.print0 or STDOUT in (outputs.events, outputs.counts)
        is_text = outputs.format in ("text", None)
        self._is_text_on_stdout = is_text and not (is_stdout_taken or outputs.results)
        self._is_silent = not outputs.format or (
            not outputs.results and (is_stdout_taken or (is_text and quiet))
        )
        self._state = ResumeState.of(outputs)
        every = detector.settings.reading.every
        self._drawings = DrawingWriter(outputs, inputs.paths, self._guard, every, self._announce)
        expects_empty = outputs.only_matches or outputs.print0 or outputs.sort or outputs.dataset
        self._tells_of_empty = is_text and not (quiet or expects_empty)
        ignores = len(outputs.stages.counted) < len(outputs.stages.regions)
        self._empty = EmptyInputs(detector, not inputs.is_one_image, ignores)
        self._sorter = Sorter(outputs, inputs.paths, every)
        self._events: EventWriter | None = None
        self._count = Count(self._report, bool(outputs.output))
        self._finds_events = outputs.finds_events and not inputs.is_one_image
        self._stages = list(self._list_stages())
        self._dataset: DatasetWriter | None = None
        self._has_camera = False
        self.tally = Tally()

    def _list_stages(self) -> Iterator[ResultStage]:
        outputs, wanted, model = self._outputs, self._outputs.stages, self._detector.model
        detection, labels = self._detector.settings.detection, model.labels
        if wanted.motion:
            yield Motion(wanted.regions, thins=outputs.format == "text" and not outputs.results)
        if wanted.regions or wanted.track:
            yield FollowView(wanted.regions, measures=wanted.track)
        if outputs.dataset or self._tells_of_empty:
            yield NearMisses(detection, labels, _NEAR_MISS_SHARE if outputs.dataset else 1)
        if wanted.regions:
            yield Ignore()
        if wanted.track:
            yield Track(detection.class_thresholds(labels))
        if wanted.blur:
            yield Hide(wanted.blur, wanted.solid, detection, labels, model.spec.built_in_score)
        if self._finds_events:
            yield self._count
        if outputs.output or outputs.crops:
            yield self._drawings

    def execute(self) -> None:
        detector, inputs, outputs, state = self._detector, self._inputs, self._outputs, self._state
        stored = self._stored_settings(state) if state else {}
        several = inputs.only_source is None
        opened = open_sink(outputs, detector.model, inputs.paths, self._guard, stored, several)
        check = partial(
            check_earlier_files, outputs, detector.settings.reading, inputs, detector.names
        )
        if not (carries_on := outputs.resume and state and state.holds_results()):
            check(None)
        with (
            self._adding_to_dataset(),
            nullcontext((None, None)) if self._is_silent else opened as (sink, ledger),
        ):
            if carries_on:
                check(ledger)
            self._write_all(sink, ledger)
            if ledger:
                ledger.finish()
        if state and sink and sink.has_started:
            state.finish()

    def _write_all(self, sink: ResultsWriter | None, ledger: Ledger | None) -> None:
        inputs, drawings, is_complete = self._inputs, self._drawings, False
        with ExitStack() as stack:
            if self._finds_events:
                self._events = stack.enter_context(closing(EventWriter(self._outputs, self._guard)))
                stack.callback(self._count.close)
            if not inputs.is_one_image:
                stack.callback(self.tally.summarise)
            stack.callback(self._empty.close)
            stack.callback(lambda: self._sorter.close(is_complete))
            stack.callback(drawings.close)
            self._show_progress(stack, ledger)
            sources: Iterator[Source] = map(self._sorter.checked, self._sources(ledger))
            sources = ledger.stamping(sources) if ledger else sources
            run = self._detector.run(sources, self._stages, inputs.image_count)
            for result in drawings.finishing_videos(stack.enter_context(closing(run))):
                self._deliver(result, sink, ledger)
                if self._events:
                    self._events.write()
            self._count.close()
            is_complete = True

    def _report(self, footage: Footage, events: list[Event]) -> None:
        assert self._events, "Its files open only once every output has been checked."
        self._events.add(footage, events)
        self._sorter.note_events(footage.source, events)

    def _stored_settings(self, state: ResumeState) -> StoredSettings:
        detector, inputs, outputs = self._detector, self._inputs, self._outputs
        settings, decoder = detector.settings, detector.settings.reading.wanted_decoder
        are_relative = any(not (os.path.isabs(text) or is_url(text)) for text in inputs.arguments)  # noqa: PTH117
        working_folder = os.path.relpath(Path.cwd(), state.results.resolve().parent)
        stored = run_settings(
            detector.model,
            settings,
            outputs,
            **{name: getattr(outputs, name) for name in ("format", "shard", "output", "crops")},
            every=settings.reading.every,
            track=outputs.stages.track,
            blur=split_names(outputs.stages.blur or ()) or None,
            video_at_its_own_aspect=detector.model.resizable,
            decoder=None if decoder == "software" else decoder,
            solid=outputs.stages.solid or None,
            keep_audio=outputs.keep_audio or None,
            no_boxes=None if outputs.boxes else True,
            # Rows name their inputs as they were given, so the names must keep their meaning.
            start_of_relative_paths=working_folder if are_relative else None,
            input_root=inputs.paths.root if outputs.format == "yolo" else None,
        )
        if detector.may_fall_back:
            stored["precision"] = settings.model.precision
        return stored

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
        return ledger.remaining(self._inputs.sources()) if ledger else self._inputs.sources()

    def _show_progress(self, stack: ExitStack, ledger: Ledger | None) -> None:
        if sys.stderr.isatty() and not self._quiet and not self._inputs.is_one_image:
            stack.enter_context(progress_bar(self.tally))
            if self._inputs.can_be_read_twice:
                every = self._detector.settings.reading.every
                self.tally.count_ahead(
                    stack.enter_context(Pipeline()), self._sources(ledger), every
                )

    def _deliver(self, result: Result, sink: ResultsWriter | None, ledger: Ledger | None) -> None:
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
