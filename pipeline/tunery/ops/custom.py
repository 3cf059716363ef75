"""A user's own kernel. Its provider has the reference, and the node only what the check needs to know."""

from typing import cast

from tunery.ops.base import Arrays, Operands, Operation, Range, product_range, require
from tunery.problems.graph import Node
from tunery.problems.operations import CUSTOM as CUSTOM
from tunery.problems.operations import dims_as_features


class Custom(Operation):
    def validate(self, node: Node, operands: Operands) -> None:
        terms = node.attributes.get("terms")
        require(isinstance(terms, int) and terms >= 1, "its terms must be 1 or more")

    def features(self, node: Node, operands: Operands) -> dict[str, float]:
        return dims_as_features(operands) | {"terms": self.reduction_length(node, operands)}

    def flops(self, node: Node, operands: Operands) -> int:
        return 2 * self.reduction_length(node, operands) * sum(operands[role].size for role in node.outputs)

    def reduction_length(self, node: Node, operands: Operands) -> int:
        return cast(int, node.attributes["terms"])

    def input_range(self, node: Node, operands: Operands, role: str) -> Range:
        low, high = product_range(self.reduction_length(node, operands))
        return cast(Range, (node.attributes.get(f"low_{role}", low), node.attributes.get(f"high_{role}", high)))

    def reference(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        raise NotImplementedError("only the kernel's own provider has its reference")


OPERATIONS = {CUSTOM: Custom()}
