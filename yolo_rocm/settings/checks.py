"""The checks that the records of settings share."""

import math
from collections.abc import Sequence

from yolo_rocm.errors import SettingError


def check_choice(setting: str, value: str | None, choices: Sequence[str]) -> None:
    if value not in (None, *choices):
        raise SettingError(
            f'There is no {setting.replace("_", " ")} "{value}".',
            f"Use {', '.join(choices)}.",
            setting=setting,
        )


def check_range(what: str, number: float | None, low: float, high: float = math.inf) -> None:
    if number is not None and not low <= number <= high:
        limits = f"{low} or more" if high == math.inf else f"{low} to {high}"
        raise SettingError(f"{what} is {number}.", f"Give {limits}.")
