"""Runs aiohttp on its own thread, and adds limits, access control and in-memory forms."""

import asyncio
import hashlib
import hmac
import logging
import math
import os
import re
import socket
import threading
import time
import warnings
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import asynccontextmanager, contextmanager, suppress
from email.utils import formatdate
from http import HTTPStatus
from ipaddress import ip_address
from typing import cast
from urllib.parse import parse_qsl

from aiohttp import BodyPartReader, HttpVersion11, web
from aiohttp.http_exceptions import HttpProcessingError, LineTooLong

from yolo_rocm.errors import YoloRocmError, reason
from yolo_rocm.options import ServerOptions
from yolo_rocm.outputs.records import printable
from yolo_rocm.serve.routing import TEXT_BYTES, Form, RefusedError, RouteTable

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 128
BUFFERED_BODIES = 8
"""How many requests of the largest size may be in memory."""
_MAX_FIELDS = 32
_READ_BYTES = 1 << 16
_KEEP_ALIVE_SECONDS = 600
_LAST_UPLOAD_SECONDS = 3
_EVICTION_SECONDS = 0.25
_LOG_INTERVAL_SECONDS = 60
_FIRST_FIELD = re.compile(rb"[\w.%-]+=")
_NO_LOG = logging.Logger("aiohttp", logging.CRITICAL)


class HttpServer:
    def __init__(self, routes: RouteTable, options: ServerOptions) -> None:
        self._listener = _listen(options)
        host, self.port = self._listener.getsockname()[:2]
        is_loopback = ip_address(host).is_loopback
        self._access = _Access(options, is_loopback)
        self._routes, self._options = routes, options
        self._count = routes.count
        self._connections: set[_Connection] = set()
        self._requests: set[_Request] = set()
        self._logged_at: dict[int, float] = {}
        self._stop: Future[None] = Future()
        # aiohttp's warnings about a bad form quote it.
        warnings.filterwarnings("ignore", module=r"aiohttp\.multipart")
        self._thread = threading.Thread(
            target=asyncio.run, args=[self._serve()], name="http", daemon=True
        )
        self._thread.start()
        if not is_loopback and options.api_key is None:
            log.warning(
                "Anyone who can reach port %d can use this server. "
                "Set YOLO_ROCM_API_KEY, or keep it behind a firewall.",
                self.port,
            )
        log.info("Listening on %s", _url(host, self.port))
        self.local_url = _url("127.0.0.1" if ip_address(host).is_unspecified else host, self.port)

    def close(self) -> None:
        """Stops accepting, and finishes the requests in flight."""
        with suppress(InvalidStateError):
            self._stop.set_result(None)
        self._thread.join()

    async def _serve(self) -> None:
        # The default handler prints the exception, which may quote a request.
        asyncio.get_running_loop().set_exception_handler(
            lambda _, context: log.debug("asyncio caught %s", type(context.get("exception")))
        )
        with self._listener:
            accepting = asyncio.create_task(self._accept())
            await asyncio.wrap_future(self._stop)
            accepting.cancel()
            await asyncio.wait([accepting])
        for connection in self._connections:
            connection.is_last_request = True
            if connection.is_idle():
                connection.stop_reading()
        await self._wait_for_connections(_LAST_UPLOAD_SECONDS)
        for connection in self._connections:
            connection.stop_reading()
        await self._wait_for_connections(2 * self._options.deadline)

    async def _wait_for_connections(self, seconds: float) -> None:
        if self._connections:
            await asyncio.wait([one.closed for one in self._connections], timeout=seconds)

    async def _accept(self) -> None:
        loop, server = asyncio.get_running_loop(), web.Server(self._handle)
        self._listener.setblocking(False)
        while True:
            try:
                client, _ = await loop.sock_accept(self._listener)
                if await self._make_room():
                    await loop.connect_accepted_socket(
                        lambda: _Connection(server, self._options, self._connections, self._count),
                        client,
                    )
                    continue
            except OSError:  # Out of file descriptors for now.
                await asyncio.sleep(0.1)
                continue
            self._count(error := _too_many_connections())
            with client, suppress(OSError):
                client.send(_encoded(error))
                client.recv(_READ_BYTES)  # Closing with bytes unread resets the connection.

    async def _make_room(self) -> bool:
        """At the cap, drops the longest silent client, so slow ones cannot lock the rest out."""
        while len(self._connections) >= MAX_CONNECTIONS:
            waiting = [one for one in self._connections if one.can_be_evicted()]
            if not waiting:
                return False
            slowest = min(waiting, key=lambda one: one.silent_since)
            slowest.evict()
            await asyncio.wait([slowest.closed], timeout=_EVICTION_SECONDS)
        return True

    async def _handle(self, http: web.BaseRequest) -> web.Response:
        request = _Request(http, self._access, self._options, self._requests)
        self._requests.add(request)
        with request.connection.busy():
            try:
                self._access.check_site(http)
                response = await self._routes.handler(http.method, http.path)(request)
            except RefusedError as error:
                self._count(error)
                if http.method == "POST":
                    self._log_refusal(error)
                response = error.response()
            finally:
                self._requests.remove(request)
        request.connection.is_last_request |= not http.content.is_eof()
        if request.connection.is_last_request:
            response.force_close()
        return response

    def _log_refusal(self, error: RefusedError) -> None:
        """Frigate reports no failures, so the server does: once a minute for each status."""
        now = time.monotonic()
        if now - self._logged_at.get(error.status, -math.inf) > _LOG_INTERVAL_SECONDS:
            self._logged_at[error.status] = now
            log.warning("Refused a request (%d): %s", error.status, printable(str(error)))


