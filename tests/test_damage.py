"""Damage to each file of a store and of a folder of releases, and how a store heals."""

import os
import random
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

import tunery
from commands import cli_here
from helpers import conv, manifest, query, record, scripted
from tunery.formats.miopen.keys import find_key
from tunery.store import changes
from tunery.store.catalog import Catalog
from tunery.store.parts import read_part, write_part
from tunery.store.runs import recorded_run
from tunery.store.schema import TABLES, table_of
from tunery.store.store import Store
from tunery.store.withdrawal import quarantine_races

STORE = Path("tunery-store")
OUT = Path("tunery-releases")
FIND_DB = "gfx90a68.HIP.fdb.txt"
BASE = {FIND_DB: f"{find_key(conv(k=9))}=Base:1,0,miopenConvolutionFwdAlgoGEMM\n".encode(), "gfx90a.tn.model": b"{}"}


def cut_short(path, rng):
    path.write_bytes(path.read_bytes()[: rng.randrange(path.stat().st_size - 1)])


def flip_a_bit(path, rng):
    before = path.stat()
    data = bytearray(path.read_bytes())
    data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def delete(path, rng):
    path.unlink()


DAMAGES = [cut_short, flip_a_bit, delete]


def restore(folder):
    shutil.rmtree(folder)
    shutil.copytree("backup", folder, symlinks=True)


def files_of(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file() and path.stat().st_size > 1)


def record_a_withdrawn_run():
    """Its winner must never be seen again."""
    run_id = record({conv(k=1): {"Bad": 0.1}}, files=BASE)
    tunery.withdraw(run_id)
    return run_id


def winners():
    return query("SELECT solver FROM best ORDER BY solver")


def test_damage_to_any_file_of_a_store_gives_the_same_release_or_names_the_file():
    record({conv(k=1): {"A": 1.0}, conv(k=2): {"B": 1.0}}, files=BASE, consumers=["miopen"])
    record_a_withdrawn_run()
    right = tunery.publish().name
    shutil.copytree(STORE, "backup")
    rng = random.Random(1)
    cases = []
    for number, path in enumerate(files_of(STORE)):
        if path.parent.name in ("results", "files") or path.name == "catalog.json":
            cases += [(path, damage) for damage in DAMAGES]
        else:  # to save time, the many other files take the kinds of damage in turn
            cases.append((path, DAMAGES[number % len(DAMAGES)]))
    for path, damage in cases:
        restore(STORE)
        shutil.rmtree(OUT, ignore_errors=True)
        damage(path, rng)
        try:
            outcome = tunery.publish().name
        except tunery.TuneryError as error:
            outcome = str(error)
        assert outcome == right or str(path) in outcome, f"{damage.__name__} on {path}"


@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_to_any_file_of_a_release_folder_lets_no_smaller_release_in(damage, caplog):
    record({conv(k=1): {"A": 1.0}}, store="small", files=BASE)
    tunery.publish(store="small")
    shutil.copytree("small", STORE)
    record({conv(k=2): {"B": 1.0}}, files=BASE)
    current = tunery.publish()
    shutil.copytree(OUT, "backup", symlinks=True)
    rng = random.Random(2)
    for path in [*files_of(current), OUT / ".published"]:
        restore(OUT)
        damage(path, rng)
        with pytest.raises(tunery.Refused) as refusal:
            tunery.publish(store="small")
        assert path.name in str(refusal.value) or isinstance(refusal.value, tunery.Regression)
    restore(OUT)
    damage(current / "mi210/miopen" / FIND_DB, rng)
    assert tunery.verify(tunery.publish()) == []


def lose(table, *, spares=False):
    """Cut all of a table's files short. With `spares`, the store is like one that an older version wrote."""
    for path in STORE.glob(f"{table}/*.parquet"):
        path.write_bytes(path.read_bytes()[:100])
    if spares:
        shutil.rmtree(STORE / "spare")


@pytest.mark.parametrize("table", ["runs", "builds", "problems", "workloads", "results"])
def test_tune_heals_the_loss_of_a_table_that_has_no_spares(table):
    problems = [conv(), tunery.matmul(m=8, n=8, k=8)]
    scripted(*problems, out="first")
    lose(table, spares=True)
    summary = scripted(*problems)
    assert summary.refusal is None
    assert manifest()["folders"][0]["measured"] == 2


