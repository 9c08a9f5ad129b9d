"""The settings that a job of `detect` stores, and that --resume must find unchanged."""

import os
from pathlib import Path

from yolo_rocm.cli.inputs import Inputs
from yolo_rocm.detector import Detector
from yolo_rocm.outputs.resume import ResumeState
from yolo_rocm.outputs.run_settings import StoredSettings, run_settings
from yolo_rocm.settings.classes import split_names
from yolo_rocm.settings.outputs import OutputSettings
from yolo_rocm.types import is_url


def stored_settings(
    detector: Detector, inputs: Inputs, outputs: OutputSettings, state: ResumeState
) -> StoredSettings:
    settings, decoder = detector.settings, detector.settings.reading.wanted_decoder
    are_relative = any(not (os.path.isabs(text) or is_url(text)) for text in inputs.arguments)  # noqa: PTH117
    working_folder = os.path.relpath(Path.cwd(), state.results.resolve().parent)
    stored = run_settings(
        detector.model,
        settings,
        outputs,
        **{name: getattr(outputs, name) for name in ("format", "shard", "output", "crops")},
        every=settings.reading.every,
        track=outputs.stages.track_images,
        tracking_in_video=(outputs.stages.track and not outputs.stages.track_images) or None,
        lines_and_zones=[(one.name, one.points) for one in outputs.stages.counted] or None,
        start_time=outputs.start_time,
        then=[one.identity for one in detector.second_models] or None,
        reported_classes=detector.chain and detector.chain.reported.nonzero()[0].tolist(),
        blur=split_names(outputs.stages.blur_classes or ()) or None,
        blur_area=outputs.stages.blur_corners or None,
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
