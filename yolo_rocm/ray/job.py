"""The driver's side of a run: it lists the unfinished inputs, and hands them to Ray Data."""

import functools
import itertools
import logging
import os
import pickle
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import ray
import ray.data
from ray.exceptions import RayError

from yolo_rocm.errors import DeviceError, InputError, YoloRocmError, reason
from yolo_rocm.inputs.credentials import UrlSource, redact, renamed_with
from yolo_rocm.inputs.earlier_names import shard_name, stored_names
from yolo_rocm.inputs.sources import expand
from yolo_rocm.inputs.suffixes import suffix_of
from yolo_rocm.outputs.ledger import NameSet, name_key
from yolo_rocm.ray import s3
from yolo_rocm.ray.batch import only_still, still_source
from yolo_rocm.ray.cluster import Placement, place
from yolo_rocm.ray.dataset import DataSet
from yolo_rocm.ray.model_files import ModelFiles
from yolo_rocm.ray.worker import (
    Assignment,
    Baseline,
    Report,
    Worker,
    find_baseline,
    list_objects,
    pack_sources,
)
from yolo_rocm.settings.outputs import Shard
from yolo_rocm.types import S3, Source, is_url

log = logging.getLogger(__name__)

_PACKET_INPUTS = 32
"""Inputs are compressed in packets, so that millions fit in memory."""
_ROUND_PACKETS = 2_000_000 // _PACKET_INPUTS
"""Ray Data wants its inputs up front, so a larger job goes in rounds, to bound the memory."""
_MOST_PACKETS_PER_PART = 1024 // _PACKET_INPUTS
_PARTS_PER_DETECTOR = 16
"""The minimum if there is enough work, so that the detectors finish at about the same time."""
_RETRIES = 5
"""Ray's default is no limit, so an input that crashes its worker would hang the job."""


class Job:
    def __init__(self, model_files: ModelFiles, device: str, data_set: DataSet):
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        self._placement = place(device, nodes)
        assignment = Assignment(model_files, self._placement, device, s3.portable_variables())
        self._assignment = ray.put(assignment)
        self._data_set = data_set
        self._numbers = itertools.count()
        self.total: int | None = None
        """The inputs to do, once they are all listed."""
        if device == "auto" and not self._placement.gpus:
            log.info("Using the CPU, because Ray reports no GPU.")

    def run(self, entries: Iterable[str], shard: Shard | None) -> Generator[Report, None, None]:
        try:
            yield from self._run(entries, shard)
        except RayError as error:
            cause = reason(getattr(error, "cause", None) or error)
            raise DeviceError(
                f"Ray gave up: {cause}.",
                "Every node needs this release of yolo-rocm. Ray's logs say more, "
                "and --resume keeps what is finished.",
            ) from error

    def _run(self, entries: Iterable[str], shard: Shard | None) -> Iterator[Report]:
        baseline = self._find_baseline()
        finished = self._data_set.take_over(baseline.settings | {"shard": shard and str(shard)})
        if len(finished):
            log.info("Resuming after %s finished inputs.", f"{len(finished):,}")
        key = functools.cache(self._data_set.url_key)
        sources = _unfinished(_sources_of(entries), shard, finished, key, self._data_set.redoes)
        packets, listed = _packets_of(sources), 0
        while some := list(itertools.islice(packets, _ROUND_PACKETS)):
            self._data_set.drop_redone()
            listed += sum(count for count, _ in some)
            self.total = listed if len(some) < _ROUND_PACKETS else None
            yield from self._round([packet for _, packet in some], baseline)
        self._data_set.remove_scratch()

    def _find_baseline(self) -> Baseline:
        # max_calls=1 ends the process afterwards, which frees the GPU's memory.
        task = ray.remote(max_calls=1, **self._resources())(find_baseline)
        baseline = ray.get(task.remote(self._assignment))
        if isinstance(baseline, YoloRocmError):
            raise baseline
        log.info("Model: %s.", baseline.description)
        log.info("Detectors on Ray: %s.", _described(self._placement))
        assert isinstance(baseline, Baseline)
        return baseline

    def _round(self, packets: list[bytes], baseline: Baseline) -> Iterator[Report]:
        even_share = len(packets) // (self._placement.detectors * _PARTS_PER_DETECTOR)
        step = min(max(1, even_share), _MOST_PACKETS_PER_PART)
        parts = [
            pa.table({"number": [next(self._numbers)], "packets": [packets[start : start + step]]})
            for start in range(0, len(packets), step)
        ]
        size = min(self._placement.detectors, len(parts))
        reports = ray.data.from_blocks(parts).map_batches(
            Worker,
            fn_constructor_args=([self._assignment], baseline, self._data_set),
            batch_size=1,  # A row is a whole part. With GPUs, Ray Data refuses None.
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(
                min_size=1, max_size=size, initial_size=size, max_tasks_in_flight_per_actor=2
            ),
            max_task_retries=_RETRIES,
            **self._resources(),
        )
        for batch in reports.iter_batches(batch_size=None, prefetch_batches=0):
            for report in map(pickle.loads, batch["report"]):
                if isinstance(report, YoloRocmError):
                    raise report
                yield report

    def _resources(self) -> dict[str, Any]:
        return {"num_cpus": self._placement.cores, "num_gpus": self._placement.gpus}


def _sources_of(entries: Iterable[str]) -> Iterator[Source]:
    here = str(Path.cwd())
    for entry in entries:
        if entry.startswith(S3):
            yield from _on_s3(entry)
            continue
        for source in map(only_still, expand([entry])):
            if source.location and not is_url(source.location):
                # Workers have another working folder. The name stays as it was given.
                source = replace(source, location=os.path.join(here, source.location))  # noqa: PTH118
            yield source


def _on_s3(url: str) -> Iterator[Source]:
    if suffix_of(url) in s3.MEDIA_SUFFIXES:  # A list of millions must not cost a request each.
        yield still_source(url)
        return
    problem: InputError | None = InputError(
        f'There are no images in "{redact(url)}".', "Give an object or a folder, with no wildcard."
    )
    for reference in ray.remote(num_cpus=0)(list_objects).remote(url, s3.portable_variables()):
        message = ray.get(reference)
        if isinstance(message, InputError):
            problem = message
        else:
            problem = None
            yield from map(still_source, message)
    if problem:
        yield UrlSource("failed", redact(url), error=problem, given=url)


def _unfinished(
    sources: Iterable[Source],
    shard: Shard | None,
    finished: NameSet,
    key: Callable[[], bytes],
    redoes: Callable[[bytes], bool] = lambda _: False,
) -> Iterator[Source]:
    here = str(Path.cwd())
    for listed in sources:
        if shard is None or shard.holds(shard_name(listed)):
            source = renamed_with(listed, key)
            names = stored_names(source, key) if len(finished) else {}
            keys = [name_key(name, here) for name in names]
            if any(map(redoes, keys)) or not any(map(finished.claim, keys)):
                yield source


def _packets_of(sources: Iterable[Source]) -> Iterator[tuple[int, bytes]]:
    """How many sources each packet holds, and the packet."""
    remaining = iter(sources)
    while some := list(itertools.islice(remaining, _PACKET_INPUTS)):
        yield len(some), pack_sources(some)


def _described(placement: Placement) -> str:
    cores = f"{placement.cores} core{'s' * (placement.cores != 1)}"
    return f"{placement.detectors}, with {'a GPU and ' * placement.gpus}{cores} each"
