"""Adding a multiple of a tensor, as BLAS adds beta times C."""

import numpy as np

from tunery.ops.base import Arrays, Operands, Operation, broadcasts_to, in_doubles, require
from tunery.ops.signature import Signature
from tunery.problems.epilogue import ADD_SCALED
from tunery.problems.graph import Node

_SIGNATURE = Signature(inputs=("in_0", "in_1", "in_2"), outputs=("out_0",))


class AddScaled(Operation):
    """out_0 = in_0 + in_1 * in_2, with broadcasting."""

    def validate(self, node: Node, operands: Operands) -> None:
        _SIGNATURE.validate(node)
        out = operands["out_0"].dims
        for role in node.inputs:
            require(broadcasts_to(operands[role].dims, out), f"its {role} does not broadcast to {list(out)}")

    def features(self, node: Node, operands: Operands) -> dict[str, float]:
        return {"elements": operands["out_0"].size}

    def flops(self, node: Node, operands: Operands) -> int:
        return 2 * operands["out_0"].size

    def why_uncheckable(self, node: Node, operands: Operands) -> str | None:
        return _SIGNATURE.why_uncheckable(node)

    def reference(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        exact = in_doubles(inputs)
        return {"out_0": np.broadcast_to(exact["in_0"] + exact["in_1"] * exact["in_2"], operands["out_0"].dims)}

    def solve(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        out = np.empty(operands["out_0"].dims, dtype=np.float32)
        np.multiply(inputs["in_1"], inputs["in_2"], out=out)
        out += inputs["in_0"]
        return {"out_0": out}


OPERATIONS = {ADD_SCALED: AddScaled()}
