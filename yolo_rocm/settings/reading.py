"""How images, videos and cameras are read."""

from dataclasses import dataclass
from enum import IntEnum

from yolo_rocm.errors import SettingError
from yolo_rocm.settings.checks import check_choice, check_range

DECODERS = ("auto", "software", "vaapi")
PHOTOS, VIDEO = "photos", "video"


class FullSize(IntEnum):
    """How much a video frame or a large photo is needed at its full size."""

    RARELY = 0
    """It may stay on the GPU that decoded it."""
    OFTEN = 1
    """It is converted when it is asked for."""
    ALWAYS = 2
    """It is converted while it is read, and goes wherever the model runs."""
    ONLY = 3
    """No reduced copy is made for the model."""


@dataclass(frozen=True)
class ReadingSettings:
    """Each field but `full_size` is the flag of the same name."""

    max_pixels: int = 250_000_000
    every: int = 1
    fast: bool = False
    full_decode: tuple[str, ...] = ()
    """The flag gives both PHOTOS and VIDEO. A resumed job may have only one."""
    decoder: str | None = None
    timeout: float = 10.0
    retry_for: float | None = None
    resume: bool = False
    full_size: FullSize = FullSize.RARELY

    def __post_init__(self) -> None:
        check_choice("decoder", self.decoder, DECODERS)
        check_range("--every", self.every, 1)
        if not self.timeout > 0:
            raise SettingError(f"--timeout is {self.timeout}.", "Give more than 0 seconds.")

    @property
    def reduces_jpegs(self) -> bool:
        return self.full_size < FullSize.ONLY and PHOTOS not in self.full_decode

    @property
    def reduces_video(self) -> bool:
        return self.full_size < FullSize.ONLY and VIDEO not in self.full_decode

    @property
    def wanted_decoder(self) -> str:
        return self.decoder or ("software" if VIDEO in self.full_decode else "auto")
