"""Opening a report in headless Chromium, and reading what it shows."""

import csv
import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

# The text of each cell of each line. The parts of a cell, such as a name and the note below it, are joined by spaces.
CELLS = """table => [...table.querySelectorAll(':scope > tbody > .line')].map(line =>
    [...line.cells].map(cell => [...cell.childNodes].map(node => node.textContent).join(' ')))"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("Chromium is not on PATH; .ci/install-browser installs it")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@contextmanager
def watched_page(browser, **options):
    """The page may ask only for itself, and may log no error."""
    requests = set()
    errors = []

    def note_error(message):
        if message.type == "error":
            errors.append(message.text)

    page = browser.new_page(offline=True, **options)
    page.set_default_timeout(120_000)
    page.on("request", lambda request: requests.add(request.url))
    page.on("console", note_error)
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    address = page.url.partition("#")[0]
    page.close()
    assert requests == {address}
    assert errors == []


def wait_until_drawn(page):
    page.wait_for_selector("body[aria-busy=false], h1:has-text('cannot')")


def show(page, path):
    page.goto(path.resolve().as_uri())
    wait_until_drawn(page)
    return page


def cells(page, table):
    return page.locator(f"{table} table").first.evaluate(CELLS)


def column(page, title):
    """The texts in one column of the table of problems."""
    index = page.locator("#problems th").all_text_contents().index(title)
    return [line[index] for line in cells(page, "#problems")]


def bars(page, chart):
    """Each bar's label and the figure beside it."""
    labels = page.locator(f"#{chart} .label").all_text_contents()
    texts = page.locator(f"#{chart} .value").all_text_contents()
    return dict(zip(labels, texts, strict=True))


def last_number(text):
    return int(re.findall(r"[\d,]+", text)[-1].replace(",", ""))


def row_count(page, table="problems"):
    """How many rows a table says that it has, on all its pages."""
    return last_number(page.text_content(f"#{table} > .pager span"))


def saved_rows(page, table="problems"):
    """Chromium drops downloads beyond ten a second, so tests should save only now and then."""
    with page.expect_download() as download:
        page.click(f"#{table} > .pager .save")
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
