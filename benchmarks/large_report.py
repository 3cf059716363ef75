"""The report of a large find-db, beside a plain page with the same problems in one HTML table.

    python benchmarks/large_report.py gfx90a68.HIP.fdb.txt.bz2

The plain page has no charts and no candidates. Its rows are sorted and hidden in place, as table scripts do.
Times in the browser run until the next frame is drawn. Each is the best of three, and the two pages take turns.
"""

import shutil
import sys
import tempfile
import time
from html import escape
from pathlib import Path

from playwright.sync_api import sync_playwright

import tunery
from tunery.report.page import write_report

ROUNDS = 3
WORD = "winograd"
ROWS = "SELECT problem_id, find_key, solver, time_ms FROM best"
PLAIN_SORT = """const body = document.querySelector('tbody');
    const rows = [...body.rows].map(row => [+row.cells[3].textContent, row]).sort((a, b) => b[0] - a[0]);
    body.replaceChildren();
    for (const [, row] of rows) body.append(row);"""
PLAIN_SEARCH = f"""for (const row of [...document.querySelector('tbody').rows])
    row.hidden = !row.textContent.toLowerCase().includes('{WORD}');"""
OUR_SORT = "[...document.querySelectorAll('#problems th button')].find(b => b.textContent === 'Rate').click();"
OUR_SEARCH = f"search.value = '{WORD}'; search.oninput();"
NEXT_FRAME = "await new Promise(done => requestAnimationFrame(() => setTimeout(done)));"


def write_plain(*, store, out):
    rows = tunery.sql(ROWS, store=store).to_pylist()
    lines = ("<tr>" + "".join(f"<td>{escape(str(cell))}" for cell in row.values()) for row in rows)
    out.write_text(f"<!doctype html><body aria-busy=false><table><tbody>{''.join(lines)}</table>")


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def measure(browser, store, out, write, sort, search):
    page = browser.new_page(offline=True)
    page.set_default_timeout(0)

    def run(script):
        page.evaluate(f"async () => {{ {script} {NEXT_FRAME} }}")

    def load():
        page.goto(out.as_uri())
        page.wait_for_function("() => document.body.ariaBusy === 'false'")
        run("")

    figures = {"write, s": seconds(lambda: write(store=store, out=out)), "size, MB": out.stat().st_size / 1e6}
    figures |= {"load, s": seconds(load), "sort, s": seconds(lambda: run(sort))}
    figures |= {"search, s": seconds(lambda: run(search))}
    page.close()
    return figures


def main(file):
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        store, out = Path(folder, "store"), Path(folder, "page.html")
        print(f"{tunery.import_files(file, store=store).records} problems")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        ours, plain = [], []
        for _ in range(ROUNDS):
            ours.append(measure(browser, store, out, write_report, OUR_SORT, OUR_SEARCH))
            plain.append(measure(browser, store, out, write_plain, PLAIN_SORT, PLAIN_SEARCH))
    print(f"{'':10}{'report':>9}{'plain':>9}{'plain / report':>16}")
    for name in ours[0]:
        a, b = (min(figures[name] for figures in side) for side in (ours, plain))
        print(f"{name:10}{a:9.2f}{b:9.2f}{b / a:16.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
