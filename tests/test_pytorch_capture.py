"""Capturing an application's calls of PyTorch's own operators."""

import os
import sys
from pathlib import Path

import pytest
import torch

import tunery
from helpers import ROOT, cli, scripted
from torch_calls import calls
from torch_layers import Images, Tokens

# Each rank has its own batch size. Tunery must not be needed in the application's Python.
TRAINING = """
import os, sys
sys.modules["tunery"] = None
import torch
from torch_layers import Images, Tokens

def step(model, example):
    with torch.autocast("cpu", torch.bfloat16):
        model(example).square().sum().backward()

torch.set_num_threads(1)
step(Tokens(), torch.randn(2, 8, 32))
is_child = os.fork() == 0
for _ in range(3):
    step(Images(), torch.randn(5 if is_child else 2, 4, 16, 16))
if is_child:
    os.kill(os.getpid(), 9)
os.wait()
torch.ones(2, 2, dtype=torch.float64).mm(torch.ones(2, 2, dtype=torch.float64))
"""
COMPILED = """
import torch
weights = torch.ones(4, 4)
product = torch.compile(lambda x: x @ weights, backend="aot_eager", fullgraph=True)
for rows in (2, 2, 2):
    assert product(torch.ones(rows, 4)).sum() == 32
torch.ones(3, 4) @ weights
"""


@pytest.fixture(autouse=True)
def models_importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT / "tests"), os.environ["PYTHONPATH"]]))


def test_every_process_is_counted_as_the_modules_are_even_if_it_is_killed():
    done = cli("capture", "--", sys.executable, "-c", TRAINING)
    settings = {"training": True, "autocast": "bf16"}
    steps = [tunery.read_module(Images(), torch.empty(n, 4, 16, 16), **settings) for n in (2, 5)]
    expected = tunery.read_problems(*steps * 3, tunery.read_module(Tokens(), torch.empty(2, 8, 32), **settings))
    assert calls(tunery.read_problems("tunery-capture.jsonl")) == calls(expected)
    assert "mm in float64" in done.stderr


def test_compiled_code_is_counted_once_a_call_and_a_release_gives_hits_and_misses():
    tuned, other = (tunery.gemm(trans="NN", m=4, n=rows, k=4) for rows in (2, 3))
    scripted(tuned)
    Path("app.py").write_text(COMPILED)
    captured = tunery.capture([sys.executable, "app.py"], release="tunery-releases", check=False)
    assert captured.status == 0
    assert {(entry.problem, entry.calls, entry.lookup) for entry in captured.entries} == {
        (tuned, 3, "hit"),
        (other, 1, "miss"),
    }
