"""`tunery upgrade`, and releases for a fleet that has two builds."""

import json
from pathlib import Path

import pytest

import tunery
from commands import cli_here
from helpers import conv, manifest, query, scripted
from tunery.deploying.mixed_fleet import fitting_release
from tunery.errors import InputError
from tunery.tuning.shared_candidates import shared_choices, sharing_problems

# Each problem has its own winner: the fastest that applies.
PROBLEMS = [conv(k=k) for k in (2, 4, 6, 8, 10)]
FROM_K = {"B": 4, "C": 6, "D": 8, "E": 10}
TIMES = {"Slow": 9.0, "A": 6.0, "B": 5.0, "C": 4.0, "D": 3.0, "E": 2.0}


def build(version, times=TIMES, **more):
    tables = {"times": json.dumps(times), "applies_from_k": json.dumps(FROM_K)}
    return {"build": version, "solvers": ",".join(times)} | tables | more


def upgrade(options, **more):
    return tunery.upgrade(use_ray=False, measure=tunery.MeasureSettings(options=options), **more)


def flags(options):
    return ["--no-ray", "--no-prefect", *(word for pair in options.items() for word in ("--option", "=".join(pair)))]


def by_old_winner(summary):
    return {one.old_solver: (one.verdict, one.searched, one.new_solver) for one in summary.problems}


def published_build(release):
    [folder] = manifest(release)["folders"]
    return folder["facts"]["version"]


@pytest.fixture
def tuned():
    return scripted(*PROBLEMS, options=build("1"))


def test_only_winners_that_fail_are_gone_or_have_slowed_are_searched_again(tuned):
    times = {"Slow": 9.0, "A": 6.2, "B": 7.0, "D": 3.0, "E": 2.0, "New": 1.0}
    summary = upgrade(build("2", times, wrong="D", launches="launches"))
    assert by_old_winner(summary) == {
        "A": ("kept", False, "A"),
        "B": ("slowed", True, "New"),
        "C": ("gone", True, "New"),
        "D": ("failed", True, "New"),
        "E": ("kept", False, "E"),
    }
    slowed = next(one for one in summary.problems if one.verdict == "slowed")
    assert (slowed.worth_ms, slowed.old_ms, slowed.carried_ms, slowed.new_ms, slowed.speedup) == (4, 5, 7, 1, 5)
    assert "C" not in Path("launches").read_text().split()

    release = tunery.open_release("tunery-releases")
    assert [release.select(problem)[0].solver for problem in PROBLEMS] == ["A", "New", "New", "New", "E"]
    assert all(release.select(problem)[0].checked for problem in PROBLEMS)
    assert query("SELECT DISTINCT build FROM best") == [(slowed.new_build,)]
    assert query("SELECT DISTINCT kind FROM runs ORDER BY ALL") == [("tune",), ("upgrade",)]
    assert query("SELECT count(*) FROM workloads") == [(5,)]

    again = upgrade(build("2", times, wrong="D"))
    assert (again.tuning.measured, again.problems) == (0, summary.problems)
    assert scripted(*PROBLEMS, options=build("2", times, wrong="D")).measured == 2


def test_what_is_left_of_a_budget_goes_to_the_heaviest_first(tuned):
    summary = upgrade(build("2", TIMES | {"New": 1.0}, journal="journal"), budget_s=1000)
    assert set(by_old_winner(summary).values()) == {("kept", True, "New")}
    begun = [line["problem"] for line in map(json.loads, Path("journal").read_text().splitlines())]
    ids = [problem.id for problem in PROBLEMS]
    assert begun == ids[::-1] + ids  # first by what each winner saves, and then by the time that it takes


def test_a_dry_run_says_what_is_stale_and_what_it_is_worth(tuned):
    shown = cli_here("upgrade", "--dry-run", *flags(build("2"))).stdout
    assert "Stale: 5 problems have no winner on this build. Their old winners saved 25 ms of 45 ms" in shown
    rows = json.loads(cli_here("upgrade", "--dry-run", "--format", "json", *flags(build("2"))).stdout)
    assert [(row["verdict"], row["worth_ms"]) for row in rows] == [("untimed", ms) for ms in (3, 4, 5, 6, 7)]
    assert query("SELECT count(*) FROM runs") == [(1,)]
    with pytest.raises(InputError, match="nothing is stale"):
        upgrade(build("1"))
    with pytest.raises(InputError, match="has no build nonsense"):
        upgrade(build("2"), from_builds="nonsense")


