"""A call of an ATen operator, without its tensors' values."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

from tunery.errors import InputError
from tunery.problems.dtypes import CHECKED_FLOATS, DTYPES, EIGHT_BIT_FLOATS
from tunery.problems.graph import Dims, packed_strides
from tunery.problems.layouts import channels_last_layout, default_layout

_DTYPES = {DTYPES[name].numpy_name: name for name in (*CHECKED_FLOATS, *EIGHT_BIT_FLOATS)}


class Untunable(InputError):
    """A call is no problem that Tunery can tune. Its message is a few words that say what kind of call it is."""


class Operand(NamedTuple):
    """A tensor's type, by PyTorch's name for it, and its place in memory."""

    dtype: str
    shape: Dims
    strides: Dims

    @classmethod
    def packed(cls, dtype: str, shape: Sequence[int], layout: str | None = None) -> "Operand":
        return cls(dtype, tuple(shape), packed_strides(tuple(shape), layout))

    @property
    def size(self) -> int:
        return prod(self.shape)

    def permuted(self, axes: Sequence[int]) -> "Operand":
        return Operand(self.dtype, tuple(self.shape[axis] for axis in axes), tuple(self.strides[axis] for axis in axes))

    @property
    def looks_channels_last(self) -> bool:
        """As PyTorch judges it: strides grow from the channels over the image's axes, the last first, to the batch."""
        rank = len(self.shape)
        if rank not in (4, 5) or self.strides[1] == 0:
            return False
        least = 0
        for axis in (1, *range(rank - 1, 1, -1), 0):
            # With one channel and one pixel either layout would do, and channels-first is taken.
            if self.strides[axis] < least or (axis == 0 and least == self.strides[1]):
                return False
            least = self.strides[axis] * self.shape[axis]
        return True


class Call(NamedTuple):
    """One call. Its arguments have the names of the operator's schema, and its tensors are `Operand`s."""

    op: str
    """Such as `addmm`."""
    args: Mapping[str, Any]
    training: bool = False
    """A backward pass is to follow."""
    tf32: bool = False
    """Matrix products in FP32 may compute in TF32."""

    @classmethod
    def of(cls, description: Mapping[str, Any]) -> "Call":
        """From what `described_call` gives."""
        args = dict(description["args"])
        for name, value in args.items():
            if isinstance(value, dict):
                args[name] = Operand(value["dtype"], tuple(value["shape"]), tuple(value["strides"]))
        return cls(description["op"], args, description["training"], description["tf32"])

    def dtype(self, name: str, allowed: Sequence[str] = CHECKED_FLOATS) -> str:
        """Tunery's name for a type of PyTorch. Raises Untunable."""
        dtype = _DTYPES.get(name)
        if dtype is None or dtype not in allowed:
            raise Untunable(f"{self.op} in {name}")
        return dtype


def layout_of(*operands: Operand) -> str:
    """The layout in which PyTorch hands images to a library. One that looks channels-last decides for all."""
    spatial_rank = max(2, len(operands[0].shape) - 2)
    if any(operand.looks_channels_last for operand in operands):
        return channels_last_layout(spatial_rank)
    return default_layout(spatial_rank)
