"""Browser launchers and page helpers. Tests use no network other than their loopback servers."""

import json
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest


@contextmanager
def launch_chromium():
    api = pytest.importorskip("playwright.sync_api", reason="needs the playwright package")
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (executable := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium on the PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@contextmanager
def launch_firefox(tmp_path):
    driver = pytest.importorskip("marionette_driver.marionette", reason="needs marionette-driver")
    if not (executable := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("needs Firefox on the PATH")
    options = {"workspace": str(tmp_path), "gecko_log": os.devnull}
    browser = driver.Marionette(bin=executable, headless=True, port=0, **options)
    try:
        browser.start_session()
        yield browser
    finally:
        browser.cleanup()


def get_stage_point(page, x, y, size):
    """Return the screen position of a video pixel.

    Args:
        page: the Playwright page.
        x, y: the pixel's coordinates in the video.
        size: the video's (width, height).
    """
    stage = page.locator("#stage").bounding_box()
    scale = min(stage["width"] / size[0], stage["height"] / size[1])
    left = stage["x"] + (stage["width"] - scale * size[0]) / 2
    return left + scale * x, stage["y"] + (stage["height"] - scale * size[1]) / 2 + scale * y


def get_lane_point(lane, fraction):
    """Return a screen position on the center line of a timeline lane.

    Args:
        lane: its Playwright locator.
        fraction: the horizontal position, from 0 to 1.
    """
    box = lane.bounding_box()
    return box["x"] + fraction * box["width"], box["y"] + box["height"] / 2


def drag_mouse(page, start, end):
    """Drag with the left mouse button.

    Args:
        page: the Playwright page.
        start, end: (x, y) screen positions.
    """
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    page.mouse.up()


def read_page_spans(path):
    """Return the predicate, start and end of each span in a single-layer page."""
    data = Path(path).read_text().split('id="data"')[1].split(">", 1)[1].split("</")[0]
    (layer,) = json.loads(data)["layers"]
    return [(predicate, start, end) for _, predicate, _, start, end, *_ in layer["spans"]]
