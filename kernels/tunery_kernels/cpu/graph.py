"""Running a problem on the CPU, one node after another."""

from collections.abc import Mapping, Sequence

import numpy as np

from tunery.ops import operation
from tunery.problems.conv import ROLES, WRITTEN, Conv
from tunery.problems.graph import Node
from tunery.problems.problem import Problem
from tunery.runtime import Array
from tunery_kernels.cpu.conv_solver import ConvSolver


def convolutions(problem: Problem) -> list[Conv]:
    return [Conv.at(node, problem.operands(node)) for node in problem.nodes if node.op in ROLES]


def params_of_each(solver: ConvSolver, convs: Sequence[Conv], params: str) -> list[str]:
    """A candidate's parameters are those of the first convolution. Any others keep their defaults."""
    return [params, *(solver.param_sets(conv)[0] for conv in convs[1:])]


def _convolve(
    solver: ConvSolver, node: Node, conv: Conv, params: str, arrays: Mapping[str, Array], workspace: Array
) -> None:
    x, w, y = (arrays[role] for role in ROLES[conv.op])
    x, y = (image.reshape(conv.n, conv.groups, -1, *image.shape[2:]) for image in (x, y))
    w = w.reshape(conv.groups, -1, *w.shape[1:])
    taps = tuple(range(3, w.ndim))
    turned = np.flip(w, taps).copy() if node.attributes.get("conv_mode") == "CONVOLUTION" else w
    solver.run(conv, params, x, turned, y, workspace[: solver.workspace_floats(conv, params)])
    if turned is not w and WRITTEN[conv.op] == "dw":
        w[...] = np.flip(turned, taps)


def run_graph(
    problem: Problem, solver: ConvSolver | None, params: str, buffers: Mapping[int, Array], workspace: Array
) -> None:
    """`solver` is for the convolutions; other operations have one way each. All compute in single precision."""
    values = {
        t.uid: np.ascontiguousarray(buffers[t.uid], np.float32)
        if t.value is None
        else np.full(t.dims, t.value, np.float32)
        for t in problem.inputs
    }
    convs = convolutions(problem)
    pending = zip(convs, params_of_each(solver, convs, params) if solver else [], strict=True)
    for node in problem.nodes:
        inputs, known = {role: values[uid] for role, uid in node.inputs.items()}, operation(node.op)
        assert known
        if solver and node.op in ROLES:
            ((role, uid),) = node.outputs.items()
            out = buffers.get(uid)
            if out is None or out.dtype != np.float32 or not out.flags.c_contiguous:
                out = np.empty(problem.tensors[uid].dims, dtype=np.float32)
            _convolve(solver, node, *next(pending), inputs | {role: out}, workspace)
            values[uid] = out
        else:
            outputs = known.solve(node, problem.operands(node), inputs)
            for role, uid in node.outputs.items():
                values[uid] = np.asarray(outputs[role], np.float32).reshape(problem.tensors[uid].dims)
    for tensor in problem.outputs:
        if values[tensor.uid] is not buffers[tensor.uid]:
            buffers[tensor.uid][...] = values[tensor.uid]
