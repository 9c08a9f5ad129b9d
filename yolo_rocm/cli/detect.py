"""yolo-rocm detect"""

import logging
import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from yolo_rocm.checks.benchmark import benchmark
from yolo_rocm.cli.empty import EmptyInputs
from yolo_rocm.cli.inputs import Inputs
from yolo_rocm.cli.options import (
    detector_options,
    event_options,
    output_options,
    quiet_option,
    source_options,
)
from yolo_rocm.cli.progress import Tally, progress_bar
from yolo_rocm.cli.terminal import FAILED, Command, say, show_error
from yolo_rocm.detector import Detector
from yolo_rocm.errors import InputError, SettingError
from yolo_rocm.options import STDOUT, Options, Style
from yolo_rocm.outputs.dataset.checks import check_dataset
from yolo_rocm.outputs.drawings import DrawingWriter, check_drawings
from yolo_rocm.outputs.events import EventWriter, check_events
from yolo_rocm.outputs.ledger import Ledger
from yolo_rocm.outputs.paths import first_unused
from yolo_rocm.outputs.records import printable
from yolo_rocm.outputs.resume import ResumeState, Settings, run_settings
from yolo_rocm.outputs.sinks import Sink, check_sink, format_for, open_sink
from yolo_rocm.outputs.sorting import Sorter, check_sorting
from yolo_rocm.pipeline import Pipeline
from yolo_rocm.regions import parse_regions
from yolo_rocm.types import Image, Result, Source, is_url

if TYPE_CHECKING:
    from yolo_rocm.outputs.dataset.writer import DatasetWriter

log = logging.getLogger(__name__)

_DEFAULT_OUTPUT = "output.jpg"
_RAY_ADDRESS = re.compile(r"auto|local|(ray://)?(\[[0-9a-f:]+\]|[\w.-]+):[0-9]+")
_ENGINE_DEFAULTS = ("fp32", "fp16", "bf16")
_SHAPING_OPTIONS = ("format", "every", "track", "shard", "output", "crops", "blur")


@click.command(cls=Command)
@click.argument("sources", nargs=-1)
@detector_options
@source_options
@output_options
@event_options
@click.option("--resume", is_flag=True, help="Carry on in --results from where a run stopped.")
@click.option("--shard", metavar="I/N", help="Take only part I of N of the inputs, from 0/N.")
@click.option(
    "--ray",
    is_flag=False,
    flag_value="",
    metavar="[ADDRESS]",
    help="Run on Ray, and write a Parquet data set. The default is RAY_ADDRESS, or a private Ray.",
)
@click.option("--benchmark", "timed", is_flag=True, help="Print timings before the detections.")
@quiet_option
def detect(
    sources: tuple[str, ...],
    lists: tuple[str, ...],
    results: str | None,
    output: str | None,
    no_output: bool,
    ray: str | None,
    timed: bool,
    quiet: bool,
    **settings: Any,
) -> None:
    """Detect objects in images, videos and cameras.

    SOURCES are files, folders, globs, http(s) or rtsp URLs, webcams (0 or /dev/video0),
    or - for a list of them on stdin.
    """
    if ray and not _RAY_ADDRESS.fullmatch(ray):  # A bare --ray, followed by a source.
        sources, ray = (ray, *sources), ""
    path = None if results in (None, "-", "/dev/stdout") else Path(results or "")
    wants_results = bool(results or settings["format"])
    settings["format"] = settings["format"] or (format_for(path) if ray is None else "parquet")
    regions = parse_regions(*map(settings.pop, ("lines", "zones", "ignore")))
    labels, scores = (not settings.pop(name) for name in ("hide_labels", "hide_scores"))
    settings |= {"regions": regions, "style": Style(labels, scores, settings.pop("line_width"))}
    options = Options.parse(output=Path(output) if output else None, **settings)
    options = replace(options, track=options.track or options.finds_events)
    if timed:
        options.require_one_device("--benchmark")
    inputs = Inputs(sources, lists, options)
    options = check_dataset(options, inputs.paths, inputs.arguments, wants_results, ray is not None)
    if ray is not None:
        failures = _detect_on_ray(ray, inputs, results, options, timed, quiet)
    else:
        options = _with_output(replace(options, results=path), inputs, output, no_output)
        failures = _detect_here(inputs, options, timed, quiet)
    if failures:
        sys.exit(FAILED)


