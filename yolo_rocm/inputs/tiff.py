"""Tells what a TIFF holds, since Pillow refuses floats in colour and extra bands with no reason."""

from dataclasses import dataclass
from typing import IO

from PIL import TiffImagePlugin, TiffTags

from yolo_rocm.errors import InputError

_BLACK_IS_ZERO, _RGB = 1, 2
_KINDS = {1: "integers", 2: "signed integers", 3: "floats"}
_BIG_TIFF = 43
_UNCOMPRESSED = 1
_LAST_TAG = TiffImagePlugin.SAMPLEFORMAT


@dataclass(frozen=True)
class TiffLayout:
    width: int
    height: int
    bands: int
    bits: int
    kind: str
    photometric: int
    has_alpha: bool
    has_planes: bool
    compression: int

    @property
    def is_grey(self) -> bool:
        return self.photometric <= _BLACK_IS_ZERO

    @property
    def may_suit_pillow(self) -> bool:
        if self.has_planes:  # It reads uncompressed 16-bit colour planes as noise.
            return self.is_grey or self.bits <= 8 or self.compression != _UNCOMPRESSED
        return self.bands <= TiffImagePlugin.MAX_SAMPLESPERPIXEL

    @property
    def suits_opencv(self) -> bool:
        """It mixes grey bands into one, and reads planes as noise."""
        is_rgb = self.photometric == _RGB and self.bands in (3, 4) and not self.has_planes
        is_whole = self.bits in ((32, 64) if self.kind == "floats" else (8, 10, 12, 14, 16, 32))
        is_known = (
            self.kind in _KINDS.values() and self.compression in TiffImagePlugin.COMPRESSION_INFO
        )
        return (
            is_whole
            and is_known
            and (is_rgb or (self.bands, self.photometric) == (1, _BLACK_IS_ZERO))
        )

    def refusal(self, subject: str) -> InputError:
        holds = f"{self.bands} band{'s' * (self.bands > 1)} of {self.bits}-bit {self.kind}"
        if self.compression not in TiffImagePlugin.COMPRESSION_INFO:
            holds += f" in compression {self.compression}"
        elif self.is_grey and self.bands > 1:
            holds += " that are not marked as red, green and blue"
        elif self.has_planes:
            holds += " in separate planes"
        choice = "-b 1 -b 2 -b 3 -co PHOTOMETRIC=RGB" if self.bands >= 3 else "-b 1"
        return InputError(
            f"{subject} is a TIFF with {holds}, which cannot be read.",
            "Export one band, or red, green and blue, for example with: "
            f"gdal_translate {choice} -ot Float32 -co INTERLEAVE=PIXEL in.tif out.tif",
        )


def tiff_layout(file: IO[bytes]) -> TiffLayout | None:
    """Of the first page. None if the file is no TIFF, or its tags are incomplete."""
    file.seek(0)
    header = file.read(16)
    if header[:4] not in TiffImagePlugin.PREFIXES:
        return None
    page = TiffImagePlugin.ImageFileDirectory_v2(header if header[2] == _BIG_TIFF else header[:8])
    file.seek(page.next)
    page.load(file)
    tags = {TiffTags.lookup(code).name: page[code] for code in page if code <= _LAST_TAG}
    if not (
        tags.keys() >= {"ImageWidth", "ImageLength"}
        and tags.keys() & {"StripOffsets", "TileOffsets"}
    ):
        return None
    bands = tags.get("SamplesPerPixel", 1)
    return TiffLayout(
        width=tags["ImageWidth"],
        height=tags["ImageLength"],
        bands=bands,
        bits=tags.get("BitsPerSample", (1,))[0],
        kind=_KINDS.get(tags.get("SampleFormat", (1,))[0], "complex or untyped numbers"),
        photometric=tags.get("PhotometricInterpretation", _BLACK_IS_ZERO),
        has_alpha=any(tags.get("ExtraSamples", ())),
        has_planes=bands > 1 and tags.get("PlanarConfiguration") == 2,
        compression=tags.get("Compression", _UNCOMPRESSED),
    )
