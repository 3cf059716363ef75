"""The problems whose ids are pinned, from each of the ways to make one."""

import hashlib
from itertools import product

from golden_support import INPUTS

import tunery

DATA_SETS = (
    "bert-base",
    "decoder-7b",
    "demo",
    "mobilenetv2",
    "resnet50",
    "resnet50-batchnorm",
    "resnet50-fused",
    "transformer",
    "unet3d",
)
VARIANTS = ("", ":batch=1,dtype=fp16,layout=nhwc,mode=inference", ":batch=3,dtype=bf16,layout=nchw,mode=training")
DATA_SET_SPECS = [name + variant for name, variant in product(DATA_SETS, VARIANTS)]

FLOATS = ("fp32", "fp16", "bf16", "fp64")
PLANE = {"n": 2, "c": 8, "k": 16, "image": (14, 12), "filter": 3}
VOLUME = {"n": 2, "c": 4, "k": 8, "image": (6, 10, 12), "filter": 3}
CONVOLUTIONS = [
    PLANE,
    PLANE | {"pad": 1, "stride": 2},
    PLANE | {"filter": (1, 7), "pad": (0, 3), "stride": (2, 1)},
    PLANE | {"dilation": 2, "layout": "NHWC"},
    PLANE | {"groups": 8},
    PLANE | {"n": 1, "c": 1, "image": (1, 1), "filter": 1, "layout": "NHWC"},
    PLANE | {"transposed": True, "stride": 2, "pad": 1, "output_pad": 1},
    VOLUME,
    VOLUME | {"pad": (0, 1, 1), "stride": (1, 2, 2), "layout": "NDHWC"},
]
STEPS = [
    ("relu_fwd",),
    ("bias",),
    ("bias", "relu_fwd"),
    ("bias", "residual", "relu_fwd"),
    ("bias", "gelu_fwd"),
    ("swish_fwd", "gate"),
    ("sigmoid_fwd", "tanh_fwd"),
]


def _calls():
    """Each call's builder and keywords."""
    for shape, direction in product(CONVOLUTIONS, ("forward", "data", "weights")):
        yield "convolution", shape | {"direction": direction}
    for dtype in (*FLOATS, "int8", "fp8", "bf8"):
        yield "convolution", PLANE | {"dtype": dtype}
    for dtype, batch, linear in product(FLOATS, (1, 3), (False, True)):
        yield "matmul", {"m": 32, "n": 16, "k": 8, "batch": batch, "dtype": dtype, "linear": linear}
    yield "matmul", {"m": 1, "n": 1, "k": 1}
    for dtype, rms, training in product(FLOATS, (False, True), (False, True)):
        yield "layer_norm", {"rows": 6, "features": 32, "dtype": dtype, "rms": rms, "training": training}
    for dtype, keys, causal in product(FLOATS, (None, 24), (False, True)):
        shape = {"batch": 2, "heads": 4, "queries": 16, "features": 8, "keys": keys}
        yield "attention", shape | {"dtype": dtype, "causal": causal}


def built():
    """Ids by the call that made the problem."""
    ids = {}
    for builder, keywords in _calls():
        arguments = ", ".join(f"{name}={value!r}" for name, value in keywords.items())
        ids[f"{builder}({arguments})"] = getattr(tunery, builder)(**keywords).id
    return ids


def fused():
    first_nodes = {
        "convolution": tunery.convolution(**PLANE),
        "channels-last convolution": tunery.convolution(**PLANE, dtype="fp16", layout="NHWC"),
        "linear layer": tunery.matmul(m=32, n=16, k=8, dtype="bf16", linear=True),
        "layer norm": tunery.layer_norm(rows=6, features=32, training=True),
    }
    ids = {}
    for (name, problem), steps in product(first_nodes.items(), STEPS):
        ids[" + ".join([name, *steps])] = tunery.fused(problem, *steps).id
    return ids


def parsed():
    """Ids and find keys, by the driver command or find key that was parsed."""
    found = {}
    for line in (INPUTS / "commands-and-keys.txt").read_text().splitlines():
        problem = tunery.parse_problem(line)
        (entry,) = tunery.read_problems(problem)
        found[line] = [problem.id, entry.find_key]
    return found


def entries(given):
    return sorted([entry.problem.id, entry.find_key or "", entry.calls] for entry in tunery.read_problems(given))


def data_set(spec):
    found = entries(spec)
    return {"problems": len(found), "digest": hashlib.sha256(repr(found).encode()).hexdigest()[:16]}
