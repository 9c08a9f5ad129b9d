import io
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms

from tests.support import profiles, scenes
from tests.support.cli import run
from yolo_rocm.inputs.images import read_image

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")
PHOTO = cv2.imread(scenes.astronaut())[::2, ::2].copy()
PROFILES = {
    "P3": profiles.profile(profiles.P3, [2.2] * 3),
    "ProPhoto": profiles.profile(profiles.PRO_PHOTO, [1.8] * 3),
    "three curves": profiles.profile(profiles.P3, [1.8, 2.2, 2.6]),
}


def save(name, data, mode="RGB", photo=PHOTO):
    stored = profiles.stored_in(Image.fromarray(photo[..., ::-1]), data, mode)
    stored.save(name, icc_profile=data, quality=100, subsampling="4:4:4", lossless=True)
    return name


def distance(image, original=PHOTO):
    return np.abs(image.astype(int) - original).mean()


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.avif"])
@pytest.mark.parametrize("profile", PROFILES)
def test_a_photo_is_read_and_drawn_in_the_originals_colours(name, profile):
    run("detect", save(name, PROFILES[profile]), "--output", "out.png", "--no-boxes")
    with Image.open(name) as image:
        assert distance(np.asarray(image)[..., ::-1]) > 2
        assert distance(read_image(image)) < 1.5
    assert distance(cv2.imread("out.png")) < 1.5


@pytest.mark.parametrize("profile", ["P3", "ProPhoto"])
def test_the_model_gets_converted_pixels_only_if_the_tones_would_be_wrong(profile, detector):
    dull = scenes.squares((scenes.RED_BOX, (220, 60, 60)))
    found = detector(save("a.png", PROFILES[profile], photo=dull)).scores
    as_stored, as_shown = detector(cv2.imread("a.png")).scores, detector(read_image("a.png")).scores
    assert as_stored.tolist() != as_shown.tolist()
    assert found.tolist() == (as_stored if profile == "P3" else as_shown).tolist()
    (result,) = detector.stream("a.png")
    assert result.detections.scores.tolist() == found.tolist()
    assert distance(result.frame.image, dull) < 1


def test_a_grey_profile_applies_too():
    grey = cv2.cvtColor(cv2.cvtColor(PHOTO, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
    assert distance(read_image(save("a.png", profiles.profile([], [1.4]), "L", grey)), grey) < 1


def test_srgb_and_a_damaged_profile_change_no_pixel():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for data in (srgb, PROFILES["P3"][:150], b"none"):
        Image.fromarray(PHOTO[..., ::-1]).save("a.png", icc_profile=data)
        assert distance(read_image("a.png")) == 0


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_a_data_sets_copy_keeps_its_pixels_and_what_they_mean(name):
    run("detect", save(name, PROFILES["ProPhoto"]), "--dataset", "set")
    (copy,) = Path("set/images").glob("*/*")
    assert distance(cv2.imread(copy), cv2.imread(name)) == 0
    assert distance(read_image(copy), read_image(name)) == 0


def test_display_p3_that_is_named_by_its_number():
    data = Path(save("a.avif", PROFILES["P3"])).read_bytes()
    with Image.open(io.BytesIO(data)) as image:
        Image.fromarray(np.asarray(image)).save(
            file := io.BytesIO(), "AVIF", quality=100, subsampling="4:4:4"
        )
    start = file.getvalue().index(b"colrnclx") + 8
    marked = file.getvalue()[:start] + b"\0\x0c" + file.getvalue()[start + 2 :]
    assert distance(read_image(marked)) < 0.7 * distance(read_image(file.getvalue()))
