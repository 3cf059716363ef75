"""Large spaces, budgets, users' own kernels, and compiling ahead."""

import logging
import math
import os
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import optuna
import pytest

import tunery
from helpers import cli, conv, query, scripted
from tunery.errors import InputError
from tunery.measure.guide import Guide, grid_points
from tunery.providers import Candidate
from tunery_kernels.custom import TunableKernel
from tunery_kernels.gpu.sensors import amd_conditions

BOWL = {"solvers": "Bowl"}


def made_up_time_ms(size, count, kind):
    """The best point is 8, 7, b. A size of 1 fails."""
    if size == 1:
        return None
    kind_loss = 0 if kind == "b" else 1
    return 1 + abs(math.log2(size) - 3) + abs(count - 7) + kind_loss


def guided_order(guide, time_ms_of):
    order = []
    while candidate := guide.ask():
        guide.tell(candidate, time_ms_of(candidate))
        order.append(candidate)
    return order


def with_params(*parameter_sets):
    return [Candidate("E", "S", params) for params in parameter_sets]


def test_the_guide_hands_out_each_candidate_once_and_finds_the_best_early():
    counts = [count for count in range(10) if count != 3]
    points = product([1, 2, 4, 8, 16], counts, "abcd")
    times_ms = {Candidate("E", "S", ",".join(map(str, point))): made_up_time_ms(*point) for point in points}
    candidates = list(times_ms)
    order = guided_order(Guide(candidates, first=[candidates[-1]]), times_ms.get)
    assert sorted(order) == sorted(candidates)
    assert order[0] == candidates[-1]
    assert order.index(Candidate("E", "S", "8,7,b")) < len(order) / 3


@pytest.mark.parametrize(
    "spelling", ["{},{}", "{}, {}", "A={},B={}", "A={};B={}", "A={}; B={};", "A={} B={}", " A={}  B={} ", "é={};ü={}"]
)
def test_each_parameter_is_an_axis_in_the_order_of_its_numbers(spelling):
    values = [(128, 4), (16, 4), (32, 0.5), (16, 16)]
    candidates = with_params(*(spelling.format(*pair) for pair in values))
    assert grid_points(candidates).tolist() == [[2, 1], [0, 1], [1, 0], [0, 2]]


def test_on_an_axis_numbers_come_before_missing_and_other_words():
    candidates = with_params("1,wide", "1,10", "1", "1,9", "1,narrow")
    assert grid_points(candidates).tolist() == [[4], [1], [2], [0], [3]]


def test_an_empty_place_in_a_comma_list_does_not_shift_the_rest():
    assert grid_points(with_params("1,,3", "1,2,3")).tolist() == [[1], [0]]


@pytest.mark.parametrize(
    "candidates",
    [
        with_params("1,2"),
        with_params("1,2", "1;2", "1 2"),
        [Candidate(f"E{number}", "S") for number in range(30)],
    ],
    ids=["one candidate", "only separators differ", "only engines differ"],
)
def test_a_space_without_an_axis_is_tried_in_its_order(candidates):
    assert guided_order(Guide(candidates, first=[]), lambda candidate: 1.0) == candidates


def test_the_guide_is_quiet_and_leaves_optunas_logging_alone(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("optuna"), "propagate", True)
    with caplog.at_level(logging.INFO, logger="optuna"):
        candidates = with_params(*(f"{number % 5},{number}" for number in range(24)))
        guided_order(Guide(candidates, first=[]), lambda candidate: 1.0)
        assert caplog.text == ""
        optuna.create_study(study_name="the caller's")
    assert "the caller's" in caplog.text


def test_exhaustive_by_default_and_clear_losers_take_two_samples():
    scripted(conv(), options=BOWL)
    assert query("SELECT count(*) FROM results") == [(1152,)]
    assert query("SELECT arg_min(params, rank) FROM results") == [("13,4,7",)]
    assert query("SELECT median(len(samples_ms)) FROM results") == [(2,)]


def test_a_large_space_is_searched_and_starts_from_a_similar_problems_winner():
    scripted(conv(), options=BOWL, measure={"max_candidates": 200})
    assert query("SELECT complete, count(*) FROM results GROUP BY ALL") == [(True, 200)]
    assert query("SELECT arg_min(params, rank) FROM results") == [("13,4,7",)]
    scripted(conv(k=8), options=BOWL, measure={"max_candidates": 2})
    assert query("SELECT DISTINCT params FROM best") == [("13,4,7",)]


