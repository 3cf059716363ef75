"""The views that answer questions, and the cookbook in docs/sql.md. All times here are made up."""

import re
from dataclasses import replace
from pathlib import Path

import duckdb
import pytest
from pytest import approx

import tunery
from helpers import MI210, ROOT, conv, query, record
from tunery.formats.miopen.keys import find_key
from tunery.runtime import Device

MI300X = Device("mi300x", "AMD Instinct MI300X", "amd", "gfx942", 304, "gfx942130")
# Four problems, and their keys.
P1, P2, P3, P4 = (conv(n=n) for n in (1, 2, 3, 4))
K1, K2, K3, K4 = (find_key(problem) for problem in (P1, P2, P3, P4))
CALLS = {P1: 10, P2: 5, P3: 4, P4: 1}
# With one pixel, both layouts are the same problem, but their keys differ.
NCHW = conv(image=(1, 1), filter=1, pad=0, layout="NCHW")
NHWC = conv(image=(1, 1), filter=1, pad=0, layout="NHWC")


def rates(n, time_ms):
    """GFLOP/s and GB/s of conv(n=n): 4 to 4 channels, 8x8 pixels, 3x3 taps, four bytes an element."""
    weights = 4 * 4 * 9
    image_elements = n * 4 * 64
    flops = 2 * weights * n * 64
    moved_bytes = 4 * (2 * image_elements + weights)
    return flops / time_ms / 1e6, moved_bytes / time_ms / 1e6


