"""Batch norm: training, inference and backward, with one mean for each channel or for each activation."""

from math import prod

import numpy as np

from tunery.ops.base import (
    Array,
    Arrays,
    Operands,
    Operation,
    Range,
    broadcasts_to,
    normalized_range,
    require,
    varied_range,
)
from tunery.problems.batchnorm import BACKWARD, INFERENCE, INFERENCE_INVERSE, TRAINING
from tunery.problems.graph import Dims, Node

# Where backward recomputes the statistics, no graph says which epsilon the forward pass had.
BACKWARD_EPSILON = 1e-5
_RUNNING = ("prev_running_mean", "prev_running_variance", "momentum", "next_running_mean", "next_running_variance")
_FLOPS_PER_ELEMENT = {TRAINING: 5, BACKWARD: 9, INFERENCE: 2, INFERENCE_INVERSE: 2}


def _feature_dims(operands: Operands) -> Dims:
    """The shape of the statistics, with the rank of x. A plain list of channels counts too."""
    x, scale = operands["x"].dims, operands["scale"]
    return scale.dims if len(scale.dims) == len(x) else (1, scale.size, *[1] * (len(x) - 2))


def _axes(operands: Operands) -> tuple[int, ...]:
    return tuple(axis for axis, n in enumerate(_feature_dims(operands)) if n == 1)


def _shaped(operands: Operands, inputs: Arrays) -> dict[str, Array]:
    dims = _feature_dims(operands)
    return {role: a if role in ("x", "dy") else a.reshape(dims if a.size > 1 else ()) for role, a in inputs.items()}


class BatchNormalization(Operation):
    def validate(self, node: Node, operands: Operands) -> None:
        x, features = operands["x"].dims, _feature_dims(operands)
        require(len(x) >= 2 and features[0] == 1 and broadcasts_to(features, x), f"its scale does not fit {list(x)}")
        for role, tensor in operands.items():
            if role in ("y", "dy", "dx"):
                require(tensor.dims == x, f"its {role} must have the dims of x")
            elif role != "x":
                size = 1 if role in ("epsilon", "momentum") else operands["scale"].size
                require(tensor.size == size, f"its {role} must have {size} elements")
        together = [_RUNNING] + [("mean", "inv_variance")] * (node.op in (TRAINING, BACKWARD))
        for roles in together:
            require(len({role in operands for role in roles}) == 1, f"{', '.join(roles)} must be set together")

    def features(self, node: Node, operands: Operands) -> dict[str, float]:
        batch, channels, *image = operands["x"].dims
        return {"n": batch, "c": channels, "pixels": prod(image), "statistics": operands["scale"].size}

    def flops(self, node: Node, operands: Operands) -> int:
        return _FLOPS_PER_ELEMENT[node.op] * operands["x"].size

    def reduction_length(self, node: Node, operands: Operands) -> int:
        return operands["x"].size // operands["scale"].size if node.op in (TRAINING, BACKWARD) else 1

    def why_uncheckable(self, node: Node, operands: Operands) -> str | None:
        if variant := node.attributes.get("miopen_variant"):
            return f"the MIOpen variant {variant}"
        return "batch norm across devices (peer statistics)" if node.attributes.get("peer_stats") else None

    def input_range(self, node: Node, operands: Operands, role: str) -> Range:
        if role == "x":
            is_given_statistics = "mean" in node.inputs
            features = _feature_dims(operands)
            return varied_range(features) if is_given_statistics else normalized_range(operands["x"].dims, features)
        if role == "dy":  # not centred, so that the terms which remove the gradient's mean matter
            return -0.5, 1.0
        if role.endswith("variance") or role == "scale":
            return 0.5, 2.0
        return {"epsilon": (1e-5, 1e-4), "momentum": (0.1, 0.5)}.get(role, (-1.0, 1.0))

    def reference(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        t = {role: array.astype(np.float64) for role, array in _shaped(operands, inputs).items()}
        axes, count, epsilon = (
            _axes(operands),
            self.reduction_length(node, operands),
            t.get("epsilon", BACKWARD_EPSILON),
        )
        mean = t["mean"] if "mean" in t else t["x"].mean(axes, keepdims=True)
        normal = t["x"]
        normal -= mean
        if "inv_variance" in t:
            inverse = t["inv_variance"]
        else:
            variance = t["variance"] if "variance" in t else np.square(normal).mean(axes, keepdims=True)
            inverse = 1 / np.sqrt(variance + epsilon)
        normal *= inverse
        if node.op == BACKWARD:
            dbias, dscale = t["dy"].sum(axes, keepdims=True), (t["dy"] * normal).sum(axes, keepdims=True)
            dx = t["scale"] * inverse * (t["dy"] - (dbias + normal * dscale) / count)
            return {"dx": dx, "dscale": dscale, "dbias": dbias}
        normal *= t["scale"]
        normal += t["bias"]
        outputs = {"y": normal, "mean": mean, "inv_variance": inverse}
        if "momentum" in t:
            batch = {"mean": mean, "variance": variance * count / max(1, count - 1)}
            for name, value in batch.items():
                outputs[f"next_running_{name}"] = (1 - t["momentum"]) * t[f"prev_running_{name}"] + t[
                    "momentum"
                ] * value
        return outputs

    def solve(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        """As a GPU would: sums first, and then one multiply-add for each element."""
        t, count = _shaped(operands, inputs), self.reduction_length(node, operands)
        x, every = t["x"], list(range(t["x"].ndim))
        kept = [axis for axis in every if axis not in _axes(operands)]

        def total(*factors: Array) -> Array:
            pairs = [part for factor in factors for part in (factor, every)]
            return np.asarray(np.einsum(*pairs, kept)).reshape(_feature_dims(operands))

        mean = t["mean"] if "mean" in t else total(x) / count
        centred = x - mean
        variance = (
            t["variance"] if "variance" in t else None if "inv_variance" in t else total(centred, centred) / count
        )
        inverse = t["inv_variance"] if variance is None else (variance + t.get("epsilon", BACKWARD_EPSILON)) ** -0.5
        gain = t["scale"] * inverse
        if node.op == BACKWARD:
            dbias, dscale = total(t["dy"]), total(t["dy"], centred) * inverse
            centred *= -gain * inverse * dscale / count
            centred += t["dy"] * gain - gain * dbias / count
            return {"dx": centred, "dscale": dscale, "dbias": dbias}
        centred *= gain
        centred += t["bias"]
        outputs = {"y": centred, "mean": mean, "inv_variance": inverse}
        if "momentum" in t and variance is not None:
            before_mean, before_variance = t["prev_running_mean"], t["prev_running_variance"]
            unbiased = variance * (count / (count - 1) if count > 1 else 1)
            outputs["next_running_mean"] = before_mean + t["momentum"] * (mean - before_mean)
            outputs["next_running_variance"] = before_variance + t["momentum"] * (unbiased - before_variance)
        return outputs


OPERATIONS = dict.fromkeys(_FLOPS_PER_ELEMENT, BatchNormalization())
