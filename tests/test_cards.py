"""Finding one bad card with SQL, and withdrawing its races alone. All times here are made up."""

import shutil
from dataclasses import replace
from datetime import timedelta, timezone
from pathlib import Path

import pytest

import tunery
from commands import cli_here
from helpers import MI210, ROOT, conv, query, race_result, scripted
from tunery.formats.miopen.keys import find_key
from tunery.inputs.workload import Entry
from tunery.measure.jobs import Job
from tunery.providers.info import ProviderInfo
from tunery.runtime.machine import Machine
from tunery.store import rows
from tunery.store.changes import changing
from tunery.store.problem_rows import problem_table
from tunery.store.runs import recorded_run
from tunery.store.schema import table_of
from tunery.store.store import Store
from tunery.store.withdrawal import quarantine_races

STORE = Path("tunery-store")
INFO = ProviderInfo("miopen", MI210, 1, {"version": "1"}, "made-up", ())
GOOD = Machine("east", "0000:0a:00.0")
BAD = Machine("west's", "0000:1b:00.0")
NEIGHBOUR = Machine("west's", "0000:2c:00.0")


def add_race(store, run, card, k, times, **changes):
    """A race of the problem with `k` outputs. `changes` are to its result."""
    job = Job("miopen", conv(k=k), find_key(conv(k=k)))
    result = replace(race_result(times), machine=card, **changes)
    store.append(
        **rows.provider_tables(run, INFO, {}),
        problems=problem_table([Entry(job.problem, job.find_key, 1)]),
        results=table_of("results", rows.race_rows(run.id, INFO, job, result, "", run.clock.now())),
    )


def race(card, k, times, store=STORE, **changes):
    """The same, in a run of its own, whose id it returns."""
    target = Store(store, create=True)
    with recorded_run(target, "tune", [], {}) as run:
        add_race(target, run, card, k, times, **changes)
    return run.id


def winners(store=STORE):
    return dict(query("SELECT k, solver FROM best JOIN problems USING (problem_id)", store))


def withdraw(card, **more):
    return tunery.withdraw(host=card.host, gpu=card.gpu, **more)


def quarantine(run_id, store=STORE):
    races = query(f"SELECT run_id, finished_at FROM stored_results WHERE run_id = '{run_id}'", store)
    with changing(Path(store)) as change:
        quarantine_races(change, races)


@pytest.fixture
def bad_run():
    """A bad card has overturned a good race."""
    race(GOOD, 1, {"Good": 1.0})
    return race(BAD, 1, {"Bad": 1.0})


def test_a_run_names_its_host_and_measures_again_what_was_withdrawn(monkeypatch):
    monkeypatch.setenv("TUNERY_HOST", "node07")
    scripted(conv())
    assert query("SELECT host, gpu, races FROM cards") == [("node07", None, 1)]
    assert tunery.withdraw(host="node07") == 2
    assert winners() == {}
    scripted(conv())
    assert winners() == {4: "Fast"}
    assert query("SELECT races, withdrawn FROM cards") == [(1, 1)]


def test_an_older_store_has_nulls_and_no_card():
    shutil.copytree(ROOT / "tests/fixtures/0.2.0/store", STORE)
    assert query("SELECT DISTINCT host, gpu FROM results") == [(None, None)]
    assert query("FROM cards") == query("FROM disagreements") == []
    assert "none of its results names a host" in cli_here("withdraw", "--host", "east", expect=2).stderr


def test_one_query_finds_the_bad_card():
    race(GOOD, 1, {"A": 1.0, "B": 2.0})
    race(BAD, 1, {"A": 3.0, "B": 6.0, "C": "wrong_result", "D": "crash", "E": "skipped"}, noise="throttled")
    quarantine(race(BAD, 2, {"A": 30.0}))
    race(GOOD, 2, {"A": 10.0})
    race(NEIGHBOUR, 3, {"A": 100.0})
    columns = "host, gpu, races, failures, wrong_results, noisy, quarantined, compared, slowdown"
    assert query(f"SELECT {columns} FROM cards ORDER BY slowdown DESC") == [
        (*BAD, 1, 2, 1, 1, 1, 3, 3.0),
        (*GOOD, 2, 0, 0, 0, 0, 3, 1.0),
        (*NEIGHBOUR, 1, 0, 0, 0, 0, 0, None),
    ]


def test_a_card_takes_its_whole_races_and_its_wrong_results_with_it():
    race(GOOD, 1, {"A": 1.0, "B": 2.0})
    race(NEIGHBOUR, 2, {"A": 1.0})
    before = tunery.publish()
    race(BAD, 1, {"A": "wrong_result", "B": 2.0})
    split = {"A": 2.0, "B": 1.0}
    race(GOOD, 2, split, elsewhere={race_result(split).default: BAD})
    assert winners() == {1: "B", 2: "B"}

    command = ("withdraw", "--host", BAD.host, "--gpu", BAD.gpu.upper())
    assert "4 results are withdrawn" in cli_here(*command).stderr
    assert winners() == {1: "A", 2: "A"}
    assert query("FROM wrong_candidates") == []
    assert tunery.publish() == before
    assert withdraw(BAD) == 0

    assert "4 results are back" in cli_here(*command, "--undo").stderr
    assert winners() == {1: "B", 2: "B"}
    assert withdraw(BAD, undo=True) == 0


