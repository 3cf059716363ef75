"""Batch norm: training, inference and backward, with one mean for each channel or for each activation."""

from collections.abc import Iterator
from math import prod

import numpy as np
from numpy.random import Generator

from tunery.ops.base import (
    Array,
    Arrays,
    HardInputs,
    Operands,
    Operation,
    Range,
    broadcasts_to,
    normalized_range,
    require,
    varied_range,
)
from tunery.ops.hard_statistics import flat_values, has_room_for_spikes, spike_height, spikes
from tunery.ops.signature import INTS, Signature
from tunery.problems.batchnorm import (
    BACKWARD,
    IMAGE_ROLES,
    INFERENCE,
    INFERENCE_INVERSE,
    RUNNING_INPUTS,
    RUNNING_OUTPUTS,
    SAVED_ROLES,
    TRAINING,
    roles_of,
)
from tunery.problems.graph import Dims, Node

# Where backward recomputes the statistics, no graph says which epsilon the forward pass had.
BACKWARD_EPSILON = 1e-5
_FLOPS_PER_ELEMENT = {TRAINING: 5, BACKWARD: 9, INFERENCE: 2, INFERENCE_INVERSE: 2}
_INPUT_RANGES = {
    "dy": (-0.5, 1.0),  # not centred, so that the terms which remove the gradient's mean matter
    "scale": (0.5, 2.0),
    "variance": (0.5, 2.0),
    "inv_variance": (0.5, 2.0),
    "prev_running_variance": (0.5, 2.0),
    "epsilon": (1e-5, 1e-4),
    "momentum": (0.1, 0.5),
}


def _signature(op: str) -> Signature:
    inputs, outputs = roles_of(op, saved=False, running=False)
    all_inputs, all_outputs = roles_of(op, saved=True, running=True)
    return Signature(
        inputs=inputs,
        outputs=outputs,
        optional_inputs=all_inputs,
        optional_outputs=all_outputs,
        attributes={"peer_stats": INTS},
    )


def _require_all_or_none(roles: tuple[str, ...], operands: Operands) -> None:
    present = [role for role in roles if role in operands]
    require(len(present) in (0, len(roles)), f"{', '.join(roles)} must be set together")


def _statistics_dims(operands: Operands) -> Dims:
    """The shape of the statistics, with the rank of x. The scale has it, or is a plain list of channels."""
    rank = len(operands["x"].dims)
    scale = operands["scale"]
    if len(scale.dims) == rank:
        return scale.dims
    return (1, scale.size) + (1,) * (rank - 2)


def _summed_axes(operands: Operands) -> tuple[int, ...]:
    return tuple(axis for axis, size in enumerate(_statistics_dims(operands)) if size == 1)


def _broadcastable(operands: Operands, inputs: Arrays) -> dict[str, Array]:
    """The inputs, shaped so that each broadcasts against x."""
    arrays = {}
    for role, array in inputs.items():
        if role in IMAGE_ROLES:
            arrays[role] = array
        elif array.size == 1:
            arrays[role] = array.reshape(())
        else:
            arrays[role] = array.reshape(_statistics_dims(operands))
    return arrays


def _sum_of_products(operands: Operands, *factors: Array) -> Array:
    """The factors' product, summed into the shape of the statistics without being held whole."""
    dims = _statistics_dims(operands)
    all_axes = list(range(len(dims)))
    kept_axes = [axis for axis in all_axes if dims[axis] > 1]
    arguments: list[Array | list[int]] = []
    for factor in factors:
        arguments += [factor, all_axes]
    return np.asarray(np.einsum(*arguments, kept_axes)).reshape(dims)


