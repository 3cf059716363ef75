"""Compiled kernels on their way from workers through the store into a release, with stand-ins for the library."""

import bz2
import hashlib
import math
import os
import shutil
import sqlite3
import tarfile
import threading
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tunery
from helpers import MI210, conv, journal, manifest, outcome, query, record, scripted
from tunery.cluster.workers import Worker
from tunery.consumers import Race, Result
from tunery.consumers.miopen.parameter_choice import choose_parameters
from tunery.errors import InputError, Refused
from tunery.formats.miopen.keys import perf_key
from tunery.options.tuning import TuneOptions
from tunery.providers import Candidate, CompiledKernel, ProviderInfo, Status
from tunery.publishing.replay import replay_faults
from tunery.runtime.machine import Machine
from tunery.store.runs import recorded_run
from tunery.store.store import Store
from tunery.tuning import precompiled
from tunery.tuning.needed_kernels import Order, needed_results

FOLDER = Path("tunery-releases/current/mi210/miopen")
FACTS = {"version": "1", "rocm": "7.1"}
INFO = ProviderInfo("miopen", MI210, 1, FACTS, "made-up", (), gives_kernels=True)
NO_KERNELS = {"precompiled_kernels": "no"}
RACES = {
    conv(): [
        outcome("Roomy", 1.0, workspace=100),
        outcome("Roomier", 2.0, workspace=200),
        outcome("Lean", 3.0),
        outcome("Loser", 4.0),
    ]
}
OWN = {("Roomy", ""): b"Roomy of 1", ("Lean", ""): b"Lean of 1"}


class FakeWorker(Worker):
    """Answers at once. A candidate's kernel is named for its solver, and the solver Library needs none."""

    def __init__(self, info=INFO, host=None, fault=None):
        super().__init__(f"worker on {host}")
        self.profiles = {"miopen": replace(info, machine=Machine(host))}
        self.fault = fault
        self.asked = []

    def kernels(self, candidate):
        code = f"{candidate.solver} of {self.profiles['miopen'].facts['version']}".encode()
        return [] if candidate.solver == "Library" else [CompiledKernel(candidate.solver, candidate.params, code)]

    def call(self, method, provider, problem, candidates):
        self.asked.append(problem)
        reply = Future()
        if self.fault:
            reply.set_exception(self.fault)
        else:
            reply.set_result([self.kernels(candidate) for candidate in candidates])
        return reply

    def give_away(self, key):
        raise AssertionError("nothing is raced")


def collect(*workers, info=INFO, deadline=math.inf):
    """Returns the id of the run that has collected."""
    store = Store()
    with recorded_run(store, "tune", [], {}) as run:
        options = TuneOptions(publish=tunery.PublishOptions(allow_unverified=True))
        more = {"options": options, "deadline": deadline, "stop": threading.Event()}
        precompiled.collect_compiled_kernels(info, workers or [FakeWorker(info)], store, run, **more)
    return run.id


def tuned(races=RACES, info=INFO, **more):
    record(races, device=info.device, facts=info.facts, **more)
    return collect(info=info)


def kernels_in(path=FOLDER / "gfx90a68.kdb"):
    """The code by name and options, read as MIOpen reads it."""
    found = {}
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as db:
        for _, name, options, blob, md5, size in db.execute("SELECT * FROM kern_db"):
            found[name, options] = bz2.decompress(blob) if size else blob
            assert hashlib.md5(found[name, options]).hexdigest() == md5
    return found


def installed_kdb(*names):
    """The files of a database with these kernels, the last of which is still in its log. They are by their endings."""
    path = Path("made.kdb")
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("PRAGMA journal_mode = WAL")
        columns = "id INTEGER PRIMARY KEY, kernel_name, kernel_args, kernel_blob, kernel_hash, uncompressed_size"
        db.execute(f"CREATE TABLE kern_db ({columns})")
        for name in names:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            row = [name, bz2.compress(b"installed"), hashlib.md5(b"installed").hexdigest(), len(b"installed")]
            db.execute("INSERT INTO kern_db VALUES (NULL, ?, '', ?, ?, ?)", row)
        files = {".kdb": path.read_bytes(), ".kdb-wal": Path("made.kdb-wal").read_bytes()}
    path.unlink()
    return files


