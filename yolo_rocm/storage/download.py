"""Fetches one file whose hash is known."""

import hashlib
import http.client
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from yolo_rocm.errors import ModelError, UnreachableError, reason
from yolo_rocm.progress import slow_step
from yolo_rocm.storage.files import replacing

CONNECT_SECONDS = 5
STALL_SECONDS = 120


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


def download(url: str, expected_sha256: str, target: Path) -> None:
    """`target` appears only when it is whole and has the expected hash."""
    with _fetching(url):
        response = urllib.request.build_opener(_HttpsHandler).open(url, timeout=CONNECT_SECONDS)
    total_bytes = response.length
    digest = hashlib.sha256()
    with (
        response,
        replacing(target) as scratch,
        scratch.open("wb") as file,
        slow_step(f"Downloading {url.rpartition('/')[2]}", total_bytes) as tick,
    ):
        while True:
            with _fetching(url):
                chunk = response.read1(1 << 20)
                if not chunk and total_bytes and file.tell() < total_bytes:
                    raise ConnectionError("the connection closed early")
            if not chunk:
                break
            digest.update(chunk)
            file.write(chunk)
            tick(file.tell())
        if digest.hexdigest() != expected_sha256:
            raise ModelError(
                f"{url} has the SHA-256 {digest.hexdigest()}, not {expected_sha256}, "
                "so it was discarded.",
                "Its publisher may have replaced it. If you trust the new file, "
                "download it yourself and pass it with --model.",
            )


@contextmanager
def _fetching(url: str) -> Iterator[None]:
    try:
        yield
    except (OSError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", None)
        raise UnreachableError(
            f"Cannot download {url}: {reason(cause if isinstance(cause, OSError) else error)}.",
            "Check the connection, or pass a local file with --model.",
        ) from error
