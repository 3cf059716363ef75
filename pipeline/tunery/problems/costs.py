"""How much work a problem is, and the sizes by which it is like other problems."""

from tunery.problems.dtypes import bytes_of
from tunery.problems.operations import dims_as_features, operation
from tunery.problems.problem import Problem

# FLOPs that a GPU does in the time it takes to move one byte, roughly.
_FLOPS_PER_BYTE = 50


def flops(problem: Problem) -> int | None:
    """The floating-point operations of all nodes. None if the operation of one is not known."""
    total = 0
    for node in problem.nodes:
        known = operation(node.op)
        if known is None:
            return None
        total += known.flops(node, problem.operands(node))
    return total


def moved_bytes(problem: Problem) -> int:
    """The memory traffic if each input is read once, and each output written once."""
    tensors = problem.inputs + problem.outputs
    return sum(bytes_of(tensor.size, tensor.dtype) for tensor in tensors if tensor.value is None)


def cost(flop_count: float, nbytes: float) -> float:
    """An estimate of the time of one call, in no unit."""
    return flop_count + _FLOPS_PER_BYTE * nbytes


def cost_of(problem: Problem) -> float:
    return cost(flops(problem) or 0, moved_bytes(problem))


def features(problem: Problem) -> dict[str, float]:
    """Named sizes, for finding the nearest among problems of the same `op`. Some, such as padding, can be 0.

    The first node's features keep their names. Those of later nodes start with the node's index, as in `1.elements`.
    A node whose operation is not known gives its tensors' dims.
    """
    found = {}
    for index, node in enumerate(problem.nodes):
        known = operation(node.op)
        operands = problem.operands(node)
        sizes = known.features(node, operands) if known else dims_as_features(operands)
        prefix = f"{index}." if index > 0 else ""
        for name, size in sizes.items():
            found[prefix + name] = float(size)
    return found
