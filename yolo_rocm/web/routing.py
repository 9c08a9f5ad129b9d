"""What the routes of `serve` and `watch` share: the table, a page's files and the metrics."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from importlib.resources import files
from pathlib import PurePath
from string import Template

from aiohttp import web
from prometheus_client import CollectorRegistry, generate_latest

from yolo_rocm.web.replies import RefusedError, response
from yolo_rocm.web.request import Request

_CONTENT_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' data: blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)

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


def page_routes(title: str, package: str) -> Table:
    """The package's HTML files inside base.html, and its static files with those of every page.

    page.html and page.css come before the package's other files, and page.js is the script.
    """
    shared, own = _static_files(__package__), _static_files(package)
    names = sorted(own, key=lambda name: (not name.startswith("page."), name))
    styles = [name for name in names if name.endswith(".css")]
    page = Template(shared.pop("base.html")).substitute(
        title=title,
        styles="".join(f'<link rel="stylesheet" href="static/{name}">' for name in styles),
        content="".join(own.pop(name) for name in names if name.endswith(".html")),
    )
    texts = shared | own
    return {
        "/": {"GET": _page_file("page.html", page)},
        **{f"/static/{name}": {"GET": _page_file(name, text)} for name, text in texts.items()},
    }


def _static_files(package: str) -> dict[str, str]:
    """Hidden files and other types, such as an editor's backups, are left out."""
    return {
        file.name: file.read_text("utf-8")
        for file in (files(package) / "static").iterdir()
        if not file.name.startswith(".") and PurePath(file.name).suffix in _CONTENT_TYPES
    }


def _page_file(name: str, text: str) -> Handler:
    """It holds no data, so it needs no API key."""
    body, content_type = text.encode(), _CONTENT_TYPES[PurePath(name).suffix]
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
