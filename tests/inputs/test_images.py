import io
import sys

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps, PngImagePlugin

from tests.support import scenes
from tests.support.checks import iou
from tests.support.cli import run
from yolo_rocm import Detector, InputError
from yolo_rocm.inputs.images import read_image

PICTURE = scenes.two_squares()
RGB = Image.fromarray(PICTURE[..., ::-1])
COLOUR = np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8)
GREY = COLOUR[..., 0].copy()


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


def tiff(samples, planes=False, **settings):
    file = io.BytesIO()
    if samples.ndim == 3:
        settings = {"photometric": "rgb", "planarconfig": 2 if planes else 1} | settings
    tifffile.imwrite(file, samples.transpose(2, 0, 1) if planes else samples, **settings)
    return file.getvalue()


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pnm"])
@pytest.mark.parametrize("photo", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize(("black", "step"), [(7000, 4), (0, 16), (0, 4), (60_000, 1), (0, 257)])
def test_sixteen_bits_give_the_eight_bit_picture(suffix, photo, black, step):
    content = cv2.imencode(suffix, black + step * photo.astype(np.uint16))[1].tobytes()
    assert np.abs(read_image(content).astype(int) - np.atleast_3d(photo)).max() <= 1


@pytest.mark.parametrize("photo", [GREY // 2 + 60, COLOUR // 2 + 60, PICTURE, PICTURE.max(2)])
def test_an_ordinary_sixteen_bit_picture_is_not_stretched(photo, caplog):
    content = cv2.imencode(".png", 257 * photo.astype(np.uint16))[1].tobytes()
    assert (read_image(content) == np.atleast_3d(photo)).all()
    assert not caplog.records


@pytest.mark.parametrize(
    ("dtype", "black", "step", "outlier", "border"),
    [
        ("u2", 7000, 4, 65535, 0),
        ("i2", -400, 3, 32767, -32768),
        ("f4", 18.5, 0.05, np.inf, np.nan),
        ("f4", -1, 2 / 255, 500, -9999),
        ("f8", 280, 0.1, 1e300, -1e300),
    ],
)
def test_a_hot_pixel_and_a_border_do_not_decide_the_range(dtype, black, step, outlier, border):
    samples = (black + step * GREY.astype(float)).astype(dtype)
    samples[0, 0], samples[1:9] = outlier, border
    assert_close(read_image(tiff(samples))[9:, :, 0], GREY[9:])


def test_stretching_is_announced_once_for_a_folder(model):
    for name in ("cold/1.tif", "cold/2.tif"):
        scenes.save(7000 + 4 * GREY.astype(np.uint16), name)
    notices = run("detect", "cold", "--model", model).stderr
    assert notices.count("uses a narrow range, so its values from 7000 to 8020 are stretched") == 1


def test_a_thermal_image_shows_the_people_of_the_grey_one(data, yolov8n):
    grey = cv2.imread(str(data / "photos/bus.jpg"), cv2.IMREAD_GRAYSCALE)
    with Detector(yolov8n, device="cpu", classes=["person"], score_threshold=0.6) as detector:
        people = detector(grey).boxes
        found = detector(tiff(7000 + 4 * grey.astype(np.uint16))).boxes
    assert len(found) == len(people) == 3
    assert all(max(iou(box, person) for box in found) > 0.9 for person in people)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("dtype", "white"), [("f4", 1), ("f8", 255), ("i2", 4095), ("u2", 4095)])
def test_deep_colour_tiffs_are_read_upright(dtype, white, orientation):
    tags = [(0x0112, "H", 1, orientation)]
    deep = tiff((COLOUR * (white / 255)).astype(dtype), extratags=tags)
    assert_close(read_image(deep), read_image(tiff(COLOUR, extratags=tags)))


@pytest.mark.parametrize(("fourth", "left"), [("unassalpha", 255), ("unspecified", 0)])
def test_a_deep_images_fourth_band_is_transparency_only_if_it_says_so(fourth, left):
    content = tiff(np.array([[[0, 0, 0, 0], [0, 0, 1, 1]]], "f4"), extrasamples=[fourth])
    assert read_image(content).tolist() == [[[left] * 3, [255, 0, 0]]]


def test_a_faint_sixteen_bit_watermark_stays_faint():
    content = cv2.imencode(".png", np.array([[[0, 0, 0, 0], [0, 0, 0, 4112]]], "u2"))[1].tobytes()
    assert read_image(content)[0, :, 0].tolist() == [255, 239]


def test_bands_after_red_green_and_blue_are_left_out():
    assert_close(read_image(tiff(np.dstack([COLOUR[..., ::-1], GREY, GREY]))), COLOUR)


@pytest.mark.parametrize(
    ("bands", "dtype", "settings", "cause"),
    [
        (5, "u1", {"photometric": "minisblack"}, "5 bands of 8-bit integers that are not marked"),
        (13, "u2", {"photometric": "minisblack"}, "13 bands of 16-bit integers that are not"),
        (3, "f4", {"photometric": "minisblack"}, "3 bands of 32-bit floats that are not marked"),
        (5, "f4", {"bigtiff": True}, "5 bands of 32-bit floats,"),
        (3, "f2", {}, "3 bands of 16-bit floats,"),
        (3, "u2", {"planes": True}, "3 bands of 16-bit integers in separate planes"),
    ],
)
def test_a_tiff_that_cannot_be_read_says_what_it_holds(bands, dtype, settings, cause, caplog):
    with pytest.raises(InputError, match=f"is a TIFF with {cause}"):
        read_image(tiff(np.dstack([GREY] * bands).astype(dtype), **settings))
    assert not caplog.records


def test_a_twelve_bit_jpeg_is_not_called_damaged():
    content = encoded(RGB, "JPEG").replace(b"\xff\xc0\x00\x11\x08", b"\xff\xc1\x00\x11\x0c")
    with pytest.raises(InputError, match="is a 12-bit JPEG"):
        read_image(content)


def test_a_tiff_tag_of_the_wrong_type_is_damage():
    content = tiff(GREY).replace(b"\x00\x01\x04\x00", b"\x00\x01\x02\x00", 1)  # The width, as text.
    with pytest.raises(InputError, match="damaged or cut short"):
        read_image(content)


def test_a_float_tiff_that_is_cut_short_is_damaged():
    with pytest.raises(InputError, match="damaged or cut short"):
        read_image(tiff(COLOUR.astype("f4"))[:-5000])


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("exif_orientation", [None, 3])
def test_xmp_never_turns_a_photo(form, exif_orientation, detector, tmp_path):
    xmp = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    text, exif = PngImagePlugin.PngInfo(), Image.Exif()
    text.add_itxt("XML:com.adobe.xmp", xmp.decode())
    stored = RGB.rotate(180) if exif_orientation else RGB
    if exif_orientation:
        exif[0x0112] = exif_orientation
    settings = {"exif": exif.tobytes(), "xmp": xmp, "pnginfo": text}
    if form == "TIFF":
        settings = {"tiffinfo": {700: xmp, **exif}}
    (path := tmp_path / "photo").write_bytes(content := encoded(stored, form, **settings))
    assert xmp in content
    for source in (path, content, Image.open(io.BytesIO(content))):
        assert_close(read_image(source), PICTURE)
    (streamed,) = detector.stream([Image.open(io.BytesIO(content))])
    assert_close(streamed.frame.image, PICTURE)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_a_large_image_is_converted_in_strips(mode, monkeypatch):
    content = encoded(Image.fromarray(COLOUR).convert(mode), "PNG")
    whole = read_image(content)
    monkeypatch.setattr("yolo_rocm.inputs.stills._STRIP_PIXELS", 4 * 7 * COLOUR.shape[1])
    assert np.array_equal(read_image(content), whole)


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
