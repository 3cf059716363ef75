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

ROUNDS, LAUNCHES = 15, 8
NOISE = 0.03
TYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def pytorch_launch(conv, x, w, y):
    geometry = conv.stride, conv.pad, conv.dilation, False, [0] * len(conv.pad), conv.groups
    if conv.op == "conv_fprop":
        return lambda: torch.ops.aten.convolution(x, w, None, *geometry)
    wanted = [conv.op == "conv_dgrad", conv.op == "conv_wgrad", False]
    return lambda: torch.ops.aten.convolution_backward(y, x, w, None, *geometry, wanted)


def time_problem(provider, release, problem):
    tensors = {
        t.uid: torch.empty_strided(t.dims, t.strides, dtype=TYPES[t.dtype], device="cuda").uniform_(-0.1, 0.1)
        for t in problem.tensors.values()
    }
    winner = release.select(problem, provider="cudnn")[0]
    candidates = {"ours": Candidate(winner.engine, winner.solver, winner.params), "first": provider.default(problem)}
    launches, workspaces = {}, []
    for name, candidate in candidates.items():
        kernel = provider.prepare(problem, candidate, provider.compile(problem, candidate, ""))
        workspaces.append(torch.empty(kernel.workspace_bytes + 1, dtype=torch.uint8, device="cuda"))
        launches[name] = kernel.bind({uid: t.data_ptr() for uid, t in tensors.items()}, workspaces[-1].data_ptr())
    if conv := Conv.of(problem):
        launches["pytorch"] = pytorch_launch(conv, *tensors.values())
    samples = {name: [] for name in launches}
    for _ in range(ROUNDS + 1):
        for name, launch in launches.items():
            samples[name].append(provider.runtime.time_ms(launch, LAUNCHES))
    return {name: median(own[1:]) for name, own in samples.items()}


def main():
    release = tunery.open_release(sys.argv[1])
    torch.backends.cudnn.benchmark = True
    with tempfile.TemporaryDirectory() as scratch:
        provider = provider_class("cudnn")(Setup(Path(scratch)))
        torch.cuda.set_stream(torch.cuda.ExternalStream(provider.runtime.driver.stream))
        print(provider.runtime.device.product, json.dumps(provider.build()), "PyTorch", torch.__version__)
        for name in sys.argv[2:]:
            entries = [entry for entry in tunery.read_problems(name) if release.select(entry.problem, provider="cudnn")]
            rows = [(entry, time_problem(provider, release, entry.problem)) for entry in entries]
            print(f"{name}: {len(rows)} problems")
            for rival in ("first", "pytorch"):
                if not (timed := [(entry, times) for entry, times in rows if rival in times]):
                    continue
                gains = [times[rival] / times["ours"] for _, times in timed]
                theirs, ours = (sum(entry.calls * times[own] for entry, times in timed) for own in (rival, "ours"))
                print(
                    f"  over {rival}: geometric mean {geometric_mean(gains):.3f}x, weighted {theirs / ours:.3f}x, "
                    f"from {min(gains):.3f}x to {max(gains):.3f}x"
                )
            for entry, times in rows:
                if times["ours"] > (1 + NOISE) * times["first"]:
                    print(f"  slower than the first choice: {entry.problem.op} {describe(entry.problem)} {times}")


if __name__ == "__main__":
    main()
