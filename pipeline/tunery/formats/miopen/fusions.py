"""The steps that MIOpen fuses behind a convolution or a batch norm, as nodes of a graph."""

from dataclasses import replace
from typing import NamedTuple

from tunery.formats.hipdnn.values import as_float32
from tunery.problems.batchnorm import INFERENCE, BatchNorm
from tunery.problems.builders import fused
from tunery.problems.graph import Attribute, Graph
from tunery.problems.problem import Problem


class FusionSteps(NamedTuple):
    """Which steps a fusion has. They run in this order."""

    convolution: bool = False
    bias: bool = False
    batch_norm: bool = False
    activation: bool = False


# By the number of the driver's fusion mode.
FUSION_STEPS = {
    0: FusionSteps(convolution=True, bias=True, batch_norm=True, activation=True),
    1: FusionSteps(convolution=True, batch_norm=True, activation=True),
    2: FusionSteps(batch_norm=True, activation=True),
    3: FusionSteps(convolution=True, batch_norm=True),
    4: FusionSteps(convolution=True, bias=True, activation=True),
    5: FusionSteps(convolution=True, activation=True),
    6: FusionSteps(convolution=True, bias=True),
}

NO_ACTIVATION = 0
RELU = 3
# By miopenActivationMode_t: the pointwise mode, and the attributes that MIOpen's alpha and beta stand for.
_ACTIVATIONS: dict[int, tuple[str, tuple[str, ...]]] = {
    1: ("sigmoid_fwd", ()),
    RELU: ("relu_fwd", ()),
    4: ("softplus_fwd", ()),
    5: ("abs", ()),
    7: ("relu_fwd", ("relu_upper_clip",)),
    8: ("relu_fwd", ("relu_lower_clip_slope",)),
    9: ("elu_fwd", ("elu_alpha",)),
    10: ("relu_fwd", ("relu_lower_clip", "relu_upper_clip")),
}


def with_remark(problem: Problem, remark: str) -> Problem:
    """The problem, marked as doing more work than its nodes can state.

    That makes it another problem, with no key and no reference result, which tuning skips.
    """
    first, *rest = problem.nodes
    marked = replace(first, attributes={**first.attributes, "miopen_variant": f"({remark})"})
    return Problem(problem.tensors.values(), [marked, *rest])


def with_activation(problem: Problem, mode: int, alpha: float, beta: float) -> Problem:
    """The problem, followed by the activation that MIOpen numbers as `mode`."""
    if mode == NO_ACTIVATION:
        return problem
    if mode not in _ACTIVATIONS:
        return with_remark(problem, f"activation mode {mode}")
    operation, attribute_names = _ACTIVATIONS[mode]
    factors: dict[str, Attribute] = {}
    for name, value in zip(attribute_names, (alpha, beta), strict=False):  # a mode uses neither, alpha, or both
        factors[name] = as_float32(value)
    activated = fused(problem, operation)
    *earlier_nodes, activation = activated.nodes
    activation = replace(activation, attributes={**activation.attributes, **factors})
    return Problem(activated.tensors.values(), [*earlier_nodes, activation])


def with_batch_norm(problem: Problem, layout: str, *, spatial: bool) -> Problem:
    """The problem, with its one output going through batch norm as in inference."""
    (output,) = problem.outputs
    norm = BatchNorm(INFERENCE, output.dims, spatial, output.dtype, layout).problem()
    (norm_node,) = norm.nodes

    # The output becomes the batch norm's `x`, and its other tensors get uids above the problem's.
    tensors = dict(problem.tensors)
    tensors[output.uid] = replace(output, name="before_norm", dtype="fp32", virtual=True)
    uids = {"x": output.uid}
    uid_offset = max(problem.tensors)
    for role, tensor in norm.operands(norm_node).items():
        if role == "x":
            continue
        uid = tensor.uid + uid_offset
        name = "norm_bias" if role == "bias" else role  # the convolution may have a bias too
        uids[role] = uid
        tensors[uid] = replace(tensor, uid=uid, name=name)

    inputs = {role: uids[role] for role in norm_node.inputs}
    outputs = {role: uids[role] for role in norm_node.outputs}
    nodes = (*problem.nodes, replace(norm_node, inputs=inputs, outputs=outputs))
    return Problem.of(Graph(tuple(tensors.values()), nodes))
