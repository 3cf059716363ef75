"""Optional: the references against PyTorch's, in double precision."""

import numpy as np
import pytest

from operations import NAMES, operations
from shapes import every_direction, every_shape, shaped
from tunery.measure.problem_data import draw_inputs, reference_outputs
from tunery.problems.conv import Conv
from tunery.runtime import strided

torch = pytest.importorskip("torch")
F = torch.nn.functional

POINTWISE = {
    "add_square": lambda x, y: x + y * y,
    "binary_select": lambda x, y, mask: torch.where(mask != 0, x, y),
    "cmp_neq": torch.ne,
    "elu": lambda x: F.elu(x, 0.5),
    "gelu_approx_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "gelu": F.gelu,
    "gen_index": lambda x: torch.arange(16).reshape(16, 1).expand_as(x),
    "identity": torch.clone,
    "max_op": torch.maximum,
    "min_op": torch.minimum,
    "relu": lambda x: (F.leaky_relu(x + 1, 0.25) - 1).clamp(max=2),
    "softplus": lambda x: F.softplus(x, 2),
    "swish": lambda x: F.silu(1.5 * x) / 1.5,
}
REDUCTIONS = {
    "add": lambda x: x.sum(1),
    "avg": lambda x: x.mean(1),
    "mul": lambda x: x.prod(1),
    "mul_no_zeros": lambda x: x.prod(1),
    "min": lambda x: x.amin(1),
    "max": lambda x: x.amax(1),
    "amax": lambda x: x.norm(torch.inf, 1),
    "norm1": lambda x: x.norm(1, 1),
    "norm2": lambda x: x.norm(2, 1),
}


def gradient(function, x, dy):
    return torch.autograd.grad(function(x := x.clone().requires_grad_()), x, dy)[0]


def pointwise(mode, *inputs):
    name = mode.removesuffix("_fwd").removesuffix("_bwd")
    function = POINTWISE.get(name) or getattr(torch, name.removeprefix("cmp_"))
    return gradient(function, inputs[1].expand_as(inputs[0]), inputs[0]) if mode.endswith("_bwd") else function(*inputs)


def batch_norm(op, t):
    shape = t["x"].shape
    t = {
        role: a.reshape(shape[0], t["scale"].numel(), -1) if role in ("x", "dy") else a.flatten()
        for role, a in t.items()
    }
    aten = torch.ops.aten
    if op == "batchnorm_backward":
        saved = (
            (t["mean"], t["inv_variance"])
            if "mean" in t
            else aten.native_batch_norm(t["x"], None, None, None, None, True, 0, 1e-5)[1:]
        )
        results = aten.native_batch_norm_backward(
            t["dy"], t["x"], t["scale"], None, None, *saved, True, 1e-5, [True] * 3
        )
        return dict(zip(("dx", "dscale", "dbias"), results, strict=True))
    if op == "batchnorm_training":
        running = t.get("prev_running_mean"), t.get("prev_running_variance")
        results = aten.native_batch_norm(t["x"], t["scale"], t["bias"], *running, True, 0.1, 1e-5)
        return dict(
            zip(
                ("y", "mean", "inv_variance", "next_running_mean", "next_running_variance"),
                (*results, *running),
                strict=True,
            )
        )
    variance = t["variance"] if "variance" in t else t["inv_variance"] ** -2 - 1e-5
    return {"y": F.batch_norm(t["x"], t["mean"], variance, t["scale"], t["bias"])}


def attention(attributes, t):
    k, v = (t[role].repeat_interleave(t["q"].shape[1] // t[role].shape[1], 1) for role in "kv")
    if "attn_mask" not in t:
        return {"o": F.scaled_dot_product_attention(t["q"], k, v, is_causal="causal_mask" in attributes)}
    mask = t["attn_mask"].masked_fill(~torch.ones(5, 300, dtype=torch.bool).tril(295), -torch.inf)
    stats = torch.logsumexp(0.5 * t["q"] @ k.mT + mask, -1)
    return {"o": F.scaled_dot_product_attention(t["q"], k, v, mask, scale=0.5), "stats": stats}


def convolution(node, operands, t):
    conv, turned = Conv.at(node, operands), node.attributes["conv_mode"] == "CONVOLUTION"

    def forward(x, w):
        x = F.pad(x, [n for p, f in zip(conv.pad[::-1], conv.filter[::-1], strict=True) for n in (p, p + f)])
        y = (F.conv2d if x.ndim == 4 else F.conv3d)(
            x, w.flip(2, 3) if turned else w, None, conv.stride, 0, conv.dilation, conv.groups
        )
        return y[(..., *map(slice, conv.out))]

    if node.op == "conv_fprop":
        return {"y": forward(t["x"], t["w"])}
    if node.op == "conv_dgrad":
        return {"dx": gradient(lambda x: forward(x, t["w"]), torch.zeros(operands["dx"].dims).double(), t["dy"])}
    return {"dw": gradient(lambda w: forward(t["x"], w), torch.zeros(operands["dw"].dims).double(), t["dy"])}


def with_torch(node, operands, t):
    if node.op == "layernorm":
        results = torch.native_layer_norm(t["x"], (64, 1, 1), t["scale"][0], t["bias"][0], 1e-5)
        return dict(zip(("y", "mean", "inv_variance"), results, strict=True))
    if node.op == "rmsnorm":
        inverse = torch.rsqrt(t["x"].square().mean(1) + 1e-5)
        return {"y": F.rms_norm(t["x"], (64, 1, 1), t["scale"][0], 1e-5), "inv_rms": inverse}
    if node.op == "pointwise":
        plain_relu = node.attributes == {"operation": "relu_fwd"}
        return {"out_0": F.relu(t["in_0"]) if plain_relu else pointwise(node.attributes["operation"], *t.values())}
    if node.op == "reduction":
        return {"out": REDUCTIONS[node.attributes["mode"]](t["in"].transpose(0, 1).flatten(1))}
    if node.op == "matmul":
        return {"c": t["a"] @ t["b"]}
    if node.op == "sdpa_fwd":
        return attention(node.attributes, t)
    return batch_norm(node.op, t) if node.op.startswith("batchnorm") else convolution(node, operands, t)


def compare(problem):
    storages = draw_inputs(problem)
    values = {
        uid: torch.tensor(strided(array, problem.tensors[uid]).astype(np.float64)) for uid, array in storages.items()
    }
    for node in problem.nodes:
        inputs = {role: values[uid] for role, uid in node.inputs.items() if uid in values}
        outputs = with_torch(node, problem.operands(node), inputs)
        values |= {uid: outputs[role].reshape(problem.tensors[uid].dims) for role, uid in node.outputs.items()}
    for uid, ours in reference_outputs(problem, storages).items():
        np.testing.assert_allclose(ours, values[uid].double().numpy(), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", NAMES)
def test_operations(name):
    compare(operations("fp32")[name])


@every_shape
@every_direction
def test_convolutions(shape, direction):
    compare(shaped(shape, direction))
