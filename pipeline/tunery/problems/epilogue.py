"""Problems that are one operation followed by a chain of elementwise steps, such as a bias and an activation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tunery.problems.graph import Graph, Node, Tensor
from tunery.problems.pointwise import POINTWISE
from tunery.problems.problem import Problem

# The operation in_0 + in_1 * in_2. As two pointwise nodes, it would be a branch beside the chain.
ADD_SCALED = "add_scaled"


class Step(NamedTuple):
    """What is done to the result so far."""

    mode: str
    """A pointwise mode, or ADD_SCALED."""
    operands: tuple[Tensor, ...] = ()
    """Those after the result so far."""
    name: str = ""


def with_steps(problem: Problem, output: Tensor, steps: Sequence[Step]) -> Problem:
    """The problem with steps on one of its outputs, which becomes virtual. The steps' operands get new uids."""
    tensors = dict(problem.tensors)
    nodes = list(problem.nodes)

    def add_tensor(template: Tensor) -> Tensor:
        uid = max(tensors) + 1
        tensors[uid] = replace(template, uid=uid)
        return tensors[uid]

    result = output
    for step in steps:
        tensors[result.uid] = replace(result, name=f"before_{step.name or step.mode}", dtype="fp32", virtual=True)
        operands = [result, *map(add_tensor, step.operands)]
        inputs = {f"in_{number}": operand.uid for number, operand in enumerate(operands)}
        result = add_tensor(output)
        if step.mode == ADD_SCALED:
            nodes.append(Node(ADD_SCALED, inputs, outputs={"out_0": result.uid}))
        else:
            nodes.append(Node(POINTWISE, inputs, outputs={"out_0": result.uid}, attributes={"operation": step.mode}))
    return Problem.of(Graph(tuple(tensors.values()), tuple(nodes)))


def _mode_of(node: Node) -> str | None:
    """None for another operation, and for a step with settings, such as a clipped ReLU."""
    if node.op == ADD_SCALED and not node.attributes:
        return ADD_SCALED
    if node.op == POINTWISE and node.attributes.keys() == {"operation"}:
        return str(node.attributes["operation"])
    return None


def steps_of(problem: Problem) -> list[Step] | None:
    """The steps after the first node. None unless the problem is such a chain, in which no tensor is used twice."""
    first, *later = problem.nodes
    if not later:
        return []
    if len(first.outputs) != 1:
        return None
    (uid,) = first.outputs.values()
    result = problem.tensors[uid]
    used = set(first.uids.values())
    steps = []
    for node in later:
        mode = _mode_of(node)
        if mode is None or not result.virtual:
            return None
        inputs = [problem.tensors[node.inputs[role]] for role in sorted(node.inputs)]
        if mode in ("add", "mul") and inputs[1] is result:
            inputs.reverse()
        so_far, *operands = inputs
        output = problem.tensors[node.outputs["out_0"]]
        if so_far is not result or output.dims != result.dims or any(operand.uid in used for operand in operands):
            return None
        steps.append(Step(mode, tuple(operands)))
        used.update(node.uids.values())
        result = output
    return steps
