"""The HTTP routes: our own, those of CodeProject.AI and DeepStack, and the page."""

import asyncio
import json
import math
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from http import HTTPStatus
from importlib.resources import files
from typing import Protocol

import numpy as np
from aiohttp import web
from prometheus_client import generate_latest

from yolo_rocm import __version__
from yolo_rocm.errors import InputError, YoloRocmError
from yolo_rocm.outputs.records import json_record
from yolo_rocm.serve.service import Service, Services, UnavailableError
from yolo_rocm.serve.worker import Answer
from yolo_rocm.types import Frame, Result

TEXT_BYTES = 4096
"""How much of a text field is read."""
_CUSTOM = "/v1/vision/custom/"
_VISION_THRESHOLD = 0.4
_FRIGATE_ROWS = 20
_CORNERS = ("x_min", "y_min", "x_max", "y_max")
_SUCCESS = {"success": True, "moduleId": "yolo-rocm"}
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", "Server": "yolo-rocm"}
_SCRIPTS = ("page.js", "elements.js", "status.js", "picture.js")
_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
_CAUSES = {
    HTTPStatus.UNAUTHORIZED: "bad_key",
    HTTPStatus.FORBIDDEN: "other_site",
    HTTPStatus.NOT_FOUND: "not_found",
    HTTPStatus.REQUEST_TIMEOUT: "too_slow",
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: "too_large",
    HTTPStatus.INTERNAL_SERVER_ERROR: "server_error",
    HTTPStatus.SERVICE_UNAVAILABLE: "server_full",
}


class RefusedError(YoloRocmError):
    """A request that is answered with an error status."""

    def __init__(self, status: HTTPStatus, message: str, hint: str = "", **headers: str) -> None:
        super().__init__(message, hint)
        self.status, self.headers = status, headers
        self.cause = _CAUSES.get(status, "bad_request")
        """Its name in the metrics."""

    def response(self) -> web.Response:
        return _json({"success": False, "error": str(self)}, self.status, **self.headers)


class ModelRefusedError(RefusedError):
    """The request reached a model, which has counted it."""


@dataclass
class Form:
    """Field names are in lower case, and the first field of each name counts."""

    fields: dict[str, bytes] = field(default_factory=dict)
    file_names: dict[str, str] = field(default_factory=dict)

    def text(self, name: str) -> str:
        return self.fields.get(name, b"")[:TEXT_BYTES].decode(errors="replace").strip()


class Request(Protocol):
    """What a route needs from the server. A wrong API key always raises RefusedError."""

    def check_key(self, *, required: bool = True) -> bool:
        """Returns whether the headers have the API key, or none is set."""

    async def form(self) -> Form:
        """Reads the body, and requires the API key in it or in the headers."""


_Handler = Callable[[Request], Awaitable[web.Response]]


