"""The report, in headless Chromium."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import tunery
from helpers import MI210, cli, conv, outcome, record, scripted
from tunery.formats.miopen.keys import find_key, parse_find_key
from tunery.inputs.workload import Workload
from tunery.problems.describe import describe
from tunery.providers import Candidate
from tunery.report.contents import read_contents
from tunery.report.page import write_report
from tunery.store.store import Store

FURY = "ConvWinoFuryRxS<2-3>"
MARKUP = "</script><!--<b>&lt;$x%{y}<img src=x>"
PARAMS = f"BLOCK_M=128;a<b;{MARKUP}"
P1, P2, P3 = (conv(n=n) for n in (1, 2, 3))


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("Chromium is not on PATH; .ci/install-browser installs it")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def open_report(browser):
    """A function that writes and opens the store's report. The page may ask only for itself, and may log no error."""
    requests = []
    errors = []

    def note_error(message):
        if message.type == "error":
            errors.append(message.text)

    page = browser.new_page(offline=True)
    page.set_default_timeout(120_000)
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", note_error)
    page.on("pageerror", lambda error: errors.append(error))
    path = Path("report.html").resolve()

    def write_and_open():
        page.goto(write_report(out=path).as_uri())
        page.wait_for_selector("body[aria-busy=false], h1:has-text('cannot')")
        return page

    yield write_and_open
    page.close()
    assert requests == [path.as_uri()]
    assert errors == []


def cells(page, table):
    script = "table => [...table.tBodies[0].rows].map(row => [...row.cells].map(cell => cell.textContent))"
    return page.locator(f"{table} table").first.evaluate(script)


def column(page, title):
    """The texts in one column of the table of problems."""
    index = page.locator("#problems th").all_text_contents().index(title)
    return page.locator(f"#problems tr[aria-expanded] > td:nth-child({index + 1})").all_text_contents()


def bars(page, chart):
    """Each bar's label and the text beside it, as drawn."""
    labels = page.locator(f"#{chart} .ytick text").all_text_contents()
    texts = page.locator(f"#{chart} .bartext").all_text_contents()
    return dict(zip(labels, texts, strict=True))


def top_bar(page, chart):
    return next(iter(bars(page, chart).items()))


def tiles(page):
    return page.locator(".tile strong").all_text_contents()


def test_figures_charts_and_the_table(open_report):
    races = {
        P1: [outcome("A", 4.0), outcome(f"{FURY}(7,7)", [1.0, 1.5, 2.0, 2.5, 3.0], workspace=2048)],
        P2: {"A": 3.0, FURY: 6.0, "C": "wrong_result"},
        P3: {"A": "crash"},
    }
    record(races, calls={P1: 10, P2: 10})
    page = open_report()
    assert tiles(page) == ["1.40x", "2", "2", "2"]
    assert page.inner_text("#warnings").count("The default failed on 1 problem,") == 1
    assert bars(page, "wins") == {"A": "1", FURY: "1"}
    assert bars(page, "worth") == {"A": "+60.0%", FURY: "+40.0%"}
    assert bars(page, "heaviest") == {f"conv_fprop {describe(P2)}": "60.0%", f"conv_fprop {describe(P1)}": "40.0%"}
    assert page.evaluate("gains.data[0].y") == [2, 1]
    cloud, roof = page.evaluate("roofline.data.map(trace => trace.y)")
    assert sorted(cloud) == pytest.approx([18432 / 2e-3, 36864 / 3e-3])
    assert max(roof) == max(cloud)
    assert cells(page, "#failures") == [["crash", "A", "1", "made up"], ["wrong_result", "C", "1", "made up"]]

    assert column(page, "Winner") == ["A", FURY, "none"]
    page.click("#problems th >> text=Gain")
    assert column(page, "Gain") == ["2.00x", "1.00x", ""]
    page.click("#problems th >> text=Gain")
    assert column(page, "Gain") == ["1.00x", "2.00x", ""]
    page.locator("#problems tbody tr").nth(1).click()
    assert cells(page, ".details") == [
        ["1", FURY, "7,7", "ok", "2 ms", "50.0%", "1.0e-7", "2 KiB", ""],
        ["2", "A", "", "ok", "4 ms", "0.0%", "1.0e-7", "0 B", "default"],
    ]
    assert page.locator(".details p").first.inner_text() == f"Key: {find_key(P1)}"

    for text, problem in {"WRONG fp32": P2, "rxs<2": P1, find_key(P3): P3, P2.id: P2}.items():
        page.fill("#search", text)
        assert column(page, "Shape")[0] == describe(problem)
        assert page.locator("#problems tr[aria-expanded]").count() == 1
    page.fill("#search", "(no such")
    assert page.inner_text("#problems") == "No problem matches."

    page.locator("#wins .point").nth(1).click(force=True)
    page.wait_for_function("name => search.value === name", arg=FURY)


def test_users_text_stays_text(open_report):
    scripted(Workload(MARKUP, [(P1, 1)]))
    winner = replace(outcome("B", 1.0), candidate=Candidate("E", MARKUP, PARAMS))
    record({P1: [outcome("A", 2.0), winner]}, device=replace(MI210, product=MARKUP), provider=MARKUP)
    page = open_report()
    assert MARKUP in page.locator("#workload option").all_text_contents()
    assert bars(page, "wins") == {MARKUP: "1"}
    assert list(bars(page, "worth")) == [MARKUP]
    assert column(page, "Winner")[0] == MARKUP
    assert cells(page, "#solvers")[0][0] == MARKUP
    [_rank, solver, params, *_] = cells(page, ".details")[0]
    assert solver == MARKUP
    assert params == PARAMS
    page.locator("#gains .point").hover(force=True)
    assert f"{MARKUP}, 1 ms" in page.text_content("#gains .hovertext")
    assert page.inner_text("h1") == f"{MARKUP} on {MARKUP}"
    assert page.locator("body b, body img").count() == 0


