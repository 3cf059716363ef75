"""Running a problem on the CPU, one node after another."""

from collections.abc import Mapping, Sequence

import numpy as np

from tunery.ops import operation
from tunery.problems.conv import ROLES, WGRAD, Conv
from tunery.problems.graph import Node, Tensor
from tunery.problems.problem import Problem
from tunery.runtime import Array
from tunery_kernels.cpu.conv_solver import ConvSolver, flipped


def convolutions(problem: Problem) -> list[Conv]:
    """The problem's convolutions, in the order of its nodes."""
    return [Conv.at(node, problem.operands(node)) for node in problem.nodes if node.op in ROLES]


def params_of_each(solver: ConvSolver, convs: Sequence[Conv], params: str) -> list[str]:
    """A candidate's parameters are those of the first convolution. Any others keep their defaults."""
    return [params, *(solver.param_sets(conv)[0] for conv in convs[1:])]


def _convolve(
    solver: ConvSolver, node: Node, conv: Conv, params: str, arrays: Mapping[str, Array], workspace: Array
) -> None:
    """Fill the node's output. `arrays` has that and the node's inputs, by role."""
    x, w, y = (arrays[role] for role in ROLES[conv.op])
    x = x.reshape(conv.n, conv.groups, -1, *x.shape[2:])
    y = y.reshape(conv.n, conv.groups, -1, *y.shape[2:])
    w = w.reshape(conv.groups, -1, *w.shape[1:])
    workspace = workspace[: solver.workspace_floats(conv, params)]
    if node.attributes.get("conv_mode") != "CONVOLUTION":
        solver.run(conv, params, x, w, y, workspace)
        return
    # The solvers compute cross-correlations. A true convolution is one with the filter flipped.
    flipped_w = flipped(w).copy()
    solver.run(conv, params, x, flipped_w, y, workspace)
    if conv.op == WGRAD:
        w[...] = flipped(flipped_w)


def _input_array(tensor: Tensor, buffers: Mapping[int, Array]) -> Array:
    if tensor.value is not None:
        return np.full(tensor.dims, tensor.value, np.float32)
    buffer = buffers[tensor.uid]
    if 0 not in buffer.strides:
        return np.ascontiguousarray(buffer, np.float32)
    # An axis with a stride of 0 repeats its values, and stays so. A copy of every repeat may be far larger.
    distinct = buffer[tuple(slice(1) if stride == 0 else slice(None) for stride in buffer.strides)]
    return np.broadcast_to(np.ascontiguousarray(distinct, np.float32), tensor.dims)


def _output_array(tensor: Tensor, buffers: Mapping[int, Array]) -> Array:
    """The tensor's own buffer if a solver can write straight into it, and otherwise a new array."""
    buffer = buffers.get(tensor.uid)
    if buffer is not None and buffer.dtype == np.float32 and buffer.flags.c_contiguous:
        return buffer
    return np.empty(tensor.dims, dtype=np.float32)


def _solve_node(problem: Problem, node: Node, inputs: Mapping[str, Array]) -> dict[int, Array]:
    """The outputs by uid, as the node's operation itself computes them."""
    node_operation = operation(node.op)
    assert node_operation is not None
    by_role = node_operation.solve(node, problem.operands(node), inputs)
    return {
        uid: np.asarray(by_role[role], np.float32).reshape(problem.tensors[uid].dims)
        for role, uid in node.outputs.items()
    }


def run_graph(
    problem: Problem, solver: ConvSolver | None, params: str, buffers: Mapping[int, Array], workspace: Array
) -> None:
    """Fill the output buffers, computing in single precision.

    `solver` is for the convolutions, and is None if there are none. Other operations have one way each.
    """
    values = {tensor.uid: _input_array(tensor, buffers) for tensor in problem.inputs}
    convs = convolutions(problem)
    conv_params = [] if solver is None else params_of_each(solver, convs, params)
    remaining_convs = zip(convs, conv_params, strict=True)
    for node in problem.nodes:
        inputs = {role: values[uid] for role, uid in node.inputs.items()}
        if solver is not None and node.op in ROLES:
            conv, params_of_conv = next(remaining_convs)
            ((role, uid),) = node.outputs.items()
            values[uid] = _output_array(problem.tensors[uid], buffers)
            _convolve(solver, node, conv, params_of_conv, inputs | {role: values[uid]}, workspace)
        else:
            values |= _solve_node(problem, node, inputs)
    for tensor in problem.outputs:
        if values[tensor.uid] is not buffers[tensor.uid]:
            buffers[tensor.uid][...] = values[tensor.uid]
