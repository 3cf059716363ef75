"""Reductions over the axes that are 1 in the output."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tunery.ops.base import Array, Arrays, Operands, Operation, Range, broadcasts_to, require, varied_range
from tunery.problems.graph import Node

# A mode as what is done to each element, how two are combined, and what is done to the total of n.
_FOLDS: dict[str, tuple[Callable[..., Array], np.ufunc, Callable[..., Array]]] = {
    "add": (np.positive, np.add, lambda total, n: total),
    "avg": (np.positive, np.add, lambda total, n: total / n),
    "mul": (np.positive, np.multiply, lambda total, n: total),
    "mul_no_zeros": (lambda x: x + (x == 0), np.multiply, lambda total, n: total),
    "min": (np.positive, np.minimum, lambda total, n: total),
    "max": (np.positive, np.maximum, lambda total, n: total),
    "amax": (np.abs, np.maximum, lambda total, n: total),
    "norm1": (np.abs, np.add, lambda total, n: total),
    "norm2": (np.square, np.add, lambda total, n: np.sqrt(total)),
}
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


def _axes(operands: Operands) -> tuple[int, ...]:
    return tuple(axis for axis, n in enumerate(operands["out"].dims) if n == 1)


class Reduction(Operation):
    def validate(self, node: Node, operands: Operands) -> None:
        source, out = operands["in"].dims, operands["out"].dims
        require(
            len(out) == len(source) and broadcasts_to(out, source), f"{list(source)} does not reduce to {list(out)}"
        )
        require("mode" in node.attributes, "its mode is not set")

    def features(self, node: Node, operands: Operands) -> dict[str, float]:
        return {"outputs": operands["out"].size, "terms": self.reduction_length(node, operands)}

    def flops(self, node: Node, operands: Operands) -> int:
        return operands["in"].size

    def reduction_length(self, node: Node, operands: Operands) -> int:
        return operands["in"].size // operands["out"].size

    def why_uncheckable(self, node: Node, operands: Operands) -> str | None:
        return None if node.attributes["mode"] in _DEFINITIONS else f"the reduction {node.attributes['mode']}"

    def input_range(self, node: Node, operands: Operands, role: str) -> Range:
        """So that the result stays near 1, within FP16's range."""
        reach, mode = self.reduction_length(node, operands) ** -0.5, str(node.attributes["mode"])
        if mode.startswith("mul"):
            return 1 - reach / 2, 1 + reach / 2
        return (-reach, reach) if mode in ("add", "norm1", "norm2") else varied_range(operands["out"].dims)

    def reference(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        define = _DEFINITIONS[str(node.attributes["mode"])]
        return {"out": np.asarray(define(inputs["in"].astype(np.float64), _axes(operands)))}

    def solve(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        each, combine, finish = _FOLDS[str(node.attributes["mode"])]
        total = combine.reduce(each(inputs["in"]), _axes(operands), keepdims=True)
        return {"out": finish(total, self.reduction_length(node, operands))}


OPERATIONS = {"reduction": Reduction()}
