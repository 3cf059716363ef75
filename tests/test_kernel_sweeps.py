"""A user's kernel over many shapes, and the table of its configs."""

import json
import random
import runpy
import shutil
import subprocess
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

import tunery
from helpers import query
from tunery.errors import InputError
from tunery_kernels.custom import ConfigTable, KernelSweep, TableEntry, TunableKernel, covering
from tunery_kernels.custom.covering import smallest_cover

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")

SOURCE = """
    struct Scale { const float* x; float* y; long long size; };
    extern "C" __global__ void scale(Scale p) {
        int at = blockIdx.x * THREADS + threadIdx.x;
        if (at < p.size) p.y[at] = 3 * p.x[at];
    }"""
# Each size has its own winner. 16 is good enough for the first two, and 8 only for the last.
TIMES = {
    64: {"2": 1.0, "4": 1.5, "8": 1.5, "16": 1.03},
    96: {"2": 1.5, "4": 1.0, "8": 1.5, "16": 1.04},
    128: {"2": 1.5, "4": 1.5, "8": 1.0, "16": 1.2},
}


def scaling(size, **changes):
    Path("scale.cu").write_text(SOURCE)
    declaration = {
        "source": "scale.cu",
        "name": "scale",
        "inputs": {"x": ((size,), "fp32")},
        "outputs": {"y": ((size,), "fp32")},
        "arguments": ["x", "y", np.int64(size)],
        "space": {"THREADS": [2, 4, 8, 16]},
        "grid": lambda point: [size // point.THREADS],
        "block": lambda point: [point.THREADS],
        "reference": lambda x: 3 * x,
    }
    return TunableKernel(**declaration | changes)


def tuned(max_loss=0.05, declare=scaling, measure=None, **options):
    texts = {name: json.dumps(value) for name, value in ({"times": TIMES} | options).items()}
    settings = tunery.MeasureSettings(options=texts, **measure or {})
    sweep = KernelSweep(declare, {"size": "64..128/32"})
    return sweep.tune(max_loss=max_loss, providers="scripted-custom", use_ray=False, measure=settings)


def threads_of(summary):
    (table,) = summary.tables
    return [table.configs[entry.config]["THREADS"] for entry in table.entries]


def test_the_loss_decides_how_many_configs_there_are_and_nothing_is_measured_twice():
    first = tuned()
    assert threads_of(first) == [16, 16, 8]
    assert [round(entry.loss, 2) for entry in first.tables[0].entries] == [0.03, 0.04, 0]
    assert first.tables[0].is_fewest
    confirmed = query("SELECT count(*) FROM stored_retimed")
    again = tuned()
    assert (again.tuning.measured, again.tables) == (0, first.tables)
    assert query("SELECT count(*) FROM stored_retimed") == confirmed
    assert threads_of(tuned(max_loss=0)) == [2, 4, 8]
    assert threads_of(tuned(max_loss=0.25)) == [16, 16, 16]


def test_a_config_that_was_lucky_in_its_race_is_not_kept():
    assert threads_of(tuned(later_times={96: {"16": 1.1}})) == [2, 4, 8]


def test_a_config_that_no_race_checked_thoroughly_is_checked_before_it_serves():
    """Twelve others are faster on each shape, so it is on no shortlist."""
    times = {size: {str(size + n): 1 + n / 1000 for n in range(12)} | {"1": 1.04} for size in TIMES}

    def declare(size):
        return scaling(size, space={"THREADS": list(map(int, times[size]))}, grid=lambda point: [1])

    summary = tuned(declare=declare, times=times, subtly_wrong={128: ["1"]})
    assert query("SELECT DISTINCT check_level FROM results WHERE params = '1' AND status = 'ok'") == [("quick",)]
    assert threads_of(summary) == [1, 1, 128]
    assert query("SELECT params FROM wrong_candidates") == [("1",)]


def test_a_shape_that_nothing_solves_is_named(caplog):
    summary = tuned(times=TIMES | {96: {}})
    assert threads_of(summary) == [2, 8]
    assert summary.tables[0].missing == [{"size": 96}]
    assert "lacks 1 shapes, such as size=96" in caplog.text


def is_cover(configs, choices):
    return all(choice.keys() & configs for choice in choices)


@pytest.mark.parametrize("seed", range(20))
def test_no_cover_is_smaller(seed):
    draw = random.Random(seed)
    choices = [{name: draw.random() for name in draw.sample("abcdefghij", draw.randint(1, 4))} for _ in range(12)]
    cover = smallest_cover(choices)
    assert is_cover(cover.configs, choices)
    assert not any(is_cover(set(fewer), choices) for fewer in combinations("abcdefghij", len(cover.configs) - 1))


def test_without_time_to_solve_the_cover_is_still_small_and_says_that_it_is_unproved(monkeypatch):
    monkeypatch.setattr(covering, "_MAX_SOLVING_S", 0.0)
    draw = random.Random(0)
    choices = [dict.fromkeys(map(str, draw.sample(range(200), 20)), 0.0) for _ in range(200)]
    cover = smallest_cover(choices)
    assert is_cover(cover.configs, choices)
    assert len(cover.configs) < 25
    assert not cover.is_fewest


def test_of_two_covers_the_faster_is_taken():
    assert smallest_cover([{"a": 0.04, "b": 0.01}, {"a": 0.03, "b": 0.02}]).configs == {"b"}


@pytest.mark.parametrize(
    "declare, sizes, cause",
    [
        (scaling, {}, "needs sizes"),
        (scaling, [], "needs sizes"),
        (scaling, {"size": "8..1"}, "size: the range 8..1 ends before"),
        (scaling, {"a": "1..100", "b": "1..100"}, "10,000 points, and the limit is 4,096"),
        (scaling, [{"size": 8}, {"length": 8}], "shape 2 must be a dict of sizes with the same names"),
        (scaling, [8], "shape 1 must be a dict"),
        (scaling, [{"size": 1.5}], "size of shape 1"),
        (scaling, {"a b": 1}, "must be an identifier"),
        (scaling, [{"size": 0}], "size=0: each of the dims"),
        (lambda size: None, {"size": 8}, "must return a TunableKernel"),
        (lambda size: scaling(size, name=f"scale{size}"), {"size": [8, 16]}, "size=16: .* differ from those of size=8"),
    ],
)
def test_a_bad_sweep_is_refused(declare, sizes, cause):
    with pytest.raises(InputError, match=cause):
        KernelSweep(declare, sizes)


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"max_loss": 5}, "from 0 to 1"),
        ({"max_loss": "5%"}, "such as 0.05"),
        ({"measure": {"verify": False}}, "checked"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        tuned(**options)


def run_c(body, compiler="gcc", standard="c99", suffix=".c"):
    Path("main" + suffix).write_text(f'#include <stdio.h>\n#include "made.h"\nint main(void) {{ {body} }}\n')
    flags = [f"-std={standard}", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    subprocess.run([compiler, *flags, "main" + suffix, "-o", "main"], check=True)
    return subprocess.check_output(["./main"], text=True)


def made_up_table():
    shapes = [(m, n) for m in (1, 8, 1 << 40) for n in (2, 3, 5)]
    entries = [TableEntry({"int": m, "n": n}, n % 2, (n, 1, 1), (32, 2, 1), 0, 1.0, 0.0) for m, n in shapes]
    configs = [{"TYPE": "float", "TILE": np.int64(4)}, {"TYPE": "double", "TILE": 8}]
    facts = {"kernel": "a */ kernel", "device": "card", "arch": "sm_90", "build": "1", "synthetic": True}
    return ConfigTable(**facts, max_loss=0.05, is_fewest=True, configs=configs, entries=entries, missing=[])


@needs_compiler
@pytest.mark.parametrize("language", [("gcc", "c99", ".c"), ("g++", "c++11", ".cpp")])
def test_the_header_finds_exactly_the_shapes_of_the_json(language):
    made_up_table().write("made")
    body = """
        const long long ms[] = {0, 1, 2, 8, 9, 1LL << 40, 1LL << 41};
        for (int i = 0; i < 7; i++) for (int n = 0; n < 7; n++) {
            const made_entry* entry = made_find(ms[i], n);
            if (entry) printf("%lld %d %d %u\\n", ms[i], n, entry->config, entry->grid[0]);
        }
        #define SHOW(config, TYPE, TILE) printf("%d %d\\n", config, (int)sizeof(TYPE[TILE]));
        MADE_CONFIGS(SHOW)"""
    entries = json.loads(Path("made.json").read_text())["entries"]
    expected = [f"{one['sizes']['int']} {one['sizes']['n']} {one['config']} {one['grid'][0]}" for one in entries]
    assert run_c(body, *language).splitlines() == [*expected, "0 16", "1 64"]
    assert "synthetic" in Path("made.h").read_text()


def test_a_table_that_c_could_not_use_is_not_written():
    with pytest.raises(InputError, match="no suffix"):
        made_up_table().write("made.h")
    with pytest.raises(InputError, match="on any shape"):
        replace(made_up_table(), entries=[]).write("made")
    assert not list(Path().glob("made*"))


@needs_compiler
def test_from_source_to_header_with_configs_that_are_wrong_on_some_shapes():
    """The grid is rounded down, so a block that does not divide the size leaves the end unwritten."""
    sweep = KernelSweep(scaling, [{"size": 36}, {"size": 64}, {"size": 18}, {"size": 36}])
    Path("scale.cu").unlink()
    (table,) = sweep.tune(max_loss=1, providers="emulated-custom", use_ray=False).tables
    assert table.synthetic
    assert [entry.sizes["size"] for entry in table.entries] == [18, 36, 64]
    table.write("made")
    body = """for (int size = 0; size < 99; size++) {
        const made_entry* entry = made_find(size);
        if (entry) printf("%u ", entry->grid[0] * entry->block[0]);
    }"""
    assert run_c(body).split() == ["18", "36", "64"]


@pytest.mark.gpu
def test_the_example_on_a_gpu():
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples/kernel_table.py"), run_name="__main__")
    table = example["table"]
    assert len(table.configs) < len(table.entries) == len(example["sweep"].kernels)
    assert max(entry.loss for entry in table.entries) <= table.max_loss
    assert json.loads(Path("row_sums_table.json").read_text())["synthetic"] is False
