"""Finds the login in a URL as people type it, and names a URL without showing its secrets."""

import functools
import hmac
import os
import re
import secrets
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from yolo_rocm.cache import state_folder
from yolo_rocm.storage import replacing
from yolo_rocm.types import is_url

KEY_FILE = "url.key"

_USER = re.compile(r"[^:]+://(?!\[)[^:/]*:")
_USER_IN_MISTYPED_URL = re.compile(r".*?(?:rtsps?|rtmps?|https?):/*[^:/@]+:|[^:]*:", re.IGNORECASE)
# Cameras take these in the query, and some in the path. The short names also end ordinary words.
_SECRET_PARAMETER = re.compile(
    r"""(?:
        passw(?:or)?d | pwd | token | secret
        | (?: [?&;,./_~[-] | %3F | %26 | login | api | access | user | (?-i:[a-z](?=[A-Z])) )
          (?: pass\w* | pas | pw | psw | key | auth\w* | sig\w*
              | hmac | jwt | credentials | j?session(?:_?id)? )
        | [?&]_sid
    ) [\]_]* (?:=|%3D) ([^&]*)""",
    re.IGNORECASE | re.VERBOSE,
)
_SECRETS = [
    _SECRET_PARAMETER,
    *(
        re.compile(pattern, re.IGNORECASE)
        for pattern in (
            r"^[^:]+://([^:/@]+)@",  # A token in place of the user.
            r"^[^:]+://[^:/@[]+:(?![0-9]*(?:[/?#]|$))([^/@]+)[^@]*$",  # A login with no "@".
            r"[?&](?:u|usr|user|username)=[^&]*&p=([^&]*)",
            r"/(?:password|passwd|pwd)[:/]([^/?]+)",
            r"^rtsps?://[^/@]+(?:/[0-9]+)?/[a-z]\w*:([^/?@]+)/",  # A login as a folder.
            # The login of another URL, as in "?src=rtsp://admin:x@camera".
            r"=\w+(?:://|%3A%2F%2F)[\w.-]*(?::|%3A)([^&]*)(?:@|%40)",
        )
    ),
]
_LIKE_AN_ADDRESS = re.compile(r"[?&]|(password|passwd|pwd)=|^[0-9]+(\.[0-9]+){3}[:/]")
_HOST = re.compile(r"(\[[^\]/]+\]|[\w.-]+)(:[0-9]{1,5})?(?=[/?#]|$)")
_SURELY_A_HOST = re.compile(r"localhost|[0-9]+(\.[0-9]+){3}|\[.*")
_AT_IN_FILE_NAME = re.compile(
    r"@[^/@:?#]*\.(jpe?g|png|webp|avif|gif|mp4|mov)(?=[?#]|$)", re.IGNORECASE
)
_TAG = re.compile(r"#[0-9a-f]{12}$")
_ESCAPES = 'In a password, write "/" as %2F, "?" as %3F, "#" as %23 and "@" as %40.'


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
    values = "".join(_SECRET_PARAMETER.findall(address))
    is_doubtful = "#" in values or "@" in address or "%2F" in url
    return "Check the address and the password." + f" {_ESCAPES}" * is_doubtful


def redact(text: str) -> str:
    """Hides whatever is a secret in any reading, even if the URL is mistyped or has no scheme."""
    patterns = _SECRETS if is_url(text) or _LIKE_AN_ADDRESS.search(text) else []
    spans = [match.span(1) for pattern in patterns for match in pattern.finditer(text)]
    if "@" in text and (password := _password_span(text)):
        spans.append(password)
    if not spans or os.path.lexists(text):
        return text
    shown, position = "", 0
    for start, end in sorted(spans):
        if start > position:
            shown += f"{text[position:start]}***"
        position = max(position, end)
    return shown + text[position:]


def display_name(url: str) -> str:
    """The redacted URL, with a tag if more than a login's password is hidden."""
    shown = redact(url)
    is_whole = shown == url or split_login(shown).address == split_login(url).address
    return shown if is_whole else tagged(shown, url, user_key())


def tagged(shown: str, url: str, key: bytes) -> str:
    """The hash is keyed, so that a guess at the secret cannot be checked against it."""
    address = split_login(url).address.encode(errors="backslashreplace")
    return f"{shown}#{hmac.digest(key, address, 'sha256').hex()[:12]}"


def untagged(name: str) -> str:
    """The same on every machine, but shared by URLs that differ only in a secret."""
    return _TAG.sub("", name) if "***" in name else name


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


def _password_span(text: str) -> tuple[int, int] | None:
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
