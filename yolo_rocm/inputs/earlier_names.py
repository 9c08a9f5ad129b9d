"""The names that earlier releases gave to URLs, when they hid only the secrets that they knew.

Stored rows hold these names and shards go by them, so nothing here may change. Never show one.
"""

import os
import re
from collections.abc import Callable

from yolo_rocm.inputs.credentials import UrlSource, password_span, split_login, tagged, untagged
from yolo_rocm.types import Source, is_url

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


def shard_name(source: Source) -> str:
    """What `Shard.holds` is asked about. It is the same on every machine and in every release."""
    text = source.given if isinstance(source, UrlSource) else source.name
    shown = _redacted(text)
    return shown if _had_tag(shown, text) else untagged(shown)


def stored_names(source: Source, key: Callable[[], bytes]) -> dict[str, bool]:
    """Each name that its rows may have, today's first, and whether other URLs can share it."""
    names = {source.name: False}
    if isinstance(source, UrlSource):
        url, shown = source.given, _redacted(source.given)
        if has_tag := _had_tag(shown, url):
            names[tagged(shown, split_login(url).address, key())] = False
        names |= {url: False, source.location or url: False, shown: has_tag}
    return names


def _had_tag(shown: str, url: str) -> bool:
    return shown != url and is_url(url) and split_login(shown).address != split_login(url).address


def _redacted(text: str) -> str:
    patterns = _SECRETS if is_url(text) or _LIKE_AN_ADDRESS.search(text) else []
    spans = [match.span(1) for pattern in patterns for match in pattern.finditer(text)]
    if "@" in text and (password := password_span(text)):
        spans.append(password)
    if not spans or os.path.lexists(text):
        return text
    shown, position = "", 0
    for start, end in sorted(spans):
        if start > position:
            shown += f"{text[position:start]}***"
        position = max(position, end)
    return shown + text[position:]
