"""Listens for HTTP, with a thread for each connection. All of them block, so idling is free.

h11 does the parsing, as it does in uvicorn, which itself wakes ten times a second and puts no time
limit on a slow client.
"""

import logging
import socket
import threading
from contextlib import suppress
from http import HTTPStatus
from ipaddress import ip_address

from yolo_rocm.errors import YoloRocmError, reason
from yolo_rocm.serve.http.access import Access
from yolo_rocm.serve.http.budget import Budget
from yolo_rocm.serve.http.connection import Connection
from yolo_rocm.serve.http.exchange import RefusedError
from yolo_rocm.serve.http.routes import Routes
from yolo_rocm.serve.options import ServerOptions
from yolo_rocm.serve.services import Services

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 128
BUFFERED_BODIES = 8
"""How many requests of the largest size may be in memory."""
_LAST_UPLOAD_SECONDS = 3
_RETRY_SECONDS = 0.1


class HttpServer:
    def __init__(self, services: Services, options: ServerOptions) -> None:
        self._listener = _listen(options)
        host, self.port = self._listener.getsockname()[:2]
        is_loopback = ip_address(host).is_loopback
        self._routes = Routes(services, Access(options, is_loopback))
        self._limits = services.limits
        self._budget = Budget(BUFFERED_BODIES * services.limits.body_bytes)
        self._connections: set[Connection] = set()
        self._condition = threading.Condition()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._accept, name="http", daemon=True)
        self._thread.start()
        if not is_loopback and options.api_key is None:
            log.warning(
                "Anyone who can reach port %d can use this server. "
                "Set YOLO_ROCM_API_KEY, or keep it behind a firewall.",
                self.port,
            )
        log.info("Listening on http://%s:%d", f"[{host}]" if ":" in host else host, self.port)

    def close(self) -> None:
        """Stops accepting, and finishes the requests in flight."""
        self._closing.set()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)  # Wakes accept().
        self._thread.join()
        self._listener.close()
        with self._condition:
            for connection in self._connections:
                connection.finish()
            self._condition.wait_for(lambda: not self._connections, _LAST_UPLOAD_SECONDS)
            for connection in self._connections:
                connection.stop_reading()
            longest_answer = 2 * self._limits.deadline
            self._condition.wait_for(lambda: not self._connections, longest_answer)

    def _accept(self) -> None:
        while not self._closing.is_set():
            try:
                client, _ = self._listener.accept()
            except OSError:  # Closing, or out of file descriptors for now.
                self._closing.wait(_RETRY_SECONDS)
            else:
                self._admit(Connection(client, self._limits, self._budget))

    def _admit(self, connection: Connection) -> None:
        with self._condition, suppress(RuntimeError):  # The system may have no thread to give.
            if self._make_room():
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()
                self._connections.add(connection)
                return
        connection.refuse(
            RefusedError(
                HTTPStatus.SERVICE_UNAVAILABLE,
                "The server has too many connections.",
                "Try again, or send fewer requests at once.",
            )
        )

    def _make_room(self) -> bool:
        """Silent connections give way, oldest first, so that they cannot lock a camera out."""
        if len(self._connections) < MAX_CONNECTIONS:
            return True
        waiting = {one: since for one in self._connections if (since := one.waiting_since)}
        if not waiting:
            return False
        min(waiting, key=waiting.__getitem__).stop_reading()
        return self._condition.wait_for(lambda: len(self._connections) < MAX_CONNECTIONS, 1)

    def _serve(self, connection: Connection) -> None:
        try:
            connection.serve(self._routes.answer)
        finally:
            with self._condition:
                self._connections.discard(connection)
                self._condition.notify_all()


def _listen(options: ServerOptions) -> socket.socket:
    host = options.host.strip("[]")
    try:
        found = socket.getaddrinfo(host, options.port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        return socket.create_server(
            address, family=family, backlog=MAX_CONNECTIONS, dualstack_ipv6=address[0] == "::"
        )
    except (OSError, ValueError) as error:
        cause = reason(error).partition(" (while")[0]
        raise YoloRocmError(
            f'Cannot listen on "{options.host}", port {options.port}: {cause}.',
            "Choose a free --port, and a --host that is an address of this machine.",
        ) from error
