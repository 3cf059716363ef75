"""A transformer's GEMMs on `cublaslt`: the winners beside PyTorch, and tuning beside a plain loop. Needs a GPU.

    python benchmarks/cublaslt_transformer.py FOLDER [--every N]

It captures transformer_step.py, and keeps the capture, the store and the release in the folder. Every Nth problem is
then tuned again, and given to a plain loop over the same candidates. That launches each 100 times or for 30 ms, as
TunableOp's default limits are, and checks no output. It begins with the candidates that Tunery has launched.
"""

import argparse
import itertools
import math
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import geometric_mean, median

from common import candidate_of, cold_seconds

import tunery
from tunery.problems.describe import describe
from tunery.problems.gemm.call import NONE
from tunery.problems.gemm.problems import stated_gemm
from tunery.problems.serialisation import problem_to_text
from tunery.providers import CandidateError, Setup, provider_class

MAX_LAUNCHES = 100
MAX_MS = 30
ROUNDS = 21
SAMPLE_MS = 0.5
WORKSPACE_BYTES = 32 << 20

# PyTorch is imported inside functions, so that the plain loop's timed process pays for it only once it needs tensors.


class Tensors:
    """Random operands of one problem, with enough copies of the weights to exceed the cache."""

    def __init__(self, provider, problem):
        import torch

        self.recognised = stated_gemm(problem)
        self.workspace = torch.empty(WORKSPACE_BYTES, dtype=torch.uint8, device="cuda")
        self.by_name = {name: self._random(tensor) for name, tensor in self.recognised.inputs.items()}
        self.by_name["d"] = self._random(self.recognised.tensors["d"])
        weights = self.recognised.tensors["a"]
        count = min(256, math.ceil(3 * provider.runtime.cache_bytes / weights.nbytes))
        self.weights = [self._random(weights) for _ in range(count)]
        self.turns = itertools.cycle(range(count))

    @staticmethod
    def _random(tensor):
        import torch

        dtypes = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16, "fp8": torch.float8_e4m3fn}
        storage = torch.randn(tensor.span, device="cuda").to(dtypes[tensor.dtype])
        return storage.as_strided(tensor.dims, tensor.strides)

    def _rotating(self, launches):
        return lambda: launches[next(self.turns)]()

    def launch_of(self, kernel):
        uids = {name: tensor.uid for name, tensor in (self.recognised.inputs | self.recognised.tensors).items()}
        addresses = {uids[name]: tensor.data_ptr() for name, tensor in self.by_name.items()}
        copies = ({**addresses, uids["a"]: copy.data_ptr()} for copy in self.weights)
        return self._rotating([kernel.bind(one, self.workspace.data_ptr()) for one in copies])

    def pytorch_launch(self):
        """None unless the problem is a linear layer in BF16 or FP8 without a bias."""
        import torch

        call, named = self.recognised.call, self.by_name
        if call.batch > 1 or call.trans != "TN" or call.beta or call.bias_type != NONE or call.a_type == "fp32":
            return None
        x, out = named["b"][0], named["d"][0]
        if call.scale_a == NONE:
            return self._rotating([lambda w=copy[0]: torch.mm(x, w, out=out) for copy in self.weights])
        scales = named["scale_b"].reshape(()), named["scale_a"].reshape(())
        options = {"out_dtype": out.dtype, "out": out}
        return self._rotating([lambda w=copy[0]: torch._scaled_mm(x, w, *scales, **options) for copy in self.weights])


def opened_provider(folder):
    import torch

    provider = provider_class("cublaslt")(Setup(folder))
    torch.cuda.set_stream(torch.cuda.ExternalStream(provider.runtime.driver.stream))
    return provider


def plain_time_ms(launch, count):
    import torch

    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(count):
        launch()
    stop.record()
    stop.synchronize()
    return start.elapsed_time(stop) / count


