"""A user's own kernel. Its provider has the reference, and the node only what the check needs to know."""

from typing import cast

from tunery.ops.base import Arrays, Operands, Operation, Range, product_range, require
from tunery.ops.signature import NUMBER
from tunery.problems.graph import Node
from tunery.problems.operations import CUSTOM, dims_as_features


class Custom(Operation):
    """A node with any roles.

    Its attribute `terms` is the reduction length. `low_ROLE` and `high_ROLE` may bound the test data of an input.
    """

    def validate(self, node: Node, operands: Operands) -> None:
        terms = node.attributes.get("terms")
        require(isinstance(terms, int) and terms >= 1, "its terms must be 1 or more")
        for name, value in node.attributes.items():
            if name.startswith(("low_", "high_")):
                require(NUMBER.accepts(value), f"its {name} must be a number, got {value!r}")

    def features(self, node: Node, operands: Operands) -> dict[str, float]:
        return dims_as_features(operands) | {"terms": self.reduction_length(node, operands)}

    def flops(self, node: Node, operands: Operands) -> int:
        """An estimate: one multiply-add for each term."""
        output_elements = sum(operands[role].size for role in node.outputs)
        return 2 * self.reduction_length(node, operands) * output_elements

    def reduction_length(self, node: Node, operands: Operands) -> int:
        return cast(int, node.attributes["terms"])

    def input_range(self, node: Node, operands: Operands, role: str) -> Range:
        default_low, default_high = product_range(self.reduction_length(node, operands))
        low = cast(float, node.attributes.get(f"low_{role}", default_low))
        high = cast(float, node.attributes.get(f"high_{role}", default_high))
        return low, high

    def reference(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        raise NotImplementedError("only the kernel's own provider has its reference")


OPERATIONS = {CUSTOM: Custom()}
