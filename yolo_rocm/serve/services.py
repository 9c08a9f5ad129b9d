"""Every served model, by name."""

import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from yolo_rocm.errors import SettingError
from yolo_rocm.options import Options
from yolo_rocm.serve.metrics import Metrics
from yolo_rocm.serve.options import ServerOptions
from yolo_rocm.serve.service import Service


class Services:
    def __init__(self, options: Options, server: ServerOptions) -> None:
        self.metrics = Metrics()
        self._options, self.limits = options, server
        self._by_name: dict[str, Service] = {}
        self._lock, self._changed = threading.Lock(), threading.Event()

    def add(self, name: str, path: Path) -> Service:
        with self._lock:
            if name == "list":  # /v1/vision/custom/list is taken.
                raise SettingError('No model can be called "list".', "Use --model NAME=FILE.")
            if name in self._by_name:
                raise SettingError(
                    f'Two models are called "{name}".', "Name them: --model NAME=FILE."
                )
            options = replace(self._options, conserve_cpu=True)
            service = Service(name, path, options, self.limits, self.metrics, self._changed.set)
            self._by_name = {**self._by_name, name: service}  # Readers take no lock.
        return service

    def remove(self, service: Service) -> None:
        with self._lock:
            self._by_name = {k: v for k, v in self._by_name.items() if v is not service}
        service.close()
        self.metrics.forget(service.name)

    def __iter__(self) -> Iterator[Service]:
        return iter(self._by_name.values())

    @property
    def default(self) -> Service:
        """The first that was added."""
        return next(iter(self))

    def get(self, name: str) -> Service | None:
        return self._by_name.get(name)

    def wait_for_refusal(self, among: list[Service]) -> None:
        """Blocks for as long as all is well, and raises if one of them cannot start."""
        while self._changed.wait():
            self._changed.clear()
            for service in among:
                if service.refusal is not None:
                    raise service.refusal

    def close(self) -> None:
        try:
            for service in self:
                service.close()
        finally:  # Another Ctrl-C cuts the draining short.
            for service in self:
                service.abandon()
