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


def product_range(reduction_length: int) -> tuple[float, float]:
    """For both factors of a long sum of products, so that it neither overflows nor underflows in FP16.

    Centred on zero, so that every term shows in the result: with a mean, a dropped one would drown.
    """
    limit = float(np.sqrt(3) / reduction_length**0.25)
    return -limit, limit