def test_what_a_card_found_wrong_at_the_gate_goes_with_it():
    race(GOOD, 1, {"A": 1.0})
    store = Store(STORE)
    job = Job("miopen", conv(k=1), find_key(conv(k=1)))
    with recorded_run(store, "tune", [], {}) as run:
        result = replace(race_result({"A": "wrong_result"}), machine=BAD)
        [retimed] = rows.race_rows(run.id, INFO, job, result, "", run.clock.now())
        finding = retimed | {"place": None, "host": None, "gpu": None}
        store.append(retimed=table_of("retimed", [retimed]), results=table_of("results", [finding]))
    assert withdraw(BAD) == 1
    assert winners() == {1: "A"}


def test_only_races_from_since_to_the_withdrawal_are_out_of_use():
    race(BAD, 1, {"Before": 1.0})
    race(BAD, 2, {"Broken": 1.0})
    [(broke_at,)] = query("SELECT max(finished_at) FROM results")
    in_another_zone = (broke_at + timedelta(hours=2)).replace(tzinfo=timezone(timedelta(hours=2)))
    assert withdraw(BAD, since=in_another_zone.isoformat()) == 1
    race(BAD, 3, {"Repaired": 1.0})
    tunery.combine(STORE, store="all")
    assert winners("all") == {1: "Before", 3: "Repaired"}


def test_withdrawals_that_overlap_are_undone_one_by_one(bad_run):
    race(NEIGHBOUR, 2, {"A": 1.0})
    assert withdraw(BAD) == 1
    assert tunery.withdraw(host=BAD.host) == 1
    assert withdraw(BAD, undo=True) == 0
    with pytest.raises(tunery.InputError, match="those in force are of all of west's"):
        withdraw(NEIGHBOUR, undo=True)
    [(of_host,)] = query("SELECT run_id FROM withdrawn_cards WHERE in_force")
    assert tunery.withdraw(of_host) == 2
    assert winners() == {1: "Bad", 2: "A"}


def test_a_race_is_back_only_when_its_run_and_its_card_are(bad_run):
    out_of_use = set()
    for step in ("run", "card", "run", "card", "card", "run", "card", "run"):
        if step == "run":
            tunery.withdraw(bad_run, undo=step in out_of_use)
        else:
            withdraw(BAD, undo=step in out_of_use)
        out_of_use ^= {step}
        assert winners() == {1: "Good" if out_of_use else "Bad"}


def test_a_quarantine_carries_over_and_no_undo_ends_it(bad_run):
    shutil.copytree(STORE, "other")
    quarantine(bad_run, "other")
    withdraw(BAD)
    tunery.combine("other")
    assert withdraw(BAD, undo=True) == 0
    assert winners() == {1: "Good"}


def test_withdrawals_and_undos_carry_over(bad_run):
    shutil.copytree(STORE, "other")
    race(BAD, 2, {"Bad": 1.0}, store="other")
    withdraw(BAD)
    tunery.combine(STORE, store="other")
    tunery.combine("other")
    assert winners() == winners("other") == {1: "Good"}
    withdraw(BAD, undo=True, store="other")
    assert tunery.combine(STORE, store="other") == 0
    assert tunery.combine("other") == 0
    assert winners() == winners("other") == {1: "Bad", 2: "Bad"}


def test_a_rebuilt_catalog_has_each_race_once_and_where_it_was(bad_run):
    withdraw(BAD)
    withdraw(GOOD)
    withdraw(GOOD, undo=True)
    shutil.rmtree(STORE / "retired")
    (STORE / "catalog.json").unlink()
    assert tunery.repair().lost == []
    assert query("SELECT solver FROM stored_barred") == [("Bad",)]
    assert query("SELECT solver FROM results") == [("Good",)]


@pytest.mark.parametrize("table", ["runs", "barred"])
def test_damage_and_an_old_backup_do_not_bring_a_card_back(bad_run, table):
    shutil.copytree(STORE, "backup")
    withdraw(BAD)
    shutil.rmtree(STORE / "spare")
    for path in STORE.glob(f"{table}/*.parquet"):
        path.write_bytes(b"damaged")
    tunery.combine(STORE, store="backup")
    tunery.combine("backup")
    assert winners() == winners("backup") == {1: "Good"}
    assert withdraw(BAD, undo=True) == 1


def test_a_live_run_holds_back_only_the_cards_that_it_uses(bad_run):
    store = Store(STORE)
    with recorded_run(store, "tune", [], {}) as run:
        add_race(store, run, NEIGHBOUR, 2, {"A": 1.0})
        with pytest.raises(tunery.Refused, match=f"{run.id} is still going, and uses west's"):
            tunery.withdraw(host=BAD.host)
        assert withdraw(BAD) == 1
        add_race(store, run, NEIGHBOUR, 3, {"A": 1.0})
    assert winners() == {1: "Good", 2: "A", 3: "A"}


def test_a_mistaken_withdrawal_says_what_is_wrong_and_records_nothing(bad_run):
    mistakes = {
        ("--host", "' OR true --"): "its hosts are east, west's",
        ("--host", "east", "--gpu", "0"): "its cards are 0000:0a:00.0",
        ("--host", "east", "--since", "yesterday"): "got 'yesterday'",
        ("--host", "east", "--since", "9999-01-01"): "in the future",
        (bad_run, "--host", "east"): "either a run or a host",
        (bad_run, "--gpu", "0"): "go with a host",
        (): "Missing argument",
    }
    for arguments, cause in mistakes.items():
        assert cause in cli_here("withdraw", *arguments, expect=2).stderr
    assert query("FROM withdrawn_cards") == []
