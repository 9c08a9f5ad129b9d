"""The editor of regions on the page of `watch`, in Chromium and Firefox."""

import itertools
import re

import httpx2
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.pointer_input import PointerInput

from tests.support.editing import CONFIG, PATH, editable, saved

pytestmark = pytest.mark.services


def open_editor(page, url=None):
    if url:
        page.open(url)
    page.expect(".camera header button", ".+")
    page.find(".camera header button").click()
    page.expect("#board .cover", "")
    page.expect("#region-list", "gate.*")


def draw(page, *strokes, pointer="mouse"):
    """A stroke is x, y for a tap, or x1, y1, x2, y2 for a drag, in fractions of the picture."""
    left, top, width, height = page.run("""document.getElementById("editor").scrollTo(0, 0);
        const layer = document.getElementById("drawing"), { a, d, e, f } = layer.getScreenCTM();
        return [e, f, a * layer.viewBox.baseVal.width, d * layer.viewBox.baseVal.height];""")
    actions = ActionBuilder(page.driver, mouse=PointerInput(pointer, pointer), duration=0)
    for stroke in strokes:
        ends = stroke[:2], stroke[-2:]
        start, end = ((round(left + x * width), round(top + y * height)) for x, y in ends)
        actions.pointer_action.move_to_location(*start).pointer_down()
        actions.pointer_action.move_to_location(*end).pointer_up()
    actions.perform()


def name(page, text):
    page.find("#region-name").clear()
    page.find("#region-name").send_keys(text)


def save(page, outcome="Saved.*"):
    page.find("#save").click()
    page.expect("#advice", outcome)


def near(*numbers):
    return pytest.approx(numbers, abs=0.012)


@pytest.mark.parametrize("pointer", ["mouse", "touch"])
def test_regions_are_drawn_moved_renamed_and_deleted(pages, pointer):
    for page in pages:
        with editable() as server:
            if pointer == "touch":
                page.as_phone()
            open_editor(page, server.url)
            page.find("#new-region [value=zone]").click()
            draw(page, (0.6, 0.5), (0.9, 0.5), (0.9, 0.9), (0.8, 0.3), pointer=pointer)
            name(page, "vé 2")
            page.expect("#advice", 'The zone "vé 2" crosses itself.')
            assert not page.find("#save").is_enabled()
            page.find("#undo").click()
            assert page.overflow() == []
            save(page)
            assert saved()["vé 2"] == near(0.6, 0.5, 0.9, 0.5, 0.9, 0.9)

            draw(page, (0.25, 0.7), (0.25, 0.7, 0.25, 0.4), pointer=pointer)
            draw(page, (0.4, 0.6, 0.45, 0.8), (0.25, 0.2), (0.25, 0.2, 0.25, 0.05), pointer=pointer)
            name(page, "step")
            save(page)
            assert saved()["step"] == near(0.1, 0.2, 0.25, 0.05, 0.4, 0.2, 0.45, 0.8, 0.1, 0.6)

            draw(page, (0.5, 0.3), (0.5, 0.3, 0.7, 0.3), pointer=pointer)
            page.find("#flip").click()
            save(page)
            assert saved()["gate"] == near(0.7, 1, 0.7, 0)

            draw(page, (0.9, 0.1), pointer=pointer)
            page.find("#delete").click()
            save(page, "Deleted the ignored area.")
            assert list(saved()) == ["gate", "step", "vé 2"]

            page.find("#new-region [value^=ignored]").click()
            draw(page, (0.2, 0.2, 0.8, 0.6), pointer=pointer)
            save(page)
            assert saved()[""] == near(0.2, 0.2, 0.8, 0.2, 0.8, 0.6, 0.2, 0.6)
            assert "# in front" in PATH.read_text()


def test_a_shape_drawn_after_closing_is_a_new_one(pages):
    for page in pages:
        with editable() as server:
            open_editor(page, server.url)
            page.find("#new-region [value=zone]").click()
            draw(page, (0.1, 0.1), (0.3, 0.1), (0.3, 0.3))
            page.find("#editor > form button").click()
            open_editor(page)
            page.find("#new-region [value=zone]").click()
            draw(page, (0.6, 0.6), (0.9, 0.6), (0.9, 0.9))
            save(page)
            assert saved()["zone 1"] == near(0.6, 0.6, 0.9, 0.6, 0.9, 0.9)


def copied(page, selector):
    """What pasting gives after a click on its button."""
    page.expect(f"{selector} button", "Copy")
    page.find(f"{selector} button").click()
    page.expect(f"{selector} button", "Copied")
    target = page.run("""const target = document.createElement("textarea");
        document.getElementById("tools").append(target);
        target.focus();
        return target;""")
    keys = ActionChains(page.driver, 0)
    keys.key_down(Keys.CONTROL).send_keys("v").key_up(Keys.CONTROL).perform()
    return page.run("arguments[0].remove(); return arguments[0].value", target)


