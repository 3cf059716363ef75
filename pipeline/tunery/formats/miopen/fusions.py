"""The steps that MIOpen fuses behind a convolution or a batch norm, as nodes of a graph."""

from dataclasses import replace

from tunery.formats.hipdnn.schema import as_float32
from tunery.problems.batchnorm import INFERENCE, BatchNorm
from tunery.problems.builders import fused
from tunery.problems.graph import Attribute, Graph
from tunery.problems.problem import Problem

# The steps of each fusion mode: convolution, bias, norm and activation.
FUSION_STEPS = ("CBNA", "CNA", "NA", "CN", "CBA", "CA", "CB")
NO_ACTIVATION, RELU = 0, 3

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
    """Another problem, which does work that no node can state. It has no key and no reference, and is skipped."""
    first, *rest = problem.nodes
    marked = replace(first, attributes={**first.attributes, "miopen_variant": f"({remark})"})
    return Problem(problem.tensors.values(), [marked, *rest])


def with_activation(problem: Problem, mode: int, alpha: float, beta: float) -> Problem:
    if mode == NO_ACTIVATION:
        return problem
    if mode not in _ACTIVATIONS:
        return with_remark(problem, f"activation mode {mode}")
    operation, names = _ACTIVATIONS[mode]
    activated = fused(problem, operation)
    *before, last = activated.nodes
    factors: dict[str, Attribute] = dict(zip(names, map(as_float32, (alpha, beta)), strict=False))
    return Problem(activated.tensors.values(), [*before, replace(last, attributes={**last.attributes, **factors})])


def with_batch_norm(problem: Problem, layout: str, *, spatial: bool) -> Problem:
    """The problem's one output goes through batch norm, as in inference."""
    (output,) = problem.outputs
    norm = BatchNorm(INFERENCE, output.dims, spatial, output.dtype, layout).problem()
    (node,) = norm.nodes
    offset = max(problem.tensors)
    tensors = {**problem.tensors, output.uid: replace(output, name="before_norm", dtype="fp32", virtual=True)}
    for role, tensor in norm.operands(node).items():
        if role != "x":
            name = f"norm_{role}" if role == "bias" else role  # the convolution may have a bias too
            tensors[tensor.uid + offset] = replace(tensor, uid=tensor.uid + offset, name=name)
    inputs = {role: uid + offset for role, uid in node.inputs.items()} | {"x": output.uid}
    outputs = {role: uid + offset for role, uid in node.outputs.items()}
    nodes = (*problem.nodes, replace(node, inputs=inputs, outputs=outputs))
    return Problem.of(Graph(tuple(tensors.values()), nodes))
