"""The page, in Chromium and Firefox. Each test drives both, so that they share its server."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image
from selenium.webdriver import Keys

from tests.support import browsers, graphs, scenes, second_models
from tests.support.serving import ROOT, serving
from yolo_rocm import Detector
from yolo_rocm.vision.draw import class_colour, skeleton

pytestmark = pytest.mark.services

MARKUP = "<img src=x onerror=alert(1)>"
LONG_NAME = "turned_" + "x" * 60
KEY = "s3cret-ключ"
DEVICE, STATE, QUEUE, RESTARTS = (f"#models td:nth-child({column})" for column in (2, 3, 4, 7))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    squares = graphs.square_finder(names=(MARKUP, "green", "blue"))
    models = [
        *("--model", graphs.save(squares, folder / f"{MARKUP}.onnx")),
        *(
            "--model",
            graphs.save(graphs.oriented_square_finder(True), folder / f"{LONG_NAME}.onnx"),
        ),
    ]
    cache = {"YOLO_ROCM_CACHE": folder / "cache"}
    with serving(*models, "--device", "cpu", api_key=KEY, env=cache) as running:
        yield running


@pytest.fixture
def unlocked(pages, server):
    for page in pages:
        page.open(server.url)
        page.unlock(KEY)
        page.expect(STATE, "ready\nready")
    return pages


@contextmanager
def watched(pages, *arguments, **options):
    with serving(*arguments, **options) as running:
        for page in pages:
            page.open(running.url)
        yield running


def on_fake_gpu(pages, model, *arguments):
    """The files that set its state go in the working folder."""
    env = {"PYTHONPATH": ROOT / "tests/support/fake_gpu", "FAKE_GPU": Path.cwd()}
    return watched(pages, "--model", model, "--device", "auto", *arguments, env=env)


def expect(pages, patterns):
    for page in pages:
        for selector, pattern in patterns.items():
            page.expect(selector, pattern)


def count_uploads(page):
    page.run(
        """const send = fetch;
        window.uploads = 0;
        window.fetch = (path, options) => {
            window.uploads += path === "v1/detect";
            return send(path, options);
        };"""
    )
    return lambda: page.run("return window.uploads")


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_status_boxes_and_colours_with_markup_kept_as_text(unlocked, server):
    device = re.escape(server.health()["models"][0]["device"])
    for page in unlocked:
        page.choose(scenes.save(scenes.two_squares(), f"{MARKUP}.png"))
        row = rf"{re.escape(MARKUP)} .*\.onnx {device} .* ready 0 of 16 [\d.]+/s [\d.]+ ms 0"
        page.expect("#models tr:first-child", row)
        assert page.text("#found li") == f"{MARKUP} 88%\nblue 73%"
        assert page.text("svg text") == f"blue 73%\n{MARKUP} 88%"
        assert page.outlines()[1] == [[32, 0], [64, 0], [64, 32], [32, 32]]
        assert page.colour_at(48, 32) == class_colour(0)[::-1]
        assert page.colour_at(96, 80) == class_colour(2)[::-1]
        assert page.each("img", "e.src") == []


def test_the_picture_lies_under_its_boxes(unlocked):
    """Browsers cannot show HEIC or TIFF, and disagree about a WebP's orientation."""
    stored = Image.fromarray(scenes.two_squares()[..., ::-1]).transpose(Image.Transpose.ROTATE_90)
    for suffix in (".jpg", ".webp", ".tiff", ".heic"):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 6
        if suffix == ".heic":
            pillow_heif.from_pillow(stored).save("turned.heic", exif=exif.tobytes())
        else:
            stored.save(f"turned{suffix}", exif=exif.tobytes())
        for page in unlocked:
            page.choose(f"turned{suffix}")
            assert page.outlines()[-1][0] == [32, 0], suffix
            assert page.colour_at(48, 20) == pytest.approx((255, 0, 0), abs=12), suffix


