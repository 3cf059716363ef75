"""Searching, following, saving and sharing a report's rows, on one page whose names contain each other."""

from dataclasses import replace
from itertools import cycle, product
from typing import NamedTuple

import pytest

import tunery
from helpers import MI210, conv, outcome, record
from report_pages import (
    browser,  # noqa: F401
    cells,
    last_number,
    row_count,
    saved_rows,
    show,
    wait_until_drawn,
    watched_page,
)
from tunery.formats.miopen.keys import find_key
from tunery.problems.describe import describe
from tunery.problems.problem import Problem
from tunery.providers import Candidate

FORMULA = '=cmd|"/c calc"!A1, * &q=#\n-µ'
LONG_NAME = "ConvAsmImplicitGemmGTCDynamicWrwXdlopsNHWC"
SOLVERS = ["Xdlops", "Xdlops_Padded", "xdlops", LONG_NAME, "fp16", "X*", FORMULA]
# Some lie on the edges of the histogram's bins.
GAINS = [1.01, 1.05, 1.1, 1.2, 1.25, 2, 3, 10, 150]
NCHW, NHWC = (conv(image=(1, 1), filter=1, pad=0, layout=layout) for layout in ("NCHW", "NHWC"))


class Row(NamedTuple):
    """A made-up race."""

    problem: Problem
    n: int
    dtype: str
    layout: str
    direction: str
    winner: str
    gain: float
    time_ms: float


def made_up_rows():
    kinds = product((1, 16, 1024), ("fp16", "bf16", "fp32"), ("NCHW", "NHWC"), ("forward", "weights"))
    rows = []
    for index, (kind, winner, gain) in enumerate(zip(kinds, cycle(SOLVERS), cycle(GAINS), strict=False), 1):
        n, dtype, layout, direction = kind
        problem = conv(n=n, dtype=dtype, layout=layout, direction=direction)
        rows.append(Row(problem, *kind, winner, gain, index / 10))
    # One problem under two keys, and the heaviest of all.
    rows.append(Row(NCHW, 2, "fp32", "NCHW", "forward", "Xdlops", 2, 50.0))
    rows.append(Row(NHWC, 2, "fp32", "NHWC", "forward", "Xdlops", 2, 60.0))
    return rows


ROWS = made_up_rows()
# Each search, and which rows it must find. They fit one page.
SEARCHES = {
    "fp16 nhwc f3x3 wgrad": lambda row: (row.dtype, row.layout, row.direction) == ("fp16", "NHWC", "weights"),
    "n1": lambda row: row.n == 1,
    "ndhwc": lambda row: False,
    "bf16 -n16": lambda row: row.dtype == "bf16" and row.n != 16,
    "Xdlops": lambda row: row.winner == "Xdlops",
    "XDLOPS": lambda row: row.winner.lower() == "xdlops",
    "padd": lambda row: row.winner == "Xdlops_Padded",
    "winner:fp16": lambda row: row.winner == "fp16",
    "winner:*nhwc layout:nchw": lambda row: row.winner == LONG_NAME and row.layout == "NCHW",
    'winner:"X*"': lambda row: row.winner == "X*",
    "N=16": lambda row: row.n == 16,
    "time>=300us time<=1.1 gain>1.1x": lambda row: 0.3 <= row.time_ms <= 1.1 and row.gain > 1.1,
    "-time>soon": lambda row: False,
    NCHW.id[:8]: lambda row: row.problem == NCHW,
    find_key(NHWC): lambda row: row.problem is NHWC,
}
NONSENSE = [
    "%",
    "q=%E0%A4%A&&=&problems.page=-3&problems.sort=-&problems.open=%00",
    "problems.page=1e999&problems.sort=__proto__&solvers.page=NaN&changes.sort=constructor",
    "q=constructor:x+time>1constructor+((+[+\\+%22",
    f"q=winner:{'*x' * 200}",
]


def race_of(row):
    winner = replace(outcome("A", row.time_ms), candidate=Candidate("E", row.winner, f"N={row.n};M=1"))
    return row.problem, [outcome("Default", row.time_ms * row.gain), winner]


@pytest.fixture(scope="module")
def opened(browser, tmp_path_factory):  # noqa: F811
    folder = tmp_path_factory.mktemp("report")
    store = folder / "store"
    races = [race_of(row) for row in ROWS]
    without_defaults = [(problem, [outcome("Broken", "crash"), *timed]) for problem, timed in races[:20]]
    record([*without_defaults, (conv(n=3), {"Broken": "crash"})], store=store, device=replace(MI210, name="other"))
    record(races, store=store)
    report = tunery.write_report(store=store, out=folder / "report.html")
    with watched_page(browser, has_touch=True) as page:
        yield show(page, report)


def visit(page, fields):
    page.goto(f"{page.url.partition('#')[0]}#{fields}")


@pytest.fixture
def page(opened):
    opened.set_viewport_size({"width": 1400, "height": 900})
    opened.emulate_media(color_scheme="light")
    visit(opened, "device=mi210")
    return opened


def view(page):
    return page.inner_text("#origin"), page.input_value("#search"), page.inner_text("#problems")


@pytest.mark.parametrize("search", SEARCHES)
def test_a_search_finds_its_rows_and_no_others(page, search):
    expected = [[row.problem.op, describe(row.problem)] for row in ROWS if SEARCHES[search](row)]
    page.fill("#search", search)
    assert row_count(page) == len(expected)
    assert sorted(line[:2] for line in cells(page, "#problems")) == sorted(expected)


