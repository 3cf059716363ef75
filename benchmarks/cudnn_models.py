"""Whole `tunery tune` processes on `cudnn`, with cold caches. It needs a GPU.

    python benchmarks/cudnn_models.py mobilenetv2:dtype=fp16,layout=nhwc flux.single_gpu.txt
    python benchmarks/cudnn_models.py "resnet50:dtype=fp16,layout=nhwc resnet50 --timeout 15s --no-prefect"
    python benchmarks/cudnn_models.py --exhaustive kept wan2_1.default.txt

Each argument is one run: its inputs, and then any flags. With --exhaustive, the winners are timed afresh beside those
of a run without skipping. Such a run is slow, so its release is kept in the named folder, and is used again from there.
"""

import argparse
import shlex
import tempfile
from itertools import takewhile
from pathlib import Path

from common import candidate_of, cold_seconds, retimed

import tunery
from tunery.providers import Setup, provider_class
from tunery.support.names import slug

RETIMING_ROUNDS = 30


def tune(words, folder):
    """Returns the wall time. The release is in the folder's `out`."""
    places = ["--store", folder / "store", "--out", folder / "out"]
    return cold_seconds("-m", "tunery_flows", "tune", *words, "--provider", "cudnn", *places)


def weighted_times_ms(inputs, releases, scratch):
    """For each release, the time that all of the inputs' calls take with its winners."""
    provider = provider_class("cudnn")(Setup(scratch))
    totals_ms = [0.0] * len(releases)
    for entry in tunery.read_problems(*inputs):
        winners = [(provider, candidate_of(release.select(entry.problem)[0])) for release in releases]
        times_ms = retimed(entry.problem, winners, RETIMING_ROUNDS)
        for number, winner in enumerate(winners):
            totals_ms[number] += entry.calls * times_ms[winner]
    return totals_ms


def against_exhaustive(words, folder, kept):
    """A phrase that compares the release in `folder` with an exhaustive run's."""
    inputs = list(takewhile(lambda word: not word.startswith("--"), words))
    full_folder = kept / slug(" ".join(Path(name).name for name in inputs))
    if not full_folder.exists():
        print(f"  The exhaustive run took {tune([*words, '--exhaustive'], full_folder):.1f} s")
    releases = [tunery.open_release(place / "out") for place in (folder, full_folder)]
    ours_ms, full_ms = weighted_times_ms(inputs, releases, folder)
    return f"its winners take {ours_ms / full_ms:.4f}x the time of the exhaustive run's"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--exhaustive", type=Path, metavar="FOLDER")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folders = {run: Path(name, str(number)) for number, run in enumerate(arguments.runs)}
        lines = {run: f"{run}: {tune(shlex.split(run), folder):.1f} s" for run, folder in folders.items()}
        if arguments.exhaustive:
            for run, folder in folders.items():
                lines[run] += f"; {against_exhaustive(shlex.split(run), folder, arguments.exhaustive)}"
    print(*lines.values(), sep="\n")


if __name__ == "__main__":
    main()
