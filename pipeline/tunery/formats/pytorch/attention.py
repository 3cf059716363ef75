"""The forward pass of PyTorch's fused attention as a problem. Dropout is left out."""

import math

from tunery.formats.pytorch.calls import Call, Operand
from tunery.problems.graph import Attribute, Dims, Graph, Node, Tensor
from tunery.problems.problem import Problem

ATTENTION = "_scaled_dot_product_flash_attention"

_OPERATORS = (
    ATTENTION,
    "_scaled_dot_product_flash_attention_for_cpu",
    "_scaled_dot_product_efficient_attention",
    "_scaled_dot_product_cudnn_attention",
    "_scaled_dot_product_fused_attention_overrideable",
)
_RANK = 4


def _without_repeats(operand: Operand) -> tuple[Dims, Dims]:
    """The dims and strides of a mask, with a size of 1 where it is broadcast."""
    missing = _RANK - len(operand.shape)
    shape = (1,) * missing + operand.shape
    strides = (0,) * missing + operand.strides
    dims = tuple(size if stride else 1 for size, stride in zip(shape, strides, strict=True))
    return dims, tuple(stride or 1 for stride in strides)


def _output_strides(dims: Dims, query: Operand) -> Dims:
    """It is packed, with the heads within the positions if the query has them so."""
    _, heads, queries, features = dims
    if query.strides[1] < query.strides[2]:
        return heads * queries * features, features, heads * features, 1
    return heads * queries * features, queries * features, features, 1


def _attention(call: Call) -> list[Problem]:
    query, key, value = (call.args[name] for name in ("query", "key", "value"))
    dtype = call.dtype(query.dtype)
    shapes = {role: (one.shape, one.strides) for role, one in zip("qkv", (query, key, value), strict=True)}
    output_dims = (*query.shape[:-1], value.shape[-1])
    shapes["o"] = output_dims, _output_strides(output_dims, query)
    if mask := call.args.get("attn_mask") or call.args.get("attn_bias"):
        shapes["attn_mask"] = _without_repeats(mask)
    tensors = tuple(Tensor(uid, role, dtype, *shape) for uid, (role, shape) in enumerate(shapes.items(), 1))

    attributes: dict[str, Attribute] = {}
    if call.args["is_causal"]:
        attributes["causal_mask"] = True
    scale = call.args["scale"]
    if scale is not None and not math.isclose(scale, query.shape[-1] ** -0.5, rel_tol=1e-6):
        attributes["attn_scale_value"] = float(scale)
    inputs = {tensor.name: tensor.uid for tensor in tensors}
    outputs = {"o": inputs.pop("o")}
    return [Problem.of(Graph(tensors, (Node("sdpa_fwd", inputs, outputs, attributes),)))]


TRANSLATIONS = dict.fromkeys(_OPERATORS, _attention)
