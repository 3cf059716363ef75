"""The store of 0.2.0 opens whole: its views keep their columns and values, and commands print the same of it."""

import shutil
from contextlib import chdir

import golden_observations as observe
import pytest
from golden_support import FIXTURES, PLUGIN, departures, expected, run_tunery

import tunery

VIEWS = expected("views")
COMMANDS = expected("commands")
STORES = {"0.1.0": FIXTURES.parent / "format-1" / "store", "0.2.0": FIXTURES / "store"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return observe.with_fixtures(tmp_path_factory.mktemp("store"))


@pytest.fixture(scope="module")
def connection(folder):
    with tunery.open_store(folder / "store").connect() as opened:
        yield opened


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_keeps_its_columns_and_values(folder, connection, name):
    old = VIEWS[name]
    with chdir(folder):
        new = observe.query_result(connection, old["query"])
    assert new["rows"] == old["rows"]
    assert departures(old["columns"], new["columns"][: len(old["columns"])], name) == []


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_prints_the_same_json(folder, name):
    assert departures(COMMANDS[name], observe.command_output(name, folder), name) == []


def test_the_report_is_written(folder):
    run_tunery("report", "--store", "store", "--out", "report.html", folder=folder)
    assert (folder / "report.html").stat().st_size > 0


@pytest.mark.parametrize("store", STORES.values(), ids=STORES)
def test_stored_graphs_read_back_under_their_ids(store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "store")
    rows = tunery.sql("SELECT problem_id, graph FROM stored_problems WHERE graph NOT NULL", store=copy).to_pylist()
    graphs = tmp_path / "graphs.jsonl"
    graphs.write_text("".join(f"{row['graph']}\n" for row in rows))
    read = tunery.read_problems(graphs, strict=True)
    assert {entry.problem.id for entry in read} == {row["problem_id"] for row in rows}


@pytest.mark.parametrize("store", STORES.values(), ids=STORES)
def test_stored_find_keys_give_their_ids(store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "store")
    rows = tunery.sql("SELECT problem_id, find_key FROM problems WHERE find_key NOT NULL", store=copy).to_pylist()
    assert [tunery.parse_problem(row["find_key"]).id for row in rows] == [row["problem_id"] for row in rows]


def test_a_problem_without_a_key_is_shown(folder):
    for problem in observe.more_problems()[1:]:
        (race,) = tunery.show(problem.id, store=folder / "store", provider="cpu")
        assert race.problem.id == problem.id


def test_tuning_resumes_from_the_old_store(tmp_path):
    observe.with_fixtures(tmp_path)
    count = "SELECT count(*) FROM results"
    before = tunery.sql(count, store=tmp_path / "store")
    command = "tune inputs/model.log --provider acme --store store --out releases/default --no-ray --no-prefect"
    run_tunery(*command.split(), folder=tmp_path, plugins=[PLUGIN])
    assert tunery.sql(count, store=tmp_path / "store").to_pylist() == before.to_pylist()
