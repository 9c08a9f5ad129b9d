"""The page, in headless Chromium."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from playwright.sync_api import expect, sync_playwright

from tests.support import graphs, scenes
from tests.support.serving import serving
from yolo_rocm.vision.draw import are_seen

MARKUP = "<img src=x onerror=alert(1)>"
KEY = "s3cret-ключ"
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        flags = [*OFFLINE, "--disable-component-update", "--no-first-run"]
        # Tabs open faster in one context, and the page stores nothing that outlives its tab.
        yield playwright.chromium.launch(executable_path=program, args=flags).new_context()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    squares = graphs.square_finder(names=(MARKUP, "green", "blue"))
    models = [
        *("--model", graphs.save(squares, folder / f"{MARKUP}.onnx")),
        *("--model", graphs.save(graphs.oriented_square_finder(True), folder / "turned.onnx")),
    ]
    cache = {"YOLO_ROCM_CACHE": folder / "cache"}
    with serving(*models, "--device", "cpu", api_key=KEY, env=cache) as running:
        yield running


@pytest.fixture
def tab(browser):
    tab, problems = browser.new_page(), []
    tab.on("pageerror", lambda error: problems.append(error))
    tab.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    tab.on("console", lambda line: "Security Policy" in line.text and problems.append(line.text))
    tab.on("request", lambda asked: "//127.0.0.1:" in asked.url or problems.append(asked.url))
    yield tab
    tab.close()
    assert problems == []


@pytest.fixture
def page(tab, server):
    tab.goto(server.url)
    unlock(tab, KEY)
    expect(tab.locator("#models tr")).to_have_count(2)
    return tab


def unlock(tab, key):
    tab.get_by_label("API key").fill(key)
    tab.get_by_role("button", name="Use it").click()


def choose(page, file):
    page.locator("#file").set_input_files(file)
    expect(page.locator("#summary")).to_contain_text(f"{Path(file).name}: ")
    expect(page.locator("#summary")).not_to_contain_text("detecting")


def outlines(page):
    texts = [shape.get_attribute("points") for shape in page.locator("polygon").all()]
    return [[tuple(map(float, pair.split(","))) for pair in text.split()] for text in texts]


def test_without_the_key_it_shows_nothing_but_asks_for_it(tab, server):
    assert "default-src 'none'" in tab.goto(server.url).headers["content-security-policy"]
    unlock(tab, "wrong")
    expect(tab.locator("#health")).to_contain_text("The API key is wrong.")
    expect(tab.locator("main")).to_be_hidden()


def test_status_and_boxes_with_markup_kept_as_text(page, server):
    choose(page, scenes.save(scenes.two_squares(), f"{MARKUP}.png"))
    expect(page.locator("#found li")).to_have_text([f"{MARKUP} 88%", "blue 73%"])
    expect(page.locator("svg text")).to_have_text(["blue 73%", f"{MARKUP} 88%"])
    assert outlines(page)[1] == [(32, 0), (64, 0), (64, 32), (32, 32)]
    device = server.health()["models"][0]["device"]
    cells = page.locator("#models tr").first.locator("td")
    expect(cells).to_contain_text([f"{MARKUP}.onnx", device, "ready", "/s", " ms", "0"])
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".avif"])
def test_a_rotated_photo_lies_under_its_boxes(page, suffix):
    upright, turn = Image.fromarray(scenes.two_squares()[..., ::-1]), Image.Transpose
    stored_as = {
        **{2: turn.FLIP_LEFT_RIGHT, 3: turn.ROTATE_180, 4: turn.FLIP_TOP_BOTTOM},
        **{5: turn.TRANSPOSE, 6: turn.ROTATE_90, 7: turn.TRANSVERSE, 8: turn.ROTATE_270},
    }
    for orientation in stored_as if suffix == ".webp" else (3, 6):
        exif, name = Image.Exif(), f"{orientation}{suffix}"
        exif[ExifTags.Base.Orientation] = orientation
        upright.transpose(stored_as[orientation]).save(name, exif=exif, quality=100)
        choose(page, name)
        assert outlines(page)[-1][0] == (32, 0)
        box = page.locator("polygon").last.bounding_box()
        screenshot = Image.open(io.BytesIO(page.screenshot(clip=box))).convert("RGB")
        middle = screenshot.getpixel((screenshot.width // 2, screenshot.height // 2))
        assert middle == pytest.approx((255, 0, 0), abs=8), name


def test_a_dropped_photo_and_an_oriented_box(page):
    picture = scenes.squares(((0, 0, 32, 32), (255, 0, 0)), size=(64, 64))
    page.get_by_label("Model").select_option("turned")
    transfer = page.evaluate_handle(
        """bytes => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], "dropped.png"));
            return transfer;
        }""",
        list(scenes.save(picture, "dropped.png").read_bytes()),
    )
    page.dispatch_event("#drop", "drop", {"dataTransfer": transfer})
    expect(page.locator("#summary")).to_contain_text("dropped.png: 1 found")
    (corners,) = np.round(outlines(page)).tolist()
    assert sorted(corners) == [[0, 16], [0, 80], [32, 16], [32, 80]]


def test_files_that_the_browser_or_the_server_cannot_read(page):
    choose(page, scenes.save(scenes.two_squares(), "scan.tiff"))
    expect(page.locator("#summary")).to_contain_text("cannot show the photo")
    assert len(outlines(page)) == 2
    Path("notes.jpg").write_text("no picture")
    choose(page, "notes.jpg")
    expect(page.locator("#summary")).to_have_class("bad")
    expect(page.locator("#result")).to_be_hidden()


def test_keypoints_of_a_real_model_and_a_server_that_stops(tab, data):
    with serving("--model", data / "models/yolo11n-pose.onnx") as real:
        tab.goto(real.url)
        expect(tab.locator("#health")).to_have_text("Ready")
        choose(tab, data / "photos/bus.jpg")
        expect(tab.locator("#found li")).to_contain_text(["person"] * 4)
        record = real.request("POST", "/v1/detect", (data / "photos/bus.jpg").read_bytes()).json()
        points = np.array([one["keypoints"] for one in record["detections"]])
        seen = points[are_seen(points, (record["height"], record["width"]))]
        drawn = [float(dot.get_attribute("cx")) for dot in tab.locator("circle").all()]
        assert len(drawn) > 30
        assert sorted(drawn) == sorted(seen[:, 0])
    expect(tab.locator("#health")).to_have_text("The server does not answer.")
