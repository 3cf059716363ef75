"""What the report calls a problem."""

from typing import NamedTuple

from tunery.problems.conv import ROLES, TRUE_CONVOLUTION, Conv
from tunery.problems.describe import describe
from tunery.problems.gemm.problems import gemm_of
from tunery.problems.graph import Node, Tensor
from tunery.problems.layouts import named_layouts
from tunery.problems.problem import Problem

# The attributes whose values say what a node does: of a pointwise node, a reduction and a norm.
_MODES = ("operation", "mode", "forward_phase")


class Name(NamedTuple):
    """The fields that a problem is shown and searched by."""

    dtype: str
    layout: str
    """Such as `NHWC`, or `TN` for a GEMM. Empty for an operation that has no such names."""
    shape: str
    """As `describe` gives it, with more words where different work would otherwise read the same."""


def _dims(tensor: Tensor) -> str:
    return "x".join(map(str, tensor.dims))


def _layout(conv: Conv) -> str:
    return "/".join(dict.fromkeys(conv.layouts))


def _mode_words(node: Node) -> list[str]:
    """Such as `relu_fwd` or `causal_mask`."""
    words = [str(node.attributes[name]).lower() for name in _MODES if name in node.attributes]
    words += [name for name, value in node.attributes.items() if value is True]
    if node.attributes.get("conv_mode") == TRUE_CONVOLUTION:
        words.append("flipped")
    return words


def _first_node_name(problem: Problem) -> Name:
    """A graph is named for its first node, which does the bulk of a fused graph's work."""
    node = problem.nodes[0]
    operands = problem.operands(node)
    largest = max(problem.inputs or problem.tensors.values(), key=lambda tensor: tensor.size)
    name = Name(largest.dtype, "", describe(problem))
    if node.op in ROLES:
        conv = Conv.at(node, operands)
        if conv.layouts:
            return Name(conv.dtypes[0], _layout(conv), describe(conv.problem()))
    if node.op.startswith("sdpa") and {"q", "k"} <= operands.keys():
        sizes = f"q={_dims(operands['q'])} k={_dims(operands['k'])}"
        ragged = " ragged" if name.shape.endswith(" ragged") else ""
        return name._replace(shape=f"{name.dtype} {sizes}{ragged}")
    if node.op.startswith("batchnorm"):
        layout = "".join(named_layouts([largest]))
        return name._replace(layout=layout, shape=f"{name.shape} {layout}".strip())
    if node.op == "reduction":
        return name._replace(shape=f"{name.shape} to {_dims(operands['out'])}")
    return name


def name_of(problem: Problem) -> Name:
    conv = Conv.of(problem)
    if conv is not None:
        return Name(conv.dtypes[0], _layout(conv), describe(problem))
    name = _first_node_name(problem)
    call = gemm_of(problem)
    if call is not None:
        return name._replace(layout=call.trans)
    words = [word for node in problem.nodes for word in _mode_words(node)]
    return name._replace(shape=" ".join([name.shape, *words]))
