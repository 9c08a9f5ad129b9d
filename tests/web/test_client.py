"""The key and the requests of every page, in Chromium and Firefox, on the page of `serve`."""

from contextlib import contextmanager
from urllib.parse import quote

import cv2
import numpy as np
import pytest

from tests.support import browsers, graphs
from tests.support.serving import serving

pytestmark = pytest.mark.services

KEY = "s3cret-ключ"
WRONG = "That key is wrong. Check it, and enter it again."
UNLOCKED = "#models td:nth-child(3)", "ready"
STORED = "return [localStorage.key(0), document.cookie]"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("client")
    model = graphs.save(graphs.square_finder(), folder / "squares.onnx")
    cache = {"YOLO_ROCM_CACHE": folder / "cache"}
    with serving("--model", model, "--device", "cpu", api_key=KEY, env=cache) as running:
        yield running


@contextmanager
def new_tab(page, url):
    first = page.driver.current_window_handle
    page.driver.switch_to.new_window("tab")
    try:
        page.open(url)
        yield
    finally:
        page.driver.close()
        page.driver.switch_to.window(first)


def test_the_key_is_explained_checked_and_kept_for_open_tabs(pages, server):
    assert "default-src 'none'" in server.request("GET", "/").headers["Content-Security-Policy"]
    for page in pages:
        page.open(server.url)
        page.expect("#unlock", "This server needs its API key.*YOLO_ROCM_API_KEY.*")
        page.unlock("wrong")
        page.expect("#key-error", WRONG)
        assert page.text("main") == ""
        page.paste_key(f"\u00a0 {KEY}\t\n")
        page.expect("#refused", ".*Wrong or missing key: [1-4] .*")
        assert page.text("#unlock") == ""
        page.open(server.url)
        page.expect(*UNLOCKED)
        with new_tab(page, server.url):
            page.expect(*UNLOCKED)
        assert page.run(STORED) == [None, ""]


def test_a_key_that_no_header_can_hold_is_wrong_wherever_it_came_from(pages, server):
    for page in pages:
        page.open(server.url)
        for key in ("a\x01b", "a\x00b", "a\x7fb", " ", "x" * 20_000):
            page.run("document.getElementById('key-error').textContent = ''")
            page.paste_key(key)
            page.expect("#key-error", WRONG)
        for storage in ("sessionStorage", "localStorage"):
            page.run(f"{storage}.setItem('key', arguments[0])", "a\x01b")
            page.open(server.url)
            page.expect("#key-error", WRONG)
            assert page.run(f"return {storage}.length") == 0
        page.open(f"{server.url}/?link#key=a%0Ab")
        page.expect("#key-error", WRONG)
        page.unlock(KEY)
        page.expect(*UNLOCKED)


def test_a_links_key_leaves_the_address_and_is_remembered_only_while_ticked(pages, server):
    for page in pages:
        page.open(f"{server.url}/?camera=door#key={quote(KEY)}")
        page.expect(*UNLOCKED)
        assert page.driver.current_url == f"{server.url}/?camera=door"
        assert page.run(STORED) == [None, ""]
        page.find("#remember").click()
        page.run("sessionStorage.clear()")
        page.open(server.url)
        page.expect(*UNLOCKED)
        page.find("#remember").click()
        assert page.run(STORED) == [None, ""]


def test_a_poll_that_waits_behind_pictures_is_no_outage_and_nor_is_an_abort(pages, server):
    """Six previews fill all of a browser's connections for longer than the poll's patience."""
    noise = np.random.default_rng(0).integers(0, 256, (4, 20, 3), np.uint8)
    png = cv2.imencode(".png", np.tile(noise, (100, 20, 1)), [cv2.IMWRITE_PNG_COMPRESSION, 9])[1]
    with browsers.throttled(server.port) as url:
        for page in pages:
            page.open(f"{url}/#key={quote(KEY)}")
            page.expect(*UNLOCKED)
            # In Firefox, `run` has a sandbox, where an import would give a second copy.
            page.driver.script.execute(
                'async () => { window.client = await import("/static/client.js") }'
            )
        for page in pages:
            page.run(
                """const [health, headlines] = [document.getElementById("health"), []];
                new MutationObserver(() => headlines.push(health.textContent))
                    .observe(health, { childList: true });
                const body = new FormData();
                body.append("preview", "true");
                body.append("image", new Blob([new Uint8Array(arguments[0])]));
                window.outcome = Promise.resolve(window.client).then(async ({ call }) => {
                    const send = () => call("v1/detect", { method: "POST", body });
                    const replies = await Promise.all(Array.from({ length: 6 }, send));
                    const { aborted } = await call("healthz", { signal: AbortSignal.abort() });
                    return [replies.map((one) => one.preview.image.length), headlines, aborted];
                });""",
                png.ravel().tolist(),
            )
        for page in pages:
            sizes, headlines, aborted = page.run("return window.outcome")
            assert 2 * 8 * sum(sizes) / 2e6 > 7
            assert not any("not answering" in headline for headline in headlines)
            assert aborted is True
