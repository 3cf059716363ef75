"""No release replaces one that holds more: not with a damaged base, another base, or a broken `current`."""

import shutil
from pathlib import Path

import pytest

import tunery
from helpers import conv, manifest, outcome, record
from tunery.formats.miopen.keys import find_key, perf_key
from tunery.store.store import Store

FIND_DB = "gfx90a68.HIP.fdb.txt"
PERF_DB = "gfx90a68.db.txt"
MODEL = "gfx90a_metadata.tn.model"
CURRENT = Path("tunery-releases/current")


def find_db(sizes):
    return "".join(f"{find_key(conv(k=k))}=Base:1,0,miopenConvolutionFwdAlgoGEMM\n" for k in sizes).encode()


BASE = {FIND_DB: find_db(range(10, 20)), PERF_DB: f"{perf_key(conv(k=10))}=Base:1,2\n".encode(), MODEL: b"{}"}


def damage_the_copy(damage=lambda path: path.write_bytes(b"")):
    store = Store()
    path = store.blob_path(store.add_blob(BASE[FIND_DB]))
    damage(path)
    return path


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(find_db([10]))])
def test_a_damaged_copy_stops_publishing_even_by_force(damage):
    record({conv(): {"A": 1.0}}, files=BASE)
    path = damage_the_copy(damage)
    with pytest.raises(tunery.Refused, match=f"{path}, the store's copy of {FIND_DB}"):
        tunery.publish(force=True)


def test_a_damaged_copy_that_is_not_used_stops_nothing():
    record({conv(): {"A": 1.0}}, files=BASE)
    damage_the_copy()
    assert tunery.verify(tunery.publish(use_base=False)) == []


@pytest.mark.parametrize("mend", [lambda: tunery.combine("backup"), lambda: Store().add_blob(BASE[FIND_DB])])
def test_a_damaged_copy_is_replaced_by_a_sound_one(mend):
    record({conv(): {"A": 1.0}}, files=BASE)
    shutil.copytree("tunery-store", "backup")
    path = damage_the_copy()
    mend()
    assert path.read_bytes() == BASE[FIND_DB]


@pytest.mark.parametrize(
    ("files", "loss"),
    [
        (BASE | {FIND_DB: find_db(range(13, 40))}, "3 find-db records are lost"),
        (BASE | {PERF_DB: b""}, "1 perf-db records are lost"),
        ({FIND_DB: BASE[FIND_DB], PERF_DB: BASE[PERF_DB]}, f"1 carried files are lost, such as {MODEL}"),
    ],
)
def test_another_base_that_lacks_something_is_refused(files, loss):
    record({conv(): {"A": 1.0}}, files=BASE)
    tunery.publish()
    Path("base").mkdir()
    for name, data in files.items():
        Path("base", name).write_bytes(data)
    with pytest.raises(tunery.Refused, match=loss):
        tunery.publish(bases=["base"])


def test_dropping_the_base_takes_force_and_is_recorded():
    record({conv(): {"A": 1.0}}, files=BASE)
    tunery.publish()
    with pytest.raises(tunery.Refused, match="10 find-db records are lost"):
        tunery.publish(use_base=False)
    tunery.publish(use_base=False, force=True)
    assert "10 find-db records are lost" in manifest()["forced"]["reasons"][0]


def test_a_new_winner_that_needs_no_parameters_loses_no_record():
    record({conv(): [outcome("A(1,2)", 1.0)]}, files=BASE)
    first = tunery.publish()
    record({conv(): {"B": 0.5}}, files=BASE)
    assert tunery.publish() != first


def break_the_link(target):
    CURRENT.unlink()
    if target:
        CURRENT.symlink_to(target)


def record_problems(count, store="tunery-store"):
    record({conv(k=k): {"A": 1.0} for k in range(1, count + 1)}, store=store)


for_each_broken_link = pytest.mark.parametrize("target", [None, "nowhere", "current", "..", ".published"])


@for_each_broken_link
def test_a_broken_link_does_not_open_the_gate(target, caplog):
    record_problems(4)
    tunery.publish()
    record_problems(1, "small")
    break_the_link(target)
    with pytest.raises(tunery.Regression, match="worse on 3 problems"):
        tunery.publish(store="small")
    assert str(CURRENT) in caplog.text
    assert tunery.publish(store="small", force=True).resolve() == CURRENT.resolve()


@for_each_broken_link
def test_releases_and_rollback_cope_with_a_broken_link(target, caplog):
    record_problems(1)
    intact = tunery.publish()
    record_problems(2)
    (tunery.publish() / "mi210/plans.parquet").unlink()
    break_the_link(target)
    assert [release.current for release in tunery.releases()] == [False, False]
    assert str(CURRENT) in caplog.text
    assert tunery.rollback() == intact


@pytest.mark.parametrize("has_older_release", [False, True])
def test_a_deleted_release_is_replaced_only_by_itself_or_by_force(has_older_release):
    record_problems(1, "small")
    if has_older_release:
        tunery.publish(store="small")
    record_problems(4)
    deleted = tunery.publish()
    shutil.rmtree(deleted)
    with pytest.raises(tunery.Refused, match=f"{CURRENT} cannot be compared with"):
        tunery.publish(store="small")
    assert tunery.publish() == deleted
