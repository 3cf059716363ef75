"""Reductions over the axes that are 1 in the output."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tunery.ops.base import Array, Arrays, Operands, Operation, Range, broadcasts_to, require, varied_range
from tunery.ops.signature import FLAG, Signature
from tunery.problems.graph import Node


class _Fold(NamedTuple):
    """A mode as the `cpu` provider computes it."""

    combine: np.ufunc
    prepare: Callable[[Array], Array] = np.positive
    """What is done to each element first."""
    finish: Callable[[Array, int], Array] = lambda total, count: total


_FOLDS = {
    "add": _Fold(np.add),
    "avg": _Fold(np.add, finish=lambda total, count: total / count),
    "mul": _Fold(np.multiply),
    "mul_no_zeros": _Fold(np.multiply, prepare=lambda x: np.where(x == 0, 1, x)),
    "min": _Fold(np.minimum),
    "max": _Fold(np.maximum),
    "amax": _Fold(np.maximum, prepare=np.abs),
    "norm1": _Fold(np.add, prepare=np.abs),
    "norm2": _Fold(np.add, prepare=np.square, finish=lambda total, count: np.sqrt(total)),
}
# The reference: each mode by its definition.
_DEFINITIONS: dict[str, Callable[..., Any]] = {
    "add": np.sum,
    "avg": np.mean,
    "mul": np.prod,
    "mul_no_zeros": lambda x, axis: np.prod(x, axis, where=x != 0),
    "min": np.min,
    "max": np.max,
    "amax": lambda x, axis: np.linalg.vector_norm(x, axis=axis, ord=np.inf),
    "norm1": lambda x, axis: np.linalg.vector_norm(x, axis=axis, ord=1),
    "norm2": lambda x, axis: np.linalg.vector_norm(x, axis=axis),
}
_SIGNATURE = Signature(
    inputs=("in",),
    outputs=("out",),
    attributes={"is_deterministic": FLAG},
    modes={"mode": _DEFINITIONS.keys()},
)


def _mode(node: Node) -> str:
    return str(node.attributes["mode"])


def _axes(operands: Operands) -> tuple[int, ...]:
    return tuple(axis for axis, size in enumerate(operands["out"].dims) if size == 1)


class Reduction(Operation):
    """A sum, a product, an extreme or a norm, as the attribute `mode` says."""

    def validate(self, node: Node, operands: Operands) -> None:
        _SIGNATURE.validate(node)
        source = operands["in"].dims
        out = operands["out"].dims
        fits = len(out) == len(source) and broadcasts_to(out, source)
        require(fits, f"{list(source)} does not reduce to {list(out)}")
        require("mode" in node.attributes, "its mode is not set")

    def features(self, node: Node, operands: Operands) -> dict[str, float]:
        return {"outputs": operands["out"].size, "terms": self.reduction_length(node, operands)}

    def flops(self, node: Node, operands: Operands) -> int:
        return operands["in"].size

    def reduction_length(self, node: Node, operands: Operands) -> int:
        return operands["in"].size // operands["out"].size

    def why_uncheckable(self, node: Node, operands: Operands) -> str | None:
        return _SIGNATURE.why_uncheckable(node)

    def input_range(self, node: Node, operands: Operands, role: str) -> Range:
        """So that the result stays near 1, within FP16's range."""
        reach = self.reduction_length(node, operands) ** -0.5
        if _mode(node) in ("mul", "mul_no_zeros"):
            return 1 - reach / 2, 1 + reach / 2
        if _mode(node) in ("add", "norm1", "norm2"):
            return -reach, reach
        return varied_range(operands["out"].dims)

    def summed_roles(self, node: Node) -> list[str]:
        return ["in"] if _mode(node) == "add" else []

    def scalings(self, node: Node) -> list[dict[str, float]]:
        # A sum of squares may overflow in any kernel, and a product does not follow its input.
        if _mode(node) in ("norm2", "mul", "mul_no_zeros"):
            return []
        return [{"in": 1, "out": 1}]

    def reference(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        definition = _DEFINITIONS[_mode(node)]
        exact = inputs["in"].astype(np.float64)
        return {"out": np.asarray(definition(exact, _axes(operands)))}

    def solve(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        fold = _FOLDS[_mode(node)]
        total = fold.combine.reduce(fold.prepare(inputs["in"]), _axes(operands), keepdims=True)
        return {"out": fold.finish(total, self.reduction_length(node, operands))}


OPERATIONS = {"reduction": Reduction()}