def _with_output(options: Options, inputs: Inputs, output: str | None, no_output: bool) -> Options:
    if (
        not output
        and inputs.is_one_image
        and options.format == "text"
        and not (options.print0 or options.sort or options.dataset)
    ):
        output = _DEFAULT_OUTPUT
    if no_output or not output:
        return replace(options, output=None)
    names_a_folder = output.endswith("/") or os.path.isdir(output) or not Path(output).suffix
    is_folder = inputs.only_source is None or names_a_folder
    return replace(options, output=Path(output), output_is_folder=is_folder)


def _detect_here(inputs: Inputs, options: Options, timed: bool, quiet: bool) -> int:
    """Returns how many inputs failed."""
    check_sink(options, inputs.paths)
    check_events(options, inputs.paths)
    check_sorting(options, inputs.paths, inputs.arguments)
    if inputs.is_one_image and (options.events or options.counts):
        raise SettingError(
            "One image has no events.", "Give a video, a camera or a folder of frames."
        )
    state = ResumeState.of(options)
    # `auto` may take another engine than before, whose own default would not match the rows.
    is_free = options.resume and options.device == "auto" and not options.precision
    if state and is_free and (precision := state.earlier_precision()) in _ENGINE_DEFAULTS:
        log.info("Carrying on in %s, as the earlier results were made in it.", precision)
        options = replace(options, precision=precision)
    if state and options.resume and options.calibrate and not options.quantise:
        options = replace(options, quantise=state.earlier_int8_scope())
    check_drawings(options, inputs.paths, inputs.only_source)
    inputs.check_lists()
    options = _keeping_earlier_results(options, inputs)
    if options.events or options.counts or options.format in ("csv", "parquet"):
        options = replace(options, has_camera=inputs.may_have_camera(options))
    options = replace(options, quick_start=inputs.image_count is not None)
    expects_empty = options.only_matches or options.print0 or options.sort or options.dataset
    tells_of_empty = options.format == "text" and not (quiet or expects_empty)
    options = replace(options, finds_near_miss=tells_of_empty)
    options = replace(options, needs_pictures=bool(options.output or options.crops))
    with Detector.from_options(options) as detector:
        inputs.paths.protect(detector.model.files)
        check_sink(options, inputs.paths)
        run = _Run(detector, inputs, timed, quiet)
        run.execute()
    return run.tally.failures


def _keeping_earlier_results(options: Options, inputs: Inputs) -> Options:
    """A camera's results cannot be made again, so a run with one replaces no results."""

    def has_rows(path: Path) -> bool:
        return os.path.isfile(path) and path.stat().st_size > 0

    path = options.results
    if path is None or options.resume or not has_rows(path) or not inputs.may_have_camera(options):
        return options
    unused = first_unused(path, os.path.lexists)
    log.warning('"%s" may hold a camera\'s results, so these go to "%s".', path, unused)
    return replace(options, results=unused)


