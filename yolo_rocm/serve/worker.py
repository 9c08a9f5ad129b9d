"""The child process that holds a model. Its arguments are its control socket and its lanes."""

import logging
import sys
import threading
import time
from dataclasses import replace
from typing import Any, NoReturn

from PIL import Image as Pillow

from yolo_rocm import progress
from yolo_rocm.detector import Detector, pool_of
from yolo_rocm.errors import DeviceError, InputError, ModelError, YoloRocmError, reason
from yolo_rocm.executor import Pool
from yolo_rocm.inputs.images import DEFAULT_MAX_PIXELS, read_image
from yolo_rocm.processes.channel import Channel
from yolo_rocm.processes.inside import Parent, report_through, until_the_parent_goes
from yolo_rocm.serve.messages import Answer, Ready, Request
from yolo_rocm.types import Image, Plan
from yolo_rocm.vision.sample_image import sample_image

log = logging.getLogger("yolo_rocm.serve.worker")

_GPU_BATCH = 4


class Worker:
    def __init__(self, settings: dict[str, Any]) -> None:
        # A program's batch is fixed, so one request alone gets a program of its own.
        wanted_batch = settings.pop("batch", None)
        self._max_pixels = settings.get("max_pixels", DEFAULT_MAX_PIXELS)
        self._pool: Pool = pool_of(Detector(**settings))
        self._device = threading.Lock()
        if (fixed := self._pool.model.fixed_batch) and wanted_batch not in (None, fixed):
            raise ModelError(f"This model runs only at batch {fixed}.", "Drop --batch.")
        first_choice = self._pool.model.engine
        self._pool.settle(self._pool.plan())
        self._single = self._batched = self._warmed_up(self._pool.plan())
        engine = self._pool.model.engine
        name = engine.description.partition(" ")[0]
        self._gpu = name if name.startswith(("rocm", "torch:", "vulkan")) else None
        self._note = None
        if engine is not first_choice:
            self._note = f"On the CPU, because {first_choice.description} failed. See the log."
        self._wanted_batch = fixed or wanted_batch or min(engine.bulk_batch, _GPU_BATCH)

    def ready(self) -> Ready:
        model = self._pool.model
        spec, device = model.spec, model.engine.description
        return Ready(device, spec.precision, spec.size, self._batched.batch, self._gpu, self._note)

    def prepare_batches(self) -> None:
        if self._wanted_batch == self._single.batch:
            return
        try:
            self._batched = self._warmed_up(replace(self._single, batch=self._wanted_batch))
        except YoloRocmError as error:
            log.error("Requests will not be batched. %s", error)

    def answer(self, requests: list[Request]) -> list[Answer | InputError]:
        decoded = [self._decode(request) for request in requests]
        images = [item for item in decoded if not isinstance(item, InputError)]
        default = self._pool.options.score_threshold
        thresholds = [default if r.threshold is None else r.threshold for r in requests]
        # Spare slots cost as much as full ones.
        plan = self._batched if 2 * len(images) > self._batched.batch else self._single
        with self._device, self._pool.borrow(plan) as runner:
            start = time.perf_counter()
            # Weaker boxes never suppress stronger ones, so each request can be filtered later.
            found = iter(runner.detect(images, min(thresholds)))
            milliseconds = 1000 * (time.perf_counter() - start)

        def answer_for(image: Image, threshold: float) -> Answer:
            detections, device = next(found), self._pool.model.engine.description
            kept = detections[detections.scores > threshold]
            return Answer(kept, image.shape[:2], milliseconds, device)

        pairs = zip(decoded, thresholds, strict=True)
        return [item if isinstance(item, InputError) else answer_for(item, t) for item, t in pairs]

    def _decode(self, request: Request) -> Image | InputError:
        try:
            return read_image(request.image, self._max_pixels)
        except InputError as error:
            return error

    def _warmed_up(self, plan: Plan) -> Plan:
        with self._pool.borrow(plan) as runner:
            runner.detect([sample_image(plan.size)])
        return plan


def _serve_lane(worker: Worker, lane: Channel) -> None:
    while True:
        requests = lane.receive()
        try:
            lane.send(worker.answer(requests))
        except YoloRocmError as error:
            lane.send(error)
        except Exception as error:  # The server restarts us, and the client hears why.
            lane.send(DeviceError(f"Unexpected {type(error).__name__}: {reason(error)}."))


def main(descriptors: list[int]) -> NoReturn:
    Pillow.MAX_IMAGE_PIXELS = None  # max_pixels is the limit.
    parent = Parent(descriptors)
    with progress.displayed_by(report_through(parent.tell)):
        try:
            worker = Worker(parent.settings)
        except YoloRocmError as error:
            parent.refuse(error)
        for lane in parent.lanes:
            until_the_parent_goes(_serve_lane, worker, lane)
        parent.tell(worker.ready())
        worker.prepare_batches()
        parent.tell(worker.ready())
    parent.wait_until_gone()


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])))
