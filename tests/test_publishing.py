import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import tunery
from commands import cli_here
from helpers import MI210, conv, manifest, outcome, query, record
from tunery.consumers.miopen.consumer import MiopenConsumer
from tunery.errors import InputError, Refused
from tunery.formats.miopen.keys import find_key, perf_key
from tunery.providers import Candidate
from tunery.support.files import sha256

FOLDER = Path("tunery-releases/current/mi210/miopen")
DIRECT = "miopenConvolutionFwdAlgoDirect"
# Strided backward passes over images of 7 and of 8 share a perf-db key.
ODD, EVEN = (conv(image=(size, size), stride=2, direction="data") for size in (7, 8))


def lines(name):
    return dict(line.split("=") for line in (FOLDER / name).read_text().splitlines())


def ranking(problem):
    items = lines("gfx90a68.HIP.fdb.txt").get(find_key(problem), "").split(";")
    return [(item.split(":")[0], float(item.split(":")[1].split(",")[0])) for item in items if item]


def contents(release):
    return {path.relative_to(release): path.read_bytes() for path in release.rglob("*") if path.is_file()}


def test_layout_gain_and_runners_up():
    record({conv(): {"A": 4.0, "B(1)": 3.0, "B(2)": 1.0, "C": "crash"}, conv(k=8): {"A": 2.0}}, calls={conv(): 2})
    release = tunery.publish()
    assert sorted(map(str, contents(release))) == [
        "manifest.json",
        *(f"mi210/miopen/{name}" for name in ("engine_overrides.json", "gfx90a68.HIP.fdb.txt", "gfx90a68.db.txt")),
        "mi210/plans.parquet",
    ]
    assert ranking(conv()) == [("B", 1.0), ("A", 4.0)]
    assert lines("gfx90a68.db.txt") == {perf_key(conv()): "B:2"}
    assert manifest()["folders"][0]["gain"]["weighted"] == 10 / 4
    assert [(c.solver, c.params) for c in tunery.open_release("tunery-releases").select(conv())] == [
        ("B", "2"),
        ("B", "1"),
        ("A", ""),
    ]
    assert tunery.verify(release) == []


def test_the_same_store_gives_the_same_bytes():
    record({conv(k=k): {"E/A": 4.0, "F/B(2)": 1.0} for k in range(1, 20)})
    first = tunery.publish()
    shutil.copytree("tunery-store", "moved [1]")
    second = tunery.publish(store="moved [1]", out="elsewhere")
    assert first.name == second.name
    assert contents(first) == contents(second)


def test_a_failed_publish_leaves_the_current_release_alone(monkeypatch):
    record({conv(): {"A": 4.0}})
    tunery.publish()
    names_before = sorted(Path("tunery-releases").iterdir())
    manifest_before = manifest()
    record({conv(): {"B": 1.0}})
    monkeypatch.setattr(MiopenConsumer, "write", lambda self, draft: 1 / 0)
    with pytest.raises(tunery.TuneryError, match="the consumer miopen failed: ZeroDivisionError"):
        tunery.publish()
    assert sorted(Path("tunery-releases").iterdir()) == names_before
    assert manifest() == manifest_before


def test_the_latest_race_decides_and_builds_are_never_mixed():
    record({conv(): {"A": 1.0}, conv(k=8): {"A": 1.0}}, version="old")
    (old,) = query("SELECT build FROM builds")[0]
    record({conv(): {"B": 5.0}}, version="new")
    record({conv(): {"C": 7.0}}, version="new")
    assert query(f"SELECT solver FROM best WHERE problem_id = '{conv().id}'") == [("C",)]
    tunery.publish()
    assert ranking(conv()) == [("C", 7.0)]
    assert ranking(conv(k=8)) == []
    tunery.publish(builds=[old[:6]])
    assert ranking(conv()) == [("A", 1.0)]
    assert ranking(conv(k=8)) == [("A", 1.0)]
    with pytest.raises(InputError, match="no build"):
        tunery.publish(builds=["zz"])


