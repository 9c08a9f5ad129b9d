"""What runs on the cluster's nodes."""

import os
import pickle
from collections import Counter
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
from yolo_rocm.errors import DeviceError, YoloRocmError
from yolo_rocm.outputs.resume import Settings, run_settings
from yolo_rocm.ray.batch import limit_cores, table_for
from yolo_rocm.ray.cluster import GPU_DEVICES, Placement, adopt_environment
from yolo_rocm.ray.dataset import DataSet
from yolo_rocm.ray.listing import unpack
from yolo_rocm.ray.model_files import ModelFiles


@dataclass(frozen=True)
class Assignment:
    model_files: ModelFiles
    placement: Placement
    device: str
    variables: dict[str, str] = field(repr=False)
    """S3's credentials. A runtime environment would show them in Ray's logs and dashboard."""


@dataclass(frozen=True)
class Trial:
    """How one worker ran the model, which every other has to match."""

    device: str
    description: str
    settings: Settings


@dataclass(frozen=True)
class Report:
    """On one finished file of the data set."""

    images: int
    errors: list[str]
    labels: Counter[str]


def try_out(assignment: Assignment) -> Trial | YoloRocmError:
    """Errors are returned here and below, because Ray would wrap them in its tracebacks."""
    adopt_environment(assignment.variables)
    try:
        device = assignment.device
        if device == "auto":
            device = _working_gpu() if assignment.placement.gpus else _cpu_engine()
        detector = _open(replace(assignment, device=device))
        description = detector.model.description
        return Trial(device, description, _settings_of(detector))
    except YoloRocmError as error:
        return error


class Worker:
    def __init__(self, references: list[Any], trial: Trial, data_set: DataSet) -> None:
        self._assignment = replace(ray.get(references[0]), device=trial.device)
        adopt_environment(self._assignment.variables)
        self._trial = trial
        self._data_set = data_set
        self._detector: Detector | None = None

    def __call__(self, batch: Any) -> Any:
        return pa.table({"report": [pickle.dumps(self._do(row)) for row in batch.to_pylist()]})

    def _do(self, row: dict[str, Any]) -> Report | YoloRocmError:
        try:
            self._detector = self._detector or self._open_alike()
            sources = [source for packet in row["packets"] for source in unpack(packet)]
            table = table_for(self._detector, sources)
            self._data_set.write_part(row["number"], table)
        except YoloRocmError as error:
            return error
        errors = table["error"].drop_null().to_pylist()
        labels = pc.struct_field(pc.list_flatten(table["detections"]), "label").to_pylist()
        return Report(len(table) - len(errors), errors, Counter(labels))

    def _open_alike(self) -> Detector:
        detector = _open(self._assignment)
        self._data_set.check_ours()
        own, agreed = _settings_of(detector), self._trial.settings
        if differing := [name for name in own | agreed if own.get(name) != agreed.get(name)]:
            raise DeviceError(
                f"The nodes differ in {' and '.join(differing)}: one runs "
                f"{self._trial.description}, and another {detector.model.description}.",
                "Give --precision, and install the same release on every node.",
            )
        return detector


def _open(assignment: Assignment) -> Detector:
    Pillow.MAX_IMAGE_PIXELS = None  # --max-pixels is the limit.
    cores = max(1, assignment.placement.cores)
    cv2.setNumThreads(cores)
    with assignment.model_files.unpacked() as options:
        device = own_device(assignment.device, ray.get_gpu_ids())
        detector = Detector.from_options(replace(options, device=device))
    limit_cores(detector, cores)
    return detector


def own_device(kind: str, assigned: list[Any]) -> str:
    """Ray hides the other GPUs with one of two variables, unless it was told not to."""
    visible = hip_listing(os.environ)
    if kind not in GPU_DEVICES or not assigned:
        return kind
    listed = visible.split(",") if visible else []
    if isinstance(assigned[0], int) and assigned[0] < len(listed):
        # Ray gives a number when it did not read the list, so the number is a place in it.
        return f"{kind}:{assigned[0]}"
    gpu = str(assigned[0])
    return f"{kind}:{listed.index(gpu) if gpu in listed else gpu}"


def _working_gpu() -> str:
    obstacles = []
    for kind in filter(GPU_DEVICES.__contains__, automatic_candidates()):
        try:
            open_engine(own_device(kind, ray.get_gpu_ids()), False, automatic=True)
            return kind
        except DeviceError as error:
            obstacles.append(str(error))
    raise DeviceError(
        f"Ray has GPUs, but a worker cannot use its own. {' '.join(obstacles)}",
        "Run `yolo-rocm doctor` on the nodes, or give --device cpu.",
    )


def _cpu_engine() -> str:
    return "openvino" if find_spec("openvino") else "cpu"


def _settings_of(detector: Detector) -> Settings:
    return run_settings(detector.model, detector.options, max_pixels=detector.options.max_pixels)
