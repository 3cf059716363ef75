"""Real child processes: every failure is a result, blamed on the right candidate."""

import json
from contextlib import closing

import psutil
import pytest

from helpers import conv
from tunery.errors import Unavailable
from tunery.measure.jobs import Job
from tunery.measure.supervisor import Supervisor
from tunery.options.measuring import MeasureSettings


def run(provider, problem=None, budget_s=None, **settings):
    """Run one job, and check that no process is left behind."""
    before = set(psutil.Process().children())
    with closing(Supervisor(MeasureSettings(**settings))) as supervisor:
        supervisor.start(provider)
        result = supervisor.run(Job(provider, problem or conv(), None, budget_s=budget_s))
    assert set(psutil.Process().children()) <= before
    return result


def ranking(result):
    return [(timed.candidate.solver, timed.candidate.params, timed.time_ms) for timed in result.timed]


@pytest.mark.parametrize(
    "solver, status, message",
    [
        ("Segfault", "crash", "Segmentation fault"),
        ("LateSegfault", "crash", "Segmentation fault"),
        ("Hang", "timeout", "within 3 s"),
        ("Poison", "crash", "illegal address"),
        ("Greedy", "out_of_memory", "more than the host has"),
        ("BadSource", "compile_error", "expected ';'"),
        ("Raises", "error", "no such mode"),
        ("Wrong", "wrong_result", "exceeds the tolerance"),
        ("SometimesWrong", "wrong_result", "exceeds the tolerance"),
        ("RarelyWrong", "wrong_result", "exceeds the tolerance"),
        ("AlwaysKilled", "crash", "Killed"),
        ("Overruns", "wrong_result", "outside its output"),
        ("OverrunsWorkspace", "wrong_result", "outside its workspace"),
        ("ZeroTime", "invalid_time", "0.0 ms"),
    ],
)
def test_a_fault_is_blamed_on_its_candidate_and_spares_the_neighbours(solver, status, message):
    timeout_s = 3 if solver == "Hang" else 60
    result = run("scripted", options={"solvers": f"Slow,{solver},Fast"}, timeout_s=timeout_s)
    (failed,) = result.failed
    assert failed.candidate.solver == solver
    assert failed.status == status
    assert message in failed.message
    assert ranking(result) == [("Fast", "", 2.0), ("Slow", "", 4.0)]
    assert result.complete
    assert result.default.solver == "Slow"


@pytest.mark.parametrize("solver", ["KilledOnce", "CompilerKilledOnce"])
def test_a_child_that_is_killed_from_outside_blames_nobody(solver):
    result = run("scripted", options={"solvers": f"{solver},Slow"})
    assert ranking(result) == [(solver, "", 1.0), ("Slow", "", 4.0)]
    assert not result.failed


def test_a_provider_that_can_only_search_and_reads_its_environment_once():
    result = run("searching")
    assert ranking(result)[:3] == [("B", "tuned-B", 2.0), ("A", "tuned-A", 3.0), ("A", "shipped", 5.0)]
    assert sorted(ranking(result)[3:]) == [(name, "", 8.0) for name in "ABCD"]
    assert result.default.params == "shipped"
    assert [(failed.candidate.solver, failed.status) for failed in result.failed] == [("D", "crash")]


def test_a_problem_that_no_solver_applies_to_is_skipped():
    (failed,) = run("scripted", options={"solvers": "Inapplicable"}).failed
    assert failed.status == "skipped"
    assert failed.message == "no solver of scripted applies"


def test_a_problem_that_cannot_be_checked_is_skipped():
    (failed,) = run("scripted", conv(dtype="int8")).failed
    assert failed.status == "skipped"
    assert "cannot be checked" in failed.message


def test_a_problem_too_large_for_the_host_is_refused_at_once():
    (failed,) = run("scripted", conv(n=1 << 20, image=(4096, 4096))).failed
    assert failed.status == "out_of_memory"


def test_out_of_time_only_the_default_runs_and_the_race_is_incomplete():
    result = run("scripted", budget_s=0)
    assert ranking(result) == [("Slow", "", 4.0)]
    assert not result.complete


def test_only_the_named_solvers_and_the_default_run():
    result = run("scripted", options={"solvers": "Slow,Fast,Tf32"}, solvers=("Tf32",))
    assert [(timed.candidate.solver, timed.math) for timed in result.timed] == [("Tf32", "tf32"), ("Slow", "")]


def test_tf32_can_be_forbidden():
    result = run("scripted", options={"solvers": "Slow,Fast,Tf32"}, allow_tf32=False)
    assert result.timed[0].candidate.solver == "Fast"


def test_the_default_runs_even_if_no_named_solver_applies():
    result = run("scripted", options={"solvers": "Slow,Inapplicable"}, solvers=("Inapplicable",))
    assert ranking(result) == [("Slow", "", 4.0)]


def test_without_verifying_results_are_marked_unchecked():
    winner = run("scripted", options={"solvers": "Slow,Wrong"}, verify=False).timed[0]
    assert winner.candidate.solver == "Wrong"
    assert winner.tolerance is None


def test_a_default_that_the_store_cannot_hold_is_an_error_and_the_others_race():
    result = run("scripted", options={"params": json.dumps({"Slow": [128]})})
    assert result.default is None
    assert [failed.status for failed in result.failed] == ["error"]
    assert ranking(result) == [("Fast", "", 2.0)]


def test_a_provider_that_cannot_be_used_says_why():
    supervisor = Supervisor(MeasureSettings(devices=("gfx94*",)))
    with closing(supervisor), pytest.raises(Unavailable, match="scripted is not one of the devices gfx94"):
        supervisor.start("scripted")


def test_tiers_are_tried_until_one_has_an_available_provider():
    with closing(Supervisor(MeasureSettings())) as supervisor:
        startup = supervisor.start_first([["missing"], ["scripted"], ["searching"]])
    assert list(startup.available) == ["scripted"]
    assert "no provider is called 'missing'" in startup.why_unavailable["missing"]
