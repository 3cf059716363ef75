"""Real hipBLASLt on the null device. No kernel executes, and every time is synthetic."""

import json
import shlex
from itertools import pairwise
from pathlib import Path

import pytest

import tunery
from helpers import query
from null_device import MI210, NullDevice
from tunery.inputs.listing import problem_lines

pytestmark = pytest.mark.rocm

RX9070 = NullDevice("gfx1201", 32, "gfx1201_32")
SMALL = "-m 256 -n 64 -k 512 --transA T"
FP8 = "--a_type f8_r --b_type f8_r --c_type bf16_r --d_type bf16_r --scaleA 1 --scaleB 1"
CALLS = {
    MI210: [
        f"{SMALL} -r bf16_r",
        f"{SMALL} -r bf16_r --bias_vector --activation_type gelu --lda 520",
        "-m 96 -n 50 -k 50 --batch_count 12 -r f16_r",
        "-m 200 -n 304 -k 100 --transB T --beta 1 -r f32_r",
    ],
    RX9070: [f"{SMALL} {FP8}", f"{SMALL} -r f16_r --bias_vector"],
}


def application(device):
    """Real hipblaslt-bench asks the heuristic as a framework does, and launches each call twice."""
    once = "--workspace 79691775 --iters 1 --cold_iters 1"
    return "; ".join(f"hipblaslt-bench {flags} {once} >/dev/null" for flags in CALLS[device])


@pytest.mark.parametrize("device", CALLS, ids=lambda device: device.base)
def test_hipblaslts_log_is_tuned_and_it_then_picks_the_published_solution_of_every_row(device):
    untuned = device.run("sh", "-c", application(device), HIPBLASLT_LOG_MASK="32")
    Path("model.log").write_text(untuned.stderr)
    assert len(tunery.read_problems("model.log", strict=True)) == len(CALLS[device])
    device.tune("model.log", "--provider", "hipblaslt", "--no-verify", "--allow-unverified")
    assert query("SELECT DISTINCT status, solver[:5] FROM results") == [("ok", "Cijk_")]

    exports = device.tunery("env", "tunery-releases").stdout
    (path,) = Path("tunery-releases/current").glob("*/hipblaslt/hipblaslt_override.txt")
    rows = [line.split(",") for line in path.read_text().splitlines()[2::2]]
    published = {(*row[4:7], row[17]): row[34] for row in rows}

    def picks(log):
        calls = [shlex.split(line) for line in log.splitlines() if line.startswith("hipblaslt-bench")]
        values = [dict(pairwise(words)) for words in calls]
        return {((one["-m"], one["-n"], one["-k"], one["--a_type"]), one["--solution_index"]) for one in values}

    tuned = device.run("sh", "-c", exports + application(device), HIPBLASLT_LOG_MASK="32")
    assert picks(tuned.stderr) == set(published.items())
    assert picks(untuned.stderr).isdisjoint(published.items())
    defaults = {params for (params,) in query("SELECT params FROM results WHERE is_default")}
    assert defaults == {index for _, index in picks(untuned.stderr)}
    assert f"about {len(CALLS[device])} problems" in device.tunery("verify", "--live", "tunery-releases").stderr

    other = "hipblaslt-bench -m 32 -n 32 -k 32 --iters 1 --cold_iters 0 >/dev/null"
    device.tunery("capture", "--release", "tunery-releases", "--", "sh", "-c", f"{application(device)}; {other}")
    lines = map(json.loads, Path("tunery-capture.jsonl").read_text().splitlines())
    assert sorted(line["lookup"] for line in lines) == [*["hit"] * len(CALLS[device]), "miss"]
    counts = {entry.problem: entry.calls for entry in tunery.read_problems("tunery-capture.jsonl")}
    assert all(counts[entry.problem] == entry.calls for entry in tunery.read_problems("model.log"))


def test_real_hipblaslt_runs_the_bench_command_of_a_problem_as_that_problem():
    problem = tunery.gemm(m=64, n=32, k=48, trans="TN", lda=56, batch=2, dtype="fp16", bias_type="fp16", beta=0.5)
    (command,) = problem_lines(tunery.read_problems(problem), "hipblaslt-bench")
    Path("log").write_text(MI210.run(*command.split(), HIPBLASLT_LOG_MASK="32").stderr)
    assert tunery.read_problems("log").problems == [problem]
