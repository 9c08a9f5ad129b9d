"""Frigate's `zmq` detector protocol: its requests, tensors and replies. No sockets.

Frigate names its model in a handshake, by the last part of its `path`. If the handshake fails or
takes 30 s, it never asks again. An outage of 70 s can cause that: its watchdog notices after 10 to
20 s, and takes 30 s to replace the detector. So a handshake is answered even during a compile.

It sends no hash of a model that it uploads, so a changed file needs a new name or a restart. It
takes 20 rows, of class ids with no names. A group has its first class's id, and the vehicles' is
mapped to "car", which Frigate's features look for. Its HTTP detector reads "truck" as "car".
"""

import json
import logging
import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from yolo_rocm.errors import InputError, expected
from yolo_rocm.models.coco import are_coco_names
from yolo_rocm.serve.service import Answer, Service, Services
from yolo_rocm.serve.uploads import MAX_UPLOADS, Uploads
from yolo_rocm.settings.server import ServerSettings
from yolo_rocm.types import Array, Image, Result

log = logging.getLogger(__name__)

MAX_CLIENTS = 1024
"""Frigate reconnects as a new client after each timeout, so old ones are forgotten."""
_LONGEST_HEADER = 4096
_LONGEST_NAME = 255
_MOST_LABELS_LOGGED = 100

Frames = list[bytes]
Respond = Callable[[Frames], None]
"""Called once for each request, on any thread. No frames means no reply."""

_DTYPES = ("uint8", "float32")
_SIDES = range(8, 8193)
"""A side of 1 or 3 could be taken for the batch or the channels."""
_ROWS = 20
_LOG_PERIOD_SECONDS = 60
_LINES_PER_PERIOD = 10
_LONGEST_LINE = 600


class TensorReader:
    """One for each client, as it remembers the range of that client's floats."""

    def __init__(self, settings: ServerSettings) -> None:
        self._is_rgb = settings.zmq_channel_order == "rgb"
        self._is_range_fixed = settings.zmq_range != "auto"
        self._full_scale = int(settings.zmq_range) if self._is_range_fixed else 255

    def read(self, header: Mapping[str, Any], data: bytes | memoryview) -> Image:
        dtype = header.get("dtype")
        if dtype not in _DTYPES:
            raise InputError(
                "The tensor is neither uint8 nor float32.", "Check Frigate's input_dtype."
            )
        shape, is_planar = _layout(header.get("shape"))
        if len(data) != (size := math.prod(shape) * np.dtype(dtype).itemsize):
            raise InputError(f"The tensor has {len(data)} bytes but its header says {size}.")
        values = np.frombuffer(data, dtype).reshape(shape[0], -1)
        pixels = (values if dtype == "uint8" else self._to_bytes(values)).reshape(shape)
        if is_planar:
            image = cv2.merge(list(pixels[::-1] if self._is_rgb else pixels))
        else:
            image = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if self._is_rgb else pixels
        return np.asarray(image, np.uint8)

    def _to_bytes(self, values: Array) -> Array:
        darkest, brightest = values.min(), values.max()
        if not 0 <= darkest <= brightest <= 255:  # NaN fails this too.
            raise InputError("The tensor has values outside 0 to 255.", "Send plain pixels.")
        if self._is_range_fixed:
            if brightest > self._full_scale:
                raise InputError("The tensor has values above 1.", "Drop --zmq-range 1.")
        elif brightest > 1:
            self._full_scale = 255
        elif 0 < brightest < 1 or ((values > 0) & (values < 1)).any():
            # Frigate's floats come from bytes, so only those that it has divided have fractions.
            # A frame of only 0s and 1s fits both ranges, so it keeps the previous one.
            self._full_scale = 1
        return cv2.convertScaleAbs(values, alpha=255 / self._full_scale)


class RateLimitedLog:
    """Logs each text at most once a minute, up to ten texts, and counts the rest."""

    def __init__(self) -> None:
        self._logged: set[str] = set()
        self._unlogged = 0
        self._since = time.monotonic()
        self._lock = threading.Lock()

    def add(self, text: str, level: int = logging.ERROR) -> None:
        with self._lock:
            if time.monotonic() - self._since > _LOG_PERIOD_SECONDS:
                self._start_over()
            if text in self._logged or len(self._logged) >= _LINES_PER_PERIOD:
                self._unlogged += 1
                return
            self._logged.add(text)
        log.log(level, "zmq: %s", _escaped(text[:_LONGEST_LINE]))

    def close(self) -> None:
        with self._lock:
            self._start_over()

    def _start_over(self) -> None:
        if self._unlogged:
            log.warning("zmq: Failed requests that were not logged: %d.", self._unlogged)
        self._logged, self._unlogged, self._since = set(), 0, time.monotonic()


