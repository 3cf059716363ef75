"""Operations on each element, with broadcasting. A backward mode takes the gradient first, and then x."""

import math
from collections.abc import Callable
from inspect import signature
from typing import Any, NamedTuple, cast

import numpy as np

from tunery.ops.base import Array, Arrays, Operands, Operation, Range, broadcasts_to, in_doubles, require
from tunery.problems.graph import Node

Function = Callable[..., Any]
_ROLES = ("in_0", "in_1", "in_2")
_TANH_GELU = math.sqrt(2 / math.pi), 0.044715


class _Settings(NamedTuple):
    relu_lower_clip: float = 0.0
    relu_upper_clip: float = math.inf
    relu_lower_clip_slope: float = 0.0
    swish_beta: float = 1.0
    elu_alpha: float = 1.0
    softplus_beta: float = 1.0
    axis: int = 0

    @classmethod
    def of(cls, node: Node) -> "_Settings":
        return cls(**{name: cast(Any, node.attributes[name]) for name in cls._fields if name in node.attributes})


def _exact_erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.flat), np.float64, x.size).reshape(x.shape)


def _relu(s: _Settings, x: Array) -> Array:
    low = s.relu_lower_clip
    return np.where(x <= low, low + s.relu_lower_clip_slope * (x - low), np.minimum(x, s.relu_upper_clip))


# The reference: each mode by its definition. Backward modes are derived from these numerically.
_DEFINITIONS: dict[str, Function] = {
    "abs": lambda s, x: abs(x),
    "add": lambda s, x, y: x + y,
    "add_square": lambda s, x, y: x + y**2,
    "binary_select": lambda s, x, y, mask: x * (mask != 0) + y * (mask == 0),
    "ceil": lambda s, x: -(-x // 1),
    "cmp_eq": lambda s, x, y: x == y,
    "cmp_ge": lambda s, x, y: x >= y,
    "cmp_gt": lambda s, x, y: x > y,
    "cmp_le": lambda s, x, y: x <= y,
    "cmp_lt": lambda s, x, y: x < y,
    "cmp_neq": lambda s, x, y: x != y,
    "div": lambda s, x, y: x / y,
    "elu_fwd": lambda s, x: np.where(x > 0, x, s.elu_alpha * (math.e**x - 1)),
    "erf": lambda s, x: _exact_erf(x),
    "exp": lambda s, x: math.e**x,
    "floor": lambda s, x: x // 1,
    "gelu_approx_tanh_fwd": lambda s, x: x / (1 + np.exp(-2 * _TANH_GELU[0] * (x + _TANH_GELU[1] * x * x * x))),
    "gelu_fwd": lambda s, x: x * (1 + _exact_erf(x / math.sqrt(2))) / 2,
    "gen_index": lambda s, x: np.indices(x.shape)[s.axis],
    "identity": lambda s, x: x,
    "log": lambda s, x: np.log2(x) * math.log(2),
    "logical_and": lambda s, x, y: (x != 0) & (y != 0),
    "logical_not": lambda s, x: x == 0,
    "logical_or": lambda s, x, y: (x != 0) | (y != 0),
    "max_op": lambda s, x, y: np.where(x > y, x, y),
    "min_op": lambda s, x, y: np.where(x < y, x, y),
    "mul": lambda s, x, y: x * y,
    "neg": lambda s, x: -x,
    "reciprocal": lambda s, x: 1 / x,
    "relu_fwd": _relu,
    "rsqrt": lambda s, x: x**-0.5,
    "sigmoid_fwd": lambda s, x: 1 / (1 + np.exp(-x)),
    "sin": lambda s, x: np.cos(x - math.pi / 2),
    "softplus_fwd": lambda s, x: np.log1p(np.exp(s.softplus_beta * x)) / s.softplus_beta,
    "sqrt": lambda s, x: x**0.5,
    "sub": lambda s, x, y: x - y,
    "swish_fwd": lambda s, x: x / (1 + np.exp(-s.swish_beta * x)),
    "tan": lambda s, x: np.sin(x) / np.cos(x),
    "tanh_fwd": lambda s, x: 1 - 2 / (1 + np.exp(2 * x)),
}
# Smaller than the gap between FP32 inputs near a kink, and from the left, which is the side that a kink takes.
_STEP = 2.0**-27


def _derivative(forward: Function) -> Function:
    return lambda s, dy, x: dy * (forward(s, x) - forward(s, x - _STEP)) / _STEP


_DEFINITIONS |= {mode[:-3] + "bwd": _derivative(f) for mode, f in _DEFINITIONS.items() if mode.endswith("_fwd")}


def _sigmoid(x: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * x))


