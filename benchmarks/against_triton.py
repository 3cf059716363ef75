"""Tunery beside `triton.autotune`, on the application triton_kernels.py. It needs a GPU.

    python benchmarks/against_triton.py matmul others

Times are of whole processes, and each side starts with empty caches. Both winners are then timed afresh, in turn, by
Triton's own `do_bench`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import triton.testing
import triton_kernels

import tunery

ROUNDS = 11
COUNTS = "SELECT solver, status, checked_against, count(*), max(error) FROM latest GROUP BY ALL ORDER BY ALL"
TUNERY = [sys.executable, "-m", "tunery_flows"]
# Attention is checked against a reference, and the others by agreement.
TUNING_FILE = """
from torch.nn.functional import scaled_dot_product_attention as attend

REFERENCES = {"attention": lambda q, k, v: {"out": attend(q.float(), k.float(), v.float(), is_causal=True)}}
"""


def timed(command, folder, variables):
    """Its wall time and its output."""
    started = time.perf_counter()
    done = subprocess.run(
        command, cwd=folder, env=os.environ | variables, stdout=subprocess.PIPE, text=True, check=True
    )
    return time.perf_counter() - started, done.stdout


def empty_caches(folder):
    return {
        "TRITON_CACHE_DIR": str(folder / "triton"),
        "TUNERY_CACHE": str(folder / "tunery"),
        "CUDA_CACHE_DISABLE": "1",
    }


def run_application(application, folder, variables, title):
    wall_s, output = timed(application, folder, variables)
    calls = [json.loads(line) for line in output.splitlines()]
    firsts = " ".join(f"{call['first_s']:.2f}" for call in calls)
    print(f"{title}: {wall_s:.1f} s; first calls {firsts} s; {sum(call['has_tuned'] for call in calls)} tuned")
    return wall_s, calls


def tune(name, application, folder):
    variables = empty_caches(folder / "ours")
    (folder / "tuning.py").write_text(TUNING_FILE)
    flags = ["--provider", "triton"]  # the application's own check has products and attention for other providers
    flags += ["--option", "triton_file=tuning.py"] if name == "others" else []
    capture_s, _ = timed([*TUNERY, "capture", "--", *application], folder, variables)
    tune_s, summary = timed([*TUNERY, "tune", "tunery-capture.jsonl", *flags], folder, variables)
    print(summary)
    print(f"Tunery: capture {capture_s:.1f} s, tune {tune_s:.1f} s")
    print(*tunery.sql(COUNTS, store=folder / "tunery-store").to_pylist(), sep="\n")
    return capture_s, tune_s


def retimed_ms(call, configs):
    launches = [partial(call.kernel.fn[call.grid], *call.arguments, **config) for config in configs]
    bench = partial(triton.testing.do_bench, warmup=5, rep=25, return_mode="median")
    rounds = [[bench(launch) for launch in launches] for _ in range(ROUNDS)]
    return [median(times_ms) for times_ms in zip(*rounds, strict=True)]


def compare(name, folder, only_ours):
    application = [sys.executable, triton_kernels.__file__, name]
    capture_s, tune_s = tune(name, application, folder)
    released = empty_caches(folder / "deployed")
    released |= json.loads(timed([*TUNERY, "env", "tunery-releases", "--format", "json"], folder, released)[1])
    _, ours = run_application(application, folder, released, "Under the release")
    print(*ours, sep="\n")
    if only_ours:
        return
    run_application(application, folder, released, "Started again")
    triton_s, theirs = run_application(application, folder, empty_caches(folder / "theirs"), "triton.autotune")
    print(f"Tuning is {triton_s / tune_s:.2f}x as fast, and {triton_s / (capture_s + tune_s):.2f}x with the capture")

    os.environ["TRITON_CACHE_DIR"] = str(folder / "ours" / "triton")
    ratios = []
    for call, our, their in zip(triton_kernels.CALLS[name](), ours, theirs, strict=True):
        our_ms, their_ms = retimed_ms(call, [our["config"], their["config"]])
        ratios.append(their_ms / our_ms)
        same = "the same config" if our["config"] == their["config"] else f"Triton's {their['config']}"
        errors = f"errors {our['error']:.1e} and {their['error']:.1e}"
        print(f"{call.name}: ours {our_ms:.4f} ms, Triton's {their_ms:.4f} ms, {ratios[-1]:.3f}x; {errors}; {same}")
    print(f"Our winners are {geometric_mean(ratios):.3f}x as fast as Triton's, whether or not those are right")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="+", choices=triton_kernels.CALLS)
    parser.add_argument("--only-ours", action="store_true")
    arguments = parser.parse_args()
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as folder:
            compare(name, Path(folder), arguments.only_ours)
