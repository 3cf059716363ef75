"""What the GPU benchmarks share."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

from tunery.measure.device_buffers import DeviceBuffers
from tunery.measure.problem_data import write_problem_data
from tunery.providers import Candidate

# Eight of ResNet-50's layers at batch 32, as channels, image, output channels, filter and stride.
LAYERS = [(3, 224, 64, 7, 2), (64, 56, 64, 3, 1), (256, 14, 1024, 1, 1), (512, 7, 512, 3, 1)]
LAYERS += [(256, 56, 64, 1, 1), (128, 28, 128, 3, 1), (512, 28, 1024, 1, 2), (2048, 7, 512, 1, 1)]


def write_layers(path, count):
    """Driver lines for the first layers, in FP16 NHWC and FP32 NCHW. Each line is three directions."""
    shapes = [
        f"-n 32 -c {c} -H {s} -W {s} -k {k} -y {f} -x {f} -p {f // 2} -q {f // 2} -u {u} -v {u}"
        for c, s, k, f, u in LAYERS
    ]
    Path(path).write_text(
        "".join(f"convfp16 {shape} -I NHWC -f NHWC -O NHWC\nconv {shape}\n" for shape in shapes[:count])
    )


def cold_seconds(*arguments):
    """The wall time of a whole Python process with empty caches, NVIDIA's own included."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"TUNERY_CACHE": cache, "CUDA_CACHE_DISABLE": "1"}
        start = time.perf_counter()
        subprocess.run([sys.executable, *map(str, arguments)], env=environment, check=True)
        return time.perf_counter() - start


def candidate_of(ranked):
    return Candidate(ranked.engine, ranked.solver, ranked.params)


def retimed(problem, entries, rounds):
    """The median time of each (provider, candidate), from a fixed number of interleaved rounds and no race."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        case = write_problem_data(problem, Path(folder), verify=False)
        benches = {
            provider: stack.enter_context(closing(DeviceBuffers(provider, problem, case)))
            for provider in {p for p, _ in entries}
        }
        samples = {entry: [] for entry in entries}
        for provider, candidate in samples:
            benches[provider].prepare(candidate, provider.compile(problem, candidate, provider.runtime.device.arch))
        for _ in range(rounds):
            for (provider, candidate), own in samples.items():
                own.append(benches[provider].sample(candidate))
    return {entry: median(own) for entry, own in samples.items()}
