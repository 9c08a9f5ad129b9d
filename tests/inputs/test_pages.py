import io
import json
import struct
from pathlib import Path

import av
import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, TiffImagePlugin

from tests.support import profiles, scenes, videos
from tests.support.cli import error_of, records, run
from tests.support.servers import serving
from yolo_rocm import InputError

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")
EMPTY = scenes.squares()
RED = scenes.squares((scenes.RED_BOX, (255, 0, 0)))
BLUE = scenes.squares((scenes.BLUE_BOX, (0, 0, 255)))
LABELS = [[], ["red"], ["blue"]]
ANIMATIONS = ["a.gif", "a.webp", "a.png", "a.avif"]


def pillow(image):
    return Image.fromarray(image[..., ::-1])


def save(name, images=(EMPTY, RED, BLUE), **options):
    Path(name).parent.mkdir(exist_ok=True)
    first, *rest = map(pillow, images)
    if name.endswith(".heic"):
        heif = pillow_heif.from_pillow(first)
        for image in rest:
            heif.add_from_pillow(image)
        heif.save(name, quality=-1, thumbnails=[32])
    else:
        first.save(name, save_all=True, append_images=rest, duration=400, lossless=True, **options)
    return name


def labels(rows):
    return [[one["label"] for one in row["detections"]] for row in rows]


def files_in(folder):
    return sorted(str(f.relative_to(folder)) for f in Path(folder).rglob("[!.]*.*") if f.is_file())


@pytest.mark.parametrize("name", [*ANIMATIONS, "a.tif", "a.heic"])
def test_every_picture_is_read_in_its_place_among_other_files(name):
    scenes.save(RED, "in/0.png"), save(f"in/{name}"), scenes.save(BLUE, "in/z.png")
    rows = records("in", "--sort", "sorted", "--output", "out", "--crops", "crops")
    assert labels(rows) == [["red"], *LABELS, ["blue"]]
    times = [0, 0.4, 0.8] if name in ANIMATIONS else [None] * 3
    assert [(r["source"], r["frame"], r["time"]) for r in rows[1:4]] == [
        (f"in/{name}", *place) for place in enumerate(times)
    ]
    assert files_in("sorted") == [f"blue/{name}", "blue/z.png", "red/0.png", f"red/{name}"]
    assert f"blue/{name}_000002_0.jpg" in files_in("crops")
    assert len(files_in("out")) == (3 if name in ANIMATIONS else 5)
    assert records("in", "--output", "out", "--crops", "crops") == rows


def test_an_animation_is_found_whatever_its_name_or_source(detector):
    data = Path(save("a.webp")).rename("a.jpg").read_bytes()
    with serving({"/a.png": data, "/b": data}) as (url, _):
        sources = ["a.jpg", data, f"{url}/a.png", f"{url}/b"]
        assert [r.detections.labels.tolist() for r in detector.stream(sources)] == LABELS * 4


def test_one_answer_is_refused_for_several_pictures(detector):
    with pytest.raises(InputError, match=r"has pages or is animated.*stream"):
        detector(save("a.gif"))
    with Image.open("a.gif") as image:
        image.seek(1)
        assert detector(image).labels.tolist() == ["red"]


def test_the_files_that_pages_and_animations_give():
    run("detect", save("a.tif"), "--output", "out.png", "--format", "yolo", "--results", "labels")
    assert files_in("labels") == ["a.txt", "a_000001.txt", "a_000002.txt", "classes.txt"]
    assert cv2.imread("out_000002.png")[80, 112].tolist() == [255, 0, 0]
    Path("labels/a_000002.txt").write_text("corrected")
    assert "has changed" in error_of("detect", "a.tif", "--format", "yolo", "--results", "labels")
    run("detect", save("a.gif"), "--output", "out.mp4")
    assert [time for time, _ in videos.read("out.mp4")] == pytest.approx([0, 0.4, 0.8])
    run("detect", "a.tif", "a.gif", "--dataset", "set")
    assert len(list(Path("set/images").rglob("*.jpg"))) == 6


def test_a_damaged_animation_gives_its_good_frames_and_then_the_error():
    noise = np.random.default_rng(0).integers(0, 32, (3, *RED.shape), np.uint8)
    Path("a.gif").write_bytes(Path(save("a.gif", RED | noise)).read_bytes()[:-2000])
    *good, failed = records("a.gif", status=1)
    assert (labels(good), "cut short" in failed["error"]) == ([["red"]] * 2, True)


