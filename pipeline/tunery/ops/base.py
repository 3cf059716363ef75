"""What the built-in operations share."""

from math import prod

import numpy as np

from tunery.errors import InputError
from tunery.problems.graph import Dims
from tunery.problems.operations import Array as Array
from tunery.problems.operations import Arrays as Arrays
from tunery.problems.operations import HardInputs as HardInputs
from tunery.problems.operations import Operands as Operands
from tunery.problems.operations import Operation as Operation
from tunery.problems.operations import Range as Range

# Above this, a variance of random values is practically never near zero.
_SMALL_GROUP = 32
# Roughly the square root of the usual epsilon, 1e-5.
_ROOT_OF_EPSILON = 2.0**-8


def require(condition: bool, message: str) -> None:
    """Raises InputError with the message unless the condition holds."""
    if not condition:
        raise InputError(message)


def broadcasts_to(dims: Dims, target: Dims) -> bool:
    """By NumPy's rule: dims are aligned at the end, and each is 1 or the target's."""
    if len(dims) > len(target):
        return False
    aligned = zip(reversed(dims), reversed(target), strict=False)
    return all(size in (1, wanted) for size, wanted in aligned)


def in_doubles(inputs: Arrays) -> dict[str, Array]:
    return {role: np.asarray(array, dtype=np.float64) for role, array in inputs.items()}


def varied_range(dims: Dims) -> Range:
    """Another centre and width for each index of `dims`, so that statistics which are mixed up or left out show."""
    index = np.arange(prod(dims), dtype=np.float32).reshape(dims)
    centre = np.cos(1.3 * index)
    reach = 1.25 + 0.75 * np.sin(2.1 * index)
    return centre - reach, centre + reach


def normalized_range(dims: Dims, statistics: Dims) -> Range:
    """For values whose mean and variance are computed, one pair for each index of `statistics`.

    A few random values may lie so close together that their variance is lost in rounding, whatever the kernel.
    So where few values share their statistics, each gets a slice of the range to itself.
    """
    low, high = varied_range(statistics)
    group = tuple(size if pairs == 1 else 1 for size, pairs in zip(dims, statistics, strict=True))
    count = prod(group)
    if count > _SMALL_GROUP:
        return low, high
    if count <= 2:
        # The gradient of a pair, and the deviation of one value, depend on the epsilon alone. Values are made so small
        # that the epsilon shows in the result.
        low = low * _ROOT_OF_EPSILON
        high = high * _ROOT_OF_EPSILON
    position = np.arange(count, dtype=np.float32).reshape(group)
    width = (high - low) / count
    return low + (position + 0.25) * width, low + (position + 0.75) * width


def product_range(reduction_length: int) -> tuple[float, float]:
    """For both factors of a long sum of products, so that it neither overflows nor underflows in FP16.

    Centred on zero, so that every term shows in the result: beside a large mean, a dropped one would not.
    """
    limit = float(np.sqrt(3) / reduction_length**0.25)
    return -limit, limit
