"""Large spaces, budgets, users' own kernels, and compiling ahead."""

import math
import os
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import tunery
from helpers import cli, conv, query, scripted
from tunery.errors import InputError
from tunery.measure.guide import Guide
from tunery.providers import Candidate
from tunery_kernels.custom import TunableKernel
from tunery_kernels.gpu.sensors import amd_conditions

BOWL = {"solvers": "Bowl"}


def test_the_guide_hands_out_each_candidate_once_and_finds_the_best_early():
    points = {
        Candidate("E", "S", ",".join(map(str, p))): p for p in product([1, 2, 4, 8, 16], range(10), "abcd") if p[1] != 3
    }
    guide, order = Guide(list(points), first=list(points)[-1:]), []
    while candidate := guide.ask():
        size, count, kind = points[candidate]
        guide.tell(candidate, None if size == 1 else 1 + abs(math.log2(size) - 3) + abs(count - 7) + (kind != "b"))
        order.append(candidate)
    assert sorted(order) == sorted(points)
    assert order[0] == list(points)[-1]
    assert order.index(Candidate("E", "S", "8,7,b")) < len(order) / 3


def test_exhaustive_by_default_and_clear_losers_take_two_samples():
    scripted(conv(), options=BOWL)
    assert query("SELECT count(*), arg_min(params, rank), median(len(samples_ms)) FROM results") == [
        (1152, "13,4,7", 2)
    ]


def test_a_large_space_is_searched_and_starts_from_a_similar_problems_winner():
    scripted(conv(), options=BOWL, measure={"max_candidates": 200})
    assert query("SELECT count(*), arg_min(params, rank), bool_and(complete) FROM results") == [(200, "13,4,7", True)]
    scripted(conv(k=8), options=BOWL, measure={"max_candidates": 2})
    assert query("SELECT DISTINCT params FROM best") == [("13,4,7",)]


def test_under_a_budget_a_hang_is_cut_short_and_not_blamed():
    summary = scripted(conv(), options={"solvers": "Slow,Hang"}, budget_s=4)
    assert summary.remaining == 1
    assert ("Hang", "timeout") not in query("SELECT solver, status FROM results")


def test_a_flushed_cache_is_another_timing_method():
    assert [scripted(conv(), measure={"flush_cache": flushed}).measured for flushed in (False, True, True)] == [1, 1, 0]
    assert query("SELECT DISTINCT method FROM results ORDER BY method") == [("scripted",), ("scripted+flushed",)]


def scaling(**changes):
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
        "grid": lambda p: [256 // (p.THREADS * p.EACH)],
        "block": lambda p: [p.THREADS],
        "reference": lambda x: 3 * x,
    }
    return TunableKernel(**declaration | {"constraints": [lambda p: p.THREADS * p.EACH <= 256]} | changes)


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
    assert query("SELECT count(*), count(*) FILTER (checked) FROM results") == [(5, 4)]
    assert kernel.tune(**options).measured == 0
    assert tunery.verify(release) == []
    with tunery.open_release(release).select(kernel.problem).load(kernel.options) as loaded:
        assert loaded.run(x=np.arange(256))[255] == 765


@pytest.mark.parametrize(
    "changes, cause",
    [
        ({"arguments": [3, "x", "y"]}, "np.int32"),
        ({"constraints": [lambda p: False]}, "no combination"),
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
    assert "such as gfx942130" in cli("compile", "model.txt", "--target", "mi300", expect=2).stderr
    assert (
        "only on its device"
        in cli("compile", "model.txt", "--target", "sm90_132", "--provider", "cpu", expect=2).stderr
    )


def test_amds_clock_is_read_from_sysfs(tmp_path):
    assert amd_conditions(tmp_path).clock_mhz is None
    (tmp_path / "hwmon/hwmon3").mkdir(parents=True)
    (tmp_path / "hwmon/hwmon3/freq1_input").write_text("1700000000\n")
    assert amd_conditions(tmp_path).clock_mhz == 1700
