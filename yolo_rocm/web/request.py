"""One request: who may make it, and its form, which is read into memory.

aiohttp sets some limits of its own. It takes 128 headers. It refuses a form whose first field is
`_charset_`, or whose file name has two semicolons. A chunked body whose framing breaks after its
start may time out, and so get 408 in place of 400.
"""

import hashlib
import hmac
import os
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from ipaddress import ip_address
from typing import cast
from urllib.parse import parse_qsl

from aiohttp import BodyPartReader, HttpVersion11, web
from aiohttp.http_exceptions import HttpProcessingError

from yolo_rocm.settings.server import ServerSettings
from yolo_rocm.web.connection import READ_BYTES, Connection
from yolo_rocm.web.replies import RefusedError

BUFFERED_BODIES = 8
"""How many requests of the largest size may be in memory."""
TEXT_BYTES = 4096
"""How much of a text field is read."""
_MAX_FIELDS = 32
_FIRST_FIELD = re.compile(rb"[\w.%-]+=")


@dataclass
class Form:
    """Field names are in lower case, and the first field of each name counts."""

    fields: dict[str, bytes] = field(default_factory=dict)
    file_names: dict[str, str] = field(default_factory=dict)

    def text(self, name: str) -> str:
        return self.fields.get(name, b"")[:TEXT_BYTES].decode(errors="replace").strip()


class Access:
    def __init__(self, settings: ServerSettings, is_loopback: bool) -> None:
        self._key = None if settings.api_key is None else os.fsencode(settings.api_key)
        self._local_names = {"localhost", settings.host.lower()} if is_loopback else None

    def check_site(self, http: web.BaseRequest) -> None:
        """Keeps other sites from reaching the server through a visitor's browser."""
        host = http.headers.get("Host", "localhost").lower()
        name = re.sub(r":\d*$", "", host).strip("[]").removesuffix(".")
        if self._local_names and name not in self._local_names and not _is_local_address(name):
            cause = "The Host header names another machine, and this server listens on loopback."
            hint = "Call it as localhost or 127.0.0.1, or have it listen on another address."
            raise RefusedError(HTTPStatus.FORBIDDEN, cause, hint)
        # With an API key this check is not needed, and it would fail if a proxy rewrites Host.
        origin = http.headers.get("Origin")
        if self._key is None and origin and origin.lower().partition("://")[2] != host:
            cause = "The request comes from another site's page."
            hint = "Use this server's own page, or set an API key."
            raise RefusedError(HTTPStatus.FORBIDDEN, cause, hint)

    def check_key(self, key: bytes | None, *, required: bool = True) -> bool:
        if self._key is None:
            return True
        if key is None and not required:
            return False
        # Comparing digests keeps the time taken from revealing the key's length.
        if key is None or not hmac.compare_digest(
            hashlib.sha256(key).digest(), hashlib.sha256(self._key).digest()
        ):
            raise RefusedError(
                HTTPStatus.UNAUTHORIZED,
                "The API key is wrong." if key else "This server needs an API key.",
                'Send it as the form field api_key, or as "Authorization: Bearer KEY".',
                **{"WWW-Authenticate": "Bearer"},
            )
        return True


