"""The report, in headless Chromium."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import tunery
from helpers import MI210, cli, conv, outcome, query, record, scripted
from operations import node, operations
from report_pages import bars, browser, cells, column, row_count, saved_rows, show, watched_page  # noqa: F401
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


@pytest.fixture
def open_report(browser):  # noqa: F811
    """A function that writes and opens the store's report."""
    with watched_page(browser) as page:
        yield lambda: show(page, write_report(out="report.html"))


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
    assert bars(page, "wins") == {"A": "50.0%", FURY: "50.0%"}
    assert bars(page, "worth") == {"A": "+60.0%", FURY: "+40.0%"}
    assert bars(page, "heaviest") == {f"conv_fprop {describe(P2)}": "60.0%", f"conv_fprop {describe(P1)}": "40.0%"}
    assert {label: text for label, text in bars(page, "gains").items() if text != "0.0%"} == {
        "1x to 1.01x": "50.0%",
        "2x to 3x": "50.0%",
    }
    cloud, roof = page.evaluate("plot.data.map(trace => trace.y)")
    assert sorted(cloud) == pytest.approx([18432 / 2e-3, 36864 / 3e-3])
    assert max(roof) == max(cloud)
    assert cells(page, "#failures") == [["crash", "A", "1", "made up"], ["wrong_result", "C", "1", "made up"]]

    assert column(page, "Winner") == ["A", f"{FURY} 7,7", "none"]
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
        assert row_count(page) == 1
    page.fill("#search", "(no such")
    assert page.inner_text("#problems") == "No problem matches."

    page.locator("#plot .point").first.click(force=True)
    assert page.input_value("#search") == f"id:{P1.id}"


def test_users_text_stays_text(open_report):
    scripted(Workload(MARKUP, [(P1, 1)]))
    winner = replace(outcome("B", 1.0), candidate=Candidate("E", MARKUP, PARAMS))
    record({P1: [outcome("A", 2.0), winner]}, device=replace(MI210, product=MARKUP), provider=MARKUP)
    page = open_report()
    assert MARKUP in page.locator("#workload option").all_text_contents()
    assert bars(page, "wins") == {MARKUP: "100.0%"}
    assert list(bars(page, "worth")) == [MARKUP]
    assert column(page, "Winner")[0] == f"{MARKUP} {PARAMS}"
    assert cells(page, "#solvers")[0][0] == MARKUP
    [_rank, solver, params, *_] = cells(page, ".details")[0]
    assert solver == MARKUP
    assert params == PARAMS
    page.locator("#plot .point").hover(force=True)
    assert f"{MARKUP}1 ms" in page.text_content("#plot .hovertext")
    page.click("#wins a")
    assert row_count(page) == 1
    assert page.inner_text("h1") == f"{MARKUP} on {MARKUP}"
    assert page.locator("main b:not(.value), header b, body img").count() == 0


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
    assert top_bar(page, "wins") == ("ConvAsmImplicitGemmGTCDynamicWrwXdlopsNHWC", "27.0%")
    assert page.inner_text("#wins .count") == "2,593 problems"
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
    with pytest.raises(tunery.InputError, match="holds no release"):
        write_report(releases="elsewhere")
    without_releases = write_report().read_bytes()
    tunery.publish(out="elsewhere")
    cli("report", "--out", "new folder/it's.html", "--releases", "elsewhere")
    assert Path("new folder/it's.html").read_bytes() == write_report(releases="elsewhere").read_bytes()
    assert Path("new folder/it's.html").read_bytes() != without_releases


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
    [op, shape, winner, _confidence, applies] = cells(page, "#predicted")[0]
    assert (op, shape, winner, applies) == ("conv_fprop", describe(conv(k=12)), "Tiled <img src=x>", "Not confirmed")
    assert row_count(page) == 3
    page.fill("#search", "4>12")
    assert row_count(page) == 0
    [saved] = saved_rows(page, "predicted")
    assert (saved["problem_id"], saved["source"]) == (conv(k=12).id, "predicted")


