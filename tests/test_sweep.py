"""A provider that sweeps has few of its many candidates checked, and still gets the right winner and fallbacks."""

import pytest

from helpers import conv, query
from test_hopeless import like_problems, tune

# They take 4 to 43 ms, and the default `Slow` takes 4.
MANY = {"Many": [str(number) for number in range(40)]}
MANY_MS = {f"Many {number}": 4 + number for number in range(40)}


@pytest.fixture(autouse=True)
def on_a_gpu(monkeypatch):
    monkeypatch.setenv("SCRIPTED_GPUS", "1")


def sweep(*others, problems=(), times=(), params=(), **options):
    solvers = ",".join(["Slow", "Many", *others])
    tables = {"times": MANY_MS | dict(times), "params": MANY | dict(params)}
    return tune(*problems or [conv()], sweeps="yes", solvers=solvers, **tables, **options)


def checked():
    return [name for (name,) in query("SELECT trim(solver || ' ' || params) FROM latest WHERE checked ORDER BY 1")]


def test_the_further_behind_the_fewer_launches_and_only_the_near_are_checked():
    launches = sweep(times={"Many 39": 2, "Many 38": 2.2, "Many 37": 2.4})
    assert query("SELECT params, check_level FROM best") == [("39", "thorough")]
    assert checked() == ["Many 38", "Many 39", "Slow"]
    assert [launches[f"Many {number}"] for number in (37, 1, 3)] == [3, 2, 1]
    assert query("SELECT rejected_ms, message FROM results WHERE params = '1'") == [
        (5, "in the sweep it took 2.50 times as long as the best")
    ]


def test_a_first_launch_that_loads_code_does_not_cost_the_win():
    sweep("Fast", loading_ms={"Fast": 3000})
    assert query("SELECT solver, time_ms FROM best") == [("Fast", 2)]


def test_a_solver_that_is_slow_in_every_call_gets_a_second_launch_only_once():
    launches = sweep("Naive", params={"Naive": list("123")}, times={"Naive": 600}, host_ms={"Naive": 600})
    assert sorted(launches[f"Naive {params}"] for params in "123") == [1, 1, 2]


def test_over_a_dozen_like_problems_a_hopeless_candidate_is_launched_once():
    assert sweep("Naive", problems=like_problems(12), times={"Naive": 1200})["Naive"] == 1


@pytest.mark.parametrize("faulty", ["Wrong", "RarelyWrong", "Segfault", "LateSegfault", "Raises", "ZeroTime"])
def test_a_fast_but_faulty_candidate_is_blamed_alone_and_hides_no_other(faulty):
    sweep(faulty, times={"Many 39": 3.5, "Many 38": 3.4} | ({} if faulty == "ZeroTime" else {faulty: 0.1}))
    assert query("SELECT params, check_level FROM best") == [("38", "thorough")]
    assert query("SELECT solver FROM results WHERE status NOT IN ('ok', 'skipped')") == [(faulty,)]


def test_fallbacks_are_checked_if_they_save_much_workspace():
    times = {"Fast": 1, "Trim": 2, "Half": 3, "Bare": 90}
    sweep(*times, times=times, workspaces={"Slow": 900, "Many": 900, "Fast": 900, "Trim": 800, "Half": 400})
    assert checked() == ["Bare", "Fast", "Half", "Slow"]


def test_candidates_that_need_compiling_race_beside_the_swept():
    sweep("CompilerKilledOnce", times={"Many 39": 1.1})
    assert query("SELECT solver FROM latest WHERE place <= 2 ORDER BY place") == [("CompilerKilledOnce",), ("Many",)]


# Only `0,0` is no reserve. The way down leads over `0,1` and `1,1` to `1,2`.
GRID_MS = {"0,0": 3, "0,1": 2.5, "1,1": 2, "1,2": 1.5, "7,7": 1}
GRID = {
    "params": {"Grid": list(GRID_MS)},
    "times": {f"Grid {params}": time_ms for params, time_ms in GRID_MS.items()},
    "reserves": {"Grid": list(GRID_MS)[1:]},
}


def test_reserves_are_tried_step_by_step_from_the_fastest_and_the_rest_get_a_row():
    assert sweep("Grid", **GRID)["Grid 7,7"] == 0
    assert query("SELECT params, check_level FROM best") == [("1,2", "thorough")]
    assert query("SELECT params, status FROM results WHERE skip_reason = 'slow_neighbours'") == [("7,7", "skipped")]


def test_reserves_do_not_count_towards_a_guided_search():
    sweep("Grid", measure={"max_candidates": 42}, **GRID)
    assert query("SELECT count(*), count(*) FILTER (skip_reason = 'slow_neighbours') FROM results") == [(46, 1)]


def test_an_exhaustive_run_tries_every_reserve_and_like_problems_then_try_its_winner():
    first, second = like_problems(2)
    sweep("Grid", problems=[first], measure={"exhaustive": True}, **GRID)
    sweep("Grid", problems=[second], **GRID)
    assert query("SELECT params FROM best") == [("7,7",)] * 2
