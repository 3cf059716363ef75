"""Candidates that are far too slow get few launches, a row that says why, and never cost the right winner."""

import json
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from commands import cli_here
from helpers import conv, outcome, query, record, scripted
from tunery.measure.hopeless import Family
from tunery.measure.jobs import RaceResult
from tunery.measure.shortlist import shortlist
from tunery.providers.info import Target
from tunery.store.store import Store
from tunery.tuning.past_races import StoredRaces, findings_of

NAIVE = {"solvers": "Slow,Naive,Fast", "times": {"Naive": 600}}


@pytest.fixture(autouse=True)
def on_a_gpu(monkeypatch):
    monkeypatch.setenv("SCRIPTED_GPUS", "1")


def tune(*problems, measure=None, **options):
    """Returns how often each candidate was launched in this run."""
    more = {name: options.pop(name) for name in ("remeasure", "retry_failed") if name in options}
    path = Path("launches").resolve()
    path.write_text("")
    texts = {name: value if isinstance(value, str) else json.dumps(value) for name, value in options.items()}
    scripted(*problems, options=texts | {"launches": str(path)}, measure=measure, **more)
    return Counter(path.read_text().splitlines())


def like_problems(count, first=0):
    return [conv(n=1, image=(4, 4), k=40 + number) for number in range(first, first + count)]


def rows_of(solver):
    return query(
        f"SELECT status, skip_reason, count(*) FROM latest WHERE solver = '{solver}' GROUP BY ALL ORDER BY ALL"
    )


def test_a_hopeless_first_launch_gets_no_second_and_no_check():
    assert tune(conv(), **NAIVE, wrong="Naive")["Naive"] == 1
    assert query("SELECT status, skip_reason, rejected_ms, checked, message FROM results WHERE solver = 'Naive'") == [
        ("skipped", "slow", 600, False, "hopeless: it took 300 times as long as the best")
    ]
    assert query("SELECT solver, check_level FROM best") == [("Fast", "thorough")]


def test_a_hopeless_candidate_that_comes_before_the_best_is_not_raced():
    launches = tune(conv(), solvers="Slow,Naive,Fast", times={"Slow": 100, "Naive": 600})
    assert launches["Naive"] <= 3
    assert rows_of("Naive") == [("skipped", "slow", 1)]


def test_a_first_launch_that_loads_code_does_not_cost_the_win():
    tune(conv(), loading_ms={"Fast": 3000})
    assert query("SELECT solver, time_ms FROM best") == [("Fast", 2)]


def test_a_launch_that_loading_might_explain_gets_one_more():
    assert tune(conv(), solvers="Slow,Naive,Fast", times={"Naive": 42}, loading_ms={"Naive": 3000})["Naive"] == 2
    assert query("SELECT rejected_ms FROM results WHERE skip_reason = 'slow'") == [(42,)]


def test_a_solver_that_is_slow_in_every_call_gets_a_second_launch_only_once():
    options = {"solvers": "Slow,Naive", "params": {"Naive": ["1", "2", "3"]}, "times": {"Naive": 600}}
    launches = tune(conv(), **options, host_ms={"Naive": 600})
    assert sorted(launches[f"Naive {params}"] for params in "123") == [1, 1, 2]


def test_a_clear_loser_is_checked_and_timed_by_its_one_launch():
    options = {"solvers": "Slow,Tiled", "params": {"Tiled": [str(number) for number in range(9)]}}
    assert tune(conv(), **options, times={"Tiled 8": 15})["Tiled 8"] == 1
    assert query("SELECT samples_ms, check_level FROM results WHERE params = '8'") == [([15], "quick")]


def test_a_slow_fallback_is_checked_only_if_it_gains_much_on_the_next():
    ranking = [outcome(f"S{time_ms}", time_ms, workspace) for workspace, time_ms in enumerate([15, 13, 8, 1.2, 1])][
        ::-1
    ]
    assert [candidate.solver for candidate in shortlist(ranking, None, runners_up=0)] == ["S1", "S1.2", "S8", "S15"]


