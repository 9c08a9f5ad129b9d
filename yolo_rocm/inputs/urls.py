"""Fetches images over HTTP, and tells them from videos and streams."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple
from urllib.parse import quote, unquote, urljoin

from yolo_rocm.errors import InputError
from yolo_rocm.inputs.credentials import address_hint, redact, split_login
from yolo_rocm.inputs.images import looks_like_image

MAX_IMAGE_BYTES = 256_000_000
_MAX_PLAYLIST_BYTES = 4_000_000
_VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi")


class _Response(NamedTuple):
    path: str
    """After any redirects."""
    content_type: str
    length: int | None
    chunks: Iterator[bytes]

    def read(self, limit: int, start: bytes = b"") -> bytes:
        """`start` and the chunks that follow, until the body ends or exceeds `limit` bytes."""
        body = bytearray(start)
        while len(body) <= limit and (chunk := next(self.chunks, b"")):
            body += chunk
        return bytes(body)


def fetch_image(url: str, timeout_seconds: float) -> bytes:
    with _get(url, timeout_seconds) as response:
        if response.content_type.startswith("multipart/"):
            raise InputError(
                f'"{redact(url)}" is a live stream, though it is named like an image.',
                'Add "#live" to the URL.',
            )
        return _image_bytes(response, b"", url)


def probe(url: str, timeout_seconds: float) -> bytes | Literal["video", "live"]:
    """An image's bytes, or else what kind of video the URL serves."""
    with _get(url, timeout_seconds) as response:
        if response.content_type.startswith("multipart/"):
            return "live"
        start = response.read(15)
        if start.startswith(b"#EXTM3U"):
            return _playlist_kind(url, response.read(_MAX_PLAYLIST_BYTES, start), timeout_seconds)
        is_image = looks_like_image(start[:16]) and not response.content_type.startswith("video/")
        if is_image or response.content_type.startswith(("image/", "text/")):
            return _image_bytes(response, start, url)
        # A recording can be sent in chunks too, and must not be replayed as if it were a camera.
        is_file = response.length is not None or response.path.lower().endswith(_VIDEO_SUFFIXES)
        return "video" if is_file else "live"


def _playlist_kind(url: str, playlist: bytes, timeout_seconds: float) -> Literal["video", "live"]:
    """An HLS playlist that has an end is a recording, of which no frame may be dropped."""
    lines = playlist.decode(errors="replace").splitlines()
    entries = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
    if b"#EXT-X-STREAM-INF" in playlist and entries:
        with _get(urljoin(url, entries[0]), timeout_seconds) as variant:
            playlist = variant.read(_MAX_PLAYLIST_BYTES)
    return "video" if b"#EXT-X-ENDLIST" in playlist else "live"


def _image_bytes(response: _Response, start: bytes, url: str) -> bytes:
    if (response.length or 0) <= MAX_IMAGE_BYTES:
        body = response.read(MAX_IMAGE_BYTES, start)
        if len(body) <= MAX_IMAGE_BYTES:
            return body
    raise InputError(
        f'"{redact(url)}" is larger than {MAX_IMAGE_BYTES // 1_000_000} MB.', "Download it first."
    )


@contextmanager
def _get(url: str, timeout_seconds: float) -> Iterator[_Response]:
    from yolo_rocm.system.download import REQUEST_ERRORS, body_length, describe, get

    address, user, password = split_login(url)
    login = (unquote(user), unquote(password)) if user or password else None
    try:
        address = quote(address, safe="%/:=&?~#+!$,;'@()*[]")
        with get(address, timeout_seconds, login=login) as reply:
            content_type = reply.headers.get("Content-Type", "").lower()
            yield _Response(reply.url.path, content_type, body_length(reply), reply.iter_raw())
    except REQUEST_ERRORS as error:
        raise InputError(
            f'Cannot fetch "{redact(url)}": {describe(error)}.',
            address_hint(url),
        ) from None  # The original error can hold the password.
