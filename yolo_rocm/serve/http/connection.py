"""One client's connection, with limits on how much it sends and how slowly."""

import socket
import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import formatdate
from functools import partial
from http import HTTPStatus
from urllib.parse import unquote

import h11

from yolo_rocm.serve.http.budget import Budget
from yolo_rocm.serve.http.exchange import HttpRequest, RefusedError, Reply, error_reply
from yolo_rocm.serve.options import ServerOptions

_READ_BYTES = 1 << 16
_HEADER_BYTES = 1 << 15
_KEEP_ALIVE_SECONDS = 600
_LINGER_SECONDS = 2
_ALWAYS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class Connection:
    def __init__(self, client: socket.socket, limits: ServerOptions, budget: Budget) -> None:
        self.waiting_since: float | None = time.monotonic()
        """Since when it has been without a request's headers. None while it has a request."""
        self._socket, self._limits, self._budget = client, limits, budget
        self._http = h11.Connection(h11.SERVER, _HEADER_BYTES)
        self._deadline = time.monotonic() + limits.client_timeout
        self._held_bytes = 0
        self._is_last_request = False

    def serve(self, answer: Callable[[HttpRequest], Reply]) -> None:
        """Blocks until the connection has ended."""
        with self._socket, suppress(OSError):
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while self._exchange(answer):
                self._await_next_request()

    def finish(self) -> None:
        """Ends it now if it has no request, and otherwise after the reply."""
        self._is_last_request = True
        if self.waiting_since is not None:
            self.stop_reading()

    def stop_reading(self) -> None:
        """What has already arrived is still read and answered."""
        self._is_last_request = True
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RD)

    def refuse(self, error: RefusedError) -> None:
        """In place of `serve`. It never blocks."""
        self._is_last_request = True
        with self._socket, suppress(OSError):
            self._socket.setblocking(False)
            self._socket.send(self._encoded(error_reply(error), has_body=True))
            self._socket.recv(_READ_BYTES)

    def _exchange(self, answer: Callable[[HttpRequest], Reply]) -> bool:
        """Returns whether another request may follow."""
        has_body = True
        try:
            head = self._next_event()
            if not isinstance(head, h11.Request):
                return False
            self.waiting_since, has_body = None, head.method != b"HEAD"
            reply = answer(self._request(head))
        except RefusedError as error:
            reply = error_reply(error)
        finally:
            self._budget.give_back(self._held_bytes)
            self._held_bytes = 0
        is_read = self._skip_what_has_arrived()
        self._is_last_request |= not is_read
        self._socket.settimeout(self._limits.client_timeout)
        self._socket.sendall(self._encoded(reply, has_body))
        if not is_read:
            self._linger()
        self.waiting_since = time.monotonic()
        return self._http.our_state is h11.DONE and not self._is_last_request

    def _await_next_request(self) -> None:
        self._http.start_next_cycle()
        if not any(self._http.trailing_data):
            self._socket.settimeout(_KEEP_ALIVE_SECONDS)
            self._http.receive_data(self._socket.recv(_READ_BYTES))
        self._deadline = time.monotonic() + self._limits.client_timeout

    def _request(self, head: h11.Request) -> HttpRequest:
        headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        path, _, query = head.target.decode("latin-1").partition("?")
        read_body = partial(self._read_body, int(headers.get("content-length", 0)))
        return HttpRequest(head.method.decode(), unquote(path), query, headers, read_body)

    def _read_body(self, declared_bytes: int) -> bytes:
        self._check_size(declared_bytes)
        if self._http.they_are_waiting_for_100_continue:
            go_on = h11.InformationalResponse(status_code=100, headers=[], reason="Continue")
            self._socket.sendall(self._http.send(go_on))
        body = bytearray()
        while isinstance(event := self._next_event(), h11.Data):
            self._check_size(len(body) + len(event.data))
            self._budget.take(len(event.data))
            self._held_bytes += len(event.data)
            body += event.data
        return bytes(body)

    def _check_size(self, count: int) -> None:
        if count > self._limits.body_bytes:
            raise RefusedError(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                f"The request is over {self._limits.body_bytes / 1e6:g} MB.",
                "Send a smaller image, or raise --max-body.",
            )

    def _next_event(self) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                self._http.receive_data(self._receive())
        except h11.RemoteProtocolError as error:
            # Its text quotes the request, which may hold the key.
            is_long = error.error_status_hint == HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE
            raise RefusedError(
                HTTPStatus(error.error_status_hint) if is_long else HTTPStatus.BAD_REQUEST,
                "The headers are too long." if is_long else "The request is cut short or not HTTP.",
                "Send plain HTTP/1.1, without TLS.",
            ) from None
        except TimeoutError:
            raise RefusedError(
                HTTPStatus.REQUEST_TIMEOUT,
                f"The request did not arrive in {self._limits.client_timeout:g} s.",
                "Send a smaller image, or raise --client-timeout.",
            ) from None
        return event

    def _receive(self) -> bytes:
        if (seconds_left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self._socket.settimeout(seconds_left)
        return self._socket.recv(_READ_BYTES)

    def _skip_what_has_arrived(self) -> bool:
        """Returns whether that was the whole request."""
        with suppress(h11.RemoteProtocolError):
            while self._http.their_state is h11.SEND_BODY:
                if self._http.next_event() is h11.NEED_DATA:
                    break
        return self._http.their_state not in (h11.IDLE, h11.SEND_BODY, h11.ERROR)

    def _encoded(self, reply: Reply, has_body: bool) -> bytes:
        headers = {
            "Date": formatdate(usegmt=True),
            "Content-Type": reply.content_type,
            "Content-Length": str(len(reply.body)),
            **_ALWAYS,
            **reply.headers,
            **({"Connection": "close"} if self._is_last_request else {}),
        }
        head = h11.Response(
            status_code=reply.status, headers=list(headers.items()), reason=reply.status.phrase
        )
        data = self._http.send(head)
        if has_body:
            data += self._http.send(h11.Data(reply.body))
        return data + self._http.send(h11.EndOfMessage())

    def _linger(self) -> None:
        """Closing with bytes unread resets the connection, and the client would lose our reply."""
        self._socket.shutdown(socket.SHUT_WR)
        self.waiting_since = time.monotonic()
        self._deadline = max(self._deadline, time.monotonic() + _LINGER_SECONDS)
        while self._receive():
            pass
