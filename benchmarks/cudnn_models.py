"""Whole `tunery tune` processes on `cudnn`, with cold caches. It needs a GPU.

    python benchmarks/cudnn_models.py mobilenetv2:dtype=fp16,layout=nhwc flux.single_gpu.txt
    python benchmarks/cudnn_models.py "resnet50:dtype=fp16,layout=nhwc resnet50 --timeout 15s --no-prefect"
    python benchmarks/cudnn_models.py --compare-every 4 wan2_1.default.txt

Each argument is one run: its inputs, and then any flags. With --compare-every N, every Nth problem of each run is then
tuned without skipping, and the two winners are timed afresh.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
from itertools import takewhile
from pathlib import Path

from common import candidate_of, cold_seconds, retimed

import tunery
from tunery.problems.serialisation import problem_to_text
from tunery.providers import Setup, provider_class

PROVIDER = "cudnn"
RETIMING_ROUNDS = 30
EXHAUSTIVE_FLAGS = ["--exhaustive", "--timeout", "15s", "--no-prefect", "--no-ray"]


def tune_arguments(words, folder):
    """For Python. The release will be in the folder's `out`."""
    places = ["--store", folder / "store", "--out", folder / "out"]
    return ["-m", "tunery_flows", "tune", *words, "--provider", PROVIDER, *places]


def entries_of(run):
    inputs = takewhile(lambda word: not word.startswith("--"), shlex.split(run))
    return list(tunery.read_problems(*inputs))


def exhaustive_release(entries, folder):
    problems = folder / "problems.txt"
    problems.write_text("".join(f"{problem_to_text(entry.problem)}\n" for entry in entries))
    subprocess.run([sys.executable, *tune_arguments([problems, *EXHAUSTIVE_FLAGS], folder)], check=True)
    return tunery.open_release(folder / "out")


def compare(provider, entries, ours, exhaustive):
    """A phrase that says how the call-weighted times of two releases' winners compare."""
    ours_ms = exhaustive_ms = 0.0
    worst = 0.0
    for entry in entries:
        winners = [(provider, candidate_of(release.select(entry.problem)[0])) for release in (ours, exhaustive)]
        times_ms = retimed(entry.problem, winners, RETIMING_ROUNDS)
        one_ms, other_ms = (times_ms[winner] for winner in winners)
        ours_ms += entry.calls * one_ms
        exhaustive_ms += entry.calls * other_ms
        worst = max(worst, one_ms / other_ms)
    return f"{ours_ms / exhaustive_ms:.4f}x the exhaustive winners' time on {len(entries)}, at worst {worst:.3f}x"


def compare_all(folders, step, scratch):
    chosen = {run: entries_of(run)[::step] for run in folders}
    exhaustive = exhaustive_release([entry for entries in chosen.values() for entry in entries], scratch)
    provider = provider_class(PROVIDER)(Setup(scratch))
    for run, folder in folders.items():
        print(f"{run}: {compare(provider, chosen[run], tunery.open_release(folder / 'out'), exhaustive)}", flush=True)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--compare-every", type=int, metavar="N")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep each run's store and release in FOLDER/N")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folders = {run: Path(arguments.keep or name, str(number)) for number, run in enumerate(arguments.runs)}
        for run, folder in folders.items():
            print(f"{run}: {cold_seconds(*tune_arguments(shlex.split(run), folder)):.1f} s", flush=True)
        if arguments.compare_every:
            compare_all(folders, arguments.compare_every, Path(name))


if __name__ == "__main__":
    main()