class Routes:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._required = list(services)  # A model that Frigate uploads later does not count.
        self._table: dict[str, dict[str, _Handler]] = {
            "/": {"GET": _page_file("index.html", "text/html")},
            "/static/page.css": {"GET": _page_file("page.css", "text/css")},
            **{
                f"/static/{name}": {"GET": _page_file(name, "text/javascript")} for name in _SCRIPTS
            },
            "/healthz": {"GET": self._health},
            "/metrics": {"GET": self._metrics},
            "/v1/detect": {"POST": self._detect},
            "/v1/vision/detection": {"POST": self._vision},
            f"{_CUSTOM}list": {"POST": self._list, "GET": self._list},
            "/v1/status/updateavailable": {"GET": _no_update},
        }

    def handler(self, method: str, path: str) -> _Handler:
        path = "/" + path.strip("/")
        handlers = self._table.get(path)
        if handlers is None and path.startswith(_CUSTOM):
            handlers = {"POST": partial(self._vision, model=path.removeprefix(_CUSTOM))}
        if handlers is None:
            hint = "Post images to /v1/detect or /v1/vision/detection."
            raise RefusedError(HTTPStatus.NOT_FOUND, "There is no such route.", hint)
        if handler := handlers.get("GET" if method == "HEAD" else method):
            return handler
        allowed = ", ".join(handlers)
        raise RefusedError(
            HTTPStatus.METHOD_NOT_ALLOWED, "The method is wrong.", f"Use {allowed}.", Allow=allowed
        )

    async def _health(self, request: Request) -> web.Response:
        statuses = {service: service.status() for service in self._services}
        is_ready = all(statuses[service].answering for service in self._required)
        content: dict[str, object] = {"ready": is_ready}
        if request.check_key(required=False):
            content["models"] = [asdict(status) for status in statuses.values()]
            content["refused"] = self._services.metrics.refusals()
        return _json(content, HTTPStatus.OK if is_ready else HTTPStatus.SERVICE_UNAVAILABLE)

    async def _metrics(self, request: Request) -> web.Response:
        request.check_key()
        text = generate_latest(self._services.metrics.registry)
        return _response(text, "text/plain; version=0.0.4; charset=utf-8")

    async def _detect(self, request: Request) -> web.Response:
        form = await request.form()
        service = self._service(form.text("model"))
        answer = await _submit(service, form, wants_preview=form.text("preview") == "true")
        source = form.file_names.get("image") or "upload"
        height, width = answer.image_size
        # The pixels stay in the worker, and a record needs only their size.
        frame = Frame(source, 0, None, width, height, 0, np.empty((0, 0, 3), np.uint8))
        record = json_record(Result(source, (frame, answer.detections)))
        if answer.preview:
            record["preview"] = answer.preview
        served_by = {"model": service.name, "device": answer.device}
        return _json(record | served_by | {"inference_ms": round(answer.inference_ms, 2)})

    async def _vision(self, request: Request, model: str = "") -> web.Response:
        form = await request.form()
        start = time.perf_counter()
        answer = await _submit(self._service(model), form, _VISION_THRESHOLD)
        process_ms = round(1000 * (time.perf_counter() - start))
        found = answer.detections
        corners = found.boxes.round().astype(int).tolist()
        predictions = [
            {"label": label, "confidence": round(score, 5), **dict(zip(_CORNERS, box, strict=True))}
            for label, score, box in zip(found.labels, found.scores.tolist(), corners, strict=True)
        ]
        # One more would crash Frigate's detector, which is the client that sends no threshold.
        if not form.text("min_confidence"):
            del predictions[_FRIGATE_ROWS:]
        labels = dict.fromkeys(prediction["label"] for prediction in predictions)
        content = {
            "message": f"Found {', '.join(labels) or 'nothing'}",
            "count": len(predictions),
            "predictions": predictions,
            "command": "custom" if model else "detect",
            "executionProvider": answer.device,
            "canUseGPU": answer.is_gpu,
            "inferenceMs": round(answer.inference_ms),
            "processMs": process_ms,
            "analysisRoundTripMs": process_ms,
        }
        return _json(_SUCCESS | content)

    async def _list(self, request: Request) -> web.Response:
        await request.form()
        names = [service.name for service in self._services]
        return _json({**_SUCCESS, "command": "list-custom", "models": names})

    def _service(self, name: str) -> Service:
        """No name means the default model."""
        service = self._services.get(name) if name else self._services.default
        if service is None:
            hint = f"Use one of: {', '.join(one.name for one in self._services)}."
            raise RefusedError(HTTPStatus.NOT_FOUND, f'No model is called "{name[:100]}".', hint)
        return service


async def _submit(
    service: Service, form: Form, threshold: float | None = None, wants_preview: bool = False
) -> Answer:
    """The form's min_confidence overrides `threshold`."""
    if text := form.text("min_confidence"):
        try:
            threshold = float(text.replace(",", "."))  # A Windows client may use its locale.
        except ValueError:
            threshold = math.nan
        if not 0 <= threshold <= 1:
            cause = "min_confidence is not a number from 0 to 1."
            raise RefusedError(HTTPStatus.BAD_REQUEST, cause, "For 40%, send 0.4.")
    if not (image := form.fields.get("image")):
        hint = 'Send the file itself as the multipart field "image".'
        raise RefusedError(HTTPStatus.BAD_REQUEST, "The request has no image.", hint)
    try:
        return await asyncio.wrap_future(service.submit(image, threshold, wants_preview))
    except (InputError, UnavailableError) as error:
        is_input = isinstance(error, InputError)
        status = HTTPStatus.BAD_REQUEST if is_input else HTTPStatus.SERVICE_UNAVAILABLE
        # The traceback and the future form a reference cycle that would keep the image in memory.
        error.with_traceback(None)
        raise ModelRefusedError(status, error.message, error.hint) from None


async def _no_update(_: Request) -> web.Response:
    numbers = map(int, re.findall(r"\d+", __version__))
    version = dict(zip(("major", "minor", "patch"), numbers, strict=False))
    versions = {"version": version, "current": version, "latest": version}
    return _json({"success": True, "message": "", "updateAvailable": False, **versions})


def _page_file(name: str, content_type: str) -> _Handler:
    """The file is read once, at start. It holds no data, so it needs no API key."""
    body = (files(__package__) / "static" / name).read_bytes()
    policy = {"Content-Security-Policy": _PAGE_POLICY}

    async def handler(_: Request) -> web.Response:
        return _response(body, f"{content_type}; charset=utf-8", HTTPStatus.OK, **policy)

    return handler


def _json(content: object, status: int = HTTPStatus.OK, /, **headers: str) -> web.Response:
    body = json.dumps(content, separators=(",", ":")).encode()
    return _response(body, "application/json", status, **headers)


def _response(body: bytes, kind: str, status: int = HTTPStatus.OK, **headers: str) -> web.Response:
    return web.Response(
        body=body, status=status, headers={"Content-Type": kind, **_HEADERS, **headers}
    )
