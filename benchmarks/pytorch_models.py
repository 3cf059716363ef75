"""From a module to a release to the running model, beside plain PyTorch and `cudnn.benchmark`. It needs a GPU.

    python benchmarks/pytorch_models.py video image resnet50 bert
    python benchmarks/pytorch_models.py --rehearse video      # tiny and on the CPU, to try the script itself

Each way of running has processes of its own, in alternation, because PyTorch remembers its choice of kernels.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import torch
from decoders import image_decoder, video_decoder

import tunery
from tunery.problems.conv import Conv
from tunery.problems.gemm.problems import gemm_of

WAYS = ("plain", "benchmark", "tunery")
WARM_UP_STEPS = 3
TIMED_S = 1.5


class Case(NamedTuple):
    """A model and its input, on the CPU."""

    model: Any
    example: Any
    training: bool = False


def make_case(name, is_tiny):
    torch.manual_seed(0)
    if name == "image":
        side = 1 if is_tiny else 128
        return Case(image_decoder().bfloat16(), torch.randn(1, 16, side, side).bfloat16())
    if name == "video":
        size = (1, 1) if is_tiny else (60, 104)
        return Case(video_decoder().bfloat16(), torch.randn(1, 16, 1, *size).bfloat16())
    if name == "resnet50":
        import torchvision

        images = torch.randn(2, 3, 32, 32) if is_tiny else torch.randn(128, 3, 224, 224)
        model = torchvision.models.resnet50(zero_init_residual=True).to(memory_format=torch.channels_last)
        return Case(model, images.to(memory_format=torch.channels_last), training=True)
    import transformers

    model = transformers.BertModel(transformers.BertConfig(return_dict=False)).bfloat16()
    return Case(model, torch.randint(1000, (1, 4) if is_tiny else (32, 512)))


def step_function(case, device):
    """Training is under autocast, and leaves the weights as they are, so that outputs can be compared."""
    model = case.model.to(device).train(case.training)
    example = case.example.to(device)

    def step():
        with torch.set_grad_enabled(case.training), torch.autocast(device, torch.bfloat16, enabled=case.training):
            output = model(example)
        if case.training:
            model.zero_grad()
            output.float().square().mean().backward()
            output = output, model.fc.weight.grad, model.conv1.weight.grad
        if device == "cuda":
            torch.cuda.synchronize()
        return torch.utils._pytree.tree_leaves(output)

    return step


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def run_one_way(name, way, folder, rehearse):
    """Prints the times as JSON, and saves the outputs. The first step includes applying the release."""
    step = step_function(make_case(name, rehearse), "cpu" if rehearse else "cuda")
    torch.backends.cudnn.benchmark = way == "benchmark"
    options = tunery.ApplyOptions(provider="cpu", dispatch_cost_s=0) if rehearse else None
    start = time.perf_counter()
    applied = tunery.apply(folder / "out", options) if way == "tunery" else None
    outputs = step()
    first_s = time.perf_counter() - start
    torch.save(outputs, folder / f"{way}.pt")
    warm_s = min(seconds(step) for _ in range(WARM_UP_STEPS))
    step_s = median(seconds(step) for _ in range(max(5, round(TIMED_S / warm_s))))
    notes = [*applied.notes, applied.summary()] if applied else []
    print(json.dumps({"first_s": first_s, "step_s": step_s, "notes": notes}))


def tune(name, folder, rehearse):
    case = make_case(name, rehearse)
    autocast = "bf16" if case.training else None
    workload = tunery.read_module(case.model, case.example, training=case.training, autocast=autocast)
    calls = [(entry.problem, entry.calls) for entry in workload if Conv.of(entry.problem) or gemm_of(entry.problem)]
    options = {"store": folder / "store", "out": folder / "out", "use_ray": False, "share": 0.1 if rehearse else None}
    planned = tunery.tune(tunery.Workload(name, calls), dry_run=True, **options)
    summary = tunery.tune(tunery.Workload(name, calls), **options)
    estimated_s = sum(work.estimate.seconds for work in planned.work)
    measured_s = summary.stage_seconds["measure"]
    print(f"{name}: {len(summary.workload)} problems tuned in {measured_s:.1f} s; the estimate was {estimated_s:.1f} s")


def largest_error(folder, way):
    """Against plain PyTorch: the norm of a tensor's difference, as a share of its own."""
    pairs = zip(*(torch.load(folder / f"{one}.pt", map_location="cpu") for one in (way, "plain")), strict=True)
    return max(((ours.float() - plain.float()).norm() / plain.float().norm()).item() for ours, plain in pairs)


def compare(name, folder, rounds, rehearse):
    runs = {way: [] for way in WAYS}
    for number in range(rounds):
        for way in WAYS[::-1] if number % 2 else WAYS:
            command = [sys.executable, __file__, name, "--way", way, "--folder", folder, *["--rehearse"] * rehearse]
            runs[way].append(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))
    step_s = {way: median(run["step_s"] for run in runs[way]) for way in WAYS}
    for way in WAYS:
        steps = " ".join(f"{1e3 * run['step_s']:.2f}" for run in runs[way])
        firsts = " ".join(f"{run['first_s']:.2f}" for run in runs[way])
        ratio = step_s["plain"] / step_s[way]
        error = largest_error(folder, way)
        print(f"  {way:10} {ratio:.3f}x plain; step {steps} ms; first step {firsts} s; error {error:.1e}")
    print(*(f"  {note}" for note in runs["tunery"][-1]["notes"]), sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", choices=["image", "video", "resnet50", "bert"])
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--way", choices=WAYS, help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    for name in arguments.models:
        if arguments.way:
            run_one_way(name, arguments.way, arguments.folder, arguments.rehearse)
            continue
        with tempfile.TemporaryDirectory() as folder:
            tune(name, Path(folder), arguments.rehearse)
            compare(name, Path(folder), arguments.rounds, arguments.rehearse)


if __name__ == "__main__":
    main()