@pytest.mark.parametrize("obstacle", ["is read-only", "was edited"])
def test_what_cannot_be_saved_is_offered_as_text_that_works_as_pasted(pages, obstacle):
    for page in pages:
        with editable() as server:
            open_editor(page, server.url)
            page.run("delete Navigator.prototype.clipboard")
            page.find("#new-region [value=line]").click()
            draw(page, (0.005, 0.5, 1.01, 0.5))
            page.expect("#by-hand summary", ".+")
            PATH.write_text(text := "# A note\n" * (obstacle == "was edited") + CONFIG)
            PATH.chmod(0o444 if obstacle == "is read-only" else 0o644)
            page.find("#save").click()
            page.expect("#cannot-save", f'"watch.yaml" {obstacle}.*')
            advice = page.expect("#steps p", r"Paste this on an empty new line below line \d+\.")
            assert PATH.read_text() == text
            lines = text.splitlines(keepends=True)
            lines.insert(int(re.search(r"\d+", advice)[0]), copied(page, "#steps"))
            PATH.chmod(0o644)
            PATH.write_text("".join(lines))
            assert saved()["line 1"] == near(0, 0.5, 1, 0.5)
            page.find("#for-detect summary").click()
            assert "--line 'line 1=0," in copied(page, "#flags")


def test_a_read_only_file_gets_a_second_zone_beside_the_pasted_one_and_no_save(pages):
    for page in pages:
        with editable() as server:
            PATH.chmod(0o444)
            open_editor(page, server.url)
            page.expect("#cannot-save", ".* is read-only.*")
            PATH.chmod(0o644)
            PATH.write_text(
                CONFIG.replace("    ignore:", "      zone 1: [0, 0, 9, 9]\n    ignore:")
            )
            PATH.chmod(0o444)
            page.find("#new-region [value=zone]").click()
            draw(page, (0.6, 0.6, 0.9, 0.9))
            page.expect("#steps p, #draft .primary, #steps .primary", "Paste .* line 8.\nCopy")
            assert page.find("#region-name").get_attribute("value") == "zone 2"
            assert not page.find("#save").is_enabled()
            (flags,) = page.each("#flags textarea", "e.value")
            assert re.findall(r"zone \d", flags) == ["zone 1", "zone 2"]

            name(page, "zone 1")
            page.expect("#steps-note", 'This replaces the zone "zone 1" in the file.')
            PATH.chmod(0o644)
            PATH.write_text(CONFIG)
            page.run("dispatchEvent(new Event('focus'))")
            page.expect("#save.primary:enabled", "Save")


def test_a_change_from_another_page_is_told_and_the_draft_is_kept(pages):
    for page in pages:
        with editable() as server, httpx2.Client(base_url=server.url, trust_env=False) as other:
            open_editor(page, server.url)
            draw(page, (0.5, 0.3), (0.5, 0.3, 0.7, 0.3))
            gate, *_ = other.get("regions?camera=door").json()["regions"]
            moved = {"camera": "door", "id": gate["id"], "name": "gate", "points": "0,0,1,1"}
            other.post("regions/save", data=moved)
            page.expect("#advice", "This region was changed or deleted from another page.*")
            assert saved()["gate"] == [0, 0, 1, 1]
            save(page)
            assert saved()["gate"] == near(0.7, 0, 0.7, 1)


def test_names_do_not_overprint_and_a_zone_outside_is_warned_of(pages):
    lines = "".join(f"      lane {n}: [0.5{n}, 0, 0.5{n}, 1]\n" for n in range(3))
    zones = "".join(f"      parking bay {n}: [0.4, 0.4, 0.6{n}, 0.6]\n" for n in range(3))
    text = CONFIG.replace(
        "    zones:\n", f"{lines}    zones:\n{zones}      far: [700, 9, 800, 99]\n"
    )
    box = "[e.textContent, ...['x', 'y', 'width', 'height'].map((key) => e.getBBox()[key])]"
    with editable(text) as server:
        for page in pages:
            page.as_phone()
            open_editor(page, server.url)
            page.expect("#region-list .warning", "This zone lies outside the picture")
            for picture in (".camera .screen", "#drawing"):
                texts = page.each(f"{picture} text", box)
                assert {one[0] for one in texts} == {*saved(), "in", "ignored"} - {"", "far"}
                for a, b in itertools.combinations(texts, 2):
                    shared = [
                        min(a[n] + a[n + 2], b[n] + b[n + 2]) - max(a[n], b[n]) for n in (1, 2)
                    ]
                    assert min(shared) < 0.25 * a[4], (a, b)  # A box has room above its letters.
