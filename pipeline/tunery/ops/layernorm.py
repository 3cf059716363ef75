"""Layer norm, and RMS norm, which does not subtract the mean."""

from math import prod

import numpy as np

from tunery.ops.base import Arrays, Operands, Operation, Range, broadcasts_to, in_doubles, normalized_range, require
from tunery.problems.graph import Dims, Node


def normalized_axes(node: Node, operands: Operands) -> tuple[int, ...]:
    """The last `normalized_dim_count` axes, or else those along which the scale varies."""
    rank, scale, count = len(operands["x"].dims), operands["scale"].dims, node.attributes.get("normalized_dim_count")
    if isinstance(count, int):
        return tuple(range(rank - count, rank))
    return tuple(axis for axis, n in enumerate(scale, rank - len(scale)) if n > 1) or (rank - 1,)


def _row_dims(node: Node, operands: Operands) -> Dims:
    axes = normalized_axes(node, operands)
    return tuple(1 if axis in axes else n for axis, n in enumerate(operands["x"].dims))


class LayerNormalization(Operation):
    def validate(self, node: Node, operands: Operands) -> None:
        x, count = operands["x"].dims, node.attributes.get("normalized_dim_count", 1)
        require(isinstance(count, int) and 1 <= count <= len(x), "its normalized_dim_count is out of range")
        require(operands["y"].dims == x, "its y must have the dims of x")
        for role, tensor in operands.items():
            if role in ("scale", "bias"):
                require(broadcasts_to(tensor.dims, x), f"its {role} does not broadcast to {list(x)}")
            elif role not in ("x", "y"):
                size = 1 if role == "epsilon" else prod(_row_dims(node, operands))
                require(tensor.size == size, f"its {role} must have {size} elements")

    def features(self, node: Node, operands: Operands) -> dict[str, float]:
        return {"rows": prod(_row_dims(node, operands)), "features": self.reduction_length(node, operands)}

    def flops(self, node: Node, operands: Operands) -> int:
        return (7 if node.op == "layernorm" else 4) * operands["x"].size

    def reduction_length(self, node: Node, operands: Operands) -> int:
        return operands["x"].size // prod(_row_dims(node, operands))

    def input_range(self, node: Node, operands: Operands, role: str) -> Range:
        if role == "x":
            return normalized_range(operands["x"].dims, _row_dims(node, operands))
        return {"epsilon": (1e-5, 1e-4), "scale": (0.5, 2.0)}.get(role, (-1.0, 1.0))

    def reference(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        t, axes = in_doubles(inputs), normalized_axes(node, operands)
        mean = t["x"].mean(axes, keepdims=True) * (node.op == "layernorm")
        deviation = np.sqrt(((t["x"] - mean) ** 2).mean(axes, keepdims=True) + t["epsilon"].item())
        y = (t["x"] - mean) / deviation * t["scale"] + t.get("bias", 0)
        return {"y": y, "mean": mean, "inv_variance": 1 / deviation, "inv_rms": 1 / deviation}

    def solve(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        x, axes, length = inputs["x"], normalized_axes(node, operands), self.reduction_length(node, operands)
        outputs = {}
        if node.op == "layernorm":
            outputs["mean"] = np.add.reduce(x, axes, keepdims=True) / length
            x = x - outputs["mean"]
        inverse = (np.add.reduce(x * x, axes, keepdims=True) / length + inputs["epsilon"].item()) ** -0.5
        y = x * inverse
        y *= inputs["scale"]
        if "bias" in inputs:
            y += inputs["bias"]
        return outputs | {"y": y, "inv_variance": inverse, "inv_rms": inverse}


OPERATIONS = dict.fromkeys(("layernorm", "rmsnorm"), LayerNormalization())