def report():
    return manifest()["folders"][0]["databases"].get("kernels")


def test_a_run_collects_in_a_child_and_the_next_makes_good_a_crash_without_racing(monkeypatch, caplog):
    doubles = Path(__file__).parent / "doubles/as_compiling"
    monkeypatch.syspath_prepend(doubles)
    monkeypatch.setenv("PYTHONPATH", f"{doubles}:{os.environ['PYTHONPATH']}")
    problems = [conv(k=1), conv(k=2)]
    first = scripted(*problems, providers=["miopen"], options={"collecting": "crash"})
    assert first.measured == 2
    assert "1 candidates of miopen were not collected" in caplog.text
    assert report()["incomplete_problems"] == [problems[0].id]

    second = scripted(problems[1], providers=["miopen"], options={"journal": str(Path("journal").resolve())})
    assert second.measured == 0
    assert [entry["problem"] for entry in journal("journal", "collect")] == [problems[0].id]
    (path,) = second.release.glob("*/miopen/*.kdb")
    assert kernels_in(path) == {("Fast", "-DK=1"): b"code for 1", ("Fast", "-DK=2"): b"code for 2"}
    assert report()["problems"] == 2


def test_a_release_holds_the_entries_that_can_come_first_and_is_reproducible():
    tuned()
    release = tunery.publish()
    assert kernels_in() == OWN
    assert query("SELECT solver FROM stored_compiled ORDER BY ALL") == [("Lean",), ("Roomy",)]
    assert tunery.verify(release) == []
    tunery.combine("tunery-store", store="copy")
    assert tunery.publish(store="copy", out="other").name == release.name
    tunery.pack(release, "release.tar")
    with tarfile.open("release.tar") as archive:
        assert any(name.endswith("gfx90a68.kdb") for name in archive.getnames())

    tunery.publish(max_workspace_bytes=50, force=True)
    assert list(kernels_in()) == [("Lean", "")]
    tunery.publish(max_workspace_bytes=50, consumer_options=NO_KERNELS)
    assert not list(FOLDER.glob("*.kdb"))
    with pytest.raises(InputError, match="must be yes or no"):
        tunery.publish(consumer_options={"precompiled_kernels": "off"})


def test_problems_that_share_a_perf_key_get_the_kernels_of_the_shared_set():
    strided = "conv -n 2 -c 4 -H {0} -W {0} -k 4 -y 3 -x 3 -p 1 -q 1 -u 2 -v 2 -F 2"
    odd, even = (tunery.parse_problem(strided.format(size)) for size in (13, 14))
    assert perf_key(odd) == perf_key(even)
    tuned({odd: {"A(1)": 1.0, "A(2)": 1.1}, even: {"A(1)": 9.0, "A(2)": 1.0}})
    tunery.publish()
    assert list(kernels_in()) == [("A", "2")]
    assert report()["problems"] == 2


CANDIDATES = st.builds(Candidate, st.just("E"), st.sampled_from("ABC"), st.sampled_from("12"))
# In the order of their places, each with its workspace and whether it failed.
STANDINGS = st.dictionaries(CANDIDATES, st.tuples(st.integers(0, 3), st.sampled_from([False, False, True])))


def made_up_race(number, standings):
    results = []
    for place, (candidate, (workspace_bytes, has_failed)) in enumerate(standings.items(), 1):
        status, time_ms = (Status.CRASH, math.inf) if has_failed else (Status.OK, place)
        results.append(Result(candidate, place, status, time_ms, workspace_bytes))
    ranked = [result for result in results if result.status is Status.OK]
    keys = {"problem_id": str(number), "find_key": str(number), "perf_key": "shared"}
    rest = {"problem": None, "graph": None, "run_id": "", "finished_at": datetime.min, "calls": 1}
    return Race(**keys, **rest, is_measured=True, results=results, ranked=ranked)


