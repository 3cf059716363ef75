"""Kernels that are wrong in realistic ways are never published, and unusual right ones are never blamed."""

from contextlib import closing
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from flawed_provider import RIGHT, WRONG, FlawedProvider

import tunery
from helpers import check_candidates, faults, query
from tunery.measure.checking.checker import Checker
from tunery.measure.checking.input_sets import write_input_sets
from tunery.measure.device_buffers import DeviceBuffers
from tunery.measure.jobs import Timed
from tunery.measure.problem_data import write_problem_data
from tunery.measure.shortlist import shortlist
from tunery.providers import Candidate, Setup

DTYPES = ("fp32", "fp16", "bf16")
# Each sums thousands of terms.
PROBLEMS = {
    "convolution": lambda dtype: tunery.convolution(n=1, c=512, k=4, image=(4, 4), filter=3, pad=1, dtype=dtype),
    "weight gradient": lambda dtype: tunery.convolution(
        n=256, c=2, k=4, image=(4, 4), filter=3, pad=1, dtype=dtype, direction="weights"
    ),
    "matmul": lambda dtype: tunery.matmul(m=8, n=8, k=4096, dtype=dtype),
    "attention": lambda dtype: tunery.attention(batch=1, heads=1, queries=16, keys=2048, features=16, dtype=dtype),
    "layer norm": lambda dtype: tunery.layer_norm(rows=4, features=4096, dtype=dtype),
}


def flawed(*problems, solvers, **measure):
    settings = tunery.MeasureSettings(options={"solvers": solvers}, **measure)
    return tunery.tune(*problems, providers="flawed", use_ray=False, measure=settings)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """The folder of one run with all solvers on all problems."""
    folder = tmp_path_factory.mktemp("flawed")
    problems = [build(dtype) for build in PROBLEMS.values() for dtype in DTYPES]
    tunery.tune(*problems, providers="flawed", use_ray=False, store=folder / "store", out=folder / "out")
    return folder


def test_no_wrong_kernel_is_in_the_release_and_no_right_one_is_blamed(tuned):
    plans = pq.read_table(tuned / "out/current/scripted/plans.parquet").to_pylist()
    assert {row["solver"] for row in plans} == set(RIGHT)
    assert len({row["problem_id"] for row in plans}) == len(PROBLEMS) * len(DTYPES)
    outcomes = query("SELECT DISTINCT solver, status FROM results", tuned / "store")
    assert set(outcomes) == {(name, "ok") for name in RIGHT} | {(name, "wrong_result") for name in WRONG}

    # All in one test, so that the run is made once however the tests are shared out.
    assert query("SELECT DISTINCT check_level FROM results WHERE status = 'ok'", tuned / "store") == [("thorough",)]
    named = query("SELECT DISTINCT solver, failed_check FROM results WHERE status <> 'ok'", tuned / "store")
    assert [(solver, check) for solver, check in named if WRONG[solver] and check not in WRONG[solver]] == []


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "problem",
    [
        lambda dtype: tunery.convolution(n=1, c=3, k=2, image=(4, 8), filter=3, pad=1, dtype=dtype),
        lambda dtype: tunery.matmul(m=4, n=8, k=16384, dtype=dtype),
        lambda dtype: tunery.attention(batch=1, heads=2, queries=32, features=24, causal=True, dtype=dtype),
        lambda dtype: tunery.layer_norm(rows=1, features=64, dtype=dtype, rms=True),
    ],
)
def test_other_shapes_are_judged_alike(problem, dtype):
    steady = [name for name in (*RIGHT, *WRONG) if name not in ("WrongLater", "WrongOneInTen")]
    provider = FlawedProvider(Setup(Path(), {"solvers": ",".join(steady)}))
    checks = check_candidates(provider, problem(dtype))
    assert set(faults(checks)) == {candidate for candidate in checks if candidate.solver in WRONG}


def test_a_kernel_whose_first_launch_was_the_wrong_one_does_not_pass_for_summing_in_16_bits():
    problem = tunery.matmul(m=8, n=8, k=1024, dtype="fp16")
    provider = FlawedProvider(Setup(Path()))
    launches = []
    plain = provider.prepare(problem, Candidate("", "Plain"), b"")
    scaled = provider.prepare(problem, Candidate("", "Scaled"), b"")

    def bind(addresses, workspace):
        launches.append(scaled.bind(addresses, workspace))
        right = plain.bind(addresses, workspace)
        return lambda: launches.pop()() if launches else right()

    provider.prepare = lambda *_: tunery.providers.Kernel(bind)
    data = write_problem_data(problem, Path("data"), verify=True)
    with closing(DeviceBuffers(provider, problem, data)) as buffers:
        buffers.load(Candidate("", "Once"), b"")
        check = Checker(buffers, Candidate("", "Once")).check_thoroughly(write_input_sets(problem, data))
    assert check.failed_check == "repeats"


def test_sums_in_16_bits_are_recorded_and_can_be_forbidden():
    problem = PROBLEMS["weight gradient"]("bf16")
    allowed = flawed(problem, solvers="Plain,RoundedSums")
    assert query("SELECT solver, math FROM latest ORDER BY place") == [("RoundedSums", "bf16"), ("Plain", "")]
    assert tunery.open_release(allowed.release).select(problem)[0].solver == "RoundedSums"

    assert flawed(problem, solvers="Plain,RoundedSums", allow_16_bit_sums=False).measured == 1
    assert query("SELECT solver, status FROM latest ORDER BY place") == [("Plain", "ok"), ("RoundedSums", "skipped")]


def test_only_thoroughly_checked_candidates_are_published():
    settings = tunery.MeasureSettings(options={"solvers": "Slow,Bowl"}, max_candidates=40)
    problem = tunery.matmul(m=2, n=2, k=2)
    release = tunery.tune(problem, providers="scripted", use_ray=False, measure=settings).release
    thorough = query("SELECT solver, params FROM results WHERE check_level = 'thorough' ORDER BY place")
    assert [(ranked.solver, ranked.params) for ranked in tunery.open_release(release).select(problem)] == thorough
    assert query("SELECT count(*) > 20 FROM results WHERE check_level = 'quick'") == [(True,)]


def test_the_shortlist_has_what_a_library_may_fall_back_on():
    workspaces = {"A1": 9, "A2": 9, "A3": 9, "B1": 9, "C1": 9, "A4": 5, "D1": 7, "E1": 0, "F1": 0, "B": 9}
    ranking = [Timed(Candidate("", name[0], name[1:]), (1.0,), workspace) for name, workspace in workspaces.items()]
    chosen = shortlist(ranking, default=Candidate("", "D", "1"), runners_up=1)
    assert [candidate.solver + candidate.params for candidate in chosen] == ["A1", "D1", "A4", "E1", "B1", "B"]
    more = shortlist(ranking, default=Candidate("", "D", "1"), runners_up=2)
    assert {candidate.solver + candidate.params for candidate in more if candidate not in chosen} == {"A2", "C1"}
