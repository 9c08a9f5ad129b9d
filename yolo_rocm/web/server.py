"""Runs aiohttp on its own thread: accepts clients up to a limit, and drains them at the end."""

import asyncio
import logging
import math
import os
import socket
import threading
import time
import warnings
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from ipaddress import ip_address

from aiohttp import web

from yolo_rocm.errors import YoloRocmError, reason
from yolo_rocm.settings.server import ServerSettings
from yolo_rocm.system.network import network_address
from yolo_rocm.system.text import printable
from yolo_rocm.web.connection import READ_BYTES, Connection, encoded, too_many_connections
from yolo_rocm.web.replies import RefusedError
from yolo_rocm.web.request import Access, Request
from yolo_rocm.web.routing import RouteTable

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 128
_LAST_UPLOAD_SECONDS = 3
_EVICTION_SECONDS = 0.25
_LOG_INTERVAL_SECONDS = 60


class HttpServer:
    def __init__(self, routes: RouteTable, settings: ServerSettings) -> None:
        self._listener = _listen(settings)
        host, self.port = self._listener.getsockname()[:2]
        is_loopback = ip_address(host).is_loopback
        self._access = Access(settings, is_loopback)
        self._routes, self._settings = routes, settings
        self._count = routes.count
        self._connections: set[Connection] = set()
        self._requests: set[Request] = set()
        self._logged_at: dict[int, float] = {}
        self._stop: Future[None] = Future()
        # aiohttp's warnings about a bad form quote it.
        warnings.filterwarnings("ignore", module=r"aiohttp\.multipart")
        self._thread = threading.Thread(
            target=asyncio.run, args=[self._serve()], name="http", daemon=True
        )
        self._thread.start()
        if not is_loopback and settings.api_key is None:
            log.warning(
                "Anyone who can reach port %d can use this server. "
                "Set YOLO_ROCM_API_KEY, or keep it behind a firewall.",
                self.port,
            )
        log.info("Listening on %s", _url(host, self.port))
        if ip_address(host).is_unspecified:
            if address := network_address():
                log.info("On the network, it is %s", _url(address, self.port))
            host = address or "127.0.0.1"
        self.local_url = _url(host, self.port)
        """What to open in a browser, on another device too if the server can be reached there."""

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
        await self._wait_for_connections(2 * self._settings.deadline)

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
                        lambda: Connection(server, self._settings, self._connections, self._count),
                        client,
                    )
                    continue
            except OSError:  # Out of file descriptors for now.
                await asyncio.sleep(0.1)
                continue
            self._count(error := too_many_connections())
            with client, suppress(OSError):
                client.send(encoded(error))
                client.recv(READ_BYTES)  # Closing with bytes unread resets the connection.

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
        request = Request(http, self._access, self._settings, self._requests)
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


def _url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _listen(settings: ServerSettings) -> socket.socket:
    try:
        found = socket.getaddrinfo(
            settings.host.strip("[]"), settings.port, type=socket.SOCK_STREAM
        )
        family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        return socket.create_server(
            address, family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=address[0] == "::"
        )
    except (OSError, ValueError) as error:
        number = getattr(error, "errno", None) or 0  # A failed look-up has a negative one.
        cause = os.strerror(number) if number > 0 else reason(error)
        raise YoloRocmError(
            f'Cannot listen on "{settings.host}", port {settings.port}: {cause}.',
            "Choose a free --port, and a --host that is an address of this machine.",
        ) from error
