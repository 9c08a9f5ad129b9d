"""The socket that Frigate connects to, and the one thread that uses it."""

import ipaddress
import logging
import os
import stat
import threading
from collections import deque
from functools import partial

import zmq

from yolo_rocm.errors import SettingError, YoloRocmError, reason
from yolo_rocm.serve.frigate import Frames, Protocol
from yolo_rocm.serve.service import Services
from yolo_rocm.settings.server import ServerSettings
from yolo_rocm.system.posix_files import is_socket_abandoned

log = logging.getLogger(__name__)

_LINGER_MS = 500
_UNREAD_PER_CLIENT = 2
"""A REQ client has one request out at a time."""
_LONGEST_ENVELOPE = 4
"""The sender, a proxy or a request id, and the empty frame that ends it."""


class ZmqServer:
    def __init__(self, services: Services, settings: ServerSettings) -> None:
        self._context = zmq.Context()
        self._router = self._context.socket(zmq.ROUTER)
        self._router.linger = _LINGER_MS
        self._router.rcvhwm = _UNREAD_PER_CLIENT
        self._router.maxmsgsize = max(settings.body_bytes, settings.upload_bytes)
        try:
            self.endpoint = bind(self._router, settings.zmq or "")
        except BaseException:
            self._context.destroy()
            raise
        self._protocol = Protocol(services, settings)
        # Only one thread may use the socket, so others queue their replies and wake it.
        self._outbox: deque[tuple[Frames, Frames]] = deque()
        self._wakeup, self._wakeup_lock = os.eventfd(0, os.EFD_CLOEXEC), threading.Lock()
        self._in_flight = 0
        self._is_closing = False
        self._thread = threading.Thread(target=self._serve, name="zmq", daemon=True)
        self._thread.start()
        log.info("Listening on %s", self.endpoint)

    def close(self) -> None:
        """Takes no more requests, and answers those that it has taken."""
        if self._is_closing:
            return
        self._is_closing = True
        os.eventfd_write(self._wakeup, 1)
        self._thread.join()
        self._protocol.close()
        self._context.destroy()
        with self._wakeup_lock:
            os.close(self._wakeup)

    def _serve(self) -> None:
        poller = zmq.Poller()
        poller.register(self._router, zmq.POLLIN)
        poller.register(self._wakeup, zmq.POLLIN)
        while not self._is_closing:
            ready = dict(poller.poll())
            if self._wakeup in ready:
                self._send_replies()
            if self._router in ready:
                self._receive()
        self._protocol.stop_waiting()
        while self._in_flight:
            self._send_replies()

    def _receive(self) -> None:
        frames = [frame.buffer for frame in self._router.recv_multipart(copy=False)]
        lengths = [len(frame) for frame in frames[:_LONGEST_ENVELOPE]]
        if 0 not in lengths:
            return  # Not from a REQ socket, so there is no way to address a reply.
        start = lengths.index(0) + 1
        envelope = [bytes(frame) for frame in frames[:start]]
        self._in_flight += 1
        self._protocol.handle(envelope[0], frames[start:], partial(self._post, envelope))

    def _post(self, envelope: Frames, reply: Frames) -> None:
        with self._wakeup_lock:
            self._outbox.append((envelope, reply))
            os.eventfd_write(self._wakeup, 1)

    def _send_replies(self) -> None:
        os.eventfd_read(self._wakeup)
        while self._outbox:
            envelope, reply = self._outbox.popleft()
            self._in_flight -= 1
            if reply:
                # A ROUTER never blocks: it drops what a client has left behind or will not read.
                self._router.send_multipart(envelope + reply)


def bind(router: "zmq.Socket[bytes]", endpoint: str) -> str:
    """Returns the real endpoint, which differs if the port was left open."""
    scheme, _, address = endpoint.partition("://")
    if scheme not in ("tcp", "ipc") or not address or not _has_valid_port(scheme, address):
        raise SettingError(
            f'--zmq: "{endpoint}" is not an endpoint.',
            "Use tcp://127.0.0.1:5555, or ipc:///path/to/socket.",
        )
    if scheme == "ipc":
        _check_vacant(address)
    router.ipv6 = address.startswith("[")
    try:
        router.bind(f"{scheme}://{address.replace('localhost:', '127.0.0.1:', scheme == 'tcp')}")
    except zmq.ZMQError as error:
        raise YoloRocmError(
            f"Cannot listen on {endpoint}: {reason(error)}.",
            "Give --zmq a free port on one of this machine's IP addresses, "
            "or a short path in a folder that you can write to.",
        ) from error
    bound = router.getsockopt_string(zmq.LAST_ENDPOINT)
    if scheme == "tcp" and not _is_loopback(bound):
        log.warning(
            "%s is open to the network, and Frigate's protocol has no authentication: "
            "--api-key does not cover it. Let only Frigate through the firewall.",
            bound,
        )
    return bound


def _has_valid_port(scheme: str, address: str) -> bool:
    """libzmq would wrap 70000 round to 4464."""
    port = address.rpartition(":")[2]
    return scheme == "ipc" or port == "*" or (port.isdecimal() and int(port) < 2**16)


def _check_vacant(path: str) -> None:
    """libzmq deletes whatever is at the path. Allow that only for a socket that is not in use."""
    try:
        mode = os.lstat(path).st_mode
    except OSError:
        return
    if not stat.S_ISSOCK(mode):
        raise YoloRocmError(f'"{path}" exists, and is not a socket.', "Give --zmq another path.")
    if not is_socket_abandoned(path):
        raise YoloRocmError(
            f'The socket "{path}" is in use.', "Stop the other server, or give --zmq another path."
        )


def _is_loopback(bound: str) -> bool:
    host = bound.removeprefix("tcp://").rpartition(":")[0].strip("[]")
    return ipaddress.ip_address(host).is_loopback
