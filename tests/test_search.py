"""Large spaces, budgets, users' own kernels, and compiling ahead."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import tunery
from helpers import cli, conv, query, scripted
from tunery.errors import InputError
from tunery_kernels.custom import TunableKernel
from tunery_kernels.gpu.sensors import amd_conditions

BOWL = {"solvers": "Bowl"}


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
    assert f"{len(codes) - 3} candidates are in the cache" in done.stderr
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