def test_choosing_and_marks(open_report):
    Path("gfx90a68.HIP.fdb.txt").write_text(f"{find_key(P1)}=Imported:1,0,miopenConvolutionFwdAlgoDirect\n")
    tunery.import_files("gfx90a68.HIP.fdb.txt")
    record({P1: [outcome("A", 1.0, checked=False)]}, device=replace(MI210, name="null", synthetic=True))
    record({P1: {"A": "crash"}}, provider="broken")
    product = tunery.matmul(m=8, n=8, k=8)
    scripted(Workload("one", [(P1, 3)]), Workload("two", [(P2, 1), (product, 5)]))
    page = open_report()
    assert tiles(page)[:2] == ["2.00x", "3"]
    assert not page.inner_text("#warnings")
    page.select_option("#workload", label="two")
    assert [row[:4] for row in cells(page, "#problems")] == [
        ["matmul", describe(product), "Fast", "5"],
        ["conv_fprop", describe(P2), "Fast", "1"],
    ]

    marks = {}
    for index in (1, 2, 3):
        page.select_option("#target", index=index)
        device = page.inner_text("#origin").partition(",")[0]
        marks[device] = page.locator("#warnings strong").all_text_contents()
    assert marks["gfx90a68"] == ["Imported and unchecked."]
    assert marks["null"] == ["Synthetic times.", "Unchecked."]
    assert marks["mi210"][0] == "Failing defaults."
    assert column(page, "Winner")[0] == "A (unchecked)"


def test_which_solvers_matter_in_a_database_of_amds(open_report, shared):
    """The expected figures were counted from the file's text, with neither Tunery nor DuckDB."""
    tunery.import_files(shared / "miopen/gfx942130.HIP.fdb.txt.bz2")
    page = open_report()
    assert tiles(page) == ["Unknown", "9,600", "18", "0"]
    assert top_bar(page, "wins") == ("ConvAsmImplicitGemmGTCDynamicWrwXdlopsNHWC", "2,593")
    assert top_bar(page, "worth") == ("ConvAsmImplicitGemmGTCDynamicWrwXdlopsNHWC", "+258.5%")
    assert page.locator("*").count() < 10_000
    page.fill("#search", "WinogradRxSf3x2")
    page.click("#problems >> text=Next")
    assert page.inner_text("#problems .pager span") == "16-30 of 267"


def test_shapes_read_as_everywhere_else(shared):
    cases = json.loads((shared / "miopen/key-cases.json").read_text())["cases"]
    keys = []
    for case in cases:
        keys += [entry["find_db_key"] for entry in case["keys"] if entry["find_db_key"]]
    keys.append("8-6-6-3x3-4-8-8-2-0x0-1x1-1x1-0-NHWC-NCHW-NCHW-FP16-B_g2_ciFP8")
    keys.append(find_key(conv(image=(4, 6, 8), pad=(0, 1, 1), stride=2, dilation=(1, 1, 2), layout="NDHWC")))
    record([(parse_find_key(key).problem(), {"A": 1.0}) for key in dict.fromkeys(keys)])
    shapes = {row["find_key"]: row["shape"] for row in read_contents(Store()).races.to_pylist()}
    assert len(shapes) > 20
    assert shapes == {key: describe(parse_find_key(key).problem()) for key in shapes}


def test_the_command():
    Store(create=True)
    with pytest.raises(tunery.InputError, match="no race to report on"):
        write_report()
    record({P1: {"A": 1.0}})
    with pytest.raises(tunery.InputError, match="is a folder"):
        write_report(out=".")
    cli("report", "--out", "new folder/it's.html")
    assert Path("new folder/it's.html").read_bytes() == write_report().read_bytes()


def test_names_of_hundreds_of_characters_leave_room_for_the_numbers(open_report):
    names = [f"Cijk_{'MT64x64_' * 60}{number}" for number in range(2)]
    record({P1: dict(zip(names, (2.0, 1.0), strict=True))})
    page = open_report()
    assert column(page, "Winner") == [names[1]]
    assert page.locator("#problems td .long").first.get_attribute("title") == names[1]
    assert page.locator("#solvers .scroll").evaluate("box => box.scrollWidth <= box.clientWidth")


def test_predicted_entries_are_marked_and_count_in_no_figure(open_report):
    record({conv(k=k): {"Plain": 2.0, "Tiled(<img src=x>)": 1.0} for k in (8, 16, 24)})
    tunery.learn()
    tunery.cover(conv(k=12))
    page = open_report()
    assert "Predicted and unchecked. There is a table of 1 problem" in page.inner_text("#warnings")
    cells = page.locator("#predictions td").all_inner_texts()
    assert [*cells[:3], cells[4]] == [
        conv(k=12).id,
        f"conv_fprop {describe(conv(k=12))}",
        "Tiled <img src=x>",
        "Not confirmed",
    ]
    assert page.locator("#problems tbody tr").count() == 3
