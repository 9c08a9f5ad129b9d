"""The HTTP routes: our own, those of CodeProject.AI and DeepStack, and the page."""

import asyncio
import math
import re
import time
from functools import partial
from http import HTTPStatus

from aiohttp import web

from yolo_rocm import __version__
from yolo_rocm.errors import InputError
from yolo_rocm.outputs.records import json_record
from yolo_rocm.serve.preview import PREVIEW
from yolo_rocm.serve.service import Answer, Service, Services, UnavailableError
from yolo_rocm.types import json_rows
from yolo_rocm.web.replies import RefusedError, json_response
from yolo_rocm.web.request import Form, Request
from yolo_rocm.web.routing import Methods, RouteTable, Table, metrics_handler, page_routes

_CUSTOM = "/v1/vision/custom/"
_VISION_THRESHOLD = 0.4
_FRIGATE_ROWS = 20
_CORNERS = ("x_min", "y_min", "x_max", "y_max")
_SUCCESS = {"success": True, "moduleId": "yolo-rocm"}


class ModelRefusedError(RefusedError):
    """The request reached a model, which has counted it."""


class Routes(RouteTable):
    def __init__(self, services: Services) -> None:
        self._services = services
        self._required = list(services)  # A model that Frigate uploads later does not count.
        table: Table = {
            **page_routes("yolo-rocm", __package__),
            "/healthz": {"GET": self._health},
            "/metrics": {"GET": metrics_handler(services.metrics.registry)},
            "/v1/detect": {"POST": self._detect},
            "/v1/vision/detection": {"POST": self._vision},
            f"{_CUSTOM}list": {"POST": self._list, "GET": self._list},
            "/v1/status/updateavailable": {"GET": _no_update},
        }
        super().__init__(table, "Post images to /v1/detect or /v1/vision/detection.")

    def methods(self, path: str) -> Methods | None:
        found = super().methods(path)
        if found is None and path.startswith(_CUSTOM):
            return {"POST": partial(self._vision, model=path.removeprefix(_CUSTOM))}
        return found

    def count(self, error: RefusedError) -> None:
        if not isinstance(error, ModelRefusedError):
            self._services.metrics.count_refusal(error.cause)

    async def _health(self, request: Request) -> web.Response:
        statuses = {service: service.status() for service in self._services}
        is_ready = all(statuses[service]["answering"] for service in self._required)
        content: dict[str, object] = {"ready": is_ready}
        if request.check_key(required=False):
            content["models"] = list(statuses.values())
            content["refused"] = self._services.metrics.refusals()
            content["recent"] = self._services.metrics.recent()
        return json_response(content, HTTPStatus.OK if is_ready else HTTPStatus.SERVICE_UNAVAILABLE)

    async def _detect(self, request: Request) -> web.Response:
        form = await request.form()
        service = self._service(form.text("model"))
        answer = await _submit(service, form, wants_preview=form.text("preview") == "true")
        record = json_record(answer.result) | {"source": form.file_names.get("image") or "upload"}
        if preview := answer.result.notes.get(PREVIEW):
            record["preview"] = preview
        served_by = {"model": service.name, "device": answer.engine.description}
        return json_response(record | served_by | {"inference_ms": round(answer.inference_ms, 2)})

    async def _vision(self, request: Request, model: str = "") -> web.Response:
        form = await request.form()
        start = time.perf_counter()
        answer = await _submit(self._service(model), form, _VISION_THRESHOLD)
        process_ms = round(1000 * (time.perf_counter() - start))
        found = answer.result.detections
        corners = found.boxes.round().astype(int).tolist()
        predictions = [
            {"label": label, "confidence": round(score, 5), **dict(zip(_CORNERS, box, strict=True))}
            for label, score, box in zip(
                found.labels.tolist(), found.scores.tolist(), corners, strict=True
            )
        ]
        for prediction, row in zip(predictions, json_rows(found, with_masks=False), strict=True):
            prediction |= {key: row[key] for key in ("attributes", "parent") if key in row}
        # One more would crash Frigate's detector, which is the client that sends no threshold.
        if not form.text("min_confidence"):
            del predictions[_FRIGATE_ROWS:]
        labels = dict.fromkeys(prediction["label"] for prediction in predictions)
        content = {
            "message": f"Found {', '.join(labels) or 'nothing'}",
            "count": len(predictions),
            "predictions": predictions,
            "command": "custom" if model else "detect",
            "executionProvider": answer.engine.description,
            "canUseGPU": answer.engine.is_gpu,
            "inferenceMs": round(answer.inference_ms),
            "processMs": process_ms,
            "analysisRoundTripMs": process_ms,
        }
        return json_response(_SUCCESS | content)

    async def _list(self, request: Request) -> web.Response:
        await request.form()
        names = [service.name for service in self._services]
        return json_response({**_SUCCESS, "command": "list-custom", "models": names})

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
    return json_response({"success": True, "message": "", "updateAvailable": False, **versions})
