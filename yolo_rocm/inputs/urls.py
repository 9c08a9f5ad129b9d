"""Fetches images over HTTP, tells them from videos and streams, and hides passwords in URLs."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple
from urllib.parse import quote, unquote, urljoin

from yolo_rocm.errors import InputError
from yolo_rocm.inputs.images import looks_like_image
from yolo_rocm.types import is_url

MAX_IMAGE_BYTES = 256_000_000
_MAX_PLAYLIST_BYTES = 4_000_000
_VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi")

# Up to the last "@", since people paste passwords that hold "@", "/" or "#" unescaped.
_USER_PASSWORD = re.compile(r"^([^:]+://[^:/]*:)(.*)(@[^@]*)$", re.DOTALL)
_HTTP_PORT_AND_PATH = re.compile(r"https?://[^:/]*:[0-9]{1,5}/", re.IGNORECASE)
# Also in a mistyped URL, or one with text before it.
_PASSWORD_ANYWHERE = re.compile(r"((?:rtsps?|rtmps?|https?):/*[^:/@]+:).*@", re.IGNORECASE)
_TOKEN_AS_USER = re.compile(r"^([^:]+://)[^:/@]+@")
# Cameras take these in the query, and some in the path.
_SECRET_PARAMETER = re.compile(
    r"((?:[?&;/_-]|login|api|access)(?:pass\w*|pas|pwd?|psw|token|key|secret|auth\w*|sig\w*)=)[^&]*",
    re.IGNORECASE,
)


def split_credentials(url: str) -> tuple[str, str, str] | None:
    """The URL without its user and password, and those two. None if it has no password."""
    match = _USER_PASSWORD.match(url)
    if match is None or _HTTP_PORT_AND_PATH.match(url):  # host:80/a@b has no password.
        return None
    scheme, _, user = match[1][:-1].partition("://")
    return f"{scheme}://{match[3][1:]}", user, match[2]


def redact(url: str) -> str:
    if not is_url(url):
        return _PASSWORD_ANYWHERE.sub(r"\1***@", url)
    if credentials := split_credentials(url):
        url = credentials[0].replace("://", f"://{credentials[1]}:***@", 1)
    return _SECRET_PARAMETER.sub(r"\1***", _TOKEN_AS_USER.sub(r"\1***@", url))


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
    from yolo_rocm.download import REQUEST_ERRORS, body_length, describe, get

    address, user, password = split_credentials(url) or (url, "", "")
    login = (unquote(user), unquote(password)) if user else None
    try:
        address = quote(address, safe="%/:=&?~#+!$,;'@()*[]")
        with get(address, timeout_seconds, login=login) as reply:
            content_type = reply.headers.get("Content-Type", "").lower()
            yield _Response(reply.url.path, content_type, body_length(reply), reply.iter_raw())
    except REQUEST_ERRORS as error:
        raise InputError(
            f'Cannot fetch "{redact(url)}": {describe(error)}.',
            "Check the address and the password.",
        ) from None  # The original error can hold the password.
