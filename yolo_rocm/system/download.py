"""The HTTP client, and downloads of files whose hash is known.

Importing `httpx2` is slow, so this module is imported only to make a request.
"""

import functools
import hashlib
import logging
import re
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.cookiejar import CookieJar, DefaultCookiePolicy
from pathlib import Path
from urllib.parse import unquote

import httpx2

from yolo_rocm.errors import ModelError, UnreachableError, reason
from yolo_rocm.system.files import replacing, sha256, writing
from yolo_rocm.system.progress import slow_step

# A dead host should fail in seconds, but a live one may be slow to answer.
TIMEOUT = httpx2.Timeout(120, connect=5)
# The last two are for a malformed address and for a form of Digest that httpx2 lacks.
REQUEST_ERRORS = (httpx2.HTTPError, httpx2.InvalidURL, ValueError, NotImplementedError)
_MAX_REDIRECTS = 10

# Below this level they log URLs and headers, which can hold a password or a signature.
logging.getLogger("httpx2").setLevel(logging.WARNING)
logging.getLogger("httpcore2").setLevel(logging.WARNING)


@functools.cache
def _client() -> httpx2.Client:
    # Connections are not reused, because cameras close them without notice.
    headers = {"User-Agent": "yolo-rocm", "Accept-Encoding": "identity", "Connection": "close"}
    try:
        return httpx2.Client(
            headers=headers,
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
            verify=ssl.create_default_context(),  # The default reloads the store per connection.
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0),
            follow_redirects=True,
            max_redirects=_MAX_REDIRECTS,
        )
    except (ValueError, httpx2.InvalidURL):
        raise httpx2.ProxyError("HTTP_PROXY, HTTPS_PROXY or ALL_PROXY is not valid") from None


@contextmanager
def get(
    url: str,
    timeout: float | httpx2.Timeout,
    headers: dict[str, str] | None = None,
    login: tuple[str, str] | None = None,
) -> Iterator[httpx2.Response]:
    """A successful response with its body unread. `login` is sent only if that host asks."""
    request = _client().build_request("GET", url, headers=headers, timeout=timeout)
    response = _client().send(request, stream=True)
    challenged: set[httpx2.URL] = set()
    while login and response.status_code == 401 and response.url.netloc == request.url.netloc:
        if response.url in challenged or len(challenged) > _MAX_REDIRECTS:
            break
        challenged.add(response.url)
        response.close()
        response = _client().send(_with_login(response, login), stream=True)
    with closing(response):
        yield response.raise_for_status()


def post(url: str, body: bytes, headers: httpx2.Headers, timeout: float) -> int:
    """The status. A redirect is not followed: it could drop the body or leak the headers."""
    request = _client().build_request("POST", url, content=body, headers=headers, timeout=timeout)
    with closing(_client().send(request, stream=True, follow_redirects=False)) as response:
        return response.status_code


def _with_login(challenge: httpx2.Response, login: tuple[str, str]) -> httpx2.Request:
    """The request again, with Digest authentication if the server offers it, or else Basic."""
    digest = httpx2.DigestAuth(*login).auth_flow(challenge.request)
    next(digest)
    with suppress(StopIteration):
        return digest.send(challenge)
    if "basic" not in challenge.headers.get("WWW-Authenticate", "").lower():
        challenge.raise_for_status()
    return next(httpx2.BasicAuth(*login).auth_flow(challenge.request))


def body_length(response: httpx2.Response) -> int | None:
    length = response.headers.get("Content-Length")
    return None if length is None or "Transfer-Encoding" in response.headers else int(length)


def describe(error: BaseException) -> str:
    """One of `REQUEST_ERRORS` as a clause that holds no URL."""
    if isinstance(error, httpx2.HTTPStatusError):
        return f"HTTP {error.response.status_code} {error.response.reason_phrase}"
    if isinstance(error, ValueError | httpx2.InvalidURL | httpx2.LocalProtocolError):
        return "the address is not valid"
    if isinstance(error, httpx2.RemoteProtocolError):  # Its text can quote a header.
        is_closed = "closed" in str(error) or "disconnected" in str(error)
        return "the connection closed early" if is_closed else "the reply is not valid HTTP"
    return re.sub(r"^\[Errno -?\d+\] ", "", reason(error))


def download_error(url: str, error: Exception) -> UnreachableError:
    cause = describe(error)
    if isinstance(response := getattr(error, "response", None), httpx2.Response):
        cause = f"HTTP Error {response.status_code}: {response.reason_phrase}"
    return UnreachableError(
        f"Cannot download {url}: {cause}.",
        "Check the connection, or pass a local file with --model.",
    )


def download(
    url: str,
    expected_hash: str,
    target: Path,
    mismatch_hint: str,
    headers: dict[str, str] | None = None,
) -> None:
    """`target` appears only when it is whole and has the hash: a SHA-256, or git's for a blob."""
    kind, hash_of = ("git hash", _git_hash) if len(expected_hash) == 40 else ("SHA-256", sha256)
    step = f"Downloading {unquote(url.rpartition('/')[2])}"
    try:
        with get(url, TIMEOUT, headers) as response, writing(target), replacing(target) as scratch:
            with scratch.open("wb") as file, slow_step(step, body_length(response)) as tick:
                for chunk in response.iter_raw():
                    file.write(chunk)
                    tick(file.tell())
            if (found := hash_of(scratch)) != expected_hash:
                raise ModelError(
                    f"{url} has the {kind} {found}, not {expected_hash}, so it was discarded.",
                    mismatch_hint,
                )
    except REQUEST_ERRORS as error:
        raise download_error(url, error) from None  # The original can hold a signed URL.


def _git_hash(path: Path) -> str:
    header = b"blob %d\0" % path.stat().st_size
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha1(header)).hexdigest()