def test_each_side_of_a_mixed_fleet_gets_its_release_even_if_the_new_build_is_slower(tuned):
    slower = build("2", {name: 2 * ms for name, ms in TIMES.items()})
    done = cli_here("upgrade", *flags(slower), expect=1)
    assert "New build over old, weighted by calls: 0.500x (20 ms to 40 ms)" in done.stdout
    assert published_build("tunery-releases/current") == "1"

    def taken(version, **more):
        settings = tunery.MeasureSettings(options=build(version))
        return published_build(fitting_release("tunery-releases", settings, **more))

    assert [taken("1"), taken("2"), taken("3"), taken("2", check=False)] == ["1", "2", "1", "1"]
    cli_here("upgrade", *flags(slower), "--force")
    assert [taken("1"), taken("2"), taken("3")] == ["1", "2", "2"]
    assert len(tunery.releases()) == 2


def test_each_problem_is_carried_from_its_latest_build_and_a_full_race_is_not_replaced(tuned):
    scripted(PROBLEMS[0], options=build("2", TIMES | {"New": 1.0}))
    scripted(PROBLEMS[1], options=build("3", TIMES | {"New": 1.0}))
    summary = upgrade(build("3", TIMES | {"New": 1.0}))
    assert summary.tuning.measured == 4
    assert by_old_winner(summary) == {
        "New": ("kept", False, "New"),
        "B": ("untimed", True, "New"),
        **{name: ("kept", False, name) for name in "CDE"},
    }
    first = tuned.work[0].profile.build
    assert {one.old_build for one in upgrade(build("4"), from_builds=first[:6], dry_run=True).problems} == {first}


def test_a_narrowed_search_replaces_the_carried_race():
    options = build("1", TIMES | {"New": 8.0})
    scripted(PROBLEMS[0], options=options, measure={"max_candidates": 100})
    settings = tunery.MeasureSettings(options=build("2", TIMES | {"A": 8.5, "New": 1.0}), max_candidates=100)
    summary = tunery.upgrade(use_ray=False, measure=settings)
    assert by_old_winner(summary) == {"A": ("slowed", True, "New")}
    assert query("SELECT solver FROM best") == [("New",)]


def test_a_solver_that_is_numbered_anew_is_published_with_its_new_number():
    scripted(PROBLEMS[0], options=build("1", params=json.dumps({"A": ["17"]})))
    [problem] = upgrade(build("2", params=json.dumps({"A": ["23"]}))).problems
    assert (problem.verdict, problem.old_params, problem.new_params) == ("kept", "17", "23")
    assert tunery.open_release("tunery-releases").select(PROBLEMS[0])[0].params == "23"


def test_problems_of_one_perf_key_are_carried_and_searched_together():
    pair = [conv(image=(side, side), stride=2, direction="data") for side in (7, 8)]
    summary = tunery.tune(*pair, conv(), providers="searching", use_ray=False)
    info = summary.work[0].profile
    assert sharing_problems(tunery.Store(), pair[:1], info) == {problem.id for problem in pair}
    choices = shared_choices(tunery.Store(), pair, info, info.build)
    assert [[one.params for one in choices[problem.id]] for problem in pair] == [["tuned-B"]] * 2


def test_a_fallback_for_a_small_workspace_is_carried_too():
    workspaces = json.dumps({"Slow": 10, "E": 1000, "D": 1000, "C": 1000})
    scripted(PROBLEMS[-1], options=build("1", workspaces=workspaces))
    upgrade(build("2", workspaces=workspaces))
    assert [one.solver for one in tunery.open_release("tunery-releases").select(PROBLEMS[-1])] == ["E", "B", "Slow"]
