"""Fetches images over HTTP, and tells them from videos and live streams."""

import http.client
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from yolo_rocm.errors import InputError, reason
from yolo_rocm.inputs.images import looks_like_image
from yolo_rocm.inputs.urls import redact, split_credentials

MAX_IMAGE_BYTES = 256_000_000
_FILES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi")
_MAX_PLAYLIST_BYTES = 4_000_000


def fetch_image(url: str, timeout_seconds: float) -> bytes:
    with _get(url, timeout_seconds) as response:
        if response.headers.get_content_maintype() == "multipart":
            raise InputError(
                f'"{redact(url)}" is a live stream, though it is named like an image.',
                'Add "#live" to the URL.',
            )
        return _body(response, b"", url)


def probe(url: str, timeout_seconds: float) -> bytes | Literal["video", "live"]:
    """An image's bytes, or else what kind of video the URL serves."""
    with _get(url, timeout_seconds) as response:
        has_length = response.length is not None
        content_type = response.headers.get("Content-Type", "").lower()
        if content_type.startswith("multipart/"):
            return "live"
        start = response.read(16)
        if start.startswith(b"#EXTM3U"):
            return _playlist_kind(url, response.read(_MAX_PLAYLIST_BYTES), timeout_seconds)
        is_image = looks_like_image(start) and not content_type.startswith("video/")
        if is_image or content_type.startswith(("image/", "text/")):
            return _body(response, start, url)
        # A recording can be sent in chunks too, and must not be replayed as if it were a camera.
        is_named_like_a_file = urllib.parse.urlsplit(response.url).path.lower().endswith(_FILES)
        return "video" if has_length or is_named_like_a_file else "live"


def _playlist_kind(url: str, playlist: bytes, timeout_seconds: float) -> Literal["video", "live"]:
    """An HLS playlist that has an end is a recording, of which no frame may be dropped."""
    lines = playlist.decode(errors="replace").splitlines()[1:]
    entries = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
    if b"#EXT-X-STREAM-INF" in playlist and entries:
        with _get(urllib.parse.urljoin(url, entries[0]), timeout_seconds) as variant:
            playlist = variant.read(_MAX_PLAYLIST_BYTES)
    return "video" if b"#EXT-X-ENDLIST" in playlist else "live"


def _body(response: Any, start: bytes, url: str) -> bytes:
    if (response.length or 0) <= MAX_IMAGE_BYTES:
        body = start + bytes(response.read(None if response.length else MAX_IMAGE_BYTES + 1))
        if len(body) <= MAX_IMAGE_BYTES:
            return body
    raise InputError(
        f'"{redact(url)}" is larger than {MAX_IMAGE_BYTES // 1_000_000} MB.', "Download it first."
    )


@contextmanager
def _get(url: str, timeout_seconds: float) -> Iterator[Any]:
    address, user, password = split_credentials(url) or (url, "", "")
    passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
    opener = urllib.request.OpenerDirector()
    for handler in (  # No file: or ftp: handler, so a redirect cannot reach one.
        urllib.request.ProxyHandler(),
        urllib.request.HTTPHandler(),
        urllib.request.HTTPSHandler(),
        urllib.request.HTTPRedirectHandler(),
        urllib.request.HTTPBasicAuthHandler(passwords),
        urllib.request.HTTPDigestAuthHandler(passwords),
        urllib.request.HTTPDefaultErrorHandler(),
        urllib.request.HTTPErrorProcessor(),
        urllib.request.UnknownHandler(),
    ):
        opener.add_handler(handler)
    opener.addheaders = [("User-Agent", "yolo-rocm")]
    try:
        address = urllib.parse.quote(address, safe="%/:=&?~#+!$,;'@()*[]")
        if user:
            site = urllib.parse.urljoin(address, "/")
            passwords.add_password(None, site, *map(urllib.parse.unquote, (user, password)))
        with opener.open(address, timeout=timeout_seconds) as response:
            yield response
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise InputError(
            f'Cannot fetch "{redact(url)}": {_cause(error)}.', "Check the address and the password."
        ) from None  # The original error can hold the password.


def _cause(error: Exception) -> str:
    if isinstance(error, urllib.error.HTTPError):
        error.close()
        return f"HTTP {error.code} {error.reason}"
    if isinstance(error, ValueError | http.client.InvalidURL):
        return "the address is not valid"
    inner = getattr(error, "reason", None)
    return reason(inner if isinstance(inner, OSError) else error)