class _Connection(web.RequestHandler):
    """aiohttp's protocol, with time limits, half-closed connections and JSON errors."""

    def __init__(
        self,
        server: web.Server,
        options: ServerOptions,
        live: "set[_Connection]",
        count: Callable[[RefusedError], None],
    ) -> None:
        self.loop = asyncio.get_running_loop()
        super().__init__(
            server,
            loop=self.loop,
            logger=_NO_LOG,  # Its messages quote the request, which may hold the API key.
            access_log=_NO_LOG,
            auto_decompress=False,
            keepalive_timeout=_KEEP_ALIVE_SECONDS,
            lingering_time=max(options.client_timeout, 2),
            read_bufsize=_READ_BYTES,
        )
        self.closed: asyncio.Future[None] = self.loop.create_future()
        self.silent_since = self.loop.time()
        self.is_last_request = False
        self._seconds, self._live, self._count = options.client_timeout, live, count
        self._is_busy = False
        """From the end of a request's headers until its reply."""
        self._has_partial_headers = self._has_eof = self._is_evicted = False
        self._header_timer: asyncio.TimerHandle | None = None
        self._body_timeout: asyncio.Timeout | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._live.add(self)
        self._socket = transport.get_extra_info("socket")
        # The kernel drops a client that does not take its reply in time.
        milliseconds = math.ceil(1000 * self._seconds)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
        self._start_header_timer()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self._stop_header_timer()
        self._live.discard(self)
        self.closed.set_result(None)

    def data_received(self, data: bytes) -> None:
        self.silent_since = self.loop.time()
        if data and not self._is_busy and not self.is_last_request:
            self._has_partial_headers = True
            self._start_header_timer()
        super().data_received(data)

    def eof_received(self) -> bool:  # type: ignore[override]
        """Keeps the sending side open. aiohttp would close it and lose the reply."""
        self.is_last_request = self._has_eof = True
        self.loop.call_soon(self._after_eof)  # A request that has just arrived starts first.
        return True

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.Response:
        """Replaces aiohttp's reply and log entry, which quote the request."""
        self._stop_header_timer()
        if status == HTTPStatus.BAD_REQUEST or self.transport is None:
            error = _not_http(exc)
        else:
            cause = f"Unexpected {type(exc).__name__} in the server."
            log.error("%s: %s", printable(request.path[:100]), cause)
            log.debug("It came from here:", exc_info=exc)
            hint = "Please report it, with the output of --debug."
            error = RefusedError(HTTPStatus.INTERNAL_SERVER_ERROR, cause, hint)
        self._count(error)
        self.is_last_request = True
        response = error.response()
        response.force_close()
        return response

    def is_idle(self) -> bool:
        return not self._is_busy and not self._is_sending()

    def can_be_evicted(self) -> bool:
        """Whether it waits for its client, and not for a model."""
        return not self._is_evicted and (not self._is_busy or self._body_timeout is not None)

    def evict(self) -> None:
        self._is_evicted = True
        if self.transport and self._is_sending():
            self.transport.abort()
        else:
            self.stop_reading()

    def stop_reading(self) -> None:
        """What has already arrived is still read and answered, and then the connection closes."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RD)

    @contextmanager
    def busy(self) -> Iterator[None]:
        timer = self._header_timer
        self._deadline = timer.when() if timer else self.loop.time() + self._seconds
        self._stop_header_timer()
        self._is_busy = True
        try:
            yield
        finally:
            self._is_busy, self.silent_since = False, self.loop.time()
            if self._has_eof:  # aiohttp would wait for the rest of the body after replying.
                self.loop.call_soon(self.force_close)

    @asynccontextmanager
    async def reading_body(self) -> AsyncIterator[None]:
        """The headers and the body share one deadline."""
        try:
            async with asyncio.timeout_at(self._deadline) as self._body_timeout:
                yield
        except TimeoutError:
            raise (self._cut_short() if self._has_eof else self._too_slow()) from None
        except web.RequestPayloadError:
            raise _not_http() from None
        finally:
            self._body_timeout = None

    def _is_sending(self) -> bool:
        return self.transport is None or self.transport.get_write_buffer_size() > 0

    def _start_header_timer(self) -> None:
        if self._header_timer is None:
            self._header_timer = self.loop.call_later(self._seconds, self._refuse, self._too_slow())

    def _stop_header_timer(self) -> None:
        if self._header_timer:
            self._header_timer.cancel()
        self._header_timer, self._has_partial_headers = None, False

    def _after_eof(self) -> None:
        if self._body_timeout and not self._body_timeout.expired():
            self._body_timeout.reschedule(0)
        elif self._has_partial_headers:
            self._refuse(self._cut_short())
        elif not self._is_busy:
            self.force_close()

    def _refuse(self, error: RefusedError) -> None:
        if self._has_partial_headers:  # Browsers open spare connections and send nothing.
            self._count(error)
        if self.transport:
            self.transport.write(_encoded(error))
        self.force_close()

    def _cut_short(self) -> RefusedError:
        return _too_many_connections() if self._is_evicted else _not_http()

    def _too_slow(self) -> RefusedError:
        cause = f"The request did not arrive in {self._seconds:g} s."
        hint = "Send a smaller image, or raise --client-timeout."
        return RefusedError(HTTPStatus.REQUEST_TIMEOUT, cause, hint)


class _Access:
    def __init__(self, options: ServerOptions, is_loopback: bool) -> None:
        self._key = None if options.api_key is None else os.fsencode(options.api_key)
        self._local_names = {"localhost", options.host.lower()} if is_loopback else None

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


class _Request:
    """Implements `routing.Request`. The body is read only when a route asks for the form."""

    def __init__(
        self, http: web.BaseRequest, access: _Access, options: ServerOptions, live: "set[_Request]"
    ) -> None:
        self.connection = cast(_Connection, http.protocol)
        self.held_bytes = 0
        self._http, self._access, self._options, self._live = http, access, options, live
        scheme, _, key = http.headers.get("Authorization", "").partition(" ")
        self._header_key = _raw(key.strip(" ")) if scheme.lower() == "bearer" else None

    def check_key(self, *, required: bool = True) -> bool:
        return self._access.check_key(self._header_key, required=required)

    def query(self, name: str) -> str:
        return self._http.query.get(name, "")

    async def form(self) -> Form:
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
        if sum(one.held_bytes for one in self._live) > BUFFERED_BODIES * self._options.body_bytes:
            cause = "The server is holding too many uploads."
            hint = "Try again, or send smaller images."
            raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, cause, hint)

    def _check_size(self, count: int) -> None:
        if count > self._options.body_bytes:
            cause = f"The request is over {self._options.body_bytes / 1e6:g} MB."
            hint = "Send a smaller image, or raise --max-body."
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
                value += await part.read_chunk(_READ_BYTES)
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


def _not_http(error: BaseException | None = None) -> RefusedError:
    hint = "Send plain HTTP/1.1, without TLS."
    if isinstance(error, LineTooLong):
        status = HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE
        return RefusedError(status, "The headers are too long.", hint)
    return RefusedError(HTTPStatus.BAD_REQUEST, "The request is cut short or not HTTP.", hint)


def _too_many_connections() -> RefusedError:
    cause = "The server has too many connections."
    hint = "Try again, or send fewer requests at once."
    return RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, cause, hint)


def _encoded(error: RefusedError) -> bytes:
    """A whole reply, for a client with no request yet. aiohttp can only reply to a request."""
    response = error.response()
    body = cast(bytes, response.body)
    more = {"Date": formatdate(usegmt=True), "Content-Length": len(body), "Connection": "close"}
    lines = "".join(f"{name}: {value}\r\n" for name, value in {**response.headers, **more}.items())
    return f"HTTP/1.1 {response.status} {response.reason}\r\n{lines}\r\n".encode() + body


def _url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _is_local_address(name: str) -> bool:
    try:
        address = ip_address(name)
    except ValueError:
        return False
    return address.is_loopback or address.is_unspecified


def _listen(options: ServerOptions) -> socket.socket:
    try:
        found = socket.getaddrinfo(options.host.strip("[]"), options.port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        return socket.create_server(
            address, family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=address[0] == "::"
        )
    except (OSError, ValueError) as error:
        number = getattr(error, "errno", None) or 0  # A failed look-up has a negative one.
        cause = os.strerror(number) if number > 0 else reason(error)
        raise YoloRocmError(
            f'Cannot listen on "{options.host}", port {options.port}: {cause}.',
            "Choose a free --port, and a --host that is an address of this machine.",
        ) from error
