"""What the routes of `serve` and `watch` share: the table, replies, errors and a page's files."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from importlib.resources import files
from string import Template
from typing import Protocol

from aiohttp import web
from prometheus_client import CollectorRegistry, generate_latest

from yolo_rocm.errors import YoloRocmError

TEXT_BYTES = 4096
"""How much of a text field is read."""
_SHARED_FILES = ("base.css", "client.js", "elements.js")
_CONTENT_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Server": "yolo-rocm",
    # No other site may embed a reply, not even one on another port of this machine.
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Frame-Options": "DENY",
}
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
        return json_response({"success": False, "error": str(self)}, self.status, **self.headers)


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

    def query(self, name: str) -> str:
        """A parameter of the URL, or "" without it."""

    async def form(self) -> Form:
        """Reads the body, and requires the API key in it or in the headers."""


Handler = Callable[[Request], Awaitable[web.Response]]
Methods = Mapping[str, Handler]
Table = Mapping[str, Methods]


class RouteTable:
    def __init__(self, table: Table, hint: str) -> None:
        """`hint` is for a client that asks for an unknown path."""
        self._table, self._hint = table, hint

    def handler(self, method: str, path: str) -> Handler:
        handlers = self.methods("/" + path.strip("/"))
        if handlers is None:
            raise RefusedError(HTTPStatus.NOT_FOUND, "There is no such route.", self._hint)
        if handler := handlers.get("GET" if method == "HEAD" else method):
            return handler
        allowed = ", ".join(handlers)
        raise RefusedError(
            HTTPStatus.METHOD_NOT_ALLOWED, "The method is wrong.", f"Use {allowed}.", Allow=allowed
        )

    def methods(self, path: str) -> Methods | None:
        return self._table.get(path)

    def count(self, error: RefusedError) -> None:
        """Called for every refusal, for a table that keeps metrics of them."""


def page_routes(title: str, package: str, *names: str) -> Table:
    """The package's page.html inside base.html, its static `names`, and the files of every page."""
    base = Template(_static(__package__, "base.html"))
    page = base.substitute(title=title, content=_static(package, "page.html"))
    texts = {name: _static(__package__, name) for name in _SHARED_FILES}
    texts |= {name: _static(package, name) for name in names}
    return {
        "/": {"GET": _page_file("page.html", page)},
        **{f"/static/{name}": {"GET": _page_file(name, text)} for name, text in texts.items()},
    }


def _static(package: str, name: str) -> str:
    return (files(package) / "static" / name).read_text("utf-8")


def _page_file(name: str, text: str) -> Handler:
    """It holds no data, so it needs no API key."""
    body, content_type = text.encode(), _CONTENT_TYPES[name.rpartition(".")[2]]
    policy = {"Content-Security-Policy": _PAGE_POLICY}

    async def handler(_: Request) -> web.Response:
        return response(body, f"{content_type}; charset=utf-8", HTTPStatus.OK, **policy)

    return handler


def metrics_handler(registry: CollectorRegistry) -> Handler:
    async def handler(request: Request) -> web.Response:
        request.check_key()
        text = await asyncio.to_thread(generate_latest, registry)
        return response(text, "text/plain; version=0.0.4; charset=utf-8")

    return handler


def json_response(content: object, status: int = HTTPStatus.OK, /, **headers: str) -> web.Response:
    body = json.dumps(content, separators=(",", ":")).encode()
    return response(body, "application/json", status, **headers)


def response(body: bytes, kind: str, status: int = HTTPStatus.OK, **headers: str) -> web.Response:
    return web.Response(
        body=body, status=status, headers={"Content-Type": kind, **_HEADERS, **headers}
    )
