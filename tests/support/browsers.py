"""Headless Chromium and Firefox through Selenium, for pages on disk. The benchmarks use this too."""

import itertools
import os
import shutil

from selenium import webdriver
from selenium.common import JavascriptException
from selenium.webdriver.common.action_chains import ActionChains
from selenium.webdriver.support.wait import WebDriverWait

os.environ["SE_OFFLINE"] = os.environ["SE_AVOID_STATS"] = "true"  # Selenium may not fetch drivers, or report its use

PROGRAMS = {"chromium": ("chromium", "chromedriver"), "firefox": ("firefox-esr", "geckodriver")}
DESKTOP, NARROW, PHONE, SIDEWAYS = (1280, 800), (900, 700), (375, 667), (667, 375)
# No network, and few processes, each of which takes long to start.
_CHROMIUM_FLAGS = (
    "headless disable-gpu disable-quic disable-background-networking disable-component-update disable-extensions "
    "disable-site-isolation-trials disable-features=BackForwardCache,RenderDocument,SpareRendererForSitePerProcess"
)
_FIREFOX_PREFERENCES = {
    "dom.ipc.processPrelaunch.enabled": False,
    "fission.autostart": False,
    "layout.frame_rate": 15,
    "ui.prefersReducedMotion": 1,
}
_RECORD_FAULTS = """() => {
    window.faults = [];
    addEventListener("error", (event) => event.message && faults.push(event.message));
    addEventListener("unhandledrejection", (event) => faults.push(String(event.reason)));
}"""
_INK = """((picture, points, [width, height]) => points.map(([x, y]) => {
    const [photo, canvas] = [...picture.children].map((node) => node.getBoundingClientRect());
    const left = photo.left - canvas.left + (x * photo.width) / width;
    const top = photo.top - canvas.top + (y * photo.height) / height;
    const { data } = picture.lastChild.getContext("2d").getImageData(Math.round(left) - 1, Math.round(top) - 1, 2, 2);
    return [0, 4, 8, 12].map((at) => [...data.slice(at, at + 4)]).sort((one, other) => other[3] - one[3])[0];
}))(...arguments)"""


def missing(name):
    return [program for program in PROGRAMS[name] if not shutil.which(program)]


class Browser:
    """Clicks and keys are real input, so they fail on what a user could not reach."""

    def __init__(self, name):
        program, driver = map(shutil.which, PROGRAMS[name])
        options = webdriver.FirefoxOptions() if name == "firefox" else webdriver.ChromeOptions()
        options.binary_location, options.enable_bidi = program, True
        if name == "firefox":
            options.add_argument("-headless")
            options.preferences.update(_FIREFOX_PREFERENCES)
            self.driver = webdriver.Firefox(options, webdriver.FirefoxService(driver))
        else:
            as_root = hasattr(os, "geteuid") and os.geteuid() == 0
            for flag in _CHROMIUM_FLAGS.split() + ["no-sandbox"] * as_root:
                options.add_argument(f"--{flag}")
            self.driver = webdriver.Chrome(options, webdriver.ChromeService(driver))
        self.driver.script.pin(_RECORD_FAULTS)
        self._screen, self._visits = None, itertools.count()

    def quit(self):
        self.driver.close()  # or Selenium waits for its socket to time out
        self.driver.quit()

    def open(self, folder, address="", screen=DESKTOP):
        """Open a gallery, and wait until it shows something."""
        self.resize(screen)
        # With the same query, only the address would change, and the page would not load again.
        self._load(self.driver.get, f"{(folder / 'index.html').resolve().as_uri()}?{next(self._visits)}{address}")
        return self

    def resize(self, screen):
        if screen != self._screen:
            viewport = dict(zip(("width", "height"), screen, strict=True))
            self.driver.browsing_context.set_viewport(context=self.driver.current_window_handle, viewport=viewport)
            self.wait("innerWidth === arguments[0]", screen[0])
            self._screen = screen

    def reload(self):
        self._load(self.driver.refresh)

    def _load(self, go, *arguments):
        """Firefox's driver may return while the page before is still there, so mark that page and see it go."""
        self.js("document.documentElement.dataset.before = 1")
        go(*arguments)
        loaded = "!document.documentElement.dataset.before && document.readyState === 'complete'"
        WebDriverWait(self.driver, 30, 0.05, [JavascriptException]).until(lambda _: self.js(loaded), loaded)
        self.settle()

    def settle(self):
        self.wait("""document.querySelector("#panes > *, #nothing:not([hidden])")
            || document.querySelector(".thumb") && !document.querySelector(".thumb:empty")""")

    def js(self, expression, *arguments):
        return self.driver.execute_script(f"return ({expression})", *arguments)

    def wait(self, expression, *arguments):
        WebDriverWait(self.driver, 30, 0.05).until(lambda _: self.js(f"!!({expression})", *arguments), expression)

    def texts(self, selector):
        """Return the text of each match that is not hidden."""
        found = "[...document.querySelectorAll(arguments[0])].filter((node) => node.checkVisibility())"
        return self.js(f"{found}.map((node) => node.textContent)", selector)

    def expect(self, selector, texts):
        """Wait for these texts, as data arrives after a click."""
        try:
            WebDriverWait(self.driver, 10, 0.05).until(lambda _: self.texts(selector) == texts)
        finally:
            assert self.texts(selector) == texts

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def click(self, selector):
        self.find(selector).click()

    def act(self):
        return ActionChains(self.driver, duration=0)

    def press(self, *keys):
        self.act().send_keys(*keys).perform()

    def touch(self, *fingers):
        """Move each finger from one point of the screen to another."""
        actions = self.act().w3c_actions
        for number, ((x1, y1), (x2, y2)) in enumerate(fingers):
            finger = actions.add_pointer_input("touch", f"finger{number}")
            finger.create_pointer_move(0, x1, y1)
            finger.create_pointer_down(button=0)
            finger.create_pointer_move(0, x2, y2)
            finger.create_pointer_up(0)
        actions.perform()

    def type(self, selector, text):
        self.js("arguments[0].focus(), arguments[0].select()", self.find(selector))
        self.press(text)

    def rectangle(self, selector):
        """Return an element's left, top, right and bottom on the screen."""
        sides = "['left', 'top', 'right', 'bottom'].map((side) => arguments[0].getBoundingClientRect()[side])"
        return self.js(sides, self.find(selector))

    def is_on_top(self, selector):
        """Whether an element's middle is on the screen, with nothing over it."""
        left, top, right, bottom = self.rectangle(selector)
        found = "arguments[0].contains(document.elementFromPoint(arguments[1], arguments[2]))"
        return self.js(found, self.find(selector), (left + right) / 2, (top + bottom) / 2)

    def focus(self):
        """Return the id, title or else the tag of what has the focus."""
        return self.js("((node) => node.id || node.title || node.tagName)(document.activeElement)")

    def ink(self, points, size, picture="#panes .picture"):
        """Return the strongest RGBA that is drawn within a screen pixel of each point of a photo of this size."""
        return self.js(_INK, self.find(picture), points, size)
