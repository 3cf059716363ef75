"""The DuckDB databases that a process keeps between queries: no borrower sees anything of another."""

import os
from pathlib import Path

import duckdb
import pytest

from helpers import conv, record
from tunery.store import databases
from tunery.store.store import reading

STORE = Path("tunery-store")
SOLVERS = "SELECT solver FROM stored_results ORDER BY solver"
LIMIT = "SELECT current_setting('memory_limit')"


@pytest.fixture(autouse=True)
def store(in_empty_folder):
    record({conv(): {"A": 1.0}})


def ask(sql, store=STORE):
    with reading(store) as db:
        return db.execute(sql).fetchall()


def test_one_database_serves_one_query_after_another(monkeypatch):
    monkeypatch.delattr(databases, "new_database")
    assert ask(SOLVERS) == [("A",)]
    assert ask(SOLVERS) == [("A",)]


def test_each_borrower_sees_its_own_store_as_it_was_when_it_began():
    record({conv(): {"B": 1.0}}, store="other")
    with reading(STORE) as first, reading(Path("other")) as second:
        record({conv(k=8): {"C": 1.0}})
        assert first.execute(SOLVERS).fetchall() == [("A",)]
        assert second.execute(SOLVERS).fetchall() == [("B",)]
    assert ask(SOLVERS) == [("A",), ("C",)]


def test_what_a_borrower_made_or_set_is_undone():
    tables = ask("SHOW TABLES")
    limit = ask(LIMIT)
    with reading(STORE, settings={"memory_limit": "100MiB"}) as db:
        assert db.execute(LIMIT).fetchall() == [("100.0 MiB",)]
        db.execute("CREATE TABLE mine AS SELECT 1; CREATE TEMP TABLE brief AS SELECT 1")
        db.execute("CREATE OR REPLACE VIEW stored_results AS SELECT 'Made up' AS solver")
    assert ask("SHOW TABLES") == tables
    assert ask(LIMIT) == limit
    assert ask(SOLVERS) == [("A",)]


def test_a_failed_query_spoils_nothing():
    with pytest.raises(duckdb.Error):
        ask("SELECT solver::INT FROM stored_results")
    assert ask(SOLVERS) == [("A",)]


def test_a_database_that_has_spilled_to_disk_does_not_keep_its_folder():
    settings = {"threads": 1, "memory_limit": "16MiB", "temp_directory": "spill"}
    with reading(STORE, settings=settings) as db:
        db.execute("CREATE TEMP TABLE large AS SELECT hash(range) FROM range(4_000_000)")
        assert any(Path("spill").iterdir())
    assert ask("SELECT current_setting('temp_directory')") != [("spill",)]


def test_a_forked_process_inherits_no_database():
    assert databases._idle_databases
    child = os.fork()
    if child == 0:
        os._exit(len(databases._idle_databases))
    _, status = os.waitpid(child, 0)
    assert status == 0
    assert ask(SOLVERS) == [("A",)]
