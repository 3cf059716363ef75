"""The views of history: builds, releases and changes of winners. All times here are made up."""

import shutil
from dataclasses import replace
from pathlib import Path

import duckdb
import pytest
from pytest import approx

import tunery
from helpers import MI210, conv, manifest, outcome, query, record
from tunery.formats.miopen.keys import find_key

P1, P2, P3 = (conv(n=n) for n in (1, 2, 3))
# With one pixel, both layouts are the same problem, but their keys differ.
NCHW, NHWC = (conv(image=(1, 1), filter=1, pad=0, layout=layout) for layout in ("NCHW", "NHWC"))
BUILDS = "build_history WHERE workload = 'model'"
RELEASES = "release_history('tunery-releases') WHERE workload = 'model'"
CHANGES = (
    "SELECT old_solver, old_params, old_ms, new_solver, new_params, new_ms FROM winner_changes ORDER BY changed_at"
)


def write_find_db(path, problem, entries):
    listed = [f"{solver}:{time_ms},0,miopenConvolutionFwdAlgoDirect" for solver, time_ms in entries.items()]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{find_key(problem)}={';'.join(listed)}\n")
    return path


def import_record(problem, entries):
    tunery.import_files(write_find_db(Path("gfx90a68.HIP.fdb.txt"), problem, entries))


def test_more_problems_are_no_change_of_speed():
    record({P1: {"A": 4.0, "B": 2.0}, P2: {"A": 3.0}}, calls={P1: 10})
    tunery.publish()
    record({P1: {"A": 4.0, "B": 1.0}, P2: {"A": 3.0}, P3: {"A": 500.0}}, calls={P1: 10}, version="2")
    tunery.publish()
    columns = "position, solved, total_ms, gain, shared, speedup, common, common_ms, common_gain"
    expected = [
        approx((1, 2, 23, 43 / 23, 0, None, 2, 23, 43 / 23)),
        approx((2, 3, 513, 543 / 513, 2, 23 / 13, 2, 13, 43 / 13)),
    ]
    assert query(f"SELECT {columns} FROM {BUILDS}") == expected
    assert query(f"SELECT {columns} FROM {RELEASES}") == expected
    assert query(f"SELECT gain FROM {RELEASES} AND is_current") == [
        approx((manifest()["folders"][0]["gain"]["weighted"],))
    ]


def test_a_second_key_of_a_problem_is_no_change_of_speed():
    record([(NCHW, {"A": 2.0})], calls={NCHW: 10})
    record([(NCHW, {"A": 2.0}), (NHWC, {"A": 2.0})], calls={NCHW: 10}, version="2")
    assert query(f"SELECT total_ms, speedup, common_ms FROM {BUILDS}") == [(20, None, 10), (20, 1, 10)]


def test_each_build_has_its_own_deciding_race():
    first = record({P1: {"A": 4.0, "B(1)": 2.0}})
    record({P1: {"A": 4.0, "C": 0.1}}, scope="C")
    carried = record({P1: {"A": 3.0, "B(1)": 5.0}}, version="2", scope="carried=1")
    assert query(f"SELECT total_ms, narrowed FROM {BUILDS}") == [(2, 0), (3, 1)]
    full = record({P1: {"A": 3.0, "B(2)": 1.0}}, version="2")
    record({P1: {"A": 3.0, "B(2)": 1.5}}, version="2")
    assert query(f"SELECT total_ms, narrowed FROM {BUILDS}") == [(2, 0), (1.5, 0)]
    assert query(CHANGES) == [("B", "1", 2, "A", "", 3), ("A", "", 3, "B", "2", 1)]
    sql = "SELECT old_run_id, run_id, old_build = new_build, scope, speedup FROM winner_changes ORDER BY changed_at"
    assert query(sql) == [(first, carried, False, "carried=1", 2 / 3), (carried, full, True, "", 3)]


def test_a_build_without_a_winner_breaks_no_comparison():
    record({P1: {"A": 4.0}})
    record({P1: {"A": "crash"}}, version="2")
    record({P1: {"A": 2.0}}, version="3")
    assert query(f"SELECT solved, speedup, common_ms FROM {BUILDS}") == [(1, None, 4), (0, None, None), (1, 2, 2)]
    assert query(CHANGES) == [("A", "", 4, None, None, None), (None, None, None, "A", "", 2)]


def test_devices_providers_and_methods_are_series_apart():
    record({P1: {"A": 4.0}}, device=replace(MI210, name="gfx90a68"))
    record({P1: {"B": 2.0}}, version="2")
    record({P1: {"C": 1.0}}, version="3", provider="kernels")
    import_record(P1, {"D": 0.5})
    assert query(f"SELECT DISTINCT position, speedup FROM {BUILDS}") == [(1, None)]
    assert query(CHANGES) == []
    import_record(P1, {"D": 0.5, "E": 0.25})
    assert query("SELECT source, old_solver, new_solver FROM winner_changes") == [("imported", "D", "E")]


