"""Fetches one file whose hash is known."""

import hashlib
import http.client
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from email.message import Message
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from yolo_rocm.errors import ModelError, UnreachableError, reason
from yolo_rocm.progress import slow_step
from yolo_rocm.storage import replacing, sha256, writing

CONNECT_SECONDS = 5
STALL_SECONDS = 120
_CHECK_THE_CONNECTION = "Check the connection, or pass a local file with --model."


class RefusedError(UnreachableError):
    """A server answered with an error status."""

    status: int
    headers: Message


@dataclass(frozen=True)
class Reply:
    url: str
    """The one asked for. A redirect's may hold a signature, so it is never shown."""
    headers: list[Message]
    """Of each redirect, and last of the body."""
    body: http.client.HTTPResponse


class _PatientOnceConnected(http.client.HTTPConnection):
    """A dead host should fail in seconds, but a live one may be slow to answer."""

    def connect(self) -> None:
        super().connect()
        self.sock.settimeout(STALL_SECONDS)


class _HttpsConnection(_PatientOnceConnected, http.client.HTTPSConnection):
    pass


class _HttpsHandler(urllib.request.HTTPSHandler):
    def https_open(self, req: urllib.request.Request) -> http.client.HTTPResponse:
        return self.do_open(_HttpsConnection, req)


class _Redirects(urllib.request.HTTPRedirectHandler):
    """Records each redirect, and lets a token follow only those that stay on the same server."""

    def __init__(self) -> None:
        self.headers: list[Message] = []

    def redirect_request(
        self, req: urllib.request.Request, fp: Any, code: int, msg: str, headers: Any, newurl: str
    ) -> urllib.request.Request | None:
        if urlsplit(newurl).scheme not in ("http", "https"):
            return None
        self.headers.append(headers)
        following = super().redirect_request(req, fp, code, msg, headers, newurl)
        authorization = req.get_header("Authorization")
        if following and authorization and urlsplit(newurl)[:2] == urlsplit(req.full_url)[:2]:
            following.add_unredirected_header("Authorization", authorization)
        return following


def download(url: str, expected_sha256: str, target: Path) -> None:
    hint = (
        "Its publisher may have replaced it. If you trust the new file, "
        "download it yourself and pass it with --model."
    )
    with opened(url) as reply:
        save(reply, expected_sha256, target, hint)


@contextmanager
def opened(url: str, token: str = "", method: str = "GET") -> Iterator[Reply]:
    redirects = _Redirects()
    with _fetching(url):
        request = urllib.request.Request(url, method=method)
        if token:
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        opener = urllib.request.build_opener(_HttpsHandler, redirects)
        response = opener.open(request, timeout=CONNECT_SECONDS)
    with response:
        yield Reply(url, [*redirects.headers, response.headers], response)


def save(reply: Reply, expected_hash: str, target: Path, mismatch_hint: str) -> None:
    """`target` appears only when it is whole and has the hash: a SHA-256, or git's for a blob."""
    kind, hash_of = ("git hash", _git_hash) if len(expected_hash) == 40 else ("SHA-256", sha256)
    with writing(target), replacing(target) as scratch:
        _receive(reply, scratch)
        if (found := hash_of(scratch)) != expected_hash:
            raise ModelError(
                f"{reply.url} has the {kind} {found}, not {expected_hash}, so it was discarded.",
                mismatch_hint,
            )


def _receive(reply: Reply, path: Path) -> None:
    total_bytes = reply.body.length
    name = unquote(reply.url.rpartition("/")[2])
    with path.open("wb") as file, slow_step(f"Downloading {name}", total_bytes) as tick:
        while True:
            with _fetching(reply.url):
                chunk = reply.body.read1(1 << 20)
                if not chunk and total_bytes and file.tell() < total_bytes:
                    raise ConnectionError("the connection closed early")
            if not chunk:
                break
            file.write(chunk)
            tick(file.tell())


def _git_hash(path: Path) -> str:
    header = b"blob %d\0" % path.stat().st_size
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha1(header)).hexdigest()


@contextmanager
def _fetching(url: str) -> Iterator[None]:
    try:
        yield
    except urllib.error.HTTPError as error:
        error.close()
        refusal = RefusedError(f"Cannot download {url}: {reason(error)}.", _CHECK_THE_CONNECTION)
        refusal.status, refusal.headers = error.code, error.headers
        raise refusal from error
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", None)
        raise UnreachableError(
            f"Cannot download {url}: {reason(cause if isinstance(cause, OSError) else error)}.",
            _CHECK_THE_CONNECTION,
        ) from error
