"""The store under load, damage, withdrawal and combining."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

import tunery
from commands import cli_here
from helpers import MI210, ROOT, cli, conv, query, record
from tunery.store import changes
from tunery.store.runs import recorded_run
from tunery.store.schema import TABLES
from tunery.store.store import Store

# A run of 100 races with three rows each, written one race at a time.
WRITER = """
import sys
from tunery.store.runs import recorded_run
from tunery.store.schema import table_of
from tunery.store.store import Store
store = Store("tunery-store", create=True)
with recorded_run(store, "tune", [], {}) as run:
    for number in range(100):
        race = {"run_id": run.id, "problem_id": str(number), "finished_at": run.clock.now()}
        rows = [race | {"place": place} for place in (1, 2, 3)]
        store.append(results=table_of("results", rows))
"""
# For each run: its rows, its distinct rows, and how many races it has reached.
COUNTS = """SELECT run_id, count(*), count(DISTINCT (problem_id, place)), max(problem_id::INT) + 1 FROM results
    GROUP BY ALL"""


def read_catalog(store):
    return json.loads(Path(store, "catalog.json").read_text())


def results_files(store="tunery-store"):
    return [Path(store, file) for file in read_catalog(store)["tables"]["results"]]


def row_counts(store="tunery-store"):
    with Store(store).connect() as db:
        return {table: db.execute(f"SELECT count(*) FROM stored_{table}").fetchone()[0] for table in TABLES}


def winners(store="tunery-store"):
    """Each problem's winner. These tests tell problems apart by `k`."""
    return query("SELECT k, solver FROM best JOIN problems USING (problem_id) ORDER BY k", store)


def test_readers_see_right_counts_while_two_runs_write_and_compact():
    Store("tunery-store", create=True)
    writers = [subprocess.Popen([sys.executable, "-c", WRITER]) for _ in range(2)]
    rows_seen = {}
    while any(writer.poll() is None for writer in writers):
        for run_id, rows, distinct_rows, races in query(COUNTS):
            assert rows == distinct_rows
            assert rows == 3 * races
            assert rows >= rows_seen.get(run_id, 0)
            rows_seen[run_id] = rows
    assert [writer.returncode for writer in writers] == [0, 0]
    assert [row[1:] for row in query(COUNTS)] == [(300, 300, 100)] * 2
    assert len(results_files()) < 40


def test_replaced_files_are_deleted_after_a_while(monkeypatch):
    subprocess.run([sys.executable, "-c", WRITER], check=True)
    assert len(list(Path("tunery-store/results").iterdir())) > 100
    monkeypatch.setattr(changes, "_RETIRED_FOR_S", -2)
    Store("tunery-store").tidy()
    assert set(Path("tunery-store/results").iterdir()) == set(results_files())
    assert row_counts()["results"] == 300


def cut_short(path):
    path.write_bytes(path.read_bytes()[:300])


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[60] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(("damage", "files_set_aside"), [(cut_short, 1), (flip_a_bit, 1), (Path.unlink, 0)])
def test_a_damaged_file_is_named_and_then_set_aside(damage, files_set_aside, caplog):
    record({conv(k=1): {"A": 1.0}})
    record({conv(k=2): {"A": 1.0}})
    damaged = results_files()[-1]
    damage(damaged)
    done = cli_here("sql", "SELECT count(*) FROM best", "--format", "csv")
    assert done.stdout.split()[-1] == "1"
    assert f"{damaged} is damaged" in done.stderr
    record({conv(k=3): {"A": 1.0}})
    assert damaged not in results_files()
    assert len(list(Path("tunery-store/damaged").iterdir())) == files_set_aside
    caplog.clear()
    assert winners() == [(1, "A"), (3, "A")]
    assert not caplog.text


