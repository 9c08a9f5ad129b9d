"""--mean, --std and --channel-order, which replace a family's own."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from yolo_rocm.errors import ModelError, SettingError
from yolo_rocm.types import Normalisation

CHANNEL_ORDERS = ("rgb", "bgr")
PerChannel = float | str | Sequence[float]


@dataclass(frozen=True)
class PixelOptions:
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    channel_order: str | None = None

    def applied_to(self, own: Normalisation, takes_bytes: bool = False) -> Normalisation:
        if takes_bytes and (self.mean or self.std):
            raise ModelError(
                "This model takes bytes and scales them itself, so --mean and --std cannot apply.",
                "Drop them, or export the model with a float input.",
            )
        return replace(own, **{name: value for name, value in asdict(self).items() if value})


def pixel_options(
    mean: PerChannel | None, std: PerChannel | None, channel_order: str | None
) -> PixelOptions:
    order = None if channel_order is None else str(channel_order).lower()
    if order not in (None, *CHANNEL_ORDERS):
        raise SettingError(f'There is no channel order "{channel_order}".', "Use rgb or bgr.")
    options = PixelOptions(_three(mean, "--mean"), _three(std, "--std"), order)
    if options.std and not all(options.std):
        raise SettingError("--std is 0, and pixels are divided by it.", "Give a value above 0.")
    return options


def _three(given: PerChannel | None, flag: str) -> tuple[float, ...] | None:
    if given is None:
        return None
    try:
        items = given.replace(",", " ").split() if isinstance(given, str) else np.ravel(given)
        values = tuple(map(float, items))
    except (TypeError, ValueError):
        values = ()
    if len(values) not in (1, 3) or not all(0 <= value < math.inf for value in values):
        raise SettingError(
            f'{flag} "{given}" is not one or three numbers from 0 to 1.',
            f"Give it like {flag} 0.485,0.456,0.406.",
        )
    if max(values) > 1:
        scaled = ",".join(f"{value / 255:.4g}" for value in values)
        raise SettingError(
            f"{flag} applies to pixels from 0 to 1, and {max(values):g} is above that.",
            f"Divide both --mean and --std by 255: {flag} {scaled}.",
        )
    return values * (3 // len(values))
