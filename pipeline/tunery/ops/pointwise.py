"""Operations on each element, with broadcasting. A backward mode takes the gradient first, and then x."""

import numpy as np

from tunery.ops.base import Arrays, Operands, Operation, Range, broadcasts_to, in_doubles, require
from tunery.ops.pointwise_definitions import DEFINITIONS
from tunery.ops.pointwise_formulas import FORMULAS
from tunery.ops.pointwise_settings import Settings
from tunery.ops.signature import INT, NUMBER, Signature
from tunery.problems.graph import Node
from tunery.problems.pointwise import COMPARISONS, INPUT_ROLES, POINTWISE

_SIGNATURE = Signature(
    inputs=("in_0",),
    outputs=("out_0",),
    optional_inputs=("in_1", "in_2"),
    attributes=dict.fromkeys(Settings._fields, NUMBER) | {"axis": INT},
    modes={"operation": INPUT_ROLES.keys()},
)
# The modes whose result jumps, and the inputs in which it does.
_JUMPS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(COMPARISONS, ("in_0", "in_1")),
    "ceil": ("in_0",),
    "floor": ("in_0",),
    "relu_bwd": ("in_1",),
}
# Test data for a curve reaches this far to each side of zero, where the usual activations have flattened out.
_CURVE_REACH = 3.0
# A clip beyond this stands for none, and test data need not reach it.
_FARTHEST_CLIP = 1000
# A factor for many elements keeps away from 0, which would hide them, and from 1, where leaving it out would not show.
_SCALE_RANGE = 1.25, 2.0


def _mode(node: Node) -> str:
    return str(node.attributes["operation"])


def _must_be_positive(mode: str, role: str) -> bool:
    if mode == "div":
        return role == "in_1"
    return mode in ("log", "sqrt", "rsqrt", "reciprocal")


def _feeds_a_curve(mode: str, role: str) -> bool:
    if mode.endswith("_bwd"):
        return role == "in_1"
    return mode.endswith("_fwd") or mode in ("ceil", "floor", "erf")


def _curve_reach(settings: Settings) -> float:
    """Far enough to pass both of ReLU's clips."""
    reach = _CURVE_REACH
    for clip in (settings.relu_lower_clip, settings.relu_upper_clip):
        if abs(clip) < _FARTHEST_CLIP:
            reach = max(reach, 1.5 * abs(clip))
    return reach


class Pointwise(Operation):
    """An activation, its gradient, arithmetic or a comparison, as the attribute `operation` says."""

    def validate(self, node: Node, operands: Operands) -> None:
        _SIGNATURE.validate(node)
        require("operation" in node.attributes, "its operation is not set")
        out = operands["out_0"].dims
        for role in node.inputs:
            require(broadcasts_to(operands[role].dims, out), f"its {role} does not broadcast to {list(out)}")
        require(0 <= Settings.of(node).axis < len(operands["in_0"].dims), "its axis is out of range")
        mode = _mode(node)
        if mode in INPUT_ROLES:  # a file may hold a mode that is newer than Tunery
            require(set(node.inputs) == set(INPUT_ROLES[mode]), f"{mode} takes {', '.join(INPUT_ROLES[mode])}")

    def features(self, node: Node, operands: Operands) -> dict[str, float]:
        """Smaller inputs are broadcast, which `input_elements` shows."""
        input_elements = sum(operands[role].size for role in node.inputs)
        return {"elements": operands["out_0"].size, "input_elements": input_elements}

    def flops(self, node: Node, operands: Operands) -> int:
        return operands["out_0"].size

    def why_uncheckable(self, node: Node, operands: Operands) -> str | None:
        mode = _mode(node)
        if any(operands[role].virtual for role in _JUMPS.get(mode, ())):
            return f"{mode} of an intermediate, whose last bit can flip the result"
        return _SIGNATURE.why_uncheckable(node)

    def input_range(self, node: Node, operands: Operands, role: str) -> Range:
        if _must_be_positive(_mode(node), role):
            return 0.25, 4.0
        if _feeds_a_curve(_mode(node), role):
            reach = _curve_reach(Settings.of(node))
            return -reach, reach
        if _mode(node) == "mul" and operands[role].size < operands["out_0"].size:
            return _SCALE_RANGE
        return -1.0, 1.0

    def reference(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        mode = _mode(node)
        exact = in_doubles(inputs)
        arrays = [exact[role] for role in INPUT_ROLES[mode]]
        result = np.asarray(DEFINITIONS[mode](Settings.of(node), *arrays), dtype=np.float64)
        return {"out_0": np.broadcast_to(result, operands["out_0"].dims)}

    def solve(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        mode = _mode(node)
        arrays = [inputs[role] for role in INPUT_ROLES[mode]]
        result = FORMULAS[mode](Settings.of(node), *arrays)
        return {"out_0": np.broadcast_to(result, operands["out_0"].dims)}


OPERATIONS = {POINTWISE: Pointwise()}
