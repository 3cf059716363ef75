"""Layer norm, and RMS norm, which does not subtract the mean."""

from collections.abc import Iterator
from math import prod

import numpy as np
from numpy.random import Generator

from tunery.ops.base import (
    Arrays,
    HardInputs,
    Operands,
    Operation,
    Range,
    broadcasts_to,
    in_doubles,
    normalized_range,
    require,
)
from tunery.ops.hard_statistics import flat_values, has_room_for_spikes, spike_height, spikes
from tunery.ops.signature import INT, TEXT, Signature
from tunery.problems.graph import Dims, Node

_LAYER_NORM = "layernorm"
_RMS_NORM = "rmsnorm"
_FLOPS_PER_ELEMENT = {_LAYER_NORM: 7, _RMS_NORM: 4}
_STATISTICS = {_LAYER_NORM: ("mean", "inv_variance"), _RMS_NORM: ("inv_rms",)}
_INPUT_RANGES = {"epsilon": (1e-5, 1e-4), "scale": (0.5, 2.0)}


def _signature(op: str) -> Signature:
    return Signature(
        inputs=("x", "scale", "epsilon"),
        outputs=("y",),
        optional_inputs=("bias",),
        optional_outputs=_STATISTICS[op],
        attributes={"normalized_dim_count": INT, "forward_phase": TEXT},
    )


def normalized_axes(node: Node, operands: Operands) -> tuple[int, ...]:
    """The last `normalized_dim_count` axes, or else those along which the scale varies, or else the last."""
    rank = len(operands["x"].dims)
    count = node.attributes.get("normalized_dim_count")
    if isinstance(count, int):
        return tuple(range(rank - count, rank))
    scale = operands["scale"].dims
    first_axis = rank - len(scale)
    varying = tuple(axis for axis, size in enumerate(scale, start=first_axis) if size > 1)
    return varying if varying else (rank - 1,)


def _row_dims(node: Node, operands: Operands) -> Dims:
    """The shape of the statistics, of which each row has one."""
    axes = normalized_axes(node, operands)
    return tuple(1 if axis in axes else size for axis, size in enumerate(operands["x"].dims))


class LayerNormalization(Operation):
    """y = (x - mean) / sqrt(variance + epsilon) * scale + bias, with the statistics of each row."""

    def validate(self, node: Node, operands: Operands) -> None:
        _signature(node.op).validate(node)
        x = operands["x"].dims
        count = node.attributes.get("normalized_dim_count", 1)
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
        return _FLOPS_PER_ELEMENT[node.op] * operands["x"].size

    def reduction_length(self, node: Node, operands: Operands) -> int:
        return operands["x"].size // prod(_row_dims(node, operands))

    def why_uncheckable(self, node: Node, operands: Operands) -> str | None:
        return _signature(node.op).why_uncheckable(node)

    def input_range(self, node: Node, operands: Operands, role: str) -> Range:
        if role == "x":
            return normalized_range(operands["x"].dims, _row_dims(node, operands))
        return _INPUT_RANGES.get(role, (-1.0, 1.0))

    def scalings(self, node: Node) -> list[dict[str, float]]:
        return [{"scale": 1, "bias": 1, "y": 1}]

    def hard_inputs(self, node: Node, operands: Operands, random: Generator) -> Iterator[HardInputs]:
        x = operands["x"]
        yield HardInputs("flat", {"x": flat_values(x, operands["epsilon"], random)})
        if has_room_for_spikes(self.reduction_length(node, operands)):
            values = spikes(x.dims, _row_dims(node, operands), spike_height(operands), random)
            yield HardInputs("spikes", {"x": values, "bias": 0.0}, uncancelled=["y"])

    def reference(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        exact = in_doubles(inputs)
        axes = normalized_axes(node, operands)
        mean = exact["x"].mean(axes, keepdims=True)
        centred = exact["x"] - mean if node.op == _LAYER_NORM else exact["x"]
        deviation = np.sqrt((centred**2).mean(axes, keepdims=True) + exact["epsilon"].item())
        y = centred / deviation * exact["scale"] + exact.get("bias", 0)
        return {"y": y, "mean": mean, "inv_variance": 1 / deviation, "inv_rms": 1 / deviation}

    def solve(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        axes = normalized_axes(node, operands)
        length = self.reduction_length(node, operands)
        x = inputs["x"]
        outputs = {}
        if node.op == _LAYER_NORM:
            outputs["mean"] = np.add.reduce(x, axes, keepdims=True) / length
            x = x - outputs["mean"]
        mean_square = np.add.reduce(x * x, axes, keepdims=True) / length
        inverse = (mean_square + inputs["epsilon"].item()) ** -0.5
        y = x * inverse
        y *= inputs["scale"]
        if "bias" in inputs:
            y += inputs["bias"]
        return outputs | {"y": y, "inv_variance": inverse, "inv_rms": inverse}


OPERATIONS = dict.fromkeys((_LAYER_NORM, _RMS_NORM), LayerNormalization())
