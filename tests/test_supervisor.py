"""Real child processes: every failure is a result, blamed on the right candidate."""

from contextlib import closing

import psutil
import pytest

from helpers import conv
from tunery.measure.jobs import Job
from tunery.measure.supervisor import Supervisor
from tunery.options.measuring import MeasureSettings


def run(provider, problem=None, budget_s=None, **settings):
    before = set(psutil.Process().children())
    with closing(Supervisor(MeasureSettings(**settings))) as supervisor:
        assert not isinstance(supervisor.start(provider), str)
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
    result = run("scripted", options={"solvers": f"Slow,{solver},Fast"}, timeout_s=3 if solver == "Hang" else 60)
    (failed,) = result.failed
    assert (failed.candidate.solver, failed.status) == (solver, status)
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


def test_what_cannot_be_run_or_checked_is_reported():
    (failed,) = run("scripted", options={"solvers": "Inapplicable"}).failed
    assert (failed.status, failed.message) == ("skipped", "no solver of scripted applies")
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


def test_solvers_by_name_and_forbidding_tf32():
    options = {"solvers": "Slow,Fast,Tf32"}
    assert [t.math for t in run("scripted", options=options, solvers=("Tf32",)).timed] == ["tf32", ""]
    assert run("scripted", options=options, allow_tf32=False).timed[0].candidate.solver == "Fast"


def test_the_default_runs_even_if_no_named_solver_applies():
    result = run("scripted", options={"solvers": "Slow,Inapplicable"}, solvers=("Inapplicable",))
    assert ranking(result) == [("Slow", "", 4.0)]


def test_without_verifying_results_are_marked_unchecked():
    winner = run("scripted", options={"solvers": "Slow,Wrong"}, verify=False).timed[0]
    assert (winner.candidate.solver, winner.tolerance) == ("Wrong", None)
