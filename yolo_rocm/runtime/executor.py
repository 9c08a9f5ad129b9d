"""Where frames are detected: what every executor does, and the one for this process."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Protocol, cast

from yolo_rocm.errors import DeviceError, YoloRocmError
from yolo_rocm.inputs.frames import Item
from yolo_rocm.models.classifier import Classifier
from yolo_rocm.models.model import Model, is_mxr, letterbox_mode
from yolo_rocm.models.sparse import LOWEST_THRESHOLD
from yolo_rocm.models.spec import Plan
from yolo_rocm.runtime.labeller import Labeller
from yolo_rocm.runtime.predictor import Predictor
from yolo_rocm.settings.detection import DetectionSettings
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.system.progress import preparing
from yolo_rocm.types import Frame, Nv12, Result, Size
from yolo_rocm.vision.letterbox import needs_no_resizing

log = logging.getLogger(__name__)


class Executor(Protocol):
    may_fall_back: bool
    """True until the first `plan` or `settle`, if `auto` may still change the engine."""
    file_readers: int
    """How many batches of image files it can read at once. With 0, give it only frames."""

    @property
    def model(self) -> Model: ...

    def plan(self, size: Size, most_sessions: int = 1, in_bulk: bool = False) -> Plan:
        """How to run work whose first frame has this input size."""

    def settle(self, plan: Plan, first: Item, settings: DetectorSettings) -> None:
        """Ends `may_fall_back`, by trying `auto`'s choice on the program that `first` needs."""

    def detect(self, plan: Plan, items: Sequence[Item], settings: DetectorSettings) -> list[Result]:
        """A result for each item. Up to `plan.sessions` threads may call it at once."""

    def predictor(self, plan: Plan) -> AbstractContextManager[Predictor]:
        """Lends one session."""

    def close(self) -> None: ...


def closed_error() -> YoloRocmError:
    return YoloRocmError("This Detector is closed.", "Make a new one.")


class ThreadExecutor:
    """Runs on the calling threads. Sessions are opened when first needed, and then reused."""

    file_readers = 0

    def __init__(self, model: Model, fall_back: Callable[[], Model] | None = None) -> None:
        self.model, self.may_fall_back = model, fall_back is not None
        self._fall_back = fall_back
        self._idle: defaultdict[Plan, list[Predictor]] = defaultdict(list)
        self._lock, self._opening = threading.Lock(), threading.RLock()
        self._is_closed = False

    def plan(self, size: Size, most_sessions: int = 1, in_bulk: bool = False) -> Plan:
        """The first plan tries `auto`'s choice. Later ones never fall back, so no run mixes two."""
        if self.may_fall_back:
            with self._opening:
                self._try_first_choice(self.model.plan(size, most_sessions, in_bulk))
        return self.model.plan(size, most_sessions, in_bulk)

    def settle(self, plan: Plan, first: Item, settings: DetectorSettings) -> None:
        with self._opening:
            self._try_first_choice(
                self._plan_for(first, plan, settings.detection)
                if isinstance(first, Frame)
                else plan
            )

    def detect(
        self,
        plan: Plan,
        items: Sequence[Item],
        settings: DetectorSettings,
        before_opening: Callable[[], None] = lambda: None,
    ) -> list[Result]:
        """Frames that need the same program share a run, also when others lie between them."""
        frames = [item for item in items if isinstance(item, Frame)]
        plans = [self._plan_for(frame, plan, settings.detection) for frame in frames]
        results = {}
        for own in dict.fromkeys(plans):
            group = [frame for frame, its in zip(frames, plans, strict=True) if its == own]
            small = replace(own, batch=own.least_batch) if own.least_batch else own
            used, other = (own, small) if 2 * len(group) > own.batch else (small, own)
            with self.predictor(used, before_opening) as predictor:
                results[own] = iter(predictor.detect(group, settings.detection))
            if other not in self._idle:  # Now, so that a new shape pauses the work only once.
                with self.predictor(other, before_opening):
                    pass
        return in_order(items, [next(results[own]) for own in plans])

    @contextmanager
    def predictor(
        self, plan: Plan, before_opening: Callable[[], None] = lambda: None
    ) -> Iterator[Predictor]:
        with self._lock:
            is_first = plan not in self._idle
            predictor = self._idle[plan].pop() if self._idle[plan] else None
        if predictor is None:
            before_opening()
            with preparing() if is_first else nullcontext(), self._opening:
                predictor = self._open(plan)
        try:
            yield predictor
        finally:
            with self._lock:
                self._idle[plan].append(predictor)
            if self._is_closed:
                self.close()

    def close(self) -> None:
        """A session that is in use is closed when it is handed back."""
        with self._lock:
            self._is_closed = True
            predictors = [predictor for idle in self._idle.values() for predictor in idle]
            self._idle.clear()
        for predictor in predictors:
            predictor.session.close()
        self.model.close()

    def _plan_for(self, frame: Frame, plan: Plan, settings: DetectionSettings) -> Plan:
        """NV12 that still needs resizing or tiling is converted on the host."""
        model, picture, is_tiled = self.model, frame._reduced, settings.tile
        size = plan.size if plan.keeps_size else model.input_size(frame, is_tiled)
        mode = letterbox_mode(model.spec, model.settings.letterbox)
        takes_nv12 = (
            isinstance(picture, Nv12)
            and model.engine.converts_nv12
            and model.spec.tuned
            and not (is_tiled or is_mxr(model.files[0]) or size[0] % 2 or size[1] % 2)
            and needs_no_resizing(picture.size, size, mode)
        )
        is_dense = not model.engine.is_gpu and settings.lowest_threshold < LOWEST_THRESHOLD
        return replace(plan, size=size, takes_nv12=takes_nv12, is_dense=is_dense)

    def _try_first_choice(self, plan: Plan) -> None:
        if not (self.may_fall_back and self._fall_back):  # Another thread came first.
            return
        try:
            with self.predictor(plan):
                pass
        except DeviceError as error:
            log.error("Using ONNX Runtime on the CPU, because the first choice failed. %s", error)
            self.model = self._fall_back()
            log.info("Model: %s.", self.model.description)
        self.may_fall_back = False

    def _open(self, plan: Plan) -> Predictor:
        if self._is_closed:
            raise closed_error()
        model, spec = self.model, replace(self.model.spec, size=plan.size)
        if isinstance(model, Classifier):
            return cast("Predictor", Labeller(model.open(plan), model))
        return Predictor(model.open(plan), spec, model.labels, model.settings.letterbox)


def in_order(items: Sequence[Item], results: list[Result]) -> list[Result]:
    """`results`, with the items that had already failed put back in their places."""
    remaining = iter(results)
    return [item if isinstance(item, Result) else next(remaining) for item in items]
