"""Who may ask."""

import hashlib
import hmac
import os
import re
from http import HTTPStatus
from ipaddress import ip_address

from yolo_rocm.serve.http.exchange import HttpRequest, RefusedError
from yolo_rocm.serve.options import ServerOptions

_PORT = re.compile(r":\d*$")


class Access:
    def __init__(self, options: ServerOptions, is_loopback: bool) -> None:
        self._digest = None if options.api_key is None else _digest(os.fsencode(options.api_key))
        self._local_names = {"localhost", options.host.lower()} if is_loopback else None

    def check_site(self, request: HttpRequest) -> None:
        """Keeps other sites from reaching us through a visitor's browser."""
        host = request.headers.get("host", "localhost").lower()
        name = _PORT.sub("", host).strip("[]").removesuffix(".")
        if self._local_names and name not in self._local_names and not _is_local_address(name):
            raise RefusedError(
                HTTPStatus.FORBIDDEN,
                "The Host header names another machine, and this server listens on loopback.",
                "Call it as localhost or 127.0.0.1, or start it with another --host.",
            )
        # A key does this job too, and also works behind a proxy that rewrites Host.
        origin = request.headers.get("origin")
        if self._digest is None and origin and origin.lower().partition("://")[2] != host:
            raise RefusedError(
                HTTPStatus.FORBIDDEN,
                "The request comes from another site's page.",
                "Use this server's own page, or set an API key.",
            )

    def allows(self, key: bytes | None) -> bool:
        if self._digest is None:
            return True
        return key is not None and hmac.compare_digest(_digest(key), self._digest)

    def check_key(self, key: bytes | None) -> None:
        if not self.allows(key):
            raise RefusedError(
                HTTPStatus.UNAUTHORIZED,
                "The API key is wrong." if key else "This server needs an API key.",
                'Send it as the form field api_key, or as "Authorization: Bearer KEY".',
                **{"WWW-Authenticate": "Bearer"},
            )


def key_in_headers(request: HttpRequest) -> bytes | None:
    scheme, _, key = request.headers.get("authorization", "").partition(" ")
    return key.strip(" ").encode("latin-1") if scheme.lower() == "bearer" else None


def _digest(key: bytes) -> bytes:
    """Digests are compared, so that the time taken does not tell the key's length either."""
    return hashlib.sha256(key).digest()


def _is_local_address(name: str) -> bool:
    try:
        address = ip_address(name)
    except ValueError:
        return False
    return address.is_loopback or address.is_unspecified
