import io
import sys

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.support import scenes
from tests.support.checks import iou
from yolo_rocm import Detector, InputError
from yolo_rocm.inputs.images import read_image

PICTURE = scenes.two_squares()
RGB = Image.fromarray(PICTURE[..., ::-1])


def encoded(image, form, **settings):
    file = io.BytesIO()
    image.save(file, form, **settings)
    return file.getvalue()


def assert_close(image, expected):
    assert image.shape == expected.shape
    assert np.abs(image.astype(int) - expected).mean() < 3


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_by_bytes_and_by_pil(form, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = (
        encoded(RGB, form, exif=exif, quality=95)
        if form != "TIFF"
        else encoded(RGB, form, exif=exif)
    )
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(content))))[..., ::-1]
    assert_close(read_image(content), expected)
    assert_close(read_image(Image.open(io.BytesIO(content))), expected)


@pytest.mark.parametrize(
    ("mode", "form"),
    [
        ("CMYK", "JPEG"),
        ("P", "GIF"),
        ("P", "PNG"),
        ("RGBA", "PNG"),
        ("RGB", "BMP"),
        ("RGB", "AVIF"),
    ],
)
def test_colours_survive_each_encoding(mode, form):
    assert_close(read_image(encoded(RGB.convert(mode, palette=Image.ADAPTIVE), form)), PICTURE)


@pytest.mark.parametrize("white", [np.uint16(65535), np.uint16(4095), np.float32(1)])
def test_deep_grey_is_scaled_and_not_clipped(white):
    ramp = (np.array([[0, 0.2, 1]]) * white).astype(white.dtype)
    assert read_image(encoded(Image.fromarray(ramp), "TIFF"))[0, :, 0].tolist() == [0, 51, 255]


def test_transparent_pixels_are_white():
    assert read_image(encoded(Image.new("RGBA", (2, 2), (9, 9, 9, 0)), "PNG")).min() == 255


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF"])
def test_a_truncated_file_is_one_quiet_error(form, capfd):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))
    content = encoded(noise, form)
    for length in (20, len(content) // 2, len(content) * 9 // 10):
        with pytest.raises(InputError, match="damaged or cut short"):
            read_image(content[:length])
    assert capfd.readouterr().err == ""


def test_the_pixel_limit_is_checked_from_the_header():
    header_only = encoded(Image.new("1", (20_000, 20_000)), "PNG")[:100]
    with pytest.raises(InputError, match=r"20000x20000.*250,000,000 pixels.*--max-pixels"):
        read_image(header_only)
    with pytest.raises(InputError, match="128x96"):
        read_image(encoded(RGB, "JPEG"), max_pixels=128 * 96 - 1)


@pytest.mark.parametrize(
    "value", [np.zeros((4, 4, 3)), np.zeros((0, 4, 3), np.uint8), np.zeros((3, 8, 8), np.uint8), 7]
)
def test_other_values_are_refused(value):
    with pytest.raises(InputError, match="Cannot detect in"):
        read_image(value)


def test_heic_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match=r"yolo-rocm\[heic\]"):
        read_image(b"\0\0\0\x18ftypheic" + bytes(64))


def test_one_photo_in_every_encoding_shows_the_same_three_people(data, yolov8n):
    paths = sorted((data / "formats/same-photo").iterdir())
    assert len(paths) == 21
    with Detector(yolov8n, device="cpu", classes=["person"], score_threshold=0.6) as detector:
        people = detector(data / "formats/same-photo/exif1.jpg").boxes
        for path in paths:
            assert read_image(path).shape == (428, 640, 3), path
            found = detector(path.read_bytes()).boxes
            assert len(found) == 3, path
            assert all(max(iou(box, person) for box in found) > 0.9 for person in people), path


def test_files_from_other_programs_open(data):
    paths = list((data / "formats").glob("*.*"))
    assert len(paths) > 15
    for path in paths:
        image = read_image(path)
        assert (image.dtype, image.shape[2]) == (np.uint8, 3), path
        assert image.std() > 5, path
    kimono, turned = (read_image(data / f"formats/kimono{n}.avif") for n in ("", ".rotate90"))
    assert_close(turned, kimono)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_not_its_data(progressive):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))
    content = encoded(noise, "JPEG", progressive=progressive)
    assert np.array_equal(read_image(content[:-2]), read_image(content))
    with pytest.raises(InputError, match="incomplete"):
        read_image(content[:-40])


def test_grey_filler_is_told_from_a_grey_picture():
    content = encoded(Image.fromarray(scenes.two_squares()), "JPEG")
    with pytest.raises(InputError, match="incomplete"):
        read_image(content[:-150] + b"\xff\xd9")
    assert (read_image(encoded(Image.new("RGB", (64, 64), (128,) * 3), "JPEG")) == 128).all()
