"""Scaling a problem's inputs by powers of two, which changes no rounding and scales the outputs in a known way."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from tunery.measure.problem_data import Data, InputSet, buffered_inputs, operation_of, whole_set
from tunery.problems.graph import Node, Tensor
from tunery.problems.problem import Problem

# Scaled outputs stay below this in FP16, which leaves room for larger values on the way, as in Winograd.
FP16_ROOM = 2.0**13
# By these powers of two are values scaled. FP16 has no room downwards.
_FP16_EXPONENT = 8
_FP16_MARGIN = 4
_MAX_FP16_EXPONENT = 12
_MIN_FP16_EXPONENT = 2
_WIDE_EXPONENT = 20

LargestOf = Callable[[Tensor], float]
"""Gives the largest absolute value of an output on the random inputs."""


class Scaling(NamedTuple):
    """The factors of some inputs, and those that the outputs then have. Both are by uid."""

    name: str
    inputs: Mapping[int, float]
    outputs: Mapping[int, float]

    def applied_to(self, problem: Problem, first: Data, scaled: Data) -> InputSet:
        """`scaled` holds the inputs that have a factor."""
        unscaled = whole_set("", problem, first)
        inputs = {**unscaled.inputs, **dict.fromkeys(self.inputs, scaled)}
        return InputSet(self.name, inputs, outputs=first, factors=self.outputs, is_scaled=True)


def can_be_set(problem: Problem, node: Node, role: str) -> bool:
    """Whether the role's tensor is an input of the problem that has a buffer, and serves no other role."""
    uid = node.inputs[role]
    has_buffer = problem.tensors[uid] in buffered_inputs(problem)
    return has_buffer and list(node.inputs.values()).count(uid) == 1


def _exponents(problem: Problem, node: Node, powers: Mapping[str, float], largest_of: LargestOf) -> list[int]:
    if all(tensor.dtype != "fp16" for tensor in problem.tensors.values()):
        return [_WIDE_EXPONENT, -_WIDE_EXPONENT]
    operands = problem.operands(node)
    outputs = [operands[role] for role in node.outputs if role in powers and operands[role].dtype == "fp16"]
    sizes = [largest_of(tensor) for tensor in outputs if not tensor.virtual]
    largest = max(sizes, default=0) or FP16_ROOM / 2**_FP16_EXPONENT
    fitting = math.floor(math.log2(FP16_ROOM / largest))
    # Outputs that are far below 1 are scaled further, so that they too get large.
    exponent = max(min(fitting, _FP16_EXPONENT), min(fitting - _FP16_MARGIN, _MAX_FP16_EXPONENT))
    return [exponent] if exponent >= _MIN_FP16_EXPONENT else []


def scalings(problem: Problem, largest_of: LargestOf) -> Iterator[Scaling]:
    """Large and then small for one input, and small and then large for the next. So one input changes at a time."""
    if len(problem.nodes) > 1:
        return
    (node,) = problem.nodes
    for number, powers in enumerate(operation_of(node).scalings(node)):
        if not all(can_be_set(problem, node, role) for role in powers if role in node.inputs):
            continue
        for exponent in sorted(_exponents(problem, node, powers, largest_of), reverse=number % 2 == 0):
            factors = {role: 2.0 ** round(exponent * power) for role, power in powers.items()}
            yield Scaling(
                name="large" if exponent > 0 else "small",
                inputs={uid: factors[role] for role, uid in node.inputs.items() if role in factors},
                outputs={uid: factors[role] for role, uid in node.outputs.items() if role in factors},
            )
