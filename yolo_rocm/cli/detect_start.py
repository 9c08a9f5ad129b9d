"""Turns the flags of `detect` into settings, checks them, and starts the run."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

from yolo_rocm.cli.detect_ray import RAY_ADDRESS, detect_on_ray
from yolo_rocm.cli.detect_run import Run
from yolo_rocm.cli.inputs import Inputs, only_source_of
from yolo_rocm.cli.terminal import FAILED
from yolo_rocm.detector import Detector
from yolo_rocm.inputs.sources import as_frames
from yolo_rocm.models.fetch.locate import named_files
from yolo_rocm.outputs.overwrite import is_live
from yolo_rocm.outputs.plan import allowing_for_cameras, check_outputs, check_tables, plan_outputs
from yolo_rocm.outputs.resume import ResumeState
from yolo_rocm.outputs.run_settings import with_same_defaults, with_same_precision
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.settings.outputs import OutputSettings
from yolo_rocm.settings.reading import FullSize
from yolo_rocm.system.signals import allow_to_stop

_BLUR_STOP_SECONDS = 30
"""To hide and write the frames of a camera that are waiting when the run is stopped."""


def start(
    sources: tuple[str, ...],
    lists: tuple[str, ...],
    ray: str | None,
    timed: bool,
    quiet: bool,
    **flags: Any,
) -> None:
    if ray and not RAY_ADDRESS.fullmatch(ray):  # A bare --ray, followed by a source.
        sources, ray = (ray, *sources), ""
    results, only_source = flags["results"], only_source_of(sources, lists)
    outputs = plan_outputs(flags, only_source, on_ray=ray is not None)
    full_size = FullSize.OFTEN if outputs.dataset else FullSize.RARELY
    settings = DetectorSettings.parse(resume=outputs.resume, full_size=full_size, **flags)
    if timed:
        settings.model.require_one_device("--benchmark")
    read = [
        *named_files(settings.model.model, *(one.model for one in settings.model.then)),
        *map(Path, flags["thresholds"] or ()),
    ]
    label_files = flags["labels"], *(dict(one.own).get("labels") for one in settings.model.then)
    read += map(Path, filter(None, label_files))
    if outputs.stages.track_images:
        sources = tuple(as_frames(sources))
    inputs = Inputs(sources, lists, only_source, outputs, read)
    if ray is not None:
        failures = detect_on_ray(ray, inputs, results, settings, outputs, timed, quiet)
    else:
        failures = _detect_here(inputs, settings, outputs, timed, quiet)
    if failures:
        sys.exit(FAILED)


def _detect_here(
    inputs: Inputs, settings: DetectorSettings, outputs: OutputSettings, timed: bool, quiet: bool
) -> int:
    """Returns how many inputs failed."""
    # A missing source is of no known kind, so no flag can be wrong for it. The run reports it.
    only_source = None if inputs.are_all_missing else inputs.only_source
    check_outputs(outputs, inputs.paths, inputs.arguments, only_source)
    if outputs.resume and (state := ResumeState.of(outputs)):
        earlier = list(state.earlier_settings())
        settings = with_same_precision(with_same_defaults(settings, earlier), earlier)
    inputs.check_lists()
    if any(map(is_live, filter(None, (outputs.results, *outputs.tables.values())))):
        inputs.read_pipes()  # The same camera may be anywhere on the list.
    outputs = allowing_for_cameras(outputs, partial(inputs.may_have_camera, settings.reading))
    if outputs.stages.blur:
        allow_to_stop(_BLUR_STOP_SECONDS)
    with Detector.open(settings) as detector:
        names = detector.names
        inputs.check_stray_classes("--classes", settings.detection.classes or (), names)
        inputs.check_stray_classes("--blur", outputs.stages.blur_classes or (), (*names, "face"))
        run = Run(detector, inputs, outputs, timed, quiet)  # --blur face loads a model.
        for model in (detector.model, *(one.model for one in detector.second_models)):
            inputs.paths.protect(model.files)
        check_tables(outputs, inputs.paths)
        run.execute()
    return run.tally.failures
