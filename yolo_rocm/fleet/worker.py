"""The process of one GPU. Its arguments are its control socket and its lanes."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import NoReturn

from PIL import Image as Pillow

from yolo_rocm import progress
from yolo_rocm.errors import DeviceError, YoloRocmError, reason
from yolo_rocm.executor import Pool
from yolo_rocm.fleet.messages import (
    Alive,
    Files,
    Found,
    RemoteEngine,
    RemoteModel,
    Request,
    Settings,
)
from yolo_rocm.inputs.frames import Failure, Shot, jobs
from yolo_rocm.inputs.sources import Source
from yolo_rocm.models.load import Model, load
from yolo_rocm.pipeline import MAX_WAITING_BYTES
from yolo_rocm.predictor import RunOptions
from yolo_rocm.processes.channel import Channel
from yolo_rocm.processes.inside import Parent, report_through, until_the_parent_goes
from yolo_rocm.types import Detections, Image
from yolo_rocm.vision.tiles import enlarge

_HEARTBEAT_SECONDS = 0.5


class Worker:
    def __init__(self, model: Model) -> None:
        # These options suit any model. The real ones come with each request.
        self._pool = Pool(model, RunOptions(score_threshold=1))
        self._sessions = threading.Semaphore(model.engine.bulk_sessions)

    def answer(self, request: Request) -> list[Detections] | list[Found]:
        if not isinstance(request.images, Files):
            return self._detect(request.images, request)
        answers: list[Found] = []
        for items in _read(request.images, max(request.plan.size)):
            found = iter(self._detect([i.pixels for i in items if isinstance(i, Shot)], request))
            for item in items:
                if isinstance(item, Failure):
                    answers.append(item.error)
                else:
                    size = item.frame.height, item.frame.width
                    answers.append((enlarge(next(found), item.pixels.shape[:2], size), size))
        return answers

    def _detect(self, images: list[Image], request: Request) -> list[Detections]:
        if not images:
            return []
        with self._sessions:
            self._pool.options = request.options
            return self._pool.detect(request.plan, images, request.threshold)


def _read(files: Files, input_side: int) -> Iterator[list[Shot | Failure]]:
    """In one part, unless the images are huge."""
    sources = (Source("image", name, path) for name, path in files.names_and_paths)
    part: list[Shot | Failure] = []
    for job in jobs(sources, files.reading, input_side, cameras=[]):
        part.append(job())
        if sum(item.pixels.nbytes for item in part if isinstance(item, Shot)) > MAX_WAITING_BYTES:
            yield part
            part = []
    yield part


def _facts(model: Model) -> RemoteModel:
    own = model.engine
    engine = RemoteEngine(
        own.description, own.default_precision, own.cores, own.bulk_sessions, own.bulk_batch
    )
    return RemoteModel(
        model.files,
        engine,
        model.spec,
        model.labels,
        model.resizable,
        model.fixed_batch,
        model.digest,
    )


def _give_up(parent: Parent, error: Exception) -> NoReturn:
    surprise = DeviceError(f"Unexpected {type(error).__name__}: {reason(error)}.")
    parent.refuse(error if isinstance(error, YoloRocmError) else surprise)


def _serve_lane(parent: Parent, worker: Worker, lane: Channel) -> None:
    while True:
        request = lane.receive()
        try:
            answer = worker.answer(request)
        except Exception as error:  # A GPU cannot be trusted after one.
            _give_up(parent, error)
        lane.send(answer)


def _send_heartbeats(parent: Parent) -> None:
    while True:
        parent.tell(Alive())
        time.sleep(_HEARTBEAT_SECONDS)


def main(descriptors: list[int]) -> NoReturn:
    parent = Parent(descriptors)
    settings: Settings = parent.settings
    Pillow.MAX_IMAGE_PIXELS = settings.pillow_pixel_limit
    until_the_parent_goes(_send_heartbeats, parent)
    with progress.displayed_by(report_through(parent.tell)):
        try:
            os.chdir(settings.working_folder)
            model, _ = load(settings.model, settings.loading)
            worker = Worker(model)
            parent.tell(_facts(model))
        except Exception as error:
            _give_up(parent, error)
        for lane in parent.lanes:
            until_the_parent_goes(_serve_lane, parent, worker, lane)
        parent.wait_until_gone()


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])))