class BatchNormalization(Operation):
    """y = (x - mean) / sqrt(variance + epsilon) * scale + bias, or its gradients.

    The role `inv_variance` holds 1 / sqrt(variance + epsilon). Statistics that are not given are those of the batch.
    """

    def validate(self, node: Node, operands: Operands) -> None:
        _signature(node.op).validate(node)
        x = operands["x"].dims
        statistics = _statistics_dims(operands)
        fits = len(x) >= 2 and statistics[0] == 1 and broadcasts_to(statistics, x)
        require(fits, f"its scale does not fit {list(x)}")
        for role, tensor in operands.items():
            if role in IMAGE_ROLES:
                require(tensor.dims == x, f"its {role} must have the dims of x")
            else:
                size = 1 if role in ("epsilon", "momentum") else operands["scale"].size
                require(tensor.size == size, f"its {role} must have {size} elements")
        _require_all_or_none(RUNNING_INPUTS + RUNNING_OUTPUTS, operands)
        if node.op in (TRAINING, BACKWARD):
            _require_all_or_none(SAVED_ROLES, operands)

    def features(self, node: Node, operands: Operands) -> dict[str, float]:
        batch, channels, *image = operands["x"].dims
        return {"n": batch, "c": channels, "pixels": prod(image), "statistics": operands["scale"].size}

    def flops(self, node: Node, operands: Operands) -> int:
        return _FLOPS_PER_ELEMENT[node.op] * operands["x"].size

    def reduction_length(self, node: Node, operands: Operands) -> int:
        if node.op in (TRAINING, BACKWARD):
            return operands["x"].size // operands["scale"].size
        return 1

    def why_uncheckable(self, node: Node, operands: Operands) -> str | None:
        if node.attributes.get("peer_stats"):
            return "batch norm across devices (peer statistics)"
        return _signature(node.op).why_uncheckable(node)

    def input_range(self, node: Node, operands: Operands, role: str) -> Range:
        if role != "x":
            return _INPUT_RANGES.get(role, (-1.0, 1.0))
        if "mean" in node.inputs:
            return varied_range(_statistics_dims(operands))
        return normalized_range(operands["x"].dims, _statistics_dims(operands))

    def scalings(self, node: Node) -> list[dict[str, float]]:
        if node.op == BACKWARD:
            return [{"dy": 1, "dx": 1, "dscale": 1, "dbias": 1}]
        return [{"scale": 1, "bias": 1, "y": 1}]

    def hard_inputs(self, node: Node, operands: Operands, random: Generator) -> Iterator[HardInputs]:
        x = operands["x"]
        if "variance" in node.inputs:
            yield HardInputs("flat", {"variance": 0.0})
        elif "inv_variance" not in node.inputs:
            yield HardInputs("flat", {"x": flat_values(x, operands.get("epsilon"), random)})

        if not has_room_for_spikes(x.size // operands["scale"].size):
            return
        statistics = _statistics_dims(operands)
        if node.op == BACKWARD:
            yield HardInputs("spikes", {"dy": spikes(x.dims, statistics, 1.0, random)})
        else:
            values = spikes(x.dims, statistics, spike_height(operands), random)
            yield HardInputs("spikes", {"x": values, "bias": 0.0}, uncancelled=["y"])

    def reference(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        # These are copies, so x can be worked on in place, which saves memory.
        exact = {role: array.astype(np.float64) for role, array in _broadcastable(operands, inputs).items()}
        axes = _summed_axes(operands)
        count = self.reduction_length(node, operands)

        mean = exact["mean"] if "mean" in exact else exact["x"].mean(axes, keepdims=True)
        normalized = exact["x"]
        normalized -= mean
        if "inv_variance" in exact:
            inverse = exact["inv_variance"]
        else:
            variance = exact["variance"] if "variance" in exact else np.square(normalized).mean(axes, keepdims=True)
            inverse = 1 / np.sqrt(variance + exact.get("epsilon", BACKWARD_EPSILON))
        normalized *= inverse

        if node.op == BACKWARD:
            dy = exact["dy"]
            dbias = dy.sum(axes, keepdims=True)
            dscale = (dy * normalized).sum(axes, keepdims=True)
            dx = exact["scale"] * inverse * (dy - (dbias + normalized * dscale) / count)
            return {"dx": dx, "dscale": dscale, "dbias": dbias}

        y = normalized
        y *= exact["scale"]
        y += exact["bias"]
        outputs = {"y": y, "mean": mean, "inv_variance": inverse}
        if "momentum" in exact:
            momentum = exact["momentum"]
            unbiased = variance * count / max(1, count - 1)
            outputs["next_running_mean"] = (1 - momentum) * exact["prev_running_mean"] + momentum * mean
            outputs["next_running_variance"] = (1 - momentum) * exact["prev_running_variance"] + momentum * unbiased
        return outputs

    def solve(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        """As a GPU would: sums first, and then one multiply-add for each element."""
        given = _broadcastable(operands, inputs)
        count = self.reduction_length(node, operands)

        mean = given["mean"] if "mean" in given else _sum_of_products(operands, given["x"]) / count
        centred = given["x"] - mean
        if "inv_variance" in given:
            inverse = given["inv_variance"]
        else:
            if "variance" in given:
                variance = given["variance"]
            else:
                variance = _sum_of_products(operands, centred, centred) / count
            inverse = (variance + given.get("epsilon", BACKWARD_EPSILON)) ** -0.5
        gain = given["scale"] * inverse

        if node.op == BACKWARD:
            dy = given["dy"]
            dbias = _sum_of_products(operands, dy)
            dscale = _sum_of_products(operands, dy, centred) * inverse
            dx = centred
            dx *= -gain * inverse * dscale / count
            dx += dy * gain - gain * dbias / count
            return {"dx": dx, "dscale": dscale, "dbias": dbias}

        y = centred
        y *= gain
        y += given["bias"]
        outputs = {"y": y, "mean": mean, "inv_variance": inverse}
        if "momentum" in given:
            old_mean = given["prev_running_mean"]
            old_variance = given["prev_running_variance"]
            unbiased = variance * (count / (count - 1)) if count > 1 else variance
            outputs["next_running_mean"] = old_mean + given["momentum"] * (mean - old_mean)
            outputs["next_running_variance"] = old_variance + given["momentum"] * (unbiased - old_variance)
        return outputs


OPERATIONS = dict.fromkeys(_FLOPS_PER_ELEMENT, BatchNormalization())
