"""The History and Counts views of the page of `watch`, in Chromium and Firefox."""

import csv
import time
from datetime import datetime

import pytest
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

from tests.support import browsers
from tests.support.watch_state import State, jpeg, shown, visit

pytestmark = pytest.mark.services

NOON = datetime(2025, 6, 1, 12).timestamp()
MIDNIGHT = datetime(2025, 6, 2).timestamp()
LABELS = "#history .caption > strong"
SET_CLOCK = "const now = 1000 * arguments[0]; window.Date.now = () => now"
PLACES = "[e.offsetLeft, e.offsetTop, e.offsetHeight]"


def choose(page, name, value):
    page.expect(f"label:has([name={name}] [value='{value}'])", ".+")
    Select(page.find(f"[name={name}]")).select_by_value(value)


def traffic(count, start):
    return [one for n in range(count) for one in visit(n, start + n, "road", f"car{n}")]


def test_the_first_visitor_is_three_taps_away_beside_a_busy_road(pages):
    state, start = State("door", "road"), time.time() - 600
    state.snapshots["door/0.jpg"] = jpeg((0, 200, 0))
    with shown(state) as server:
        state.log([one for n in range(60) for one in visit(n, start + 9 * n)] + traffic(99, start))
        for page in pages:
            page.as_phone()
            page.open(server.url)
            page.expect(".camera:first-child .recent header a", "See all")
            page.touch(".camera:first-child .recent header a")
            page.expect("#oldest[href]", "Oldest first")
            page.touch("#oldest")
            page.expect("#history:has(#oldest[aria-current]) li:nth-child(2):has(canvas)", ".+")
            assert page.overflow() == []
            page.touch("#history .object")
            page.expect("#save-snapshot:enabled", "Save the picture")
            middle = page.each("#snapshot", "[innerWidth / 2, e.getBoundingClientRect().y + 50]")
            assert page.colour_on_screen(*middle) == pytest.approx((0, 200, 0), abs=3)
            assert page.overflow() == []


def test_one_card_for_each_object_with_filters_pages_and_links(pages):
    state = State("door")
    with shown(state, api_key="s3cret") as server:
        state.log(traffic(50, NOON) + visit(1, NOON - 60) + visit(2, NOON - 30, label="dog")[:1])
        for page in pages:
            page.open(f"{server.url}?view=history&camera=road")
            page.unlock("s3cret")
            page.expect(LABELS, "\n".join(f"car{n}" for n in range(49, 1, -1)))
            page.find("#next-page").click()
            page.expect(LABELS, "car1\ncar0")
            page.open(page.driver.current_url)
            page.expect(LABELS, "car1\ncar0")
            choose(page, "camera", "door")
            page.expect("#history .caption", "dog .* in view door\nperson .*")
            choose(page, "region", "porch")
            page.expect(
                "#history .object",
                "No picture Pictures are deleted sooner than events. "
                "person 11:59:00.* · 5 s door gate: in, out porch: 1 s",
            )

            page.find("#history .object").click()
            steps = "Appeared|Crossed gate, in|Entered porch|Left porch after 1 s|Crossed gate, out"
            page.expect("#events td:last-child", f"{steps}|Left".replace("|", "\n"))
            page.open(page.driver.current_url)
            page.expect("#viewer-title", "person on door")
            page.find("#close-viewer").send_keys(Keys.ESCAPE)
            page.expect("#viewer-title", "")
            choose(page, "label", "dog")
            page.expect("#history-note", "No object was found. The history goes back to .*Jun.*")
            page.driver.back()
            page.expect(LABELS, "person")
            assert page.driver.current_url == f"{server.url}?view=history&camera=door&region=porch"

            page.open(f"{server.url}?view=history&since=noon&object=9999")
            page.expect("#snapshot-cover", "The history does not hold this object.*")
            page.expect("#history-note", '"since" cannot be "noon".*')


def test_past_midnight_days_are_named_in_order_and_no_card_moves(pages):
    state = State("door")
    late, early = visit(1, MIDNIGHT - 3, label="late"), visit(2, MIDNIGHT + 9, label="early")
    with shown(state) as server:
        state.log(late[:1])
        for page in pages:
            page.open(f"{server.url}?view=history")
            page.run(SET_CLOCK, MIDNIGHT - 1)
        for page in pages:
            page.expect("#history li", "Today, Sunday[^\n]*\n.*late .*59:57.* in view door")
            page.run(SET_CLOCK, MIDNIGHT + 60)
        state.log(late[1:] + early)
        for page in pages:
            page.expect("#history .new", "1 new")
            page.expect("#history li", "Yesterday, Sunday[^\n]*\n[^\n]*late [^\n]* 5 s [^\n]*")
            page.find("#history .new").click()
            page.expect(f".day, {LABELS}", "Today, Monday.*\nearly\nYesterday, Sunday.*\nlate")
            choose(page, "period", "yesterday")
            page.expect(LABELS, "late")
            page.find("#views a").click()
            page.expect(".recent .caption", r"early [\d:]+( AM)?\nlate .*Jun.*")


