"""The reference for pointwise modes: each by its definition, in double precision.

Where NumPy has a function for a mode, the `cpu` provider uses it. So some definitions here go a roundabout way, and a
mistake in the choice of that function shows.
"""

import math

import numpy as np

from tunery.ops.base import Array
from tunery.ops.pointwise_settings import GELU_CUBIC, GELU_SCALE, Function, Settings

# Backward modes are differences of the forward ones over this step. It is smaller than the gap between FP32 inputs
# near a kink. It goes to the left, because at a kink libraries take the slope on the left.
_STEP = 2.0**-27


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.flat), np.float64, x.size).reshape(x.shape)


def _relu(settings: Settings, x: Array) -> Array:
    low = settings.relu_lower_clip
    below = low + settings.relu_lower_clip_slope * (x - low)
    above = np.minimum(x, settings.relu_upper_clip)
    return np.where(x <= low, below, above)


def _select(settings: Settings, x: Array, y: Array, mask: Array) -> Array:
    return np.asarray(np.choose(mask != 0, [y, x]))


def _derivative(forward: Function) -> Function:
    return lambda settings, dy, x: dy * (forward(settings, x) - forward(settings, x - _STEP)) / _STEP


_ACTIVATIONS: dict[str, Function] = {
    "elu": lambda settings, x: np.where(x > 0, x, settings.elu_alpha * (math.e**x - 1)),
    "gelu": lambda _, x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "gelu_approx_tanh": lambda _, x: x / (1 + np.exp(-2 * GELU_SCALE * (x + GELU_CUBIC * x * x * x))),
    "relu": _relu,
    "sigmoid": lambda _, x: 1 / (1 + np.exp(-x)),
    "softplus": lambda settings, x: np.log1p(np.exp(settings.softplus_beta * x)) / settings.softplus_beta,
    "swish": lambda settings, x: x / (1 + np.exp(-settings.swish_beta * x)),
    "tanh": lambda _, x: 1 - 2 / (1 + np.exp(2 * x)),
}
DEFINITIONS: dict[str, Function] = {
    **{f"{name}_fwd": forward for name, forward in _ACTIVATIONS.items()},
    **{f"{name}_bwd": _derivative(forward) for name, forward in _ACTIVATIONS.items()},
    "abs": lambda _, x: abs(x),
    "add": lambda _, x, y: x + y,
    "add_square": lambda _, x, y: x + y**2,
    "binary_select": _select,
    "ceil": lambda _, x: -(-x // 1),
    "cmp_eq": lambda _, x, y: x == y,
    "cmp_ge": lambda _, x, y: x >= y,
    "cmp_gt": lambda _, x, y: x > y,
    "cmp_le": lambda _, x, y: x <= y,
    "cmp_lt": lambda _, x, y: x < y,
    "cmp_neq": lambda _, x, y: x != y,
    "div": lambda _, x, y: x / y,
    "erf": lambda _, x: _erf(x),
    "exp": lambda _, x: math.e**x,
    "floor": lambda _, x: x // 1,
    "gen_index": lambda settings, x: np.indices(x.shape, sparse=True)[settings.axis],
    "identity": lambda _, x: x,
    "log": lambda _, x: np.log2(x) * math.log(2),
    "logical_and": lambda _, x, y: (x != 0) & (y != 0),
    "logical_not": lambda _, x: x == 0,
    "logical_or": lambda _, x, y: (x != 0) | (y != 0),
    "max_op": lambda _, x, y: np.where(x > y, x, y),
    "min_op": lambda _, x, y: np.where(x < y, x, y),
    "mul": lambda _, x, y: x * y,
    "neg": lambda _, x: -x,
    "reciprocal": lambda _, x: 1 / x,
    "rsqrt": lambda _, x: x**-0.5,
    "sin": lambda _, x: np.cos(x - math.pi / 2),
    "sqrt": lambda _, x: x**0.5,
    "sub": lambda _, x, y: x - y,
    "tan": lambda _, x: np.sin(x) / np.cos(x),
}