SQL_PAGE = (ROOT / "docs/sql.md").read_text()
# Each question's heading, and the query below it.
COOKBOOK = dict(re.findall(r"### ([^\n]*)\n\n```sql\n(.*?)```", SQL_PAGE, re.DOTALL))
ANSWERS = {
    "What do the defaults cost each workload?": [
        ("model", "mi210", "miopen", 55, 35, 20, 55 / 35),
        ("model", "mi300x", "miopen", 10, 5, 5, 2),
    ],
    "Which problems lose the most?": [(K1, "A", "B", 20)],
    "Which solvers win, and which fail?": [("A", 4, 1, 2), ("B", 3, 1, 1), ("C", 2, 1, 0)],
    "What broke?": [
        ("mi210", "A", "crash", 1, "made up"),
        ("mi210", "A", "timeout", 1, "made up"),
        ("mi210", "B", "wrong_result", 1, "made up"),
    ],
    "What would removing a solver cost?": [("B", 20, 20 / 55, 0), ("A", 15, 15 / 55, 0), ("C", 0, 0, 1)],
    "Which problems have only one working solver?": [(K3, "C")],
    "How much of a workload does the store cover?": [("mi210", "miopen", 3, 4, 0.95), ("mi300x", "miopen", 1, 4, 0.5)],
    "How much does the release cover?": [("mi210", 2, 4, 0.75), ("mi300x", 1, 4, 0.5)],
    "What does the release lack?": [(K3, 4), (K4, 1)],
    "What changed between the last two runs?": [
        (K2, "B", "A", 0.5),
        (K1, "A", "B", 2),
        (K3, None, "C", None),
        (K4, None, None, None),
    ],
    "Has a new build made a workload faster?": [(55, 55 / 35, 0, None)],
    "What has each release gained?": [(True, 47.5, 1, 0, None)],
    "When did a problem's winner change?": [(K1, "A", "B", 2), (K2, "B", "A", 0.5)],
    "How much faster is another device?": [("miopen", "miopen", 1, 4)],
    "Which winners use the device least?": [(K1, *rates(1, 2)), (K3, *rates(3, 5)), (K2, *rates(2, 3))],
    "Which winners' times are noisy?": [("mi210", "C", 0.4)],
}
# How many of a recipe's first columns hold ids and dates, which differ from one test to the next.
LABEL_COLUMNS = {
    "Has a new build made a workload faster?": 1,
    "What has each release gained?": 1,
    "When did a problem's winner change?": 2,
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A folder with a store of three runs on two devices, and a release from before the last run."""
    folder = tmp_path_factory.mktemp("project")
    store = folder / "tunery-store"
    record({P1: {"A": 1.0, "B": 0.5}}, store=store, device=MI300X)
    record({P1: {"A": 4.0}, P2: {"B": 1.5}, P4: {"A": "crash"}}, store=store)
    tunery.publish(store=store, out=folder / "tunery-releases")
    races = {
        P1: {"A": 4.0, "B(1)": 2.0, "B(2)": 2.5},
        P2: {"A": 3.0, "B": 6.0},
        P3: {"A": "crash", "B": "wrong_result", "C": [3.0, 4.0, 5.0, 6.0, 7.0]},
        P4: {"A": "timeout", "C": "skipped"},
    }
    record(races, store=store, calls=CALLS)
    return folder


def import_find_db(records, name="gfx90a68.HIP.fdb.txt"):
    """`records` are pairs of a key and {solver: time}."""
    lines = []
    for key, times in records:
        entries = [f"{solver}:{time_ms},0,miopenConvolutionFwdAlgoDirect" for solver, time_ms in times.items()]
        lines.append(f"{key}={';'.join(entries)}\n")
    Path(name).write_text("".join(lines))
    tunery.import_files(name)


def test_every_recipe_has_an_answer():
    assert list(COOKBOOK) == list(ANSWERS)
    assert len(COOKBOOK) == SQL_PAGE.count("```sql")


@pytest.mark.parametrize("question", ANSWERS)
def test_cookbook(question, project, monkeypatch):
    monkeypatch.chdir(project)
    rows = query(COOKBOOK[question])
    if "last two runs" in question:  # rows without a speedup come in any order
        rows[2:] = sorted(rows[2:])
    if question in LABEL_COLUMNS:
        rows = [row[LABEL_COLUMNS[question] :] for row in rows]
    assert rows == [approx(row) for row in ANSWERS[question]]


def test_a_stock_duckdb_gives_the_same_answers(project, monkeypatch):
    monkeypatch.chdir(project / "tunery-store")
    with duckdb.connect() as db:
        db.execute(Path("views.sql").read_text())
        for question in ("What would removing a solver cost?", "How much does the release cover?"):
            rows = db.execute(COOKBOOK[question].replace("tunery-releases", "../tunery-releases")).fetchall()
            assert rows == [approx(row) for row in ANSWERS[question]]


def test_a_failed_default_is_counted_and_left_out_of_the_gain(project):
    sql = "SELECT problems, solved, compared, failed_defaults, total_ms FROM losses WHERE device = 'mi210'"
    assert query(sql, project / "tunery-store") == [(4, 3, 2, 2, 55)] * 2


def test_imports_have_wins_and_worth_but_no_gain():
    import_find_db([(K1, {"A": 1, "B": 4, "C": -1}), (K2, {"A": 2}), (K3, {"C": 0})])
    assert query("SELECT workload, problems, solved, total_ms, gain FROM losses") == [(None, 3, 2, 3, None)]
    assert query("SELECT solver, wins, failures FROM solver_results ORDER BY ALL") == [
        ("A", 2, 0),
        ("B", 0, 0),
        ("C", 0, 2),
    ]
    assert query("SELECT solver, only_solver, extra_ms, slowdown FROM solver_worth") == [("A", 1, 3, approx(4))]
    assert query("SELECT DISTINCT spread(samples_ms) FROM latest") == [(None,)]


def test_one_problem_under_two_keys_spends_its_calls_once():
    assert NCHW == NHWC
    assert find_key(NCHW) != find_key(NHWC)
    record([(NCHW, {"A": 4.0, "B": 2.0}), (NHWC, {"A": 8.0, "C": 1.0})], calls={NCHW: 10})
    assert query("SELECT best_solver, gain, calls FROM gains ORDER BY ALL") == [("B", 2, 10), ("C", 8, 10)]
    assert query("SELECT problems, default_ms, best_ms FROM losses") == [(2, 60, 15)] * 2
    assert query("SELECT DISTINCT solver, extra_ms FROM solver_worth ORDER BY ALL") == [("B", 10), ("C", 35)]
    assert query("SELECT solver, time_ms FROM throughput ORDER BY ALL") == [("B", 2), ("C", 1)]

    record([(NHWC, {"A": 0.5})], calls={NCHW: 10}, device=MI300X)
    assert query("SELECT device, covered, call_share FROM coverage ORDER BY ALL") == [
        ("mi210", 2, 1),
        ("mi300x", 1, 0.5),
    ]
    assert query("SELECT a_solver, speedup FROM device_against_device WHERE a_device = 'mi210'") == [("C", 2)]


def test_an_import_serves_a_workload_by_key_and_its_products_too():
    record({P1: {"A": 4.0}, P2: {"A": "crash"}, NHWC: {"A": "crash"}}, calls={P1: 5, P2: 3, NHWC: 2})
    import_find_db([(K1, {"B": 1}), (K2, {"B": 2}), (K3, {"B": 7}), (find_key(NCHW), {"B": 9})])
    expected = [("gfx90a68", 2, 0, 0.8), ("mi210", 2, 1, 0.8)]
    assert query("SELECT device, covered, measured, call_share FROM coverage ORDER BY ALL") == expected
    sql = "SELECT workload, problems, total_ms FROM losses WHERE device = 'gfx90a68' ORDER BY ALL"
    assert query(sql) == [("model", 2, 5 + 6), (None, 4, 5 + 6 + 7 + 9)]

    release = tunery.publish(out="it's [a] *folder=1")
    sql = "SELECT device, covered, measured, call_share FROM release_coverage(?) ORDER BY ALL"
    rows = tunery.open_store().query(sql, [str(release)]).to_pylist()
    assert tuple(rows[-1].values()) == expected[-1]


def test_builds_and_providers_are_never_added_up():
    old = record({P1: {"A": 4.0, "B": 2.0}, P2: {"A": 6.0, "B": 2.0}})
    new = record({P1: {"A": 1.0, "B": 5.0}}, version="2")
    record({P1: {"Other": 0.1}}, provider="kernels")
    sql = "SELECT provider, solver, extra_ms, extra_share FROM solver_worth WHERE workload IS NULL ORDER BY ALL"
    assert query(sql) == [("kernels", "Other", 0, 0), ("miopen", "A", 4, 4), ("miopen", "B", 4, 2)]
    sql = f"SELECT old_build <> new_build, old_ms, new_ms FROM run_against_run('{old}', '{new}') ORDER BY ALL"
    assert query(sql) == [(True, 2, 1), (None, 2, None)]


def test_runs_of_different_devices_or_methods_are_not_paired():
    measured = record({P1: {"A": 4.0}}, device=replace(MI210, name="gfx90a68"))
    other = record({P1: {"A": 2.0}}, device=MI300X)
    import_find_db([(K1, {"A": 1})])
    [(imported,)] = query("SELECT run_id FROM runs WHERE kind = 'import'")
    for run in (other, imported):
        assert query(f"SELECT speedup FROM run_against_run('{measured}', '{run}')") == [(None,), (None,)]


def test_problems_without_a_find_key():
    product = tunery.matmul(m=8, n=8, k=8)
    record({product: {"A": 4.0, "B": 2.0}}, calls={product: 3})
    assert query("SELECT DISTINCT lost_ms FROM losses") == [(6,)]
    assert query("SELECT covered, problems FROM coverage") == [(1, 1)]
    assert query("SELECT flops_per_s, bytes_per_s FROM throughput") == [(2 * 8**3 * 500, 3 * 64 * 4 * 500)]
