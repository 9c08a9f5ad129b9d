"""How images, videos and cameras are read."""

from dataclasses import dataclass
from enum import IntEnum

from yolo_rocm.errors import SettingError
from yolo_rocm.settings.checks import check_choice, check_range

DECODERS = ("auto", "software", "vaapi")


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
    fast_decode: bool = False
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
    def may_reduce(self) -> bool:
        return self.full_size < FullSize.ONLY

    @property
    def reduces_jpegs(self) -> bool:
        return (self.fast_decode or self.fast) and self.may_reduce

    @property
    def wanted_decoder(self) -> str:
        """A GPU scales in its own way, which moves scores, so only --fast looks for one unasked."""
        return self.decoder or ("auto" if self.fast else "software")
