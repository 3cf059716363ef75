"""Pointwise modes as the `cpu` provider computes them, in single precision and apart from the reference."""

import math

import numpy as np

from tunery.ops.base import Array
from tunery.ops.pointwise_settings import GELU_CUBIC, GELU_SCALE, Function, Settings

_SQRT_HALF = 0.5**0.5


def _sigmoid(x: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * x))


def _erf(x: Array) -> Array:
    """Abramowitz and Stegun's 7.1.26, good to 1.5e-7."""
    t = 1 / (1 + 0.3275911 * np.abs(x))
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    return np.asarray(np.copysign(1 - series * np.exp(-x * x), x))


def _gelu_tanh(x: Array) -> Array:
    return np.asarray(np.tanh(GELU_SCALE * x * (1 + GELU_CUBIC * x * x)))


def _approximate_gelu_slope(x: Array) -> Array:
    tanh = _gelu_tanh(x)
    inner_slope = GELU_SCALE * (1 + 3 * GELU_CUBIC * x * x)
    return np.asarray(0.5 * (1 + tanh) + 0.5 * x * (1 - tanh * tanh) * inner_slope)


def _gelu_slope(x: Array) -> Array:
    return np.asarray(0.5 + 0.5 * _erf(x * _SQRT_HALF) + x * np.exp(-0.5 * x * x) / math.tau**0.5)


def _relu(settings: Settings, x: Array) -> Array:
    y: Array = np.clip(x, settings.relu_lower_clip, settings.relu_upper_clip)
    if settings.relu_lower_clip_slope:
        y += settings.relu_lower_clip_slope * np.minimum(x - settings.relu_lower_clip, 0)
    return y


def _relu_backward(settings: Settings, dy: Array, x: Array) -> Array:
    above = np.where(x <= settings.relu_upper_clip, dy, 0)
    below = dy * settings.relu_lower_clip_slope
    return np.where(x > settings.relu_lower_clip, above, below)


def _swish_backward(settings: Settings, dy: Array, x: Array) -> Array:
    scaled = settings.swish_beta * x
    return np.asarray(dy * _sigmoid(scaled) * (1 + scaled * _sigmoid(-scaled)))


def _without_settings(ufunc: np.ufunc) -> Function:
    return lambda _, *arrays: ufunc(*arrays)


_UFUNCS: dict[str, np.ufunc] = {
    "abs": np.abs,
    "add": np.add,
    "ceil": np.ceil,
    "cmp_eq": np.equal,
    "cmp_ge": np.greater_equal,
    "cmp_gt": np.greater,
    "cmp_le": np.less_equal,
    "cmp_lt": np.less,
    "cmp_neq": np.not_equal,
    "div": np.divide,
    "exp": np.exp,
    "floor": np.floor,
    "identity": np.positive,
    "log": np.log,
    "logical_and": np.logical_and,
    "logical_not": np.logical_not,
    "logical_or": np.logical_or,
    "max_op": np.maximum,
    "min_op": np.minimum,
    "mul": np.multiply,
    "neg": np.negative,
    "reciprocal": np.reciprocal,
    "sin": np.sin,
    "sqrt": np.sqrt,
    "sub": np.subtract,
    "tan": np.tan,
    "tanh_fwd": np.tanh,
}
FORMULAS: dict[str, Function] = {
    **{mode: _without_settings(ufunc) for mode, ufunc in _UFUNCS.items()},
    "add_square": lambda _, x, y: np.square(y) + x,
    "binary_select": lambda _, x, y, mask: np.where(mask, x, y),
    "elu_fwd": lambda settings, x: np.maximum(x, 0) + settings.elu_alpha * np.expm1(np.minimum(x, 0)),
    "elu_bwd": lambda settings, dy, x: np.where(x > 0, dy, dy * settings.elu_alpha * np.exp(x)),
    "erf": lambda _, x: _erf(x),
    "gelu_approx_tanh_fwd": lambda _, x: 0.5 * x * (1 + _gelu_tanh(x)),
    "gelu_approx_tanh_bwd": lambda _, dy, x: dy * _approximate_gelu_slope(x),
    "gelu_fwd": lambda _, x: 0.5 * x * (1 + _erf(x * _SQRT_HALF)),
    "gelu_bwd": lambda _, dy, x: dy * _gelu_slope(x),
    "gen_index": lambda settings, x: np.cumsum(np.ones_like(x), settings.axis) - 1,
    "relu_fwd": _relu,
    "relu_bwd": _relu_backward,
    "rsqrt": lambda _, x: np.reciprocal(np.sqrt(x)),
    "sigmoid_fwd": lambda _, x: _sigmoid(x),
    "sigmoid_bwd": lambda _, dy, x: dy * _sigmoid(x) * _sigmoid(-x),
    "softplus_fwd": lambda settings, x: np.logaddexp(settings.softplus_beta * x, 0) / settings.softplus_beta,
    "softplus_bwd": lambda settings, dy, x: dy * _sigmoid(settings.softplus_beta * x),
    "swish_fwd": lambda settings, x: x * _sigmoid(settings.swish_beta * x),
    "swish_bwd": _swish_backward,
    "tanh_bwd": lambda _, dy, x: dy * (1 - np.square(np.tanh(x))),
}
