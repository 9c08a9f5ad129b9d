"""Replies, with the headers that all of them have, and refusals."""

import json
from http import HTTPStatus

from aiohttp import web

from yolo_rocm.errors import YoloRocmError

_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Server": "yolo-rocm",
    # No other site may embed a reply, not even one on another port of this machine.
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Frame-Options": "DENY",
}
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
        return json_response({"success": False, "error": str(self)}, self.status, **self.headers)


def json_response(content: object, status: int = HTTPStatus.OK, /, **headers: str) -> web.Response:
    body = json.dumps(content, separators=(",", ":")).encode()
    return response(body, "application/json", status, **headers)


def response(body: bytes, kind: str, status: int = HTTPStatus.OK, **headers: str) -> web.Response:
    return web.Response(
        body=body, status=status, headers={"Content-Type": kind, **_HEADERS, **headers}
    )