@settings(max_examples=300)
@given(st.lists(STANDINGS, min_size=1, max_size=3), st.integers(0, 3), st.integers(0, 3))
def test_whatever_the_limits_the_entry_that_runs_has_been_collected(standings, published_limit, given_bytes):
    races = [made_up_race(number, one) for number, one in enumerate(standings)]
    needed = {result for _, results in needed_results(races) for result in results}
    limited = [
        replace(race, ranked=[result for result in race.ranked if result.workspace_bytes <= published_limit])
        for race in races
    ]
    for entries in choose_parameters(limited).records.values():
        fitting = [entry.result for entry in entries if entry.result.workspace_bytes <= given_bytes]
        assert needed.issuperset(fitting[:1])


@pytest.mark.parametrize(("stem", "db_name"), [("gfx90a68", None), ("gfx90a", None), ("gfx90a68", "gfx90a6e")])
def test_no_installed_kernel_is_lost_or_hidden(stem, db_name):
    files = {stem + ending: data for ending, data in installed_kdb("Theirs", "Lean", "Logged").items()}
    target = tunery.MiopenTarget(db_name=db_name)
    tuned(files=files)
    tunery.publish(miopen=target, consumer_options=NO_KERNELS)
    release = tunery.publish(miopen=target)  # the gate finds nothing lost
    name = f"{db_name or 'gfx90a68'}.kdb"
    assert kernels_in(FOLDER / name) == {("Theirs", ""): b"installed", ("Logged", ""): b"installed"} | OWN
    assert [path.name for path in FOLDER.glob("*.kdb*")] == [name]
    assert (report()["own"], report()["total"]) == (2, 4)
    assert tunery.publish(miopen=target, out="again").name == release.name

    with pytest.raises(Refused, match="carried files are lost"):
        tunery.publish(miopen=target, use_base=False)
    tunery.publish(miopen=target, use_base=False, force=True)
    assert kernels_in(FOLDER / name) == OWN


def test_a_given_base_takes_the_place_of_the_installed_one():
    tuned(files={"gfx90a68.kdb": installed_kdb("Installed", "Logged")[".kdb"]})
    Path("gfx90a.kdb.bz2").write_bytes(bz2.compress(installed_kdb("Given", "Logged")[".kdb"]))
    tunery.publish(bases=["gfx90a.kdb.bz2"])
    assert kernels_in() == {("Given", ""): b"installed"} | OWN


def test_an_installed_file_that_is_no_database_is_carried_as_it_is(caplog):
    tuned(files={"gfx90a68.kdb": b"version https://git-lfs.github.com/spec/v1"})
    tunery.publish()
    assert (FOLDER / "gfx90a68.kdb").read_bytes().startswith(b"version")
    assert report()["left_out"] in caplog.text


def test_kernels_are_left_out_for_a_miopen_that_cannot_use_them(caplog):
    tuned()
    reasons = {
        tunery.MiopenTarget(user=True): "user databases",
        tunery.MiopenTarget(rocm="6.4"): "ROCm 6.4",
        tunery.MiopenTarget(db_name="gfx942130"): "do not run on gfx942130",
        tunery.MiopenTarget(db_name="gfx90a_xnack68"): "do not run on gfx90a_xnack68",
    }
    for target, reason in reasons.items():
        tunery.publish(miopen=target, force=True)
        assert not list(FOLDER.glob("*.kdb"))
        assert reason in report()["left_out"]
        assert reason in caplog.text
    tunery.publish(miopen=tunery.MiopenTarget(rocm="7.2"), force=True)  # it has the MIOpen of 7.1
    assert kernels_in() == OWN


