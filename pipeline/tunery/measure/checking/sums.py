"""Finding the long sums of products in a problem."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from tunery.measure.problem_data import operation_of
from tunery.problems.epilogue import Step, steps_of
from tunery.problems.graph import Tensor
from tunery.problems.problem import Problem

# A scale of 1 could be left out unnoticed.
_INTEGER_SCALE = 2.0


class Sums(NamedTuple):
    """The sums of a convolution, a matmul or the like, whose factors are inputs of the problem."""

    factors: list[Tensor]
    """The smallest first."""
    terms: int
    is_linear: bool
    """The output follows the first factor, so it is the sum of the outputs for the parts of that factor."""
    steps: Sequence[Step] = ()
    """Those after the sums, such as a bias."""

    @property
    def integer_sizes(self) -> dict[int, float]:
        """By uid, what each input is in the check on integers, apart from its sign."""
        sizes = {factor.uid: 1.0 for factor in self.factors}
        for step in self.steps:
            size = _INTEGER_SCALE if step.mode == "mul" else 1.0
            sizes.update({operand.uid: size for operand in step.operands if operand.has_buffer})
        return sizes

    @property
    def term_size(self) -> float:
        """What one term then adds to the output."""
        scales = [step.operands[0] for step in self.steps if step.mode == "mul"]
        return abs(prod(scale.value or _INTEGER_SCALE for scale in scales))


def sums_of(problem: Problem) -> Sums | None:
    """Those of the first node that has some."""
    for node in problem.nodes:
        known = operation_of(node)
        operands = problem.operands(node)
        roles = sorted(known.summed_roles(node), key=lambda role: operands[role].span)
        factors = [operands[role] for role in roles]
        are_inputs = all(factor in problem.inputs and factor.value is None for factor in factors)
        are_distinct = len({factor.uid for factor in factors}) == len(factors)
        if factors and are_inputs and are_distinct:
            follows_factor = dict.fromkeys([roles[0], *node.outputs], 1) in known.scalings(node)
            is_linear = follows_factor and len(problem.nodes) == 1
            return Sums(factors, known.reduction_length(node, operands), is_linear, steps_of(problem) or ())
    return None
