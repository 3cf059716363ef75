"""The report of a large find-db, beside a plain page with the same problems in one HTML table.

    python benchmarks/large_report.py gfx90a68.HIP.fdb.txt.bz2

The plain page has no charts and no candidates. Its rows are sorted and hidden in place, as table scripts do.
Times in the browser run until the next frame is drawn. Each is the best of three, and the two pages take turns.
"""

import shutil
import sys
import tempfile
import time
from functools import partial
from html import escape
from pathlib import Path

from playwright.sync_api import sync_playwright

import tunery
from tunery.report.page import write_report

ROUNDS = 3
SEARCHED_WORD = "winograd"
WINNERS = "SELECT problem_id, find_key, solver, time_ms FROM best"
PLAIN_SORT = """const body = document.querySelector('tbody');
    const rows = [...body.rows].map(row => [+row.cells[3].textContent, row]).sort((a, b) => b[0] - a[0]);
    body.replaceChildren();
    for (const [, row] of rows) body.append(row);"""
PLAIN_SEARCH = f"""for (const row of [...document.querySelector('tbody').rows])
    row.hidden = !row.textContent.toLowerCase().includes('{SEARCHED_WORD}');"""
OUR_SORT = "[...document.querySelectorAll('#problems th button')].find(b => b.textContent === 'Rate').click();"
OUR_SEARCH = f"search.value = '{SEARCHED_WORD}'; search.oninput();"
NEXT_FRAME = "await new Promise(done => requestAnimationFrame(() => setTimeout(done)));"


def write_plain(*, store, out):
    lines = []
    for row in tunery.sql(WINNERS, store=store).to_pylist():
        cells = "".join(f"<td>{escape(str(value))}" for value in row.values())
        lines.append(f"<tr>{cells}")
    out.write_text(f"<!doctype html><body aria-busy=false><table><tbody>{''.join(lines)}</table>")


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def measure(browser, store, out, *, write, sort_script, search_script):
    """Write a page, and load, sort and search it. Returns each figure by its label."""
    page = browser.new_page(offline=True)
    page.set_default_timeout(0)

    def run(script):
        page.evaluate(f"async () => {{ {script} {NEXT_FRAME} }}")

    def load():
        page.goto(out.as_uri())
        page.wait_for_function("() => document.body.ariaBusy === 'false'")
        run("")

    figures = {}
    figures["write, s"] = seconds(lambda: write(store=store, out=out))
    figures["size, MB"] = out.stat().st_size / 1e6
    figures["load, s"] = seconds(load)
    figures["sort, s"] = seconds(lambda: run(sort_script))
    figures["search, s"] = seconds(lambda: run(search_script))
    page.close()
    return figures


def main(file):
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        store = Path(folder, "store")
        out = Path(folder, "page.html")
        summary = tunery.import_files(file, store=store)
        print(f"{summary.records} problems")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        measure_page = partial(measure, browser, store, out)
        report_rounds = []
        plain_rounds = []
        for _ in range(ROUNDS):
            report_rounds.append(measure_page(write=write_report, sort_script=OUR_SORT, search_script=OUR_SEARCH))
            plain_rounds.append(measure_page(write=write_plain, sort_script=PLAIN_SORT, search_script=PLAIN_SEARCH))
    print(f"{'':10}{'report':>9}{'plain':>9}{'plain / report':>16}")
    for label in report_rounds[0]:
        report = min(figures[label] for figures in report_rounds)
        plain = min(figures[label] for figures in plain_rounds)
        print(f"{label:10}{report:9.2f}{plain:9.2f}{plain / report:16.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
