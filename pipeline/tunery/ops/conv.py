"""Convolution in its three directions."""

from collections.abc import Iterator
from math import prod

import numpy as np

from tunery.ops.base import Array, Arrays, Operands, Operation, product_range, require
from tunery.problems.conv import DGRAD, FPROP, ROLES, WRITTEN, Conv
from tunery.problems.graph import Node

# The reference works on this many gathered values at a time, which bounds its memory.
_BLOCK_ELEMENTS = 1 << 22


def _sources(conv: Conv) -> Array:
    """For each output pixel and filter tap, the image pixel that they meet; one past the last for padding."""
    table = np.zeros((1, 1), dtype=np.int64)
    outside = prod(conv.image)
    axes = zip(conv.image, conv.out, conv.filter, conv.pad, conv.stride, conv.dilation, strict=True)
    for size, out, taps, pad, stride, dilation in axes:
        at = np.arange(out)[:, None] * stride + np.arange(taps) * dilation - pad
        at[(at < 0) | (at >= size)] = outside
        table = np.minimum(table[:, None, :, None] * size + at[:, None, :], outside)
        table = table.reshape(table.shape[0] * out, -1)
    return table


def _by_pixel(array: Array, groups: int) -> Array:
    """One image, from (channel, ...) to (group, pixel, channel in group)."""
    return array.reshape(groups, array.shape[0] // groups, -1).transpose(0, 2, 1).astype(np.float64, order="C")


def _blocks(conv: Conv) -> Iterator[slice]:
    step = max(1, _BLOCK_ELEMENTS // (conv.c * prod(conv.filter)))
    return (slice(start, start + step) for start in range(0, prod(conv.out), step))


def _patches(conv: Conv, image: Array, sources: Array) -> Iterator[tuple[slice, Array]]:
    """Blocks of output pixels, each with its (group, pixel, tap and channel) values."""
    pixels = np.pad(_by_pixel(image, conv.groups), ((0, 0), (0, 1), (0, 0)))
    for block in _blocks(conv):
        yield block, pixels.take(sources[block], axis=1).reshape(conv.groups, len(sources[block]), -1)


class Convolution(Operation):
    def validate(self, node: Node, operands: Operands) -> None:
        x, w, y = (operands[role].dims for role in ROLES[node.op])
        require(len(x) == len(w) == len(y) and len(x) in (4, 5), "its tensors must all have 4 dims, or all 5")
        for name in ("pre_padding", "post_padding", "stride", "dilation"):
            value = node.attributes.get(name)
            require(isinstance(value, tuple) and len(value) == len(x) - 2, f"{name} needs {len(x) - 2} values")
        fits = x[0] == y[0] and w[0] == y[1] and x[1] % w[1] == 0
        require(fits, f"the batch or channels of {list(x)}, {list(w)} and {list(y)} do not fit each other")
        conv, after = Conv.at(node, operands).checked(), node.attributes["post_padding"]
        assert isinstance(after, tuple)
        axes = zip(conv.image, conv.pad, after, conv.filter, conv.stride, conv.dilation, strict=True)
        out = [max(1, (i + p + q - d * (f - 1) - 1) // s + 1) for i, p, q, f, s, d in axes]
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
        return None if conv.is_plain else f"the MIOpen variant {conv.variant}"

    def input_range(self, node: Node, operands: Operands, role: str) -> tuple[float, float]:
        return product_range(self.reduction_length(node, operands))

    def reference(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        conv = Conv.at(node, operands)
        groups, taps, sources = conv.groups, prod(conv.filter), _sources(conv)
        if node.attributes.get("conv_mode") == "CONVOLUTION":
            sources = sources[:, ::-1]
        dims = operands[WRITTEN[node.op]].dims
        result = np.zeros(dims)
        filter_shape = (groups, conv.k // groups, conv.c // groups, taps)
        if "w" in inputs:  # as (group, output channel, tap and channel)
            w = inputs["w"].reshape(filter_shape).swapaxes(2, 3).reshape(*filter_shape[:2], -1).astype(np.float64)

        if node.op == FPROP:
            y = result.reshape(conv.n, *filter_shape[:2], -1)
            for n in range(conv.n):
                for block, patches in _patches(conv, inputs["x"][n], sources):
                    y[n, ..., block] = w @ patches.swapaxes(1, 2)
        elif node.op == DGRAD:
            for n in range(conv.n):
                dy, dx = (_by_pixel(inputs["dy"][n], groups), np.zeros((groups, prod(conv.image) + 1, filter_shape[2])))
                for block in _blocks(conv):
                    shares = (dy[:, block] @ w).reshape(groups, -1, taps, filter_shape[2])
                    for tap in range(taps):  # within one tap, only padding is met twice
                        dx[:, sources[block, tap]] += shares[:, :, tap]
                result[n] = dx[:, :-1].swapaxes(1, 2).reshape(dims[1:])
        else:
            dw = np.zeros((*filter_shape[:2], taps * filter_shape[2]))
            for n in range(conv.n):
                dy = _by_pixel(inputs["dy"][n], groups)
                for block, patches in _patches(conv, inputs["x"][n], sources):
                    dw += dy[:, block].swapaxes(1, 2) @ patches
            result = dw.reshape(*filter_shape[:2], taps, -1).swapaxes(2, 3).reshape(dims)
        return {WRITTEN[node.op]: result}


OPERATIONS = dict.fromkeys(ROLES, Convolution())
