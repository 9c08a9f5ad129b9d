"""Tells what a TIFF holds: its pages, and their bands.

Pillow takes a thumbnail for a page, and refuses floats in colour and extra bands with no reason.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

from PIL import TiffImagePlugin, TiffTags

from yolo_rocm.errors import InputError

_BLACK_IS_ZERO, _RGB = 1, 2
_KINDS = {1: "integers", 2: "signed integers", 3: "floats"}
_BIG_TIFF = 43
_UNCOMPRESSED = 1
_LAST_TAG = TiffImagePlugin.SAMPLEFORMAT
_DNG_VERSION = 50706
_SENSOR_DATA = (32803, 34892)
"""The photometric interpretations CFA and LinearRaw."""
_PAGE_OF_MANY = 2
"""The other bits of NewSubfileType mark a reduced copy, a mask or a depth map."""
_OLD_REDUCED_COPY = 2
_THUMBNAIL_SIDE, _THUMBNAIL_SHARE = 256, 0.25
_MOST_PARTS = 16


@dataclass(frozen=True)
class TiffLayout:
    number: int
    """Its place in the file, in which thumbnails count."""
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


def tiff_pages(file: IO[bytes], subject: str) -> Iterator[TiffLayout]:
    """There are none if the file is no TIFF, or its first tags are incomplete."""
    file.seek(0)
    header = file.read(16)
    if header[:4] not in TiffImagePlugin.PREFIXES:
        return
    header = header if header[2] == _BIG_TIFF else header[:8]
    offset, seen = TiffImagePlugin.ImageFileDirectory_v2(header).next, set[int]()
    first: TiffLayout | None = None
    while offset and offset not in seen:
        seen.add(offset)
        tags, offset = _directory(file, header, offset)
        parts = (_directory(file, header, at)[0] for at in tags.get("SubIFDs", ())[:_MOST_PARTS])
        if any(map(_is_raw, (tags, *parts))):
            raise raw_error(subject)
        if (page := _layout(len(seen) - 1, tags)) is None:
            if len(seen) == 1:
                return
            raise ValueError("a page is missing")
        is_copy = tags.get("SubfileType") == _OLD_REDUCED_COPY
        is_copy |= bool(tags.get("NewSubfileType", 0) & ~_PAGE_OF_MANY)
        # A copy that stands alone is all that there is.
        is_alone = len(seen) == 1 and not (offset or "SubIFDs" in tags)
        if is_alone or not (is_copy or (first and _is_thumbnail_of(first, page))):
            first = first or page
            yield page
    if seen and first is None:
        raise InputError(
            f"{subject} is a TIFF whose pages are all previews of a picture that cannot be read.",
            "Export it as a plain TIFF.",
        )


def raw_error(subject: str) -> InputError:
    return InputError(
        f"{subject} is a camera's RAW file, which cannot be read.",
        "Develop it to JPEG or TIFF first, for example with: darktable-cli in.dng out.jpg",
    )


def _directory(file: IO[bytes], header: bytes, offset: int) -> tuple[dict[str, Any], int]:
    """Its tags by name, and the offset of the next."""
    page = TiffImagePlugin.ImageFileDirectory_v2(header)
    file.seek(offset)
    page.load(file)
    codes = [code for code in page if code <= _LAST_TAG or code == _DNG_VERSION]
    return {TiffTags.lookup(code).name: page[code] for code in codes}, page.next if codes else 0


def _is_raw(tags: dict[str, Any]) -> bool:
    return "DNGVersion" in tags or tags.get("PhotometricInterpretation") in _SENSOR_DATA


def _is_thumbnail_of(first: TiffLayout, page: TiffLayout) -> bool:
    """Not every scanner marks its thumbnails."""
    scale = page.width / (first.width or 1)
    is_small = max(page.width, page.height) <= _THUMBNAIL_SIDE and scale <= _THUMBNAIL_SHARE
    return is_small and abs(page.height - scale * first.height) <= 2


def _layout(number: int, tags: dict[str, Any]) -> TiffLayout | None:
    if not (
        tags.keys() >= {"ImageWidth", "ImageLength"}
        and tags.keys() & {"StripOffsets", "TileOffsets"}
    ):
        return None
    bands = tags.get("SamplesPerPixel", 1)
    return TiffLayout(
        number=number,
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
