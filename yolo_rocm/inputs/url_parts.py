"""Shows what is known to be harmless in a URL's path, query and fragment, and hides the rest.

Shown   An image's or a recording's file name, even a hash. Words, numbers, dates and sizes
            among its folders. In other paths, known words with ids or channel numbers. Known
            parameters with plain values, such as w=640.
    Hidden  Tokens, hashes in folders, what follows a folder such as /share/ or /webhook/, a live
            stream's name or key, and every other parameter's value.
"""

import re
from enum import Enum, auto
from functools import lru_cache
from urllib.parse import unquote

from yolo_rocm.inputs import url_words as words
from yolo_rocm.inputs.suffixes import IMAGE_SUFFIXES, VIDEO_SUFFIXES

HIDDEN = "***"

_STORES = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "hdfs", "hf", "file", "local")
"""Their paths are file names, and access is granted in other ways."""
_SECRET_IN_KEY = re.compile(
    r"(?:passw(?:or)?d|pwd|token|secret|(?:\b|_|api|access)(?:pass|key|auth|sig)\w*)=([^&]*)",
    re.IGNORECASE,
)
_RECORDING_SUFFIXES = VIDEO_SUFFIXES - {".flv", ".ts", ".mjpg", ".mjpeg", ".h264", ".264"}
"""A live stream is served as its key with one of the other endings."""
_SLASH = re.compile(r"(/|%2[Ff])")
_PARAMETER_START = re.compile(r"([;&]|,(?=\w+=))")
_WORD_BREAK = re.compile(r"[-_.+ ]+")
_NOT_IN_FILE_NAME = re.compile(r"[?;|#]|=(?!=*\.\w+$)")
_PARAMETER_NAME = re.compile(r"(?!(?:.*?[a-z][A-Z]){5})[A-Za-z_.\[\]-]{1,40}[0-9]?")
_TOKEN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+|[^-_.,+ ]")
_CHANNEL = re.compile(r"[0-9]{1,3}|[0-9]{2}0[1-3]")
_MEASURE = re.compile(
    r"""(?:19|20)[0-9]{2}(?:[-_.]?[01][0-9](?:[-_.]?[0-3][0-9](?:[T_ -][0-9:.-]{2,12}Z?)?)?)?
    | [0-9]{1,5}[xX][0-9]{1,5} | [0-9]{1,4}(?:px?|[wx]) | v?[0-9]{1,3}(?:\.[0-9]{1,3}){1,2}""",
    re.VERBOSE,
)
"""A date, a size or a version."""
_CODE = re.compile(r"(?<![A-Za-z0-9])(?:[hHxX]\.?26[45]|m3u8|[cpsvwhq]_?[0-9]{1,3}(?![^-_.,]))")
_ID = re.compile(r"-?[0-9]{1,20}|[vwh]_?[0-9]{1,10}")
_ONSET = "(?:[bcfgps]l|[bcdfgptw]r|[cpstw]h|s[cpt]r?|s[kmnw]|thr|sch|tw|kn|s?qu|[bcdfghj-npr-tvwz])"
_CODA = (
    "(?:n[cdgkt]|[lr][bcdfgkmnpt]|m[bp]|[cs]k|[cfps]t|[cpst]h|[nrt]ch|ght?|ll|ff"
    "|[bcdfgk-npr-tw-z])s?"
)
_SYLLABLES = re.compile(rf"(?:{_ONSET}?(?:[aeiou]{{1,2}}|y)(?:{_CODA})?)+")
_NEVER_A_SECRET = ("download", "raw", "photos", "images")
_LONGEST_WORD = 12
_MOST_WORDS = 3
"""More are a passphrase."""


class _Shown(Enum):
    """What a part of a path may hold. Each allows less than the one before."""

    WORDS = auto()
    """The folders of a named image or recording."""
    IDS = auto()
    """Any other web address: known words, and numbers."""
    CAMERA = auto()
    """Known words, and channel numbers."""
    STREAM = auto()
    """Where a stream key may be: technical words, and channel numbers."""


def shown_tail(tail: str, scheme: str) -> str:
    """`tail` is what follows the host. `scheme` is in lower case, and empty if there is none."""
    if scheme in _STORES:
        path, mark, query = tail.partition("?")
        if "=" not in query:
            path, mark, query = tail, "", ""
        if "=" in path:
            path = _SECRET_IN_KEY.sub(lambda found: found[0].split("=")[0] + f"={HIDDEN}", path)
        return path + mark + _query(query)
    rest, hash_mark, fragment = tail.partition("#")
    path, mark, query = rest.partition("?")
    if fragment and fragment not in words.FLAGS:
        fragment = HIDDEN
    return _path(path, scheme) + mark + _query(query) + hash_mark + fragment


def is_known(text: str) -> bool:
    """Whether it is made of known words and small numbers."""
    return _is_harmless(text, _Shown.CAMERA)