def test_tags_can_be_read_and_move_no_card_as_they_come(pages):
    long_name = {"zone": "the step in front of the garden door"}
    events = [one | (long_name if "zone" in one else {}) for one in visit(9, NOON + 99)]
    lanes = [events[1] | {"line": f"lane {n}"} for n in range(2)]
    is_whole = """e.scrollWidth <= e.clientWidth &&
        ["right", "bottom"].every((side) =>
            e.getBoundingClientRect()[side] <= e.closest(".tags").getBoundingClientRect()[side] + 1)
    """
    with shown(state := State("door")) as server:
        state.log(traffic(3, NOON) + events[:1])
        before = []
        for page in pages:
            page.resize(browsers.NARROW_PHONE)
            page.open(f"{server.url}?view=history")
            page.expect(LABELS, "person.*")
            before.append(page.each("#history li", PLACES))
        state.log(events[1:5])
        for page in pages:
            page.expect("#history li:nth-child(2) .tags", "gate: in, out the step .*: 1 s")
            assert page.each(".tags > span > :last-child", is_whole) == [True] * 8
        state.log(lanes)
        for page, places in zip(pages, before, strict=True):
            page.expect("#history li:nth-child(2) .tags", "gate: in, out 3 more")
            assert page.each("#history li", PLACES) == places
            page.find("#history .object").click()
            page.expect("#viewer .tags", "gate: in, out lane 0: in lane 1: in the step .*")


def test_nothing_is_in_view_of_a_camera_that_is_down(pages):
    state, note = State("door"), "camera unavailable since [^\n]*12:01[^:]*"
    with shown(state, cameras=state.statuses.values()) as server:
        state.log(visit(1, NOON)[:3])
        state.change("door", problem="It does not answer.", problem_since=NOON + 60)
        for page in pages:
            page.open(f"{server.url}?view=history")
            page.expect("#history .caption", f"person [^·]* door gate: in porch: entered {note}")
            page.find("#history .object").click()
            page.expect("#viewer-summary", f"[^·]* {note} gate: in porch: entered")
        state.change("door", problem=None, problem_since=None)
        for page in pages:
            page.expect("#viewer-summary", ".* · in view gate: in porch: inside")


def test_the_last_15_minutes_slide_and_old_cards_wait_for_their_button(pages):
    with shown(state := State("door")) as server:
        state.log(visit(1, NOON, label="old") + visit(2, NOON + 600, label="recent"))
        for page in pages:
            page.open(f"{server.url}?view=history")
            page.resize(browsers.NARROW_PHONE)
            page.run(SET_CLOCK, NOON + 660)
            choose(page, "period", "15m")
            page.expect(f"#history-scope, {LABELS}", ".+\nrecent\nold")
            places = page.each("#history li", PLACES)
            page.run(SET_CLOCK, NOON + 960)
            page.expect(".expired .caption > strong", "old")
            page.expect("#history .new", "Hide old")
            assert page.overflow() == []
            assert page.each("#history li", PLACES) == places
            page.find("#history .new").click()
            page.expect(LABELS, "recent")


def test_only_an_hour_that_is_on_record_is_called_not_watched(pages):
    with shown(state := State("door")) as server:
        state.log(visit(1, time.time() - 4 * 3600))
        for page in pages:
            page.open(f"{server.url}?view=counts&region=gate")
            page.expect(".legend li", ".*\nnot watched\nno record")
            texts = page.each(".bars a", "e.ariaLabel.split(': ')[1]")
            assert (texts[0], texts[-1]) == ("no record", "not watched")


def test_the_chart_leads_to_its_objects_and_its_csv_and_shows_no_outage_as_zero(pages):
    saved = """window.URL.createObjectURL = (file) => (window.saved(file.text()), "");
        HTMLAnchorElement.prototype.click = () => {};
        return new Promise((resolve) => {
            window.saved = resolve;
            document.getElementById("csv").click();
        });"""
    with shown(state := State("door")) as server:
        state.log(visit(1, NOON) + visit(2, NOON + 9, label="dog") + visit(3, NOON + 7200))
        for page in pages:
            page.open(f"{server.url}?view=counts&day=2025-06-01")
            page.expect(".chart h3", "Whole picture\ngate\nporch")
            choose(page, "region", "gate")
            page.expect(".legend li", r"3 in \(dog 1, person 2\)\n3 out .*\nno record")
            texts = page.each(".bars a", "e.ariaLabel.split(': ')[1]")
            assert texts[12:15] == ["2 in, 2 out", "no record", "1 in, 1 out"]
            heights = page.each(".bars a[href] i", "e.offsetHeight")
            assert heights[0] == pytest.approx(2 * heights[2], abs=2)
            assert heights[2] > 20
            rows = csv.DictReader(page.run(saved).splitlines())
            assert [row["in"] for row in rows if row["label"] == "person"][12:15] == ["1", "", "1"]

            page.find(".bars a[href]").click()
            page.expect(LABELS, "dog\nperson")
            page.expect("#history-scope", ".* in view during this time. .*“gate” before or after.*")
            assert page.find("[name=since]").get_attribute("value") == "2025-06-01T12:00"
            page.resize(browsers.NARROW_PHONE)
            assert page.overflow() == []
            page.driver.back()
            page.expect("#by-day", "By day")
            page.find("#by-day").click()
            page.expect(".range", "By day, .*May.* to .*Jun.*")
            assert page.each(".bars a[href]", "e.ariaLabel.split(': ')[1]") == ["3 in, 3 out"]
            assert page.overflow() == []