def test_the_confidence_control_finds_weaker_and_drops_weak_detections(unlocked):
    faint = scenes.squares((scenes.RED_BOX, (255, 0, 0)), (scenes.BLUE_BOX, (0, 0, 160)))
    for page in unlocked:
        assert " 1 found" in page.choose(scenes.save(faint, "faint.png"))
        assert page.text("#percent") == "25%"
        page.find("#confidence").send_keys(Keys.HOME)
        expect([page], {"#percent": "1%", "#found li": ".* 88%\nblue 15%"})
        page.find("#confidence").send_keys(Keys.END)
        expect([page], {"#summary": ".* 0 found .* A lower confidence may find more."})


def test_a_held_arrow_key_needs_no_upload_and_shows_what_the_server_would(pages, data):
    photo = data / "photos/bus.jpg"
    with watched(pages, "--model", data / "models/yolo11n-320.onnx", "--device", "cpu") as server:
        for page in pages:
            uploads, counts = count_uploads(page), set()
            page.choose(photo)
            for keys, confidence in ([], 0.25), ([Keys.LEFT] * 22, 0.03), ([Keys.END], 0.99):
                page.find("#confidence").send_keys(*keys)
                path = f"/v1/detect?min_confidence={confidence}"
                wanted = server.request("POST", path, photo.read_bytes()).json()["detections"]
                shown = [[*corners[0], *corners[2]] for corners in page.outlines()[::-1]]
                np.testing.assert_allclose(shown, [one["box"] for one in wanted], atol=0.01)
                counts.add(len(shown))
            assert (uploads(), len(counts)) == (1, 3)


def test_with_second_models_a_moved_slider_uploads_once(pages, model):
    faint = scenes.squares((scenes.RED_BOX, (255, 0, 0)), (scenes.BLUE_BOX, (0, 0, 160)))
    shade = second_models.classifier(**second_models.ULTRALYTICS)
    with watched(pages, "--model", model, "--then", shade):
        for page in pages:
            assert " 1 found" in page.choose(scenes.save(faint, "faint.png"))
            uploads = count_uploads(page)
            page.run(
                """for (let step = 0; step < 20; step++) {
                    arguments[0].stepDown();
                    for (const type of ["input", "change"])
                        arguments[0].dispatchEvent(new Event(type));
                }""",
                page.find("#confidence"),
            )
            expect([page], {"#percent": "5%", "#found li": r"red 88% \| .*\nblue 15% \| .*"})
            assert uploads() == 1


def test_the_picture_updates_in_place_on_a_scrolled_phone(unlocked, photo):
    for page in unlocked:
        page.as_phone()
        page.choose(photo)
        page.run(
            """scrollTo(0, 150);
            window.places = new Set();
            const picture = document.getElementById("picture");
            const note = () => window.places.add(picture.getBoundingClientRect().top);
            note();
            new MutationObserver(note).observe(document.body, { subtree: true, childList: true });
            """
        )
        page.find("#confidence").send_keys(Keys.END)
        page.expect("#summary", ".* 0 found .*")
        page.select_model(LONG_NAME)
        page.expect("#summary", f".* found by {LONG_NAME} .*")
        assert page.run("return [scrollY, window.places.size]") == [150, 1]


def test_a_finger_moves_the_slider(unlocked, photo):
    for page in unlocked:
        page.as_phone()
        page.choose(photo)
        page.touch("#confidence", (0.26, 0.5), (0.6, 0.5), (0.99, 0.5))
        expect([page], {"#percent": "9.%", "#found li": ""})


def test_labels_of_neighbours_do_not_overprint(unlocked):
    pair = scenes.squares(((0, 32, 32, 64), (255, 0, 0)), ((32, 32, 64, 64), (0, 0, 255)))
    for page in unlocked:
        page.as_phone()
        page.choose(scenes.save(pair, "pair.png"))
        first, second = page.each("svg text", "e.getBoundingClientRect().toJSON()")
        assert max(first["left"], second["left"]) < min(first["right"], second["right"])
        assert abs(first["top"] - second["top"]) > 14


