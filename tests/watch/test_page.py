"""The live view of the page of `watch`, in Chromium and Firefox."""

import re
import time
from datetime import datetime

import pytest
from selenium.webdriver import ActionChains

from tests.support import browsers
from tests.support.servers import serving
from tests.support.serving import PATIENCE_SECONDS
from tests.support.watch_state import State, jpeg, shown, visit
from yolo_rocm.settings.regions import parse_regions

pytestmark = pytest.mark.services

MARKUP = "<img src=x onerror=alert(1)>"
NOT_ANSWERING = "The server is not answering. Check that it is running."
STOP_CLOCK = "window.now = performance.now(); window.performance.now = () => window.now"
SKIP_TIME = """const now = window.performance.now.bind(window.performance);
    window.performance.now = () => now() + 4500"""


def place(page, selector, x, y):
    """Where a fraction of an overlay's picture is on the screen."""
    script = """const [selector, x, y] = arguments, svg = document.querySelector(selector);
        const { width, height } = svg.viewBox.baseVal;
        const point = new DOMPoint(x * width, y * height).matrixTransform(svg.getScreenCTM());
        return [Math.round(point.x), Math.round(point.y)];"""
    return page.run(script, selector, x, y)


def colour(page):
    return page.colour_on_screen(place(page, ".camera svg", 0.7, 0.8))


def test_pictures_counts_objects_and_outputs_behind_the_key(pages):
    state = State(MARKUP)
    state.snapshots, state.problems = {"b.jpg": jpeg((0, 200, 0))}, {"mqtt": None, "hook": MARKUP}
    said = {"species": {"label": MARKUP, "score": 0.9}}
    with shown(state, api_key="ключ") as server:
        state.log(visit(1, time.time(), MARKUP, MARKUP, snapshot="b.jpg", attributes=said))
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
            page.expect(".recent .object strong", rf"{name} \({name}\)")
            page.find(".recent .object").click()
            page.expect("#viewer-title", rf"{name} \({name}\) on {name}")
            page.expect("#save-snapshot:enabled", "Save the picture")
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
        assert pages[0].text("#health") == "door is unavailable"
    expect(f"Unavailable {NOT_ANSWERING}", "?")
    for page in pages:
        page.expect("#health", f"{NOT_ANSWERING} What is shown is as of .*")
    with shown(State("door"), server.port):
        expect("", "2")


def test_sixteen_cameras_on_a_phone_fetch_only_what_is_seen(pages):
    names = [f"{number}_{'x' * 50}" for number in range(16)]
    for page in pages:
        with shown(state := State(*names)) as server:
            page.resize(browsers.NARROW_PHONE)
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


def test_a_card_says_what_it_looks_for_and_a_hung_camera_is_named_with_its_time(pages):
    state = State("door", "road")
    state.change("road", labels=("person",), regions=parse_regions(zones={"shed": "700,9,800,90"}))
    since = datetime(2025, 6, 1, 11, 3, 7).timestamp()
    with shown(state) as server:
        for page in pages:
            page.open(server.url)
            page.expect(
                ".looks", 'Looks for person and car.\nLooks for people only. Its "classes".*'
            )
            page.expect(".notes .warning", "The zone “shed” lies outside the picture[^\n]*")
        state.change("road", problem="It has sent no frame.", problem_since=since)
        for page in pages:
            page.expect("#health", r"road has been unavailable since .*Jun.*11:03:07.*")
            page.expect(".cover.bad", r"Unavailable since .*11:03:07.* It has sent no frame.")
        state.change("door", problem="It is off.")
        pages[0].expect("#health", "door and road are unavailable")


def test_on_a_slow_link_pictures_pass_thumbnails_then_shrink_and_say_their_age(pages):
    for page in pages:
        with shown(state := State("door")) as server:
            state.log([one for track in range(5) for one in visit(track, time.time())])
            with state.stalling("snapshot") as stalled:
                page.open(server.url)
                page.run(STOP_CLOCK)
                assert stalled.wait(PATIENCE_SECONDS)
                state.wait_until_asked("door", state.asked.count("door") + 2)
            assert page.text(".camera .age") == ""
            with state.stalling("picture") as stalled:
                assert stalled.wait(PATIENCE_SECONDS)
                count = len(state.sides)
                page.run("window.now += 4000")
                page.expect(".camera .age", r"Delayed: this picture is [4-9] s old")
            state.wait_until_asked("door", count + 2)
            before, after = state.sides[count - 1 : count + 1]
            assert after < before <= page.find(".camera .screen").size["width"] + 1
            page.expect(".camera .age", "")


def test_the_latest_objects_follow_events_but_never_move_while_they_are_aimed_at(pages):
    def log(track):
        state.log(visit(track, time.time() + track, label=f"kind{track}"))

    state, latest = State("door"), ".recent li:first-child .caption strong"
    with shown(state) as server:
        log(1)
        for page in pages:
            page.open(server.url)
            page.expect(latest, "kind1")
            ActionChains(page.driver, 0).move_to_element(page.find(latest)).perform()
        log(2)
        for page in pages:
            page.expect(".recent .new", "1 new")
            ActionChains(page.driver, 0).click().perform()
            page.expect("#viewer-title", "kind1 on door")
            page.find("#close-viewer").click()
        for page in pages:
            page.expect(latest, "kind2")
            page.touch("h1")
            page.run(SKIP_TIME)  # A mouse would now no longer hold them.
        log(3)
        for page in pages:
            page.expect(".recent .new", "1 new")
            assert page.text(latest) == "kind2"
            page.touch(".recent .new")
            page.expect(latest, "kind3")
