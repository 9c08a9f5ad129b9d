"""Finds the login in a URL as people type it, and names a URL without showing its secrets."""

import functools
import hmac
import os
import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from yolo_rocm.inputs.url_parts import HIDDEN, is_known, shown_tail
from yolo_rocm.system.cache import state_folder
from yolo_rocm.system.files import replacing
from yolo_rocm.types import Source, is_url

KEY_FILE = "url.key"

_USER = re.compile(r"[^:]+://(?!\[)[^:/]*:")
_USER_IN_MISTYPED_URL = re.compile(r".*?(?:rtsps?|rtmps?|https?):/*[^:/@]+:|[^:]*:", re.IGNORECASE)
_SCHEME = re.compile(
    r"^([a-z][a-z0-9+.-]+)://|\b(rtsps?|rtmps?|https?)(?::/+|//|:(?=[\w-]+[.:]))", re.IGNORECASE
)
_LIKE_AN_ADDRESS = re.compile(
    r"""[?&][\w.\[\]-]+= | (?:password|passwd|pwd)= | \.(?:jpe?g|png|webp|mp4|m3u8)[?#;]\w
    | ^(?=.*[?&]) .* (?:pass|pw|token|key|secret|auth|sig)\w*=
    | ^(?: [0-9]+(?:\.[0-9]+){3}[:/] | [a-z][\w.-]*:[0-9]{2,5}/ | localhost/
         | [\w.-]+\.(?:com|org|net|io|tv|local|lan)/ )""",
    re.VERBOSE,
)
_AUTHORITY = re.compile(r"(?:([^/?#]*)@)?(?:\[[^\]/]+\]|[\w.%-]*)(?::[0-9]*(?![^/?#]))?([^/?#]*)")
_PLAIN_USER = re.compile(r"[^\W\d](?:[^\W\d]|[.-]){0,14}[0-9]{0,3}")
_PLACEHOLDER = re.compile(r".?|x-oauth-basic|api_token")
"""With such a password, the user is the token."""
_NAMED_SECRET = re.compile(r"(?:pass|pw|token|key|secret)\w*=([^&]*)", re.IGNORECASE)
_TOKEN_WITH_RAW_MARK = re.compile(r"[^:/@?#]*(?=[?#][^:/@]*@)")
_HOST = re.compile(r"(\[[^\]/]+\]|[\w.-]+)(:[0-9]{1,5})?(?=[/?#]|$)")
_SURELY_A_HOST = re.compile(r"localhost|[0-9]+(\.[0-9]+){3}|\[.*")
_AT_IN_FILE_NAME = re.compile(
    r"@[^/@:?#]*\.(jpe?g|png|webp|avif|gif|mp4|mov)(?=[?#]|$)", re.IGNORECASE
)
_TAG = re.compile(r"#[0-9a-f]{12}$")
_ESCAPES = 'In a password, write "/" as %2F, "?" as %3F, "#" as %23 and "@" as %40.'


@dataclass(frozen=True, eq=False)
class UrlSource(Source):
    given: str = field(default="", repr=False)
    """The URL as it was typed, from which shards and resumed runs work out its other names."""

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"given": ""}


class Login(NamedTuple):
    address: str
    """The URL without the user and password."""
    user: str = ""
    password: str = ""


def split_login(url: str) -> Login:
    """A raw "/", "?", "#" or "@" in a password gives a URL several readings.

    The likeliest host wins. On a tie, "name:80/" is a host, or else the last "@" counts.
    """
    user = _USER.match(url)
    if user is None:
        return Login(url)
    scheme, _, name = user[0][:-1].partition("://")
    first_host = url[user.end() - len(name.rpartition("@")[2]) - 1 :]
    readings = [(_host_rank(first_host, follows_login=False), Login(url))]
    for at in _login_ends(url, user.end()):
        login = Login(f"{scheme}://{url[at + 1 :]}", name, url[user.end() : at])
        readings.append((_host_rank(url[at + 1 :], follows_login=True), login))
    return max(readings, key=lambda reading: reading[0])[1]


def escape_login(url: str) -> str:
    """The URL in the form that every library reads as `split_login` does."""
    address, user, password = split_login(url)
    if address == url:
        return url
    login = quote(f"{user}:{password}", safe="%!$&'()*+,;=:@", errors="surrogateescape")
    return address.replace("://", f"://{login}@", 1)


def address_hint(url: str) -> str:
    """What to do about a URL that did not open."""
    address = split_login(url).address
    is_doubtful = "#" in "".join(_NAMED_SECRET.findall(address)) or "@" in address or "%2F" in url
    return "Check the address and the password." + f" {_ESCAPES}" * is_doubtful


def redact(text: str) -> str:
    """Hides all that is not known to be harmless, even if the URL is mistyped or has no scheme."""
    scheme = _SCHEME.search(text)
    password = password_span(text) if "@" in text else None
    if not (scheme or password or _LIKE_AN_ADDRESS.search(text)):
        return text
    if scheme and password and password[0] < scheme.end():  # It is a part of the password.
        scheme = None
    start, kind = (scheme.end(), (scheme[1] or scheme[2]).lower()) if scheme else (0, "")
    if password and not scheme and "/" in text[: password[0]]:  # Such as "photos/12:30@door.png".
        start = text.rindex("/", 0, password[0]) + 1
        shown = _without_password(text[:start], kind) + _with_password(text, start, password, kind)
    elif password:
        shown = text[:start] + _with_password(text, start, password, kind)
    else:
        shown = text[:start] + _without_password(text[start:], kind)
    return text if shown == text or os.path.lexists(text) else shown