def test_a_photo_that_failed_is_detected_when_the_server_is_back(pages, model, photo):
    with watched(pages, "--model", model) as server:
        expect(pages, {"#health": "Ready"})
    assert all("The server is not answering" in page.choose(photo) for page in pages)
    with serving("--model", model, "--port", server.port):
        expect(pages, {"#summary": ".* 2 found .*", "#health": "Ready", ".bad, #retry": ""})


def test_a_photo_that_keeps_failing_is_sent_again_only_once_unasked(unlocked, photo):
    for page in unlocked:
        page.run(
            """const send = fetch;
            window.isBroken = true;
            window.fetch = (path, options) =>
                window.isBroken && options.body ? Promise.reject() : send(path, options);"""
        )
        uploads = count_uploads(page)
        page.choose(photo)
        page.expect("#summary", ".*: the last try failed. The server is ready now.")
        assert (uploads(), page.text(".bad")) == (2, "")
        page.run("window.isBroken = false")
        page.find("#retry").click()
        expect([page], {"#summary": ".* 2 found .*", "#retry": ""})


def test_the_headline_tells_when_most_requests_are_refused(pages, model):
    with watched(pages, "--model", model) as server:

        def is_told(page):
            server.request("POST", "/v1/detect?model=other", b"image")
            return re.match(r"Unknown model or address: (\d+) of \1 ", page.text("#health.bad"))

        for page in pages:
            server.wait_until(partial(is_told, page))


def test_a_dropped_photo_is_detected_again_by_another_model(unlocked):
    picture = scenes.squares(((0, 0, 32, 32), (255, 0, 0)), size=(64, 64))
    for page in unlocked:
        page.run(
            """const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([new Uint8Array(arguments[0])], "dropped.png"));
            document.dispatchEvent(new DragEvent("drop", { dataTransfer }));""",
            list(scenes.save(picture, "dropped.png").read_bytes()),
        )
        page.expect("#summary", f"dropped.png: . found by {re.escape(MARKUP)} .*")
        page.select_model(LONG_NAME)
        page.expect("#summary", f"dropped.png: 1 found by {LONG_NAME} .*")
        (corners,) = np.round(page.outlines()).tolist()
        assert sorted(corners) == [[0, 16], [0, 80], [32, 16], [32, 80]]


def test_bad_files_get_plain_words_that_go_after_a_good_one(unlocked, photo):
    Path("empty.jpg").touch()
    Path("notes.jpg").write_text("no picture")
    for page in unlocked:
        page.choose(photo)
        assert page.choose("empty.jpg") == "empty.jpg: The file is empty. Choose another photo."
        assert page.text("#result") == ""
        assert "not an image. Give a JPEG" in page.choose("notes.jpg")
        page.expect("#refused", r".*Bad image: \d.*")
        assert " 2 found" in page.choose(photo)
        page.expect(".bad", "")


def test_everything_fits_a_phone(unlocked):
    photo = scenes.save(scenes.two_squares(), f"{LONG_NAME}.png")
    for page in unlocked:
        page.resize(browsers.NARROW_PHONE)
        page.choose(photo)
        too_wide = page.overflow()
        heights = page.each("svg text", "e.getBoundingClientRect().height")
        page.resize(browsers.DESKTOP)
        assert too_wide == []
        assert 12 < min(heights) < 40


def test_overload_and_a_server_that_freezes_or_stops(pages, model, photo):
    with watched(pages, "--model", model, "--queue", 2, "--deadline", 600) as server:
        expect(pages, {"#health": "Ready", "#refused": "None"})
        request = "POST", "/v1/detect", photo.read_bytes()
        with ThreadPoolExecutor(5) as pool, frozen(server.health()["models"][0]["worker_pid"]):
            # The worker holds two requests and the queue two, so the fifth thread gets the rest.
            for _ in range(30):
                pool.submit(server.request, *request)
            expect(pages, {QUEUE: "2 of 2", "#refused": "Overloaded: 26 Send fewer.*"})

            def is_told(page):
                assert server.request(*request).status == 503
                return re.match(r"Overloaded: \d+ of \d+ recent", page.text("#health.bad"))

            for page in pages:
                server.wait_until(partial(is_told, page))
        with frozen(server.process.pid):
            expect(pages, {"#health": "The server is not answering.*", "#models": ""})
        expect(pages, {"#health": "Ready", QUEUE: "0 of 2"})
    expect(pages, {"#health": "The server is not answering.*"})


