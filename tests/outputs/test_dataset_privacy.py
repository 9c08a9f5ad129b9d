"""A data set holds nothing private, and running again loses no edit."""

import csv
import hashlib
import io
import json
import sqlite3
import struct
import zlib
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.outputs.test_dataset import STATE, contents, images, label, photos
from tests.support import scenes
from tests.support.cli import run

pytestmark = pytest.mark.usefixtures("default_to_the_small_model", "shared_cache")
PRIVATE = b"12 Private Lane"
REVIEW, PROVENANCE = Path("set/review.csv"), Path("set/provenance.json")


def exif(orientation=1):
    tags = Image.Exif()
    tags[0x0112], tags[0x013B] = orientation, PRIVATE.decode()
    tags.get_ifd(0x8825).update({1: "N", 2: (51.0, 30.0, 2.0), 27: PRIVATE})
    return tags.tobytes()


def encoded(form, mode="RGB", **settings):
    pixels = scenes.two_squares() | np.random.default_rng(0).integers(0, 16, (96, 128, 3), np.uint8)
    Image.fromarray(pixels[..., ::-1]).convert(mode).save(file := io.BytesIO(), form, **settings)
    return file.getvalue()


def segment(marker, body):
    return bytes([0xFF, marker]) + struct.pack(">H", len(body) + 2) + body


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def phone_jpeg(clean):
    thumbnail = encoded("JPEG", comment=PRIVATE)
    segments = [
        segment(0xE1, exif() + thumbnail),
        segment(0xE1, b'http://ns.adobe.com/xap/1.0/\0<x tiff:Orientation="6">' + PRIVATE),
        segment(0xE0, b"JFXX\0\x10" + thumbnail),
        segment(0xE2, b"ICC_PROFILE\0\1\1" + PRIVATE),
        *(segment(marker, PRIVATE) for marker in (*range(0xE0, 0xF0), 0xFE)),
        PRIVATE,  # Decoders skip bytes between segments.
    ]
    jfif = b"JFIF\0\1\1\0\0\1\0\1"
    data = clean.replace(segment(0xE0, jfif + b"\0\0"), segment(0xE0, jfif + b"\5\1" + PRIVATE))
    data = data[:2] + b"".join(segments) + data[2:]
    scan = data.rindex(b"\xff\xda")
    between = segment(0xFE, PRIVATE + b"\xff\xd9")
    ending = segment(0xE5, PRIVATE) + b"\xff\xd9" + thumbnail + b"ftypmp42" + PRIVATE
    return data[:scan] + between + data[scan:-2] + ending


def phone_png(clean):
    texts = [chunk(kind, b"Place\0" + PRIVATE) for kind in (b"tEXt", b"prVt", b"caBX")]
    others = [chunk(b"tIME", bytes([7, 232, 1, 1, 1, 1, 1])), chunk(b"gAMA", b"\0\1\0\0")]
    before, after = b"".join(texts + others), b"".join(texts) + chunk(b"eXIf", exif()[6:])
    return clean[:33] + before + clean[33:-12] + after + clean[-12:] + PRIVATE


