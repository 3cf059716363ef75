"""Scaling a problem's inputs by powers of two, which changes no rounding and scales the outputs in a known way."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tunery.measure.problem_data import Data, InputSet, buffered_inputs, operation_of, whole_set
from tunery.problems.dtypes import EIGHT_BIT_FLOATS
from tunery.problems.epilogue import ADD_SCALED, Step, steps_of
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

Powers = dict[int, float]
"""By uid, the power of one factor by which each tensor is scaled."""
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


def _powers_through(steps: Sequence[Step], output: Tensor) -> Powers | None:
    """How the steps' operands must follow the result before them, for the output to follow too. None if it cannot."""
    powers = {output.uid: 1.0}
    for step in steps:
        if step.mode in ("add", ADD_SCALED) and step.operands[0].has_buffer:
            powers[step.operands[0].uid] = 1.0
        elif step.mode not in ("mul", "relu_fwd"):
            return None
    return powers


def _node_powers(problem: Problem, node: Node) -> Iterator[Powers]:
    for powers in operation_of(node).scalings(node):
        if all(can_be_set(problem, node, role) for role in powers if role in node.inputs):
            yield {uid: powers[role] for role, uid in node.uids.items() if role in powers}


def _chain_powers(problem: Problem, steps: Sequence[Step]) -> Iterator[Powers]:
    """For sums that are followed by steps. The scale begins at one of their factors, or at a step's."""
    node = problem.nodes[0]
    (sums_uid,) = node.outputs.values()
    starts = [(powers, steps) for powers in _node_powers(problem, node) if powers.get(sums_uid) == 1]
    for number, step in enumerate(steps):
        if step.mode == "mul" and step.operands[0].has_buffer:
            starts.append(({step.operands[0].uid: 1.0}, steps[number + 1 :]))
    for start, later_steps in starts:
        following = _powers_through(later_steps, problem.outputs[0])
        if following is not None:
            yield {uid: power for uid, power in start.items() if uid != sums_uid} | following


def _all_powers(problem: Problem) -> Iterator[Powers]:
    node = problem.nodes[0]
    if len(problem.nodes) == 1:
        yield from _node_powers(problem, node)
    elif (steps := steps_of(problem)) and operation_of(node).summed_roles(node):
        yield from _chain_powers(problem, steps)


def _exponents(problem: Problem, powers: Powers, largest_of: LargestOf) -> list[int]:
    if any(problem.tensors[uid].dtype in EIGHT_BIT_FLOATS for uid in powers):  # they have no room either way
        return []
    if all(tensor.dtype != "fp16" for tensor in problem.tensors.values()):
        return [_WIDE_EXPONENT, -_WIDE_EXPONENT]
    sizes = [largest_of(tensor) for tensor in problem.outputs if tensor.uid in powers and tensor.dtype == "fp16"]
    largest = max(sizes, default=0) or FP16_ROOM / 2**_FP16_EXPONENT
    fitting = math.floor(math.log2(FP16_ROOM / largest))
    # Outputs that are far below 1 are scaled further, so that they too get large.
    exponent = max(min(fitting, _FP16_EXPONENT), min(fitting - _FP16_MARGIN, _MAX_FP16_EXPONENT))
    return [exponent] if exponent >= _MIN_FP16_EXPONENT else []


def scalings(problem: Problem, largest_of: LargestOf) -> Iterator[Scaling]:
    """Large and then small for one input, and small and then large for the next. So one input changes at a time."""
    input_uids = {tensor.uid for tensor in problem.inputs}
    for number, powers in enumerate(_all_powers(problem)):
        for exponent in sorted(_exponents(problem, powers, largest_of), reverse=number % 2 == 0):
            factors = {uid: 2.0 ** round(exponent * power) for uid, power in powers.items()}
            yield Scaling(
                name="large" if exponent > 0 else "small",
                inputs={uid: factor for uid, factor in factors.items() if uid in input_uids},
                outputs={uid: factor for uid, factor in factors.items() if uid not in input_uids},
            )
