"""Arrays, sizes, and the forms that an image takes."""

import os
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image as Pillow

Array = NDArray[Any]
Image = NDArray[np.uint8]
"""Height x width x 3, in BGR order."""
Size = tuple[int, int]
"""Height, width."""
Window = tuple[int, int, int, int]
"""Left, top, right, bottom."""
ColourMatrix = Literal["bt601", "bt709", "bt2020"]


class BinaryFile(Protocol):
    def read(self, size: int = ..., /) -> bytes: ...


PathOrData = str | os.PathLike[str] | bytes | bytearray | memoryview | Array
ImageLike = PathOrData | Pillow.Image
GivenImage = ImageLike | BinaryFile
"""What the library's callers may give. A file object goes further only as its bytes."""


@dataclass(frozen=True, eq=False)
class Nv12:
    """An upright video frame from a decoder, in half the bytes of BGR. Its sides are even."""

    planes: NDArray[np.uint8] = field(repr=False)
    """[height * 3 / 2, width]: the rows of Y, and then half as many rows of U and V pairs."""
    matrix: ColourMatrix
    is_full_range: bool

    @property
    def size(self) -> Size:
        return len(self.planes) * 2 // 3, self.planes.shape[1]

    @property
    def nbytes(self) -> int:
        return self.planes.nbytes
