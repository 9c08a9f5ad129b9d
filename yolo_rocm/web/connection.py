"""One client's connection, and how long it may take.

aiohttp has no limit on the time for headers or on the number of connections. It drops the reply to
a client that has closed its sending side, and its errors quote the request, which may hold the key.
"""

import asyncio
import logging
import math
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from email.utils import formatdate
from http import HTTPStatus
from typing import cast

from aiohttp import web
from aiohttp.http_exceptions import LineTooLong

from yolo_rocm.settings.server import ServerSettings
from yolo_rocm.system.text import printable
from yolo_rocm.web.replies import RefusedError

log = logging.getLogger(__name__)

_KEEP_ALIVE_SECONDS = 600
_NO_LOG = logging.Logger("aiohttp", logging.CRITICAL)
READ_BYTES = 1 << 16


class Connection(web.RequestHandler):
    """aiohttp's protocol, with time limits, half-closed connections and JSON errors."""

    def __init__(
        self,
        server: web.Server,
        settings: ServerSettings,
        live: "set[Connection]",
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
            lingering_time=max(settings.client_timeout, 2),
            read_bufsize=READ_BYTES,
        )
        self.closed: asyncio.Future[None] = self.loop.create_future()
        self.silent_since = self.loop.time()
        self.is_last_request = False
        self._seconds, self._live, self._count = settings.client_timeout, live, count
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
            error = not_http(exc)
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
            raise not_http() from None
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
            self.transport.write(encoded(error))
        self.force_close()

    def _cut_short(self) -> RefusedError:
        return too_many_connections() if self._is_evicted else not_http()

    def _too_slow(self) -> RefusedError:
        cause = f"The request did not arrive in {self._seconds:g} s."
        hint = "Send a smaller image, or raise --client-timeout."
        return RefusedError(HTTPStatus.REQUEST_TIMEOUT, cause, hint)


def not_http(error: BaseException | None = None) -> RefusedError:
    hint = "Send plain HTTP/1.1, without TLS."
    if isinstance(error, LineTooLong):
        status = HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE
        return RefusedError(status, "The headers are too long.", hint)
    return RefusedError(HTTPStatus.BAD_REQUEST, "The request is cut short or not HTTP.", hint)


def too_many_connections() -> RefusedError:
    cause = "The server has too many connections."
    hint = "Try again, or send fewer requests at once."
    return RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, cause, hint)


def encoded(error: RefusedError) -> bytes:
    """A whole reply, for a client with no request yet. aiohttp can only reply to a request."""
    response = error.response()
    body = cast(bytes, response.body)
    more = {"Date": formatdate(usegmt=True), "Content-Length": len(body), "Connection": "close"}
    lines = "".join(f"{name}: {value}\r\n" for name, value in {**response.headers, **more}.items())
    return f"HTTP/1.1 {response.status} {response.reason}\r\n{lines}\r\n".encode() + body
