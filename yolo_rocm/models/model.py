"""A model on an engine, and the sizes and batches that it runs at."""

import math
import sys
from dataclasses import dataclass, fields, replace
from pathlib import Path

from yolo_rocm.engines.session import Engine, Session
from yolo_rocm.models.families import FAMILIES
from yolo_rocm.models.spec import ModelSpec, Plan
from yolo_rocm.settings.model import ModelSettings, format_size
from yolo_rocm.types import STRIDE, Frame, Labels, Size


def is_mxr(path: Path) -> bool:
    return path.suffix.lower() == ".mxr"


def letterbox_mode(spec: ModelSpec, wanted: str | None) -> str:
    return wanted or spec.letterbox or FAMILIES[spec.family].letterbox


@dataclass(eq=False)
class Model:
    """Subclasses open sessions. A plain `Model` describes one that another process runs."""

    files: list[Path]
    """The model file first, then those that belong with it."""
    digest: str
    """Identifies its weights."""
    engine: Engine
    spec: ModelSpec
    labels: Labels
    resizable: bool
    """Whether it may run at a smaller size than `spec`'s, which is then a square."""
    fixed_batch: int | None
    settings: ModelSettings

    def open(self, plan: Plan) -> Session:
        raise NotImplementedError

    def close(self) -> None:
        pass

    def facts(self) -> "Model":
        """A copy that holds no device, and so can be pickled."""
        engine = Engine(*(getattr(self.engine, field.name) for field in fields(Engine)))
        own = {field.name: getattr(self, field.name) for field in fields(Model)}
        return replace(Model(**own), engine=engine)

    @property
    def description(self) -> str:
        spec = self.spec
        path = "tuned" if spec.tuned else "plain"
        details = f"{format_size(spec.size)}, {spec.precision}, {path} path"
        running = f"{self.files[0].name} ({details}) on {self.engine.description}"
        return f"{running}, with {self.labels.origin}"

    @property
    def least_side(self) -> int:
        """A picture whose long side is reduced to this still has all the detail that it takes.

        A model that stretches its input takes as much of the short side, however thin that is.
        """
        return sys.maxsize if self._stretches else max(self.spec.size)

    @property
    def _stretches(self) -> bool:
        return letterbox_mode(self.spec, self.settings.letterbox).startswith("stretch")

    def plan(self, size: Size, most_sessions: int = 1, in_bulk: bool = False) -> Plan:
        """With `in_bulk`, uses the batch size that is fastest on this engine."""
        engine = self.engine
        sessions = min(engine.bulk_sessions, most_sessions)
        batch = self.fixed_batch or (engine.bulk_batch if in_bulk else 1)
        return Plan(size, batch, engine.cores and max(1, engine.cores // sessions), sessions)

    def input_sizes(self, is_photo: bool, is_tiled: bool = False) -> list[Size]:
        """Those that a frame may run at, smallest first."""
        size = self.spec.size
        if not self.resizable or self._stretches or is_tiled:
            return [size]
        long = size[0]
        aspects = self.settings.photo_aspects if is_photo else self.settings.video_aspects
        shorts = [math.ceil(long * aspect / STRIDE) * STRIDE for aspect in aspects]
        oblongs = [one for short in shorts for one in ((short, long), (long, short))]
        return list(dict.fromkeys([*oblongs, size]))

    def input_size(self, frame: Frame, is_tiled: bool = False) -> Size:
        """The smallest input that holds a frame at full scale, such as 384x640 for 16:9."""
        *smaller, largest = self.input_sizes(frame.time is None, is_tiled)
        sides = frame.height, frame.width
        height, width = (round(largest[0] * side / max(sides)) for side in sides)
        return next((one for one in smaller if height <= one[0] and width <= one[1]), largest)
