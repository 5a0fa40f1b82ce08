"""The report in headless Chromium, which is `chromium` on the PATH or else the program that CHROMIUM names."""

import contextlib
import os
import shutil

from playwright.sync_api import sync_playwright

from tests.support import tu

WIDTHS = [1280, 360]
GREEN = "rgb(29, 122, 70)"
# No name resolves, so the browser's own services reach nothing.
_FLAGS = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]


@contextlib.contextmanager
def chromium():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert program, "Install Chromium, or name it in the variable CHROMIUM."
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=_FLAGS)


def opened(browser, folder, width, *flags, **options):
    """Write a folder's report, and return it as `loaded` does."""
    tu("report", folder, *flags, "--output", folder / "report.html")
    return loaded(browser, folder / "report.html", width, **options)


def loaded(browser, path, width, script=True):
    """Return a page, once it has been seen to fit, and to load with no message and no request but for itself."""
    page, heard = browser.new_page(viewport={"width": width, "height": 900}, java_script_enabled=script), []
    for event in ("console", "pageerror", "dialog", "request"):
        page.on(event, lambda happening: heard.append(getattr(happening, "url", happening)))
    page.goto(path.as_uri())
    if script and page.locator("body > main > .closer").count():
        page.wait_for_selector(".values tr")
    assert heard == [path.as_uri()]
    assert page.evaluate("document.documentElement.scrollWidth") == width
    return page


def is_green(page):
    return page.evaluate("getComputedStyle(document.querySelector('header')).borderLeftColor") == GREEN


def top(page):
    return " ".join(page.inner_text("header").split())