class _Run:
    """From the inputs to the results and the pictures."""

    def __init__(self, detector: Detector, inputs: Inputs, timed: bool, quiet: bool) -> None:
        self._detector, self._inputs, self._timed, self._quiet = detector, inputs, timed, quiet
        self._options = options = detector.options
        self._is_stdout_taken = options.print0 or STDOUT in (options.events, options.counts)
        is_text = options.format == "text" and not self._is_stdout_taken
        self._is_text_on_stdout = is_text and not options.results
        self._state = ResumeState.of(options)
        self._drawings = DrawingWriter(options, inputs.paths, detector.model.labels, self._announce)
        self._empty = EmptyInputs(detector, names_images=not inputs.is_one_image)
        self._sorter = Sorter(options, inputs.paths)
        self._dataset: DatasetWriter | None = None
        self._has_camera = False
        self.tally = Tally()

    def execute(self) -> None:
        detector, inputs, drawings = self._detector, self._inputs, self._drawings
        settings = _settings(detector, inputs, self._state) if self._state else {}
        several, is_complete = inputs.only_source is None, False
        opened = open_sink(self._options, detector.model, inputs.paths, settings, several)
        is_silent = self._is_text_on_stdout and self._quiet
        is_silent |= self._is_stdout_taken and not self._options.results
        is_silent |= not self._options.has_results
        with (
            self._adding_to_dataset(),
            nullcontext((None, None)) if is_silent else opened as (sink, ledger),
        ):
            with ExitStack() as stack:
                events = None
                if self._options.finds_events and not inputs.is_one_image:
                    events = stack.enter_context(closing(EventWriter(self._options)))
                if not inputs.is_one_image:
                    stack.callback(self.tally.summarise)
                stack.callback(self._empty.close)
                stack.callback(lambda: self._sorter.close(is_complete))
                stack.callback(lambda: drawings.close(is_complete))
                self._show_progress(stack, ledger)
                sources = self._sources(ledger)
                observe = events.add if events else None
                options = self._options
                if self._dataset:
                    options, observe = self._dataset.detection_options, self._dataset.without_weak
                run = detector.run(sources, options, inputs.image_count, drawings, observe)
                for result in stack.enter_context(closing(run)):
                    self._deliver(result, sink, ledger)
                    if events:
                        events.write()
                    if self._dataset:
                        self._dataset.add(result)
                is_complete = True
            if ledger:
                ledger.finish()
        if self._state:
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

    def _deliver(self, result: Result, sink: Sink | None, ledger: Ledger | None) -> None:
        self._drawings.finish_videos_before(result.origin)
        self._empty.finish_videos_before(result.origin)
        if result.error is not None:
            show_error(result.error)
        elif not self.tally.frames:  # At the first detection, the engine can no longer change.
            if self._state:
                self._state.record_precision(self._detector.model.spec.precision)
            if self._timed:
                line = _timing_line(self._detector, result.frame.image)
                click.echo(line, err=not self._is_text_on_stdout)
        if self._state and result.origin.kind == "live" and not (ledger or self._has_camera):
            self._has_camera = True
            self._state.protect_camera_rows()
        self._sorter.add(result)
        if ledger:  # A row means that the input is done, so its pictures come first.
            ledger.note(result)
            self._drawings.save(result)
        if sink and (result.error or result.detections or not self._options.only_matches):
            sink.write(result)
        if self._options.finds_near_miss:
            self._empty.add(result)
        self.tally.add(result)
        if not ledger:
            self._drawings.save(result)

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


def _detect_on_ray(
    address: str, inputs: Inputs, results: str | None, options: Options, timed: bool, quiet: bool
) -> int:
    """Returns how many inputs failed."""
    refused = {f"--{name}": getattr(options, name) for name in ("output", "crops", "blur", "track")}
    refused |= {"--line, --zone or --ignore": options.regions, "--motion": options.motion}
    refused |= {"--sort": options.sort, "--print0": options.print0}
    refused |= {"--only-matches": options.only_matches, "--solid": options.solid}
    refused |= {"--benchmark": timed, "--every": options.every != 1}
    refused |= {"--format other than parquet": options.format != "parquet"}
    if flags := [flag for flag, value in refused.items() if value]:
        raise SettingError(f"--ray cannot take {' or '.join(flags)}.", "Drop one or the other.")
    if not results:
        raise SettingError("--ray needs a place for its data set.", "Add --results FOLDER.")
    from yolo_rocm.ray.cluster import connected, device_kind, prepare
    from yolo_rocm.ray.model_files import pack

    device = device_kind(options.device)
    address = prepare(address)
    from yolo_rocm.ray.dataset import DataSet

    data_set = DataSet(results)
    data_set.check(options.resume)
    model_files = pack(options)
    on_terminate = signal.getsignal(signal.SIGTERM)
    with connected(address, device):
        from yolo_rocm.ray.job import Job

        signal.signal(signal.SIGTERM, on_terminate)  # Ray has put in its own.
        job = Job(model_files, device, data_set)
        tally = Tally()
        bar = progress_bar(tally) if sys.stderr.isatty() and not quiet else nullcontext()
        with bar, closing(job.run(inputs.entries(), options.shard)) as reports:
            for report in reports:
                tally.total = job.total
                tally.add_counts(report.images, len(report.errors), report.labels, report.seconds)
                for error in report.errors:
                    show_error(InputError(error))
        tally.summarise()
    return tally.failures