@dataclass
class _Client:
    tensors: TensorReader
    model_name: str | None = None


class Protocol:
    def __init__(self, services: Services, settings: ServerSettings) -> None:
        self._services, self._settings = services, settings
        self._configured = list(services)
        self._clients: OrderedDict[bytes, _Client] = OrderedDict()
        self._log = RateLimitedLog()
        self._stopping = threading.Event()
        self._uploads = Uploads(services, self._stopping)
        self._uploader = ThreadPoolExecutor(1, "upload")
        self._upload_slots = threading.Semaphore(MAX_UPLOADS)
        self._label_maps_logged: set[str] = set()

    def handle(self, sender: bytes, frames: Sequence[memoryview], respond: Respond) -> None:
        """Never blocks, and never raises."""
        try:
            header, client = _header(frames), self._client(sender)
            if header.get("model_request"):
                client.model_name = _model_name(header)
                respond(self._handshake(client.model_name))
            elif len(frames) != 2:
                raise InputError("A request must be a header and one frame of data.")
            elif header.get("model_data"):
                client.model_name = _model_name(header)
                self._upload(client.model_name, frames[1], respond)
            else:
                self._detect(client, header, frames[1], respond)
        except Exception as error:  # One request must not end the thread that serves them all.
            respond(_failure_reply(self._log_error(error)))

    def stop_waiting(self) -> None:
        """Stops waiting for uploads to load."""
        self._stopping.set()

    def close(self) -> None:
        self._uploader.shutdown()
        self._log.close()

    def _client(self, sender: bytes) -> _Client:
        client = self._clients.pop(sender, None) or _Client(TensorReader(self._settings))
        self._clients[sender] = client
        if len(self._clients) > MAX_CLIENTS:
            self._clients.popitem(last=False)
        return client

    def _find(self, name: str) -> Service | None:
        return _match_name(name, self._configured) or self._uploads.find(name)

    def _handshake(self, name: str) -> Frames:
        is_served = self._find(name) is not None
        if not is_served and self._settings.upload_bytes:
            self._log.add(
                f'Frigate asks for the model "{name}", which is not served. '
                "It will see nothing unless it has that file, and uploads it now.",
                logging.WARNING,
            )
        elif not is_served:
            self._log_error(self._unknown(name))
        return [json.dumps({"model_available": is_served, "model_loaded": is_served}).encode()]

    def _unknown(self, name: str) -> InputError:
        served = ", ".join(service.path.name for service in self._configured)
        return InputError(
            f'Frigate asks for the model "{name}", which is not served, so it will see nothing.',
            f"End its model path in one of these, and restart it: {served}.",
        )

    def _detect(
        self, client: _Client, header: dict[str, Any], data: memoryview, respond: Respond
    ) -> None:
        if len(data) > (limit := self._settings.body_bytes):
            raise InputError(f"The tensor is over {limit / 1e6:g} MB.", "Raise --max-body.")
        image = client.tensors.read(header, data)
        if client.model_name is None:
            service = self._configured[0] if len(self._configured) == 1 else None
        else:
            service = self._find(client.model_name)
        if service is None and client.model_name and not self._settings.upload_bytes:
            raise self._unknown(client.model_name)
        if service is None or (client.model_name is None and self._settings.upload_bytes):
            # After a server restart, Frigate repeats its handshake only once a request times out.
            self._log.add("A client's model is unknown. It gets no reply, so that it asks.")
            respond([])
        else:
            service.submit(image).add_done_callback(
                lambda done: respond(self._reply_for(service, done))
            )

    def _reply_for(self, service: Service, done: "Future[Answer]") -> Frames:
        try:
            result = done.result().result
            self._log_label_map(service, result.detections.names)
            return detections_reply(result)
        except Exception as error:
            return _failure_reply(self._log_error(error))

    def _log_label_map(self, service: Service, names: tuple[str, ...]) -> None:
        """Replies hold only class ids, so Frigate needs the matching label map."""
        if service.name in self._label_maps_logged or service not in self._configured:
            return
        self._label_maps_logged.add(service.name)
        if are_coco_names(names):
            setting = "labelmap_path: /labelmap/coco-80.txt"
        else:
            distinct = list(dict.fromkeys(names))[:_MOST_LABELS_LOGGED]
            pairs = (f"{names.index(name)}: {json.dumps(name)}" for name in distinct)
            setting = f"labelmap: {{{', '.join(pairs)}}}"
        log.info("%s: Frigate's model section needs %s", service.name, setting)

    def _upload(self, name: str, data: memoryview, respond: Respond) -> None:
        limit, arrived = self._settings.upload_bytes, time.monotonic()

        def refusal(error: Exception) -> Frames:
            return _upload_reply(self._log_error(error, f'The upload "{name}" was refused. '))

        def load() -> None:
            try:
                self._uploads.add(name, bytes(data), arrived)
                log.info('Serving the upload "%s".', _escaped(name))
                reply = _upload_reply()
            except Exception as error:
                reply = refusal(error)
            self._upload_slots.release()
            respond(reply)

        if not limit:
            error = InputError("Uploads are off.", "Serve it with --model, or add --zmq-uploads.")
        elif len(data) > limit:
            error = InputError(f"It is over {limit / 1e6:g} MB.", "Raise --zmq-uploads.")
        elif _match_name(name, self._configured):
            error = InputError("That name belongs to a --model.", "Rename the file.")
        elif not self._upload_slots.acquire(blocking=False):
            error = InputError("Too many others are waiting.", "Restart Frigate to try again.")
        else:
            self._uploader.submit(load)
            return
        respond(refusal(error))

    def _log_error(self, error: Exception, preface: str = "") -> str:
        text = f"{preface}{expected(error)}"
        self._log.add(text)
        return text


