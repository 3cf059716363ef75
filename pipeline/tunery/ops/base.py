"""What Tunery needs to know of an operation."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunery.errors import InputError
from tunery.problems.graph import Dims, Node, Tensor

Array = NDArray[Any]
Operands = Mapping[str, Tensor]
Arrays = Mapping[str, Array]
Range = tuple[float | Array, float | Array]

# Above this, a variance of random values is practically never near zero.
_SMALL_GROUP = 32
# Of the usual epsilon, 1e-5, roughly.
_ROOT_OF_EPSILON = 2.0**-8


class Operation(ABC):
    """Tensors and arrays are keyed by role. Arrays have their tensor's dims, whatever its strides."""

    @abstractmethod
    def validate(self, node: Node, operands: Operands) -> None:
        """Raise InputError if the tensors do not fit the operation or each other."""

    @abstractmethod
    def reference(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        """The outputs, computed in double precision with no code that a solver uses.

        Inputs are exact, but may come in single precision to save memory.
        """

    def solve(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        """The `cpu` provider's way to the outputs, in single precision. It shares no code with `reference`."""
        raise NotImplementedError(f"{node.op} has CPU solvers of its own")

    @abstractmethod
    def flops(self, node: Node, operands: Operands) -> int: ...

    def reduction_length(self, node: Node, operands: Operands) -> int:
        """How many terms are added up for one output element. Rounding error grows with it."""
        return 1

    def why_uncheckable(self, node: Node, operands: Operands) -> str | None:
        """Names a feature of this node that `reference` does not model."""
        return None

    def input_range(self, node: Node, operands: Operands, role: str) -> Range:
        """Test data is drawn evenly from this range. Its ends may be arrays that broadcast to the tensor."""
        return -1.0, 1.0


def require(condition: bool, message: str) -> None:
    if not condition:
        raise InputError(message)


def broadcasts_to(dims: Dims, target: Dims) -> bool:
    return len(dims) <= len(target) and all(n in (1, m) for n, m in zip(dims[::-1], target[::-1], strict=False))


def in_doubles(inputs: Arrays) -> dict[str, Array]:
    return {role: np.asarray(array, dtype=np.float64) for role, array in inputs.items()}


def varied_range(dims: Dims) -> Range:
    """Another centre and width for each index of `dims`, so that statistics which are mixed up or left out show."""
    index = np.arange(prod(dims), dtype=np.float32).reshape(dims)
    centre, reach = np.cos(1.3 * index), 1.25 + 0.75 * np.sin(2.1 * index)
    return centre - reach, centre + reach


def normalized_range(dims: Dims, statistics: Dims) -> Range:
    """For values whose mean and variance are computed, one pair for each index of `statistics`.

    A few random values may lie so close together that their variance is lost in rounding, whatever the kernel.
    So each of a small group gets a slice of the range to itself.
    """
    low, high = varied_range(statistics)
    group = tuple(n if shared == 1 else 1 for n, shared in zip(dims, statistics, strict=True))
    count = prod(group)
    if count > _SMALL_GROUP:
        return low, high
    if count <= 2:
        # The gradient of a pair, and the deviation of one value, depend on the epsilon alone. It must not drown.
        low, high = low * _ROOT_OF_EPSILON, high * _ROOT_OF_EPSILON
    position = np.arange(count, dtype=np.float32).reshape(group)
    width = (high - low) / count
    return low + (position + 0.25) * width, low + (position + 0.75) * width


def product_range(reduction_length: int) -> tuple[float, float]:
    """For both factors of a long sum of products, so that it neither overflows nor underflows in FP16.

    Centred on zero, so that every term shows in the result: with a mean, a dropped one would drown.
    """
    limit = float(np.sqrt(3) / reduction_length**0.25)
    return -limit, limit
