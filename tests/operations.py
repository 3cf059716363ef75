"""A small problem of every operation other than bare convolution."""

from dataclasses import replace

import tunery
from helpers import conv
from tunery.formats.hipdnn.values import ENUMS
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
    """A problem of one node. `inputs` and `outputs` give dims, or (dims, dtype), by role."""
    tensors = {}
    for uid, (role, spec) in enumerate((inputs | outputs).items(), start=1):
        dims, tensor_dtype = spec if isinstance(spec[0], tuple) else (spec, dtype)
        tensors[role] = packed_tensor(uid, role, tensor_dtype, dims)
    input_uids = {role: tensors[role].uid for role in inputs}
    output_uids = {role: tensors[role].uid for role in outputs}
    return Problem.of(Graph(tuple(tensors.values()), (Node(op, input_uids, output_uids, attributes),)))


def pointwise(mode, dtype):
    full = (3, 16, 8)
    input_dtype = "boolean" if mode.startswith("logical") else dtype
    output_dtype = "boolean" if mode.startswith("cmp") else input_dtype
    inputs = {"in_0": (full, input_dtype)}
    if mode in BINARY or mode.startswith("cmp") or mode.endswith("_bwd") or mode == "binary_select":
        inputs["in_1"] = ((1, 16, 8), input_dtype)
    if mode == "binary_select":
        inputs["in_2"] = (full, "boolean")
    settings = SETTINGS.get(mode.split("_")[0], {})
    return node("pointwise", dtype, inputs, {"out_0": (full, output_dtype)}, operation=mode, **settings)


def batch_norms(dtype):
    problems = {}
    for op in batchnorm.OPS:
        plain = BatchNorm(op, (6, 40, 5, 7), dtype=dtype)
        saved = plain._replace(saved=True, running=op == batchnorm.TRAINING)
        problems[f"{op} saved"] = saved.problem()
        problems[f"{op} nhwc"] = plain._replace(layout="NHWC").problem()
        problems[f"{op} activations"] = saved._replace(spatial=False).problem()
    return problems


def true_convolution(dtype):
    correlation = conv(dtype=dtype, direction="weights")
    (plain,) = correlation.nodes
    flipped = replace(plain, attributes={**plain.attributes, "conv_mode": "CONVOLUTION"})
    return Problem(correlation.tensors.values(), [flipped])


def matmuls(dtype):
    return {
        "matmul": node("matmul", dtype, {"a": (33, 20), "b": (20, 17)}, {"c": (33, 17)}),
        "matmul batched": tunery.matmul(m=24, n=40, k=264, batch=3, dtype=dtype),
        "matmul linear": tunery.matmul(m=1, n=48, k=64, batch=2, dtype=dtype, linear=True),
        "matmul broadcast": node("matmul", dtype, {"a": (2, 1, 8, 16), "b": (3, 16, 8)}, {"c": (2, 3, 8, 8)}),
    }


def gemms(dtype):
    """All that BLAS adds to a matmul. `dtype` is the output's."""
    sizes = {"m": 24, "n": 10, "k": 520, "dtype": dtype}
    problems = {
        "gemm gaps": tunery.gemm(**sizes, trans="NT", lda=25, ldb=13, ldd=31, alpha=-0.125, beta=1),
        "gemm heads": tunery.gemm(**sizes, trans="TT", batch=3, ldd=72, stride_d=24, stride_a=0, beta=0.5, ldc=24),
        "gemm mixed": tunery.gemm(**sizes, a_type="bf16", b_type="bf16", bias_type="fp32", activation="relu"),
        "gemm gelu": tunery.gemm(**sizes, trans="TN", bias_type=dtype, activation="gelu"),
        "gemm swish": tunery.gemm(**sizes | {"n": 1}, ldb=999, beta=1, activation="swish"),
    }
    for a_type, b_type, scale in (("fp8", "bf8", "scalar"), ("fp8_e5m2_fnuz", "fp8_e4m3_fnuz", "row")):
        scales = {"scale_a": scale, "scale_b": scale, "bias_type": dtype}
        problems[f"gemm {a_type}"] = tunery.gemm(**sizes, **scales, trans="TN", a_type=a_type, b_type=b_type)
    return problems


def operations(dtype):
    """Problems by name."""
    grouped = {"q": (2, 4, 5, 16), "k": (2, 2, 300, 16), "v": (2, 1, 300, 8), "attn_mask": (1, 4, 5, 300)}
    stats = {"o": (2, 4, 5, 8), "stats": ((2, 4, 5, 1), "fp32")}
    return {
        **matmuls(dtype),
        **gemms(dtype),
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
        "true convolution": true_convolution(dtype),
        "conv bias relu": tunery.fused(conv(c=16, k=16, dtype=dtype, layout="NHWC"), "bias", "relu_fwd"),
        "matmul bias gelu": tunery.fused(tunery.matmul(m=32, n=32, k=64, dtype=dtype, linear=True), "bias", "gelu_fwd"),
        "batchnorm relu": tunery.fused(batch_norms(dtype)["batchnorm_inference nhwc"], "relu_fwd"),
    }


NAMES = list(operations("fp32"))