def test_over_a_dozen_like_problems_it_is_launched_once_and_each_skip_is_a_row():
    assert tune(*like_problems(12), **NAIVE)["Naive"] == 1
    assert rows_of("Naive") == [("skipped", "slow", 1), ("skipped", "slow_before", 11)]
    [(first,)] = query("SELECT problem_id FROM results WHERE skip_reason = 'slow'")
    assert query("SELECT DISTINCT message FROM results WHERE skip_reason = 'slow_before'") == [
        (f"hopeless: it took 300 times as long as the best on the like problem {first}",)
    ]


def test_on_a_cpu_it_is_launched_a_handful_of_times_too(monkeypatch):
    monkeypatch.delenv("SCRIPTED_GPUS")
    assert tune(*like_problems(12), **NAIVE)["Naive"] <= 3


@pytest.mark.parametrize("held_up_ms", [20, 600])
def test_samples_that_other_processes_held_up_do_not_cost_the_win(monkeypatch, held_up_ms):
    monkeypatch.delenv("SCRIPTED_GPUS")
    tune(conv(), held_up={"Fast": [held_up_ms, 3]})
    assert query("SELECT solver, time_ms, noise FROM best") == [("Fast", 2, None)]


def test_a_candidate_that_is_held_up_throughout_makes_the_race_noisy_and_no_precedent(monkeypatch):
    monkeypatch.delenv("SCRIPTED_GPUS")
    tune(*like_problems(1), held_up={"Fast": [600, 1000]})
    assert query("SELECT solver, noise FROM best") == [("Slow", "Fast was kept waiting for a core")]
    tune(*like_problems(2))
    assert query("SELECT solver, count(*) FROM best GROUP BY ALL") == [("Fast", 2)]


def test_a_loser_that_was_held_up_only_at_first_leaves_the_race_quiet(monkeypatch):
    monkeypatch.delenv("SCRIPTED_GPUS")
    tune(conv(), solvers="Slow,Naive", times={"Naive": 14}, held_up={"Naive": [600, 3]})
    assert query("SELECT time_ms, noise FROM results WHERE solver = 'Naive'") == [(14, None)]


def test_a_candidate_that_is_hopeless_even_without_being_held_up_is_skipped(monkeypatch):
    monkeypatch.delenv("SCRIPTED_GPUS")
    tune(conv(), **NAIVE, held_up={"Naive": [600, 1000]})
    assert rows_of("Naive") == [("skipped", "slow", 1)]


def test_the_store_remembers_for_the_same_build_and_a_family_is_tried_again_now_and_then():
    tune(*like_problems(1, first=16), **NAIVE)
    assert tune(*like_problems(2, first=14), **NAIVE)["Naive"] == 0
    assert tune(*like_problems(14), **NAIVE)["Naive"] == 1
    assert tune(*like_problems(1), **NAIVE, build="2")["Naive"] == 1


def test_one_disturbed_sample_of_a_loser_is_no_precedent():
    problem = conv()
    record({problem: {"A": [1.0], "B": [300.0, 4.0]}})
    (target,) = query("SELECT DISTINCT device, provider, build, method FROM results")
    info = SimpleNamespace(target=Target(*target))
    stored = StoredRaces(Store(), info, [problem.id], with_timeouts=False).get(problem.id)
    assert stored.fastest[Family("B")].slowdown == 4

    result = RaceResult((outcome("A", [1.0]), outcome("B", [300.0, 4.0])))
    assert [finding.slowdown for finding in findings_of(result, with_timeouts=False)] == [1, 4]


def test_an_unlike_problem_is_no_precedent():
    problems = [conv(n=1, image=(4, 4)), conv(n=16, image=(32, 32)), conv(n=1, image=(4, 4), direction="data")]
    assert tune(*problems, **NAIVE)["Naive"] == 3


def test_a_precedent_falls_where_its_winner_does_not_apply():
    times = {"Slow": 9000, "Naive": 600}
    options = {"solvers": "Slow,Naive,Fast", "times": times, "applies_from_k": {"Fast": 41}}
    tune(*like_problems(2), **options, workspaces={"Naive": 64})
    assert query("SELECT solver FROM best ORDER BY solver") == [("Fast",), ("Naive",)]


def test_only_the_hopeless_parameters_of_a_solver_are_remembered():
    options = {"solvers": "Slow,Tiled", "params": {"Tiled": ["bad", "good"]}, "times": {"Tiled bad": 600}}
    assert tune(*like_problems(3), **options)["Tiled bad"] == 1
    assert query("SELECT DISTINCT solver, params FROM best") == [("Tiled", "good")]


