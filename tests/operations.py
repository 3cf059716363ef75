"""A small problem of every operation other than bare convolution."""

from dataclasses import replace

import tunery
from helpers import conv
from tunery.formats.hipdnn.schema import ENUMS
from tunery.problems import batchnorm
from tunery.problems.batchnorm import BatchNorm
from tunery.problems.graph import Graph, Node, packed_tensor
from tunery.problems.problem import Problem

BINARY = ("add", "add_square", "div", "mul", "sub", "max_op", "min_op", "logical_and", "logical_or")
SETTINGS = {
    "relu": {"relu_lower_clip": -1.0, "relu_upper_clip": 2.0, "relu_lower_clip_slope": 0.25},
    "swish": {"swish_beta": 1.5},
    "elu": {"elu_alpha": 0.5},
    "softplus": {"softplus_beta": 2.0},
    "gen": {"axis": 1},
}


def node(op, dtype, inputs, outputs, **attributes):
    """`inputs` and `outputs` give dims, or (dims, dtype), by role."""
    specs = {role: spec if isinstance(spec[0], tuple) else (spec, dtype) for role, spec in (inputs | outputs).items()}
    tensors = {role: packed_tensor(uid, role, own, dims) for uid, (role, (dims, own)) in enumerate(specs.items(), 1)}
    uids = ({role: tensors[role].uid for role in roles} for roles in (inputs, outputs))
    return Problem.of(Graph(tuple(tensors.values()), (Node(op, *uids, attributes),)))


def pointwise(mode, dtype):
    full, kind = (3, 16, 8), "boolean" if mode.startswith("logical") else dtype
    inputs = {"in_0": (full, kind)}
    if mode in BINARY or mode.startswith("cmp") or mode.endswith("_bwd") or mode == "binary_select":
        inputs["in_1"] = ((1, 16, 8), kind)
    if mode == "binary_select":
        inputs["in_2"] = (full, "boolean")
    out = {"out_0": (full, "boolean" if mode.startswith("cmp") else kind)}
    return node("pointwise", dtype, inputs, out, operation=mode, **SETTINGS.get(mode.split("_")[0], {}))


def batch_norms(dtype):
    return {
        f"{op} {name}": BatchNorm(
            op, (6, 40, 5, 7), spatial, dtype, layout, saved, saved and op == batchnorm.TRAINING
        ).problem()
        for op in (batchnorm.TRAINING, batchnorm.BACKWARD, batchnorm.INFERENCE, batchnorm.INFERENCE_INVERSE)
        for name, spatial, layout, saved in [
            ("saved", True, "NCHW", True),
            ("nhwc", True, "NHWC", False),
            ("activations", False, "NCHW", True),
        ]
    }


def matmuls(dtype):
    return {
        "matmul": node("matmul", dtype, {"a": (33, 20), "b": (20, 17)}, {"c": (33, 17)}),
        "matmul batched": tunery.matmul(m=24, n=40, k=264, batch=3, dtype=dtype),
        "matmul linear": tunery.matmul(m=1, n=48, k=64, batch=2, dtype=dtype, linear=True),
        "matmul broadcast": node("matmul", dtype, {"a": (2, 1, 8, 16), "b": (3, 16, 8)}, {"c": (2, 3, 8, 8)}),
    }


def operations(dtype):
    grouped = {"q": (2, 4, 5, 16), "k": (2, 2, 300, 16), "v": (2, 1, 300, 8), "attn_mask": (1, 4, 5, 300)}
    stats = {"o": (2, 4, 5, 8), "stats": ((2, 4, 5, 1), "fp32")}
    turned = conv(dtype=dtype, direction="weights")
    turned = Problem(
        turned.tensors.values(),
        [replace(n, attributes={**n.attributes, "conv_mode": "CONVOLUTION"}) for n in turned.nodes],
    )
    return {
        **matmuls(dtype),
        **batch_norms(dtype),
        **{f"pointwise {mode}": pointwise(mode, dtype) for mode in ENUMS["PointwiseMode"][1:]},
        **{
            f"reduction {mode}": node("reduction", dtype, {"in": (4, 6, 8)}, {"out": (1, 6, 1)}, mode=mode)
            for mode in ENUMS["ReductionMode"][1:]
        },
        "layernorm": tunery.layer_norm(rows=12, features=64, dtype=dtype, training=True),
        "rmsnorm": tunery.layer_norm(rows=12, features=64, dtype=dtype, training=True, rms=True),
        "attention": tunery.attention(batch=2, heads=2, queries=32, features=64, dtype=dtype),
        "attention causal": tunery.attention(batch=1, heads=2, queries=320, features=64, dtype=dtype, causal=True),
        "attention grouped": node(
            "sdpa_fwd", dtype, grouped, stats, causal_mask_bottom_right=True, attn_scale_value=0.5
        ),
        "true convolution": turned,
        "conv bias relu": tunery.fused(conv(c=16, k=16, dtype=dtype, layout="NHWC"), "bias", "relu_fwd"),
        "matmul bias gelu": tunery.fused(tunery.matmul(m=32, n=32, k=64, dtype=dtype, linear=True), "bias", "gelu_fwd"),
        "batchnorm relu": tunery.fused(batch_norms(dtype)["batchnorm_inference nhwc"], "relu_fwd"),
    }


NAMES = list(operations("fp32"))