def test_damage_that_leaves_the_modification_time_never_reaches_a_release(caplog):
    record({conv(k=1): {"A": 1.0}})
    record({conv(k=2): {"A": 1.0}})
    damaged = results_files()[-1]
    before = damaged.stat()
    flip_a_bit(damaged)
    os.utime(damaged, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(tunery.Refused, match=str(damaged)):
        tunery.publish()
    release = tunery.open_release(tunery.publish(force=True))
    assert release.select(conv(k=1))
    assert not release.select(conv(k=2))
    assert str(damaged) in caplog.text


def test_a_withdrawn_run_is_as_if_it_had_not_been_and_can_be_put_back():
    record({conv(k=1): {"A": 1.0, "B": 2.0}})
    before = tunery.publish()
    bad = record({conv(k=1): {"A": 1.0, "B": 0.1}, conv(k=2): {"A": 1.0}}, version="2")
    assert "3 results" in cli_here("withdraw", bad).stderr
    assert winners() == [(1, "A")]
    assert len(query("FROM workloads")) == 1
    assert tunery.publish() == before
    assert query(f"SELECT status, finished_at NOT NULL FROM runs WHERE run_id = '{bad}'") == [("withdrawn", True)]
    assert tunery.withdraw(bad) == 0
    assert tunery.withdraw(bad, undo=True) == 3
    assert winners() == [(1, "B"), (2, "A")]
    assert query("SELECT DISTINCT status FROM runs") == [("finished",)]
    assert "has no run" in cli_here("withdraw", "' OR true --", expect=2).stderr


def test_a_live_run_cannot_be_withdrawn():
    with recorded_run(Store("tunery-store", create=True), "tune", [], {}) as run:
        assert "still going" in cli("withdraw", run.id, expect=1).stderr


def test_combining_adds_each_row_once_and_carries_withdrawals():
    base = {f"{MI210.db_name}.HIP.fdb.txt": b""}
    record({conv(k=1): {"A": 1.0, "B": 2.0}}, store="east", files=base)
    bad = record({conv(k=1): {"B": 1.0}, conv(k=2): {"A": 1.0}}, store="we[s]t", files=base)
    assert "4 new results" in cli_here("combine", "east", "we[s]t").stderr
    assert winners() == [(1, "B"), (2, "A")]
    assert tunery.verify(tunery.publish()) == []
    counts = row_counts()
    assert tunery.combine("east", "we[s]t", "tunery-store") == 0
    assert row_counts() == counts

    tunery.withdraw(bad, store="we[s]t")
    assert tunery.combine("we[s]t") == 0
    assert winners() == [(1, "A")]
    tunery.withdraw(bad, undo=True)
    assert tunery.combine("we[s]t") == 0
    assert winners() == [(1, "B"), (2, "A")]


def test_nothing_is_combined_if_one_source_is_no_store():
    Store("east", create=True)
    assert "not a store" in cli_here("combine", "east", "nowhere", "--store", "new", expect=2).stderr
    assert not Path("new").exists()


def test_a_store_of_the_first_version_is_written_to_withdrawn_from_and_combined(monkeypatch):
    shutil.copytree(ROOT / "tests/fixtures/format-1/store", "old")
    assert tunery.combine("old") == 9
    [(run_id,)] = query("SELECT run_id FROM runs WHERE kind = 'tune'", "old")
    assert tunery.withdraw(run_id, store="old") == 7
    monkeypatch.chdir("old")
    with duckdb.connect() as db:
        db.execute(Path("views.sql").read_text())
        assert db.execute("SELECT count(*) FROM results").fetchall() == [(2,)]
        assert db.execute("SELECT count(*) FROM stored_withdrawn").fetchall() == [(7,)]


def remove_empty_tables(store):
    """Make the store as an older version would have, which knew only the tables that have rows."""
    catalog = read_catalog(store)
    del catalog["checksum"]
    for table, count in row_counts(store).items():
        if count == 0:
            del catalog["tables"][table]
            shutil.rmtree(Path(store, table))
    Path(store, "catalog.json").write_text(json.dumps(catalog))


def modification_times(folder):
    return {path: path.stat().st_mtime_ns for path in [Path(folder), *Path(folder).rglob("*")]}


def test_a_store_that_lacks_tables_is_read_and_combined_without_a_write_to_it():
    record({conv(k=1): {"A": 1.0}}, store="old")
    counts = row_counts("old")
    remove_empty_tables("old")
    before = modification_times("old")
    assert row_counts("old") == counts
    assert winners("old") == [(1, "A")]
    assert tunery.combine("old") == 1
    assert row_counts() == counts
    assert modification_times("old") == before


def test_a_store_that_lacks_tables_gains_them_when_another_is_added_to_it():
    record({conv(k=1): {"A": 1.0}}, store="old")
    remove_empty_tables("old")
    record({conv(k=2): {"B": 1.0}}, store="new")
    assert tunery.combine("new", store="old") == 1
    assert winners("old") == [(1, "A"), (2, "B")]
    assert set(read_catalog("old")["tables"]) == set(TABLES)


def test_a_store_that_lacks_every_table_reads_as_empty():
    Store(create=True)
    remove_empty_tables("tunery-store")
    assert row_counts() == dict.fromkeys(TABLES, 0)
    assert winners() == []