def test_each_page_may_have_a_layout_of_its_own():
    pages = [RED, BLUE.astype(np.float32) / 255, RED.astype(np.uint16) * 257]
    assert cv2.imwritemulti("a.tif", pages, [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    assert labels(records("a.tif")) == [["red"], ["blue"], ["red"]]


def tiff(name, *pages):
    with Path(name).open("w+b") as file, TiffImagePlugin.AppendingTiffWriter(file) as writer:
        for image, tags in pages:
            pillow(image).save(writer, "TIFF", tiffinfo=tags)
            writer.newFrame()
    return name


@pytest.mark.parametrize(
    "pages",
    [
        [(RED, {}), (BLUE, {254: 1})],
        [(BLUE, {254: 1}), (RED, {254: 2})],
        [(RED, {}), (BLUE, {254: 8})],
        [(RED, {}), (RED[::8, ::8], {})],
    ],
)
def test_a_tiffs_thumbnail_or_depth_map_is_no_page(pages, detector):
    assert labels(records(tiff("a.tif", *pages))) == [["red"]]
    assert detector("a.tif").labels.tolist() == ["red"]


def test_a_jpegs_gain_map_is_no_page_but_its_second_view_is():
    data = Path(save("a.mpo", [RED, BLUE])).read_bytes()
    assert labels(records("a.mpo")) == [["red"]]
    with Image.open("a.mpo") as image:
        entry = image.mpinfo[0xB002][1]
    place = entry["Size"], entry["DataOffset"]
    second_view = struct.pack("<LLL", 0x020002, *place)
    Path("a.mpo").write_bytes(data.replace(struct.pack("<LLL", 0, *place), second_view))
    assert labels(records("a.mpo")) == [["red"], ["blue"]]


@pytest.mark.parametrize(
    "data",
    [
        b"II*\0\x10\0\0\0CR\2\0" + bytes(99),
        b"\0\0\0\x18ftypcrx " + bytes(99),
        b"FUJIFILMCCD-RAW " + bytes(99),
    ],
)
def test_raw_files_are_refused_by_name(data):
    Path("a.raw").write_bytes(data)
    assert "RAW" in error_of("detect", "a.raw")


def test_a_raw_file_is_not_read_as_its_thumbnail():
    assert "RAW" in error_of("detect", tiff("a.dng", (RED, {50706: b"\1\4\0\0", 254: 1})))
    pillow(RED).save(file := io.BytesIO(), "TIFF", tiffinfo={330: 0x7FFFFFF0})
    sensor = struct.pack("<HHHIII", 1, 262, 3, 1, 32803, 0)  # As in NEF and ARW.
    data = file.getvalue().replace(struct.pack("<I", 0x7FFFFFF0), struct.pack("<I", file.tell()))
    Path("a.nef").write_bytes(data + sensor)
    assert "RAW" in error_of("detect", "a.nef")


def lenses(name, *streams):
    """Each is its images, and its tags."""
    with av.open(name, "w") as container:
        added = [videos.add_video_stream(container, images[0]) for images, _ in streams]
        for stream, (_, tags) in zip(added, streams, strict=True):
            stream.metadata.update(tags)
        for stream, (images, _) in zip(added, streams, strict=True):
            for image in images:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="bgr24")))
            container.mux(stream.encode(None))
    return name


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_each_camera_in_a_file_is_a_source(name, detector):
    lenses(name, ([EMPTY] * 4, {}), ([RED] * 3, {}))
    rows = records(name, "--sort", "sorted", "--output", "out.mp4")
    assert [(r["source"], r["frame"]) for r in rows] == [
        *((name, n) for n in range(4)),
        *((f"{name}#2", n) for n in range(3)),
    ]
    assert labels(rows) == [[]] * 4 + [["red"]] * 3
    assert files_in("sorted") == [f"red/{name}"]
    assert (len(videos.read("out.mp4")), len(videos.read("out#2.mp4"))) == (4, 3)
    assert run("detect", name, "--print0").stdout == f"{name}\0"
    assert [result.source for result in detector.stream(name)] == [r["source"] for r in rows]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize(
    "other", [([BLUE], {}), ([BLUE] * 3, {"title": "DEPTH", "handler_name": "Depth map"})]
)
def test_cover_art_and_depth_maps_are_no_cameras(name, other):
    assert labels(records(lenses(name, other, ([RED] * 3, {})))) == [["red"]] * 3


@pytest.mark.parametrize("flags", [[], ["--output", "out"]])
@pytest.mark.parametrize("rows_kept", range(1, 8))
def test_a_run_is_resumed_from_any_page_or_camera(rows_kept, flags):
    save("in/a.tif"), lenses("in/b.mp4", ([EMPTY] * 2, {}), ([RED] * 2, {}))
    command = "detect", "in", "--results", "r.jsonl", "--resume", *flags
    run(*command)
    whole = Path("r.jsonl").read_text().splitlines(keepends=True)
    Path("r.jsonl").write_text("".join(whole[:rows_kept]))
    run(*command, "--overwrite")
    assert Path("r.jsonl").read_text() == "".join(whole)
    assert [json.loads(line)["frame"] for line in whole] == [0, 1, 2, 0, 1, 0, 1]


def test_a_frame_that_is_shown_for_long_sorts_its_animation():
    first, *rest = map(pillow, (EMPTY, RED, EMPTY, BLUE, EMPTY))
    first.save("a.gif", save_all=True, append_images=rest, duration=[100, 5000, 100, 100, 100])
    run("detect", "a.gif", "--sort", "sorted")
    assert files_in("sorted") == ["red/a.gif"]


def test_an_apngs_poster_is_no_frame():
    rows = records(save("a.png", [BLUE, EMPTY, RED], default_image=True))
    assert (labels(rows), [row["time"] for row in rows]) == ([[], ["red"]], [0, 0.4])


def test_a_pages_colour_profile_is_its_own(detector):
    grey, wide = EMPTY + 100, {34675: profiles.profile(profiles.PRO_PHOTO, [1.8] * 3)}
    results = detector.stream(tiff("a.tif", (grey, wide), (grey, {})))
    assert [result.frame.image.max() for result in results] == [pytest.approx(119, abs=2), 100]


def test_a_changed_file_loses_the_rows_of_cameras_that_it_no_longer_has():
    for streams in ([([RED] * 2, {})] * 2, [([BLUE] * 3, {})]):
        run("detect", lenses("a.mp4", *streams), "--results", "r.jsonl", "--resume", "--overwrite")
    assert labels(map(json.loads, Path("r.jsonl").read_text().splitlines())) == [["blue"]] * 3
