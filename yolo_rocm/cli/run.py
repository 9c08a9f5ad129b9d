"""One run of `detect`, from its inputs to its results and pictures."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import click

from yolo_rocm.checks.benchmark import benchmark
from yolo_rocm.cli.destination import Destination
from yolo_rocm.cli.inputs import Inputs
from yolo_rocm.cli.tally import Tally, progress_bar
from yolo_rocm.cli.terminal import say, show_error
from yolo_rocm.executor import Pool
from yolo_rocm.outputs.drawings import Artwork, Painted
from yolo_rocm.outputs.records import printable
from yolo_rocm.outputs.sinks import Writer
from yolo_rocm.pipeline import Pipeline
from yolo_rocm.resume.ledger import Ledger
from yolo_rocm.stream import Detected, Outcome, Stream, outcome_as_result
from yolo_rocm.types import Image


@dataclass
class Run:
    pool: Pool
    inputs: Inputs
    destination: Destination
    timed: bool
    quiet: bool

    def __post_init__(self) -> None:
        self.tally = Tally()
        self._is_text_on_stdout = self.destination.form == "text" and not self.destination.results
        self._writer: Writer | None = None
        self._ledger: Ledger | None = None

    def execute(self, stream: Stream, artwork: Artwork) -> None:
        complete = False
        with ExitStack() as stack:
            if not (self._is_text_on_stdout and self.quiet):
                self._writer, self._ledger = self.destination.open(stack, self.pool, self.inputs)
            with ExitStack() as working:
                if not self.inputs.is_one_image:
                    working.callback(self.tally.summarise)
                working.callback(lambda: artwork.close(complete))
                pipeline = working.enter_context(Pipeline())
                self._show_progress(working, pipeline)
                sources = self.inputs.sources()
                sources = self._ledger.remaining(sources) if self._ledger else sources
                outcomes = self._recorded(stream.run(pipeline, sources, self.inputs.image_count))
                self._deliver(artwork.paint(pipeline, outcomes), artwork)
                complete = True
            if self._ledger:
                self._ledger.finish()

    def announce(self, path: Path) -> None:
        if self._is_text_on_stdout and not self.quiet:
            say(f'Written "{printable(str(path))}"')

    def _show_progress(self, stack: ExitStack, pipeline: Pipeline) -> None:
        if sys.stderr.isatty() and not self.quiet and not self.inputs.is_one_image:
            stack.enter_context(progress_bar(self.tally))
            if self.inputs.can_be_read_twice:
                sources = self.inputs.sources()
                sources = self._ledger.remaining(sources) if self._ledger else sources
                self.tally.count_ahead(pipeline, sources, self.destination.reading.every)

    def _recorded(self, outcomes: Iterator[Outcome]) -> Iterator[Outcome]:
        """Records the precision that really runs, before anything of a frame is written."""
        for outcome in outcomes:
            if is_detected := isinstance(outcome, Detected):
                self.destination.record_precision(self.pool, self.inputs)
            yield outcome
            if is_detected:
                break
        yield from outcomes

    def _deliver(self, items: Iterable[Painted], artwork: Artwork) -> None:
        for painted in items:
            outcome, result = painted.outcome, outcome_as_result(painted.outcome)
            artwork.finish_videos_before(outcome.source)
            if result.error is not None:
                show_error(result.error)
            elif self.timed and not self.tally.frames and isinstance(outcome, Detected):
                click.echo(self._timing_line(outcome.shot.pixels), err=not self._is_text_on_stdout)
            if self._ledger:  # A row means that the input is done, so its pictures come first.
                self._ledger.note(outcome.source, result)
                artwork.save(painted)
            if self._writer is not None:
                self._writer.write(outcome.source, result)
            self.tally.add(result)
            if not self._ledger:
                artwork.save(painted)

    def _timing_line(self, image: Image) -> str:
        stages = benchmark(self.pool, image, seconds=1).stages
        seconds = {name: timing.median_ms / 1000 for name, timing in stages.items()}
        return (
            f"Inference time: {seconds['inference']:.4f} s / {stages['inference'].fps:.1f} fps "
            f"(median), preprocess {seconds['preprocess']:.4f} s, "
            f"postprocess {seconds['postprocess']:.4f} s"
        )
