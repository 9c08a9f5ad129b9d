"""The endings of the files that are taken for images and videos."""

IMAGE_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .jfi .jif .pjpeg .pjp .mpo .jps .png .apng .webp .avif .heic .heif .hif "  # noqa: SIM905
    ".tif .tiff .bmp .gif .jp2 .j2k .j2c .jpf .jpx .ppm .pgm .pbm .pnm".split()
)
VIDEO_SUFFIXES = frozenset(
    ".mp4 .m4v .f4v .mov .qt .3gp .3gpp .3g2 .mkv .webm .avi .divx .wmv .asf .wtv .flv .ogv .ogm "  # noqa: SIM905
    ".ts .mts .m2ts .m2t .trp .tod .mpg .mpeg .mpe .m1v .m2v .mod .vob .vro .mxf .dv .rm .rmvb "
    ".dav .h264 .264 .avc .h265 .265 .hevc .mjpeg .mjpg .y4m .ivf".split()
)


def suffix_of(name: str) -> str:
    return name[name.rfind(".") :].lower()
