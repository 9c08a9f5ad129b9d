"""What the parent and the process of one GPU say to each other."""

from dataclasses import dataclass
from pathlib import Path

from yolo_rocm.engines.session import Engine, Graph, Session
from yolo_rocm.errors import InputError, SettingError
from yolo_rocm.inputs.frames import ReadOptions
from yolo_rocm.models.options import LoadOptions
from yolo_rocm.predictor import RunOptions
from yolo_rocm.types import Detections, Image, Labels, ModelSpec, Plan, Size


@dataclass(frozen=True)
class Settings:
    model: Path
    loading: LoadOptions
    working_folder: Path
    hang_seconds: float
    pillow_pixel_limit: int | None


@dataclass(frozen=True)
class Alive:
    """A heartbeat."""


@dataclass
class RemoteEngine:
    description: str
    default_precision: str
    cores: int
    bulk_sessions: int
    bulk_batch: int

    def open(self, graph: Graph, threads: int = 0) -> Session:
        raise _has_no_session()


@dataclass
class RemoteModel:
    """The facts of a model that another process has loaded."""

    files: list[Path]
    engine: Engine
    spec: ModelSpec
    labels: Labels
    resizable: bool
    fixed_batch: int | None
    digest: str

    def open(self, plan: Plan) -> Session:
        raise _has_no_session()

    def close(self) -> None:
        pass


@dataclass(frozen=True)
class Files:
    """Image files, for the worker to read."""

    names_and_paths: list[tuple[str, str]]
    reading: ReadOptions


@dataclass(frozen=True)
class Request:
    images: list[Image] | Files
    plan: Plan
    options: RunOptions
    """Not part of `Settings`, because they may depend on the model that was loaded."""
    threshold: float | None


Found = tuple[Detections, Size] | InputError
"""What became of one file, with its full size."""


def _has_no_session() -> SettingError:
    return SettingError(
        "This works on one device at a time, and --device names several.",
        "Name one, such as rocm:0.",
    )