@pytest.mark.parametrize("name", ["gfx90a68.HIP.fdb.txt", "gfx90a68.HIP.3_5_0.ufdb.txt"])
def test_nodes_that_disagree_are_no_change_of_winner(name):
    for node, time_ms in enumerate((1.0, 3.0, 1.1)):
        write_find_db(Path(f"fleet/node{node}/{name}"), P1, {"A": time_ms, "B": 2.0})
    tunery.import_files("fleet")
    assert query("SELECT best_solver FROM build_races") == [("A",)]
    assert query(CHANGES) == []


def test_made_up_times_give_no_speedup():
    null_device = replace(MI210, synthetic=True)
    record({P1: {"A": 4.0}}, device=null_device)
    record({P1: {"B": 2.0}}, device=null_device, version="2")
    assert query(f"SELECT synthetic, speedup FROM {BUILDS}") == [(True, None)] * 2
    assert query("SELECT synthetic, speedup FROM winner_changes") == [(True, None)]


def test_a_withdrawn_run_counts_nowhere():
    record({P1: {"A": 4.0}, P2: {"A": 3.0}})
    tunery.publish()
    bad = record({P1: {"A": 4.0, "B": 0.1}})
    tunery.publish()
    record({P1: {"A": 2.0}, P2: {"A": 3.0}}, version="2")
    tunery.withdraw(bad)
    assert query(f"SELECT total_ms FROM {BUILDS}") == [(7,), (5,)]
    assert query(CHANGES) == []
    sql = f"SELECT problems, withdrawn, total_ms, speedup FROM {RELEASES}"
    assert query(sql) == [(2, 0, 7, None), (2, 1, 3, 1)]


def test_a_winner_that_is_found_wrong_gives_way():
    record({P1: {"A": 4.0, "B": 1.0, "C": 2.0}})
    tunery.publish()
    finding = record({P1: {"B": "wrong_result"}}, scope="B")
    assert query(CHANGES) == [("B", "", 1, "C", "", 2)]
    assert query("SELECT run_id, cause FROM winner_changes") == [(finding, "wrong_result")]
    assert query("SELECT best_solver FROM build_races") == query("SELECT solver FROM best") == [("C",)]
    assert query(f"SELECT wrong, total_ms FROM {RELEASES}") == [(1, None)]


def test_imported_and_predicted_entries_of_a_release_are_not_added_to_the_measured():
    import_record(P3, {"A": 100})
    record({conv(k=k): {"A": 2.0, "B": 1.0} for k in (8, 16, 24)})
    tunery.learn()
    tunery.cover(conv(k=12))
    sql = """SELECT source, problems, total_ms, imported, predicted FROM release_history('tunery-releases')
        WHERE workload IS NULL AND device = 'mi210'"""
    assert query(sql) == [("imported", 1, 100, 1, 1), ("measured", 3, 3, 1, 1)]


def test_a_release_has_the_gain_that_can_be_deployed():
    """No file can carry a knob, and a default that needs too much workspace is not in the plans."""
    record({P1: {"E1/A": 4.0, "E2/B": 2.0, "E2/B(knob=1)": 1.0}}, provider="hipdnn")
    record({P1: [outcome("A", 6.0, workspace=99), outcome("B", 2.0)]})
    tunery.publish(max_workspace_bytes=0)
    gains = [(folder["provider"], folder["gain"]["weighted"]) for folder in manifest()["folders"]]
    assert query(f"SELECT provider, gain FROM {RELEASES}") == gains == [("hipdnn", 2), ("miopen", 3)]


def test_releases_come_in_the_order_of_publication_in_a_stock_duckdb_too(monkeypatch):
    out = Path("it's [a] *folder=1").resolve()
    record({P1: {"A": 4.0}})
    [(old_build,)] = query("SELECT build FROM builds")
    record({P1: {"A": 2.0}}, version="2")
    first = tunery.publish(out=out)
    second = tunery.publish(out=out, builds=[old_build], force=True)
    shutil.copytree(first, out / ".rejected")
    tunery.rollback(out=out)
    monkeypatch.chdir("tunery-store")
    with duckdb.connect() as db:
        db.execute(Path("views.sql").read_text())
        sql = "SELECT release, is_current, speedup FROM release_history(?) WHERE workload IS NULL"
        assert db.execute(sql, [str(out)]).fetchall() == [(first.name, True, None), (second.name, False, 0.5)]
