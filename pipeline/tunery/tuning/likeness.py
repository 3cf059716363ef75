"""How alike two problems are: each has a kind, and a point among the problems of that kind."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tunery.problems.conv import Conv
from tunery.problems.costs import features
from tunery.problems.problem import Problem
from tunery.runtime import Array

# The columns of the view `problems` that hold a convolution's features, in the order of `features`.
CONV_COLUMNS = (
    "n",
    "c",
    "k",
    "groups",
    *(f"{name}_{axis}" for name in ("in", "fil", "pad", "stride", "dilation") for axis in "dhw"),
)
# A feature of 0, such as no padding, is one doubling away from 1.
_LEAST_FEATURE = 0.5


class Kind(NamedTuple):
    """Problems are compared only within one of these."""

    op: str
    dtypes: tuple[str, ...]
    """Of a convolution, only its image's."""
    layout: str | None = None
    """Of a convolution's image."""
    feature_names: tuple[str, ...] = ()
    """Empty for a convolution."""


def as_points(sizes: ArrayLike) -> Array:
    """Features on a scale where doubling one is the same step everywhere.

    The distance of two points is the sum of their differences: the logarithm of all their sizes' ratios multiplied.
    """
    return np.asarray(np.log(np.maximum(np.abs(sizes), _LEAST_FEATURE)))


def place(problem: Problem) -> tuple[Kind, Array]:
    """Problems of an operation that has no features all lie on one point."""
    sizes = features(problem)
    conv = Conv.of(problem)
    if conv:
        kind = Kind(conv.op, conv.dtypes[:1], conv.layouts[0] if conv.layouts else None)
    else:
        kind = Kind(problem.op, tuple(tensor.dtype for tensor in problem.inputs), feature_names=tuple(sizes))
    return kind, as_points(list(sizes.values()) or [1])
