"""Keeps the passwords in URLs out of everything that is shown or stored."""

import re

from yolo_rocm.types import is_url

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
