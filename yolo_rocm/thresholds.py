"""A score threshold for each class: from a flag, a mapping, or the file that `eval` writes."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from yolo_rocm.errors import SettingError
from yolo_rocm.storage import text_encoding, versioned_json

FORMAT = 1

Thresholds = tuple[tuple[str | int, float], ...]
"""Each class's name or id, with its threshold."""
GivenThresholds = Mapping[str, float] | Mapping[int, float] | str | os.PathLike[str]

_HINT = "Give it like person=0.5,car=0.3, or name a file from `eval --save-thresholds`."


def parse_thresholds(given: GivenThresholds) -> Thresholds:
    pairs: list[tuple[Any, Any]]
    if isinstance(given, Mapping):
        pairs = list(given.items())
    elif isinstance(given, str) and "=" in given and not os.path.isfile(given):
        items = (item.rpartition("=") for item in given.split(",") if item.strip())
        pairs = [(name.strip(), number) for name, _, number in items]
    else:
        pairs = _read(Path(given))
    if len(dict(pairs)) < len(pairs):
        raise SettingError("--thresholds names a class twice.", "Give each one threshold.")
    return tuple((name, _checked(name, number)) for name, number in pairs)


def _read(path: Path) -> list[tuple[str, Any]]:
    def read() -> bytes:
        data = path.read_bytes()
        return data.decode(text_encoding(data)).encode()

    with versioned_json(read, f'"{path}"', FORMAT, SettingError, _HINT) as fields:
        return list(dict(fields["thresholds"]).items())


def _checked(name: object, given: Any) -> float:
    try:
        if name != "" and not isinstance(given, bool) and 0 <= (number := float(given)) <= 1:
            return number
    except (TypeError, ValueError):
        pass
    raise SettingError(f'"{name}={given}" is not a class with a threshold from 0 to 1.', _HINT)
