"""Where frames are detected: on sessions in this process, or in one process for each GPU."""

import logging
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np

from yolo_rocm.engines.session import available_cores
from yolo_rocm.engines.watchdog import OPENING_PATIENCE, hang_seconds
from yolo_rocm.errors import DeviceError, ModelError, SettingError, YoloRocmError
from yolo_rocm.inputs.frames import Item, pixel_bytes, read_still, unread_frame
from yolo_rocm.models.load import load
from yolo_rocm.models.locate import locate_model
from yolo_rocm.models.model import Model, is_mxr, letterbox_mode
from yolo_rocm.options import Options, format_size
from yolo_rocm.pipeline import MAX_WAITING_BYTES, Pipeline
from yolo_rocm.predictor import Predictor
from yolo_rocm.progress import preparing
from yolo_rocm.types import Detections, Frame, Nv12, Plan, Result, Size, Source
from yolo_rocm.vision.letterbox import needs_no_resizing
from yolo_rocm.workers import Lane, Worker, WorkerPool

log = logging.getLogger(__name__)

_MIN_LANES, _MAX_LANES = 3, 12
"""A lane decodes its batch and then takes a session, so a GPU needs more lanes than sessions."""

_Answer = tuple[Detections, Size] | Result
"""What a GPU's process returns for one image: its detections and full size, or a failure."""


class Executor(Protocol):
    model: Model
    may_fall_back: bool
    """True until the first `plan` or `settle`, if `auto` may still change the engine."""
    file_readers: int
    """How many batches of image files it can read at once. With 0, give it only frames."""

    def plan(self, size: Size, most_sessions: int = 1, in_bulk: bool = False) -> Plan:
        """How to run work whose first frame has this input size."""

    def settle(self, plan: Plan, first: Item, options: Options) -> None:
        """Ends `may_fall_back`, by trying `auto`'s choice on the program that `first` needs."""

    def detect(self, plan: Plan, items: Sequence[Item], options: Options) -> list[Result]:
        """A result for each item. Up to `plan.sessions` threads may call it at once."""

    def predictor(self, plan: Plan) -> AbstractContextManager[Predictor]:
        """Lends one session."""

    def close(self) -> None: ...


def closed_error() -> YoloRocmError:
    return YoloRocmError("This Detector is closed.", "Make a new one.")


class ThreadExecutor:
    """Runs on the calling threads. Sessions are opened when first needed, and then reused."""

    file_readers = 0

    def __init__(
        self, model: Model, options: Options, fall_back: Callable[[], Model] | None = None
    ) -> None:
        self.model, self.may_fall_back = model, fall_back is not None
        self._options, self._fall_back = options, fall_back
        self._idle: defaultdict[Plan, list[Predictor]] = defaultdict(list)
        self._sizes_seen = {model.spec.size}
        self._lock, self._opening = threading.Lock(), threading.RLock()
        self._is_closed = False

    def plan(self, size: Size, most_sessions: int = 1, in_bulk: bool = False) -> Plan:
        """The first plan tries `auto`'s choice. Later ones never fall back, so no run mixes two."""
        if self.may_fall_back:
            with self._opening:
                self._try_first_choice(self.model.plan(size, most_sessions, in_bulk))
        return self.model.plan(size, most_sessions, in_bulk)

    def settle(self, plan: Plan, first: Item, options: Options) -> None:
        with self._opening:
            self._try_first_choice(
                self._plan_for(first, plan, options) if isinstance(first, Frame) else plan
            )

    def detect(self, plan: Plan, items: Sequence[Item], options: Options) -> list[Result]:
        """Frames that need the same program share a run, also when others lie between them."""
        frames = [item for item in items if isinstance(item, Frame)]
        plans = [self._plan_for(frame, plan, options) for frame in frames]
        results = {}
        for own in dict.fromkeys(plans):
            group = [frame for frame, its in zip(frames, plans, strict=True) if its == own]
            with self.predictor(own) as predictor:
                results[own] = iter(predictor.detect_frames(group, options))
        return _in_order(items, [next(results[own]) for own in plans])

    @contextmanager
    def predictor(self, plan: Plan) -> Iterator[Predictor]:
        with self._lock:
            is_first = plan not in self._idle
            predictor = self._idle[plan].pop() if self._idle[plan] else None
        if predictor is None:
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

    def _plan_for(self, frame: Frame, plan: Plan, options: Options) -> Plan:
        """NV12 that still needs resizing or tiling is converted on the host."""
        model, picture = self.model, frame._reduced
        size, mode = model.input_size(frame, options), letterbox_mode(model.spec, options.letterbox)
        takes_nv12 = (
            isinstance(picture, Nv12)
            and model.engine.converts_nv12
            and model.spec.tuned
            and not (options.tile or is_mxr(model.files[0]) or size[0] % 2 or size[1] % 2)
            and needs_no_resizing(picture.size, size, mode)
        )
        return replace(plan, size=size, takes_nv12=takes_nv12)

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
        if plan.size not in self._sizes_seen and not self._options.fast:
            self._sizes_seen.add(plan.size)
            log.info("Running video at %s. --imgsz sets another size.", format_size(plan.size))
        spec = replace(self.model.spec, size=plan.size)
        return Predictor(self.model.open(plan), spec, self.model.labels, self._options.letterbox)


