"""Gives each request to the least busy GPU, and to another if that one fails."""

import functools
import logging
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from yolo_rocm.errors import DeviceError, ModelError, YoloRocmError
from yolo_rocm.fleet.member import LostError, Member
from yolo_rocm.fleet.messages import RemoteModel, Request, Settings
from yolo_rocm.models.load import is_mxr
from yolo_rocm.processes.channel import Channel, Notice

log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Gpu:
    device: str
    member: Member | None = None


class Dispatcher:
    """A GPU's process starts when there is first work for it."""

    def __init__(self, devices: Sequence[str], settings: Settings, lanes_each: int) -> None:
        self._working = [_Gpu(device) for device in devices]
        self._settings = settings
        self._lanes_each = lanes_each
        self._changed = threading.Condition()
        self._ending: YoloRocmError | None = None
        self._is_loaded = False
        self._warnings: set[str] = set()

    def load(self) -> RemoteModel:
        """Loads the model on the first GPU that can, and pins its precision for the others."""
        while True:
            with self._changed:
                self._check_running()
                member = self._member(self._working[0])
            with suppress(LostError):
                model = member.model()
                break
        self._is_loaded = True
        if not is_mxr(self._settings.model):
            loading = replace(self._settings.loading, precision=model.spec.precision)
            self._settings = replace(self._settings, loading=loading)
        return model

    def ask(self, request: Request) -> Any:
        while True:
            member, lane = self._take_lane()
            with suppress(LostError):
                answer = member.ask(lane, request)
                with self._changed:
                    member.free_lanes.append(lane)
                    self._changed.notify()
                return answer

    def close(self) -> None:
        with self._changed:
            self._ending = YoloRocmError("This Detector is closed.", "Make a new one.")
            self._changed.notify_all()
            members = [gpu.member for gpu in self._working if gpu.member]
        for member in members:
            member.stop()

    def _take_lane(self) -> tuple[Member, Channel]:
        with self._changed:
            self._changed.wait_for(lambda: self._ending or any(map(self._free, self._working)))
            self._check_running()
            member = self._member(max(self._working, key=self._free))
            return member, member.free_lanes.pop()

    def _free(self, gpu: _Gpu) -> int:
        return len(gpu.member.free_lanes) if gpu.member else self._lanes_each

    def _member(self, gpu: _Gpu) -> Member:
        if gpu.member is None:
            loading = replace(self._settings.loading, device=gpu.device)
            gpu.member = Member(
                replace(self._settings, loading=loading),
                self._lanes_each,
                functools.partial(self._pass_on, gpu.device),
                functools.partial(self._drop, gpu),
            )
        return gpu.member

    def _check_running(self) -> None:
        if self._ending:
            raise type(self._ending)(self._ending.message, self._ending.hint)

    def _pass_on(self, device: str, notice: Notice) -> None:
        if notice.level >= logging.WARNING:  # Every process says the same about the model.
            if notice.text in self._warnings:
                return
            self._warnings.add(notice.text)
        log.log(notice.level, "%s: %s", device, notice.text)

    def _drop(self, gpu: _Gpu, error: YoloRocmError) -> None:
        # A .mxr that was compiled for one gfx target is a ModelError on the others.
        may_not_suit = isinstance(error, ModelError) and is_mxr(self._settings.model)
        with self._changed:
            self._working.remove(gpu)
            self._changed.notify_all()
            if self._ending:
                return
            if not (self._is_loaded or may_not_suit or isinstance(error, DeviceError)):
                self._ending = error  # No other GPU would do better.
            elif self._working:
                others = ", ".join(other.device for other in self._working)
                log.error("Dropping %s, whose work moves to %s. %s", gpu.device, others, error)
            else:
                message = f"Every GPU has failed. The last was {gpu.device}: {error.message}"
                self._ending = DeviceError(message, error.hint)
