"""Stores whose files are older than some of their tables' columns."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

import tunery
from helpers import ROOT, conv, query, record
from tunery.store import changes
from tunery.store.catalog import Catalog
from tunery.store.parts import read_part
from tunery.store.schema import FORMAT, TABLES


@pytest.fixture
def add_a_column(monkeypatch):
    """A function that gives every table a new first column."""

    def add():
        for table, schema in TABLES.items():
            monkeypatch.setitem(TABLES, table, schema.insert(0, pa.field("novelty", pa.string())))

    return add


def novelties(table):
    """The new column's values in the table's newest file."""
    newest = Catalog.read(Path("tunery-store")).tables[table][-1]
    return read_part(Path("tunery-store", newest))["novelty"].to_pylist()


def test_older_files_are_merged(add_a_column, monkeypatch):
    record({conv(k=1): {"A": 1.0}})
    record({conv(k=2): {"A": 1.0}})
    add_a_column()
    monkeypatch.setattr(changes, "_MERGE_COUNT", 2)
    with changes.changing(Path("tunery-store")) as change:
        change.compact("results")
    assert novelties("results") == [None, None]


def test_older_files_are_withdrawn(add_a_column):
    run_id = record({conv(): {"A": 1.0}})
    add_a_column()
    assert tunery.withdraw(run_id) == 1
    assert novelties("withdrawn") == [None]


def test_older_files_are_combined_once(add_a_column):
    record({conv(k=1): {"A": 1.0}})
    record({conv(k=2): {"A": 1.0}}, store="other")
    add_a_column()
    assert tunery.combine("other") == 1
    assert novelties("results") == [None]
    assert tunery.combine("other") == 0
    assert query("SELECT count(*) FROM stored_builds") == [(2,)]


def test_a_store_takes_the_new_format_when_it_is_written_to_and_not_when_it_is_read():
    shutil.copytree(ROOT / "tests/fixtures/0.2.0/store", "tunery-store")
    catalog = Path("tunery-store/catalog.json")
    query("FROM best")
    tunery.combine("tunery-store", store="other")
    assert json.loads(catalog.read_text())["format"] == 1
    tunery.open_store().tidy()
    assert json.loads(catalog.read_text())["format"] == FORMAT