def detections_reply(result: Result) -> Frames:
    best = result.detections[:_ROWS]
    height, width = result.frame.height, result.frame.width
    corners = best.boxes[:, [1, 0, 3, 2]] / [height, width, height, width]
    rows = np.zeros((_ROWS, 6), np.float32)
    rows[: len(best)] = np.column_stack([best.class_ids, best.scores, corners.clip(0, 1)])
    return [rows.tobytes()]


def _failure_reply(cause: str) -> Frames:
    """The protocol has no error reply, but Frigate logs an invalid dtype and carries on.

    Silence would be logged only at debug level, and a wrong shape would crash its detector.
    """
    dtype = f"yolo-rocm: {cause}".replace(",", ";")  # NumPy reads commas as a list of fields.
    return [json.dumps({"error": cause, "dtype": dtype}).encode(), b""]


def _upload_reply(error: str | None = None) -> Frames:
    fields = {"model_saved": error is None, "model_loaded": error is None, "error": error}
    return [json.dumps(fields).encode()]


def _match_name(name: str, configured: list[Service]) -> Service | None:
    """For "yolo.onnx": the file of that name, else the model called yolo, else yolo.mxr."""
    stem = name.rpartition(".")[0] or name
    matches = (
        *(service for service in configured if service.path.name == name),
        *(service for service in configured if service.name == name),
        *(service for service in configured if service.name == stem),
        *(service for service in configured if service.path.stem == stem),
    )
    return matches[0] if matches else None


def _header(frames: Sequence[memoryview]) -> dict[str, Any]:
    try:
        is_short = frames and len(frames[0]) <= _LONGEST_HEADER
        header = json.loads(bytes(frames[0])) if is_short else None
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict):
        raise InputError("A request must start with a short JSON object.")
    return header


def _model_name(header: dict[str, Any]) -> str:
    name = header.get("model_name")
    if not isinstance(name, str) or not 0 < len(name) <= _LONGEST_NAME:
        raise InputError("model_name must be a file's name.", "Set Frigate's model path.")
    return name


def _layout(shape: object) -> tuple[tuple[int, int, int], bool]:
    """The shape without its batch, and whether the channels come first."""
    if isinstance(shape, list) and all(type(length) is int for length in shape):
        match shape:
            case [1, 3, height, width] if height in _SIDES and width in _SIDES:
                return (3, height, width), True
            # With a batch of one, nhwc, hwnc and hwcn have the same bytes.
            case [1, height, width, 3] | [height, width, 1, 3] | [height, width, 3, 1] if (
                height in _SIDES and width in _SIDES
            ):
                return (height, width, 3), False
    raise InputError(
        f"The tensor is not one colour image of {_SIDES[0]} to {_SIDES[-1]} pixels a side.",
        "Check Frigate's width and height.",
    )


def _escaped(text: str) -> str:
    """Stricter than `printable`: a client's text also loses its bidirectional controls."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
