"""Matrix products, batched and broadcast."""

from math import prod

import numpy as np

from tunery.ops.base import Array, Arrays, Operands, Operation, Range, broadcasts_to, product_range, require
from tunery.ops.signature import AttributeType, Signature
from tunery.problems.gemm.call import ATTRIBUTE_PREFIX, Gemm
from tunery.problems.graph import Dims, Node

# These say how a library was called, and change no arithmetic.
_CALL_ATTRIBUTES = {ATTRIBUTE_PREFIX + name: AttributeType("anything", lambda value: True) for name in Gemm._fields}
_SIGNATURE = Signature(inputs=("a", "b"), outputs=("c",), attributes=_CALL_ATTRIBUTES)


def _fit(a: Dims, b: Dims, c: Dims) -> bool:
    if min(len(a), len(b), len(c)) < 2:
        return False
    matrices_fit = a[-1] == b[-2] and c[-2:] == (a[-2], b[-1])
    batches_fit = broadcasts_to(a[:-2], c[:-2]) and broadcasts_to(b[:-2], c[:-2])
    return matrices_fit and batches_fit


def _distinct_matrices(array: Array) -> Array:
    """In double precision. A batch dim with a stride of 0 repeats one matrix, so it is cut to 1 and not copied out."""
    kept = tuple(slice(1) if stride == 0 else slice(None) for stride in array.strides[:-2])
    return np.asarray(array[kept], dtype=np.float64)


class Matmul(Operation):
    """c = a @ b. The last two dims of each are a matrix, and those before them are batch dims."""

    def validate(self, node: Node, operands: Operands) -> None:
        _SIGNATURE.validate(node)
        a, b, c = (operands[role].dims for role in ("a", "b", "c"))
        require(_fit(a, b, c), f"{list(a)} times {list(b)} does not give {list(c)}")

    def features(self, node: Node, operands: Operands) -> dict[str, float]:
        *batch, m, n = operands["c"].dims
        return {"batch": prod(batch), "m": m, "n": n, "k": operands["a"].dims[-1]}

    def flops(self, node: Node, operands: Operands) -> int:
        return 2 * operands["c"].size * self.reduction_length(node, operands)

    def reduction_length(self, node: Node, operands: Operands) -> int:
        return operands["a"].dims[-1]

    def why_uncheckable(self, node: Node, operands: Operands) -> str | None:
        return _SIGNATURE.why_uncheckable(node)

    def input_range(self, node: Node, operands: Operands, role: str) -> Range:
        return product_range(self.reduction_length(node, operands))

    def summed_roles(self, node: Node) -> list[str]:
        return ["a", "b"]

    def scalings(self, node: Node) -> list[dict[str, float]]:
        return [{"a": 1, "c": 1}, {"b": 1, "c": 1}]

    def reference(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        a = _distinct_matrices(inputs["a"])
        b = _distinct_matrices(inputs["b"])
        product = np.einsum("...mk,...kn->...mn", a, b, optimize=True)
        return {"c": np.broadcast_to(product, operands["c"].dims)}

    def solve(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        c = np.empty(operands["c"].dims, dtype=np.float32)
        np.matmul(inputs["a"], inputs["b"], out=c)
        return {"c": c}


OPERATIONS = {"matmul": Matmul()}
