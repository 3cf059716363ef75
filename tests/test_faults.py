"""Faults of the machine, with real processes: they are retried, and never recorded as a candidate's."""

import os
import random
import subprocess
import sys
import time
from pathlib import Path
from uuid import uuid4

import pytest

from clusters import has_namespaces
from helpers import TUNERY, conv, journal, marked_processes, query, scripted, wait_for, write_problems

TUNE = [*TUNERY, "tune", "--provider", "scripted", "--no-prefect", "--no-ray"]


def assert_each_stored_once(candidates):
    """The store holds this many results. None is a failure, and none is a double."""
    assert query("SELECT status, count(*) FROM results GROUP BY ALL") == [("ok", candidates)]
    assert query("SELECT problem_id, solver FROM results GROUP BY ALL HAVING count(*) > 1") == []


def test_a_full_disk_on_a_worker_is_retried(caplog):
    summary = scripted(conv(), options={"solvers": "Slow,DiskFullOnce"}, probe_every_s=0.1)
    assert_each_stored_once(2)
    assert summary.measured == 1
    assert "is tried again" in caplog.text
    assert "No space left" in caplog.text


@pytest.mark.parametrize("sickness, cause", [("slow", "3.00 times as long"), ("wrong", "a wrong answer")])
def test_a_device_that_fails_its_probe_is_quarantined_and_its_recent_work_redone(sickness, cause, monkeypatch, caplog):
    health = Path("health").resolve()
    monkeypatch.setenv("SCRIPTED_HEALTH", str(health))
    most_done = 0

    def progress(done, total):
        """The device falls sick after three problems, and recovers when work has been taken back."""
        nonlocal most_done
        if most_done < 3 <= done:
            health.write_text(sickness)
        elif done < most_done:
            health.unlink(missing_ok=True)
        most_done = max(most_done, done)

    summary = scripted(write_problems("p.txt", 10), progress=progress, probe_every_s=1, options={"sleep_s": "0.1"})
    assert "is quarantined" in caplog.text
    assert cause in caplog.text
    assert "has recovered" in caplog.text
    assert summary.measured == 10
    assert dict(summary.statuses) == {"ok": 20}
    assert_each_stored_once(20)
    assert query("SELECT DISTINCT time_ms FROM best") == [(2.0,)]
    assert query("FROM stored_benched")


def test_a_device_that_stays_wrong_measures_nothing_and_the_run_ends(monkeypatch):
    Path("health").write_text("wrong")
    monkeypatch.setenv("SCRIPTED_HEALTH", str(Path("health").resolve()))
    summary = scripted(conv(), patience_s=0.5, probe_every_s=0.1)
    assert summary.measured == 0
    assert summary.remaining == 1
    assert summary.release is None


def wait_until_begun(problems):
    wait_for(lambda: len(journal("journal")) >= problems)


def test_a_driver_killed_at_any_moment_repeats_only_the_work_in_flight():
    mark = uuid4().hex
    chance = random.Random(1)
    kills = 4
    Path("tmp").mkdir()
    command = [*TUNE, write_problems("p.txt", 40), "--option", "journal=journal", "--option", "sleep_s=0.05"]
    environment = os.environ | {"TEST_MARK": mark, "TMPDIR": str(Path("tmp").resolve())}
    for kill in range(kills):
        begun = len(journal("journal"))
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
            if kill == 0:  # while it starts
                wait_for(Path("tunery-store").exists)
            else:  # around the moments at which files are written and merged
                wait_until_begun(begun + 7)
            time.sleep(chance.random() / 5)
            run.kill()
        wait_for(lambda: not marked_processes(mark), 30)
    assert not list(Path("tmp").iterdir())
    subprocess.run(command, check=True, capture_output=True)
    assert_each_stored_once(80)
    # A problem is in flight until its rows are on the disk, by when the next has begun.
    assert len(journal("journal")) <= 40 + 3 * kills
    assert {status for (status,) in query("SELECT status FROM runs")} == {"killed", "finished"}


# Runs in a mount namespace, with the store on a small disk. Its arguments are the command that tunes.
FULL_STORE = """
import shutil, subprocess, sys, time, tunery
from pathlib import Path
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "none", "disk"], check=True)
def stored():
    return Path("disk/store/catalog.json").exists() and tunery.sql("FROM best", store="disk/store").num_rows
def start_and_fill(patience):
    before = stored()
    command = [*sys.argv[1:], "--store", "disk/store", "--patience", patience]
    run = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    while stored() <= before:
        time.sleep(0.05)
    subprocess.run("cat /dev/zero > disk/filler", shell=True, capture_output=True)
    return run

run = start_and_fill("0")
assert "No space left on device. What it holds is sound" in run.communicate()[1]
assert run.returncode == 2
Path("disk/filler").unlink()
run = start_and_fill("5m")
assert any("has no room" in line for line in run.stderr)
Path("disk/filler").unlink()
assert run.wait() == 0
shutil.copytree("disk/store", "tunery-store")
"""


def test_a_full_store_is_waited_for_or_ends_the_run_cleanly():
    if not has_namespaces():
        pytest.skip("this user cannot mount a small disk")
    Path("disk").mkdir()
    command = [sys.executable, "-c", FULL_STORE, *TUNE, write_problems("p.txt", 30), "--option", "sleep_s=0.2"]
    done = subprocess.run(
        ["unshare", "--map-root-user", "--mount", *command], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    assert_each_stored_once(60)
