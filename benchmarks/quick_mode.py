"""`tune --quick` beside a full run, on models that the selector has not seen. With `cudnn` it needs a GPU.

    python benchmarks/quick_mode.py --learn torchvision:resnet50 torchvision:vgg16 --tune torchvision:inception_v3

An input is one of Tunery's, or a model of torchvision, of which it takes the convolutions of a training step.
Both runs are whole processes with cold caches, and start from copies of the same store. Their winners are then timed
afresh, in turn. `--store` keeps what was tuned for learning, so that a second call need not measure it again.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from common import candidate_of, cold_seconds, retimed

import tunery
from tunery.problems.serialisation import problem_to_text
from tunery.providers import Setup, provider_class

RETIMING_ROUNDS = 15
FLAGS = ["--no-prefect", "--no-ray", "--timeout", "15s", "--force"]

TORCHVISION = "torchvision:"


def as_input(name, folder):
    """A model of torchvision becomes a capture, with batch 32 in FP16 NHWC."""
    if not name.startswith(TORCHVISION):
        return name
    import torch
    import torchvision

    name = name.removeprefix(TORCHVISION)
    extras = {"aux_logits": False, "init_weights": False} if name in ("googlenet", "inception_v3") else {}
    model = torchvision.models.get_model(name, **extras)
    side = 299 if name == "inception_v3" else 224
    images = torch.empty(32, 3, side, side)
    with (folder / name).open("w") as file:
        for entry in tunery.read_module(model, images, training=True, autocast="fp16", channels_last=True):
            if entry.problem.op.startswith("conv"):
                problem = json.loads(problem_to_text(entry.problem))
                print(json.dumps({"calls": entry.calls, "consumer": "pytorch", "problem": problem}), file=file)
    return folder / name


def tune_arguments(inputs, provider, store, out):
    return ["-m", "tunery_flows", "tune", *inputs, "--provider", provider, "--store", store, "--out", out, *FLAGS]


def weighted_ms(provider, workload, releases):
    """Of each release's winners, and last of the defaults."""
    totals_ms = [0.0] * (len(releases) + 1)
    for entry in workload:
        plans = [release.select(entry.problem) for release in releases]
        if not all(plans):
            continue
        default = next((one for one in plans[0] if one.is_default), plans[0][0])
        winners = [(provider, candidate_of(one)) for one in (*(plan[0] for plan in plans), default)]
        times_ms = retimed(entry.problem, winners, RETIMING_ROUNDS)
        totals_ms = [total + entry.calls * times_ms[one] for total, one in zip(totals_ms, winners, strict=True)]
    return totals_ms


def compare(model, arguments, store, folder):
    workload = tunery.read_problems(model)
    predictions = tunery.predict(workload, store=store)
    seconds = {}
    for way, flags in (("full", []), ("quick", ["--quick", "--top", arguments.top])):
        copy = shutil.copytree(store, folder / way / "store")
        seconds[way] = cold_seconds(*tune_arguments([model], arguments.provider, copy, folder / way / "out"), *flags)
    provider = provider_class(arguments.provider)(Setup(folder))
    releases = [tunery.open_release(folder / way / "out") for way in seconds]
    full_ms, quick_ms, default_ms = weighted_ms(provider, workload, releases)
    print(
        f"{model}: the selector abstains on {sum(not one.ranking for one in predictions)} of {len(workload)} problems"
    )
    print(f"  quick {seconds['quick']:.1f} s, full {seconds['full']:.1f} s: {seconds['quick'] / seconds['full']:.2f}")
    print(f"  over the full run's winners: quick {quick_ms / full_ms:.4f}, defaults {default_ms / full_ms:.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--learn", nargs="+", required=True, metavar="INPUT")
    parser.add_argument("--tune", nargs="+", required=True, metavar="INPUT")
    parser.add_argument("--provider", default="cudnn")
    parser.add_argument("--top", default=tunery.MeasureSettings.top)
    parser.add_argument("--store", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        store = arguments.store or folder / "store"
        inputs = [as_input(given, folder) for given in arguments.learn]
        teaching = tune_arguments(inputs, arguments.provider, store, folder / "out")
        subprocess.run([sys.executable, *teaching], check=True, stdout=subprocess.DEVNULL)
        subprocess.run([sys.executable, "-m", "tunery_flows", "learn", "--store", store], check=True)
        for number, model in enumerate(arguments.tune):
            compare(as_input(model, folder), arguments, store, folder / str(number))


if __name__ == "__main__":
    main()