class ProcessExecutor:
    """Gives each batch to the least busy GPU, and to another if that one fails.

    A GPU's process starts when there is first work for it. This process never touches a GPU.
    """

    may_fall_back = False

    def __init__(self, options: Options, devices: Sequence[str]) -> None:
        self._options = replace(options, model=(path := locate_model(options.model)))
        self._is_mxr, self._is_loaded = is_mxr(path), False
        self._unstarted, self._workers = list(devices), list[Worker]()
        self._error: YoloRocmError | None = None
        self._lanes = min(max(available_cores() // len(devices), _MIN_LANES), _MAX_LANES)
        self.file_readers = self._lanes * len(devices)
        # A worker's own watchdog catches a hung GPU. This is for a process that is frozen whole.
        silence = OPENING_PATIENCE * hang_seconds()
        handler = partial(_GpuHandler, Path.cwd())
        self._pool = WorkerPool(handler, self._lanes, self._changed, silence_seconds=silence)
        try:
            first = self._load()
        except BaseException:
            self.close()
            raise
        engine = replace(
            first.engine,
            description=f"{', '.join(devices)} (a process each)",
            bulk_sessions=first.engine.bulk_sessions * len(devices),
        )
        self.model = replace(first, engine=engine)

    def plan(self, size: Size, most_sessions: int = 1, in_bulk: bool = False) -> Plan:
        return self.model.plan(size, most_sessions, in_bulk)

    def settle(self, plan: Plan, first: Item, options: Options) -> None:
        """Named GPUs never fall back."""

    def detect(self, plan: Plan, items: Sequence[Item], options: Options) -> list[Result]:
        """For an image file, only its path and its detections pass between the processes."""
        folder = os.getcwd()  # noqa: PTH109
        images = [_absolute(item, folder) for item in items if not isinstance(item, Result)]
        sent = images if options.blur else list(map(without_full_size, images))
        answers = self._ask((plan, sent, replace(options, model=None))) if images else []
        return _in_order(items, list(map(partial(_result, options), images, answers)))

    def predictor(self, plan: Plan) -> AbstractContextManager[Predictor]:
        raise SettingError(
            "This works on one device at a time, and --device names several.",
            "Name one, such as rocm:0.",
        )

    def close(self) -> None:
        self._error = closed_error()
        self._pool.close()

    def _load(self) -> Model:
        """Loads the model on the first GPU that can, and pins its precision for the others."""
        with self._pool.condition:
            while not (self._workers and self._workers[0].is_ready):
                self._check_running()
                if self._workers:
                    self._pool.condition.wait()
                else:
                    self._start_next()
            model: Model = self._workers[0].status
            self._is_loaded = True
        if not self._is_mxr:
            self._options = replace(self._options, precision=model.spec.precision)
        return model

    def _ask(self, request: object) -> list[_Answer]:
        """Has no deadline, as storage and compiles may be slow. A hang ends the process."""
        if threading.current_thread() is threading.main_thread():
            with Pipeline() as pipeline:  # Ctrl-C here would leave half a message in a lane.
                return pipeline.map(self._ask, [request], workers=1, capacity=1).take()[0]
        while True:
            lane = self._take_lane()
            with suppress(DeviceError):
                answers: list[_Answer] = self._pool.ask(lane, request)
                return answers

    def _take_lane(self) -> Lane:
        with self._pool.condition:
            while True:
                self._check_running()
                if self._unstarted and all(len(w.free_lanes) < self._lanes for w in self._workers):
                    self._start_next()
                if lane := self._pool.take_lane(self._workers):
                    return lane
                self._pool.condition.wait()

    def _start_next(self) -> None:
        device = self._unstarted.pop(0)
        self._workers.append(self._pool.add(device, replace(self._options, device=device)))

    def _check_running(self) -> None:
        if self._error:
            raise type(self._error)(self._error.message, self._error.hint)

    def _changed(self, worker: Worker) -> None:
        if worker.state != "failed" or self._error or not (error := worker.error):
            return
        self._workers.remove(worker)
        # A .mxr that was compiled for one gfx target is a ModelError on the others.
        may_not_suit = isinstance(error, ModelError) and self._is_mxr
        if not (self._is_loaded or may_not_suit or isinstance(error, DeviceError)):
            self._error = error  # No other GPU would do better.
        elif others := [other.name for other in self._workers] + self._unstarted:
            names = ", ".join(others)
            log.error("Dropping %s, whose work moves to %s. %s", worker.name, names, error)
        else:
            message = f"Every GPU has failed. The last was {worker.name}: {error.message}"
            self._error = DeviceError(message, error.hint)


class _GpuHandler:
    """The process of one GPU."""

    def __init__(self, working_folder: Path, options: Options) -> None:
        os.chdir(working_folder)  # The parent may have moved since it opened the model.
        model, _ = load(options)
        log.info("Model: %s.", model.description)
        self._executor = ThreadExecutor(model, options)
        self._sessions = threading.Semaphore(model.engine.bulk_sessions)

    def statuses(self) -> Iterator[Model]:
        yield self._executor.model.facts()

    def answer(self, request: tuple[Plan, list[Frame | Source], Options]) -> list[_Answer]:
        plan, images, options = request
        side = max(plan.size)
        answers: list[_Answer] = []
        part: list[Item] = []
        for count, image in enumerate(images, start=1):
            part.append(read_still(image, options, side) if isinstance(image, Source) else image)
            if count == len(images) or sum(map(pixel_bytes, part)) > MAX_WAITING_BYTES:
                with self._sessions:
                    results, part = self._executor.detect(plan, part, options), []
                answers += [
                    r if r.error else (r.detections, (r.frame.height, r.frame.width))
                    for r in results
                ]
        return answers


def _in_order(items: Sequence[Item], results: list[Result]) -> list[Result]:
    """`results`, with the items that had already failed put back in their places."""
    remaining = iter(results)
    return [item if isinstance(item, Result) else next(remaining) for item in items]


def _absolute(image: Frame | Source, folder: str) -> Frame | Source:
    if isinstance(image, Frame) or image.location.startswith("/"):
        return image
    return Source(image.kind, image.name, f"{folder}/{image.location}")


def without_full_size(image: Frame | Source) -> Frame | Source:
    """Except for --blur, a worker needs only the reduced copy."""
    if isinstance(image, Frame) and image._reduced is not None:
        return replace(image, _pixels=np.empty((0, 0, 3), np.uint8))
    return image


def _result(options: Options, image: Frame | Source, answer: _Answer) -> Result:
    if isinstance(answer, Result):
        answer.origin = image if isinstance(image, Source) else image._origin
        return answer
    detections, size = answer
    frame = image if isinstance(image, Frame) else unread_frame(image, size, options)
    return Result.of(frame, detections)
