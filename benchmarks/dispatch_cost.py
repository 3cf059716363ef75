"""The host's time that `tunery.apply` adds to a call, when it runs a winner and when it falls back. It needs a GPU.

    python benchmarks/dispatch_cost.py

The problems are so small that the host's time is all there is. Their winners are run although they gain nothing.
"""

import tempfile
import timeit
from functools import partial
from pathlib import Path
from unittest import mock

import torch

import tunery
from tunery.applying.winners import Offer

CALLS = 500
REPEATS = 9
LAYERS = {"convolution": (torch.nn.Conv2d(8, 8, 1, bias=False), (8, 8, 8)), "product": (torch.nn.Linear(64, 64), (64,))}


def call_us(layer, example):
    times_s = timeit.repeat(partial(layer, example), setup=torch.cuda.synchronize, number=CALLS, repeat=REPEATS)
    return 1e6 * min(times_s) / CALLS


@torch.no_grad()
def measure(name, layer, shape, folder):
    layer = layer.cuda().bfloat16()
    tuned, untuned = (torch.ones(batch, *shape, device="cuda", dtype=torch.bfloat16) for batch in (8, 16))
    summary = tunery.tune(tunery.read_module(layer, tuned), store=folder / "store", out=folder / "out", use_ray=False)
    plain_us = [call_us(layer, example) for example in (tuned, untuned)]
    with mock.patch.multiple(Offer, pays=True, is_worth_running=lambda *_: True), tunery.apply(summary.release) as one:
        ours_us = [call_us(layer, example) for example in (tuned, untuned)]
    assert one.launched == CALLS * REPEATS, one.summary()
    winner_us, fallback_us = (ours - plain for ours, plain in zip(ours_us, plain_us, strict=True))
    print(f"A {name} takes {plain_us[0]:.1f} us. A winner adds {winner_us:.1f} us, and a fallback {fallback_us:.1f} us")


if __name__ == "__main__":
    for name, (layer, shape) in LAYERS.items():
        with tempfile.TemporaryDirectory() as folder:
            measure(name, layer, shape, Path(folder))