def save(data, name="in/a.jpg"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(data)


def assert_same_pixels(copy, original):
    flags = cv2.IMREAD_UNCHANGED
    assert np.array_equal(cv2.imread(str(copy), flags), cv2.imread(str(original), flags))
    with Image.open(copy) as ours, Image.open(original) as theirs:
        assert ours.tobytes() == theirs.tobytes()


@pytest.mark.parametrize(
    ("form", "settings"),
    [
        ("JPEG", {}),
        ("JPEG", {"progressive": True}),
        ("JPEG", {"restart_marker_blocks": 2}),
        ("JPEG", {"keep_rgb": True}),
        ("JPEG", {"mode": "L"}),
        ("PNG", {}),
        ("PNG", {"mode": "L"}),
    ],
    ids=str,
)
def test_a_copy_is_the_picture_and_nothing_else(form, settings):
    clean = encoded(form, **settings)
    save(original := (phone_jpeg if form == "JPEG" else phone_png)(clean))
    label()
    (copy,) = images()
    assert copy.read_bytes() == clean
    assert_same_pixels(copy, "in/a.jpg")
    assert Path("in/a.jpg").read_bytes() == original


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_a_turned_photo_is_upright_with_no_metadata(form):
    save(encoded(form, exif=exif(6)))
    label()
    assert PRIVATE not in images()[0].read_bytes()
    assert cv2.imread(str(images()[0])).shape == (128, 96, 3)


def test_real_files_keep_their_pixels_and_lose_their_metadata(data):
    names = ["progressive.jpg", "greyscale.jpg", "exif"]
    run("detect", *(data / "formats" / name for name in names), "--dataset", "set")
    for copy in images():
        with Image.open(copy) as image:
            kept = "jfif", "progress", "adobe", *["icc_profile"] * ("greyscale" in copy.name)
            assert all(key.startswith(kept) for key in image.info)
    for name in names[:2]:
        assert_same_pixels(images(f"*/{name[:-4]}-*")[0], data / "formats" / name)


def test_an_earlier_releases_copies_are_cleaned_unless_they_were_changed():
    clean = encoded("JPEG")
    for name in "ab":
        save(phone_jpeg(clean) + name.encode() + b"\xff\xd9", f"in/{name}.jpg")
    label()
    (untouched,), (changed,) = images("*/a-*"), images("*/b-*")
    untouched.write_bytes(Path("in/a.jpg").read_bytes())
    changed.write_bytes(edited := encoded("JPEG", comment="retouched"))
    with closing(sqlite3.connect(STATE)) as state, state:
        state.execute("DELETE FROM facts WHERE name = 'clean_up_to'")
    assert "Metadata was removed" in label().stderr
    assert (untouched.read_bytes(), changed.read_bytes()) == (clean, edited)
    assert hashlib.sha256(Path("in/a.jpg").read_bytes()).hexdigest()[:16] in untouched.name


def test_no_file_holds_a_users_name_or_a_photos_time(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home/alice"))
    files = [tmp_path / name for name in ("home/alice/a.png", "home/bobby/b.png", "card/c.png")]
    for number, file in enumerate(files):
        save(encoded("PNG") + bytes(number), file)
    run("detect", *files, "--dataset", "set")
    everything = b"".join(contents().values()) + Path(STATE).read_bytes()
    for private in ("alice", "bobby", tmp_path.name, files[0].stat().st_mtime_ns):
        assert str(private).encode() not in everything


@pytest.mark.parametrize(
    ("encoding", "separator"), [("utf-8-sig", ","), ("cp1252", ";"), ("utf-16", "\t")]
)
def test_notes_in_the_review_list_last(encoding, separator):
    photos(range(3))
    label()
    header, _, *rows = csv.reader(REVIEW.read_text("utf-8-sig").splitlines())
    lines = [["note", *header], *(["geprüft", *row] for row in rows)]
    REVIEW.write_bytes(edited := "\r\n".join(map(separator.join, lines)).encode(encoding))
    for count in (4, 5):
        photos(range(count))
        label()
    assert REVIEW.read_bytes() == edited
    (new,) = Path("set").glob("review-*.csv")
    listed = list(csv.DictReader(new.read_text("utf-8-sig").splitlines()))
    assert sorted(row["source"] for row in listed) == [f"{number}.png" for number in range(5)]


@pytest.mark.parametrize("kept", [[0, 1, 3], [0, 3, 2, 1], [0], []], ids=str)
def test_rows_that_were_deleted_or_sorted_stay_so(kept):
    photos(range(3))
    label()
    lines = REVIEW.read_bytes().splitlines(keepends=True)
    REVIEW.write_bytes(edited := b"".join(lines[number] for number in kept))
    photos([3])
    label()
    assert REVIEW.read_bytes() == edited
    assert Path("set/review-2.csv").read_bytes().count(b"\n") == 5


def test_additions_to_the_provenance_last():
    photos([0])
    label()
    fields = json.loads(PROVENANCE.read_text()) | {"labels": "corrected", "licence": "CC0"}
    fields["labelled_by"][0]["note"] = "first pass"
    PROVENANCE.write_text(edited := json.dumps(fields))
    photos([1])
    label()
    assert PROVENANCE.read_text() == edited
    photos([2])
    PROVENANCE.write_text(edited + " // mine")
    assert "Cannot add this model" in label("--score-threshold", "0.3", status=1).stderr
    assert PROVENANCE.read_text() == edited + " // mine"
    PROVENANCE.write_text(edited)
    label("--score-threshold", "0.3")
    now = json.loads(PROVENANCE.read_text())
    assert now["labelled_by"].pop()["settings"]["score_threshold"] == 0.3
    assert now == fields


def test_only_an_unedited_data_yaml_makes_way_for_other_classes():
    save(b"broken")
    label("--classes", "blue", status=1)
    label("--classes", "red", status=1)
    path = Path("set/data.yaml")
    assert "0: red" in path.read_text()
    path.write_text(edited := path.read_text() + "test: images/mine\n")
    save(encoded("JPEG"))
    assert "class names" in label(status=1).stderr
    label("--classes", "red")
    assert path.read_text() == edited
