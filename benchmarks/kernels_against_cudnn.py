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


def main():
    releases = {"kernels": tunery.open_release(sys.argv[1]), "cudnn": tunery.open_release(sys.argv[-1])}
    ratios = {}
    with tempfile.TemporaryDirectory() as scratch:
        providers = {name: provider_class(name)(Setup(Path(scratch))) for name in releases}
        # Both by plain launches, since graph replay would flatter our short kernels.
        providers["kernels"].runtime = providers["cudnn"].runtime
        for problem in tunery.read_problems("resnet50:dtype=fp16,layout=nhwc").problems:
            entries = [
                (providers[name], candidate_of(releases[name].select(problem, provider=name)[0])) for name in releases
            ]
            ours, theirs = retimed(problem, entries, rounds=15).values()
            ratios.setdefault(problem.op, []).append(ours / theirs)
    ratios["all"] = [ratio for own in ratios.values() for ratio in own]
    for op, own in ratios.items():
        print(f"{op:11} {geometric_mean(own):.2f}x cuDNN's time (geometric mean), {min(own):.2f}x to {max(own):.2f}x")


if __name__ == "__main__":
    main()