def _erf(x: Array) -> Array:
    """Abramowitz and Stegun's 7.1.26, good to 1.5e-7."""
    t = 1 / (1 + 0.3275911 * np.abs(x))
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    return np.asarray(np.copysign(1 - series * np.exp(-x * x), x))


def _tanh_gelu_slope(x: Array) -> Array:
    scale, cubic = _TANH_GELU
    t = np.tanh(scale * x * (1 + cubic * x * x))
    return np.asarray(0.5 * (1 + t) + 0.5 * x * (1 - t * t) * scale * (1 + 3 * cubic * x * x))


_UFUNCS: dict[str, np.ufunc] = {
    **{
        name: getattr(np, name)
        for name in ("abs", "add", "ceil", "exp", "floor", "log", "reciprocal", "sin", "sqrt", "tan")
    },
    **{name: getattr(np, name) for name in ("logical_and", "logical_not", "logical_or")},
    "cmp_eq": np.equal,
    "cmp_ge": np.greater_equal,
    "cmp_gt": np.greater,
    "cmp_le": np.less_equal,
    "cmp_lt": np.less,
    "cmp_neq": np.not_equal,
    "div": np.divide,
    "identity": np.positive,
    "max_op": np.maximum,
    "min_op": np.minimum,
    "mul": np.multiply,
    "neg": np.negative,
    "sub": np.subtract,
    "tanh_fwd": np.tanh,
}
_FORMULAS: dict[str, Function] = {
    "add_square": lambda s, x, y: np.square(y) + x,
    "binary_select": lambda s, x, y, mask: np.where(mask, x, y),
    "elu_fwd": lambda s, x: np.maximum(x, 0) + s.elu_alpha * np.expm1(np.minimum(x, 0)),
    "elu_bwd": lambda s, dy, x: np.where(x > 0, dy, dy * s.elu_alpha * np.exp(x)),
    "erf": lambda s, x: _erf(x),
    "gelu_approx_tanh_fwd": lambda s, x: 0.5 * x * (1 + np.tanh(_TANH_GELU[0] * x * (1 + _TANH_GELU[1] * x * x))),
    "gelu_approx_tanh_bwd": lambda s, dy, x: dy * _tanh_gelu_slope(x),
    "gelu_fwd": lambda s, x: 0.5 * x * (1 + _erf(x * 0.5**0.5)),
    "gelu_bwd": lambda s, dy, x: dy * (0.5 + 0.5 * _erf(x * 0.5**0.5) + x * np.exp(-0.5 * x * x) / math.tau**0.5),
    "gen_index": lambda s, x: np.cumsum(np.ones_like(x), s.axis) - 1,
    "relu_fwd": lambda s, x: (
        np.clip(x, s.relu_lower_clip, s.relu_upper_clip)
        + (s.relu_lower_clip_slope and s.relu_lower_clip_slope * np.minimum(x - s.relu_lower_clip, 0))
    ),
    "relu_bwd": lambda s, dy, x: np.where(
        x > s.relu_lower_clip, dy * (x <= s.relu_upper_clip), dy * s.relu_lower_clip_slope
    ),
    "rsqrt": lambda s, x: np.reciprocal(np.sqrt(x)),
    "sigmoid_fwd": lambda s, x: _sigmoid(x),
    "sigmoid_bwd": lambda s, dy, x: dy * _sigmoid(x) * _sigmoid(-x),
    "softplus_fwd": lambda s, x: np.logaddexp(s.softplus_beta * x, 0) / s.softplus_beta,
    "softplus_bwd": lambda s, dy, x: dy * _sigmoid(s.softplus_beta * x),
    "swish_fwd": lambda s, x: x * _sigmoid(s.swish_beta * x),
    "swish_bwd": lambda s, dy, x: (
        dy * _sigmoid(s.swish_beta * x) * (1 + s.swish_beta * x * _sigmoid(-s.swish_beta * x))
    ),
    "tanh_bwd": lambda s, dy, x: dy * (1 - np.square(np.tanh(x))),
}
# Modes that jump, and the inputs in which they do.
_JUMPS: dict[str, tuple[str, ...]] = dict.fromkeys(
    ("ceil", "floor", "cmp_eq", "cmp_ge", "cmp_gt", "cmp_le", "cmp_lt", "cmp_neq"), _ROLES
)
_JUMPS |= {"relu_bwd": ("in_1",)}


