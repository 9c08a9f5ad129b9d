"""Expands the inputs lazily, and packs them small enough to hold millions."""

import itertools
import os
import pickle
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import ray

from yolo_rocm.errors import InputError
from yolo_rocm.inputs.sources import expand
from yolo_rocm.inputs.urls import redact
from yolo_rocm.ray import s3
from yolo_rocm.ray.batch import S3, only_still, still_source, suffix_of
from yolo_rocm.ray.cluster import adopt_environment
from yolo_rocm.types import Source, is_url

PACKET_INPUTS = 32
_NAMES_PER_MESSAGE = 10_000


def sources_of(entries: Iterable[str]) -> Iterator[Source]:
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


def packets_of(sources: Iterable[Source]) -> Iterator[tuple[int, bytes]]:
    """How many sources each packet holds, and the packet."""
    remaining = iter(sources)
    while some := list(itertools.islice(remaining, PACKET_INPUTS)):
        fields = [(source.name, source.location, source.error) for source in some]
        yield len(some), zlib.compress(pickle.dumps(fields))


def unpack(packet: bytes) -> list[Source]:
    return [
        Source("failed" if error else "image", name, location, error=error)
        for name, location, error in pickle.loads(zlib.decompress(packet))
    ]


def _on_s3(url: str) -> Iterator[Source]:
    if suffix_of(url) in s3.MEDIA_SUFFIXES:  # A list of millions must not cost a request each.
        yield still_source(url)
        return
    problem: InputError | None = InputError(
        f'There are no images in "{redact(url)}".', "Give an object or a folder, with no wildcard."
    )
    for reference in ray.remote(num_cpus=0)(_list).remote(url, s3.portable_variables()):
        message = ray.get(reference)
        if isinstance(message, InputError):
            problem = message
        else:
            problem = None
            yield from map(still_source, message)
    if problem:
        yield Source("failed", redact(url), error=problem)


def _list(url: str, variables: dict[str, str]) -> Iterator[list[str] | InputError]:
    """Runs on a worker, as pyarrow holds a whole folder's listing in memory."""
    adopt_environment(variables)
    names = s3.objects_under(url)
    try:
        while some := list(itertools.islice(names, _NAMES_PER_MESSAGE)):
            yield some
    except InputError as error:
        yield error