def test_a_gpu_that_compiles_hangs_and_recovers(pages, model, photo):
    Path("compiling").touch()
    with on_fake_gpu(pages, model, "--deadline", 3) as server:
        waiting = "compiling A first compile can take minutes. Answering from the CPU.*"
        expect(pages, {STATE: waiting, DEVICE: "cpu.*", "#health": "Ready, but on the CPU"})
        assert all(re.search("2 found .* on cpu", page.choose(photo)) for page in pages)
        Path("compiling").unlink()
        expect(pages, {STATE: "ready", DEVICE: r"rocm:0 \(Fake GPU\).*", "#health": "Ready"})

        Path("hung").touch()  # The next worker hangs too, in its first run.
        assert server.request("POST", "/v1/detect", photo.read_bytes()).status == 503
        hung = "restarting The worker gave no answer in 3 s.*"
        expect(pages, {STATE: hung, "#health": "Not ready", "#refused": "Model failed: 1 .*"})
        other = scenes.save(scenes.two_squares(), "other.png")
        assert all("not ready (restarting)" in page.choose(other) for page in pages)

        Path("hung").unlink()
        expect(pages, {STATE: "ready", RESTARTS: "1", "#health": "Ready"})
        for page in pages:
            page.expect("#summary", "other.png: 2 found .* on rocm:0.*")
            page.expect(".bad", "")


def test_a_gpu_that_fails_at_the_start(pages, model):
    Path("broken").touch()
    with on_fake_gpu(pages, model):
        note = r"ready On the CPU, because rocm:0 \(Fake GPU\) failed.*"
        expect(pages, {STATE: note, DEVICE: "cpu.*", "#health": "Ready, but on the CPU"})


def test_masks_and_skeletons_of_real_models(pages, data):
    pose, masks = data / "models/yolo11n-pose.onnx", data / "models/yolov8n-seg-320.onnx"
    photo = data / "photos/bus.jpg"
    with Detector(pose, device="cpu") as poser, Detector(masks, device="cpu") as segmenter:
        people, things = poser(photo), segmenter(photo)
    points, limbs = zip(
        *(skeleton(one, (1080, 810)) for one in people.keypoints[::-1]), strict=True
    )
    assert len(np.vstack(limbs)) > 30
    grid = np.mgrid[5:1080:25, 5:810:25].reshape(2, -1)
    covers = f"{grid.T.tolist()}.map(([y, x]) => e.isPointInFill(new DOMPoint(x + 0.5, y + 0.5)))"
    with watched(pages, "--model", pose, "--model", masks):
        for page in pages:
            page.choose(photo)
            dots = page.each("circle", "[e.cx, e.cy].map((one) => one.baseVal.value)")
            lines = page.each("line", "[e.x1, e.y1, e.x2, e.y2].map((one) => one.baseVal.value)")
            np.testing.assert_allclose(dots, np.vstack(points), atol=0.5)
            np.testing.assert_allclose(lines, np.vstack(limbs).reshape(-1, 4), atol=0.5)

            page.select_model(masks.stem)
            page.expect("#summary", f".* found by {masks.stem} .*")
            drawn = np.array(page.each(".mask", covers))[::-1]
            wanted = np.array(things.masks)[:, grid[0], grid[1]]
            assert (drawn & wanted).sum() > 0.97 * (drawn | wanted).sum() > 100
            assert page.each("circle", "1") == []
