"""The attributes of a pointwise node, which its reference and the `cpu` provider both read."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from tunery.problems.graph import Node

# A mode, as a function of its Settings and then of its inputs.
Function = Callable[..., Any]

# GELU is approximated as x / 2 * (1 + tanh(GELU_SCALE * (x + GELU_CUBIC * x³))).
GELU_SCALE = math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715


class Settings(NamedTuple):
    """The numbers that some modes take. Each field is named as the node's attribute is."""

    relu_lower_clip: float = 0.0
    relu_upper_clip: float = math.inf
    relu_lower_clip_slope: float = 0.0
    swish_beta: float = 1.0
    elu_alpha: float = 1.0
    softplus_beta: float = 1.0
    axis: int = 0
    """Along which `gen_index` counts."""

    @classmethod
    def of(cls, node: Node) -> "Settings":
        given: dict[str, Any] = {name: node.attributes[name] for name in cls._fields if name in node.attributes}
        return cls(**given)