def display_name(url: str, key: bytes | None = None) -> str:
    """The redacted URL, with a tag if more than a login's password is hidden."""
    if (shown := redact(url)) == url:
        return url
    login, shown_login = split_login(url), split_login(shown)
    user = "" if login.user == shown_login.user or login.address == url else f"{login.user}@"
    if not user and login.address == shown_login.address:
        return shown
    return tagged(shown, user + login.address, key or user_key())


def tagged(shown: str, address: str, key: bytes) -> str:
    """The hash is keyed, so that a guess at the secret cannot be checked against it."""
    digest = hmac.digest(key, address.encode(errors="backslashreplace"), "sha256")
    return f"{shown}#{digest.hex()[:12]}"


def renamed_with(source: Source, key: Callable[[], bytes]) -> Source:
    """With the tag that a job's own key gives it. The key is asked for only if there is a tag."""
    if not isinstance(source, UrlSource) or untagged(source.name) == source.name:
        return source
    return (
        source if key() == user_key() else replace(source, name=display_name(source.given, key()))
    )


def untagged(name: str) -> str:
    """The same on every machine, but shared by URLs that differ only in a secret."""
    return _TAG.sub("", name) if HIDDEN in name else name


def user_key() -> bytes:
    return _key_in(state_folder())


def stored_key(path: Path, default: bytes) -> bytes:
    if not path.exists():
        with replacing(path, durable=True) as scratch:
            scratch.touch(0o600)
            scratch.write_bytes(default)
    return path.read_bytes()


@functools.cache
def _key_in(folder: Path) -> bytes:
    key = secrets.token_bytes(32)
    try:
        return stored_key(folder / KEY_FILE, key)
    except OSError:  # With nowhere to write, tags hold for this process only.
        return key


def _without_password(address: str, scheme: str) -> str:
    """`address` starts at the host, or at a token that stands in the place of a login."""
    if scheme and (token := _TOKEN_WITH_RAW_MARK.match(address)):
        return HIDDEN + shown_tail(address[token.end() :], scheme)
    authority = _AUTHORITY.match(address)
    assert authority
    if _NAMED_SECRET.search(authority[1] or ""):  # The "@" is a part of that secret.
        return HIDDEN
    shown = address[: authority.start(2)]
    if authority[1]:
        shown = HIDDEN + shown[authority.end(1) :]
    if stray := authority[2]:  # Such as a password with no "@" after it.
        shown += stray[0] + HIDDEN
    return shown + shown_tail(address[authority.end() :], scheme)


def _with_password(text: str, start: int, span: tuple[int, int], scheme: str) -> str:
    """The text from `start`. The password runs to the last "@", which may lie in another part."""
    user, password, rest = text[start : span[0] - 1], text[slice(*span)], text[span[1] + 1 :]
    name, at, domain = user.partition("@")
    is_host = re.match(r"[0-9]+/", password) and _HOST.fullmatch(user)
    is_plain = is_host or (_PLAIN_USER.fullmatch(user) and not _PLACEHOLDER.fullmatch(password))
    login = f"{user if is_plain or not name else HIDDEN + at + domain}:{HIDDEN}"
    is_doubtful = is_url(text) and not split_login(text).address.endswith(f"://{rest}")
    if is_doubtful or _NAMED_SECRET.search(password):
        # What follows the "@" is likelier the end of a value or a folder than a host.
        if "=" in password:
            _, separator, others = rest.partition("&")
            return login + separator + shown_tail(f"?{others}", scheme)[1:]
        host = re.split("[/?#]", rest)[0]
        if not is_known(host):
            return login + shown_tail(rest[len(host) :], scheme)
    return f"{login}@{_without_password(rest, scheme)}"


def password_span(text: str) -> tuple[int, int] | None:
    """Where a login's password is in any reading. Shards depend on it, so it must not change."""
    user = (_USER if is_url(text) else _USER_IN_MISTYPED_URL).match(text)
    if user is None or not (ends := _login_ends(text, user.end())):
        return None
    host = _HOST.match(text.partition("://")[2])
    return None if host and _SURELY_A_HOST.fullmatch(host[1]) else (user.end(), ends[0])


def _login_ends(text: str, start: int) -> list[int]:
    """Where each "@" is that could end a login, the last first. That of "a@2x.png" cannot."""
    places = [match.start() for match in re.finditer("@", text) if match.start() >= start]
    return [
        at
        for at in reversed(places)
        if not ("/" in text[start:at] and _AT_IN_FILE_NAME.match(text, at))
    ]


def _host_rank(text: str, follows_login: bool) -> int:
    """How much the start of `text` looks like a host. A port alone could start a password."""
    host = _HOST.match(text)
    if host is None:
        return 0
    if _SURELY_A_HOST.fullmatch(host[1]):
        return 4
    if not follows_login:
        return 2
    return 3 if host[2] else 2 if "." in host[1] else 1
