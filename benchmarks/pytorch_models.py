"""From a module to a release to the running model, beside plain PyTorch and `cudnn.benchmark`. It needs a GPU.

    python benchmarks/pytorch_models.py video image resnet50 bert
    python benchmarks/pytorch_models.py --rehearse video      # tiny and on the CPU, to try the script itself

First the release is applied and removed in turn within one process, since processes differ by several percent. Then
each way of running has `--rounds` processes of its own, because PyTorch remembers its choice of kernels.
"""

import argparse
import json
import logging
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
from tunery.applying.proving import Proof
from tunery.problems.conv import Conv
from tunery.problems.gemm.problems import gemm_of

WAYS = ("plain", "benchmark", "tunery")
WARM_UP_STEPS = 3
TIMED_S = 1.5
PAIRS = 40
TURN_S = 0.1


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


def apply(folder, rehearse):
    return tunery.apply(folder / "out", tunery.ApplyOptions(provider="cpu", dispatch_cost_s=0) if rehearse else None)


def largest_error(outputs, expected):
    """The norm of a tensor's difference, as a share of its own."""
    pairs = zip(outputs, expected, strict=True)
    return max(((ours.float() - right.float()).norm() / right.float().norm()).item() for ours, right in pairs)


def turn_s(step):
    """The first half is not timed, as the device has been idle."""
    times_s = [seconds(step)]
    while len(times_s) < 4 or sum(times_s[1:]) < 2 * TURN_S:
        times_s.append(seconds(step))
    return median(times_s[len(times_s) // 2 :])


def alternate(name, folder, rehearse):
    """Prints the gain with its interval, and how far both ways are from the same model in FP32."""
    case = make_case(name, rehearse)
    device = "cpu" if rehearse else "cuda"
    step = step_function(case, device)
    times_s = {"plain": [], "tunery": []}
    outputs = {}
    for pair in range(2 if rehearse else PAIRS):
        for way in sorted(times_s, reverse=pair % 2):
            with apply(folder, rehearse) as applied:  # for both ways, so that the same pause comes before each
                if way == "plain":
                    applied.remove()
                times_s[way].append(turn_s(step))
                outputs[way] = step()
    proof = Proof.of(times_s["plain"], times_s["tunery"], is_rate=False)
    plain_ms = 1e3 * median(times_s["plain"])
    print(f"  in turn    {proof.ratio:.3f}x plain ({proof.low:.3f} to {proof.high:.3f}), which takes {plain_ms:.2f} ms")
    print(*(f"  {note}" for note in applied.notes), sep="\n")
    if not case.training:
        example = case.example.float() if case.example.is_floating_point() else case.example
        in_fp32 = step_function(Case(case.model.float(), example), device)()
        print(*(f"  {way} is {largest_error(outputs[way], in_fp32):.1e} from FP32" for way in outputs), sep="\n")


def run_one_way(name, way, folder, rehearse):
    """Prints the times as JSON, and saves the outputs. The first step includes applying the release."""
    step = step_function(make_case(name, rehearse), "cpu" if rehearse else "cuda")
    torch.backends.cudnn.benchmark = way == "benchmark"
    start = time.perf_counter()
    applied = apply(folder, rehearse) if way == "tunery" else None
    outputs = step()
    first_s = time.perf_counter() - start
    torch.save(outputs, folder / f"{way}.pt")
    warm_s = min(seconds(step) for _ in range(WARM_UP_STEPS))
    step_s = median(seconds(step) for _ in range(max(5, round(TIMED_S / warm_s))))
    notes = [applied.summary()] if applied else []
    print(json.dumps({"first_s": first_s, "step_s": step_s, "notes": notes}))


def tune(name, folder, rehearse):
    case = make_case(name, rehearse)
    autocast = "bf16" if case.training else None
    workload = tunery.read_module(case.model, case.example, training=case.training, autocast=autocast)
    calls = [(entry.problem, entry.calls) for entry in workload if Conv.of(entry.problem) or gemm_of(entry.problem)]
    options = {"store": folder / "store", "out": folder / "out", "use_ray": False, "share": 0.1 if rehearse else None}
    options["measure"] = tunery.MeasureSettings(timeout_s=15)
    planned = tunery.tune(tunery.Workload(name, calls), dry_run=True, **options)
    summary = tunery.tune(tunery.Workload(name, calls), **options)
    estimated_s = sum(work.estimate.seconds for work in planned.work)
    measured_s = summary.stage_seconds["measure"]
    print(f"{name}: {len(summary.workload)} problems tuned in {measured_s:.1f} s; the estimate was {estimated_s:.1f} s")
    print("  " + ", ".join(f"{phase} {spent_s:.1f} s" for phase, spent_s in summary.device_seconds.items()))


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
        error = largest_error(*(torch.load(folder / f"{one}.pt", map_location="cpu") for one in (way, "plain")))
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
    logging.getLogger("tunery").setLevel(logging.ERROR)
    for name in arguments.models:
        if arguments.way:
            run_one_way(name, arguments.way, arguments.folder, arguments.rehearse)
            continue
        with tempfile.TemporaryDirectory() as folder:
            tune(name, Path(folder), arguments.rehearse)
            alternate(name, Path(folder), arguments.rehearse)
            if arguments.rounds:
                compare(name, Path(folder), arguments.rounds, arguments.rehearse)


if __name__ == "__main__":
    main()