def test_repair_restores_files_from_their_spares():
    record({conv(): {"A": 1.0}})
    runs = query("FROM runs")
    lose("runs")
    assert "files of runs, from their spares" in cli_here("repair").stdout
    assert query("FROM runs") == runs
    assert tunery.repair() == tunery.RepairSummary()


def test_lost_results_stop_publishing_until_a_repair_has_named_them():
    record({conv(k=1): {"A": 1.0}})
    lose("results")
    record({conv(k=2): {"B": 1.0}})
    with pytest.raises(tunery.Refused, match="tunery repair"):
        tunery.publish()
    assert "mi210/miopen: 1 problems of model have no race; tune them again" in tunery.repair().lost
    assert tunery.verify(tunery.publish()) == []


def test_files_whose_results_were_lost_can_be_imported_again():
    Path(FIND_DB).write_bytes(BASE[FIND_DB])
    tunery.import_files(FIND_DB)
    lose("results")
    assert tunery.import_files(FIND_DB).results == 1
    assert tunery.verify(tunery.publish()) == []


def test_a_lost_build_is_rebuilt_from_another_run_of_it():
    record({conv(k=1): {"A": 1.0}}, consumers=["miopen"])
    lose("builds", spares=True)
    assert "have lost their build" in tunery.repair().lost[-1]
    record({conv(k=2): {"B": 1.0}}, consumers=["miopen"])
    assert tunery.repair().lost == []
    assert query("SELECT count(*) FROM stored_builds") == [(2,)]
    assert query("SELECT consumers FROM builds") == [(["miopen"],)]


@pytest.mark.parametrize("table", ["runs", "withdrawn"])
def test_damage_and_an_old_backup_do_not_bring_a_withdrawn_run_back(table):
    record({conv(k=1): {"A": 1.0}})
    bad = record({conv(k=1): {"Bad": 0.1}})
    shutil.copytree(STORE, "backup")
    tunery.withdraw(bad)
    lose(table, spares=True)
    tunery.combine(STORE, store="backup")
    assert query("SELECT solver FROM best", "backup") == [("A",)]
    tunery.combine("backup")
    assert winners() == [("A",)]


def test_damage_and_an_old_backup_do_not_bring_a_quarantined_race_back():
    record({conv(): {"Bad": 0.1}})
    shutil.copytree(STORE, "backup")
    with changes.changing(STORE) as change:
        quarantine_races(change, query("SELECT run_id, finished_at FROM results"))
    lose("benched")
    tunery.combine("backup")
    assert winners() == []


def row_counts():
    with Store().connect() as db:
        return {table: db.execute(f"SELECT count(*) FROM stored_{table}").fetchone() for table in TABLES}


@pytest.mark.parametrize("has_notes", [True, False])
def test_a_rebuilt_catalog_has_each_row_once_and_where_it_was(has_notes, monkeypatch):
    monkeypatch.setattr(changes, "_MERGE_COUNT", 3)
    restored = record({conv(k=1): {"A": 1.0}}, files=BASE)
    tunery.withdraw(restored)
    tunery.withdraw(restored, undo=True)
    record_a_withdrawn_run()
    benched = record({conv(k=2): {"Benched": 1.0}}, files=BASE)
    with changes.changing(STORE) as change:
        quarantine_races(change, query(f"SELECT run_id, finished_at FROM results WHERE run_id = '{benched}'"))
    # What a killed merge leaves.
    write_part(STORE, "results", [read_part(STORE / file) for file in Catalog.read(STORE).tables["results"]])
    counts = row_counts()
    if not has_notes:
        shutil.rmtree(STORE / "retired")
    (STORE / "catalog.json").unlink()
    with pytest.raises(tunery.InputError, match="tunery repair"):
        Store(create=True)
    assert tunery.repair().lost == []
    assert winners() == [("A",)]
    # A problem that two runs have recorded is now there once.
    assert row_counts() | {"problems": None} == counts | {"problems": None}


def test_a_rebuilt_catalog_leaves_out_half_an_import():
    record({conv(): {"A": 1.0}})
    rows = Store().query("FROM stored_results").to_pylist()
    with suppress(KeyboardInterrupt), recorded_run(Store(), "import", [], {}) as run:
        half = [row | {"run_id": run.id} for row in rows]
        write_part(STORE, "results", [table_of("results", half)])
        raise KeyboardInterrupt
    (STORE / "catalog.json").write_text("{")
    tunery.repair()
    assert query("SELECT count(*) FROM results") == [(1,)]
