"""Gives an engine the tuning that was stored for a model."""

import logging

from yolo_rocm.engines.migraphx.engine import MigraphxEngine
from yolo_rocm.engines.migraphx.tuning_file import TuningFile
from yolo_rocm.engines.session import Engine
from yolo_rocm.models.onnx_file import OnnxFile
from yolo_rocm.settings.model import ModelSettings
from yolo_rocm.settings.tuning import Tuning

log = logging.getLogger(__name__)


def tuning_file(engine: MigraphxEngine, file: OnnxFile, settings: ModelSettings) -> TuningFile:
    """The shapes that share a long side share a tuning, as photos and video do."""
    side = max(settings.size or file.info.size)
    return engine.tuning_file({"model": file.digest, "side": side, "rewrite": settings.rewrite})


def apply_tuning(engine: Engine, file: OnnxFile, settings: ModelSettings) -> None:
    """Call it before the model is made, which takes its precision from the engine."""
    if not (isinstance(engine, MigraphxEngine) and engine.is_gpu):
        return
    if settings.candidate:
        engine.use(settings.candidate, is_candidate=True)
        return
    stored = file.info.precision
    wanted = settings.precision if stored == "fp32" else stored
    winner = tuning_file(engine, file, settings).winner(wanted, engine.default_precision)
    if winner and winner != Tuning(wanted or engine.default_precision):
        log.info("Using what was fastest on this GPU: %s.", winner, extra={"once": True})
        engine.use(winner)
