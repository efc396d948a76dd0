import os
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[3] / "tools"))

import chromium


@pytest.fixture(scope="module")
def browser():
    if chromium.PROGRAM is None and os.environ.get("CI") != "true":
        pytest.skip("Chromium is not installed")
    with chromium.chromium() as running:
        yield running


@pytest.fixture
def visit(browser, tmp_path):
    """Opens an ontology's page. The test fails on any script error, and on any request but for the file."""
    page, errors, opened_urls = browser.new_page(), [], []
    page.set_default_timeout(20_000)
    page.on("pageerror", errors.append)
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: request.url.split("#")[0] in opened_urls or errors.append(request.url))

    def open_page(ontology, fragment=""):
        ontology.export(file := tmp_path / f"page{len(opened_urls)}.html")
        opened_urls.append(file.as_uri())
        page.goto(file.as_uri() + fragment)
        page.wait_for_selector("h1")
        return page

    yield open_page
    page.close()
    assert errors == []
