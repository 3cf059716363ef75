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
ROWS = "SELECT count(*), count(DISTINCT (problem_id, solver)), bool_and(status = 'ok') FROM results"


def test_a_full_disk_on_a_worker_is_retried(caplog):
    summary = scripted(conv(), options={"solvers": "Slow,DiskFullOnce"}, probe_every_s=0.1)
    assert query(ROWS) == [(2, 2, True)]
    assert summary.measured == 1
    assert "is tried again" in caplog.text
    assert "No space left" in caplog.text


@pytest.mark.parametrize("sickness, cause", [("slow", "3.00 times as long"), ("wrong", "a wrong answer")])
def test_a_device_that_fails_its_probe_is_benched_and_its_recent_work_redone(sickness, cause, monkeypatch, caplog):
    health = Path("health").resolve()
    monkeypatch.setenv("SCRIPTED_HEALTH", str(health))
    seen = []

    def progress(done, total):
        seen.append(done)
        if done >= 3 > max(seen[:-1], default=0):
            health.write_text(sickness)
        elif done < max(seen):
            health.unlink(missing_ok=True)

    summary = scripted(write_problems("p.txt", 10), progress=progress, probe_every_s=1, options={"sleep_s": "0.1"})
    assert cause in caplog.text
    assert "has recovered" in caplog.text
    assert (summary.measured, dict(summary.statuses)) == (10, {"ok": 20})
    assert query(ROWS) == [(20, 20, True)]
    assert query("SELECT DISTINCT time_ms FROM best") == [(2.0,)]
    assert query("FROM stored_benched")


def test_a_device_that_stays_wrong_measures_nothing_and_the_run_ends(monkeypatch):
    Path("health").write_text("wrong")
    monkeypatch.setenv("SCRIPTED_HEALTH", str(Path("health").resolve()))
    summary = scripted(conv(), patience_s=0.5, probe_every_s=0.1)
    assert (summary.measured, summary.remaining, summary.release) == (0, 1, None)


def test_a_driver_killed_at_any_moment_repeats_only_the_work_in_flight():
    mark, chance, kills = uuid4().hex, random.Random(1), 6
    Path("tmp").mkdir()
    command = [*TUNE, write_problems("p.txt", 90), "--option", "journal=journal", "--option", "sleep_s=0.05"]
    environment = os.environ | {"TEST_MARK": mark, "TMPDIR": str(Path("tmp").resolve())}
    for kill in range(kills):
        begun = len(journal("journal"))
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
            # The first while it starts, and the others around the moments at which files are written and merged.
            wait_for(lambda: len(journal("journal")) > begun + 6 if kill else Path("tunery-store").exists())  # noqa: B023
            time.sleep(chance.random() / 5)
            run.kill()
        wait_for(lambda: not marked_processes(mark), 30)
    assert not list(Path("tmp").iterdir())
    subprocess.run(command, check=True, capture_output=True)
    assert query(ROWS) == [(180, 180, True)]
    # A problem is in flight until its rows are on the disk, by when the next has begun.
    assert len(journal("journal")) <= 90 + 3 * kills
    assert {status for (status,) in query("SELECT status FROM runs")} == {"killed", "finished"}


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
assert "No space left on device. What it holds is sound" in run.communicate()[1] and run.returncode == 2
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
    assert query(ROWS) == [(60, 60, True)]
