"""The callable for Ray Data's `map_batches`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from yolo_rocm.detector import Detector
from yolo_rocm.errors import InputError, SettingError, YoloRocmError
from yolo_rocm.inputs.credentials import UrlSource, display_name, redact
from yolo_rocm.inputs.sources import single_source
from yolo_rocm.inputs.suffixes import VIDEO_SUFFIXES, suffix_of
from yolo_rocm.outputs.records import Fields
from yolo_rocm.stages.then import ThenStage
from yolo_rocm.system.pipeline import Pipeline
from yolo_rocm.types import S3, Source, is_url

_DOWNLOADS = 16
"""Concurrent downloads, to hide S3's latency."""


class BatchDetector:
    """Turns a batch of images into a pyarrow Table, with a row for each, in order.

    >>> ray.data.read_binary_files("photos/", include_paths=True).map_batches(
    ...     BatchDetector, fn_constructor_kwargs={"model": "yolov8n", "device": "rocm"}, num_gpus=1
    ... )
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        *,
        cores: int | None = None,
        **options: Any,
    ) -> None:
        """Loads a model on the worker.

        Args:
            model: As for `Detector`. A file must exist on each worker.
            cores: Limits a CPU engine's threads. It should match Ray's `num_cpus`.
            **options: Those of `Detector`. Name the `device`, since "auto" may choose differently
                on each worker.
        """
        if not find_spec("pyarrow"):
            raise YoloRocmError("BatchDetector needs pyarrow.", "Install yolo-rocm[ray].")
        if cores is not None and cores < 1:
            raise SettingError(f"cores is {cores}.", "Give 1 or more.")
        self._detector = Detector(model, **options)
        if cores:
            limit_cores(self._detector, cores)

    def __call__(self, batch: Any) -> Any:
        """Detects in a batch of images.

        Args:
            batch: A dict of arrays, a DataFrame or a pyarrow Table. Its "path" column names local,
                http(s) or s3:// images, which are read unless a "bytes" column holds them.

        Returns:
            A pyarrow Table in the Parquet schema of docs/results.md, with a row for each image or
            page, in order. An input that fails has its "error" set, and null "detections".
        """
        paths, contents = _column(batch, "path"), _column(batch, "bytes")
        if paths is None:
            raise SettingError(
                'The batch has no "path" column.', "Read the data set with include_paths=True."
            )
        if contents is None:
            return table_for(self._detector, [still_source(str(path)) for path in paths])
        return table_for(self._detector, list(map(_in_memory, paths, contents)))

    def close(self) -> None:
        """Frees the device's memory."""
        self._detector.close()


def limit_cores(detector: Detector, cores: int) -> None:
    """Ray reserves cores for a worker, but does not stop it from using more."""
    if (engine := detector.model.engine).cores:
        engine.cores, engine.bulk_sessions = cores, min(cores, engine.bulk_sessions)


def table_for(detector: Detector, sources: Sequence[Source]) -> Any:
    from yolo_rocm.outputs.parquet import table_of

    with Pipeline() as pipeline:
        ready: Iterable[Source] = sources
        if any(map(_is_on_s3, sources)):
            ready = _downloading(pipeline, sources)
        results = detector.run(ready, [ThenStage(detector.chain)] if detector.chain else [])
        return table_of(results, Fields.of(detector.model.spec.task, detector.chain))


def still_source(text: str) -> Source:
    """The image that `text` names, or a failed source."""
    if text.startswith(S3):
        return only_still(UrlSource("image", display_name(text), text, given=text))
    return only_still(single_source(text) or Source("image", redact(text), text))


def only_still(source: Source) -> Source:
    """Turns a video or a camera into a failed source."""
    if source.kind == "failed":
        return source
    if source.kind in ("video", "live") or suffix_of(source.location) in VIDEO_SUFFIXES:
        what = "a camera" if source.kind == "live" else "not an image"
        problem = InputError(
            f'"{source.name}" is {what}, and only images run on Ray.',
            "Run videos and cameras without --ray.",
        )
        return replace(source, kind="failed", location="", error=problem)
    return source if source.kind == "image" else replace(source, kind="image")


def _is_on_s3(source: Source) -> bool:
    return source.location.startswith(S3) and source.content is None


def _downloading(pipeline: Pipeline, sources: Sequence[Source]) -> Iterator[Source]:
    from yolo_rocm.ray.s3 import read_object

    def download(source: Source) -> Source:
        if not _is_on_s3(source):
            return source
        try:
            return replace(source, content=read_object(source.location))
        except InputError as error:
            return Source("failed", source.name, error=error)

    return iter(pipeline.map(download, sources, _DOWNLOADS, 2 * _DOWNLOADS, _content_bytes))


def _content_bytes(source: Source) -> int:
    return len(source.content) if isinstance(source.content, bytes) else 0


def _in_memory(path: object, content: object) -> Source:
    data = content if isinstance(content, bytes) else b""  # A null is reported as an empty file.
    name = str(path)
    return Source("image", display_name(name) if is_url(name) else name, content=data)


def _column(batch: Any, name: str) -> list[Any] | None:
    """From any of Ray's batch formats: a dict of arrays, a DataFrame or a Table."""
    if hasattr(batch, "column_names"):
        return batch[name].to_pylist() if name in batch.column_names else None
    return list(batch[name]) if name in batch else None
