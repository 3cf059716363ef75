"""What a dry run says of a run's cost."""

import json
from pathlib import Path

import pytest

import tunery
from commands import cli_here
from helpers import conv, journal, query, scripted, write_problems

TUNABLE = {"params": json.dumps({"Fast": list("abcde")})}


def estimate(*inputs, **options):
    (work,) = scripted(*inputs, dry_run=True, **options).work
    return work.estimate


def test_it_counts_the_candidates_that_the_run_then_has_and_launches_none():
    problems = write_problems("three.txt", 3)
    planned = estimate(problems, options=TUNABLE | {"launches": "launches.txt"})
    assert list(Path().iterdir()) == [Path(problems)]
    scripted(problems, options=TUNABLE)
    assert query("SELECT count(*) FROM results") == [(planned.candidates,)]
    assert (planned.candidates, planned.sampled, planned.devices) == (18, 3, 1)


def test_what_the_store_has_costs_nothing():
    scripted(write_problems("one.txt", 1))
    assert estimate("one.txt").seconds == 0
    printed = cli_here("tune", write_problems("three.txt", 3), "--provider", "scripted", "--dry-run").stdout
    assert "2 problems to measure, 1 already in the store" in printed
    assert printed.endswith("4 candidates; roughly 1 second on 1 device\nThe inputs have 3 distinct problems\n")


def test_a_large_plan_is_judged_from_a_sample():
    planned = estimate(write_problems("many.txt", 300), options={"journal": "journal.txt"})
    assert planned.candidates == 600
    assert len(journal("journal.txt")) == planned.sampled <= 24


def test_larger_problems_cost_more_and_reserves_and_narrowing_less():
    full = estimate(conv(), options=TUNABLE)
    assert estimate(conv(n=64, c=64, k=64), options=TUNABLE).seconds > full.seconds
    reserved = estimate(conv(), options=TUNABLE | {"reserves": json.dumps({"Fast": list("cde")})})
    assert (reserved.candidates, reserved.seconds) == (6, pytest.approx(full.seconds / 2))
    assert estimate(conv(), options=TUNABLE, measure={"max_candidates": 2}).seconds == pytest.approx(full.seconds / 3)


def test_a_few_compiles_are_timed():
    problems = write_problems("six.txt", 6)
    compiled = estimate(problems, options={"compile_s": "{}", "journal": "journal.txt"})
    assert len(journal("journal.txt", "compile")) == 3
    assert compiled.seconds > estimate(problems).seconds


def test_a_machines_gpus_share_the_time(monkeypatch):
    monkeypatch.setenv("SCRIPTED_GPUS", "4")
    one = estimate("demo", providers="scripted-gpu")
    four = estimate("demo", providers="scripted-gpu", use_ray=True)
    assert (one.devices, four.devices) == (1, 4)
    assert four.seconds == pytest.approx(one.seconds / 4)


def test_a_librarys_own_searches_are_bounded_and_not_run():
    settings = tunery.MeasureSettings(search_s=600)
    (work,) = tunery.tune(conv(), providers="searching", measure=settings, dry_run=True).work
    tunable = sum(solver.tunable is not False for solver in work.profile.solvers)
    assert work.estimate.search_seconds == 600 * tunable > 0
