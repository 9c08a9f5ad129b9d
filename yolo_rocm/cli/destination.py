"""Where `detect` writes its results, afresh or from where an earlier run stopped."""

import logging
import os
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from yolo_rocm.cli.inputs import Inputs
from yolo_rocm.executor import Pool
from yolo_rocm.inputs.frames import ReadOptions
from yolo_rocm.inputs.sources import Shard
from yolo_rocm.inputs.urls import is_url
from yolo_rocm.models import coco
from yolo_rocm.outputs.drawings import ArtOptions
from yolo_rocm.outputs.sinks import Writer, open_writer
from yolo_rocm.resume import state
from yolo_rocm.resume.jsonl import resume_jsonl
from yolo_rocm.resume.ledger import Ledger
from yolo_rocm.resume.settings import Settings, run_settings
from yolo_rocm.resume.yolo import ResumedYoloWriter

log = logging.getLogger(__name__)

_ENGINE_DEFAULTS = ("fp32", "fp16", "bf16")


@dataclass(frozen=True)
class Destination:
    form: str
    results: Path | None
    resume: bool
    reading: ReadOptions
    track: bool
    art: ArtOptions
    blurred: list[str] | None
    precision: str | None
    """None if it depends on the engine."""

    def open(self, stack: ExitStack, pool: Pool, inputs: Inputs) -> tuple[Writer, Ledger | None]:
        if self.resume:
            writer, ledger = self._resume(stack, pool, inputs)
            return stack.enter_context(closing(writer)), ledger
        names, task = pool.model.labels.names, pool.model.spec.task
        ids, several = coco.category_ids(names), inputs.only_source is None
        with ExitStack() as opening:
            if self.results and not state.is_device_or_pipe(self.form, self.results):
                settings = self._settings(pool, inputs)
                opening.enter_context(state.starting_afresh(self.form, self._real(), settings))
            writer = open_writer(self.form, self.results, inputs.mirror, names, ids, several, task)
            return stack.enter_context(closing(writer)), None

    def record_precision(self, pool: Pool, inputs: Inputs) -> None:
        """Call it at the first detection, when the engine can no longer change."""
        precision = pool.model.spec.precision
        if self.resume:
            state.record_precision(self.form, self._real(), inputs.shard, precision)
        elif self.results:
            state.note_precision(self._real(), precision)

    def _resume(self, stack: ExitStack, pool: Pool, inputs: Inputs) -> tuple[Writer, Ledger]:
        results, settings = self._real(), self._settings(pool, inputs)
        folder = stack.enter_context(state.resumed(self.form, results, inputs.shard, settings))
        # Neither a track nor a drawn video can be taken up in the middle.
        restarts_videos = self.track or self.art.output is not None
        ledger = Ledger(folder / "videos.jsonl", restarts_videos, restarts_images=self.track)
        if self.form == "yolo":
            names = pool.model.labels.names
            return ResumedYoloWriter(results, folder, ledger, inputs.mirror, names), ledger
        if self.form == "parquet":
            from yolo_rocm.resume.parquet import ResumedParquetWriter

            return ResumedParquetWriter(results, folder, ledger, pool.model.spec.task), ledger
        return resume_jsonl(results, folder, ledger), ledger

    def _real(self) -> Path:
        assert self.results is not None
        return _followed(self.results)

    def _settings(self, pool: Pool, inputs: Inputs) -> Settings:
        are_relative = any(not (os.path.isabs(text) or is_url(text)) for text in inputs.arguments)  # noqa: PTH117
        working_folder = os.path.relpath(Path.cwd(), self._real().resolve().parent)
        settings = run_settings(
            pool.model,
            pool.options,
            format=self.form,
            every=self.reading.every,
            fast_decode=self.reading.fast_decode,
            track=self.track,
            shard=inputs.shard,
            video_at_its_own_aspect=pool.model.resizable,
            output=self.art.output,
            crops=self.art.crops,
            blur=self.blurred,
            no_boxes=None if self.art.draws_boxes else True,
            # Rows name their inputs as they were given, so the names must keep their meaning.
            start_of_relative_paths=working_folder if are_relative else None,
            input_root=inputs.mirror.root if self.form == "yolo" else None,
        )
        return settings | {"precision": self.precision} if pool.may_fall_back else settings


def precision_to_resume_in(form: str, results: Path, shard: Shard | None) -> str | None:
    """`auto` may take another engine than before, whose own default would not match the rows."""
    precision = state.earlier_precision(form, _followed(results), shard)
    if precision not in _ENGINE_DEFAULTS:
        return None
    log.info("Carrying on in %s, as the earlier results were made in it.", precision)
    return precision


def _followed(results: Path) -> Path:
    """A link is followed, so that replacing the results does not replace the link."""
    return results.resolve() if results.is_symlink() else results
