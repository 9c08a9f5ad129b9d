"""Headless Chromium and Firefox, through Selenium. Playwright cannot drive a released Firefox."""

import io
import re
import shutil
import socket
import socketserver
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
from PIL import Image
from selenium import webdriver
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.pointer_input import PointerInput
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from tests.support.serving import PATIENCE_SECONDS

DESKTOP, PHONE, NARROW_PHONE = (1100, 900), (390, 844), (320, 640)
_RECORD_PROBLEMS = """
    window.problems = [];
    for (const type of ["error", "unhandledrejection", "securitypolicyviolation"])
        addEventListener(type, (e) => problems.push(`${e.message ?? e.reason ?? e.blockedURI}`));
"""


def _program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    return found or pytest.skip(f"{names[0]} is not on PATH")


def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location, options.enable_bidi = _program("chromium", "chromium-browser"), True
    for flag in ("headless", "no-sandbox", "disable-gpu", "disable-dev-shm-usage"):
        options.add_argument(f"--{flag}")
    options.add_argument("--disable-component-update")
    return webdriver.Chrome(options, webdriver.ChromeService(_program("chromedriver")))


def firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location, options.enable_bidi = _program("firefox-esr", "firefox"), True
    options.add_argument("--headless")
    return webdriver.Firefox(options, webdriver.FirefoxService(_program("geckodriver")))


@contextmanager
def both():
    """A Page in Chromium and one in Firefox."""
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        yield list(pool.map(lambda start: Page(stack.enter_context(start())), (chromium, firefox)))


@contextmanager
def throttled(port, bits_per_second=2e6):
    """Yields a URL that leads to a local port over one slow link, which all connections share."""

    def carry(source, target, wire):
        with suppress(OSError):
            while data := source.recv(8192):
                with wire:
                    time.sleep(8 * len(data) / bits_per_second)
                target.sendall(data)
                time.sleep(0.001)  # Locks are not fair, so this gives other connections a turn.
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def connect(client, *_):
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
            threading.Thread(target=carry, args=(client, server, up), daemon=True).start()
            carry(server, client, down)

    up, down = threading.Lock(), threading.Lock()
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), connect) as link:
        link.daemon_threads = True
        threading.Thread(target=link.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{link.server_address[1]}"
        finally:
            link.shutdown()


class Page:
    """The server's page in one browser."""

    def __init__(self, driver):
        self.driver, self.run = driver, driver.execute_script
        self.resize(DESKTOP)

    def open(self, url):
        self.driver.get(url)
        self.run(_RECORD_PROBLEMS)

    def leave(self):
        """Returns the script errors and the breaches of the content security policy."""
        self.resize(DESKTOP)
        self._emulate_touch(False)
        # Ends the polling without loading another page, which is slow in Firefox.
        return self.run(
            "setTimeout = () => {}; sessionStorage.clear(); localStorage.clear(); return problems"
        )

    def as_phone(self):
        """Until the test ends. Only Chromium then matches `(pointer: coarse)`."""
        self.resize(PHONE)
        self._emulate_touch(True)

    def _emulate_touch(self, enabled):
        if self.driver.name != "firefox":
            self.driver.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": enabled})

    def touch(self, selector, *points):
        """Taps an element, or drags a finger through points, which are fractions of its size."""
        left, top, width, height = self.run(
            """arguments[0].scrollIntoView({ block: "center" });
            const { x, y, width, height } = arguments[0].getBoundingClientRect();
            return [x, y, width, height];""",
            self.find(selector),
        )
        first, *rest = [(left + x * width, top + y * height) for x, y in points or [(0.5, 0.5)]]
        actions = ActionBuilder(self.driver, PointerInput("touch", "finger"), duration=30)
        actions.pointer_action.move_to_location(*first).pointer_down()
        for place in rest:
            actions.pointer_action.move_to_location(*place)
        actions.pointer_action.pointer_up()
        actions.perform()

    def resize(self, size):
        viewport = dict(zip(("width", "height"), size, strict=True))
        tab = self.driver.current_window_handle
        self.driver.browsing_context.set_viewport(context=tab, viewport=viewport)

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def each(self, selector, expression):
        """The value of a JavaScript expression for each element `e`."""
        script = f"return [...document.querySelectorAll(arguments[0])].map((e) => {expression})"
        return self.run(script, selector)

    def text(self, selector):
        """What is shown: one line for each element, and none for a hidden one."""
        texts = self.each(selector, "e.checkVisibility() ? e.innerText ?? e.textContent : null")
        return "\n".join(" ".join(text.split()) for text in texts if text is not None)

    def expect(self, selector, pattern):
        """Waits until the whole text matches."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not re.fullmatch(pattern, text := self.text(selector), re.DOTALL):
            assert time.monotonic() < deadline, f"{self.driver.name}: {selector} shows {text!r}"
            time.sleep(0.03)
        return text

    def overflow(self):
        """The elements that reach past the screen's edge, or scroll sideways."""
        beyond = "e.getBoundingClientRect().right > document.documentElement.clientWidth + 1"
        scrolls = "(e.matches('td, div, li') && e.scrollWidth > e.clientWidth + 1)"
        return [tag for tag in self.each("body *", f"({beyond} || {scrolls}) && e.tagName") if tag]

    def unlock(self, key):
        self.expect("#unlock button", "Use it")
        self.find("#key").send_keys(key, webdriver.Keys.ENTER)

    def paste_key(self, key):
        """Typing cannot enter a control character."""
        self.expect("#unlock button", "Use it")
        self.run("arguments[0].value = arguments[1]", self.find("#key"), key)
        self.find("#unlock button").click()

    def select_model(self, name):
        Select(self.find("#model")).select_by_value(name)

    def choose(self, file):
        """Returns the summary. The file's name must differ from the last one's."""
        self.expect("#percent", ".+")
        self.find("#file").send_keys(str(Path(file).resolve()))
        return self.expect("#summary", f"{re.escape(Path(file).name)}: (?!detecting).*")

    def outlines(self):
        return self.each("polygon", "[...e.points].map((point) => [point.x, point.y])")

    def colour_at(self, x, y):
        """The RGB on the screen at a point of the photo."""
        place = self.run(
            """const picture = document.getElementById("picture");
            picture.scrollIntoView();
            const { x, y } = new DOMPoint(...arguments).matrixTransform(picture.getScreenCTM());
            return picture.querySelector("image").decode().then(() => [x, y]);""",
            *(x, y),
        )
        return self.colour_on_screen(place)

    def colour_on_screen(self, place):
        screenshot = Image.open(io.BytesIO(self.driver.get_screenshot_as_png()))
        return screenshot.convert("RGB").getpixel(tuple(map(int, place)))