def test_menus_write_the_search_and_follow_it(page):
    page.fill("#search", "n1 dtype:fp32")
    assert page.input_value("#menus [name=dtype]") == "dtype:fp32"
    page.select_option("#menus [name=dtype]", label="bf16")
    page.select_option("#menus [name=layout]", label="NHWC")
    assert page.locator("#readings li").all_inner_texts() == [
        "layout is NHWC",
        "data type is bf16",
        "the problem has the word n1",
    ]
    assert row_count(page) == 2


@pytest.mark.parametrize("device", ["mi210", "other"])
@pytest.mark.parametrize("chart", ["wins", "worth", "gains", "roofline", "heaviest", "operations"])
def test_every_bar_has_as_many_rows_as_it_says(page, device, chart):
    visit(page, f"device={device}&workload=&q=n16")
    follow = """links => links.map(link => {
        link.click();
        const pager = document.querySelector("#problems > .pager span");
        return [link.querySelector(".count").textContent, pager.textContent];
    })"""
    counts = [tuple(map(last_number, texts)) for texts in page.locator(f"#{chart} a").evaluate_all(follow)]
    assert len(counts) >= 3
    assert [said for said, _ in counts] == [found for _, found in counts]
    if device == "mi210":
        assert sum(said for said, _ in counts) == (12 if chart == "heaviest" else len(ROWS))


def test_back_and_a_reload_keep_the_view(page):
    steps = [
        lambda: page.select_option("#target", index=1),
        lambda: page.locator("#search").press_sequentially("f3x3"),
        lambda: page.click("#problems th >> text=Winner"),
        lambda: page.click("#problems >> text=Next"),
        lambda: page.locator("#wins a", has_text="cmd").click(),
    ]
    views = []
    for step in steps:
        views.append(view(page))
        step()
    page.locator("#problems .line").first.click()
    last = view(page)
    assert len({*views, last}) == len(steps) + 1
    page.reload()
    wait_until_drawn(page)
    assert view(page) == last
    for earlier in reversed(views):
        page.go_back()
        assert view(page) == earlier


def test_nonsense_in_the_address_breaks_nothing(page):
    for fields in NONSENSE:
        visit(page, fields)
        page.click("#clear")
        assert row_count(page) == len(ROWS)
    visit(page, "device=<b>&workload=none&problems.page=99")
    assert "does not have the device or workload" in page.inner_text("#unknown")
    assert page.inner_text("#problems > .pager span") == "31-38 of 38"


def test_the_saved_file_has_every_row_in_order_and_no_formula(page):
    page.click("#problems th >> text=Time")
    saved = saved_rows(page)
    slowest_first = sorted(ROWS, key=lambda row: -row.time_ms)
    assert [float(row["time_ms"]) for row in saved] == [row.time_ms for row in slowest_first]
    assert [row["winner"] for row in saved] == [row.winner.replace(FORMULA, f"'{FORMULA}") for row in slowest_first]
    assert {(row["device"], row["source"], row["synthetic"]) for row in saved} == {("mi210", "measured", "false")}


@pytest.mark.parametrize("width", [390, 960])
def test_labels_and_times_are_in_sight(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.locator("#problems .line").first.click()
    page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
    cut_off = """nodes => nodes.filter(node => {
        const {left, right} = node.getBoundingClientRect();
        return left < 0 || right > innerWidth || node.scrollWidth > node.clientWidth + 1;
    }).map(node => node.textContent)"""
    assert page.locator(".label, .value, .scroll, td.number").evaluate_all(cut_off) == []


def test_a_swipe_over_the_roofline_scrolls_the_page(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.locator("#plot").scroll_into_view_if_needed()
    state = "[scrollY, plot.layout.xaxis.range, plot.layout.yaxis.range]"
    scrolled, *ranges = page.evaluate(state)
    box = page.locator("#plot").bounding_box()
    session = page.context.new_cdp_session(page)
    for step, kind in enumerate(["touchStart", *["touchMove"] * 5]):
        finger = {"x": 200, "y": box["y"] + 220 - 30 * step}
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [finger]})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function("before => scrollY > before", arg=scrolled)
    assert page.evaluate(state)[1:] == ranges


def test_the_keyboard_reaches_the_charts_and_keeps_its_place(page):
    focused = page.locator(":focus")
    page.focus("#workload")
    page.keyboard.press("Tab")
    assert focused.locator(".label").inner_text() == "Xdlops"
    page.keyboard.press("Enter")
    assert focused.inner_text() == "Problems"
    assert row_count(page) == sum(row.winner == "Xdlops" for row in ROWS)

    page.click("#clear")
    page.focus("#problems >> text=Next")
    for _ in range(4):
        page.keyboard.press("Enter")
    assert (focused.inner_text(), page.inner_text("#problems > .pager span")) == ("Next", "31-38 of 38")
    page.locator("#problems .opener").first.focus()
    page.keyboard.press("Space")
    assert focused.get_attribute("aria-expanded") == "true"
    assert len(cells(page, "#problems .details")) == 2


def test_a_dark_theme_gives_a_dark_page(page):
    brightness = """([selector, property]) =>
        Math.max(...getComputedStyle(document.querySelector(selector))[property].match(/\\d+/g).slice(0, 3))"""
    page.emulate_media(color_scheme="dark")
    page.wait_for_function(f"part => ({brightness})(part) > 170", arg=["#plot .xtick text", "fill"])
    assert page.evaluate(brightness, ["section", "backgroundColor"]) < 60
    assert page.evaluate(brightness, [".label", "color"]) > 200