def environment_on(monkeypatch, info):
    monkeypatch.setattr("tunery.deploying.environment.find_installed", lambda *_: {"miopen": info})
    return tunery.release_environment("tunery-releases/current", user_folder="user")


def test_kernels_are_tied_to_their_build(monkeypatch):
    newer = replace(INFO, facts=FACTS | {"version": "2"})
    tuned()
    tuned(info=newer)
    tunery.publish(builds=[INFO.build])
    assert kernels_in() == OWN
    assert environment_on(monkeypatch, INFO).warnings == []
    with pytest.raises(Refused, match=r"another build of MIOpen than this one \(it differs in version\)"):
        environment_on(monkeypatch, newer)
    unchecked = tunery.release_environment("tunery-releases", user_folder="user", check=False)
    assert "which is not checked" in unchecked.warnings[0]


def test_a_stand_ins_kernels_are_marked_and_never_given_to_a_gpu(monkeypatch):
    stand_in = replace(INFO, device=replace(MI210, synthetic=True))
    tuned(info=stand_in)
    tunery.publish(allow_unverified=True)
    assert report()["synthetic"]
    unchecked = tunery.release_environment("tunery-releases", user_folder="user", check=False)
    assert "come from a stand-in device" in unchecked.warnings[0]
    assert environment_on(monkeypatch, stand_in).variables
    with pytest.raises(Refused, match="come from a stand-in device"):
        environment_on(monkeypatch, INFO)


def test_withdrawn_or_damaged_kernels_are_left_out_and_collected_again(caplog):
    run_id = tuned()
    tunery.withdraw(run_id)
    tunery.publish()
    assert report() is None
    tunery.withdraw(run_id, undo=True)

    [(digest,)] = query("SELECT digest FROM stored_compiled WHERE solver = 'Roomy'")
    Store().blob_path(digest).write_bytes(b"damaged")
    tunery.repair()
    tunery.publish()
    assert "1 kernels is damaged" in caplog.text
    assert list(kernels_in()) == [("Lean", "")]
    assert report()["incomplete_problems"] == [conv().id]
    collect()
    tunery.publish()
    assert kernels_in() == OWN


def test_the_replay_finds_a_kernel_that_miopen_could_not_load():
    tuned()
    release = shutil.copytree(tunery.publish(), Path("copy"))
    with closing(sqlite3.connect(release / "mi210/miopen/gfx90a68.kdb")) as db, db:
        db.execute("UPDATE kern_db SET kernel_blob = x'00' WHERE kernel_name = 'Lean'")
    assert replay_faults(release) == ["mi210/miopen: gfx90a68.kdb: the kernel Lean does not match its checksum"]


def test_a_candidate_that_needs_no_kernel_is_asked_once():
    tuned({conv(): {"Library": 1.0}})
    worker = FakeWorker()
    collect(worker)
    assert worker.asked == []


def test_a_problem_goes_to_the_host_that_raced_it_or_else_to_any(monkeypatch, caplog):
    hosts = {conv(k=1): "b", conv(k=2): "b", conv(k=3): "a", conv(k=4): "broken", conv(k=5): "gone"}
    orders = [Order(problem, [Candidate("E", "A")], host) for problem, host in hosts.items()]
    monkeypatch.setattr(precompiled, "open_orders", lambda *_: orders)
    Store(create=True)
    a, b, broken = FakeWorker(host="a"), FakeWorker(host="b"), FakeWorker(host="broken", fault=ConnectionError())
    collect(a, b, broken)
    assert conv(k=3) in a.asked
    assert b.asked[:2] == [conv(k=1), conv(k=2)]
    assert query("SELECT count(DISTINCT problem_id), count(*) FROM stored_compiled") == [(5, 5)]
    assert "worker on broken was lost" in caplog.text

    collect(broken)
    assert "no worker is left" in caplog.text
    collect(a, deadline=0)
    assert "the budget is spent" in caplog.text
