"""Convolution in its three directions.

The reference gathers, for each output pixel, the patch of the image that the filter covers. Each direction is then a
matrix product. A "tap" is one position within the filter.
"""

from collections.abc import Iterator
from math import prod
from typing import cast

import numpy as np

from tunery.ops.base import Array, Arrays, Operands, Operation, product_range, require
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

# The reference works on this many gathered values at a time, which bounds its memory.
_BLOCK_ELEMENTS = 1 << 22


def _signature(op: str) -> Signature:
    return Signature(
        inputs=[role for role in ROLES[op] if role != WRITTEN[op]],
        outputs=[WRITTEN[op]],
        attributes=dict.fromkeys(GEOMETRY, INTS) | {VARIANT: TEXT},
        modes={"conv_mode": (CROSS_CORRELATION, TRUE_CONVOLUTION)},
    )


def _sources(conv: Conv) -> Array:
    """For each output pixel and tap, the index of the image pixel that they meet. Padding is one past the last."""
    padding_index = prod(conv.image)
    table = np.zeros((1, 1), dtype=np.int64)
    axes = zip(conv.image, conv.out, conv.filter, conv.pad, conv.stride, conv.dilation, strict=True)
    for length, out_length, taps, pad, stride, dilation in axes:
        positions = np.arange(out_length)[:, None] * stride + np.arange(taps) * dilation - pad
        positions[(positions < 0) | (positions >= length)] = padding_index
        # Combine this axis with those before it, as (pixel so far, position, tap so far, tap).
        combined = np.minimum(table[:, None, :, None] * length + positions[:, None, :], padding_index)
        table = combined.reshape(table.shape[0] * out_length, -1)
    return table


def _by_pixel(image: Array, groups: int) -> Array:
    """One image, from (channel, ...) to (group, pixel, channel in group)."""
    grouped = image.reshape(groups, image.shape[0] // groups, -1)
    return grouped.transpose(0, 2, 1).astype(np.float64, order="C")


def _filter_matrices(conv: Conv, w: Array) -> Array:
    """The filter as (group, output channel in group, tap and input channel)."""
    k_in_group = conv.k // conv.groups
    by_tap = w.reshape(conv.groups, k_in_group, conv.c // conv.groups, -1).swapaxes(2, 3)
    return by_tap.reshape(conv.groups, k_in_group, -1).astype(np.float64)


def _blocks(conv: Conv) -> Iterator[slice]:
    """Runs of output pixels whose patches fit in memory together."""
    step = max(1, _BLOCK_ELEMENTS // (conv.c * prod(conv.filter)))
    for start in range(0, prod(conv.out), step):
        yield slice(start, start + step)


def _patches(conv: Conv, image: Array, sources: Array) -> Iterator[tuple[slice, Array]]:
    """Blocks of output pixels, each with its (group, pixel, tap and channel) values."""
    pixels = np.pad(_by_pixel(image, conv.groups), ((0, 0), (0, 1), (0, 0)))  # one more pixel, for the padding
    for block in _blocks(conv):
        gathered = pixels.take(sources[block], axis=1)
        yield block, gathered.reshape(conv.groups, len(sources[block]), -1)


def _forward(conv: Conv, x: Array, w: Array, sources: Array) -> Array:
    matrices = _filter_matrices(conv, w)
    y = np.zeros((conv.n, conv.groups, conv.k // conv.groups, prod(conv.out)))
    for n in range(conv.n):
        for block, patches in _patches(conv, x[n], sources):
            y[n, ..., block] = matrices @ patches.swapaxes(1, 2)
    return y


def _data_gradient(conv: Conv, dy: Array, w: Array, sources: Array) -> Array:
    matrices = _filter_matrices(conv, w)
    taps = prod(conv.filter)
    pixels = prod(conv.image)
    c_in_group = conv.c // conv.groups
    dx = np.zeros((conv.n, conv.groups, c_in_group, pixels))
    for n in range(conv.n):
        gradient = _by_pixel(dy[n], conv.groups)
        sums = np.zeros((conv.groups, pixels + 1, c_in_group))  # the last pixel collects what falls on the padding
        for block in _blocks(conv):
            shares = (gradient[:, block] @ matrices).reshape(conv.groups, -1, taps, c_in_group)
            # `+=` adds only once where an index repeats. Within one tap, only the padding's does.
            for tap in range(taps):
                sums[:, sources[block, tap]] += shares[:, :, tap]
        dx[n] = sums[:, :-1].swapaxes(1, 2)
    return dx


def _weight_gradient(conv: Conv, x: Array, dy: Array, sources: Array) -> Array:
    taps = prod(conv.filter)
    k_in_group = conv.k // conv.groups
    c_in_group = conv.c // conv.groups
    dw = np.zeros((conv.groups, k_in_group, taps * c_in_group))
    for n in range(conv.n):
        gradient = _by_pixel(dy[n], conv.groups)
        for block, patches in _patches(conv, x[n], sources):
            dw += gradient[:, block].swapaxes(1, 2) @ patches
    return dw.reshape(conv.groups, k_in_group, taps, c_in_group).swapaxes(2, 3)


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
        sources = _sources(conv)
        if node.attributes.get("conv_mode") == TRUE_CONVOLUTION:
            sources = np.flip(sources, axis=1)
        if node.op == FPROP:
            result = _forward(conv, inputs["x"], inputs["w"], sources)
        elif node.op == DGRAD:
            result = _data_gradient(conv, inputs["dy"], inputs["w"], sources)
        else:
            result = _weight_gradient(conv, inputs["x"], inputs["dy"], sources)
        role = WRITTEN[node.op]
        return {role: result.reshape(operands[role].dims)}


OPERATIONS = dict.fromkeys(ROLES, Convolution())
