"""Whole `tunery tune` processes on `cudnn`, with default settings and cold caches. It needs a GPU.

    python benchmarks/cudnn_models.py mobilenetv2:dtype=fp16,layout=nhwc flux.single_gpu.txt
    python benchmarks/cudnn_models.py --exhaustive wan2_1.default.txt

With --exhaustive, each input is also tuned without skipping. Both runs' winners are then timed afresh, side by side.
"""

import sys
import tempfile
from pathlib import Path

from common import candidate_of, cold_seconds, retimed

import tunery
from tunery.providers import Setup, provider_class

RETIMING_ROUNDS = 30


def tune(name, folder, *flags):
    """Returns the wall time and the release."""
    places = ["--store", folder / "store", "--out", folder / "out"]
    seconds = cold_seconds("-m", "tunery_flows", "tune", name, "--provider", "cudnn", *places, *flags)
    return seconds, tunery.open_release(folder / "out")


def weighted_times_ms(name, releases, scratch):
    """For each release, the time that all of the input's calls take with its winners."""
    provider = provider_class("cudnn")(Setup(scratch))
    totals_ms = [0.0] * len(releases)
    for entry in tunery.read_problems(name):
        winners = [(provider, candidate_of(release.select(entry.problem)[0])) for release in releases]
        times_ms = retimed(entry.problem, winners, RETIMING_ROUNDS)
        for number, winner in enumerate(winners):
            totals_ms[number] += entry.calls * times_ms[winner]
    return totals_ms


def main(names, *, exhaustive):
    lines = []
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            seconds, release = tune(name, Path(folder, "default"))
            line = f"{name}: {seconds:.1f} s"
            if exhaustive:
                full_seconds, full_release = tune(name, Path(folder, "exhaustive"), "--exhaustive")
                ours_ms, full_ms = weighted_times_ms(name, [release, full_release], Path(folder))
                line += (
                    f"; exhaustive {full_seconds:.1f} s; the winners take {ours_ms / full_ms:.4f}x its winners' time"
                )
            lines.append(line)
    print(*lines, sep="\n")


if __name__ == "__main__":
    main([word for word in sys.argv[1:] if word != "--exhaustive"], exhaustive="--exhaustive" in sys.argv)
