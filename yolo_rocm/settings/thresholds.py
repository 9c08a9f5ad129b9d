"""A score threshold for each class: from a flag, a mapping, or the file that `eval` writes."""

import logging
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from yolo_rocm.errors import SettingError, reason
from yolo_rocm.system.files import versioned_json
from yolo_rocm.system.text import read_text

log = logging.getLogger(__name__)

FORMAT = 1
_MAX_MEGABYTES = 64
"""The file may be a whole report of `eval`."""

Thresholds = tuple[tuple[str | int, float], ...]
"""Each class's name or id, with its threshold."""
GivenThresholds = Mapping[str, float] | Mapping[int, float] | str | os.PathLike[str]

_ITEM = re.compile(r"(?:^|,)((?:[^=]*=[^,]*)|[^=]*[^=,\s][^=]*)")
_HINT = "Give it like person=0.5,car=0.3, or name a file from `eval --save-thresholds`."


def parse_thresholds(
    given: GivenThresholds | tuple[str, ...], nms_threshold: float | None
) -> dict[str, Any]:
    """The fields of `DetectionSettings` that --thresholds sets. A tuple is the flag, repeated."""
    if isinstance(given, tuple):
        fields: dict[str, Any] = {}
        for one in given:
            added = parse_thresholds(one, fields.get("nms_threshold", nms_threshold))
            scores = dict(fields.get("thresholds", ())) | dict(added["thresholds"])
            fields |= added | {"thresholds": tuple(scores.items())}
        return fields
    if isinstance(given, Mapping):
        return {"thresholds": _parse(given.items())}
    if isinstance(given, str) and "=" in given and not os.path.isfile(given):
        # Only a comma after a threshold ends an item, as a name may hold one too.
        items = (item.rpartition("=") for item in _ITEM.findall(given))
        return {"thresholds": _parse((name.strip(), number) for name, _, number in items)}
    return _from_file(Path(given), nms_threshold)


def _from_file(path: Path, nms_threshold: float | None) -> dict[str, Any]:
    """The best thresholds depend on NMS, so the file's is the default."""
    try:
        text = read_text(path, _MAX_MEGABYTES)
    except (OSError, ValueError) as error:
        raise SettingError(f'Cannot read "{path}": {reason(error)}.', _HINT) from error
    with versioned_json(text.encode, f'"{path}"', FORMAT, SettingError, _HINT) as fields:
        if not isinstance(fields["thresholds"], dict):
            raise ValueError('its "thresholds" are not like {"person": 0.5}')
        thresholds = _parse(fields["thresholds"].items())
        stored = fields.get("nms_threshold")
        if (own := _fraction(stored)) is None and stored is not None:
            raise ValueError('its "nms_threshold" is not a number from 0 to 1')
    if own is not None and nms_threshold is None:
        log.info('NMS is at IoU %g, for which "%s" was made.', nms_threshold := own, path)
    elif own not in (None, nms_threshold):
        log.warning('Warning: "%s" was made for --nms-threshold %g.', path, own)
    return {"thresholds": thresholds, "nms_threshold": nms_threshold}


def _parse(given: Iterable[tuple[Any, Any]]) -> Thresholds:
    pairs = list(given)
    if len(dict(pairs)) < len(pairs):
        raise SettingError("--thresholds names a class twice.", "Give each one threshold.")
    return tuple((name, _checked(name, number)) for name, number in pairs)


def _checked(name: object, given: Any) -> float:
    if name == "" or (number := _fraction(given)) is None:
        raise SettingError(f'"{name}={given}" is not a class with a threshold from 0 to 1.', _HINT)
    return number


def _fraction(given: Any) -> float | None:
    """None unless it is a number from 0 to 1, which may be in quotes."""
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(given, bool) and 0 <= (number := float(given)) <= 1:
            return number
    return None