def test_imports_of_gemms_and_without_times(open_report, shared):
    tunery.import_files(shared / "gemm/tunableop/torch2.4-gfx942.csv")
    tunery.import_files(shared / "miopen-2026/gfx950100.HIP.3_5_2_9d056e8e328.udb.txt")
    page = open_report()
    assert "no problem has a second solver" in page.inner_text("#omissions")
    page.select_option("#menus [name=layout]", label="TN")
    assert {row["shape"].split()[1] for row in saved_rows(page)} == {"TN"}
    keys = query("SELECT key FROM keys WHERE problem_id = (SELECT min(problem_id) FROM best)")
    assert len(keys) == 2  # those of hipBLASLt and of TunableOp
    for (key,) in keys:
        page.fill("#search", key)
        assert f"Key: {key}" in page.locator("#problems .details p").all_inner_texts()

    page.click("#clear")
    page.select_option("#target", label="gfx950100 · miopen · imported")
    assert page.locator("#warnings strong").all_text_contents() == ["Imported and unchecked.", "Without times."]
    assert page.locator("h2:visible").all_text_contents() == ["Problems", "Imported without times"]
    assert row_count(page, "untimed") == 1279
    page.fill("#search", "bf16 fprop f3x3")
    sql = """SELECT count(*) FROM results JOIN problems USING (problem_id)
        WHERE device = 'gfx950100' AND (dtype, op, len(layout), fil_h, fil_w) = ('bf16', 'conv_fprop', 4, 3, 3)"""
    assert [(row_count(page, "untimed"),)] == query(sql)


def test_different_work_reads_differently():
    problems = operations("fp16")
    problems["plug-in"] = node("running_sum", "fp32", {"x": (4, 32)}, {"y": (4, 32)})
    record({problem: {"A": 1.0} for problem in problems.values()}, provider="hipdnn")
    rows = {row["problem_id"]: row for row in read_contents(Store()).races.to_pylist()}
    names = {name: "{op}: {shape}".format(**rows[problem.id]) for name, problem in problems.items()}
    of_modes = [text for name, text in names.items() if name.startswith(("pointwise", "reduction"))]
    assert len(set(of_modes)) == len(of_modes)
    assert names["reduction add"] == "reduction: fp16 4x6x8 to 1x6x1 add"
    assert names["attention causal"] == "sdpa_fwd: fp16 q=1x2x320x64 k=1x2x320x64 causal_mask"
    assert names["batchnorm_training nhwc"] == "batchnorm_training: fp16 6x40x5x7, 1x40x1x1 NHWC"
    assert names["conv bias relu"] == "conv_fprop+pointwise+pointwise: fp16 NHWC n2 16>16 8x8 f3x3 p1 add relu_fwd"
    assert names["gemm gelu"] == "matmul+pointwise+pointwise: fp16 TN m24 n10 k520 bias gelu"
    assert names["plug-in"] == "running_sum: fp32 4x32"


def test_history(open_report, caplog):
    record({P1: {"A": 4.0, "B(1)": 2.0}}, calls={P1: 10}, version="1.0")
    first = tunery.publish()
    record({P2: {"A": 1.0}}, version="1.0")
    damaged = tunery.publish()
    run = record({P1: {"A": 1.0, "B(1)": 2.0}, P2: {"A": 1.0}, P3: {"A": 90.0}}, calls={P1: 10}, version="2.0")
    last = tunery.publish()
    (damaged / "mi210/plans.parquet").write_text("damaged")
    page = open_report()
    assert "leaves that release out" in caplog.text

    old, new = (
        f"{build} ({version})" for build, version in query("SELECT build, facts ->> 'version' v FROM builds ORDER BY v")
    )
    assert bars(page, "builds-chart") == {new: "11 ms, gain 1.00x", old: "21 ms, gain 1.95x"}
    assert cells(page, "#builds")[0][2:5] == [
        "101 ms on 3 problems",
        "1.00x on 3 problems",
        "1.91x faster on 2 problems",
    ]
    assert bars(page, "releases-chart") == {
        f"{last.name} (current)": "10 ms, gain 1.00x",
        first.name: "20 ms, gain 2.00x",
    }
    [[when, *change]] = cells(page, "#changes")
    assert when.endswith(f"run {run}")
    assert change == [f"conv_fprop {describe(P1)}", f"B 1 2 ms, build {old}", f"A 1 ms, build {new}", "2.00x faster"]