def _path(path: str, scheme: str) -> str:
    if scheme.startswith("rtmp"):
        return _rtmp_path(path)
    parts = _SLASH.split(path)
    is_web = scheme in ("http", "https", "")
    suffixes = [_file_suffix(part.partition(";")[0]) if "." in part else "" for part in parts]
    level = _Shown.CAMERA if not is_web else _Shown.WORDS if any(suffixes) else _Shown.IDS
    previous, is_stream = "", False
    for index in range(0, len(parts), 2):
        if not (part := parts[index]):
            continue
        suffix = suffixes[index] if is_web else ""
        if suffix in IMAGE_SUFFIXES or (suffix and not is_stream):
            name, mark, parameters = part.partition(";")
            parts[index], previous = name + mark + _query(parameters, ";"), ""
            continue
        parts[index] = _segment(part, level, previous in words.BEFORE_A_SECRET)
        previous = part.lower()
        is_secret = "=" in part and HIDDEN in parts[index]  # It may go on after a raw "/".
        is_stream |= previous in words.BEFORE_A_STREAM_KEY
        if is_secret or is_stream or previous in words.BEFORE_A_SECRET:
            level = _Shown.STREAM
    return "".join(parts)


def _rtmp_path(path: str) -> str:
    """All that follows the application's name is the key, whatever it looks like."""
    application, slash, key = path[1:].partition("/")
    is_usual = application.rstrip("0123456789") in words.BEFORE_A_STREAM_KEY
    if application and not ((is_usual and len(application) < 9) or (key and is_known(application))):
        application = HIDDEN
    if key and not re.fullmatch(r"channel[0-9]{1,2}_(main|sub|ext)\.bcs", key):
        key = HIDDEN
    return path[:1] + application + slash + key


def _file_suffix(part: str) -> str:
    """Empty unless it is the name of an image or a recording."""
    suffix = part[part.rfind(".") :].lower()
    is_media = suffix in IMAGE_SUFFIXES or suffix in _RECORDING_SUFFIXES
    return suffix if is_media and not _NOT_IN_FILE_NAME.search(unquote(part)) else ""


@lru_cache(4096)
def _segment(part: str, level: _Shown, follows_sign: bool) -> str:
    """`follows_sign` says that the folder before it announces a secret."""
    pieces = _PARAMETER_START.split(part)
    for index in range(0, len(pieces), 2):
        piece = pieces[index]
        if index or "=" in piece:
            pieces[index] = _parameter(piece)
        elif follows_sign:
            is_folder = piece.lower() in words.BEFORE_A_SECRET or piece in _NEVER_A_SECRET
            pieces[index] = piece if is_folder else HIDDEN
        elif piece.lower() not in words.BEFORE_A_SECRET and not _is_harmless(piece, level):
            pieces[index] = HIDDEN
    return "".join(pieces)


def _query(query: str, separator: str = "&") -> str:
    return separator.join(map(_parameter, query.split(separator))) if query else ""


@lru_cache(4096)
def _parameter(text: str) -> str:
    name, _, value = text.partition("=")
    key = name.lower().replace("_", "").replace("-", "")
    if not value.strip("="):  # A bare key, which in Base64 may end in "=".
        is_flag = not name or key in words.FLAGS or (key in words.PARAMETERS and name != text)
        return text if is_flag else HIDDEN
    if not _PARAMETER_NAME.fullmatch(unquote(name)):
        return HIDDEN
    if key in words.PARAMETERS:
        is_plain = _is_harmless(value, _Shown.IDS)
    else:
        is_plain = key in words.FILE_PARAMETERS and (is_known(value) or _names_a_file(value))
    return text if is_plain else f"{name}={HIDDEN}"


def _names_a_file(value: str) -> bool:
    path = re.sub(r"^https?://[\w.-]+(:[0-9]+)?/", "", unquote(value))
    is_file = bool(_file_suffix(path.rpartition("/")[2]))
    return is_file and not re.search("[?#]", path) and _path(path, "http") == path


def _is_harmless(text: str, level: _Shown) -> bool:
    text = unquote(text)
    if level in (_Shown.WORDS, _Shown.IDS):
        if _ID.fullmatch(text) or len(text) <= (2 if level is _Shown.WORDS else 1):
            return True
        number = _ID
    else:
        number = _CHANNEL
    if level is not _Shown.STREAM and _MEASURE.fullmatch(text):
        return True
    known = words.TECHNICAL if level is _Shown.STREAM else words.ORDINARY
    if level is _Shown.WORDS and _is_phrase(text):
        return True
    names = numbers = 0
    for token in _TOKEN.finditer(_CODE.sub("", text)):
        if token[0].lower() in known:
            names += 1
        elif number.fullmatch(token[0]):
            numbers += 1
        else:
            return False
    return numbers < 2 or (numbers == 2 and (names > 0 or len(text) <= 5))


def _is_phrase(text: str) -> bool:
    """Such as "red-pandas" or "Paris 2024". Unlike most tokens, words can be spoken."""
    pieces = _WORD_BREAK.split(text.lstrip("@~_."))
    numbers = [piece for piece in pieces if piece.isdecimal()]
    others = [p for p in pieces if p not in numbers and p.lower() not in words.ORDINARY]
    if len(numbers) == len(pieces) or len("".join(numbers)) > 8 or len(others) > _MOST_WORDS:
        return False
    return all(map(_is_word, others))


def _is_word(text: str) -> bool:
    word = text.lower()
    if not text.isalpha() or len(text) > _LONGEST_WORD or text[1:] != word[1:]:
        return False
    if re.search("secret|token|passw", word) or word in words.BEFORE_A_SECRET:
        return False
    return not word.isascii() or bool(_SYLLABLES.fullmatch(word))
