"""A captured call of a Triton kernel. All its tensors are inputs, since only a launch shows which it writes."""

from tunery.ops.base import Arrays, Operands, Operation, require
from tunery.problems.graph import Node

TRITON = "triton"
_TEXTS = ("kernel", "source", "signature", "key", "listed")


class Triton(Operation):
    """Its code and its test data are in the problem's attachment, which only the provider `triton` opens."""

    def validate(self, node: Node, operands: Operands) -> None:
        for name in _TEXTS:
            require(isinstance(node.attributes.get(name), str), f"its {name} must be text")

    def flops(self, node: Node, operands: Operands) -> int:
        """They are not known, so its cost is that of its bytes."""
        return 0

    def why_uncheckable(self, node: Node, operands: Operands) -> str:
        return "a Triton kernel, outside the provider triton"

    def reference(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        raise NotImplementedError("only the provider triton can check it")


OPERATIONS = {TRITON: Triton()}
