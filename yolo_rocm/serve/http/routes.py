"""Which request gets which reply."""

import logging
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from http import HTTPStatus

import numpy as np
from prometheus_client import generate_latest

from yolo_rocm.outputs.records import json_record, printable
from yolo_rocm.serve.http import deepstack
from yolo_rocm.serve.http.access import Access, key_in_headers
from yolo_rocm.serve.http.detection import detect, service_named
from yolo_rocm.serve.http.exchange import HttpRequest, RefusedError, Reply, json_reply
from yolo_rocm.serve.http.forms import Form, read_form
from yolo_rocm.serve.http.page import page_replies
from yolo_rocm.serve.http.refusal_log import RefusalLog
from yolo_rocm.serve.services import Services
from yolo_rocm.types import Frame, Result

log = logging.getLogger(__name__)

_Handler = Callable[[HttpRequest], Reply]
_CUSTOM = "/v1/vision/custom/"
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_NO_PIXELS = np.empty((0, 0, 3), np.uint8)
"""They stay in the worker, and a record needs only their size."""


class Routes:
    def __init__(self, services: Services, access: Access) -> None:
        self._services, self._access = services, access
        self._required = list(services)  # One that Frigate uploads later does not decide health.
        self._refusals = RefusalLog()
        self._table: dict[str, dict[str, _Handler]] = {
            **{path: {"GET": _always(reply)} for path, reply in page_replies().items()},
            "/healthz": {"GET": self._health},
            "/metrics": {"GET": self._metrics},
            "/v1/detect": {"POST": self._detect},
            "/v1/vision/detection": {"POST": self._vision},
            f"{_CUSTOM}list": {"POST": self._list, "GET": self._list},
            "/v1/status/updateavailable": {"GET": _always(json_reply(deepstack.no_update()))},
        }

    def answer(self, request: HttpRequest) -> Reply:
        """Raises RefusedError, or OSError if the client has gone."""
        try:
            self._access.check_site(request)
            return self._handler(request)(request)
        except RefusedError as error:
            if request.method == "POST":
                self._refusals.add(error)
            raise
        except OSError:
            raise
        except Exception as error:  # Its text may quote the request, and so the key.
            cause = f"Unexpected {type(error).__name__} in the server."
            log.error("%s: %s", printable(request.path[:100]), cause)
            log.debug("It came from here:", exc_info=True)
            hint = "Please report it, with the output of --debug."
            raise RefusedError(HTTPStatus.INTERNAL_SERVER_ERROR, cause, hint) from None

    def _handler(self, request: HttpRequest) -> _Handler:
        path = "/" + request.path.strip("/")
        handlers = self._table.get(path)
        if handlers is None and path.startswith(_CUSTOM):
            handlers = {"POST": partial(self._vision, model=path.removeprefix(_CUSTOM))}
        if handlers is None:
            raise RefusedError(
                HTTPStatus.NOT_FOUND,
                "There is no such route.",
                "Post images to /v1/detect or /v1/vision/detection.",
            )
        if handler := handlers.get("GET" if request.method == "HEAD" else request.method):
            return handler
        allowed = ", ".join(handlers)
        raise RefusedError(
            HTTPStatus.METHOD_NOT_ALLOWED, "The method is wrong.", f"Use {allowed}.", Allow=allowed
        )

    def _form(self, request: HttpRequest) -> Form:
        """The request's form, if it has the key."""
        if (key := key_in_headers(request)) is not None:
            self._access.check_key(key)
        form = read_form(request)
        if key is None:
            self._access.check_key(form.fields.get("api_key"))
        return form

    def _health(self, request: HttpRequest) -> Reply:
        """A probe with no key learns only whether all is well."""
        statuses = {service: service.status() for service in self._services}
        is_ready = all(statuses[service].answering for service in self._required)
        content: dict[str, object] = {"ready": is_ready}
        if (key := key_in_headers(request)) is not None or self._access.allows(None):
            self._access.check_key(key)
            content["models"] = [asdict(status) for status in statuses.values()]
        return json_reply(content, HTTPStatus.OK if is_ready else HTTPStatus.SERVICE_UNAVAILABLE)

    def _metrics(self, request: HttpRequest) -> Reply:
        self._access.check_key(key_in_headers(request))
        return Reply(HTTPStatus.OK, generate_latest(self._services.metrics.registry), _METRICS_TYPE)

    def _detect(self, request: HttpRequest) -> Reply:
        form = self._form(request)
        service = service_named(self._services, form.text("model"))
        answer = detect(service, form)
        source = form.file_names.get("image") or "upload"
        height, width = answer.image_size
        frame = Frame(source, 0, None, width, height, 0, _NO_PIXELS)
        record = json_record(Result(source, (frame, answer.detections)))
        served_by = {"model": service.name, "device": answer.device}
        return json_reply(record | served_by | {"inference_ms": round(answer.inference_ms, 2)})

    def _vision(self, request: HttpRequest, model: str = "") -> Reply:
        form = self._form(request)
        service = service_named(self._services, model)
        return json_reply(deepstack.detection(service, form, "custom" if model else "detect"))

    def _list(self, request: HttpRequest) -> Reply:
        self._form(request)
        return json_reply(deepstack.model_list(self._services))


def _always(reply: Reply) -> _Handler:
    return lambda _: reply
