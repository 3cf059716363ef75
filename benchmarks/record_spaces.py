"""Record every configuration's compile time and samples, for replay_search.py. It needs a GPU and an empty cache.

    TUNERY_CACHE=$(mktemp -d) python benchmarks/record_spaces.py FOLDER

Outputs are not checked. Each space becomes FOLDER/NAME.csv.gz, in the order in which the provider lists it.
"""

import csv
import gzip
import multiprocessing
import os
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from own_kernel import gemm

from tunery.measure.device_buffers import DeviceBuffers
from tunery.measure.problem_data import write_problem_data
from tunery.providers import Setup
from tunery_kernels.custom import TunableKernel
from tunery_kernels.custom.provider import CustomProvider
from tunery_kernels.gpu import vendors
from tunery_kernels.gpu.compiling import compiled

SOURCES = Path(__file__).with_name("spaces")
SAMPLES = 4
TAPS = 9


def gemm_of(size):
    matrix = (size, size), "fp32"
    return replace(
        gemm,
        inputs={"a": matrix, "b": matrix},
        outputs={"c": matrix},
        arguments=["c", "a", "b", np.int32(size)],
        grid=lambda p: (size // (p.block_size_x * p.TILE_X), size // (p.block_size_y * p.TILE_Y)),
        terms=size,
    )


def filtered(image, weights):
    windows = np.lib.stride_tricks.sliding_window_view(image, weights.shape)
    return np.einsum("yxuv,uv->yx", windows, weights)


def stencil_of(side):
    return TunableKernel(
        source=SOURCES / "stencil.cu",
        name="stencil",
        inputs={"image": ((side + TAPS - 1,) * 2, "fp32"), "weights": ((TAPS, TAPS), "fp32")},
        outputs={"out": ((side, side), "fp32")},
        arguments=["out", "image", "weights", np.int32(side)],
        space={"BLOCK_X": [16, 4, 8, 32, 64, 128], "BLOCK_Y": [16, 1, 2, 4, 8, 32]}
        | {"TILE_X": [1, 2, 4, 8], "TILE_Y": [1, 2, 4, 8], "STAGED": [0, 1], "PAD": [0, 1]},
        constraints=[
            lambda p: 32 <= p.BLOCK_X * p.BLOCK_Y <= 512,
            lambda p: p.STAGED or not p.PAD,
            lambda p: (p.BLOCK_X * p.TILE_X + TAPS) * (p.BLOCK_Y * p.TILE_Y + TAPS) * 4 <= 47 << 10,
        ],
        grid=lambda p: (side // (p.BLOCK_X * p.TILE_X), side // (p.BLOCK_Y * p.TILE_Y)),
        block=lambda p: (p.BLOCK_X, p.BLOCK_Y),
        reference=filtered,
        terms=TAPS * TAPS,
    )


def potential_of(count):
    line = (count,), "fp32"
    return TunableKernel(
        source=SOURCES / "potential.cu",
        name="potential",
        inputs={"places": line, "charges": line},
        outputs={"out": line},
        arguments=["out", "places", "charges", np.int32(count)],
        space={"THREADS": [128, 16, 32, 64, 256], "SPLIT": [1, 2, 4, 8, 16], "EACH": [1, 2, 4, 8]}
        | {"CHUNK": [256, 64, 1024], "UNROLL": [1, 2, 4, 16]},
        constraints=[lambda p: 32 <= p.THREADS * p.SPLIT <= 1024, lambda p: p.UNROLL * p.SPLIT <= p.CHUNK],
        grid=lambda p: (count // (p.THREADS * p.EACH),),
        block=lambda p: (p.THREADS, p.SPLIT),
        reference=lambda places, charges: [charges @ (1 / np.hypot(place - places, 1)) for place in places],
        terms=count,
    )


# The spaces of one group differ only in their problem, so they share their compiled code.
GROUPS = [
    {"gemm-2048": gemm_of(2048), "gemm-1024": gemm_of(1024), "gemm-512": gemm_of(512)},
    {"stencil-4096": stencil_of(4096), "stencil-1024": stencil_of(1024)},
    {"potential-32768": potential_of(32768), "potential-8192": potential_of(8192)},
]


def timed_compile(source, arch, macros):
    started = time.perf_counter()
    code = compiled(source, macros, arch)
    return code, time.perf_counter() - started


def record(path, kernel, compilations):
    """`compilations` has the code and the compile time of each parameter set."""
    with tempfile.TemporaryDirectory() as folder, gzip.open(path, "wt", newline="") as file:
        provider = CustomProvider(Setup(Path(folder), kernel.options))
        (solver,) = provider.all_solvers()
        data = write_problem_data(kernel.problem, Path(folder), verify=False)
        writer = csv.writer(file)
        writer.writerow(["params", "compile_s", "samples_ms"])
        with closing(DeviceBuffers(provider, kernel.problem, data)) as buffers:
            for params, (code, compile_s) in compilations.items():
                candidate = solver.candidate(params)
                buffers.load(candidate, code)
                buffers.run(candidate)
                samples = " ".join(f"{buffers.sample(candidate):.5g}" for _ in range(SAMPLES))
                writer.writerow([params, f"{compile_s:.2f}", samples])


def main(folder):
    device = vendors.open_driver().device
    with multiprocessing.get_context("spawn").Pool(os.cpu_count() - 1) as pool:
        pending = []
        for group in GROUPS:
            kernel = next(iter(group.values()))
            macros = [vars(kernel.point(params)) for params in kernel.param_sets()]
            pending.append(pool.map_async(partial(timed_compile, kernel.text, device.arch), macros, chunksize=1))
        for group, results in zip(GROUPS, pending, strict=True):
            for name, kernel in group.items():
                compilations = dict(zip(kernel.param_sets(), results.get(), strict=True))
                record(Path(folder, f"{name}.csv.gz"), kernel, compilations)
                print(f"{name}: {len(compilations)} configurations on {device.product}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
