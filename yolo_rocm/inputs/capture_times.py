"""When a photo or a video was taken, from its metadata or its name. No zone is ever guessed."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from typing import NamedTuple

from PIL import ExifTags
from PIL import Image as Pillow

from yolo_rocm.inputs.stills import UNREADABLE

_EARLIEST_YEAR = 1990
"""A clock that was never set starts in 1904, 1970 or 1980."""
_AGREEING_SECONDS = 3
_ZONE_HOURS = {*range(-12, 15), -9.5, -3.5, -2.5, 3.5, 4.5, 5.5, 5.75, 6.5, 9.5, 10.5, 12.75, 13.75}

_YEAR = r"(?<![0-9])(?P<year>(?:19|20)(?P<yy>[0-9]{2}))"
_DATE = rf"{_YEAR}[-_./]?(?P<month>[01][0-9])[-_./]?(?P<day>[0-3][0-9])"
_HOUR, _MINUTE, _SECOND = (
    "(?P<hour>[0-2]?[0-9])",
    "(?P<minute>[0-5][0-9])",
    "(?P<second>[0-5][0-9])",
)
_TIME = rf"(?P<hour>[0-2][0-9])[-_.:h]?{_MINUTE}[-_.:m]?{_SECOND}"
# Six digits after a separator are microseconds, as MediaMTX writes, only in a time with separators.
_FRACTION = r"(?:(?:\.|(?<=-..)-(?=[0-9]{6})|(?=[0-9]{3}(?![0-9])))(?P<fraction>[0-9]{3,6}))?"
_ZONE = r"(?P<zone>Z(?![A-Za-z])|\+[01][0-9]:?[0-5][0-9]|-[01][0-9]:[0-5][0-9](?!:))?"
_IN_NAME = re.compile(rf"{_DATE}[-_ T]{{0,3}}{_TIME}{_FRACTION}{_ZONE}(?![0-9])")
_ON_TWELVE_HOURS = re.compile(
    rf"{_DATE}(?: at |[-_ ]){_HOUR}[-_.:]{_MINUTE}[-_.:]{_SECOND}\W?(?P<half>[AP])M\b", re.I
)
_DATE_AGAIN = (
    r"(?:(?:(?P=yy).?(?P=month).?(?P=day)|(?:(?P=day).?(?P=month)|(?P=month).?(?P=day)).?(?P=yy))"
    r"[-_ T])?"
)
_IN_FOLDERS = (
    re.compile(
        rf"^.*{_DATE}/(?:[^/]+/){{0,3}}{_DATE_AGAIN}(?=..[-_.:]|(?!000)[0-9]{{6}}[-_.])"
        rf"{_TIME}(?![0-9])[^/]*$"
    ),
    re.compile(rf"{_DATE}/{_HOUR}/(?:[^/]+/)?{_MINUTE}\.{_SECOND}\.\w+$"),
)
"""As in 2026-03-01/08-00-00.mp4 or 260301_080000.mp4, and Frigate's 2026-03-01/08/door/00.00.mp4.

The innermost date counts. A name such as 000123.mp4 may be a counter.
"""


class NamedTime(NamedTuple):
    time: datetime
    before: str
    after: str
    """The parts of the file's name around it."""


def exif_time(header: Pillow.Image) -> datetime | None:
    """By the camera's own clock."""
    # Without "exif", Pillow would decode a PNG to look further.
    if "exif" not in header.info and header.format != "TIFF":
        return None
    with suppress(*UNREADABLE):
        tags, names = header.getexif().get_ifd(ExifTags.IFD.Exif), ExifTags.Base
        text, digits, offset = (
            str(tags.get(tag, "")).strip("\0 ")
            for tag in (names.DateTimeOriginal, names.SubsecTimeOriginal, names.OffsetTimeOriginal)
        )
        time = datetime.fromisoformat(text[:19].replace(":", "-", 2))
        zone = _zone(offset) if re.fullmatch(r"[-+][01][0-9]:[0-5][0-9]", offset) else None
        time = time.replace(microsecond=_microseconds(digits), tzinfo=zone)
        return time if time.year >= _EARLIEST_YEAR and len(text) >= 19 else None
    return None


def video_start(path: str, tags: Mapping[str, str], seconds: float) -> datetime | None:
    """`tags` are its container's, and `seconds` its length.

    The name counts for more than `creation_time`, which an export or a conversion renews.
    """
    if on_iphone := _iso_time(tags.get("com.apple.quicktime.creationdate", "")):
        return on_iphone
    stored, named = _iso_time(tags.get("creation_time", "")), time_in_name(path)
    if stored and "com.android.version" in tags:  # Android stores when the recording ended.
        stored -= timedelta(seconds=seconds)
    if named is None or named.time.tzinfo or not (stored and stored.tzinfo):
        return named.time if named else stored
    ahead = (named.time.replace(tzinfo=UTC) - stored).total_seconds()
    # Some cameras store the time of the file's end.
    hours, hours_if_end = _zone_hours(ahead), _zone_hours(ahead + seconds)
    if hours is None or hours_if_end not in (None, hours):
        return named.time
    return named.time.replace(tzinfo=timezone(timedelta(hours=hours)))


def time_in_name(path: str) -> NamedTime | None:
    """A date and a time to the second. The date may be in a folder's name."""
    path, name = os.path.abspath(path), os.path.basename(path)  # noqa: PTH100, PTH119
    searches = [(_ON_TWELVE_HOURS, name), (_IN_NAME, name), *((one, path) for one in _IN_FOLDERS)]
    for pattern, text in searches:
        for match in pattern.finditer(text):
            with suppress(ValueError):
                end = match.end() if text is name else match.end("second")
                before = text[: match.start()] if text is name else ""
                return NamedTime(_time_of(match.groupdict()), before, text[end:])
    return None


def seconds_between(earlier: datetime, later: datetime) -> float:
    """By what the clocks read, unless both have a zone."""
    if not (earlier.tzinfo and later.tzinfo):
        earlier, later = earlier.replace(tzinfo=None), later.replace(tzinfo=None)
    return (later - earlier).total_seconds()


def _zone_hours(seconds: float) -> float | None:
    agreeing = (hours for hours in _ZONE_HOURS if abs(hours * 3600 - seconds) <= _AGREEING_SECONDS)
    return next(agreeing, None)


def _time_of(fields: Mapping[str, str | None]) -> datetime:
    units = "year", "month", "day", "hour", "minute", "second"
    year, month, day, hour, minute, second = (int(fields[unit] or 0) for unit in units)
    if half := fields.get("half"):
        hour = hour % 12 + 12 * (half.upper() == "P")
    if year < _EARLIEST_YEAR:
        raise ValueError(year)
    zone = _zone(stated) if (stated := fields.get("zone")) else None
    fraction = _microseconds(fields.get("fraction") or "")
    return datetime(year, month, day, hour, minute, second, fraction, zone)


def _zone(offset: str) -> timezone:
    return timezone(datetime.strptime(offset, "%z").utcoffset() or timedelta())


def _microseconds(digits: str) -> int:
    return int(digits[:6].ljust(6, "0")) if digits.isdecimal() else 0


def _iso_time(text: str) -> datetime | None:
    with suppress(ValueError):
        time = datetime.fromisoformat(text)
        return time if time.year >= _EARLIEST_YEAR else None
    return None
