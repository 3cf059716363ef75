"""The references against PyTorch's, in double precision."""

import numpy as np
import pytest
import torch

from operations import NAMES, operations
from shapes import every_direction, every_shape, shaped
from tunery.measure.problem_data import draw_inputs, reference_outputs
from tunery.problems.conv import Conv
from tunery.runtime import strided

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
    variable = x.clone().requires_grad_()
    (result,) = torch.autograd.grad(function(variable), variable, dy)
    return result


def pointwise(node, inputs):
    if node.attributes == {"operation": "relu_fwd"}:  # without the clips that POINTWISE's has
        return F.relu(inputs["in_0"])
    if node.attributes == {"operation": "swish_fwd"}:  # without POINTWISE's beta
        return F.silu(inputs["in_0"])
    mode = node.attributes["operation"]
    name = mode.removesuffix("_fwd").removesuffix("_bwd")
    function = POINTWISE[name] if name in POINTWISE else getattr(torch, name.removeprefix("cmp_"))
    if mode.endswith("_bwd"):
        dy = inputs["in_0"]
        return gradient(function, inputs["in_1"].expand_as(dy), dy)
    return function(*inputs.values())


def batch_norm(op, inputs):
    """PyTorch has one mean for each channel. One for each activation is had by taking every activation as a channel."""
    image_shape = (len(inputs["x"]), inputs["scale"].numel(), -1)
    given = {role: array.flatten() for role, array in inputs.items()}
    x = inputs["x"].reshape(image_shape)
    aten = torch.ops.aten

    if op == "batchnorm_backward":
        if "mean" in given:
            mean = given["mean"]
            inverse = given["inv_variance"]
        else:
            _, mean, inverse = aten.native_batch_norm(x, None, None, None, None, True, 0, 1e-5)
        dy = inputs["dy"].reshape(image_shape)
        wanted = [True, True, True]
        dx, dscale, dbias = aten.native_batch_norm_backward(
            dy, x, given["scale"], None, None, mean, inverse, True, 1e-5, wanted
        )
        return {"dx": dx, "dscale": dscale, "dbias": dbias}

    if op == "batchnorm_training":
        running_mean = given.get("prev_running_mean")  # PyTorch updates these two in place
        running_variance = given.get("prev_running_variance")
        y, mean, inverse = aten.native_batch_norm(
            x, given["scale"], given["bias"], running_mean, running_variance, True, 0.1, 1e-5
        )
        return {
            "y": y,
            "mean": mean,
            "inv_variance": inverse,
            "next_running_mean": running_mean,
            "next_running_variance": running_variance,
        }

    variance = given["variance"] if "variance" in given else given["inv_variance"] ** -2 - 1e-5
    return {"y": F.batch_norm(x, given["mean"], variance, given["scale"], given["bias"])}


def attention(node, inputs):
    q = inputs["q"]
    k = inputs["k"].repeat_interleave(q.shape[1] // inputs["k"].shape[1], 1)
    v = inputs["v"].repeat_interleave(q.shape[1] // inputs["v"].shape[1], 1)
    if "attn_mask" not in inputs:
        return {"o": F.scaled_dot_product_attention(q, k, v, is_causal="causal_mask" in node.attributes)}
    is_seen = torch.ones(5, 300, dtype=torch.bool).tril(295)
    mask = inputs["attn_mask"].masked_fill(~is_seen, -torch.inf)
    stats = torch.logsumexp(0.5 * q @ k.mT + mask, -1)
    return {"o": F.scaled_dot_product_attention(q, k, v, mask, scale=0.5), "stats": stats}


def convolution(node, operands, inputs):
    conv = Conv.at(node, operands)

    def forward(x, w):
        # PyTorch refuses a filter that overhangs the image, so the image is padded further and the result cut back.
        padding = []
        for pad, taps in zip(reversed(conv.pad), reversed(conv.filter), strict=True):
            padding += [pad, pad + taps]
        if node.attributes["conv_mode"] == "CONVOLUTION":
            w = w.flip(2, 3)
        convolve = F.conv2d if x.ndim == 4 else F.conv3d
        y = convolve(F.pad(x, padding), w, stride=conv.stride, dilation=conv.dilation, groups=conv.groups)
        return y[(..., *map(slice, conv.out))]

    if node.op == "conv_fprop":
        return {"y": forward(inputs["x"], inputs["w"])}
    if node.op == "conv_dgrad":
        any_x = torch.zeros(operands["dx"].dims).double()
        return {"dx": gradient(lambda x: forward(x, inputs["w"]), any_x, inputs["dy"])}
    any_w = torch.zeros(operands["dw"].dims).double()
    return {"dw": gradient(lambda w: forward(inputs["x"], w), any_w, inputs["dy"])}


def with_torch(node, operands, inputs):
    if node.op == "layernorm":
        y, mean, inverse = torch.native_layer_norm(inputs["x"], (64, 1, 1), inputs["scale"][0], inputs["bias"][0], 1e-5)
        return {"y": y, "mean": mean, "inv_variance": inverse}
    if node.op == "rmsnorm":
        inverse = torch.rsqrt(inputs["x"].square().mean(1) + 1e-5)
        return {"y": F.rms_norm(inputs["x"], (64, 1, 1), inputs["scale"][0], 1e-5), "inv_rms": inverse}
    if node.op == "pointwise":
        return {"out_0": pointwise(node, inputs)}
    if node.op == "add_scaled":
        return {"out_0": torch.addcmul(*inputs.values())}
    if node.op == "reduction":
        rows = inputs["in"].transpose(0, 1).flatten(1)
        return {"out": REDUCTIONS[node.attributes["mode"]](rows)}
    if node.op == "matmul":
        return {"c": inputs["a"] @ inputs["b"]}
    if node.op == "sdpa_fwd":
        return attention(node, inputs)
    if node.op.startswith("batchnorm"):
        return batch_norm(node.op, inputs)
    return convolution(node, operands, inputs)


def compare(problem):
    storages = draw_inputs(problem)
    by_value = [tensor for tensor in problem.inputs if tensor.value is not None]
    values = {tensor.uid: torch.tensor(tensor.value, dtype=torch.float64) for tensor in by_value}
    for uid, storage in storages.items():
        values[uid] = torch.tensor(strided(storage, problem.tensors[uid]).astype(np.float64))
    for node in problem.nodes:
        inputs = {role: values[uid] for role, uid in node.inputs.items() if uid in values}
        outputs = with_torch(node, problem.operands(node), inputs)
        for role, uid in node.outputs.items():
            values[uid] = outputs[role].reshape(problem.tensors[uid].dims)
    for uid, ours in reference_outputs(problem, storages).items():
        np.testing.assert_allclose(ours, values[uid].double().numpy(), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", NAMES)
def test_operations(name):
    compare(operations("fp32")[name])


@every_shape
@every_direction
def test_convolutions(shape, direction):
    compare(shaped(shape, direction))
