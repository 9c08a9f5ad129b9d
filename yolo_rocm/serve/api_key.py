"""The API key of `serve` and `watch`. It imports without their extras."""

import os

from yolo_rocm.errors import SettingError


def api_key(given: str | None, setting: str) -> str | None:
    """`given`, or else the variable. An empty one must not leave the server open."""
    key = os.environ.get("YOLO_ROCM_API_KEY") if given is None else given
    if key is not None and (not key or key != key.strip()):
        raise SettingError(
            "The API key is empty, or has a space at one end.",
            f"Correct {setting} or YOLO_ROCM_API_KEY, or unset it.",
        )
    return key