class Request:
    """The body is read only for the form. A wrong API key always raises RefusedError."""

    def __init__(
        self,
        http: web.BaseRequest,
        access: Access,
        settings: ServerSettings,
        live: "set[Request]",
    ) -> None:
        self.connection = cast(Connection, http.protocol)
        self.held_bytes = 0
        self._http, self._access, self._settings, self._live = http, access, settings, live
        scheme, _, key = http.headers.get("Authorization", "").partition(" ")
        self._header_key = _raw(key.strip(" ")) if scheme.lower() == "bearer" else None

    def check_key(self, *, required: bool = True) -> bool:
        """Returns whether the headers have the API key, or none is set."""
        return self._access.check_key(self._header_key, required=required)

    def query(self, name: str) -> str:
        return self._http.query.get(name, "")

    def choice(self, name: str, choices: Collection[str]) -> str:
        """Empty if it is not given."""
        if (text := self.query(name)) and text not in choices:
            raise self.refusal(name, f"Give one of: {', '.join(choices)}.")
        return text

    def whole_number(self, name: str, least: int = 1, most: int = 10**15) -> int | None:
        if not (text := self.query(name)):
            return None
        if not (re.fullmatch("[0-9]{1,18}", text) and least <= int(text) <= most):
            raise self.refusal(name, f"Give a whole number from {least} to {most:,}.")
        return int(text)

    def refusal(self, name: str, hint: str) -> RefusedError:
        """Of a value in the query."""
        message = f'"{name}" cannot be "{self.query(name)[:60]}".'
        return RefusedError(HTTPStatus.BAD_REQUEST, message, hint)

    async def form(self) -> Form:
        """Reads the body, and requires the API key in it or in the headers."""
        http = self._http
        has_key = self.check_key(required=False)
        self._check_size(http.content_length or 0)
        is_waiting = http.headers.get("Expect", "").lower() == "100-continue"
        if is_waiting and http.version == HttpVersion11 and http.transport:
            http.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        async with self.connection.reading_body():
            form = await _read_form(http, self._count_bytes)
        if not has_key:
            self._access.check_key(form.fields.get("api_key"))
        query = _url_encoded(_raw(http.rel_url.raw_query_string))
        for name in query.keys() & {"model", "min_confidence"}:
            form.fields.setdefault(name, query[name])
        return form

    def _count_bytes(self) -> None:
        self.held_bytes = self._http.content.total_bytes
        self._check_size(self.held_bytes)
        if sum(one.held_bytes for one in self._live) > BUFFERED_BODIES * self._settings.body_bytes:
            cause = "The server is holding too many uploads."
            hint = "Try again, or send smaller images."
            raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, cause, hint)

    def _check_size(self, count: int) -> None:
        if count > self._settings.body_bytes:
            cause = f"The request is over {self._settings.body_bytes / 1e6:g} MB."
            hint = "Send less. For an image, `serve` can raise the limit with --max-body."
            raise RefusedError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, cause, hint)


async def _read_form(http: web.BaseRequest, after_chunk: Callable[[], None]) -> Form:
    """A body that is not a form is the field `image`. `http.post()` would spool files to disk."""
    kind = http.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    is_multipart = kind == "multipart/form-data" and http.body_exists
    form = await _read_multipart(http, after_chunk) if is_multipart else None
    body = bytearray()
    async for chunk in http.content.iter_any():
        after_chunk()
        body += chunk
    # curl sends any body with this type, even an image.
    if kind == "application/x-www-form-urlencoded" and _FIRST_FIELD.match(body, 0, 100):
        return Form(_url_encoded(bytes(body[:TEXT_BYTES])))
    return form or Form({"image": bytes(body)})


async def _read_multipart(http: web.BaseRequest, after_chunk: Callable[[], None]) -> Form:
    form, cause = Form(), "its Content-Type names no boundary"
    # aiohttp raises any of these for a bad form.
    with suppress(ValueError, RuntimeError, AssertionError, HttpProcessingError):
        reader = await http.multipart()
        cause = f"it is damaged, has no closing boundary, or has over {_MAX_FIELDS} fields"
        for _ in range(_MAX_FIELDS + 1):
            if (part := await reader.next()) is None:
                after_chunk()
                return form
            if not isinstance(part, BodyPartReader) or part.name is None:
                cause = "a part has no valid Content-Disposition"
                break
            value = bytearray()
            while not part.at_eof():
                value += await part.read_chunk(READ_BYTES)
                after_chunk()
            name, file_name = part.name.lower(), _raw(part.filename or "")
            form.fields.setdefault(name, bytes(value))
            form.file_names.setdefault(name, file_name.decode(errors="replace"))
    hint = "Let an HTTP library build it, as in: curl -F image=@photo.jpg"
    raise RefusedError(HTTPStatus.BAD_REQUEST, f"The multipart form cannot be read: {cause}.", hint)


def _url_encoded(data: bytes) -> dict[str, bytes]:
    pairs = reversed(parse_qsl(data.decode("latin-1"), encoding="latin-1"))
    return {name.lower(): value.encode("latin-1") for name, value in pairs}


def _raw(text: str) -> bytes:
    """The bytes that aiohttp decoded to `text`."""
    return text.encode(errors="surrogateescape")


def _is_local_address(name: str) -> bool:
    try:
        address = ip_address(name)
    except ValueError:
        return False
    return address.is_loopback or address.is_unspecified
