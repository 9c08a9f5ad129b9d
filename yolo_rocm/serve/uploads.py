"""The few models that Frigate has uploaded."""

import hashlib
import threading
import time
from contextlib import suppress
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, Message  # type: ignore[import-untyped]

from yolo_rocm.errors import ModelError
from yolo_rocm.serve.service import Service, Services
from yolo_rocm.system.cache import discard, hold, state_folder, trim
from yolo_rocm.system.files import write_file

MAX_UPLOADS = 4
_MAX_FILES = 2 * MAX_UPLOADS
"""Leaves room for the files of another server that shares the cache."""
_LOAD_SECONDS = 20
"""Frigate waits 30 s for the reply."""
_POLL_SECONDS = 0.05


class Uploads:
    """Any thread may call `find`, but only one at a time may call `add`."""

    def __init__(self, services: Services, stopping: threading.Event) -> None:
        self._services, self._stopping = services, stopping
        self._by_name: dict[str, Service] = {}

    def find(self, name: str) -> Service | None:
        service = self._by_name.get(name)
        return service if service and service.refusal is None else None

    def add(self, name: str, data: bytes, arrived: float) -> None:
        """Waits for the model to load, but not to compile. The oldest upload may be dropped."""
        check_self_contained(data)
        digest = hashlib.sha256(data).hexdigest()
        path = state_folder() / "uploads" / f"{digest}.onnx"
        before = set(self._by_name.values())
        service = next((known for known in before if known.path == path), None)
        if service is None:
            hold(path)
            write_file(path, data)
            trim()
            service = self._services.add(f"upload-{digest[:12]}", path)
        try:
            self._wait_for(service, arrived + _LOAD_SECONDS)
            others = [item for item in self._by_name.items() if item[0] != name]
            self._by_name = dict([*others, (name, service)][-MAX_UPLOADS:])
        finally:
            for unused in (before | {service}) - set(self._by_name.values()):
                self._services.remove(unused)
                discard(unused.path)
            self._remove_leftovers(path.parent)

    def _wait_for(self, service: Service, deadline: float) -> None:
        worker = service.worker
        while not service.answering():
            if service.refusal or (worker.restarts and worker.status is None):
                raise ModelError(f"It cannot be loaded. {worker.error}")
            if time.monotonic() > deadline or self._stopping.wait(_POLL_SECONDS):
                return

    def _remove_leftovers(self, folder: Path) -> None:
        with suppress(OSError):
            in_use = {service.path for service in self._services}
            ours = folder.glob("[0-9a-f]" * 64 + ".onnx")
            by_age = sorted(ours, key=lambda path: path.stat().st_mtime)
            for path in set(by_age[:-_MAX_FILES]) - in_use:
                discard(path)


def check_self_contained(data: bytes) -> None:
    """Refuses a model that would make the server read other files."""
    model = onnx.ModelProto()
    try:
        model.ParseFromString(data)
    except DecodeError:
        model.Clear()
    if not model.graph.node:
        raise ModelError("It is not an ONNX model.", "Serve other formats with --model.")
    # Every message is visited, so that no place for a tensor is missed, now or in a later ONNX.
    parts: list[Message] = [model]
    while parts:
        part = parts.pop()
        if _names_a_file(part):
            raise ModelError(
                "It refers to external data.", "Export it as one file, or serve it with --model."
            )
        if not isinstance(part, onnx.TensorProto):
            for field, value in part.ListFields():
                if field.message_type is not None:
                    parts.extend([value] if isinstance(value, Message) else value)


def _names_a_file(part: Message) -> bool:
    if isinstance(part, onnx.TensorProto):
        return part.data_location == onnx.TensorProto.EXTERNAL or len(part.external_data) > 0
    # ONNX Runtime loads a compiled program from the path in such a node.
    return isinstance(part, onnx.NodeProto) and part.op_type == "EPContext"