def test_a_solver_that_was_hopeless_throughout_is_skipped_with_new_parameters_and_not_compiled():
    tune(*like_problems(1), **NAIVE, params={"Naive": ["1", "2"]})
    journal = str(Path("journal").resolve())
    assert (
        tune(*like_problems(1, first=1), **NAIVE, params={"Naive": ["3"]}, journal=journal, compile_s={})["Naive 3"]
        == 0
    )
    assert "Fast" in Path(journal).read_text()
    assert "Naive" not in Path(journal).read_text()


def test_a_hopeless_default_is_always_timed():
    tune(*like_problems(3), solvers="Naive,Fast", times={"Naive": 600})
    assert query("SELECT time_ms, check_level, count(*) FROM results WHERE is_default GROUP BY ALL") == [
        (600, "thorough", 3)
    ]


def test_the_fastest_candidate_without_workspace_is_always_timed_and_checked():
    times = {"Naive": 600, "Worse": 900}
    tune(*like_problems(3), solvers="Slow,Worse,Naive,Fast", times=times, workspaces={"Slow": 64, "Fast": 64})
    assert query("SELECT time_ms, check_level, count(*) FROM results WHERE solver = 'Naive' GROUP BY ALL") == [
        (600, "thorough", 3)
    ]
    assert rows_of("Worse") == [("skipped", "slow", 1), ("skipped", "slow_before", 2)]


def test_a_wrong_fallback_is_replaced_by_the_next():
    options = {"solvers": "Slow,Worse,Naive", "times": {"Naive": 600, "Worse": 900}, "workspaces": {"Slow": 64}}
    tune(conv(), **options, wrong="Naive")
    assert query("SELECT solver, status FROM results ORDER BY place") == [
        ("Slow", "ok"),
        ("Worse", "ok"),
        ("Naive", "wrong_result"),
    ]


def test_what_a_fast_but_wrong_candidate_made_hopeless_comes_back():
    times = {"RarelyWrong": 0.01, "Slow": 40, "Fast": 20}
    tune(*like_problems(2), solvers="Slow,RarelyWrong,Fast", times=times, workspaces={"Fast": 64})
    assert query("SELECT solver, check_level, count(*) FROM best GROUP BY ALL") == [("Fast", "thorough", 2)]
    assert query("FROM results WHERE skip_reason NOT NULL") == []


def test_what_twice_ran_out_of_time_is_skipped_until_failures_are_retried():
    options = {"solvers": "Slow,Hang", "measure": {"timeout_s": 0.5}}
    tune(*like_problems(3), **options)
    assert rows_of("Hang") == [("skipped", "slow_before", 1), ("timeout", None, 2)]
    assert tune(*like_problems(1, first=3), **options)["Hang"] == 0
    assert tune(*like_problems(1, first=4), **options, retry_failed=True)["Hang"] == 1


def test_a_named_solver_is_timed():
    tune(*like_problems(2), **NAIVE, measure={"solvers": ["Naive"]})
    assert rows_of("Naive") == [("ok", None, 2)]


def test_exhaustive_races_again_what_had_skips_and_the_summary_tells_of_both():
    Path("two.txt").write_text(
        "conv -n 1 -c 4 -H 4 -W 4 -k 40 -y 1 -x 1 -F 1\nconv -n 1 -c 4 -H 4 -W 4 -k 41 -y 1 -x 1 -F 1"
    )
    flags = [
        "--provider",
        "scripted",
        "--no-prefect",
        "--option",
        "solvers=Slow,Naive",
        "--option",
        'times={"Naive":600}',
    ]
    printed = cli_here("tune", "two.txt", *flags).stdout
    assert "2 of the candidates were skipped as too slow" in printed
    assert "Failures: none" in printed
    assert "The devices were busy for" in printed

    assert "Measured 2 problems" in cli_here("tune", "two.txt", *flags, "--exhaustive").stdout
    assert rows_of("Naive") == [("ok", None, 2)]
    assert scripted("two.txt", measure={"exhaustive": True}, dry_run=True).remaining == 0
    assert scripted("two.txt", dry_run=True).remaining == 0
