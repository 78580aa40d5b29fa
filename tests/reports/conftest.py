import shutil

import pytest
from playwright.sync_api import sync_playwright

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@pytest.fixture(scope="module")
def browser():
    found = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    if not (chromium := next(filter(None, found), None)):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        yield browser
        browser.close()


@pytest.fixture
def browse(browser, tmp_path):
    """Opens a file in `tmp_path`. The test fails if the page asks for anything or logs anything."""
    page, opened, trouble = browser.new_page(), [], []
    page.on("request", lambda request: request.url in opened or trouble.append(request.url))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)

    def show(name):
        opened.append((tmp_path / name).as_uri())
        page.goto(opened[-1])
        return page

    yield show
    page.close()
    assert trouble == []
