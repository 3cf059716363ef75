"""What the GPU benchmarks share."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from typing import NamedTuple

from tunery.measure.device_buffers import DeviceBuffers
from tunery.measure.generated_data import GeneratedSets, can_generate
from tunery.measure.problem_data import write_problem_data
from tunery.providers import Candidate


class Layer(NamedTuple):
    """A convolution with a square image and a square filter."""

    channels: int
    image: int
    output_channels: int
    filter_size: int
    stride: int

    def driver_flags(self):
        """Its shape at batch 32, as MIOpenDriver spells it."""
        pad = self.filter_size // 2
        return (
            f"-n 32 -c {self.channels} -H {self.image} -W {self.image} -k {self.output_channels} "
            f"-y {self.filter_size} -x {self.filter_size} -p {pad} -q {pad} -u {self.stride} -v {self.stride}"
        )


# Eight of ResNet-50's layers.
LAYERS = [
    Layer(3, 224, 64, 7, 2),
    Layer(64, 56, 64, 3, 1),
    Layer(256, 14, 1024, 1, 1),
    Layer(512, 7, 512, 3, 1),
    Layer(256, 56, 64, 1, 1),
    Layer(128, 28, 128, 3, 1),
    Layer(512, 28, 1024, 1, 2),
    Layer(2048, 7, 512, 1, 1),
]


def write_layers(path, count):
    """Write driver lines for the first layers, in FP16 NHWC and in FP32 NCHW. Each line is three directions."""
    with Path(path).open("w") as file:
        for layer in LAYERS[:count]:
            print(f"convfp16 {layer.driver_flags()} -I NHWC -f NHWC -O NHWC", file=file)
            print(f"conv {layer.driver_flags()}", file=file)


def cold_seconds(*arguments):
    """The wall time of a whole Python process with empty caches, NVIDIA's own included."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"TUNERY_CACHE": cache, "CUDA_CACHE_DISABLE": "1"}
        start = time.perf_counter()
        subprocess.run([sys.executable, *map(str, arguments)], env=environment, check=True)
        return time.perf_counter() - start


def candidate_of(ranked):
    """The candidate that an entry of a release's ranking names."""
    return Candidate(ranked.engine, ranked.solver, ranked.params)


def unchecked_data(problem, runtime, folder):
    if can_generate(problem, runtime):
        return GeneratedSets(problem, runtime.generator, verify=False).first
    return write_problem_data(problem, folder, verify=False)


def retimed(problem, entries, rounds):
    """The median time of each (provider, candidate), from a fixed number of interleaved rounds and no race."""
    entries = list(entries)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        samples_ms = {entry: [] for entry in entries}
        providers = {provider for provider, _ in entries}
        data = unchecked_data(problem, entries[0][0].runtime, Path(folder))
        buffers = {}
        for provider in providers:
            buffers[provider] = stack.enter_context(closing(DeviceBuffers(provider, problem, data)))
        for provider, candidate in samples_ms:
            kernel = provider.compile(problem, candidate, provider.runtime.device.arch)
            buffers[provider].load(candidate, kernel)
            buffers[provider].run(candidate)
        for _ in range(rounds):
            for provider, candidate in samples_ms:
                samples_ms[provider, candidate].append(buffers[provider].sample(candidate))
    return {entry: median(samples) for entry, samples in samples_ms.items()}
