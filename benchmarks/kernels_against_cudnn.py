"""Our tuned FP16 NHWC kernels beside cuDNN's best plans on ResNet-50, timed afresh in interleaved rounds.

tunery tune resnet50:dtype=fp16,layout=nhwc --provider kernels --provider cudnn
python benchmarks/kernels_against_cudnn.py tunery-releases/current [RELEASE WITH THE CUDNN PLANS]
"""

import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

from common import candidate_of, retimed

import tunery
from tunery.providers import Setup, provider_class


def time_ratio(problem, providers, releases):
    """Our winner's time over that of cuDNN's winner."""
    winners = {}
    for name, release in releases.items():
        best = release.select(problem, provider=name)[0]
        winners[name] = (providers[name], candidate_of(best))
    times_ms = retimed(problem, list(winners.values()), rounds=15)
    return times_ms[winners["kernels"]] / times_ms[winners["cudnn"]]


def print_ratios(label, ratios):
    mean = geometric_mean(ratios)
    print(f"{label:11} {mean:.2f}x cuDNN's time (geometric mean), {min(ratios):.2f}x to {max(ratios):.2f}x")


def main():
    releases = {"kernels": tunery.open_release(sys.argv[1]), "cudnn": tunery.open_release(sys.argv[-1])}
    ratios_by_op = {}
    with tempfile.TemporaryDirectory() as scratch:
        providers = {name: provider_class(name)(Setup(Path(scratch))) for name in releases}
        # Both are timed by plain launches, since graph replay would flatter our short kernels.
        providers["kernels"].runtime = providers["cudnn"].runtime
        for problem in tunery.read_problems("resnet50:dtype=fp16,layout=nhwc").problems:
            ratio = time_ratio(problem, providers, releases)
            ratios_by_op.setdefault(problem.op, []).append(ratio)
    all_ratios = []
    for op, ratios in ratios_by_op.items():
        print_ratios(op, ratios)
        all_ratios += ratios
    print_ratios("all", all_ratios)


if __name__ == "__main__":
    main()