def _mode(node: Node) -> str:
    return str(node.attributes.get("operation"))


class Pointwise(Operation):
    def validate(self, node: Node, operands: Operands) -> None:
        require("operation" in node.attributes, "its operation is not set")
        out = operands["out_0"].dims
        for role in node.inputs:
            require(broadcasts_to(operands[role].dims, out), f"its {role} does not broadcast to {list(out)}")
        require(0 <= _Settings.of(node).axis < len(operands["in_0"].dims), "its axis is out of range")
        if definition := _DEFINITIONS.get(_mode(node)):
            roles = _ROLES[: len(signature(definition).parameters) - 1]
            require(set(node.inputs) == set(roles), f"{_mode(node)} takes {', '.join(roles)}")

    def features(self, node: Node, operands: Operands) -> dict[str, float]:
        """Smaller inputs are broadcast, which `input_elements` shows."""
        input_elements = sum(operands[role].size for role in node.inputs)
        return {"elements": operands["out_0"].size, "input_elements": input_elements}

    def flops(self, node: Node, operands: Operands) -> int:
        return operands["out_0"].size

    def why_uncheckable(self, node: Node, operands: Operands) -> str | None:
        if any(role in operands and operands[role].virtual for role in _JUMPS.get(_mode(node), ())):
            return f"{_mode(node)} of an intermediate, whose last bit can flip the result"
        return None if _mode(node) in _DEFINITIONS else f"the pointwise mode {_mode(node)}"

    def input_range(self, node: Node, operands: Operands, role: str) -> Range:
        mode = _mode(node)
        if mode in ("log", "sqrt", "rsqrt", "reciprocal") or (mode, role) == ("div", "in_1"):
            return 0.25, 4.0
        if mode.endswith("_fwd") or (mode.endswith("_bwd") and role == "in_1") or mode in ("ceil", "floor", "erf"):
            settings = _Settings.of(node)  # wide enough to reach both clips, if they are near
            clips = (abs(clip) for clip in (settings.relu_lower_clip, settings.relu_upper_clip))
            reach = max([3.0, *(1.5 * clip for clip in clips if clip < 1000)])
            return -reach, reach
        return -1.0, 1.0

    def reference(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        exact = in_doubles(inputs)
        result = _DEFINITIONS[_mode(node)](_Settings.of(node), *(exact[role] for role in sorted(exact)))
        return {"out_0": np.broadcast_to(np.asarray(result, dtype=np.float64), operands["out_0"].dims)}

    def solve(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        mode, arrays = _mode(node), [inputs[role] for role in _ROLES if role in inputs]
        result = _UFUNCS[mode](*arrays) if mode in _UFUNCS else _FORMULAS[mode](_Settings.of(node), *arrays)
        return {"out_0": np.broadcast_to(result, operands["out_0"].dims)}


OPERATIONS = {"pointwise": Pointwise()}
