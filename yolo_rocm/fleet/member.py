"""The process of one GPU, as the parent sees it."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from yolo_rocm.engines.watchdog import OPENING_PATIENCE
from yolo_rocm.errors import DeviceError, YoloRocmError
from yolo_rocm.fleet.messages import RemoteModel, Request, Settings
from yolo_rocm.processes.channel import Channel, Notice, Refusal
from yolo_rocm.processes.outside import WorkerProcess


class LostError(Exception):
    """The process has ended, and `on_end` has been told why."""


class Member:
    def __init__(
        self,
        settings: Settings,
        lanes: int,
        on_notice: Callable[[Notice], None],
        on_end: Callable[[YoloRocmError], None],
    ) -> None:
        self._process = WorkerProcess(f"{__package__}.worker", lanes, settings)
        self.free_lanes = list(self._process.lanes)
        self._model: RemoteModel | None = None
        self._loaded_or_ended = threading.Event()
        # Its own watchdog catches a hung GPU. This is for a process that has frozen whole.
        silence_seconds = OPENING_PATIENCE * settings.hang_seconds

        def listen() -> None:
            try:
                error = self._listen(on_notice, silence_seconds)
                self._process.stop(error.message)
                on_end(error)
            finally:
                self._loaded_or_ended.set()

        self._listener = threading.Thread(target=listen, name="yolo-rocm-gpu", daemon=True)
        self._listener.start()

    def model(self) -> RemoteModel:
        self._loaded_or_ended.wait()
        if self._model is None:
            raise LostError
        return self._model

    def ask(self, lane: Channel, request: Request) -> Any:
        """Has no deadline, as storage and compiles may be slow. A hang ends the process."""
        with suppress(OSError):
            lane.send(request)
            return lane.receive()
        self._listener.join()
        raise LostError

    def stop(self) -> None:
        self._process.stop("It was closed.")

    def _listen(self, on_notice: Callable[[Notice], None], seconds: float) -> YoloRocmError:
        limit = None  # Python itself may be starting from slow storage.
        while True:
            try:
                message = self._process.control.receive(limit)
            except TimeoutError:
                return DeviceError(f"Its process was silent for {seconds:g} s.", "Check `dmesg`.")
            except OSError:
                return DeviceError(self._process.stop(), "Check `dmesg` and the free memory.")
            limit = seconds
            if isinstance(message, Refusal):
                return message.error
            if isinstance(message, Notice):
                on_notice(message)
            elif isinstance(message, RemoteModel):
                self._model = message
                self._loaded_or_ended.set()