def test_a_measured_record_replaces_an_imported_one_whole():
    Path("gfx90a68.HIP.fdb.txt").write_text("\n".join(f"{find_key(conv(k=k))}=Old:0.1,0,{DIRECT}" for k in (4, 8)))
    record({conv(): {"A": 4.0}})
    tunery.import_files("gfx90a68.HIP.fdb.txt")
    assert tunery.verify(tunery.publish()) == []
    assert ranking(conv()) == [("A", 4.0)]
    assert ranking(conv(k=8)) == [("Old", 0.1)]
    assert [(f["device"], f["measured"], f["imported"]) for f in manifest()["folders"]] == [
        ("gfx90a68", 0, 2),
        ("mi210", 1, 1),
    ]


def test_max_workspace():
    record({conv(): [outcome("A", 4.0), outcome("B", 1.0, workspace=2 << 20), outcome("C", 2.0, workspace=1 << 20)]})
    cli_here("publish", "--max-workspace", "1MiB")
    assert ranking(conv()) == [("C", 2.0), ("A", 4.0)]


@pytest.mark.parametrize("checked, synthetic", [(False, False), (True, True)])
def test_unchecked_and_synthetic_results_need_a_flag_and_mark_the_manifest(checked, synthetic):
    record({conv(): [outcome("A", 1.0, checked=checked)]}, device=replace(MI210, synthetic=synthetic))
    with pytest.raises(Refused, match="no checked winner"):
        tunery.publish()
    assert not Path("tunery-releases/current").exists()
    tunery.publish(allow_unverified=True)
    assert manifest()["unverified"] is True


def test_one_parameter_set_for_a_shared_perf_key_by_weighted_time():
    races = {ODD: {"A": 9.0, "T(x)": 1.0, "T(y)": 2.0}, EVEN: {"A": 9.0, "T(x)": 4.0, "T(y)": 2.0}}
    for calls, params, times in [({ODD: 1}, "y", (2.0, 2.0)), ({ODD: 5}, "x", (1.0, 4.0))]:
        record(races, calls=calls)
        assert tunery.verify(tunery.publish(force=True)) == []
        assert lines("gfx90a68.db.txt") == {perf_key(ODD): f"T:{params}"}
        assert ranking(ODD)[0] == ("T", times[0])
        assert ranking(EVEN)[0] == ("T", times[1])


def test_only_times_that_hold_for_the_chosen_set_are_published():
    record({ODD: {"A": 9.0, "T(x)": 1.0}, EVEN: {"A": 3.0, "T(y)": 2.0}})
    tunery.publish()
    assert ranking(ODD) == [("T", 1.0), ("A", 9.0)]
    assert ranking(EVEN) == [("A", 3.0)]


def test_a_set_that_is_wrong_on_one_sharer_is_published_for_none():
    record({ODD: {"A": 9.0, "T(x)": 1.0, "T(y)": 5.0}, EVEN: {"A": 9.0, "T(x)": "wrong_result", "T(y)": 8.0}})
    tunery.publish()
    assert lines("gfx90a68.db.txt") == {perf_key(ODD): "T:y"}


@pytest.mark.parametrize("installed", [True, False])
def test_a_base_keeps_all_that_was_not_retuned(installed):
    item = "T:0.0,0,miopenConvolutionBwdDataAlgoDirect"
    files = {
        "gfx90a68.HIP.fdb.txt": f"{find_key(ODD)}={item}\n{find_key(EVEN)}={item}\nodd-key=kept\n".encode(),
        "gfx90a68.db.txt": f"{perf_key(ODD)}=T:old;U:1;A:stale\n{perf_key(conv())}=T:other\n".encode(),
        "gfx90a.tn.model": b"\0weights",
    }
    Path("amd").mkdir()
    for name, data in (files | {"gfx942130.db.txt": b"other device"}).items():
        Path("amd", name).write_bytes(data)
    record({ODD: {"A": 9.0, "T(new)": 1.0}}, files=files if installed else None)
    assert tunery.verify(tunery.publish(bases=[] if installed else ["amd"])) == []
    assert ranking(ODD) == [("T", 1.0), ("A", 9.0)]
    assert lines("gfx90a68.HIP.fdb.txt").items() >= {find_key(EVEN): item, "odd-key": "kept"}.items()
    assert lines("gfx90a68.db.txt") == {perf_key(ODD): "U:1;T:new", perf_key(conv()): "T:other"}
    assert (FOLDER / "gfx90a.tn.model").read_bytes() == b"\0weights"
    changed = manifest()["folders"][0]["databases"]["records_with_changed_parameters"]
    assert changed == [{"find_key": find_key(EVEN), "perf_key": perf_key(EVEN), "solver": "T"}]
    tunery.publish(use_base=False, force=True)
    assert list(lines("gfx90a68.HIP.fdb.txt")) == [find_key(ODD)]


