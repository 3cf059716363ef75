"""A release's cuDNN plans, timed afresh beside cuDNN's first choice and torch.backends.cudnn.benchmark.

    tunery tune resnet50:dtype=fp16,layout=nhwc resnet50 --provider cudnn
    python benchmarks/cudnn_release.py tunery-releases/current resnet50:dtype=fp16,layout=nhwc resnet50

All three run on the same PyTorch tensors, in interleaved rounds, with the device held while launches are queued.
"""

import json
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean, median

import torch

import tunery
from tunery.problems.conv import Conv
from tunery.problems.describe import describe
from tunery.providers import Candidate, Setup, provider_class

ROUNDS = 15
LAUNCHES = 8
# A winner that is slower than the first choice by more than this share is listed.
NOISE = 0.03
TYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def pytorch_launch(conv, x, w, y):
    """What runs the convolution through PyTorch, and returns its result."""
    transposed = False
    output_padding = [0] * len(conv.pad)
    geometry = (conv.stride, conv.pad, conv.dilation, transposed, output_padding, conv.groups)
    if conv.op == "conv_fprop":
        return lambda: torch.ops.aten.convolution(x, w, None, *geometry)
    wanted_gradients = [conv.op == "conv_dgrad", conv.op == "conv_wgrad", False]  # of x, w and the bias
    return lambda: torch.ops.aten.convolution_backward(y, x, w, None, *geometry, wanted_gradients)


def random_tensors(problem):
    """A PyTorch tensor for each of the problem's, by uid."""
    tensors = {}
    for uid, tensor in problem.tensors.items():
        empty = torch.empty_strided(tensor.dims, tensor.strides, dtype=TYPES[tensor.dtype], device="cuda")
        tensors[uid] = empty.uniform_(-0.1, 0.1)
    return tensors


def bound_launch(kernel, tensors):
    """What runs the kernel on PyTorch's tensors, and the workspace, which the caller must keep alive."""
    workspace = torch.empty(kernel.workspace_bytes + 1, dtype=torch.uint8, device="cuda")
    addresses = {uid: tensor.data_ptr() for uid, tensor in tensors.items()}
    return kernel.bind(addresses, workspace.data_ptr()), workspace


def time_problem(provider, release, problem):
    """The median times of `ours`, of cuDNN's `first` choice, and for a convolution of `pytorch`."""
    tensors = random_tensors(problem)
    winner = release.select(problem, provider="cudnn")[0]
    candidates = {"ours": Candidate(winner.engine, winner.solver, winner.params), "first": provider.default(problem)}
    launches = {}
    workspaces = {}
    for name, candidate in candidates.items():
        kernel = provider.prepare(problem, candidate, provider.compile(problem, candidate, ""))
        launches[name], workspaces[name] = bound_launch(kernel, tensors)
    if conv := Conv.of(problem):
        launches["pytorch"] = pytorch_launch(conv, *tensors.values())
    samples = {name: [] for name in launches}
    for _ in range(1 + ROUNDS):  # the first round warms up, and is left out
        for name, launch in launches.items():
            samples[name].append(provider.runtime.time_ms(launch, LAUNCHES))
    return {name: median(times[1:]) for name, times in samples.items()}


def print_gain(rows, rival):
    """`rows` are a workload's entries, each with its times."""
    timed = [(entry, times) for entry, times in rows if rival in times]
    if not timed:
        return
    gains = [times[rival] / times["ours"] for _, times in timed]
    their_total = sum(entry.calls * times[rival] for entry, times in timed)
    our_total = sum(entry.calls * times["ours"] for entry, times in timed)
    print(
        f"  over {rival}: geometric mean {geometric_mean(gains):.3f}x, weighted {their_total / our_total:.3f}x, "
        f"from {min(gains):.3f}x to {max(gains):.3f}x"
    )


def compare_workload(provider, release, name):
    entries = [entry for entry in tunery.read_problems(name) if release.select(entry.problem, provider="cudnn")]
    rows = [(entry, time_problem(provider, release, entry.problem)) for entry in entries]
    print(f"{name}: {len(rows)} problems")
    print_gain(rows, "first")
    print_gain(rows, "pytorch")
    for entry, times in rows:
        if times["ours"] > (1 + NOISE) * times["first"]:
            print(f"  slower than the first choice: {entry.problem.op} {describe(entry.problem)} {times}")


def main():
    release_folder, *workloads = sys.argv[1:]
    release = tunery.open_release(release_folder)
    torch.backends.cudnn.benchmark = True
    with tempfile.TemporaryDirectory() as scratch:
        provider = provider_class("cudnn")(Setup(Path(scratch)))
        torch.cuda.set_stream(torch.cuda.ExternalStream(provider.runtime.driver.stream))
        print(provider.runtime.device.product, json.dumps(provider.build()), "PyTorch", torch.__version__)
        for name in workloads:
            compare_workload(provider, release, name)


if __name__ == "__main__":
    main()
