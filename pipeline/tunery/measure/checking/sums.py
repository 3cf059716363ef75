"""Finding the long sums of products in a problem."""

from typing import NamedTuple

from tunery.measure.problem_data import operation_of
from tunery.problems.graph import Tensor
from tunery.problems.problem import Problem


class Sums(NamedTuple):
    """The sums of a convolution, a matmul or the like, whose factors are inputs of the problem."""

    factors: list[Tensor]
    """The smallest first."""
    terms: int
    is_linear: bool
    """The output follows the first factor, so it is the sum of the outputs for the parts of that factor."""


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
            return Sums(factors, known.reduction_length(node, operands), is_linear)
    return None