def test_under_a_budget_a_hang_is_cut_short_and_not_blamed():
    summary = scripted(conv(), options={"solvers": "Slow,Hang"}, budget_s=4)
    assert summary.remaining == 1
    assert ("Hang", "timeout") not in query("SELECT solver, status FROM results")


def test_a_flushed_cache_is_another_timing_method():
    assert scripted(conv()).measured == 1
    assert scripted(conv(), measure={"flush_cache": True}).measured == 1
    assert scripted(conv(), measure={"flush_cache": True}).measured == 0
    assert query("SELECT DISTINCT method FROM results ORDER BY method") == [("scripted",), ("scripted+flushed",)]


def scaling(**changes):
    """A user's kernel that triples its input, and is wrong where EACH is 4."""
    Path("scale.cu").write_text("""
        struct Scale { float factor; const float* x; float* y; };
        extern "C" __global__ void scale(Scale p) {
            for (int i = 0; i < EACH; i++) {
                int at = (blockIdx.x * THREADS + threadIdx.x) * EACH + i;
                if (EACH != 4 || i < 3) p.y[at] = p.factor * p.x[at];
            }
        }""")
    declaration = {
        "source": "scale.cu",
        "name": "scale",
        "inputs": {"x": ((256,), "fp32")},
        "outputs": {"y": ((256,), "fp32")},
        "arguments": [np.float32(3), "x", "y"],
        "space": {"THREADS": [32, 128], "EACH": [1, 2, 4]},
        "constraints": [lambda params: params.THREADS * params.EACH <= 256],
        "grid": lambda params: [256 // (params.THREADS * params.EACH)],
        "block": lambda params: [params.THREADS],
        "reference": lambda x: 3 * x,
    }
    return TunableKernel(**declaration | changes)


@pytest.mark.skipif(not shutil.which("g++"), reason="emulating a GPU needs g++")
def test_a_users_kernel_is_checked_raced_published_and_run():
    kernel = scaling()
    Path("scale.cu").unlink()  # workers do not need the file
    options = {
        "providers": ["emulated-custom"],
        "use_ray": False,
        "publish": tunery.PublishOptions(allow_unverified=True),
    }
    release = kernel.tune(**options).release
    assert query("SELECT params FROM results WHERE status = 'wrong_result'") == [("32,4",)]
    assert query("SELECT checked, count(*) FROM results GROUP BY ALL ORDER BY ALL") == [(False, 1), (True, 4)]
    assert kernel.tune(**options).measured == 0
    assert tunery.verify(release) == []
    with tunery.open_release(release).select(kernel.problem).load(kernel.options) as loaded:
        assert loaded.run(x=np.arange(256))[255] == 765


@pytest.mark.parametrize(
    "changes, cause",
    [
        ({"arguments": [3, "x", "y"]}, "np.int32"),
        ({"constraints": [lambda params: False]}, "no combination"),
        ({"space": dict.fromkeys("ABC", range(1000))}, "the limit is"),
        ({"outputs": {"x": ((1,), "fp32")}}, "cannot be both"),
    ],
)
def test_a_bad_declaration_is_refused(changes, cause):
    with pytest.raises(InputError, match=cause):
        scaling(**changes)


def test_compile_fills_the_cache_without_a_gpu():
    pytest.importorskip("cuda.bindings")
    Path("model.txt").write_text("conv -n 1 -c 4 -H 8 -W 8 -k 4 -y 1 -x 1 -F 1")
    done = cli("compile", "model.txt", "--target", "sm90_132", env=os.environ | {"TUNERY_CACHE": "cache"})
    codes = [path.read_bytes() for path in Path("cache").glob("kernels/*/*") if not path.suffix]
    assert f"{len(codes) - 2} candidates are in the cache" in done.stderr
    assert {code[:4] for code in codes} == {b"\x7fELF"}
    unknown_target = cli("compile", "model.txt", "--target", "mi300", expect=2)
    assert "such as gfx942130" in unknown_target.stderr
    unable_provider = cli("compile", "model.txt", "--target", "sm90_132", "--provider", "cpu", expect=2)
    assert "only on its device" in unable_provider.stderr


def test_amds_clock_is_read_from_sysfs(tmp_path):
    assert amd_conditions(tmp_path).clock_mhz is None
    (tmp_path / "hwmon/hwmon3").mkdir(parents=True)
    (tmp_path / "hwmon/hwmon3/freq1_input").write_text("1700000000\n")
    assert amd_conditions(tmp_path).clock_mhz == 1700
