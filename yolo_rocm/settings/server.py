"""Where `serve` and the page of `watch` listen, and their limits."""

import os
from dataclasses import dataclass, field

from yolo_rocm.errors import SettingError


@dataclass(frozen=True)
class ServerSettings:
    """Each field is the `serve` flag of the same name. Times are in seconds, and sizes in MB."""

    host: str = "127.0.0.1"
    port: int = 32168
    api_key: str | None = field(default=None, repr=False)
    deadline: float = 10
    queue: int = 16
    max_body: float = 32.0
    client_timeout: float = 15
    zmq: str | None = None
    zmq_uploads: int = 0
    zmq_range: str = "auto"
    zmq_channel_order: str = "rgb"

    def __post_init__(self) -> None:
        zmq_options = self.zmq_uploads, self.zmq_range, self.zmq_channel_order
        if not self.zmq and zmq_options != (0, "auto", "rgb"):
            raise SettingError("The --zmq-* options have nothing to act on.", "Add --zmq ENDPOINT.")

    @property
    def body_bytes(self) -> int:
        return round(self.max_body * 1e6)

    @property
    def upload_bytes(self) -> int:
        return self.zmq_uploads * 1_000_000


def api_key(given: str | None, setting: str) -> str | None:
    """`given`, or else the variable. An empty one must not leave the server open."""
    key = os.environ.get("YOLO_ROCM_API_KEY") if given is None else given
    if key is not None and (not key or key != key.strip()):
        raise SettingError(
            "The API key is empty, or has a space at one end.",
            f"Correct {setting} or YOLO_ROCM_API_KEY, or unset it.",
        )
    return key
