"""Whatever problem can be built comes back from a store as it went in."""

import tempfile
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import problem_strategies
import tunery
from helpers import conv, manifest, query, record
from tunery.store import problem_rows
from tunery.store.problem_texts import problem_from_row
from tunery.store.runs import recorded_run
from tunery.store.store import Store
from tunery.store.workloads import store_workloads

MATMUL = tunery.matmul(m=8, n=8, k=8, dtype="fp16")


def store_problems(problems, path="tunery-store"):
    store = Store(path, create=True)
    with recorded_run(store, "tune", [], {}) as run:
        store_workloads(store, run, [tunery.Workload("model", [(problem, 1) for problem in problems])])


@settings(max_examples=12)
@given(st.lists(problem_strategies.problems(), min_size=20, max_size=20))
def test_any_problem_reads_back_with_its_id(problems):
    with tempfile.TemporaryDirectory() as folder:
        store_problems(problems, folder)
        rows = tunery.sql("FROM problems", store=folder).to_pylist()
    read_back = {row["problem_id"]: problem_from_row(row).id for row in rows}
    assert read_back == {problem.id: problem.id for problem in problems}


@pytest.mark.parametrize("dtype", ["fp8", "bf8", "fp8_e4m3_fnuz", "fp8_e5m2_fnuz"])
def test_each_fp8_type_stays_itself(dtype):
    store_problems([tunery.matmul(m=8, n=8, k=8, dtype=dtype)])
    (row,) = tunery.sql("FROM problems").to_pylist()
    assert {tensor.dtype for tensor in problem_from_row(row).tensors.values()} == {dtype}


@pytest.fixture
def store_with_an_unreadable_graph(monkeypatch):
    """Version 0.2 wrote the name of a type that it did not know, such as `float16`, into the graph as it was."""

    def spoilt_table(entries):
        table = problem_rows.problem_table(entries)
        graphs = [graph.replace('"half"', '"float16"') for graph in table["graph"].to_pylist()]
        return table.set_column(table.schema.get_field_index("graph"), table.schema.field("graph"), pa.array(graphs))

    monkeypatch.setattr("helpers.problem_table", spoilt_table)
    record({MATMUL: {"A": 1.0}, conv(): {"A": 1.0}})


@pytest.mark.usefixtures("store_with_an_unreadable_graph")
def test_an_unreadable_graph_of_an_old_store_is_named_and_spoils_nothing(caplog):
    assert Path(tunery.write_report()).stat().st_size > 0
    assert tunery.verify(tunery.publish()) == []
    assert f"Problem {MATMUL.id} is left out" in caplog.text
    assert manifest()["folders"][0]["without_winner"] == [MATMUL.id]


@pytest.mark.usefixtures("store_with_an_unreadable_graph")
def test_reading_that_problem_again_mends_it():
    store_problems([MATMUL])
    assert query("SELECT count(*) FROM problems") == [(2,)]
    assert tunery.open_release(tunery.publish()).select(MATMUL)[0].solver == "A"