def test_the_override_table_names_the_winning_engine_and_compacts():
    record(
        {conv(n=n): {"SLOW/A": 4.0, "FAST/B": 1.0} for n in range(1, 9)} | {conv(k=8): {"SLOW/A": 1.0, "FAST/B": 2.0}}
    )
    cli_here("publish")
    table = json.loads((FOLDER / "engine_overrides.json").read_text())
    assert table["version"] == 2
    assert [rule["engine_name"] for rule in table["engine_overrides"]] == ["FAST"] * 8
    cli_here("publish", "--compact", "--max-problem-loss", "5%")
    (rule,) = json.loads((FOLDER / "engine_overrides.json").read_text())["engine_overrides"]
    assert [pattern["dim"] for pattern in rule["tensors"]] == [[-1, 4, 8, 8], [4, 4, 3, 3]]
    cli_here("verify", "tunery-releases/current")


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda: (FOLDER / "gfx90a68.db.txt").write_text("x"), "gfx90a68.db.txt has changed"),
        (lambda: (FOLDER / "gfx90a68.db.txt").unlink(), "is missing"),
        (lambda: (FOLDER / "extra").touch(), "not in the manifest"),
        (
            lambda: (FOLDER / "../../manifest.json").write_text(json.dumps(manifest() | {"inputs": []})),
            "manifest.json has changed",
        ),
    ],
)
def test_verify_catches_damage_and_publishing_again_mends_it(damage, message):
    record({conv(): {"A(1)": 1.0}})
    tunery.publish()
    damage()
    assert message in cli_here("verify", "tunery-releases/current", expect=1).stdout
    assert tunery.verify(tunery.publish()) == []


def copy_with_other_files(release, files):
    """A release whose checksums are right, although its files are not those of its plans."""
    copy = Path(shutil.copytree(release, "copy"))
    document = manifest(copy)
    for name, text in files.items():
        (copy / name).write_text(text)
        document["checksums"][name] = sha256(copy / name)
    (copy / "manifest.json").write_text(json.dumps(document))
    return copy


def test_verify_replays_the_files():
    record({conv(): {"A(1)": 2.0, "B": 1.0}})
    files = {
        "mi210/miopen/gfx90a68.HIP.fdb.txt": f"{find_key(conv())}=A:1,0,{DIRECT};B:2,0,{DIRECT}\n",
        "mi210/miopen/gfx90a68.db.txt": f"{perf_key(conv())}=A:2\n",
    }
    rank, params = tunery.verify(copy_with_other_files(tunery.publish(), files))
    assert "would rank ['A', 'B']" in rank
    assert "would load '2'" in params


@pytest.mark.parametrize(
    "winner",
    [
        Candidate("E", "Foreign", "", "Tensile"),
        Candidate("E", "Foreign", "BLOCK_M=128;num_warps=4", "Direct"),
        Candidate("E", "Name: with;signs=", "", "Direct"),
    ],
)
def test_a_winner_that_miopens_files_cannot_state_is_published_in_the_plans_alone(winner, caplog):
    record({conv(): [outcome("A", 2.0), replace(outcome("B", 1.0), candidate=winner)]}, provider="mine")
    release = tunery.publish()
    assert tunery.verify(release) == []
    assert "MIOpen's files cannot state the winners of 1 problems" in caplog.text
    best = tunery.open_release(release).select(conv())[0]
    assert best.solver == winner.solver
    assert best.params == winner.params