def time_plainly(launch):
    with suppress(CandidateError):
        launch()
        plain_time_ms(launch, max(1, min(MAX_LAUNCHES, int(MAX_MS / plain_time_ms(launch, 1)))))


def plain_loop(folder):
    started = time.perf_counter()
    provider = opened_provider(folder)
    statement = "SELECT problem_id, solver, params FROM results WHERE skip_reason = 'slow_neighbours'"
    unlaunched = {tuple(row.values()) for row in tunery.sql(statement, store=folder / "store").to_pylist()}
    count = 0
    for of_unlaunched in (False, True):
        for problem in tunery.read_problems(folder / "problems.txt").problems:
            tensors = Tensors(provider, problem)
            for solver in provider.applicable(problem):
                for params in provider.all_params(problem, solver):
                    if ((problem.id, solver.name, params) in unlaunched) == of_unlaunched:
                        time_plainly(tensors.launch_of(provider.prepare(problem, solver.candidate(params), b"")))
                        count += 1
        print(f"  the plain loop has timed {count} candidates after {time.perf_counter() - started:.1f} s", flush=True)


def gain_over_pytorch(provider, problem, winner):
    tensors = Tensors(provider, problem)
    theirs = tensors.pytorch_launch()
    if theirs is None:
        return None
    ours = tensors.launch_of(provider.prepare(problem, candidate_of(winner), b""))
    repeats = math.ceil(SAMPLE_MS / winner.time_ms)
    time_ms = provider.runtime.time_ms
    ratios = []
    for number in range(ROUNDS):
        times_ms = {launch: time_ms(launch, repeats) for launch in (ours, theirs)[:: 1 if number % 2 else -1]}
        ratios.append(times_ms[theirs] / times_ms[ours])
    return median(ratios)


def print_gains(folder):
    provider = opened_provider(folder)
    release = tunery.open_release(folder / "out")
    gains = {"torch.mm": [], "torch._scaled_mm": []}
    for problem in tunery.read_problems(folder / "problems.txt").problems:
        plan = release.select(problem)
        gain = gain_over_pytorch(provider, problem, plan[0]) if plan else None
        if gain is not None:
            print(f"  {gain:.3f}x  {describe(problem)}")
            gains["torch.mm" if len(problem.nodes) == 1 else "torch._scaled_mm"].append(gain)
    for name, ratios in gains.items():
        print(
            f"Over {name}: {geometric_mean(ratios):.3f}x on {len(ratios)}, from {min(ratios):.3f} to {max(ratios):.3f}"
        )


def tuning_seconds(problems, folder):
    listed = folder / "problems.txt"
    listed.write_text("".join(f"{problem_to_text(problem)}\n" for problem in problems))
    places = ["--store", folder / "store", "--out", folder / "out"]
    return cold_seconds("-m", "tunery_flows", "tune", listed, "--provider", "cublaslt", "--no-prefect", *places)


def compare_with_plain_loop(problems, folder):
    folder.mkdir()
    ours = tuning_seconds(problems, folder)
    plain = cold_seconds(__file__, folder, "--plain")
    print(f"{len(problems)} problems: Tunery {ours:.1f} s, plain loop {plain:.1f} s: {plain / ours:.2f}x")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--every", type=int, default=1, metavar="N")
    parser.add_argument("--plain", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    folder = arguments.folder
    if arguments.plain:
        plain_loop(folder)
        return
    folder.mkdir(parents=True, exist_ok=True)
    capture = folder / "capture.jsonl"
    tunery.capture([sys.executable, Path(__file__).with_name("transformer_step.py")], out=capture)
    products = [problem for problem in tunery.read_problems(capture).problems if stated_gemm(problem)]
    print(f"{len(products)} problems: Tunery {tuning_seconds(products, folder):.1f} s")
    print_gains(folder)
    compare_with_plain_loop(products[:: arguments.every], folder / "sample")


if __name__ == "__main__":
    main()
