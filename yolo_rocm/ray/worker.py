"""What runs on the cluster's nodes. Errors are returned, as Ray wraps raised ones in tracebacks."""

import itertools
import os
import pickle
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Any

import cv2
import pyarrow as pa
import pyarrow.compute as pc
import ray
from PIL import Image as Pillow

from yolo_rocm.detector import Detector
from yolo_rocm.engines.devices import automatic_candidates, open_engine
from yolo_rocm.engines.gpus import hip_listing
from yolo_rocm.errors import DeviceError, InputError, YoloRocmError
from yolo_rocm.outputs.ledger import name_key
from yolo_rocm.outputs.run_settings import StoredSettings, run_settings
from yolo_rocm.outputs.stamps import stamp_record, status_of
from yolo_rocm.ray import s3
from yolo_rocm.ray.batch import limit_cores, table_for
from yolo_rocm.ray.cluster import GPU_DEVICES, Placement, adopt_environment
from yolo_rocm.ray.dataset import DataSet
from yolo_rocm.ray.model_files import ModelFiles
from yolo_rocm.settings.outputs import OutputSettings
from yolo_rocm.system.progress import working_seconds
from yolo_rocm.types import Source

_NAMES_PER_MESSAGE = 10_000


@dataclass(frozen=True)
class Assignment:
    model_files: ModelFiles
    placement: Placement
    device: str
    variables: dict[str, str] = field(repr=False)
    """S3's credentials. A runtime environment would show them in Ray's logs and dashboard."""


@dataclass(frozen=True)
class Baseline:
    """How the first worker ran the model. Every other has to match it."""

    device: str
    description: str
    settings: StoredSettings


@dataclass(frozen=True)
class Report:
    """A summary of one finished file of the data set."""

    images: int
    errors: list[str]
    labels: Counter[str]
    seconds: float
    """How long it took, not counting a compile."""


def find_baseline(assignment: Assignment) -> Baseline | YoloRocmError:
    """Loads the model once, before the work starts."""
    adopt_environment(assignment.variables)
    try:
        device = assignment.device
        if device == "auto":
            on_cpu = "openvino" if find_spec("openvino") else "cpu"
            device = _working_gpu() if assignment.placement.gpus else on_cpu
        detector = _open(replace(assignment, device=device))
        return Baseline(device, detector.model.description, _settings_of(detector))
    except YoloRocmError as error:
        return error


class Worker:
    """The actor for `map_batches`. Each row of a batch becomes one file of the data set."""

    def __init__(self, references: list[Any], baseline: Baseline, data_set: DataSet) -> None:
        self._assignment = replace(ray.get(references[0]), device=baseline.device)
        adopt_environment(self._assignment.variables)
        self._baseline = baseline
        self._data_set = data_set
        self._detector: Detector | None = None

    def __call__(self, batch: Any) -> Any:
        return pa.table({"report": [pickle.dumps(self._process(row)) for row in batch.to_pylist()]})

    def _process(self, row: dict[str, Any]) -> Report | YoloRocmError:
        try:
            self._detector = self._detector or self._open_like_baseline()
            start = time.monotonic()
            sources = [source for packet in row["packets"] for source in _unpack_sources(packet)]
            stamps = b"".join(map(_stamp_of, sources))
            table = table_for(self._detector, sources)
            self._data_set.write_part(row["number"], table, stamps)
        except YoloRocmError as error:
            return error
        errors = table["error"].drop_null().to_pylist()
        labels = pc.struct_field(pc.list_flatten(table["detections"]), "label").to_pylist()
        return Report(len(table) - len(errors), errors, Counter(labels), working_seconds(start))

    def _open_like_baseline(self) -> Detector:
        detector = _open(self._assignment)
        self._data_set.check_ours()
        own, agreed = _settings_of(detector), self._baseline.settings
        if differing := [name for name in own | agreed if own.get(name) != agreed.get(name)]:
            raise DeviceError(
                f"The nodes differ in {' and '.join(differing)}: one runs "
                f"{self._baseline.description}, and another {detector.model.description}.",
                "Give --precision, and install the same release on every node.",
            )
        return detector


def own_device(kind: str, assigned: list[Any]) -> str:
    """The --device for the GPU that Ray assigned, whether or not Ray has hidden the others."""
    visible = hip_listing(os.environ)
    if kind not in GPU_DEVICES or not assigned:
        return kind
    listed = visible.split(",") if visible else []
    if isinstance(assigned[0], int) and assigned[0] < len(listed):
        # Ray gives a number when it did not read the list, so the number indexes the list.
        return f"{kind}:{assigned[0]}"
    gpu = str(assigned[0])
    return f"{kind}:{listed.index(gpu) if gpu in listed else gpu}"


def list_objects(url: str, variables: dict[str, str]) -> Iterator[list[str] | InputError]:
    """Runs on a worker, as pyarrow holds a whole folder's listing in memory."""
    adopt_environment(variables)
    names = s3.objects_under(url)
    try:
        while some := list(itertools.islice(names, _NAMES_PER_MESSAGE)):
            yield some
    except InputError as error:
        yield error


def pack_sources(sources: list[Source]) -> bytes:
    fields = [(source.name, source.location, source.error) for source in sources]
    return zlib.compress(pickle.dumps(fields))


def _unpack_sources(packet: bytes) -> list[Source]:
    return [
        Source("failed" if error else "image", name, location, error=error)
        for name, location, error in pickle.loads(zlib.decompress(packet))
    ]


def _stamp_of(source: Source) -> bytes:
    """Its location is its name from the driver's working folder, so it has the same key."""
    return stamp_record(name_key(source.location), status_of(source.location))


def _open(assignment: Assignment) -> Detector:
    Pillow.MAX_IMAGE_PIXELS = None  # --max-pixels is the limit.
    cores = max(1, assignment.placement.cores)
    cv2.setNumThreads(cores)
    with assignment.model_files.unpacked() as settings:
        device = own_device(assignment.device, ray.get_gpu_ids())
        detector = Detector.open(settings.but(device=device))
    limit_cores(detector, cores)
    return detector


def _working_gpu() -> str:
    reasons = []
    for kind in filter(GPU_DEVICES.__contains__, automatic_candidates()):
        try:
            open_engine(own_device(kind, ray.get_gpu_ids()), False, automatic=True)
            return kind
        except DeviceError as error:
            reasons.append(str(error))
    raise DeviceError(
        f"Ray has GPUs, but a worker cannot use its own. {' '.join(reasons)}",
        "Run `yolo-rocm doctor` on the nodes, or give --device cpu.",
    )


def _settings_of(detector: Detector) -> StoredSettings:
    settings, max_pixels = detector.settings, detector.settings.reading.max_pixels
    return run_settings(detector.model, settings, OutputSettings(), max_pixels=max_pixels)
