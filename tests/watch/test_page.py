"""The page of `watch`, in Chromium and Firefox."""

import re

import pytest

from tests.support import browsers
from tests.support.servers import serving
from tests.support.watch_state import State, jpeg, shown

pytestmark = pytest.mark.services

MARKUP = "<img src=x onerror=alert(1)>"
NOT_ANSWERING = "The server is not answering. Check that it is running."


def place(page, selector, x, y):
    """Where a fraction of an overlay's picture is on the screen."""
    script = """const [selector, x, y] = arguments, svg = document.querySelector(selector);
        const { width, height } = svg.viewBox.baseVal;
        const point = new DOMPoint(x * width, y * height).matrixTransform(svg.getScreenCTM());
        return [Math.round(point.x), Math.round(point.y)];"""
    return page.run(script, selector, x, y)


def colour(page):
    return page.colour_on_screen(place(page, ".camera svg", 0.7, 0.8))


def test_pictures_counts_events_and_outputs_behind_the_key(pages):
    state = State(MARKUP)
    event = {"source": MARKUP, "label": MARKUP, "wall_time": "2025-06-01T14:03:07.250+02:00"}
    state.events = [
        event | {"id": "b", "type": "exit", "zone": "porch", "dwell": 4.26, "snapshot": "b.jpg"},
        event | {"id": "a", "type": "cross", "line": "gate", "direction": "in", "snapshot": "gone"},
    ]
    state.events[0]["attributes"] = {"species": {"label": MARKUP, "score": 0.9}}
    state.snapshots, state.problems = {"b.jpg": jpeg((0, 200, 0))}, {"mqtt": None, "hook": MARKUP}
    with shown(state, api_key="ключ") as server:
        for page in pages:
            page.open(server.url)
            page.expect("#health", "Locked")
            page.unlock("ключ")
            page.expect("#health", "Watching 1 camera, 1 output failing")
            page.expect(".camera .cover", "")
            assert colour(page) == pytest.approx((0, 0, 200), abs=3)
            assert page.text(".camera h3") == MARKUP
            assert page.text(".counts tbody tr").splitlines() == [
                "Anywhere person 2 12 seen",
                "gate person 7 in, 4 out",
                "porch person 1 3 in, 2 out",
            ]
            assert page.text(".camera text").split() == ["in", "gate", "porch", "ignored"]
            inside, outside = page.each(".camera .line text", "Number(e.getAttribute('x'))")
            assert outside < 320 < inside
            assert page.text("#outputs li") == f"mqtt: working\nhook: failing {MARKUP}"
            name = re.escape(MARKUP)
            page.expect(
                "#events li",
                rf"{name} \({name}\) left porch after 4.3 s {name}, .*gate, in .*No picture",
            )
            page.find(".thumbnail").click()
            page.expect("#viewer-title", ".*left porch.*")
            middle = page.run("return [innerWidth / 2, innerHeight / 2]")
            assert page.colour_on_screen(middle) == pytest.approx((0, 200, 0), abs=3)


def test_the_link_opens_the_page_and_leaves_no_key_in_the_address(pages):
    with shown(State("door"), api_key="s3cret") as server:
        for page in pages:
            page.open(f"{server.url}#key=wrong")
            page.expect("#health", "Locked")
            page.open(f"{server.url}#key=s3cret")  # This does not load the page again.
            page.expect(".camera:has(.cover[hidden]) h3", "door")
            assert page.driver.current_url == server.url
            page.run("sessionStorage.clear()")
            page.open(f"{server.url}?again#key=s3cret")
            page.expect(".camera:has(.cover[hidden]) h3", "door")


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_another_site_cannot_embed_a_picture_even_if_no_key_is_needed(pages, host):
    load = """const image = new Image();
        image.src = arguments[0];
        return image.decode().then(() => true, () => false);"""
    state = State("door")
    state.snapshots["a.jpg"] = jpeg((0, 200, 0))
    site = {
        "/": lambda request: request.reply(b"<p>Another site", Content_Type="text/html"),
        "/own.jpg": jpeg((0, 0, 0)),
    }
    with shown(state) as server, serving(site) as (url, _):
        for page in pages:
            page.open(url.replace("127.0.0.1", host))
            assert page.run(load, "/own.jpg")
            for path in ("v1/picture?camera=door", "v1/snapshot?name=a.jpg"):
                assert not page.run(load, server.url + path)


def test_a_failure_is_named_and_hides_the_last_picture(pages):
    state = State("door")

    def expect(cover, now):
        for page in pages:
            page.expect(".camera .cover", re.escape(cover))
            page.expect(".counts tbody tr:first-child td:nth-child(3)", re.escape(now))
            assert (colour(page) == pytest.approx((0, 0, 200), abs=3)) == (not cover)

    with shown(state) as server:
        for page in pages:
            page.open(server.url)
        expect("", "2")
        state.change("door", problem=MARKUP, occupancy={})
        expect(f"Unavailable {MARKUP}", "?")
        assert pages[0].text("#health") == "1 of 1 camera unavailable"
    expect(f"Unavailable {NOT_ANSWERING}", "?")
    for page in pages:
        page.expect("#health", f"{NOT_ANSWERING} Counts and events are as of .*")
    with shown(State("door"), server.port):
        expect("", "2")


def test_sixteen_cameras_on_a_phone_fetch_only_what_is_seen(pages):
    names = [f"{number}_{'x' * 50}" for number in range(16)]
    for page in pages:
        with shown(state := State(*names)) as server:
            page.resize(browsers.PHONE)
            page.open(server.url)
            state.wait_until_asked(names[0])
            assert page.overflow() == []
            page.find(".camera:last-child button").click()
            page.expect("#board .cover", "")
            assert set(state.asked).isdisjoint(names[3:-3])
            assert page.text(".camera:last-child .cover") == "Paused"


def test_a_hidden_tab_fetches_nothing_and_keeps_no_old_picture(pages):
    # A driven browser never hides its tabs.
    hide = """let isHidden = false;
        Object.defineProperty(document, "hidden", { get: () => isHidden });
        window.toggle = () => {
            isHidden = !isHidden;
            document.dispatchEvent(new Event("visibilitychange"));
        };
        toggle();
        const fetch = window.fetch.bind(window);
        window.calls = 0;
        window.fetch = (...all) => (window.calls++, fetch(...all));
        window.onePoll = new Promise((resolve) => setTimeout(resolve, 1200));"""
    with shown(State("door")) as server:
        for page in pages:
            page.open(server.url)
            page.expect(".camera:has(.cover[hidden]) h3", "door")
            page.run(hide)
        for page in pages:
            assert page.run("return onePoll.then(() => calls)") == 0
            assert page.text(".camera .cover") == "Loading…"
            page.run("toggle()")
            page.expect(".camera .cover", "")
            assert page.run("return calls") > 0
