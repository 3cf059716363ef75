"""Estimating the FLOPs of PyTorch's operators that are no problems."""

from math import prod
from typing import Any

import torch
from torch.utils import _pytree
from torch.utils.flop_counter import flop_registry

# They only make, copy or move values.
_MOVING_PREFIXES = (
    *("empty", "zero", "one", "full", "fill", "new_", "arange", "scalar_tensor", "lift", "rand"),
    *("clone", "copy", "_to_copy", "_unsafe_view", "_local_scalar", "_assert", "sym_", "detach", "as_strided"),
    *("cat", "stack", "repeat", "roll", "flip", "constant_pad", "reflection_pad", "replication_pad", "pixel_"),
    *("embedding", "index", "gather", "slice", "select", "unsafe_split", "unsqueeze", "squeeze", "transpose"),
)
_PRODUCTS_WITH_VECTORS = ("mv", "addmv", "dot", "vdot")
_OTHER_PRODUCTS = ("_int_mm", "addbmm", "_grouped_mm", "_scaled_grouped_mm", "_scaled_mm_v2")
# The backward pass of attention has five products, where the forward pass has two.
_BACKWARD_ATTENTION_PRODUCTS = 5


def tensors_in(values: Any) -> list[Any]:
    return [value for value in _pytree.tree_leaves(values) if isinstance(value, torch.Tensor)]


def only_moves(operator: Any) -> bool:
    return bool(operator.is_view or operator.namespace == "prim" or operator.__name__.startswith(_MOVING_PREFIXES))


def estimated_flops(operator: Any, args: Any, kwargs: Any, result: Any) -> int:
    """Unless more is known, one for each element of the largest tensor."""
    name = operator.overloadpacket.__name__
    inputs = tensors_in((args, kwargs))
    largest = max((tensor.numel() for tensor in inputs + tensors_in(result)), default=0)
    if operator.overloadpacket in flop_registry:
        return int(flop_registry[operator.overloadpacket](*args, **kwargs, out_val=result))
    if name.startswith("_scaled_dot_product") and name.endswith("backward"):
        _, query, key = args[:3]
        return int(2 * _BACKWARD_ATTENTION_PRODUCTS * query.numel() * key.shape[-2])
    if name.startswith("mkldnn_rnn_layer"):
        sequence, input_weights, hidden_weights = args[:3]
        passes = 2 if name.endswith("backward") else 1
        return int(2 * passes * prod(sequence.shape[:-1]) * (input_weights.numel() + hidden_weights.numel()))
    if name in _OTHER_PRODUCTS:
        left, right = inputs[1:3] if name == "addbmm" else inputs[:2]
        return int(2 * left.numel() * right.shape[-1])
    return int(2 * largest if name in _PRODUCTS_WITH_VECTORS else largest)
