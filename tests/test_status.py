"""`tunery status`, and the lines of progress in a log."""

import json
import shutil
import socket
import subprocess
from datetime import timedelta
from pathlib import Path

import pytest

import tunery
from commands import cli_here
from helpers import ROOT, TUNERY, conv, query, scripted, wait_for, write_problems
from tunery.errors import InputError
from tunery.support import clock
from tunery.tuning import forecast

TUNE = ["tune", "--provider", "scripted", "--no-ray", "--no-prefect"]


def printed():
    return json.loads(cli_here("status", "--format", "json").stdout)


def test_another_process_sees_a_run_go_on_fall_silent_and_die(monkeypatch):
    options = ["--option", "solvers=Slow,Fast,Raises", "--option", "sleep_s=0.3"]
    with Path("log").open("w") as log:
        driver = subprocess.Popen([*TUNERY, *TUNE, write_problems("problems.txt", 200), *options], stderr=log)
    try:
        wait_for(lambda: "Tuning: " in Path("log").read_text())
        job = wait_for(lambda: (job := printed())["done"] >= 2 and job)
        assert (job["state"], job["stage"], job["total"], job["failures"]) == ("running", "measure", 200, job["done"])
        assert job["eta_s"] > 0.3 * (200 - job["done"]) / 2
        [device] = job["devices"]
        assert (device["host"], device["device"], device["done"]) == (socket.gethostname(), "scripted", job["done"])
        assert device["problem"].startswith("conv_fprop")

        scripted(conv())  # a later job that has ended does not hide it
        assert printed()["run_id"] == job["run_id"]
        with monkeypatch.context() as patch:
            later = clock.now() + timedelta(minutes=5)
            patch.setattr(clock, "now", lambda: later)
            assert (printed()["state"], printed()["eta_s"]) == ("unresponsive", None)
    finally:
        driver.kill()
        driver.wait()
    dead = tunery.status(run_id=job["run_id"])
    assert (dead.state, dead.eta_s, dead.devices[0].state) == ("killed", None, "lost")
    assert "Its driver is dead" in cli_here("status", "--run", dead.run_id, "--watch").stdout
    assert "\x1b" not in Path("log").read_text()

    shutil.rmtree("tunery-store/.status")
    assert tunery.status(run_id=dead.run_id).state == "killed"
    scripted(conv())  # asking has not kept the next run from recording that
    assert query(f"SELECT status FROM runs WHERE run_id = '{dead.run_id}'") == [("killed",)]


def test_watching_prints_an_object_a_line_until_the_release_is_there():
    driver = subprocess.Popen([*TUNERY, *TUNE, write_problems("problems.txt", 4), "--option", "sleep_s=0.3"])
    wait_for(lambda: list(Path("tunery-store").glob(".status/*.json")))
    lines = cli_here("status", "--watch", "--every", "0.2", "--format", "json").stdout.splitlines()
    *earlier, last = map(json.loads, lines)
    assert {job["state"] for job in earlier} == {"running"}
    assert (last["state"], last["done"], last["total"], last["eta_s"]) == ("finished", 4, 4, 0)
    assert Path(last["message"].removeprefix("published ")).is_dir()
    assert driver.wait() == 0


def test_a_job_that_fails_or_is_refused_says_why():
    done = cli_here(*TUNE, write_problems("problems.txt", 2), "--option", "solvers=Raises", expect=1)
    assert "Finished: 2/2 problems, 2 failures" in done.stderr
    assert printed()["message"] in done.stderr
    cli_here(*TUNE, "problems.txt", "--solver", "Unknown", expect=2)
    assert (printed()["state"], printed()["stage"], printed()["total"]) == ("failed", "plan", None)
    cli_here(*TUNE, "problems.txt", "--dry-run")
    assert "None of the solvers exists" in cli_here("status").stdout


def test_without_a_sound_status_file_the_store_itself_answers():
    summary = scripted(conv(), options={"solvers": "Slow,Raises"})
    [file] = Path("tunery-store/.status").glob("*.json")
    file.write_text('{"state": "runn')
    job = tunery.status()
    assert (job.run_id, job.state, job.done, job.failures) == (summary.run_id, "finished", 1, 1)
    assert tunery.status(store=ROOT / "tests/fixtures/0.2.0/store").done > 0
    with pytest.raises(InputError, match="has no tuning run nonsense"):
        tunery.status(run_id="nonsense")
    with pytest.raises(InputError, match="nothing has been tuned into empty"):
        tunery.status(store=tunery.Store("empty", create=True).path)


@pytest.mark.parametrize("devices", [1, 4])
def test_the_estimate_allows_for_the_largest_problems_going_first(monkeypatch, devices):
    now = [0.0]
    monkeypatch.setattr(forecast.time, "monotonic", lambda: now[0])
    costs = [1000 * 0.9**number for number in range(100)]
    seconds = [2 + cost / 10 for cost in costs]
    estimate = forecast.Forecast()
    for cost in costs:
        estimate.expect(cost)
    assert estimate.ends_at() is None
    for cost, race_s in zip(costs[:10], seconds, strict=False):
        now[0] += race_s / devices
        estimate.learn(cost, race_s)
    assert estimate.ends_at() == pytest.approx(sum(seconds) / devices)
