"""A captured call of a kernel as a problem. `tunery.hooks.triton_calls` describes the call."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tunery.hooks.triton_tensors import ALIGNMENT
from tunery.ops.triton import TRITON
from tunery.problems.dtypes import DTYPES
from tunery.problems.graph import Node, Tensor
from tunery.problems.problem import Problem

# The first of the types that share a name in NumPy is the plain one.
_DTYPES = {f"torch.{known.numpy_name}": name for name, known in reversed(DTYPES.items())} | {"torch.bool": "boolean"}


class Identity(NamedTuple):
    """The attributes of the problem's node."""

    kernel: str
    """Its name."""
    source: str
    """A hash of its source, of what that calls, and of their constants. Line numbers play no part."""
    signature: str
    """A hash of its arguments, as far as they make it another problem."""
    key: str
    """Triton's tuning key."""
    listed: str
    """The configs that pruning leaves, as Triton spells them."""
    uncached: str
    """Why Triton's cache cannot hold it. Empty if it can."""

    @classmethod
    def of(cls, problem: Problem) -> "Identity | None":
        if problem.op != TRITON:
            return None
        return cls(*(str(problem.nodes[0].attributes.get(name, "")) for name in cls._fields))


def dtype_of(torch_name: str) -> str:
    """Any other type of PyTorch takes one byte."""
    return _DTYPES.get(torch_name, "uint8")


def _tensor(uid: int, described: Mapping[str, Any]) -> Tensor:
    offset = described["offset"] % ALIGNMENT
    return Tensor(
        uid=uid,
        name=described["name"],
        dtype=dtype_of(described["dtype"]),
        dims=described["shape"] or (1,),
        strides=described["strides"] or (1,),
        alignment=offset & -offset or ALIGNMENT,
    )


def problem_of(call: Mapping[str, Any]) -> Problem:
    tensors = [_tensor(uid, one) for uid, one in enumerate(call["tensors"], 1) if 0 not in one["shape"]]
    attributes = {name: call[name] for name in Identity._fields if call[name]}
    node = Node(TRITON, {tensor.name: tensor.uid for tensor in tensors}, outputs={}, attributes=attributes)
    return Problem(tensors, [node], call["kernel"])
