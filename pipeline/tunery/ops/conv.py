"""Convolution in its three directions."""

from typing import cast

import numpy as np

from tunery.ops.base import Array, Arrays, Operands, Operation, product_range, require
from tunery.ops.conv_reference import data_gradient, forward, weight_gradient
from tunery.ops.signature import INTS, TEXT, Signature
from tunery.problems.conv import (
    CROSS_CORRELATION,
    DGRAD,
    FPROP,
    GEOMETRY,
    ROLES,
    TRUE_CONVOLUTION,
    WRITTEN,
    Conv,
    output_length,
)
from tunery.problems.graph import VARIANT, Dims, Node


def _signature(op: str) -> Signature:
    return Signature(
        inputs=[role for role in ROLES[op] if role != WRITTEN[op]],
        outputs=[WRITTEN[op]],
        attributes=dict.fromkeys(GEOMETRY, INTS) | {VARIANT: TEXT},
        modes={"conv_mode": (CROSS_CORRELATION, TRUE_CONVOLUTION)},
    )


def _oriented(node: Node, filters: Array) -> Array:
    """A true convolution is a cross-correlation with the filter flipped along each axis of the image."""
    if node.attributes.get("conv_mode") == TRUE_CONVOLUTION:
        return np.flip(filters, tuple(range(2, filters.ndim)))
    return filters


class Convolution(Operation):
    """A 2D or 3D convolution with groups, strides and dilation, or one of its two gradients."""

    def validate(self, node: Node, operands: Operands) -> None:
        _signature(node.op).validate(node)
        x, w, y = (operands[role].dims for role in ROLES[node.op])
        require(len(x) == len(w) == len(y) and len(x) in (4, 5), "its tensors must all have 4 dims, or all 5")
        rank = len(x) - 2
        for name in GEOMETRY:
            require(len(cast(Dims, node.attributes.get(name, ()))) == rank, f"{name} needs {rank} values")
        fits = x[0] == y[0] and w[0] == y[1] and x[1] % w[1] == 0
        require(fits, f"the batch or channels of {list(x)}, {list(w)} and {list(y)} do not fit each other")

        conv = Conv.at(node, operands).checked()
        post_padding = cast(Dims, node.attributes["post_padding"])
        out = []
        for axis in range(rank):
            padded_length = conv.pad[axis] + conv.image[axis] + post_padding[axis]
            out.append(output_length(padded_length, conv.filter[axis], conv.stride[axis], conv.dilation[axis]))
        require(out == list(conv.out), f"its geometry gives an output of {out}, and not {list(conv.out)}")

    def features(self, node: Node, operands: Operands) -> dict[str, float]:
        """A 2D convolution has a depth of 1, so that all have the same features."""
        conv = Conv.at(node, operands)
        features: dict[str, float] = {"n": conv.n, "c": conv.c, "k": conv.k, "groups": conv.groups}
        by_axis = {
            "image": conv.image,
            "filter": conv.filter,
            "pad": conv.pad,
            "stride": conv.stride,
            "dilation": conv.dilation,
        }
        for name, sizes in by_axis.items():
            if len(sizes) == 2:
                depth = 0 if name == "pad" else 1
                sizes = (depth, *sizes)
            for axis, size in zip("dhw", sizes, strict=True):
                features[f"{name}_{axis}"] = size
        return features

    def flops(self, node: Node, operands: Operands) -> int:
        return Conv.at(node, operands).flops

    def reduction_length(self, node: Node, operands: Operands) -> int:
        return Conv.at(node, operands).reduction_length

    def why_uncheckable(self, node: Node, operands: Operands) -> str | None:
        conv = Conv.at(node, operands)
        if not conv.is_plain:
            return f"{node.op} with the variant {conv.variant}"
        return _signature(node.op).why_uncheckable(node)

    def input_range(self, node: Node, operands: Operands, role: str) -> tuple[float, float]:
        return product_range(self.reduction_length(node, operands))

    def summed_roles(self, node: Node) -> list[str]:
        return [role for role in ROLES[node.op] if role != WRITTEN[node.op]]

    def scalings(self, node: Node) -> list[dict[str, float]]:
        return [{role: 1, WRITTEN[node.op]: 1} for role in self.summed_roles(node)]

    def reference(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        conv = Conv.at(node, operands)
        if node.op == FPROP:
            return {"y": forward(conv, inputs["x"], _oriented(node, inputs["w"]))}
        if node.op == DGRAD:
            return {"dx": data_gradient(conv, inputs["dy"], _oriented(node, inputs["w"]))}
        return {"dw": _oriented(node, weight_gradient(conv, inputs["x"], inputs["dy"]))}


OPERATIONS = dict.fromkeys(ROLES, Convolution())
