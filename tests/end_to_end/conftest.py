import os
import shutil
from datetime import timedelta
from threading import Event, Thread

import pytest
from playwright.sync_api import expect, sync_playwright

from lakehouse.demo import feed
from tests.support.demo import HOURS


@pytest.fixture
def traffic(home, monkeypatch):
    """The demo's events, which keep landing until the event that it gives is set."""
    traffic, stop = feed.land_history(home, timedelta(hours=HOURS), seed=1, has_broken_rows=True), Event()
    monkeypatch.setenv("TAKE_RATE_START", feed.start_of(home))
    thread = Thread(target=feed.land_live, args=(traffic, 5, None, stop))
    thread.start()
    yield stop
    stop.set()
    thread.join()


@pytest.fixture
def page():
    """Of the Chromium that CHROMIUM names, or the one on PATH. It can reach only this machine."""
    path = os.environ.get("CHROMIUM") or next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    assert path, "Install Chromium, or set CHROMIUM to a browser of its family."
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        flags = [
            "--disable-background-networking",
            "--disable-quic",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]
        browser = playwright.chromium.launch(executable_path=path, args=flags)
        page = browser.new_page(viewport={"width": 1600, "height": 1200})
        page.set_default_timeout(120_000)
        yield page
        browser.close()
